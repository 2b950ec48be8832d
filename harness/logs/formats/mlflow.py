"""MLflow's traces, as `Trace.to_json()` and `search_traces` give them, and its attributes."""

from collections.abc import Iterator

from harness.logs.formats.attributes import Attributes, Meaning
from harness.logs.formats.base import LogFormat, Placed, Record
from harness.logs.parts import first_of
from harness.logs.payloads import decoded, name_of, object_in, unquoted, value_at
from harness.logs.traces.span import (
    Span,
    custom_fields,
    kind_named,
    model_call_in,
    seconds,
    session_in,
)


def mlflow_meaning(attributes: Attributes) -> Meaning:
    """MLflow writes every attribute as JSON."""
    if "mlflow.spanType" not in attributes and "mlflow.spanInputs" not in attributes:
        return {}
    return {
        "kind": kind_named(unquoted(attributes.get("mlflow.spanType"))),
        "input": attributes.get("mlflow.spanInputs"),
        "output": attributes.get("mlflow.spanOutputs"),
        "session": name_of(unquoted(attributes.get("session.id")))
        or session_in(object_in(attributes.get("metadata"))),
        "model": name_of(unquoted(attributes.get("mlflow.llm.model"))),
        "usage": model_call_in(attributes.get("mlflow.chat.tokenUsage")),
        "call_id": name_of(unquoted(attributes.get("tool_call_id"))),
    }


class MlflowTrace(LogFormat):
    name = "MLflow traces"

    def recognises(self, value: Record) -> bool:
        if "info" in value:
            return isinstance(value_at(value, "data", "spans"), list)
        return "trace_metadata" in value and "spans" in value

    def read(self, place: str, value: Record, file_name: str | None) -> Iterator[Placed]:
        info = value.get("info", value)
        trace = str(first_of(info, ("trace_id", "request_id")))
        metadata = object_in(first_of(info, ("trace_metadata", "request_metadata")))
        for logged in decoded(value.get("data", value)["spans"]):
            span = _span_of(logged, trace)
            span.session = name_of(metadata.get("mlflow.trace.session")) or span.session
            span.user = name_of(metadata.get("mlflow.trace.user"))
            span.metadata = custom_fields(metadata | object_in(info.get("tags")))
            yield place, span
        for each in decoded(info.get("assessments")) or ():
            if each.get("valid", True) and "feedback" in each:  # others are expectations
                name = str(first_of(each, ("assessment_name", "name")))
                feedback = {name: value_at(each, "feedback", "value")}
                yield place, Span(trace, "", kind="event", feedback=feedback)


def _span_of(logged: Record, trace: str) -> Span:
    """A span of MLflow 3, or of MLflow 2 with its other names."""

    failed = "ERROR" in str(value_at(logged, "status", "code") or logged.get("status_code"))
    cause = value_at(logged, "status", "message") or logged.get("status_message") or "error"
    meaning = mlflow_meaning(object_in(logged.get("attributes")))
    return Span(
        trace=trace,
        id=str(logged.get("span_id") or logged["context"]["span_id"]),
        parent=name_of(first_of(logged, ("parent_span_id", "parent_id"))),
        name=str(logged.get("name")),
        start=seconds(first_of(logged, ("start_time_unix_nano", "start_time"))),
        end=seconds(first_of(logged, ("end_time_unix_nano", "end_time"))),
        error=str(cause) if failed else None,
        **{field: value for field, value in meaning.items() if value},
    )
