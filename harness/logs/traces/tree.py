"""The spans of one trace, with who lies under whom."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from harness.logs.traces.span import Span


class SpanTree:
    def __init__(self, spans: list[Span]) -> None:
        # An export may list a span twice, once before it had ended.
        ordered = sorted(spans, key=lambda span: span.end or 0)
        by_id = {span.id: span for span in ordered if span.kind != "event"}
        self.spans = sorted(by_id.values(), key=lambda span: (span.start or 0, span.id))
        _move_under_tools(self.spans, by_id)
        self.roots = [span for span in self.spans if span.parent not in by_id]
        self._children: dict[str | None, list[Span]] = defaultdict(list)
        for span in self.spans:
            self._children[span.parent].append(span)
        events = [span for span in spans if span.kind == "event"]
        for event in sorted(events, key=lambda span: span.start or 0):
            if owner := by_id.get(event.parent or "") or next(iter(self.roots), None):
                _add_event(owner, event)

    def children(self, span: Span) -> list[Span]:
        return self._children.get(span.id, [])

    def above_model_calls(self, stop_at: tuple[str, ...]) -> set[str]:
        """The ids of the spans above a model's, with no kind in `stop_at` on the way."""
        found: set[str] = set()
        for span in reversed(list(self.walk(self.roots, stop_at))):
            if span.parent and (span.kind == "model" or span.id in found):
                found.add(span.parent)
        return found

    def walk(self, tops: list[Span], stop_at: tuple[str, ...] = ()) -> Iterator[Span]:
        """These spans and all under them, parents first, but none under a kind in `stop_at`."""
        waiting = tops[::-1]
        while waiting:
            yield (span := waiting.pop())
            if span.kind not in stop_at:
                waiting += self.children(span)[::-1]


def _move_under_tools(spans: list[Span], by_id: dict[str, Span]) -> None:
    """An agent that runs as a tool may be recorded beside that tool's span, and not under it."""
    running: Span | None = None
    """Of the tools that have started, the one that ends last."""
    for span in (each for each in spans if each.start and each.end):
        ends_sooner = running and (span.end or 0) < (running.end or 0)
        if span.kind == "tool" and not ends_sooner:
            running = span
        elif running and ends_sooner and span.kind in ("agent", "model"):
            parent = by_id.get(span.parent or "")
            is_beside = parent is None or (parent.start or 0) < (running.start or 0)
            if is_beside and (span.start or 0) > (running.start or 0):
                span.parent = running.id


def _add_event(span: Span, event: Span) -> None:
    span.input = _extended(span.input, event.input)
    span.output = _extended(span.output, event.output)
    span.system = span.system or event.system
    span.feedback |= event.feedback


def _extended(messages: Any, more: Any) -> Any:
    """Events give a call's messages one at a time, or all at once."""
    if isinstance(messages, list) and isinstance(more, list):
        return messages + more
    return messages or more
