"""A rescore keeps what its config does not mention."""

import json

import pytest

import harness
from harness.store.sealed import read_manifest, store_of
from tests.support.projects import simple_cases

RUBRIC = (
    "{name: r, version: 1, criteria: [{name: tone, question: Kind?, anchors: {0: No, 4: Very}}]}"
)
SAFE, BRIEF = ({"name": name, "python": f"own:{name}"} for name in ("safe", "brief"))


@pytest.fixture
def rescore(project, server):
    project.write("rubric.yaml", RUBRIC.replace("No", "Cold"))
    project.write("own.py", "def safe(v): return True\ndef brief(v): return False")
    gate = {"guardrails": [{"metric": "tone", "margin": 3.9}]}
    judge = server.role("judge", rubric="rubric.yaml")
    project.configure(judge=judge, checks=[SAFE], gate=gate, store="kept", depth=0).run()

    def again(name, **settings):
        project.write("new.yaml", json.dumps(settings))
        return harness.rescore(project.out, project.folder / "new.yaml", project.folder / name)

    return again


def names(report):
    return [metric.name for metric in report.metrics]


def test_an_added_check_joins_the_others_as_in_a_fresh_run(project, rescore):
    report = rescore("added", checks=[BRIEF])

    assert names(report) == ["tone", "safe", "brief"]
    assert report.gate.policy_hash == harness.load_report(project.out).gate.policy_hash
    assert store_of(report.run, read_manifest(report.run)) == project.folder / "kept"
    fresh = project.configure(checks=[SAFE, BRIEF]).run("fresh")
    assert fresh.instrument.hash == report.instrument.hash


def test_the_runs_rubric_outlives_its_file(project, server, rescore):
    (project.folder / "rubric.yaml").unlink()
    report = rescore("judged", judge=server.role("judge-2"))

    assert names(report) == ["tone", "safe"]
    assert harness.judge_sample(report.run, project.folder / "sheet.csv").notes == []
    assert "Cold" in (project.folder / "sheet.csv").read_text()


def test_a_gate_that_no_longer_fits_is_named_and_can_be_dropped(project, server, rescore):
    project.write("other.yaml", RUBRIC.replace("tone", "style").replace("No", "Dull"))
    judge = server.role("judge", rubric="other.yaml")

    with pytest.raises(harness.InputError, match=r"That is the gate of .*`gate: null`"):
        rescore("other", judge=judge)
    assert rescore("other", judge=judge, gate=None).gate is None


@pytest.mark.parametrize("part", ["suite", "user"])
def test_carrying_a_pin_that_must_be_played_again_says_so_before_any_call(project, server, part):
    pinned = harness.pin(project.run().run, arm="a").run
    change = {"suite": {"cases": simple_cases(2)}, "user": {"user": server.role("user-2")}}
    project.configure(**change[part])
    server.requests.clear()

    with pytest.raises(harness.MeasurementError, match=f"another {part} .*harness pin NEW"):
        harness.rescore(pinned, project.path, pinned.with_name("again"), baseline=True)
    assert not server.requests
