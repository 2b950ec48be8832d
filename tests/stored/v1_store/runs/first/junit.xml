<?xml version='1.0' encoding='utf-8'?>
<testsuites name="harness" tests="1" failures="0" errors="0">
  <testsuite name="suite" timestamp="2027-01-02T11:55:06" tests="1" failures="0" errors="0">
    <properties>
      <property name="run" value="20270102-115506-a013" />
      <property name="instrument" value="eb3cdb94b0d911f8" />
    </properties>
    <testcase classname="harness" name="valid measurement">
      <system-out>This suite of 4 cases cannot tell b from a on quality.</system-out>
    </testcase>
    <system-out>This suite of 4 cases cannot tell b from a on quality.
The judge, judge, is not validated against people: no agreement is on record for it and this rubric (see `harness judge agreement`).
With only 4 cases, a failure as common as 3 in 4 could be missed altogether, and no interval shows that.</system-out>
  </testsuite>
</testsuites>
