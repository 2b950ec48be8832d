"""Sorting records into conversations: by their session, or else by the history that they repeat."""

from collections import Counter, defaultdict
from collections.abc import Container, Iterator
from dataclasses import replace

from harness.core.conversation import Conversation, user_turns
from harness.logs.grouping import Groups
from harness.logs.requests.chains import Chains
from harness.logs.requests.histories import Histories
from harness.logs.requests.joining import joined, with_whole_turns
from harness.logs.requests.request import Request, final_words, in_order
from harness.logs.requests.responses import in_linked_order
from harness.logs.requests.restarts import holds_several_chats
from harness.logs.requests.titles import Openings
from harness.logs.requests.visibility import seen_by_the_user
from harness.logs.row_groups import MODEL_CHANGES, SEVERAL_ARMS, SEVERAL_USERS

_REQUESTS = "lists of messages were taken for requests, as they go on from each other's answers"
_NO_SESSIONS = "ids were taken for a request's own, as histories run from one id to another"
_NO_RESPONSE = (
    "conversations end with a request that has no response (if a field holds it, give "
    "--column assistant=NAME)"
)


class Requests:
    """Takes every record that has a list of messages, and in the end gives the conversations."""

    def __init__(self, notes: Counter[str], named: Container[str]) -> None:
        """`named` has the fields whose columns the user gave."""
        self._notes = notes
        self._named = named
        self._sessions: Groups[Request] = Groups()
        self._chains = Chains(notes)
        self._histories = Histories(notes)
        self._openings = Openings(notes)

    def add(self, request: Request) -> None:
        if request.is_partial:
            self._histories.add(request)
            self._openings.add(request)
        if request.is_partial and (session := request.session or request.trace):
            self._sessions.add(session, request)
        else:
            self._add_to_chains(request)

    def conversations(self) -> Iterator[Conversation]:
        if self._chains.has_only_requests():
            self._take_all_for_requests()
        if "id" not in self._named and self._histories.has_sessions_of_one_request():
            self._forget_sessions()
        for logged in self._sessions.drain():
            for requests in self._by_arm(in_order(list(map(self._histories.cleaned, logged)))):
                if not requests[0].session:
                    self._add_to_chains(self._whole_trace(requests))
                elif holds_several_chats(seen := self._seen(requests), self._notes):
                    for each in seen:
                        self._add_to_chains(each)
                else:
                    yield self._conversation(seen)
        for chain in self._chains:
            if len(chain) == 1 and not chain[0].is_partial:
                yield chain[0].conversation
                continue
            requests = [each if each.trace else self._histories.cleaned(each) for each in chain]
            if len(requests) == 1:
                if self._openings.is_a_title_call(requests[0]):
                    continue
                self._histories.tell_if_asked_again(requests[0])
            yield self._conversation(self._seen(in_order(requests)))

    def _take_all_for_requests(self) -> None:
        chains, self._chains = self._chains, Chains(self._notes)
        for each in chains.records:
            if each.is_partial or each.conversation.is_trial:
                self._add_to_chains(each)
            else:
                self._notes[_REQUESTS] += 1
                self.add(replace(each, is_partial=True, has_stated_history=True))

    def _forget_sessions(self) -> None:
        sessions, self._sessions = self._sessions, Groups()
        self._histories, self._openings = Histories(self._notes), Openings(self._notes)
        for logged in sessions.drain():
            self._notes[_NO_SESSIONS] += bool(logged[0].session)
            for each in logged:
                self.add(replace(each, session=None))

    def _seen(self, requests: list[Request]) -> list[Request]:
        requests = list(with_whole_turns(requests))
        is_partial = any(each.is_partial for each in requests)
        return seen_by_the_user(requests, self._notes) if is_partial else requests

    def _conversation(self, seen: list[Request]) -> Conversation:
        conversation = joined(in_linked_order(seen, self._notes), self._notes)
        self._notes[SEVERAL_USERS] += len({each.conversation.user_id for each in seen} - {None}) > 1
        self._notes[MODEL_CHANGES] += len({each.conversation.arm for each in seen} - {None}) > 1
        if any(each.is_partial for each in seen):
            self._histories.tell_of_unlogged_turns(conversation.messages, seen[0].session)
        if len(seen) > 1:
            self._notes[_NO_RESPONSE] += conversation.messages[-1]["role"] == "user"
        return conversation

    def _whole_trace(self, requests: list[Request]) -> Request:
        """The turns of a trace that has no session, as one request that others may continue."""
        seen = seen_by_the_user(requests, self._notes)
        conversation = joined(seen, self._notes)
        return replace(seen[-1], conversation=conversation, previous_id=seen[0].previous_id)

    def _add_to_chains(self, request: Request) -> None:
        owner = request.session, request.conversation.user_id, self._arm(request)
        self._chains.add(request, hash(owner))

    def _arm(self, request: Request) -> str | None:
        """The model may change within a conversation, but an arm starts another."""
        is_named = "arm" in self._named or "arm" in request.conversation.metadata
        return request.conversation.arm if is_named else None

    def _by_arm(self, requests: list[Request]) -> Iterator[list[Request]]:
        """Split a session. A request that names no arm is under the last one that was named."""
        arm = next(filter(None, map(self._arm, requests)), None)
        if arm is None:
            yield from _by_model(requests)
            return
        arms: dict[str, list[Request]] = defaultdict(list)
        for each in requests:
            arm = self._arm(each) or arm
            each.conversation = replace(each.conversation, arm=arm)
            arms[arm].append(each)
        self._notes[SEVERAL_ARMS] += len(arms) > 1
        for own in arms.values():
            others = _answers(requests) - _answers(own)
            yield [each.without_turns(others) for each in own] if others else own


def _answers(requests: list[Request]) -> set[str]:
    return {final_words(each.conversation.messages) for each in requests} - {""}


def _by_model(requests: list[Request]) -> list[list[Request]]:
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
