"""The flat attributes of OpenTelemetry spans, in which each convention spells out its values."""

from collections.abc import Iterator
from typing import Any

Attributes = dict[str, Any]
Meaning = dict[str, Any]
"""What a convention finds in a span's attributes, by field of `Span`. Empty values say nothing."""


def nested(attributes: Attributes, prefix: str) -> Any:
    """The value that attributes such as `prefix.0.role` spell out, or None."""
    root: dict[str, Any] = {}
    for name, value in attributes.items():
        if name.startswith(prefix):
            *steps, last = name.removeprefix(prefix).split(".")
            node = root
            for step in steps:
                node = node.setdefault(step, {})
            node[last] = value
    return _with_lists(root) if root else None


def _with_lists(value: Any) -> Any:
    if not isinstance(value, dict):
        return value
    if value and all(map(str.isdecimal, value)):
        return [_with_lists(value[index]) for index in sorted(value, key=int)]
    return {name: _with_lists(item) for name, item in value.items()}


def flattened(name: str, value: Any) -> Iterator[tuple[str, Any]]:
    """The reverse of `nested`."""
    if isinstance(value, dict | list):
        for step, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from flattened(f"{name}.{step}", item)
    elif value is not None:
        yield name, value
