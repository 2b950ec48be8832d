"""Runs the tool calls of one session, wherever the tools come from.

A resume takes a function's result from the journal. An environment is new after a resume, so its
calls run again. If one answers differently, the journalled replies no longer fit it, and the
session starts again.
"""

import asyncio
from collections.abc import Sequence
from contextlib import nullcontext
from functools import partial
from typing import Any, NamedTuple

from pydantic_core import to_json, to_jsonable_python

from harness.core import jsonio
from harness.core.case import Case
from harness.core.errors import CallError, InputError, Unavailable
from harness.core.messages import Message, ToolCall, arguments_of
from harness.core.redaction import excerpt
from harness.core.state import State
from harness.files import usercode
from harness.rollout.agents import StateLost
from harness.rollout.environments import Environment
from harness.rollout.session_state import SessionState
from harness.rollout.tools import Arguments, BadArgumentsError, Tool, by_name
from harness.scoring.turn_view import tool_uses_in
from harness.store.cassette import Cassette
from harness.store.journal import CallKey, SessionJournal


class ToolResult(NamedTuple):
    content: str
    bad_call: bool = False
    """Whether the tool did not run because the call was malformed."""
    arguments: Arguments | None = None
    """What the tool ran with, as JSON, if coercion or defaults made that differ from the call."""


class SessionTools:
    def __init__(
        self,
        case: Case,
        functions: Sequence[Tool],
        environments: Sequence[Environment],
        cassette: Cassette | None,
        journal: SessionJournal,
    ) -> None:
        live = (tool for each in environments for tool in each.tools.values())
        self.all = by_name([*functions, *live])
        self.offered = {name: tool for name, tool in self.all.items() if case.offers(name)}
        self.state = SessionState(case.state)
        self.environments, self._case = environments, case
        self._cassette, self._journal = cassette, journal
        self._observed_keys: list[str] = []
        self._state_lost = False
        self._state_lock = asyncio.Lock()  # first come, so state changes in call order

    async def repeat_logged_calls(self) -> None:
        """Bring the environments to where the case's history left off, unless its `state` does."""
        if self._case.state or not self.environments:
            return
        for use in tool_uses_in(self._case.messages, (), since=0):
            tool = self.all.get(use.name)
            if not tool or not tool.is_live or tool.only_reads or use.failed:
                continue
            try:
                result = await self._content(tool, tool.parse(use.arguments)[0])
            except BadArgumentsError as error:
                result = _error(str(error))
            if use._replace(result=result).failed:
                raise CallError(f"the logged call to {use.name} now gives {excerpt(result)}")

    async def observe(self, messages: Sequence[Message]) -> None:
        """Put what the environments show of themselves after a turn into the state."""
        shown: State = {}
        for environment in self.environments:
            shown |= await environment.observe(messages)
        if shown or self._observed_keys:
            try:
                self.state.replace_keys(self._observed_keys, shown)
            except ValueError as error:
                raise CallError(f"the environment's state is not JSON: {error}") from None
            self._observed_keys = list(shown)

    async def run(self, calls: Sequence[ToolCall], turn: int, step: int) -> list[ToolResult]:
        """One result for each call, in call order."""
        keys = (CallKey(turn, "tool", f"{step}.{index}") for index in range(len(calls)))
        tasks = [asyncio.create_task(run) for run in map(self._run_one, calls, keys)]
        await asyncio.gather(*tasks, return_exceptions=True)  # all end before any failure is raised
        return [task.result() for task in tasks]

    async def _run_one(self, call: ToolCall, key: CallKey) -> ToolResult:
        name = call["function"]["name"]
        given = arguments_of(call)
        if name not in self.offered:
            return ToolResult(_error(f"there is no tool named {name!r}"), bad_call=True)
        if given is None:
            return ToolResult(_error("the arguments must be a JSON object"), bad_call=True)
        called = self.offered[name]
        try:
            arguments, ran_with = called.parse(given)
        except BadArgumentsError as error:
            return ToolResult(_error(str(error)), bad_call=True)
        async with self._state_lock if called.stateful or called.is_live else nullcontext():
            content = await self._journalled(called, arguments, key)
        return ToolResult(content, arguments=None if repr(ran_with) == repr(given) else ran_with)

    async def _journalled(self, called: Tool, arguments: Arguments, key: CallKey) -> str:
        earlier = self._journal.earlier.get(key)
        if earlier is not None and not called.is_live:
            if "state" in earlier:  # a journal of release 1540720, which has the whole state
                self.state.replay([{"op": "replace", "path": "", "value": earlier["state"]}])
            elif called.stateful:
                self.state.replay(earlier["changes"])
                self._state_lost = earlier["has_aliases"]
            return str(earlier["content"])
        if called.stateful and self._state_lost:
            raise StateLost
        done: dict[str, Any] = {"content": await self._content(called, arguments)}
        if called.stateful:
            try:
                done["changes"] = self.state.settle()
            except ValueError as error:
                problem = f"the tool {called.name} left state that is not plain JSON: {error}"
                raise InputError(problem) from None
            done["has_aliases"] = self.state.has_aliases
        if earlier is None:
            self._journal.record(key, done)
        elif earlier["content"] != done["content"]:
            raise StateLost
        return str(done["content"])

    async def _content(self, called: Tool, arguments: Arguments) -> str:
        if called.stateful:
            return await _invoke(called, arguments | {"state": self.state.for_tools})
        if not (called.external and self._cassette):
            return await _invoke(called, arguments)
        plain = to_jsonable_python(arguments)
        try:
            matched = called.normalise(plain) if called.normalise else plain
        except Exception as error:
            return _error(f"{type(error).__name__}: {error}")
        request = {"tool": called.name, "arguments": matched}
        return str(await self._cassette.play(request, lambda: _invoke(called, arguments)))


async def _invoke(called: Tool, arguments: Arguments) -> str:
    try:
        work, owner = partial(called.function, **arguments), f"the tool {called.name}"
        result = await usercode.call(work, owner=owner, timeout=called.timeout)
        if not isinstance(result, str):
            result = to_json(jsonio.scrub(result), bytes_mode="base64", fallback=str).decode()
    except usercode.UserCodeError as error:
        outages = (CallError, ConnectionError, TimeoutError) if called.is_live else ()
        if isinstance(error.raised, (Unavailable, *outages)):
            raise CallError(f"the tool {called.name} failed: {error.raised}") from None
        return _error(f"{type(error.raised).__name__}: {error.raised}")
    except TimeoutError:
        raise CallError(f"the tool {called.name} took over {called.timeout:g} s") from None
    except (ValueError, RecursionError):
        return _error("the tool's result cannot be written as JSON")
    return str(jsonio.scrub(result))


def _error(problem: str) -> str:
    return jsonio.dumps({"error": jsonio.scrub(problem)}).decode()
