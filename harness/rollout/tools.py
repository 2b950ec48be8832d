"""Tools: users' Python functions, described by their type hints or by a JSON Schema.

A module, an environment and an MCP server all offer tools in the way that `tools_of` reads.
"""

import copy
import inspect
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from decimal import Decimal
from functools import cached_property, lru_cache, partial
from pathlib import Path
from types import FunctionType, MethodType, UnionType
from typing import (
    Annotated,
    Any,
    Self,
    TypeVar,
    Union,
    cast,
    get_args,
    get_origin,
    get_type_hints,
    overload,
)

import pydantic
from pydantic.fields import FieldInfo
from pydantic_core import to_json

from harness.core import jsonio
from harness.core.config.tools import ToolsSpec
from harness.core.errors import InputError
from harness.files import usercode
from harness.rollout.frameworks.direct_calls import recorded
from harness.scoring.rule_names import with_defaults

Arguments = dict[str, Any]
Normalise = Callable[[Arguments], Arguments]
Function = TypeVar("Function", bound=Callable[..., Any])


class BadArgumentsError(Exception):
    """A call does not fit its tool. The message is for the arm."""


@dataclass
class Tool:
    function: Callable[..., Any]
    external: bool = False
    normalise: Normalise | None = None
    strict: bool = False
    timeout: float = 300
    is_live: bool = False
    """Whether it acts on an environment, whose state only running the call again brings back."""
    only_reads: bool = False

    def running(self, function: Callable[..., Any], *, is_live: bool = False) -> Self:
        """The same tool with another function behind it. Its schema is not built again."""
        _ = self.declaration, self.stateful
        other = copy.copy(self)
        other.function, other.is_live = function, is_live
        return other

    def parse(self, given: Arguments) -> tuple[Arguments, Arguments]:
        """Give the function's keyword arguments, and the same as JSON for rules to see."""
        try:
            parsed = self.arguments.model_validate(given)
        except pydantic.ValidationError as invalid:
            problems = (f"{'.'.join(map(str, e['loc']))}: {e['msg']}" for e in invalid.errors())
            raise BadArgumentsError("; ".join(problems)) from None
        except Exception as error:  # from a validator of the user's
            raise BadArgumentsError(f"{type(error).__name__}: {error}") from None
        arguments = {field.removeprefix("arg_"): value for field, value in parsed}
        return arguments, _as_declared(arguments)

    @cached_property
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
            if name == "self" or (name == "state" and self.stateful):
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


class DeclaredTool(Tool):
    """A tool that a JSON Schema describes, and that `call_tool(name, arguments)` runs."""

    def __init__(self, declared: Any, call_tool: Callable[..., Any], timeout: float) -> None:
        declared = declared.get("function", declared) if isinstance(declared, dict) else None
        if not (isinstance(declared, dict) and isinstance(declared.get("name"), str)):
            raise InputError("tools: each of `declarations` must be a mapping with a `name`")
        super().__init__(partial(call_tool, declared["name"]), timeout=timeout)
        self.name, self.stateful = declared["name"], Tool(call_tool).stateful
        self.only_reads = bool((declared.get("annotations") or {}).get("readOnlyHint"))
        schemas = map(declared.get, ("parameters", "input_schema", "inputSchema"))
        self._schema: Any = next(filter(None, schemas), {"type": "object", "properties": {}})
        self._validator = _validator(self.name, jsonio.dumps(self._schema))
        described = {"name": self.name, "description": declared.get("description") or ""}
        strictness = {"strict": True} if declared.get("strict") else {}
        function = {**described, "parameters": self._schema, **strictness}
        self.declaration = {"type": "function", "function": function}

    def parse(self, given: Arguments) -> tuple[Arguments, Arguments]:
        from referencing.exceptions import Unresolvable

        try:
            problems = [f"{e.json_path}: {e.message}" for e in self._validator.iter_errors(given)]
        except Unresolvable as error:
            raise InputError(f"tools: the schema of {self.name} lacks {error.ref}") from None
        if problems:
            raise BadArgumentsError("; ".join(problems))
        return {"arguments": copy.deepcopy(given)}, with_defaults(given, self._schema)


@lru_cache(maxsize=1024)  # every session declares the same tools again
def _validator(name: str, schema_text: bytes) -> Any:
    import jsonschema
    from referencing import Registry

    schema = jsonio.loads(schema_text)
    kind = jsonschema.validators.validator_for(schema)
    try:
        kind.check_schema(schema)
    except jsonschema.SchemaError as error:
        problem = f"{error.json_path}: {error.message}"
        raise InputError(f"tools: the parameters of {name} are no JSON Schema: {problem}") from None
    check_type = kind.VALIDATORS["type"]

    def type_or_null(validator: Any, types: Any, value: Any, part: Any) -> Any:
        """OpenAPI's `nullable`, which tools generated from an API's description keep."""
        allowed = value is None and part.get("nullable") is True
        return () if allowed else check_type(validator, types, value, part)

    kind = jsonschema.validators.extend(kind, {"type": type_or_null})  # type: ignore[no-untyped-call]
    return kind(schema, registry=Registry())  # an empty one, so that no `$ref` is fetched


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
def tool(function: Function, /) -> Function: ...
@overload
def tool(
    *,
    external: bool = False,
    normalise: Normalise | None = None,
    strict: bool = False,
    timeout: float = 300,
) -> Callable[[Function], Function]: ...
def tool(
    function: Function | None = None,
    /,
    *,
    external: bool = False,
    normalise: Normalise | None = None,
    strict: bool = False,
    timeout: float = 300,
) -> Function | Callable[[Function], Function]:
    """Offer a function to the arms, described by its type hints and docstring.

    A parameter named `state` receives the session's own dict, unless its type is another, such as
    `str`. An `external` tool goes on the tool cassette, where calls match once `normalise` has been
    applied to their arguments. `strict` asks the server to hold arguments to the schema.

    It stays a function, which your own code or any framework may call.
    """

    def mark(function: Function) -> Function:
        marked = Tool(function, external, normalise, strict, timeout)
        wrapper = recorded(function, lambda: marked.stateful)
        vars(wrapper)["_harness_tool"] = marked
        return cast(Function, wrapper)

    return mark(function) if function else mark


def marked_among(values: Iterable[object]) -> list[Tool]:
    """The tools behind those of the values that `tool` has marked. One may have two names."""
    found: dict[int, Tool] = {}
    for each in (vars(value) for value in values if type(value) is FunctionType):
        # A decorator on top copies the mark, and would be skipped if that counted.
        if (mark := each.get("_harness_tool")) and mark.function is each["__wrapped__"]:
            found[id(mark)] = mark
    return list(found.values())


def load_tools(module: ToolsSpec | None, folder: Path) -> dict[str, Tool]:
    """The tools of the config's module, or none if its `tools` names no module."""
    if not isinstance(module, str):
        return {}
    if not (tools := tools_of(usercode.load(module, folder))):
        raise InputError(
            f"tools: {module} has no function marked with @harness.tool, "
            "nor `declarations` and a `call_tool`"
        )
    return tools


def tools_of(owner: object, timeout: float = 300) -> dict[str, Tool]:
    """Those of its functions and methods that are marked, and those in its `declarations`."""
    of_classes = {k: v for kind in type(owner).__mro__[::-1] for k, v in vars(kind).items()}
    methods = map(_checked, marked_among(of_classes.values()))
    tools = [each.running(MethodType(each.function, owner)) for each in methods]
    tools += map(_checked, marked_among(getattr(owner, "__dict__", {}).values()))
    if call_tool := getattr(owner, "call_tool", None):
        tools += (DeclaredTool(d, call_tool, timeout) for d in getattr(owner, "declarations", ()))
    return by_name(tools)


def by_name(tools: list[Tool]) -> dict[str, Tool]:
    named: dict[str, Tool] = {}
    for each in tools:
        if named.setdefault(each.name, each) is not each:
            raise InputError(f"tools: two tools are called {each.name}")
    return named


def _checked(marked: Tool) -> Tool:
    try:
        _ = marked.declaration
    except (pydantic.PydanticUserError, NameError) as error:
        problem = f"the type hints of {marked.name} give no schema: {str(error).partition('. ')[0]}"
        raise InputError(f"tools: {problem}") from None
    if marked.external and marked.stateful:
        raise InputError(
            f"tools: {marked.name} takes `state`, so a cassette cannot stand in for it"
        )
    return marked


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
