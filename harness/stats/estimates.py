"""Means of independent units, with their intervals, tests and power."""

import math
from dataclasses import dataclass, replace

import numpy as np

from harness.stats.distributions import (
    ALPHA,
    Floats,
    Ints,
    normal_critical,
    normal_tails,
    t_critical,
    t_tails,
)

FEWEST_UNITS = 5
"""A turn or slice with fewer is not tested, since a few whole scores often agree by chance."""

_POWER_80 = normal_critical(0.4)


@dataclass(frozen=True)
class Estimate:
    """A mean with a t interval. One unit has no standard error, no interval and a p of 1."""

    mean: float
    se: float | None
    n: int

    @property
    def variance(self) -> float:
        return (self.se or 0) ** 2

    def interval(self, alpha: float = ALPHA) -> tuple[float, float] | None:
        if self.se is None:
            return None
        half_width = t_critical(self.n - 1, alpha) * self.se
        return self.mean - half_width, self.mean + half_width

    def p_value(self, null: float = 0) -> float:
        """The two-sided p, which is under `alpha` just when `interval(alpha)` leaves out `null`."""
        if self.se is None or math.isclose(self.mean, null, abs_tol=1e-12):
            return 1.0
        return t_tails(self.n - 1, (self.mean - null) / self.se) if self.se else 0.0

    def detectable(self, threshold: float = 0, alpha: float = ALPHA) -> float:
        """The true effect that is significant and above `threshold` four times in five."""
        se = self.se or 0
        return max(t_critical(self.n - 1, alpha) * se, threshold) + _POWER_80 * se

    def units_needed(self, effect: float, floor: float = 0, alpha: float = ALPHA) -> float:
        """The units for 80% power at `effect`. A noise floor shrinks with them, like the error."""
        se = self.se or 0
        critical = normal_critical(alpha)
        if_normal = self.n * ((max(critical * se, floor) + _POWER_80 * se) / effect) ** 2
        return if_normal + critical**2 / 2  # Guenther's allowance for a t test

    def moved_to(self, mean: float, se: float) -> "Estimate":
        """The estimate of the same units after a correction. An `se` of NaN keeps the old one."""
        return replace(self, mean=mean, se=self.se if self.se is None or math.isnan(se) else se)


@dataclass(frozen=True)
class RateEstimate(Estimate):
    """A paired difference of rates with Tango's score interval, which never has zero width."""

    losses: float
    """The share of pairs that got worse."""
    effective_n: float

    def _z(self, null: float) -> float:
        # The likeliest share of losses, given that the difference is `null`.
        linear = -self.mean - 2 * self.losses + (2 - self.mean) * null
        discriminant = max(linear**2 + 8 * self.losses * null * (1 - null), 0)
        losses = (math.sqrt(discriminant) - linear) / 4
        variance = max(2 * losses + null * (1 - null), 1e-300) / self.effective_n
        return (self.mean - null) / math.sqrt(variance)

    def interval(self, alpha: float = ALPHA) -> tuple[float, float] | None:
        if self.se is None:
            return None
        critical = normal_critical(alpha)

        def bound(outside: float) -> float:
            inside = self.mean
            while abs(outside - inside) > 1e-10:
                middle = (inside + outside) / 2
                if abs(self._z(middle)) > critical:
                    outside = middle
                else:
                    inside = middle
            return inside

        return bound(-1), bound(1)

    def p_value(self, null: float = 0) -> float:
        return 1.0 if self.se is None else normal_tails(self._z(min(max(null, -1), 1)))

    def moved_to(self, mean: float, se: float) -> Estimate:
        """As many pairs differ as before, and they are worth less if the error has grown."""
        mean = min(max(mean, -1), 1)
        differing = max(2 * self.losses + self.mean, abs(mean))
        growth = se / self.se if self.se and se > self.se else 1
        new_se = super().moved_to(mean, se).se
        return RateEstimate(
            mean, new_se, self.n, (differing - mean) / 2, self.effective_n / growth**2
        )

    # An effect needs at least as many discordant pairs as itself, even if the sample has none.

    def detectable(self, threshold: float = 0, alpha: float = ALPHA) -> float:
        all_one_way = (normal_critical(alpha) + _POWER_80) ** 2 / self.effective_n
        return min(max(super().detectable(threshold, alpha), all_one_way), 1)

    def units_needed(self, effect: float, floor: float = 0, alpha: float = ALPHA) -> float:
        all_one_way = (normal_critical(alpha) + _POWER_80) ** 2 / self.effective_n
        return max(super().units_needed(effect, floor, alpha), self.n * all_one_way / effect)


def with_allowance(
    estimate: Estimate, below: float, above: float, limit: float = math.inf
) -> Estimate:
    """The estimate with an interval that reaches so much further, for a bias that it may have.

    The interval stays within `limit` of zero.
    """
    if not (below or above):
        return estimate
    return _WithAllowance(estimate.mean, estimate.se, estimate.n, estimate, below, above, limit)


@dataclass(frozen=True)
class _WithAllowance(Estimate):
    unbiased: Estimate
    below: float
    above: float
    limit: float

    def interval(self, alpha: float = ALPHA) -> tuple[float, float] | None:
        bounds = self.unbiased.interval(alpha)
        if bounds is None:
            return None
        return max(bounds[0] - self.below, -self.limit), min(bounds[1] + self.above, self.limit)

    def p_value(self, null: float = 0) -> float:
        if null < self.mean:
            return self.unbiased.p_value(min(null + self.below, self.mean))
        return self.unbiased.p_value(max(null - self.above, self.mean))

    def detectable(self, threshold: float = 0, alpha: float = ALPHA) -> float:
        allowance = max(self.below, self.above)
        return self.unbiased.detectable(threshold - allowance, alpha) + allowance

    def units_needed(self, effect: float, floor: float = 0, alpha: float = ALPHA) -> float:
        """Most of an allowance is chance, which shrinks with the units as a floor does."""
        reach = normal_critical(alpha) * (self.se or 0) + max(self.below, self.above)
        return self.unbiased.units_needed(effect, max(floor, reach), alpha)


def mean_of(values: Floats, sizes: Ints | Floats | None = None) -> Estimate:
    """The mean of independent values. With `sizes`, the pooled mean of clusters of those sizes."""
    n = len(values)
    weights = _weights(n, sizes)
    mean = float(weights @ values)
    if n < 2:
        return Estimate(mean, None, n)
    if values.min() == values.max():
        return Estimate(float(values[0]), 0.0, n)
    return Estimate(mean, math.sqrt(np.sum((weights * (values - mean)) ** 2 / (1 - weights))), n)


def rate_difference(deltas: Floats, sizes: Ints | Floats | None = None) -> RateEstimate:
    """The paired difference of two rates, from each unit's delta of -1, 0 or 1.

    A unit that averages turns or repeats may lie between, and is worth more than one pair, by as
    much as its deltas are smaller than whole. One imagined unit that differs wholly keeps a few
    small deltas from claiming too much.
    """
    plain = mean_of(deltas, sizes)
    weights = _weights(plain.n, sizes)
    shares = weights * deltas
    imagined = weights @ weights
    effective_n = (np.abs(shares).sum() + imagined) / (shares @ shares + imagined**2)
    losses = -shares[shares < 0].sum()
    return RateEstimate(plain.mean, plain.se, plain.n, float(losses), float(effective_n))


def intercept(x: Floats, y: Floats) -> Estimate | None:
    """The mean of y where x is zero, by least squares with an HC3 error. None if x cannot say."""
    if not x.any():
        return mean_of(y)
    n = len(x)
    centred = x - x.mean()
    spread = centred @ centred
    if n < 3 or spread <= 1e-12 * (x @ x):
        return None
    weights = 1 / n - x.mean() * centred / spread
    residuals = y - y.mean() - centred * (centred @ y) / spread
    slack = 1 - 1 / n - centred**2 / spread
    # A lone unit that sets the slope fits exactly; its error is the others' spread.
    errors = np.where(slack > 1e-9, residuals / np.maximum(slack, 1e-9), residuals.std())
    return Estimate(float(weights @ y), math.sqrt(np.sum((weights * errors) ** 2)), n)


def _weights(n: int, sizes: Ints | Floats | None) -> Floats:
    return np.full(n, 1 / n) if sizes is None else sizes / sizes.sum()


def prediction_powered(
    predicted: Floats, labelled: Ints, truth: Floats, guessed: Floats
) -> tuple[Estimate, float]:
    """The PPI++ mean of what people would say of every unit, and the weight that the judge got.

    `predicted` is the judge's value for each unit. `labelled` is a random subset of those units,
    `truth` people's value for a random part of each, and `guessed` the judge's for the same part.
    """
    total, n = len(predicted), len(labelled)
    # The estimate is a sum over units. A labelled one adds truth / n - weight * judge_term.
    judge_term = guessed / n - predicted[labelled] / total
    unlabelled = (total - n) * predicted.var(ddof=1) / total**2
    spread = n * judge_term.var(ddof=1) + unlabelled
    weight = (
        float(np.clip(np.cov(truth, judge_term)[0, 1] / spread, 0, 1)) if spread > 1e-18 else 0.0
    )
    mean = truth.mean() + weight * (predicted.mean() - guessed.mean())
    # The weight is fitted to the labels, which costs a degree of freedom.
    variance = n * (truth / n - weight * judge_term).var(ddof=2 if weight else 1)
    return Estimate(float(mean), math.sqrt(variance + weight**2 * unlabelled), n), weight


def gap_between(first: Floats, second: Floats) -> Estimate:
    """The second mean less the first. Each has a value for every unit, or NaN for none.

    It is the paired estimate where both have all the units, and the unpaired where they share none.
    """
    counts = [int(np.isfinite(side).sum()) for side in (first, second)]
    mean = float(np.nanmean(second) - np.nanmean(first))
    n = min(counts)
    if n < 2:
        return Estimate(mean, None, n)
    shares = [
        np.nan_to_num(side - np.nanmean(side)) / math.sqrt(count * (count - 1))
        for side, count in zip((first, second), counts, strict=True)
    ]
    return Estimate(mean, float(np.linalg.norm(shares[1] - shares[0])), n)
