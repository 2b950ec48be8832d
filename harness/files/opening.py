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
_UTF_8 = "utf-8-sig"  # with or without a byte order mark
_ENCODINGS = ("ascii", "utf-8", "utf-8-sig", "utf-16", "cp1252")
_ENCODING_SAMPLE = 32 * 2**20


def format_of(path: Path) -> str:
    """The suffix that says what a file holds: `.jsonl` for `chats.JSONL.gz`."""
    suffix = path.suffix.lower()
    return Path(path.stem).suffix.lower() if suffix in _COMPRESSED else suffix


def visible_files(folder: Path) -> list[Path]:
    """The files anywhere under a folder, but not hidden ones, or the locks that Excel leaves."""
    return [
        path
        for path in sorted(folder.rglob("*"))
        if path.is_file()
        and not any(part.startswith((".", "__", "~$")) for part in path.relative_to(folder).parts)
    ]


def encoding_of(path: Path) -> str:
    """Which of the encodings that spreadsheets save in a file has."""
    import chardet

    with _naming_the_file(path), xopen(path, "rb", threads=0) as file:
        sample = file.read(_ENCODING_SAMPLE)
    found = chardet.detect(
        sample, max_bytes=len(sample) + 1, include_encodings=_ENCODINGS, no_match_encoding="utf-8"
    )
    name = found["encoding"]
    return _UTF_8 if name is None or name in ("ascii", "utf-8", "UTF-8-SIG") else name


@contextmanager
def open_text(path: Path, encoding: str = _UTF_8) -> Iterator[TextIO]:
    with _naming_the_file(path), xopen(path, "rt", encoding=encoding, threads=0) as file:
        yield file


@contextmanager
def _naming_the_file(path: Path) -> Iterator[None]:
    try:
        yield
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
