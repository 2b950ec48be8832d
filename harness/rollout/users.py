"""The user's side of a session: the case's script, and then the simulator if it hands over."""

from collections import deque
from collections.abc import Sequence
from typing import Protocol

from harness.core.case import Brief
from harness.core.messages import Message
from harness.models.calls import Calls
from harness.rollout.simulator import Simulator, Utterance
from harness.scoring.rules import RuleEvaluator, TurnView


class User(Protocol):
    async def has_a_line(self, view: TurnView) -> bool:
        """Whether the script goes on, now that the user has seen this turn."""

    async def speak(self, messages: Sequence[Message], turn: int) -> Utterance:
        """The message that opens this turn, or `SessionEnded`."""


class BriefedUser:
    def __init__(
        self, brief: Brief, simulator: Simulator | None, evaluator: RuleEvaluator, calls: Calls
    ) -> None:
        self._brief, self._simulator, self._referee, self._calls = (
            brief,
            simulator,
            evaluator,
            calls,
        )
        self._lines = deque(brief.script)

    async def has_a_line(self, view: TurnView) -> bool:
        while self._lines and (unless := self._lines[0].unless):
            label = f"<line {len(self._brief.script) - len(self._lines)}>"
            if not await self._referee.holds(unless, view, label, self._calls):
                break
            self._lines.popleft()
        return bool(self._lines)

    async def speak(self, messages: Sequence[Message], turn: int) -> Utterance:
        if self._lines:
            line = self._lines.popleft()
            return Utterance(line.say, correction=line.correction)
        assert self._simulator is not None, "checked when the run is planned"
        return await self._simulator.speak(self._brief, messages, turn, self._calls)
