"""The audit of a raw offline score, or of a map, against online results."""

from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

import numpy as np
import polars as pl

from harness.core.errors import InputError
from harness.online.agreement import agreement, baselines, margin_steps, ranking, rival
from harness.online.decisions import Estimates, h90
from harness.online.diagnosis import checks, diagnose
from harness.online.fit import usable_features
from harness.online.history import ENGAGEMENT, KEY, TIER, History, describe
from harness.online.ledger import LEDGER, read_entries
from harness.online.map import OnlineMap
from harness.online.precedence import precedence
from harness.online.refits import backtest, mean_absolute_error, refits
from harness.online.result import (
    Accuracy,
    Audit,
    Cohort,
    CohortName,
    Point,
    Precedence,
    Ranking,
    Rival,
    Stratum,
)

Part = TypeVar("Part")
_HEADLINES: tuple[CohortName, ...] = ("after_freeze", "held_out", "fitted", "all")


def audit(history: History, frozen: OnlineMap | None = None, store: Path | None = None) -> Audit:
    return _Auditor(history, frozen).run(store)


class _Auditor:
    """Gathers the parts, with a note of each that the table cannot support."""

    def __init__(self, history: History, frozen: OnlineMap | None) -> None:
        self.history = history
        self.frozen = frozen
        self.skipped: dict[str, str] = {}
        self.notes = list(history.notes)

    def run(self, store: Path | None) -> Audit:
        self._check_comparable()
        cohorts = self._cohorts()
        headline = next(name for name in _HEADLINES if name in cohorts)
        readouts = cohorts[headline]
        main = readouts.longest_readouts()
        scores = self._scores(main)
        calls = scores.signs
        found = agreement(main, calls)
        diagnosis = diagnose(main, calls, found)
        strata = self._optional("strata", lambda: self._strata(main)) or {}
        if headline == "fitted":
            self.notes.append("The map was fitted on all of these experiments, which flatters it.")
        if len(main) < len(readouts) and not main.has(*KEY):
            self.notes.append("Without arms' names, only an experiment's longest horizon counts.")
        needs_checks = diagnosis.verdict != "agrees" and found.significant > 0
        features = (
            [*self.frozen.terms] if self.frozen else [ENGAGEMENT, *usable_features(self.history)]
        )
        fitted = self.frozen.experiments if self.frozen else []
        return Audit(
            **dict(found),
            **diagnosis._asdict(),
            headline=headline,
            map=self.frozen.hash if self.frozen else None,
            checks=checks(found, strata, self.frozen is not None) if needs_checks else [],
            cohorts={name: self._cohort(each.longest_readouts()) for name, each in cohorts.items()},
            strata=strata,
            baselines=baselines(main, calls),
            evaluators=self._optional("evaluators", lambda: self._evaluators(main)) or {},
            ranking=self._optional("ranking", lambda: _ranking(main, scores)),
            levels={
                f"{level:.0%}": agreement(main, calls, main.online.at_level(level))
                for level in (0.9, 0.95, 0.99)
            },
            horizons={
                f"{days:g}": agreement(part, self._scores(part).signs)
                for days, part in sorted(readouts.split("horizon_days").items())
            },
            margins=margin_steps(main, scores),
            refits=self._optional(
                "refits", lambda: refits(self.history, features, main.experiments, fitted)
            )
            or {},
            backtest=self._optional("backtest", lambda: backtest(self.history)),
            ledger=self._ledger(store) if store else None,
            by_experiment={
                name: agreement(part, self._scores(part).signs)
                for name, part in main.split("experiment").items()
            },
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
        return self.frozen.forecasts(part) if self.frozen else part.offline

    def _check_comparable(self) -> None:
        history, frozen = self.history, self.frozen
        labels = history.instruments
        if frozen is None:
            if len(labels) > 1:
                self.notes.append(f"The offline scores come from {len(labels)} instruments.")
            return
        for label in labels:
            place = history.describe_first(pl.col("instrument") == label)
            frozen.check_instrument(label, f"{history.source}: {place}")
        fitted = {each.days for each in frozen.horizons}
        for days in sorted(set(history.rows["horizon_days"]) - fitted):
            self.notes.append(
                f"The map has no factor for {days:g} days, so that for "
                f"{frozen.horizon(days).days:g} is used. Calls and ranks do not depend on it."
            )

    def _cohorts(self) -> dict[CohortName, History]:
        if self.frozen is None:
            return {"all": self.history}
        fitted = self.history.is_among(self.frozen.experiments)[self.history.experiment]
        later = np.zeros_like(fitted)
        if self.history.has("date"):
            later = (self.history.rows["date"] > self.frozen.frozen_on).to_numpy()
        cohorts: dict[CohortName, History] = {
            "after_freeze": self.history.where(~fitted & later),
            "held_out": self.history.where(~fitted & ~later),
            "fitted": self.history.where(fitted),
        }
        return {name: each for name, each in cohorts.items() if len(each)}

    def _stratum(self, part: History) -> Stratum:
        calls = self._scores(part).signs
        raw = rival(part, calls, part.offline.signs) if self.frozen else None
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
        accuracy = _accuracy(part, self.frozen) if self.frozen else None
        return Cohort(**dict(self._stratum(part)), accuracy=accuracy)

    def _evaluators(self, part: History) -> dict[str, Rival]:
        if not part.evaluators:
            return {}
        ends = [f"{name}_{end}" for name in part.evaluators for end in ("low", "high")]
        shared = part.where(pl.all_horizontal(pl.col(ends).is_not_null()))
        if not len(shared):
            raise InputError("no contrast has a score from every evaluator")
        audited = self._scores(shared).signs
        calls = {f"{part.evaluator} through the map": audited} if self.frozen else {}
        calls[part.evaluator] = shared.offline.signs
        calls |= {name: shared.estimates(name).signs for name in part.evaluators}
        return {name: rival(shared, audited, each) for name, each in calls.items()}

    def _ledger(self, store: Path) -> Precedence | None:
        entries, broken = read_entries(store)
        if broken:
            lines = ", ".join(map(str, broken[:10]))
            self.notes.append(f"{store / LEDGER}: passed over the damaged lines {lines}.")
        own = [each for each in entries if not self.frozen or each.map == self.frozen.hash]
        contrasts = self.history.longest_readouts()
        return self._optional("ledger", lambda: precedence(_require(contrasts, *KEY, "date"), own))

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


def _ranking(part: History, scores: Estimates) -> Ranking:
    return ranking(_require(part, *KEY), scores.delta)


def _accuracy(part: History, frozen: OnlineMap) -> Accuracy:
    forecast = frozen.forecasts(part).delta
    reach = [frozen.horizon(days).prediction_half_width for days in part.rows["horizon_days"]]
    covered = np.abs(part.online.delta - forecast) <= reach
    return Accuracy(
        h90=h90(forecast, part.online),
        mean_absolute_error=mean_absolute_error(forecast, part.online),
        covered=covered.sum(),
        contrasts=len(part),
        coverage=covered.mean(),
    )
