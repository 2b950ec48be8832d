"""The delta is corrected for the pairs that ended early."""

import numpy as np
import pytest

from harness.analysis.analyse import analyse
from harness.analysis.grid import Grid
from harness.analysis.pairs import pair
from harness.analysis.scans import scan_turns
from harness.core.config.policy import AnalysisSpec
from tests.analysis.worlds import HARD_WORLDS, World, random_worlds
from tests.support.runs import make_results


def paired_of(baseline, candidate, **more):
    return pair(Grid(make_results({"a": baseline, "b": candidate}, **more)), "a", "b", "quality")


def by_the_book(baseline, candidate):
    """The delta of each turn and overall, from predictions that are made pair by pair."""
    reached = np.isfinite(baseline + candidate)
    scores = np.array([baseline, candidate])
    for turn in range(1, reached.shape[1]):
        design = np.column_stack([np.ones(len(baseline)), *scores[:, :, :turn].mean(axis=2)])
        there = reached[:, turn]
        slopes = np.linalg.lstsq(design[there], scores[:, there, turn].T)[0]
        scores[:, ~there, turn] = (design[~there] @ slopes).T
    deltas = (scores[1] - scores[0]).mean(axis=0)
    return deltas, np.average(deltas, weights=reached.sum(axis=0))


def test_it_is_the_mean_of_the_observed_and_the_predicted_scores():
    played = HARD_WORLDS[0].arms(np.random.default_rng(0), 5000)
    arms = [each[:, :4] / 2 + 0.75 for each in played]  # clear of the ends of the scale
    paired = paired_of(*arms)
    by_turn, overall = by_the_book(*arms)
    found = [each.estimate.mean for each in paired.by_turn().values()]
    assert found == pytest.approx(by_turn, abs=0.002)
    assert paired.estimate.mean == pytest.approx(overall, abs=0.001)
    gap = max(abs(paired.estimate.mean - each.mean) for each in (paired.by_unit, paired.pooled))
    half_width = np.ptp(paired.estimate.interval()) / 2
    assert half_width == pytest.approx(1.96 * paired.estimate.se + gap / 4, abs=0.001)
    assert gap > 0.05


def test_the_error_is_that_of_leaving_out_one_unit_at_a_time():
    arms = np.array(World(((0.3, 0.7), (0.5, 0.4)), 0.2).arms(np.random.default_rng(0), 60))[
        ..., :3
    ]
    whole = paired_of(*arms, groups=np.arange(60) // 2)
    without = [whole.only_cases(np.arange(60) // 2 != unit).estimate.mean for unit in range(30)]
    assert whole.estimate.se == pytest.approx(np.sqrt(29 * np.var(without)), rel=0.01)
    assert whole.unit_contributions().mean() == pytest.approx(whole.estimate.mean)
    assert whole.unit_contributions().std(ddof=1) / 30**0.5 == pytest.approx(whole.estimate.se)


def test_repeats_and_groups_give_a_unit_no_more_weight():
    arms = np.array(HARD_WORLDS[3].arms(np.random.default_rng(0), 2000))[..., :3]
    once = paired_of(*arms).estimate
    copies = np.r_[np.arange(2000), np.flatnonzero(arms[1, :, 0] < 2)]
    grouped = paired_of(*arms[:, copies], groups=copies).estimate
    repeated = paired_of(*np.repeat(arms[:, :, None], 3, axis=2)).estimate
    for other in (grouped, repeated):
        assert (other.mean, other.se) == pytest.approx((once.mean, once.se), abs=2e-4)


def test_late_turns_that_few_pairs_reach_still_count():
    candidate = np.where(np.arange(9) == 0, 4.0, np.zeros((12, 9)))
    candidate[:3, 1:] = np.nan
    assert paired_of(np.full((12, 9), 3.0), candidate).estimate.mean < -2


def test_survivors_that_are_all_alike_say_nothing_of_those_who_left():
    rng = np.random.default_rng(0)
    baseline = np.full((60, 2), 2.0)
    candidate = np.column_stack([rng.normal(3, 1e-3, 60), rng.normal(2, 0.3, 60)])
    candidate[:20] = 0.5, np.nan
    assert paired_of(baseline, candidate).by_turn()[1].estimate.mean == pytest.approx(0, abs=0.15)


@pytest.mark.parametrize("turns", ["all", "final"])
@pytest.mark.parametrize("world", HARD_WORLDS[:3])
def test_no_part_of_a_report_tells_equal_arms_apart_where_the_plain_means_do(world, turns):
    baseline, candidate = world.arms(np.random.default_rng(1), 3000)
    tags = [{"half": str(case % 2)} for case in range(3000)]
    results = make_results({"a": baseline, "b": candidate}, tags=tags)
    found = analyse(results, AnalysisSpec(turns=turns)).contrast("quality")
    assert abs(found.by_unit.delta) > 3 * found.by_unit.se
    assert {each.verdict for each in (found, *found.per_turn, *found.slices)} == {"cannot_tell"}
    assert found.length_adjusted.ci95[0] < 0 < found.length_adjusted.ci95[1]


def test_a_real_effect_and_a_late_drop_are_still_found():
    rng = np.random.default_rng(0)
    (paired,) = HARD_WORLDS[3].suites(rng, 1, 1000, effect=0.2)
    assert (paired.p_value() < 1e-4, paired.estimate.mean) == (True, pytest.approx(0.2, abs=0.06))
    baseline, candidate = HARD_WORLDS[3].arms(rng, 1000)
    p_values = scan_turns(paired_of(baseline, candidate - 0.8 * (np.arange(9) == 3)).by_turn())
    assert p_values[3] < 1e-4


@pytest.mark.parametrize(
    ("cases", "shape"),
    [
        (40, {}),
        (300, {}),
        (3000, {}),
        (3000, {"kind": "rate"}),
        (100, {"repeats": 3}),
        (300, {"group": 5}),
    ],
)
def test_false_verdicts_in_random_worlds(cases, shape):
    """`python -m scripts.bench_verdicts` gives the full table."""
    rng = np.random.default_rng(0)
    count = 3 if cases > 300 else 8
    suites = (each for w in random_worlds(40) for each in w.suites(rng, count, cases, **shape))
    assert np.mean([each.p_value() < 0.05 for each in suites]) <= 0.05
