"""The user's side: a script, and a model that works from a brief and sees the roles flipped."""

from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass

from harness.core.case import Brief
from harness.core.config.roles import UserSpec
from harness.core.errors import BlockedError, ContextOverflowError
from harness.core.instrument import Part
from harness.core.messages import Message, message, spoken
from harness.core.session import EndReason
from harness.models.calls import Calls
from harness.models.chat import OPENER, Request
from harness.models.pool import CheckedModel
from harness.rollout.agents import SessionEnded
from harness.rollout.history import or_nothing
from harness.rollout.utterance import Utterance, flaw_in, read_utterance
from harness.scoring.rules import RuleEvaluator
from harness.scoring.turn_view import TurnView
from harness.store.journal import CallKey

ATTEMPTS = 3
# It says nothing of a depth limit, so that a deep session holds every shallower one.
INSTRUCTIONS = """\
You are playing a person who is chatting with an AI assistant. You are the one who wants help. \
Write only that person's next message, in the language, tone and length of their earlier ones. \
Never write the assistant's side, and never offer to help.
If the message corrects the assistant or repeats something that it ignored, start with [CORRECTION].
When you have what you came for, finish with [END].
If you would leave without it, finish with [GIVE UP] instead."""

_LONGEST_ACKNOWLEDGEMENT = 4  # words, as in "Yes, please go ahead."


@dataclass(frozen=True, slots=True)
class Simulator:
    model: CheckedModel
    spec: UserSpec

    @property
    def part(self) -> Part:
        content = self.model.identity, INSTRUCTIONS
        return Part.of(self.spec.model, content, model=self.spec.model, **self.model.details)

    async def speak(
        self, brief: Brief, messages: Sequence[Message], turn: int, calls: Calls
    ) -> Utterance:
        """The user's next message, or `SessionEnded`."""
        seen = spoken(messages)
        request = Request([message("system", self._briefing(brief)), *_flipped(seen)])
        for attempt in range(ATTEMPTS):
            key = CallKey(turn, "user", 0, attempt)
            try:
                reply = await calls.ask(self.model.model, key, request)
            except ContextOverflowError as error:
                raise SessionEnded(EndReason.USER_CONTEXT_OVERFLOW, str(error)) from None
            except BlockedError as error:
                raise SessionEnded(EndReason.USER_BLOCKED, str(error)) from None
            said = read_utterance(reply.text)
            if said.ending and not said.text:
                raise SessionEnded(said.ending)
            flaw = flaw_in(said.text, seen[-1]["content"])
            if flaw is None:
                return said._replace(correction=said.correction or _asks_again(said.text, messages))
        raise SessionEnded(flaw or EndReason.USER_BLANK)

    def _briefing(self, brief: Brief) -> str:
        facts = {
            "Who you are": brief.persona,
            "How you write": brief.style,
            "Your goal": brief.goal,
        }
        lines = (f"{label}: {fact}" for label, fact in facts.items() if fact)
        return "\n".join(filter(None, (INSTRUCTIONS, self.spec.instructions, *lines)))


def _flipped(seen: Sequence[Message]) -> list[Message]:
    flipped = [
        message("assistant" if each["role"] == "user" else "user", or_nothing(each["content"]))
        for each in seen
    ]
    return flipped if flipped[0]["role"] == "user" else [message("user", OPENER), *flipped]


def _asks_again(text: str, messages: Sequence[Message]) -> bool:
    """Whether the user has to repeat a request, which is a correction with or without a marker."""
    earlier = (each["content"].strip().casefold() for each in messages if each["role"] == "user")
    return len(text.split()) > _LONGEST_ACKNOWLEDGEMENT and text.casefold() in earlier


@dataclass
class BriefedUser:
    """The user of one session: the case's script, and then the simulator if it hands over."""

    brief: Brief
    simulator: Simulator | None
    evaluator: RuleEvaluator
    calls: Calls

    def __post_init__(self) -> None:
        self._lines = deque(self.brief.script)

    async def has_a_line(self, view: TurnView) -> bool:
        """Whether the script goes on, now that the user has seen this turn."""
        while self._lines and (unless := self._lines[0].unless):
            label = f"<line {len(self.brief.script) - len(self._lines)}>"
            if not await self.evaluator.holds(unless, view, label, self.calls):
                break
            self._lines.popleft()
        return bool(self._lines)

    async def speak(self, messages: Sequence[Message], turn: int) -> Utterance:
        """The message that opens this turn, or `SessionEnded`."""
        if self._lines:
            line = self._lines.popleft()
            return Utterance(line.say, correction=line.correction)
        assert self.simulator is not None, "checked when the run is planned"
        return await self.simulator.speak(self.brief, messages, turn, self.calls)
