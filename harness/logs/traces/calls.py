"""The model calls of a trace that may have spoken to the user."""

from typing import NamedTuple

from harness.core.messages import Message
from harness.logs.payloads import object_in
from harness.logs.requests.request import DISTINCT_LENGTH, final_words, split_at_user
from harness.logs.requests.responses import response_ids
from harness.logs.traces.span import Span
from harness.logs.traces.speech import SpeechReader
from harness.logs.traces.tree import SpanTree

UNSEEN = ("tool", "check")
"""No model call under a span of these kinds speaks to the user."""


_Read = tuple[Span, list[Message], list[Message]]


class Call(NamedTuple):
    span: Span
    request: list[Message]
    """Up to the last user's message."""
    reply: list[Message]
    """All after it: earlier steps of the turn, and what this call wrote."""


def links_of(calls: list[Call], writer: Call) -> tuple[str | None, str | None]:
    """The id of the response that gave a turn's reply, and of the earlier one that it continues."""
    links = {call.span.id: _response_ids(call.span) for call in calls}
    previous_of = dict(links.values())
    own, previous = links.get(writer.span.id, (None, None))
    while previous and previous in previous_of:  # a step of this turn
        previous = previous_of.pop(previous)
    return own, previous


def _response_ids(span: Span) -> tuple[str | None, str | None]:
    own, previous = response_ids(span.metadata | object_in(span.input), span.output)
    return span.response_id or own, span.previous_id or previous


def calls_under(tree: SpanTree, tops: list[Span], speech: SpeechReader) -> list[Call]:
    """The calls in order. One that two SDKs record, a span inside a span, is one."""
    calls: list[Call] = []
    read = [each for top in tops for each in _innermost_readable(tree, top, speech)]
    for span, prompt, completion in sorted(read, key=lambda each: each[0].start or 0):
        request, steps = split_at_user(prompt)
        if not request and calls:  # only what is new was logged, or nothing
            request, known = calls[-1].request, calls[-1].reply
            steps = known + [each for each in steps if each not in known]
        calls.append(Call(span, request, steps + completion))
    return calls


def without_own_prompting(calls: list[Call]) -> list[Call]:
    """For the calls of one turn: an agent may go on writing to its model in the user's role.

    That starts where a request repeats what an earlier call of the turn wrote. Only the tool calls
    are kept of it.
    """
    written: list[str] = []
    mended = []
    for call in calls:
        own = (
            index
            for index, each in enumerate(call.request)
            if each["role"] == "assistant" and any(text in each["content"] for text in written)
        )
        request, _ = split_at_user(call.request[: next(own, None)])
        steps = tool_steps(call.request[len(request) :]) + call.reply
        mended.append(Call(call.span, request, steps) if request else call)
        if len(text := final_words(call.reply)) >= DISTINCT_LENGTH:
            written.append(text)
    return mended


def index_of(asked: str, request: list[Message]) -> int | None:
    """The last of the user's messages that is the question, or else that quotes it."""
    users = {n: each["content"] for n, each in enumerate(request) if each["role"] == "user"}
    exact = [n for n, text in users.items() if text == asked]
    return max(exact or [n for n, text in users.items() if asked in text], default=None)


def tool_steps(messages: list[Message]) -> list[Message]:
    return [each for each in messages if each["role"] == "tool" or each.get("tool_calls")]


def _innermost_readable(tree: SpanTree, top: Span, speech: SpeechReader) -> list[_Read]:
    """Of model spans that lie one in another, the inner ones, unless the outer says more."""
    found: dict[str, list[_Read]] = {}
    for span in reversed(list(tree.walk([top], UNSEEN))):
        inner = [each for child in tree.children(span) for each in found.pop(child.id, [])]
        if span.kind == "model" and not any(prompt and wrote for _, prompt, wrote in inner):
            prompt, wrote = speech.prompt(span) or [], speech.completion(span) or []
            if inner and not prompt:
                prompt = inner[0][1]
            if wrote or (prompt and not inner):
                inner = [(span, prompt, wrote)]
        found[span.id] = inner
    return found[top.id]
