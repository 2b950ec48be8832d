"""Refuses a run in which sessions found what other sessions had left in a file or a database."""

import re
import sqlite3
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from harness.core.config.root import Config
from harness.core.errors import HarnessError, InputError
from harness.core.manifest import Manifest
from harness.core.messages import tool_calls_in
from harness.core.wording import listed
from harness.files.states import TABLE_MARK, rows_by_table
from harness.runner.editions import runs_on_record
from harness.store.file_log import FileUse, read_file_log
from harness.store.results import stored_cases
from harness.store.run_folder import RunFolder
from harness.store.tables import read_sessions

_WITH_A_DIGIT = re.compile(r"(?<![\w-])[\w-]*\d[\w-]*")
"""Ids and times differ from call to call, whatever is shared."""
_AMOUNT = re.compile(
    r"(?i)(?:\bid|_id|_ms|time|took|elapsed|duration|latency|seconds)\W{1,3}\d"
    r"|(?<![\w.-])(?<!\d:)(-?\d{1,3}(?:\.\d\d?)?)(?![\w-]|[.:]\d| m?s\b)"
)
"""Its group is a plain number under 1,000 that is not labelled as an id or a time."""
_LONGEST_TEXT = 20_000_000
_MOST_DIFFERING = 0.1
"""The share of a tool's repeated calls that outages may explain."""


class SharedFiles:
    """Finds the files that agents or tools read and rewrite. Logs and caches only grow."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._readers: dict[str, str] = {}
        self._before: dict[str, NDArray[np.int64]] = {}

    def note(self, use: str, owner: str, name: str) -> None:
        if TABLE_MARK in name or not _plays(owner):
            return
        if use in ("read", "connected"):
            self._readers[name] = owner
        if use in ("written", "connected") and name not in self._before:
            self._before[name] = self._entries(name)

    def rewritten(self) -> Iterator[FileUse]:
        for name in self._readers.keys() & self._before.keys():
            now = self._entries(name)
            if now.size and not np.isin(self._before[name], now).all():
                yield FileUse("shared", self._readers[name], name)

    def _entries(self, name: str) -> NDArray[np.int64]:
        """Hash a database's rows, or the pieces of a text, in which order does not count."""
        path = self._folder / name
        with suppress(sqlite3.Error):
            tables = (each for each in rows_by_table(path) if not each[0].startswith("sqlite_"))
            return np.fromiter(
                (hash((t, repr(row))) for t, rows in tables for row in rows), np.int64
            )
        pieces: Counter[str] = Counter()
        with suppress(OSError, ValueError):
            if path.stat().st_size <= _LONGEST_TEXT:
                pieces.update(map(str.strip, re.split(r"[\n,\[\]{}]", path.read_text())))
        return np.array(
            [hash((text, n)) for text in filter(None, pieces) for n in range(pieces[text])]
        )


def refuse_shared_state(folder: RunFolder, manifest: Manifest, config: Config) -> None:
    uses = set(read_file_log(folder.journal.folder))
    shared = {each.name for each in uses if each.use == "shared"}
    if not config.environment:  # which may put the file back for each session
        changed = (u for u in uses if u.use == "changed" and u.state and _plays(u.owner))
        named = (u.name for u in changed if u._replace(use="named") in uses)
        shared |= {name for name in named if _is_duckdb(config.folder / name)}
    # What only grows may be a cache, or a list of refunds. The tools' answers tell which.
    logs = {u.name for u in uses if u.use == "written"} - {u.name for u in uses if u.use == "read"}
    writers = Counter(name for arm in manifest.arms.values() for name in arm.written)
    suspects = {name for name, count in writers.items() if count > 1} - logs
    runs, tools, mcp = [folder.path], manifest.instrument.tools, config.mcp
    is_trusted = bool(mcp and mcp.isolated and not (mcp.reset or mcp.state))
    if tools and (is_trusted or tools.written.keys() - logs):
        suspects |= tools.written.keys() - logs
        on_record = runs_on_record(config.path(config.store))
        runs += islice((run for run, each in on_record if _plays_alike(each, manifest)), 1)
    if (suspects or is_trusted) and not shared and _answers_differ(runs, in_amounts=is_trusted):
        if is_trusted:
            raise InputError(
                "tools.mcp: the server is said to be `isolated`, but the same calls got other "
                f"answers in other sessions, so {folder.path} has no verdict. Name a tool that "
                "puts its state back as `reset`, or one that shows it as `state`"
            )
        shared = suspects
    if shared:
        raise InputError(
            f"{listed(sorted(shared)[:5])}: sessions found there what other sessions had left, so "
            f"{folder.path} has no verdict. Give each session its own copy with `environment: "
            "MODULE:CLASS` in the config. If it is only a cache, begin its name with a dot"
        )


def _plays(owner: str) -> bool:
    return owner == "tools" or owner.startswith("arms.")


def _is_duckdb(path: Path) -> bool:
    """Its rows cannot be read here, so any change to it counts."""
    with suppress(OSError), path.open("rb") as file:
        return file.read(12).endswith(b"DUCK")
    return False


def _plays_alike(one: Manifest, other: Manifest) -> bool:
    return one.seed == other.seed and "tools" not in one.instrument.differences(other.instrument)


def _answers_differ(runs: Iterable[Path], *, in_amounts: bool) -> bool:
    """Whether a tool often gave sessions of one case different answers after the same calls.

    Amounts may count only where nothing at all should be shared, since a log's row numbers differ.
    """
    first: dict[int, int] = {}
    differs: defaultdict[str, list[bool]] = defaultdict(list)
    for run in runs:
        with suppress(HarnessError):  # an earlier run may be damaged
            cases = stored_cases(run)
            for session in (each.session for each in read_sessions(run)):
                played = session.messages[session.history_length :]
                results = {each.get("tool_call_id"): each["content"] for each in played}
                so_far = hash((cases[session.case_id], session.repeat))
                for call in (each for each in tool_calls_in(played) if each["id"] in results):
                    so_far = hash((so_far, *call["function"].values()))
                    text = results[call["id"]]
                    amounts = _AMOUNT.findall(text) if in_amounts else ()
                    answer = hash((_WITH_A_DIGIT.sub("", text), *amounts))
                    if so_far in first:
                        differs[call["function"]["name"]].append(first[so_far] != answer)
                    first.setdefault(so_far, answer)
    return any(sum(each) > _MOST_DIFFERING * len(each) for each in differs.values())
