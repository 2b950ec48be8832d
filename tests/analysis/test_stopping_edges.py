"""An arm does not stop on a win or a pass that the rest of the suite would take away."""

import numpy as np
import pytest

from harness.analysis.compared_arms import ComparedArms
from harness.analysis.stopping import ahead_too_early, settled_arms
from harness.core.config.policy import AnalysisSpec
from tests.analysis.edges import (
    ANY_SHARE,
    arms_of,
    deltas,
    ending,
    first,
    level,
    report_of,
    stopped,
    unread,
    within,
)

GATE = within()


def plays_on(results, gate=GATE):
    return ahead_too_early(
        report_of(results, gate), ComparedArms.of(results), ANY_SHARE, gate, results.cases
    )


@pytest.mark.parametrize("reason", ["user_gave_up", "arm_error"])
@pytest.mark.parametrize(
    ("look", "count", "arms"),
    [(1, 0, set()), (1, 1, {"b"}), (5, 1, set()), (5, 2, {"b"}), (9, 2, set()), (9, 8, set())],
)
def test_more_bad_endings_keep_an_arm_playing_until_it_fails(reason, look, count, arms):
    scores = arms_of(level(2, turns=30))
    assert plays_on(stopped(scores, look, 10, end_reasons={"b": ending(reason, count)})) == arms


@pytest.mark.parametrize(
    ("delta", "gate", "arms"),
    [(0, GATE, {"b"}), (1, None, {"b"}), (0, None, set()), (-1, None, set()), (-1, GATE, set())],
)
def test_so_do_empty_replies_where_they_could_cost_a_win_or_a_pass(delta, gate, arms):
    chars = {"b": np.where(first(4), 0, 40)[:, None]}
    assert plays_on(stopped(arms_of(level(delta)), 1, 10, reply_chars=chars), gate) == arms


def test_so_does_a_failure_of_an_arm_that_only_passes():
    scores = arms_of(level(0, turns=30))
    assert plays_on(stopped(scores, 1, 10, end_reasons={"b": ending("arm_error", 1)})) == {"b"}


def test_a_gate_that_is_invalid_is_not_run_again():
    assert plays_on(stopped(arms_of(level(1)), 1, 10), within(metrics=["tone"])) == set()


@pytest.mark.parametrize(("drop", "arms"), [(-0.45, set()), (-0.7, {"b"})])
def test_so_does_a_turn_beyond_the_margin(drop, arms):
    scores = arms_of(level(1), level(1), deltas(drop, 0.1, -0.5))
    assert plays_on(stopped(scores, 1, 10)) == arms


@pytest.mark.parametrize(("unknown", "settled"), [(0, ["b"]), (4, [])])
def test_a_small_loss_settles_no_gate_while_unknown_turns_could_make_it_large(unknown, settled):
    results = unread(stopped(arms_of(level(-0.125)), 1), "b", unknown)
    look = report_of(results, within(0.6), AnalysisSpec(min_effect={"quality": 0.25}))
    assert settled_arms(look, "quality", 1) == settled
