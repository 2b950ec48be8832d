"""Reads what a user's agent returned, as messages."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import pydantic

from harness.core import jsonio
from harness.core.messages import Message, message
from harness.files import usercode
from harness.models.protocols.chat_completions import parse_message


class AgentStep(NamedTuple):
    messages: list[Message]
    reasoning: str | None = None


def step_from(returned: Any, history: Sequence[Message]) -> AgentStep:
    items = returned if isinstance(returned, list | tuple) else [returned]
    if list(items[: len(history)]) == list(history):
        items = items[len(history) :]  # the whole conversation, with the new messages at its end
    try:
        pairs = [_message_from(item) for item in items or [None]]
    except (LookupError, TypeError, AttributeError):
        raise ValueError(f"the agent returned {returned!r:.80}, not text or messages") from None
    reasoning = "\n".join(thought for _, thought in pairs if thought)
    return AgentStep([said for said, _ in pairs], reasoning or None)


def _message_from(item: Any) -> tuple[Message, str | None]:
    if isinstance(item, pydantic.BaseModel):
        item = item.model_dump()
    given = {"content": item} if item is None or isinstance(item, str) else item
    fields = jsonio.loads(usercode.storable(jsonio.dumps(given).decode()))
    content, role = fields.get("content"), fields.get("role", "assistant")
    if role == "tool":
        text = content if isinstance(content, str) else jsonio.dumps(content).decode()
        return {**message("tool", text), "tool_call_id": str(fields["tool_call_id"])}, None
    if role != "assistant" or not fields.keys() & {"content", "tool_calls"}:
        raise TypeError
    text, reasoning, tool_calls = parse_message(fields)
    said = message("assistant", text)
    return ({**said, "tool_calls": tool_calls} if tool_calls else said), reasoning
