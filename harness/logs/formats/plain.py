"""JSON of no named format: a conversation, a request and its response, or a collection of them."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from harness.core.errors import InputError
from harness.files.jsonfiles import OnUnreadable
from harness.logs.account import Account
from harness.logs.formats.base import Converted, LogFormat, Placed, holds_conversation, numbered
from harness.logs.items import is_pydantic_ai
from harness.logs.messages import is_bare_message, is_message
from harness.logs.payloads import value_at

_WRAPPERS = (
    *("data", "conversations", "records", "results", "items", "rows", "chats", "logs"),
    *("runs", "traces", "spans", "observations", "train", "dev", "validation", "test"),
)


def records_in(
    place: str,
    value: Any,
    file_name: str | None,
    formats: Sequence[LogFormat],
    account: Account,
    on_unreadable: OnUnreadable,
) -> Iterator[Placed]:
    """The plain records and the spans in a JSON value: itself, or those that it wraps."""
    is_one = isinstance(value, dict) and "messages" in value
    for at, item in [(place, value)] if is_one else _items(place, value, formats):
        if not isinstance(item, dict):
            yield at, {"messages": item} if isinstance(item, list) else item
        elif not (matches := [each for each in formats if each.recognises(item)]):
            yield at, item
        elif len(matches) > 1:
            names = " and ".join(sorted(each.name for each in matches))
            on_unreadable(InputError(f"{at}: it has the fields of several formats: {names}"))
        else:
            account.formats.add(matches[0].name)
            try:
                found = list(matches[0].read(at, item, file_name))
            except (
                ValueError,
                TypeError,
                LookupError,
                AttributeError,
                ArithmeticError,
                RecursionError,
            ) as error:
                cause = error if isinstance(error, ValueError) else "a field is missing or mistyped"
                on_unreadable(InputError(f"{at}: not valid as {matches[0].name}: {cause}"))
            else:
                yield from ((p, Converted(r) if isinstance(r, dict) else r) for p, r in found)


def _items(place: str, value: Any, formats: Sequence[LogFormat]) -> Iterable[Placed]:
    def is_known(item: Any) -> bool:
        return isinstance(item, dict) and (
            holds_conversation(item) or any(each.recognises(item) for each in formats)
        )

    if isinstance(value, list) and value and not _is_a_chat(value):
        return numbered(place, value)
    if not isinstance(value, dict):
        return [(place, value)]
    wrappers = [name for name in _WRAPPERS if name in value and is_known(value_at(value, name, 0))]
    if wrappers and not any(each.recognises(value) for each in formats):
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
