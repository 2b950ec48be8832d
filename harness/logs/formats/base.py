"""A format turns a tool's log into plain records, with the fields that `logs/columns.py` names."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, ClassVar

from harness.files.jsonfiles import OnUnreadable

Record = dict[str, Any]
Placed = tuple[str, Any]
"""A value's place in its file, for messages, and the value."""


class LogFormat(ABC):
    """Made once for each source, so it may keep what it has seen across records and files."""

    archive_suffix: ClassVar[str | None] = None
    """Files with this suffix go to `read_archive`."""
    index_files: ClassVar[tuple[str, ...]] = ()
    """Names that are passed over in a folder with such archives."""

    @abstractmethod
    def recognises(self, value: Record) -> bool: ...

    @abstractmethod
    def read(self, place: str, value: Record, file_name: str | None) -> Iterable[Placed]:
        """The records in a value. Part of a conversation, such as a span, is kept for `finish`."""

    def finish(self) -> Iterable[Placed]:
        """The records that could be put together only once the whole source was read."""
        return ()

    def read_archive(self, path: Path, on_unreadable: OnUnreadable) -> Iterable[Placed]:
        raise NotImplementedError


def holds_conversation(value: Record) -> bool:
    names = ("messages", "conversations", "conversation", "traj")
    return any(isinstance(value.get(name), list) for name in names)


def numbered(place: str, items: Any) -> Iterator[Placed]:
    for number, item in enumerate(items if isinstance(items, list) else [], 1):
        yield f"{place} (record {number})", item


def value_at(value: Any, *path: str | int) -> Any:
    """What lies at a path in a JSON value, or None."""
    for step in path:
        if isinstance(value, dict):
            value = value.get(step)
        elif isinstance(value, list) and isinstance(step, int) and value:
            value = value[step]
        else:
            return None
    return value
