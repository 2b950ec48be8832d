"""Stored files: written so that a crash leaves none half done, hashed, and versioned."""

import hashlib
import os
import secrets
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeVar

from pydantic import ValidationError

from harness.core.errors import HarnessError, InputError
from harness.core.frozen import Versioned
from harness.core.redaction import (
    concealed_json,
    holds_placeholders,
    redact,
    revealed_json,
    search_again,
)

DRAFT_SUFFIX = ".draft"

V = TypeVar("V", bound=Versioned)
Upgrade = Callable[[dict[str, Any]], dict[str, Any]]
"""Turns the content of an older format into that of the current one."""


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yields a path to write to, which takes the place of `path` once it is whole and on disk."""
    if path.is_dir():
        raise InputError(f"{path} is a folder, and a file is to be written there")
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{path.name}.{secrets.token_hex(4)}{DRAFT_SUFFIX}")
    try:
        yield draft
        with draft.open("rb+") as written:
            os.fsync(written.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def write_atomically(path: Path, data: bytes | str) -> None:
    """Write a whole file. JSON and other text is written without its secrets."""
    if path.suffix == ".json":
        search_again()
        data = concealed_json(data.encode() if isinstance(data, str) else data, indent=True)
    with replacing(path) as draft:
        draft.write_bytes(redact(data).encode() if isinstance(data, str) else data)


def file_hash(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def read_versioned(
    path: Path,
    kind: type[V],
    advice: str,
    *,
    error: type[HarnessError] = InputError,
    upgrade: Upgrade | None = None,
) -> V:
    """Read a stored JSON file. If it is damaged, the `error` ends with the `advice`."""
    try:
        return parse_versioned(path.read_text(encoding="utf-8-sig"), str(path), kind, upgrade)
    except OSError as failure:
        raise error(f"{path}: {failure.strerror}") from None
    except ValueError as failure:
        raise error(f"{path} is damaged ({failure}): {advice}") from None


def parse_versioned(
    text: str | bytes, place: str, kind: type[V], upgrade: Upgrade | None = None
) -> V:
    """Parse a stored JSON document of any version up to this one, or raise a `ValueError`.

    A field that was added later takes its default. `upgrade` is for changes that need more.
    """
    data = text.encode() if isinstance(text, str) else text
    if holds_placeholders(data):
        search_again()
    content = revealed_json(data)
    version = content.get("format_version", 1) if isinstance(content, dict) else None
    if not isinstance(version, int):
        raise ValueError("not an object with a format version")
    current = kind.model_fields["format_version"].default
    if version > current:
        raise InputError(f"{place} was written by a newer harness: upgrade to open it")
    try:
        if upgrade and version < current:
            content = upgrade(content) | {"format_version": current}
        return kind.model_validate(content)
    except ValidationError as invalid:
        first = invalid.errors()[0]
        raise ValueError(f"{'.'.join(map(str, first['loc']))}: {first['msg']}") from None
    except (LookupError, TypeError, AttributeError):
        raise ValueError(f"not as format {version} has it") from None
