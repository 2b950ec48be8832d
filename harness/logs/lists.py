"""A record's list of messages, whose items may have names of their own, or be whole exchanges."""

from collections import Counter
from collections.abc import Sequence
from typing import Any, TypeVar

from harness.files.tables import keyed
from harness.files.values import is_empty, key
from harness.logs.branches import OTHER_BRANCHES, Node, main_path
from harness.logs.columns import SPEECH, USUAL_NAMES, Columns
from harness.logs.items import from_pydantic_ai, is_pydantic_ai
from harness.logs.messages import ROLE_KEYS, TEXT_KEYS, is_message
from harness.logs.parts import first_name, first_of
from harness.logs.payloads import name_of, response_messages
from harness.logs.streams import streamed

T = TypeVar("T")

_PRIVATE_WHEN = dict.fromkeys(("public", "is_public", "isPublic"), ("false", "f", "no", "0"))
_PRIVATE_WHEN |= dict.fromkeys(
    ("private", "is_private", "isPrivate", "internal", "is_internal", "isInternal"),
    ("true", "t", "yes", "1"),
)


def listed_messages(logged: Any, mapping: Columns, notes: Counter[str]) -> Any:
    """The items as `ParsedMessages` takes them. Raises a `ValueError`."""
    if isinstance(logged, str):
        raise ValueError("the cell is not valid JSON")
    if isinstance(logged, dict) and all(isinstance(each, list) for each in logged.values()):
        # `datasets` stores a sequence of objects as an object of sequences.
        logged = [
            dict(zip(logged, each, strict=True)) for each in zip(*logged.values(), strict=True)
        ]
    if not isinstance(logged, list) or not logged:
        return logged
    if all(isinstance(each, str) for each in logged):
        raise ValueError("its texts name no speakers; questions with no replies belong in a suite")
    if mapping.named.keys() & SPEECH or not is_message(logged[0]):
        logged = [each for item in logged for each in _messages_in(item, mapping)]
    logged = _without_other_branches(logged, notes)
    return without_private_notes(logged, logged, notes)


def without_private_notes(items: list[T], fields: Sequence[Any], notes: Counter[str]) -> list[T]:
    """Leave out what a help desk's staff wrote to each other. A chat may be private as a whole."""
    public = [item for item, its in zip(items, fields, strict=True) if not _is_private(its)]
    if len(public) in (0, len(items)):
        return items
    notes["private notes, which the user never saw, were ignored"] += len(items) - len(public)
    return public


def _is_private(fields: Any) -> bool:
    if not isinstance(fields, dict) or fields.keys().isdisjoint(_PRIVATE_WHEN.keys()):
        return False
    return any(str(fields.get(name)).strip().lower() in on for name, on in _PRIVATE_WHEN.items())


def reply_in(value: Any, others: dict[str, Any]) -> list[Any]:
    """The messages of a cell that holds a reply: as text, or as an API returned it."""
    if messages := response_messages(streamed(value)):
        return [*messages[:-1], others | messages[-1] if is_message(messages[-1]) else messages[-1]]
    return [others | {"role": "assistant", "content": "" if value is None else value}]


def _messages_in(item: Any, mapping: Columns) -> list[Any]:
    if not isinstance(item, dict):
        return [item]
    if is_pydantic_ai(item):
        return from_pydantic_ai(item)
    fields = keyed(item)
    if "role" in mapping.named or is_message(item):
        for field in mapping.named.keys() & {"role", "content"}:
            if (value := mapping.pick(field, item)) is not None:
                fields.pop(mapping.named[field], None)
                fields[field] = value
        return [fields]
    asked, answer = (_pop_speech(fields, field, mapping) for field in ("user", "assistant"))
    if asked is None and answer is None:
        return [item]
    others = {name: value for name, value in fields.items() if name not in TEXT_KEYS}
    question = [] if is_empty(asked) else [{"role": "user", "content": asked}]
    return question + ([] if answer is None else reply_in(answer, others))


def _pop_speech(fields: dict[str, Any], field: str, mapping: Columns) -> Any:
    value = mapping.pick(field, fields)
    names = [mapping.named[field]] if field in mapping.named else USUAL_NAMES[field]
    popped = fields.pop(first_name(fields, names) or "", None)
    return popped if value is None else value


def _without_other_branches(logged: list[Any], notes: Counter[str]) -> list[Any]:
    last = logged[-1]
    if not (isinstance(last, dict) and "parent" in str(last.keys())):
        return logged
    nodes = []
    for fields in (keyed(each) if isinstance(each, dict) else {} for each in logged):
        own, parent = (name_of(first_of(fields, USUAL_NAMES[n])) for n in ("message_id", "parent"))
        nodes.append(Node(own, parent, key(str(first_of(fields, ROLE_KEYS)))))
    path = main_path(nodes)
    notes[OTHER_BRANCHES] += len(logged) - len(path)
    return [logged[index] for index in path]
