"""One table of contrasts as typed columns, with the place of each bad cell."""

from collections import Counter
from collections.abc import Callable, Collection
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

import polars as pl

from harness.core.errors import InputError
from harness.files.spreadsheet import unguarded
from harness.files.tables import Row, read_table
from harness.online.decisions import Z95, Estimates
from harness.online.history import FORMATTING, KEY, REFERENCE_DAYS, TIER, TOKENS, folded

MOST_ROWS = 100_000
MOST_EXPERIMENTS = 2_000

_LARGEST = 1e15
_TEXT = (*KEY, "evaluator", "instrument", "run")
_STANDARD_ERRORS = ("se", "stderr", "std_err", "std_error", "standard_error")
_SPELLINGS = {
    TIER: (TIER, "tier"),
    TOKENS: (TOKENS, "output_token_delta", "tokens_delta", "token_delta"),
    FORMATTING: (FORMATTING, "formatting_delta", "format_delta"),
}
_ESTIMATES = [f"{side}_{part}" for side in ("online", "offline") for part in Estimates._fields]
HEADER = (*_TEXT, "date", *_ESTIMATES)


@dataclass(frozen=True)
class ContrastSheet:
    path: Path
    rows: list[Row]
    unread: dict[str, None]
    """The columns that nothing has used yet."""
    columns: frozenset[str]

    @classmethod
    def read(cls, path: Path, required: Collection[str]) -> "ContrastSheet":
        rows = list(islice(read_table(path, required, optional=HEADER), MOST_ROWS + 1))
        if len(rows) > MOST_ROWS:
            raise InputError(f"{path}: over the limit of {MOST_ROWS:,} rows")
        columns = dict.fromkeys(name for row in rows for name in row.cells)
        return cls(path, rows, columns, frozenset(columns))

    def names(self, spellings: dict[str, str]) -> dict[str, pl.Series]:
        """`spellings` keeps the one spelling of each name over all the sheets that join."""
        has_experiments = "experiment" in self.columns
        columns = {"place": pl.Series([row.place for row in self.rows])}
        if not has_experiments:
            columns["experiment"] = pl.Series(["all"] * len(self.rows))
        for name in _TEXT:
            if name in self.columns and (has_experiments or name not in KEY):
                labels = self._column(name, Row.label, needed=name in (*KEY, "evaluator"))
                labels = [each and unguarded(each) for each in labels]
                if name in KEY:
                    for spelling, _ in Counter(labels).most_common():
                        spellings.setdefault(folded(spelling), spelling)
                    labels = [spellings[folded(each)] for each in labels]
                columns[name] = pl.Series(labels, dtype=pl.String)
        if columns["experiment"].n_unique() > MOST_EXPERIMENTS:
            raise InputError(f"{self.path}: over the limit of {MOST_EXPERIMENTS:,} experiments")
        return columns

    def online(self) -> dict[str, pl.Series]:
        columns = self._estimates("online", needed=True)
        columns["horizon_days"] = pl.Series([REFERENCE_DAYS] * len(self.rows))
        if "horizon_days" in self.columns:
            columns["horizon_days"] = pl.Series(self._column("horizon_days", _days, needed=True))
        if "date" in self.columns:
            moments = self._column("date", Row.moment, needed=True)
            columns["date"] = pl.Series([each.date() for each in moments])
        return columns

    def offline(self, named: Collection[str]) -> dict[str, pl.Series]:
        columns = self._estimates("offline", needed=True) | self.features(named)
        for name in [each.removesuffix("_low") for each in self.unread if each.endswith("_low")]:
            if f"{name}_high" in self.unread and not name.startswith("online"):
                columns |= self._estimates(name, needed=False)
        return columns

    def feature_columns(self, named: Collection[str]) -> dict[str, str]:
        """Each feature that the table has, with the name of its column."""
        built_in = {
            name: column
            for name, spellings in _SPELLINGS.items()
            for column in reversed(spellings)
            if column in self.columns
        }
        added = {name for name in self.columns if name.startswith("feature_") or name in named}
        return built_in | {name: name for name in sorted(added - set(built_in.values()))}

    def features(self, named: Collection[str]) -> dict[str, pl.Series]:
        return {
            name: pl.Series(
                self._column(column, _direction if name == TIER else _number, needed=False),
                dtype=pl.Float64,
            )
            for name, column in self.feature_columns(named).items()
        }

    def notes(self) -> list[str]:
        notes = []
        if "offline_delta" in self.columns and not self._has_interval("offline"):
            notes.append("The offline deltas have no interval, so none of them abstains.")
        figures = [
            name for name in self.unread if isinstance(self.rows[0].value(name), int | float)
        ]
        if unused := [n for n in figures if not n.startswith("online") and n != "cases"]:
            notes.append(
                f"Not used: {', '.join(unused[:20])}. Name with --feature any of them that was "
                "known before its experiment."
            )
        return notes

    def _column(self, name: str, get: Callable[[Row, str], Any], *, needed: bool) -> list[Any]:
        self.unread.pop(name, None)
        cells = [get(row, name) for row in self.rows]
        if needed and None in cells:
            raise self.rows[cells.index(None)].error(name, "is empty")
        return cells

    def _error_column(self, side: str) -> str | None:
        prefixes = (f"{side}_", "") if side == "online" else (f"{side}_",)
        spellings = (prefix + each for prefix in prefixes for each in _STANDARD_ERRORS)
        return next((name for name in spellings if name in self.columns), None)

    def _has_interval(self, side: str) -> bool:
        return f"{side}_low" in self.columns or self._error_column(side) is not None

    def _estimates(self, side: str, *, needed: bool) -> dict[str, pl.Series]:
        names, error = [f"{side}_{part}" for part in Estimates._fields], self._error_column(side)
        has_delta, has_low, has_high = (name in self.columns for name in names)
        is_point = side == "offline" and has_delta and not (has_low or has_high or error)
        if not ((has_low and has_high) or (has_delta and error) or is_point):
            hint = ", or give the offline tables with --offline" if side == "offline" else ""
            raise InputError(
                f"{self.path}: needs the columns {names[1]} and {names[2]}, or {names[0]} and "
                f"{side}_se{hint}. It has: {', '.join(sorted(self.columns)[:30])}"
            )
        cells = [self._column(name, _number, needed=False) for name in (*names, error or "")]
        if is_point:
            cells[3] = [0.0] * len(self.rows)
        filled = [
            _estimate(row, side, needed, *each)
            for row, *each in zip(self.rows, *cells, strict=True)
        ]
        return {
            name: pl.Series(column, dtype=pl.Float64)
            for name, column in zip(names, zip(*filled, strict=True), strict=True)
        }


def _number(row: Row, column: str) -> float | None:
    value = row.number(column)
    if value is not None and abs(value) > _LARGEST:
        raise row.error(column, f"{value:g} is over the limit of {_LARGEST:g}")
    return value


def _direction(row: Row, column: str) -> float | None:
    if (direction := row.number(column)) not in (None, -1, 0, 1):
        raise row.error(column, "must be -1, 0 or 1, for a tier below, at or above the control's")
    return direction


def _days(row: Row, column: str) -> float | None:
    if (days := _number(row, column)) is not None and days <= 0:
        raise row.error(column, "must be above zero")
    return days


def _estimate(row: Row, side: str, needed: bool, *cells: float | None) -> tuple[float | None, ...]:
    delta, low, high, error = cells
    if low is None and high is None and delta is not None and error is not None:
        if error < 0:
            raise row.error(side, "the standard error is negative")
        return delta, delta - Z95 * error, delta + Z95 * error
    if not needed and (delta, low, high) == (None, None, None):
        return None, None, None
    if low is None or high is None:
        if f"{side}_low" in row.cells:
            raise row.error(f"{side}_{'low' if low is None else 'high'}", "is empty")
        cause = "is empty" if delta is None else "its interval or standard error is empty"
        raise row.error(f"{side}_delta", cause)
    if low > high:
        raise row.error(f"{side}_low", f"{low:g} is above {side}_high, {high:g}")
    if delta is None:
        return (low + high) / 2, low, high
    if not low - 1e-9 * abs(low) <= delta <= high + 1e-9 * abs(high):
        cause = f"{delta:g} is outside its interval [{low:g}, {high:g}]: are they in one unit?"
        raise row.error(f"{side}_delta", cause)
    return delta, low, high
