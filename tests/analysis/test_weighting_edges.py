"""When turns that one arm alone has, or groups of different sizes, leave a result open."""

from dataclasses import replace

import numpy as np
import polars as pl
import pytest

from harness.core.config.policy import AnalysisSpec
from tests.analysis.edges import (
    arms_of,
    deltas,
    ending,
    first,
    level,
    outcomes,
    report_of,
    unread,
    with_metric,
    within,
)
from tests.support.runs import make_results

OPEN = "cannot_tell"


def going_on(compared, extra, sessions=20, baseline=np.nan):
    """The candidate alone has a second turn in its first sessions, and the baseline in the rest."""
    own = first(sessions)[:, None]
    arms = arms_of(compared, np.where(own, extra, np.nan))
    arms["a"][:, 1:] = np.where(own, np.nan, 2 + baseline)
    return arms


@pytest.mark.parametrize(
    ("arms", "verdict"),
    [
        (going_on(level(0.5), -0.5), OPEN),  # with them the delta is 0
        (going_on(level(0.5), -0.375), "better"),
        (going_on(level(-0.5), -2), "worse"),
        (going_on(deltas(0.5, 0.04, 0.25), 0), "better"),  # with them it is 0.25
        (going_on(deltas(0.5, 0.06, 0.25), 0), OPEN),
        (going_on(deltas(0.5, 0.06), 2), OPEN),
        (going_on(deltas(0.5, 0.04), 2), "better"),
        (going_on(deltas(0.5, 0.04), -1, 2), "better"),  # two bad turns may be chance
        (going_on(deltas(0.5, 0.04), -1, 3), OPEN),
        (going_on(level(0.125), -2, 2), OPEN),
        (going_on(level(0.25), -1, 10), OPEN),
        (going_on(level(0.25), -1, 10, baseline=-0.75), "better"),
        (going_on(level(0.25), -0.25, 10, baseline=1), "better"),
    ],
)
def test_a_gain_must_outlast_the_candidates_extra_turns(arms, verdict):
    (found,) = report_of(arms, within(slices="all"), tags=[{"all": "yes"}] * 20).contrasts
    assert (found.verdict, found.slices[0].verdict) == (verdict, verdict)


def test_so_must_the_lead_of_one_candidate_over_another_and_no_loss_to_the_baseline():
    short, long = going_on(level(0.5), -0.5).values()
    contrasts = report_of({"a": long, "b": short, "c": long, "d": short}).contrasts
    assert [each.verdict for each in contrasts] == ["worse", OPEN, "worse", OPEN, OPEN, OPEN]


@pytest.mark.parametrize(
    ("arms", "candidates", "outcome"),
    [
        (going_on(level(0), deltas(-0.7, 0.04, -0.5)), 1, OPEN),
        (going_on(level(0), deltas(-0.7, 0.06, -0.5)), 1, "pass"),
        (going_on(level(0), deltas(-0.7, 0.04, -0.5)), 2, "pass"),
        (going_on(level(0), -1, 4), 1, "pass"),
        (going_on(level(0), -1, 5), 1, OPEN),
        (going_on(level(0.5), -0.375), 1, "pass"),
        (going_on(level(0.5), -0.625), 1, OPEN),
        (going_on(level(-0.125), -0.875), 1, OPEN),
    ],
)
def test_a_guardrail_is_open_if_an_extra_turn_is_shown_to_be_below_it(arms, candidates, outcome):
    more = {"c": arms["a"]} if candidates == 2 else {}
    assert outcomes(report_of(arms | more, within()))[0] == outcome


@pytest.mark.parametrize(("paired", "outcome"), [(0, "pass"), (-0.5, OPEN)])
def test_extra_turns_count_together_with_the_pairs_at_their_turn(paired, outcome):
    arms = arms_of(level(-paired / 2), np.where(first(10)[:, None], -1, paired))
    arms["a"][:10, 1] = np.nan
    assert outcomes(report_of(arms, within())) == [outcome]


def test_an_extra_turn_that_cannot_be_read_is_at_the_minimum():
    results = unread(make_results(going_on(level(0.5), 0.5)), "b", 20, turn=1)
    assert report_of(results).contrasts[0].verdict == OPEN
    lost = report_of(going_on(level(0.5), -2), end_reasons={"a": ending("skipped", 19)[::-1]})
    assert lost.contrasts[0].account.only_in_candidate == 1


def with_a_large_group(in_it, elsewhere, turns=()):
    """Twenty cases of their own, and twenty that are one group."""
    arms = arms_of(*turns, np.where(first(20, 40)[:, None], elsewhere, in_it))
    return make_results(arms, groups=np.minimum(np.arange(40), 20))


@pytest.mark.parametrize(("in_it", "verdict"), [(-0.5, OPEN), (-0.375, "better")])
def test_a_gain_must_also_be_one_by_case(in_it, verdict):
    assert report_of(with_a_large_group(in_it, 0.5)).contrasts[0].verdict == verdict


@pytest.mark.parametrize(("in_it", "outcome"), [(-1.25, "pass"), (-2, OPEN)])
def test_a_guardrail_must_also_hold_by_case_at_each_turn(in_it, outcome):
    results = with_a_large_group(in_it, 0, turns=[level(2, 40)])
    assert outcomes(report_of(results, within())) == [outcome]


@pytest.mark.parametrize(
    ("arm", "count", "uneven", "outcome"),
    [("b", 4, True, "pass"), ("b", 5, True, OPEN), ("a", 9, True, "pass"), ("b", 4, False, "pass")],
)
def test_users_of_one_large_group_who_give_up_leave_the_gate_open(arm, count, uneven, outcome):
    groups = np.minimum(np.arange(40), 20) if uneven else None
    reasons = {arm: ending("user_gave_up", count, 40)[::-1]}
    report = report_of(arms_of(level(0, 40)), within(), groups=groups, end_reasons=reasons)
    assert outcomes(report, "gave_up") == [outcome]


@pytest.mark.parametrize(("old", "new", "excess"), [(0, 3, 3), (2, 7, 0), (2, 8, 1)])
def test_unscored_turns_count_beyond_what_chance_gives(old, new, excess):
    """Against two in the baseline, chance gives 2.5 times the root of 4 more."""
    arms = arms_of(level(1, 40), level(1, 40))
    arms["a"][40 - old :, 0] = arms["b"][:new, 0] = np.nan
    (found,) = report_of(with_metric(make_results(arms), scorer="checks")).contrasts
    assert (found.worst_case is not None) is bool(excess)
    pairs = 80 - old - new
    expected = (pairs - 2 * excess) / (pairs + excess)
    assert (found.worst_case or found).delta == pytest.approx(expected, abs=0.02)


def test_a_whole_tag_has_a_slice_for_the_cases_without_it():
    tags = [{"kind": "x", "all": "yes"}] * 10 + [{"kind": "y", "all": "yes"}] * 5
    tags += [{"all": "yes"}] * 5

    def slices(*names):
        report = report_of(arms_of(level(0)), within(slices=names), tags=tags)
        return {each.name: each.cases for each in report.contrasts[0].slices if each.declared}

    assert slices("kind", "all") == {"kind=x": 10, "kind=y": 5, "no kind": 5, "all=yes": 20}
    assert slices("kind=x") == {"kind=x": 10}


def breaking(where, cases=40, turns=1, **more):
    """Both arms always break one constraint, and the candidate a second in the turns `where`."""
    results = make_results({arm: {"adherence": level(0, cases, turns)} for arm in "ab"}, **more)
    second = np.r_[np.zeros(cases * turns, bool), np.ravel(where)]
    broke = pl.Series([["always", "second"][: 1 + each] for each in second.tolist()])
    return replace(results, scores=results.scores.with_columns(broke=broke))


@pytest.mark.parametrize(
    ("broken", "outcome"), [(7, "pass"), (8, "pass"), (9, OPEN), (14, OPEN), (15, "fail")]
)
def test_a_constraint_that_another_hides_answers_to_the_guardrail(broken, outcome):
    report = report_of(breaking(first(broken, 40)), within(0.2, ["adherence"]))
    assert outcomes(report) == [outcome]


@pytest.mark.parametrize(("broken", "outcome"), [(15, "pass"), (16, "fail")])
def test_so_it_does_at_each_turn(broken, outcome):
    where = np.column_stack([first(0, 40), first(broken, 40)])
    assert outcomes(report_of(breaking(where, turns=2), within(0.2, ["adherence"]))) == [outcome]


def test_and_in_each_slice():
    tags = [{"kind": kind} for kind in ["hard"] * 20 + ["tiny"] * 2 + ["easy"] * 78]
    results = breaking(first(22, 100), 100, tags=tags)
    report = report_of(results, within(0.3, ["adherence"], slices="kind"), AnalysisSpec())
    assert outcomes(report) == ["pass", "pass", "fail", OPEN]


@pytest.mark.parametrize(
    ("broken", "verdicts"), [(4, [OPEN]), (5, [OPEN, OPEN]), (6, [OPEN, "worse"])]
)
def test_constraints_that_broke_five_times_get_verdicts_with_holms_correction(broken, verdicts):
    (found,) = report_of(breaking(first(broken, 40))).contrasts
    assert [each.verdict for each in found.constraints] == verdicts
