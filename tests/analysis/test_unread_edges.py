"""Turns that the judge could read in neither arm."""

import numpy as np
import pytest

from harness.core.config.policy import GateSpec
from tests.analysis.edges import level, outcomes, report_of, signs, unread, within
from tests.support.runs import make_results

CASES = 200


def run_of(gain, count, turn=3, **more):
    baseline = level(3, CASES, turns=4)
    results = make_results({"a": baseline, "b": baseline + gain + 0.1 * signs(CASES)}, **more)
    return unread(unread(results, "a", count, turn), "b", count, turn)


@pytest.mark.parametrize(
    ("count", "outcome"), [(0, "pass"), (10, "pass"), (60, "cannot_tell"), (200, "cannot_tell")]
)
def test_a_guardrail_must_hold_with_the_candidates_at_the_lowest_score(count, outcome):
    assert outcomes(report_of(run_of(0, count), within(0.2))) == [outcome]


def test_the_reason_counts_them():
    headline = report_of(run_of(0, CASES), within(0.2)).headline
    assert "200 turns could be scored in neither arm, so it may be -0.75" in headline


def test_one_turn_that_is_never_read_could_hold_a_loss_beyond_a_wide_margin():
    report = report_of(run_of(0, CASES), within(1.5))
    assert report.exit_code == 3 and "-3.00 at turn 3" in report.headline


@pytest.mark.parametrize(("count", "verdict"), [(10, "better"), (200, "cannot_tell")])
def test_they_can_take_a_win_away(count, verdict):
    report = report_of(run_of(0.5, count), GateSpec(primary="quality"))
    assert report.contrast("quality").verdict == verdict


def test_they_neither_show_a_loss_nor_excuse_one():
    assert report_of(run_of(0, CASES)).contrast("quality").verdict == "cannot_tell"
    assert outcomes(report_of(run_of(-0.5, CASES), within(0.2))) == ["fail"]


def test_a_slice_answers_only_for_its_own():
    tags = [{"size": size} for size in np.repeat(["long", "short"], [30, 170])]
    gate = within(0.5, slices=["size=long", "size=short"])
    assert outcomes(report_of(run_of(0, 30, tags=tags), gate)) == ["pass", "cannot_tell", "pass"]


def test_a_slice_with_nothing_else_cannot_be_tested():
    tags = [{"size": size} for size in np.repeat(["long", "short"], [30, 170])]
    run = make_results({"a": level(3, CASES), "b": level(3, CASES)}, tags=tags)
    run = unread(unread(run, "a", 30), "b", 30)
    assert outcomes(report_of(run, within(1, slices=["size=long"]))) == ["pass", "cannot_tell"]
