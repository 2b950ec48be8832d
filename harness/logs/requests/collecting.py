"""Sorting records into conversations: by their session, or else by the history that they repeat."""

from array import array
from collections import Counter, defaultdict
from collections.abc import Iterator
from itertools import pairwise

from harness.core.conversation import MODEL_CALLS, Conversation, user_turns
from harness.core.messages import Message
from harness.logs.grouping import Groups
from harness.logs.requests.joining import joined
from harness.logs.requests.request import Request, in_order
from harness.logs.requests.responses import in_linked_order
from harness.logs.requests.visibility import seen_by_the_user
from harness.store.spool import Spool

_SHARE_CONTINUED = 0.8
"""Records that could be whole conversations are requests if this many continue another. In other
logs one chat may by chance be the start of another."""
_ONLY_IN_HISTORY = (
    "turns have no trace, and were read from a later history, where they may be examples"
)


class Requests:
    def __init__(self, notes: Counter[str], *, has_named_arms: bool) -> None:
        self._notes = notes
        self._has_named_arms = has_named_arms
        self._sessions: Groups[Request] = Groups()
        self._histories = _Histories()

    def add(self, request: Request) -> None:
        if request.is_partial and (session := request.session or request.trace):
            self._sessions.add((session, self._arm(request)), request)
        else:
            self._add_to_histories(request)

    def conversations(self) -> Iterator[Conversation]:
        for session in self._sessions.drain():
            for requests in _by_arm(in_linked_order(in_order(session), self._notes)):
                conversation = joined(seen_by_the_user(requests, self._notes), self._notes)
                whole = Request(conversation, None, is_partial=True, trace=requests[0].trace)
                if requests[0].session:
                    self._count_untraced(whole)
                    yield conversation
                else:
                    self._add_to_histories(whole)
        for requests in self._histories.chains():
            ordered = in_order(requests) if len(requests) > 1 else requests
            conversation = joined(in_linked_order(ordered, self._notes), self._notes)
            self._count_untraced(Request(conversation, None, trace=requests[0].trace))
            yield conversation

    def _count_untraced(self, whole: Request) -> None:
        """A turn that has a trace has a list of its model calls, if only an empty one."""
        for turn in whole.turns[:-1] if whole.trace else ():
            is_traced = any(MODEL_CALLS in fields for _, fields in turn.entries)
            self._notes[_ONLY_IN_HISTORY] += not is_traced

    def _add_to_histories(self, request: Request) -> None:
        each = request.conversation
        self._histories.add(request, (request.session, each.user_id, self._arm(request)))

    def _arm(self, request: Request) -> str | None:
        """The model may change within a conversation, but an arm starts another."""
        is_named = self._has_named_arms or "arm" in request.conversation.metadata
        return request.conversation.arm if is_named else None


def _by_arm(requests: list[Request]) -> list[list[Request]]:
    """Split a session in which several models each answered the same request, side by side."""
    answering: dict[str, set[str | None]] = defaultdict(set)
    for each in requests:
        if not each.trace and each.turns and each.turns[-1].answer:
            asked = each.conversation.messages[: user_turns(each.conversation.messages)[-1]]
            answering[str(asked)].add(each.conversation.arm)
    if all(len(arms) == 1 for arms in answering.values()):
        return [requests]
    arms = dict.fromkeys(each.conversation.arm for each in requests)
    return [[each for each in requests if each.conversation.arm == arm] for arm in arms]


class _Histories:
    """Finds for each record the one whose messages it starts with, or whose response it names."""

    def __init__(self) -> None:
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
        each = request.conversation
        if each.task is None and each.trial is None:
            if request.response_id:
                self._by_response[hash((owner, request.response_id))] = len(self._offsets)
            if request.previous_id:
                self._continues[len(self._offsets)] = hash((owner, request.previous_id))
            else:
                self._hashes.extend(_hashes_of_starts(each.messages, hash(owner)))
        self._ends.append(len(self._hashes))
        self._offsets.append(self._spool.add(request))
        self._is_doubtful.append(not request.is_partial and request.session is None)
        if self._is_doubtful[-1] and len(user_turns(each.messages)) > 1:
            self._doubtful_with_history.append(len(self._offsets) - 1)

    def chains(self) -> Iterator[list[Request]]:
        earlier = self._links()
        continued = sum(index in earlier for index in self._doubtful_with_history)
        if not continued or continued < _SHARE_CONTINUED * len(self._doubtful_with_history):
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
            if free := next((ending[each] for each in starts if each in ending), None):
                links[index] = free.pop() if len(free) > 1 else free[0]  # the last may branch
        return links


def _hashes_of_starts(messages: list[Message], seed: int) -> Iterator[int]:
    """Later requests may drop the tool calls of earlier turns, and change the system prompt."""
    speech, steps = seed, 0
    for each in messages:
        if each["role"] == "tool" or each.get("tool_calls"):
            steps += 1
        elif each["role"] != "system":
            speech, steps = hash((speech, each["role"], each["content"].strip())), 0
        else:
            continue
        yield hash((speech, steps))
