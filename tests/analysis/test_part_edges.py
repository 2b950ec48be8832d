"""Limits, margins and early stopping on one turn or constraint, at the edge of each decision."""

from dataclasses import replace

import numpy as np
import polars as pl
import pytest

from harness.analysis.compared_arms import ComparedArms
from harness.analysis.human_labels import HumanLabels
from harness.analysis.stopping import ahead_too_early
from harness.core.config.policy import AnalysisSpec, GateSpec
from tests.analysis.edges import (
    ANY_SHARE,
    deltas,
    first,
    level,
    outcomes,
    report_of,
    stopped,
    with_metric,
    within,
)
from tests.support.runs import make_results, with_constraints

OPEN = "cannot_tell"


def limit(least, metric="quality", **more):
    return GateSpec(guardrails=[{"metric": metric, "at_least": least}], **more)


def with_a_rare_constraint(results, cases):
    """The run in which only the first cases have a constraint, broken where adherence is 0."""
    broke = [["rare"] if value == 0 else [] for value in results.scores["value"]]
    rule = {"name": "rare", "from_turn": 0, "until_turn": 9}
    rules = pl.Series([[rule] * (n < cases) for n in range(results.cases.height)])
    results = with_constraints(results, broke)
    return replace(results, cases=results.cases.with_columns(constraints=rules))


def adherence(broken, cases=200):
    return {"adherence": ~first(broken, cases)[:, None]}


@pytest.mark.parametrize(("cases", "outcome"), [(1, "pass"), (2, "fail")])
def test_a_limit_tests_a_constraint_of_two_cases(cases, outcome):
    results = with_a_rare_constraint(make_results({"a": adherence(cases)}), cases)
    assert outcomes(report_of(results, limit(0.9, "adherence"))) == [outcome]


@pytest.mark.parametrize(("cases", "outcome"), [(4, "pass"), (5, "fail")])
def test_a_limit_tests_a_graded_turn_of_five_cases(cases, outcome):
    scores = level(4, 200, turns=2)
    scores[:, 0] = np.where(first(cases, 200), 0, np.nan)
    results = with_metric(make_results({"a": scores}), conditional=True)
    assert outcomes(report_of(results, limit(2))) == [outcome]


def test_a_limit_on_a_slice_tests_only_its_own_turns():
    scores = level(4, 40, turns=4)
    scores[:10, 3] = 0
    tags = [{"kind": "hard" if n < 10 else "easy"} for n in range(40)]
    report = report_of({"a": scores}, limit(2, slices=["kind"]), tags=tags)
    assert sorted(outcomes(report)) == ["fail", "pass", "pass"]


@pytest.mark.parametrize(
    ("turns", "kind", "outcome"),
    [("all", "graded", "fail"), ("final", "graded", "pass"), ("all", "engagement", "pass")],
)
def test_a_first_turn_fails_no_limit_on_final_turns_or_on_a_neutral_metric(turns, kind, outcome):
    results = with_metric(make_results({"a": np.hstack([level(1), level(4, turns=3)])}), kind=kind)
    assert outcomes(report_of(results, limit(2), AnalysisSpec(turns=turns))) == [outcome]


@pytest.mark.parametrize(
    ("old", "new", "cases", "outcome"),
    [(0, 3, 6, OPEN), (0, 3, 7, "pass"), (0, 2, 2, "pass"), (1, 4, 4, "pass")],
)
def test_a_rare_constraint_that_only_the_candidate_breaks_often(old, new, cases, outcome):
    results = make_results({"a": adherence(old), "b": adherence(new)})
    gate = within(0.4, ["adherence"])
    assert outcomes(report_of(with_a_rare_constraint(results, cases), gate)) == [outcome]


def test_repeats_of_one_case_are_not_three_cases():
    scores = {arm: {"adherence": np.ones((200, 3, 1))} for arm in "ab"}
    scores["b"]["adherence"][0] = 0
    results = with_a_rare_constraint(make_results(scores), 2)
    assert outcomes(report_of(results, within(0.4, ["adherence"]))) == ["pass"]


def plays_on(results, gate, planned=1):
    cases = pl.concat([results.cases] * 10).head(round(planned * results.cases.height))
    look, compared = report_of(results, gate), ComparedArms.of(results)
    return ahead_too_early(look, compared, ANY_SHARE, gate, cases) == {"b"}


@pytest.mark.parametrize(
    ("cases", "metric", "waits"),
    [
        (1, "adherence", False),
        (4, "adherence", True),
        (5, "adherence", False),
        (4, "quality", False),
    ],
)
def test_a_pass_waits_for_five_cases_of_a_guarded_constraint(cases, metric, waits):
    scores = {arm: adherence(0) | {"quality": level(2, 200)} for arm in "ab"}
    results = with_a_rare_constraint(stopped(scores, 5, 10), cases)
    assert plays_on(results, within(0.5, [metric])) is waits


@pytest.mark.parametrize(
    ("deep", "planned", "waits"),
    [(4, 1, True), (5, 3, False), (0, 1.6, False), (0, 5 / 3, True), (0, 3, True)],
)
def test_a_pass_waits_for_a_turn_that_the_other_cases_may_reach(deep, planned, waits):
    scores = level(2, 60, turns=2)
    scores[deep:, 1] = np.nan
    results = stopped({"a": scores, "b": scores}, 5, 10)
    assert plays_on(results, within(), planned) is waits
    assert not plays_on(results, GateSpec(primary="quality"), planned)


def labelled(labels, gate, scope="turn"):
    """The limit's outcomes for an arm that the judge gives 3, with labels on its last turns."""
    tags = [{"kind": "any"}] * 40
    results = with_metric(make_results({"a": level(3, 40, turns=2)}, tags=tags), scope=scope)
    turns = results.turns.filter(turn=1).head(len(labels)).with_columns(label=labels.ravel())
    return outcomes(report_of(results, gate, human=HumanLabels(labels={"quality": turns})))


@pytest.mark.parametrize(
    ("labels", "outcome"),
    [
        (level(1, 9), "pass"),  # too few
        (level(1, 10), "fail"),
        (deltas(1.5, 0.04, null=2), "fail"),
        (deltas(1.5, 0.06, null=2), OPEN),
        (deltas(1.5, 0.06, null=3), "pass"),  # too unsure to contradict the judge
        (level(2.5), "pass"),
    ],
)
@pytest.mark.parametrize("scope", ["turn", "session"])
def test_labels_contradict_a_limit(labels, outcome, scope):
    assert labelled(labels, limit(2), scope) == [outcome]


def test_labels_of_first_turns_count_and_not_for_a_slice():
    results = make_results({"a": level(3, turns=2)}, tags=[{"kind": "any"}] * 20)
    human = HumanLabels(labels={"quality": results.turns.filter(turn=0).with_columns(label=1.0)})
    assert outcomes(report_of(results, limit(2, slices=["kind"]), human=human)) == ["fail", "pass"]


@pytest.mark.parametrize(
    ("old", "new", "outcome"),
    [
        ([0, 9, 9], [0, 0, 9], "fail"),
        ([0, 9, 9], [0, 9, 9], "pass"),
        ([0, 9, 9], [0, 9], "pass"),  # a larger share, and no more of them
        ([0, 9], [0, 0, 9, 9], "pass"),  # more of them, and no larger a share
        ([0], [0, 0], "pass"),
    ],
)
def test_empty_turns_are_compared_in_sessions_where_both_arms_have_one(old, new, outcome):
    scores, chars = {}, {}
    for arm, lengths in {"a": old, "b": new}.items():
        scores[arm], chars[arm] = level(np.nan, turns=4), np.full((20, 4), 9)
        scores[arm][:, : len(lengths)], chars[arm][:10, : len(lengths)] = 2, lengths
    report = report_of(scores, within(), reply_chars=chars)
    assert outcomes(report, "empty_replies") == [outcome]
    assert ("the arm with more" in report.headline) is (outcome == "fail")


def test_users_who_give_up_and_logs_that_are_cut_stop_no_arm_that_has_no_baseline():
    results = make_results({"a": level(4, 40)}, end_reasons={"a": "user_gave_up"}, kind="import")
    results = replace(results, sessions=results.sessions.with_columns(ends_unanswered=True))
    assert report_of(results, limit(1), AnalysisSpec()).gate.outcome == "pass"


def test_fewer_empty_turns_in_some_sessions_offset_more_in_others():
    more_early, more_late = np.full((2, 20, 3), 9)
    more_early[:10, :2] = more_early[10:16, :1] = more_late[:10, :1] = more_late[10:16, :2] = 0
    scores = dict.fromkeys("ab", level(2, turns=3))
    report = report_of(scores, within(), reply_chars={"a": more_late, "b": more_early})
    (check,) = (each for each in report.gate.checks if each.kind == "empty_replies")
    assert "in 10 of 20 sessions of b, against 6 of 20" in check.reason


def test_a_pass_waits_though_the_baseline_went_deeper():
    deep, shallow = level(2, 60, turns=2), level(2, 60, turns=2)
    shallow[4:, 1] = np.nan
    assert plays_on(stopped({"a": deep, "b": shallow}, 5, 10), within())


def test_a_broken_constraint_fails_no_limit_on_another_metric():
    results = make_results({"a": adherence(10) | {"quality": level(4, 200)}})
    assert outcomes(report_of(with_a_rare_constraint(results, 10), limit(2))) == ["pass"]


def test_a_label_of_a_whole_session_is_that_of_its_last_turn():
    results = with_metric(make_results({"a": level(3, 40, turns=2)}), scope="session")
    human = HumanLabels(
        labels={"quality": results.turns.filter(turn=1).tail(10).with_columns(label=1)}
    )
    assert outcomes(report_of(results, limit(2), human=human)) == ["fail"]
