"""JSON of no named format: a conversation, a request and its response, or a collection of them."""

from collections.abc import Iterable, Iterator
from typing import Any

from harness.core.errors import InputError
from harness.files.jsonfiles import OnUnreadable
from harness.logs.account import Account
from harness.logs.formats import FORMATS
from harness.logs.formats.base import (
    Converted,
    LogFormat,
    Placed,
    Record,
    holds_conversation,
    numbered,
)
from harness.logs.items import is_pydantic_ai
from harness.logs.messages import is_bare_message, is_message
from harness.logs.payloads import value_at

_WRAPPERS = (
    *("data", "conversations", "records", "results", "items", "rows", "chats", "logs"),
    *("runs", "traces", "spans", "observations", "train", "dev", "validation", "test"),
)
_OF_MALFORMED_VALUES = (TypeError, LookupError, AttributeError, ArithmeticError, RecursionError)


def records_in(
    values: Iterable[Placed], file_name: str | None, account: Account, on_unreadable: OnUnreadable
) -> Iterator[Placed]:
    """The plain records and the spans in JSON values: themselves, or those that they wrap."""
    plain_keys = None  # records with messages and the same fields are of one format
    for place, value in values:
        is_one = isinstance(value, dict) and "messages" in value
        for at, item in [(place, value)] if is_one else _items(place, value):
            if not isinstance(item, dict):
                yield at, {"messages": item} if isinstance(item, list) else item
            elif item.keys() == plain_keys or not (formats := _formats_of(item)):
                plain_keys = item.keys() if is_one else plain_keys
                yield at, item
            else:
                account.formats.update(each.name for each in formats)
                try:
                    yield from _converted(at, item, formats, file_name)
                except InputError as problem:
                    on_unreadable(problem)


def _formats_of(value: Record) -> list[LogFormat]:
    return [each for each in FORMATS if each.recognises(value)]


def _converted(
    place: str, value: Record, formats: list[LogFormat], file_name: str | None
) -> list[Placed]:
    names = " and ".join(sorted(each.name for each in formats))
    if len(formats) > 1:
        raise InputError(f"{place}: it has the fields of several formats: {names}")
    try:
        found = formats[0].read(place, value, file_name)
        return [(at, Converted(each) if isinstance(each, dict) else each) for at, each in found]
    except (ValueError, *_OF_MALFORMED_VALUES) as error:
        cause = error if isinstance(error, ValueError) else "a field is missing or mistyped"
        raise InputError(f"{place}: not valid as {names}: {cause}") from None


def _items(place: str, value: Any) -> Iterable[Placed]:
    def is_known(item: Any) -> bool:
        return isinstance(item, dict) and bool(holds_conversation(item) or _formats_of(item))

    if isinstance(value, list) and value and not _is_a_chat(value):
        return numbered(place, value)
    if not isinstance(value, dict):
        return [(place, value)]
    wrappers = [name for name in _WRAPPERS if name in value and is_known(value_at(value, name, 0))]
    if wrappers and not _formats_of(value):
        return numbered(place, [item for name in wrappers for item in value[name]])
    if len(value) > 1 and all(map(_has_messages, value.values())):  # conversations by their ids
        return ((f"{place} ({name[:40]})", {"id": name} | item) for name, item in value.items())
    return [(place, value)]


def _is_a_chat(items: list[Any]) -> bool:
    return is_bare_message(items[0]) or is_pydantic_ai(items[0])


def _has_messages(item: Any) -> bool:
    return (
        isinstance(item, dict)
        and any(
            isinstance(first := value_at(each, 0), dict)
            and (is_message(first) or "message" in first)
            for each in item.values()
        )
        and not {"model", "choices"} & item.keys()
    )
