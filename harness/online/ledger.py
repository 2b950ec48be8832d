"""The ledger keeps every forecast with its time, to show which came before their experiment."""

import os
from collections.abc import Iterable
from pathlib import Path

from filelock import FileLock
from pydantic import AwareDatetime

from harness.core import jsonio
from harness.core.errors import InputError
from harness.core.forecast import ArmForecast
from harness.core.frozen import Frozen

LEDGER = "forecasts.jsonl"
LEDGER_FORMAT = 1


class LedgerEntry(Frozen):
    format_version: int = LEDGER_FORMAT
    made_at: AwareDatetime
    map: str
    run: str
    experiment: str | None
    horizon_days: float
    control: str
    arm: ArmForecast


def append_entries(store: Path, entries: Iterable[LedgerEntry]) -> None:
    store.mkdir(parents=True, exist_ok=True)
    lines = b"".join(entry.model_dump_json().encode() + b"\n" for entry in entries)
    with FileLock(store / f".{LEDGER}.lock"), (store / LEDGER).open("a+b") as file:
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
                content = jsonio.loads(line)
                if content["format_version"] > LEDGER_FORMAT:
                    raise InputError(f"{path}:{number} is from a newer harness: upgrade to read it")
                entries.append(LedgerEntry.model_validate(content))
            except (ValueError, LookupError, TypeError):
                broken.append(number)
    return sorted(entries, key=lambda entry: entry.made_at), broken
