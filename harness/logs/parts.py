"""The parts of a message's content, as each provider and framework spells them."""

from collections.abc import Iterable, Iterator
from itertools import groupby
from typing import Any, Literal, NamedTuple

from harness.core import jsonio
from harness.core.messages import reports_failure
from harness.files.jsonfiles import check_depth
from harness.files.tables import keyed
from harness.files.values import is_empty, key

Fields = dict[str, Any]

_TEXTS = {"text", "input_text", "output_text", "summary_text", "refusal"}
_THOUGHTS = {"thinking", "redacted_thinking"}
_CALLS = {"tool_use", "server_tool_use", "mcp_tool_use", "tool_call", "server_tool_call"}
_CALLS |= {"function_call", "function"}
_RESULTS = ("tool_result", "tool_call_response", "function_response", "tool_return")
_MEDIA = ("image", "audio", "video", "file", "document", "blob", "uri", "inline_data")
_CALL_IDS = ("tool_use_id", "tool_call_id", "call_id", "id")
_CALL_NAMES = ("name", "tool_name", "function")
_ARGUMENTS = ("arguments", "input", "args", "parameters", "tool_args")
_OUTPUTS = ("content", "response", "result", "output")
# Gemini and Bedrock name a part's kind by the one field that it fills.
_WRAPPED = (*_CALLS, *_RESULTS, "reasoning_content", "executable_code", "code_execution_result")
_WRAPPED += ("image", "document", "video", "inline_data", "file_data")


class Part(NamedTuple):
    kind: Literal["text", "thought", "call", "result", "attachment", "unknown"]
    text: str
    """What was said, a call's arguments, or the type of an attachment or an unknown part."""
    call_id: str = ""
    name: str = ""
    failed: bool = False
    """Whether a result is marked as a failure."""


def as_text(value: Any) -> str:
    if isinstance(value, str):
        return value.replace("\0", "\ufffd")
    if is_empty(value):
        return ""
    if type(value) is not bool and not isinstance(value, list | dict):
        return str(value)
    check_depth(value)
    try:
        return jsonio.dumps(value).decode()
    except TypeError:
        return str(value)


def first_of(fields: Fields, names: tuple[str, ...]) -> Any:
    """The first of these fields that has a value."""
    for name in names:
        if name in fields and fields[name] is not None:
            return fields[name]
    return None


def first_name(fields: Fields, names: Iterable[str]) -> str | None:
    """The first of these names that is a field, even an empty one."""
    return next(filter(fields.__contains__, names), None)


def parts_of(content: Any) -> list[Part]:
    """Read what a user or an assistant sent. Data that is no kind of part is a `ValueError`."""
    if not isinstance(content, list | dict):
        return [Part("text", as_text(content))]
    if isinstance(content, dict):
        content = content["parts"] if isinstance(content.get("parts"), list) else [content]
    parts = [part for each in content for part in _read_part(each)]
    is_cited = any(isinstance(each, dict) and each.get("citations") for each in content)
    return _with_texts_joined(parts) if is_cited else parts


def _with_texts_joined(parts: list[Part]) -> list[Part]:
    """Anthropic cuts a text into blocks at each citation, even within a sentence."""
    joined: list[Part] = []
    for kind, run in groupby(parts, lambda part: part.kind):
        alike = list(run)
        joined += [Part("text", "".join(part.text for part in alike))] if kind == "text" else alike
    return joined


def result_parts(content: Any) -> list[Part]:
    """Read what a tool returned, which may be data that only looks like parts."""
    if isinstance(content, list) and content and not all(isinstance(c, str) for c in content):
        try:
            parts = parts_of(content)
        except ValueError:
            parts = []
        if parts and all(part.kind in ("text", "attachment", "result") for part in parts):
            return parts
    return [Part("text", as_text(content))]


def shown(parts: list[Part]) -> str:
    """The text, with a mark such as `[image]` for each part that is not text."""
    return "\n".join(
        part.text if part.kind == "text" else f"[{part.text}]"
        for part in parts
        if part.kind in ("text", "attachment", "unknown") and part.text
    )


def call_of(logged: Any) -> Part:
    if not isinstance(logged, dict):
        raise ValueError("a tool call must be an object with a name")
    call = keyed(logged)
    function = call["function"] if isinstance(call.get("function"), dict) else call
    if not isinstance(name := first_of(function, _CALL_NAMES), str):
        raise ValueError("a tool call has no name")
    arguments = first_of(function, _ARGUMENTS)
    text = as_text({} if arguments is None else arguments)
    return Part("call", text, as_text(first_of(call, _CALL_IDS)), name)


def _read_part(logged: Any) -> Iterator[Part]:
    if isinstance(logged, str):
        yield Part("text", as_text(logged))
        return
    kind, part = _kind_of(keyed(logged) if isinstance(logged, dict) else {})
    if "reasoning" in kind or kind in _THOUGHTS or (kind in _TEXTS and part.get("thought") is True):
        thought = first_of(part, (kind, "text", "content", "summary", "reasoning_text"))
        yield Part("thought", _words(thought))
    elif kind in _TEXTS:
        yield Part("text", _words(first_of(part, ("text", "content", "refusal", "value"))))
    elif kind in _CALLS:
        whole = part.get("value")  # LLaMA-Factory has the call as JSON
        yield call_of(jsonio.loads(whole) if isinstance(whole, str) else part)
    elif kind.endswith(_RESULTS):
        yield _result_of(part)
    elif kind.startswith(("tool_", "dynamic_tool")) and _is_ui_tool(part):
        yield from _ui_tool(part)
    elif "audio" in kind and isinstance(part.get("transcript"), str) and part["transcript"]:
        yield Part("text", as_text(part["transcript"]))
    elif kind not in ("step_start", "source"):  # which the AI SDK puts among a reply's parts
        name = kind.removeprefix("input_").removesuffix("_url")[:40]
        yield Part("attachment" if any(each in kind for each in _MEDIA) else "unknown", name)


def _kind_of(part: Fields) -> tuple[str, Fields]:
    if isinstance(kind := first_of(part, ("type", "content_type")), str):
        return key(kind), part
    for name in _WRAPPED:
        if isinstance(part.get(name), dict):
            return name, part if name == "function" else keyed(part[name])
    if "tool_name" in part:
        return "tool_call", part
    if isinstance(part.get("text"), str):
        return "text", part
    if "thought_signature" in part:
        return "thinking", part
    fields = f" with the fields {', '.join(name[:30] for name in list(part)[:8])}" if part else ""
    raise ValueError(f"its content is data{fields}, and not text: name the text with --column")


def _words(value: Any) -> str:
    """Text that may be wrapped once more, as the Assistants API and reasoning summaries are."""
    if isinstance(value, str):
        return as_text(value)
    check_depth(value)
    if isinstance(value, dict):
        return _words(first_of(value, ("value", "text")))
    return "\n".join(map(_words, value)) if isinstance(value, list) else as_text(value)


def _result_of(part: Fields) -> Part:
    check_depth(output := first_of(part, _OUTPUTS))
    failed = reports_failure(part) or bool(part.get("error_text"))
    if isinstance(output, dict) and output.keys() == {"type", "value"}:  # the AI SDK's wrapper
        failed |= str(output["type"]).startswith("error")
        output = output["value"]
    call_id = as_text(first_of(part, _CALL_IDS))
    return Part("result", shown(result_parts(output)), call_id, failed=failed)


def _is_ui_tool(part: Fields) -> bool:
    return "tool_call_id" in part or isinstance(part.get("tool_invocation"), dict)


def _ui_tool(part: Fields) -> Iterator[Part]:
    """The AI SDK's UI messages hold a call and its result in one part, such as `tool-weather`."""
    fields = keyed(part.get("tool_invocation") or part)
    yield call_of({"tool_name": str(part.get("type")).removeprefix("tool-")} | fields)
    if "output" in fields or "result" in fields or "error_text" in fields:
        yield _result_of({"output": fields.get("error_text")} | fields)
