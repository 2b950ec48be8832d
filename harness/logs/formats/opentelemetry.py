"""OpenTelemetry spans: as OTLP's JSON, and a span a record, as SDKs and Phoenix write them."""

from collections.abc import Iterable, Iterator
from typing import Any

from harness.files.tables import keyed
from harness.logs.formats.attributes import Attributes
from harness.logs.formats.base import LogFormat, Placed, Record, holds_conversation
from harness.logs.formats.langfuse import langfuse_meaning
from harness.logs.formats.mlflow import mlflow_meaning
from harness.logs.formats.openinference import as_sent, openinference_meaning
from harness.logs.formats.otel_genai import event_of, genai_meaning
from harness.logs.parts import first_of
from harness.logs.payloads import name_of, object_in, value_at
from harness.logs.traces.span import Span, custom_fields, seconds

_CONVENTIONS = (genai_meaning, mlflow_meaning, openinference_meaning, langfuse_meaning)
"""Where a span follows several, the later wins."""
_FAILED = (2, "STATUS_CODE_ERROR", "ERROR", "error")
_RESOURCES = ("resourceSpans", "resource_spans", "batches")  # the last is Grafana Tempo's
_PARENTS = ("parent_id", "parent_span_id", "parentSpanId")
_SCOPES = ("scopeSpans", "scope_spans", "instrumentationLibrarySpans")


class Otlp(LogFormat):
    name = "OpenTelemetry traces"

    def recognises(self, value: Record) -> bool:
        if "batches" in value:
            return isinstance(value_at(value, "batches", 0, "resource"), dict)
        return "resourceSpans" in value or "resource_spans" in value or "resourceLogs" in value

    def read(self, place: str, value: Record, file_name: str | None) -> Iterator[Placed]:
        for resource in first_of(value, _RESOURCES) or ():
            shared = _attributes(value_at(resource, "resource", "attributes"))
            for scope in first_of(resource, _SCOPES) or ():
                for logged in scope.get("spans") or ():
                    yield from ((place, span) for span in _from_otlp(logged, shared))
        for resource in value.get("resourceLogs") or ():
            for scope in resource.get("scopeLogs") or ():
                records = scope.get("logRecords") or ()
                yield from ((place, event) for event in map(_from_log, records) if event)


class SpanLines(LogFormat):
    name = "OpenTelemetry traces"

    def recognises(self, value: Record) -> bool:
        if "attributes" in value and ("spanId" in value or "span_id" in value):
            return not holds_conversation(value)
        return "context.span_id" in value or value_at(value, "context", "span_id") is not None

    def read(self, place: str, value: Record, file_name: str | None) -> Iterator[Placed]:
        is_otlp = "startTimeUnixNano" in value or "start_time_unix_nano" in value
        return ((place, span) for span in (_from_otlp(value, {}) if is_otlp else _from_sdk(value)))


def _from_otlp(logged: Record, shared: Attributes) -> Iterator[Span]:
    fields = keyed(logged)
    start, end = fields.get("start_time_unix_nano"), fields.get("end_time_unix_nano")
    span = Span(
        trace=_id(fields.get("trace_id")),
        id=_id(fields.get("span_id")),
        parent=name_of(fields.get("parent_span_id")),
        name=str(logged.get("name")),
        start=int(start) / 1e9 if start else None,
        end=int(end) / 1e9 if end else None,
        error=_error_in(logged.get("status")),
    )
    events = [
        (each.get("name"), _attributes(each.get("attributes")))
        for each in logged.get("events") or ()
    ]
    return described(span, shared | _attributes(logged.get("attributes")), events)


def _from_sdk(logged: Record) -> Iterator[Span]:
    """`span.to_json()`, Phoenix's API, or a row of its data frame, whose columns have dots."""
    columns = {k.removeprefix("attributes."): v for k, v in logged.items() if "attributes." in k}
    attributes = as_sent(columns | object_in(logged.get("attributes")))
    if kind := logged.get("span_kind"):
        attributes.setdefault("openinference.span.kind", kind)
    ids = logged | object_in(logged.get("context"))
    span = Span(
        trace=_id(first_of(ids, ("trace_id", "traceId", "context.trace_id"))),
        id=_id(first_of(ids, ("span_id", "spanId", "context.span_id"))),
        parent=name_of(first_of(logged, _PARENTS) or value_at(logged, "parent", "span_id")),
        name=str(logged.get("name")),
        start=seconds(logged.get("start_time")),
        end=seconds(logged.get("end_time")),
        error=_error_in(logged.get("status") or logged),
    )
    shared = object_in(value_at(logged, "resource", "attributes"))
    listed = logged["events"] if isinstance(logged.get("events"), list) else []
    events = [(each.get("name"), object_in(each.get("attributes"))) for each in listed]
    return described(span, shared | attributes, events)


def described(
    span: Span, attributes: Attributes, events: Iterable[tuple[Any, Attributes]]
) -> Iterator[Span]:
    """The span with what its attributes mean under each convention, and then its events."""
    for convention in _CONVENTIONS:
        for field, value in convention(attributes).items():
            if value:
                setattr(span, field, value)
    span.metadata = custom_fields(attributes) | span.metadata
    yield span
    for name, fields in events:
        if event := event_of(span.trace, span.id, str(name), fields):
            yield event


def _from_log(logged: Record) -> Span | None:
    fields = _attributes(logged.get("attributes")) | object_in(_value(logged.get("body") or {}))
    name = str(logged.get("eventName") or fields.get("event.name"))
    if not logged.get("traceId"):
        return None
    if event := event_of(logged["traceId"], logged.get("spanId", ""), name, fields):
        time = logged.get("timeUnixNano") or logged.get("observedTimeUnixNano")
        event.start = int(time or 0) / 1e9
    return event


def _id(value: Any) -> str:
    if (name := name_of(value)) is None:
        raise ValueError("a span lacks its own id or its trace's")
    return name


def _error_in(status: Any) -> str | None:
    if not isinstance(status, dict) or first_of(status, ("code", "status_code")) not in _FAILED:
        return None
    return str(first_of(status, ("message", "description", "status_message")) or "error")


def _attributes(pairs: Any) -> Attributes:
    if isinstance(pairs, dict):
        return pairs
    return {pair["key"]: _value(pair.get("value") or {}) for pair in pairs or ()}


def _value(typed: Record) -> Any:
    """The plain value of OTLP's `AnyValue`."""
    for kind, value in typed.items():
        if kind in ("arrayValue", "array_value"):
            return [_value(each) for each in value.get("values", ())]
        if kind in ("kvlistValue", "kvlist_value"):
            return _attributes(value.get("values"))
        return int(value) if kind in ("intValue", "int_value") else value
    return None
