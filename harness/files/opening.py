"""Opening users' files, compressed or not, so that a failure names the file."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TextIO

from xopen import xopen

from harness.core.errors import InputError

StrPath = str | os.PathLike[str]

MAX_RECORD = 512 * 2**20
"""Characters in one line, cell or JSON value."""

_COMPRESSED = (".gz", ".bz2", ".xz", ".zst")


def format_of(path: Path) -> str:
    """The suffix that says what a file holds: `.jsonl` for `chats.JSONL.gz`."""
    suffix = path.suffix.lower()
    return Path(path.stem).suffix.lower() if suffix in _COMPRESSED else suffix


def visible_files(folder: Path) -> list[Path]:
    """The files anywhere under a folder, but not hidden ones or markers such as `_SUCCESS`."""
    return [
        path
        for path in sorted(folder.rglob("*"))
        if path.is_file()
        and not any(part.startswith((".", "__")) for part in path.relative_to(folder).parts)
    ]


@contextmanager
def open_text(path: Path) -> Iterator[TextIO]:
    try:
        with xopen(path, "rt", encoding="utf-8-sig", threads=0) as file:
            yield file
    except InputError:
        raise
    except UnicodeDecodeError:
        raise InputError(f"{path}: the text is not UTF-8: save it as UTF-8") from None
    except Exception as error:  # each decompressor has errors of its own
        raise InputError(f"{path}: {getattr(error, 'strerror', None) or error}") from None


def lines_of(file: TextIO, path: Path) -> Iterator[str]:
    while line := file.readline(MAX_RECORD):
        if len(line) == MAX_RECORD:
            raise InputError(f"{path}: a line is over the limit of {MAX_RECORD >> 20} MB")
        yield line
