"""Calls that have no session and are about another conversation, as one for its title is."""

import re
from collections import Counter

from harness.logs.payloads import looks_structured
from harness.logs.requests.request import Request

_TITLES = "calls that only name another conversation were ignored"
_MAY_SERVE = (
    "conversations of one turn repeat another's question in a prompt of their own, and may be "
    "the application's calls"
)

_ASKS_FOR_A_TITLE = re.compile(
    r"""(?ix) \b(?: generat | creat | writ | giv | suggest | mak | summari[sz] | provid | return )
    [^.?!\n]{0,60} \btitle\b | \btitle: | \btitle\ (?:for|generator)\b
    | \b(?:name|title)\ (?:this|the)\ (?:chat|conversation|thread)\b"""
)
_THE_CHAT = re.compile(r"(?i)\b(?:this|the|our|above) (?:chat|conversation|thread)\b")
_WORD = re.compile(r"\\n|(\w+)")  # a prompt may quote a message as JSON
_LONGEST_TITLE = 120
_TELLING_WORDS = 3  # fewer may recur by chance
_COMPARED_WORDS = 12  # a prompt may quote only the start of a question


def asks_for_the_chats_title(request: Request) -> bool:
    """For a request that has a history: a user asks for titles too, but of other things."""
    return bool(_THE_CHAT.search(request.question)) and _is_for_a_title(request)


class Openings:
    """Is shown every request, and then knows which of them quote another's first question."""

    def __init__(self, notes: Counter[str]) -> None:
        self._notes = notes
        self._prompts: dict[int, int | None] = {}
        """By a hash of a question's first words, one of its system prompt, or None for several."""
        self._starts: set[int] = set()

    def add(self, request: Request) -> None:
        questions = (each for each in request.conversation.messages if each["role"] == "user")
        if (first := next(questions, None)) is None:
            return
        words, prompt = _words(first["content"][:500]), hash(request.voice)
        opening = hash(words[:_COMPARED_WORDS])
        self._starts.add(hash(words[:_TELLING_WORDS]))
        if self._prompts.setdefault(opening, prompt) != prompt:
            self._prompts[opening] = None

    def is_a_title_call(self, request: Request) -> bool:
        """For a request that is part of no conversation. The user is told of a doubtful one."""
        if len(request.turns) != 1 or not _has_short_answer(request):
            return False
        is_title = _is_for_a_title(request)
        if self._quotes_another(request, 1 if is_title else _TELLING_WORDS):
            self._notes[_TITLES if is_title else _MAY_SERVE] += 1
            return is_title
        return False

    def _quotes_another(self, request: Request, fewest_words: int) -> bool:
        words = _words(request.question)
        own = hash(words[:_COMPARED_WORDS])
        if len(words) >= fewest_words and self._prompts.get(own, 0) is None:
            return True  # the same words went to another system prompt
        quotes = (
            hash(words[start : start + length])
            for start in range(len(words))
            if fewest_words < _TELLING_WORDS
            or hash(words[start : start + _TELLING_WORDS]) in self._starts
            for length in range(fewest_words, min(_COMPARED_WORDS, len(words) - start) + 1)
        )
        return any(quote != own and quote in self._prompts for quote in quotes)


def _is_for_a_title(request: Request) -> bool:
    texts = request.system_prompt, request.question
    return _has_short_answer(request) and any(map(_ASKS_FOR_A_TITLE.search, texts))


def _has_short_answer(request: Request) -> bool:
    answer = request.turns[-1].answer
    return 0 < len(answer) <= _LONGEST_TITLE or looks_structured(answer)


def _words(text: str) -> tuple[str, ...]:
    return tuple(filter(None, _WORD.findall(text)))
