"""OpenInference's conventions, which Phoenix and Arize use."""

from typing import Any

from harness.logs.formats.attributes import Attributes, Meaning, flattened, nested
from harness.logs.parts import first_of
from harness.logs.payloads import name_of, object_in
from harness.logs.requests.responses import response_ids
from harness.logs.traces.span import custom_fields, kind_named, model_call, session_in

_NAMESPACES = ("llm", "input", "output", "openinference", "session", "user", "tool")


def openinference_meaning(attributes: Attributes) -> Meaning:
    if "openinference.span.kind" not in attributes:
        return {}
    kind = kind_named(attributes["openinference.span.kind"])
    metadata = object_in(attributes.get("metadata"))
    prompt = _messages(attributes, "input") if kind == "model" else None
    completion = _messages(attributes, "output") if kind == "model" else None
    settings = object_in(attributes.get("llm.invocation_parameters"))
    own, previous = response_ids(settings, attributes.get("output.value") if completion else None)
    return {
        "kind": kind,
        "name": attributes.get("tool.name"),
        "tool": name_of(attributes.get("tool.name")),
        "input": prompt or first_of(attributes, ("input.value", "tool.parameters")),
        "output": completion or attributes.get("output.value"),
        "session": name_of(attributes.get("session.id")) or session_in(metadata),
        "model": name_of(attributes.get("llm.model_name")),
        "usage": model_call(
            attributes.get("llm.token_count.prompt"),
            attributes.get("llm.token_count.completion"),
            attributes.get("llm.token_count.prompt_details.cache_read"),
        ),
        "response_id": own,
        "previous_id": previous,
        "metadata": custom_fields(metadata),
    }


def as_sent(attributes: Attributes) -> Attributes:
    """Phoenix exports attributes nested, or with lists of messages. Make them flat again."""
    flat: Attributes = {}
    for name, value in attributes.items():
        if name.partition(".")[0] in _NAMESPACES:
            flat.update(flattened(name, value))
        elif value is not None:
            flat[name] = value
    return flat


def _messages(attributes: Attributes, side: str) -> list[Any] | None:
    listed = nested(attributes, f"llm.{side}_messages.")
    if not isinstance(listed, list):
        return None
    return [_message_of(each["message"], side) for each in listed]


def _message_of(logged: Attributes, side: str) -> Attributes:
    parts = [each["message_content"] for each in logged.get("contents", ())]
    calls = [each["tool_call"] for each in logged.get("tool_calls", ())]
    if name := logged.get("function_call_name"):
        calls.append({"name": name, "arguments": logged.get("function_call_arguments_json")})
    message = {
        "role": logged.get("role") or ("user" if side == "input" else "assistant"),
        "content": parts or logged.get("content", ""),
    }
    extras = {"tool_calls": calls, "tool_call_id": logged.get("tool_call_id")}
    return message | {name: value for name, value in extras.items() if value}
