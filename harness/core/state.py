"""The tools' state as it is stored: whole while it is small, and as its changes once it is large.

Changes are a JSON Patch (RFC 6902) of `add`, `remove` and `replace`. A state is never changed in
place, so the states of a session's turns share all that they have in common.
"""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from typing import Annotated, Any

import orjson
from pydantic import JsonValue, ValidatorFunctionWrapHandler, WrapValidator

from harness.core import jsonio
from harness.core.session import Turn

State = dict[str, Any]
Change = dict[str, Any]
"""One operation of a JSON Patch."""

LARGE = 32_000
"""Roughly how many characters of JSON make a value large."""
_PER_ITEM = 16
_latest: dict[bytes, State] = {}


def is_large(value: Any) -> bool:
    """Estimate whether a JSON value is large, reading no more of it than it takes to tell."""
    size, waiting = 0, [value]
    while waiting and size <= LARGE:
        item = waiting.pop()
        if isinstance(item, str):
            size += len(item)
        elif isinstance(item, dict | list):
            size += _PER_ITEM * len(item)
            if size <= LARGE:
                waiting += item.values() if isinstance(item, dict) else item
    return size > LARGE


def _validated(state: Any, validate: ValidatorFunctionWrapHandler) -> Any:
    """Take a large state that is JSON already as it is: pydantic needs half a second for 5 MB."""
    if isinstance(state, dict) and is_large(state):
        with suppress(TypeError):
            text = orjson.dumps(state, option=orjson.OPT_PASSTHROUGH_DATETIME)
            if b"null" not in text or orjson.loads(text) == state:  # NaN is written as null
                return _shared(state, text)
    return validate(state)


def _shared(state: State, text: bytes) -> State:
    """Give cases in a row that start with one database the same object, so that it is held once."""
    known = _latest.get(text, state)
    _latest.clear()
    _latest[text] = known
    return known


StartingState = Annotated[dict[str, JsonValue], WrapValidator(_validated)]


def states_after(turns: Iterable[Turn], start: State) -> Iterator[State]:
    """Give the state after each of a session's turns, from the state that its case starts with."""
    state = start
    for turn in turns:
        if turn.state_changes is not None:
            state = patched(state, jsonio.loads(turn.state_changes))
        else:
            state = jsonio.loads(turn.state) if turn.state else start
        yield state


def pointer(parent: str, key: str | int) -> str:
    """The JSON Pointer to an item of the container at `parent`."""
    return f"{parent}/{str(key).replace('~', '~0').replace('/', '~1')}"


def patched(state: State, changes: Sequence[Change]) -> State:
    """The state after the changes. Only the containers on the way to a change are copied."""
    top = {"": state}
    copies: dict[int, Any] = {}
    for change in changes:
        *way, last = change["path"].split("/")
        parent: Any = top
        for step in way:
            key = _key(parent, step)
            if id(parent[key]) not in copies:
                parent[key] = parent[key].copy()
                copies[id(parent[key])] = parent[key]
            parent = parent[key]
        key = _key(parent, last)
        if change["op"] == "remove":
            del parent[key]
        elif change["op"] == "add" and isinstance(parent, list):
            parent.insert(key, change["value"])
        else:
            parent[key] = change["value"]
    return top[""]


def _key(container: Any, step: str) -> Any:
    return int(step) if isinstance(container, list) else step.replace("~1", "/").replace("~0", "~")
