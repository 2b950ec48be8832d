"""The refusal of a record whose shape is not known, with the mapping that it seems to need."""

import re
import shlex
from collections.abc import Iterator
from itertools import islice
from typing import Any

from harness.core.errors import InputError
from harness.files.tables import Row
from harness.files.values import key
from harness.logs.columns import USUAL_NAMES
from harness.logs.messages import TEXT_KEYS, is_message
from harness.logs.payloads import decoded
from harness.logs.roles import role_of

_DEEPEST = 4
_MOST_PATHS = 300
_NOT_SPEECH = re.compile(r"[\d\W_TZ]*(?:[AP]M|UTC)?|[\da-fA-F-]{12,}|\S*\d\S*[_/-]\S*|\S*[_/]\S*")
"""Times, numbers, ids and paths."""
_HINTS = {
    "user": {*USUAL_NAMES["user"], "q", "in", "customer", "asked"},
    "assistant": {*USUAL_NAMES["assistant"], "a", "out", "agent", "ai"},
    "id": {"conversation", "session", "chat", "thread", "ticket", "dialogue", "case", "ref"},
}


def unknown_shape(row: Row) -> InputError:
    found = ", ".join(name[:30] for name in islice(row.cells, 30))
    values = dict(islice(_values(row.cells, "", 0), _MOST_PATHS))
    if mapping := _for_a_list(values) or _for_a_row(values):
        options = (f"--column {shlex.quote(f'{field}={path}')}" for field, path in mapping.items())
        advice = f"try {' '.join(options)} --dry-run"
    else:
        advice = (
            "name them with --column, as messages=NAME, or role=NAME and content=NAME, "
            "or user=NAME and assistant=NAME"
        )
    return InputError(f"{row.place}: found no messages among the fields ({found}): {advice}")


def _values(fields: dict[str, Any], prefix: str, depth: int) -> Iterator[tuple[str, Any]]:
    for name, value in fields.items():
        if isinstance(value := decoded(value), dict) and depth < _DEEPEST:
            yield from _values(value, f"{prefix}{name}.", depth + 1)
        elif len(name) <= 40:
            yield f"{prefix}{name}", value


def _for_a_list(values: dict[str, Any]) -> dict[str, str] | None:
    for path, value in values.items():
        if not (isinstance(value, list) and value):
            continue
        if is_message(first := value[0]) or (isinstance(first, list) and len(first) == 2):
            return {"messages": path}
        items = [dict(_values(each, "", 0)) for each in value[:20] if isinstance(each, dict)]
        if items and (inner := _speech(items[0], _alternating(items))):
            return {"messages": path} | inner
    return None


def _alternating(items: list[dict[str, Any]]) -> str | None:
    """A field that has two short values, as a speaker's does."""
    for path in items[0]:
        names = {str(each.get(path)) for each in items}
        if len(names) == 2 and all(len(name) < 20 and " " not in name for name in names):
            return path
    return None


def _for_a_row(values: dict[str, Any]) -> dict[str, str] | None:
    name = _hinted(values, "id")
    speech = _speech({path: value for path, value in values.items() if path != name})
    return speech and ({"id": name} if name else {}) | speech


def _speech(values: dict[str, Any], speaker: str | None = None) -> dict[str, str] | None:
    """Guess a speaker and a text, or a question and an answer."""
    texts = {path: value for path, value in values.items() if isinstance(value, str) and value}
    speakers = [path for path, text in texts.items() if _is_role(text)]
    for path in speakers:  # a message that lies inside the record
        beside = (f"{path.removesuffix(path.rpartition('.')[2])}{name}" for name in TEXT_KEYS)
        if content := next((name for name in beside if name in values), None):
            return {"role": path, "content": content}
    speaker = next(iter(speakers), speaker)
    texts = {
        path: text
        for path, text in texts.items()
        if path not in (speaker, *speakers) and not _NOT_SPEECH.fullmatch(text[:100])
    }
    prose = sorted(texts, key=lambda p: (-texts[p].count(" "), -len(texts[p]), p))
    if speaker and prose:
        return {"role": speaker, "content": prose[0]}
    user, assistant = _hinted(texts, "user"), _hinted(texts, "assistant")
    if user and assistant and user != assistant:
        return {"user": user, "assistant": assistant}
    return None


def _hinted(values: dict[str, Any], field: str) -> str | None:
    for path, value in values.items():
        words = set(key(path).split("_"))
        fits = " " not in str(value) if field == "id" else "id" not in words
        if words & _HINTS[field] and fits:
            return path
    return None


def _is_role(text: str) -> bool:
    try:
        return len(text) < 20 and bool(role_of(text, "role", {}))
    except ValueError:
        return False
