"""`harness run --stop-early` against the test server."""

import json

import polars as pl
import pytest

import harness
from harness.analysis.stopping import assign_looks
from harness.models.serving.plan import ServingPlan, Wave
from harness.stats.estimates import mean_of
from tests.support.projects import simple_cases
from tests.support.server import digest, failure, is_probe, verdict

GAINS = {"base": 0, "good": 1, "bad": -0.5, "same": 0}


def respond(body):
    if is_probe(body):
        return None
    if body["model"] != "judge":
        return f"I am {body['model']}, {digest(body)}."
    text = body["messages"][-1]["content"]
    gain = sum(gain for arm, gain in GAINS.items() if f"I am {arm}" in text)
    return verdict(body, 1 + gain + digest(body) % 16 / 10)


@pytest.fixture
def race(project, server):
    def of(*arms, cases=50, **settings):
        server.respond = respond
        roles = {arm: server.role(arm) for arm in ("base", *arms)}
        return project.configure(simple_cases(cases), depth=0, arms=roles, **settings)

    return of


def looks(report):
    return {name: arm.stop.look for name, arm in report.arms.items()}


def test_settled_arms_stop_and_the_report_counts_what_was_saved(race, server):
    project = race("good", "bad", "same")
    report = project.run(stop_early=True)
    stops, saved = looks(report), report.early_stop

    assert stops["good"] < stops["bad"] < stops["same"] == stops["base"] == saved.looks == 5
    assert [c.verdict for c in report.contrasts] == ["better", "worse", "cannot_tell"]
    for name, arm in report.arms.items():
        assert len(server.calls(name)) == arm.accounting.scored == 10 * stops[name]
        assert arm.accounting.skipped == 50 - 10 * stops[name]
    assert saved.sessions_saved == saved.turns_saved == 200 - len(server.calls("judge"))
    assert saved.tokens_saved == 30 * saved.sessions_saved
    assert (
        f"saved {saved.sessions_saved} of 200 sessions" in (project.out / "report.html").read_text()
    )

    scores = project.table("scores").pivot("arm", index="case_id", values="value")
    plain = mean_of((scores["good"] - scores["base"]).drop_nulls().to_numpy())
    good = report.contrast("quality", "good")
    assert good.delta == pytest.approx(plain.mean)
    assert good.ci95[1] - good.delta > 1.4 * (plain.interval()[1] - plain.mean)
    assert good.per_turn[0].ci95 == good.ci95


def test_an_arm_does_not_pass_by_stopping_before_its_empty_replies_are_shown(race, server):
    project = race("good", gate={"primary": "quality"})
    openings = [each["opening"] for each in simple_cases(50)[::3]]

    def sometimes_silent(body):
        if body["model"] == "good" and body["messages"][-1]["content"] in openings:
            return ""
        if body["model"] == "judge" and not is_probe(body):
            return verdict(body, 1 if "I am base" in body["messages"][-1]["content"] else 3)
        return respond(body)

    server.respond = sometimes_silent
    report = project.run(stop_early=True)

    assert report.gate.outcome == "fail"
    assert "an empty reply" in report.headline


def test_the_baseline_stops_with_the_last_candidate(race):
    project = race("good", repeats=2)
    stops = looks(project.run(stop_early=True))
    played = project.table("sessions").filter(pl.col("end_reason") != "skipped")

    assert stops["base"] == stops["good"] < 5
    assert set(played["case_id"]) != {f"c{n}" for n in range(10 * stops["good"])}
    with pytest.raises(harness.InputError, match="different --stop-early"):
        project.run()
    with pytest.raises(harness.InputError, match="was stopped early"):
        harness.sweep(project.out, budgets=[8], depths=[0])


def test_a_run_that_met_outages_takes_the_same_decisions(race, server):
    project = race("good", "bad")
    whole = project.configure(fresh=True).run("whole", stop_early=True)
    sessions, calls = project.table("sessions"), len(server.calls("base"))
    server.requests.clear()
    for limit in (15, 35):
        server.respond = lambda body, limit=limit: (
            failure(400)
            if body["model"] == "judge"
            and not is_probe(body)
            and len(server.calls("judge")) > limit
            else respond(body)
        )
        with pytest.raises(harness.MeasurementError, match="too many to take a look"):
            project.run("resumed", stop_early=True)
    server.respond = respond
    resumed = project.run("resumed", stop_early=True)

    assert (looks(resumed), resumed.contrasts) == (looks(whole), whole.contrasts)
    assert project.table("sessions").equals(sessions)
    assert len(server.calls("base")) == calls


def test_arms_that_take_turns_on_the_gpus_stop_at_the_same_looks(race, monkeypatch):
    project = race("good", "bad")
    together = looks(project.run("together", stop_early=True))
    waves = [Wave(arms=["arms.base", "arms.good"]), Wave(arms=["arms.bad"])]
    monkeypatch.setattr("harness.runner.run.serving_plan", lambda *_: ServingPlan(waves=waves))

    assert looks(project.run("in-turn", stop_early=True)) == together | {"base": 5}


def test_an_effect_too_small_to_matter_is_settled_too(race):
    report = race("same", analysis={"min_effect": {"quality": 1.0}}).run(stop_early=True)

    assert looks(report)["same"] < 5
    assert report.contrast("quality").verdict == "cannot_tell"


def test_a_winner_goes_on_while_a_guardrail_is_open(race):
    project = race("good")
    project.write("checks.py", "def fine(turn):\n    return True\n")
    gate = {"primary": "quality", "guardrails": [{"metric": "fine", "margin": 0.13}]}
    free = looks(project.run("free", stop_early=True))
    project.configure(checks=[{"name": "fine", "python": "checks:fine"}], gate=gate)
    gated = project.run("gated", stop_early=True)

    assert looks(gated)["good"] > free["good"]
    assert gated.gate.outcome == "pass"


def test_groups_are_dealt_whole_and_evenly():
    groups = [f"g{n // 3}" for n in range(600)]
    blocks = assign_looks(groups, seed=0)

    assert len(set(zip(groups, blocks, strict=True))) == 200
    assert [blocks.count(look) for look in range(1, 11)] == [60] * 10
    assert blocks != assign_looks(groups, seed=1)
    assert set(assign_looks(groups[:57], seed=0)) == {1}


def test_what_cannot_be_stopped_is_refused_before_any_call(race, server):
    with pytest.raises(harness.InputError, match="no metric is called 'tone'"):
        race("good").run(stop_early="tone")
    with pytest.raises(harness.InputError, match="two arms or more"):
        harness.dry_run(race().path, stop_early=True)
    assert not server.requests


def test_the_command_stops_early(race):
    printed, progress = race("good").start("--stop-early", "--json").communicate()

    assert json.loads(printed)["early_stop"]["sessions_saved"] > 0
    assert "stops good, base" in progress
