"""Chat messages, as plain dicts in the OpenAI shape: they go to servers and agents unconverted."""

import re
from collections.abc import Iterable
from typing import Any, Literal, NotRequired

from typing_extensions import TypedDict  # pydantic needs this one before Python 3.12

from harness.core import jsonio
from harness.core.reasoning import split_reasoning

Role = Literal["system", "user", "assistant", "tool"]

_BLANK = re.compile(r"(?:[\s.…\u200b-\u200f\u2060\ufeff]|<\|\w+\|>|</s>|<end_of_turn>)*+")
_FAILED_STATUS = re.compile(r"error|fail(?:ed|ure)?|[45]\d\d", re.IGNORECASE)


class Function(TypedDict):
    name: str
    arguments: str
    """JSON text exactly as the arm wrote it, so possibly not valid."""


class ToolCall(TypedDict):
    id: str
    type: Literal["function"]
    function: Function


class Message(TypedDict):
    role: Role
    content: str
    tool_calls: NotRequired[list[ToolCall]]
    tool_call_id: NotRequired[str]


def message(role: Role, content: str) -> Message:
    return {"role": role, "content": content}


def copies_of(messages: Iterable[Message]) -> list[Message]:
    """Copy messages for users' code, which may change them. `deepcopy` is far slower."""
    copies = [each.copy() for each in messages]
    for each in copies:
        if "tool_calls" in each:
            each["tool_calls"] = [
                {**call, "function": call["function"].copy()} for call in each["tool_calls"]
            ]
    return copies


def tool_calls_in(messages: Iterable[Message]) -> list[ToolCall]:
    return [call for each in messages for call in each.get("tool_calls", ())]


def arguments_of(call: ToolCall) -> dict[str, Any] | None:
    """A call's arguments, or None if they are no JSON object. Servers write none as "" or null."""
    try:
        arguments = jsonio.loads(call["function"]["arguments"].strip() or "null")
    except ValueError:
        return None
    if arguments is None:
        return {}
    return arguments if isinstance(arguments, dict) else None


def reports_failure(fields: dict[str, Any]) -> bool:
    """Whether a tool's result, or the message around it, says that the call failed."""
    flagged = any(fields.get(name) for name in ("error", "errors", "is_error", "isError"))
    denied = any(fields.get(name) is False for name in ("success", "ok"))
    statuses = (str(fields.get(name)) for name in ("status", "status_code", "statusCode"))
    return flagged or denied or any(map(_FAILED_STATUS.fullmatch, statuses))


def is_blank(reply: str) -> bool:
    """Whether a reply holds only space, dots, invisible characters, control tokens or thought."""
    return bool(_BLANK.fullmatch(split_reasoning(reply)[0]))


def without_reasoning(logged: Message) -> Message:
    if logged["role"] != "assistant":
        return logged
    return {**logged, "content": split_reasoning(logged["content"])[0]}


def spoken(messages: Iterable[Message]) -> list[Message]:
    """What the user saw: no system prompt, no tools, and runs by one speaker joined."""
    seen: list[Message] = []
    for each in messages:
        role, content = each["role"], each["content"]
        if role in ("system", "tool"):
            continue
        if seen and seen[-1]["role"] == role:
            content = "\n\n".join(filter(None, (seen.pop()["content"], content)))
        seen.append({"role": role, "content": content})
    return seen


def reply_text(messages: Iterable[Message]) -> str:
    """All that the assistant said to the user in these messages."""
    return "\n\n".join(m["content"] for m in messages if m["role"] == "assistant" and m["content"])
