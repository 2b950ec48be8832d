"""How much evidence a gate needs: for small samples, many looks, and people's labels."""

import numpy as np
import polars as pl
import pytest

from harness.analysis.analyse import analyse
from harness.analysis.human_labels import TURN_KEY, HumanLabels
from harness.analysis.result import Calibration
from harness.core.config.policy import GateSpec
from tests.analysis.worlds import HARD_WORLDS
from tests.support.runs import make_results


def guardrails(*metrics, margin=0.2, **more):
    return GateSpec(guardrails=[{"metric": each, "margin": margin} for each in metrics], **more)


def around(mean, spread, cases=20):
    """Scores of one turn whose mean has a t statistic of mean / spread * sqrt(cases - 1)."""
    return mean + spread * np.resize([1.0, -1], (cases, 1))


def first_check(arms, gate, **more):
    return analyse(make_results(arms), gate=gate, **more).gate.checks[0]


def test_a_small_sample_cannot_pass_by_having_seen_no_failure():
    def check(cases):
        return first_check(dict.fromkeys("ab", around(2.5, 0, cases)), guardrails("quality"))

    assert [check(cases).outcome for cases in (2, 37, 38)] == ["cannot_tell", "cannot_tell", "pass"]
    assert (check(1).cases_needed, check(15).cases_needed, check(38).cases_needed) == (38, 38, None)
    assert "3 in 15" in check(15).reason and "about 38 cases" in check(15).reason


def test_a_gain_leaves_room_for_a_rare_failure():
    arms = {"a": around(2, 0, 10), "b": around(2.5, 0, 10)}
    assert first_check(arms, guardrails("quality")).outcome == "pass"


@pytest.mark.parametrize(
    ("gain", "gate", "outcome"),
    [
        (-0.1, guardrails("quality"), "pass"),
        (-0.3, guardrails("quality"), "fail"),
        (0.1, GateSpec(primary="quality"), "pass"),
    ],
)
def test_the_cases_that_an_open_check_asks_for_decide_it(gain, gate, outcome):
    def check(cases):
        return first_check({"a": around(2, 0, cases), "b": around(2 + gain, 1, cases)}, gate)

    undecided = check(300)
    assert (undecided.outcome, undecided.cases_needed) == (
        "cannot_tell",
        pytest.approx(790, abs=15),
    )
    assert f"{undecided.cases_needed} cases" in undecided.reason
    assert check(undecided.cases_needed // 2 * 2).outcome == outcome


def test_failing_allows_for_the_number_of_guardrails():
    scores = {"quality": around(2, 0), "tone": around(2, 0), "care": around(2, 0)}
    arms = {"a": scores, "b": scores | {"quality": around(1.6, 0.37)}}  # p is 0.03
    assert first_check(arms, guardrails("quality")).outcome == "fail"
    assert first_check(arms, guardrails("quality", "tone", "care")).outcome == "cannot_tell"


def test_the_scan_allows_for_the_number_of_turns_and_of_candidates():
    noise = np.random.default_rng(0).normal(0, 0.3, (20, 7))

    def last_turn(turns, candidates):
        candidate = 2 + np.hstack(
            [(noise - noise.mean(axis=0))[:, 8 - turns :], around(-0.2, 0.33)]
        )
        arms = {"a": np.full((20, turns), 2.0)} | {f"b{i}": candidate for i in range(candidates)}
        return analyse(make_results(arms)).contrast("quality").per_turn[-1].verdict  # p is 0.016

    assert (last_turn(2, 1), last_turn(8, 1), last_turn(2, 3)) == ("worse", *["cannot_tell"] * 2)


def test_a_guardrails_scan_allows_for_the_number_of_guardrails():
    scores = dict.fromkeys(["quality", "tone", "care"], np.full((20, 2), 2.0))
    late_drop = np.hstack([around(3, 0), around(1.6, 0.33)])
    arms = {"a": scores, "b": scores | {"quality": late_drop}}
    assert first_check(arms, guardrails("quality")).outcome == "fail"
    assert first_check(arms, guardrails(*scores)).outcome == "pass"


def test_a_noise_floor_serves_only_the_arm_that_was_rerun():
    reruns = np.random.default_rng(0).normal(2, 1, (20, 5, 1))
    noise = make_results({"a": reruns}, kind="noise")
    arms = {"a": around(2, 0), "b": around(2.2, 0.01), "c": around(2.4, 0.01)}
    own, _, others = analyse(make_results(arms), noise=noise).contrasts
    assert (own.baseline, own.noise_floor > 0.4, own.verdict) == ("a", True, "cannot_tell")
    assert (others.baseline, others.noise_floor, others.verdict) == ("b", None, "better")


@pytest.mark.parametrize(
    ("kappa", "bounds", "labels", "exit_code"),
    [
        (0.9, (0.81, 0.95), 200, 0),
        (0.9, (0.79, 0.95), 200, 4),
        (1, (-0.9, 1), 2, 4),
        (1, (1, 1), 2, 4),
        (1, None, 200, 4),
    ],
)
def test_min_kappa_is_met_by_the_lower_end_of_the_interval(kappa, bounds, labels, exit_code):
    kappas = {"kappa": kappa, "weighted_kappa": kappa, "ci95": bounds, "weighted_ci95": bounds}
    found = Calibration(**kappas, n=labels, metric="quality", sessions=labels, run_id="labelled")
    results = make_results({"a": around(2, 0), "b": around(3, 0)}, completed={"a": 0, "b": 1})
    for metric in ("quality", "completion"):
        gate = GateSpec(primary=metric, min_kappa=0.8)
        report = analyse(results, gate=gate, human=HumanLabels({"quality": found}))
        assert report.exit_code == exit_code


def labels_of(results):
    return HumanLabels(labels={"quality": results.scores.select(*TURN_KEY, label=pl.col("value"))})


@pytest.mark.parametrize("gate", [GateSpec(primary="quality"), guardrails("quality")])
@pytest.mark.parametrize(
    ("by_people", "outcome"),
    [
        (around(2.3, 0.2), "pass"),
        (around(1.7, 2), "pass"),  # too unsure to contradict anything
        (around(1.7, 1), "cannot_tell"),
        (around(1.2, 0.3), "fail"),
    ],
)
def test_a_gate_does_not_pass_against_peoples_labels(gate, by_people, outcome):
    people = labels_of(make_results({"a": around(2, 0), "b": by_people}))
    check = first_check({"a": around(2, 0), "b": around(2.5, 0)}, gate, human=people)
    assert (check.outcome, "people's labels" in check.reason) == (outcome, outcome != "pass")


def test_peoples_labels_are_corrected_for_early_ends_too():
    arms = HARD_WORLDS[0].arms(np.random.default_rng(1), 2000)
    results = make_results(dict(zip("ab", arms, strict=True)))
    found = analyse(results, human=labels_of(results)).contrast("quality")
    assert found.corrected.delta == pytest.approx(found.delta, abs=1e-6)
    assert found.corrected.verdict == "cannot_tell"


def test_peoples_labels_do_not_vouch_for_turns_that_are_unknown():
    arms = {"a": around(2, 0, 40), "b": around(2.2, 0.1, 40)}
    results = make_results(arms)
    hidden = make_results(arms, end_reasons={"b": ["server_error"] * 8 + [""] * 32})
    policy = results.manifest.analysis.model_copy(update={"max_excluded": 1})
    verdicts = [
        analyse(each, policy, human=labels_of(results)).contrast("quality").corrected.verdict
        for each in (results, hidden)
    ]
    assert verdicts == ["better", "cannot_tell"]
