"""The judge: asks a model one question about a transcript, and gets a number on a scale.

A prompt is instructions, transcript, question, in that order, so that the prompts about one
session share a prefix in the server's cache.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Literal

from harness.core.config.roles import JudgeSpec
from harness.core.errors import CallError, InputError, MeasurementError, RequestRefusedError
from harness.core.instrument import Part
from harness.core.messages import Message, message
from harness.core.session import Score
from harness.models.calls import Calls
from harness.models.chat import Reply, Request
from harness.models.pool import CheckedModel, Models
from harness.scoring.judge_parsing import InvalidVerdictError, Verdict, from_json, from_logprobs
from harness.scoring.judge_prose import Asked
from harness.scoring.transcript import HOW_TO_READ, transcript
from harness.store.journal import CallKey

Mode = Literal["logprobs", "json"]
ATTEMPTS = 3
_ANSWER_FORMS = {
    "logprobs": "Answer with one number from {low} to {high}, and nothing else.",
    "json": 'Answer in JSON: {{"reason": "<one sentence>", "score": <{low} to {high}>}}',
}
_ONCE_MORE = " Keep to exactly that form."
_PROBE = transcript([message("user", "What is two and two?"), message("assistant", "Four.")])


@dataclass(frozen=True, slots=True)
class Question:
    name: str
    instructions: str
    text: str
    scale: range


def judge_part(spec: JudgeSpec, revision: str | None, mode: Mode) -> Part:
    prompts = _ANSWER_FORMS[mode], HOW_TO_READ, _PROBE
    content = spec.identity() | {"revision": revision}, mode, *prompts
    return Part.of(spec.model, content, model=spec.model, mode=mode)


@dataclass(frozen=True, slots=True)
class Judge:
    spec: JudgeSpec
    model: CheckedModel
    mode: Mode
    takes_schema: bool = True

    @property
    def part(self) -> Part:
        part = judge_part(self.spec, self.model.info.revision, self.mode)
        return part.model_copy(update={"details": part.details | self.model.details})

    async def rate(self, question: Question, quoted: str, turn: int, calls: Calls) -> Score:
        """A score, or a null with its reason."""
        for attempt in range(ATTEMPTS):
            key = CallKey(turn, "judge", question.name, attempt)
            request = self.request(question, quoted, attempt)
            try:
                reply = await calls.ask(self.model.model, key, request)
                return Score(turn, question.name, **self.verdict(reply, question, quoted)._asdict())
            except CallError as error:
                return Score(turn, question.name, None, error.cause, str(error))
            except InvalidVerdictError as error:
                problem = str(error)
        return Score(turn, question.name, None, "invalid_verdict", problem)

    def request(self, question: Question, quoted: str, attempt: int = 0) -> Request:
        scale = question.scale
        form = _ANSWER_FORMS[self.mode].format(low=scale[0], high=scale[-1])
        # At temperature 0 a new seed changes nothing, so a retry changes the prompt.
        asked = f"{quoted}{question.text}\n{form}{_ONCE_MORE * attempt}"
        messages = [message("system", question.instructions), message("user", asked)]
        if self.mode == "logprobs":
            return Request(messages, choices=[str(point) for point in scale])
        fields = {"reason": {"type": "string"}, "score": {"type": "integer", "enum": list(scale)}}
        return self.json_request(messages, fields)

    def json_request(self, messages: list[Message], fields: Mapping[str, object]) -> Request:
        """Ask for an object with just these fields, if the server takes a schema."""
        closed = {"required": list(fields), "additionalProperties": False}
        schema = {"type": "object", "properties": fields, **closed}
        return Request(messages, schema=schema if self.takes_schema else None)

    def verdict(self, reply: Reply, question: Question, quoted: str) -> Verdict:
        read = from_logprobs if self.mode == "logprobs" else from_json
        return read(reply, Asked(question.scale, question.name, quoted))


async def open_judge(models: Models, spec: JudgeSpec, questions: list[Question]) -> Judge:
    """Settles the mode for the whole run, by trying the first question on a made-up exchange."""
    judge = Judge(spec, await models.open("judge", spec), "logprobs")
    try:
        if spec.mode != "json":
            obstacle = await _obstacle_to_logprobs(judge, questions)
            if obstacle is None:
                return judge
            if spec.mode == "logprobs":
                raise InputError(f"judge: {obstacle}; use `mode: json`")
        judge = replace(judge, mode="json")
        try:
            await _probe(judge, questions[0])
        except RequestRefusedError:
            judge = replace(judge, takes_schema=False)
            await _probe(judge, questions[0])
        return judge
    except CallError as error:
        raise MeasurementError(f"judge: {error}") from None


async def _obstacle_to_logprobs(judge: Judge, questions: list[Question]) -> str | None:
    if any(question.scale[0] < 0 or question.scale[-1] > 9 for question in questions):
        return "only a scale within 0 to 9 can be answered in one token"
    try:
        judge.verdict(await _probe(judge, questions[0]), questions[0], _PROBE)
    except (RequestRefusedError, InvalidVerdictError) as error:
        return str(error)
    return None


async def _probe(judge: Judge, question: Question) -> Reply:
    return await judge.model.model.chat(judge.request(question, _PROBE), seed=0)
