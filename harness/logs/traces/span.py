"""A span, with what every tracing tool's formats and conventions have in common."""

import re
from dataclasses import dataclass, field
from typing import Any, Literal

from harness.core.conversation import ModelCall
from harness.files import values
from harness.logs.parts import first_of
from harness.logs.payloads import name_of, object_in, value_at

Kind = Literal["model", "tool", "agent", "check", "other", "event"]
"""A `check` is a guardrail or an evaluator. An `event` adds to the span that is its parent."""

_KINDS: dict[str, Kind] = {
    **dict.fromkeys(("llm", "chat", "chat_model", "generation", "generate_content"), "model"),
    **dict.fromkeys(("completion", "text_completion", "call_llm"), "model"),
    **dict.fromkeys(("do_generate", "do_stream"), "model"),
    **dict.fromkeys(("tool", "execute_tool", "tool_call"), "tool"),
    **dict.fromkeys(("agent", "invoke_agent"), "agent"),
    **dict.fromkeys(("guardrail", "evaluator"), "check"),
}
_SESSIONS = ("session_id", "thread_id", "conversation_id")
_PROMPT_TOKENS = ("input_tokens", "prompt_tokens", "input", "promptTokens", "prompt_token_count")
_COMPLETION_TOKENS = ("output_tokens", "completion_tokens", "output", "completionTokens")
_CACHED_TOKENS = (
    ("prompt_tokens_details", "cached_tokens"),
    ("input_tokens_details", "cached_tokens"),
    ("input_token_details", "cache_read"),
    ("cache_read_input_tokens",),
    ("cache_read_tokens",),
    ("cached_content_token_count",),
    ("cached_tokens",),
)
# What SDKs record about themselves, which describes no conversation.
_OF_THE_SDK = re.compile(
    r"""(?x) (?: ls | lc | langgraph | checkpoint | langfuse | is_langchain | model | final ) _
    | (?: gen_ai | llm | input | output | tool | openinference | langfuse | mlflow | ai | gcp
        | traceloop | logfire | pydantic_ai | telemetry | otel | http | url | net | network | server
        | client | process | host | code | thread | span | session | user | enduser | operation ) \.
    | service\.instance | metadata$"""
)


@dataclass(slots=True)
class Span:
    trace: str
    id: str
    parent: str | None = None
    name: str = ""
    start: float | None = None
    end: float | None = None
    """Seconds since 1970."""
    kind: Kind = "other"
    input: Any = None
    output: Any = None
    """As logged, so often JSON in a text. Most are never needed, and so never decoded."""
    system: Any = None
    """A system prompt that is logged apart from the input."""
    session: str | None = None
    user: str | None = None
    model: str | None = None
    usage: ModelCall | None = None
    response_id: str | None = None
    previous_id: str | None = None
    """As a `Request` has them, where they are logged apart from the input and the output."""
    call_id: str | None = None
    tool: str | None = None
    """The tool that it is about, although it may not be that tool's own span."""
    error: str | None = None
    feedback: dict[str, Any] = field(default_factory=dict)
    metadata: dict[str, Any] = field(default_factory=dict)


def kind_named(name: Any) -> Kind | None:
    """The kind that any tracing tool means by this type of span or operation."""
    return _KINDS.get(values.key(str(name)))


def seconds(time: Any) -> float | None:
    return None if values.is_blank(time) else values.moment(time).timestamp()


def session_in(metadata: dict[str, Any]) -> str | None:
    return name_of(first_of(metadata, _SESSIONS))


def custom_fields(metadata: dict[str, Any]) -> dict[str, Any]:
    """The short values that a team put on a span, such as the variant of an experiment."""
    return {
        name: value
        for name, value in metadata.items()
        if not _OF_THE_SDK.match(name)
        and name not in _SESSIONS
        and (isinstance(value, int | float) or (isinstance(value, str) and len(value) < 200))
    }


def model_call(prompt: Any, completion: Any, cached: Any = None) -> ModelCall | None:
    counts = [0 if values.is_blank(n) else values.integer(n) for n in (prompt, completion, cached)]
    return ModelCall(*counts) if any(counts) else None


def model_call_in(usage: Any) -> ModelCall | None:
    """The tokens in an API's or a tracing tool's `usage` object."""
    counts = object_in(usage)
    cached = next(filter(None, (value_at(counts, *path) for path in _CACHED_TOKENS)), None)
    prompt, completion = first_of(counts, _PROMPT_TOKENS), first_of(counts, _COMPLETION_TOKENS)

    def total(*names: str) -> int:
        return sum(values.integer(counts[name]) for name in names if counts.get(name))

    if "cache_read_input_tokens" in counts and "prompt_tokens" not in counts:  # Anthropic's
        prompt = total("input_tokens", "cache_read_input_tokens", "cache_creation_input_tokens")
    completion = completion or total("candidates_token_count", "thoughts_token_count")  # Gemini's
    return model_call(prompt, completion, cached)
