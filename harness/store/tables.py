"""A run's Parquet files, written and read a batch at a time.

The tables are flat, so that they open in any tool, and list sessions in the same order, so that
one pass puts a session together again.
"""

import dataclasses
import os
import re
from collections import deque
from collections.abc import Collection, Iterable, Iterator
from contextlib import ExitStack
from itertools import groupby
from operator import itemgetter
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.json
import pyarrow.parquet as pq

from harness.core import jsonio
from harness.core.case import Case
from harness.core.display import say
from harness.core.errors import InputError
from harness.core.hashing import content_hash, derive_seed
from harness.core.messages import is_blank, reply_text, tool_calls_in
from harness.core.redaction import holds_placeholders, recent_redactor, revealed, search_again
from harness.core.session import EndReason, Score, ScoredSession, Session, SessionKey, Turn, Usage
from harness.core.state import State
from harness.store.columns import SESSION_KEY, TABLES, TurnFigures, schema
from harness.store.files import replacing
from harness.store.suite import Suite

Row = dict[str, Any]

LARGEST_SESSION_BYTES = 500_000_000
"""As JSON. A value in Parquet ends at 2 GB, and sealing takes several times a session's size."""

_LONGEST_JSON_ROW = 500_000  # from version 27 on, pyarrow reads no row of over 1 MB from JSON
_NAMES = {*SESSION_KEY, "hash", "group", "tags", "metric", "role", "end_reason"}
"""Columns that tables are joined and filtered by, and so are stored as they are."""
_ROW_GROUP_BYTES = 2**20  # by size and not by count, so that long histories take no more memory
# Headings, list items, quotes, table rows and fences at the start of a line.
_BLOCK_MARK = re.compile(r"\n[ \t]*(?:#{1,6} |[-*+>] |\d+[.)] |\||```)")


def table_path(folder: Path, name: str) -> Path:
    return folder / f"{name}.parquet"


def write_tables(folder: Path, suite: Suite, sessions: Iterable[ScoredSession | Row]) -> None:
    """Write the tables, from sessions as they are or as the JSON that the journal keeps."""
    search_again()
    with ExitStack() as stack:
        writers = {}
        for name in TABLES:
            draft = stack.enter_context(replacing(table_path(folder, name)))
            short = [column for column, kind in TABLES[name].items() if not kind.is_bulky]
            options = {"compression": "zstd", "use_dictionary": short, "write_statistics": short}
            parquet = pq.ParquetWriter(draft, schema(name), **options)
            writers[name] = _TableWriter(name, stack.enter_context(parquet))
        for row in _case_rows(suite):
            writers["cases"].add(_concealed(row))
        for given in sessions:
            serialised = jsonio.dumps(given)
            has_secrets = recent_redactor().must_conceal(serialised)
            rows = _rows_within_limit(given, serialised)
            del serialised  # it may be large
            for name, row in rows:
                writers[name].add(_concealed(row) if has_secrets else row)
        for writer in writers.values():
            writer.flush()
    pa.default_memory_pool().release_unused()


def _concealed(row: Row) -> Row:
    current = recent_redactor()
    return row | {column: current.conceal(row[column]) for column in row.keys() - _NAMES}


class _TableWriter:
    """Gathers rows into row groups."""

    def __init__(self, name: str, parquet: pq.ParquetWriter) -> None:
        self._parquet = parquet
        self._defaults = {n: c.default for n, c in TABLES[name].items() if c.default is not None}
        self._lines = bytearray()

    def add(self, row: Row) -> None:
        row = self._defaults | row  # a journal may be older than a column
        line = jsonio.dumps(row)
        if len(line) > _LONGEST_JSON_ROW:
            del line
            self.flush()
            self._parquet.write_table(pa.Table.from_pylist([row], self._parquet.schema))
            return
        self._lines += line + b"\n"
        if len(self._lines) >= _ROW_GROUP_BYTES:
            self.flush()

    def flush(self) -> None:
        if not self._lines:
            return
        lines, self._lines = self._lines, bytearray()
        # By way of JSON, which is four times as fast as `from_pylist` and does not import pandas.
        table = pyarrow.json.read_json(
            pa.BufferReader(lines),
            pyarrow.json.ReadOptions(use_threads=False, block_size=len(lines) + 1),
            pyarrow.json.ParseOptions(self._parquet.schema, unexpected_field_behavior="ignore"),
        )
        self._parquet.write_table(table)


def _case_rows(suite: Suite) -> Iterator[Row]:
    for position, entry in enumerate(suite.entries):
        tags = [{"key": key, "value": value} for key, value in entry.tags.items()]
        case = suite.line(position).decode().rstrip()
        yield entry._asdict() | {"tags": tags, "case": case}


def _rows_within_limit(given: ScoredSession | Row, serialised: bytes) -> Iterator[tuple[str, Row]]:
    """A session's rows. One that is too large to store is kept as a failure of its arm."""
    scored = given if isinstance(given, dict) else jsonio.loads(serialised)
    if len(serialised) <= LARGEST_SESSION_BYTES:
        return _rows_of(scored)
    session = scored["session"]
    problem = (
        f"the session has {len(serialised) / 1e6:,.0f} MB, "
        f"and the most that can be stored is {LARGEST_SESSION_BYTES / 1e6:,.0f} MB"
    )
    say(f"{session['arm']} on case {session['case_id']} counts as failed: {problem}")
    completed = None if session["completed"] is None else False
    failed = Session(
        *SessionKey(*_key_of(session)), [], 0, [], EndReason.ARM_ERROR, 0, completed, problem
    )
    return _rows_of(scored | {"session": jsonio.loads(jsonio.dumps(failed)), "scores": []})


def _rows_of(scored: Row) -> Iterator[tuple[str, Row]]:
    session = scored["session"]
    key = {column: session[column] for column in SESSION_KEY}
    ends_unanswered = any(each["role"] == "user" for each in session["messages"][-1:])
    yield "sessions", session | {"turns": None, "ends_unanswered": ends_unanswered}
    for name in ("scores", "usage"):
        yield from ((name, key | row) for row in scored[name])
    messages_hash = hashed_up_to = 0
    for number, turn in enumerate(session["turns"]):
        added = session["messages"][hashed_up_to : turn["end"]]
        messages_hash, hashed_up_to = derive_seed(messages_hash, content_hash(added)), turn["end"]
        messages = session["messages"][turn["start"] : turn["end"]]
        text = reply_text(messages)
        figures = TurnFigures(
            turn=number,
            reply_chars=0 if is_blank(text) else len(text.strip()),
            formatting_marks=len(_BLOCK_MARK.findall(f"\n{text}")) + text.count("**") // 2,
            tool_calls=len(tool_calls_in(messages)),
            messages_hash=messages_hash,
        )
        yield "turns", key | turn | vars(figures)


def read_cases(folder: Path, case_ids: Collection[str] | None = None) -> Iterator[Case]:
    """Cases in their stored order. A state that several in a row have is parsed once."""
    state: State = {}
    ending = ""
    for row in _revealed_rows(folder, "cases", case_ids):
        if state and row["case"].endswith(ending):
            rest = Case.model_validate(jsonio.loads(row["case"].removesuffix(ending) + "}"))
            yield rest.model_copy(update={"state": state})
        else:
            case = Case.model_validate(jsonio.loads(row["case"]))
            state, ending = case.state, f',"state":{jsonio.dumps(case.state).decode()}}}'
            yield case


def read_sessions(
    folder: Path, case_ids: Collection[str] | None = None, *, exact: bool = False
) -> Iterator[ScoredSession]:
    """Whole sessions in their stored order, which keeps those of one case together.

    The secrets that this process holds are put back. With `exact`, which is for scoring, it is an
    error if the sessions or their cases held any other.
    """
    if exact:
        deque(_revealed_rows(folder, "cases", case_ids, exact), maxlen=0)
    turns = _RowsBySession(_revealed_rows(folder, "turns", case_ids, exact), Turn)
    scores = _RowsBySession(_revealed_rows(folder, "scores", case_ids), Score)
    usage = _RowsBySession(read_rows(folder, "usage", case_ids), Usage)
    for row in _revealed_rows(folder, "sessions", case_ids, exact):
        key = SessionKey(*_key_of(row))
        row["messages"] = [{k: v for k, v in m.items() if v is not None} for m in row["messages"]]
        row["end_reason"] = EndReason(row["end_reason"])
        del row["ends_unanswered"]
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


def _revealed_rows(
    folder: Path, name: str, case_ids: Collection[str] | None, exact: bool = False
) -> Iterator[Row]:
    search_again()
    for row in read_rows(folder, name, case_ids):
        missing: set[str] = set()
        for column in row.keys() - _NAMES if holds_placeholders(jsonio.dumps(row)) else ():
            # No scorer reads an error, which often quotes a key that was refused.
            row[column] = revealed(row[column], None if column == "error" else missing)
        if exact and (unset := [each for each in sorted(missing) if each not in os.environ]):
            raise InputError(
                f"{folder}: case {row['case_id']} held the secret {unset[0]}, which was not "
                "stored. Set that variable to score the text as it was, or set it to nothing to "
                "score it with a placeholder"
            )
        yield row


def read_rows(folder: Path, name: str, case_ids: Collection[str] | None) -> Iterator[Row]:
    """Read a table's rows as they are stored, with the default of each column that it lacks."""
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
