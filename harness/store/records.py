"""What a store keeps about its judges: people's labels, agreements and bridges.

Each record is one JSON file, named by the hashes of what it is about, so writers need no lock.
"""

from collections.abc import Iterator
from pathlib import Path

from harness.core.frozen import Versioned
from harness.store.files import V, read_versioned, write_atomically


def write_record(folder: Path, name: str, record: Versioned) -> Path:
    path = folder / f"{name}.json"
    write_atomically(path, record.model_dump_json(indent=2))
    return path


def read_records(folder: Path, prefix: str, kind: type[V]) -> Iterator[V]:
    for path in sorted(folder.glob(f"{prefix}*.json")):
        yield read_versioned(path, kind, "restore it, or delete it")
