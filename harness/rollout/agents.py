"""What plays an arm: a model, or a user's own agent (`user_agents.py`).

Both take one step at a time. A step that ends in tool calls has them run, and is followed by
another, so a function uses the scenario's tools exactly as a model does.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

from harness.core.errors import ContextOverflowError
from harness.core.messages import Message, message
from harness.core.session import EndReason
from harness.models.calls import Calls
from harness.models.chat import ChatModel, Echo, Request, SentMessage
from harness.rollout.history import without_the_note
from harness.rollout.returned import AgentStep
from harness.store.journal import CallKey

Declarations = Sequence[dict[str, Any]]


class SessionEnded(Exception):
    def __init__(self, reason: EndReason, error: str | None = None) -> None:
        super().__init__(reason)
        self.reason, self.error = reason, error


class StateLost(Exception):
    """After a resume or an outage, state cannot be restored, so the session must start again."""


def restart_if_answered(key: CallKey, calls: Calls) -> None:
    """Raise `StateLost` if the user's message is to be written anew, but has a reply on record."""
    earlier = calls.journal.earlier
    if key not in earlier and CallKey(key.turn, "arm", 0) in earlier:
        raise StateLost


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
        said = message("assistant", without_the_note(reply.text))
        if reply.tool_calls:
            said["tool_calls"] = reply.tool_calls
        if reply.tool_calls or messages[-1]["role"] == "tool":
            self._echoes[len(messages)] = reply.echo or {}
        return AgentStep([said], reply.reasoning, reply.latency)
