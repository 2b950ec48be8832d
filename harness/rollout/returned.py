"""Reads what a user's agent returned, as messages, through the same code that reads logs.

The text stays as the agent gave it, think tags included, since that is what its user would see.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import Any, NamedTuple

import pydantic

from harness.core import jsonio
from harness.core.messages import Message, message, reports_failure
from harness.core.redaction import excerpt
from harness.logs.items import is_item
from harness.logs.messages import ParsedMessages
from harness.logs.parts import Fields, parts_of
from harness.models.chat import arguments_object
from harness.scoring.turn_view import NO_RESULT


class AgentStep(NamedTuple):
    messages: list[Message]
    reasoning: str | None = None
    latency: float | None = None


def step_from(returned: Any, history: Sequence[Message]) -> AgentStep:
    """Read text, a message or a list of them, or raise a `ValueError`."""
    if isinstance(returned, str):  # the usual reply, so kept quick
        return AgentStep([message("assistant", jsonio.scrub(returned))])
    items = returned if isinstance(returned, list | tuple) else [returned]
    if list(items[: len(history)]) == list(history):
        items = items[len(history) :]  # the whole conversation, with the new messages at its end
    try:
        return _read(jsonio.loads(jsonio.dumps(_without_models(items))))
    except (ValueError, TypeError, RecursionError) as error:
        shown = excerpt(returned)
        raise ValueError(f"the agent returned {shown}, not text or messages: {error}") from None


def _without_models(value: Any) -> Any:
    """Turn the objects of providers' libraries into dicts."""
    if isinstance(value, pydantic.BaseModel):
        value = value.model_dump(mode="json")
    if isinstance(value, dict):
        return {key: _without_models(item) for key, item in value.items()}
    return list(map(_without_models, value)) if isinstance(value, list | tuple) else value


def _read(items: list[Any]) -> AgentStep:
    parsed = ParsedMessages()
    for fields in _as_messages(items):
        parsed.add(fields)
    if not parsed.messages:
        raise ValueError("it has no new message")
    for index, each in enumerate(parsed.messages):
        if each["role"] not in ("assistant", "tool"):
            raise ValueError(f"it has a new {each['role']} message")
        if index in parsed.failed:
            each["content"] = _as_failure(each["content"])
    names = ("reasoning", "reasoning_content")
    thoughts = (fields.get(name) for fields in parsed.fields.values() for name in names)
    reasoning = "\n".join(map(str, filter(None, thoughts))) or None
    return AgentStep(_with_every_result(parsed.messages), reasoning)


def _with_every_result(messages: list[Message]) -> list[Message]:
    """Add a failure for each call that the agent left unanswered and the harness will not run."""
    results: Counter[str] = Counter()
    backwards: list[Message] = []
    for each in reversed(messages):
        if each["role"] == "tool":
            results[each["tool_call_id"]] += 1
        missing: list[Message] = []
        for call in each.get("tool_calls", ()) if backwards else ():
            if results[call["id"]]:
                results[call["id"]] -= 1
            else:
                missing.append({**message("tool", NO_RESULT), "tool_call_id": call["id"]})
        # They follow the results that were given, which calls with one id take in order.
        place = len(backwards)
        while missing and place and backwards[place - 1]["role"] == "tool":
            place -= 1
        backwards[place:place] = reversed(missing)
        backwards.append(each)
    return backwards[::-1]


def _as_messages(items: list[Any]) -> Iterator[Fields]:
    """Fill in what an agent may leave out: the role, or the whole message around its content."""
    for are_blocks, group in groupby(items, _is_block):
        if are_blocks:
            yield {"role": "assistant", "content": list(group)}
        else:
            yield from map(_as_message, group)


def _is_block(item: Any) -> bool:
    if not isinstance(item, dict) or "role" in item or "type" not in item or is_item(item):
        return False
    return "tool_calls" not in item and all(part.kind != "unknown" for part in parts_of(item))


def _as_message(item: Any) -> Fields:
    if isinstance(item, str):
        return {"role": "assistant", "content": item}
    if not isinstance(item, dict):
        raise ValueError("a message is text, or has a role and content")
    if "role" not in item and not is_item(item) and item.keys() & {"content", "tool_calls"}:
        return {"role": "assistant", "content": None, **item}
    if item.get("role") == "tool" and _is_data(content := item.get("content", "")):
        return item | {"content": jsonio.dumps(content).decode()}
    return item


def _is_data(content: Any) -> bool:
    """Whether a tool's result is a value, such as a list of names, and not content blocks."""
    if isinstance(content, list) and content:
        return not all(isinstance(each, dict) and "type" in each for each in content)
    return not isinstance(content, str)


def _as_failure(result: str) -> str:
    """Put the mark of failure in the text, which is all that is stored and that the judge reads."""
    if reports_failure(arguments_object(result) or {}):
        return result
    return jsonio.dumps({"error": result or "the call failed"}).decode()
