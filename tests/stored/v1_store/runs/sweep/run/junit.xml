<?xml version='1.0' encoding='utf-8'?>
<testsuites name="harness" tests="1" failures="0" errors="0">
  <testsuite name="scripted" timestamp="2027-01-02T11:55:07" tests="1" failures="0" errors="0">
    <properties>
      <property name="run" value="20270102-115507-8b9e" />
      <property name="instrument" value="eef321df0b7b1bc1" />
    </properties>
    <testcase classname="harness" name="valid measurement">
      <system-out>This suite cannot tell any of 2 candidates from a.</system-out>
    </testcase>
    <system-out>This suite cannot tell any of 2 candidates from a.
No noise floor is on record for this instrument and baseline (see `harness noise`).
With only 10 cases, a failure as common as 3 in 10 could be missed altogether, and no interval shows that.</system-out>
  </testsuite>
</testsuites>
