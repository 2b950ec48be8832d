"""A format turns a tool's log into spans, or into records with the fields of `logs/columns.py`."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, ClassVar

from harness.files.jsonfiles import OnUnreadable
from harness.logs.columns import USUAL_NAMES

Record = dict[str, Any]
Placed = tuple[str, Any]
"""A value's place in its file, for messages, and the value."""


class Converted(Record):
    """A record that a format made, whose shape the user never saw."""


class LogFormat(ABC):
    """Made once for each source, so it may keep what it has seen across records and files."""

    name: ClassVar[str] = "a log"
    """What the user is told that a source was read as."""
    archive_suffix: ClassVar[str | None] = None
    """Files with this suffix go to `read_archive`."""
    index_files: ClassVar[tuple[str, ...]] = ()
    """Names that are passed over in a folder with such archives."""

    @abstractmethod
    def recognises(self, value: Record) -> bool: ...

    @abstractmethod
    def read(self, place: str, value: Record, file_name: str | None) -> Iterable[Placed]:
        """The records or the `Span`s in a value, which raises a `ValueError` if it is malformed."""

    def finish(self) -> Iterable[Placed]:
        """The records that could be put together only once the whole source was read."""
        return ()

    def read_archive(self, path: Path, on_unreadable: OnUnreadable) -> Iterable[Placed]:
        raise NotImplementedError


def holds_conversation(value: Record) -> bool:
    return any(isinstance(value.get(name), list) for name in USUAL_NAMES["messages"])


def numbered(place: str, items: Any) -> Iterator[Placed]:
    for number, item in enumerate(items if isinstance(items, list) else [], 1):
        yield f"{place} (record {number})", item
