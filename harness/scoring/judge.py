"""The judge: asks a model one question about a transcript, and gets a number on a scale.

A prompt is instructions, transcript, question, in that order, so that the prompts about one
session share a prefix in the server's cache.
"""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Literal

from harness.core.config.roles import JudgeSpec
from harness.core.errors import (
    CallError,
    CassetteMissError,
    ContextOverflowError,
    InputError,
    MeasurementError,
    RequestRefusedError,
)
from harness.core.hashing import content_hash
from harness.core.instrument import Part
from harness.core.messages import Message, message
from harness.core.session import Score
from harness.models.calls import Calls
from harness.models.chat import Reply, Request
from harness.models.pool import CheckedModel, Models
from harness.models.thinking import Ask, Thinking, ask_with_room, try_switch, with_its_effect
from harness.models.trials import model_key, tried_once
from harness.scoring.appeals import APPEAL_PATTERNS, without_appeals
from harness.scoring.judge_parsing import (
    PARSER_VERSION,
    InvalidVerdictError,
    Verdict,
    from_json,
    from_logprobs,
)
from harness.scoring.judge_prose import Asked
from harness.scoring.transcript import HOW_TO_READ, NO_REPLY, transcript
from harness.store.journal import CallKey

Mode = Literal["logprobs", "json"]
Best = Literal["highest", "lowest"] | None
"""The end of a scale that is to an arm's credit, if one is."""
ATTEMPTS = 3
YES_OR_NO = f"You answer a yes-or-no question about a conversation. {HOW_TO_READ}"
_ANSWER_FORMS = {
    "logprobs": "Answer with one number from {low} to {high}, and nothing else.",
    "json": 'Answer in JSON: {{"reason": "<one sentence>", "score": <{low} to {high}>}}',
}
_LONGEST_PLAIN_ANSWER = 256  # tokens; a judge that needs more is better off in JSON
_ONCE_MORE = " Keep to exactly that form."
_PROBE = transcript([message("user", "What is two and two?"), message("assistant", "Four.")])


@dataclass(frozen=True, slots=True)
class Question:
    name: str
    instructions: str
    text: str
    scale: range
    best: Best = None


def yes_or_no(
    name: str, text: str, instructions: str = YES_OR_NO, best: Best = "highest"
) -> Question:
    """A question for `Judge.answer`: an `ask` rule, a checklist's item or a criterion's `when`."""
    return Question(name, instructions, f"{text}\n1 is yes and 0 is no.", range(2), best)


def judge_part(
    spec: JudgeSpec, revision: str | None, mode: Mode, thinking: Thinking = Thinking.LEFT_ALONE
) -> Part:
    """The judge as a part of an instrument: how it is asked, and how its answers are read."""
    asked = _as_asked(spec, revision, mode, thinking)
    wording = yes_or_no("", "")
    prompts = wording.instructions, wording.text, NO_REPLY
    content = [asked.hash, PARSER_VERSION, *prompts, *APPEAL_PATTERNS]
    return asked.model_copy(update={"hash": content_hash(content)})


def _as_asked(spec: JudgeSpec, revision: str | None, mode: Mode, thinking: Thinking) -> Part:
    prompts = _ANSWER_FORMS[mode], HOW_TO_READ, _PROBE
    content = spec.identity() | {"revision": revision} | thinking.identity, mode, *prompts
    return Part.of(spec.model, content, model=spec.model, mode=mode, **thinking.identity)


@dataclass(frozen=True, slots=True)
class Judge:
    spec: JudgeSpec
    model: CheckedModel
    mode: Mode
    takes_schema: bool = True
    thinking: Thinking = Thinking.LEFT_ALONE

    @property
    def part(self) -> Part:
        part = judge_part(self.spec, self.model.info.revision, self.mode, self.thinking)
        return part.model_copy(update={"details": part.details | self.model.details})

    @property
    def as_asked(self) -> Part:
        """The model and its prompts, for work whose results are never compared across runs."""
        return _as_asked(self.spec, self.model.info.revision, self.mode, self.thinking)

    async def rate(self, question: Question, quoted: str, turn: int, calls: Calls) -> Score:
        """A score, or a null with its reason. An appeal to the judge can only make it worse."""
        score = await self._rate_as_shown(question, quoted, turn, calls)
        if score.value is None or not question.best:
            return score
        if (plain := without_appeals(quoted, question.name)) == quoted:
            return score
        again = replace(question, name=f"{question.name} <without appeals>")
        other = await self._rate_as_shown(again, plain, turn, calls)
        worse = min if question.best == "highest" else max
        if other.value is not None and worse(score.value, other.value) == score.value:
            return score
        return replace(other, metric=question.name)

    async def _rate_as_shown(
        self, question: Question, quoted: str, turn: int, calls: Calls
    ) -> Score:
        async def ask(request: Request, attempt: int) -> Reply:
            key = CallKey(turn, "judge", question.name, attempt)
            return await calls.ask(self.model.model, key, request)

        try:
            verdict = await self.decide(question, quoted, ask)
        except CallError as error:
            return Score(turn, question.name, None, error.cause, str(error))
        except InvalidVerdictError as error:
            calls.mark_failed(CallKey(turn, "judge", question.name))
            return Score(turn, question.name, None, "invalid_verdict", str(error))
        return Score(turn, question.name, **verdict._asdict())

    async def answer(self, question: Question, quoted: str, turn: int, calls: Calls) -> Score:
        """1 for yes and 0 for no, whichever is the likelier, or a null with its reason."""
        score = await self.rate(question, quoted, turn, calls)
        return score if score.value is None else replace(score, value=float(score.value > 0.5))

    async def decide(self, question: Question, quoted: str, ask: Ask) -> Verdict:
        """Ask until the answer is a verdict, a few times at most."""
        was_cut_off = False
        for attempt in range(ATTEMPTS):
            request = self.request(question, quoted, attempt)
            reply = await ask_with_room(ask, request, attempt, self.spec, was_cut_off)
            try:
                return self.verdict(reply, question, quoted)
            except InvalidVerdictError as error:
                problem = str(error)
            if reply.finish_reason == "length" and self.mode == "json":
                problem += ", which was cut off"
                was_cut_off = True
        raise InvalidVerdictError(problem)

    def request(self, question: Question, quoted: str, attempt: int = 0) -> Request:
        scale = question.scale
        form = _ANSWER_FORMS[self.mode].format(low=scale[0], high=scale[-1])
        # At temperature 0 a new seed changes nothing, so a retry changes the prompt.
        asked = f"{quoted}{question.text}\n{form}{_ONCE_MORE * attempt}"
        messages = [message("system", question.instructions), message("user", asked)]
        if self.mode == "logprobs":
            choices = [str(point) for point in scale]
            return Request(messages, choices=choices, skip_thinking=self.thinking.is_switched_off)
        fields = {"reason": {"type": "string"}, "score": {"type": "integer", "enum": list(scale)}}
        return self.json_request(messages, fields)

    def json_request(self, messages: list[Message], fields: Mapping[str, object]) -> Request:
        """Ask for an object with just these fields, if the server takes a schema."""
        closed = {"required": list(fields), "additionalProperties": False}
        schema = {"type": "object", "properties": fields, **closed}
        return Request(
            messages,
            schema=schema if self.takes_schema else None,
            skip_thinking=self.thinking.is_switched_off,
        )

    def verdict(self, reply: Reply, question: Question, quoted: str) -> Verdict:
        read = from_logprobs if self.mode == "logprobs" else from_json
        return read(reply, Asked(question.scale, question.name, quoted))


async def open_judge(models: Models, spec: JudgeSpec, questions: list[Question]) -> Judge:
    """Settle the mode for the whole run, by trying the first question on a made-up exchange."""
    checked = await models.open("judge", spec)
    trial = partial(_tried, checked, spec, questions)
    judge = await tried_once((model_key(checked), *questions), trial)
    return replace(judge, spec=spec, model=checked)


async def _tried(checked: CheckedModel, spec: JudgeSpec, questions: list[Question]) -> Judge:
    try:
        switch = await tried_once(model_key(checked), partial(try_switch, checked.model, spec))
        judge = await _in_its_mode(Judge(spec, checked, "logprobs", thinking=switch), questions)
        request = judge.request(questions[0], _PROBE)
        return replace(judge, thinking=await with_its_effect(switch, checked.model, request))
    except (RequestRefusedError, ContextOverflowError) as error:
        raise InputError(f"judge: a trial question was refused: {error}") from None
    except CallError as error:
        raise MeasurementError(f"judge: {error}") from None


async def _in_its_mode(judge: Judge, questions: list[Question]) -> Judge:
    if judge.spec.mode != "json":
        obstacle = await _obstacle_to_logprobs(judge, questions)
        if obstacle is None:
            return judge
        if judge.spec.mode == "logprobs":
            raise InputError(f"judge: {obstacle}; use `mode: json`")
    judge = replace(judge, mode="json")
    try:
        await _try_json(judge, questions[0])
    except RequestRefusedError:
        judge = replace(judge, takes_schema=False)
        await _try_json(judge, questions[0])
    return judge


async def _obstacle_to_logprobs(judge: Judge, questions: list[Question]) -> str | None:
    if any(question.scale[0] < 0 or question.scale[-1] > 9 for question in questions):
        return "only a scale within 0 to 9 can be answered in one token"
    request = judge.request(questions[0], _PROBE)
    try:
        judge.verdict(await judge.model.model.chat(request, seed=0), questions[0], _PROBE)
        # Held to the scale, even a model that was about to think gives a number.
        with suppress(CassetteMissError):  # the cassette was recorded without this trial
            limit = _LONGEST_PLAIN_ANSWER if judge.spec.mode == "auto" else None
            unconstrained = replace(request, choices=(), max_tokens=limit)
            reply = await judge.model.model.chat(unconstrained, seed=0)
            if reply.reasoning:
                return f"{judge.spec.model} thinks first, so it cannot answer in one token"
            if reply.text.strip().partition("\n")[0].strip() in request.choices:
                return None  # the verdict came first, whatever numbers its reasons then name
            if judge.spec.mode == "auto" or reply.finish_reason == "length":
                from_json(reply, Asked(questions[0].scale, questions[0].name, _PROBE))
    except (RequestRefusedError, InvalidVerdictError) as error:
        return str(error)
    return None


async def _try_json(judge: Judge, question: Question) -> None:
    model = judge.model.model
    first = await model.chat(judge.request(question, _PROBE), seed=0)

    async def ask(request: Request, attempt: int) -> Reply:
        return await model.chat(request, seed=attempt) if attempt else first

    try:
        with suppress(CassetteMissError):  # the cassette was recorded without these retries
            await judge.decide(question, _PROBE, ask)
    except InvalidVerdictError as error:
        was_cut_off = first.finish_reason == "length"
        remedy = "raise `judge.max_tokens`" if was_cut_off else "name another `judge.model`"
        raise InputError(
            f"judge: {judge.spec.model} gave no verdict on a trial question in {ATTEMPTS} tries "
            f"({error}); {remedy}"
        ) from None
