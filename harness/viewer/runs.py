"""The runs that the viewer may open, sealed or not.

The finished sessions of an unfinished run are copied from its journal into private tables, so that
all runs are read in one way. Nothing in the run's folder is locked or written.
"""

from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from functools import cached_property, lru_cache
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from harness.analysis.grid import Grid
from harness.analysis.result import Report
from harness.analysis.stored import read_report
from harness.core.case import Case
from harness.core.errors import HarnessError, InputError
from harness.core.instrument import Instrument
from harness.core.manifest import Manifest
from harness.store.journal import Journal
from harness.store.pins import read_pins, store_around
from harness.store.results import Results, read_run
from harness.store.run_state import read_state
from harness.store.sealed import (
    MANIFEST,
    UNFINISHED,
    is_sealed,
    read_manifest,
    sealed_runs,
    store_of,
)
from harness.store.suite import Suite
from harness.store.tables import read_cases, write_tables
from harness.trends.api import unfinished_runs

_RUNS_IN_MEMORY = 2


@dataclass(eq=False)
class ViewedRun:
    name: str
    tables: Path
    results: Results
    copy: TemporaryDirectory[str] | None = None
    """Holds the tables of an unfinished run, which go when this object does."""

    @cached_property
    def grid(self) -> Grid:
        return Grid(self.results)

    @cached_property
    def report(self) -> Report | None:
        return None if self.copy else read_report(self.tables, self.results.manifest)

    @property
    def pin(self) -> tuple[str, str] | None:
        """The id of the pinned run that the report has, and its arm."""
        if self.report is None or len(self.report.runs) < 2:
            return None
        baseline = self.report.arms[self.report.baseline]
        return baseline.run_id, baseline.name_in_run

    def case(self, case_id: str) -> Case:
        for case in read_cases(self.tables, {case_id}):
            return case
        raise InputError(f"{self.name} has no case {case_id!r}")


class RunCatalog:
    """Runs by name. A request names a run, never a path, so nothing else can be read."""

    def __init__(self, path: Path) -> None:
        if not path.is_dir():
            raise InputError(f"{path} is neither a store nor a run: there is no such folder")
        self.store = path = path.resolve()
        is_run = is_sealed(path) or (path / UNFINISHED).exists()
        if is_run:
            store = store_of(path, read_manifest(path)) if is_sealed(path) else store_around(path)
            self.store = store if path.is_relative_to(store) else path
        self.given_run = self.name_of(path) if is_run else None
        self._journals: dict[Path, Journal] = {}
        self._open = lru_cache(_RUNS_IN_MEMORY)(self._read)
        self._copied: dict[Path, int] = {}
        self.scan()
        if not self.folders:
            raise InputError(f"{path} holds no run: name a run, or the config's `store`")

    def name_of(self, folder: Path) -> str:
        if folder == self.store:
            return folder.name
        return (
            folder.relative_to(self.store) if folder.is_relative_to(self.store) else folder
        ).as_posix()

    def scan(self) -> None:
        """Look for runs that have appeared or gone."""
        found = [*sealed_runs(self.store), *unfinished_runs(self.store)]
        with suppress(HarnessError):  # a pinned run may lie outside the store
            found += [pin.run for pin in read_pins(self.store) if is_sealed(pin.run)]
        self.folders = {self.name_of(folder): folder for folder in sorted(found)}

    def folder(self, name: str) -> Path:
        if name not in self.folders:
            self.scan()
        if name not in self.folders:
            raise InputError(f"{self.store} has no run {name!r}")
        return self.folders[name]

    def named_by_id(self, run_id: str) -> str | None:
        for name, folder in self.folders.items():
            with suppress(HarnessError):
                if read_manifest(folder).id == run_id:
                    return name
        return None

    def open(self, name: str, *, refresh: bool = False) -> ViewedRun:
        """An unfinished run is read again only with `refresh`, so that its list holds still."""
        folder = self.folder(name)
        if is_sealed(folder):
            return self._open(name, (folder / MANIFEST).stat().st_mtime_ns)
        if refresh or folder not in self._copied:
            journal = self._journal(folder)
            self._copied[folder] = 2 * journal.finished + len(journal.provisional)
        return self._open(name, self._copied[folder])

    def progress(self, folder: Path) -> tuple[int, int | None]:
        """Count an unfinished run's finished sessions, and all of them if it has noted that."""
        try:
            return self._journal(folder).finished, read_state(folder)[0].sessions
        except HarnessError:
            return 0, None

    def _journal(self, folder: Path) -> Journal:
        """The journal as it is now. Its first segment tells it from an earlier run's."""
        if (first := min(folder.glob("journal/*.jsonl"), default=None)) is None:
            raise InputError(f"{folder} has no finished session yet")
        if first not in self._journals:
            self._journals[first] = Journal(first.parent)
        self._journals[first].refresh()
        return self._journals[first]

    def _read(self, name: str, _version: int) -> ViewedRun:
        folder = self.folders[name]
        if is_sealed(folder):
            results = read_run(folder)
            # The largest table, which no page needs.
            return ViewedRun(name, folder, replace(results, usage=results.usage.clear()))
        copy = TemporaryDirectory(prefix="harness-view-")
        tables = Path(copy.name)
        with Journal(self._journal(folder).folder) as journal:  # whose files are closed again
            manifest = _copy_sessions(folder, journal, tables)
        return ViewedRun(name, tables, Results.read(tables, manifest), copy)


def _copy_sessions(folder: Path, journal: Journal, tables: Path) -> Manifest:
    """Write a journal's sessions as tables. It has no cases, so those are only their messages."""
    state, _ = read_state(folder)
    if state.inputs.get("command") == "rescore":
        raise InputError(
            f"{folder} is an unfinished rescore: its sessions are in the run it scores"
        )
    keys = sorted([*journal.finished_keys, *journal.provisional], key=lambda key: key[1:])
    if not (keys and state.setup):
        raise InputError(f"{folder} has no finished session yet")
    sessions = (journal.result(key)["session"] for key in {k.case_id: k for k in keys}.values())
    suite = Suite(folder.name, map(_case_of, sessions))
    write_tables(tables, suite, map(journal.result, keys))
    depth = state.inputs.get("depth")
    return Manifest(
        id=state.run_id or folder.name,
        created_at=datetime.now(UTC),
        instrument=Instrument(suite=suite.part, depth=depth, **state.setup.parts),
        arms=state.setup.arms,
        metrics=state.setup.metrics,
        repeats=1 + max(key.repeat for key in keys),
    )


def _case_of(session: dict[str, Any]) -> Case:
    """As much of a case as its session shows, with a blank opening if the simulator wrote none."""
    history = session["messages"][: session["history_length"]]
    if not any(each["role"] == "user" for each in history):
        history.append({"role": "user", "content": ""})
    return Case(id=session["case_id"], messages=history)
