"""Which of a session's model calls the user saw.

An agent also calls models to route, to check, to rewrite a query or to name the chat. The best
sign that a reply was shown is that a later request has it in its history.
"""

from collections import Counter, defaultdict
from dataclasses import replace

from harness.core.conversation import LATENCY, MODEL_CALLS
from harness.logs.payloads import looks_structured
from harness.logs.requests.request import Request

BEHIND_THE_SCENES = "model calls behind the scenes are not turns"
_UNSURE = "traces do not say which of several replies the user saw, so the likeliest was taken"

_NEIGHBOURS = 4
_PROMPT_START = 40  # later in a system prompt come the date and the user's details


def seen_by_the_user(requests: list[Request], notes: Counter[str]) -> list[Request]:
    """The requests, in their order, without those made behind the scenes."""
    if len(requests) == 1:
        return requests
    signs = _Signs(requests)
    by_trace: dict[object, list[Request]] = defaultdict(list)
    for each in signs.asking:
        by_trace[each.trace or id(each)].append(each)
    hidden: dict[int, Request] = {}
    """For each hidden request, a visible one that bears its cost."""
    for together in by_trace.values():
        best = max(reversed(together), key=signs.likelihood)
        others = [each for each in together if not signs.belongs_beside(each, best)]
        hidden |= {id(each): best for each in others}
        notes[_UNSURE] += bool(others) and not any(signs.likelihood(best)[:2])
    left = [each for each in signs.asking if id(each) not in hidden]
    for index, each in enumerate(left):
        nearby = left[:1] + left[max(index - _NEIGHBOURS, 0) : index + _NEIGHBOURS + 1]
        if main := next((n for n in nearby if id(n) not in hidden and signs.serves(each, n)), None):
            hidden[id(each)] = main
    for each in (each for each in requests if id(each) in hidden):
        _move_cost(each, hidden)
    notes[BEHIND_THE_SCENES] += len(hidden)
    return [each for each in requests if id(each) not in hidden]


class _Signs:
    def __init__(self, requests: list[Request]) -> None:
        self.asking = [each for each in requests if each.turns]
        self._repeated = {turn.answer for each in self.asking for turn in each.turns[:-1]} - {""}
        self._main_prompts = {_prompt(each) for each in self.asking if self._is_repeated(each)}

    def likelihood(self, request: Request) -> tuple[bool, bool, bool, bool, int]:
        """Checks, routes and titles are short or JSON, and use no tools."""
        turn = request.turns[-1]
        return (
            self._is_repeated(request),
            _prompt(request) in self._main_prompts,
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
        is_same_voice = _prompt(request) == _prompt(best) and (has_history or bool(_prompt(best)))
        return is_same_voice or self._is_repeated(request)

    def serves(self, request: Request, main: Request) -> bool:
        """Whether it is a call about another's turn: with its own prompt, it quotes the user."""
        if request is main or request.is_stated or self._is_repeated(request):
            return False
        asked, quoted = request.turns[-1].questions[-1], main.turns[-1].questions[-1]
        if _prompt(request) == _prompt(main) or _prompt(request) in self._main_prompts - {""}:
            return False
        if _is_same_turn(request, main):
            return self.likelihood(request) < self.likelihood(main)
        return len(request.turns) == 1 and bool(quoted) and quoted in asked

    def _is_repeated(self, request: Request) -> bool:
        return request.turns[-1].answer in self._repeated


def _prompt(request: Request) -> str:
    first = request.conversation.messages[0]
    return first["content"][:_PROMPT_START] if first["role"] == "system" else ""


def _is_same_turn(one: Request, other: Request) -> bool:
    if one.turns[-1].questions[-1] != other.turns[-1].questions[-1]:
        return False
    return len(one.turns) == len(other.turns) or _prompt(one) != _prompt(other)


def _move_cost(request: Request, hidden: dict[int, Request]) -> None:
    main = request
    while id(main) in hidden:
        main = hidden[id(main)]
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
