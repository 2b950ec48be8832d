"""A logged conversation as a session."""

import json
from typing import Any

from harness.core import jsonio
from harness.core.conversation import MODEL_CALLS, Conversation, ModelCall, replies, user_turns
from harness.core.messages import Message, arguments_of, tool_calls_in
from harness.core.reasoning import split_reasoning
from harness.core.session import EndReason, ScoredSession, Session, Turn, Usage
from harness.logs.fields import plain_fields

_REASONING = ("reasoning", "reasoning_content")


def session_of(conversation: Conversation, arm: str, case_id: str, repeat: int) -> ScoredSession:
    """The session with no scores yet, and with the model calls that the log records."""
    messages, reasoning = reasoning_apart(conversation)
    starts, spans = user_turns(messages), list(replies(messages))
    turns = [_turn(conversation, reasoning, span, is_last=span is spans[-1]) for span in spans]
    usage = [
        Usage(turn, "arm", "", call.prompt_tokens, call.completion_tokens, call.cached_tokens)
        for turn, span in enumerate(spans if conversation.message_metadata else ())
        for index in span
        for call in _calls_in(conversation.message_metadata.get(index, {}))
    ]
    # Without a reply there is nothing to score, but a failure must stay in the denominator.
    unanswered = EndReason.ARM_ERROR if conversation.completed is False else EndReason.SKIPPED
    error = conversation.metadata.get("error")
    session = Session(
        arm=arm,
        case_id=case_id,
        repeat=repeat,
        messages=messages,
        history_length=starts[0] if starts else len(messages),
        turns=turns,
        end_reason=EndReason.LOG_ENDED if turns else unanswered,
        end_turn=max(len(turns) - 1, 0),
        completed=conversation.completed,
        error=str(error) if error else None,
    )
    return ScoredSession(session, usage=usage)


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


def _calls_in(fields: dict[str, Any]) -> list[ModelCall]:
    listed = fields.get(MODEL_CALLS)
    return [c for c in listed if isinstance(c, ModelCall)] if isinstance(listed, list) else []


def _turn(
    conversation: Conversation, reasoning: dict[int, str], span: range, *, is_last: bool
) -> Turn:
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
    if is_last and (overall := plain_fields(conversation.metadata)):
        fields["conversation"] = overall
    calls = tool_calls_in(messages[span.start : span.stop])
    return Turn(
        start=span.start,
        end=span.stop,
        completed=conversation.completed and is_last,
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
