"""What a span's input and output say, as messages. None stands for "nothing that was said"."""

import re
from collections import Counter
from typing import Any

from harness.core.messages import Message, message
from harness.files.tables import keyed
from harness.logs.columns import Columns
from harness.logs.messages import ParsedMessages
from harness.logs.parts import parts_of, shown
from harness.logs.payloads import (
    decoded,
    looks_structured,
    object_in,
    request_messages,
    response_messages,
    unquoted,
    value_at,
)
from harness.logs.traces.span import Span

_QUESTIONS = "user_message user_input user_query question query input prompt message text task"
_ANSWERS = (
    "answer response reply final_answer final_response final_output generation completion output "
    "result content message text"
)
_STREAM = re.compile(
    r"""(?x) \s* (?: (?: event | id | retry ): .* \n | : .* \s+ )*
    data: \ ? (?: [{\["] | .* \s+ (?: data | event | id ): )  # server-sent events
    | (?: f:\{"messageId" | 0:".*"\n\w: )  # the AI SDK's data stream"""
)
_RAW_STREAM = "outputs are the raw events of a stream, and were not read as speech"
_PYTHON_OBJECT = re.compile(r"\[?(?:[A-Z][\w.]*\(\w*[=)]|<[\w.]+ object |content=['\"])")
_PRINTED_CALL = re.compile(r"[A-Z]\w*ToolCall\(\w+=")
_SPEAKER = re.compile(r"(?im)^(system|developer|human|user|ai|assistant|tool): ")


class SpeechReader:
    def __init__(self, columns: Columns, notes: Counter[str]) -> None:
        self._columns, self._notes = columns, notes
        self.is_answer_named = "assistant" in columns.named

    def prompt(self, call: Span) -> list[Message] | None:
        """What a model was sent."""
        given = unquoted(call.input)
        if isinstance(text := value_at(decoded(given), "prompts", 0) or given, str):
            given = _from_transcript(text) or text
        if "instructions" in str(call.output)[:1000]:  # a response of the Responses API has them
            call.system = call.system or value_at(decoded(call.output), "instructions")
        return self._with_system(call, self._request(given))

    def completion(self, call: Span) -> list[Message] | None:
        """What a model wrote. A text is its own words, even where it is JSON."""
        given = unquoted(call.output)
        if messages := self._parsed(response_messages(given)):
            return messages
        if isinstance(parts := decoded(given), list) and _are_parts(parts):
            return self._parsed([{"role": "assistant", "content": parts}])
        if isinstance(given, str) and given and not _PYTHON_OBJECT.match(given):
            return self._spoken(given)
        return None

    def question(self, span: Span) -> list[Message] | None:
        """What an application was given, if that ends on a user's message."""
        given = unquoted(span.input)
        messages = self._request(self._columns.pick("user", {"input": given}) or given)
        if not messages or messages[-1]["role"] != "user":
            return None
        return self._with_system(span, messages)

    def output(self, span: Span) -> list[Message] | None:
        """What an application gave back. An agent's final state holds the history too."""
        given = unquoted(span.output)
        given = self._columns.pick("assistant", {"output": given}) or given
        if messages := self._parsed(response_messages(given)):
            return messages
        text = _text_in(given, _ANSWERS)
        return self._spoken(text) if text else None

    def has_messages(self, span: Span) -> bool:
        """Whether its input is a list of messages, and not just a text."""
        return bool(request_messages(unquoted(span.input)))

    def result(self, tool: Span) -> str:
        given = decoded(raw := unquoted(tool.output))
        if isinstance(given, dict) and given.keys() == {"output"}:
            given = raw = given["output"]
        messages = self._parsed(response_messages(given))
        if not messages or messages[0]["role"] != "tool":
            content = tool.error if raw is None else raw
            messages = self._parsed([{"role": "tool", "content": content}])
        return messages[0]["content"] if messages else ""

    def _spoken(self, text: str) -> list[Message] | None:
        if _STREAM.match(text):
            self._notes[_RAW_STREAM] += 1
            return None
        return [message("assistant", text)]

    def _request(self, given: Any) -> list[Message] | None:
        if logged := request_messages(given):
            return self._parsed([each for each in logged if not _is_tool_definition(each)])
        text = _text_in(given, _QUESTIONS)
        return [message("user", text)] if text else None

    def _with_system(self, span: Span, messages: list[Message] | None) -> list[Message] | None:
        if not messages or not span.system or messages[0]["role"] == "system":
            return messages
        parts = decoded(span.system)
        text = shown(parts_of(parts if _are_parts(parts) else str(span.system)))
        return [message("system", text), *messages]

    def _parsed(self, logged: list[Any] | None) -> list[Message] | None:
        parsed = ParsedMessages(self._columns.roles, self._notes)
        try:
            parsed.extend(logged or [])
        except ValueError:
            return None
        for each in parsed.messages:  # some SDKs print a tool call as Python would
            if each["role"] == "assistant" and _PRINTED_CALL.match(each["content"]):
                each["content"] = ""
        return parsed.messages or None


def unnamed_texts(given: Any) -> dict[str, int]:
    """The texts among a function's positional arguments, each with its position."""
    arguments = value_at(decoded(unquoted(given)), "args")
    listed = enumerate(arguments) if isinstance(arguments, list) else ()
    return {each: position for position, each in listed if isinstance(each, str) and each.strip()}


def _text_in(value: Any, names: str) -> str | None:
    """A text itself, or the one among a function's arguments or results that has a usual name."""
    value = decoded(unquoted(value))
    if isinstance(value, dict):
        fields = keyed(object_in(value.get("kwargs")) | value)
        named = (fields[name] for name in names.split() if isinstance(fields.get(name), str))
        texts = list(unnamed_texts(value))
        value = next(named, texts[0] if len(texts) == 1 else None)
    if not isinstance(value, str) or looks_structured(value) or _PYTHON_OBJECT.match(value):
        return None
    return value if value.strip() else None


def _from_transcript(text: str) -> list[Any] | None:
    """The system prompt and the last question of a prompt that is logged as `Human: ...` lines."""
    if not _SPEAKER.match(text):
        return None
    pieces = _SPEAKER.split(text)[1:]
    said = [
        {"role": speaker.lower(), "content": words.removesuffix("\n")}
        for speaker, words in zip(pieces[::2], pieces[1::2], strict=True)
    ]
    system = [each for each in said[:1] if each["role"] in ("system", "developer")]
    return system + [each for each in said if each["role"] in ("human", "user")][-1:]


def _is_tool_definition(logged: Any) -> bool:
    """Langfuse's LangChain callback lists the tools on offer among the messages."""
    content = value_at(logged, "content")
    is_schema = isinstance(content, dict) and ("function" in content or "description" in content)
    return is_schema and logged.get("role") == "tool" and "tool_call_id" not in logged


def _are_parts(value: Any) -> bool:
    try:
        parts = parts_of(value) if isinstance(value, list) else []
    except ValueError:
        return False
    is_typed = bool(parts) and all(isinstance(each, dict) for each in value)
    return is_typed and all(part.kind != "unknown" for part in parts)
