"""How far a judge's possible drift widens an interval."""

from dataclasses import replace

import numpy as np
import polars as pl
import pytest

from harness.analysis.compared_arms import ComparedArms
from harness.core.calibration import FOLDS, JudgeCalibration, ScoreMap
from tests.analysis.edges import level, outcomes, report_of, with_metric, within
from tests.support.runs import JUDGE, make_results

DRIFTING = JUDGE.model_copy(update={"possible_shifts": {"quality": 0.2}})


def against_a_pin(candidate, *, older=("a",), parts=None, **more):
    arms = {"a": np.full(candidate.shape, 2.0), "b": candidate}
    results = make_results(arms, parts={"judge": DRIFTING} | (parts or {}), **more)
    return replace(results, arms_of_earlier_run=older)


def reach(results):
    """How far the interval goes above the delta."""
    (found,) = report_of(results).contrasts
    return found.ci95[1] - found.delta


@pytest.mark.parametrize(("older", "expected"), [((), 0), (("a",), 0.2), (("b",), 0.2)])
def test_only_scores_of_another_time_can_have_drifted(older, expected):
    assert reach(against_a_pin(level(2.5), older=older)) == pytest.approx(expected)


@pytest.mark.parametrize("scope", ["turn", "session"])
@pytest.mark.parametrize(("chars", "expected"), [(40, 0), (41, 0.2)])
def test_arms_that_say_the_same_share_their_score(scope, chars, expected):
    results = against_a_pin(level(2, turns=2), reply_chars={"b": chars})
    assert reach(with_metric(results, scope=scope)) == pytest.approx(expected)


@pytest.mark.parametrize(("scope", "expected"), [("turn", 0.1), ("session", 0.2)])
def test_a_session_is_rated_at_its_last_turn(scope, expected):
    results = against_a_pin(level(2, turns=2), reply_chars={"b": np.tile([40, 41], (20, 1))})
    assert reach(with_metric(results, scope=scope)) == pytest.approx(expected)


def test_reused_scores_count_by_their_share():
    results = against_a_pin(level(2.5, turns=4), older=())
    usage = results.usage.with_columns(role=pl.lit("judge"), reused=pl.col("turn") == 0)
    assert reach(replace(results, usage=usage)) == pytest.approx(0.05)


def test_a_calibration_scales_the_drift():
    line = [(0, 0), (2, 4)]
    maps = {"quality": ScoreMap(criterion="", line=line, folds=[line] * FOLDS)}
    parts = {"calibration": JudgeCalibration(judge=DRIFTING, maps=maps).part}
    assert reach(against_a_pin(level(2.5), parts=parts)) == pytest.approx(0.4)


@pytest.mark.parametrize(("delta", "outcome"), [(-0.25, "pass"), (-0.35, "cannot_tell")])
def test_a_guardrail_must_hold_with_the_drift_against_it(delta, outcome):
    report = report_of(against_a_pin(level(2 + delta, 200)), within(0.5))

    assert outcomes(report) == [outcome]
    assert ("drift could explain it" in report.headline) == (outcome != "pass")


@pytest.mark.parametrize("shifts", [(0.2, 0.1), (0.1, 0.2), (0, 0.2)])
def test_two_runs_allow_for_the_larger_of_their_drifts(shifts):
    def run(arm, score, shift):
        possible = {"quality": shift, "other": 1} if shift else {}
        judge = JUDGE.model_copy(update={"possible_shifts": possible})
        return make_results({arm: level(score)}, parts={"judge": judge})

    compared = ComparedArms.across(run("a", 2, shifts[0]), run("b", 2.5, shifts[1]))
    assert reach(compared) == pytest.approx(0.2)
