"""Audit a raw offline score, or a map, against online results.

Experiments fall into cohorts by whether the map was fitted on them. The figures are those of the
cohort that flatters the map least. A part that the table cannot support is skipped, with a note.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from math import ceil
from pathlib import Path
from typing import TypeVar

import numpy as np
import polars as pl

from harness.core.errors import InputError, MeasurementError
from harness.online.agreement import (
    agreement,
    baselines,
    checks,
    diagnose,
    margin_steps,
    ranking,
    rival,
)
from harness.online.decisions import Estimates, h90, mean_absolute_error
from harness.online.fit import (
    FEWEST_EXPERIMENTS,
    check_fit_for_regression,
    fit_map,
    usable_features,
)
from harness.online.history import ENGAGEMENT, KEY, TIER, History, describe
from harness.online.ledger import LEDGER, audit_ledger, read_entries
from harness.online.map import OnlineMap
from harness.online.regression import Regression
from harness.online.result import (
    Accuracy,
    Audit,
    Backtest,
    BacktestStep,
    CallAgreement,
    Cohort,
    CohortName,
    LedgerAudit,
    Point,
    Refit,
    Rival,
    Stratum,
)

Part = TypeVar("Part")
_HEADLINES: tuple[CohortName, ...] = ("after_freeze", "held_out", "fitted", "all")
MOST_ORIGINS = 24


class AuditBuilder:
    """Computes the parts of an audit, and collects notes on the way."""

    def __init__(self, history: History, online_map: OnlineMap | None) -> None:
        self.history = history
        self.map = online_map
        self.skipped: dict[str, str] = {}
        self.notes = list(history.notes)

    def build(self, store: Path | None) -> Audit:
        self._check_comparable()
        cohorts = self._cohorts()
        headline = next(name for name in _HEADLINES if name in cohorts)
        readouts = cohorts[headline]
        main = readouts.longest_readouts()
        scores = self._scores(main)
        calls = scores.signs
        found = agreement(main, calls)
        verdict, summary, f1_by_chance = diagnose(main, calls, found)
        strata = self._optional("strata", lambda: self._strata(main)) or {}
        if headline == "fitted":
            self.notes.append("The map was fitted on all of these experiments, which flatters it.")
        if len(main) < len(readouts) and not main.has(*KEY):
            self.notes.append("Without arms' names, only an experiment's longest horizon counts.")
        needs_checks = verdict != "agrees" and found.significant > 0
        features = [ENGAGEMENT, *usable_features(self.history)]
        fitted = []
        if self.map:
            features = list(self.map.terms)
            fitted = self.map.experiments
        refit = partial(refits, self.history, features, main.experiments, fitted)
        by_horizon = sorted(readouts.split("horizon_days").items())
        by_experiment = main.split("experiment").items()
        return Audit(
            **dict(found),
            verdict=verdict,
            summary=summary,
            f1_by_chance=f1_by_chance,
            headline=headline,
            map=self.map.hash if self.map else None,
            checks=checks(found, strata, self.map is not None) if needs_checks else [],
            cohorts={name: self._cohort(each.longest_readouts()) for name, each in cohorts.items()},
            strata=strata,
            baselines=baselines(main, calls),
            evaluators=self._optional("evaluators", lambda: self._evaluators(main)) or {},
            ranking=self._optional("ranking", lambda: ranking(_require(main, *KEY), scores.delta)),
            levels={
                f"{level:.0%}": agreement(main, calls, main.online.at_level(level))
                for level in (0.9, 0.95, 0.99)
            },
            horizons={f"{days:g}": self._agreement(part) for days, part in by_horizon},
            margins=margin_steps(main, scores),
            refits=self._optional("refits", refit) or {},
            backtest=self._optional("backtest", lambda: backtest(self.history)),
            ledger=self._ledger(store) if store else None,
            by_experiment={name: self._agreement(part) for name, part in by_experiment},
            points=[p for name, each in cohorts.items() for p in self._points(name, each)],
            skipped=self.skipped,
            notes=self.notes,
        )

    def _optional(self, name: str, compute: Callable[[], Part]) -> Part | None:
        try:
            return compute()
        except InputError as lack:
            self.skipped[name] = str(lack).removeprefix(f"{self.history.source}: ")
            return None

    def _scores(self, part: History) -> Estimates:
        return self.map.forecasts(part) if self.map else part.offline

    def _agreement(self, part: History) -> CallAgreement:
        return agreement(part, self._scores(part).signs)

    def _check_comparable(self) -> None:
        history = self.history
        labels = history.instruments
        if self.map is None:
            if len(labels) > 1:
                self.notes.append(f"The offline scores come from {len(labels)} instruments.")
            return
        for label in labels:
            place = history.describe_first(pl.col("instrument") == label)
            self.map.check_instrument(label, f"{history.source}: {place}")
        fitted = {each.days for each in self.map.horizons}
        for days in sorted(set(history.rows["horizon_days"]) - fitted):
            nearest = self.map.horizon(days).days
            self.notes.append(
                f"The map has no factor for {days:g} days, so that for "
                f"{nearest:g} is used. Calls and ranks do not depend on it."
            )

    def _cohorts(self) -> dict[CohortName, History]:
        if self.map is None:
            return {"all": self.history}
        fitted = self.history.is_among(self.map.experiments)[self.history.experiment]
        later = np.zeros_like(fitted)
        if self.history.has("date"):
            later = (self.history.rows["date"] > self.map.frozen_on).to_numpy()
        cohorts: dict[CohortName, History] = {
            "after_freeze": self.history.where(~fitted & later),
            "held_out": self.history.where(~fitted & ~later),
            "fitted": self.history.where(fitted),
        }
        return {name: each for name, each in cohorts.items() if len(each)}

    def _stratum(self, part: History) -> Stratum:
        calls = self._scores(part).signs
        raw = rival(part, calls, part.offline.signs) if self.map else None
        return Stratum(**dict(agreement(part, calls)), raw=raw)

    def _strata(self, part: History) -> dict[str, Stratum]:
        _require(part, TIER)
        strata = {
            "same_tier": part.where(pl.col(TIER) == 0),
            "cross_tier": part.where(pl.col(TIER) != 0),
            "unknown_tier": part.where(pl.col(TIER).is_null()),
        }
        return {name: self._stratum(each) for name, each in strata.items() if len(each)}

    def _cohort(self, part: History) -> Cohort:
        accuracy = _accuracy(part, self.map) if self.map else None
        return Cohort(**dict(self._stratum(part)), accuracy=accuracy)

    def _evaluators(self, part: History) -> dict[str, Rival]:
        if not part.evaluators:
            return {}
        ends = [f"{name}_{end}" for name in part.evaluators for end in ("low", "high")]
        shared = part.where(pl.all_horizontal(pl.col(ends).is_not_null()))
        if not len(shared):
            raise InputError("no contrast has a score from every evaluator")
        audited = self._scores(shared).signs
        calls = {f"{part.evaluator} through the map": audited} if self.map else {}
        calls[part.evaluator] = shared.offline.signs
        calls |= {name: shared.estimates(name).signs for name in part.evaluators}
        return {name: rival(shared, audited, each) for name, each in calls.items()}

    def _ledger(self, store: Path) -> LedgerAudit | None:
        entries, broken = read_entries(store)
        if broken:
            lines = ", ".join(map(str, broken[:10]))
            self.notes.append(f"{store / LEDGER}: passed over the damaged lines {lines}.")
        own = [each for each in entries if not self.map or each.map == self.map.hash]
        contrasts = self.history.longest_readouts()
        return self._optional(
            "ledger", lambda: audit_ledger(_require(contrasts, *KEY, "date"), own)
        )

    def _points(self, cohort: CohortName, readouts: History) -> list[Point]:
        part = readouts.longest_readouts()
        scores, online = self._scores(part), part.online
        calls, results = scores.signs, online.signs
        outcomes = np.select(
            [calls * results > 0, calls * results < 0, calls != 0, results != 0],
            ["correct", "wrong_direction", "unconfirmed", "missed"],
            "quiet",
        )
        return [
            Point(
                name=describe(row),
                cohort=cohort,
                offline=scores.delta[at],
                offline_interval=(scores.low[at], scores.high[at]),
                online=online.delta[at],
                online_interval=(online.low[at], online.high[at]),
                outcome=outcomes.item(at),
            )
            for at, row in enumerate(part.rows.iter_rows(named=True))
        ]


def _require(history: History, *columns: str) -> History:
    if missing := [f"`{column}`" for column in columns if not history.has(column)]:
        raise InputError(f"needs the column {' and '.join(missing)}")
    return history


def _accuracy(part: History, online_map: OnlineMap) -> Accuracy:
    forecast = online_map.forecasts(part).delta
    reach = [online_map.horizon(days).prediction_half_width for days in part.rows["horizon_days"]]
    covered = np.abs(part.online.delta - forecast) <= reach
    return Accuracy(
        h90=h90(forecast, part.online),
        mean_absolute_error=mean_absolute_error(forecast, part.online),
        covered=covered.sum(),
        contrasts=len(part),
        coverage=covered.mean(),
    )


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
    day = pl.col("date")
    tested = history.longest_readouts()
    origins, calls = [], []
    for start, end in zip(starts, [*starts[1:], None], strict=True):
        earlier = history.where(day < start)
        block = tested.where(day.is_between(start, end, "left") if end else day >= start)
        try:
            online_map = fit_map(earlier)
            features, block_calls = list(online_map.terms), online_map.forecasts(block).signs
        except MeasurementError:  # no map, so no call
            features, block_calls = [], np.zeros(len(block), np.int64)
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
