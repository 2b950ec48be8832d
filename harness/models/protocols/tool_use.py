"""Puts tools and the history of their calls in the form that strict servers take.

All of this is for the wire. The stored transcript keeps its own ids and messages.
"""

import re
from collections.abc import Callable, Iterator, Sequence
from itertools import count
from typing import Any, cast

from harness.core.messages import Message, ToolCall
from harness.models.chat import SentMessage
from harness.models.protocols.base import Fields

_NAMED_ID = re.compile(r"functions\.[\w.-]+:\d+")
_NO_RESULT = "(no result)"


def function_of(tool: Fields) -> Fields:
    """A declaration's function. A strict one lists every property, and allows no others."""
    function: Fields = tool["function"]
    if not function.get("strict"):
        return function
    return function | {"parameters": _closed(function["parameters"])}


def _closed(schema: Any) -> Any:
    if not isinstance(schema, dict):
        return schema
    closed = dict(schema)
    for key in schema.keys() & {"properties", "$defs"}:
        closed[key] = {name: _closed(each) for name, each in schema[key].items()}
    for key in schema.keys() & {"anyOf", "oneOf", "allOf", "prefixItems"}:
        closed[key] = [_closed(each) for each in schema[key]]
    if "items" in schema:
        closed["items"] = _closed(schema["items"])
    if "properties" in schema:
        closed |= {"required": list(schema["properties"]), "additionalProperties": False}
    if "default" in closed and closed["default"] is None:
        del closed["default"]
    if "$ref" in closed and len(closed) > 1:  # a reference may have nothing beside it
        closed["anyOf"] = [{"$ref": closed.pop("$ref")}]
    return closed


def fitted(
    messages: Sequence[Message], *, keep_own_ids: bool, named_ids: bool = False
) -> list[SentMessage]:
    """The messages with each set of calls in one message, then its results, under fitting ids.

    The model's own ids are kept, since a gateway may hide a signature in one. Others become nine
    letters and digits, which Mistral needs and all take. Kimi's template reads the tool's name from
    the id, so where the model writes `named_ids`, every id has that form.
    """
    own = (call for each in messages if "echo" in each for call in each.get("tool_calls", ()))
    named_ids = named_ids or any(_NAMED_ID.fullmatch(call["id"]) for call in own)
    numbers = count()

    def wire_id(call: ToolCall, is_own: bool) -> str:
        number = next(numbers)
        if named_ids and keep_own_ids:
            return f"functions.{call['function']['name']}:{number}"
        return call["id"] if is_own and keep_own_ids else f"tool{number:05}"

    sent: list[SentMessage] = []
    waiting: list[tuple[str, str]] = []  # the stored id and the wire id of each unanswered call
    for each in _with_parallel_calls_joined(cast(Sequence[SentMessage], messages)):
        if each["role"] == "tool":
            if pair := next((p for p in waiting if p[0] == each.get("tool_call_id")), None):
                waiting.remove(pair)
                each = {**each, "tool_call_id": pair[1]}
        else:
            sent += (
                {"role": "tool", "content": _NO_RESULT, "tool_call_id": new} for _, new in waiting
            )
            calls = each.get("tool_calls", [])
            waiting = [(call["id"], wire_id(call, "echo" in each)) for call in calls]
            if calls:
                renamed = zip(calls, waiting, strict=True)
                each = {**each, "tool_calls": [{**call, "id": new} for call, (_, new) in renamed]}
        sent.append(each)
    return sent


def _with_parallel_calls_joined(messages: Sequence[SentMessage]) -> list[SentMessage]:
    """Some logs have a message for each of several calls, and only then their results."""
    joined: list[SentMessage] = []
    for each in messages:
        if joined and each["role"] == "assistant" and "tool_calls" in joined[-1]:
            first = joined.pop()
            text = "\n\n".join(filter(None, (first["content"], each["content"])))
            calls = [*first["tool_calls"], *each.get("tool_calls", ())]
            each = {**first, "content": text, "tool_calls": calls}
        joined.append(each)
    return joined


def assistant_items(
    said: SentMessage, text_item: Fields, call_item: Callable[[ToolCall], Fields]
) -> Iterator[Fields]:
    """An assistant's message as a list of items, for the formats that have one.

    Servers check that reasoning comes back unchanged and in its place. So a message with an echo is
    sent as it came, but for what the history has since changed in its text or its calls.
    """
    calls = [call_item(call) for call in said.get("tool_calls", ())]
    echo = said.get("echo") or {}
    is_as_written = echo.get("text") == said["content"]
    text = [text_item] if said["content"].strip() and not is_as_written else []
    for item in echo.get("items", ()):
        if calls and item["type"] == calls[0]["type"]:
            yield from text
            text = []
            yield item | calls.pop(0)
        elif is_as_written or item["type"] != text_item["type"]:
            yield item
    yield from text
    yield from calls
