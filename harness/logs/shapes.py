"""A record that holds a whole conversation, as a `Conversation`."""

import ast
import re
from collections.abc import Iterable
from datetime import datetime
from typing import Any

from harness.core import jsonio
from harness.core.conversation import Conversation
from harness.core.errors import InputError
from harness.core.hashing import content_hash
from harness.files import values
from harness.files.jsonfiles import check_depth
from harness.files.tables import Row
from harness.logs.columns import USUAL_NAMES
from harness.logs.messages import ParsedMessages

MAX_MESSAGES = 100_000

_TIMES = USUAL_NAMES["time"].split()
_NO_DATE = re.compile(r"\d{1,5}(?:[.,]\d+)?|\d\d?:\d\d[\d:. ]*(?:[AaPp][Mm])?")
_NOT_METADATA = ("id", "messages", "system", "time", "end_time", "user_id")


def holds_messages(row: Row, columns: dict[str, str]) -> bool:
    """Whether the row has a list of messages. A column named `conversation` may hold an id."""
    value = row.cells.get(columns.get("messages", ""))
    if isinstance(value, str):
        return value.lstrip().startswith("[")
    return isinstance(value, list | dict)


def from_record(row: Row, columns: dict[str, str]) -> Conversation:
    transcript = ParsedMessages()
    try:
        logged = _listed(row.cells[columns["messages"]])
        system = row.cells.get(columns.get("system", ""))
        if system and not values.is_empty(system):
            transcript.add({"role": "system", "content": system})
        transcript.extend(logged)
    except ValueError as error:
        raise row.error(columns["messages"], str(error)) from None
    if columns.get("id") == columns["messages"]:
        columns = {field: name for field, name in columns.items() if field != "id"}
    return assemble(row, columns, transcript, _message_times(row, transcript))


def assemble(
    row: Row, columns: dict[str, str], transcript: ParsedMessages, times: Iterable[datetime | None]
) -> Conversation:
    """The conversation whose own fields are in `row`."""
    if not 0 < len(transcript.messages) <= MAX_MESSAGES:
        count = len(transcript.messages)
        raise InputError(f"{row.place}: it has {count} messages, and 1 to {MAX_MESSAGES} are read")

    def column(field: str) -> str:
        return columns.get(field, "")

    known = [t for t in (*times, time_of(row, column("time")), row.moment(column("end_time"))) if t]
    used = {column(field) for field in _NOT_METADATA}
    return Conversation(
        id=row.label(column("id")) or content_hash(transcript.messages),
        place=row.place,
        messages=transcript.messages,
        metadata=_metadata(row, used),
        message_metadata=transcript.fields,
        user_id=row.label(column("user_id")) or _api_user(row, columns),
        started_at=min(known, default=None),
        ended_at=max(known, default=None),
        arm=None if isinstance(row.cells.get(column("arm")), dict) else row.label(column("arm")),
        task=row.label(column("task")),
        trial=trial_of(row, column("trial")),
        completed=row.flag(column("completed")),
    )


def time_of(row: Row, column: str) -> datetime | None:
    """The time in a column. One named `time` may hold a duration or a time of day instead."""
    if column == "time" and _NO_DATE.fullmatch(str(row.cells.get(column)).strip()):
        return None
    return row.moment(column)


def trial_of(row: Row, column: str) -> int | None:
    """The trial's number. `trial: true` is about the user's subscription."""
    return None if isinstance(row.value(column), bool) else row.integer(column)


def _api_user(row: Row, columns: dict[str, str]) -> str | None:
    """The user of a request: OpenAI has it in `user`, and Anthropic in `metadata`."""
    metadata = row.cells.get("metadata")
    user = metadata.get("user_id") if isinstance(metadata, dict) else None
    if user is None and holds_messages(row, columns):
        user = row.cells.get("user")
    return (values.label(user) or None) if isinstance(user, str | int) else None


def _listed(logged: Any) -> Any:
    if isinstance(logged, str):
        try:
            logged = jsonio.loads(logged)
        except ValueError:
            logged = _python_literal(logged)
    if isinstance(logged, dict) and all(isinstance(each, list) for each in logged.values()):
        # `datasets` stores a sequence of objects as an object of sequences.
        return [dict(zip(logged, each, strict=True)) for each in zip(*logged.values(), strict=True)]
    return logged


def _python_literal(cell: str) -> Any:
    """Read a list as Python spells it, which is how pandas writes one into a cell."""
    try:
        return jsonio.scrub(ast.literal_eval(cell))
    except (ValueError, TypeError, SyntaxError, MemoryError, RecursionError):
        raise ValueError("the cell is not valid JSON") from None


def _message_times(row: Row, transcript: ParsedMessages) -> list[datetime | None]:
    return [
        time_of(Row(row.place, fields), name)
        for fields in transcript.fields.values()
        if (name := next((name for name in _TIMES if name in fields), None))
    ]


def _metadata(row: Row, used: set[str]) -> dict[str, Any]:
    others = {name: row.value(name) for name in row.cells if name not in used}
    if isinstance(others.get("metadata"), dict):
        others = others.pop("metadata") | others
    try:
        check_depth(others)
    except ValueError as error:
        raise InputError(f"{row.place}: {error}") from None
    return {name: value for name, value in others.items() if not values.is_empty(value)}
