"""The verdicts on how long sessions last and why they end, at the edge of each decision."""

import numpy as np
import pytest

from harness.analysis.ending_checks import check_endings
from harness.analysis.endings import session_contrasts
from harness.core.config.policy import AnalysisSpec
from tests.analysis.edges import ending, first, level, outcomes, report_of, within
from tests.analysis.worlds import context_of
from tests.support.runs import make_results


def sessions_of_b(arms, **more):
    return session_contrasts(context_of(make_results(arms, **more)))[0]


@pytest.mark.parametrize(
    ("count", "arms", "verdict"),
    [
        (6, "ab", "cannot_tell"),
        (7, "ab", "higher"),
        (7, "abc", "cannot_tell"),
        (8, "abc", "higher"),
    ],
)
def test_an_end_reason_allows_for_the_other_reasons_and_candidates(count, arms, verdict):
    """The exact p is 1 in 32 for six sessions, and each further one halves it."""
    reasons = {"b": ending("user_ended", count)}

    found = sessions_of_b(dict.fromkeys(arms, level(2)), end_reasons=reasons).end_reasons

    assert found["user_ended"].verdict == verdict
    assert found["user_ended"].candidate_share.count == count


@pytest.mark.parametrize(
    ("arms", "count", "verdict"),
    [("ab", 4, "lower"), ("abc", 4, "cannot_tell"), ("abc", 5, "lower")],
)
def test_the_length_of_sessions_allows_for_the_other_candidates(arms, count, verdict):
    """Four shorter sessions of 20 give p = 0.04, and five give 0.02."""
    shorter = np.where(first(count)[:, None], [2, np.nan], 2)

    found = sessions_of_b(dict.fromkeys(arms, level(2, turns=2)) | {"b": shorter})

    assert found.turns.verdict == verdict


def test_no_p_is_above_one():
    assert sessions_of_b(dict.fromkeys("abc", level(2))).turns.p_adjusted == 1


def checks(**more):
    context = context_of(make_results(dict.fromkeys("ab", level(2, 40)), **more))
    return list(check_endings(context, session_contrasts(context)))


def test_empty_replies_are_checked_only_where_there_is_one():
    chars = {"a": np.where(first(1, 40), 0, 40)[:, None]}

    assert [each.kind for each in checks()] == ["own_failures"]
    assert [each.kind for each in checks(reply_chars=chars)] == ["own_failures", "empty_replies"]


def test_an_arm_that_is_always_silent_fails_against_one_that_speaks():
    run = make_results({"a": level(2), "b": level(2)}, reply_chars={"b": 0})
    assert outcomes(report_of(run, within()), "empty_replies") == ["fail"]


@pytest.mark.parametrize(("candidates", "outcome"), [("b", "fail"), ("bcd", "cannot_tell")])
def test_a_failure_for_crashes_allows_for_the_number_of_candidates(candidates, outcome):
    arms = {arm: level(2) for arm in f"a{candidates}"}
    run = make_results(arms, end_reasons={"b": ending("arm_error", 5)})
    assert outcomes(report_of(run, within(), AnalysisSpec()), "own_failures")[0] == outcome
