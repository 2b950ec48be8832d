"""Records with no session, sorted into conversations by the history that they repeat."""

from array import array
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from functools import cached_property
from itertools import groupby

from harness.core.conversation import user_turns
from harness.core.messages import Message
from harness.logs.requests.exact_links import exact_links
from harness.logs.requests.loose_links import DISTINCT_END, LooseLinks
from harness.logs.requests.request import DISTINCT_LENGTH, SHARE_CONTINUED, Request
from harness.store.spool import Spool

_BATCH = 32
_NOT_JOINED = "records have an answer like the one that another ends with, and were kept apart"


class Chains:
    """Links each record to the one that it continues, and gives the chains that result.

    The surest link counts: the id of a response, then `exact_links`, and then `LooseLinks`.
    Records go by their index, and only those of one owner are linked.
    """

    def __init__(self, notes: Counter[str]) -> None:
        self._notes = notes
        self.records = _Records()
        self._by_response: dict[int, int] = {}
        self._continues: dict[int, int] = {}
        """Records by the hash of their response's id, and the hash of the one that each names."""
        self._openings = array("q")
        """For each record, a hash of its owner and its first question, or 0 if not compared."""
        self._has_history: list[bool | None] = []
        """For each record that may as well be a whole conversation, and None for the others."""
        self._loose = LooseLinks(notes)
        self._last_answers = _LastAnswers()

    def add(self, request: Request, owner: int) -> None:
        index, messages = len(self._openings), request.conversation.messages
        self.records.add(request)
        self._openings.append(0)
        may_be_whole = not request.is_partial and request.session is None
        self._has_history.append(len(user_turns(messages)) > 1 if may_be_whole else None)
        if request.conversation.is_trial:
            return
        if request.response_id:
            self._by_response[hash((owner, request.response_id))] = index
        if request.previous_id:
            self._continues[index] = hash((owner, request.previous_id))
            return
        if request.is_partial:
            self._loose.add(index, request, owner)
        else:
            self._last_answers.add(index, messages)
        for each in messages:
            if each["role"] == "user":
                self._openings[index] = hash((owner, each["content"].strip()))
                break

    def has_only_requests(self) -> bool:
        """Whether records that could be whole conversations nearly all go on from another."""
        count = len(self._last_answers.continuing)
        return count > 2 and count >= SHARE_CONTINUED * self._last_answers.with_history

    def __iter__(self) -> Iterator[list[Request]]:
        is_newest_first = self._loose.is_newest_first()
        earlier = self._exact_links(is_newest_first)
        for index, response in self._continues.items():
            if response in self._by_response:
                earlier[index] = self._by_response[response]
        loose = self._loose.links(self.records.among(self._loose.follows.keys() - earlier.keys()))
        earlier |= loose
        later: dict[int, list[int]] = defaultdict(list)
        for index, before in sorted(earlier.items(), reverse=is_newest_first):
            later[before].append(index)
        spool: Spool[Request] = Spool()
        offsets = {index: spool.add(each) for index, each in self.records.among(earlier)}
        for first, request in enumerate(self.records):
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

    def _exact_links(self, is_newest_first: bool) -> dict[int, int]:
        """Those of records that may be whole conversations count only if nearly all have one."""
        counts = Counter(self._openings)
        alike = {n for n, opening in enumerate(self._openings) if opening and counts[opening] > 1}
        links = exact_links(
            self.records.among(alike), self._openings, is_newest_first=is_newest_first
        )
        seeming = links.keys() | self._last_answers.continuing
        continued = sum(bool(self._has_history[index]) for index in links)
        if not continued or continued < SHARE_CONTINUED * self._has_history.count(True):
            links = {n: before for n, before in links.items() if self._has_history[n] is None}
        self._notes[_NOT_JOINED] += len(seeming - links.keys())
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
        own = {hash(last[:DISTINCT_END]), hash(last[-DISTINCT_END:])}
        self._last.extend(own)
        if len(before) >= DISTINCT_LENGTH:
            for end in {hash(before[:DISTINCT_END]), hash(before[-DISTINCT_END:])} - own:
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
        self._offsets: list[int] = []
        self._latest: list[Request] = []

    def add(self, request: Request) -> None:
        self._latest.append(request)
        if len(self._latest) == _BATCH:
            self._offsets.append(self._spool.add(self._latest))
            self._latest = []

    def __iter__(self) -> Iterator[Request]:
        for offset in self._offsets:
            yield from self._spool[offset]
        yield from self._latest

    def among(self, wanted: Iterable[int]) -> Iterator[tuple[int, Request]]:
        """The records with these indexes, in order."""
        for number, indexes in groupby(sorted(wanted), lambda index: index // _BATCH):
            is_stored = number < len(self._offsets)
            batch = self._spool[self._offsets[number]] if is_stored else self._latest
            yield from ((index, batch[index % _BATCH]) for index in indexes)
