"""What only the spans of tools record: the result of a call, or the call itself."""

from dataclasses import replace
from itertools import groupby

from harness.core.messages import Function, Message, ToolCall, tool_calls_in
from harness.logs.parts import as_text
from harness.logs.payloads import decoded
from harness.logs.requests.request import final_words
from harness.logs.traces.calls import Call
from harness.logs.traces.span import Span
from harness.logs.traces.speech import SpeechReader


def tools_among(spans: list[Span], calls: list[Call]) -> list[Span]:
    """A span of no kind is a tool's too, if a model asked for a tool of its name."""
    asked = _asked_for(calls) - {span.name for span in spans if span.kind == "tool"}
    named = {span.id for span in spans if span.kind == "other" and span.name in asked}
    tools = [
        span
        for span in spans
        if span.kind == "tool" or (span.id in named and span.parent not in named)
    ]
    return tools or _reported_runs(spans)


def _reported_runs(spans: list[Span]) -> list[Span]:
    """An agent may report each run of a tool in spans of its own, several times over."""
    reports = [span for span in spans if span.tool and span.output]
    runs = groupby(reports, lambda span: (span.parent, span.tool, span.input, span.output))
    return [replace(next(alike), name=str(tool)) for (_, tool, _, _), alike in runs]


def unplaced_tools(reply: list[Message], spans: list[Span], calls: list[Call]) -> list[str]:
    """The tools that a model asked for or a span names, and that the reply does not call."""
    named = _asked_for(calls) | {span.tool for span in spans if span.tool and span.kind != "tool"}
    return sorted(named - {call["function"]["name"] for call in tool_calls_in(reply)})


def with_tool_spans(reply: list[Message], tools: list[Span], speech: SpeechReader) -> list[Message]:
    unmatched = {tool.id: tool for tool in tools}
    called = {call["id"] for call in tool_calls_in(reply)}
    answered = {each.get("tool_call_id") for each in reply}
    steps = reply[:-1] if final_words(reply) else reply
    whole: list[Message] = []
    for each in steps:
        pairs = [(call, _take_span_of(call, unmatched)) for call in each.get("tool_calls", ())]
        if pairs:
            whole.append({**each, "tool_calls": [_with_arguments(*pair) for pair in pairs]})
        elif each["role"] != "tool" or each["tool_call_id"] in called or not tools:
            whole.append(each)
        for call, tool in pairs:
            if tool and call["id"] not in answered:
                whole.append(_result(call["id"], tool, speech))
    # A span that matches no call by name, as a handoff's does not, may still be one of them.
    for tool in list(unmatched.values())[: max(len(tools) - len(called), 0)]:
        call = _call_of(tool)
        whole.append({"role": "assistant", "content": "", "tool_calls": [call]})
        whole.append(_result(call["id"], tool, speech))
    return whole + reply[len(steps) :]


def _asked_for(calls: list[Call]) -> set[str]:
    return {each["function"]["name"] for call in calls for each in tool_calls_in(call.reply)}


def _with_arguments(call: ToolCall, tool: Span | None) -> ToolCall:
    """Some SDKs record a call's arguments only on the span of its tool."""
    if tool is None or call["function"]["arguments"] not in ("", "{}"):
        return call
    given = decoded(tool.input)
    # A tool with no arguments may be logged as `{"args": [], "kwargs": {}}` or `{"input": "{}"}`.
    if not isinstance(given, dict) or all(decoded(v) in ({}, [], "", None) for v in given.values()):
        return call
    return {**call, "function": Function(name=call["function"]["name"], arguments=as_text(given))}


def _take_span_of(call: ToolCall, tools: dict[str, Span]) -> Span | None:
    name = call["function"]["name"]
    fitting = [tool for tool in tools.values() if tool.call_id == call["id"] or name in tool.name]
    best = max(fitting, key=lambda t: (t.call_id == call["id"], t.name == name), default=None)
    return tools.pop(best.id) if best else None


def _call_of(tool: Span) -> ToolCall:
    if not isinstance(arguments := decoded(tool.input), dict):
        arguments = {"input": arguments} if arguments else {}
    function = Function(name=tool.name, arguments=as_text(arguments))
    return {"id": tool.call_id or tool.id, "type": "function", "function": function}


def _result(call_id: str, tool: Span, speech: SpeechReader) -> Message:
    return {"role": "tool", "content": speech.result(tool), "tool_call_id": call_id}
