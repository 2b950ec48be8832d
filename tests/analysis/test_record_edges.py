"""What a report takes from other runs: baselines, noise reruns and people's labels."""

from dataclasses import replace
from datetime import UTC, datetime

import numpy as np
import polars as pl
import pytest

from harness.analysis.analyse import analyse, with_labels
from harness.analysis.compared_arms import ComparedArms
from harness.analysis.human_labels import TURN_KEY, HumanLabels, find_labels, save_labels
from harness.analysis.noise import may_give_floors
from harness.analysis.same_baseline import why_not_its_reruns
from harness.core.config.policy import AnalysisSpec
from harness.core.errors import MeasurementError
from harness.core.instrument import Part
from harness.core.rule_targets import Missed, RuleTargets, Target
from harness.store.pins import Pin, add_pin
from tests.analysis.edges import (
    arms_of,
    deltas,
    ending,
    equal_unit_means,
    first,
    label_all,
    level,
    outcomes,
    report_of,
    signs,
    unread,
    with_metric,
    within,
)
from tests.support.runs import JUDGE, make_results

OPEN = "cannot_tell"
OTHER_RUBRIC = {"rubric": Part.of("turn-quality", 2)}
OTHER_USER = {"user": Part.of("simulator", 2)}


def day(number):
    return datetime(2026, 1, number, tzinfo=UTC)


def reruns(*spreads, repeats=2, arm="a", **more):
    """Each case scores so far above and below 2 by turns, and every rerun has the same mean."""
    above = signs() * np.resize([1, -1], repeats)
    return make_results({arm: 2 + above[:, :, None] * spreads}, kind="noise", **more)


def floor_of(variance, units=20):
    return pytest.approx(1.96 * (2 * variance / units) ** 0.5, rel=1e-4)


@pytest.mark.parametrize(("delta", "verdict"), [(0.43, OPEN), (0.44, "better"), (-0.43, OPEN)])
def test_a_delta_must_exceed_the_noise_floor(delta, verdict):
    (found,) = report_of(arms_of(deltas(delta, 0.001)), noise=reruns(0.5)).contrasts
    assert (found.noise_floor, found.verdict) == (floor_of(0.5), verdict)


def test_each_turn_slice_and_metric_has_its_own_floor():
    tags = [{"half": half} for half in "xy" for _ in range(10)]
    arms = {
        arm: {"quality": each, "tone": each} for arm, each in arms_of(level(0.5, 20, 2)).items()
    }
    quality, tone = report_of(arms, noise=reruns(0, 1), tags=tags).contrasts
    assert (quality.noise_floor, tone.noise_floor) == (floor_of(0.5), None)
    assert [each.verdict for each in quality.per_turn] == ["better", OPEN]
    assert [each.verdict for each in (quality, *quality.slices)] == ["better", OPEN, OPEN]
    final = report_of(arms, policy=AnalysisSpec(turns="final"), noise=reruns(0, 1), tags=tags)
    assert final.contrasts[0].noise_floor == floor_of(2)


def test_reruns_of_two_metrics_give_a_floor_for_each():
    swing = 2 + (signs() * [1, -1])[:, :, None]
    noise = make_results({"a": {"quality": swing, "tone": swing}}, kind="noise")
    assert report_of(arms_of(level(0.5)), noise=noise).contrasts[0].noise_floor == floor_of(2)


def test_a_floor_is_found_whether_or_not_the_deltas_have_any_spread():
    alike = dict(zip("ab", equal_unit_means(), strict=True))
    (found,) = report_of(alike, noise=reruns(0.5, 0.5)).contrasts
    assert (found.by_unit.se, found.noise_floor) == (0, floor_of(0.5))
    unmeasured = {arm: {"tone": each} for arm, each in arms_of(deltas(0.2, 0.04)).items()}
    assert report_of(unmeasured, noise=reruns(0.5)).contrasts[0].verdict == "better"


def test_a_floor_follows_the_comparisons_repeats_and_groups():
    twice = {arm: np.stack([each] * 2, axis=1) for arm, each in arms_of(level(1)).items()}
    assert report_of(twice, noise=reruns(0.5)).contrasts[0].noise_floor == floor_of(0.25)
    groups = np.minimum(np.arange(20), 1)  # one case has half of the weight
    grouped = report_of(arms_of(level(1)), noise=reruns(0.5), groups=groups).contrasts[0]
    inside = 0.5 * (1 / 4 + 19 / 38**2)
    assert grouped.noise_floor == floor_of(max(inside, 2 * (0.25 - 0.25 / 19) ** 2), 1)


@pytest.mark.parametrize(("count", "variance"), [(2, 0.0), (4, 1 / 3), (3, 1 / 3), (None, 1 / 3)])
def test_reruns_are_consecutive_blocks_of_repeats(count, variance):
    """All cases move together from one repeat to the next, which two blocks of two average out."""
    scores = np.broadcast_to(np.array([1.5, 2.5, 1.5, 2.5])[:, None], (20, 4, 1))
    noise = make_results({"a": scores}, kind="noise", config={"analysis": {"reruns": count}})
    (found,) = report_of(arms_of(level(1)), noise=noise).contrasts
    assert found.noise_floor == floor_of(max(variance, 1 / 3 / 20), 1)


def test_another_arms_floor_is_not_used():
    arms = arms_of(level(0.1)) | {"c": level(2.2)}
    contrasts = report_of(arms, noise=reruns(0.5)).contrasts
    assert [each.verdict for each in contrasts] == [OPEN, OPEN, "better"]


@pytest.mark.parametrize("seed", [0, 3])
def test_a_floor_grows_by_what_the_correction_adds_to_the_error_and_never_shrinks(seed):
    rng = np.random.default_rng(seed)
    arms = arms_of(*rng.normal(0, 0.5, (2, 20, 1)))
    arms["b"][:8, 1] = np.nan
    (found,) = report_of(arms, noise=reruns(0.5, 0.5)).contrasts
    assert found.noise_floor / max(found.se / found.by_unit.se, 1) == floor_of(0.5)
    assert (found.se > found.by_unit.se) is (seed == 0)


@pytest.mark.parametrize(
    ("change", "serves"),
    [
        ({}, True),
        ({"kind": "run"}, False),
        ({"replayed": True}, False),
        ({"accepted_exclusions": True}, False),
        ({"arm": "c"}, False),
        ({"parts": OTHER_RUBRIC}, False),
        ({"parts": {"depth": 0}}, False),
        ({"parts": {"depth": 2}}, True),
    ],
)
def test_only_fresh_reruns_of_the_arm_under_its_instrument_give_floors(change, serves):
    fields = {"kind": "noise"} | change
    noise = make_results({fields.pop("arm", "a"): level(2, 2, 2)}, **fields)
    run = make_results(arms_of(level(0, 2, 2)))
    assert may_give_floors(noise.manifest, run.manifest, "a") is serves


@pytest.mark.parametrize(
    ("arm", "is_fixed"),
    [
        ({"agent": "bot:reply", "revision": "1"}, True),
        ({"model": "org/model"}, True),
        ({"model": "org/model", "base_url": "somewhere"}, False),
        ({"agent": "bot:reply"}, False),
        (None, False),
    ],
)
def test_reruns_of_fixed_weights_serve_whatever_the_baseline_scores(tmp_path, arm, is_fixed):
    noise = reruns(0.25, config={"arms": {"a": arm}} if arm else {})
    why = why_not_its_reruns(noise, make_results({"a": level(4)}), tmp_path)
    assert (why is None) is is_fixed


@pytest.mark.parametrize(
    ("baseline", "serves"),
    [
        (level(2.55), True),  # 3.95 standard errors off
        (level(2.6), False),
        (level(1.4), False),
        (np.broadcast_to([[1.8], [2.8]], (20, 2, 1)), True),  # two repeats, 2.7 errors off
        (level(2) + signs() * 0.5, True),
        (level(2) + signs() * 2, False),  # the same level, and more erratic
    ],
)
def test_other_reruns_serve_while_the_baseline_scores_like_one_of_them(tmp_path, baseline, serves):
    why = why_not_its_reruns(reruns(0.5, repeats=4), make_results({"a": baseline}), tmp_path)
    assert (why is None) is serves


@pytest.mark.parametrize(
    ("run_id", "retires", "made_on", "serves"),
    [
        ("pinned", True, 1, False),
        ("pinned", True, 2, True),
        ("pinned", False, 1, True),
        ("another", True, 1, True),
    ],
)
def test_a_pin_retires_the_reruns_from_before_its_run(tmp_path, run_id, retires, made_on, serves):
    fields = {"run": tmp_path, "arm": "a", "instrument": "", "pinned_at": day(3), "store": tmp_path}
    add_pin(Pin(run_id="earlier", **fields))
    add_pin(Pin(run_id=run_id, retires_reruns=retires, **fields))
    baseline = make_results({"a": level(2)}, id="pinned", created_at=day(2))
    why = why_not_its_reruns(reruns(0, created_at=day(made_on)), baseline, tmp_path)
    assert (why is None) is serves


def run_of(names, shape=(4, 2), **more):
    return make_results(dict.fromkeys(names, np.full(shape, 2.0)), **more)


@pytest.mark.parametrize(
    ("old", "new", "pairs", "others"),
    [
        ("a", "b", [("a", "b")], []),
        ("ax", "ab", [("old/a", "new/a"), ("old/a", "new/b")], [("new/a", "new/b")]),
        ("xab", "ab", [("old/a", "new/a"), ("old/b", "new/b")], []),
    ],
)
def test_which_arms_of_two_runs_meet(old, new, pairs, others):
    compared = ComparedArms.across(run_of(old), run_of(new), ("old", "new"))
    assert (compared.pairs, compared.other_pairs) == (pairs, others)
    assert [compared.origins[arm].run for arm in pairs[0]] == [0, 1]
    assert compared.with_left_out is None


@pytest.mark.parametrize(
    ("new", "common", "shared"),
    [
        ({}, False, (4, 1)),
        ({"shape": (3, 2)}, False, None),
        ({"shape": (5, 3)}, True, (4, 1)),
        ({"shape": (3, 1)}, True, (3, 0)),
        ({"parts": OTHER_RUBRIC}, True, None),
        ({"parts": OTHER_USER}, True, None),
        ({"mixed_depths": True}, True, None),
    ],
)
def test_two_runs_compare_only_under_one_instrument(new, common, shared):
    runs = run_of("a"), run_of("b", **new)
    if shared is None:
        with pytest.raises(MeasurementError):
            ComparedArms.across(*runs, common=common)
    else:
        results = ComparedArms.across(*runs, common=common).results
        assert (results.cases.height, results.scores["turn"].max()) == shared


def test_the_joined_run_has_the_candidates_manifest_and_order_of_cases():
    new = run_of("b", id="new")
    new = replace(new, cases=new.cases.reverse())
    joined = ComparedArms.across(run_of("a"), new).results
    assert (joined.manifest.id, joined.cases["case_id"][0]) == ("new", "c3")


def with_other_cases(results):
    other = pl.col("case_id") + "-other"
    tables = ("cases", "sessions", "turns", "scores", "usage")
    renamed = replace(results, **{t: getattr(results, t).with_columns(other) for t in tables})
    cases = renamed.cases.with_columns(group="case_id", hash="case_id")
    return replace(renamed, cases=cases).only_cases(cases["case_id"].to_list())


def test_only_imports_that_are_scored_alike_may_have_different_cases():
    def across(old, new, **more):
        other = with_other_cases(run_of("b", kind=new, **more))
        return ComparedArms.across(run_of("a", kind=old), other, common=True)

    assert across("import", "import").results.cases.height == 8
    for kinds, more in [(("run", "run"), {}), (("import", "import"), {"parts": OTHER_RUBRIC})]:
        with pytest.raises(MeasurementError):
            across(*kinds, **more)
    same = ComparedArms.across(run_of("a", kind="import"), run_of("b", kind="import"))
    assert same.results.cases.height == 4


def ab_test(old, new, shared=0, kind="import", groups=None, **more):
    """Arms that have different cases, but for so many."""
    cases = len(old) + len(new) - shared
    arms = {"a": np.resize(old, (cases, old.shape[1])), "b": np.zeros((cases, old.shape[1]))}
    arms["b"][cases - len(new) :] = new
    reasons = {
        "a": np.where(first(len(old), cases), "", "skipped"),
        "b": ending("skipped", cases - len(new), cases),
    }
    return make_results(
        arms | more,
        end_reasons=reasons | dict.fromkeys(more, reasons["b"]),
        kind=kind,
        groups=groups,
    )


@pytest.mark.parametrize(
    ("shared", "kind", "paired"), [(2, "import", False), (3, "import", True), (2, "run", True)]
)
def test_imported_arms_are_unpaired_up_to_a_tenth_of_shared_cases(shared, kind, paired):
    report = report_of(ab_test(level(1, 40), level(3), shared, kind))
    assert (len(report.contrasts), len(report.unpaired_contrasts)) == (paired, not paired)


@pytest.mark.parametrize(("users", "verdict"), [(4, OPEN), (5, "better")])
def test_an_unpaired_verdict_needs_five_users(users, verdict):
    report = report_of(ab_test(1 + signs() / 8, 3 + signs(users) / 8))
    assert report.unpaired_contrasts[0].verdict == verdict


@pytest.mark.parametrize("arm", "ab")
@pytest.mark.parametrize(
    ("others", "conversations", "score", "has_verdict"),
    [
        (40, 20, 1.75, True),  # the delta is 0.48 by user, and 0.25 by conversation
        (40, 20, 1.6875, False),
        (40, 19, 0, True),
        (60, 20, 0, True),
        (59, 20, 0, False),
    ],
)
def test_an_id_with_much_of_an_arm_must_not_halve_the_delta(
    arm, others, conversations, score, has_verdict
):
    uneven = np.vstack([level(score, conversations), level(2.5, others)])
    groups = np.r_[[-1] * conversations, range(others + 20)]
    if arm == "a":
        results = ab_test(uneven, level(2), groups=groups)
    else:
        results = ab_test(level(2), uneven, groups=np.roll(groups, 20))
    assert (report_of(results).unpaired_contrasts[0].verdict != OPEN) is has_verdict


def test_an_import_is_never_unpaired_with_a_run():
    old, new = (ab_test(level(1), level(3), kind=kind) for kind in ("run", "import"))
    compared = ComparedArms.across(old.only_arms(["a"]), new.only_arms(["b"]))
    assert analyse(compared).unpaired_contrasts == []


@pytest.mark.parametrize("arm", "ab")
@pytest.mark.parametrize("turns", ["all", "final"])
def test_an_unpaired_arm_without_any_value_has_no_contrast(arm, turns):
    results = unread(ab_test(level(1), level(3)), arm, 40)
    assert report_of(results, policy=AnalysisSpec(turns=turns)).unpaired_contrasts == []


def test_an_unpaired_final_turn_is_each_conversations_own_last():
    new = np.where(first(10)[:, None], [1, 3], [3, np.nan])
    report = report_of(ab_test(level(2, turns=2), new), policy=AnalysisSpec(turns="final"))
    assert report.unpaired_contrasts[0].delta == pytest.approx(1)


def test_an_unpaired_verdict_follows_the_turns_that_the_policy_names():
    new = 2 + np.hstack([level(1), level(1), level(-0.5)]) + signs() / 8
    for turns, verdict in {"all": "better", "final": "worse"}.items():
        report = report_of(ab_test(level(2, turns=3), new), policy=AnalysisSpec(turns=turns))
        assert report.unpaired_contrasts[0].verdict == verdict


@pytest.mark.parametrize(("more", "verdict"), [({}, "better"), ({"c": level(2, 40)}, OPEN)])
def test_unpaired_verdicts_have_holms_correction(more, verdict):
    report = report_of(ab_test(level(2), 2 + deltas(0.2, 0.04), **more))
    assert report.unpaired_contrasts[0].verdict == verdict


def test_a_gate_needs_its_baseline_and_a_staircase_has_neither():
    arms = arms_of(level(0))
    assert analyse(make_results(arms), gate=within()).exit_code == 0
    assert analyse(make_results(arms), gate=within(), no_baseline="It is lost.").exit_code == 4
    assert report_of({"a": level(2)}, within()).exit_code == 4
    staircase = report_of(arms, within(), mixed_depths=True)
    assert (staircase.exit_code, staircase.gate, staircase.contrasts) == (0, None, [])


def with_targets(results, **by_case):
    stored = [by_case.get(case) for case in results.sessions["case_id"]]
    column = pl.Series([each and each.to_json() for each in stored], dtype=pl.String)
    return replace(results, sessions=results.sessions.with_columns(rule_targets=column))


TOOL = Target("tool", "ship")
MISSED, FOUND = RuleTargets([], [Missed(TOOL, "goal")]), RuleTargets([TOOL], [])


@pytest.mark.parametrize(
    ("targets", "more", "valid"),
    [
        ({"c0": MISSED}, {}, False),
        ({"c0": MISSED, "c1": FOUND}, {}, True),
        ({"c0": MISSED, "c3": FOUND}, {}, True),
        ({"c3": MISSED}, {}, True),
        ({"c0": RuleTargets([], [Missed(Target("own call", "a"), "goal", "a")])}, {}, False),
        ({"c0": MISSED}, {"kind": "noise"}, True),
        ({"c0": MISSED}, {"sample": 4}, True),
    ],
)
def test_a_name_that_a_rule_missed_must_be_found_in_some_session(targets, more, valid):
    results = with_targets(run_of("a", **more), **targets)
    assert report_of(results.only_cases(["c0", "c1"])).valid is valid
    if "c3" not in targets:
        assert report_of(results).valid is valid


def labels(results, cases=None):
    scores = results.scores if cases is None else results.only_cases(cases).scores
    return HumanLabels(labels={"quality": scores.select(*TURN_KEY, label=pl.col("value"))})


def by_people(results, people=None, cases=None, **more):
    found = report_of(results, human=labels(people or results, cases), **more).contrasts[0]
    return found.corrected and found.corrected.verdict


@pytest.mark.parametrize(
    ("mean", "p", "candidates", "verdict"),
    [
        (0.2, 0.04, 1, "better"),
        (-0.2, 0.04, 1, "worse"),
        (0.2, 0.06, 1, OPEN),
        (0.2, 0.04, 2, OPEN),
    ],
)
def test_peoples_verdict_is_given_at_5_percent_over_the_candidates(mean, p, candidates, verdict):
    more = {"c": level(2)} if candidates == 2 else {}
    judged, people = (make_results(arms_of(each) | more) for each in (level(0), deltas(mean, p)))
    assert by_people(judged, people) == verdict


@pytest.mark.parametrize(("labelled", "verdict"), [(9, None), (10, "better")])
def test_peoples_verdict_needs_ten_units(labelled, verdict):
    cases = [f"c{index}" for index in range(labelled)]
    assert by_people(make_results(arms_of(level(1))), cases=cases) == verdict


def test_peoples_verdict_follows_the_turns_that_the_policy_names():
    results = make_results(arms_of(level(1), level(-0.5)))
    assert by_people(results) == "better"
    assert by_people(results, policy=AnalysisSpec(turns="final")) == "worse"


@pytest.mark.parametrize(
    ("arm", "judged", "labelled", "verdict"),
    [
        ("b", 0, 0.5, "better"),  # the unknown turns explain 0.4
        ("b", 0, 0.25, OPEN),
        ("b", 0, -0.25, "worse"),
        ("a", 0, -0.5, "worse"),
        ("a", 0, -0.25, OPEN),
    ],
)
def test_peoples_verdict_stands_with_the_unknown_turns_at_their_worst(
    arm, judged, labelled, verdict
):
    results = unread(make_results(arms_of(level(judged))), arm, 4)
    assert by_people(results, make_results(arms_of(level(labelled)))) == verdict


def test_unknown_turns_that_would_help_a_delta_take_nothing_from_it():
    baseline = np.where(first(4)[:, None], 0, level(2))
    judged = unread(make_results({"a": baseline, "b": level(1)}), "b", 4)
    assert by_people(judged, make_results(arms_of(level(0.125)))) == "better"


def test_people_correct_only_pairs_with_the_baseline_that_they_labelled_in_both_arms():
    results = make_results(arms_of(level(1)) | {"c": level(4)})
    contrasts = report_of(results, human=labels(results)).contrasts
    assert [each.corrected is not None for each in contrasts] == [True, True, False]
    assert by_people(results, results.only_arms(["b"])) is None


@pytest.mark.parametrize(
    ("labelled", "verdict"), [(0.75, "better"), (0.25, OPEN), (-0.25, "worse")]
)
def test_peoples_gain_must_outlast_the_candidates_extra_turns(labelled, verdict):
    arms = arms_of(level(1), level(0))  # the second turn takes 0.5 off the delta
    arms["a"][:, 1] = np.nan
    assert by_people(make_results(arms), make_results(arms_of(level(labelled)))) == verdict


def test_people_give_a_forfeited_turn_the_minimum_and_label_no_other():
    arms = arms_of(level(1), level(1))
    arms["b"][:, 1] = np.nan
    results = make_results(arms, end_reasons={"b": "arm_error"})
    assert report_of(results, human=labels(results)).contrasts[0].corrected.delta == -0.5
    both = make_results(
        dict.fromkeys("ab", arms["b"]), end_reasons=dict.fromkeys("ab", "arm_error")
    )
    assert by_people(both, cases=["c0"]) is None


def test_labels_correct_only_a_valid_measurement_whenever_they_come():
    for accepted in (False, True):
        results = make_results(arms_of(level(1)), accepted_exclusions=accepted)
        later = with_labels(
            analyse(results), ComparedArms.of(results), AnalysisSpec(), labels(results)
        )
        assert (later.contrasts[0].corrected is None) is accepted
        assert (by_people(results) is None) is accepted


def test_stored_labels_return_to_their_own_arms_and_runs(tmp_path):
    old, new = make_results({"a": level(1, 2)}), make_results({"a": level(3, 2)})
    compared = ComparedArms.across(old, new)
    found = label_all(tmp_path, compared)

    stored = find_labels(tmp_path, ComparedArms.across(new, old, ("new", "old")))
    assert stored.agreement == {"quality": found}
    by_arm = stored.labels["quality"].select("arm", "label").unique().sort("arm")
    assert by_arm.rows() == [("new/a", 3), ("old/a", 1)]
    assert find_labels(tmp_path, ComparedArms.of(run_of("a", parts=OTHER_RUBRIC))) == HumanLabels()


def test_a_sheet_on_one_arm_leaves_the_labels_of_the_other(tmp_path):
    results = run_of("ab")
    compared = ComparedArms.of(results)
    label_all(tmp_path, compared)
    save_labels(tmp_path, compared, "quality", results.scores.filter(arm="b").with_columns(label=4))
    for arm, label in {"a": 2, "b": 4}.items():
        stored = find_labels(tmp_path, ComparedArms.of(results.only_arms([arm])))
        assert stored.labels["quality"]["label"].to_list() == [label] * 8


@pytest.mark.parametrize("part", ["judge", "rubric"])
def test_labels_need_a_judge_and_a_rubric(tmp_path, part):
    assert find_labels(tmp_path, ComparedArms.of(run_of("a", parts={part: None}))) == HumanLabels()


def test_an_agreement_does_not_vouch_for_a_judge_that_has_shifted(tmp_path):
    def scored_by(probe_score):
        judge = JUDGE.model_copy(update={"probe_scores": (probe_score,) * 30})
        return ComparedArms.of(run_of("a", parts={"judge": judge}))

    label_all(tmp_path, scored_by(0.5))
    assert find_labels(tmp_path, scored_by(0.5)).agreement
    assert not find_labels(tmp_path, scored_by(0.9)).agreement


def with_unanswered(results, arm, cases):
    """The logs in which so many of an arm's conversations end on the user's message."""
    own = pl.col("arm").eq(arm) & pl.col("end_reason").ne("skipped")
    flags = own & (own.cum_sum() <= cases)
    return replace(results, sessions=results.sessions.with_columns(ends_unanswered=flags))


@pytest.mark.parametrize(
    ("leader", "arm", "cases", "has_verdict"),
    [
        ("b", "b", 3, True),
        ("b", "b", 4, False),
        ("b", "a", 20, True),
        ("a", "a", 5, False),
        ("a", "b", 20, True),
    ],
)
def test_an_unpaired_leader_must_not_leave_more_unanswered(leader, arm, cases, has_verdict):
    scores = level(1, 40), level(3, 40)
    results = ab_test(*(scores if leader == "b" else scores[::-1]))
    found = report_of(with_unanswered(results, arm, cases)).unpaired_contrasts[0]
    assert (found.verdict != OPEN, found.doubt is None) == (has_verdict, has_verdict)


@pytest.mark.parametrize(("deep", "verdict"), [(2, "better"), (3, OPEN)])
def test_an_unpaired_lead_must_keep_half_its_size_at_equal_turns(deep, verdict):
    # The candidate leads by 1 in first turns, and its few second turns are far worse.
    old, new = level(3, 20, turns=2), np.column_stack([level(4), level(np.nan)])
    new[:deep, 1] = 1
    assert report_of(ab_test(old, new)).unpaired_contrasts[0].verdict == verdict


@pytest.mark.parametrize(("kind", "outcome"), [("import", "fail"), ("run", "pass")])
def test_only_logs_are_checked_for_unanswered_messages(kind, outcome):
    results = make_results({"a": level(2, 40), "b": level(2, 40)}, kind=kind)
    assert report_of(with_unanswered(results, "b", 20), within()).gate.outcome == outcome


def test_a_logged_conversation_with_no_reply_at_all_is_unanswered():
    reasons = {"b": ending("skipped", 10, 40)}
    results = make_results(
        {"a": level(2, 40), "b": level(2, 40)}, end_reasons=reasons, kind="import"
    )
    sessions = results.sessions.with_columns(ends_unanswered=pl.col("end_reason").eq("skipped"))
    report = report_of(replace(results, sessions=sessions), within())
    assert "unanswered message in 10 of 40" in report.headline


def test_an_unpaired_lead_on_whole_sessions_has_no_turns_to_compare():
    results = with_metric(ab_test(level(1, turns=2), level(3, turns=2)), scope="session")
    assert report_of(results).unpaired_contrasts[0].verdict == "better"


def test_unpaired_arms_with_scores_at_different_turns_get_no_verdict():
    old, new = level(1, turns=2), level(2.5, turns=2)
    old[:, 1] = new[:, 0] = np.nan
    results = with_metric(ab_test(old, new), conditional=True)
    assert report_of(results).unpaired_contrasts[0].verdict == OPEN


def test_a_log_that_failed_is_not_also_unanswered():
    reasons = {"b": ending("arm_error", 1, 40)}
    results = make_results(
        {"a": level(2, 40), "b": level(2, 40)}, end_reasons=reasons, kind="import"
    )
    assert outcomes(report_of(with_unanswered(results, "b", 1), within()), "unanswered") == []


def test_empty_replies_count_only_where_both_logs_have_a_reply():
    reasons, chars = {"a": ending("skipped", 10, 40)}, {"b": np.where(first(10, 40), 0, 9)[:, None]}
    arms = dict.fromkeys("ab", level(2, 40))
    results = make_results(arms, end_reasons=reasons, reply_chars=chars, kind="import")
    sessions = results.sessions.with_columns(ends_unanswered=pl.col("end_reason").eq("skipped"))
    report = report_of(replace(results, sessions=sessions), within())
    assert outcomes(report, "empty_replies") == ["pass"]
