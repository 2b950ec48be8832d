"""YAML files as validated types, with errors that name the file, the line and the cause.

Repeated keys and endless expansion are refused, and text such as `no` or `12:30` stays text.
"""

import difflib
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar

import yaml
from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from harness.core import jsonio
from harness.core.errors import InputError
from harness.files.jsonfiles import MAX_DEPTH
from harness.files.opening import open_text

MAX_YAML = 64 * 2**20
"""Characters in a file. Each costs a hundred times its size in memory, and JSONL does not."""
MAX_EXPANDED = 256 * 2**20
"""Characters that a document may come to once its aliases are written out."""

_PER_VALUE = 50  # what holding a value costs beyond its text

Model = TypeVar("Model", bound=BaseModel)


def read_document(path: Path, kind: type[Model]) -> Model:
    documents = list(yaml_documents(path))
    if not documents:
        raise InputError(f"{path}: the file is empty")
    if len(documents) > 1:
        raise InputError(f"{path}: expected one YAML document, found {len(documents)}")
    content, node = documents[0]
    return validate(kind, content, str(path), node)


def validate(kind: type[Model], content: Any, place: str, node: yaml.Node | None = None) -> Model:
    try:
        return kind.model_validate(content)
    except ValidationError as error:
        problems = [_describe(kind, each, place, node) for each in error.errors()[:10]]
        raise InputError("\n".join(problems)) from None


def _describe(
    kind: type[BaseModel], error: ErrorDetails, place: str, node: yaml.Node | None
) -> str:
    steps = [step for step in error["loc"] if not str(step).startswith("<")]
    cause = error["msg"].removeprefix("Value error, ")
    if error["type"] == "extra_forbidden":
        others = _known_keys(kind) - {steps[-1]}  # it may be right in another place
        close = difflib.get_close_matches(str(steps[-1]).lower(), others, n=1, cutoff=0.7)
        cause = f"unknown key; did you mean `{close[0]}`?" if close else "unknown key"
    elif error["type"] in ("model_type", "dict_type"):
        cause = "expected keys and values, such as `key: value`"
    line = f":{_line_of(node, steps)}" if node else ""
    return ": ".join(filter(None, (place + line, ".".join(map(_shown_key, steps)), cause)))


def _known_keys(kind: type[BaseModel]) -> set[str]:
    schema = kind.model_json_schema()
    parts = schema, *schema.get("$defs", {}).values()
    return {key for part in parts for key in part.get("properties", ())}


def _line_of(node: yaml.Node, steps: Sequence[str | int]) -> int:
    line = node.start_mark.line
    for step in steps:
        if isinstance(node, yaml.MappingNode):
            found = next(((k, v) for k, v in node.value if k.value == str(step)), None)
        elif isinstance(node, yaml.SequenceNode) and isinstance(step, int):
            found = (node.value[step],) * 2 if step < len(node.value) else None
        else:
            found = None
        if found is None:
            break
        line, node = found[0].start_mark.line, found[1]
    return line + 1


class _Loader(yaml.CSafeLoader):
    """YAML 1.1 would make `no` false, `12:30` 750, `010` 8 and `2024-03-01` a date."""

    yaml_implicit_resolvers: dict[Any, Any] = {}


for _tag, _pattern, _first in (
    ("null", r"~|null|Null|NULL|", ["~", "n", "N", ""]),
    ("bool", r"true|True|TRUE|false|False|FALSE", "tTfF"),
    ("int", r"[-+]?(?:0|[1-9]\d{0,17})", "-+0123456789"),
    ("float", r"[-+]?(?:(?:\d+\.\d*|\.\d+)(?:[eE][-+]?\d+)?|\d[eE]-\d+)", "-+.0123456789"),
    ("merge", r"<<", "<"),
):
    _Loader.add_implicit_resolver(
        f"tag:yaml.org,2002:{_tag}", re.compile(rf"(?:{_pattern})$", re.ASCII), list(_first)
    )


def yaml_documents(path: Path) -> Iterator[tuple[Any, yaml.Node]]:
    """Each document that is not empty, with the node that knows its line numbers."""
    with open_text(path) as file:
        text = file.read(MAX_YAML + 1)
    if len(text) > MAX_YAML:
        raise InputError(f"{path}: over the limit of {MAX_YAML >> 20} MB for YAML: use JSONL")
    try:
        _check_structure(text, path)
        loader = _Loader(text)
        while loader.check_node() and (node := loader.get_node()):
            if (content := loader.construct_document(node)) is not None:
                yield jsonio.scrub(content) if "\\" in text else content, node
    except yaml.MarkedYAMLError as error:
        raise _syntax_error(error, text, path) from None
    except yaml.reader.ReaderError as error:
        line = text.encode()[: error.position].count(b"\n") + 1
        raise InputError(f"{path}:{line}: not valid YAML: {error.reason}") from None
    except (ValueError, LookupError, AttributeError):
        raise InputError(f"{path}: not valid YAML: a value does not fit its `!!` tag") from None


def _shown_key(key: object) -> str:
    """A key, cut short where a slip such as `{api_key:sk-123}` put a secret in it."""
    name, *rest = re.split(r"([:=])", str(key), maxsplit=1)
    if len(name) > 20 and re.search(r"\d", name):
        return f"{name[:4]}..."
    return name.replace("\xa0", "<no-break space>") + (f"{rest[0]}..." if rest else "")


def _syntax_error(error: yaml.MarkedYAMLError, text: str, path: Path) -> InputError:
    # The parser quotes what it found, and that may be a secret.
    cause = re.sub(r"'[^']{4,}'", "...", error.problem or "")
    if error.problem_mark is None:
        return InputError(f"{path}: not valid YAML: {cause}")
    number = error.problem_mark.line
    line = "".join(text.split("\n")[number : number + 1])
    if "\t" in line[: len(line) - len(line.lstrip())]:
        cause = "the line is indented with a tab: use spaces"
    elif pasted := re.search(r"(?m)(?:^ *|:|-)\xa0", text):  # the parser stumbles only later
        number, cause = text.count("\n", 0, pasted.start()), "replace the no-break space"
    elif line.startswith("```"):
        cause = "remove the code fence"
    return InputError(f"{path}:{number + 1}: not valid YAML: {cause}")


@dataclass(slots=True)
class _OpenCollection:
    """A mapping or a sequence whose end is still to come."""

    anchor: str | None
    size_before: int
    is_mapping: bool
    items: int = 0
    height: int = 0
    keys: set[str] = field(default_factory=set)


def _check_structure(text: str, path: Path) -> None:
    """Refuse repeated keys and excess size, from events, as building the tree would recurse."""
    stack = [_OpenCollection(None, 0, is_mapping=False)]
    anchored: dict[str | None, tuple[int, int]] = {}
    size = 0
    event: Any
    for event in yaml.parse(text, _Loader):
        kind, parent, height, problem = type(event), stack[-1], 0, None
        if kind is yaml.ScalarEvent:
            size += (own := _PER_VALUE + len(event.value))
            anchored[event.anchor] = own, 0
            if parent.is_mapping and parent.items % 2 == 0:
                if event.value in parent.keys:
                    problem = f"the key `{_shown_key(event.value)}` is given twice"
                parent.keys.add(event.value)
        elif kind is yaml.AliasEvent:
            own, height = anchored.get(event.anchor, (0, 0))
            size += own
        elif kind in (yaml.MappingStartEvent, yaml.SequenceStartEvent):
            stack.append(_OpenCollection(event.anchor, size, kind is yaml.MappingStartEvent))
            anchored[event.anchor] = 0, MAX_DEPTH  # so that it cannot hold itself
            size += _PER_VALUE
            parent.items -= 1  # counted at its end
        elif kind in (yaml.MappingEndEvent, yaml.SequenceEndEvent):
            closed, parent = stack.pop(), stack[-1]
            height = closed.height + 1
            anchored[closed.anchor] = size - closed.size_before, height
        parent.items += 1
        parent.height = max(parent.height, height)
        if len(stack) + height > MAX_DEPTH:
            problem = f"nested more than {MAX_DEPTH} levels deep"
        elif size > MAX_EXPANDED:
            problem = f"it expands to over {MAX_EXPANDED >> 20} MB"
        if problem:
            raise InputError(f"{path}:{event.start_mark.line + 1}: {problem}")
