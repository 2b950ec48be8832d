"""An `Agent` of the OpenAI Agents SDK."""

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
from agents.run_internal import turn_resolution

from harness.core.messages import Message, message
from harness.rollout.frameworks.base import (
    FrameworkSession,
    as_instance,
    as_reply,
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
    recording.tools.update(each.name for each in kwargs["all_tools"])
    if calls := [each for each in response.to_input_items() if each["type"].endswith("_call")]:
        recording.add_reply(calls)
    return wrapped(*args, **kwargs)


@wrapt.patch_function_wrapper(agents.tool, "maybe_invoke_function_tool_failure_error_function")
async def _recorded_result_for_error(wrapped: Any, _: Any, args: Any, kwargs: Any) -> Any:
    result, recording = await wrapped(*args, **kwargs), current_recording()
    recording.errors[id(kwargs["error"])] = kwargs["error"]
    recording.add_result(getattr(kwargs["context"], "tool_call_id", None), result, failed=True)
    return result


def _recorded_output(init: Any, item: Any, args: Any, kwargs: Any) -> None:
    init(*args, **kwargs)
    call_id, output = (dict(item.raw_item).get(name) for name in ("call_id", "output"))
    calls = [each for each in current_recording().calls if each.call["id"] == call_id]
    if not any(each.failed and each.result == output for each in calls):
        current_recording().add_result(call_id, output, failed=str(output).startswith(_TOOL_RAISED))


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
