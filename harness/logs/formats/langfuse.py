"""Langfuse: the attributes that its SDK sends, and its server's traces, observations and scores.

The server gives a trace with its observations, or a table of each, which a folder may hold.
"""

from collections.abc import Iterator
from typing import Any

from harness.files.tables import keyed
from harness.files.values import is_empty, number
from harness.logs.formats.attributes import Attributes, Meaning
from harness.logs.formats.base import LogFormat, Placed, Record
from harness.logs.parts import first_of
from harness.logs.payloads import decoded, name_of, object_in, unquoted
from harness.logs.traces.span import Span, custom_fields, kind_named, model_call_in, seconds

_OTHER_TYPES = ("span", "event", "chain", "retriever", "embedding")
_TYPES = {"generation", "tool", "agent", "guardrail", "evaluator", *_OTHER_TYPES}
_OF_A_TRACE = {"observations", "bookmarked", "htmlPath", "html_path"}
_METADATA = "langfuse.trace.metadata."


def langfuse_meaning(attributes: Attributes) -> Meaning:
    def first(*names: str) -> Any:
        return first_of(attributes, tuple(f"langfuse.{name}" for name in names))

    if not any(name.startswith("langfuse.") for name in attributes):
        return {}
    metadata = {
        name.removeprefix(_METADATA): unquoted(value)
        for name, value in attributes.items()
        if name.startswith(_METADATA)
    }
    metadata |= {name: first(name) for name in ("release", "version", "environment")}
    return {
        "kind": kind_named(first("observation.type")),
        "input": first("trace.input", "observation.input"),
        "output": first("trace.output", "observation.output"),
        "session": name_of(first("session.id")),
        "user": name_of(first("user.id")),
        "model": name_of(first("observation.model.name")),
        "usage": model_call_in(first("observation.usage_details")),
        "metadata": custom_fields(object_in(first("trace.metadata")) | metadata),
    }


class LangfuseExport(LogFormat):
    name = "Langfuse traces"

    def recognises(self, value: Record) -> bool:
        if "traceId" in value or "trace_id" in value:
            fields = keyed(value)
            return _is_observation(fields) or _is_score(fields)
        if isinstance(value.get("trace"), dict):
            return "observations" in value or "observations" in value["trace"]
        is_of_project = ("project_id" in value or "projectId" in value) and "release" in value
        is_trace = is_of_project or not _OF_A_TRACE.isdisjoint(value)
        return is_trace and value.keys() >= {"id", "timestamp", "input"}

    def read(self, place: str, value: Record, file_name: str | None) -> Iterator[Placed]:
        fields = keyed(value)
        if "trace_id" in fields:
            read = _from_observation if _is_observation(fields) else _from_score
            yield place, read(fields, str(fields["trace_id"]))
            return
        trace = keyed(fields.get("trace") or fields)
        yield place, (root := _from_trace(trace))
        for name, read in (("observations", _from_observation), ("scores", _from_score)):
            listed = decoded(fields.get(name) or trace.get(name))
            for each in listed if isinstance(listed, list) else ():
                if isinstance(each, dict):  # a list of traces has only their ids
                    yield place, read(keyed(each), root.trace)


def _is_observation(fields: Record) -> bool:
    return "start_time" in fields and str(fields.get("type")).lower() in _TYPES


def _is_score(fields: Record) -> bool:
    return fields.keys() >= {"name", "value", "data_type"}


def _from_trace(trace: Record) -> Span:
    own = object_in(trace.get("metadata"))
    own |= {name: trace[name] for name in ("release", "version", "environment") if trace.get(name)}
    return Span(
        trace=str(trace["id"]),
        id=f"trace {trace['id']}",
        start=seconds(trace.get("timestamp")),
        input=trace.get("input"),
        output=trace.get("output"),
        session=name_of(trace.get("session_id")),
        user=name_of(trace.get("user_id")),
        metadata=custom_fields(own),
    )


def _from_observation(fields: Record, trace: str) -> Span:
    attributes = object_in(object_in(fields.get("metadata")).get("attributes"))
    tool = first_of(attributes, ("gen_ai.tool.name", "ai.toolCall.name"))
    if attributes.get("openinference.span.kind") == "TOOL":
        tool = tool or attributes.get("tool.name")
    failed = fields.get("level") == "ERROR"
    return Span(
        trace=trace,
        id=str(fields["id"]),
        parent=name_of(fields.get("parent_observation_id")) or f"trace {trace}",
        name=str(tool or fields.get("name")),
        start=seconds(fields.get("start_time")),
        end=seconds(fields.get("end_time")),
        kind="tool" if tool else kind_named(fields["type"]) or "other",
        input=fields.get("input") or attributes.get("tool.parameters"),
        output=fields.get("output"),
        system=attributes.get("gen_ai.system_instructions"),
        session=name_of(fields.get("session_id")),
        user=name_of(fields.get("user_id")),
        model=name_of(first_of(fields, ("model", "provided_model_name"))),
        usage=model_call_in(fields.get("usage_details")) or model_call_in(fields.get("usage")),
        call_id=name_of(first_of(attributes, ("gen_ai.tool.call.id", "ai.toolCall.id"))),
        tool=name_of(attributes.get("tool.name")),
        error=str(fields.get("status_message") or "error") if failed else None,
    )


def _from_score(fields: Record, trace: str) -> Span:
    is_word = fields.get("data_type") == "CATEGORICAL" or is_empty(fields["value"])
    score = fields.get("string_value") if is_word else number(fields["value"])
    return Span(
        trace,
        "",
        parent=name_of(fields.get("observation_id")),
        start=seconds(fields.get("timestamp")),
        kind="event",
        feedback={str(fields["name"]): score},
    )
