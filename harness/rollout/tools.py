"""Tools: users' Python functions, with state that is private to each session."""

import asyncio
import copy
import inspect
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import Any, NamedTuple, Protocol, get_type_hints, overload

import pydantic
from pydantic_core import to_json, to_jsonable_python

from harness.core import jsonio
from harness.core.errors import CallError, InputError
from harness.core.messages import ToolCall
from harness.files import usercode
from harness.models.chat import arguments_object
from harness.store.cassette import Cassette
from harness.store.journal import CallKey, SessionJournal

Normalise = Callable[[dict[str, Any]], dict[str, Any]]


@dataclass(frozen=True)
class Tool:
    function: Callable[..., Any]
    external: bool
    normalise: Normalise | None
    strict: bool
    timeout: float

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self.function(*args, **kwargs)

    @property
    def name(self) -> str:
        return self.function.__name__

    @cached_property
    def stateful(self) -> bool:
        return "state" in inspect.signature(self.function).parameters

    @cached_property
    def arguments(self) -> type[pydantic.BaseModel]:
        hints = get_type_hints(self.function, include_extras=True)
        # Aliases leave an argument free to be called `json`, `copy` or `schema`.
        fields: dict[str, Any] = {}
        for name, parameter in inspect.signature(self.function).parameters.items():
            if name != "state":
                default = ... if parameter.default is parameter.empty else parameter.default
                fields[f"arg_{name}"] = hints.get(name, Any), pydantic.Field(default, alias=name)
        return pydantic.create_model(self.name, __config__={"extra": "forbid"}, **fields)

    @cached_property
    def declaration(self) -> dict[str, Any]:
        described = {"name": self.name, "description": inspect.getdoc(self.function) or ""}
        schema = {"parameters": self.arguments.model_json_schema()}
        strictness = {"strict": True} if self.strict else {}
        return {"type": "function", "function": {**described, **schema, **strictness}}


@overload
def tool(function: Callable[..., Any], /) -> Tool: ...
@overload
def tool(
    *,
    external: bool = False,
    normalise: Normalise | None = None,
    strict: bool = False,
    timeout: float = 300,
) -> Callable[[Callable[..., Any]], Tool]: ...
def tool(
    function: Callable[..., Any] | None = None,
    /,
    *,
    external: bool = False,
    normalise: Normalise | None = None,
    strict: bool = False,
    timeout: float = 300,
) -> Tool | Callable[[Callable[..., Any]], Tool]:
    """Offer a function to the arms, described by its type hints and docstring.

    A parameter named `state` receives the session's own dict. An `external` tool goes on the tool
    cassette, where calls match once `normalise` has been applied to their arguments. `strict` asks
    the server to hold arguments to the schema.
    """

    def mark(function: Callable[..., Any]) -> Tool:
        marked = Tool(function, external, normalise, strict, timeout)
        if external and marked.stateful:
            raise TypeError(f"{marked.name} takes `state`, so a cassette cannot stand in for it")
        return marked

    return mark(function) if function else mark


def load_tools(module: str, folder: Path) -> dict[str, Tool]:
    members = vars(usercode.load(module, folder)).values()
    tools = {member.name: member for member in members if isinstance(member, Tool)}
    if not tools:
        raise InputError(f"tools: {module} has no function marked with @harness.tool")
    for name, each in tools.items():
        try:
            _ = each.declaration
        except (pydantic.PydanticUserError, NameError) as error:
            cause = str(error).partition(". ")[0]
            raise InputError(f"tools: the type hints of {name} give no schema: {cause}") from None
    return tools


class ToolResult(NamedTuple):
    content: str
    bad_call: bool = False
    """Whether the tool did not run because the call was malformed."""


class ToolSet(Protocol):
    """The tools of one session."""

    state: dict[str, Any]

    async def run(self, calls: Sequence[ToolCall], turn: int, step: int) -> list[ToolResult]:
        """One result for each call, in call order."""


@dataclass
class FunctionTools:
    tools: dict[str, Tool]
    cassette: Cassette | None
    state: dict[str, Any]
    journal: SessionJournal

    def __post_init__(self) -> None:
        self.state = copy.deepcopy(self.state)
        self._state_lock = asyncio.Lock()  # first come, so state changes in call order

    async def run(self, calls: Sequence[ToolCall], turn: int, step: int) -> list[ToolResult]:
        keys = (CallKey(turn, "tool", f"{step}.{index}") for index in range(len(calls)))
        tasks = [asyncio.create_task(run) for run in map(self._run_one, calls, keys)]
        await asyncio.gather(*tasks, return_exceptions=True)  # all end before any failure is raised
        return [task.result() for task in tasks]

    async def _run_one(self, call: ToolCall, key: CallKey) -> ToolResult:
        name = call["function"]["name"]
        given = arguments_object(call["function"]["arguments"])
        if name not in self.tools:
            return ToolResult(_error(f"there is no tool named {name!r}"), bad_call=True)
        if given is None:
            return ToolResult(_error("the arguments must be a JSON object"), bad_call=True)
        called = self.tools[name]
        try:
            parsed = called.arguments.model_validate(given)
        except pydantic.ValidationError as invalid:
            problems = (f"{'.'.join(map(str, e['loc']))}: {e['msg']}" for e in invalid.errors())
            return ToolResult(_error("; ".join(problems)), bad_call=True)
        arguments = {field.removeprefix("arg_"): value for field, value in parsed}
        async with self._state_lock if called.stateful else nullcontext():
            return ToolResult(await self._journalled(called, arguments, key))

    async def _journalled(self, called: Tool, arguments: dict[str, Any], key: CallKey) -> str:
        if (done := self.journal.earlier.get(key)) is None:
            done = {"content": await self._content(called, arguments)}
            if called.stateful:
                done["state"] = usercode.as_json(self.state)
                if done["state"] is None:
                    raise InputError(f"the tool {called.name} left state that is not plain JSON")
            self.journal.record(key, done)
        elif called.stateful:
            self.state = copy.deepcopy(done["state"])
        return str(done["content"])

    async def _content(self, called: Tool, arguments: dict[str, Any]) -> str:
        if called.stateful:
            return await _invoke(called, arguments | {"state": self.state})
        if not (called.external and self.cassette):
            return await _invoke(called, arguments)
        plain = to_jsonable_python(arguments)
        try:
            matched = called.normalise(plain) if called.normalise else plain
        except Exception as error:
            return _error(usercode.storable(f"{type(error).__name__}: {error}"))
        request = {"tool": called.name, "arguments": matched}
        return str(await self.cassette.play(request, lambda: _invoke(called, arguments)))


async def _invoke(called: Tool, arguments: dict[str, Any]) -> str:
    try:
        work, owner = partial(called.function, **arguments), f"the tool {called.name}"
        result = await usercode.call(work, owner=owner, timeout=called.timeout)
        if not isinstance(result, str):
            result = to_json(jsonio.scrub(result), bytes_mode="base64", fallback=str).decode()
    except usercode.UserCodeError as error:
        return _error(usercode.storable(f"{type(error.raised).__name__}: {error.raised}"))
    except TimeoutError:
        raise CallError(f"the tool {called.name} took over {called.timeout:g} s") from None
    except (ValueError, RecursionError):
        return _error("the tool's result cannot be written as JSON")
    return usercode.storable(result)


def _error(problem: str) -> str:
    return jsonio.dumps({"error": problem}).decode()
