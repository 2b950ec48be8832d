"""JSON of no named format: a conversation, a gateway's request and response, or a list of them."""

from collections.abc import Iterator, Sequence
from typing import Any

from harness.core.errors import InputError
from harness.logs.formats.base import (
    LogFormat,
    Placed,
    Record,
    holds_conversation,
    numbered,
    value_at,
)
from harness.logs.messages import is_bare_message, is_message

_WRAPPERS = ("data", "conversations", "records", "results", "items", "rows", "chats", "logs")


def records_in(
    place: str, value: Any, file_name: str | None, formats: Sequence[LogFormat]
) -> Iterator[Placed]:
    """The plain records in a JSON value: itself, or those that it wraps."""
    listed = _wrapped_list(value)
    for at, item in [(place, value)] if listed is None else numbered(place, listed):
        if not isinstance(item, dict):
            yield at, {"messages": item} if isinstance(item, list) else item
        elif not (matches := [each for each in formats if each.recognises(item)]):
            yield at, _with_gateway_reply(item)
        elif len(matches) == 1:
            yield from matches[0].read(at, item, file_name)
        else:
            names = " and ".join(sorted(type(each).__name__ for each in matches))
            raise InputError(f"{at}: it has the fields of several formats: {names}")


def _wrapped_list(value: Any) -> Any:
    """The list of conversations that a value is or has, or None."""
    if isinstance(value, list):
        return value if value and not is_bare_message(value[0]) else None
    if isinstance(value, dict) and "messages" not in value:
        for name in _WRAPPERS:
            if isinstance(first := value_at(value, name, 0), dict) and holds_conversation(first):
                return value[name]
    return None


def _with_gateway_reply(record: Record) -> Record:
    if isinstance(value_at(record, "request", "messages"), list):
        record = {k: v for k, v in record.items() if k != "request"} | record["request"]
    if "response" in record and isinstance(record.get("messages"), list):
        response = record["response"]
        reply = value_at(response, "choices", 0, "message") or response
        if isinstance(reply, str) and value_at(record, "messages", -1, "role") != "assistant":
            reply = {"role": "assistant", "content": reply}
        if is_message(reply):
            return record | {"messages": [*record["messages"], reply], "response": None}
    return record
