"""Tool calls that are not among an agent's own messages, as when it runs another as a tool."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from harness.core.messages import Message
from harness.rollout.returned import step_from

Timeline = Sequence[str | list[Any]]
"""In the order in which they ended: the ids of the agent's own calls, and others' messages."""

_records: ContextVar[list[Any] | None] = ContextVar("records", default=None)


def with_inner_calls(own: list[Message], timeline: Timeline) -> list[Message]:
    """Put each inner call before the next own call to end, so that order rules see it in place."""
    places = {call["id"]: at for at, each in enumerate(own) for call in each.get("tool_calls", ())}
    merged, place = list(own), len(own) - 1
    for entry in reversed(timeline):
        if isinstance(entry, str):
            place = min(place, places.get(entry, place))
        elif entry:
            merged[place:place] = _calls_and_results(entry)
    return merged


def _calls_and_results(said: list[Any]) -> Iterator[Message]:
    """Without their text, which no user saw."""
    for each in step_from([*said, "The end."], ()).messages:  # so that every call has a result
        if each["role"] == "tool":
            yield each
        elif "tool_calls" in each:
            yield {**each, "content": ""}


def record(entry: Any) -> None:
    """Add to the list of the turn that this code runs in, if there is one.

    The frameworks have no hook that reaches every run which a tool starts. So each one's file wraps
    the functions that all runs go through, and calls this from there.
    """
    if (records := _records.get()) is not None:
        records.append(entry)


@contextmanager
def recording() -> Iterator[list[Any]]:
    """Give a list that gets all that is passed to `record`."""
    records: list[Any] = []
    before = _records.set(records)
    try:
        yield records
    finally:
        _records.reset(before)
