"""Opening sealed runs."""

import os
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache, partial
from pathlib import Path

from harness.core.errors import InputError, MeasurementError
from harness.core.hashing import content_hash
from harness.core.manifest import RUN_FORMAT, Manifest
from harness.core.redaction import holds_placeholders
from harness.store.files import file_hash, read_versioned, replacing
from harness.store.format_1 import upgrade_manifest
from harness.store.pins import store_around

MANIFEST = "manifest.json"
UNFINISHED = "unfinished.json"
REPLIES = "replies"
GRANTS = ".reuse.json"
_CURRENT_FORMAT = b'{\n  "format_version": %d,' % RUN_FORMAT
_ELSEWHERE = ".elsewhere"


def is_sealed(folder: Path) -> bool:
    return (folder / MANIFEST).is_file()


def read_manifest(folder: Path) -> Manifest:
    path = folder / MANIFEST
    if not is_sealed(folder):
        if (folder / UNFINISHED).exists():
            raise MeasurementError(f"{folder} is unfinished: repeat the command that started it")
        if not folder.exists():
            raise InputError(f"{folder} is not a run: there is no such folder")
        inside = next(folder.glob(f"*/{MANIFEST}"), None) if folder.is_dir() else None
        hint = f"; name one such as {inside.parent}" if inside else ""
        raise InputError(f"{folder} is not a run: it has no {MANIFEST}{hint}")
    try:
        content = path.read_bytes()
    except OSError as failure:
        raise MeasurementError(f"{path}: {failure.strerror}") from None
    # A command reads a store's manifests several times. An upgrade or a secret needs more than
    # the content, and so is never taken from the cache.
    is_plain = content.startswith(_CURRENT_FORMAT) and not holds_placeholders(content)
    return (_parsed if is_plain else _parsed.__wrapped__)(folder, content)


@lru_cache(maxsize=2048)
def _parsed(folder: Path, _content: bytes) -> Manifest:
    return read_versioned(
        folder / MANIFEST,
        Manifest,
        "restore the run from a copy",
        error=MeasurementError,
        upgrade=partial(upgrade_manifest, folder),
    )


def store_of(folder: Path, manifest: Manifest) -> Path:
    """The store that holds a run's pins, noise reruns and labels."""
    return (folder.resolve() / manifest.store).resolve() if manifest.store else store_around(folder)


def verify(folder: Path) -> Manifest:
    """The run's manifest, once every file is shown to be as it was sealed."""
    manifest = read_manifest(folder)
    for name, sealed_hash in manifest.files.items():
        path = folder / name
        if not path.is_file():
            raise MeasurementError(f"{path} is missing: restore the run from a copy")
        if file_hash(path) != sealed_hash:
            raise MeasurementError(f"{path} was altered after the run was sealed")
    return manifest


def sealed_runs(store: Path) -> Iterator[Path]:
    """The folders of the sealed runs anywhere in a store."""
    found = []
    for folder, inside, names in os.walk(store):
        if MANIFEST in names:
            found.append(folder)
            inside[:] = [name for name in inside if name != REPLIES]
    return iter(sorted(map(Path, found)))


def put_on_record(folder: Path, store: Path) -> None:
    """Leave the path of a folder in its store, if it lies elsewhere, for later runs to find."""
    if not folder.resolve().is_relative_to(store.resolve()):
        path = os.fsencode(os.path.relpath(folder.resolve(), store.resolve()))
        # With --out, the store need not be writable.
        with suppress(OSError), replacing(store / _ELSEWHERE / content_hash(path.hex())) as draft:
            draft.write_bytes(path)


def folders_elsewhere(store: Path) -> Iterator[Path]:
    """The folders of a store's runs and curations that lie elsewhere, or once did."""
    for note in sorted((store / _ELSEWHERE).glob("[!.]*")):
        with suppress(OSError, ValueError):
            yield (store.resolve() / os.fsdecode(note.read_bytes())).resolve()


def refuse_a_run(folder: Path, advice: str = "name another folder") -> None:
    """Refuse to write into a folder that holds a run."""
    if is_sealed(folder) or (folder / UNFINISHED).exists():
        raise InputError(f"{folder} is a run, which nothing may be written into: {advice}")
