"""What the history in a model's prompt holds besides what the user said and saw.

One request cannot tell these from earlier turns, but a log's requests together can.
"""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from itertools import pairwise

from harness.core.messages import Message
from harness.logs.requests.request import (
    DISTINCT_LENGTH,
    SHARE_CONTINUED,
    Entry,
    Request,
    bare_words,
    final_words,
    split_at_user,
    with_entries,
)

_SHARE_WITH_EXAMPLES = 0.25
"""Of the requests with one system prompt. A few may share a real history, and branch from it."""
_EXAMPLES = "prompts start with examples, which are not turns"
_ASKED_BEFORE = "messages with no reply are another request's question, and were kept"
_ASKED_AGAIN = (
    "conversations are one request whose question another has too, and may be a check or an "
    "earlier attempt"
)
_ONLY_IN_HISTORY = (
    "turns have no request of their own, only a history, where they may be logged turns in other "
    "words, which then count twice, or may be examples"
)


class Histories:
    """Is shown every request, and can then clean each one's history. It keeps only hashes."""

    def __init__(self, notes: Counter[str]) -> None:
        self._notes = notes
        self._asked: Counter[int] = Counter()
        self._logged: set[int] = set()
        """The questions and answers that a request has as its own, and not in its history too."""
        self._own_prompts: set[int] = set()
        """Each of the three has texts together with their session."""
        self._next_question: dict[int, int | None] = {}
        """For each start of a history, the question that follows it, or None if that varies."""
        self._with_start: Counter[int] = Counter()
        self._with_prompt: Counter[int] = Counter()
        """How many requests have each start of a history, and each system prompt."""
        self._answered: set[int] = set()
        self._continued: dict[int, int] = {}
        """Of requests with a session, the turns, and those that end a history. Each is hashed
        both alone and with its session."""

    def add(self, request: Request) -> None:
        session = request.session
        asking, reply = split_at_user(request.conversation.messages)
        question = asking[-1]["content"].strip() if asking else ""
        exchanges = list(_exchanges(asking))
        self._asked[hash((session, question))] += 1
        # A user may ask what an example does, and the model may copy its answer.
        own = {question, final_words(reply)}.difference(*(each[2:] for each in exchanges))
        self._logged.update(hash((session, text)) for text in own)
        self._own_prompts.update(hash((session, text)) for text in request.own_prompts)
        if session:
            self._answered.update(_alone_and_with(session, question, final_words(reply)))
            self._continued.update(_alone_and_with(session, *each[2:]) for each in exchanges[-1:])
        if request.has_stated_history:
            return
        self._with_prompt[hash(request.prompt_start)] += 1
        for end, start, _, _ in exchanges:
            self._with_start[start] += 1
            following = hash(asking[end]["content"])
            if self._next_question.setdefault(start, following) != following:
                self._next_question[start] = None

    def has_sessions_of_one_request(self) -> bool:
        """Whether histories go on from another session's answer, as a proxy's own ids make them."""
        logged, continued = self._answered, self._continued.items()
        crossing = sum(alone in logged and own not in logged for alone, own in continued)
        return crossing > 2 and crossing >= SHARE_CONTINUED * len(self._continued)

    def cleaned(self, request: Request) -> Request:
        messages, fields = request.conversation.messages, request.conversation.message_metadata
        kept = self._without_own_prompts(messages, request.session)
        if not request.has_stated_history:
            end = self._end_of_examples([messages[index] for index in kept], request)
            self._notes[_EXAMPLES] += bool(end)
            kept = [n for n in kept[:end] if messages[n]["role"] == "system"] + kept[end:]
        if len(kept) == len(messages):
            return request
        entries = [Entry(messages[index], fields.get(index, {})) for index in kept]
        return replace(request, conversation=with_entries(request.conversation, entries))

    def tell_of_unlogged_turns(self, messages: list[Message], session: str | None) -> None:
        """Without a session, a question that another request has does not join the two."""
        self._notes[_ONLY_IN_HISTORY] += sum(
            not self._is_logged(asked if session else answer, answer, session)
            for _, _, asked, answer in _exchanges(messages)
        )
        for one, other in pairwise(messages):
            if one["role"] == other["role"] == "user" and one != other:
                self._notes[_ASKED_BEFORE] += hash((session, one["content"].strip())) in self._asked

    def tell_if_asked_again(self, request: Request) -> None:
        """For a request that is part of no conversation."""
        is_whole_trace = request.trace and final_words(request.conversation.messages)
        if len(request.turns) == 1 and not is_whole_trace:  # whose own calls share its question
            self._notes[_ASKED_AGAIN] += self._asked[hash((request.session, request.question))] > 1

    def _without_own_prompts(self, messages: list[Message], session: str | None) -> list[int]:
        """Leave out what the application wrote in the user's role, and the drafts before that."""
        kept: list[int] = []
        for index, each in enumerate(messages):
            text = hash((session, each["content"].strip())) if each["role"] == "user" else None
            if text not in self._own_prompts or text in self._asked:
                kept.append(index)
                continue
            while kept and final_words([messages[kept[-1]]]):
                kept.pop()
        return kept

    def _end_of_examples(self, messages: list[Message], request: Request) -> int:
        """Examples are exchanges that no request has, and that come before many questions."""
        fewest = _SHARE_WITH_EXAMPLES * self._with_prompt[hash(request.prompt_start)]
        found = 0
        for end, start, asked, answer in _exchanges(messages):
            if self._is_logged(asked, answer, request.session):
                break
            if self._next_question.get(start, 0) is None and self._with_start[start] > fewest:
                found = end
        return found

    def _is_logged(self, asked: str, answer: str, session: str | None) -> bool:
        return hash((session, asked)) in self._logged or hash((session, answer)) in self._logged


def _alone_and_with(session: str, asked: str, answer: str) -> tuple[int, int]:
    words = bare_words(answer)
    text = words if len(words) >= DISTINCT_LENGTH else (asked, words)
    return hash(text), hash((session, text))


def _exchanges(messages: list[Message]) -> Iterator[tuple[int, int, str, str]]:
    """For each exchange that a question follows: its end, a hash of all up to it, and its texts."""
    start, asked, answer = 0, None, ""
    for index, each in enumerate(messages):
        if each["role"] == "assistant":
            answer = final_words([each])
        elif each["role"] == "user":
            if asked is not None and answer:
                start = hash((start, asked, answer))
                yield index, start, asked, answer
            asked, answer = each["content"].strip(), ""
