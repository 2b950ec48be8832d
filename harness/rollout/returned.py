"""Reads what a user's agent returned, as messages, through the same code that reads logs.

The text stays as the agent gave it, think tags included, since that is what its user would see.
"""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import asdict, is_dataclass
from itertools import groupby
from typing import Any, NamedTuple

import pydantic
import pydantic_core

from harness.core import jsonio
from harness.core.conversation import ModelCall
from harness.core.errors import Unavailable
from harness.core.messages import Message, message, reports_failure
from harness.core.redaction import excerpt
from harness.logs.items import from_pydantic_ai, is_item, is_pydantic_ai
from harness.logs.messages import TEXT_KEYS, ParsedMessages, is_message
from harness.logs.parts import Fields, first_of, parts_of
from harness.logs.payloads import response_messages, value_at
from harness.logs.traces.span import model_call_in
from harness.models.chat import arguments_object
from harness.models.protocols.chat_completions import with_hidden_thinking
from harness.models.protocols.failures import TransientError, error_inside, error_kind
from harness.scoring.turn_view import NO_RESULT

_MOST_TOKENS = 2**31 - 1  # what the column holds
_RESULT_KEYS = ("result", "output")


class AgentStep(NamedTuple):
    messages: list[Message]
    reasoning: str | None = None
    latency: float | None = None
    usage: Sequence[Fields] = ()
    """For each model call that an agent reported, the fields of `Usage` that it can know."""
    added: Sequence[int] = ()
    """The positions of the messages that were recorded, and that the agent did not return."""
    unseen_calls: str | None = None
    overlaps: Sequence[tuple[int, int]] = ()
    """As in `Turn`, by position in this step."""
    tool_parts: Sequence[tuple[str, str]] = ()
    """The tools of the frameworks' agents that ran, and their arguments, called or not."""
    ran_with: Sequence[tuple[int, int, Fields]] = ()
    """A message's position, that of a call in it, and the other arguments that the tool got."""


def step_from(returned: Any, history: Sequence[Message]) -> AgentStep:
    """Read text, messages or a provider's whole response, or raise a `ValueError`.

    A provider's report of an outage raises `Unavailable`.
    """
    if isinstance(returned, str):  # the usual reply, so kept quick
        return AgentStep([message("assistant", jsonio.scrub(returned))])
    items = returned if isinstance(returned, list | tuple) else [returned]
    if list(items[: len(history)]) == list(history):
        items, history = items[len(history) :], ()  # quicker than reading them all again
    try:
        return _read(jsonio.loads(jsonio.dumps(_without_models(items))), history)
    except (ValueError, TypeError, RecursionError) as error:
        shown = excerpt(returned)
        if isinstance(returned, dict) and _is_an_outage(returned):
            raise Unavailable(f"the agent returned {shown}") from None
        raise ValueError(f"the agent returned {shown}, not text or messages: {error}") from None


def says_it_made_no_calls(returned: Any) -> bool:
    """A provider's last message may have empty `tool_calls` too, but it has other keys."""
    keys = {"content", "tool_calls", "usage"}
    is_handmade = isinstance(returned, dict) and returned.keys() <= keys
    return is_handmade and returned.get("tool_calls") == []


def _is_an_outage(body: Fields) -> bool:
    """Whether it is a provider's error, which some gateways send with status 200."""
    status, said = error_inside(pydantic_core.to_json(body, serialize_unknown=True))
    return status != 200 and error_kind(status, said.decode()) is TransientError


def _without_models(value: Any) -> Any:
    """Turn the objects of providers' libraries into dicts."""
    if isinstance(value, pydantic.BaseModel):
        value = value.model_dump(mode="json", fallback=str)
    elif is_dataclass(value):
        value = pydantic_core.to_jsonable_python(value, bytes_mode="base64", serialize_unknown=True)
    if isinstance(value, dict):
        return {key: _without_models(item) for key, item in value.items()}
    return list(map(_without_models, value)) if isinstance(value, list | tuple) else value


def _read(items: list[Any], history: Sequence[Message]) -> AgentStep:
    parsed = ParsedMessages()
    reported = []
    given = list(_as_messages(items))
    answered = [fields["tool_call_id"] for fields, _ in given if fields.get("tool_call_id")]
    for fields, usage in given:
        for piece in _with_results_apart(fields, answered):
            parsed.add(piece)
        reported.append((len(parsed.messages) - 1, fields, usage))
    start = _repeated(parsed.messages, history)
    if len(parsed.messages) <= start:
        raise ValueError("it has no new message")
    for index, each in enumerate(parsed.messages[start:], start):
        if each["role"] not in ("assistant", "tool"):
            raise ValueError(f"it has a new {each['role']} message")
        if index in parsed.failed:
            each["content"] = _as_failure(each["content"])
    names = ("reasoning", "reasoning_content")
    others = (fields for index, fields in parsed.fields.items() if index >= start)
    thoughts = (fields.get(name) for fields in others for name in names)
    new = [(fields, usage) for index, fields, usage in reported if index >= start]
    spent = [call for _, usage in new for call in usage_in(usage)]
    if spent and any(usage is None and fields.get("tool_calls") for fields, usage in new):
        spent += usage_in([{}])  # a model asked for those calls, at a cost that is not known
    return AgentStep(
        _with_every_result(parsed.messages[start:]),
        reasoning="\n".join(map(str, filter(None, thoughts))) or None,
        usage=spent,
    )


def _with_results_apart(said: Fields, answered: list[Any]) -> list[Fields]:
    """Split a message into the calls that carry their own result, those results, and the rest."""

    def has_run(call: Any) -> bool:
        if not isinstance(call, dict) or call.get("id") in answered:
            return False
        return any(name in call for name in _RESULT_KEYS) or reports_failure(call)

    calls = said.get("tool_calls")
    if not isinstance(calls, list) or not (done := list(filter(has_run, calls))):
        return [said]
    results = [
        {
            "role": "tool",
            "tool_call_id": call.get("id"),
            "content": first_of(call, (*_RESULT_KEYS, "error")),
            "is_error": reports_failure(call),
        }
        for call in done
    ]
    results = list(map(_as_message, results))
    rest = said | {"tool_calls": [call for call in calls if not has_run(call)]}
    if not any(map(rest.get, ("tool_calls", *TEXT_KEYS))):
        return [said, *results]
    return [{"role": "assistant", "tool_calls": done}, *results, rest]


def _repeated(messages: Sequence[Message], history: Sequence[Message]) -> int:
    """How many of the messages an agent was given, if it returned the whole conversation."""
    asked, returned = (
        [index for index, each in enumerate(side) if each["role"] == "user"]
        for side in (history, messages)
    )
    if not 0 < len(returned) <= len(asked):
        return 0
    is_the_same = messages[returned[-1]]["content"] == history[asked[-1]]["content"]
    return returned[-1] + len(history) - asked[-1] if is_the_same else 0


def usage_in(usage: Any) -> Iterator[Fields]:
    """Read the usage of one model call, or a list of them."""
    usage = _without_models(usage)
    for each in usage if isinstance(usage, list) else filter(None, [usage]):
        if not isinstance(each, dict):
            raise ValueError("`usage` is an object, with counts of tokens or a `cost`")
        tokens, cost = asdict(_tokens_in(each)), each.get("cost")
        cost = None if cost is None else float(cost)
        if tokens["prompt_tokens"] and (written := each.get("cache_creation_input_tokens")):
            tokens["cache_write_tokens"] = int(written)
        in_range = all(0 <= count <= _MOST_TOKENS for count in tokens.values())
        if not in_range or not 0 <= (cost or 0) < math.inf:
            raise ValueError("its `usage` is negative, or too large")
        yield tokens | {"cost": cost}


def _tokens_in(usage: Fields) -> ModelCall:
    """Give zeros, which mean unknown, unless both the prompt's and the reply's could be read."""
    read = model_call_in(usage) or ModelCall(0, 0, 0)
    prompt, cached = read.prompt_tokens, read.cached_tokens
    prompt += cached if 0 <= prompt < cached else 0  # they were counted apart
    completion = with_hidden_thinking(read.completion_tokens, usage, prompt, cached)
    counts = {n for name, n in usage.items() if "token" in name.lower() and isinstance(n, int)}
    is_half_read = not (prompt and completion) and counts - {0, prompt, completion, cached}
    return ModelCall(0, 0, 0) if is_half_read else ModelCall(prompt, completion, cached)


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


def _as_messages(items: list[Any]) -> Iterator[tuple[Fields, Any]]:
    """Give each message with its usage, if it has any.

    An agent may leave out the role, or the whole message around its content.
    """
    for are_blocks, group in groupby(items, _is_block):
        if are_blocks:
            yield {"role": "assistant", "content": list(group)}, None
            continue
        for item in group:
            if not (inside := _messages_inside(item)):
                yield _as_message(item), _usage_of(item)
            elif total := _usage_of(item):  # which takes the place of each message's own
                *earlier, (last, _) = _as_messages(inside)
                yield from ((fields, []) for fields, _ in earlier)
                yield last, total
            else:
                yield from _as_messages(inside)


def _messages_inside(item: Any) -> list[Any] | None:
    """The messages of a provider's response or a graph's state, or None for anything else."""
    if is_pydantic_ai(item):
        return from_pydantic_ai(item)
    if not isinstance(item, dict) or is_message(item):
        return None
    listed = value_at(item, "messages")
    return listed if isinstance(listed, list) else response_messages(item)


def _usage_of(item: Any) -> Any:
    return first_of(item, ("usage", "usage_metadata")) if isinstance(item, dict) else None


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
