"""What plays an arm: a model, or a user's own function.

Both take one step at a time. A step that ends in tool calls has them run, and is followed by
another, so a function uses the scenario's tools exactly as a model does.
"""

import copy
import inspect
import time
import uuid
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Protocol

from harness.core.config.roles import AgentArm
from harness.core.errors import ContextOverflowError
from harness.core.messages import Message, message
from harness.core.session import EndReason
from harness.files import usercode
from harness.models.calls import Calls
from harness.models.chat import ChatModel, Echo, Request, SentMessage
from harness.models.limits import Slots
from harness.rollout.returned import AgentStep, step_from
from harness.store.journal import CallKey

Declarations = Sequence[dict[str, Any]]


class SessionEnded(Exception):
    def __init__(self, reason: EndReason, error: str | None = None) -> None:
        super().__init__(reason)
        self.reason, self.error = reason, error


class StateLost(Exception):
    """A resumed agent's state cannot be restored, so its session must start again."""


class Agent(Protocol):
    """The arm's side of one session."""

    async def step(self, messages: Sequence[Message], key: CallKey) -> AgentStep:
        """The next messages, or `SessionEnded`."""


@dataclass
class ModelAgent:
    """Keeps what the server wants back with its replies, so that no other role can see it. A resume
    takes every step again from the journal, and so has it too."""

    model: ChatModel
    tools: Declarations
    calls: Calls
    _echoes: dict[int, Echo] = field(default_factory=dict, init=False)
    """By the position of their message, since a history only grows."""

    async def step(self, messages: Sequence[Message], key: CallKey) -> AgentStep:
        sent = list(messages)
        for position, echo in self._echoes.items():
            echoing: SentMessage = {**messages[position], "echo": echo}
            sent[position] = echoing
        try:
            reply = await self.calls.ask(self.model, key, Request(sent, self.tools))
        except ContextOverflowError as error:
            raise SessionEnded(EndReason.ARM_CONTEXT_OVERFLOW, str(error)) from None
        said = message("assistant", reply.text)
        if reply.tool_calls:
            said["tool_calls"] = reply.tool_calls
        if reply.tool_calls or messages[-1]["role"] == "tool":
            self._echoes[len(messages)] = reply.echo or {}
        return AgentStep([said], reply.reasoning, reply.latency)


@dataclass
class FunctionAgent:
    """Calls `function(messages)`, with any of `state`, `session_id`, `seed` and `tools` that it
    names. A class is made once for each session and then called in the same way."""

    function: Callable[..., Any]
    spec: AgentArm
    tools: Declarations
    slots: Slots
    calls: Calls

    def __post_init__(self) -> None:
        function = self.function
        self._is_class = inspect.isclass(function)
        called = inspect.getattr_static(function, "__call__") if self._is_class else function
        self._wants = inspect.signature(called).parameters
        self._offer = {"state": {}, "session_id": uuid.uuid4().hex, "tools": self.tools}
        self._state_lost = False

    async def step(self, messages: Sequence[Message], key: CallKey) -> AgentStep:
        if (done := self.calls.journal.earlier.get(key)) is not None:
            self._state_lost = done.get("state") is None
            self._offer["state"] = copy.deepcopy(done.get("state"))
        elif self._state_lost:
            raise StateLost
        else:
            done = await self._attempt(messages, key)
            self.calls.journal.record(key, done)
        if "failure" in done:
            raise SessionEnded(EndReason(done["failure"]), done["error"])
        return AgentStep(done["messages"], done["reasoning"], done.get("latency"))

    async def _attempt(self, messages: Sequence[Message], key: CallKey) -> dict[str, Any]:
        offer = self._offer | {"seed": self.calls.seed(key)}
        wanted = {name: value for name, value in offer.items() if name in self._wants}
        restorable = not self._is_class and "session_id" not in wanted
        try:
            async with self.slots:  # the wait for a slot is on no arm's clock
                if inspect.isclass(self.function):
                    self.function = await self._call()
                history, began = copy.deepcopy(messages), time.monotonic()
                returned = await self._call(history, **wanted)
                latency = round(time.monotonic() - began, 6)
            step = step_from(returned, messages)._replace(latency=latency)
        except TimeoutError as error:
            problem = str(error) or f"no reply in {self.spec.timeout:g} s"
            return {"failure": EndReason.ARM_TIMEOUT, "error": problem}
        except (usercode.UserCodeError, ValueError) as error:
            return {"failure": EndReason.ARM_ERROR, "error": str(error)}
        state = usercode.as_json(self._offer["state"]) if restorable else None
        return step._asdict() | {"state": state}

    async def _call(self, *args: Any, **kwargs: Any) -> Any:
        work = partial(self.function, *args, **kwargs)
        owner = f"the arm {self.calls.journal.key.arm}"
        return await usercode.call(work, owner=owner, timeout=self.spec.timeout)
