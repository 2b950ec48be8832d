"""The correction for early ends, against the manual's steps taken one pair at a time."""

from dataclasses import replace

import numpy as np
import pytest

from harness.analysis.grid import Grid
from harness.analysis.pairs import pair
from harness.stats.attrition import Attrition
from harness.stats.estimates import Estimate, rate_difference
from harness.stats.sequential import widened
from tests.analysis.edges import equal_unit_means
from tests.support.runs import make_results


def sessions(reaching, seed=0, spread=1.0):
    """Scores of (arms, pairs, turns). The pairs with the worst first turns end first."""
    rng = np.random.default_rng(seed)
    habit = rng.normal(0, spread, (2, reaching[0], 1))
    habit[1] += habit[0] / 2
    scores = np.clip(2.3 + habit + rng.normal(0, 0.3, (2, reaching[0], len(reaching))), 0, 4)
    scores = scores[:, np.argsort(-scores[1, :, 0], kind="stable")]
    return np.where(np.arange(reaching[0])[:, None] < reaching, scores, np.nan)


def corrected_means(scores, reaching):
    """Each arm's corrected mean at each turn, and how far the pairs there lie from everybody."""
    means, gaps = [scores[:, :, 0].mean(axis=1)], [np.zeros(2)]
    slopes = np.zeros((2, 2))
    for turn in range(1, len(reaching)):
        there = scores[:, ~np.isnan(scores[0, :, turn])]
        earlier, now = there[:, :, :turn].mean(axis=2), there[:, :, turn]
        gap = np.mean(means, axis=0) - earlier.mean(axis=1)
        if reaching[turn] >= 10:
            moments = np.cov(np.vstack([earlier, now]), ddof=0)
            ridge = np.outer(gap, gap) / reaching[turn]
            slopes = np.linalg.lstsq(moments[:2, :2] + ridge, moments[:2, 2:])[0]
        means.append(np.clip(now.mean(axis=1) + gap @ slopes, 0, 4))
        gaps.append(gap)
    return np.array(means), np.array(gaps)


def by_hand(scores, reaching):
    """The corrected means of the two arms over all turns."""
    weights = np.isfinite(scores[0]).sum(axis=0)
    return np.average(corrected_means(scores, reaching)[0], axis=0, weights=weights)


def allowance_of(scores, delta, plain_means, gaps):
    """How much further the interval reaches, below and above."""
    either_way = max(abs(delta - each) for each in plain_means) / 4
    has_slopes = np.isfinite(scores[0, :, 1]).sum() >= 10
    at_the_ends = np.mean(abs(scores[np.isfinite(scores)] - 2) > 1.8) if has_slopes else 1
    most = abs(gaps).sum() * at_the_ends**2
    towards = np.clip(np.mean(scores[1, :, 0] - scores[0, :, 0]) - delta, -most, most)
    return max(either_way, -towards), max(either_way, towards)


def paired_of(scores, **more):
    results = make_results({"a": scores[0], "b": scores[1]}, **more)
    return pair(Grid(results), "a", "b", "quality")


def half_width(se, widening):
    return widened(Estimate(0, se, 24), widening).interval()[1]


WORLDS = {
    "every turn is fitted": ([24, 16, 10], 0, 1.0),
    "the last turn borrows its slopes": ([24, 10, 9], 1, 1.0),
    "no turn is fitted": ([24, 9], 2, 0.5),
    "many scores lie at an end of the scale": ([24, 16, 12], 3, 2.0),
    "the same, with the first turn on the other side": ([24, 16, 12], 8, 2.0),
}


@pytest.mark.parametrize("widening", [1, 1.5])
@pytest.mark.parametrize("world", WORLDS)
def test_the_delta_its_error_and_its_interval(world, widening):
    reaching, seed, spread = WORLDS[world]
    scores = sessions(reaching, seed, spread)
    paired = replace(paired_of(scores), widening=widening)
    means, gaps = corrected_means(scores, reaching)
    baseline, candidate = by_hand(scores, reaching)
    delta = candidate - baseline
    assert paired.means == pytest.approx((baseline, candidate), abs=1e-5)
    by_turn = [each.estimate.mean for each in paired.by_turn().values()]
    assert by_turn == pytest.approx(means[:, 1] - means[:, 0], abs=1e-5)

    without = [np.diff(by_hand(np.delete(scores, unit, 1), reaching)) for unit in range(24)]
    se = np.sqrt(23 * np.var(without))
    assert paired.estimate.se == pytest.approx(se, abs=1e-5)

    differences = scores[1] - scores[0]
    plain = np.nanmean(differences, axis=1).mean(), np.nanmean(differences)
    allowance = allowance_of(scores, delta, plain, np.average(gaps, axis=0, weights=reaching))
    assert paired.allowance == pytest.approx(allowance, abs=1e-5)
    low, high = paired.estimate.interval()
    reach = pytest.approx(half_width(se, widening), abs=1e-4)
    assert (delta - allowance[0] - low, high - allowance[1] - delta) == (reach, reach)


def test_without_a_regression_the_interval_reaches_as_far_as_the_selection():
    scores = sessions([24, 9], spread=0.1)
    scores[1, :, 1] -= 1.5
    gaps = corrected_means(scores, [24, 9])[1]
    assert paired_of(scores).allowance[1] == pytest.approx(abs(gaps).sum() * 9 / 33)


def test_the_late_turns_that_few_pairs_reach_are_corrected_as_one():
    scores = sessions([24, 12, 6, 3])
    two_turns = corrected_means(scores[:, :, :3], [24, 12, 6])[0]
    assert paired_of(scores).by_turn()[1].means == pytest.approx(two_turns[1], abs=1e-5)
    shifts = [np.subtract(t.means, t.plain_means) for t in paired_of(scores).by_turn().values()]
    assert shifts[2] == pytest.approx(shifts[3])
    assert abs(shifts[2]).min() > 0.1


@pytest.mark.parametrize("side", [1, -1])
def test_a_corrected_mean_stays_on_the_scale(side):
    steep = np.repeat([[4, 4], [3, 0], [2, np.nan]], [6, 6, 12], axis=0)
    candidate = 2 + side * (steep - 2)
    paired = paired_of(np.array([np.where(np.isnan(candidate), np.nan, 1), candidate]))
    assert paired.by_turn()[1].means == pytest.approx((1, 2 - 2 * side))


def test_a_turn_that_everybody_reached_is_not_corrected():
    paired = paired_of(sessions([24, 24, 12])).by_turn()[1]
    assert (paired.estimate, paired.allowance) == (paired.by_unit, (0, 0))


def test_equal_lengths_or_equal_deltas_need_no_correction():
    scores = sessions([24, 12], spread=0.2)
    for paired in paired_of(sessions([24, 24])), paired_of(np.array([scores[0], scores[0] + 0.25])):
        assert (paired.estimate, paired.allowance) == (paired.by_unit, (0, 0))


def test_a_group_weighs_as_one_case():
    scores = sessions([24, 16, 10])
    copies = np.r_[np.arange(24), 20, 20, 23]
    once, grouped = paired_of(scores).estimate, paired_of(scores[:, copies], groups=copies).estimate
    assert (grouped.mean, grouped.se) == pytest.approx((once.mean, once.se))
    twice = np.r_[np.arange(24), np.arange(24)]
    assert paired_of(scores[:, twice], groups=twice).estimate.mean == pytest.approx(
        paired_of(scores[:, twice]).estimate.mean
    )


def test_repeats_weigh_as_one_case():
    scores = sessions([24, 16, 10])
    twice = np.repeat(scores[:, :, None], 2, axis=2)
    twice[:, :20, 1] = np.nan
    skipped = np.where(np.isnan(twice[0, :, :, 0]), "skipped", "")
    once = paired_of(scores).estimate
    repeated = paired_of(twice, end_reasons=dict.fromkeys("ab", skipped)).estimate
    assert (repeated.mean, repeated.se) == pytest.approx((once.mean, once.se))


def test_many_units_are_dealt_into_groups_by_lot():
    """In a suite whose cases alternate, dealing them in turn would make each group one-sided."""
    scores = np.array([np.zeros(400), np.resize([0.0, 4], 400)])
    ones = np.ones(400, int)
    found = Attrition.fit(scores, ones, ones / 1, np.arange(400), (0, 4)).mean_over(slice(None))
    assert (len(found.replicates), found.se) == (200, pytest.approx(0.1, rel=0.1))


def test_the_lot_is_the_same_in_every_report():
    ones = np.ones(9, int)
    scores = np.array([np.zeros(9), np.arange(9) / 2])
    found = Attrition.fit(scores, ones, ones / 1, np.arange(9), (0, 4), groups=3)
    assert found.group.tolist() == (np.random.default_rng(0).permutation(9) % 3).tolist()


@pytest.mark.parametrize("arms", [(0, 0), (0, 1), (1, 0), (1, 1)])
def test_arms_that_never_vary_or_vary_as_one_are_corrected(arms):
    """The first turn is 2, or one varying score, in each arm."""
    reaching = [24, 12]
    scores = sessions(reaching, spread=0.5)
    scores[:, :, 0] = 2 + np.outer(arms, scores[1, :, 0] - 2)
    assert paired_of(scores).means == pytest.approx(by_hand(scores, reaching), abs=1e-5)


def test_the_correction_does_not_depend_on_how_small_the_differences_are():
    scores = sessions([24, 16, 10], spread=0.3)
    small = paired_of(2 + (scores - 2) / 100).estimate
    assert 100 * small.mean == pytest.approx(paired_of(scores).estimate.mean, abs=1e-5)


def test_a_turn_that_one_unit_reached_keeps_its_plain_error():
    found = paired_of(sessions([24, 12, 1])).by_turn()[2].estimate
    assert found.se is None
    assert np.isfinite(found.mean)


@pytest.mark.parametrize("widening", [1, 1.5])
def test_another_estimate_moves_with_the_delta_and_takes_on_its_doubt(widening):
    paired = replace(paired_of(sessions([24, 16, 10], seed=6)), widening=widening)
    corrected, plain = paired.estimate, paired.by_unit
    moved = paired.corrected_alike(Estimate(plain.mean + 1, plain.se, 24))
    assert corrected.se > plain.se
    assert moved.interval() == pytest.approx(np.add(corrected.interval(), 1))
    exact = paired.corrected_alike(Estimate(0, 0, 24))
    assert exact.se == pytest.approx(np.sqrt(corrected.se**2 - plain.se**2))


def test_one_unit_has_no_error_to_correct():
    paired = paired_of(sessions([24, 16, 10]), groups=[0] * 24)
    assert paired.corrected_alike(paired.by_unit).interval() is None
    scores = sessions([24, 16, 10])
    scores[0, -1, 1] = 2
    assert paired_of(scores, groups=[0] * 24).final_turns().estimate.interval() is None
    assert paired.unit_contributions() == pytest.approx(paired.unit_deltas)


def test_units_with_equal_means_still_take_on_the_corrections_doubt():
    paired = paired_of(equal_unit_means())
    assert (paired.by_unit.se, paired.estimate.se > 0) == (0, True)
    assert paired.corrected_alike(paired.by_unit).se == pytest.approx(paired.estimate.se)


def test_two_units_have_contributions_too():
    paired = paired_of(sessions([24, 16, 10]), groups=np.arange(24) % 2)
    assert paired.unit_contributions().mean() == pytest.approx(paired.estimate.mean)


def test_final_turns_of_one_length_have_their_plain_interval():
    scores = sessions([24, 24, 24])
    scores[0, :, 2] = np.nan
    final = paired_of(scores).final_turns()
    assert final.estimate == final.by_unit


def test_final_turns_keep_an_interval_where_one_unit_reached_the_last():
    scores = sessions([24, 12, 1])
    scores[0, -1, 1] = 2
    assert np.isfinite(paired_of(scores).final_turns().estimate.interval()).all()


def test_another_estimate_never_gains_precision_and_is_always_widened():
    steadier = paired_of(sessions([24, 16, 10], seed=1))
    assert steadier.estimate.se < steadier.by_unit.se
    assert steadier.corrected_alike(Estimate(0, 0.1, 24)).se == pytest.approx(0.1)
    even = replace(paired_of(sessions([24, 24])), widening=1.5)
    assert even.corrected_alike(Estimate(0, 0.1, 24)) == widened(Estimate(0, 0.1, 24), 1.5)


def test_a_rate_keeps_its_score_interval_with_each_unit_weighed_by_its_turns():
    scores = sessions([24, 16, 10], seed=11)
    passed = np.where(np.isnan(scores), np.nan, scores > 2)
    results = make_results({"a": {"adherence": passed[0]}, "b": {"adherence": passed[1]}})
    paired = pair(Grid(results), "a", "b", "adherence")
    differences = passed[1] - passed[0]
    plain = rate_difference(np.nanmean(differences, axis=1), np.isfinite(differences).sum(axis=1))
    low, high = plain.moved_to(paired.estimate.mean, paired.estimate.se).interval()
    below, above = paired.allowance
    assert paired.estimate.interval() == pytest.approx((low - below, high + above))


def test_a_units_contribution_is_its_pseudo_value():
    reaching = [24, 16, 10]
    scores = sessions(reaching)
    without = np.ravel([np.diff(by_hand(np.delete(scores, u, 1), reaching)) for u in range(24)])
    expected = np.diff(by_hand(scores, reaching)) + 23 * (without.mean() - without)
    assert paired_of(scores).unit_contributions() == pytest.approx(expected, abs=1e-4)
    even = paired_of(sessions([24, 24]))
    assert even.unit_contributions() == pytest.approx(even.unit_deltas)


@pytest.mark.parametrize(("seed", "widening"), [(11, 1), (11, 1.5), (6, 1)])
@pytest.mark.parametrize("sign", [1, -1])
def test_final_turns_cover_the_corrected_means_where_users_chose_to_end(sign, seed, widening):
    reaching = [24, 16, 10]
    scores = sessions(reaching, seed)[::sign]

    def at_the_ends(scores):
        ends = np.bincount(np.isfinite(scores[0]).sum(axis=1) - 1)
        means, gaps = corrected_means(scores, reaching)
        return np.diff(np.average(means, axis=0, weights=ends))[0], np.average(gaps, 0, ends)

    scripted = replace(paired_of(scores), widening=widening).final_turns()
    assert scripted.estimate == scripted.by_unit
    longer = scores.copy()
    longer[0, -1, 1] = 2  # one arm goes on alone
    final = replace(paired_of(longer), widening=widening).final_turns()
    assert final.estimate.mean == scripted.estimate.mean

    delta, gap = at_the_ends(scores)
    se = np.sqrt(23 * np.var([at_the_ends(np.delete(scores, u, 1))[0] for u in range(24)]))
    below, above = allowance_of(scores, delta, [final.by_unit.mean], gap)
    reach = half_width(se, widening)
    low, high = final.by_unit.interval()
    expected = min(low, delta - reach - below), max(high, delta + reach + above)
    assert final.estimate.interval() == pytest.approx(expected, abs=1e-4)
    assert expected != (low, high)


def fitted(scores, scale=(0, 4)):
    """The correction for scores of (arms, pairs, turns), each pair being a unit."""
    played = np.isfinite(scores[0])
    pairs = len(played)
    return Attrition.fit(
        scores[:, played], played.sum(axis=1), np.ones(pairs), np.arange(pairs), scale
    )


def test_a_score_is_at_an_end_within_a_twentieth_of_the_scale():
    scores = np.array([[10.5, 11, 20, 29, 29.5]] * 2)[:, :, None]
    assert fitted(scores, scale=(10, 30)).at_the_ends == 2 / 5


@pytest.mark.parametrize(("spread", "kept"), [(1, 1 / (1 + 1e-7)), (1e-6, 1 / 2)])
def test_the_ridge_costs_a_slope_little_unless_the_spread_is_as_small_as_rounding(spread, kept):
    """Scores repeat exactly, so the slope is 1. The pairs that end lie a little above the rest."""
    first_turn = spread * np.r_[np.resize([-1, 1], 1000), 0.01]
    scores = np.zeros((2, 1001, 2))
    scores[1] = first_turn[:, None]
    scores[:, -1, 1] = np.nan
    found = fitted(scores, scale=(-4, 4))
    assert found.shifts[1, 1, 0] / found.gaps[1, 1] == pytest.approx(
        kept, rel=1e-7 / 2 / spread**0.5
    )
