"""Choosing a map's features on held-out experiments, then fitting and freezing it.

Experiments are split by date, with the earlier two thirds apart from the rest. Every set of
features that includes engagement is tried. Its score is the larger of two H90s (`decisions.h90`):
on the earlier part, leaving one experiment out at a time, and on the later part. The smallest wins,
and a tie goes to fewer features. The winner must beat a forecast of zero, and is refitted on all.
"""

from collections.abc import Sequence
from datetime import UTC, date, datetime
from itertools import combinations

import numpy as np
import polars as pl

from harness.core.errors import InputError, MeasurementError
from harness.online.decisions import h90
from harness.online.history import ENGAGEMENT, REFERENCE_DAYS, History
from harness.online.map import FeatureSelection, FeatureSet, Horizon, OnlineMap, Term
from harness.online.regression import Regression
from harness.stats.distributions import Floats, Ints, t_critical

FEWEST_EXPERIMENTS = 6
MOST_FEATURES = 10
MOST_HORIZONS = 32


def fit_map(history: History, freeze: date | None = None) -> OnlineMap:
    """Select features and fit a map, on the experiments up to `freeze`."""
    today = datetime.now(UTC).date()
    if not history.has("date"):
        raise InputError(f"{history.source}: a `date` column is needed to split by time")
    if freeze:
        if freeze > today:
            raise InputError(f"the freeze cannot be in the future, and {freeze} is")
        history = history.where(pl.col("date") <= freeze)
    check_fit_for_regression(history, f" up to {freeze}" if freeze else "")
    instrument = _one_instrument(history)
    usable = usable_features(history)
    regression = Regression(history, [ENGAGEMENT, *usable])
    selection = _select(history, regression, usable)

    features = selection.best[0].features
    coefficients, factors = regression.fit(features)
    if not factors.all():
        raise MeasurementError(
            f"no map: the results at {regression.horizons[factors.argmin()]:g} days do not move "
            "with those at other horizons. Fit on the rows of one horizon"
        )
    reference = int(np.abs(regression.horizons - REFERENCE_DAYS).argmin())
    coefficients, factors = coefficients * factors[reference], factors / factors[reference]
    residuals = history.online.delta - regression.held_out(features, np.arange(regression.count))
    columns = [history.numbers(name) for name in features]
    return OnlineMap(
        frozen_on=freeze or max(today, history.rows["date"][-1]),
        fitted_on=today,
        instrument=instrument,
        experiments=history.experiments,
        contrasts=len(history.longest_readouts()),
        terms={
            name: Term(coefficient=coefficient, low=column.min(), high=column.max())
            for name, coefficient, column in zip(features, coefficients, columns, strict=True)
        },
        reference_days=regression.horizons[reference],
        horizons=_horizons(regression, factors, residuals),
        selection=selection,
        notes=[*history.notes, *_notes(history, instrument)],
    ).hashed()


def usable_features(history: History) -> list[str]:
    columns = history.rows.select(history.features)
    return [column.name for column in columns if not column.has_nulls() and (column != 0).any()]


def check_fit_for_regression(history: History, when: str = "") -> None:
    source = history.source
    count = len(history.experiments)
    if count < FEWEST_EXPERIMENTS:
        raise InputError(
            f"{source}: a map needs at least {FEWEST_EXPERIMENTS} experiments, so that some can be "
            f"held out. Found {count}{when}: add {FEWEST_EXPERIMENTS - count} more"
        )
    if exact := history.describe_first(pl.col("online_low") == pl.col("online_high")):
        raise InputError(f"{source}: the online interval of {exact} has no width to weight it by")
    if len(history.features) > MOST_FEATURES:
        raise InputError(f"{source}: at most {MOST_FEATURES} features can join engagement")
    if history.rows["horizon_days"].n_unique() > MOST_HORIZONS:
        raise InputError(f"{source}: over {MOST_HORIZONS} values of `horizon_days`; round them")


def _one_instrument(history: History) -> str | None:
    labels = history.instruments
    if len(labels) > 1:
        first, other = (history.describe_first(pl.col("instrument") == x) for x in labels[:2])
        raise InputError(
            f"{history.source}: {other} was measured with another instrument than {first}, "
            "and a map holds for one"
        )
    return labels[0] if labels else None


def _select(history: History, regression: Regression, optional: Sequence[str]) -> FeatureSelection:
    earlier = np.arange(2 * regression.count // 3)
    is_earlier = history.experiment < len(earlier)
    parts = [(rows, history.online.take(rows)) for rows in (is_earlier, ~is_earlier)]
    unit = np.abs(history.online.delta).mean() + history.online.width.mean()

    def judge(features: list[str], forecast: Floats) -> tuple[tuple[float, ...], FeatureSet]:
        before, after = (h90(forecast[rows], online) for rows, online in parts)
        error = _errors(history, forecast).sum()
        order = (round(max(before, after) / unit, 7), len(features), error)
        return order, FeatureSet(features=features, h90_earlier=before, h90_later=after)

    sets = [
        [ENGAGEMENT, *chosen]
        for size in range(len(optional) + 1)
        for chosen in combinations(optional, size)
    ]
    judged = [judge(each, regression.held_out(each, earlier)) for each in sets]
    best = [candidate for _, candidate in sorted(judged, key=lambda each: each[0])[:5]]
    zero = judge([], np.zeros(len(history)))[1]
    _check_beats_zero(history, regression.held_out(best[0].features, earlier), best[0], zero)
    return FeatureSelection(
        earlier_experiments=len(earlier),
        later_experiments=regression.count - len(earlier),
        feature_sets=len(sets),
        best=best,
        zero=zero,
    )


def _errors(history: History, forecast: Floats | float) -> Floats:
    """The weighted squared error in each experiment."""
    squares = (history.online.delta - forecast) ** 2 / history.online.width
    return np.bincount(history.experiment, squares).astype(np.float64)


def _check_beats_zero(
    history: History, forecast: Floats, best: FeatureSet, zero: FeatureSet
) -> None:
    """Require a consistent gain, as the best of many sets edges past zero on noise alone."""
    ours, theirs = _errors(history, forecast), _errors(history, 0)
    gains = np.divide(theirs - ours, theirs + ours, out=np.zeros_like(ours), where=ours > 0)
    gains[(ours == 0) & (theirs > 0)] = 1
    margin = t_critical(len(gains) - 1) * gains.std(ddof=1) / np.sqrt(len(gains))
    if best.h90 >= zero.h90 or gains.mean() <= margin:
        raise MeasurementError(
            "no map: the best feature set does not clearly beat a forecast of zero on held-out "
            f"experiments. Its H90 is {best.h90:.3g} against {zero.h90:.3g}, and its error is "
            f"smaller in {np.sum(ours < theirs)} of {len(gains)} experiments. "
            "`harness online audit` says what to check"
        )


def _horizons(regression: Regression, factors: Floats, residuals: Floats) -> list[Horizon]:
    horizons = []
    for position, (days, factor) in enumerate(zip(regression.horizons, factors, strict=True)):
        rows = regression.horizon == position
        if len(np.unique(regression.experiment[rows])) >= FEWEST_EXPERIMENTS:
            half = _half_width(residuals[rows], regression.experiment[rows])
        else:
            rescaled = residuals * factor / factors[regression.horizon]
            half = _half_width(rescaled, regression.experiment)
        horizons.append(Horizon(days=days, factor=factor, prediction_half_width=half))
    return horizons


def _half_width(residuals: Floats, experiment: Ints) -> float:
    """The residuals' 95% point, or a t interval where that is wider.

    Residuals of one experiment move together, so with few experiments their own 95% point is
    too small. The t interval counts experiments; the 95% point guards against heavy tails.
    """
    degrees = len(np.unique(experiment)) - 1
    spread = t_critical(degrees) * np.sqrt(np.mean(residuals**2))
    return float(max(spread, np.quantile(np.abs(residuals), 0.95, method="higher")))


def _notes(history: History, instrument: str | None) -> list[str]:
    notes = [
        f"`{name}` is left out, as it is blank for {blank}."
        for name in history.features
        if (blank := history.describe_first(pl.col(name).is_null()))
    ]
    if instrument is None:
        notes.append(
            "The table names no instrument, so the map cannot refuse a run from another one. "
            "Fit with --instrument RUN to tie it to one."
        )
    return notes
