"""Read online results from any experiment platform, and the offline tables that join them.

A `ContrastSheet` turns one file into typed columns, and names the place of any bad cell. The sheets
are joined on experiment, control and treatment, and sorted by time into a `History`.
"""

from collections import Counter
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

import polars as pl

from harness.core.errors import InputError
from harness.files.tables import DELIMITED, PARQUET, WORKBOOKS, Row, read_table
from harness.files.values import key, unguarded
from harness.online.decisions import Z95, Estimates
from harness.online.history import (
    FORMATTING,
    KEY,
    REFERENCE_DAYS,
    TIER,
    TOKENS,
    History,
    describe,
    folded,
)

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
        """Read the text columns. `spellings` keeps one spelling of each name over all sheets."""
        has_experiments = "experiment" in self.columns
        columns = {"place": pl.Series([row.place for row in self.rows])}
        if not has_experiments:
            columns["experiment"] = pl.Series(["all"] * len(self.rows))
        for name in _TEXT:
            if name in self.columns and (has_experiments or name not in KEY):
                labels = self._column(name, Row.label, needed=name in (*KEY, "evaluator"))
                labels = [unguarded(each) if each else each for each in labels]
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
        names = [f"{side}_{part}" for part in Estimates._fields]
        error = self._error_column(side)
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


def read_online_results(path: Path) -> History:
    """Read online results alone, each with its experiment, control and treatment."""
    sheet = ContrastSheet.read(path, KEY)
    rows = pl.DataFrame(sheet.names({}) | sheet.online())
    _refuse_repeats(rows)
    return History(str(path), _in_time_order(rows))


def read_history(
    path: Path, offline: Sequence[Path] = (), features: Collection[str] = ()
) -> History:
    """Read a joined table, or online results with the offline tables that they join.

    Beside the features that a run exports, only columns that start with `feature_` or are named in
    `features` count: any other might hold an outcome.
    """
    sheet = ContrastSheet.read(path, KEY if offline else ())
    sources = [ContrastSheet.read(each, KEY) for each in _files(offline)] or [sheet]
    named = [key(name) for name in features]
    for name in named:
        if name.startswith("online") or name in (*HEADER, "horizon_days", "place"):
            raise InputError(f"`{name}` cannot be a feature")
        if not any(name in {*s.columns, *s.feature_columns(())} for s in (sheet, *sources)):
            raise InputError(f"{path}: no column {name}, which is needed as a feature")

    spellings: dict[str, str] = {}
    tables = [each.names(spellings) | each.offline(named) for each in sources]
    if offline:
        scores = pl.concat(map(pl.DataFrame, tables), how="diagonal_relaxed")
        scores, evaluator = _one_row_for_each_contrast(scores)
        results = pl.DataFrame(sheet.names(spellings) | sheet.online() | sheet.features(named))
        _refuse_repeats(results)
        rows = _join(results, scores)
    else:
        rows, evaluator = _one_row_for_each_contrast(pl.DataFrame(tables[0] | sheet.online()))

    found = {name for each in (sheet, *sources) for name in each.feature_columns(named)}
    others = [name.removesuffix("_low") for name in rows.columns if name.endswith("_low")]
    others = [
        name for name in others if name not in ("online", "offline") and f"{name}_low" not in found
    ]
    notes = dict.fromkeys(note for each in (sheet, *sources) for note in each.notes())
    rows = _in_time_order(rows)
    return History(str(path), rows, tuple(sorted(found)), evaluator, tuple(others), tuple(notes))


def read_features(path: Path, names: Collection[str]) -> dict[str, dict[str, float]]:
    """By treatment, the features that a table gives for a run's arms."""
    sheet = ContrastSheet.read(path, ["treatment"])
    columns = sheet.features(names)
    given: dict[str, dict[str, float]] = {}
    for at, row in enumerate(sheet.rows):
        treatment = folded(unguarded(row.label("treatment") or ""))
        if not treatment or treatment in given:
            raise row.error("treatment", "is given twice" if treatment else "is empty")
        given[treatment] = {
            name: each[at] for name, each in columns.items() if each[at] is not None
        }
    return given


def _files(paths: Sequence[Path]) -> Iterator[Path]:
    suffixes = (*DELIMITED, *PARQUET, *WORKBOOKS)
    for path in paths:
        if not path.is_dir():
            yield path
        elif found := [p for p in path.glob("[!.~]*") if p.suffix.lower() in suffixes]:
            yield from sorted(found)
        else:
            raise InputError(f"{path} holds no CSV or Parquet file")


def _identity(rows: pl.DataFrame) -> list[str]:
    return [name for name in (*KEY, "horizon_days") if name in rows.columns]


def _refuse_repeats(rows: pl.DataFrame) -> None:
    if not set(KEY) <= set(rows.columns):
        return
    if same := rows.filter(pl.col("control") == pl.col("treatment")).head(1).to_dicts():
        raise InputError(f"{same[0]['place']}: {same[0]['control']} is its own control")
    places = rows.group_by(_identity(rows), maintain_order=True).agg("place")
    if repeated := places.filter(pl.col("place").list.len() > 1).head(1).to_dicts():
        first, second = repeated[0]["place"][:2]
        raise InputError(f"{second}: {describe(repeated[0])} is already at {first}")


def _one_row_for_each_contrast(rows: pl.DataFrame) -> tuple[pl.DataFrame, str]:
    """Keep the `evaluator` with most rows as the audited one, and turn the rest into columns."""
    if "evaluator" not in rows.columns:
        _refuse_repeats(rows)
        return rows, "offline"
    if not set(KEY) <= set(rows.columns):
        raise InputError(f"{rows['place'][0]}: `evaluator` needs the columns {', '.join(KEY)}")
    rows = rows.with_columns(pl.col("evaluator").fill_null("offline"))
    parts = sorted(rows.partition_by("evaluator"), key=len, reverse=True)
    for part in parts:
        _refuse_repeats(part)
    wide = parts[0]
    identity = _identity(rows)
    for part in parts[1:]:
        name = part["evaluator"][0]
        if f"{name}_low" in wide.columns or name == "online":
            name += " (evaluator)"
        scores = {f"{name}_{each}": f"offline_{each}" for each in Estimates._fields}
        wide = wide.join(part.select(identity, **scores), identity, "left", maintain_order="left")
    return wide, wide["evaluator"][0]


def _join(results: pl.DataFrame, scores: pl.DataFrame) -> pl.DataFrame:
    lonely = [
        f"{row['place']}: {describe(row)} has no {lack}"
        for one, other, lack in (
            (results, scores, "offline row"),
            (scores, results, "online result"),
        )
        for row in one.join(other, KEY, "anti", maintain_order="left").iter_rows(named=True)
    ]
    if lonely:
        more = [f"and {len(lonely) - 10} more"] if len(lonely) > 10 else []
        raise InputError("\n".join([*lonely[:10], *more]))
    # What a run could not measure, such as a tier, may be given beside the online results.
    twice = [name for name in scores.columns if name in results.columns and name not in KEY]
    joined = scores.join(results, KEY, suffix=" online")
    return joined.with_columns(pl.coalesce(name, f"{name} online") for name in twice).drop(
        f"{name} online" for name in twice
    )


def _in_time_order(rows: pl.DataFrame) -> pl.DataFrame:
    """Sort by date and name, whatever the file's order. An experiment's date is its earliest."""
    order = _identity(rows)
    if "date" in rows.columns:
        rows = rows.with_columns(pl.col("date").min().over("experiment"))
        order.insert(0, "date")
    return rows.drop("place").sort(order, maintain_order=True)
