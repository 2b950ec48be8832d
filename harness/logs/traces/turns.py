"""The turns in one trace.

An agent's span, or one that holds what the application was asked, is one turn, whatever happens
under it. Model calls under no such span are grouped by the user's message that they answer. Where
the trace does not say which of several replies the user saw, each is given, and
`requests.visibility` chooses with the whole session in view.
"""

from collections import Counter
from dataclasses import dataclass, field
from itertools import groupby

from harness.core.messages import Message, message, tool_calls_in
from harness.logs.requests.request import final_words
from harness.logs.requests.visibility import BEHIND_THE_SCENES
from harness.logs.traces.answers import Answer, answer_of
from harness.logs.traces.calls import (
    UNSEEN,
    Call,
    calls_under,
    index_of,
    links_of,
    tool_steps,
    without_own_prompting,
)
from harness.logs.traces.span import Span
from harness.logs.traces.speech import SpeechReader, unnamed_texts
from harness.logs.traces.tool_spans import tools_among, unplaced_tools, with_tool_spans
from harness.logs.traces.tree import SpanTree

_REACT_RESULT = "Observation:"
"""How a ReAct agent starts a tool's result, which it sends in the user's role."""
_OWN_PROMPTS = "messages that the application wrote in the user's role are not turns"
_UNPLACED = "turns have spans about the tool `{}` that could not be placed"
_UNNAMED = (
    "spans do not say which of their arguments the user wrote, so a model's prompt was taken (name "
    "it, as with --column user=input.args.1)"
)


@dataclass(slots=True)
class TracedTurn:
    request: list[Message]
    reply: list[Message]
    model: str | None
    links: tuple[str | None, str | None]
    """The ids of its response and of the one that it continues."""
    is_stated: bool = False
    has_stated_history: bool = False
    own_prompts: frozenset[str] = frozenset()
    """These three are as a `Request` has them."""
    spans: list[Span] = field(default_factory=list)
    """The spans of its work. Of several replies to one message, only the first has them."""


class TurnFinder:
    def __init__(self, tree: SpanTree, speech: SpeechReader, notes: Counter[str]) -> None:
        self._tree, self._speech, self._notes = tree, speech, notes

    def turns(self) -> list[TracedTurn]:
        tree = self._tree
        above_calls = tree.above_model_calls(stop_at=UNSEEN)
        # A table of traces records no model call, and only what went in and came out.
        candidates = above_calls or {root.id for root in tree.roots if root.kind != "model"}
        turns: list[TracedTurn] = []
        loose: list[Span] = []
        waiting = tree.roots[::-1]
        while waiting:
            span = waiting.pop()
            if span.id not in candidates or span.kind in UNSEEN:
                loose.append(span)
            elif (question := self._question(span)) or span.kind == "agent":
                turns += self._one_turn([span], question, span)
            elif span.kind == "model":
                loose.append(span)
            else:
                waiting += tree.children(span)[::-1]
                if not above_calls:
                    candidates |= {child.id for child in tree.children(span)}
        return turns + self._loose_turns(loose)

    def _question(self, span: Span) -> list[Message]:
        question = self._speech.question(span) or self._question_among_arguments(span)
        # A model's span around others stands for the application only if it has plain speech.
        is_a_call = span.kind == "model" and (len(question) > 1 or not self._speech.output(span))
        return [] if is_a_call else question

    def _question_among_arguments(self, span: Span) -> list[Message]:
        """Of several texts that a function was given with no names, the one that a model got."""
        if len(texts := unnamed_texts(span.input)) < 2 or span.kind == "model":
            return []
        calls = calls_under(self._tree, [span], self._speech)
        sent = {text for text in texts if any(text in _asking(call)[1] for call in calls)}
        # A single word beside a sentence may be an id, with the question sent in other words.
        if len(sent) != 1 or (" " not in min(sent) and " " in "".join(texts)):
            self._notes[_UNNAMED] += bool(calls)
            return []
        self._notes[f"questions were taken from `input.args.{texts[min(sent)]}`"] += 1
        return [message("user", min(sent))]

    def _one_turn(
        self, tops: list[Span], question: list[Message], root: Span | None
    ) -> list[TracedTurn]:
        """`root` is the application's own span, if there is one."""
        logged = calls_under(self._tree, tops, self._speech)
        calls = without_own_prompting(logged)
        state, answer, is_stated = (
            answer_of(root, question, calls, self._speech, self._notes)
            if root
            else Answer([], [], is_stated=False)
        )
        finals = _final_calls(calls)
        if answer or (logged and logged[-1].request != calls[-1].request):
            self._notes[BEHIND_THE_SCENES] += max(len(finals) - 1, 0)
            finals = _writer_of(final_words(answer), finals)
        has_stated_history = bool(_history(question) or _history_before(question, state))
        if root and not state and self._only_wraps(root, question, answer, logged):
            is_stated = has_stated_history = False
        own_prompts = _own_prompts(question, [state, *(call.request for call in logged)])
        self._notes[_OWN_PROMPTS] += len(own_prompts)
        turns = []
        for call in finals or [Call(tops[0], [], [])]:
            if asking := question or call.request or state:
                request, steps = _as_the_user_asked(asking, state, call)
                reply = _with_answer(steps, answer)
                model = call.span.model or next((each.span.model for each in calls), None)
                links = links_of(calls, call)
                turns.append(
                    TracedTurn(request, reply, model, links, is_stated, has_stated_history)
                )
        if turns:
            turns[0].spans, turns[0].own_prompts = list(self._tree.walk(tops)), own_prompts
            self._add_tools(turns, tops, calls)
        return turns

    def _only_wraps(
        self, root: Span, question: list[Message], answer: list[Message], calls: list[Call]
    ) -> bool:
        """Whether it only repeats one call's messages, and so does not say who saw them."""
        is_same = [(call.request, call.reply) for call in calls] == [(question, answer)]
        return is_same and self._speech.has_messages(root)

    def _loose_turns(self, tops: list[Span]) -> list[TracedTurn]:
        calls = calls_under(self._tree, tops, self._speech)
        # Where the server keeps the history, a call may bring nothing but a tool's result.
        calls = [call for call in calls if call.request or links_of([call], call)[1]]
        if any(_asking(call)[1].startswith(_REACT_RESULT) for call in calls[1:]):
            return self._one_turn(tops, [], None)
        runs = [list(run) for _, run in groupby(calls, _asking)]
        first_calls = {run[0].span.id: number for number, run in enumerate(runs)}
        spans_by_run: list[list[Span]] = [[] for _ in runs]
        number = 0
        for span in self._tree.walk(sorted(tops, key=lambda top: top.start or 0)) if runs else ():
            number = first_calls.get(span.id, number)
            spans_by_run[number].append(span)
        top_ids = {top.id for top in tops}
        turns = []
        for run, spans in zip(runs, spans_by_run, strict=True):
            found = [
                TracedTurn(call.request, call.reply, call.span.model, links_of(run, call))
                for call in _final_calls(run)
            ]
            found[0].spans = spans
            self._add_tools(found, [span for span in spans if span.id in top_ids], run)
            turns += found
        return turns

    def _add_tools(self, turns: list[TracedTurn], tops: list[Span], calls: list[Call]) -> None:
        """Complete the replies to one message from the spans of tools."""
        spans = list(self._tree.walk(tops, UNSEEN))
        for turn in turns:
            turn.reply = with_tool_spans(turn.reply, tools_among(spans, calls), self._speech)
        for name in unplaced_tools([each for turn in turns for each in turn.reply], spans, calls):
            self._notes[_UNPLACED.format(name[:40])] += 1


def _asking(call: Call) -> tuple[int, str]:
    """The number of the user's messages, and the last."""
    questions = [each["content"] for each in call.request if each["role"] == "user"]
    return len(questions), "".join(questions[-1:])


def _final_calls(calls: list[Call]) -> list[Call]:
    """The calls that may have written a turn's answer: none that asks for a tool, or failed."""
    return [call for call in calls if final_words(call.reply)] or calls[-1:]


def _writer_of(answer: str, finals: list[Call]) -> list[Call]:
    """The call that wrote most of the answer, or else the last."""
    writers = [call for call in reversed(finals) if final_words(call.reply) in answer]
    return [max(writers, key=lambda call: len(final_words(call.reply)))] if writers else finals[-1:]


def _as_the_user_asked(
    question: list[Message], state: list[Message], call: Call
) -> tuple[list[Message], list[Message]]:
    """The request with the user's own words in place of a template, and the steps after it."""
    asked = question[-1]["content"]
    at = index_of(asked, call.request)
    steps = call.reply if at is None else tool_steps(call.request[at:]) + call.reply
    given, in_state = _history(question), _history_before(question, state)
    history = given or in_state or _history(call.request[: at or 0])
    starts = (*question[:1], *state[:1], *call.request[:1])
    system = [each for each in starts if each["role"] == "system"][:1]
    speech = [each for each in question if each["role"] != "system"]
    asking = [each for each in speech[len(given) :] if each["role"] == "user"]
    return [*system, *history, *asking], steps


def _own_prompts(question: list[Message], transcripts: list[list[Message]]) -> frozenset[str]:
    """What follows the user's question in the user's role: the application wrote it."""
    found: set[str] = set()
    for messages in transcripts if question else ():
        if (at := index_of(question[-1]["content"], messages)) is not None:
            found |= {m["content"].strip() for m in messages[at + 1 :] if m["role"] == "user"}
    return frozenset(found)


def _history(request: list[Message]) -> list[Message]:
    """The turns before the one that a request asks for."""
    end = max((n for n, each in enumerate(request, 1) if each["role"] == "assistant"), default=0)
    return [each for each in request[:end] if each["role"] != "system"]


def _history_before(question: list[Message], state: list[Message]) -> list[Message]:
    at = index_of(question[-1]["content"], state) if question else len(state)
    return _history(state[: at or 0])


def _with_answer(steps: list[Message], answer: list[Message]) -> list[Message]:
    """The reply as the application gave it: of the model's words, only those before a tool call."""
    if not answer or len(answer) > 1 or tool_calls_in(answer):
        return answer or steps
    kept = [each for n, each in enumerate(steps) if tool_steps(steps[n : n + 2])]
    return kept + answer
