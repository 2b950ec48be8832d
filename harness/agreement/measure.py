"""A judge's scores against people's labels of the same turns.

The labels of one case are not independent, so kappa's interval leaves out one case at a time.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import polars as pl

from harness.agreement.labelling import ComparedSessions, TurnKey, scale_of
from harness.agreement.result import CriterionAgreement, Disagreement
from harness.analysis.human_labels import TURN_KEY
from harness.analysis.result import Kappas, Share
from harness.core.instrument import Metric
from harness.core.wording import plural
from harness.stats.distributions import Floats, Ints
from harness.stats.rates import estimated_wilson
from harness.store.results import SESSION_KEY

_WORST = 10
_MOST_RATERS_LISTED = 20


class Ratings(NamedTuple):
    """Two ratings of each item, as places on a scale of `points`, counted from 0."""

    first: Ints
    second: Ints
    clusters: Ints
    points: int


def agreement_on(
    sessions: ComparedSessions, labels: pl.DataFrame, metric: Metric
) -> CriterionAgreement | None:
    """Measure the agreement on one criterion, or give None if no labelled turn has a score."""
    results = sessions.compared.results
    scale = scale_of(metric)
    scores = results.scores.filter(metric=metric.name).select(*TURN_KEY, score="value")
    both = (
        labels.filter(metric=metric.name)
        .join(scores.drop_nulls(), TURN_KEY, maintain_order="left")
        .with_columns(judged=(pl.col("score") + 0.5).floor().cast(pl.Int64))
    )
    if both.is_empty():
        return None
    turns = both.group_by(TURN_KEY, maintain_order=True).agg(
        "rater", "label", score=pl.first("score"), mean=pl.mean("label")
    )
    table = confusion(_ratings(both, "judged", scale))
    raters = sorted(both.partition_by("rater"), key=len, reverse=True)[:_MOST_RATERS_LISTED]
    shared = both.join(both, TURN_KEY).filter(pl.col("rater") < pl.col("rater_right"))
    return CriterionAgreement(
        **dict(_kappas(both, "judged", scale)),
        metric=metric.name,
        sessions=both.n_unique(SESSION_KEY),
        run_id=results.manifest.id,
        exact=Share.of(int(table.trace()), both.height),
        rank_correlation=rank_correlation(turns["score"].to_numpy(), turns["mean"].to_numpy()),
        scale=list(scale),
        confusion=table.tolist(),
        raters={own["rater"][0]: _kappas(own, "judged", scale) for own in raters},
        between_raters=_kappas(shared, "label_right", scale) if shared.height else None,
        worst=_worst(sessions, turns, metric),
    )


def _ratings(rows: pl.DataFrame, other: str, scale: range) -> Ratings:
    """Pair labels with another column, clustered by case, since a case's arms are related."""
    first, second = (rows[column].to_numpy() - scale[0] for column in ("label", other))
    return Ratings(first, second, rows["case_id"].rank("dense").to_numpy(), len(scale))


def _kappas(rows: pl.DataFrame, other: str, scale: range) -> Kappas:
    ratings = _ratings(rows, other, scale)
    kappa, ci = cohen_kappa(ratings)
    weighted, weighted_ci = cohen_kappa(ratings, quadratic=True)
    n = rows.n_unique(TURN_KEY)
    return Kappas(kappa=kappa, ci95=ci, weighted_kappa=weighted, weighted_ci95=weighted_ci, n=n)


def _worst(sessions: ComparedSessions, turns: pl.DataFrame, metric: Metric) -> list[Disagreement]:
    gap = (pl.col("score") - pl.col("mean")).abs()
    worst = turns.filter(gap >= 0.5).sort(gap, descending=True, maintain_order=True).head(_WORST)
    keys = list(map(TurnKey._make, worst.select(TURN_KEY).iter_rows()))
    quotes = sessions.quotes(keys, metric.name)
    return [
        Disagreement(**quotes[key], score=score, labels=dict(zip(raters, labels, strict=True)))
        for key, (score, raters, labels) in zip(
            keys, worst.select("score", "rater", "label").iter_rows(), strict=True
        )
    ]


def notes_on_agreement(found: CriterionAgreement, labels: pl.DataFrame) -> Iterator[str]:
    metric, scale = found.metric, found.scale
    own = labels.filter(metric=metric)
    if unscored := own.n_unique(TURN_KEY) - found.n:
        yield f"The judge gave no {metric} to {plural(unscored, 'labelled turn')}."
    if found.kappa is None:
        yield f"The judge and the raters gave every turn the same {metric}, so it has no kappa."
        return
    given = [sum(column) for column in zip(*found.confusion, strict=True)]
    if max(given) == found.exact.n > 1:
        point = scale[given.index(max(given))]
        yield f"The judge's {metric} rounds to {point} on every turn, so its kappa is 0."
    used = [point for point, row in zip(scale, found.confusion, strict=True) if any(row)]
    if found.n >= 50 and 2 * (used[-1] - used[0]) <= scale[-1] - scale[0]:
        yield (
            f"The labels run from {used[0]} to {used[-1]}, and {metric} from {scale[0]} to "
            f"{scale[-1]}. If people used another scale, kappa means nothing."
        )


def confusion(ratings: Ratings) -> Ints:
    """A row for each first rating, and a column for each second."""
    points = ratings.points
    cells = np.bincount(ratings.first * points + ratings.second, minlength=points**2)
    return cells.reshape(points, points)


def cohen_kappa(
    ratings: Ratings, *, quadratic: bool = False
) -> tuple[float | None, tuple[float, float] | None]:
    """Compute kappa and a 95% jackknife interval, or None where chance alone would agree.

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
    rate = (1 + kappa) / 2
    variance = kappas[1:].var() * (count - 1) / 4
    size = rate * (1 - rate) / variance if variance > 1e-18 and 0 < rate < 1 else count
    low, high = estimated_wilson(rate, size, count - 1)
    return kappa, (2 * low - 1, 2 * high - 1)


def rank_correlation(first: Floats, second: Floats) -> float | None:
    """Compute Spearman's correlation, or None where either side never varies."""
    if np.ptp(first) == 0 or np.ptp(second) == 0:
        return None
    return float(np.corrcoef(pl.Series(first).rank(), pl.Series(second).rank())[0, 1])
