"""The one reader of conversations, from a file, a folder or a Hugging Face data set."""

import os
import re
from collections.abc import Iterable, Iterator, Mapping
from itertools import islice
from pathlib import Path
from typing import Any

from harness.core.conversation import Conversation
from harness.core.errors import InputError
from harness.files.jsonfiles import OnUnreadable, refuse
from harness.files.opening import StrPath, format_of, visible_files
from harness.files.tables import DELIMITED, JSON_LINES, PARQUET, Row, Table, keyed
from harness.logs.columns import Columns
from harness.logs.flat import FlatRows, is_flat
from harness.logs.formats import FORMATS
from harness.logs.formats.base import Placed
from harness.logs.formats.plain import records_in
from harness.logs.shapes import from_record, holds_messages

_ARCHIVES = {kind.archive_suffix: kind for kind in FORMATS if kind.archive_suffix}
_SUFFIXES = (*JSON_LINES, ".json", *DELIMITED, *PARQUET, *_ARCHIVES)
_HUB_ID = re.compile(r"(?P<name>\w[\w.-]*/[\w.-]+)(?:@(?P<subset>[\w.-]+))?(?::(?P<split>\w+))?")
_OTHER_NAME = f"a log's name must end in one of {', '.join(_SUFFIXES)}"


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
    for table, records in _records_by_file(source, mapping.expected, report):
        for place, record in records:
            try:
                if not isinstance(record, dict):
                    raise InputError(f"{place}: expected a conversation's fields")
                row = Row(place, keyed(record), table)
                columns = mapping.of(row)
                if holds_messages(row, columns):
                    yield from_record(row, columns)
                elif is_flat(columns):
                    flat.add(row)
                else:
                    raise _no_messages_error(row, columns)
            except InputError as problem:
                report(problem)
    if row:
        mapping.check_all_seen(source)
    yield from flat.conversations(report)


def _no_messages_error(row: Row, columns: dict[str, str]) -> InputError:
    if "messages" in columns:
        return row.error(columns["messages"], "expected a list of messages")
    found = ", ".join(name[:30] for name in islice(row.cells, 30))
    return InputError(
        f"{row.place}: found no messages among the fields ({found}): name them with --column, "
        "as messages=NAME, or role=NAME and content=NAME, or user=NAME and assistant=NAME"
    )


def _records_by_file(
    source: str, expected: list[str], on_unreadable: OnUnreadable
) -> Iterator[tuple[Table | None, Iterable[Placed]]]:
    """The records of each file in turn, and last those that a format had to put together."""
    formats = [kind() for kind in FORMATS]
    archives = {each.archive_suffix: each for each in formats}

    def unpacked(values: Iterable[Placed], file_name: str | None) -> Iterator[Placed]:
        for place, value in values:
            yield from records_in(place, value, file_name, formats)

    path = Path(source).expanduser()
    saved = (path / "dataset_dict.json").exists() or any(path.glob("data-*.arrow"))
    if saved or _is_hub_id(source, path):
        yield None, unpacked(_data_set(source, path if saved else None), None)
    else:
        for file in _files(path, on_unreadable):
            if archive := archives.get(format_of(file)):
                yield None, archive.read_archive(file, on_unreadable)
            else:
                table = Table(file, expected)
                yield table, unpacked(table.records(on_unreadable), file.name.partition(".json")[0])
    for each in formats:
        yield None, each.finish()


def _files(path: Path, on_unreadable: OnUnreadable) -> list[Path]:
    if not path.exists():
        raise InputError(f"{path}: no such file or folder")
    if not path.is_dir():
        if format_of(path) not in (*_SUFFIXES, ".txt", ".xlsx"):
            raise InputError(f"{path}: {_OTHER_NAME}")
        return [path]
    files = []
    for file in visible_files(path):
        if format_of(file) in _SUFFIXES:
            files.append(file)
        elif {*_SUFFIXES, ".xlsx", ".zip", ".log"} & set(map(str.lower, file.suffixes)):
            on_unreadable(InputError(f"{file}: {_OTHER_NAME}"))  # such as a rotated chats.jsonl.1
    present = _ARCHIVES.keys() & set(map(format_of, files))
    indexes = {name for suffix in present for name in _ARCHIVES[suffix].index_files}
    return [file for file in files if file.name not in indexes]


def _is_hub_id(source: str, path: Path) -> bool:
    """Whether it names a data set on the Hub, to which a mistyped path must not be sent."""
    looks_local = path.exists() or path.parent.exists() or format_of(path) in _SUFFIXES
    return bool(_HUB_ID.fullmatch(source)) and not looks_local


def _data_set(source: str, saved: Path | None) -> Iterator[Placed]:
    import datasets

    try:
        loaded: Any
        if saved:
            loaded = datasets.load_from_disk(str(saved))
        else:
            name, subset, split = _HUB_ID.findall(source)[0]
            loaded = datasets.load_dataset(
                name, subset or None, split=split or None, streaming=True
            )
        for split, rows in loaded.items() if isinstance(loaded, dict) else [("", loaded)]:
            for number, record in enumerate(rows, 1):
                yield f"{source} ({f'{split} row'.strip()} {number})", record
    except Exception as error:  # `datasets` passes on whatever its back ends raise
        kind = "a saved data set" if saved else "a file, a folder or a data set on the Hub"
        raise InputError(f"{source}: cannot be read as {kind}: {error}") from None
