"""Users' documents as validated types, with errors that name the file, the line and the cause."""

import difflib
from collections.abc import Sequence
from pathlib import Path
from typing import Any, TypeVar

import yaml
from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from harness.core.errors import InputError
from harness.files.yamlfiles import shown_key, yaml_documents

Model = TypeVar("Model", bound=BaseModel)


def read_document(path: Path, kind: type[Model], never_blank: Sequence[str] = ()) -> Model:
    """`never_blank` are the keys that take null only if it is spelt out."""
    documents = list(yaml_documents(path))
    if not documents:
        raise InputError(f"{path}: the file is empty")
    if len(documents) > 1:
        raise InputError(f"{path}: expected one YAML document, found {len(documents)}")
    content, node = documents[0]
    document = validate(kind, content, str(path), node)
    for key, value in node.value if never_blank else ():
        if key.value in never_blank and value.value == "":
            place = f"{path}:{key.start_mark.line + 1}"
            raise InputError(f"{place}: {key.value}: nothing is under it; fill it in, or remove it")
    return document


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
    return ": ".join(filter(None, (place + line, ".".join(map(shown_key, steps)), cause)))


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
