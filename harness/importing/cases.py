"""Conversations that were held elsewhere, as the cases and sessions of a run."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

from harness.core.case import Brief, Case
from harness.core.conversation import Conversation
from harness.core.display import say
from harness.core.hashing import content_hash
from harness.core.messages import message
from harness.core.session import ScoredSession
from harness.core.wording import plural
from harness.importing.sessions import session_of
from harness.logs.fields import SliceFields
from harness.store.spool import Spool

DEFAULT_ARM = "logged"

_OF_A_SESSION = ("arm", "model", "trial", "completed", "reward", "error", "termination_reason")


@dataclass(slots=True)
class _ImportedCase:
    """A case, and where its sessions wait."""

    id: str
    first: int
    """The offset of the conversation that gives its opening."""
    goal: str
    fields: dict[str, str]
    """Those on which all its sessions agree."""
    group: str | None
    asked: int | None
    """A hash of its opening, or None where the log says that it is a task."""
    sessions: dict[str, list[tuple[int, int]]] = field(default_factory=dict)
    """The trial and the offset, by arm."""

    def keep_shared(self, fields: dict[str, str]) -> None:
        self.fields = {name: text for name, text in self.fields.items() if fields.get(name) == text}


class ImportedSessions:
    """Sorts conversations into cases and arms, with their text in a temporary file."""

    def __init__(self, conversations: Iterable[Conversation], arm: str | None = None) -> None:
        self._spool: Spool[Conversation] = Spool()
        self._by_name: dict[tuple[str, str, int], dict[str, _ImportedCase]] = {}
        """Each arm's case under a name, a goal and the number of the copy."""
        self._fields = SliceFields()
        self._copies: Counter[tuple[str, str]] = Counter()
        self.arms: dict[str, str] = {}
        """A hash of each arm's conversations."""
        spellings: dict[str, str] = {}
        unnamed = 0
        for each in conversations:
            if name := arm or each.arm:
                self._add(each, spellings.setdefault(name.strip().casefold(), name))
            else:
                self._add(each, DEFAULT_ARM)
                unnamed += 1
        if unnamed and spellings:
            self._set_apart(unnamed, list(spellings.values()))
        self._cases = list(self._paired())
        stored = (each for case in self._cases for each in case.sessions.values())
        self._trials = {trial for each in stored for trial, _ in each}
        named: Counter[str] = Counter()
        for case in self._cases:
            named[case.id] += 1
            case.id += f"~{named[case.id]}" if named[case.id] > 1 else ""

    @property
    def repeats(self) -> int:
        most = max(len(each) for case in self._cases for each in case.sessions.values())
        return max(most, len(self._trials))

    def cases(self) -> Iterator[Case]:
        firsts: dict[str, str] = {}
        for case in self._cases:
            first = firsts.setdefault(case.group, case.id) if case.group else case.id
            yield Case(
                id=case.id,
                messages=[message("user", _opening(self._spool[case.first]))],
                user=Brief(goal=case.goal),
                tags=self._fields.tags(case.fields),
                group=first if first != case.id else None,
            )

    def sessions(self) -> Iterator[ScoredSession]:
        rank = {trial: number for number, trial in enumerate(sorted(self._trials))}
        for case in self._cases:
            for arm in self.arms:
                stored = sorted(case.sessions.get(arm, ()))
                repeats = [rank[trial] for trial, _ in stored]
                if len(set(repeats)) < len(repeats):  # the same trial from several files
                    repeats = list(range(len(stored)))
                for repeat, (_, offset) in zip(repeats, stored, strict=True):
                    yield session_of(self._spool[offset], arm, case.id, repeat)

    def _add(self, conversation: Conversation, arm: str) -> None:
        trial, offset = conversation.trial or 0, self._spool.add(conversation)
        case = self._case_for(conversation, arm, offset)
        case.sessions.setdefault(arm, []).append((trial, offset))
        content = conversation.messages, conversation.completed, trial
        self.arms[arm] = content_hash((self.arms.get(arm), content))

    def _case_for(self, conversation: Conversation, arm: str, offset: int) -> _ImportedCase:
        name, goal, copy = conversation.task or conversation.id, "", 0
        if conversation.task:  # tau-bench numbers the tasks of each domain from 0
            goal = str(conversation.metadata.get("instruction", ""))
        elif conversation.trial is None:  # an id that comes again is another conversation
            copy = self._copies[name, arm]
            self._copies[name, arm] += 1
        fields = self._fields.note(_fields_of_the_case(conversation))
        arms = self._by_name.setdefault((name, goal, copy), {})
        if arm in arms:
            arms[arm].keep_shared(fields)
        else:
            asked = None if conversation.is_trial else hash(tuple(_opening(conversation).split()))
            arms[arm] = _ImportedCase(name, offset, goal, fields, conversation.user_id, asked)
        return arms[arm]

    def _set_apart(self, count: int, named: list[str]) -> None:
        """Those with no arm were outside a test of several, but may be the control of just one."""
        seen = f"No arm is named for {plural(count, 'conversation')}"
        advice = "To read all as one arm, give --arm NAME."
        if len(named) == 1 or DEFAULT_ARM in named:
            say(f"{seen}, now under {DEFAULT_ARM!r}. {advice}")
            return
        say(f"{seen}, which the import leaves out. {advice}")
        del self.arms[DEFAULT_ARM]
        for arms in self._by_name.values():
            arms.pop(DEFAULT_ARM, None)

    def _paired(self) -> Iterator[_ImportedCase]:
        """Join the arms' cases of one name, unless the ids merely start again in each arm."""
        named = [list(arms.values()) for arms in self._by_name.values() if arms]
        shared = [cases for cases in named if len(cases) > 1 and cases[0].asked is not None]
        unlike = sum(map(_are_unlike, shared))
        ids_restart = unlike * 2 > len(shared)
        if ids_restart:
            say(
                f"The arms share {plural(len(shared), 'id')}, {unlike:,} with another opening or "
                "user in each, so they are not paired. If an id is one task in every arm, give "
                "its column as both --column id=NAME and --column task=NAME."
            )
        for first, *others in named:
            if ids_restart and first.asked is not None:
                yield from (first, *others)
                continue
            for other in others:
                first.keep_shared(other.fields)
                first.sessions |= other.sessions
            yield first


def _are_unlike(cases: list[_ImportedCase]) -> bool:
    users = {case.group for case in cases} - {None}
    return len({case.asked for case in cases}) > 1 or len(users) > 1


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
