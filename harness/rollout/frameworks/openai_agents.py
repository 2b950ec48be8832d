"""An `Agent` of the OpenAI Agents SDK."""

from collections.abc import Iterator, Sequence
from typing import Any, get_args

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
from harness.rollout.frameworks.inner_calls import recorded, recording_runs

AgentRunner.run = recorded(AgentRunner.run)

_TOOL_RAISED = "An error occurred while "
"""How the result starts that the SDK gives in place of a tool's error."""
_REFUSAL = "Sorry, I can't help with that."
"""The reply when a guardrail trips, which the SDK leaves to the application."""


class _CallEnds(RunHooks):  # type: ignore[misc]
    """Notes the id of each of the agent's own calls among the runs, as it ends."""

    def __init__(self, runs: list[Any]) -> None:
        self._runs = runs

    async def on_tool_end(self, context: Any, *_: Any) -> None:
        self._runs.append(getattr(context, "tool_call_id", ""))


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
        config = RunConfig(tracing_disabled=True, tool_error_formatter=self._note_error)
        try:
            with recording_runs() as ended:
                result = await Runner.run(
                    self._speaker,
                    given,
                    context=self.context,
                    max_turns=self.spec.max_steps,
                    hooks=_CallEnds(ended),
                    run_config=config,
                )
        except (InputGuardrailTripwireTriggered, OutputGuardrailTripwireTriggered):
            self._items = [*given, message("assistant", _REFUSAL)]
            return _answer([_REFUSAL], ended)
        finally:  # the SDK hides the error of an agent that it runs as a tool
            self.errors |= {str(id(each)): each for each in ended if isinstance(each, Exception)}
        if result.interruptions:
            raise waits_for_approval()
        self._items, self._speaker = result.to_input_list(), result.last_agent
        new = _new_items(result)
        if not new or new[-1].get("type") == "function_call_output":  # as with `stop_on_first_tool`
            new.append(as_reply(result.final_output))
        return _answer(new, ended, own=result)

    def _note_error(self, failure: Any) -> None:
        if failure.error:
            self.errors[failure.call_id] = failure.error


def _answer(said: list[Any], ended: list[Any], own: Any = None) -> Answer:
    # A run that failed may have made calls too, which its error holds.
    outcomes = (getattr(e, "run_data", None) if isinstance(e, Exception) else e for e in ended)
    ended = list(filter(None, outcomes))
    runs = [each for each in ended if not isinstance(each, str)]
    usage = [response.usage for run in runs for response in run.raw_responses]
    if own and len(usage) < own.context_wrapper.usage.requests:  # a tool has streamed a run
        usage = own.context_wrapper.usage.request_usage_entries
    others = (each for each in ended if each is not own)
    return Answer(said, usage, [e if isinstance(e, str) else _new_items(e) for e in others])


def _new_items(run: Any) -> list[Any]:
    return [_with_failure_marked(each.to_input_item()) for each in run.new_items]


def _items_of(said: Message) -> Iterator[Any]:
    if said["role"] == "tool":
        call_id = said["tool_call_id"]
        yield {"type": "function_call_output", "call_id": call_id, "output": said["content"]}
    elif said["content"]:
        yield message(said["role"], said["content"])
    for call in said.get("tool_calls", ()):
        yield {"type": "function_call", "call_id": call["id"], **call["function"]}


def _with_failure_marked(item: dict[str, Any]) -> dict[str, Any]:
    return item | {"is_error": True} if str(item.get("output")).startswith(_TOOL_RAISED) else item
