"""Records with no session, sorted into conversations by the history that they repeat."""

from array import array
from collections import Counter, defaultdict
from collections.abc import Iterator
from itertools import pairwise

from harness.core.conversation import user_turns
from harness.core.messages import Message
from harness.logs.requests.request import Request
from harness.store.spool import Spool

_SHARE_CONTINUED = 0.8
"""Records that could be whole conversations are requests if this many continue another. In other
logs one chat may by chance be the start of another."""
_NOT_JOINED = "records start with all the messages of another, and were not joined to it"


class Chains:
    """Finds for each record the one whose messages it starts with, or whose response it names."""

    def __init__(self, notes: Counter[str]) -> None:
        self._notes = notes
        self._spool: Spool[Request] = Spool()
        self._offsets = array("q")
        self._hashes = array("q")
        """For each record in turn, a hash of each start of its messages."""
        self._ends = array("q", [0])
        self._is_doubtful: list[bool] = []
        """Whether a record may as well be a whole conversation."""
        self._doubtful_with_history = array("q")
        self._by_response: dict[int, int] = {}
        self._continues: dict[int, int] = {}
        """Records by the hash of their response's id, and the hash of the one that each names."""

    def add(self, request: Request, owner: object) -> None:
        each, index = request.conversation, len(self._offsets)
        if each.task is None and each.trial is None:
            if request.response_id:
                self._by_response[hash((owner, request.response_id))] = index
            if request.previous_id:
                self._continues[index] = hash((owner, request.previous_id))
            else:
                self._hashes.fromlist(_hashes_of_starts(each.messages, hash(owner)))
        self._ends.append(len(self._hashes))
        self._offsets.append(self._spool.add(request))
        self._is_doubtful.append(not request.is_partial and request.session is None)
        if self._is_doubtful[-1] and len(user_turns(each.messages)) > 1:
            self._doubtful_with_history.append(index)

    def __iter__(self) -> Iterator[list[Request]]:
        earlier = self._links()
        continued = sum(index in earlier for index in self._doubtful_with_history)
        if not continued or continued < _SHARE_CONTINUED * len(self._doubtful_with_history):
            self._notes[_NOT_JOINED] += continued
            earlier = {k: v for k, v in earlier.items() if not self._is_doubtful[k]}
        for index, response in self._continues.items():
            if response in self._by_response:
                earlier[index] = self._by_response[response]
        later: dict[int, list[int]] = defaultdict(list)
        for index, before in earlier.items():
            later[before].append(index)
        for first in range(len(self._offsets)):
            if first not in earlier:
                chain = [first]
                for index in chain:  # which grows
                    chain += later.pop(index, ())
                yield [self._spool[self._offsets[index]] for index in sorted(chain)]
        for indexes in later.values():  # ids that run in a circle have no first
            yield from ([self._spool[self._offsets[index]]] for index in indexes)

    def _links(self) -> dict[int, int]:
        """Pair records one to one, so that two users who open alike stay two conversations."""
        spans = [(n, a, b) for n, (a, b) in enumerate(pairwise(self._ends)) if a < b]
        ending: dict[int, list[int]] = defaultdict(list)
        for index, _, end in reversed(spans):
            ending[self._hashes[end - 1]].append(index)
        links = {}
        for index, start, end in spans:
            starts = reversed(self._hashes[start : end - 1])
            if free := next(filter(None, map(ending.get, starts)), None):
                links[index] = free.pop() if len(free) > 1 else free[0]  # the last may branch
        return links


def _hashes_of_starts(messages: list[Message], seed: int) -> list[int]:
    """Later requests may drop the tool calls of earlier turns, and change the system prompt."""
    hashes = []
    speech = latest = seed
    for each in messages:
        if (role := each["role"]) == "tool" or "tool_calls" in each:
            latest = hash((latest, "step"))
        elif role == "system":
            continue
        else:
            speech = latest = hash((speech, role, each["content"].strip()))
        hashes.append(latest)
    return hashes
