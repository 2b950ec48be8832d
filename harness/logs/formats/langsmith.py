"""LangSmith's runs, flat or with their children, and its feedback."""

from collections.abc import Iterator

from harness.core.conversation import ModelCall
from harness.logs.formats.base import LogFormat, Placed, Record
from harness.logs.payloads import name_of, object_in, value_at
from harness.logs.traces.span import (
    Span,
    custom_fields,
    kind_named,
    model_call,
    model_call_in,
    seconds,
    session_in,
)


class LangSmithRuns(LogFormat):
    name = "LangSmith runs"

    def recognises(self, value: Record) -> bool:
        if "post" in value:  # a batch as the SDK sends it
            return value_at(value, "post", 0, "run_type") is not None
        if "run_type" in value:
            return "id" in value and ("inputs" in value or "dotted_order" in value)
        return "run_id" in value and value.keys() >= {"key", "score", "feedback_source"}

    def read(self, place: str, value: Record, file_name: str | None) -> Iterator[Placed]:
        if "post" not in value and "run_type" not in value:
            yield place, _feedback_of(value)
            return
        waiting: list[tuple[Record, Span | None]] = [(run, None) for run in _runs_in(value)]
        while waiting:
            run, parent = waiting.pop()
            yield place, (span := _span_of(run, parent))
            if isinstance(children := run.get("child_runs"), list):
                waiting += [(child, span) for child in children]


def _runs_in(value: Record) -> list[Record]:
    """A run, or those of a batch, in which a patch gives the end of a run that was posted."""
    patches = {
        patch["id"]: {name: field for name, field in patch.items() if field is not None}
        for patch in value.get("patch") or ()
    }
    return [run | patches.get(run["id"], {}) for run in value.get("post", [value])]


def _feedback_of(logged: Record) -> Span:
    score = logged.get("value") if logged["score"] is None else logged["score"]
    run = str(logged["run_id"])
    trace = str(logged.get("trace_id") or run)  # a root's id is its trace's
    return Span(trace, "", parent=run, kind="event", feedback={str(logged["key"]): score})


def _span_of(run: Record, parent: Span | None) -> Span:
    extra = object_in(run.get("extra"))
    metadata = object_in(extra.get("metadata") or run.get("metadata"))
    kind = kind_named(run["run_type"]) or "other"
    # The first step of `dotted_order` is the root's start, a Z and its id.
    root = str(run.get("dotted_order") or "").partition(".")[0].partition("Z")[2]
    return Span(
        trace=parent.trace if parent else str(run.get("trace_id") or root or run["id"]),
        id=str(run["id"]),
        parent=parent.id if parent else name_of(run.get("parent_run_id")),
        name=str(run.get("name")),
        start=seconds(run.get("start_time")),
        end=seconds(run.get("end_time")),
        kind=kind,
        input=run.get("inputs"),
        output=run.get("outputs"),
        session=session_in(metadata),  # a run's own `session_id` is its project's
        user=name_of(metadata.get("user_id")),
        model=name_of(metadata.get("ls_model_name")),
        usage=_usage(run) if kind == "model" else None,
        call_id=name_of(extra.get("tool_call_id")),
        error=name_of(run.get("error")),
        feedback={
            name: value_at(stats, "avg")
            for name, stats in object_in(run.get("feedback_stats")).items()
        },
        metadata=custom_fields(metadata),
    )


def _usage(run: Record) -> ModelCall | None:
    if counted := model_call(run.get("prompt_tokens"), run.get("completion_tokens")):
        return counted
    outputs = object_in(run.get("outputs"))
    return model_call_in(
        outputs.get("usage_metadata")
        or value_at(outputs, "generations", 0, 0, "message", "kwargs", "usage_metadata")
        or value_at(outputs, "llm_output", "token_usage")
        or outputs.get("usage")
    )
