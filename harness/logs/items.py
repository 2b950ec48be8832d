"""Messages that frameworks wrap, and items that have a type in place of a role."""

from typing import Any

from harness.core.messages import reports_failure
from harness.files.tables import keyed
from harness.logs.parts import Fields, as_text, first_of

_LANGCHAIN_TYPES = ("human", "ai", "system", "tool", "function", "AIMessageChunk")
_OTHER_ITEMS = {"mcp_list_tools", "mcp_approval_request", "mcp_approval_response"}
_OTHER_ITEMS |= {"item_reference", "compaction"}


def is_item(logged: Fields) -> bool:
    """Whether it is a LangChain message or an item of the Responses API."""
    kind = logged.get("type", "constructor")
    return isinstance(kind, str) and (
        (kind == "constructor" and _is_langchain(logged))
        or (kind in _LANGCHAIN_TYPES and ("content" in logged or "data" in logged))
        or (kind == "reasoning" and "summary" in logged)
        or (kind.endswith(("_call", "_call_output")) and "args" not in logged)
        or kind in _OTHER_ITEMS
    )


def with_role(logged: Fields) -> Fields | None:
    """The message with a role, or None for an item that is about the API's own workings."""
    if isinstance(extra := logged.get("additional_kwargs"), dict):
        names = ("tool_calls", "function_call", "tool_call_id", "reasoning_content")
        logged = logged | {n: extra[n] for n in names if extra.get(n) and not logged.get(n)}
    if "role" in logged or not is_item(logged):
        return logged
    kind = logged.get("type", "constructor")
    if kind == "constructor":
        return _unwrapped(
            logged["kwargs"], str(_last(logged.get("id")) or logged["kwargs"].get("type"))
        )
    if kind in _LANGCHAIN_TYPES:
        return _unwrapped(logged.get("data") or logged, kind)
    return None if kind in _OTHER_ITEMS else _from_responses_item(logged, kind)


def is_pydantic_ai(logged: Any) -> bool:
    parts = logged.get("parts") if isinstance(logged, dict) else None
    return (
        isinstance(parts, list)
        and logged.get("kind") in ("request", "response")
        and all(isinstance(part, dict) and "part_kind" in part for part in parts)
    )


def from_pydantic_ai(logged: Fields) -> list[Fields]:
    """A response is one message. Each part of a request is one: a prompt or a tool's result."""
    if logged["kind"] == "response":
        parts = [
            part | {"type": str(part["part_kind"]).removeprefix("builtin-")}
            for part in logged["parts"]
        ]
        return [{"role": "assistant", "content": parts, "timestamp": logged.get("timestamp")}]
    messages = []
    for part in logged["parts"]:
        if part["part_kind"] in ("system-prompt", "user-prompt"):
            role = part["part_kind"].removesuffix("-prompt")
        else:  # a request to try again is the framework's, and not the user's
            role = "tool" if part.get("tool_name") else "system"
        kept = {name: part.get(name) for name in ("content", "timestamp")}
        if role == "tool":
            kept["tool_call_id"] = part.get("tool_call_id")
        elif role == "system":
            kept["content"] = as_text(kept["content"])
        messages.append({"role": role} | kept)
    return messages


def _is_langchain(logged: Fields) -> bool:
    return isinstance(logged.get("kwargs"), dict) and "content" in logged["kwargs"]


def _unwrapped(fields: Any, speaker: str) -> Fields | None:
    if not isinstance(fields, dict):
        raise ValueError("it has no `content`")
    speaker = speaker.removesuffix("Chunk").removesuffix("Message")
    return with_role({"role": speaker} | keyed(fields) | {"type": None})


def _last(path: Any) -> Any:
    return path[-1] if isinstance(path, list) and path else path


def _from_responses_item(item: Fields, kind: str) -> Fields:
    call_id = first_of(item, ("call_id", "id"))
    if kind.endswith("_output"):
        result = {"role": "tool", "content": item.get("output"), "tool_call_id": call_id}
        return result | ({"is_error": True} if reports_failure(item) else {})
    if kind == "reasoning":
        thought = {"type": kind, "text": item.get("content") or item["summary"]}
        return {"role": "assistant", "content": [thought]}
    name = item.get("name") or kind.removesuffix("_call")
    arguments = first_of(item, ("arguments", "input", "action"))
    if arguments is None:
        arguments = {field: item[field] for field in ("queries", "code") if field in item}
    parts: list[Fields] = [{"type": "tool_call", "id": call_id, "name": name, "input": arguments}]
    if "call_id" not in item and kind not in ("function_call", "tool_call"):
        # The server ran this tool itself, so no item with its output follows.
        output = first_of(item, ("output", "outputs", "results"))
        parts.append({"type": "tool_result", "id": call_id, "content": output})
        parts[-1]["is_error"] = reports_failure(item)
    return {"role": "assistant", "content": parts}
