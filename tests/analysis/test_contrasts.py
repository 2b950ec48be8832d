import numpy as np
import pytest

from harness.analysis.analyse import analyse
from harness.core.config.policy import AnalysisSpec
from tests.analysis.worlds import ended, talk
from tests.support.runs import make_results

NAN = np.nan


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def contrast(baseline, candidate, metric="quality", policy=None, **more):
    return analyse(make_results({"a": baseline, "b": candidate}, **more), policy).contrast(metric)


def test_the_delta_is_over_the_turns_that_both_reached():
    found = contrast([[1, 1, 1], [2, 4, 4]], [[2, 2, 2], [0, NAN, NAN]])
    assert (found.by_unit.delta, found.pooled.delta) == pytest.approx((-0.5, 0.25))
    assert found.delta == pytest.approx(0.25)  # two pairs are too few to correct anything by
    assert (found.n, found.pairs, found.paired_turns) == (2, 2, 4)
    assert (found.baseline_mean, found.candidate_mean) == pytest.approx((1.25, 1.5))
    assert [(turn.pairs, turn.delta) for turn in found.per_turn] == [(2, -0.5), (1, 1), (1, 1)]


def test_final_turn_scoring_takes_the_last_turn_that_both_reached():
    policy = AnalysisSpec(turns="final")
    found = contrast([[1, 1, 1], [2, 4, 4]], [[1, 1, 4], [1, NAN, NAN]], policy=policy)
    assert (found.delta, len(found.per_turn)) == (1, 3)


def test_repeats_and_groups_are_not_more_units():
    deltas = np.array([1.0, 0, 0, 3])[:, None, None] + np.zeros((4, 5, 2))
    found = contrast(deltas * 0, deltas, groups=["x", "y", "x", "z"])
    assert (found.n, found.cases, found.pairs) == (3, 4, 20)
    assert found.delta == pytest.approx(np.mean([0.5, 0, 3]))
    assert found.se == pytest.approx(np.std([0.5, 0, 3], ddof=1) / 3**0.5)


def test_an_equal_arm_that_ends_sooner_while_scores_fall_is_no_better(rng):
    falling = [talk(rng, np.zeros(300)) - 0.15 * np.arange(9) for _ in "ab"]
    sooner = ended(falling[1], rng.random((300, 9)) < 0.4)
    report = analyse(make_results({"a": falling[0], "b": sooner}))
    own = {name: arm.metrics["quality"].mean for name, arm in report.arms.items()}
    assert own["b"] - own["a"] > 0.3
    assert report.contrast("quality").verdict == "cannot_tell"
    assert report.contrast("quality").regression_starts is None
    (sessions,) = report.session_contrasts
    assert (sessions.turns.verdict, sessions.end_reasons["user_ended"].verdict) == (
        "lower",
        "higher",
    )


def test_identical_deltas_get_a_verdict_and_one_unit_none():
    same = contrast(np.ones((3, 2)), np.full((3, 2), 1.5))
    assert (same.verdict, same.ci95) == ("better", (0.5, 0.5))
    alone = contrast([[1, 1]], [[4, 4]])
    assert (alone.verdict, alone.ci95, alone.resolution) == ("cannot_tell", None, None)


def test_a_verdict_needs_the_smallest_effect_of_interest(rng):
    scores = talk(rng, np.zeros(200), 2)
    found = contrast(scores, scores + 0.1, policy=AnalysisSpec(min_effect={"quality": 0.15}))
    assert (found.verdict, found.resolution.target) == ("cannot_tell", 0.15)
    assert "smallest effect" in found.reason


def test_a_good_opening_does_not_outweigh_the_long_sessions_that_go_badly():
    baseline = np.full((40, 9), 2.0)
    candidate = np.where(np.arange(40)[:, None] < 30, [3] + [NAN] * 8, 1.5)
    found = contrast(baseline, candidate)
    assert found.by_unit.ci95[0] > 0 > found.pooled.delta
    assert (found.delta < 0, found.verdict) == (True, "cannot_tell")


def test_the_reference_completion():
    outcomes = np.repeat([[1, 1], [0, 1], [1, 0], [0, 0], [NAN, NAN]], [25, 9, 3, 3, 2], axis=0)
    scores = np.ones((42, 1))
    results = make_results(
        {"a": scores, "b": scores}, completed=dict(zip("ab", outcomes.T, strict=True))
    )
    report = analyse(results)
    done, found = report.arms["b"].end_to_end, report.contrasts[0]
    assert (done.completed, done.n) == (34, 40)
    assert done.wilson95 == pytest.approx((0.709, 0.929), abs=5e-4)
    assert (found.metric, found.delta, found.verdict) == (
        "completion",
        pytest.approx(0.15),
        "cannot_tell",
    )
    assert found.discordance.model_dump() == {
        "both": 25, "improved": 9, "regressed": 3, "neither": 3,
        "p_value": pytest.approx(598 / 4096), "test": "exact_binomial",
    }  # fmt: skip


def test_completion_needs_the_exact_test_as_well_as_the_interval():
    scores, completed = np.ones((40, 1)), {"a": np.arange(40) >= 5, "b": 1}
    found = contrast(scores, scores, "completion", completed=completed)
    assert found.ci95[0] > 0
    assert (found.verdict, found.discordance.p_value) == ("cannot_tell", 1 / 16)


def test_an_arms_own_failure_takes_the_minimum_where_its_pair_went_on():
    baseline = [[3, 3, 3, 3], [3, 3, NAN, NAN], [3, NAN, NAN, NAN]]
    candidate = [[4, NAN, NAN, NAN], [NAN] * 4, [4, NAN, NAN, NAN]]
    reasons = {"a": ["", "", "arm_timeout"], "b": ["arm_error", "tool_loop", "arm_error"]}
    found = contrast(baseline, candidate, end_reasons=reasons)
    assert found.by_unit.delta == pytest.approx(np.mean([-8 / 4, -3, 1 / 2]))
    assert found.delta == pytest.approx((-8 - 6 + 1) / 8)
    assert found.failed_turns == {"a": 1, "b": 6}


def test_a_failure_breaks_only_the_constraints_in_force():
    baseline = {"quality": [[3, 3, 3]] * 2, "adherence": [[NAN, NAN, 1], [NAN] * 3]}
    candidate = {"quality": [[3, NAN, NAN]] * 2, "adherence": [[NAN] * 3] * 2}
    found = contrast(baseline, candidate, "adherence", end_reasons={"b": "arm_error"})
    assert (found.delta, found.paired_turns) == (-1, 1)


def test_an_arm_that_fails_on_the_hardest_half_is_never_the_winner():
    hard = np.arange(60) < 30
    baseline = np.where(hard[:, None], 0.2, np.full((60, 3), 2.0))
    candidate = np.where(hard[:, None], NAN, np.full((60, 3), 4.0))
    reasons = {"b": np.where(hard, "arm_error", "")}
    report = analyse(make_results({"a": baseline, "b": candidate}, end_reasons=reasons))
    found = report.contrast("quality")
    assert (found.ci95[0] > 0, found.verdict) == (True, "cannot_tell")
    assert "fails by its own fault more often (30 of 60" in report.headline


def test_engagement_is_only_higher_or_lower_and_has_a_stability_interval(rng):
    scores = rng.uniform(0.3, 0.6, (2, 200, 3))
    found = contrast({"engagement": scores[0]}, {"engagement": scores[1] + 0.1}, "engagement")
    assert found.verdict == "higher"
    assert found.stability95 == pytest.approx(found.ci95, abs=0.001)


def test_a_judge_that_pays_for_length_shows_no_delta_at_equal_length(rng):
    chars = {"a": rng.integers(100, 500, (200, 2)), "b": rng.integers(200, 700, (200, 2))}
    scores = [1 + each / 400 + rng.normal(0, 0.1, each.shape) for each in chars.values()]
    found = contrast(*scores, reply_chars=chars)
    low, high = found.length_adjusted.ci95
    assert (found.verdict, low < 0 < high < 0.05) == ("better", True)
    assert found.length_adjusted.chars_delta == pytest.approx((chars["b"] - chars["a"]).mean())


def test_slices_have_counts_and_a_small_one_never_reads_as_safe(rng):
    languages = np.repeat(["en", "de", "fi"], [300, 40, 3])
    baseline, candidate = (talk(rng, np.zeros(343), 4, 0.1) for _ in "ab")
    candidate -= 0.8 * (languages == "de")[:, None]
    found = contrast(baseline, candidate, tags=[{"language": str(each)} for each in languages])
    assert [(s.name, s.cases, s.verdict, s.underpowered, s.declared) for s in found.slices] == [
        ("language=de", 40, "worse", False, False),
        ("language=en", 300, "cannot_tell", False, False),
        ("language=fi", 3, "cannot_tell", True, False),
    ]


def test_the_cases_that_moved_most_name_their_repeat():
    candidate = np.full((3, 2, 1), 2.0)
    candidate[0, 0], candidate[2, 1] = 3, 0
    moved = contrast(np.full((3, 2, 1), 2.0), candidate).moved
    assert [(m.case_id, m.repeat, m.delta) for m in moved] == [("c2", 1, -1), ("c0", 0, 0.5)]


def test_many_arms_are_ranked_with_corrected_tests(rng):
    gains = {"a": 0, "b": 0.8, "c": 0, "d": -0.8}
    arms = {name: talk(rng, np.zeros(80), 2) + gain for name, gain in gains.items()}
    report = analyse(make_results(arms))
    assert [c.against_baseline for c in report.contrasts] == [True] * 3 + [False] * 3
    surest = min(report.contrasts, key=lambda each: each.p_value)
    assert surest.p_adjusted == pytest.approx(6 * surest.p_value, rel=1e-9, abs=0)
    ranking = report.ranking["quality"]
    assert (ranking[0].arm, ranking[-1].arm, sorted(ranking[0].beats)) == (
        "b",
        "d",
        ["a", "c", "d"],
    )
    assert [each.rank_range for each in ranking] == [(1, 1), (2, 3), (2, 3), (4, 4)]
    assert sum(each.score for each in ranking) == pytest.approx(0, abs=1e-9)


def test_many_identical_arms_rarely_get_any_verdict(rng):
    def any_verdict():
        report = analyse(make_results({arm: talk(rng, np.zeros(20), 1) for arm in "abcdef"}))
        return any(each.verdict != "cannot_tell" for each in report.contrasts)

    assert sum(any_verdict() for _ in range(12)) <= 1


def test_the_cases_needed_follow_from_the_spread(rng):
    found = contrast(*(talk(rng, np.zeros(50), 1) for _ in "ab"))
    spread = found.se * 50**0.5
    assert found.resolution.cases_needed == pytest.approx((2.8 * spread / 0.2) ** 2, rel=0.02)
    assert found.resolution.detectable == pytest.approx(2.85 * found.se, rel=0.01)
