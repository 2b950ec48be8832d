"""Spans in any order, from any number of files, as a request for each turn."""

from collections.abc import Iterator
from datetime import UTC, datetime

from harness.core.conversation import LATENCY, MODEL_CALLS, ModelCall
from harness.core.errors import InputError
from harness.core.messages import message
from harness.files.jsonfiles import OnUnreadable
from harness.files.tables import Row
from harness.files.values import key
from harness.logs.account import Account
from harness.logs.columns import Columns
from harness.logs.grouping import Groups
from harness.logs.identifiers import id_in
from harness.logs.parts import Fields
from harness.logs.requests.request import Request
from harness.logs.shapes import assemble
from harness.logs.traces.span import Span
from harness.logs.traces.speech import SpeechReader
from harness.logs.traces.tree import SpanTree
from harness.logs.traces.turns import TracedTurn, TurnFinder

NO_SPEECH = "traces were ignored, as they hold no user's message"


class Traces:
    def __init__(self, columns: Columns, account: Account) -> None:
        self._spans: Groups[tuple[str, Span]] = Groups()
        self._speech = SpeechReader(columns, account.notes)
        self._columns, self._account = columns, account

    def add(self, place: str, span: Span) -> None:
        try:
            self._spans.add(span.trace, (place, span))
        except RecursionError:
            raise InputError(f"{place}: nested too deeply") from None

    def requests(self, on_unreadable: OnUnreadable) -> Iterator[Request]:
        for placed in self._spans.drain():
            place, tree = placed[0][0], SpanTree([span for _, span in placed])
            try:
                turns = TurnFinder(tree, self._speech, self._account.notes).turns()
                requests = [self._request(place, *each) for each in _with_fields(tree, turns)]
            except InputError as problem:
                on_unreadable(problem)
            except (ValueError, OverflowError) as error:  # such as a time that is out of range
                on_unreadable(InputError(f"{place}: {error}"))
            else:
                self._account.notes[NO_SPEECH] += not turns
                yield from requests

    def _request(self, place: str, turn: TracedTurn, of_reply: Fields, fields: Fields) -> Request:
        messages = [*turn.request, *turn.reply]
        row = Row(place, self._columns.cells(fields))
        columns = self._columns.of(row)
        self._account.used(columns, ("id", "user_id", "arm", "task", "trial", "completed"))
        session = id_in(row, columns["id"]) if columns.get("id", "id") != "id" else None
        if session:
            del row.cells["id"]
        return Request(
            assemble(row, columns, messages, {len(messages) - 1: of_reply}),
            session,
            is_partial=True,
            trace=fields["id"],
            is_stated=turn.is_stated,
            has_stated_history=turn.has_stated_history,
            own_prompts=turn.own_prompts,
            response_id=turn.links[0],
            previous_id=turn.links[1],
        )


def _with_fields(
    tree: SpanTree, turns: list[TracedTurn]
) -> Iterator[tuple[TracedTurn, Fields, Fields]]:
    """Each turn with the fields of its reply, and those of its conversation."""
    spans = list(tree.walk(tree.roots))
    in_a_turn = {span.id for turn in turns for span in turn.spans}
    around = [span for span in spans if span.id not in in_a_turn]
    last = next((turn.spans for turn in reversed(turns) if turn.spans), None)
    own: list[Span] = []
    for turn in turns:
        own = turn.spans or own  # another reply to the same message
        start = min((span.start for span in own if span.start), default=None)
        end = max((span.end for span in own if span.end), default=None)
        # Feedback on the trace as a whole is about the answer that it ends with.
        rated = own + around if own is last else own
        extras = {key(name): value for span in rated for name, value in span.feedback.items()}
        if turn.spans:
            extras[MODEL_CALLS] = _model_calls(tree, own)
        if start and end:
            extras[LATENCY] = round(end - start, 3)
        error = next((span.error for span in own if span.error and span.kind != "tool"), None)
        if error and (turn.reply or turn.request)[-1]["role"] != "assistant":
            turn.reply = [*turn.reply, message("assistant", "")]  # the user got nothing
            extras["error"] = error
        described = [span for span in around + own if span.kind != "tool"]
        fields = {
            "session_id": next(filter(None, (span.session for span in around + own + spans)), None),
            "id": spans[0].trace,
            "user_id": next(filter(None, (span.user for span in spans)), None),
            "model": turn.model,
            "started_at": start and datetime.fromtimestamp(start, UTC),
            "ended_at": end and datetime.fromtimestamp(end, UTC),
            "metadata": {k: v for span in reversed(described) for k, v in span.metadata.items()},
        }
        yield turn, extras, {name: value for name, value in fields.items() if value is not None}


def _model_calls(tree: SpanTree, spans: list[Span]) -> list[ModelCall]:
    """Each call's tokens once: a span that sums or repeats those under it does not count."""
    return [
        span.usage
        for span in spans
        if span.usage
        and span.kind == "model"
        and not any(each.usage for each in tree.walk(tree.children(span), ("tool",)))
    ]
