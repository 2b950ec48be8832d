"""OpenTelemetry's conventions for generative AI, and what SDKs wrote before they were settled."""

from typing import Any

from harness.logs.formats.attributes import Attributes, Meaning, nested
from harness.logs.parts import first_of
from harness.logs.payloads import decoded, name_of
from harness.logs.traces.span import Kind, Span, kind_named, model_call

# The convention's name comes first, and then those of OpenLLMetry, Google ADK and the AI SDK.
_INPUTS = (
    "gen_ai.input.messages",
    "gen_ai.tool.call.arguments",
    "gen_ai.prompt",
    "gen_ai.tool.args",
    "traceloop.entity.input",
    "ai.prompt.messages",
    "ai.prompt",
    "ai.toolCall.args",
)
_OUTPUTS = (
    "gen_ai.output.messages",
    "gen_ai.tool.call.result",
    "gen_ai.completion",
    "gen_ai.output",
    "traceloop.entity.output",
    "ai.response.toolCalls",
    "ai.response.text",
    "ai.toolCall.result",
)
_SESSIONS = (
    "gen_ai.conversation.id",
    "session.id",
    "traceloop.association.properties.session_id",
    "gcp.vertex.agent.session_id",
    "ai.telemetry.metadata.sessionId",
)
_USERS = (
    "user.id",
    "enduser.id",
    "traceloop.association.properties.user_id",
    "ai.telemetry.metadata.userId",
)
_PREVIOUS_RESPONSES = ("gen_ai.request.previous_response.id", "gen_ai.request.previous_response_id")
_MESSAGE_EVENTS = {
    f"gen_ai.{role}.message": role for role in ("system", "user", "assistant", "tool")
}


def genai_meaning(attributes: Attributes) -> Meaning:
    def first(*names: str) -> Any:
        return first_of(attributes, names)

    kind = _kind_of(attributes)
    adk_input, adk_output = (
        ("tool_call_args", "tool_response") if kind == "tool" else ("llm_request", "llm_response")
    )
    return {
        "kind": kind,
        "name": first("gen_ai.tool.name", "ai.toolCall.name", "traceloop.entity.name"),
        "input": first(*_INPUTS, f"gcp.vertex.agent.{adk_input}")
        or (kind == "model" and nested(attributes, "gen_ai.prompt.")),
        "output": first(*_OUTPUTS, f"gcp.vertex.agent.{adk_output}")
        or (kind == "model" and nested(attributes, "gen_ai.completion.")),
        "system": first("gen_ai.system_instructions"),
        "session": name_of(first(*_SESSIONS)),
        "user": name_of(first(*_USERS)),
        "model": name_of(first("gen_ai.request.model", "gen_ai.response.model")),
        "call_id": name_of(first("gen_ai.tool.call.id", "ai.toolCall.id")),
        "response_id": name_of(first("gen_ai.response.id")),
        "previous_id": name_of(first(*_PREVIOUS_RESPONSES)),
        "usage": model_call(
            first("gen_ai.usage.input_tokens", "gen_ai.usage.prompt_tokens"),
            first("gen_ai.usage.output_tokens", "gen_ai.usage.completion_tokens"),
            first("gen_ai.usage.cache_read.input_tokens"),
        ),
    }


def _kind_of(attributes: Attributes) -> Kind | None:
    names = ("gen_ai.operation.name", "llm.request.type", "traceloop.span.kind", "ai.operationId")
    if operation := first_of(attributes, names):
        return kind_named(str(operation).rpartition(".")[2])
    return "model" if "gen_ai.request.model" in attributes else None


def event_of(trace: str, span: str, name: str, fields: Attributes) -> Span | None:
    """What a span's event or a log record adds to the span: messages, or an evaluation."""
    event = Span(trace, "", parent=span, kind="event")
    if name == "gen_ai.evaluation.result":
        score = first_of(fields, ("gen_ai.evaluation.score.value", "gen_ai.evaluation.score.label"))
        event.feedback = {str(fields.get("gen_ai.evaluation.name")): score}
    elif name in _MESSAGE_EVENTS:
        event.input = [_message_in(fields, _MESSAGE_EVENTS[name])]
    elif name == "gen_ai.choice":
        reply = decoded(fields.get("message", fields))
        reply = reply if isinstance(reply, dict) else {"content": fields["message"]}
        event.output = [_message_in(reply, "assistant")] if not fields.get("index") else None
    elif name.startswith("gen_ai."):
        event.input, event.output = first_of(fields, _INPUTS), first_of(fields, _OUTPUTS)
        event.system = fields.get("gen_ai.system_instructions")
    else:
        return None
    return event


def _message_in(fields: Attributes, role: str) -> Attributes | None:
    """None stands for a message whose content was not recorded."""
    message = {name: fields[name] for name in ("content", "tool_calls", "id") if name in fields}
    if not message.keys() - {"id"}:
        return None
    parts = decoded(message.get("content"))
    is_parts = isinstance(parts, list) and all(isinstance(part, dict) for part in parts)
    return message | {"role": role} | ({"content": parts} if is_parts else {})
