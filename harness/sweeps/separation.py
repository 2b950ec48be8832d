"""How far apart arms lie on many weightings of the units at once, as one matrix product.

A weighting may be a half of the units, a random sample or a bootstrap draw.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from harness.stats.distributions import Floats, Ints, normal_critical, t_critical

Weights = NDArray[np.floating[Any] | np.bool_]
"""(weightings, units)"""

Moments = NDArray[np.floating[Any]]
"""(units, contrasts, MOMENTS), and zero where a unit has no pair."""

MOMENTS = 8
_LEAST_SPREAD = 0.01  # of the scale, so that identical deltas give a large z and not an endless one


class Signals(NamedTuple):
    """Each is (weightings, contrasts)."""

    delta: Floats
    z: Floats
    """The delta in standard errors, scaled so that the 95% t interval leaves out zero at 1.96."""

    @property
    def calls(self) -> Ints:
        calls: Ints = np.sign(self.z).astype(np.int64) * (np.abs(self.z) > normal_critical())
        return calls


def unit_moments(means: Floats, sums: Floats, sizes: Ints) -> Floats:
    """(units, MOMENTS), from each unit's mean delta, and the sum and number of its turns' deltas.

    Deltas are in shares of their scale.
    """
    by_unit = (np.ones_like(means), means, means**2)
    return np.stack([*by_unit, sizes, sums, sums**2, sums * sizes, sizes**2], axis=1)


def signals(moments: Moments, weights: Weights) -> Signals:
    """As for a verdict, the mean over units and that over turns must agree: z is the smaller."""
    units, contrasts, _ = moments.shape
    totals = weights[:, :units].astype(moments.dtype, copy=False) @ moments.reshape(units, -1)
    n, total, squares, turns, turn_total, turn_squares, products, size_squares = np.moveaxis(
        totals.astype(float).reshape(-1, contrasts, MOMENTS), 2, 0
    )
    enough, n, turns = n > 1, np.maximum(n, 1), np.maximum(turns, 1)
    mean, pooled = total / n, turn_total / turns

    def z_of(delta: Floats, scatter: Floats) -> Floats:
        z: Floats = delta / np.sqrt(
            np.maximum(scatter / np.maximum(n - 1, 1), _LEAST_SPREAD**2) / n
        )
        return z

    first = z_of(mean, squares - n * mean**2)
    residuals = turn_squares - 2 * pooled * products + pooled**2 * size_squares
    second = z_of(pooled, residuals * (n / turns) ** 2)
    agreed = np.sign(first) * np.minimum(np.abs(first), np.abs(second)) * (first * second > 0)
    critical = [t_critical(max(round(each) - 1, 1)) for each in n.mean(axis=0)]
    return Signals(mean, agreed * enough * normal_critical() / np.array(critical))


def halves(units: int) -> NDArray[np.bool_]:
    """One of each two neighbours, by lot, so that the first K units are halved for every K."""
    first = np.random.default_rng(0).random((units + 1) // 2) < 0.5
    return np.stack([first, ~first], axis=1).ravel()[:units]


def random_samples(pool: NDArray[np.bool_], size: int, count: int) -> Weights:
    """So many samples of one size, without replacement, from the units that `pool` flags."""
    rng, members = np.random.default_rng(0), np.flatnonzero(pool)
    weights = np.zeros((count, len(pool)), np.float32)
    for row in weights:
        row[rng.choice(members, size, replace=False, shuffle=False)] = 1
    return weights
