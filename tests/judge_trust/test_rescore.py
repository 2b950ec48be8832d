import json
import signal
import subprocess
import sys
import threading

import polars as pl
import pytest
from typer.testing import CliRunner

import harness
from harness.cli.app import app
from harness.rescoring.api import rescore_many
from harness.store.pins import read_pins
from harness.store.sealed import is_sealed, read_manifest
from tests.support.projects import simple_cases
from tests.support.server import failure, is_probe, verdict

RUBRIC = """\
    name: strict
    version: 2
    criteria:
      - {name: quality, question: Is it flawless?, anchors: {0: Not at all, 4: Wholly}}
    """


def config_with(project, **settings):
    project.write("strict.yaml", RUBRIC)
    settings = settings or {"judge": project.server.role("judge", rubric="strict.yaml")}
    project.write("new.yaml", json.dumps(settings))
    project.server.requests.clear()
    return project.folder / "new.yaml"


def table(run, name):
    return pl.read_parquet(run / f"{name}.parquet")


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.fixture
def out(project):
    return project.folder / "runs" / "again"


def test_only_the_judge_is_called_and_the_source_is_untouched(project, server, out):
    old = project.run()
    before, config = contents(project.out), config_with(project)
    server.respond = lambda body: verdict(body, 1) if "flawless" in str(body) else None
    new = harness.rescore(project.out, config, out)
    assert {body["model"] for body in server.requests} == {"judge"}
    assert len(server.calls()) == new.tokens["judge"].calls == 18
    assert contents(project.out) == before
    assert table(out, "scores")["value"].to_list() == [1] * 18
    assert table(out, "sessions").equals(table(project.out, "sessions"))
    manifest = read_manifest(out)
    assert manifest.parent == old.runs[0].id
    assert manifest.instrument.differences(read_manifest(project.out).instrument) == ["rubric"]
    assert new.tokens["arm"] == old.tokens["arm"].model_copy(update={"reused": 18})


def test_it_gives_the_instrument_and_scores_of_a_fresh_run(project, server, out):
    project.run()
    source = project.out
    project.write("strict.yaml", RUBRIC)
    fresh = project.configure(judge=server.role("judge", rubric="strict.yaml")).run("fresh")
    assert harness.rescore(source, project.path, out).instrument == fresh.instrument
    assert table(out, "scores").equals(project.table("scores"))


def test_an_unchanged_judge_is_only_checked_for_drift(project, server, out):
    project.run()
    project.write("rescore_checks.py", "def short(view):\n    return len(view.reply) < 99\n")
    checks = [{"name": "short", "python": "rescore_checks:short"}]
    config = config_with(project, judge=server.role("judge"), checks=checks)
    report = harness.rescore(project.out, config, out)
    assert not server.calls() and len(server.rechecks) == len(project.table("scores"))
    assert [metric.name for metric in report.metrics] == ["quality", "short"]
    assert table(out, "scores").filter(metric="quality").equals(project.table("scores"))

    # A config that names only a judge keeps the check.
    third = harness.rescore(out, config_with(project), out.with_name("third"))
    assert third.instrument.parts["checks"] == report.instrument.parts["checks"]
    assert third.arms["a"].metrics["short"] == report.arms["a"].metrics["short"]


@pytest.mark.parametrize(("model", "asked"), [("judge", 0), ("judge-2", 6)])
def test_a_rule_that_asks_the_judge_follows_it_and_not_the_rubric(
    project, server, out, model, asked
):
    polite = {"constraints": [{"name": "polite", "ask": "Is it polite?"}]}
    project.configure(cases=[case | polite for case in simple_cases(3)], depth=0).run()
    config = config_with(project, judge=server.role(model, rubric="strict.yaml"))
    harness.rescore(project.out, config, out)
    assert sum("polite" in str(body) for body in server.calls()) == asked
    assert table(out, "scores").filter(metric="adherence").height == 6


def test_an_outage_leaves_it_unfinished_and_the_same_command_mends_it(project, server, out):
    project.run()
    config = config_with(project)
    server.respond = lambda body: failure(400) if "Case 1" in str(body) else None
    assert harness.rescore(project.out, config, out).exit_code == 4
    assert not is_sealed(out)

    project.write("strict.yaml", RUBRIC.replace("flawless", "fine"))
    with pytest.raises(harness.InputError, match="rubric"):
        harness.rescore(project.out, config, out)

    server.respond = lambda body: None
    assert harness.rescore(project.out, config_with(project), out).valid
    assert len(server.calls()) == 6
    assert harness.rescore(project.out, config_with(project), out).valid
    assert not server.calls()


def test_accepting_exclusions_seals_it_as_invalid_with_no_model_up(project, server, out):
    project.run()
    server.respond = lambda body: failure(400) if "Case 1" in str(body) else None
    harness.rescore(project.out, config_with(project), out)
    report = harness.rescore(project.out, config_with(project), out, accept_exclusions=True)
    assert is_sealed(out) and not report.valid and not server.requests


def test_after_a_kill_only_the_call_in_flight_is_made_again(project, server, out):
    project.run()
    config = config_with(project, judge=server.role("judge-2"), concurrency=1)
    command = [sys.executable, "-m", "harness", "rescore", project.out, "--config", config]
    halfway = threading.Event()

    def respond(body):
        if not is_probe(body) and len(server.calls()) == 10:
            process.send_signal(signal.SIGKILL)
            halfway.set()

    server.respond = respond
    with subprocess.Popen([*command, "--out", out]) as process:
        assert halfway.wait(120)
    server.respond = lambda body: None
    assert harness.rescore(project.out, config, out).valid
    assert table(out, "scores").height == 18
    assert 18 <= len(server.calls()) <= 20
    assert len(server.rechecks) <= 10


def test_a_sample_takes_whole_cases_at_random(project, server, out):
    project.configure(cases=simple_cases(20), depth=0).run()
    report = harness.rescore(project.out, config_with(project), out, sample=5)
    assert report.headline.startswith("Only a sample of the run was rescored")
    assert report.suite.cases == 5 and len(server.calls()) == 10
    assert set(table(out, "cases")["case_id"]) != {f"c{n}" for n in range(5)}
    assert harness.judge_bridge(project.out, out).metrics[0].offset.n == 5


def test_a_whole_store_is_scored_once_however_often_it_is_asked(project, server):
    project.run("monday"), project.run("tuesday", seed=1)
    store, config = project.out.parent, config_with(project)
    harness.rescore(project.out, config, store / "trial", sample=1)
    for calls in (36 - 6, 0):  # the trial has paid for one case
        server.requests.clear()
        result = rescore_many([store], config, store / "v2")
        assert [report.run.name for report in result.reports] == ["monday", "tuesday"]
        assert len(server.calls()) == calls


def test_the_pinned_baseline_and_its_noise_follow_to_the_new_instrument(project, server, out):
    gate = {"guardrails": [{"metric": "quality", "margin": 3.9}]}
    project.configure(simple_cases(8), arms={"a": server.role("arm-a")}, depth=1).run("pinned")
    harness.pin(project.out)
    harness.noise(project.path, reruns=2, out=out.with_name("noise"))  # the name fixes the seed
    source = project.out
    project.write("strict.yaml", RUBRIC)
    project.configure(judge=server.role("judge", rubric="strict.yaml"), gate=gate)
    assert project.run("before").gate.outcome == "invalid"

    for _ in range(2):
        harness.rescore(source, project.path, out, baseline=True)
    assert [pin.run for pin in read_pins(out.parent)] == [source, out]
    tonight = project.run("after", seed=1)
    assert tonight.gate.outcome == "pass"
    assert tonight.noise_floor.reruns == 2


def test_it_never_writes_into_a_run(project, out):
    project.run("other")
    other, _ = project.out, project.run("run")
    config, before = config_with(project), contents(out.parent)
    for target in (project.out, project.out / "inside", other):
        with pytest.raises(harness.InputError, match="--out"):
            harness.rescore(project.out, config, target)
    assert contents(out.parent) == before


def test_the_report_says_when_the_new_judge_is_an_arms_model(project, server, out):
    project.configure(arms={"a": server.role("arm-a"), "b": server.role("judge-2")}).run()
    report = harness.rescore(project.out, config_with(project, judge=server.role("judge-2")), out)
    assert any("same model as b" in note for note in report.notes)


def test_a_mistake_is_found_before_any_work_and_can_be_mended(project, server, out):
    project.run()
    config = config_with(project, judge=server.role("judge-typo"), gate={"primary": "qualty"})
    with pytest.raises(harness.InputError, match="no metric is called 'qualty'"):
        harness.rescore(project.out, config, out)
    assert not server.calls()
    assert harness.rescore(project.out, config_with(project), out).valid


def test_a_classifier_scores_again_only_when_its_weights_changed(project, server, out, monkeypatch):
    from harness.scoring.engagement.classifier import Classifier
    from tests.support.classifiers import save_model

    project.configure(depth=0).run()
    save_model(project.folder / "classifier")
    config = config_with(project, engagement={"model": "classifier"})
    first = harness.rescore(project.out, config, out)
    assert [metric.name for metric in first.metrics] == ["quality", "engagement"]
    with monkeypatch.context() as patch:
        patch.delattr(Classifier, "score_sessions")
        assert harness.rescore(out, config, out.with_name("same")).contrasts == first.contrasts
    save_model(project.folder / "classifier", seed=1)
    retrained = harness.rescore(out, config, out.with_name("retrained"))
    assert retrained.arms["a"].metrics["engagement"] != first.arms["a"].metrics["engagement"]
    assert not server.requests
    (moved,) = harness.judge_bridge(out, retrained.run).metrics
    assert moved.new.name == "engagement"


@pytest.mark.parametrize(("limits", "code"), [((1, 1), 0), ((1, 3.5), 1)])
def test_the_gravest_of_several_runs_sets_the_exit_code(project, server, limits, code):
    server.respond = lambda body: verdict(body, 3) if body["model"] == "judge" else None
    for number, limit in enumerate(limits):
        gate = {"guardrails": [{"metric": "quality", "at_least": limit}]}
        project.configure(simple_cases(20), gate=gate).run(f"run-{number}")
    runs = [str(project.out.with_name(f"run-{number}")) for number in range(2)]
    config = config_with(project, judge=server.role("judge"))
    options = ["--config", str(config), "--out", str(project.folder / "again")]

    assert CliRunner().invoke(app, ["rescore", *runs, *options]).exit_code == code
