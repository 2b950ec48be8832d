<?xml version='1.0' encoding='utf-8'?>
<testsuites name="harness" tests="1" failures="0" errors="1">
  <testsuite name="scripted" timestamp="2027-01-02T11:55:09" tests="1" failures="0" errors="1">
    <properties>
      <property name="run" value="20270102-115509-1264" />
      <property name="instrument" value="c20a40a9d3741985" />
    </properties>
    <testcase classname="harness" name="valid measurement">
      <error type="invalid" message="1 of 3 sessions of a were excluded (1 server_error), and 2% are allowed. 1 of 3 sessions of b were excluded (1 server_error), and 2% are allowed.">1 of 3 sessions of a were excluded (1 server_error), and 2% are allowed. 1 of 3 sessions of b were excluded (1 server_error), and 2% are allowed.</error>
    </testcase>
    <system-out>No valid measurement: 1 of 3 sessions of a were excluded (1 server_error), and 2% are allowed.
No noise floor is on record for this instrument and baseline (see `harness noise`).
With only 2 cases, even a common failure could be missed altogether, and no interval shows that.
Of 3 cases, those paired with the baseline are 2 for b.
Sessions were excluded, and so were their pairs: 1 of 3 for a and 1 of 3 for b.</system-out>
  </testsuite>
</testsuites>
