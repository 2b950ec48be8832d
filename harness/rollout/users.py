"""The user's side: a script, and a model that works from a brief and sees the roles flipped."""

import re
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from harness.core.case import Brief
from harness.core.config.roles import UserSpec
from harness.core.errors import ContextOverflowError
from harness.core.instrument import Part
from harness.core.messages import Message, message, spoken
from harness.core.session import EndReason
from harness.models.calls import Calls
from harness.models.chat import OPENER, Request
from harness.models.pool import CheckedModel
from harness.rollout.agents import SessionEnded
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
When you have what you came for, or would give up, finish with [END]."""

_SHORT_QUOTE = 60  # characters
_PIECE = 16
_END = re.compile(r"\[END\]", re.IGNORECASE)
_CORRECTION = re.compile(r"\[CORRECTION\]:?", re.IGNORECASE)
_OWN_LABEL = re.compile(r"\A\W*(?:user|customer|human)\**:\**", re.IGNORECASE)
_OTHER_SIDE = re.compile(r"^\W*(?:assistant|ai|agent|bot|user)\**:", re.IGNORECASE | re.MULTILINE)


class Utterance(NamedTuple):
    text: str
    is_last: bool = False
    correction: bool = False


@dataclass(frozen=True, slots=True)
class Simulator:
    model: CheckedModel
    spec: UserSpec

    @property
    def part(self) -> Part:
        return Part.of(self.spec.model, (self.model.identity, INSTRUCTIONS), model=self.spec.model)

    async def speak(
        self, brief: Brief, messages: Sequence[Message], turn: int, calls: Calls
    ) -> Utterance:
        """The user's next message, or `SessionEnded`."""
        seen = spoken(messages)
        request = Request([message("system", self._briefing(brief)), *_flipped(seen)])
        earlier = {m["content"].strip().casefold() for m in messages if m["role"] == "user"}
        for attempt in range(ATTEMPTS):
            key = CallKey(turn, "user", 0, attempt)
            try:
                reply = await calls.ask(self.model.model, key, request)
            except ContextOverflowError as error:
                raise SessionEnded(EndReason.USER_CONTEXT_OVERFLOW, str(error)) from None
            said = _utterance(reply.text)
            if said.is_last and not any(map(str.isalnum, said.text)):
                raise SessionEnded(EndReason.USER_ENDED)
            flaw = _flaw(said.text, earlier, seen[-1]["content"])
            if flaw is None:
                return said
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
        message("assistant" if each["role"] == "user" else "user", each["content"] or "(nothing)")
        for each in seen
    ]
    return flipped if flipped[0]["role"] == "user" else [message("user", OPENER), *flipped]


def _utterance(text: str) -> Utterance:
    text, *after_the_end = _END.split(text, maxsplit=1)
    if after_the_end and not text.strip():
        text = _END.sub("", after_the_end[0])
    text, corrections = _CORRECTION.subn("", text)
    return Utterance(_OWN_LABEL.sub("", text).strip(), bool(after_the_end), bool(corrections))


def _parrots(text: str, reply: str) -> bool:
    """Whether it is mostly the arm's own words, as when a model loses track of its side."""
    pieces = [text[end - _PIECE : end] for end in range(_PIECE, len(text) + 1, _PIECE)]
    copied = sum(piece in reply for piece in pieces)
    return copied * _PIECE > max(_SHORT_QUOTE, 0.6 * len(text))


def _flaw(text: str, earlier: set[str], reply: str) -> EndReason | None:
    if not text:
        return EndReason.USER_BLANK
    if (":" in text and _OTHER_SIDE.search(text)) or _parrots(text, reply):
        return EndReason.USER_WROTE_BOTH_SIDES
    return EndReason.USER_REPEATED if text.casefold() in earlier else None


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
