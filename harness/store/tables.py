"""A run's Parquet files, written and read a batch at a time.

The tables are flat, so that they open in any tool, and list sessions in the same order, so that
one pass puts a session together again.
"""

import dataclasses
import re
from collections.abc import Collection, Iterable, Iterator
from contextlib import ExitStack
from itertools import chain, groupby
from operator import itemgetter
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.json
import pyarrow.parquet as pq

from harness.core import jsonio
from harness.core.case import Case
from harness.core.messages import reply_text, tool_calls_in
from harness.core.session import EndReason, Score, ScoredSession, Session, SessionKey, Turn, Usage
from harness.store.columns import SESSION_KEY, TABLES, TurnFigures, schema
from harness.store.files import replacing
from harness.store.suite import Suite

Row = dict[str, Any]

_ROW_GROUP_BYTES = 2**20  # by size and not by count, so that long histories take no more memory
# Headings, list items, quotes, table rows and fences at the start of a line.
_BLOCK_MARK = re.compile(r"\n[ \t]*(?:#{1,6} |[-*+>] |\d+[.)] |\||```)")


def table_path(folder: Path, name: str) -> Path:
    return folder / f"{name}.parquet"


def write_tables(folder: Path, suite: Suite, sessions: Iterable[ScoredSession | Row]) -> None:
    """Write the tables, from sessions as they are or as the JSON that the journal keeps."""
    with ExitStack() as stack:
        writers = {}
        for name in TABLES:
            draft = stack.enter_context(replacing(table_path(folder, name)))
            writer = pq.ParquetWriter(draft, schema(name), compression="zstd")
            writers[name] = stack.enter_context(writer)
        pending = {name: bytearray() for name in TABLES}

        def flush(name: str) -> None:
            writers[name].write_table(_table(name, pending[name]))
            pending[name] = bytearray()

        for name, row in chain(_case_rows(suite), chain.from_iterable(map(_rows_of, sessions))):
            pending[name] += jsonio.dumps(row) + b"\n"
            if len(pending[name]) >= _ROW_GROUP_BYTES:
                flush(name)
        for name in filter(pending.get, TABLES):
            flush(name)
    pa.default_memory_pool().release_unused()


def _table(name: str, lines: bytearray) -> pa.Table:
    # By way of JSON, since `pa.array` imports pandas, which costs 40 MB.
    return pyarrow.json.read_json(
        pa.BufferReader(lines),
        pyarrow.json.ReadOptions(use_threads=False, block_size=len(lines) + 1),
        pyarrow.json.ParseOptions(schema(name), unexpected_field_behavior="ignore"),
    )


def _case_rows(suite: Suite) -> Iterator[tuple[str, Row]]:
    for position, entry in enumerate(suite.entries):
        tags = [{"key": key, "value": value} for key, value in entry.tags.items()]
        case = suite.line(position).decode().rstrip()
        yield "cases", entry._asdict() | {"tags": tags, "case": case}


def _rows_of(given: ScoredSession | Row) -> Iterator[tuple[str, Row]]:
    scored = given if isinstance(given, dict) else jsonio.loads(jsonio.dumps(given))
    session = scored["session"]
    key = {column: session[column] for column in SESSION_KEY}
    yield "sessions", session
    for name in ("scores", "usage"):
        yield from ((name, key | row) for row in scored[name])
    for number, turn in enumerate(session["turns"]):
        messages = session["messages"][turn["start"] : turn["end"]]
        text = reply_text(messages)
        figures = TurnFigures(
            turn=number,
            reply_chars=len(text.strip()),
            formatting_marks=len(_BLOCK_MARK.findall(f"\n{text}")) + text.count("**") // 2,
            tool_calls=len(tool_calls_in(messages)),
        )
        yield "turns", key | turn | vars(figures)


def read_cases(folder: Path, case_ids: Collection[str] | None = None) -> Iterator[Case]:
    for row in _rows(folder, "cases", case_ids):
        yield Case.model_validate(jsonio.loads(row["case"]))


def read_sessions(folder: Path, case_ids: Collection[str] | None = None) -> Iterator[ScoredSession]:
    """Whole sessions in their stored order, which keeps those of one case together."""
    turns = _RowsBySession(_rows(folder, "turns", case_ids), Turn)
    scores = _RowsBySession(_rows(folder, "scores", case_ids), Score)
    usage = _RowsBySession(_rows(folder, "usage", case_ids), Usage)
    for row in _rows(folder, "sessions", case_ids):
        key = SessionKey(*_key_of(row))
        row["messages"] = [{k: v for k, v in m.items() if v is not None} for m in row["messages"]]
        row["end_reason"] = EndReason(row["end_reason"])
        yield ScoredSession(Session(**row, turns=turns.of(key)), scores.of(key), usage.of(key))


_key_of = itemgetter(*SESSION_KEY)


class _RowsBySession:
    """Keeps step with the sessions in a table that has any number of rows for each."""

    def __init__(self, rows: Iterator[Row], kind: type) -> None:
        fields = itemgetter(*(field.name for field in dataclasses.fields(kind)))
        self._groups = (
            (key, [kind(*fields(row)) for row in group]) for key, group in groupby(rows, _key_of)
        )
        self._next = next(self._groups, None)

    def of(self, key: SessionKey) -> list[Any]:
        if self._next is None or self._next[0] != key:
            return []
        items, self._next = self._next[1], next(self._groups, None)
        return items


def _rows(folder: Path, name: str, case_ids: Collection[str] | None) -> Iterator[Row]:
    """Read a table's rows, with the default of each column that it was stored without."""
    wanted = None if case_ids is None else set(case_ids)
    with pq.ParquetFile(table_path(folder, name)) as file:
        lacking = TABLES[name].keys() - file.schema_arrow.names
        defaults = {column: TABLES[name][column].default for column in lacking}
        for group in range(file.num_row_groups):
            for row in _rows_in_group(file, group, wanted):
                row.update(defaults)
                yield row


def _rows_in_group(file: pq.ParquetFile, group: int, wanted: set[str] | None) -> Iterator[Row]:
    if wanted is None:
        yield from file.read_row_group(group, use_threads=False).to_pylist()
        return
    ids = file.read_row_group(group, ["case_id"], use_threads=False)["case_id"].to_pylist()
    if picked := [index for index, case_id in enumerate(ids) if case_id in wanted]:
        table = file.read_row_group(group, use_threads=False)
        yield from (table.slice(index, 1).to_pylist()[0] for index in picked)
