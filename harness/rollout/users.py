"""The user's side: a script, and a model that works from a brief and sees the roles flipped."""

from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from harness.core.case import Brief
from harness.core.config.roles import AnyUser, FunctionUser, UserSpec
from harness.core.errors import (
    BlockedError,
    CallError,
    CassetteMissError,
    ContextOverflowError,
    InputError,
    MeasurementError,
    RequestRefusedError,
)
from harness.core.instrument import Part
from harness.core.messages import Message, message, spoken
from harness.core.session import EndReason
from harness.models.calls import Calls
from harness.models.chat import DECLINED, OPENER, Reply, Request
from harness.models.pool import CheckedModel, Models
from harness.models.thinking import Ask, Thinking, ask_with_room, try_switch, with_its_effect
from harness.models.trials import model_key, tried_once
from harness.rollout.agents import SessionEnded, restart_if_answered
from harness.rollout.function_user import FunctionSimulator
from harness.rollout.history import or_nothing
from harness.rollout.utterance import Utterance, flaw_in, leaves_its_role, read_utterance, says_no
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
# Given a bare reply in the user's role, a small model answers it as an assistant would.
BEFORE_A_REPLY = "The assistant replied:\n"
AFTER_A_REPLY = "(Write your next message to the assistant.)"
# Models write [END] for any ending, but answer a direct question well.
LAST_QUESTION = (
    "(You leave the chat. Did the assistant help you reach your goal? Answer only yes or no.)"
)

_TRIAL_BRIEF = Brief(goal="Get three easy sums for your daughter to practise on.")
_TRIAL = [
    message("user", "Can you give me some easy sums for my daughter?"),
    message("assistant", "Here is the first. What is two and two?"),
]
# A weak model that loses track of its side here may well keep to it in other conversations.
_WOULD_ALWAYS_FAIL = {
    EndReason.USER_BLANK: f"wrote nothing in {ATTEMPTS} tries; name another `user.model`",
    EndReason.USER_CUT_OFF: f"was cut off in {ATTEMPTS} tries; raise `user.max_tokens`",
}

_LONGEST_ACKNOWLEDGEMENT = 4  # words, as in "Yes, please go ahead."


@dataclass(frozen=True, slots=True)
class Simulator:
    model: CheckedModel
    spec: UserSpec
    thinking: Thinking = Thinking.LEFT_ALONE

    @property
    def part(self) -> Part:
        prompts = INSTRUCTIONS, BEFORE_A_REPLY, AFTER_A_REPLY, LAST_QUESTION
        content = self.model.identity | self.thinking.identity, *prompts
        details = self.model.details | self.thinking.identity
        return Part.of(self.spec.model, content, model=self.spec.model, **details)

    async def speak(
        self, brief: Brief, messages: Sequence[Message], turn: int, calls: Calls
    ) -> Utterance:
        """The user's next message, or `SessionEnded`."""

        async def ask(request: Request, attempt: int) -> Reply:
            key = CallKey(turn, "user", 0, attempt)
            restart_if_answered(key, calls)
            return await calls.ask(self.model.model, key, request)

        with _ending_the_session():
            said = await self.sample(brief, spoken(messages), ask)
        return said._replace(correction=said.correction or _asks_again(said.text, messages))

    async def gave_up(
        self, brief: Brief, messages: Sequence[Message], turn: int, calls: Calls
    ) -> bool:
        """Whether a user who has written [END] says, when asked, that it left empty-handed."""

        async def ask(request: Request, attempt: int) -> Reply:
            return await calls.ask(self.model.model, CallKey(turn, "user", 1, attempt), request)

        request = self.request(brief, spoken(messages), LAST_QUESTION)
        with _ending_the_session():
            for attempt in range(ATTEMPTS):
                reply = await ask_with_room(ask, request, attempt, self.spec, attempt > 0)
                if reply.finish_reason != "length":
                    return says_no(reply.text)
        raise SessionEnded(EndReason.USER_CUT_OFF)

    async def sample(self, brief: Brief, seen: Sequence[Message], ask: Ask) -> Utterance:
        """Ask until a message is fit to send, a few times at most."""
        request = self.request(brief, seen)
        was_cut_off = False
        for attempt in range(ATTEMPTS):
            reply = await ask_with_room(ask, request, attempt, self.spec, was_cut_off)
            if reply.finish_reason == "length":
                # It may be reasoning with no closing tag yet, so even its markers mean nothing.
                flaw, was_cut_off = EndReason.USER_CUT_OFF, True
                continue
            if reply.finish_reason == DECLINED:
                flaw = EndReason.USER_BLOCKED
                continue
            said = read_utterance(reply.text.replace(AFTER_A_REPLY, ""))  # a model may repeat it
            if said.ending and not said.text:
                raise SessionEnded(said.ending)
            if (found := flaw_in(said.text, seen[-1]["content"])) is not None:
                flaw = found
            elif leaves_its_role(said.text, seen):
                flaw = EndReason.USER_WROTE_BOTH_SIDES
            else:
                return said
        raise SessionEnded(flaw)

    def request(self, brief: Brief, seen: Sequence[Message], asked: str = AFTER_A_REPLY) -> Request:
        """Show the conversation, which ends on a reply, with the roles flipped."""
        flipped = [*map(_flipped, seen[:-1]), _flipped(seen[-1], asked)]
        opener = [] if flipped[0]["role"] == "user" else [message("user", OPENER)]
        messages = [message("system", self._briefing(brief)), *opener, *flipped]
        return Request(messages, skip_thinking=self.thinking.is_switched_off)

    def _briefing(self, brief: Brief) -> str:
        facts = {
            "Who you are": brief.persona,
            "How you write": brief.style,
            "Your goal": brief.goal,
        }
        lines = (f"{label}: {fact}" for label, fact in facts.items() if fact)
        return "\n".join(filter(None, (INSTRUCTIONS, self.spec.instructions, *lines)))


AnySimulator = Simulator | FunctionSimulator


async def open_user(models: Models, spec: AnyUser, folder: Path) -> AnySimulator:
    if isinstance(spec, FunctionUser):
        return FunctionSimulator(spec, folder, models.slots)
    return await open_simulator(models, spec)


async def open_simulator(models: Models, spec: UserSpec) -> Simulator:
    """Open the simulated user, and make sure that it can continue a made-up exchange."""
    checked = await models.open("user", spec)
    trial = partial(_tried, Simulator(checked, spec))
    return Simulator(checked, spec, await tried_once(model_key(checked), trial))


async def _tried(simulator: Simulator) -> Thinking:
    """Try the made-up exchange, and give what it showed of the model's thinking."""
    model, spec = simulator.model.model, simulator.spec
    try:
        switch = await try_switch(model, spec)
        simulator = replace(simulator, thinking=switch)
        request = simulator.request(_TRIAL_BRIEF, _TRIAL)
        simulator = replace(simulator, thinking=await with_its_effect(switch, model, request))
        await simulator.sample(_TRIAL_BRIEF, _TRIAL, model.chat)
    except CassetteMissError:
        pass  # the cassette was recorded without this trial
    except SessionEnded as ended:
        if problem := _WOULD_ALWAYS_FAIL.get(ended.reason):
            raise InputError(f"user: on a made-up exchange, {spec.model} {problem}") from None
    except (RequestRefusedError, ContextOverflowError) as error:
        raise InputError(f"user: a made-up exchange was refused: {error}") from None
    except CallError as error:
        raise MeasurementError(f"user: {error}") from None
    return simulator.thinking


@contextmanager
def _ending_the_session() -> Iterator[None]:
    try:
        yield
    except ContextOverflowError as error:
        raise SessionEnded(EndReason.USER_CONTEXT_OVERFLOW, str(error)) from None
    except BlockedError as error:
        raise SessionEnded(EndReason.USER_BLOCKED, str(error)) from None


def _flipped(said: Message, asked: str = AFTER_A_REPLY) -> Message:
    text = or_nothing(said["content"])
    if said["role"] == "user":
        return message("assistant", text)
    return message("user", f"{BEFORE_A_REPLY}{text}\n\n{asked}")


def _asks_again(text: str, messages: Sequence[Message]) -> bool:
    """Whether the user has to repeat a request, which is a correction with or without a marker."""
    earlier = (each["content"].strip().casefold() for each in messages if each["role"] == "user")
    words = text.split(maxsplit=_LONGEST_ACKNOWLEDGEMENT)
    return len(words) > _LONGEST_ACKNOWLEDGEMENT and text.casefold() in earlier


@dataclass
class BriefedUser:
    """The user of one session: the case's script, and then the simulator if it hands over."""

    brief: Brief
    simulator: AnySimulator | None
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

    async def gave_up(self, messages: Sequence[Message], turn: int) -> bool:
        if not isinstance(self.simulator, Simulator):  # a function means the marker that it wrote
            return False
        return await self.simulator.gave_up(self.brief, messages, turn, self.calls)
