"""What all frameworks share: a session is a class agent that keeps the framework's own history."""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import is_dataclass
from typing import Any, ClassVar, Self

import pydantic
import pydantic_core

from harness.core.config.roles import AgentArm
from harness.core.messages import Message
from harness.core.session import EndReason
from harness.files.running.call import current_call
from harness.files.running.clock import the_clock
from harness.rollout.agents import SessionEnded
from harness.rollout.crashes import end_reason_of
from harness.rollout.frameworks.recording import current_recording


class FrameworkSession(ABC):
    """One conversation with an agent. Sessions share the agent object, and nothing else.

    After the first turn the framework keeps the history, since it holds more than messages do:
    signed reasoning, the agent that was handed to, the graph's state.
    """

    agent: ClassVar[Any]
    spec: ClassVar[AgentArm]
    step_limit_error: ClassVar[type[Exception]]
    """What the framework raises when a turn takes more than the arm's `max_steps`."""
    context: Any = None
    """The object that the agent's tools are given, and may change."""
    can_try_again = True
    """After an outage, whether the turn can be played again, or only the whole session."""
    goes_on_after_an_outage = False
    """Whether another try starts where the last one stopped, so that the calls made still count."""
    _has_started = False

    @classmethod
    def bound_to(cls, agent: Any, spec: AgentArm) -> type[Self]:
        return type(cls.__name__, (cls,), {"agent": agent, "spec": spec})

    @abstractmethod
    async def start(self, history: Sequence[Message], context: dict[str, Any]) -> None:
        """Take in the logged messages before the opening."""

    @abstractmethod
    async def answer(self, text: str) -> Any:
        """Answer as any agent may. After an outage, it is called again with the same text."""

    async def __call__(self, messages: list[Message], case: Any, params: dict[str, Any]) -> Any:
        if not self._has_started:
            # A logged system prompt is another assistant's. This one brings its own.
            history = [each for each in messages[:-1] if each["role"] != "system"]
            await self.start(history, case.metadata | params)
            self._has_started = True
        context_before = repr(self.context)
        self.can_try_again = True
        try:
            answer = await self.answer(messages[-1]["content"])
        except self.step_limit_error as error:
            self._raise_a_hidden_outage()
            problem = f"{type(error).__name__}, with a `max_steps` of {self.spec.max_steps}"
            raise SessionEnded(EndReason.TOOL_LOOP, problem) from None
        finally:
            self.can_try_again &= repr(self.context) == context_before
        self._raise_a_hidden_outage()
        return answer

    def _raise_a_hidden_outage(self) -> None:
        for error in list(current_recording().errors.values()):
            if end_reason_of(error, was_handled=True) is EndReason.SERVER_ERROR:
                self.can_try_again = False  # the framework's history now has the turn
                raise error


def run_sync_on_shared_loop(wrapped: Any, instance: Any, args: Any, kwargs: Any) -> Any:
    """Stands in for a framework's `run_sync`, whose loop would be another in each call's thread.

    The agent's client is bound to the first loop that it meets, and would fail on the others.
    """
    call = current_call.get()
    if not call or asyncio._get_running_loop():
        return wrapped(*args, **kwargs)
    was_on_loop = call.is_on_loop
    running = asyncio.run_coroutine_threadsafe(instance.run(*args, **kwargs), the_clock().loop)
    call.outcome.add_done_callback(lambda _: running.cancel())
    call.is_on_loop = True  # so that another arm which blocks the loop cannot time it out
    try:
        return running.result()
    finally:
        call.is_on_loop = was_on_loop


def as_reply(output: Any) -> str:
    """A final output that is no message, such as structured output, as the user's text."""
    if isinstance(output, str):
        return output
    return pydantic_core.to_json(output, bytes_mode="base64", serialize_unknown=True).decode()


def as_instance(kind: Any, context: dict[str, Any]) -> Any:
    """The context as the dataclass or model that an agent declares for it, if it declares one."""
    if is_dataclass(kind):
        fields = kind.__dataclass_fields__
        return kind(**{name: value for name, value in context.items() if name in fields})  # type: ignore[operator]
    if isinstance(kind, type) and issubclass(kind, pydantic.BaseModel):
        return kind.model_validate(context)
    return context


def waits_for_approval() -> Exception:
    return RuntimeError("the agent stopped for an approval: wrap it in a function that gives one")
