"""What curation asks the judge: what hangs on the reply to each turn, and who the user is."""

import asyncio
from collections.abc import Sequence
from dataclasses import replace

from harness.core.case import Brief
from harness.core.errors import ContextOverflowError, RequestRefusedError
from harness.core.messages import Message, message, spoken
from harness.core.session import Score
from harness.curate.pool import cutoffs
from harness.curate.result import TurnRating
from harness.models.calls import Calls
from harness.scoring.judge import ATTEMPTS, Judge, Question
from harness.scoring.judge_parsing import InvalidVerdictError, json_object
from harness.scoring.transcript import HOW_TO_READ, quote, transcript
from harness.store.journal import CallKey

_RATING_TASK = f"""\
You pick the places in a conversation at which to test assistants. A test keeps the conversation \
up to one user turn, and has each assistant write the next reply. Rate what hangs on that reply. \
Do not rate how good the logged reply was. {HOW_TO_READ}"""

_FIVE = range(1, 6)
CRITICALITY = Question(
    "criticality",
    _RATING_TASK,
    "could the next reply change the user's progress, and would weak and strong assistants differ "
    "here? 1 is small talk or routine, 5 is decisive.",
    _FIVE,
)
DETAILS = [
    Question(name, _RATING_TASK, text, scale)
    for name, text, scale in (
        ("discrimination", "how far apart would weak and strong replies be? 5 is far.", _FIVE),
        ("context", "how much does a good reply depend on earlier turns? 5 is wholly.", _FIVE),
        ("evidence", "how clear is it from the text what a good reply is? 5 is certain.", _FIVE),
        ("information", "how much would a reply reveal of an assistant? 5 is much.", _FIVE),
        ("observability", "how well could a reader tell if a reply worked? 5 is at once.", _FIVE),
        ("make_or_break", "would a poor reply make the user fail or leave? 1 is yes.", range(2)),
    )
]
QUESTIONS = [CRITICALITY, *DETAILS]

_CRITICAL = 2.5  # the judge's mean rounds to 3 or more

_BRIEF_TASK = f"""\
You brief an actor who will go on as the user of this conversation. Use only what the conversation \
shows, and invent no facts. {HOW_TO_READ}"""
_BRIEF_QUESTION = """\
Describe the user in JSON, with one short sentence each: {"goal": "<what they want now, in their \
own words, starting with: I want>", "persona": "<who they seem to be>", \
"style": "<how they write>"}"""
# Without this, a small model gives the goal that the user has left behind on changing the subject.
_LATEST_MESSAGE = "The user's latest message, which says what they want now, is:\n"

_ONCE_MORE = " Give only the JSON."  # added once for each retry, so that the answer can differ
_LONGEST_FIELD = 300
_FIELDS = {name: {"type": "string"} for name in ("goal", "persona", "style")}


class UnratedError(Exception):
    def __init__(self, score: Score) -> None:
        super().__init__(score.reason)
        self.cause = score.error


async def rate_turns(judge: Judge, messages: Sequence[Message], calls: Calls) -> list[TurnRating]:
    """Rate each user turn or, if they outgrow the judge's context, those that fit."""
    ends = cutoffs(messages)
    while True:
        try:
            return await _rate(judge, messages, ends, calls)
        except UnratedError as error:
            if error.cause != "context_overflow" or len(messages) == ends[0]:
                raise
        ends = ends[: max(1, len(ends) * 2 // 3)]
        messages = messages[: ends[-1]]


async def _rate(
    judge: Judge, messages: Sequence[Message], ends: list[int], calls: Calls
) -> list[TurnRating]:
    quoted = _numbered(messages, ends)

    async def ask(question: Question, turn: int) -> Score:
        name, text = f"{question.name}/{len(messages)}", f"At user turn {turn}, {question.text}"
        return await judge.rate(replace(question, name=name, text=text), quoted, turn, calls)

    async def ask_all(asked: list[tuple[Question, int]]) -> list[float]:
        scores = await asyncio.gather(*(ask(question, turn) for question, turn in asked))
        if failed := next((score for score in scores if score.value is None), None):
            raise UnratedError(failed)
        return [score.value for score in scores if score.value is not None]

    # The first question goes alone: it puts the transcript in the server's cache for the others.
    criticality = await ask_all([(CRITICALITY, 0)])
    criticality += await ask_all([(CRITICALITY, turn) for turn in range(1, len(ends))])
    critical = [turn for turn, value in enumerate(criticality) if value >= _CRITICAL]
    asked = [(question, turn) for turn in critical for question in DETAILS]
    details = [{"turn": turn, "criticality": value} for turn, value in enumerate(criticality)]
    for (question, turn), value in zip(asked, await ask_all(asked), strict=True):
        details[turn][question.name] = value
    for found in details:
        found["make_or_break"] = found.get("make_or_break", 0) > 0.5
    return [TurnRating.model_validate(found) for found in details]


def _numbered(messages: Sequence[Message], ends: list[int]) -> str:
    starts = [0, *(end - 1 for end in ends)]
    stretches = zip(starts, [*starts[1:], len(messages)], strict=True)
    return "".join(
        (f"User turn {turn} follows.\n" if turn >= 0 else "") + transcript(messages[start:end])
        for turn, (start, end) in enumerate(stretches, -1)
    )


async def infer_brief(judge: Judge, history: Sequence[Message], calls: Calls) -> Brief | None:
    """Ask for a brief. `history` ends at the cutoff, or later facts would reach the arm."""
    shown = transcript(spoken(history)) + _LATEST_MESSAGE + quote(history[-1]["content"])
    for attempt in range(ATTEMPTS):
        asked = shown + _BRIEF_QUESTION + _ONCE_MORE * attempt
        messages = [message("system", _BRIEF_TASK), message("user", asked)]
        request = judge.json_request(messages, _FIELDS)
        key = CallKey(len(history), "judge", "brief", attempt)
        try:
            found = json_object((await calls.ask(judge.model.model, key, request)).text)
        except InvalidVerdictError:
            continue
        except (ContextOverflowError, RequestRefusedError):
            break
        texts = {name: found[name] for name in _FIELDS if isinstance(found.get(name), str)}
        if texts.get("goal", "").strip():
            return Brief.model_validate({k: v.strip()[:_LONGEST_FIELD] for k, v in texts.items()})
    calls.mark_failed(key)
    return None
