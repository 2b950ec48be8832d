"""A logged conversation as a session."""

import json
from dataclasses import replace
from typing import Any

from harness.core import jsonio
from harness.core.conversation import MODEL_CALLS, Conversation, ModelCall, replies, user_turns
from harness.core.messages import Message, arguments_of, tool_calls_in
from harness.core.session import EndReason, Session, Turn, Usage
from harness.logs.fields import plain_fields
from harness.models.reasoning import split_reasoning

_REASONING = ("reasoning", "reasoning_content")


def session_of(conversation: Conversation, arm: str) -> Session:
    """Its case and its repeat are known only once the whole log is read."""
    messages, reasoning = reasoning_apart(conversation)
    starts = user_turns(messages)
    turns = [_turn(conversation, reasoning, span) for span in replies(messages)]
    if turns:
        fields = jsonio.loads(turns[-1].metadata or "{}")
        if overall := plain_fields(conversation.metadata):
            fields["conversation"] = overall
        turns[-1] = replace(turns[-1], completed=conversation.completed, metadata=_json(fields))
    # Without a reply there is nothing to score, but a failure must stay in the denominator.
    unanswered = EndReason.ARM_ERROR if conversation.completed is False else EndReason.SKIPPED
    error = conversation.metadata.get("error")
    return Session(
        arm=arm,
        case_id="",
        repeat=0,
        messages=messages,
        history_length=starts[0] if starts else len(messages),
        turns=turns,
        end_reason=EndReason.LOG_ENDED if turns else unanswered,
        end_turn=max(len(turns) - 1, 0),
        completed=conversation.completed,
        error=str(error) if error else None,
    )


def reasoning_apart(conversation: Conversation) -> tuple[list[Message], dict[int, str]]:
    """The messages without the assistant's reasoning, and that reasoning by index."""
    messages, reasoning = list(conversation.messages), {}
    for index, each in enumerate(messages):
        if each["role"] == "assistant":
            text, thought = split_reasoning(each["content"])
            messages[index] = {**each, "content": text}
            fields = conversation.message_metadata.get(index, {})
            if thoughts := list(filter(None, (*map(fields.get, _REASONING), thought))):
                reasoning[index] = "\n".join(map(str, thoughts))
    return messages, reasoning


def usage_of(conversation: Conversation) -> list[Usage]:
    """The model calls that the log records for each turn."""
    return [
        Usage(turn, "arm", "", call.prompt_tokens, call.completion_tokens, call.cached_tokens)
        for turn, span in enumerate(replies(conversation.messages))
        for index in span
        for call in _calls_in(conversation.message_metadata.get(index, {}))
    ]


def _calls_in(fields: dict[str, Any]) -> list[ModelCall]:
    listed = fields.get(MODEL_CALLS)
    return (
        [each for each in listed if isinstance(each, ModelCall)] if isinstance(listed, list) else []
    )


def _turn(conversation: Conversation, reasoning: dict[int, str], span: range) -> Turn:
    messages = conversation.messages
    fields: dict[str, Any] = {
        name: value
        for index in span
        if messages[index]["role"] == "assistant"
        for name, value in conversation.message_metadata.get(index, {}).items()
        if name not in _REASONING
    }
    if messages[span.stop - 1]["role"] == "tool":  # a traced reply may end on a tool's result
        after = conversation.message_metadata.get(span.stop - 1, {})
        fields |= after if MODEL_CALLS in after else {}
    if fields.get(MODEL_CALLS) == _calls_in(fields):
        del fields[MODEL_CALLS]  # they have a table of their own
    calls = tool_calls_in(messages[span.start : span.stop])
    return Turn(
        start=span.start,
        end=span.stop,
        completed=None if conversation.completed is None else False,
        bad_tool_calls=sum(arguments_of(call) is None for call in calls),
        reasoning="\n".join(reasoning[index] for index in span if index in reasoning) or None,
        metadata=_json(fields),
    )


def _json(fields: dict[str, Any]) -> str | None:
    if not fields:
        return None
    try:
        return jsonio.dumps(fields).decode()
    except TypeError:  # Parquet has types that JSON lacks
        return json.dumps(fields, default=str)
