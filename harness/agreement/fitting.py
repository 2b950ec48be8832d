"""Fits the map from a judge's scores to people's.

Cut points divide the judge's scores in the shares in which people used each label. The map joins
them with straight lines, each cut point going to halfway between its two labels. So a calibrated
score rounds to its label, and scores that differ still differ, which a comparison of arms needs.
"""

from collections.abc import Iterator

import numpy as np
import polars as pl

from harness.core.calibration import FOLDS, Line, ScoreMap, along
from harness.core.errors import InputError
from harness.core.hashing import derive_seed
from harness.core.instrument import Metric
from harness.core.wording import plural
from harness.stats.distributions import Floats, Ints

_FEWEST_TURNS, _FEWEST_CASES = 30, 10
_TOO_FEW_TO_LIFT = 0.1
"""A share of the labelled turns."""


def fit_map(rows: pl.DataFrame, metric: Metric, criterion: str) -> ScoreMap:
    """Fit on rows of a `score` and a `label`: on all of them, and without each fold of cases."""
    turns, cases = rows.n_unique(["arm", "case_id", "repeat", "turn"]), rows.n_unique("case_id")
    folds = np.array([_fold(case) for case in rows["case_id"]])
    if turns < _FEWEST_TURNS or cases < _FEWEST_CASES or np.ptp(folds) == 0:
        raise InputError(
            f"{metric.name} has a label and a score on {plural(turns, 'turn')} of "
            f"{plural(cases, 'case')}, and a calibration needs at least {_FEWEST_TURNS} of "
            f"{_FEWEST_CASES}: label more, with `harness judge sample`"
        )
    line = _fit_line(rows, metric)
    if not cut_points(line):
        raise InputError(
            f"{metric.name} cannot be calibrated: the judge, or the raters, gave all or nearly "
            "all turns the same score"
        )
    others = (rows.filter(folds != fold) for fold in range(FOLDS))
    raw = rows["score"].to_numpy()
    return ScoreMap(
        criterion=criterion,
        line=line,
        folds=[_fit_line(each, metric) for each in others],
        stretch=np.std([along(line, score) for score in raw]) / raw.std(),
    )


def cut_points(line: Line) -> dict[int, float]:
    """By label, the raw score from which a turn gets it."""
    return {int(value + 0.5): raw for raw, value in line if value % 1}


def cross_fitted(scores: pl.DataFrame, fitted: ScoreMap) -> pl.DataFrame:
    """Calibrate each `score` by the line that was fitted without its case."""
    rows = scores.select("case_id", "score").iter_rows()
    values = [along(fitted.folds[_fold(case)], score) for case, score in rows]
    return scores.with_columns(score=pl.Series(values, dtype=pl.Float64))


def _fold(case_id: str) -> int:
    return derive_seed("fold", case_id) % FOLDS


def _fit_line(rows: pl.DataFrame, metric: Metric) -> Line:
    raw, counts = np.unique(rows["score"].to_numpy().round(6), return_counts=True)
    # Equal scores cannot be parted, so they all take the label at their middle rank.
    labels = np.sort(rows["label"].to_numpy())[np.cumsum(counts) - 1 - counts // 2]
    cuts = [
        (cut, label + 0.5)
        for place in np.flatnonzero(np.diff(labels))
        for cut, label in _cuts_between(raw[place : place + 2], labels[place : place + 2])
    ]
    # The ends are the scale's, since a later arm can be worse or better than any that was labelled.
    bottom, top = (metric.low, metric.low), (metric.high, metric.high)
    # A good arm's few low scores may all be the judge's mistakes, and a bad arm's would not be. So
    # the lowest scores are lifted no higher than a straight line from the bottom would lift them.
    edge = float(np.quantile(rows["score"].to_numpy(), _TOO_FEW_TO_LIFT))
    at_edge = along((bottom, *cuts, top), edge)
    straight = (bottom, (at_edge, edge))
    cuts = [(max(cut, along(straight, value)), value) for cut, value in cuts]
    points = [bottom, *cuts, top]
    return tuple((float(x), float(y)) for x, y in points)


def _cuts_between(raw: Floats, labels: Ints) -> Iterator[tuple[float, int]]:
    """Between two neighbouring scores, a cut point above each label that is passed on the way."""
    passed = range(*labels)
    return zip(np.linspace(raw[0], raw[1], len(passed) + 2)[1:-1], passed, strict=True)
