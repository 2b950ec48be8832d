"""Links a request whose history is a window, or is reworded, by the marks of its turns."""

from collections import Counter
from collections.abc import Iterable
from itertools import product, takewhile

from harness.core.messages import Message
from harness.logs.requests.request import SHARE_CONTINUED, Request, bare_words, final_words

DISTINCT_END = 30
"""So many characters from the start or the end of an answer identify it."""
_END_LENGTH = 10
_AMBIGUOUS = "requests may continue another but were not joined, so their history may count twice"


class LooseLinks:
    """Is shown every request with its index, and can then link those that are left over."""

    def __init__(self, notes: Counter[str]) -> None:
        self._notes = notes
        self._by_mark: dict[int, int | None] = {}
        """Requests by the marks of their last turn. None if several have the mark."""
        self._with_history = 0
        self._owners: dict[int, int] = {}
        self.follows: dict[int, int] = {}
        """For each request whose history has a reply: its owner, and the mark of the last one."""

    def add(self, index: int, request: Request, owner: int) -> None:
        *history, own = _marks(request.conversation.messages, owner) or [()]
        for mark in {*own, hash((owner, request.reply_hash))}.difference(*history):
            self._by_mark[mark] = None if mark in self._by_mark else index
        self._with_history += bool(history)
        if (follows := request.previous_hash) is not None:
            self._owners[index], self.follows[index] = owner, hash((owner, follows))

    def is_newest_first(self) -> bool:
        """Whether most requests lie before the reply that they go on from."""
        found = ((n, self._by_mark.get(mark)) for n, mark in self.follows.items())
        return sum(1 if before > n else -1 for n, before in found if before is not None) > 0

    def links(self, unlinked: Iterable[tuple[int, Request]]) -> dict[int, int]:
        """Link each by its latest turn that one request has, or else by its last tool call.

        In a sample of a log a stock phrase may match by chance. A sample is known by the many turns
        that only a history has.
        """
        by_turn, by_step, matched = {}, {}, 0
        unlogged: set[int] = set()
        for index, request in unlinked:
            messages = request.conversation.messages
            history = _marks(messages, self._owners[index])[:-1]
            logged = [self._by_mark[m] for turn in history for m in turn if m in self._by_mark]
            matched += bool(logged)
            unlogged.update(hash(t) for t in history if t and self._by_mark.keys().isdisjoint(t))
            if sure := [found for found in logged if found is not None]:
                by_turn[index] = sure[-1]
            before = self._by_mark.get(self.follows[index])
            if before is not None and not request.trace and _is_cut_among_steps(messages):
                by_step[index] = before  # such a window may hold no whole turn
        if len(unlogged) > (1 - SHARE_CONTINUED) * self._with_history:
            by_turn = {}
        self._notes[_AMBIGUOUS] += matched - len(by_turn)
        return by_step | by_turn


def _is_cut_among_steps(messages: list[Message]) -> bool:
    """Whether a prompt has a tool's result before its first question, or as its last message."""
    roles = [each["role"] for each in messages]
    return "tool" in roles[-2:-1] or "tool" in takewhile("user".__ne__, roles)


def _marks(messages: list[Message], seed: int) -> list[tuple[int, ...]]:
    """For each turn, hashes by which it is known in a later history.

    That may hold the question without its template, the answer without its reasoning or sources or
    cut short, or both.
    """
    marks: list[tuple[int, ...]] = []
    asked = ""
    for each in messages:
        if each["role"] == "user":
            asked = each["content"].strip()
            marks.append(())
        elif marks and (answer := final_words([each])):
            words = bare_words(answer) or answer
            known_by = [words, *((asked, end) for end in _ends(answer, _END_LENGTH))]
            if len(words) >= DISTINCT_END:
                known_by += product(_ends(asked, _END_LENGTH), _ends(words, DISTINCT_END))
            marks[-1] = tuple(hash((seed, each)) for each in known_by)
    return marks


def _ends(text: str, length: int) -> tuple[str, str]:
    return text[:length], text[-length:]
