"""The replies that a run keeps for later runs, in its folder `replies/`.

A run keeps every reply that it used, made or reused, so it needs no other run, and deleting its
folder deletes the text. There is no index of the whole store, and so nothing to lock. For each
model and each start of a run there is a batch of files:

    SCOPE-TIME.json            what the start-up checks found out about the model, if anything
    SCOPE-TIME.WRITER.jsonl    a line for each reply: ["checksum", "key", {...}, "payer"]
    SCOPE-TIME.WRITER.keys     for each line, the start of its key and its offset, in 16 bytes
    SCOPE-TIME.WRITER.ends     for each session of an arm, 1 if it failed and else 0

The scope is a hash of the model and of this format's version. The payer is the arm whose usage
counts the call, or null if the run reused it. A reply that is damaged or gone is not found, and so
is made again.
"""

import heapq
import os
import secrets
import struct
import time
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import numpy as np

from harness.core import jsonio
from harness.core.hashing import content_hash
from harness.core.redaction import concealed_json, revealed_json
from harness.store.journal_lines import is_intact, with_checksum
from harness.store.sealed import REPLIES, folders_elsewhere

_FORMAT = 1
_NEWEST_BATCHES = 100  # each holds all that its run used, so few are ever needed
_ENTRY = struct.Struct("<8sQ")

NewReply = tuple[bytes, bytes, str | None]
"""A key, the reply as JSON, and the arm that paid for it."""


def scope_of(*model: Any) -> str:
    return content_hash([_FORMAT, *model])


class Batch(NamedTuple):
    """The replies of one model, from one start of a run."""

    run: Path
    name: str
    keys: Sequence[str] = ()
    """The paths of its `.keys` files."""

    @classmethod
    def new(cls, run: Path, scope: str) -> "Batch":
        return cls(run, f"{scope}-{time.time_ns():020}")

    @property
    def stem(self) -> Path:
        return self.run / REPLIES / self.name

    def failure_rate(self) -> float:
        """Give the share of sessions that failed, or 1 if the record of that is gone."""
        try:
            ends = b"".join(Path(name).with_suffix(".ends").read_bytes() for name in self.keys)
        except OSError:
            return 1
        return ends.count(b"1") / max(len(ends), 1)


def batches_in(
    store: Path, scopes: Collection[str], first: Sequence[Path] = ()
) -> dict[str, list[Batch]]:
    """List a store's newest batches for each scope, after those of the runs in `first`."""
    found: dict[str, dict[tuple[bool, str, str], list[str]]] = {scope: {} for scope in scopes}
    places = [store, *(run / REPLIES for run in (*folders_elsewhere(store), *first))]
    preferred = {str(run.resolve() / REPLIES) for run in first}
    for folder, name in sorted({file for place in places for file in _key_files(place)}):
        batch = name.partition(".")[0]
        if (batches := found.get(batch.partition("-")[0])) is not None:
            batches.setdefault((folder in preferred, batch, folder), []).append(f"{folder}/{name}")
    return {
        scope: [
            Batch(Path(folder).parent, name, keys)
            for (_, name, folder), keys in heapq.nlargest(_NEWEST_BATCHES, batches.items())
        ]
        for scope, batches in found.items()
    }


def _key_files(place: Path) -> Iterator[tuple[str, str]]:
    for folder, _, names in os.walk(place.resolve()):
        if folder.endswith(REPLIES):
            yield from ((folder, name) for name in names if name.endswith(".keys"))


class StoredReply(NamedTuple):
    fields: dict[str, Any]
    paid_by: str | None
    """The arm whose usage counts the call, in the run that has the `file`."""
    file: str


class ReplyWriter:
    """Adds to a batch, in files that no other process writes."""

    def __init__(self, stem: Path) -> None:
        stem.parent.mkdir(exist_ok=True)
        own = f"{stem}.{secrets.token_hex(4)}"
        self._lines: BinaryIO = Path(f"{own}.jsonl").open("xb")  # noqa: SIM115
        self._ends: BinaryIO = Path(f"{own}.ends").open("xb", buffering=0)  # noqa: SIM115
        self._keys: BinaryIO = Path(f"{own}.keys").open("xb")  # noqa: SIM115
        self._offset = 0

    def note_session(self, failed: bool) -> None:
        self._ends.write(b"%d" % failed)

    def add(self, replies: Iterable[NewReply]) -> None:
        for key, reply, paid_by in replies:
            values = key.hex().encode(), concealed_json(reply), jsonio.dumps(paid_by)
            self._keys.write(_ENTRY.pack(key, self._offset))
            self._offset += self._lines.write(with_checksum(b'"%b",%b,%b]\n' % values))
        self._lines.flush()
        self._keys.flush()

    def close(self) -> None:
        with self._lines, self._keys, self._ends:
            pass


class ReplyIndex:
    """Finds replies by key. Memory holds only where they are, and the first file wins."""

    def __init__(self, key_files: Sequence[str]) -> None:
        self._files = [f"{name.removesuffix('.keys')}.jsonl" for name in key_files]
        tables = [_entries(name) for name in key_files]
        entries = np.concatenate([np.empty((0, 2), "<u8"), *tables])
        self._ends = np.cumsum([len(table) for table in tables])
        self._order = entries[:, 0].argsort()
        self._keys, self._offsets = entries[self._order, 0], entries[:, 1].copy()

    def find(self, key: bytes) -> StoredReply | None:
        if not self._files:
            return None
        start = np.frombuffer(key, "<u8", 1)[0]
        first, last = self._keys.searchsorted(start), self._keys.searchsorted(start, "right")
        for entry in sorted(self._order[first:last].tolist()):
            file = self._files[self._ends.searchsorted(entry, "right")]
            if (reply := _read(file, int(self._offsets[entry]), key)) is not None:
                return reply
        return None


def _entries(name: str) -> np.ndarray[Any, Any]:
    try:
        data = Path(name).read_bytes()
    except OSError:  # its run was deleted
        data = b""
    return np.frombuffer(data, "<u8", len(data) // _ENTRY.size * 2).reshape(-1, 2)


def _read(name: str, offset: int, key: bytes) -> StoredReply | None:
    # Opened each time: a run that is deleted meanwhile must really be gone, on NFS too.
    with suppress(OSError, ValueError), Path(name).open("rb") as file:
        file.seek(offset)
        line = file.readline()
        if is_intact(line):
            missing: set[str] = set()
            _, stored_key, reply, *payer = revealed_json(line, missing)
            if stored_key == key.hex() and not missing:
                return StoredReply(reply, payer[0] if payer else None, name)
    return None
