"""An `Agent` of Pydantic AI."""

from collections.abc import AsyncIterator, Awaitable, Iterator, Sequence
from contextlib import asynccontextmanager
from dataclasses import replace
from functools import wraps
from typing import Any

import wrapt
from pydantic_ai import Agent, DeferredToolRequests, UsageLimitExceeded, UsageLimits
from pydantic_ai import messages as native
from pydantic_ai.agent import AbstractAgent
from pydantic_ai.tool_manager import ToolManager

from harness.core.messages import Message, message, tool_calls_in
from harness.models.chat import tool_call
from harness.rollout.frameworks.base import (
    FrameworkSession,
    as_instance,
    as_reply,
    run_sync_on_shared_loop,
    waits_for_approval,
)
from harness.rollout.frameworks.recording import SeenCall, current_recording

_iter, _execute = Agent.iter, ToolManager.execute_tool_call


@asynccontextmanager
@wraps(_iter)
async def _recorded_iter(*args: Any, **kwargs: Any) -> AsyncIterator[Any]:
    """Every way to run an agent, streamed or not, goes through `iter`."""
    async with _iter(*args, **kwargs) as run:
        try:
            yield run
        finally:
            for name, tool in (run.ctx.deps.tool_manager.tools or {}).items():
                current_recording().add_tool(name, tool.tool_def.parameters_json_schema)
            for response in (each for each in run.new_messages() if each.kind == "response"):
                current_recording().usage.append(response.usage)
                for call, result in response.native_tool_calls:  # which the provider ran
                    _record(call, reply=object()).end(result.model_response_str())


async def _recorded_execute(tools: Any, validated: Any, **options: Any) -> Any:
    seen = _record(validated.call, reply=(validated.ctx.run_id, validated.ctx.run_step))
    return await _ending(seen, _execute(tools, validated, **options))


@wrapt.patch_function_wrapper("pydantic_ai._output", "execute_output_function")
def _recorded_output_function(wrapped: Any, _: Any, args: Any, kwargs: Any) -> Any:
    """It acts as a tool does, though the model may call it by the name `final_result`."""
    context, given, running = kwargs["run_context"], kwargs["args"], wrapped(*args, **kwargs)
    only_rewrites_the_reply = getattr(context.messages[-1], "text", "") in given.values()
    if context.partial_output or (only_rewrites_the_reply and not context.tool_name):
        return running
    name = getattr(args[0].function, "__name__", "output")
    recording, is_shown = current_recording(), name == context.tool_name
    call_id = context.tool_call_id if is_shown else f"output{len(recording.calls):03}"
    return _ending(recording.add_run(tool_call(call_id, name, as_reply(given)), {}), running)


async def _ending(seen: SeenCall, running: Awaitable[Any]) -> Any:
    """Await a call, and record its result."""
    try:
        result = await running
    except Exception as error:
        seen.end(str(error), failed=True)
        raise
    seen.end(as_reply(result.return_value if isinstance(result, native.ToolReturn) else result))
    return result


@wrapt.patch_function_wrapper(ToolManager, "_raw_execute")
def _note_arguments(wrapped: Any, _: Any, args: Any, kwargs: Any) -> Any:
    """Here the hooks that may change them have run. A model among them has lost its aliases."""
    validated = args[0]
    if seen := current_recording().waiting(validated.call.tool_call_id):
        schema, values = validated.tool.tool_def.parameters_json_schema, validated.validated_args
        plain = {name: each for name, each in values.items() if isinstance(each, str | int | float)}
        seen.run(schema, validated.call.args_as_dict() | plain)
    return wrapped(*args, **kwargs)


def _record(part: Any, reply: object) -> SeenCall:
    call = tool_call(part.tool_call_id, part.tool_name, part.args_as_json_str())
    return current_recording().add_call(call, reply)


Agent.iter, ToolManager.execute_tool_call = _recorded_iter, _recorded_execute
wrapt.wrap_function_wrapper(AbstractAgent, "run_sync", run_sync_on_shared_loop)


class Session(FrameworkSession):
    step_limit_error = UsageLimitExceeded

    async def start(self, history: Sequence[Message], context: dict[str, Any]) -> None:
        kind = self.agent.deps_type
        # A plain type, such as `deps_type=str`, has no fields to fill.
        self.context = context["deps"] if "deps" in context else as_instance(kind, context)
        names = {call["id"]: call["function"]["name"] for call in tool_calls_in(history)}
        self._history = [_as_native(each, names) for each in history]
        # The framework adds an agent's `system_prompt` only to an empty history.
        if history and (parts := await self.agent.system_prompt_parts(deps=self.context)):
            self._history.insert(0, native.ModelRequest(parts))

    async def answer(self, text: str) -> Any:
        result = await self.agent.run(
            text,
            message_history=self._history,
            deps=self.context,
            instructions=self.spec.system_prompt or None,
            usage_limits=UsageLimits(request_limit=self.spec.max_steps),
        )
        if isinstance(result.output, DeferredToolRequests):
            raise waits_for_approval()
        self._history, new = result.all_messages(), result.new_messages()
        said = list(_shown(new))
        if new[-1].kind == "request":  # structured output comes as a call, which has a result
            said.append(as_reply(result.output))
        elif result.output is not None:  # which a validator may have made of the model's text
            others = [part for part in new[-1].parts if not isinstance(part, native.TextPart)]
            said[-1] = replace(new[-1], parts=[*others, native.TextPart(as_reply(result.output))])
        if len(current_recording().usage) < result.usage.requests:  # a history has lost some
            current_recording().usage = [result.usage]
        return said


def _as_native(said: Message, names: dict[str, str]) -> Any:
    if said["role"] == "user":
        return native.ModelRequest([native.UserPromptPart(said["content"])])
    if said["role"] == "tool":
        call_id = said["tool_call_id"]
        part = native.ToolReturnPart(names.get(call_id, ""), said["content"], call_id)
        return native.ModelRequest([part])
    calls = [
        native.ToolCallPart(call["function"]["name"], call["function"]["arguments"], call["id"])
        for call in said.get("tool_calls", ())
    ]
    text = [native.TextPart(said["content"])] if said["content"] else []
    return native.ModelResponse(text + calls)


def _shown(new: Sequence[Any]) -> Iterator[Any]:
    """The replies and the tools' results, without the drafts that a validator sent back."""
    for each in new:
        if each.kind == "response":
            if each.tool_calls or each is new[-1]:
                yield each
            continue
        for part in each.parts:
            if isinstance(part, native.ToolReturnPart):
                failed = getattr(part, "outcome", "success") != "success"
                yield _result(part.tool_call_id, part.model_response_str(), failed)
            elif isinstance(part, native.RetryPromptPart) and part.tool_name:
                yield _result(part.tool_call_id, part.model_response(), failed=True)


def _result(call_id: str, text: str, failed: bool) -> dict[str, Any]:
    return {**message("tool", text), "tool_call_id": call_id, "is_error": failed}
