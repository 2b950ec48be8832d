"""An `Agent` of the OpenAI Agents SDK."""

from collections.abc import Iterator, Sequence
from typing import Any, get_args

from agents import MaxTurnsExceeded, RunConfig, Runner

from harness.core.messages import Message, message
from harness.rollout.frameworks.base import (
    Answer,
    FrameworkSession,
    as_instance,
    as_reply,
    waits_for_approval,
)

_TOOL_RAISED = "An error occurred while "
"""How the result starts that the SDK gives in place of a tool's error."""


class Session(FrameworkSession):
    step_limit_error = MaxTurnsExceeded

    async def start(self, history: Sequence[Message], context: dict[str, Any]) -> None:
        own = [message("system", self.spec.system_prompt)] if self.spec.system_prompt else []
        self._items = [item for each in (*own, *history) for item in _items_of(each)]
        self._speaker = self.agent
        declared = get_args(getattr(self.agent, "__orig_class__", None))  # `Agent[Context](...)`
        self.context = as_instance(next(iter(declared), None), context)

    async def answer(self, text: str) -> Answer:
        result = await Runner.run(
            self._speaker,
            [*self._items, message("user", text)],
            context=self.context,
            max_turns=self.spec.max_steps,
            # Or the SDK would upload every conversation to OpenAI, whoever serves the model.
            run_config=RunConfig(tracing_disabled=True),
        )
        if result.interruptions:
            raise waits_for_approval()
        self._items, self._speaker = result.to_input_list(), result.last_agent
        new: list[Any] = [_with_failure_marked(each.to_input_item()) for each in result.new_items]
        if not new or new[-1].get("type") == "function_call_output":  # as with `stop_on_first_tool`
            new.append(as_reply(result.final_output))
        return Answer(new, result.context_wrapper.usage.request_usage_entries)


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
