"""Online results from any experiment platform, and the offline tables that join them."""

from collections.abc import Collection, Iterator, Sequence
from pathlib import Path

import polars as pl

from harness.core.errors import InputError
from harness.files.spreadsheet import unguarded
from harness.files.tables import DELIMITED, PARQUET
from harness.files.values import key
from harness.online.contrast_sheet import HEADER, ContrastSheet
from harness.online.decisions import Estimates
from harness.online.history import KEY, History, describe, folded


def read_online_results(path: Path) -> History:
    """Online results alone, each with its experiment, control and treatment."""
    sheet = ContrastSheet.read(path, KEY)
    rows = pl.DataFrame(sheet.names({}) | sheet.online())
    _refuse_repeats(rows)
    return History(str(path), _in_time_order(rows))


def read_history(
    path: Path, offline: Sequence[Path] = (), features: Collection[str] = ()
) -> History:
    """A joined table, or online results with the offline tables that they join.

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
    return History(
        str(path),
        _in_time_order(rows),
        tuple(sorted(found)),
        evaluator,
        tuple(others),
        tuple(notes),
    )


def read_features(path: Path, names: Collection[str]) -> dict[str, dict[str, float]]:
    """By treatment, the features that a table gives for a run's arms."""
    sheet = ContrastSheet.read(path, ["treatment"])
    columns = sheet.features(names)
    given: dict[str, dict[str, float]] = {}
    for at, row in enumerate(sheet.rows):
        if (treatment := folded(unguarded(row.label("treatment") or ""))) in given or not treatment:
            raise row.error("treatment", "is given twice" if treatment else "is empty")
        given[treatment] = {
            name: each[at] for name, each in columns.items() if each[at] is not None
        }
    return given


def _files(paths: Sequence[Path]) -> Iterator[Path]:
    for path in paths:
        if not path.is_dir():
            yield path
        elif found := [p for p in path.glob("[!.]*") if p.suffix.lower() in (*DELIMITED, *PARQUET)]:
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
    """With an `evaluator` column, the one with most rows is audited and the rest become columns."""
    if "evaluator" not in rows.columns:
        _refuse_repeats(rows)
        return rows, "offline"
    if not set(KEY) <= set(rows.columns):
        raise InputError(f"{rows['place'][0]}: `evaluator` needs the columns {', '.join(KEY)}")
    rows = rows.with_columns(pl.col("evaluator").fill_null("offline"))
    parts = sorted(rows.partition_by("evaluator"), key=len, reverse=True)
    for part in parts:
        _refuse_repeats(part)
    wide, identity = parts[0], _identity(rows)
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
    """An order that the file's own has no part in. An experiment's date is its earliest."""
    order = _identity(rows)
    if "date" in rows.columns:
        rows = rows.with_columns(pl.col("date").min().over("experiment"))
        order.insert(0, "date")
    return rows.drop("place").sort(order, maintain_order=True)
