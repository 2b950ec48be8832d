"""Cases come back as they went in, also where several in a row share a large state."""

import json

from harness.core.case import Case
from harness.store.suite import Suite
from harness.store.tables import read_cases, write_tables


def test_cases_keep_their_own_states_and_hashes(tmp_path):
    large = {"z": "x" * 40_000, "a": [1]}
    states = [{}, large, large, large | {"a": [2]}, {}, {"state": large}, large]
    cases = [
        Case.model_validate({"id": str(n), "opening": "Hello", "state": state, "group": "g"})
        for n, state in enumerate(states)
    ]
    suite = Suite("suite", cases)
    write_tables(tmp_path, suite, [])

    assert list(suite) == list(read_cases(tmp_path)) == cases
    assert [entry.hash for entry in suite.entries] == [case.hash for case in cases]
    assert [json.loads(suite.line(n)) for n in range(7)] == [case.to_json() for case in cases]
