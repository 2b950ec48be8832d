"""ChatGPT's data export, in which a conversation is a tree of messages."""

from collections.abc import Iterator
from typing import Any

from harness.logs.formats.base import LogFormat, Placed, Record
from harness.logs.payloads import value_at

_THOUGHTS = ("thoughts", "reasoning_recap")
_SETTINGS = ("user_editable_context", "model_editable_context")


class ChatGptExport(LogFormat):
    name = "a ChatGPT export"

    def recognises(self, value: Record) -> bool:
        return isinstance(value.get("mapping"), dict) and "current_node" in value

    def read(self, place: str, value: Record, file_name: str | None) -> Iterator[Placed]:
        nodes, path = value["mapping"], {}
        name = value["current_node"]  # the end of the branch that the user last saw
        while name in nodes and name not in path:
            path[name] = nodes[name].get("message")
            name = nodes[name].get("parent")
        logged = [each for each in reversed(path.values()) if each and _is_shown(each)]
        record = {
            "conversation_id": value.get("conversation_id") or value.get("id"),
            "messages": list(map(_message_of, logged)),
            "model": value.get("default_model_slug"),
            "started_at": value.get("create_time"),
        }
        yield place, record


def _is_shown(message: Record) -> bool:
    is_hidden = value_at(message, "metadata", "is_visually_hidden_from_conversation")
    if message["author"]["role"] == "tool":
        return True
    is_blank = message["content"].get("parts") == [""]
    return not (is_hidden or is_blank or message["content"].get("content_type") in _SETTINGS)


def _message_of(message: Record) -> Record:
    role, content = message["author"]["role"], message["content"]
    parts: Any = content.get("parts") or content.get("text") or content.get("result") or ""
    if content.get("content_type") in _THOUGHTS:
        return {"type": "reasoning", "summary": [t["content"] for t in content.get("thoughts", ())]}
    if isinstance(parts, list) and all(isinstance(part, str) for part in parts):
        parts = "\n".join(parts)
    if role == "assistant" and (tool := message.get("recipient") or "all") != "all":
        return {"role": role, "tool_calls": [{"name": tool, "arguments": {"input": parts}}]}
    return {"role": role, "content": parts, "timestamp": message.get("create_time")}
