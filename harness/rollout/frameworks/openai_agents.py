"""An `Agent` of the OpenAI Agents SDK."""

import time
from collections.abc import Iterator, Sequence
from typing import Any, get_args

import agents.tool
import wrapt
from agents import (
    InputGuardrailTripwireTriggered,
    MaxTurnsExceeded,
    OutputGuardrailTripwireTriggered,
    RunConfig,
    Runner,
)
from agents.items import HandoffOutputItem, ToolCallOutputItem
from agents.run import AgentRunner
from agents.run_internal import tool_execution, turn_resolution

from harness.core.messages import Message, message
from harness.models.chat import tool_call
from harness.rollout.frameworks.base import (
    FrameworkSession,
    as_instance,
    as_reply,
    run_sync_on_shared_loop,
    waits_for_approval,
)
from harness.rollout.frameworks.recording import current_recording

_TOOL_RAISED = "An error occurred while "
"""How the result starts that the SDK gives in place of a tool's error."""
_REFUSAL = "Sorry, I can't help with that."
"""The reply when a guardrail trips, which the SDK leaves to the application."""


@wrapt.patch_function_wrapper(AgentRunner, "run")
async def _recorded_run(wrapped: Any, _: Any, args: Any, kwargs: Any) -> Any:
    try:
        return await wrapped(*args, **kwargs)
    except Exception as error:
        current_recording().errors[id(error)] = error
        raise


@wrapt.patch_function_wrapper(AgentRunner, "run_streamed")
def _recorded_run_streamed(wrapped: Any, _: Any, args: Any, kwargs: Any) -> Any:
    def record_failure(task: Any) -> None:
        if not task.cancelled() and (error := task.exception()):
            current_recording().errors[id(error)] = error

    result = wrapped(*args, **kwargs)
    result.run_loop_task.add_done_callback(record_failure)
    return result


@wrapt.patch_function_wrapper(turn_resolution, "process_model_response")
def _recorded_response(wrapped: Any, _: Any, args: Any, kwargs: Any) -> Any:
    recording, response = current_recording(), kwargs["response"]
    recording.usage.append(response.usage)
    for tool in kwargs["all_tools"]:
        recording.add_tool(tool.name, getattr(tool, "params_json_schema", {}))
    for handoff in kwargs["handoffs"]:
        recording.add_tool(handoff.tool_name, handoff.input_json_schema)
    if calls := [each for each in response.to_input_items() if each["type"].endswith("_call")]:
        recording.add_reply(calls)
    return wrapped(*args, **kwargs)


@wrapt.patch_function_wrapper(tool_execution, "_invoke_function_tool_with_metadata")
async def _recorded_tool(wrapped: Any, _: Any, args: Any, kwargs: Any) -> Any:
    tool, began = kwargs["function_tool"], time.monotonic()
    call = tool_call(kwargs["context"].tool_call_id, tool.name, kwargs["arguments"])
    seen = current_recording().add_run(call, tool.params_json_schema)
    result = await wrapped(*args, **kwargs)
    # Only the time tells of a timeout that the agent has put in its own words.
    limit = tool.timeout_error_function and tool.timeout_seconds
    is_late = limit and time.monotonic() - began >= limit
    seen.failed |= bool(result.is_sdk_generated_error or is_late)
    return result


@wrapt.patch_function_wrapper(agents.tool, "maybe_invoke_function_tool_failure_error_function")
async def _recorded_result_for_error(wrapped: Any, _: Any, args: Any, kwargs: Any) -> Any:
    result, recording = await wrapped(*args, **kwargs), current_recording()
    recording.errors[id(kwargs["error"])] = kwargs["error"]
    recording.add_result(getattr(kwargs["context"], "tool_call_id", None), result, failed=True)
    return result


def _recorded_output(init: Any, item: Any, args: Any, kwargs: Any) -> None:
    init(*args, **kwargs)
    call_id, output, kind = map(dict(item.raw_item).get, ("call_id", "output", "type"))
    calls = [each for each in current_recording().calls if each.call["id"] == call_id]
    is_known = any(each.failed and each.result == output for each in calls)
    if not is_known and (seen := current_recording().waiting(call_id)):
        is_a_functions = isinstance(item, ToolCallOutputItem) and kind == "function_call_output"
        was_refused = is_a_functions and seen.ran_with is None  # by a guardrail, or by a person
        seen.end(output, failed=seen.failed or was_refused or str(output).startswith(_TOOL_RAISED))


wrapt.wrap_function_wrapper(AgentRunner, "run_sync", run_sync_on_shared_loop)
wrapt.wrap_function_wrapper(ToolCallOutputItem, "__init__", _recorded_output)
wrapt.wrap_function_wrapper(HandoffOutputItem, "__init__", _recorded_output)


class Session(FrameworkSession):
    step_limit_error = MaxTurnsExceeded

    async def start(self, history: Sequence[Message], context: dict[str, Any]) -> None:
        own = [message("system", self.spec.system_prompt)] if self.spec.system_prompt else []
        self._items = [item for each in (*own, *history) for item in _items_of(each)]
        self._speaker = self.agent
        declared = get_args(getattr(self.agent, "__orig_class__", None))  # `Agent[Context](...)`
        self.context = as_instance(next(iter(declared), None), context)

    async def answer(self, text: str) -> Any:
        given = [*self._items, message("user", text)]
        # With tracing, the SDK would upload every conversation to OpenAI, whoever serves the model.
        config = RunConfig(tracing_disabled=True)
        try:
            result = await Runner.run(
                self._speaker,
                given,
                context=self.context,
                max_turns=self.spec.max_steps,
                run_config=config,
            )
        except (InputGuardrailTripwireTriggered, OutputGuardrailTripwireTriggered):
            self._items = [*given, message("assistant", _REFUSAL)]
            return _REFUSAL
        if result.interruptions:
            raise waits_for_approval()
        self._items, self._speaker = result.to_input_list(), result.last_agent
        new: list[Any] = [_marked_if_failed(each.to_input_item()) for each in result.new_items]
        if not new or new[-1].get("type") == "function_call_output":  # as with `stop_on_first_tool`
            new.append(as_reply(result.final_output))
        return new


def _marked_if_failed(item: dict[str, Any]) -> dict[str, Any]:
    failed = [(each.call["id"], each.result) for each in current_recording().calls if each.failed]
    return (
        item | {"is_error": True} if (item.get("call_id"), item.get("output")) in failed else item
    )


def _items_of(said: Message) -> Iterator[Any]:
    if said["role"] == "tool":
        call_id = said["tool_call_id"]
        yield {"type": "function_call_output", "call_id": call_id, "output": said["content"]}
    elif said["content"]:
        yield message(said["role"], said["content"])
    for call in said.get("tool_calls", ()):
        yield {"type": "function_call", "call_id": call["id"], **call["function"]}
