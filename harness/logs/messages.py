"""Messages in the forms that logs and suites have them, as messages in the OpenAI shape."""

from typing import Any

from harness.core import jsonio
from harness.core.messages import Message, Role, ToolCall
from harness.files.jsonfiles import check_depth
from harness.files.tables import keyed
from harness.files.values import is_empty, key

Fields = dict[str, Any]

ROLE_KEYS = ("role", "from", "speaker", "sender", "author")
TEXT_KEYS = ("content", "value", "text", "message", "utterance", "body", "parts")

_SPEAKERS: dict[Role, str] = {
    "system": "system developer",
    "user": "user human customer client prompter visitor",
    "assistant": "assistant gpt chatgpt bard bing ai bot chatbot model agent "
    "function_call tool_call",
    "tool": "tool function observation function_response tool_response tool_result ipython",
}
_ROLES = {name: role for role, names in _SPEAKERS.items() for name in names.split()}
_OWN_KEYS = {*ROLE_KEYS, *TEXT_KEYS, "name", "type", "tool_calls", "tool_call_id", "timestamp"}
_TEXT_PARTS = (None, "text", "input_text", "output_text", "refusal")
_THOUGHTS = ("thinking", "reasoning", "redacted_thinking")


def is_message(value: Any) -> bool:
    return isinstance(value, dict) and any(key(str(name)) in ROLE_KEYS for name in value)


def is_bare_message(value: Any) -> bool:
    """Whether it has no field that could tie it to one conversation among others."""
    return is_message(value) and all(key(name) in _OWN_KEYS for name in value)


class ParsedMessages:
    """Takes logged messages in turn, and raises a `ValueError` at one that cannot be read."""

    def __init__(self) -> None:
        self.messages: list[Message] = []
        self.fields: dict[int, Fields] = {}
        """The messages' other fields, by index."""
        self._unanswered: list[str] = []
        self._calls = 0

    def extend(self, logged: Any) -> None:
        if not isinstance(logged, list):
            raise ValueError("expected a list of messages")
        for number, each in enumerate(logged, 1):
            try:
                self.add(each)
            except ValueError as error:
                raise ValueError(f"message {number}: {error}") from None

    def add(self, logged: Any) -> None:
        if not isinstance(logged, dict):
            raise ValueError("expected an object with a role and content")
        role, text = logged.get("role"), logged.get("content")
        plain = len(logged) == 2 and role in ("user", "assistant", "system")
        if plain and isinstance(text, str) and "\0" not in text:  # most messages, so kept quick
            self.messages.append({"role": role, "content": text})  # type: ignore[typeddict-item]
        else:
            self._add_any(_from_item(keyed(logged)))

    def _add_any(self, logged: Fields) -> None:
        speaker = _speaker(logged)
        role = _ROLES[speaker]
        has_text = any(name in logged for name in TEXT_KEYS)
        content = _pop_first(logged, TEXT_KEYS)
        listed = _pop_first(logged, ("tool_calls", "function_call"))
        if speaker in ("function_call", "tool_call") and listed is None:
            listed, content = content, None
        if not has_text and listed is None and "refusal" not in logged:
            raise ValueError("it has no `content`")
        if content is None:
            content = logged.pop("refusal", None)
        before = len(self.messages)
        text, calls = self._read_parts(content, logged)
        calls += [self._call(each) for each in _listed_calls(listed)]
        if role == "tool":
            if not text and isinstance(error := logged.get("error"), dict):
                text = as_text(error.get("message"))
            self._add_result(_pop_first(logged, ("tool_call_id", "id")), text)
        elif calls and role != "assistant":
            raise ValueError(f"a {role} message cannot call tools")
        elif calls:
            self.messages.append({"role": role, "content": text, "tool_calls": calls})
            self._unanswered = [call["id"] for call in calls]
        elif text or len(self.messages) == before:  # tool results alone are no user turn
            self.messages.append({"role": role, "content": text})
        if others := {name: value for name, value in logged.items() if not is_empty(value)}:
            check_depth(others)
            self.fields[len(self.messages) - 1] = others

    def _read_parts(self, content: Any, others: Fields) -> tuple[str, list[ToolCall]]:
        if isinstance(content, dict) and isinstance(content.get("parts"), list):
            content = content["parts"]
        if not _is_parts(content):
            return as_text(content), []
        texts, calls = [], []
        for part in content:
            kind = part.get("type") if isinstance(part, dict) else None
            if kind == "tool_use":
                calls.append(self._call(part))
            elif kind == "tool_result":
                check_depth(part)
                result, _ = self._read_parts(part.get("content"), {})
                self._add_result(part.get("tool_use_id"), result)
            elif kind in _THOUGHTS:
                others["reasoning"] = as_text(others.get("reasoning")) + as_text(part.get(kind))
            elif isinstance(part, str):
                texts.append(as_text(part))
            elif kind in _TEXT_PARTS:
                texts.append(as_text(part.get("text") or part.get("refusal")))
            else:
                texts.append(f"[{kind.removeprefix('input_').removesuffix('_url')}]")
        return "\n".join(texts), calls

    def _call(self, logged: Any) -> ToolCall:
        if not isinstance(logged, dict):
            raise ValueError("a tool call must be an object with a name")
        function = logged["function"] if isinstance(logged.get("function"), dict) else logged
        name = function.get("name") or function.get("function")
        if not isinstance(name, str):
            raise ValueError("a tool call has no name")
        arguments = _pop_first(dict(function), ("arguments", "input", "args", "parameters"))
        self._calls += 1
        call_id = as_text(logged.get("id")) or f"call_{self._calls}"
        text = as_text({} if arguments is None else arguments)
        return {"id": call_id, "type": "function", "function": {"name": name, "arguments": text}}

    def _add_result(self, call_id: Any, text: str) -> None:
        """Add a tool's result. One without an id answers the oldest call that is still open."""
        answered = as_text(call_id) or next(iter(self._unanswered), "")
        if answered in self._unanswered:
            self._unanswered.remove(answered)
        self.messages.append({"role": "tool", "content": text, "tool_call_id": answered})


def as_text(value: Any) -> str:
    if isinstance(value, str):
        return value.replace("\0", "\ufffd")
    if is_empty(value):
        return ""
    check_depth(value)
    try:
        return jsonio.dumps(value).decode()
    except TypeError:
        return str(value)


def _from_item(logged: Fields) -> Fields:
    """Give a role to an item that has a type in its place, as in the Responses API."""
    match logged.get("type") if "role" not in logged else None:
        case "function_call":
            return {"role": "assistant", "tool_calls": [logged | {"id": logged.get("call_id")}]}
        case "function_call_output":
            return {"role": "tool", "content": logged.get("output"), "id": logged.get("call_id")}
        case "human" | "ai" | "system" | "tool" as speaker:
            return logged | {"role": speaker, "type": None}
    return logged


def _speaker(logged: Fields) -> str:
    speaker = _pop_first(logged, ROLE_KEYS)
    if isinstance(speaker, dict):
        speaker = speaker.get("role")
    if not isinstance(speaker, str) or not speaker.strip():
        raise ValueError("it has no `role`")
    if key(speaker) not in _ROLES:
        shown = f" {speaker!r}" if len(speaker) < 20 else ""
        raise ValueError(f"the role{shown} is none of system, user, assistant and tool")
    return key(speaker)


def _pop_first(fields: Fields, names: tuple[str, ...]) -> Any:
    for name in names:
        if (value := fields.pop(name, None)) is not None:
            return value
    return None


def _listed_calls(listed: Any) -> list[Any]:
    if is_empty(listed):
        return []
    if isinstance(listed, str):
        try:
            listed = jsonio.loads(listed)
        except ValueError:
            raise ValueError("its tool calls are not valid JSON") from None
    return listed if isinstance(listed, list) else [listed]


def _is_parts(content: Any) -> bool:
    """Whether it is a list of content parts, and not data such as a tool returns."""
    return isinstance(content, list) and all(
        isinstance(part, str) or (isinstance(part, dict) and _is_part(part)) for part in content
    )


def _is_part(part: Fields) -> bool:
    kind = part.get("type")
    if not isinstance(kind, str):
        return kind is None and part.keys() == {"text"}
    media = ("image", "audio", "video", "file", "document", "tool_use", "tool_result")
    return kind in _TEXT_PARTS or kind in _THOUGHTS or any(name in kind for name in media)
