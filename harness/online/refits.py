"""Audits that fit again: without each feature, and at each point in the past."""

from collections.abc import Sequence
from dataclasses import replace
from math import ceil

import numpy as np
import polars as pl

from harness.core.errors import InputError, MeasurementError
from harness.online.agreement import agreement
from harness.online.decisions import Estimates, h90
from harness.online.fit import FEWEST_EXPERIMENTS, check_fit_for_regression, fit_map
from harness.online.history import ENGAGEMENT, History
from harness.online.regression import Regression
from harness.online.result import Backtest, BacktestStep, Refit
from harness.stats.distributions import Floats, Ints

MOST_ORIGINS = 24


def refits(
    history: History, features: Sequence[str], tested: Sequence[str], fitted: Sequence[str]
) -> dict[str, Refit]:
    """Fit on the `fitted` experiments, or failing those on all, and forecast the `tested` ones.

    No experiment has a part in its own forecast.
    """
    check_fit_for_regression(history)
    training = np.flatnonzero(history.is_among(fitted))
    if len(training) < FEWEST_EXPERIMENTS:
        training = np.arange(len(history.experiments))
    regression = Regression(history, features)
    rows = history.is_longest_readout & history.is_among(tested)[history.experiment]
    part = history.where(rows)

    def forecast(kept: Sequence[str]) -> Estimates:
        sums, slopes = regression.held_out_with_slopes(kept, training)
        reach = (slopes[:, 0] * (end - history.offline.delta) for end in history.offline[1:])
        ends = [sums + each for each in reach]
        return Estimates(sums, np.minimum(*ends), np.maximum(*ends)).take(rows)

    whole = forecast(features)
    forecasts = {"none": whole}
    for name in features if len(features) > 1 else ():
        reduced = forecast([each for each in features if each != name])
        if name == ENGAGEMENT:
            # No other feature has an interval, so the whole map's width stands in.
            reduced = Estimates(*(each - whole.delta + reduced.delta for each in whole))
        forecasts[name] = reduced
    return {
        name: Refit(
            **dict(agreement(part, each.signs)),
            h90=h90(each.delta, part.online),
            mean_absolute_error=mean_absolute_error(each.delta, part.online),
        )
        for name, each in forecasts.items()
    }


def mean_absolute_error(forecast: Floats, online: Estimates) -> float:
    return float(np.abs(forecast - online.delta).mean())


def backtest(history: History) -> Backtest:
    """At each origin, select and fit on earlier experiments, and call those up to the next."""
    if not history.has("date"):
        raise InputError("needs a `date` column")
    check_fit_for_regression(history)
    dates = history.rows.unique("experiment", maintain_order=True)["date"]
    starts = dates.filter(dates > dates[FEWEST_EXPERIMENTS - 1]).unique(maintain_order=True)
    if starts.is_empty():
        raise InputError(f"needs an experiment that is later than {FEWEST_EXPERIMENTS} others")
    starts = starts.gather_every(ceil(len(starts) / MOST_ORIGINS))

    # A feature that later experiments lack could be fitted but not applied.
    whole = tuple(name for name in history.features if not history.rows[name].has_nulls())
    history = replace(history, features=whole)
    day, tested = pl.col("date"), history.longest_readouts()
    origins, calls = [], []
    for start, end in zip(starts, [*starts[1:], None], strict=True):
        earlier = history.where(day < start)
        block = tested.where(day.is_between(start, end, "left") if end else day >= start)
        features, block_calls = _call(earlier, block)
        calls.append(block_calls)
        origins.append(
            BacktestStep(
                date=start,
                earlier_experiments=len(earlier.experiments),
                features=features,
                agreement=agreement(block, block_calls),
            )
        )
    pooled = agreement(tested.where(day >= starts[0]), np.concatenate(calls))
    return Backtest(pooled=pooled, origins=origins)


def _call(earlier: History, block: History) -> tuple[list[str], Ints]:
    try:
        frozen = fit_map(earlier)
    except MeasurementError:
        return [], np.zeros(len(block), np.int64)
    return list(frozen.terms), frozen.forecasts(block).signs
