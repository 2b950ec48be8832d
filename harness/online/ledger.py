"""The ledger keeps every forecast with its time, to show which came before their experiment."""

import os
from collections import defaultdict
from collections.abc import Sequence
from datetime import UTC, datetime
from math import isclose
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import AwareDatetime

from harness.core.errors import InputError
from harness.core.forecast import ArmForecast, Forecast
from harness.core.frozen import Versioned
from harness.online.agreement import agreement
from harness.online.history import ENGAGEMENT, History, folded
from harness.online.result import LedgerAudit, RecordedForecast
from harness.store.files import parse_versioned
from harness.store.locks import locked

LEDGER = "forecasts.jsonl"
_SIGNS = {"higher": 1, "lower": -1, "abstain": 0}


class LedgerEntry(Versioned):
    made_at: AwareDatetime
    map: str
    run: str
    experiment: str | None
    horizon_days: float
    control: str
    arm: ArmForecast


def record(store: Path, made: Forecast, experiment: str | None = None) -> None:
    """Append a forecast to the store's ledger, one line for each arm."""
    common = made.model_dump(include={"map", "run", "horizon_days", "control"})
    common |= {"made_at": datetime.now(UTC), "experiment": experiment}
    entries = (LedgerEntry(arm=arm, **common) for arm in made.arms)
    lines = b"".join(entry.model_dump_json().encode() + b"\n" for entry in entries)
    store.mkdir(parents=True, exist_ok=True)
    with locked(store / f".{LEDGER}.lock"), (store / LEDGER).open("a+b") as file:
        file.seek(max(file.tell() - 1, 0))
        if file.read(1) not in (b"", b"\n"):  # a crash tore the last line
            file.write(b"\n")
        file.write(lines)
        file.flush()
        os.fsync(file.fileno())


def read_entries(store: Path) -> tuple[list[LedgerEntry], list[int]]:
    """The entries, oldest first, and the numbers of any lines that a crash or an edit broke."""
    path = store / LEDGER
    if not path.is_file():
        raise InputError(f"{store} has no {LEDGER}: name the store that `online predict` wrote to")
    entries, broken = [], []
    with path.open("rb") as file:
        for number, line in enumerate(file, 1):
            if line.isspace():
                continue
            try:
                entries.append(parse_versioned(line, f"{path}:{number}", LedgerEntry))
            except ValueError:
                broken.append(number)
    return sorted(entries, key=lambda entry: entry.made_at), broken


def audit_ledger(history: History, entries: Sequence[LedgerEntry]) -> LedgerAudit:
    """Find each contrast's forecast: the last before its first day, or else the first after it."""
    by_arms = defaultdict(list)
    for entry in entries:
        by_arms[folded(entry.control), folded(entry.arm.treatment)].append(entry)
    forecasts = []
    in_time = np.zeros(len(history), bool)
    for position, row in enumerate(history.rows.iter_rows(named=True)):
        same_arms = by_arms[folded(row["control"]), folded(row["treatment"])]
        matches = [entry for entry in same_arms if _is_about(entry, row)]
        if not matches:
            continue
        earlier = [entry for entry in matches if entry.made_at.date() < row["date"]]
        entry = earlier[-1] if earlier else matches[0]
        in_time[position] = bool(earlier)
        forecasts.append(
            RecordedForecast(
                experiment=row["experiment"],
                control=entry.control,
                treatment=entry.arm.treatment,
                made_at=entry.made_at,
                map=entry.map,
                forecast=entry.arm.forecast,
                call=entry.arm.call,
                came_before=bool(earlier),
            )
        )
    calls = np.array([_SIGNS[each.call] for each in forecasts if each.came_before])
    return LedgerAudit(
        before=len(calls),
        not_before=len(forecasts) - len(calls),
        unrecorded=len(history) - len(forecasts),
        agreement=agreement(history.where(in_time), calls) if len(calls) else None,
        forecasts=forecasts,
    )


def _is_about(entry: LedgerEntry, row: dict[str, Any]) -> bool:
    """Match an entry to an experiment. Arms alone cannot, as names such as `baseline` recur."""
    if entry.experiment is not None:
        return folded(entry.experiment) == folded(row["experiment"])
    if row.get("run"):
        return bool(entry.run == row["run"])
    return isclose(entry.arm.features[ENGAGEMENT], row[ENGAGEMENT], rel_tol=1e-6)
