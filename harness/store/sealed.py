"""Opening sealed runs."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

from harness.core.errors import InputError, MeasurementError
from harness.core.manifest import Manifest
from harness.store.files import file_hash, read_versioned
from harness.store.format_1 import upgrade_manifest
from harness.store.pins import store_around

MANIFEST = "manifest.json"
UNFINISHED = "unfinished.json"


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
    return read_versioned(
        path,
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
    return (path.parent for path in sorted(store.rglob(MANIFEST)))


def refuse_a_run(folder: Path, advice: str = "name another folder") -> None:
    """Refuse to write into a folder that holds a run."""
    if is_sealed(folder) or (folder / UNFINISHED).exists():
        raise InputError(f"{folder} is a run, which nothing may be written into: {advice}")
