"""Records the marked tools that an agent calls as plain Python."""

import inspect
import json
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import wraps
from typing import Any

from pydantic import BaseModel
from pydantic_core import to_jsonable_python

from harness.models.chat import tool_call
from harness.rollout.frameworks.recording import SeenCall, current_recording


def recorded(function: Callable[..., Any], is_stateful: Callable[[], bool]) -> Callable[..., Any]:
    """The function, with each call recorded. `is_stateful` needs types that may come later."""
    signature = inspect.signature(function)

    @contextmanager
    def recording_call(args: Any, kwargs: Any) -> Iterator[SeenCall]:
        given = signature.bind(*args, **kwargs)
        given.apply_defaults()
        hidden = ("self", "state") if is_stateful() else ("self",)
        arguments = {name: value for name, value in given.arguments.items() if name not in hidden}
        seen = _begin(function.__name__, arguments)
        try:
            yield seen
        except Exception as error:
            seen.end(f"{type(error).__name__}: {error}", failed=True)
            raise

    @wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        with recording_call(args, kwargs) as seen:
            seen.end(_as_text(result := function(*args, **kwargs)))
        return result

    @wraps(function)
    async def call_async(*args: Any, **kwargs: Any) -> Any:
        with recording_call(args, kwargs) as seen:
            seen.end(_as_text(result := await function(*args, **kwargs)))
        return result

    return call_async if inspect.iscoroutinefunction(function) else call


def _begin(name: str, arguments: dict[str, Any]) -> SeenCall:
    recording = current_recording()
    running = (each for each in recording.calls if each.was_tried and not each.ended)
    if any(each.name == name and not each.is_direct for each in running):
        # A framework's tool that wraps it is recorded already.
        return SeenCall(tool_call("", name, ""), object())
    call = tool_call(f"direct{len(recording.calls):03}", name, _as_text(arguments))
    seen = recording.add_call(call, object())
    seen.is_direct = True
    return seen


def _as_text(value: Any) -> str:
    with suppress(TypeError, ValueError, RecursionError):
        return value if isinstance(value, str) else json.dumps(value, default=_as_plain)
    return repr(value)


def _as_plain(value: Any) -> Any:
    if isinstance(value, Iterable) and not isinstance(value, BaseModel | Collection):
        return repr(value)  # reading it would use it up
    return to_jsonable_python(value, bytes_mode="base64", serialize_unknown=True)
