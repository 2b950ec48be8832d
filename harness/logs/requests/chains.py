"""Records with no session, sorted into conversations by the history that they repeat."""

from array import array
from bisect import bisect, insort
from collections import Counter, defaultdict
from collections.abc import Container, Iterator
from datetime import datetime
from functools import cached_property
from itertools import product, takewhile

from harness.core.conversation import user_turns
from harness.core.messages import Message
from harness.logs.requests.request import (
    TELLING_LENGTH,
    Request,
    bare_words,
    final_words,
    is_empty_reply,
)
from harness.store.spool import Spool

SHARE_CONTINUED = 0.8
"""Records that could be whole conversations are requests if this many continue another. In other
logs one chat may by chance be the start of another."""
_MESSAGES_IN_A_BATCH = 300
_END_LENGTH = 10
_TELLING_END = 30
_NOT_JOINED = "records have an answer like the one that another ends with, and were kept apart"
_AMBIGUOUS = "requests may continue another but were not joined, so their history may count twice"


class Chains:
    """Finds for each record the one whose messages it starts with, or whose response it names."""

    def __init__(self, notes: Counter[str]) -> None:
        self._notes = notes
        self._records = _Records()
        self._openings = array("q")
        """For each record, a hash of its owner and its first question, or 0 if not compared."""
        self._is_doubtful: list[bool] = []
        """Whether a record may as well be a whole conversation."""
        self._doubtful_with_history = array("q")
        self._failed: set[int] = set()
        """One later request may try each of these again. Others that open alike are no retry."""
        self._by_response: dict[int, int] = {}
        self._continues: dict[int, int] = {}
        """Records by the hash of their response's id, and the hash of the one that each names."""
        self._by_mark: dict[int, int | None] = {}
        """Requests by the marks of their last turn. None if several have the mark."""
        self._owners: dict[int, int] = {}
        """For the requests with a history, a hash of their owner."""
        self._follows: dict[int, int] = {}
        """For each request with a history, the mark of the reply before."""
        self._cut_among_steps: set[int] = set()
        self._last_answers = _LastAnswers()

    def add(self, request: Request, owner: object) -> None:
        each, index = request.conversation, len(self._is_doubtful)
        is_compared = each.task is None and each.trial is None
        if is_compared and request.response_id:
            self._by_response[hash((owner, request.response_id))] = index
        if is_compared and request.previous_id:
            self._continues[index] = hash((owner, request.previous_id))
            is_compared = False
        if is_compared and request.is_partial:
            *history, own = _marks(each.messages, hash(owner)) or [()]
            for mark in {*own, hash((owner, request.reply))}.difference(*history):
                self._by_mark[mark] = None if mark in self._by_mark else index
            if history:
                self._owners[index] = hash(owner)
            if (follows := request.follows) is not None:
                self._follows[index] = hash((owner, follows))
                if not request.trace and _is_cut_among_steps(each.messages):
                    self._cut_among_steps.add(index)
        elif is_compared:
            self._last_answers.add(index, each.messages)
        said = (m["content"].strip() for m in each.messages if m["role"] == "user")
        opening = next(said, None) if is_compared else None
        self._openings.append(0 if opening is None else hash((owner, opening)))
        self._records.add(request)
        if is_empty_reply(each.messages[-1]):
            self._failed.add(index)
        self._is_doubtful.append(not request.is_partial and request.session is None)
        if self._is_doubtful[-1] and len(user_turns(each.messages)) > 1:
            self._doubtful_with_history.append(index)

    def has_only_requests(self) -> bool:
        """Whether records that could be whole conversations nearly all go on from another."""
        count = len(self._last_answers.continuing)
        return count > 2 and count >= SHARE_CONTINUED * self._last_answers.with_history

    def records(self) -> Iterator[Request]:
        return (each for _, each in self._records.among(range(len(self._openings))))

    def __iter__(self) -> Iterator[list[Request]]:
        earlier = self._links()
        alike = earlier.keys() | self._last_answers.continuing
        continued = sum(index in earlier for index in self._doubtful_with_history)
        if not continued or continued < SHARE_CONTINUED * len(self._doubtful_with_history):
            earlier = {k: v for k, v in earlier.items() if not self._is_doubtful[k]}
        self._notes[_NOT_JOINED] += len(alike - earlier.keys())
        for index, response in self._continues.items():
            if response in self._by_response:
                earlier[index] = self._by_response[response]
        loose = self._step_links(earlier) | self._loose_links(self._owners.keys() - earlier.keys())
        earlier |= loose
        later: dict[int, list[int]] = defaultdict(list)
        for index, before in sorted(earlier.items(), reverse=self._is_newest_first):
            later[before].append(index)
        spool: Spool[Request] = Spool()
        offsets = {index: spool.add(each) for index, each in self._records.among(earlier)}
        for first, request in enumerate(self.records()):
            if first in later and first not in earlier:
                chain = [first]
                for index in chain:  # which grows
                    chain += later.pop(index, ())
                if loose.keys().isdisjoint(chain):  # else a history's length gives no order
                    chain.sort()
                yield [request if n == first else spool[offsets[n]] for n in chain]
            elif first not in earlier:
                yield [request]
        for indexes in later.values():  # ids that run in a circle have no first
            yield from ([spool[offsets[index]]] for index in indexes)

    def _links(self) -> dict[int, int]:
        """Pair records one to one, so that two users who open alike stay two conversations."""
        counts = Counter(self._openings)
        alike = {n for n, opening in enumerate(self._openings) if opening and counts[opening] > 1}
        hashes: dict[int, array[int]] = {}
        times: dict[int, datetime | None] = {}
        for index, each in self._records.among(alike):
            hashes[index] = array("q", _starts(each.conversation.messages, self._openings[index]))
            times[index] = each.conversation.started_at
        has_times = all(times.values())
        direction = -1 if not has_times and self._is_newest_first else 1
        order = sorted(hashes, key=lambda index: (has_times and times[index]) or direction * index)
        failed = {n for n, index in enumerate(order) if index in self._failed}
        pairs = _paired([hashes[index] for index in order], failed, is_by_time=has_times)
        return {order[n]: order[before] for n, before in pairs.items()}

    @cached_property
    def _is_newest_first(self) -> bool:
        """Whether most requests lie before the reply that they go on from."""
        found = ((n, self._by_mark.get(mark)) for n, mark in self._follows.items())
        return sum(1 if before > n else -1 for n, before in found if before is not None) > 0

    def _step_links(self, linked: Container[int]) -> dict[int, int]:
        """Link a window that may hold no whole turn by the last reply in it."""
        found = ((n, self._by_mark.get(self._follows[n])) for n in self._cut_among_steps)
        return {n: before for n, before in found if before is not None and n not in linked}

    def _loose_links(self, unlinked: set[int]) -> dict[int, int]:
        """Link a history that is a window, or reworded, by its latest turn that one request has.

        In a sample of a log a stock phrase may match by chance. A sample is known by the many turns
        that only a history has.
        """
        links, matched = {}, 0
        unlogged: set[int] = set()
        for index, request in self._records.among(unlinked):
            history = _marks(request.conversation.messages, self._owners[index])[:-1]
            logged = [self._by_mark[m] for turn in history for m in turn if m in self._by_mark]
            matched += bool(logged)
            unlogged.update(hash(t) for t in history if t and self._by_mark.keys().isdisjoint(t))
            if sure := [found for found in logged if found is not None]:
                links[index] = sure[-1]
        if len(unlogged) > (1 - SHARE_CONTINUED) * len(self._owners):
            links = {}
        self._notes[_AMBIGUOUS] += matched - len(links)
        return links


class _LastAnswers:
    """Finds the records whose last answer but one is the last of one other, at little cost."""

    def __init__(self) -> None:
        self.with_history = 0
        self._last, self._before = array("q"), array("q")
        """Hashes of how answers start and end, as a history may drop reasoning or sources."""
        self._indexes = array("q")

    def add(self, index: int, messages: list[Message]) -> None:
        answers = [
            m["content"] for m in messages if m["role"] == "assistant" and "tool_calls" not in m
        ]
        before, last = ("", "", *answers)[-2:]
        self.with_history += bool(before)
        own = {hash(last[:_TELLING_END]), hash(last[-_TELLING_END:])}
        self._last.extend(own)
        if len(before) >= TELLING_LENGTH:
            for end in {hash(before[:_TELLING_END]), hash(before[-_TELLING_END:])} - own:
                self._before.append(end)
                self._indexes.append(index)

    @cached_property
    def continuing(self) -> set[int]:
        counts = Counter(self._last)
        return {n for n, end in zip(self._indexes, self._before, strict=True) if counts[end] == 1}


class _Records:
    """Waits on disk in batches, which cost a fraction of what single records do."""

    def __init__(self) -> None:
        self._spool: Spool[list[Request]] = Spool()
        self._stored: list[tuple[range, int]] = []
        """For each batch, the indexes of its records and its offset."""
        self._batch: list[Request] = []
        self._messages = 0

    def add(self, request: Request) -> None:
        self._batch.append(request)
        self._messages += len(request.conversation.messages)
        if self._messages >= _MESSAGES_IN_A_BATCH:
            self._stored.append((self._unstored, self._spool.add(self._batch)))
            self._batch, self._messages = [], 0

    def among(self, wanted: Container[int]) -> Iterator[tuple[int, Request]]:
        """The records with these indexes, in order."""
        for indexes, offset in [*self._stored, (self._unstored, None)]:
            if any(index in wanted for index in indexes):
                batch = self._batch if offset is None else self._spool[offset]
                yield from (pair for pair in zip(indexes, batch, strict=True) if pair[0] in wanted)

    @property
    def _unstored(self) -> range:
        start = self._stored[-1][0].stop if self._stored else 0
        return range(start, start + len(self._batch))


def _paired(hashes: list["array[int]"], failed: set[int], *, is_by_time: bool) -> dict[int, int]:
    """For each record's `_starts`, the record that it continues. Both go by their index here.

    Records that others go on from choose first, since a dead end may be an edit or a side call.
    One that is left over branches beside the nearest of those that chose.
    """
    ending: dict[int, list[int]] = defaultdict(list)
    for index in reversed(range(len(hashes))):
        ending[hashes[index][-1]].append(index)
    continued = {end for starts in hashes for end in starts[:-1] if end in ending}
    links: dict[int, int] = {}
    chosen_by: dict[int, list[int]] = defaultdict(list)
    for index in sorted(range(len(hashes)), key=lambda n: hashes[n][-1] not in continued):
        for end in reversed(hashes[index][:-1]):
            free = ending.get(end)
            if free and not (is_by_time and free[-1] in failed and free[-1] > index):
                links[index] = free.pop()
                if links[index] not in failed:
                    insort(chosen_by[end], index)
                break
            if others := chosen_by.get(end):
                after = bisect(others, index)
                nearest = min(others[max(after - 1, 0) : after + 1], key=lambda n: abs(n - index))
                links[index] = links[nearest]
                break
    return links


def _is_cut_among_steps(messages: list[Message]) -> bool:
    """Whether a prompt has a tool's result before its first question, or as its last message."""
    roles = [each["role"] for each in messages]
    return "tool" in roles[-2:-1] or "tool" in takewhile("user".__ne__, roles)


def _starts(messages: list[Message], seed: int) -> Iterator[int]:
    """A hash of each start of the messages.

    Later requests may drop the tool calls of earlier turns, change the system prompt, and try
    again where the reply was empty.
    """
    speech = latest = seed
    for each in messages:
        if each["role"] == "tool" or "tool_calls" in each:
            latest = hash((latest, "step"))
        elif each["role"] == "system" or not each["content"]:
            continue
        else:
            speech = latest = hash((speech, each["role"], each["content"].strip()))
        yield latest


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
            if len(words) >= _TELLING_END:
                known_by += product(_ends(asked, _END_LENGTH), _ends(words, _TELLING_END))
            marks[-1] = tuple(hash((seed, each)) for each in known_by)
    return marks


def _ends(text: str, length: int) -> tuple[str, str]:
    return text[:length], text[-length:]
