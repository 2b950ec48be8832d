"""How well scores tell two labels apart, when the rows of one cluster are not independent."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from harness.core.frozen import Interval
from harness.scoring.engagement.card import Bin
from harness.stats.distributions import Floats
from harness.stats.rates import estimated_wilson

_FEWEST_CLUSTERS = 5


class Sample(NamedTuple):
    """Labels with their scores and clusters. Both labels must occur."""

    labels: NDArray[np.bool_]
    scores: Floats
    clusters: NDArray[np.intp]


def roc_auc(sample: Sample) -> tuple[float, Interval | None]:
    """Compute ROC-AUC, with a 95% interval from Obuchowski's variance (DeLong's, by cluster)."""
    labels, scores, clusters = sample
    positive, negative = scores[labels], scores[~labels]
    wins, losses = _share_below(negative, positive), 1 - _share_below(positive, negative)
    auc = float(wins.mean())
    influence = np.empty(len(labels))
    influence[labels], influence[~labels] = (wins - auc) / len(wins), (losses - auc) / len(losses)
    sums = np.bincount(np.unique(clusters, return_inverse=True)[1], influence)
    # A label that few clusters have varies as little as those few show.
    fewest = min(len(np.unique(clusters[side])) for side in (labels, ~labels))
    if fewest < _FEWEST_CLUSTERS:
        return auc, None
    variance = (sums**2).sum() * len(sums) / (len(sums) - 1)
    # No more is credited than independent rows would give to a score that is noise.
    independent = 3 * len(positive) * len(negative) / (len(labels) + 1)
    size = auc * (1 - auc) / variance if variance > 1e-18 else len(sums)
    return auc, estimated_wilson(auc, min(size, independent), fewest - 1)


def _share_below(others: Floats, scores: Floats) -> Floats:
    ordered = np.sort(others)
    below, up_to = (np.searchsorted(ordered, scores, side) for side in ("left", "right"))
    return (below + up_to) / (2 * len(ordered))


def pr_auc(sample: Sample) -> tuple[float, Interval | None]:
    """Average precision, with a 95% interval from a jackknife over groups of whole clusters."""
    order = np.argsort(-sample.scores, kind="stable")
    labels, scores = sample.labels[order], sample.scores[order]
    thresholds = np.append(np.flatnonzero(np.diff(scores)), len(scores) - 1)

    def precision(kept: NDArray[np.bool_]) -> float:
        hits, calls = np.cumsum(labels & kept)[thresholds], np.cumsum(kept)[thresholds]
        return float(np.diff(hits, prepend=0) @ (hits / np.maximum(calls, 1)) / hits[-1])

    whole = min(1.0, precision(np.ones_like(labels)))
    clusters = np.unique(sample.clusters[order], return_inverse=True)[1]
    groups = np.random.default_rng(0).permutation(clusters.max() + 1)[clusters] % 100
    count, positive_groups = groups.max() + 1, len(np.unique(groups[labels]))
    if positive_groups < _FEWEST_CLUSTERS:
        return whole, None
    variance = np.var([precision(groups != group) for group in range(count)]) * (count - 1)
    size = whole * (1 - whole) / variance if variance > 1e-18 else positive_groups
    return whole, estimated_wilson(whole, size, positive_groups - 1)


def calibration(sample: Sample, bins: int = 10) -> list[Bin]:
    """Group the scores into bins of equal width, and leave out the empty ones."""
    places = np.minimum((sample.scores * bins).astype(int), bins - 1)
    found = []
    for place in np.unique(places):
        inside = places == place
        found.append(
            Bin(
                low=place / bins,
                high=(place + 1) / bins,
                n=inside.sum(),
                mean_score=sample.scores[inside].mean(),
                positive_rate=sample.labels[inside].mean(),
            )
        )
    return found


def calibration_error(bins: Sequence[Bin]) -> float:
    gaps = [abs(each.mean_score - each.positive_rate) for each in bins]
    return float(np.average(gaps, weights=[each.n for each in bins]))
