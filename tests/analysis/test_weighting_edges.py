"""When turns that one arm alone has, or groups of different sizes, leave a result open."""

from dataclasses import replace

import numpy as np
import polars as pl
import pytest

import harness
from harness.analysis.grid import Grid
from harness.analysis.pairs import pair, pair_constraint
from harness.core.config.policy import AnalysisSpec
from harness.store.results import read_run
from tests.analysis.edges import (
    arms_of,
    deltas,
    ending,
    first,
    level,
    outcomes,
    report_of,
    stopped,
    unread,
    with_metric,
    within,
)
from tests.support.runs import make_results, with_constraints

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
        (going_on(deltas(0.5, 0.04), np.resize([-1, -1, 0.2], (20, 1)), 3), "better"),
        (going_on(level(0.125), -2, 2), OPEN),
        (going_on(level(0.25), -0.4375, 10, baseline=0.09375), "better"),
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


@pytest.mark.parametrize(
    ("second", "third", "outcome"),
    [
        (level(0.25), deltas(-0.7, 0.04, -0.5), OPEN),
        (level(0.01), deltas(-0.7, 0.04, -0.5), OPEN),
        (level(-0.25), deltas(-0.7, 0.04, -0.5), "pass"),
        (level(0.25), np.where(first(5)[:, None], -1, np.nan), OPEN),
    ],
)
def test_the_extra_turns_that_lower_the_delta_share_the_5_percent(second, third, outcome):
    arms = arms_of(level(0), second, third)
    arms["a"][:, 1:] = np.nan
    assert outcomes(report_of(arms, within())) == [outcome]


def test_an_early_look_raises_the_same_doubts_about_extra_turns():
    at_a_turn = stopped(going_on(level(0), deltas(-0.7, 0.04, -0.5)), 1)
    assert outcomes(report_of(at_a_turn, within())) == [OPEN]
    overall = stopped(going_on(deltas(0.5, 0.005), -1, 3), 1)
    assert report_of(overall).contrasts[0].verdict == OPEN


def giving_up_in_a_group(**counts):
    reasons = {arm: ending("user_gave_up", count, 40)[::-1] for arm, count in counts.items()}
    return {"groups": np.minimum(np.arange(40), 20), "end_reasons": reasons}


@pytest.mark.parametrize(("margin", "outcome"), [(0.2, OPEN), (0.25, "pass")])
def test_a_guardrail_is_open_if_a_few_extra_turns_take_the_delta_past_it(margin, outcome):
    report = report_of(going_on(level(0.125), -2, 4), within(margin))  # they make it -0.23
    assert outcomes(report) == [outcome]


def test_a_slice_answers_only_for_its_own_extra_turns():
    tags = [{"half": half} for half in "xy" for _ in range(10)]
    (found,) = report_of(going_on(level(0.25), -2, 10), tags=tags).contrasts
    assert [each.verdict for each in found.slices] == [OPEN, "better"]


def test_which_turns_are_uncompared_and_which_final():
    nan = np.nan
    old = [[2, 2], [2, nan], [2, 2], [2, nan], [2, nan], [2, 2], [2, 2]]
    new = [[3, 3], [3, 3], [3, nan], [3, 3], [3, 3], [3, nan], [3, 3]]
    reasons = {
        "a": ["", "", "", "skipped", "user_blank", "", ""],
        "b": [""] * 5 + ["user_blank", ""],
    }
    results = unread(make_results({"a": old, "b": new}, end_reasons=reasons), "b", 2, turn=1)
    paired = pair(Grid(results), "a", "b", "quality")
    assert paired.uncompared.case.tolist() == [1, 2]
    np.testing.assert_equal(paired.uncompared.values, [[nan, 2], [0, nan]])
    assert paired.final_turns().against_a_gain.rows.turns.tolist() == [1, 0, 0, 0, 0, 1]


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


def test_it_must_be_one_by_case_with_the_unknown_turns_at_their_worst():
    results = make_results(arms_of(level(1, 40)), groups=np.maximum(np.arange(40), 19))
    verdicts = [report_of(unread(results, "b", n)).contrasts[0].verdict for n in (13, 14)]
    assert verdicts == ["better", OPEN]


@pytest.mark.parametrize(("extra", "verdict"), [(-0.875, "better"), (-1.125, OPEN)])
def test_and_with_the_extra_turns_of_a_large_group(extra, verdict):
    arms = arms_of(level(0.5, 40), np.where(first(20, 40)[:, None], extra, np.nan))
    arms["a"][:, 1] = np.nan
    (found,) = report_of(arms, groups=np.maximum(np.arange(40), 19)).contrasts
    assert found.verdict == verdict


def test_good_extra_turns_do_not_make_up_for_a_large_groups_loss():
    arms = arms_of(np.where(first(20, 40)[:, None], 0.5, -0.625), level(1.5, 40))
    arms["a"][:, 1] = np.nan
    (found,) = report_of(arms, groups=np.minimum(np.arange(40), 20)).contrasts
    assert (found.ci95[0] > 0, found.verdict) == (True, OPEN)


def test_the_extra_turns_of_one_group_are_one_observation():
    opening = np.vstack([level(0.5), deltas(0.5, 0.03)])
    arms = arms_of(opening, np.where(first(20, 40)[:, None], 0, np.nan))
    arms["a"][:, 1] = np.nan
    (found,) = report_of(arms, groups=np.maximum(np.arange(40), 19)).contrasts
    assert found.verdict == "better"


def test_an_unknown_turn_does_not_lift_the_doubt_about_extra_turns():
    results = unread(make_results(going_on(level(1), -2)), "b", 1)
    assert report_of(results).contrasts[0].verdict == OPEN


def test_groups_of_one_and_of_two_are_uneven():
    groups = np.r_[np.arange(100), 100 + np.arange(200) // 2]
    arms = arms_of(np.where(first(100, 300)[:, None], 0.5, -0.26))
    (found,) = report_of(arms, groups=groups).contrasts
    assert (found.ci95[0] > 0, found.verdict) == (True, OPEN)


@pytest.mark.parametrize(("in_it", "outcome"), [(-1.25, "pass"), (-2, OPEN)])
def test_a_guardrail_must_also_hold_by_case_at_each_turn(in_it, outcome):
    results = with_a_large_group(in_it, 0, turns=[level(2, 40)])
    assert outcomes(report_of(results, within())) == [outcome]


@pytest.mark.parametrize(
    ("counts", "outcome"),
    [
        ({"b": 4}, "pass"),
        ({"b": 5}, OPEN),
        ({"a": 9}, "pass"),
        ({"b": 5, "c": 1}, "pass"),
        ({"b": 26}, "fail"),
    ],
)
def test_users_of_one_large_group_who_give_up_leave_the_gate_open(counts, outcome):
    arms = dict.fromkeys(["a", "b", *counts], level(2, 40))
    report = report_of(arms, within(), **giving_up_in_a_group(**counts))
    assert outcomes(report, "gave_up")[0] == outcome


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


@pytest.mark.parametrize(("scorer", "lacking"), [("judge", 0), ("checks", 1)])
def test_only_a_check_leaves_a_turn_unscored_and_only_one_that_was_played(scorer, lacking):
    arms = arms_of(level(1), level(1))
    arms["b"][:5, lacking] = np.nan
    results = with_metric(make_results(arms), scorer=scorer)
    assert pair(Grid(results), "a", "b", "quality").unknown is None


def test_a_guardrail_holds_by_case_with_the_unknown_turns_too():
    results = make_results(arms_of(level(0, 40)), groups=np.maximum(np.arange(40), 19))
    assert outcomes(report_of(unread(results, "b", 20), within())) == [OPEN]


def test_a_whole_tag_has_a_slice_for_the_cases_without_it():
    tags = [{"kind": "x", "all": "yes"}] * 10 + [{"kind": "y", "all": "yes"}] * 5
    tags += [{"all": "yes"}] * 5

    def slices(*names):
        report = report_of(arms_of(level(0)), within(slices=names), tags=tags)
        return {each.name: each.cases for each in report.contrasts[0].slices if each.declared}

    assert slices("kind", "all") == {"kind=x": 10, "kind=y": 5, "no kind": 5, "all=yes": 20}
    assert slices("kind=x") == {"kind=x": 10}


def breaking(where, cases=40, turns=1, arms="ab", **more):
    """All arms always break one constraint, and the last a second in the turns `where`."""
    results = make_results({arm: {"adherence": level(0, cases, turns)} for arm in arms}, **more)
    second = np.r_[np.zeros(cases * turns * (len(arms) - 1), bool), np.ravel(where)]
    return with_constraints(results, [["always", "second"][: 1 + each] for each in second.tolist()])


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
    ("broken", "verdicts"),
    [(2, [OPEN]), (3, [OPEN, OPEN]), (5, [OPEN, OPEN]), (6, [OPEN, "worse"])],
)
def test_constraints_that_broke_three_times_get_verdicts_with_holms_correction(broken, verdicts):
    (found,) = report_of(breaking(first(broken, 40))).contrasts
    assert [each.verdict for each in found.constraints] == verdicts


def test_those_verdicts_allow_for_the_candidates_and_for_any_number_of_cases():
    of_two = report_of(breaking(first(6, 40), arms="abc")).contrast("adherence", "c")
    plain = report_of(breaking(first(2000, 2000), 2000)).contrast("adherence")
    assert [each.constraints[1].verdict for each in (of_two, plain)] == [OPEN, "worse"]


def test_a_constraint_counts_only_for_adherence_and_where_the_arms_have_pairs():
    results = breaking(first(20, 40))
    forfeited = breaking(first(20, 40), end_reasons={"a": "arm_error"})
    no_turns = replace(forfeited, turns=forfeited.turns.filter(arm="b"))
    assert report_of(no_turns).contrasts[0].constraints == []
    scores = results.scores.with_columns(metric=pl.lit("polite"))
    renamed = with_metric(replace(results, scores=scores), name="polite")
    assert outcomes(report_of(renamed, within(0.2, ["polite"]))) == ["pass"]


@pytest.mark.parametrize(("broken", "outcome"), [(5, "pass"), (6, OPEN)])
def test_a_constraint_past_the_margin_is_open_only_if_some_loss_is_shown(broken, outcome):
    report = report_of(breaking(first(broken, 40)), within(0.1, ["adherence"]))
    assert outcomes(report) == [outcome]


def test_a_constraint_fails_on_a_loss_that_no_one_turn_shows():
    where = np.column_stack([first(15, 40), first(15, 40)[::-1]])
    assert outcomes(report_of(breaking(where, turns=2), within(0.2, ["adherence"]))) == ["fail"]


def test_a_constraint_that_fails_outweighs_one_that_is_open():
    results = breaking(first(30, 40))
    broke = results.scores["broke"].to_list()
    broke[40:50] = [["also", *each] for each in broke[40:50]]
    results = with_constraints(results, broke)
    assert outcomes(report_of(results, within(0.2, ["adherence"]))) == ["fail"]


@pytest.mark.parametrize(("broken", "margin"), [([13], 0.3), ([0, 20], 0.26)])
def test_a_constraint_that_one_large_group_breaks_is_open(broken, margin):
    where = np.column_stack([first(count, 40) for count in broken])
    results = breaking(where, turns=len(broken), groups=np.maximum(np.arange(40), 19))
    assert outcomes(report_of(results, within(margin, ["adherence"]))) == [OPEN]


@pytest.mark.parametrize("others", [0, 1, 2])
def test_breaking_it_in_other_cases_too_does_not_make_that_a_pass(others):
    where = first(9, 40) | first(others, 40)[::-1]
    results = breaking(where, groups=np.maximum(np.arange(40), 19))
    assert outcomes(report_of(results, within(0.2, ["adherence"]))) == [OPEN]


def test_stored_reasons_are_split_into_the_longest_names_that_the_case_has(tmp_path):
    rules = [{"name": name, "says": "x"} for name in ("a, b", "a, b, c", "d")]
    rules.append({"name": "a", "never_says": "x"})
    suite = [{"id": "c0", "opening": "Hello.", "constraints": rules[1:]}]
    suite.append({"id": "c1", "opening": "Hello.", "constraints": rules[:1]})
    config = {"suite": suite, "depth": 0, "arms": {"a": lambda messages: "No."}, "store": tmp_path}
    scores = read_run(harness.run(config, out=tmp_path / "run[1]").run).scores
    assert scores.sort("case_id")["broke"].to_list() == [["a, b, c", "d"], ["a, b"]]


def test_a_constraint_has_no_say_in_a_slice_without_pairs():
    more = {"tags": [{"kind": "lost"}] + [{}] * 39, "end_reasons": {"a": ending("skipped", 1, 40)}}
    gate = within(0.2, ["adherence"], slices="kind=lost")
    assert outcomes(report_of(breaking(first(5, 40), **more), gate)) == ["pass", OPEN]


def test_a_constraint_is_compared_only_on_turns_that_both_arms_played():
    arms = {"a": {"adherence": [[1, 1], [1, 1]]}, "b": {"adherence": [[1, np.nan]] * 2}}
    grid = Grid(make_results(arms, end_reasons={"b": ["arm_error", ""]}))
    broken, in_force = np.zeros((2, 4), bool), np.ones(4, bool)
    paired = pair_constraint(grid, ("a", "b"), grid.metric("adherence"), broken, in_force)
    assert paired.rows.turns.tolist() == [0, 0]
