"""Playing one session, turn by turn, until something ends it."""

from dataclasses import dataclass, field, replace

from harness.core.case import Case
from harness.core.errors import CallError
from harness.core.messages import Message, message, reply_text, tool_calls_in
from harness.core.session import ARM_FAULTS, EndReason, Session, Turn
from harness.models.calls import Calls
from harness.rollout.agents import SessionEnded
from harness.rollout.arm_turn import ArmPlayer
from harness.rollout.users import BriefedUser, Utterance
from harness.scoring.rules import RuleEvaluator, UndecidedError
from harness.scoring.turn_view import TurnView

STALL_TURNS = 3
_UNDECIDED = {
    "context_overflow": EndReason.JUDGE_CONTEXT_OVERFLOW,
    "server_error": EndReason.SERVER_ERROR,
    "cassette_miss": EndReason.CASSETTE_MISS,
}


@dataclass(slots=True)
class Play:
    case: Case
    arm: ArmPlayer
    user: BriefedUser
    evaluator: RuleEvaluator
    calls: Calls
    messages: list[Message] = field(init=False)
    turns: list[Turn] = field(init=False)

    async def to_depth(self, depth: int) -> Session:
        """Play the session. Only this loop knows the depth, so it holds every shallower one."""
        self.messages = list(self.case.messages)
        self.turns = []
        reason, error = EndReason.MAX_TURNS, None
        try:
            for number in range(depth + 1):
                await self._turn(number)
        except SessionEnded as ended:
            reason, error = ended.reason, ended.error
        except CallError as failure:
            reason, error = EndReason(failure.cause), str(failure)
        except UndecidedError as failure:
            reason, error = _UNDECIDED.get(failure.cause, EndReason.CHECK_ERROR), str(failure)
        completed = bool(self.turns and self.turns[-1].completed) and reason not in ARM_FAULTS
        return Session(
            *self.calls.journal.key,
            messages=self.messages,
            history_length=len(self.case.messages),
            turns=self.turns,
            end_reason=reason,
            end_turn=number,
            completed=completed if self.case.goal else None,
            error=error,
        )

    async def _turn(self, number: int) -> None:
        said = Utterance("")
        if number:
            said = await self.user.speak(self.messages, number)
            self.messages.append(message("user", said.text))
        self.turns.append(await self.arm.take_turn(self.messages, number, said.correction))
        if self.case.goal or self.case.user.script:
            await self._apply_scenario(number)
        if said.is_last:
            raise SessionEnded(EndReason.USER_ENDED)

    async def _apply_scenario(self, number: int) -> None:
        case, turn = self.case, self.turns[-1]
        view = TurnView.of(case, self.messages, self.turns, self.arm.state, len(case.messages))
        completed = await self._goal_holds(view) if case.goal else None
        self.turns[-1] = replace(turn, completed=completed)
        # A script that goes on may yet undo the goal, so it is heard out.
        if not await self.user.has_a_line(view):
            if completed:
                raise SessionEnded(EndReason.GOAL_SATISFIED)
            if not case.user.simulated:
                raise SessionEnded(EndReason.SCRIPT_ENDED)
        if completed is False and self._stalled():
            raise SessionEnded(EndReason.STALL)

    async def _goal_holds(self, view: TurnView) -> bool:
        rules = sorted(enumerate(self.case.goal), key=lambda each: each[1].ask is not None)
        for index, rule in rules:  # the judge comes last, and only if the free rules hold
            if not await self.evaluator.holds(rule, view, f"<goal {index}>", self.calls):
                return False
        return True

    def _stalled(self) -> bool:
        """Whether the arm has said and done the same thing several turns running."""
        recent = [self.messages[turn.start : turn.end] for turn in self.turns[-STALL_TURNS:]]
        actions = [
            (reply_text(turn), [call["function"] for call in tool_calls_in(turn)])
            for turn in recent
        ]
        return actions.count(actions[-1]) == STALL_TURNS
