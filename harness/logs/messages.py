"""Messages in the forms that logs and suites have them, as messages in the OpenAI shape."""

from collections import Counter
from collections.abc import Mapping
from itertools import pairwise
from typing import Any

from harness.core import jsonio
from harness.core.messages import Message, Role, ToolCall, message, reports_failure
from harness.files.jsonfiles import check_depth
from harness.files.tables import keyed
from harness.files.values import is_empty, key
from harness.logs.items import is_item, with_role
from harness.logs.parts import Fields, Part, as_text, call_of, parts_of, result_parts, shown
from harness.logs.roles import TRUE_MEANS, MappedRole, role_of

ROLE_KEYS = ("role", "from", "speaker", "sender", "author", *TRUE_MEANS)
TEXT_KEYS = ("content", "value", "text", "message", "utterance", "body", "parts")

_OWN_KEYS = {*ROLE_KEYS, *TEXT_KEYS, "name", "type", "tool_calls", "tool_call_id", "timestamp"}
_PLAIN_ROLES = ("user", "assistant", "system")
_BESIDE_TEXT = {*TEXT_KEYS, "tool_calls", "function_call", "tool_invocations", "audio", "channel"}
_BESIDE_TEXT |= {"additional_kwargs"}
"""The fields that make a message more than its role and its text."""


def is_message(value: Any) -> bool:
    return isinstance(value, dict) and (
        "role" in value or is_item(value) or any(key(str(name)) in ROLE_KEYS for name in value)
    )


def is_bare_message(value: Any) -> bool:
    """Whether it has no field that could tie it to one conversation among others."""
    return is_message(value) and all(key(name) in _OWN_KEYS for name in value)


class ParsedMessages:
    """Takes logged messages in turn, and raises a `ValueError` at one that cannot be read."""

    def __init__(
        self, roles: Mapping[str, MappedRole] | None = None, notes: Counter[str] | None = None
    ) -> None:
        self.messages: list[Message] = []
        self.fields: dict[int, Fields] = {}
        """The messages' other fields, by index."""
        self.notes: Counter[str] = Counter() if notes is None else notes
        """What was not read as it stood, and how often."""
        self.failed: set[int] = set()
        """The indexes of the tool results that were marked as failures."""
        self._roles = roles or {}
        self._unanswered: list[str] = []
        self._calls = 0
        self._last_is_item = False
        self._has_other_system_name = False

    def extend(self, logged: Any) -> None:
        if not isinstance(logged, list):
            raise ValueError("expected a list of messages")
        if not (self._roles or self._last_is_item) and (plain := plain_messages(logged)):
            self.messages += plain
            return
        for number, each in enumerate(logged, 1):
            try:
                self.add(each)
            except ValueError as error:
                raise ValueError(f"message {number}: {error}") from None

    def add(self, logged: Any) -> None:
        if isinstance(logged, list) and len(logged) == 2:
            logged = {"speaker": logged[0], "text": logged[1]}
        if not isinstance(logged, dict):
            raise ValueError("expected an object with a role and content")
        if self._add_if_plain(keyed(logged)):
            return
        if (fields := with_role(keyed(logged))) is None:
            self.notes[f"items of the type {logged['type']} were ignored"] += 1
        elif fields.get("role") == "assistant" and (step := _unspoken_channel(fields)):
            self._add_any(fields | {"content": [step], "channel": None, "recipient": None}, True)
        else:
            self._add_any(fields, "role" not in logged and _is_step(logged))

    def read_system_as_assistant(self, start: int) -> None:
        """Older dialogue sets call the assistant SYSTEM. Mend the messages from `start` on."""
        roles = [each["role"] for each in self.messages[start:]]
        if "assistant" in roles or self._roles.get("system"):
            return
        answers = sum(pair == ("user", "system") for pair in pairwise(roles))
        if answers > 1 or (answers and (roles[0] == "user" or self._has_other_system_name)):
            self.notes["conversations have `system` as the speaker who answers: the assistant"] += 1
            for each in self.messages[start:]:
                each["role"] = "assistant" if each["role"] == "system" else each["role"]

    def _add_if_plain(self, fields: Fields) -> bool:
        """Add the commonest message as `_add_any` would, in a fraction of the time."""
        role = fields.pop("role", None)
        text = _sole_text(fields.pop("content" if "content" in fields else "parts", None))
        is_plain = role in _PLAIN_ROLES and isinstance(text, str) and "\0" not in text
        if not is_plain or self._roles or self._last_is_item or not _BESIDE_TEXT.isdisjoint(fields):
            return False
        self.messages.append({"role": role, "content": text})
        if fields:
            self._keep(fields)
        return True

    def _keep(self, fields: Fields) -> None:
        """Keep the other fields of the latest message."""
        if others := {name: value for name, value in fields.items() if not is_empty(value)}:
            check_depth(others)
            self.fields.setdefault(len(self.messages) - 1, {}).update(others)

    def _add_any(self, logged: Fields, is_step: bool) -> None:
        field, speaker = _pop_speaker(logged)
        if (role := role_of(speaker, field, self._roles)) == "ignored":
            self.notes[f"messages by `{str(speaker)[:20]}` were ignored"] += 1
            return
        self._has_other_system_name |= role == "system" and (field, speaker) != ("role", "system")
        parts = _pop_parts(logged, role, key(str(speaker)))
        if role == "tool" and not any(part.kind == "result" for part in parts):
            text = shown(parts)
            if not text and isinstance(error := logged.get("error"), dict):
                text = as_text(error.get("message"))
            call_id = as_text(_pop_first(logged, ("tool_call_id", "id")))
            parts = [Part("result", text, call_id, failed=reports_failure(logged))]
        known = len(self.messages)
        self._add_parts(role, parts, is_step)
        for part in parts:
            if part.kind == "unknown":
                self.notes[f"parts of the unknown type {part.text} became a mark"] += 1
        if thoughts := "".join(part.text for part in parts if part.kind == "thought"):
            first = self.fields.setdefault(min(known, len(self.messages) - 1), {})
            before = logged.pop("reasoning", None)
            first["reasoning"] = as_text(before or first.get("reasoning")) + thoughts
        self._keep(logged)

    def _add_parts(self, role: Role, parts: list[Part], is_step: bool) -> None:
        """Add a message, split at each tool result that lies among its parts."""
        waiting: list[Part] = []
        has_results = False
        for part in parts:
            if part.kind != "result":
                waiting.append(part)
                continue
            if role == "assistant" and waiting:
                self._add_message(role, waiting, is_step)
                waiting = []
            if part.failed:
                self.failed.add(len(self.messages))
            self._add_result(part.call_id, part.text)
            has_results = True
        says_more = shown(waiting) or any(part.kind == "call" for part in waiting)
        if not has_results or (says_more and role != "tool"):  # results alone are no user turn
            self._add_message(role, waiting, is_step)

    def _add_message(self, role: Role, parts: list[Part], is_step: bool) -> None:
        # LangChain lists a call among the parts, and again in `tool_calls`.
        distinct = {part.call_id or n: part for n, part in enumerate(parts) if part.kind == "call"}
        if distinct and role != "assistant":
            raise ValueError(f"a {role} message cannot call tools")
        last = self.messages[-1] if self.messages else None
        # The Responses API gives one message as several items: reasoning, text and each call.
        if last and last["role"] == role == "assistant" and (is_step or self._last_is_item):
            last["content"] = "\n".join(filter(None, (last["content"], shown(parts))))
        else:
            self.messages.append(last := message(role, shown(parts)))
        if distinct:
            last["tool_calls"] = [*last.get("tool_calls", ()), *map(self._call, distinct.values())]
            self._unanswered = [call["id"] for call in last["tool_calls"]]
        self._last_is_item = is_step

    def _call(self, part: Part) -> ToolCall:
        self._calls += 1
        return {
            "id": part.call_id or f"call_{self._calls}",
            "type": "function",
            "function": {"name": part.name, "arguments": part.text},
        }

    def _add_result(self, call_id: str, text: str) -> None:
        """Add a tool's result. One without an id answers the oldest call that is still open."""
        answered = call_id or next(iter(self._unanswered), "")
        if answered in self._unanswered:
            self._unanswered.remove(answered)
        self.messages.append({"role": "tool", "content": text, "tool_call_id": answered})


def plain_messages(logged: list[Any]) -> list[Message] | None:
    """A copy of the list if all are messages of ours already, as in most logs."""
    plain: list[Message] = [
        {"role": role, "content": text}
        for each in logged
        if type(each) is dict
        and len(each) == 2
        and (role := each.get("role")) in _PLAIN_ROLES
        and type(text := each.get("content")) is str
        and "\0" not in text
    ]
    return plain if len(plain) == len(logged) else None


def _sole_text(content: Any) -> Any:
    """The text of a list with one part that is plain text, or else the content as it is."""
    if isinstance(content, list) and len(content) == 1 and isinstance(part := content[0], dict):
        is_plain = len(part) == 2 and part.get("type") == "text"
        return part.get("text", part.get("content")) if is_plain else content
    return content


def _is_step(item: Fields) -> bool:
    return str(item.get("type")).endswith(("_call", "reasoning"))


def _unspoken_channel(logged: Fields) -> Fields | None:
    """The part that a message of Harmony's is, if it went to a tool or is reasoning."""
    channel, recipient = logged.get("channel"), logged.get("recipient")
    if channel not in ("analysis", "commentary"):
        return None
    text = shown(parts_of(logged.get("content")))
    if isinstance(recipient, str) and recipient not in ("", "all", "user"):
        return {"type": "tool_call", "name": recipient.removeprefix("functions."), "input": text}
    return {"type": "reasoning", "text": text} if channel == "analysis" else None


def _pop_speaker(logged: Fields) -> tuple[str, Any]:
    """The field that names the speaker, and the name."""
    for field in ROLE_KEYS:
        if (speaker := logged.get(field)) is not None:
            del logged[field]
            return field, speaker.get("role") if isinstance(speaker, dict) else speaker
    return "role", None


def _pop_parts(logged: Fields, role: Role, speaker: str) -> list[Part]:
    has_text = any(name in logged for name in (*TEXT_KEYS, "audio", "tool_invocations"))
    if logged.get("parts") and not logged.get("content"):
        logged["content"] = logged.pop("parts")
    content = _pop_first(logged, TEXT_KEYS)
    if is_empty(content) and isinstance(logged.get("audio"), dict):
        content = [logged.pop("audio") | {"type": "audio"}]
    listed = _pop_first(logged, ("tool_calls", "function_call"))
    if speaker in ("function_call", "tool_call") and listed is None:
        listed, content = content, None
    if not has_text and listed is None and "refusal" not in logged:
        raise ValueError("it has no `content`: name its text with --column content=NAME")
    if content is None:
        content = logged.pop("refusal", None)
    parts = result_parts(content) if role == "tool" else parts_of(content)
    if role == "assistant" and listed is None:
        parts = _with_ui_steps(logged, parts)
    return parts + [call_of(each) for each in _listed_calls(listed)]


def _with_ui_steps(logged: Fields, parts: list[Part]) -> list[Part]:
    """Version 4 of the AI SDK has the text in `content`, and the calls in either of two fields."""
    invocations = _listed_calls(logged.pop("tool_invocations", None))
    if isinstance(steps := logged.get("parts"), list) and any(map(_is_ui_step, steps)):
        whole = parts_of(logged.pop("parts"))
        parts = whole if any(part.kind == "text" for part in whole) else whole + parts
        if any(part.kind == "thought" for part in whole):
            logged.pop("reasoning", None)
    if not invocations or any(part.kind == "call" for part in parts):
        return parts
    wrapped = [{"type": "tool-invocation", "tool_invocation": each} for each in invocations]
    return parts_of(wrapped) + parts


def _is_ui_step(part: Any) -> bool:
    kinds = ("tool", "dynamic-tool", "reasoning")
    return isinstance(part, dict) and str(part.get("type")).startswith(kinds)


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
