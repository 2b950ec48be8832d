"""Conversations that were held elsewhere, as the cases and sessions of a run."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from harness.analysis.result import Report
from harness.core.case import Brief, Case
from harness.core.conversation import Conversation
from harness.core.hashing import content_hash
from harness.core.instrument import Instrument
from harness.core.manifest import ArmInfo
from harness.core.messages import message
from harness.core.session import ScoredSession, Session
from harness.importing.sessions import session_of
from harness.logs.fields import SliceFields
from harness.runner.reporting import write_report
from harness.runner.sealing import new_manifest, report_if_same
from harness.store.files import write_atomically
from harness.store.sealed import is_sealed
from harness.store.spool import Spool
from harness.store.suite import Suite
from harness.store.tables import write_tables
from harness.store.unfinished import begin_or_resume, claim, seal

DEFAULT_ARM = "logged"
DEPTH = 1000
"""No limit cut these sessions short, so all imports state the largest depth, and compare whole."""

_OF_A_SESSION = ("arm", "model", "trial", "completed", "reward", "error", "termination_reason")


@dataclass(slots=True)
class _Slot:
    """A case, and where its sessions wait."""

    id: str
    opening: int
    """An offset in the spool."""
    goal: str
    fields: dict[str, str]
    """Those on which all its sessions agree."""
    group: str | None
    sessions: dict[str, list[tuple[int, int]]] = field(default_factory=dict)
    """The trial and the offset, by arm."""


class Imported:
    """Sorts conversations into cases and arms, with their text in a temporary file."""

    def __init__(self, conversations: Iterable[Conversation], arm: str | None = None) -> None:
        self._openings: Spool[str] = Spool()
        self._sessions: Spool[Session] = Spool()
        self._slots: dict[tuple[str, str, int], _Slot] = {}
        self._fields = SliceFields()
        self._copies: Counter[tuple[str, str]] = Counter()
        self._cases_named: Counter[str] = Counter()
        self._trials: set[int] = set()
        self.arms: dict[str, str] = {}
        """A hash of each arm's conversations."""
        for each in conversations:
            self._add(each, arm or each.arm or DEFAULT_ARM)

    @property
    def repeats(self) -> int:
        most = max(len(each) for slot in self._slots.values() for each in slot.sessions.values())
        return max(most, len(self._trials))

    def cases(self) -> Iterator[Case]:
        firsts: dict[str, str] = {}
        for slot in self._slots.values():
            first = firsts.setdefault(slot.group, slot.id) if slot.group else slot.id
            yield Case(
                id=slot.id,
                messages=[message("user", self._openings[slot.opening])],
                user=Brief(goal=slot.goal),
                tags=self._fields.tags(slot.fields),
                group=first if first != slot.id else None,
            )

    def sessions(self) -> Iterator[ScoredSession]:
        rank = {trial: number for number, trial in enumerate(sorted(self._trials))}
        for slot in self._slots.values():
            for arm in self.arms:
                stored = sorted(slot.sessions.get(arm, ()))
                repeats = [rank[trial] for trial, _ in stored]
                if len(set(repeats)) < len(repeats):  # the same trial from several files
                    repeats = list(range(len(stored)))
                for repeat, (_, offset) in zip(repeats, stored, strict=True):
                    session = self._sessions[offset]
                    yield ScoredSession(replace(session, case_id=slot.id, repeat=repeat))

    def _add(self, conversation: Conversation, arm: str) -> None:
        trial = conversation.trial or 0
        self._trials.add(trial)
        offset = self._sessions.add(session_of(conversation, arm))
        self._slot_for(conversation, arm).sessions.setdefault(arm, []).append((trial, offset))
        content = conversation.messages, conversation.completed, trial
        self.arms[arm] = content_hash((self.arms.get(arm), content))

    def _slot_for(self, conversation: Conversation, arm: str) -> _Slot:
        name, goal, copy = conversation.task or conversation.id, "", 0
        if conversation.task:  # tau-bench numbers the tasks of each domain from 0
            goal = str(conversation.metadata.get("instruction", ""))
        elif conversation.trial is None:  # an id that comes again is another conversation
            copy = self._copies[name, arm]
            self._copies[name, arm] += 1
        fields = self._fields.note(_fields_of_the_case(conversation))
        if slot := self._slots.get((name, goal, copy)):
            slot.fields = {k: value for k, value in slot.fields.items() if fields.get(k) == value}
            return slot
        self._cases_named[name] += 1
        case_id = name if self._cases_named[name] == 1 else f"{name}~{self._cases_named[name]}"
        opening = self._openings.add(_opening(conversation))
        slot = _Slot(case_id, opening, goal, fields, conversation.user_id)
        self._slots[name, goal, copy] = slot
        return slot


def seal_import(imported: Imported, name: str, unreadable: list[str], folder: Path) -> Report:
    suite = Suite(name, imported.cases())
    inputs: dict[str, Any] = {"logs": content_hash((suite.part.hash, imported.arms))}
    with claim(folder):
        if is_sealed(folder):
            return report_if_same(folder, inputs)
        begin_or_resume(folder, {"command": "import", **inputs})
        write_tables(folder, suite, imported.sessions())
        if unreadable:
            write_atomically(folder / "unreadable.txt", "".join(f"{each}\n" for each in unreadable))
        manifest = new_manifest(
            None,
            kind="import",
            inputs=inputs,
            instrument=Instrument(suite=suite.part, depth=DEPTH),
            arms={arm: ArmInfo(hash=hashed) for arm, hashed in imported.arms.items()},
            metrics=[],
            repeats=imported.repeats,
        )
        report = write_report(folder, manifest, None)
        seal(folder, manifest)
    return report


def _fields_of_the_case(conversation: Conversation) -> dict[str, Any]:
    return {
        name: value
        for name, value in conversation.metadata.items()
        if name not in (*_OF_A_SESSION, "case_id", "task_id") and not name.startswith("score_")
    }


def _opening(conversation: Conversation) -> str:
    """A task's trials open in different words, and its case must be the same in every import."""
    if conversation.task:
        return f"(task {conversation.task})"
    return next((each["content"] for each in conversation.messages if each["role"] == "user"), "")
