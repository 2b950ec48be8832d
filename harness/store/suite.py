"""A suite, spooled to a temporary file so that memory does not grow with its text."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from harness.core import jsonio
from harness.core.case import Case, suite_hash
from harness.core.errors import InputError
from harness.core.hashing import content_hash
from harness.core.instrument import Part
from harness.store.spool import Spool

LARGEST_CASE_BYTES = 250_000_000
"""Half of what a session may have, so that no arm fails by the case's size alone."""


class CaseEntry(NamedTuple):
    """What planning and analysis need to know of a case."""

    case_id: str
    hash: str
    group: str
    tags: dict[str, str]
    script_lines: int
    simulated: bool


class Suite:
    """Cases in a fixed order, with a content hash."""

    def __init__(self, name: str, cases: Iterable[Case]) -> None:
        self.name = name
        self.entries: list[CaseEntry] = []
        self._offsets: list[int] = []
        self._latest: tuple[int, Case] | None = None
        self._spool = Spool[bytes]()
        for case in cases:
            content = case.to_json()
            line = jsonio.dumps(content) + b"\n"
            if len(line) > LARGEST_CASE_BYTES:
                raise InputError(
                    f"{name}: case {case.id} has {len(line) / 1e6:,.0f} MB, "
                    f"and a case may have {LARGEST_CASE_BYTES / 1e6:,.0f} MB"
                )
            self._offsets.append(self._spool.add(line))
            self.entries.append(
                CaseEntry(
                    case_id=case.id,
                    hash=content_hash(content),
                    group=case.group or case.id,
                    tags=case.tags,
                    script_lines=len(case.user.script),
                    simulated=case.user.simulated,
                )
            )

    def __len__(self) -> int:
        return len(self.entries)

    def __getitem__(self, position: int) -> Case:
        # The repeats of a case ask for it one after another, and it may hold a database.
        if self._latest is None or self._latest[0] != position:
            self._latest = position, Case.model_validate(jsonio.loads(self.line(position)))
        return self._latest[1]

    def __iter__(self) -> Iterator[Case]:
        return (self[position] for position in range(len(self)))

    def line(self, position: int) -> bytes:
        """The case as a line of JSON."""
        return self._spool[self._offsets[position]]

    @property
    def case_hashes(self) -> dict[str, str]:
        return {entry.case_id: entry.hash for entry in self.entries}

    @property
    def part(self) -> Part:
        hashed = suite_hash(entry.hash for entry in self.entries)
        return Part(name=self.name, hash=hashed, details={"cases": len(self)})
