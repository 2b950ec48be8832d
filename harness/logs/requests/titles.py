"""Calls that have no session and are about another conversation, as one for its title is."""

import re
from collections import Counter

from harness.logs.payloads import looks_structured
from harness.logs.requests.request import Request

_TITLES = "calls that only name another conversation were ignored"
_MAY_SERVE = (
    "conversations of one turn ask for a title or quote another's question, and may be the "
    "application's calls"
)

_ASKS_FOR_A_TITLE = re.compile(
    r"""(?ix) \b(?: generat | creat | writ | giv | suggest | mak | summari[sz] | provid | return )
    [^.?!\n]{0,60} \btitle\b | \btitle: | \btitle\ (?:for|generator)\b
    | \b(?:name|title)\ (?:this|the)\ (?:chat|conversation|thread)\b"""
)
_THE_CHAT = re.compile(r"(?i)\b(?:this|the|our|above) (?:chat|conversation|thread)\b")
_BREAK = re.compile(r"""[\n.:?!"<>`]|\\n""")  # a prompt may quote a message as JSON
_LONGEST_TITLE = 120
_DISTINCT_WORDS = 3  # fewer may recur by chance, unless at the same time
_COMPARED_WORDS = 12  # a prompt may quote only the start of a question
_OPENING_LENGTH = 200


def asks_for_the_chats_title(request: Request) -> bool:
    """For a request that has a history: a user asks for titles too, but of other things."""
    is_about_the_chat = _has_short_answer(request) and bool(_THE_CHAT.search(request.question))
    return is_about_the_chat and _asks_for_a_title(request.question)


class Openings:
    """Is shown every request, and then knows which of them quote another's first question."""

    def __init__(self, notes: Counter[str]) -> None:
        self._notes = notes
        self._prompts: dict[int, int | None] = {}
        """By a hash of a question's longest phrase, one of its prompt, or None for several."""
        self._recent: set[int] = set()
        """Hashes of the short phrases, each with the minute in which it was asked."""

    def add(self, request: Request) -> None:
        questions = (m["content"] for m in request.conversation.messages if m["role"] == "user")
        opening = next(questions, "")[:_OPENING_LENGTH]
        phrase = max(_phrases(opening), key=len, default=())
        if not phrase or _asks_for_a_title(request.system_prompt, opening):
            return
        prompt = hash(request.prompt_start)
        if self._prompts.setdefault(hash(phrase), prompt) != prompt:
            self._prompts[hash(phrase)] = None
        if len(phrase) < _DISTINCT_WORDS and (minute := _minute_of(request)):
            self._recent.add(hash((phrase, minute)))

    def is_a_title_call(self, request: Request) -> bool:
        """For a request that is part of no conversation. The user is told of a doubtful one."""
        if len(request.turns) != 1 or not _has_short_answer(request):
            return False
        asks = _asks_for_a_title(request.system_prompt, request.question)
        quotes = any(self._is_anothers(phrase, request) for phrase in _phrases(request.question))
        self._notes[_TITLES if asks and quotes else _MAY_SERVE] += asks or quotes
        return asks and quotes

    def _is_anothers(self, phrase: tuple[str, ...], request: Request) -> bool:
        if hash(phrase) not in self._prompts:
            return False
        opening = request.question[:_OPENING_LENGTH]
        is_own = phrase == max(_phrases(opening), key=len, default=())
        if is_own and not _asks_for_a_title(request.system_prompt, opening):
            return len(phrase) >= _DISTINCT_WORDS and self._prompts[hash(phrase)] is None
        minute = _minute_of(request)
        is_recent = any(hash((phrase, each)) in self._recent for each in (minute - 1, minute))
        return is_recent or len(phrase) >= _DISTINCT_WORDS


def _asks_for_a_title(*texts: str) -> bool:
    # The pattern is slow, and nearly all texts have neither word.
    likely = (text for text in map(str.lower, texts) if "title" in text or "name th" in text)
    return any(map(_ASKS_FOR_A_TITLE.search, likely))


def _has_short_answer(request: Request) -> bool:
    answer = request.turns[-1].answer
    return 0 < len(answer) <= _LONGEST_TITLE or looks_structured(answer)


def _phrases(text: str) -> list[tuple[str, ...]]:
    """The first words after each mark with which a template may set off a quotation."""
    return [tuple(piece.split()[:_COMPARED_WORDS]) for piece in _BREAK.split(text) if piece.strip()]


def _minute_of(request: Request) -> int:
    start = request.conversation.started_at
    return int(start.timestamp() // 60) if start else 0
