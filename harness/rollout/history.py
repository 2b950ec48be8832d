"""A session's messages as an arm is sent them."""

from collections.abc import Sequence

from harness.core.messages import Message, message
from harness.models.chat import arguments_object

_NOTHING = "(nothing)"


def prompt(messages: Sequence[Message], system_prompt: str | None) -> list[Message]:
    """The history as the arm gets it: under its own system prompt, and valid to send."""
    sent = [_sendable(each) for each in messages]
    if system_prompt is None:
        return sent
    own = [message("system", system_prompt)] if system_prompt else []
    return own + [each for each in sent if each["role"] != "system"]


def or_nothing(text: str) -> str:
    """The text, or a note that there was none, since strict servers refuse a blank message."""
    return text if text.strip() else _NOTHING


def without_the_note(reply: str) -> str:
    """A model that copies that note from its history has said nothing again."""
    return "" if reply.strip() == _NOTHING else reply


def _sendable(said: Message) -> Message:
    if "tool_calls" in said:
        return _without_broken_arguments(said)
    if said["role"] in ("user", "assistant") and not said["content"].strip():
        return {**said, "content": or_nothing(said["content"])}
    return said


def _without_broken_arguments(said: Message) -> Message:
    """Empty any broken arguments, since servers refuse a history that has them."""
    calls = list(said["tool_calls"])
    for index, call in enumerate(calls):
        if arguments_object(call["function"]["arguments"]) is None:
            calls[index] = {**call, "function": {**call["function"], "arguments": "{}"}}
    return {**said, "tool_calls": calls}
