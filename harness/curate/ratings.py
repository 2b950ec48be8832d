"""The judge rates each user turn for what hangs on the reply to it."""

import asyncio
from collections.abc import Sequence
from dataclasses import replace

from harness.core.messages import Message
from harness.core.session import Score
from harness.curate.pool import cutoffs
from harness.curate.result import TurnRating
from harness.models.calls import Calls
from harness.scoring.judge import Judge, Question
from harness.scoring.transcript import HOW_TO_READ, transcript

INSTRUCTIONS = f"""\
You pick the places in a conversation at which to test assistants. A test keeps the conversation \
up to one user turn, and has each assistant write the next reply. Rate what hangs on that reply. \
Do not rate how good the logged reply was. {HOW_TO_READ}"""

_FIVE = range(1, 6)
CRITICALITY = Question(
    "criticality",
    INSTRUCTIONS,
    "could the next reply change the user's progress, and would weak and strong assistants differ "
    "here? 1 is small talk or routine, 5 is decisive.",
    _FIVE,
)
DETAILS = [
    Question(name, INSTRUCTIONS, text, scale)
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
    asked = [
        (q, turn) for turn, value in enumerate(criticality) if value >= _CRITICAL for q in DETAILS
    ]
    details: list[dict[str, float]] = [{} for _ in ends]
    for (question, turn), value in zip(asked, await ask_all(asked), strict=True):
        details[turn][question.name] = value
    return [
        TurnRating.model_validate(
            found
            | {"turn": turn, "criticality": criticality[turn]}
            | {"make_or_break": found.get("make_or_break", 0) > 0.5}
        )
        for turn, found in enumerate(details)
    ]


def _numbered(messages: Sequence[Message], ends: list[int]) -> str:
    starts = [0, *(end - 1 for end in ends)]
    stretches = zip(starts, [*starts[1:], len(messages)], strict=True)
    return "".join(
        (f"User turn {turn} follows.\n" if turn >= 0 else "") + transcript(messages[start:end])
        for turn, (start, end) in enumerate(stretches, -1)
    )
