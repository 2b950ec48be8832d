"""Playing one session, turn by turn, until something ends it.

A goal ends nothing: what holds now may be undone later, so the user is always heard out. It is
still decided after every turn, since each turn is the last one at some smaller depth.
"""

from collections.abc import Callable, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, field, replace

from harness.core.case import Case
from harness.core.errors import CallError, RequestRefusedError
from harness.core.messages import Message, message
from harness.core.session import ARM_FAULTS, EndReason, Session, SessionKey, Turn
from harness.models.calls import Calls
from harness.rollout.agents import SessionEnded
from harness.rollout.arm_turn import ArmPlayer
from harness.rollout.refusals import end_reason_for
from harness.rollout.users import BriefedUser
from harness.rollout.utterance import Utterance
from harness.scoring.rule_answers import as_written, goal_rules
from harness.scoring.rules import RuleEvaluator, UndecidedError
from harness.scoring.turn_view import TurnView

Watcher = Callable[[SessionKey, int, Sequence[Message]], None]
WATCHER: ContextVar[Watcher | None] = ContextVar("watcher", default=None)
"""Where it is set, it is given each turn's number and messages as soon as the arm has replied."""

_RAN_ITS_COURSE = {
    EndReason.MAX_TURNS,
    EndReason.GOAL_SATISFIED,
    EndReason.SCRIPT_ENDED,
    EndReason.USER_ENDED,
    EndReason.USER_GAVE_UP,
}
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
                await self._turn_or_leave(number)
        except SessionEnded as ended:
            reason, error = ended.reason, ended.error
        except CallError as failure:
            reason, error = EndReason(failure.cause), str(failure)
        except UndecidedError as failure:
            reason, error = _UNDECIDED.get(failure.cause, EndReason.CHECK_ERROR), str(failure)
        return Session(
            *self.calls.journal.key,
            messages=self.messages,
            history_length=len(self.case.messages),
            turns=self.turns,
            end_reason=reason,
            end_turn=number,
            completed=self._completed(reason) if self.case.goal else None,
            error=error,
        )

    def _completed(self, reason: EndReason) -> bool | None:
        """None where another role cut the conversation short, so that nobody knows how it ends."""
        if reason in _RAN_ITS_COURSE:
            return self.turns[-1].completed
        return False if reason in ARM_FAULTS else None

    async def _turn_or_leave(self, number: int) -> None:
        try:
            await self._turn(number)
        except SessionEnded as ended:
            has_left = ended.reason is EndReason.USER_ENDED
            if has_left and await self.user.gave_up(self.messages, number):
                raise SessionEnded(EndReason.USER_GAVE_UP) from None
            raise

    async def _turn(self, number: int) -> None:
        said = Utterance("")
        if number:
            said = await self.user.speak(self.messages, number)
            self.messages.append(message("user", said.text))
        try:
            self.turns.append(await self.arm.take_turn(self.messages, number, said.correction))
        except RequestRefusedError as refusal:
            reason = await end_reason_for(refusal, self.arm, self.messages, number)
            raise SessionEnded(reason, str(refusal)) from None
        if watcher := WATCHER.get():
            watcher(self.calls.journal.key, number, self.messages[self.turns[-1].start - 1 :])
        if self.case.goal or self.case.user.script or self.case.user.one_turn:
            await self._apply_scenario(number)
        if said.ending:
            raise SessionEnded(said.ending)

    async def _apply_scenario(self, number: int) -> None:
        case, turn = self.case, self.turns[-1]
        view = TurnView.of(case, self.messages, self.turns, self.arm.state, len(case.messages))
        missed = await self._missed_goal(view)
        completed = missed is None if case.goal else None
        self.turns[-1] = replace(turn, completed=completed, missed_goal=missed)
        if not await self.user.has_a_line(view) and not case.user.simulated:
            raise SessionEnded(EndReason.GOAL_SATISFIED if completed else EndReason.SCRIPT_ENDED)

    async def _missed_goal(self, view: TurnView) -> str | None:
        """Give the first rule of the goal that does not hold, as a suite would spell it."""
        for label, rule in goal_rules(self.case).items():
            if not await self.evaluator.holds(rule, view, label, self.calls):
                return as_written(rule)
        return None
