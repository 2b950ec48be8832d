"""A record that holds a list of messages, or a request and its response, as a `Conversation`."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from datetime import datetime
from typing import Any

from harness.core.conversation import MODEL_CALLS, Conversation
from harness.core.errors import InputError
from harness.core.hashing import content_hash
from harness.core.messages import Message
from harness.files import values
from harness.files.jsonfiles import check_depth
from harness.files.tables import Row, keyed
from harness.logs.account import Account
from harness.logs.columns import Columns
from harness.logs.identifiers import arm_in, id_in, is_user, user_in
from harness.logs.lists import listed_messages
from harness.logs.messages import ParsedMessages, plain_messages
from harness.logs.parts import first_name
from harness.logs.payloads import (
    REQUEST_SPEECH,
    decoded,
    request_messages,
    response_messages,
    value_at,
)
from harness.logs.requests.request import Request
from harness.logs.requests.responses import response_ids
from harness.logs.streams import streamed
from harness.logs.tagged_calls import has_tagged_calls, with_tagged_calls
from harness.logs.times import TIMES, time_of
from harness.logs.traces.span import model_call_in

MAX_MESSAGES = 100_000

OWN_FIELDS = ("id", "system", "time", "end_time", "user_id", "arm", "task", "trial", "completed")

_NOT_METADATA = ("id", "messages", "system", "time", "end_time", "user_id")
_REQUESTS = ("request", "request_body", "proxy_server_request", "prompt", "input", "inputs")
_RESPONSES = (
    *("response", "response_body", "completion", "output", "outputs", "reply"),
    *("assistant_message", "assistant_response", "model_completion"),
)
_BESIDE_MESSAGES = {*_RESPONSES, "system", "system_prompt", "response_id", "previous_response_id"}
_READ = ("messages", *OWN_FIELDS)


def messages_column(row: Row, columns: dict[str, str], mapping: Columns) -> str | None:
    """The column that has a list of messages or a request. `conversation` may hold an id."""
    value = row.cells.get(columns.get("messages", ""))
    value = None if value in ({}, "{}") else value  # LiteLLM has them in the request instead
    if isinstance(value, list | dict) or (
        isinstance(value, str) and value.lstrip()[:1] in ("[", "{")
    ):
        return columns["messages"]
    if "role" in columns and "content" in columns:
        return None
    names = [mapping.named["user"]] if "user" in mapping.named else [*_REQUESTS]
    names.append(columns.get("user", ""))
    return next((name for name in names if request_messages(row.cells.get(name))), None)


def from_record(row: Row, column: str, mapping: Columns, account: Account) -> Request:
    """Read the messages in `column`, and the response to them if the record has one."""
    logged = decoded(row.cells[column])
    if isinstance(logged, dict) and (messages := request_messages(logged)):
        request = {k: v for k, v in keyed(logged).items() if k not in REQUEST_SPEECH}
        row, logged = replace(row, cells=request | row.cells), messages
    columns = mapping.of(row) | {"messages": column}
    if columns.get("id") == column:
        del columns["id"]
    transcript = ParsedMessages(mapping.roles, account.notes)
    try:
        system = row.cells.get(columns.get("system", ""))
        if system and not values.is_empty(system):
            transcript.add({"role": "system", "content": system})
        start = len(transcript.messages)
        transcript.extend(listed_messages(logged, mapping, account.notes))
    except ValueError as error:
        raise row.error(column, str(error)) from None
    awaits_reply = bool(transcript.messages) and transcript.messages[-1]["role"] != "assistant"
    # A request that failed has an empty response, and is a request all the same.
    is_request = column in _REQUESTS or (
        awaits_reply and not row.cells.keys().isdisjoint(_RESPONSES)
    )
    example = _example_of(row) if column == "prompt" and columns.get("id", "id") == "id" else None
    response = _add_response(transcript, row, mapping)
    own, previous = response_ids(row.cells, row.cells.get(response or ""))
    if response:
        account.used({"assistant": response}, ["assistant"])
        row = replace(row, cells={k: v for k, v in row.cells.items() if k != response})
    transcript.read_system_as_assistant(start)
    account.used(columns, _READ)
    transcript = with_tagged_calls(transcript)
    conversation = assemble(
        row, columns, transcript.messages, transcript.fields, _message_times(row, transcript)
    )
    if example and conversation.task is None:
        conversation = replace(conversation, task=example)

    is_partial = (is_request or response is not None) and not conversation.is_trial
    is_own_id = columns.get("id", "id") == "id" and "id" not in mapping.named
    may_be_request = is_partial or conversation.messages[-1]["role"] == "user"
    session = None if is_own_id and may_be_request else id_in(row, columns.get("id", ""))
    position = position_of(row, columns.get("order", "")) if is_partial else None
    return Request(
        conversation, session, is_partial, position, response_id=own, previous_id=previous
    )


def from_finished_chat(
    row: Row, columns: dict[str, str], mapping: Columns, account: Account
) -> Request | None:
    """Read the commonest record as `from_record` would, without the steps that only others need."""
    logged = row.cells.get("messages")
    is_bare = columns.get("messages") == "messages" and _BESIDE_MESSAGES.isdisjoint(row.cells)
    if not (is_bare and mapping.reads_speech_as_usual and isinstance(logged, list)):
        return None
    messages = plain_messages(logged)
    if not messages or messages[-1]["role"] != "assistant" or has_tagged_calls(messages):
        return None
    account.used(columns, _READ)
    return Request(assemble(row, columns, messages, {}), id_in(row, columns.get("id", "")))


def is_no_chat_request(row: Row) -> bool:
    """Whether a gateway logged a request for embeddings or moderation, beside those for replies."""
    response = decoded(row.cells.get("response") or row.cells.get("response_body"))
    found = value_at(response, "data", 0) or value_at(response, "results", 0)
    return isinstance(found, dict) and not found.keys().isdisjoint(("embedding", "category_scores"))


def _example_of(row: Row) -> str | None:
    """The example that a rollout is a repeat of, or None for a record that is no rollout."""
    is_graded = not row.cells.keys().isdisjoint(("reward", "answer"))
    is_rollout = is_graded or isinstance(decoded(row.cells.get("completion")), list)
    return id_in(row, "example_id") or (id_in(row, "id") if is_rollout else None)


def assemble(
    row: Row,
    columns: dict[str, str],
    messages: list[Message],
    message_fields: dict[int, dict[str, Any]],
    times: Iterable[datetime | None] = (),
) -> Conversation:
    """The conversation whose own fields are in `row`."""
    if not 0 < len(messages) <= MAX_MESSAGES:
        count = len(messages)
        raise InputError(f"{row.place}: it has {count} messages, and 1 to {MAX_MESSAGES} are read")
    own = {field: read(row, columns[field]) for field, read in _READERS.items() if field in columns}
    known = list(filter(None, (*times, own.get("time"), own.get("end_time"))))
    return Conversation(
        id=own.get("id") or content_hash(messages),
        place=row.place,
        messages=messages,
        metadata=_metadata(row, set(map(columns.get, _NOT_METADATA))),
        message_metadata=message_fields,
        user_id=own.get("user_id") or _api_user(row, columns),
        started_at=min(known) if known else None,
        ended_at=max(known) if known else None,
        arm=own.get("arm"),
        task=own.get("task"),
        trial=own.get("trial"),
        completed=own.get("completed"),
    )


def trial_of(row: Row, column: str) -> int | None:
    """The trial's number. `trial: true` is about the user's subscription."""
    return None if isinstance(row.value(column), bool) else row.integer(column)


_READERS: dict[str, Callable[[Row, str], Any]] = {
    "time": time_of,
    "end_time": time_of,
    "id": id_in,
    "user_id": user_in,
    "arm": arm_in,
    "task": id_in,
    "trial": trial_of,
    "completed": Row.flag,
}


def position_of(row: Row, column: str) -> float | None:
    """The row's place in its conversation. `turn_id` may hold an id, which gives none."""
    if column == "turn_id" and any(map(str.isalpha, row.label(column) or "")):
        return None
    return row.number(column)


def _add_response(transcript: ParsedMessages, row: Row, mapping: Columns) -> str | None:
    """Returns the column that it was in. An `answer` beside messages is only a reference."""
    names = [mapping.named["assistant"]] if "assistant" in mapping.named else _RESPONSES
    present = [name for name in names if name in row.cells]
    if not (present and transcript.messages):
        return None
    column = next((name for name in present if not values.is_empty(row.cells[name])), present[0])
    try:
        response = streamed(decoded(row.cells[column]))
    except ValueError as error:
        raise row.error(column, str(error)) from None
    reply, last = response_messages(response), transcript.messages[-1]
    if last["role"] == "assistant" and (reply is None or column != "response"):
        return None
    if reply is None and (values.is_empty(response) or value_at(response, "error")):
        cause = value_at(response, "error") or row.value("error")
        # The user got nothing, which is an empty turn.
        reply = [{"role": "assistant", "content": ""} | ({"error": cause} if cause else {})]
    known = len(transcript.messages)
    try:
        transcript.extend(reply or [{"role": "assistant", "content": row.cells[column]}])
        call = model_call_in(value_at(response, "usage"))
    except ValueError as error:
        raise row.error(column, str(error)) from None
    if transcript.messages[known:] == [last]:  # the list of messages had it already
        transcript.messages.pop()
        transcript.fields.pop(known, None)
    elif call:
        transcript.fields.setdefault(len(transcript.messages) - 1, {})[MODEL_CALLS] = [call]
    return column


def _api_user(row: Row, columns: dict[str, str]) -> str | None:
    """The user of a request: OpenAI has it in `user`, and Anthropic in `metadata`."""
    metadata = row.cells.get("metadata")
    user = metadata.get("user_id") if isinstance(metadata, dict) else None
    if user is None and columns.get("messages", "user") != "user":
        user = row.cells.get("user")
    name = values.label(user) if isinstance(user, str | int) else None
    return name if is_user(name) else None


def _message_times(row: Row, transcript: ParsedMessages) -> list[datetime | None]:
    return [
        time_of(Row(row.place, fields), name)
        for fields in transcript.fields.values()
        if (name := first_name(fields, TIMES))
    ]


def _metadata(row: Row, used: set[str | None]) -> dict[str, Any]:
    if used.issuperset(row.cells):
        return {}
    others = {name: row.value(name) for name in row.cells if name not in used}
    if isinstance(others.get("metadata"), dict):
        others = others.pop("metadata") | others
    try:
        check_depth(others)
    except ValueError as error:
        raise InputError(f"{row.place}: {error}") from None
    return {name: value for name, value in others.items() if not values.is_empty(value)}
