"""A judge's scores against people's labels of the same turns."""

from collections.abc import Iterator
from typing import Any

import polars as pl

from harness.agreement.kappa import Ratings, cohen_kappa, confusion, rank_correlation
from harness.agreement.labelling import ComparedSessions, TurnKey, scale_of
from harness.agreement.result import CriterionAgreement, Disagreement
from harness.analysis.human_labels import TURN_KEY
from harness.analysis.result import Kappas, Share
from harness.core.instrument import Metric
from harness.core.wording import plural
from harness.store.results import SESSION_KEY

_WORST = 10
_MOST_RATERS_LISTED = 20


def agreement_on(
    archive: ComparedSessions, labels: pl.DataFrame, metric: Metric
) -> CriterionAgreement | None:
    """None if no labelled turn has a score."""
    results, scale = archive.compared.results, scale_of(metric)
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
        **_kappas(both, "judged", scale),
        metric=metric.name,
        sessions=both.n_unique(SESSION_KEY),
        run_id=results.manifest.id,
        exact=Share.of(int(table.trace()), both.height),
        rank_correlation=rank_correlation(turns["score"].to_numpy(), turns["mean"].to_numpy()),
        scale=list(scale),
        confusion=table.tolist(),
        raters={own["rater"][0]: Kappas(**_kappas(own, "judged", scale)) for own in raters},
        between_raters=Kappas(**_kappas(shared, "label_right", scale)) if shared.height else None,
        worst=_worst(archive, turns, metric),
    )


def _ratings(rows: pl.DataFrame, other: str, scale: range) -> Ratings:
    """A case holds whole sessions, and the labels of its two arms are related too."""
    first, second = (rows[column].to_numpy() - scale[0] for column in ("label", other))
    return Ratings(first, second, rows["case_id"].rank("dense").to_numpy(), len(scale))


def _kappas(rows: pl.DataFrame, other: str, scale: range) -> dict[str, Any]:
    ratings = _ratings(rows, other, scale)
    kappa, interval = cohen_kappa(ratings)
    weighted, weighted_interval = cohen_kappa(ratings, quadratic=True)
    return {
        "kappa": kappa,
        "ci95": interval,
        "weighted_kappa": weighted,
        "weighted_ci95": weighted_interval,
        "n": rows.n_unique(TURN_KEY),
    }


def _worst(archive: ComparedSessions, turns: pl.DataFrame, metric: Metric) -> list[Disagreement]:
    gap = (pl.col("score") - pl.col("mean")).abs()
    worst = turns.filter(gap >= 0.5).sort(gap, descending=True, maintain_order=True).head(_WORST)
    keys = list(map(TurnKey._make, worst.select(TURN_KEY).iter_rows()))
    quotes = archive.quotes(keys, metric.name)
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
