"""How well two sets of ratings agree, when the ratings of one cluster are not independent."""

from typing import NamedTuple

import numpy as np

from harness.stats.distributions import Floats, Ints
from harness.stats.rates import estimated_wilson


class Ratings(NamedTuple):
    """Two ratings of each item, as places on a scale of `points`, counted from 0."""

    first: Ints
    second: Ints
    clusters: Ints
    points: int


def confusion(ratings: Ratings) -> Ints:
    """A row for each first rating, and a column for each second."""
    points = ratings.points
    cells = np.bincount(ratings.first * points + ratings.second, minlength=points**2)
    return cells.reshape(points, points)


def cohen_kappa(
    ratings: Ratings, *, quadratic: bool = False
) -> tuple[float | None, tuple[float, float] | None]:
    """With a 95% interval from a jackknife over clusters. None where chance alone would agree.

    The interval is Wilson's on the effective sample size, so perfect agreement has width too.
    """
    first, second, _, points = ratings
    gaps = np.subtract.outer(np.arange(points), np.arange(points))
    costs = (gaps**2 if quadratic else gaps != 0).astype(float)
    clusters = np.unique(ratings.clusters, return_inverse=True)[1]
    count = int(clusters.max()) + 1

    def whole_then_without_each(sums: np.ndarray) -> Floats:
        total = sums.sum(axis=0, keepdims=True)
        return np.concatenate([total, total - sums]).astype(float)

    def tally(side: Ints) -> Floats:
        counts = np.bincount(clusters * points + side, minlength=count * points)
        return whole_then_without_each(counts.reshape(count, points))

    rows, columns = tally(first), tally(second)
    seen = whole_then_without_each(np.bincount(clusters, costs[first, second])) * rows.sum(axis=1)
    by_chance = ((rows @ costs) * columns).sum(axis=1)
    if not by_chance[0]:
        return None, None
    # Where one cluster holds all the variety, nothing beyond chance is shown without it.
    kappas = 1 - np.divide(seen, by_chance, out=np.ones_like(seen), where=by_chance > 0)
    kappa = float(kappas[0])
    if count < 2:
        return kappa, None
    rate, variance = (1 + kappa) / 2, kappas[1:].var() * (count - 1) / 4
    size = rate * (1 - rate) / variance if variance > 1e-18 and 0 < rate < 1 else count
    low, high = estimated_wilson(rate, size, count - 1)
    return kappa, (2 * low - 1, 2 * high - 1)


def rank_correlation(first: Floats, second: Floats) -> float | None:
    """Spearman's. None where either side never varies."""
    if np.ptp(first) == 0 or np.ptp(second) == 0:
        return None
    return float(np.corrcoef(_ranks(first), _ranks(second))[0, 1])


def _ranks(values: Floats) -> Floats:
    _, places, ties = np.unique(values, return_inverse=True, return_counts=True)
    ranks: Floats = (np.cumsum(ties) - ties / 2)[places]
    return ranks
