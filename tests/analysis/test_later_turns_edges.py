"""Where the turns that a shallower baseline lacks begin to keep a gate from passing."""

import numpy as np
import pytest

from harness.analysis.analyse import analyse
from harness.analysis.compared_arms import ComparedArms
from tests.analysis.test_uncompared import gate_on, sessions
from tests.support.runs import make_results

STEADY = sessions((100, [3, 3]))


def ending(count, reason="arm_error", cases=100):
    """The first `count` sessions end like this."""
    return np.where(np.arange(cases) < count, reason, "")


def doubts(candidate, endings=None, baseline_endings=None, tags=(), slices=()):
    """The kinds of the checks that speak of later turns. The baseline has two turns."""

    def run(scores, reasons):
        tagged = [{"part": tag} for tag in tags[: len(scores)]]
        return make_results({"bot": scores}, end_reasons={"bot": reasons}, tags=tagged)

    runs = run(STEADY, baseline_endings), run(candidate, endings)
    compared = ComparedArms.across(*runs, ("old", "new"), common=True)
    gate = analyse(compared, gate=gate_on("quality", 0.2, slices=list(slices))).gate
    return [each.kind for each in gate.checks if each.name.startswith("later turns")]


def test_one_more_turn_in_some_sessions_is_enough():
    assert doubts(sessions((50, [3, 3, 0]), (50, [3, 3])))
    assert doubts(sessions((100, [3, 3, np.nan])), ending(10))


def test_a_candidate_that_went_no_deeper_has_no_later_turns():
    assert not doubts(sessions((30, [3]), (70, [3, 3, np.nan])), ending(30))


@pytest.mark.parametrize(("count", "is_in_doubt"), [(25, False), (29, True)])
def test_twice_the_turns_allow_twice_the_bad_endings(count, is_in_doubt):
    endings = ending(count, "user_gave_up"), ending(9, "user_gave_up")
    assert bool(doubts(sessions((100, [3] * 4)), *endings)) == is_in_doubt


@pytest.mark.parametrize(
    ("candidate", "is_in_doubt"),
    [
        (sessions((50, [3, 3, 2.85]), (50, [3, 3, 2.95])), False),
        (sessions((50, [3, 3, 3, 2.4]), (50, [3, 3, 3, 2.6])), True),  # at one turn alone
        (sessions((3, [3, 3, *[0] * 20]), (97, [3, 3])), True),  # only overall
    ],
)
def test_a_loss_counts_beyond_the_margin(candidate, is_in_doubt):
    assert bool(doubts(candidate)) == is_in_doubt


def test_each_slice_answers_for_its_own_later_turns():
    candidate = sessions((20, [3, 3, 2]), (80, [3, 3, 3.5]))
    found = doubts(candidate, tags="x" * 20 + "y" * 80, slices=["part"])
    assert found == ["slice"]
    found = doubts(sessions((100, [3] * 3)), ending(20), tags="x" * 20 + "y" * 80, slices=["part"])
    assert found == ["guardrail", "slice"]


def test_a_slice_is_held_to_its_own_share_of_bad_endings():
    tags, reason = "x" * 20 + "y" * 80, "user_gave_up"
    endings = ending(12, reason), ending(10, reason)
    assert not doubts(sessions((100, [3] * 3)), *endings, tags=tags, slices=["part"])


def test_new_cases_are_no_later_turns():
    candidate = sessions((100, [3, 3, 3]), (20, [0, 0, 0]))
    assert not doubts(candidate, ending(20, cases=120)[::-1])


def test_all_may_end_badly_where_most_of_the_baselines_did():
    endings = ending(100, "user_gave_up"), ending(60, "user_gave_up")
    assert not doubts(sessions((100, [3] * 4)), *endings)
