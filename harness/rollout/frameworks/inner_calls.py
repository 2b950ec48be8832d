"""Tool calls that are not among an agent's own messages, as when it runs another as a tool."""

from collections.abc import Callable, Coroutine, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from functools import wraps
from typing import Any

from harness.core.messages import Message
from harness.rollout.returned import step_from

Timeline = Sequence[str | list[Any]]
"""In the order in which they ended: the ids of the agent's own calls, and others' messages."""

_finished_runs: ContextVar[list[Any] | None] = ContextVar("finished_runs", default=None)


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


def recorded(run: Callable[..., Coroutine[Any, Any, Any]]) -> Callable[..., Any]:
    """Wrap a framework's `run` method, where it has no hook for the runs that a tool starts."""

    @wraps(run)
    async def recording(*args: Any, **kwargs: Any) -> Any:
        if (runs := _finished_runs.get()) is None:
            return await run(*args, **kwargs)
        try:
            result = await run(*args, **kwargs)
        except Exception as error:
            runs.append(error)
            raise
        runs.append(result)
        return result

    return recording


@contextmanager
def recording_runs() -> Iterator[list[Any]]:
    """Give a list that gets the result or the error of each `recorded` run, as it ends."""
    runs: list[Any] = []
    before = _finished_runs.set(runs)
    try:
        yield runs
    finally:
        _finished_runs.reset(before)
