"""Environments: live objects that are made for each session, and closed after it.

Whatever goes wrong in making, reading or closing one is a `CallError`. That excludes the session,
so it neither counts against the arm nor passes.
"""

import asyncio
import inspect
from collections.abc import AsyncIterator, Callable, Sequence
from concurrent.futures import Future
from contextlib import AbstractAsyncContextManager, asynccontextmanager, nullcontext, suppress
from contextvars import copy_context
from dataclasses import dataclass, field
from functools import partial
from queue import SimpleQueue
from typing import Any

from pydantic_core import to_jsonable_python

from harness.core.case import Case
from harness.core.errors import CallError, HarnessError
from harness.core.messages import Message, copies_of
from harness.core.state import State
from harness.files import usercode
from harness.files.running.call import CallThread, current_call
from harness.rollout.tools import Tool, marked_among, tools_of

_SECONDS_TO_FINISH_MAKING = 10
"""When a run is stopped. An environment that was never returned cannot be closed."""


def current_environment() -> Any:
    """The environment of the session that an agent is playing, for tools that it runs by itself."""
    if (call := current_call.get()) is None or call.environment is None:
        raise RuntimeError("only an agent has one, in a run whose config names an `environment`")
    call.has_used_environment = True
    return call.environment


class _OneThread:
    """Runs an environment's sync code, since the likes of SQLite serve only their own thread."""

    def __init__(self) -> None:
        self._waiting: SimpleQueue[tuple[Callable[[], Any], Future[Any]] | None] = SimpleQueue()
        self._thread: CallThread | None = None
        self._latest: Future[Any] | None = None

    def wrap(self, function: Callable[..., Any]) -> Callable[..., Any]:
        return function if inspect.iscoroutinefunction(function) else partial(self._run, function)

    def _run(self, function: Callable[..., Any], /, **arguments: Any) -> Any:
        if self._latest and not self._latest.done():
            self.end()  # that call timed out, and must not hold up the closing
        if self._thread is None:
            self._waiting = SimpleQueue()
            self._thread = CallThread(None, partial(self._serve, self._waiting))
            self._thread.start()
        self._latest = outcome = Future[Any]()
        self._waiting.put((partial(copy_context().run, function, **arguments), outcome))
        return outcome.result()

    @staticmethod
    def _serve(waiting: SimpleQueue[tuple[Callable[[], Any], Future[Any]] | None]) -> None:
        for work, outcome in iter(waiting.get, None):
            try:
                outcome.set_result(work())
            except BaseException as error:
                outcome.set_exception(error)

    def end(self) -> None:
        self._waiting.put(None)
        if self._thread and self._latest and not self._latest.done():
            self._thread.stop()
        self._thread = None


class Environment:
    """One session's environment. It is made and closed in tasks that no session can cancel."""

    def __init__(self, kind: "Environments", case: Case | None, seed: int) -> None:
        self.tools: dict[str, Tool] = {}
        self.value: Any = None
        self._kind, self._thread = kind, _OneThread()
        kind.unclosed.add(self)
        self._closing: asyncio.Task[None] | None = None
        self.making = asyncio.create_task(self._make(case and case.private_copy(), seed))

    async def _make(self, case: Case | None, seed: int) -> None:
        make = self._kind.make
        wanted = _wanted_by(make, case=case, seed=seed)
        self.value = await self._call("starting", make, **wanted)
        found = await self._call("listing its tools", lambda: tools_of(self.value, self._timeout))
        for name, tool in found.items():
            function = tool.function if tool.external else self._thread.wrap(tool.function)
            self.tools[name] = tool.running(function, is_live=not tool.external)

    async def observe(self, messages: Sequence[Message]) -> State:
        """Its `state`, with its `reward` under that key. Each is a method or an attribute."""

        async def read(name: str) -> Any:
            def value() -> Any:
                found = getattr(self.value, name)
                if not callable(found):
                    return found
                wanted = _wanted_by(found, messages=messages)
                return found(**{name: copies_of(each) for name, each in wanted.items()})

            found = await self._call(f"giving its {name}", value)
            try:
                return to_jsonable_python(found, inf_nan_mode="null")
            except ValueError as error:
                raise CallError(f"the {name} of {self._kind.name} is not JSON: {error}") from None

        state = await read("state") if self._has("state") else {}
        if not isinstance(state, dict):
            raise CallError(f"the state of {self._kind.name} is not a dict")
        if self._has("reward"):
            state["reward"] = await read("reward")
            if state["reward"] is None:
                raise CallError(f"the reward of {self._kind.name} is not a number")
        return state

    @property
    def is_closing(self) -> bool:
        return self._closing is not None

    async def close(self) -> None:
        self._closing = self._closing or asyncio.create_task(self._close())
        await asyncio.shield(self._closing)

    async def _close(self) -> None:
        await asyncio.wait([self.making], timeout=_SECONDS_TO_FINISH_MAKING)
        self.making.cancel()
        await asyncio.gather(self.making, return_exceptions=True)
        try:
            if self._has("close"):
                await self._call("closing", self.value.close)
        finally:
            self._kind.unclosed.discard(self)
            self._thread.end()
            self.tools, self.value = {}, None  # cycles would keep its memory until a collection

    def _has(self, name: str) -> bool:
        """Without running a property. A tool of that name is the arm's to call."""
        found = inspect.getattr_static(self.value, name, None)
        return found is not None and not marked_among([found])

    @property
    def _timeout(self) -> float:
        return self._kind.timeout

    async def _call(self, doing: str, function: Callable[..., Any], **arguments: Any) -> Any:
        name, work = self._kind.name, partial(self._thread.wrap(function), **arguments)
        try:
            return await usercode.call(work, owner=name, timeout=self._timeout)
        except TimeoutError:
            raise CallError(f"{name} took over {self._timeout:g} s in {doing}") from None
        except usercode.UserCodeError as error:
            if isinstance(error.raised, HarnessError):
                raise error.raised from None
            cause = error.raised if isinstance(error.raised, CallError) else error
            raise CallError(f"{name} failed in {doing}: {cause}") from None


def _wanted_by(function: Callable[..., Any], **offer: Any) -> dict[str, Any]:
    parameters = inspect.signature(function).parameters
    return {name: value for name, value in offer.items() if name in parameters}


@dataclass
class Environments:
    """Makes environments of one kind, and sees that each is closed."""

    name: str
    make: Callable[..., Any]
    timeout: float
    limit: Callable[[], AbstractAsyncContextManager[Any]] = nullcontext
    """Is held for as long as one is open."""
    unclosed: set[Environment] = field(default_factory=set)

    @asynccontextmanager
    async def open(self, case: Case | None, seed: int) -> AsyncIterator[Environment]:
        async with self.limit():
            environment = Environment(self, case, seed)
            try:
                await asyncio.shield(environment.making)
                yield environment
            except BaseException:
                with suppress(CallError):  # what ended the session says more
                    await environment.close()
                raise
            if environment.is_closing:  # the run has stopped, so the session's last steps are void
                raise asyncio.CancelledError
            await environment.close()

    async def aclose(self) -> None:
        """Close those whose sessions the end of the run has cut short."""
        await asyncio.gather(*(each.close() for each in self.unclosed), return_exceptions=True)
