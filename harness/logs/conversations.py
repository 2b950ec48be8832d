"""The one reader of conversations, for every command that takes logs."""

import os
from collections.abc import Iterator, Mapping
from itertools import islice

from harness.core.conversation import Conversation
from harness.core.errors import InputError
from harness.files.jsonfiles import OnUnreadable, refuse
from harness.files.opening import StrPath
from harness.files.tables import Row
from harness.logs.columns import Columns
from harness.logs.flat import FlatRows, is_flat
from harness.logs.shapes import from_record, holds_messages
from harness.logs.sources import rows_in


def read_conversations(
    source: StrPath,
    columns: Mapping[str, str] | None = None,
    *,
    on_unreadable: OnUnreadable = refuse,
) -> Iterator[Conversation]:
    """The conversations in a file, a folder, a saved data set or a data set on the Hub.

    `columns` maps fields (`harness.logs.columns.USUAL_NAMES`) to the log's own names for them.
    A record that cannot be read is an `InputError` with its place and cause, which is raised, or
    passed to `on_unreadable`. Times are in UTC. A conversation without an id gets the hash of its
    messages, and ids are not made unique.
    """
    name = os.fspath(source)
    mapping = Columns(columns)
    first_problem: InputError | None = None

    def report(problem: InputError) -> None:
        nonlocal first_problem
        first_problem = first_problem or problem
        on_unreadable(problem)

    conversations = _conversations(name, mapping, report)
    if (first := next(conversations, None)) is None:
        raise first_problem or InputError(f"{name}: it holds no conversations")
    yield first
    yield from conversations


def tolerance(skip_unreadable: bool) -> tuple[list[str], OnUnreadable]:
    """A list for what is skipped, and the `on_unreadable` that fills it or else refuses."""
    skipped: list[str] = []
    return skipped, (lambda problem: skipped.append(str(problem))) if skip_unreadable else refuse


def _conversations(source: str, mapping: Columns, report: OnUnreadable) -> Iterator[Conversation]:
    flat = FlatRows(mapping)
    row = None
    for row in rows_in(source, mapping.expected, report):
        columns = mapping.of(row)
        try:
            if holds_messages(row, columns):
                yield from_record(row, columns)
            elif is_flat(columns):
                flat.add(row)
            else:
                raise _shapeless(row, columns)
        except InputError as problem:
            report(problem)
    if row:
        mapping.check_all_seen(source)
    yield from flat.conversations(report)


def _shapeless(row: Row, columns: dict[str, str]) -> InputError:
    if "messages" in columns:
        return row.error(columns["messages"], "expected a list of messages")
    found = ", ".join(name[:30] for name in islice(row.cells, 30))
    return InputError(
        f"{row.place}: found no messages among the fields ({found}): name them with --column, "
        "as messages=NAME, or role=NAME and content=NAME, or user=NAME and assistant=NAME"
    )
