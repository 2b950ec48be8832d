"""How well some cases at some depth tell the arms apart, and agree with online results."""

import numpy as np

from harness.core.instrument import Metric
from harness.online.decisions import Tally, fit_scale, h90
from harness.online.history import History
from harness.online.tails import tail_matches
from harness.stats.distributions import Floats, Ints
from harness.sweeps.result import Quality
from harness.sweeps.separation import Moments, Weights, random_samples, signals

_FEWEST_FOR_A_FIT = 3
_SAMPLES = 20


def quality_of(
    moments: Moments, draws: Weights, metric: Metric, history: History | None
) -> Quality:
    """That of all the units in `moments`. `draws` are the bootstrap's."""
    whole = np.ones((1, len(moments)))
    order = np.sign(signals(moments, whole).delta)
    # Arms that tie are in either order half of the time.
    stability = (1 + order * np.sign(signals(moments, draws).delta)).mean() / 2
    quality = _mean_quality(moments, whole, metric, history)
    return quality.model_copy(update={"rank_stability": float(stability)})


def random_quality(pool: Moments, size: int, metric: Metric, history: History | None) -> Quality:
    """The mean of random samples of so many units."""
    samples = random_samples(np.ones(len(pool), bool), size, _SAMPLES)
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
        misses = np.abs(scale * deltas - online.delta)
        figures |= {"scale": scale, "h90": h90(scale * deltas, online), "mae": misses.mean()}
        if np.ptp(deltas) and np.ptp(online.delta):
            figures["pearson_r"] = np.corrcoef(deltas, online.delta)[0, 1]
    control, treatment = (history.rows[name].to_numpy() for name in ("control", "treatment"))
    tails = [
        tail
        for rows in (history.experiment == each for each in range(len(history.experiments)))
        if (tail := tail_matches(control[rows], treatment[rows], deltas[rows], online.take(rows)))
    ]
    if places := sum(2 * each.places for each in tails):
        figures["tail_precision"] = sum(each.top + each.bottom for each in tails) / places
    return figures
