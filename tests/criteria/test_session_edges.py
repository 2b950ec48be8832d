"""What each way of ending does to a metric of whole sessions."""

from dataclasses import replace
from functools import cache

import numpy as np
import polars as pl
import pytest

from harness.analysis.accounting import line_up
from harness.analysis.analyse import analyse
from harness.analysis.grid import Grid
from harness.analysis.label_corrections import corrected_delta
from harness.analysis.own_means import session_means, unchecked_condition
from harness.analysis.pairs import pair
from harness.core.instrument import CHECKLIST
from tests.analysis.test_limit_edges import context_of
from tests.criteria.test_no_false_pass import criterion
from tests.support.runs import make_results, with_score_errors

NAN = np.nan
ARMS = "old", "new"
WHOLE, CONDITIONAL = criterion(scope="session"), criterion(scope="session", when="Asked?")


@cache
def seven_sessions(metric):
    """The candidate is scored, unscored, cut short or unread, and then fails three times.

    Where it fails, the baseline is scored, unscored and unread.
    """
    at_the_end = {"old": [1, 1, 1, 1, 1, NAN, 1], "new": [0.5, NAN, 1, 1, 1, NAN, 1]}
    arms = {
        arm: {"quality": np.ones((7, 2)), metric.name: np.column_stack([[0.25] * 7, last])}
        for arm, last in at_the_end.items()
    }
    reasons = ["", "", "user_blank", "", "arm_error", "arm_error", "arm_error"]
    results = make_results(arms, end_reasons={"new": np.array(reasons)})
    for arm, session in ("new", 3), ("new", 4), ("old", 6):
        where = np.zeros((7, 2), bool)
        where[session, 1] = True
        results = with_score_errors(results, arm, where, "blocked")
    cases = results.cases.with_columns(lowest_checklist_score=-pl.int_range(7).cast(pl.Float64))
    manifest = results.manifest.model_copy(update={"metrics": [metric]})
    return replace(results, manifest=manifest, cases=cases)


@pytest.mark.parametrize(
    ("metric", "failed"),
    [(WHOLE, [0, 0, 0]), (CONDITIONAL, [0, NAN, 0]), (CHECKLIST, [-4, -5, -6])],
)
def test_a_failed_session_has_its_lowest_score_wherever_the_metric_may_apply(metric, failed):
    lined_up = line_up(Grid(seven_sessions(metric)), ARMS, metric)

    expected = [[1, 1, 1, 1, 1, NAN, NAN], [0.5, NAN, NAN, NAN, *failed]]
    np.testing.assert_array_equal(lined_up.values, expected)
    assert np.argwhere(lined_up.unknown).tolist() == [[0, 6], [1, 2], [1, 3]]
    unscored = {WHOLE: [], CONDITIONAL: [[1, 1]], CHECKLIST: [[0, 5], [1, 1]]}
    assert np.argwhere(lined_up.unscored).tolist() == unscored[metric]


def test_the_worst_that_a_checklist_could_be_is_that_of_the_compared_cases():
    assert pair(Grid(seven_sessions(CHECKLIST)), *ARMS, "checklist").lowest_mean == -2
    assert pair(Grid(seven_sessions(WHOLE)), *ARMS, "m").lowest_mean == 0


def test_people_s_labels_of_sessions_are_those_of_their_last_turns():
    scores = np.column_stack([np.full(12, NAN), np.arange(12) % 3 + 1])
    played = {"quality": np.ones((12, 2)), "m": scores}
    failures = {"new": np.where(np.arange(12) == 0, "arm_error", "")}
    results = make_results(dict.fromkeys(ARMS, played), end_reasons=failures)
    manifest = results.manifest.model_copy(update={"metrics": [WHOLE]})
    grid = Grid(replace(results, manifest=manifest))
    labels = np.where(grid.turn_number == 1, [[2.0], [3.0]], 4)

    corrected = corrected_delta(pair(grid, *ARMS, "m"), labels)

    assert (corrected.n, corrected.delta) == (12, pytest.approx((11 - 2) / 12))


def test_an_unknown_checklist_is_filled_in_with_its_own_case_s_lowest_score():
    paired = pair(Grid(seven_sessions(CHECKLIST)), *ARMS, "checklist")

    def filled(value):
        return paired.with_unknown_at(None, value).candidate.tolist()

    assert {-2, -3} & set(filled(0)) and 0 not in filled(0)
    assert 1 in filled(1) and not {-2, -3} & set(filled(1))


def test_a_limit_puts_a_lost_checklist_at_its_own_worst_and_passes_over_cases_without_one():
    results = seven_sessions(CHECKLIST)
    lowest = pl.Series("lowest_checklist_score", [0, 0, 0, 0, -4, None, -6], pl.Float64)
    results = replace(results, cases=results.cases.with_columns(lowest))
    context = context_of(results, {"metric": "checklist", "at_least": 0.5})

    means, turns = session_means(context, "checklist", "new", 0)
    assert (means[[4, 6]].tolist(), turns[4:].tolist()) == ([-4, -6], [1, 0, 1])
    assert session_means(context, "checklist", "new", 1).means[[4, 6]].tolist() == [1, 1]


def test_a_baseline_is_what_shows_a_candidate_dodging_a_condition():
    results = seven_sessions(CONDITIONAL)
    applies = CONDITIONAL.model_copy(update={"name": "m_applies", "kind": "rate"})
    manifest = results.manifest.model_copy(update={"metrics": [CONDITIONAL, applies]})
    context = context_of(replace(results, manifest=manifest), {"metric": "m", "at_least": 1})

    assert unchecked_condition(context, "m", "new") is None
    assert unchecked_condition(replace(context, has_baseline=False), "m", "new") == "m_applies"
    assert unchecked_condition(replace(context, has_baseline=False), "other", "new") is None


def test_a_checklist_s_lowest_scores_are_not_those_of_the_run_s_other_metrics():
    results = seven_sessions(WHOLE)
    manifest = results.manifest.model_copy(update={"metrics": [CHECKLIST, WHOLE]})
    context = context_of(replace(results, manifest=manifest), {"metric": "m", "at_least": 1})

    assert session_means(context, "m", "new", 0).means[4:].tolist() == [0, 0, 0]


def defined_as(results, *metrics):
    return replace(results, manifest=results.manifest.model_copy(update={"metrics": metrics}))


def test_failing_before_any_turn_loses_a_criterion_only_where_it_applied_to_another_arm():
    old = {"quality": np.ones((2, 1)), "m": [[3], [NAN]]}
    arms = {"old": old, "new": {"m": [[NAN], [NAN]]}}
    results = defined_as(make_results(arms, end_reasons={"new": "arm_error"}), CONDITIONAL)

    values = line_up(Grid(results), ARMS, CONDITIONAL).values

    np.testing.assert_array_equal(values, [[3, NAN], [0, NAN]])


@pytest.mark.parametrize(
    ("metric", "scores", "valid"),
    [(WHOLE, [NAN, 3], True), (WHOLE, [NAN, NAN], False), (criterion(), [NAN, 3], False)],
)
def test_a_session_s_score_is_due_at_any_turn_and_a_turn_s_at_the_first(metric, scores, valid):
    results = make_results({"new": {"quality": np.ones((2, 2)), "m": [[3, 3], scores]}})

    assert analyse(defined_as(results, metric)).valid is valid


def test_each_of_several_candidates_has_the_baseline_to_show_it_dodging():
    scores = {"m": np.ones((2, 1)), "m_applies": np.ones((2, 1))}
    applies = CONDITIONAL.model_copy(update={"name": "m_applies", "kind": "rate"})
    results = make_results(dict.fromkeys("abc", scores))
    limit = {"metric": "m", "at_least": 1}
    context = context_of(defined_as(results, CONDITIONAL, applies), limit)

    assert [unchecked_condition(context, "m", arm) for arm in "abc"] == ["m_applies", None, None]
    assert unchecked_condition(replace(context, gate=None), "m", "a") == "m_applies"


def test_a_criterion_that_only_has_the_name_of_a_condition_is_none():
    results = make_results({"a": {"m": np.ones((2, 1)), "m_applies": np.ones((2, 1))}})
    context = context_of(results, {"metric": "m", "at_least": 1})

    assert unchecked_condition(context, "m", "a") is None


def test_a_criterion_that_only_has_the_checklist_s_name_fails_at_its_own_minimum():
    results = make_results({"a": {"checklist": np.ones((2, 1))}}, end_reasons={"a": "arm_error"})
    context = context_of(results, {"metric": "checklist", "at_least": 1})

    means, turns = session_means(context, "checklist", "a", 0)
    assert (means.tolist(), turns.tolist()) == ([0, 0], [1, 1])


@pytest.mark.parametrize(
    ("metric", "means"), [(WHOLE, [0, 4]), (criterion(), [2, 4])], ids=["session", "turn"]
)
def test_an_empty_reply_puts_in_doubt_its_turn_or_its_whole_session(metric, means):
    results = make_results({"a": {"m": np.full((2, 2), 4)}}, reply_chars={"a": [[0, 9], [9, 9]]})
    context = context_of(defined_as(results, metric), {"metric": "m", "at_least": 1})

    assert session_means(context, "m", "a", 0, with_unknown=True).means.tolist() == means


def test_a_metric_of_turns_has_the_minimum_of_its_scale_at_every_turn():
    results = make_results(dict.fromkeys(ARMS, np.full((2, 3), 3)))
    results = with_score_errors(results, "new", [[0, 0, 0], [0, 0, 1]], "blocked")

    paired = pair(Grid(results), *ARMS, "quality")

    assert paired.lowest_mean == 0
    assert paired.against_a_gain.candidate.tolist() == [3, 3, 3, 3, 3, 0]
