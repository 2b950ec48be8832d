"""An `Agent` of the OpenAI Agents SDK."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple, get_args

import agents.tool
from agents import (
    InputGuardrailTripwireTriggered,
    MaxTurnsExceeded,
    OutputGuardrailTripwireTriggered,
    RunConfig,
    RunHooks,
    Runner,
)
from agents.run import AgentRunner

from harness.core.messages import Message, message
from harness.rollout.frameworks.base import (
    Answer,
    FrameworkSession,
    as_instance,
    as_reply,
    waits_for_approval,
)
from harness.rollout.frameworks.inner_calls import record, recording

_TOOL_RAISED = "An error occurred while "
"""How the result starts that the SDK gives in place of a tool's error."""
_REFUSAL = "Sorry, I can't help with that."
"""The reply when a guardrail trips, which the SDK leaves to the application."""


class _Failure(NamedTuple):
    """An error that the SDK or a tool may hide, and the call and result that stand for it."""

    error: BaseException
    call_id: str | None = None
    result: Any = None


_run, _run_streamed = AgentRunner.run, AgentRunner.run_streamed
_result_for_error = agents.tool.maybe_invoke_function_tool_failure_error_function


async def _recorded_run(*args: Any, **kwargs: Any) -> Any:
    try:
        result = await _run(*args, **kwargs)
    except Exception as error:
        record(_Failure(error))
        if so_far := getattr(error, "run_data", None):  # with the calls that it had made
            record(so_far)
        raise
    record(result)
    return result


def _recorded_run_streamed(*args: Any, **kwargs: Any) -> Any:
    def record_failure(task: Any) -> None:
        if not task.cancelled() and (error := task.exception()):
            record(_Failure(error))

    result = _run_streamed(*args, **kwargs)
    record(result)  # which fills as the run goes on
    result.run_loop_task.add_done_callback(record_failure)
    return result


async def _recorded_result_for_error(*, context: Any, error: BaseException, **more: Any) -> Any:
    result = await _result_for_error(context=context, error=error, **more)
    record(_Failure(error, getattr(context, "tool_call_id", None), result))
    return result


AgentRunner.run, AgentRunner.run_streamed = _recorded_run, _recorded_run_streamed
agents.tool.maybe_invoke_function_tool_failure_error_function = _recorded_result_for_error


class _CallEnds(RunHooks):  # type: ignore[misc]
    """Records the id of each of the agent's own calls, as it ends."""

    async def on_tool_end(self, context: Any, *_: Any) -> None:
        record(getattr(context, "tool_call_id", ""))


class Session(FrameworkSession):
    step_limit_error = MaxTurnsExceeded

    async def start(self, history: Sequence[Message], context: dict[str, Any]) -> None:
        own = [message("system", self.spec.system_prompt)] if self.spec.system_prompt else []
        self._items = [item for each in (*own, *history) for item in _items_of(each)]
        self._speaker = self.agent
        declared = get_args(getattr(self.agent, "__orig_class__", None))  # `Agent[Context](...)`
        self.context = as_instance(next(iter(declared), None), context)

    async def answer(self, text: str) -> Answer:
        given = [*self._items, message("user", text)]
        # With tracing, the SDK would upload every conversation to OpenAI, whoever serves the model.
        config = RunConfig(tracing_disabled=True)
        try:
            with recording() as records:
                result = await Runner.run(
                    self._speaker,
                    given,
                    context=self.context,
                    max_turns=self.spec.max_steps,
                    hooks=_CallEnds(),
                    run_config=config,
                )
        except (InputGuardrailTripwireTriggered, OutputGuardrailTripwireTriggered):
            self._items = [*given, message("assistant", _REFUSAL)]
            return _answer([_REFUSAL], records)
        finally:
            self.errors |= {str(id(each)): each.error for each in _failures_in(records)}
        if result.interruptions:
            raise waits_for_approval()
        self._items, self._speaker = result.to_input_list(), result.last_agent
        new = _new_items(result, records)
        if not new or new[-1].get("type") == "function_call_output":  # as with `stop_on_first_tool`
            new.append(as_reply(result.final_output))
        return _answer(new, records, own=result)


def _answer(said: list[Any], records: list[Any], own: Any = None) -> Answer:
    runs = [each for each in records if not isinstance(each, str | _Failure)]
    usage = [response.usage for run in runs for response in run.raw_responses]
    if own and len(usage) < own.context_wrapper.usage.requests:  # a failed run kept no responses
        usage = own.context_wrapper.usage.request_usage_entries
    others = (each for each in records if each is not own and not isinstance(each, _Failure))
    timeline = [each if isinstance(each, str) else _new_items(each, records) for each in others]
    return Answer(said, usage, timeline)


def _failures_in(records: list[Any]) -> list[_Failure]:
    return [each for each in records if isinstance(each, _Failure)]


def _new_items(run: Any, records: list[Any]) -> list[Any]:
    """A run's items, with a mark on each result that stands for an error."""
    failed = [(each.call_id, each.result) for each in _failures_in(records) if each.call_id]

    def marked(item: dict[str, Any]) -> dict[str, Any]:
        output = item.get("output")
        is_error = (item.get("call_id"), output) in failed or str(output).startswith(_TOOL_RAISED)
        return item | {"is_error": True} if is_error else item

    return [marked(each.to_input_item()) for each in run.new_items]


def _items_of(said: Message) -> Iterator[Any]:
    if said["role"] == "tool":
        call_id = said["tool_call_id"]
        yield {"type": "function_call_output", "call_id": call_id, "output": said["content"]}
    elif said["content"]:
        yield message(said["role"], said["content"])
    for call in said.get("tool_calls", ()):
        yield {"type": "function_call", "call_id": call["id"], **call["function"]}
