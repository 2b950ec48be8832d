"""Paired means that are corrected for the pairs of sessions which ended early.

The pairs that reach a late turn are not a random sample. If users leave after bad turns, an uneven
arm keeps only its good sessions, and seems to pull ahead. So at each turn, among the pairs that
reached it, both arms' scores are regressed on both arms' mean scores so far. The pairs that had
ended are given the predicted scores, which count as scores from then on.

The regressions are linear, so no prediction is ever made for a single pair. A turn's mean over all
pairs is its mean over those that reached it, plus the slopes times how far their earlier means lie
from everybody's. That takes only a few sums for each turn. Kept by group of units, the same sums
give every replicate of a jackknife at once.
"""

from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple, Self

import numpy as np

from harness.stats.distributions import Floats, Ints

JACKKNIFE_GROUPS = 200
FEWEST_PAIRS = 10
"""A turn with fewer has no regression of its own, and uses the last slopes that were fitted."""

_MISSING = 0.25  # of the correction; scripts/bench_verdicts.py shows what that leaves
_NEAR_AN_END = 0.05  # of the scale


class Jackknifed(NamedTuple):
    """Two arms' means, and their difference with each group of units left out."""

    baseline: float
    delta: float
    replicates: Floats
    selection: float
    """How far these pairs' earlier scores lie from everybody's, added over the two arms."""

    @property
    def se(self) -> float:
        """NaN where one group holds all the data."""
        return float(np.sqrt(self.replicates.var() * (len(self.replicates) - 1)))


@dataclass(frozen=True)
class Attrition:
    """The correction for one pair of arms. A row is a turn that both of them reached.

    Arrays with an axis of samples have the whole data first, and then each jackknife replicate.
    """

    scores: Floats
    """(arms, rows)"""
    weights: Floats
    group: Ints
    step: Ints
    """Each row's place in its session. The late places that few pairs reach are one step."""
    observed: Floats
    """(arms, steps, samples): the means of the pairs that reached each step."""
    shifts: Floats
    """(arms, steps, samples): what the correction adds to those means."""
    gaps: Floats
    """(arms, steps): everybody's earlier mean, less that of the pairs that reached each step."""
    at_the_ends: float
    """The share of the scores that lie at an end of their scale: all of them, for a rate."""
    has_slopes: bool
    """Whether any turn after the first had the pairs for a regression."""

    @classmethod
    def fit(
        cls,
        scores: Floats,
        lengths: Ints,
        weights: Floats,
        units: Ints,
        scale: tuple[float, float],
        groups: int = JACKKNIFE_GROUPS,
    ) -> Self:
        """Fit the correction to `scores` of (arms, rows), whose sessions lie end to end.

        `lengths`, `weights` and `units` go by session, and units are numbered from 0 without gaps.
        """
        unit_count = int(units.max()) + 1
        groups = min(groups, unit_count)
        pairs_reaching = np.bincount(lengths)[::-1].cumsum()[::-1][1:]
        fitted = max(int(np.count_nonzero(pairs_reaching >= FEWEST_PAIRS)), 1)

        first_row = np.repeat(np.cumsum(lengths) - lengths, lengths)
        step = np.minimum(np.arange(len(first_row)) - first_row, fitted)
        group = np.repeat(_dealt(unit_count, groups)[units], lengths)
        weights = np.repeat(weights, lengths)

        centre = scores.mean()  # keeps running sums and sums of squares accurate
        centred = scores - centre
        running = np.cumsum(centred, axis=1) - centred
        earlier = running.take(first_row + step, axis=1) - running.take(first_row, axis=1)
        earlier /= np.maximum(step, 1)

        steps = min(fitted + 1, len(pairs_reaching))
        moments = _moments(earlier, centred, weights, step * groups + group, steps, groups)
        limits = scale[0] - centre, scale[1] - centre
        shifts, gaps = _shifts(moments, pairs_reaching[:fitted], limits)
        from_an_end = np.minimum(scores - scale[0], scale[1] - scores)
        at_the_ends = float(np.mean(from_an_end < _NEAR_AN_END * np.ptp(scale)))
        observed = moments.scores + centre
        return cls(scores, weights, group, step, observed, shifts, gaps, at_the_ends, fitted > 1)

    def mean_over(self, rows: Ints | slice) -> Jackknifed:
        """The corrected means of these rows: of all of them, or of those of one turn."""
        return self._mean(rows, self.scores[:, rows], self.shifts)

    def mean_at_the_steps_of(self, rows: Ints) -> Jackknifed:
        """The steps' corrected means, each weighted by its share of these rows.

        This is for rows that were chosen by what happened in them, such as each session's last.
        """
        return self._mean(rows, np.zeros((2, len(rows))), self.observed + self.shifts)

    def bias_left(self, found: Jackknifed, *plain_means: float) -> tuple[float, float]:
        """How far below and above a corrected delta the truth may still lie.

        Users react to more than the judge sees, so a part of the correction is always missing. A
        score at an end of its scale, such as a pass, hides how near to leaving the user was, and
        then the bias may be as large as the selection itself. The first turn shows its direction,
        since nobody has left before it. The same holds where too few pairs left nothing to fit.
        """
        either_way = _MISSING * max(abs(found.delta - each) for each in plain_means)
        most = found.selection * (self.at_the_ends**2 if self.has_slopes else 1)
        first_turn = float(self.observed[1, 0, 0] - self.observed[0, 0, 0])
        towards = min(max(first_turn - found.delta, -most), most)
        return max(either_way, -towards), max(either_way, towards)

    def _mean(self, rows: Ints | slice, values: Floats, added: Floats) -> Jackknifed:
        """The weighted mean of the rows' `values`, each with what is `added` at its step."""
        weights, group, step = self.weights[rows], self.group[rows], self.step[rows]
        groups = added.shape[2] - 1
        first, steps = step.min(), np.ptp(step) + 1
        by_cell = np.bincount((step - first) * groups + group, weights, steps * groups)
        by_step = _whole_then_without_each(by_cell.reshape(steps, groups))
        sums = np.array([np.bincount(group, weights * each, groups) for each in values])
        totals = _whole_then_without_each(sums)
        totals += (added[:, first : first + steps] * by_step).sum(axis=1)
        sizes = by_step.sum(axis=0)
        baseline, candidate = totals / np.where(sizes > 0, sizes, np.nan)
        deltas = candidate - baseline
        gaps = self.gaps[:, first : first + steps] @ by_step[:, 0] / sizes[0]
        return Jackknifed(float(baseline[0]), float(deltas[0]), deltas[1:], np.abs(gaps).sum())


@lru_cache(maxsize=64)
def _dealt(units: int, groups: int) -> Ints:
    """Each unit's group. They are dealt by lot, since a suite's order often has a pattern."""
    if units == groups:
        return np.arange(units)
    return np.random.default_rng(0).permutation(units) % groups


def _whole_then_without_each(sums: np.ndarray) -> Floats:
    """From sums by group, on the last axis, the sums of each sample."""
    total = sums.sum(axis=-1, keepdims=True)
    return np.concatenate([total, total - sums], axis=-1)


class _Moments(NamedTuple):
    """Among the pairs that reached a step. Every array ends in (steps, samples)."""

    earlier: Floats
    """By arm, the mean of the pairs' earlier means."""
    scores: Floats
    spread: Floats
    """(arms, arms): the covariances of the earlier means."""
    links: Floats
    """(arms, arms): the covariance of the first one's earlier mean with the second one's score."""


def _moments(
    earlier: Floats, scores: Floats, weights: Floats, cell: Ints, steps: int, groups: int
) -> _Moments:
    def sums(values: Floats) -> Floats:
        by_cell = np.bincount(cell, values, steps * groups).reshape(steps, groups)
        return _whole_then_without_each(by_cell)

    sizes = sums(weights)
    sizes[sizes == 0] = np.inf  # a replicate that has no pair at a step gets means of zero
    weighted = earlier * weights
    x = np.array([sums(each) for each in weighted]) / sizes
    y = np.array([sums(each * weights) for each in scores]) / sizes
    xx = np.array([[sums(one * other) for other in earlier] for one in weighted]) / sizes
    xy = np.array([[sums(one * other) for other in scores] for one in weighted]) / sizes
    return _Moments(x, y, xx - x[:, None] * x, xy - x[:, None] * y)


def _shifts(moments: _Moments, pairs: Ints, limits: tuple[float, float]) -> tuple[Floats, Floats]:
    """The `shifts` and `gaps` of `Attrition`. `pairs` counts those at each step that is fitted."""
    shifts, gaps = np.zeros((2, *moments.scores.shape))
    slopes = np.zeros_like(moments.links[:, :, 0])
    total_so_far = moments.scores[:, 0].copy()
    for step in range(1, shifts.shape[1]):
        gap = gaps[:, step] = total_so_far / step - moments.earlier[:, step]
        if step < len(pairs):
            # A ridge along the gap, worth one pair, stops a wild extrapolation from pairs that
            # are all alike to ended ones that were nothing like them.
            spread = moments.spread[:, :, step] + gap[:, None] * gap / pairs[step]
            slopes = _solve(spread, moments.links[:, :, step])
        observed = moments.scores[:, step]
        shift = (gap[:, None] * slopes).sum(axis=0)
        corrected = np.clip(observed + shift, *limits)
        shifts[:, step] = corrected - observed
        total_so_far += corrected
    return shifts, gaps[:, :, 0]


def _solve(spread: Floats, links: Floats) -> Floats:
    """Solve each sample's two equations. Arms that never vary, or vary as one, are allowed."""
    ridge = 1e-7 * np.trace(spread) + 1e-12
    by_sample = np.moveaxis(spread, -1, 0) + np.multiply.outer(ridge, np.eye(2))
    return np.moveaxis(np.linalg.solve(by_sample, np.moveaxis(links, -1, 0)), 0, -1)
