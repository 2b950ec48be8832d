"""One worker's side of reuse: the stored replies that it may take, and where it keeps its own.

`runner/reuse.py` decides both once the models are checked, and leaves that in the run's
folder, where workers in any process find it.
"""

import asyncio
from collections.abc import Iterable
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from weakref import WeakValueDictionary

from harness.core import jsonio
from harness.core.session import SessionKey
from harness.store.files import replacing
from harness.store.replies import ReplyIndex, ReplyWriter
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
    first_user: int | None = None
    """The lowest rank of the sessions that used it."""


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

    def index(self, grant: Grant) -> ReplyIndex:
        if grant.scope not in self._indexes:
            self._indexes[grant.scope] = ReplyIndex(grant.sources or ())
        return self._indexes[grant.scope]

    def keep(self, grant: Grant, replies: Iterable[tuple[bytes, bytes]]) -> None:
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
