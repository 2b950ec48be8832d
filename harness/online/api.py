"""Forecasting online results from offline runs, and auditing the forecasts."""

from collections.abc import Sequence
from dataclasses import replace
from datetime import date
from io import BytesIO
from itertools import combinations
from os import PathLike
from pathlib import Path

import polars as pl

from harness.core.errors import InputError
from harness.core.forecast import Forecast
from harness.files.opening import StrPath
from harness.files.tables import PARQUET
from harness.files.values import guarded, label
from harness.online.audit import AuditBuilder
from harness.online.experiments import read_features, read_history
from harness.online.fit import fit_map
from harness.online.history import ENGAGEMENT, History
from harness.online.ledger import LEDGER, record
from harness.online.map import OnlineMap, instrument_label, read_map
from harness.online.predict import contrasts, forecast, pairs_with_control
from harness.online.result import Audit, Export, ExportedContrast
from harness.store.files import write_atomically
from harness.store.results import read_run
from harness.store.sealed import read_manifest, refuse_a_run

Tables = StrPath | Sequence[StrPath]

_DEFAULT_STORE = Path("runs")
_NOT_IN_A_RUN = "name a place that is not inside a sealed run or an unfinished one"


def online_export(
    run: StrPath,
    out: StrPath | None = None,
    *,
    experiment: str | None = None,
    control: str | None = None,
    all_pairs: bool = False,
) -> Export:
    """Export a run's contrasts with their features, to `out` as CSV or Parquet.

    `experiment` is the name that the online results will have; by default it is the run's id.
    """
    results = read_run(Path(run))
    manifest = results.manifest
    pairs = pairs_with_control(manifest, control)
    if all_pairs:
        pairs += combinations([treatment for _, treatment in pairs], 2)
    rows = contrasts(results, pairs, label(experiment or manifest.id))
    table = None if out is None else Path(out)
    if table:
        _write_contrasts(table, rows)
    notes = []
    if any(row.tier_direction is None for row in rows):
        notes.append("`tier_direction` is blank where different models have no `tier`: fill it in.")
    return Export(contrasts=rows, table=table, notes=notes)


def online_fit(
    table: StrPath,
    out: StrPath | None = None,
    *,
    offline: Tables = (),
    features: Sequence[str] = (),
    freeze: date | None = None,
    instrument: StrPath | None = None,
) -> OnlineMap:
    """Select features, fit a map and freeze it in `out`.

    `table` is a joined table, or online results that join the `offline` tables. With `freeze`,
    later experiments are left for the audit. `instrument` is a run that was measured as the
    table's offline numbers were, for a table that does not say.
    """
    history = _history(table, offline, features)
    if instrument is not None:
        history = _measured_with(history, Path(instrument))
    online_map = fit_map(history, freeze)
    if out is not None:
        _write_new(Path(out), online_map.model_dump_json(indent=2).encode() + b"\n")
    return online_map


def online_predict(
    run: StrPath,
    map: StrPath,
    *,
    experiment: str | None = None,
    control: str | None = None,
    horizon_days: float | None = None,
    features: StrPath | None = None,
    store: StrPath | None = None,
) -> Forecast:
    """Rank a run's arms by their forecasts, and append those to the ledger in `store`.

    The store is by default the folder that holds the run. `features` is a table, by `treatment`,
    of what the map needs and the run does not hold.
    """
    online_map = read_map(Path(map))
    results = read_run(Path(run))
    given = {} if features is None else read_features(Path(features), online_map.terms)
    made = forecast(results, online_map, control=control, days=horizon_days, given=given)
    folder = Path(run).absolute().parent if store is None else Path(store)
    refuse_a_run(folder, _NOT_IN_A_RUN)
    record(folder, made, label(experiment) if experiment else None)
    return made.model_copy(update={"ledger": folder / LEDGER})


def online_audit(
    table: StrPath,
    map: StrPath | None = None,
    *,
    offline: Tables = (),
    features: Sequence[str] = (),
    store: StrPath | None = None,
    page: StrPath | None = None,
) -> Audit:
    """Measure how well a map, or without one the raw offline score, agrees with online results.

    The ledger is that of `store`, or of `runs` if there is one. `page` is an HTML file to write.
    """
    online_map = None if map is None else read_map(Path(map))
    history = _history(table, offline, features, online_map)
    if store is None and (_DEFAULT_STORE / LEDGER).is_file():
        store = _DEFAULT_STORE
    result = AuditBuilder(history, online_map).build(None if store is None else Path(store))
    if page is not None:
        from harness.online.audit_rendering import render_audit
        from harness.report.page import write_page

        if Path(page).suffix.lower() not in (".html", ".htm"):
            raise InputError(f"{page}: the page's name must end in .html")
        refuse_a_run(Path(page).parent, _NOT_IN_A_RUN)
        write_page(Path(page), "Online audit", render_audit(result))
    return result


def _history(
    table: StrPath, offline: Tables, features: Sequence[str], online_map: OnlineMap | None = None
) -> History:
    paths = [offline] if isinstance(offline, str | PathLike) else offline
    names = [features] if isinstance(features, str) else list(features)
    names += [name for name in (online_map.terms if online_map else ()) if name != ENGAGEMENT]
    return read_history(Path(table), [Path(each) for each in paths], names)


def _measured_with(history: History, run: Path) -> History:
    measured = instrument_label(read_manifest(run).instrument)
    if set(history.instruments) - {measured}:
        raise InputError(f"{history.source} names another instrument than that of {run}")
    return replace(history, rows=history.rows.with_columns(instrument=pl.lit(measured)))


def _write_contrasts(path: Path, rows: list[ExportedContrast]) -> None:
    is_parquet = path.suffix.lower() in PARQUET
    if not is_parquet and path.suffix.lower() != ".csv":
        raise InputError(f"{path}: the table's name must end in .csv or .parquet")
    table = pl.DataFrame([row.model_dump() for row in rows], infer_schema_length=None)
    table = table.cast({pl.Null: pl.Float64})
    if not is_parquet:
        table = table.with_columns(pl.col(pl.String).map_elements(guarded, pl.String))
    content = BytesIO()
    (table.write_parquet if is_parquet else table.write_csv)(content)
    _write_new(path, content.getvalue())


def _write_new(path: Path, content: bytes) -> None:
    """Write without replacing, as a map is evidence and a table may have been filled in by hand."""
    refuse_a_run(path.parent, _NOT_IN_A_RUN)
    if path.exists() and path.read_bytes() != content:
        raise InputError(f"{path} exists and holds something else: remove it, or use another name")
    write_atomically(path, content)
