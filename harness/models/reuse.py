"""One worker's side of reuse: the stored replies that it may take, and where it keeps its own.

`runner/reuse.py` decides both once the models are checked, and leaves that in the run's
folder, where workers in any process find it.
"""

import asyncio
import glob
import math
import os
from collections.abc import Iterable
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from weakref import WeakValueDictionary

from harness.core import jsonio
from harness.core.session import SessionKey
from harness.store.files import replacing
from harness.store.replies import NewReply, ReplyIndex, ReplyWriter, StoredReply
from harness.store.sealed import GRANTS


@dataclass(frozen=True)
class Grant:
    """Lets a model's replies be kept and, unless `sources` is None, be reused."""

    scope: str
    stem: str
    """Of the batch to write."""
    sources: list[str] | None
    """The `.keys` files to look in."""


def write_grants(run: Path, grants: dict[str, Grant]) -> None:
    """Leave the grants, by each model's place in the config, for the workers of a run."""
    with replacing(run / GRANTS) as draft:
        draft.write_bytes(jsonio.dumps(grants))


@dataclass(slots=True)
class Answer:
    """The reply to one request, for all the sessions that send it."""

    key: bytes
    reply: bytes | None = None
    """As JSON. None while the call is in flight."""
    ended: asyncio.Event | None = None
    """Made by the first session that has to wait."""
    was_paid: bool = False
    """Whether this run made the call."""
    latency: float | None = None
    first_user: tuple[float, str] = (math.inf, "")
    """The rank and arm of the session whose usage counts it."""


@dataclass
class Siblings:
    """The sessions of one repeat of a case. Only they have the same seeds."""

    count: int = 0
    answers: dict[bytes, Answer] = field(default_factory=dict)


class Reuse(ExitStack):
    def __init__(self, run: Path) -> None:
        super().__init__()
        self._run = run
        self._siblings: WeakValueDictionary[tuple[str, int], Siblings] = WeakValueDictionary()
        self._indexes: dict[str, ReplyIndex] = {}
        self._writers: dict[str, ReplyWriter] = {}

    @cached_property
    def _grants(self) -> dict[str, Grant]:
        path = self._run / GRANTS
        found = jsonio.loads(path.read_bytes()) if path.exists() else {}
        return {owner: Grant(**grant) for owner, grant in found.items()}

    def grants_for(self, key: SessionKey) -> dict[str, Grant]:
        """A session's grants, by the role of a call."""
        owners = {"arm": f"arms.{key.arm}", "user": "user", "judge": "judge"}
        return {role: self._grants[name] for role, name in owners.items() if name in self._grants}

    def siblings_of(self, key: SessionKey) -> Siblings:
        return self._siblings.setdefault((key.case_id, key.repeat), Siblings())

    def find(self, grant: Grant, key: bytes) -> StoredReply | None:
        """Look in the grant's sources. Only a reply of this run has a `paid_by`."""
        if grant.sources is None:
            return None
        if grant.scope not in self._indexes:
            own = glob.glob(f"{glob.escape(grant.stem)}.*.keys")  # noqa: PTH207
            self._indexes[grant.scope] = ReplyIndex([*own, *grant.sources])
        stored = self._indexes[grant.scope].find(key)
        if stored and stored.file.rpartition(os.sep)[0] != grant.stem.rpartition(os.sep)[0]:
            return stored._replace(paid_by=None)
        return stored

    def catch_up(self) -> None:
        """Let a session that is tried again find what its finished siblings have kept."""
        self._indexes.clear()

    def keep(self, grant: Grant, replies: Iterable[NewReply]) -> None:
        self._writer(grant).add(replies)

    def note_session(self, key: SessionKey, failed: bool) -> None:
        """Record how an arm did, for later runs to decide whether to take its replies."""
        if grant := self.grants_for(key).get("arm"):
            self._writer(grant).note_session(failed)

    def _writer(self, grant: Grant) -> ReplyWriter:
        if grant.stem not in self._writers:
            self._writers[grant.stem] = ReplyWriter(Path(grant.stem))
            self.callback(self._writers[grant.stem].close)
        return self._writers[grant.stem]
