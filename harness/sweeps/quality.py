"""How well some cases at some depth tell the arms apart, and agree with online results.

Each unit is reduced to a few sums, its moments. One matrix product then gives the deltas for many
weightings of the units at once: a half of them, a random sample or a bootstrap draw.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from harness.core.instrument import Metric
from harness.online.decisions import Tally, fit_scale, h90, mean_absolute_error
from harness.online.history import History
from harness.stats.distributions import Floats, Ints, normal_critical, t_critical
from harness.sweeps.result import Quality

Weights = NDArray[np.floating[Any] | np.bool_]
"""(weightings, units)"""

Moments = NDArray[np.floating[Any]]
"""(units, contrasts, MOMENTS), and zero where a unit has no pair."""

MOMENTS = 8
_LEAST_SPREAD = 0.01  # of the scale, so that identical deltas give a large z and not an endless one
_FEWEST_FOR_A_FIT = 3
_RANDOM_SAMPLES = 20


class Signals(NamedTuple):
    """Deltas and their z scores, each of the shape (weightings, contrasts)."""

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
    """Compute deltas and z. As in a verdict, z is the smaller of those over units and turns."""
    units, contrasts, _ = moments.shape
    totals = weights[:, :units].astype(moments.dtype, copy=False) @ moments.reshape(units, -1)
    n, total, squares, turns, turn_total, turn_squares, products, size_squares = np.moveaxis(
        totals.astype(float).reshape(-1, contrasts, MOMENTS), 2, 0
    )
    enough = n > 1
    n, turns = np.maximum(n, 1), np.maximum(turns, 1)
    mean, pooled = total / n, turn_total / turns

    def z_of(delta: Floats, scatter: Floats) -> Floats:
        variance = np.maximum(scatter / np.maximum(n - 1, 1), _LEAST_SPREAD**2)
        return np.asarray(delta / np.sqrt(variance / n))

    first = z_of(mean, squares - n * mean**2)
    residuals = turn_squares - 2 * pooled * products + pooled**2 * size_squares
    second = z_of(pooled, residuals * (n / turns) ** 2)
    agreed = np.sign(first) * np.minimum(np.abs(first), np.abs(second)) * (first * second > 0)
    critical = [t_critical(max(round(each) - 1, 1)) for each in n.mean(axis=0)]
    return Signals(mean, agreed * enough * normal_critical() / np.array(critical))


def halves(units: int) -> NDArray[np.bool_]:
    """Flag one of each two neighbours by lot, so that the first K units are halved for any K."""
    first = np.random.default_rng(0).random((units + 1) // 2) < 0.5
    return np.stack([first, ~first], axis=1).ravel()[:units]


def random_samples(pool: NDArray[np.bool_], size: int, count: int) -> Weights:
    """So many samples of one size, without replacement, from the units that `pool` flags."""
    rng = np.random.default_rng(0)
    members = np.flatnonzero(pool)
    weights = np.zeros((count, len(pool)), np.float32)
    for row in weights:
        row[rng.choice(members, size, replace=False, shuffle=False)] = 1
    return weights


def quality_of(
    moments: Moments, draws: Weights, metric: Metric, history: History | None
) -> Quality:
    """Measure the quality of all the units in `moments`. `draws` are the bootstrap's."""
    whole = np.ones((1, len(moments)))
    order = np.sign(signals(moments, whole).delta)
    # Arms that tie are in either order half of the time.
    stability = (1 + order * np.sign(signals(moments, draws).delta)).mean() / 2
    quality = _mean_quality(moments, whole, metric, history)
    return quality.model_copy(update={"rank_stability": float(stability)})


def random_quality(pool: Moments, size: int, metric: Metric, history: History | None) -> Quality:
    """Measure the mean quality of random samples of `size` units."""
    samples = random_samples(np.ones(len(pool), bool), size, _RANDOM_SAMPLES)
    return _mean_quality(pool, samples, metric, history)


def _mean_quality(
    moments: Moments, samples: Weights, metric: Metric, history: History | None
) -> Quality:
    found = signals(moments, samples)
    fields: dict[str, float] = {"separation": np.abs(found.z).mean()}
    if history is not None:
        deltas = found.delta * (metric.high - metric.low)
        agreements = [_agreement(*each, history) for each in zip(deltas, found.calls, strict=True)]
        for name in {name for each in agreements for name in each}:
            fields[name] = float(np.mean([each[name] for each in agreements if name in each]))
    return Quality(**fields)


def _agreement(deltas: Floats, calls: Ints, history: History) -> dict[str, float]:
    online = history.online
    figures = {"f1": Tally.of(calls, online.signs).f1}
    if len(deltas) >= _FEWEST_FOR_A_FIT:
        scale = max(fit_scale(deltas, online), 0)  # a cell that points the wrong way fits nothing
        mae = mean_absolute_error(scale * deltas, online)
        figures |= {"scale": scale, "h90": h90(scale * deltas, online), "mae": mae}
        if np.ptp(deltas) and np.ptp(online.delta):
            figures["pearson_r"] = np.corrcoef(deltas, online.delta)[0, 1]
    tails = [each for each in history.tail_matches(deltas) if each]
    if places := sum(2 * each.places for each in tails):
        figures["tail_precision"] = sum(each.top + each.bottom for each in tails) / places
    return figures
