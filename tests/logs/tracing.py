"""A scripted agent's spans, and the files that each tracing tool would write of them."""

import json
from dataclasses import dataclass, field
from datetime import UTC, datetime
from itertools import count

SYSTEM = {"role": "system", "content": "You track parcels."}
_numbers = count(1)


def user(text):
    return {"role": "user", "content": text}


def assistant(text):
    return {"role": "assistant", "content": text}


def calling(call_id, name, **arguments):
    function = {"name": name, "arguments": json.dumps(arguments, separators=(",", ":"))}
    return assistant("") | {
        "tool_calls": [{"id": call_id, "type": "function", "function": function}]
    }


def result(call_id, text):
    return {"role": "tool", "content": text, "tool_call_id": call_id}


@dataclass
class Step:
    """`kind` is app, agent, model or tool."""

    kind: str
    input: object = None
    output: object = None
    children: list = field(default_factory=list)
    name: str = "step"
    error: str | None = None
    metadata: dict = field(default_factory=dict)


def model(messages, reply, **more):
    return Step("model", list(messages), reply, **more)


def spans_of(root, session="s1", thumbs=None):
    """Flat spans of one trace. Each step takes a second more than those under it."""
    trace, spans = f"{next(_numbers):032x}", []

    def visit(step, parent):
        start = next(_numbers)
        span = {"trace": trace, "id": f"{start:016x}", "parent": parent, "session": session}
        spans.append(span)
        for child in step.children:
            visit(child, span["id"])
        span |= vars(step) | {"start": 1.7e9 + start, "end": 1.7e9 + next(_numbers)}

    visit(root, None)
    spans[0]["thumbs"] = thumbs
    return spans


def conversation(name="A"):
    return [
        SYSTEM,
        user(f"Where is {name}?"),
        calling(f"c-{name}", "find", parcel=name),
        result(f"c-{name}", "Oslo"),
        assistant(f"{name} is in Oslo."),
        user("Thanks."),
        assistant("You are welcome."),
    ]


def session_spans(name="A", session="s1", **metadata):
    """Two turns, with a router before each reply and a model inside the tool."""
    messages = conversation(name)

    def routing(question):
        return model([{"role": "system", "content": "Route."}, question], assistant("parcels"))

    inside = model([user("Write SQL.")], assistant("SELECT city FROM parcels WHERE id = ?"))
    first = [
        routing(messages[1]),
        model(messages[:2], messages[2]),
        Step("tool", {"parcel": name}, "Oslo", [inside], name="find"),
        model(messages[:4], messages[4]),
    ]
    second = [routing(messages[5]), model(messages[:6], messages[6])]
    turns = [(messages[1], messages[4], first, 1), (messages[5], messages[6], second, 0)]
    return [
        span
        for asked, answer, steps, thumbs in turns
        for span in spans_of(
            Step(
                "app", {"question": asked["content"]}, answer["content"], steps, metadata=metadata
            ),
            session,
            thumbs,
        )
    ]


def _iso(seconds):
    return datetime.fromtimestamp(seconds, UTC).isoformat()


def _text(value):
    return value if isinstance(value, str) or value is None else json.dumps(value)


def _with_parts(message):
    if message["role"] == "tool":
        part = {"type": "tool_call_response", "id": message["tool_call_id"]}
        return {"role": "tool", "parts": [part | {"response": message["content"]}]}
    parts = [{"type": "text", "content": message["content"]}] if message["content"] else []
    for call in message.get("tool_calls", ()):
        parts.append({"type": "tool_call", "id": call["id"], **call["function"]})
    return {"role": message["role"], "parts": parts}


def genai(span):
    operation = {"model": "chat", "tool": "execute_tool", "agent": "invoke_agent"}
    attributes = span["metadata"] | {
        "gen_ai.conversation.id": span["session"],
        "gen_ai.operation.name": operation.get(span["kind"]),
    }
    if span["kind"] == "model":
        reply = span["output"] and json.dumps([_with_parts(span["output"])])
        attributes["gen_ai.input.messages"] = json.dumps(list(map(_with_parts, span["input"])))
        attributes |= {"gen_ai.output.messages": reply, "gen_ai.request.model": "m"}
        attributes |= {"gen_ai.usage.input_tokens": 100, "gen_ai.usage.output_tokens": 20}
    if span["kind"] == "tool":
        attributes["gen_ai.tool.call.arguments"] = _text(span["input"])
        attributes["gen_ai.tool.call.result"] = span["output"]
    return attributes


def openinference(span):
    attributes = {
        "openinference.span.kind": {"model": "LLM", "app": "CHAIN"}.get(span["kind"], "TOOL"),
        "session.id": span["session"],
        "metadata": json.dumps(span["metadata"]),
    }
    if span["kind"] != "model":
        return attributes | {"input.value": _text(span["input"]), "output.value": span["output"]}
    for side, messages in (("input", span["input"]), ("output", [span["output"]])):
        for index, message in enumerate(filter(None, messages)):
            at = f"llm.{side}_messages.{index}.message"
            attributes |= {f"{at}.{k}": message.get(k) for k in ("role", "content", "tool_call_id")}
            for call in message.get("tool_calls", ()):
                attributes[f"{at}.tool_calls.0.tool_call.id"] = call["id"]
                for name, value in call["function"].items():
                    attributes[f"{at}.tool_calls.0.tool_call.function.{name}"] = value
    tokens = {"llm.token_count.prompt": 100, "llm.token_count.completion": 20}
    return attributes | tokens | {"llm.model_name": "m"}


def langfuse_attributes(span):
    is_model = span["kind"] == "model"
    return {
        "session.id": span["session"],
        "langfuse.trace.metadata": json.dumps(span["metadata"]),
        "langfuse.observation.type": "generation" if is_model else span["kind"],
        "langfuse.observation.input": _text(span["input"]),
        "langfuse.observation.output": _text(span["output"]),
        "langfuse.observation.model.name": "m" if is_model else None,
        "langfuse.observation.usage_details": '{"input":100,"output":20}' if is_model else None,
    }


def _events(span):
    scored = {
        "gen_ai.evaluation.name": "thumbs",
        "gen_ai.evaluation.score.value": span.get("thumbs"),
    }
    return [] if span.get("thumbs") is None else [("gen_ai.evaluation.result", scored)]


def typed(attributes):
    return [
        {
            "key": name,
            "value": {"intValue" if isinstance(value, int) else "stringValue": str(value)},
        }
        for name, value in attributes.items()
        if value is not None
    ]


def otlp(spans, convention=genai):
    listed = [
        {
            "traceId": span["trace"],
            "spanId": span["id"],
            "parentSpanId": span["parent"] or "",
            "name": span["name"],
            "startTimeUnixNano": str(int(span["start"]) * 10**9),
            "endTimeUnixNano": str(int(span["end"]) * 10**9),
            "attributes": typed(convention(span)),
            "events": [{"name": name, "attributes": typed(each)} for name, each in _events(span)],
            "status": {"code": 2, "message": span["error"]} if span["error"] else {},
        }
        for span in spans
    ]
    return [{"resourceSpans": [{"resource": {}, "scopeSpans": [{"spans": listed}]}]}]


def span_lines(spans):
    return [
        {
            "name": span["name"],
            "context": {"trace_id": f"0x{span['trace']}", "span_id": f"0x{span['id']}"},
            "parent_id": span["parent"] and f"0x{span['parent']}",
            "start_time": _iso(span["start"]),
            "end_time": _iso(span["end"]),
            "attributes": genai(span),
            "events": [{"name": name, "attributes": each} for name, each in _events(span)],
        }
        for span in spans
    ]


def jaeger(spans):
    def tags(attributes):
        return [{"key": name, "value": value} for name, value in attributes.items()]

    def logged(span):
        return {
            "spanID": span["id"],
            "operationName": span["name"],
            "references": [{"refType": "CHILD_OF", "spanID": span["parent"]}],
            "startTime": span["start"] * 1e6,
            "duration": (span["end"] - span["start"]) * 1e6,
            "tags": tags(genai(span)),
            "logs": [{"fields": tags(each | {"event": name})} for name, each in _events(span)],
        }

    return [{"data": [{"traceID": span["trace"], "spans": [logged(span)]} for span in spans]}]


def langfuse_tables(spans):
    """The rows of the server's three exports: traces, observations and scores."""
    rows = []
    for span in spans:
        speech = {"input": _text(span["input"]), "output": _text(span["output"])}
        if span["parent"] is None:
            about = {
                "sessionId": span["session"],
                "metadata": span["metadata"],
                "bookmarked": False,
            }
            rows.append({"id": span["trace"], "timestamp": _iso(span["start"])} | speech | about)
        if span.get("thumbs") is not None:
            score = {"name": "thumbs", "value": span["thumbs"], "dataType": "BOOLEAN"}
            rows.append({"id": "s", "traceId": span["trace"]} | score)
        observation = {
            "id": span["id"],
            "traceId": span["trace"],
            "parentObservationId": span["parent"],
            "type": {"model": "GENERATION", "tool": "TOOL"}.get(span["kind"], "SPAN"),
            "name": span["name"],
            "startTime": _iso(span["start"]),
            "endTime": _iso(span["end"]),
        }
        used = {"model": "m", "usageDetails": {"input": 100, "output": 20}}
        rows.append(observation | speech | (used if span["kind"] == "model" else {}))
    return rows


def langsmith(spans):
    def run(span):
        is_model = span["kind"] == "model"
        thumbs = span.get("thumbs")
        metadata = {"thread_id": span["session"], "ls_model_name": "m" if is_model else None}
        return {
            "id": span["id"],
            "trace_id": span["trace"],
            "session_id": "the project's",
            "parent_run_id": span["parent"],
            "name": span["name"],
            "run_type": {"model": "llm", "tool": "tool"}.get(span["kind"], "chain"),
            "start_time": _iso(span["start"]),
            "end_time": _iso(span["end"]),
            "inputs": {"messages": [span["input"]]} if is_model else span["input"],
            "outputs": {"generations": [[{"message": span["output"]}]]}
            if is_model
            else {"output": span["output"]},
            "prompt_tokens": 100 if is_model else 9999,  # a chain has the sum of its calls
            "completion_tokens": 20,
            "feedback_stats": None if thumbs is None else {"thumbs": {"n": 1, "avg": thumbs}},
            "extra": {"metadata": metadata | span["metadata"]},
        }

    return list(map(run, spans))


def mlflow(spans):
    def logged(span):
        is_model = span["kind"] == "model"
        attributes = {
            "mlflow.spanType": {"model": "CHAT_MODEL", "tool": "TOOL"}.get(span["kind"], "CHAIN"),
            "mlflow.spanInputs": {"messages": span["input"]} if is_model else span["input"],
            "mlflow.spanOutputs": {"choices": [{"message": span["output"]}]}
            if is_model
            else span["output"],
            "mlflow.llm.model": "m" if is_model else None,
            "mlflow.chat.tokenUsage": {"input_tokens": 100, "output_tokens": 20}
            if is_model
            else {},
        }
        return {
            "span_id": span["id"],
            "parent_span_id": span["parent"],
            "name": span["name"],
            "start_time_unix_nano": int(span["start"]) * 10**9,
            "end_time_unix_nano": int(span["end"]) * 10**9,
            "attributes": {name: json.dumps(value) for name, value in attributes.items()},
        }

    return [
        {
            "info": {
                "trace_id": root["trace"],
                "trace_metadata": {"mlflow.trace.session": root["session"]},
                "tags": root["metadata"],
                "assessments": [
                    {"assessment_name": "thumbs", "feedback": {"value": root["thumbs"]}}
                ],
            },
            "data": {"spans": [logged(span) for span in spans if span["trace"] == root["trace"]]},
        }
        for root in spans
        if root["parent"] is None
    ]


WRITERS = {
    "otlp": otlp,
    "span lines": span_lines,
    "jaeger": jaeger,
    "openinference": lambda spans: otlp(spans, openinference),
    "langfuse sdk": lambda spans: otlp(spans, langfuse_attributes),
    "langfuse server": langfuse_tables,
    "langsmith": langsmith,
    "mlflow": mlflow,
}


def write(path, records):
    path.write_text("".join(json.dumps(record) + "\n" for record in records))
    return path
