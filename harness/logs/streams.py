"""A streamed response, which a gateway logs as its events, as the one message that they make."""

import re
from typing import Any

from harness.core import jsonio

_EVENT = re.compile(r"^data: ?(\{.*)", re.MULTILINE)
_START = re.compile(r"\s*(?:event: ?\S+\s+)?data: ?\{")


def streamed(response: Any) -> Any:
    """The whole response, if this is a stream of one. Raises a `ValueError` for an unknown kind."""
    if isinstance(response, str) and _START.match(response):
        events = [jsonio.loads(text) for text in _EVENT.findall(response)]
    elif isinstance(response, list) and response and all(map(_is_chunk, response)):
        events = response
    else:
        return response
    try:
        if any(map(_is_chunk, events)):
            return _from_chunks(events)
    except (TypeError, AttributeError):
        raise ValueError("a chunk of its stream has a mistyped field") from None
    raise ValueError("it is a stream, and not of OpenAI's chat chunks: log the finished response")


def _is_chunk(event: Any) -> bool:
    return isinstance(event, dict) and event.get("object") == "chat.completion.chunk"


def _from_chunks(chunks: list[dict[str, Any]]) -> dict[str, Any]:
    choices = (choice for chunk in chunks for choice in chunk.get("choices") or ())
    deltas = [choice.get("delta") or {} for choice in choices if not choice.get("index")]
    calls: dict[int, dict[str, str]] = {}
    for piece in (piece for delta in deltas for piece in delta.get("tool_calls") or ()):
        call = calls.setdefault(piece.get("index"), {"id": "", "name": "", "arguments": ""})
        function = piece.get("function") or {}
        call["id"] = piece.get("id") or call["id"]
        call["name"] = function.get("name") or call["name"]
        call["arguments"] += function.get("arguments") or ""
    text = "".join(delta.get("content") or delta.get("refusal") or "" for delta in deltas)
    message = {"role": "assistant", "content": text, "tool_calls": list(calls.values())}
    return {"choices": [{"message": message}], "usage": chunks[-1].get("usage")}
