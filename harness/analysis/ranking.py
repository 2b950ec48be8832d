"""Arms in order, by the scores that fit all their paired deltas best in least squares."""

from collections.abc import Sequence

import numpy as np

from harness.analysis.result import GAINS, LOSSES, Contrast, Ranked
from harness.core.instrument import Metric


def rankings(contrasts: Sequence[Contrast], metrics: Sequence[Metric]) -> dict[str, list[Ranked]]:
    ranked = {m.name: _rank([c for c in contrasts if c.metric == m.name]) for m in metrics}
    return {metric: arms for metric, arms in ranked.items() if arms}


def _rank(contrasts: Sequence[Contrast]) -> list[Ranked]:
    """The arms on one metric. Empty under three arms, or if no chain of contrasts joins them."""
    arms = list(dict.fromkeys(arm for c in contrasts for arm in (c.baseline, c.candidate)))
    if len(arms) < 3:
        return []
    design = np.zeros((len(contrasts), len(arms)))
    beats: dict[str, list[str]] = {arm: [] for arm in arms}
    for row, each in zip(design, contrasts, strict=True):
        row[[arms.index(each.baseline), arms.index(each.candidate)]] = -1, 1
        if each.verdict in GAINS:
            beats[each.candidate].append(each.baseline)
        elif each.verdict in LOSSES:
            beats[each.baseline].append(each.candidate)
    # Of all the best fits, the shortest is the one with a mean of zero.
    scores, _, rank, _ = np.linalg.lstsq(design, [each.delta for each in contrasts])
    if rank < len(arms) - 1:
        return []
    ordered = sorted(zip(arms, scores.tolist(), strict=True), key=lambda arm: -round(arm[1], 12))
    return [
        Ranked(
            arm=arm,
            rank=place,
            score=score,
            beats=beats[arm],
            rank_range=(1 + sum(arm in b for b in beats.values()), len(arms) - len(beats[arm])),
        )
        for place, (arm, score) in enumerate(ordered, 1)
    ]
