"""Verdicts and validity, just on either side of where they change."""

from dataclasses import replace

import numpy as np
import polars as pl
import pytest

from harness.analysis.grid import Grid
from harness.analysis.stopping import assign_looks, settled_arms
from harness.analysis.validity import check_policy
from harness.core.config.policy import AnalysisSpec, GateSpec
from harness.core.errors import InputError
from harness.core.manifest import ArmInfo, Stop
from tests.analysis.edges import (
    arms_of,
    deltas,
    ending,
    first,
    level,
    report_of,
    signs,
    stopped,
    unread,
    with_metric,
    within,
)
from tests.support.runs import make_results, with_score_errors

OPEN = "cannot_tell"


def verdicts(parts):
    return [each.verdict for each in parts]


@pytest.mark.parametrize(
    ("mean", "p", "verdict"), [(0.2, 0.04, "better"), (0.2, 0.06, OPEN), (-0.2, 0.04, "worse")]
)
def test_a_verdict_is_given_at_5_percent(mean, p, verdict):
    (found,) = report_of(arms_of(deltas(mean, p))).contrasts
    assert verdicts([found, *found.per_turn]) == [verdict, verdict]


@pytest.mark.parametrize(("cases", "verdict"), [(1, OPEN), (2, "better")])
def test_a_verdict_needs_two_units(cases, verdict):
    (found,) = report_of(arms_of(level(1, cases))).contrasts
    assert verdicts([found, *found.per_turn]) == [verdict, verdict]


@pytest.mark.parametrize(("delta", "verdict"), [(0.25, "higher"), (-0.25, "lower")])
def test_engagement_is_higher_or_lower(delta, verdict):
    arms = {"a": {"engagement": level(0.5)}, "b": {"engagement": level(0.5 + delta)}}
    assert verdicts(report_of(arms).contrasts) == [verdict]


@pytest.mark.parametrize(("delta", "verdict"), [(0.5, OPEN), (-0.5, OPEN), (-0.51, "worse")])
def test_a_delta_must_exceed_the_effect_of_interest(delta, verdict):
    report = report_of(arms_of(level(delta)), policy=AnalysisSpec(min_effect={"quality": 0.5}))
    assert verdicts(report.contrasts) == [verdict]


@pytest.mark.parametrize(("p", "verdict"), [(0.016, "better"), (0.017, OPEN)])
def test_the_three_pairs_of_three_arms_share_the_5_percent(p, verdict):
    report = report_of(arms_of(deltas(0.2, p)) | {"c": level(2)})
    assert [report.contrasts[0].verdict, len(report.contrasts)] == [verdict, 3]


@pytest.mark.parametrize(
    ("p", "candidates", "verdict"), [(0.02, 1, "worse"), (0.03, 1, OPEN), (0.02, 2, OPEN)]
)
def test_turns_and_slices_are_corrected_for_their_number_and_the_candidates(p, candidates, verdict):
    def contrast(arms, **more):
        return report_of(arms | ({"c": arms["a"]} if candidates == 2 else {}), **more).contrasts[0]

    assert verdicts(contrast(arms_of(level(0), deltas(-0.2, p))).per_turn) == [OPEN, verdict]
    tags = [{"half": half} for half in "xy" for _ in range(20)]
    halves = arms_of(np.vstack([level(0), deltas(-0.2, p)]))
    assert verdicts(contrast(halves, tags=tags).slices) == [OPEN, verdict]


@pytest.mark.parametrize(("cases", "verdict"), [(4, OPEN), (5, "worse")])
def test_a_turn_or_a_slice_needs_five_units(cases, verdict):
    arms = arms_of(level(-1), np.where(first(cases), -1, np.nan)[:, None])
    tags = [{"size": "small"}] * cases + [{}] * (20 - cases)
    (found,) = report_of(arms, tags=tags).contrasts
    assert verdicts([found.per_turn[1], *found.slices]) == [verdict, verdict]


@pytest.mark.parametrize(
    ("turn", "underpowered"),
    [
        (deltas(0, 0.04, -0.5), False),
        (deltas(0, 0.06, -0.5), True),
        (level(-1), False),
        (level(0, 4), True),
    ],
)
def test_a_slice_without_a_verdict_must_rule_out_a_loss_that_matters(turn, underpowered):
    report = report_of(arms_of(turn), within(slices="all"), tags=[{"all": "yes"}] * len(turn))
    assert [(s.declared, s.underpowered) for s in report.contrasts[0].slices] == [
        (True, underpowered)
    ]


def test_one_unknown_turn_need_not_keep_it_from_doing_so():
    results = unread(make_results(arms_of(level(0)), tags=[{"all": "yes"}] * 20), "b", 1)
    assert not report_of(results, within(slices="all")).contrasts[0].slices[0].underpowered


def test_the_50_largest_slices_of_some_but_not_all_cases_are_looked_at():
    def slices(sizes):
        tags = [{name: "x" for name in sizes if case < sizes[name]} for case in range(6)]
        return {
            each.name for each in report_of(arms_of(level(0, 6)), tags=tags).contrasts[0].slices
        }

    assert slices({"one": 1, "two": 2, "five": 5, "all": 6}) == {"two=x", "five=x"}
    larger = {f"tag{index}": 3 for index in range(50)}
    assert slices({"two": 2} | larger) == {f"{name}=x" for name in larger}


def test_arms_and_slices_without_a_pair_have_no_contrast():
    tags = [{"half": half} for half in "xy" for _ in range(10)]
    reasons = {"a": ending("arm_error", 1), "b": ending("skipped", 10), "c": "skipped"}
    report = report_of(arms_of(level(1)) | {"c": level(2)}, tags=tags, end_reasons=reasons)
    assert [[each.name for each in found.slices] for found in report.contrasts] == [["half=y"]]
    assert len(report.session_contrasts) == 1


def test_final_turns_are_the_last_that_both_reached():
    arms = arms_of(level(1), level(1), level(-0.5))
    tags = [{"half": half} for half in "xy" * 10]
    for turns, verdict in {"all": "better", "final": "worse"}.items():
        (found,) = report_of(arms, policy=AnalysisSpec(turns=turns), tags=tags).contrasts
        assert verdicts([found, *found.slices]) == [verdict] * 3


@pytest.mark.parametrize(("improved", "verdict"), [(5, OPEN), (6, "better")])
def test_completion_needs_the_exact_test(improved, verdict):
    completed = {"a": 0, "b": first(improved)}
    report = report_of(arms_of(level(0)), policy=AnalysisSpec(turns="final"), completed=completed)
    assert report.contrast("completion").verdict == verdict


def test_only_a_rate_of_sessions_against_zero_needs_it():
    arms = {"a": {"adherence": level(0)}, "b": {"adherence": first(5)[:, None]}}
    assert report_of(arms).contrast("adherence").verdict == "better"
    gate = within(0.2, ["completion"])
    assert report_of(arms, gate, completed={"a": 1, "b": 1}).exit_code == 0


@pytest.mark.parametrize(
    ("arm", "delta", "worst", "verdict"),
    [
        ("b", 1, (16 - 4 * 2) / 20, OPEN),  # the candidate at the minimum, where p is 0.16
        ("b", 2, (32 - 4 * 2) / 20, "better"),
        ("b", 0.125, (2 - 4 * 2) / 20, OPEN),
        ("a", 0.5, (8 - 4 * 1.5) / 20, OPEN),  # the baseline at the maximum
        ("a", -0.5, (-8 + 4 * 1.5) / 20, OPEN),  # the baseline at the minimum
        ("a", -1.5, (-24 + 4 * 0.5) / 20, "worse"),
        ("b", 0, None, OPEN),
        ("b", -0.125, None, "worse"),  # a lost turn never helps the candidate
    ],
)
def test_a_verdict_stands_with_the_unknown_turns_at_their_worst(arm, delta, worst, verdict):
    results = unread(make_results(arms_of(level(0), level(delta))), arm, 4, turn=1)
    assert report_of(results).contrasts[0].per_turn[1].verdict == verdict
    (found,) = report_of(unread(make_results(arms_of(level(delta))), arm, 4)).contrasts
    assert (found.worst_case and found.worst_case.delta) == pytest.approx(worst)
    assert found.verdict == verdict


@pytest.mark.parametrize(("unknown", "verdict"), [(0, "better"), (4, OPEN)])
def test_so_does_that_of_a_slice_on_final_turns(unknown, verdict):
    results = make_results(arms_of(level(2), level(2), level(1)), tags=[{"all": "yes"}] * 20)
    policy = AnalysisSpec(turns="final")
    (found,) = report_of(unread(results, "b", unknown, 2), within(slices="all"), policy).contrasts
    assert verdicts([found, *found.slices]) == [verdict, verdict]


def test_a_turn_with_one_pair_has_its_own_worst_case():
    arms = arms_of(level(1), np.where(first(2), 1, np.nan)[:, None])
    (found,) = report_of(unread(make_results(arms), "b", 1, turn=1)).contrasts
    assert verdicts(found.per_turn) == ["better", OPEN]


def test_what_unknown_turns_leave_of_a_gain_must_exceed_the_effect_of_interest():
    results = unread(make_results(arms_of(level(0.5), level(2))), "b", 2, turn=1)
    for least, verdict in {1.0: "better", 1.125: OPEN}.items():  # they leave 1.05
        (found,) = report_of(results, policy=AnalysisSpec(min_effect={"quality": least})).contrasts
        assert found.verdict == verdict
    (found,) = report_of(results, policy=AnalysisSpec(min_effect={"quality": 1.75})).contrasts
    assert found.per_turn[1].verdict == OPEN  # of 2, they leave 1.6


def test_unknown_turns_that_reverse_a_delta_give_no_verdict():
    (found,) = report_of(unread(make_results(arms_of(level(0.125))), "b", 15)).contrasts
    assert (found.worst_case.ci95[1] < 0, found.verdict) == (True, OPEN)


@pytest.mark.parametrize(
    ("delta", "worst"),
    # The third case is unread in both arms, where the baseline counts at its mean of 2.
    [(0.25, (0.25 * 16 + (0 - 3) + (0 - 2)) / 18), (-0.25, -0.25)],
)
def test_the_candidates_excess_is_taken_where_the_baseline_did_best(delta, worst):
    baseline = np.vstack([[[1], [3], [2], [2]], level(2, 16)])
    results = unread(make_results({"a": baseline, "b": baseline + delta}), "b", 3)
    results = with_score_errors(results, "a", np.isin(np.arange(20), [2, 3])[:, None], "blocked")
    (found,) = report_of(results).contrasts
    assert (found.worst_case or found).delta == pytest.approx(worst)


@pytest.mark.parametrize(("delta", "worst"), [(0.25, 0.25 * 17 + 1 - 4), (-0.25, -0.25 * 17 + 3)])
def test_the_baselines_excess_is_taken_where_it_does_most_harm(delta, worst):
    candidate = np.vstack([[[1], [3], [2]], level(2 + delta, 17)])
    results = unread(make_results({"a": level(2), "b": candidate}), "a", 2)
    results = with_score_errors(results, "b", (np.arange(20) == 2)[:, None], "blocked")
    assert report_of(results).contrasts[0].worst_case.delta == pytest.approx(worst / 18)


@pytest.mark.parametrize(
    ("reason", "delta", "worst"),
    [
        ("user_ended", 1, None),
        ("user_gave_up", 1, None),
        ("skipped", 1, None),
        ("arm_error", (10 - 2 * 2) / 12, None),
        ("user_blank", 1, (10 - 2 * 2) / 12),
        ("stall", 1, (10 - 2 * 2) / 12),
        ("server_error", 1, (9 - 3 * 2) / 12),
    ],
)
def test_what_becomes_of_the_turns_after_an_end(reason, delta, worst):
    """One of four sessions ends after the first of three turns."""
    arms = arms_of(level(1, 4, 3))
    arms["b"][0, 1:] = np.nan
    (found,) = report_of(arms, end_reasons={"b": ending(reason, 1, 4)}).contrasts
    assert found.delta == pytest.approx(delta)
    assert (found.worst_case and found.worst_case.delta) == pytest.approx(worst)


def test_a_failure_counts_up_to_the_last_turn_that_one_of_the_pair_tried():
    lengths = {"a": 1, "b": 2, "c": 5}
    arms = {arm: np.where(np.arange(5) < n, level(2, 4, 5), np.nan) for arm, n in lengths.items()}
    report = report_of(arms, end_reasons=dict.fromkeys("ab", "arm_error"))
    assert report.contrasts[0].delta == pytest.approx(2 / 3)


def test_a_skipped_session_is_not_unknown_whatever_ended_the_others():
    reasons = {"a": ending("user_blank", 1)[::-1], "b": ending("skipped", 4)}
    (found,) = report_of(arms_of(level(1)), end_reasons=reasons).contrasts
    assert (found.worst_case, found.verdict) == (None, "better")


def test_a_failed_session_is_not_complete_where_its_case_has_a_goal():
    completed = {"a": np.where(first(10), 1, np.nan), "b": np.nan}
    report = report_of(
        arms_of(level(0, turns=2)), completed=completed, end_reasons={"b": "arm_error"}
    )
    found = report.contrast("completion")
    assert (found.n, found.verdict, found.per_turn) == (10, "worse", [])


def test_units_keep_the_suites_order_and_a_case_need_not_have_tags():
    results = make_results(arms_of(level(1)))
    cases = results.cases.with_columns(tags=pl.lit(None, results.cases["tags"].dtype))
    grid = Grid(replace(results, cases=cases))
    assert (grid.case_unit.tolist(), grid.slices) == (list(range(20)), {})


def test_an_excess_is_counted_turn_by_turn():
    results = unread(unread(make_results(arms_of(level(1), level(1))), "a", 1), "b", 1, turn=1)
    assert report_of(results).contrasts[0].worst_case.delta == pytest.approx((38 - 1 - 2) / 40)


def test_an_excess_of_unknown_completions_is_counted_in_the_suite_and_each_slice():
    lost = {"a": [1, 3, 5, 7], "b": [16, 17, 18, 19]}
    reasons = {arm: np.where(np.isin(range(20), lost[arm]), "user_blank", "") for arm in lost}
    tags = [{"half": half} for half in "xy" for _ in range(10)]
    more = {"completed": {"a": 1, "b": 1}, "end_reasons": reasons, "tags": tags}
    report = report_of(
        arms_of(level(0, turns=2)), within(0.45, ["completion"], slices="half"), **more
    )
    assert report.contrast("completion").worst_case is None
    assert [check.outcome for check in report.gate.checks[:3]] == ["pass", "pass", OPEN]


def test_a_failure_in_a_turn_that_the_other_arm_lacks_breaks_no_rule():
    def paired_turns(reasons):
        scores = np.hstack([level(1, 4), level(np.nan, 4)])
        arms = {arm: {"quality": scores, "adherence": scores} for arm in "ab"}
        contrasts = report_of(arms, end_reasons=reasons).contrasts
        return [each.paired_turns for each in contrasts]

    assert paired_turns({"b": "arm_error"}) == [4, 4]
    assert paired_turns({"a": "arm_error", "b": "arm_error"}) == [8, 4]


@pytest.mark.parametrize(
    ("reason", "delta", "worst"),
    [("arm_error", 3 / 4, None), ("stall", 1, None), ("user_blank", 1, 3 / 4)],
)
def test_what_becomes_of_completion_after_an_end(reason, delta, worst):
    reasons = {"b": ending(reason, 1, 4)}
    report = report_of(arms_of(level(0, 4)), completed={"a": 0, "b": 1}, end_reasons=reasons)
    found = report.contrast("completion")
    assert (found.delta, found.worst_case and found.worst_case.delta) == (delta, worst)


@pytest.mark.parametrize("reason", ["arm_error", "user_gave_up"])
@pytest.mark.parametrize(
    ("arm", "count", "delta", "verdict"),
    [
        ("b", 4, 1, "better"),
        ("b", 5, 1, OPEN),  # one-sided, p is 1 in 32
        ("b", 5, -1, "worse"),
        ("a", 5, -1, "worse"),
        ("a", 6, -1, OPEN),  # two-sided, as it is not the candidate
        ("a", 6, 1, "better"),
    ],
)
def test_an_arm_that_ends_badly_more_often_cannot_win(reason, arm, count, delta, verdict):
    report = report_of(arms_of(level(delta)), end_reasons={arm: ending(reason, count)})
    assert verdicts(report.contrasts) == [verdict]


@pytest.mark.parametrize(("candidates", "verdict"), [(1, "lower"), (2, OPEN)])
def test_lengths_and_end_reasons_are_corrected_for_the_candidates(candidates, verdict):
    def contrast(ended):
        arms = arms_of(level(0), np.where(first(ended), np.nan, 0)[:, None])
        return report_of(arms | ({"c": arms["a"]} if candidates == 2 else {})).session_contrasts[0]

    assert contrast(4).turns.verdict == verdict  # p is 0.04
    assert contrast(7).end_reasons["max_turns"].verdict == verdict  # 1 in 64, of two reasons
    assert contrast(6).end_reasons["max_turns"].verdict == OPEN


@pytest.mark.parametrize(
    ("reasons", "valid"),
    [
        (["server_error"] * 2 + [""] * 18, True),
        (["server_error"] * 3 + [""] * 17, False),
        (["server_error"] * 2 + ["skipped"] + [""] * 17, False),
        (["user_blank"] * 4 + [""] * 16, True),
        (["user_blank"] * 4 + ["skipped"] + [""] * 15, False),
        (["arm_error"] * 20, True),
        (["arm_error"] * 10 + [""] * 10, True),
        (["skipped"] * 20, False),
    ],
)
def test_a_measurement_may_lose_only_so_many_sessions(reasons, valid):
    policy = AnalysisSpec(max_excluded=0.1)
    report = report_of(arms_of(level(-1)), policy=policy, end_reasons={"b": reasons})
    assert (report.valid, report.exit_code) == (valid, 0 if valid else 4)
    assert valid or set(verdicts(report.contrasts)) <= {OPEN}


@pytest.mark.parametrize(("kind", "valid"), [("run", False), ("noise", False), ("import", True)])
def test_a_run_has_every_session_that_it_planned(kind, valid):
    results = make_results({"a": np.full((4, 2, 1), 2.0)}, kind=kind)
    assert report_of(results).valid
    kept = (pl.col("case_id") != "c3") | (pl.col("repeat") == 0)
    tables = {name: getattr(results, name).filter(kept) for name in ("sessions", "turns", "scores")}
    assert report_of(replace(results, **tables)).valid is valid


@pytest.mark.parametrize(("blocked", "valid"), [(19, True), (20, False)])
def test_the_judge_must_have_read_some_turn(blocked, valid):
    assert report_of(unread(make_results(arms_of(level(0))), "b", blocked)).valid is valid


def test_so_must_a_judge_that_also_failed_in_other_ways():
    results = unread(make_results(arms_of(level(0, turns=2))), "b", 20)
    results = with_score_errors(unread(results, "b", 20, 1), "a", [[0, 1]], "context_overflow")
    assert not report_of(results).valid


@pytest.mark.parametrize("value", [None, np.nan, np.inf])
def test_a_score_without_an_error_is_a_finite_number(value):
    results = make_results({"a": level(2, 2)})
    scores = results.scores.with_columns(value=pl.Series([2.0, value]))
    assert not report_of(replace(results, scores=scores)).valid


@pytest.mark.parametrize(
    ("kind", "scorer", "valid"),
    [
        ("graded", "judge", False),
        ("rate", "judge", False),
        ("graded", "checks", True),
        ("rate", "checks", True),
    ],
)
def test_only_a_rule_may_leave_a_first_turn_unscored(kind, scorer, valid):
    results = with_metric(make_results({"a": [[1, 1], [np.nan, 1]]}), kind=kind, scorer=scorer)
    assert report_of(results).valid is valid


def test_a_run_with_accepted_exclusions_voids_the_gate():
    report = report_of(arms_of(level(1)), within(), accepted_exclusions=True)
    assert (report.gate.outcome, report.exit_code) == ("invalid", 4)


def test_a_policy_may_name_only_the_runs_metrics_and_slices():
    def check(policy, gate):
        check_policy(policy, gate, ["quality"], [{"language": "de"}])

    check(AnalysisSpec(min_effect={"quality": 1}), None)
    check(AnalysisSpec(), within(slices="language=de"))
    for policy, gate in [
        (AnalysisSpec(min_effect={"tone": 1}), None),
        (AnalysisSpec(), GateSpec(primary="tone")),
        (AnalysisSpec(), within(slices="language=fr")),
    ]:
        with pytest.raises(InputError):
            check(policy, gate)


@pytest.mark.parametrize(
    ("look", "p", "verdict"), [(1, 0.005, "better"), (1, 0.006, OPEN), (2, 0.045, "better")]
)
def test_an_early_look_needs_a_smaller_p(look, p, verdict):
    """The first of two looks has 0.0056 of the 5%."""
    assert verdicts(report_of(stopped(arms_of(deltas(0.2, p)), look)).contrasts) == [verdict]


@pytest.mark.parametrize(("improved", "verdict"), [(8, OPEN), (9, "better")])
def test_an_early_look_needs_more_of_the_exact_test(improved, verdict):
    results = stopped(arms_of(level(0)), 1, completed={"a": 0, "b": first(improved)})
    assert report_of(results).contrast("completion").verdict == verdict


def test_the_first_arm_of_a_pair_to_stop_sets_the_look():
    results = stopped(arms_of(deltas(0.2, 0.02)), 1)
    results.manifest.arms["a"] = ArmInfo(hash="a", stop=Stop(metric="quality", look=2, looks=2))
    assert verdicts(report_of(results).contrasts) == [OPEN]


@pytest.mark.parametrize(("looks", "pairs"), [(1, 3), (2, 2)])
def test_after_early_stopping_candidates_meet_only_the_baseline(looks, pairs):
    results = stopped(arms_of(level(0)) | {"c": level(2)}, 1, looks)
    assert len(report_of(results).contrasts) == pairs


@pytest.mark.parametrize(("units", "looks"), [(5, 1), (19, 1), (20, 2), (100, 10), (120, 10)])
def test_up_to_ten_looks_see_equal_blocks_of_ten_units_or_more(units, looks):
    assigned = assign_looks([str(unit) for unit in range(units)] * 2, seed=0)
    assert assigned[:units] == assigned[units:]
    assert np.bincount(assigned).tolist() == [0] + [2 * units // looks] * looks


@pytest.mark.parametrize(
    ("turn", "candidates", "gate", "settled"),
    [
        (deltas(0.4, 0.04), 1, None, True),
        (deltas(0.4, 0.04), 2, None, False),
        (deltas(0.4, 0.06), 1, None, False),
        (deltas(0.2, 0.01), 1, None, False),  # shown, and may be on either side of min_effect
        (level(1, 1), 1, None, False),
        (level(0.125), 1, None, True),
        (level(0.25), 1, None, False),
        (-0.2 + signs() / 5, 1, None, False),
        (level(0), 1, within(0.5), True),
        (level(0), 1, within(0.25), False),
        (level(-1), 1, within(0.25), True),
    ],
)
def test_an_arm_stops_once_its_verdict_and_gate_are_settled(turn, candidates, gate, settled):
    look = report_of(arms_of(turn), gate, AnalysisSpec(min_effect={"quality": 0.25}))
    assert settled_arms(look, "quality", candidates) == (["b"] if settled else [])
    assert settled_arms(look, "tone", candidates) == []


def test_an_arm_stops_on_its_own_checks_and_only_in_a_valid_look():
    arms = {"a": level(2), "b": level(3), "c": 2 + signs()}
    assert settled_arms(report_of(arms, within(0.25)), "quality", 2) == ["b"]
    policy = AnalysisSpec(min_effect={"quality": 0.25})
    invalid = report_of(arms_of(level(0)), policy=policy, accepted_exclusions=True)
    assert settled_arms(invalid, "quality", 1) == []
    hiding = report_of(unread(make_results(arms_of(level(0.125))), "b", 4), policy=policy)
    assert settled_arms(hiding, "quality", 1) == []
