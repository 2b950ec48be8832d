"""One turn of an arm: its steps, and the tools that it calls on the way to its reply."""

from dataclasses import dataclass, field
from itertools import chain, count
from typing import Any

from harness.core import jsonio
from harness.core.case import Case
from harness.core.config.roles import Arm
from harness.core.messages import Message, ToolCall, message, reply_text, tool_calls_in
from harness.core.session import EndReason, Turn
from harness.core.state import State
from harness.files.running.call import for_agents
from harness.models.written_calls import holds_a_call
from harness.rollout.agents import Agent, SessionEnded
from harness.rollout.history import prompt
from harness.rollout.returned import AgentStep
from harness.rollout.session_tools import SessionTools, ToolResult
from harness.store.journal import CallKey


@dataclass(slots=True)
class ArmPlayer:
    """The arm's side of one session."""

    case: Case
    arm: Arm
    agent: Agent
    tools: SessionTools
    environment: Any
    """The object that the config's `environment` made, if there is one."""
    state: State = field(init=False)
    """The tools' state after the last finished turn."""
    _prompt: list[Message] = field(default_factory=list, init=False)
    _prompted: int = field(default=0, init=False)
    """How many of the session's messages have been put in the prompt."""

    async def take_turn(self, messages: list[Message], number: int, correction: bool) -> Turn:
        """Add the arm's messages to `messages`, up to its reply, or raise `SessionEnded`."""
        start = len(messages)
        results: dict[str, ToolResult] = {}
        ran_with: dict[str, Any] = {}
        thoughts, unseen_calls = [], None
        overlaps: list[list[int]] = []
        latency: float | None = 0.0
        for index in range(self.arm.max_steps):
            step = await self._step(messages, CallKey(number, "arm", index))
            overlaps += ([len(messages) + at for at in pair] for pair in step.overlaps)
            ran_with |= {f"{len(messages) + at}.{nth}": each for at, nth, each in step.ran_with}
            messages += step.messages
            thoughts.append(step.reasoning)
            unseen_calls = unseen_calls or step.unseen_calls
            latency = None if latency is None or step.latency is None else latency + step.latency
            if "tool_calls" not in messages[-1]:
                await self.tools.observe(messages)
                self.state = self.tools.state.snapshot
                state, state_changes = self.tools.state.end_turn()
                return Turn(
                    start=start,
                    end=len(messages),
                    bad_tool_calls=sum(result.bad_call for result in results.values()),
                    correction=correction,
                    reasoning="\n".join(filter(None, thoughts)) or None,
                    state=state,
                    state_changes=state_changes,
                    tool_arguments=_tool_arguments(results, ran_with),
                    call_in_text=self._left_a_call_as_text(messages[start:]),
                    latency=latency,
                    unseen_calls=unseen_calls,
                    overlaps=jsonio.dumps(overlaps).decode() if overlaps else None,
                )
            results |= await self._run_tools(messages, number, index)
        problem = f"still calling tools after {self.arm.max_steps} steps"
        raise SessionEnded(EndReason.TOOL_LOOP, problem)

    def _left_a_call_as_text(self, turn: list[Message]) -> bool:
        """A reply may quote a call that the turn really made."""
        called = {call["function"]["name"] for call in tool_calls_in(turn)}
        uncalled = [name for name in self.tools.offered if name not in called]
        return holds_a_call(reply_text(turn[-1:]), uncalled)

    async def _step(self, messages: list[Message], key: CallKey) -> AgentStep:
        # A history only grows, so a deep session prepares each message once.
        system_prompt = None if self._prompted else self.arm.system_prompt
        self._prompt += prompt(messages[self._prompted :], system_prompt)
        self._prompted = len(messages)
        before = for_agents.set(self.environment)
        try:
            return await self.agent.step(self._prompt, key)
        finally:
            for_agents.reset(before)

    async def _run_tools(
        self, messages: list[Message], number: int, step: int
    ) -> dict[str, ToolResult]:
        """Answer the last message's calls, and give the results by call id."""
        calls = _with_ids(messages)
        messages[-1] = {**messages[-1], "tool_calls": calls}
        results = await self.tools.run(calls, number, step)
        for call, result in zip(calls, results, strict=True):
            messages.append({**message("tool", result.content), "tool_call_id": call["id"]})
        return {call["id"]: result for call, result in zip(calls, results, strict=True)}


def _tool_arguments(results: dict[str, ToolResult], by_place: dict[str, Any]) -> str | None:
    """The calls that an agent ran go by their place, since it may use an id again."""
    by_call = by_place | {
        call_id: each.arguments for call_id, each in results.items() if each.arguments is not None
    }
    return jsonio.dumps(by_call).decode() if by_call else None


def _with_ids(messages: list[Message]) -> list[ToolCall]:
    """The last message's calls, each with an id of its own for its result to match."""
    taken = {call["id"] for call in tool_calls_in(messages[:-1])}
    calls: list[ToolCall] = []
    for call in messages[-1]["tool_calls"]:
        # Nine letters and digits, which is the strictest form that a template asks for.
        fresh = (f"call{number:05}" for number in count(len(taken)))
        call_id = next(each for each in chain([call["id"]], fresh) if each and each not in taken)
        taken.add(call_id)
        calls.append({**call, "id": call_id})
    return calls
