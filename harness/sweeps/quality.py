"""How well some cases at some depth tell the arms apart, and agree with online results.

Each unit is reduced to a few sums, its moments. One matrix product then gives the deltas for many
weightings of the units at once: a half of them, a random sample or a bootstrap draw.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from harness.analysis.pairs import Paired
from harness.core.instrument import Metric
from harness.online.decisions import Tally, fit_scale, h90, mean_absolute_error
from harness.online.history import History
from harness.stats.distributions import Floats, Ints, normal_critical, t_critical
from harness.sweeps.result import Quality

Weights = NDArray[np.floating[Any] | np.bool_]
"""(weightings, units)"""

Moments = NDArray[np.floating[Any]]
"""(units, contrasts, MOMENTS), and zero where a unit has no pair."""

MOMENTS = 5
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


def unit_moments(paired: Paired) -> Floats:
    """(units, MOMENTS), in shares of the metric's scale.

    They are 1, the unit's contribution to the delta, its square, and how much of a gain and of a
    loss the verdict would put down to early ends and unknown turns.
    """
    scale = paired.metric.high - paired.metric.low
    values = paired.unit_contributions() / scale
    delta, (below, above) = paired.estimate.mean, paired.allowance
    below += max(delta - paired.against_a_gain.estimate.mean, 0)
    above += max(paired.against_a_loss.estimate.mean - delta, 0)
    ones = np.ones_like(values)
    return np.stack([ones, values, values**2, ones * below / scale, ones * above / scale], axis=1)


def signals(moments: Moments, weights: Weights) -> Signals:
    """Compute deltas and z. As in a verdict, z counts only what bias cannot explain."""
    units, contrasts, _ = moments.shape
    totals = weights[:, :units].astype(moments.dtype, copy=False) @ moments.reshape(units, -1)
    n, total, squares, below, above = np.moveaxis(
        totals.astype(float).reshape(-1, contrasts, MOMENTS), 2, 0
    )
    enough = n > 1
    n = np.maximum(n, 1)
    mean = total / n
    variance = np.maximum((squares - n * mean**2) / np.maximum(n - 1, 1), _LEAST_SPREAD**2)
    z = (mean - np.clip(mean, -above / n, below / n)) / np.sqrt(variance / n)
    critical = [t_critical(max(round(each) - 1, 1)) for each in n.mean(axis=0)]
    return Signals(mean, z * enough * normal_critical() / np.array(critical))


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
