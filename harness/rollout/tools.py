"""Tools: users' Python functions, with state that is private to each session."""

import asyncio
import inspect
from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from decimal import Decimal
from functools import cached_property, partial
from pathlib import Path
from types import UnionType
from typing import (
    Annotated,
    Any,
    NamedTuple,
    Protocol,
    Union,
    get_args,
    get_origin,
    get_type_hints,
    overload,
)

import pydantic
from pydantic.fields import FieldInfo
from pydantic_core import to_json, to_jsonable_python

from harness.core import jsonio
from harness.core.errors import CallError, InputError
from harness.core.messages import ToolCall, arguments_of
from harness.files import usercode
from harness.rollout.agents import StateLost
from harness.rollout.session_state import SessionState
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
        """Whether it takes the session's state, and not an argument such as `state: str`."""
        parameter = inspect.signature(self.function).parameters.get("state")
        if parameter is None:
            return False
        if "state" in self._hints:
            return _takes_a_dict(self._hints["state"])
        return not isinstance(parameter.default, str | int)

    @cached_property
    def _hints(self) -> dict[str, Any]:
        return get_type_hints(self.function, include_extras=True)

    @cached_property
    def arguments(self) -> type[pydantic.BaseModel]:
        # Aliases leave an argument free to be called `json`, `copy` or `schema`.
        fields: dict[str, Any] = {}
        for name, parameter in inspect.signature(self.function).parameters.items():
            if name == "state" and self.stateful:
                continue
            hint = self._hints.get(name, Any)
            if isinstance(parameter.default, FieldInfo):
                field = Annotated[hint, parameter.default], pydantic.Field(alias=name)
            elif parameter.default is parameter.empty:
                field = hint, pydantic.Field(alias=name)
            else:
                field = hint, pydantic.Field(parameter.default, alias=name)
            fields[f"arg_{name}"] = field
        return pydantic.create_model(self.name, __config__={"extra": "forbid"}, **fields)

    @cached_property
    def declaration(self) -> dict[str, Any]:
        described = {"name": self.name, "description": inspect.getdoc(self.function) or ""}
        schema = {"parameters": self.arguments.model_json_schema()}
        strictness = {"strict": True} if self.strict else {}
        return {"type": "function", "function": {**described, **schema, **strictness}}


def _takes_a_dict(hint: Any) -> bool:
    hint = getattr(hint, "__value__", hint)  # an alias made by `type`
    hint = getattr(hint, "__supertype__", hint)  # or by `NewType`
    origin = get_origin(hint)
    if origin is Annotated:
        return _takes_a_dict(get_args(hint)[0])
    if origin in (Union, UnionType):
        return any(map(_takes_a_dict, get_args(hint)))
    kind = origin or hint
    return kind in (Any, object) or (inspect.isclass(kind) and issubclass(kind, Mapping))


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

    A parameter named `state` receives the session's own dict, unless its type is another, such as
    `str`. An `external` tool goes on the tool cassette, where calls match once `normalise` has been
    applied to their arguments. `strict` asks the server to hold arguments to the schema.
    """

    def mark(function: Callable[..., Any]) -> Tool:
        return Tool(function, external, normalise, strict, timeout)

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
        if each.external and each.stateful:
            raise InputError(f"tools: {name} takes `state`, so a cassette cannot stand in for it")
    return tools


class ToolResult(NamedTuple):
    content: str
    bad_call: bool = False
    """Whether the tool did not run because the call was malformed."""
    arguments: dict[str, Any] | None = None
    """What the tool ran with, as JSON, if coercion or defaults made that differ from the call."""


class ToolSet(Protocol):
    """The tools of one session."""

    state: SessionState

    async def run(self, calls: Sequence[ToolCall], turn: int, step: int) -> list[ToolResult]:
        """One result for each call, in call order."""


@dataclass
class FunctionTools:
    tools: dict[str, Tool]
    cassette: Cassette | None
    state: SessionState
    journal: SessionJournal

    def __post_init__(self) -> None:
        self._state_lost = False
        self._state_lock = asyncio.Lock()  # first come, so state changes in call order

    async def run(self, calls: Sequence[ToolCall], turn: int, step: int) -> list[ToolResult]:
        keys = (CallKey(turn, "tool", f"{step}.{index}") for index in range(len(calls)))
        tasks = [asyncio.create_task(run) for run in map(self._run_one, calls, keys)]
        await asyncio.gather(*tasks, return_exceptions=True)  # all end before any failure is raised
        return [task.result() for task in tasks]

    async def _run_one(self, call: ToolCall, key: CallKey) -> ToolResult:
        name = call["function"]["name"]
        given = arguments_of(call)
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
        except Exception as error:  # from a validator of the user's
            return ToolResult(_error(f"{type(error).__name__}: {error}"), bad_call=True)
        arguments = {field.removeprefix("arg_"): value for field, value in parsed}
        ran_with = _as_declared(arguments)  # now, since the tool may change them
        async with self._state_lock if called.stateful else nullcontext():
            content = await self._journalled(called, arguments, key)
        return ToolResult(content, arguments=None if repr(ran_with) == repr(given) else ran_with)

    async def _journalled(self, called: Tool, arguments: dict[str, Any], key: CallKey) -> str:
        if (done := self.journal.earlier.get(key)) is not None:
            if "state" in done:  # a journal of release 1540720, which has the whole state
                self.state.replay([{"op": "replace", "path": "", "value": done["state"]}])
            elif called.stateful:
                self.state.replay(done["changes"])
                self._state_lost = done["has_aliases"]
            return str(done["content"])
        if called.stateful and self._state_lost:
            raise StateLost
        done = {"content": await self._content(called, arguments)}
        if called.stateful:
            try:
                done["changes"] = self.state.settle()
            except ValueError as error:
                problem = f"the tool {called.name} left state that is not plain JSON: {error}"
                raise InputError(problem) from None
            done["has_aliases"] = self.state.has_aliases
        self.journal.record(key, done)
        return str(done["content"])

    async def _content(self, called: Tool, arguments: dict[str, Any]) -> str:
        if called.stateful:
            return await _invoke(called, arguments | {"state": self.state.for_tools})
        if not (called.external and self.cassette):
            return await _invoke(called, arguments)
        plain = to_jsonable_python(arguments)
        try:
            matched = called.normalise(plain) if called.normalise else plain
        except Exception as error:
            return _error(f"{type(error).__name__}: {error}")
        request = {"tool": called.name, "arguments": matched}
        return str(await self.cassette.play(request, lambda: _invoke(called, arguments)))


async def _invoke(called: Tool, arguments: dict[str, Any]) -> str:
    try:
        work, owner = partial(called.function, **arguments), f"the tool {called.name}"
        result = await usercode.call(work, owner=owner, timeout=called.timeout)
        if not isinstance(result, str):
            result = to_json(jsonio.scrub(result), bytes_mode="base64", fallback=str).decode()
    except usercode.UserCodeError as error:
        return _error(f"{type(error.raised).__name__}: {error.raised}")
    except TimeoutError:
        raise CallError(f"the tool {called.name} took over {called.timeout:g} s") from None
    except (ValueError, RecursionError):
        return _error("the tool's result cannot be written as JSON")
    return str(jsonio.scrub(result))


def _as_declared(value: Any) -> Any:
    """Validated arguments as JSON, with each field under the name that the arm knows it by."""
    if isinstance(value, pydantic.RootModel):
        value = value.root
    elif isinstance(value, pydantic.BaseModel):
        fields = type(value).model_fields
        value = {_declared_name(name, fields.get(name)): item for name, item in value}
    if isinstance(value, dict):
        return {_as_key(key): _as_declared(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_as_declared, value))
    if isinstance(value, Decimal):
        value = float(value)  # pydantic would write it as text
    if isinstance(value, pydantic.SecretStr):
        value = value.get_secret_value()
    text = to_json(value, bytes_mode="base64", inf_nan_mode="strings", fallback=str)
    return jsonio.loads(text)


def _as_key(key: Any) -> str:
    return key if type(key) is str else str(_as_declared(key))


def _declared_name(name: str, field: FieldInfo | None) -> str:
    alias = field.validation_alias if field else None
    choices = alias.choices if isinstance(alias, pydantic.AliasChoices) else [alias]
    return next((choice for choice in choices if isinstance(choice, str)), name)


def _error(problem: str) -> str:
    return jsonio.dumps({"error": jsonio.scrub(problem)}).decode()
