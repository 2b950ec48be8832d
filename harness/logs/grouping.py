"""Values that are sorted into groups on disk, so that they may come in any order."""

from collections.abc import Hashable, Iterator
from typing import Generic, TypeVar

from harness.store.spool import Spool

T = TypeVar("T")


class Groups(Generic[T]):
    """Memory holds one offset for each group: each value on disk points to the one before it."""

    def __init__(self) -> None:
        self._spool: Spool[tuple[int | None, T]] = Spool()
        self._last: dict[Hashable, int] = {}

    def add(self, group: Hashable, value: T) -> None:
        self._last[group] = self._spool.add((self._last.get(group), value))

    def drain(self) -> Iterator[list[T]]:
        """Each group's values in the order that they came in. The groups are then forgotten."""
        offsets, self._last = list(self._last.values()), {}
        offset: int | None
        for offset in offsets:
            values = []
            while offset is not None:
                offset, value = self._spool[offset]
                values.append(value)
            yield values[::-1]
        self._spool = Spool()
