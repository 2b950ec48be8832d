"""Spans in any order, from any number of files, as a record for each turn."""

from array import array
from collections import Counter
from collections.abc import Iterator
from datetime import UTC, datetime
from typing import Any, NamedTuple

from harness.core.conversation import LATENCY, MODEL_CALLS, ModelCall
from harness.core.errors import InputError
from harness.core.messages import Message, message
from harness.files.jsonfiles import OnUnreadable
from harness.files.values import key
from harness.logs.columns import Columns
from harness.logs.grouping import Groups
from harness.logs.traces.histories import Histories
from harness.logs.traces.span import Span
from harness.logs.traces.speech import SpeechReader
from harness.logs.traces.tree import SpanTree
from harness.logs.traces.turns import TracedTurn, TurnFinder
from harness.store.spool import Spool

NO_SPEECH = "traces were ignored, as they hold no user's message"


class TracedRecord(NamedTuple):
    place: str
    fields: dict[str, Any]
    """Those of the conversation, under the usual names."""
    messages: list[Message]
    reply_fields: dict[str, Any]
    trace: str
    is_stated: bool


class Traces:
    def __init__(self, columns: Columns, notes: Counter[str]) -> None:
        self._spans: Groups[tuple[str, Span]] = Groups()
        self._speech = SpeechReader(columns, notes)
        self._notes = notes

    def add(self, place: str, span: Span) -> None:
        try:
            self._spans.add(span.trace, (place, span))
        except RecursionError:
            raise InputError(f"{place}: nested too deeply") from None

    def records(self, on_unreadable: OnUnreadable) -> Iterator[TracedRecord]:
        """The records wait on disk, as a history is understood only with all traces in view."""
        histories = Histories(self._notes)
        waiting: Spool[tuple[TracedRecord, bool]] = Spool()
        offsets = array("q")
        for turn, record in self._turns(on_unreadable):
            histories.add(turn, record.fields.get("session_id"))
            offsets.append(waiting.add((record, turn.has_stated_history)))
        for offset in offsets:
            record, has_stated_history = waiting[offset]
            session = record.fields.get("session_id")
            messages = histories.cleaned(record.messages, session, has_stated_history)
            yield record._replace(messages=messages)

    def _turns(self, on_unreadable: OnUnreadable) -> Iterator[tuple[TracedTurn, TracedRecord]]:
        for placed in self._spans.drain():
            place, tree = placed[0][0], SpanTree([span for _, span in placed])
            try:
                turns = TurnFinder(tree, self._speech, self._notes).turns()
                records = list(_records(place, tree, turns))
            except (ValueError, OverflowError) as error:  # such as a time that is out of range
                on_unreadable(InputError(f"{place}: {error}"))
                continue
            if not turns:
                self._notes[NO_SPEECH] += 1
            yield from zip(turns, records, strict=True)


def _records(place: str, tree: SpanTree, turns: list[TracedTurn]) -> Iterator[TracedRecord]:
    spans = list(tree.walk(tree.roots))
    in_a_turn = {span.id for turn in turns for span in turn.spans}
    around = [span for span in spans if span.id not in in_a_turn]
    own: list[Span] = []
    for turn in turns:
        own = turn.spans or own  # another reply to the same message
        start = min((span.start for span in own if span.start), default=None)
        end = max((span.end for span in own if span.end), default=None)
        # Feedback on the trace as a whole is about the answer that it ends with.
        rated = own + around if own is _last_spans(turns) else own
        extras = {key(name): value for span in rated for name, value in span.feedback.items()}
        if turn.spans:
            extras[MODEL_CALLS] = _model_calls(tree, own)
        if start and end:
            extras[LATENCY] = round(end - start, 3)
        messages = [*turn.request, *turn.reply]
        error = next((span.error for span in own if span.error and span.kind != "tool"), None)
        if error and messages[-1]["role"] != "assistant":  # the user got nothing: an empty turn
            messages.append(message("assistant", ""))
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
        fields = {name: value for name, value in fields.items() if value is not None}
        yield TracedRecord(place, fields, messages, extras, spans[0].trace, turn.is_stated)


def _last_spans(turns: list[TracedTurn]) -> list[Span]:
    return next((turn.spans for turn in reversed(turns) if turn.spans), [])


def _model_calls(tree: SpanTree, spans: list[Span]) -> list[ModelCall]:
    """Each call's tokens once: a span that sums or repeats those under it does not count."""
    return [
        span.usage
        for span in spans
        if span.usage
        and span.kind == "model"
        and not any(each.usage for each in tree.walk(tree.children(span), ("tool",)))
    ]
