"""The messages in a logged request or response, whichever API's envelope they are in."""

import ast
import re
from contextlib import suppress
from typing import Any

from harness.core import jsonio
from harness.files.tables import keyed
from harness.files.values import is_empty, label
from harness.logs.messages import is_message
from harness.logs.parts import first_of

_LOOKS_STRUCTURED = re.compile(r"""\s*(?:\[\s*[\[{"'\]]|\{\s*["'}])""")
_LISTS = ("messages", "contents", "input", "prompt", "new_message")
_SYSTEM = ("system", "instructions", "system_instruction", "system_prompt")
REQUEST_SPEECH = (*_LISTS, *_SYSTEM, "config")
"""The fields of a request that `request_messages` reads."""
_LONGEST_LITERAL = 2**22  # Python's parser takes a hundred times the text's size


def value_at(value: Any, *path: str | int) -> Any:
    """What lies at a path in a JSON value, or None."""
    for step in path:
        if isinstance(value, dict):
            value = value.get(step)
        elif isinstance(value, list) and isinstance(step, int) and -len(value) <= step < len(value):
            value = value[step]
        else:
            return None
    return value


def looks_structured(value: Any) -> bool:
    """Whether it is text that starts as a JSON object or list does."""
    return isinstance(value, str) and bool(_LOOKS_STRUCTURED.match(value))


def decoded(value: Any) -> Any:
    """The object or list that a text spells, as JSON or as pandas writes it; else the value."""
    if not looks_structured(value):
        return value
    try:
        return jsonio.loads(value)
    except ValueError:
        if len(value) > _LONGEST_LITERAL:
            return value
    try:
        return jsonio.scrub(ast.literal_eval(value.strip()))
    except (ValueError, TypeError, SyntaxError, MemoryError, RecursionError):
        return value


def object_in(value: Any) -> dict[str, Any]:
    """An object that may be missing, or held as JSON in a text."""
    return found if isinstance(found := decoded(value), dict) else {}


def name_of(value: Any) -> str | None:
    """An id or a name, or None for an empty value."""
    return None if is_empty(value) or isinstance(value, list | dict) else label(value)


def unquoted(value: Any) -> Any:
    """Some exports encode a value as JSON once more, even a plain text."""
    if isinstance(value, str) and (value == "null" or value[:1] == value[-1:] == '"'):
        with suppress(ValueError):
            return jsonio.loads(value)
    return value


def request_messages(request: Any) -> list[Any] | None:
    """The messages that a request holds, with its system prompt first, or None."""
    request = decoded(request)
    if not isinstance(request, dict) or is_message(request):
        return _messages(request)
    fields = keyed(request)
    messages = next(filter(None, (_messages(decoded(fields.get(name))) for name in _LISTS)), None)
    if messages is None and "model" in fields:  # an API's request with one text for its input
        text = first_of(fields, _LISTS)
        messages = [{"role": "user", "content": text}] if isinstance(text, str) else None
    system = first_of(fields, _SYSTEM) or value_at(fields, "config", "system_instruction")
    return [{"role": "system", "content": system}, *messages] if system and messages else messages


def response_messages(response: Any) -> list[Any] | None:
    """The messages that a response holds, or None."""
    response = decoded(response)
    if not isinstance(response, dict) or is_message(response):
        return _messages(response)
    for path in (
        ("choices", 0, "message"),  # OpenAI
        ("candidates", 0, "content"),  # Gemini
        ("output", "message"),  # Bedrock
        ("generations", 0, 0, "message"),  # LangChain
        ("generations", 0, "message"),
        ("messages",),
        ("message",),
        ("output",),
        ("content",),
    ):
        if messages := _messages(value_at(response, *path)):
            return messages
    for path in (("choices", 0, "text"), ("generations", 0, 0, "text")):
        if isinstance(text := value_at(response, *path), str):
            return [{"role": "assistant", "content": text}]
    return None


def _messages(value: Any) -> list[Any] | None:
    if isinstance(value, list) and len(value) == 1 and isinstance(value_at(value, 0, 0), dict):
        value = value[0]  # LangChain's batch of one
    if isinstance(value, list):
        return value if any(map(is_message, value)) or _are_pairs(value) else None
    # `datasets` stores a list of messages as one object with a list of speakers.
    is_one = is_message(value) and not all(isinstance(each, list) for each in value.values())
    return [value] if is_one else None


def _are_pairs(items: list[Any]) -> bool:
    return bool(items) and value_at(items, 0, 0) in ("user", "human", "system")
