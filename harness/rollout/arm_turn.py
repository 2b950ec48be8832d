"""One turn of an arm: its steps, and the tools that it calls on the way to its reply."""

from dataclasses import dataclass

from harness.core import jsonio
from harness.core.case import Case
from harness.core.config.roles import Arm
from harness.core.messages import Message, ToolCall, message, tool_calls_in
from harness.core.session import EndReason, Turn
from harness.rollout.agents import Agent, SessionEnded
from harness.rollout.history import prompt
from harness.rollout.tools import ToolSet
from harness.store.journal import CallKey


@dataclass(slots=True)
class ArmPlayer:
    """The arm's side of one session."""

    case: Case
    arm: Arm
    agent: Agent
    tools: ToolSet

    async def take_turn(self, messages: list[Message], number: int, correction: bool) -> Turn:
        """Add the arm's messages to `messages`, up to its reply, or raise `SessionEnded`."""
        start = len(messages)
        bad_calls = 0
        thoughts = []
        for count in range(self.arm.max_steps):
            history = prompt(messages, self.arm.system_prompt)
            step = await self.agent.step(history, CallKey(number, "arm", count))
            messages += step.messages
            thoughts.append(step.reasoning)
            if "tool_calls" not in messages[-1]:
                has_state = self.tools.state or self.case.state
                return Turn(
                    start=start,
                    end=len(messages),
                    bad_tool_calls=bad_calls,
                    correction=correction,
                    reasoning="\n".join(filter(None, thoughts)) or None,
                    state=jsonio.dumps(self.tools.state).decode() if has_state else None,
                )
            bad_calls += await self._run_tools(messages, number, count)
        problem = f"still calling tools after {self.arm.max_steps} steps"
        raise SessionEnded(EndReason.TOOL_LOOP, problem)

    async def _run_tools(self, messages: list[Message], number: int, step: int) -> int:
        """Answer the last message's calls, and say how many were malformed."""
        calls = _with_ids(messages)
        messages[-1] = {**messages[-1], "tool_calls": calls}
        results = await self.tools.run(calls, number, step)
        for call, result in zip(calls, results, strict=True):
            messages.append({**message("tool", result.content), "tool_call_id": call["id"]})
        return sum(result.bad_call for result in results)


def _with_ids(messages: list[Message]) -> list[ToolCall]:
    """The last message's calls, each with an id of its own for its result to match."""
    taken = {call["id"] for call in tool_calls_in(messages[:-1])}
    calls: list[ToolCall] = []
    for call in messages[-1]["tool_calls"]:
        # Nine letters and digits, which is the strictest form that a template asks for.
        call_id = call["id"] if call["id"] and call["id"] not in taken else f"call{len(taken):05}"
        taken.add(call_id)
        calls.append({**call, "id": call_id})
    return calls
