"""Values that wait in an unnamed temporary file, so that memory does not grow with their text."""

import pickle
import tempfile
import weakref
from typing import Generic, TypeVar

T = TypeVar("T")

_LENGTH_BYTES = 8


class Spool(Generic[T]):
    def __init__(self) -> None:
        self._file = tempfile.TemporaryFile()  # noqa: SIM115 - closed with the spool
        self._size = 0
        self._is_at_the_end = True
        weakref.finalize(self, self._file.close)

    def add(self, value: T) -> int:
        """Returns the offset to read it back from."""
        if not self._is_at_the_end:  # to seek each time would empty the buffer each time
            self._file.seek(self._size)
            self._is_at_the_end = True
        offset, data = self._size, pickle.dumps(value)
        self._size += self._file.write(len(data).to_bytes(_LENGTH_BYTES)) + self._file.write(data)
        return offset

    def __getitem__(self, offset: int) -> T:
        self._is_at_the_end = False
        self._file.seek(offset)
        length = int.from_bytes(self._file.read(_LENGTH_BYTES))
        value: T = pickle.loads(self._file.read(length))  # only ever what `add` wrote
        return value
