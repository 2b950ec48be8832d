"""Each of the gate's checks, just on either side of where its outcome changes."""

import numpy as np
import polars as pl
import pytest

from harness.analysis.human_labels import TURN_KEY, HumanLabels
from harness.analysis.result import Calibration
from harness.core.config.policy import AnalysisSpec, GateSpec
from harness.core.instrument import Part
from tests.analysis.edges import (
    arms_of,
    deltas,
    ending,
    first,
    level,
    outcomes,
    report_of,
    signs,
    unread,
    with_metric,
    within,
)
from tests.support.runs import make_results

OPEN = "cannot_tell"


@pytest.mark.parametrize(
    ("mean", "p", "outcome", "exit_code"),
    [
        (-0.1, 0.04, "pass", 0),
        (-0.1, 0.06, OPEN, 3),
        (-0.7, 0.06, OPEN, 3),
        (-0.7, 0.04, "fail", 1),
    ],
)
def test_a_guardrail_is_decided_at_5_percent(mean, p, outcome, exit_code):
    report = report_of(arms_of(deltas(mean, p, -0.5)), within())
    assert (outcomes(report), report.exit_code) == ([outcome], exit_code)


def test_a_delta_at_the_margin_itself_is_open():
    assert outcomes(report_of(arms_of(level(-0.5)), within())) == [OPEN]


@pytest.mark.parametrize(
    ("by_turn", "where"),
    [
        ((-1, 1), " in the first reply (-1.00 there"),
        ((1, -1), " at turn 1 (-1.00 there"),
        ((0, -2), " at turn 1 (-2.00 there"),
        ((-1, -1), " (-1.00, 95%"),
    ],
)
def test_a_loss_at_any_turn_fails_and_is_placed_unless_it_is_everywhere(by_turn, where):
    gate = report_of(arms_of(*map(level, by_turn)), within()).gate
    assert gate.outcome == "fail" and f"more than 0.5 below a{where}" in gate.reasons[0]


def loss_that_no_turn_shows(p):
    loss = deltas(-0.7, p, -0.5)
    return arms_of(loss + signs(), loss - 3 * signs(), loss + 2 * signs())


@pytest.mark.parametrize(
    ("p", "guardrails", "outcome"), [(0.04, 1, "fail"), (0.04, 2, OPEN), (0.02, 2, "fail")]
)
def test_a_loss_over_all_turns_has_holms_correction_over_guardrails(p, guardrails, outcome):
    arms = {
        arm: {"quality": scores, "tone": level(2, turns=3)}
        for arm, scores in loss_that_no_turn_shows(p).items()
    }
    gate = within(metrics=("quality", "tone")[:guardrails])
    assert outcomes(report_of(arms, gate))[0] == outcome


def test_a_slice_that_is_too_small_to_test_does_not_ease_that_correction():
    tags = [{"size": "small"} if case in (1, 3) else {} for case in range(20)]
    report = report_of(loss_that_no_turn_shows(0.04), within(slices="size=small"), tags=tags)
    assert outcomes(report) == [OPEN, OPEN]


@pytest.mark.parametrize(
    ("p", "candidates", "outcome"), [(0.02, 1, "fail"), (0.03, 1, "pass"), (0.02, 2, "pass")]
)
def test_a_loss_at_one_turn_is_corrected_for_turns_and_candidates(p, candidates, outcome):
    arms = arms_of(level(1), deltas(-0.7, p, -0.5))
    arms |= {"c": arms["a"]} if candidates == 2 else {}
    assert outcomes(report_of(arms, within()))[0] == outcome


@pytest.mark.parametrize(("cases", "outcome"), [(1, OPEN), (2, "fail")])
def test_a_guardrail_needs_two_units(cases, outcome):
    assert outcomes(report_of(arms_of(level(-1, cases)), within())) == [outcome]


@pytest.mark.parametrize(
    ("cases", "delta", "outcome"), [(4, -1, OPEN), (5, -1, "fail"), (4, 2, OPEN), (5, 2, "pass")]
)
def test_a_slice_needs_five_units(cases, delta, outcome):
    tags = [{"size": "small"}] * cases + [{}] * (20 - cases)
    report = report_of(arms_of(level(delta)), within(slices="size=small"), tags=tags)
    assert outcomes(report, "slice") == [outcome]


def test_a_slice_without_any_pair_is_open():
    tags = [{"size": "small"}] * 2 + [{}] * 18
    reasons = dict.fromkeys("ab", ending("server_error", 2))
    report = report_of(
        arms_of(level(0)), within(slices="size=small"), tags=tags, end_reasons=reasons
    )
    assert outcomes(report) == ["pass", OPEN]


@pytest.mark.parametrize(("cases", "outcome"), [(12, OPEN), (13, "pass")])
def test_three_failures_that_the_sample_lacks_must_stay_inside_the_margin(cases, outcome):
    assert outcomes(report_of(arms_of(level(0, cases)), within())) == [outcome]


@pytest.mark.parametrize(("cases", "outcome"), [(6, OPEN), (7, "pass")])
def test_those_failures_fall_to_the_scales_own_minimum(cases, outcome):
    results = with_metric(make_results(arms_of(level(0, cases))), low=1, high=5)
    assert outcomes(report_of(results, within())) == [outcome]


@pytest.mark.parametrize(
    ("metric", "margin", "outcome"),
    [("adherence", 0.32, OPEN), ("adherence", 0.33, "pass"), ("engagement", 0.01, "pass")],
)
def test_only_a_graded_score_allows_for_them_beyond_its_interval(metric, margin, outcome):
    arms = {arm: {metric: level(1, 8)} for arm in "ab"}
    assert outcomes(report_of(arms, within(margin, [metric]))) == [outcome]


@pytest.mark.parametrize(
    ("cases", "unknown", "outcome"),
    [
        (16, 1, OPEN),  # one turn at the minimum, and three that were not seen, lose 0.5
        (17, 1, "pass"),
        (100, 17, "pass"),
        (100, 18, OPEN),  # the interval reaches -0.513
        (100, 30, OPEN),
    ],
)
def test_a_guardrail_holds_with_the_unknown_turns_at_the_minimum(cases, unknown, outcome):
    results = unread(make_results(arms_of(level(0, cases))), "b", unknown)
    assert outcomes(report_of(results, within())) == [outcome]


@pytest.mark.parametrize(
    ("arm", "delta", "unknown", "outcome"),
    [
        ("a", -0.625, 1, OPEN),
        ("a", -1, 1, "fail"),
        ("a", -1, 3, OPEN),  # with the baseline at the minimum there, p is 0.24
        ("a", -0.625, 8, OPEN),  # and then it is a gain
        ("b", -0.625, 15, "fail"),
    ],
)
def test_a_guardrail_fails_only_if_the_baselines_unknown_turns_cannot_explain_it(
    arm, delta, unknown, outcome
):
    results = unread(make_results(arms_of(level(delta))), arm, unknown)
    assert outcomes(report_of(results, within())) == [outcome]


def test_a_guardrail_also_holds_without_the_unknown_turns():
    candidate = np.vstack([level(2, 20), deltas(-0.1, 0.06, -0.5)])
    assert outcomes(report_of(unread(make_results(arms_of(candidate)), "a", 20), within())) == [
        OPEN
    ]
    candidate = np.vstack([level(2, 20), level(0, 12)])
    assert outcomes(report_of(unread(make_results(arms_of(candidate)), "a", 20), within())) == [
        OPEN
    ]


@pytest.mark.parametrize(("there", "outcome"), [(-0.875, OPEN), (-0.625, "pass")])
def test_where_the_baseline_is_unknown_it_has_its_own_mean(there, outcome):
    candidate = np.where(first(80, 200)[:, None], there, -0.25)
    results = unread(make_results(arms_of(candidate)), "a", 80)
    assert outcomes(report_of(results, within())) == [outcome]


def test_with_final_turns_only_an_unknown_final_turn_counts_against_the_mean():
    def outcome(turn):
        results = unread(make_results(arms_of(level(2, 100), level(0, 100))), "b", 20, turn)
        return outcomes(report_of(results, within(), AnalysisSpec(turns="final")))

    assert (outcome(0), outcome(1)) == (["pass"], [OPEN])


@pytest.mark.parametrize("cause", ["unknown", "failed"])
@pytest.mark.parametrize(("lost", "outcome"), [(3, "pass"), (9, "pass"), (10, OPEN)])
def test_a_drop_in_lost_turns_counts_without_the_correction(cause, lost, outcome):
    """Ten lost turns of 20 give p = 0.04 against the margin, and nine give 0.1."""
    arms = arms_of(level(2), level(2), level(0))
    if cause == "failed":
        arms["b"][:lost, 2] = np.nan
        results = make_results(arms, end_reasons={"b": ending("arm_error", lost)})
    else:
        results = unread(make_results(arms), "b", lost, turn=2)
    assert outcomes(report_of(results, within())) == [outcome]


@pytest.mark.parametrize(("failing", "outcome"), [("", "pass"), ("b", OPEN)])
def test_only_the_candidates_lost_turns_lift_the_correction(failing, outcome):
    arms = arms_of(level(2), deltas(-0.7, 0.02, -0.5), level(2), level(2))
    reasons = {}
    if failing:
        arms[failing][1, 1:] = np.nan
        reasons = {failing: np.where(np.arange(20) == 1, "arm_error", "")}
    assert outcomes(report_of(arms, within(), end_reasons=reasons)) == [outcome]


def test_a_failure_at_a_later_turn_does_not_lift_the_correction():
    arms = arms_of(level(2), deltas(-0.7, 0.02, -0.5), level(2), level(2))
    arms["b"][0, 3:] = arms["b"][1, 2:] = np.nan
    assert outcomes(report_of(arms, within(), end_reasons={"b": ending("arm_error", 2)})) == [
        "pass"
    ]


def test_a_drop_that_the_filled_turns_blur_still_counts():
    second = np.vstack([level(2, 4), deltas(-0.7, 0.03, -0.5, 16)])
    results = unread(make_results(arms_of(level(2), second, level(2))), "a", 4, turn=1)
    assert outcomes(report_of(results, within())) == [OPEN]


@pytest.mark.parametrize(("reached", "outcome"), [(4, "pass"), (5, OPEN)])
def test_a_turn_that_is_wholly_unknown_needs_five_units_too(reached, outcome):
    scores = np.hstack([level(2, 100), np.where(first(reached, 100), 2, np.nan)[:, None]])
    results = unread(make_results({"a": scores, "b": scores}), "b", reached, turn=1)
    assert outcomes(report_of(results, within())) == [outcome]


def test_the_primary_metric_is_checked_against_the_baseline_alone():
    arms = {arm: {"quality": level(score), "tone": level(3 - score)} for arm, score in
            {"a": 1, "b": 3, "c": 2}.items()}  # fmt: skip
    assert outcomes(report_of(arms, GateSpec(primary="quality"))) == ["pass", "pass"]
    assert outcomes(report_of(arms, GateSpec(primary="tone"))) == ["fail", "fail"]


def test_a_gate_is_invalid_if_it_names_what_was_not_measured():
    for gate in (GateSpec(primary="tone"), within(slices="language")):
        report = report_of(arms_of(level(0)), gate)
        assert (report.exit_code, report.gate.checks) == (4, [])


def every_scorer(**parts):
    scores = {"quality": 2, "tone": 2, "adherence": 1, "engagement": 0.5}
    arm = {metric: level(score) for metric, score in scores.items()}
    return make_results({"a": arm, "b": arm}, parts=parts)


@pytest.mark.parametrize(
    ("metric", "informative", "exit_code"),
    [("engagement", False, 4), ("engagement", True, 0), ("quality", False, 0)],
)
def test_an_uninformative_classifier_voids_only_a_gate_on_it(metric, informative, exit_code):
    results = every_scorer(classifier=Part.of("head", 0, card={"informative": informative}))
    assert report_of(results, within(metrics=[metric])).exit_code == exit_code


def agreement(kappa, lowest=1, n=100, metric="quality"):
    bounds = None if lowest is None else (lowest, 1)
    kappas = {"kappa": kappa, "weighted_kappa": kappa, "ci95": bounds, "weighted_ci95": bounds}
    return {metric: Calibration(**kappas, n=n, metric=metric, sessions=n, run_id="labelled")}


@pytest.mark.parametrize(
    ("metric", "known", "exit_code"),
    [
        ("quality", agreement(0.9, 0.75), 0),
        ("quality", agreement(0.9, 0.74), 4),
        ("quality", agreement(1, n=12), 0),  # three more misses leave 0.75
        ("quality", agreement(1, n=11), 4),
        ("quality", agreement(1, None), 4),
        ("quality", agreement(None), 4),
        ("quality", agreement(1, metric="tone"), 4),
        ("quality", agreement(1) | agreement(0.1, metric="tone"), 0),
        ("adherence", agreement(1) | agreement(0.1, metric="tone"), 4),
        ("adherence", agreement(1) | agreement(None, metric="tone"), 0),
        ("adherence", {}, 4),
        ("engagement", {}, 0),
    ],
)
def test_min_kappa_binds_the_criteria_that_the_gate_rests_on(metric, known, exit_code):
    gate = within(metrics=[metric], min_kappa=0.75)
    assert report_of(every_scorer(), gate, human=HumanLabels(known)).exit_code == exit_code


@pytest.mark.parametrize("known", [agreement(-1, -1), agreement(0.5, None)])
def test_any_kappa_meets_the_lowest_min_kappa(known):
    assert report_of(every_scorer(), within(min_kappa=-1), human=HumanLabels(known)).exit_code == 0


def test_min_kappa_does_not_bind_a_run_without_a_judge():
    arms = {arm: {"adherence": level(1)} for arm in "ab"}
    assert report_of(arms, within(metrics=["adherence"], min_kappa=0.75)).exit_code == 0


def labels(by_people):
    scores = make_results(arms_of(by_people)).scores
    return HumanLabels(labels={"quality": scores.select(*TURN_KEY, label=pl.col("value"))})


@pytest.mark.parametrize(
    ("by_judge", "by_people", "expected"),
    [
        (0, level(-0.25), ["pass", "pass"]),
        (0, level(-0.5), [OPEN, "pass"]),
        (0, level(-0.75), ["fail", "pass"]),
        (0, deltas(-0.75, 0.04), [OPEN, "pass"]),
        (0, deltas(-0.75, 0.06), ["pass", "pass"]),
        (-0.25, level(-0.75), [OPEN, OPEN]),
    ],
)
def test_people_contradict_only_a_guardrail_that_holds(by_judge, by_people, expected):
    tags, gate = [{"all": "yes"}] * 20, within(slices="all")
    report = report_of(arms_of(level(by_judge)), gate, human=labels(by_people), tags=tags)
    assert outcomes(report) == expected


@pytest.mark.parametrize(("p", "outcome"), [(0.04, "fail"), (0.06, OPEN)])
def test_people_contradict_only_a_gain_that_is_shown(p, outcome):
    report = report_of(
        arms_of(deltas(0.2, p)), GateSpec(primary="quality"), human=labels(level(-1))
    )
    assert outcomes(report) == [outcome]


def endings(reason, cases=100, **counts):
    """The arms' endings fall on different cases."""
    reasons = {arm: ending(reason, count, cases) for arm, count in counts.items()}
    reasons["a"] = reasons["a"][::-1]
    return make_results(dict.fromkeys(counts, level(2, cases)), end_reasons=reasons)


@pytest.mark.parametrize(
    ("cases", "counts", "expected"),
    [
        (20, {"a": 0, "b": 1}, ["pass"]),
        (20, {"a": 0, "b": 2}, [OPEN]),
        (100, {"a": 0, "b": 2}, ["pass"]),
        (100, {"a": 2, "b": 3}, ["pass"]),
        (100, {"a": 0, "b": 4}, [OPEN]),
        (100, {"a": 0, "b": 5}, ["fail"]),  # one-sided, p is 1 in 32
        (100, {"a": 0, "b": 5, "c": 0}, [OPEN, "pass"]),
        (100, {"a": 9, "b": 0}, ["pass"]),
        (20, {"a": 20, "b": 20}, [OPEN]),
    ],
)
def test_failures_of_its_own(cases, counts, expected):
    report = report_of(endings("arm_error", cases, **counts), within(), AnalysisSpec())
    assert outcomes(report, "own_failures", "gave_up") == expected


@pytest.mark.parametrize(
    ("counts", "expected"),
    [
        ({"a": 0, "b": 4}, ["pass"]),
        ({"a": 0, "b": 5}, ["fail"]),
        ({"a": 0, "b": 5, "c": 1}, ["pass", "pass"]),
        ({"a": 0, "b": 5, "c": 0}, ["fail"]),
        ({"a": 9, "b": 0}, ["pass"]),
    ],
)
def test_giving_up(counts, expected):
    assert outcomes(report_of(endings("user_gave_up", **counts), within()), "gave_up") == expected


def test_giving_up_is_checked_even_if_the_arms_share_every_case_of_it():
    reasons = dict.fromkeys("ab", ending("user_gave_up", 3))
    report = report_of(arms_of(level(0)), within(), end_reasons=reasons)
    assert outcomes(report, "gave_up") == ["pass"]


def test_giving_up_is_checked_in_each_declared_slice_that_has_pairs():
    tags = [{"kind": kind} for kind in ["hard"] * 6 + ["lost"] + ["easy"] * 13]
    gave_up = np.array(["user_gave_up"] * 6 + ["server_error"] + [""] * 13)
    reasons = {"a": ending("user_gave_up", 6)[::-1], "b": gave_up}
    report = report_of(arms_of(level(0)), within(slices="kind"), tags=tags, end_reasons=reasons)
    assert outcomes(report, "gave_up") == ["pass", "pass", "fail"]
