"""YAML as people type it. Repeated keys and endless expansion are refused, and text stays text."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import yaml

from harness.core import jsonio
from harness.core.display import say
from harness.core.errors import InputError
from harness.files.jsonfiles import MAX_DEPTH
from harness.files.opening import open_text

MAX_YAML = 64 * 2**20
"""Characters in a file. Each costs a hundred times its size in memory, and JSONL does not."""
MAX_EXPANDED = 256 * 2**20
"""Characters that a document may come to once its aliases are written out."""

_PER_VALUE = 50  # what holding a value costs beyond its text
_PROSE_KEYS = {
    *("opening", "content", "script", "say", "goal", "persona", "style"),
    *("system", "question", "ask", "reference"),
}
_HASH_IN_PROSE = re.compile(r" #(?:\w| \d)")  # and not a comment as people write one
_LINE_BREAK = re.compile("[\n\x85\u2028\u2029]")  # as YAML counts lines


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


class _Written:
    """A number such as 12.50 or +4930123, which keeps its spelling where text is expected."""

    written: str

    def __str__(self) -> str:
        return self.written


class _WrittenFloat(_Written, float): ...


class _WrittenInt(_Written, int): ...


def _number(loader: _Loader, node: yaml.ScalarNode) -> float:
    is_whole = node.tag.endswith(":int")
    value = loader.construct_yaml_int(node) if is_whole else loader.construct_yaml_float(node)
    if str(value) == node.value:
        return value
    number = _WrittenInt(value) if is_whole else _WrittenFloat(value)
    number.written = node.value
    return number


_Loader.add_constructor("tag:yaml.org,2002:int", _number)
_Loader.add_constructor("tag:yaml.org,2002:float", _number)


def yaml_documents(path: Path) -> Iterator[tuple[Any, yaml.Node]]:
    """Each document that is not empty, with the node that knows its line numbers."""
    with open_text(path) as file:
        text = file.read(MAX_YAML + 1)
    if len(text) > MAX_YAML:
        raise InputError(f"{path}: over the limit of {MAX_YAML >> 20} MB for YAML: use JSONL")
    try:
        _check_structure(text, path)
        loader = _Loader(text)
        lines = _LINE_BREAK.split(text) if _HASH_IN_PROSE.search(text) else []
        while loader.check_node() and (node := loader.get_node()):
            if lines:
                _keep_prose_whole(node, lines, path)
            if (content := loader.construct_document(node)) is not None:
                yield jsonio.scrub(content) if "\\" in text else content, node
    except yaml.MarkedYAMLError as error:
        raise _syntax_error(error, text, path) from None
    except yaml.reader.ReaderError as error:
        line = text.encode()[: error.position].count(b"\n") + 1
        raise InputError(f"{path}:{line}: not valid YAML: {error.reason}") from None
    except (ValueError, LookupError, AttributeError):
        raise InputError(f"{path}: not valid YAML: a value does not fit its `!!` tag") from None


def _keep_prose_whole(root: yaml.Node, lines: list[str], path: Path) -> None:
    """Mend `opening: Where is order #4417?`, which YAML ends at the `#`, and say so."""
    waiting, seen = [(root, False)], set()
    while waiting:
        node, is_prose = waiting.pop()
        if node in seen:
            continue
        seen.add(node)
        if isinstance(node, yaml.MappingNode):
            waiting += [(value, str(name.value) in _PROSE_KEYS) for name, value in node.value]
        elif isinstance(node, yaml.SequenceNode):
            waiting += [(item, is_prose) for item in node.value]
        elif is_prose and not node.style and node.value:  # type: ignore[attr-defined]
            rest = lines[node.end_mark.line][node.end_mark.column :].rstrip()
            place = f"{path}:{node.end_mark.line + 1}"
            if re.match(r" +#\d", rest):
                node.value, node.tag = node.value + rest, "tag:yaml.org,2002:str"
                say(f"{place}: ` #` starts a comment in YAML; it was kept as text. Add quotes.")
            elif _HASH_IN_PROSE.match(rest):
                say(f"{place}: ` #` starts a comment in YAML, so the text ends there. Add quotes.")


def shown_key(key: object) -> str:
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
                    problem = f"the key `{shown_key(event.value)}` is given twice"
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
