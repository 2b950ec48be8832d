"""Which of a session's model calls the user saw.

An agent also calls models to route, to check, to rewrite a query or to name the chat. The best
sign that a reply was shown is that a later request has it in its history.
"""

import re
from collections import Counter, defaultdict
from dataclasses import replace

from harness.core.conversation import LATENCY, MODEL_CALLS
from harness.logs.payloads import looks_structured
from harness.logs.requests.request import DISTINCT_LENGTH, Request
from harness.logs.requests.titles import asks_for_the_chats_title

BEHIND_THE_SCENES = "model calls behind the scenes are not turns"
_UNSURE = "traces do not say which of several replies the user saw, so the likeliest was taken"
_NO_PAUSE = "messages that follow a reply at once were taken for the application's own"
_NO_PAUSE_KEPT = "turns follow a reply at once, and may be the application's own calls"
_SEVERAL_TURNS = "traces were read as several turns, although no span says what the user asked"
_QUOTES = "turns quote another turn, and may be the application's calls, such as for a title"

_NEIGHBOURS = 4
_PAUSE = 2.0  # seconds: nobody reads a reply and answers it sooner
_REPLY_START = 60  # a prompt may quote only the start of a reply


def seen_by_the_user(requests: list[Request], notes: Counter[str]) -> list[Request]:
    """The requests, in their order, without those made behind the scenes."""
    if len(requests) == 1:
        return requests
    evidence = _Evidence(requests)
    hidden = _follow_ups(evidence, notes)
    """For each hidden request, a visible one that bears its cost."""
    by_trace: dict[object, list[Request]] = defaultdict(list)
    for each in evidence.asking:
        if each not in hidden:
            by_trace[each.trace or each].append(each)
    for together in by_trace.values():
        best = max(reversed(together), key=evidence.likelihood)
        others = [each for each in together if not evidence.belongs_beside(each, best)]
        hidden |= dict.fromkeys(others, best)
        notes[_UNSURE] += bool(others) and not any(evidence.likelihood(best)[:2])
        seen = [each for each in together if each not in hidden]
        notes[_SEVERAL_TURNS] += len(seen) > 1 and not all(each.is_stated for each in seen)
    left = [each for each in evidence.asking if each not in hidden]
    for index, each in enumerate(left):
        nearby = left[:1] + left[max(index - _NEIGHBOURS, 0) : index + _NEIGHBOURS + 1]
        if main := next((n for n in nearby if n not in hidden and evidence.serves(each, n)), None):
            hidden[each] = main
        elif not evidence.is_repeated(each):
            notes[_QUOTES] += any(_is_about(each, other) for other in nearby)
    for each in (each for each in requests if each in hidden):
        _move_cost(each, hidden)
    notes[BEHIND_THE_SCENES] += len(hidden)
    return [each for each in requests if each not in hidden]


def _follow_ups(evidence: "_Evidence", notes: Counter[str]) -> dict[Request, Request]:
    """The calls that add an instruction to a finished turn, such as to suggest next questions."""
    found: dict[Request, Request] = {}
    by_answer: dict[str, Request] = {}
    scripted: set[Request] = set()
    """Turns that came with no pause and that the chat went on from: a script plays this user."""
    for each in evidence.asking:
        before = by_answer.get(each.turns[-2].answer) if len(each.turns) > 1 else None
        if before and not each.is_stated:
            is_at_once = _follows_at_once(each, before)
            if evidence.is_continued(each) or before in scripted:
                if is_at_once:
                    scripted.add(each)
            elif evidence.is_instruction(each) or asks_for_the_chats_title(each):
                found[each] = before
            elif is_at_once and (each.trace == before.trace or evidence.is_passed_over(each)):
                found[each] = before
                notes[_NO_PAUSE] += 1
            elif is_at_once:
                notes[_NO_PAUSE_KEPT] += 1
        if each not in found and each.turns[-1].answer:
            by_answer[each.turns[-1].answer] = each
    return found


def _follows_at_once(request: Request, before: Request) -> bool:
    """Only a trace says when a reply ended."""
    start, end = request.conversation.started_at, before.conversation.ended_at
    return bool(request.trace and start and end and (start - end).total_seconds() < _PAUSE)


class _Evidence:
    """What the requests of one session, taken together, show about each of them."""

    def __init__(self, requests: list[Request]) -> None:
        self.asking = [each for each in requests if each.turns]
        self._repeated = {turn.answer for each in self.asking for turn in each.turns[:-1]} - {""}
        self._main_prompts = {each.prompt_start for each in self.asking if self.is_repeated(each)}
        histories = [each.turns[:-1] for each in self.asking]
        self._has_histories = any(histories)
        self._in_histories = {turn.questions[-1] for turns in histories for turn in turns}
        self._by_question: dict[str, list[Request]] = defaultdict(list)
        self._last_after: dict[str, Request] = {}
        """For each reply, the last request that comes straight after it."""
        for each in self.asking:
            self._by_question[each.question].append(each)
            if len(each.turns) > 1:
                self._last_after[each.turns[-2].answer] = each

    def is_continued(self, request: Request) -> bool:
        """Whether some history has its question."""
        return request.question in self._in_histories

    def is_passed_over(self, request: Request) -> bool:
        """Whether the chat goes on from the same reply with another question."""
        last = self._last_after[request.turns[-2].answer]
        return len(last.turns) == len(request.turns) and last.question != request.question

    def is_instruction(self, request: Request) -> bool:
        """Whether the same long text comes after several turns, and the chat never goes on."""
        if len(request.question) < DISTINCT_LENGTH or self.is_continued(request):
            return False
        alike = self._by_question[request.question]
        before = [each.turns[-2] for each in alike if len(each.turns) > 1]
        after_several = len({(turn.questions[-1], turn.answer) for turn in before}) > 1
        return after_several and not any(map(self.is_repeated, alike))

    def likelihood(self, request: Request) -> tuple[bool, bool, bool, bool, int]:
        """Checks, routes and titles are short or JSON, and use no tools."""
        turn = request.turns[-1]
        return (
            self.is_repeated(request),
            request.prompt_start in self._main_prompts,
            not looks_structured(turn.answer),
            any(each.get("tool_calls") for each, _ in turn.entries),
            len(turn.answer),
        )

    def belongs_beside(self, request: Request, best: Request) -> bool:
        """Whether it is the best of its trace, or another turn of a trace that holds several."""
        if request is best:
            return True
        if _is_same_turn(request, best):
            return False
        has_history = len(request.turns) > 1 or len(best.turns) > 1
        if request.prompt_start == best.prompt_start and (has_history or best.prompt_start):
            return True
        return self.is_repeated(request)

    def serves(self, request: Request, main: Request) -> bool:
        """Whether it is a call about another's turn: with its own prompt, it quotes the user."""
        if request is main or self.is_repeated(request):
            return False
        if request.prompt_start in self._main_prompts - {""}:
            return False
        if request.prompt_start == main.prompt_start:
            # Where no request has a history, this may be a turn whose prompt spells it out.
            return not main.prompt_start and self._has_histories and _is_about(request, main)
        if request.is_stated:
            return _is_about(request, main)
        if _is_same_turn(request, main):
            return self.likelihood(request) < self.likelihood(main)
        return len(request.turns) == 1 and _quotes(request.question, main.question)

    def is_repeated(self, request: Request) -> bool:
        return request.turns[-1].answer in self._repeated


def _quotes(text: str, quoted: str) -> bool:
    """A short text must stand as words of its own: `this` does not quote `hi`."""
    if not quoted or quoted not in text:
        return False
    as_words = rf"(?<![A-Za-z]){re.escape(quoted)}(?![A-Za-z])"
    return len(quoted) >= DISTINCT_LENGTH or bool(re.search(as_words, text))


def _is_about(request: Request, main: Request) -> bool:
    """Whether its one message quotes the other's question, in a way that a user would not."""
    asked, question = request.question, main.question
    if len(request.turns) > 1 or asked == question or not _quotes(asked, question):
        return False
    is_in_a_template = not (request.is_stated or asked.startswith(question)) and " " in question
    return is_in_a_template or _quotes(asked, main.turns[-1].answer[:_REPLY_START])


def _is_same_turn(one: Request, other: Request) -> bool:
    if one.question != other.question:
        return False
    return len(one.turns) == len(other.turns) or one.prompt_start != other.prompt_start


def _move_cost(request: Request, hidden: dict[Request, Request]) -> None:
    main = request
    while main in hidden:
        main = hidden[main]
    own, theirs = request.turns[-1].entries[-1].fields, main.turns[-1].entries[-1].fields
    calls = [*theirs.get(MODEL_CALLS, ()), *own.get(MODEL_CALLS, ())]
    if request.trace and request.trace == main.trace:  # the trace's feedback goes with its answer
        theirs.update({name: value for name, value in own.items() if name not in theirs})
        _extend_wait(main, request)
    if calls:
        theirs[MODEL_CALLS] = calls


def _extend_wait(main: Request, other: Request) -> None:
    """The user also waited for the calls behind the scenes of their turn."""
    both = main.conversation, other.conversation
    times = [time for each in both for time in (each.started_at, each.ended_at) if time]
    if times:
        main.conversation = replace(main.conversation, started_at=min(times), ended_at=max(times))
        main.turns[-1].entries[-1].fields[LATENCY] = (max(times) - min(times)).total_seconds()
