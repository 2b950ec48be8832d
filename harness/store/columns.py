"""The columns of a run's tables. Each is declared once, as a field of a dataclass.

The field's type gives the column's type. Its default is what the column holds in a run that was
stored before the field was added.
"""

import dataclasses
from dataclasses import dataclass
from types import NoneType, UnionType
from typing import Annotated, Any, NamedTuple, Union, get_args, get_origin

import pyarrow as pa

from harness.core.messages import Message
from harness.core.session import BULKY, Score, Session, Turn, Usage


@dataclass
class _CaseColumns:
    case_id: str
    hash: str
    group: str
    tags: dict[str, str]
    case: Annotated[str, BULKY]
    lowest_checklist_score: float | None = None


@dataclass
class _SessionFigures:
    ends_unanswered: bool = False
    """Whether the last message is the user's."""


@dataclass
class TurnFigures:
    """The columns of `turns` that are worked out from the messages."""

    turn: int
    reply_chars: int
    formatting_marks: int
    tool_calls: int
    messages_hash: int | None = None
    """Of the conversation up to the end of this turn."""


class Column(NamedTuple):
    type: pa.DataType
    default: Any = None
    is_bulky: bool = False


_TEXT = pa.string()
_FUNCTION = pa.struct({"name": _TEXT, "arguments": _TEXT})
_TOOL_CALLS = pa.list_(pa.struct({"id": _TEXT, "type": _TEXT, "function": _FUNCTION}))
_MESSAGE = {"role": _TEXT, "content": _TEXT, "tool_calls": _TOOL_CALLS, "tool_call_id": _TEXT}
_ARROW_TYPES: dict[object, pa.DataType] = {
    int: pa.int32(),
    bool: pa.bool_(),
    float: pa.float64(),
    list[float]: pa.list_(pa.float64()),
    list[Message]: pa.list_(pa.struct(_MESSAGE)),
    dict[str, str]: pa.list_(pa.struct({"key": _TEXT, "value": _TEXT})),
}
"""Any other type, such as an enum, is stored as text."""


def _column(field: dataclasses.Field[Any]) -> Column:
    kind, *marks = get_args(field.type) if get_origin(field.type) is Annotated else [field.type]
    if get_origin(kind) in (Union, UnionType):
        kind = next(each for each in get_args(kind) if each is not NoneType)
    default = None if field.default is dataclasses.MISSING else field.default
    return Column(_ARROW_TYPES.get(kind, _TEXT), default, BULKY in marks)


def _columns(*kinds: type) -> dict[str, Column]:
    fields = (field for kind in kinds for field in dataclasses.fields(kind))
    return {field.name: _column(field) for field in fields if field.name != "turns"}


SESSION_KEY = ["arm", "case_id", "repeat"]
_KEY = {name: _columns(Session)[name] for name in SESSION_KEY}

TABLES = {
    "cases": _columns(_CaseColumns),
    "sessions": _columns(Session, _SessionFigures),
    "turns": _KEY | _columns(TurnFigures, Turn),
    "scores": _KEY | _columns(Score),
    "usage": _KEY | _columns(Usage),
}


def schema(table: str) -> pa.Schema:
    return pa.schema({name: column.type for name, column in TABLES[table].items()})
