"""Scores sessions on each criterion of a rubric, and on their cases' checklists."""

import asyncio
from collections.abc import Container, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cache, partial
from pathlib import Path

from harness.core.case import Case
from harness.core.config.root import Config
from harness.core.instrument import CHECKLIST, Part
from harness.core.rubric import Criterion, Example, Rubric
from harness.core.session import Score, Session, SessionKey
from harness.files.documents import read_document
from harness.models.calls import Calls
from harness.models.prefix_cache import CacheRoom, tokens_in
from harness.scoring.checklist import score_checklist
from harness.scoring.judge import Judge, Question, yes_or_no
from harness.scoring.material import HEADINGS, Materials
from harness.scoring.transcript import HOW_TO_READ, quote, transcript

DEFAULT_RUBRIC = Path(__file__).parents[1] / "starter" / "rubrics" / "turn-quality.yaml"
_SUBJECTS = {
    "turn": "the last turn",
    "session": "the whole conversation, and not only its last turn,",
}
_ASKED_OF = {
    "turn": "Answer about the last turn and the user's message before it.",
    "session": "Answer about the whole conversation.",
}


def read_rubric(config: Config) -> Rubric:
    named = config.judge.rubric if config.judge else None
    if isinstance(named, Rubric):
        return named
    return read_document(config.path(named) if named else DEFAULT_RUBRIC, Rubric)


def rubric_questions(rubric: Rubric) -> list[Question]:
    """Make a question for each criterion, which says nothing of the others."""
    return [_question(criterion, rubric.guidance.strip()) for criterion in rubric.criteria]


def _question(criterion: Criterion, guidance: str) -> Question:
    before = [f"You assess the assistant's last turn in a conversation. {HOW_TO_READ}", guidance]
    after = [f"Rate {_SUBJECTS[criterion.scope]} on {criterion.name}. {criterion.question}"]
    if criterion.examples:
        after.insert(0, _examples(criterion))
    # Anchors follow the transcript, so that all criteria share it in the server's cache. The
    # default criterion is mostly asked alone, and then its anchors are cached once for all cases.
    if criterion in _default_criteria():
        before.append(_describe(criterion))
    else:
        after.append(_anchors(criterion))
    instructions = "\n\n".join(filter(None, before))
    return Question(criterion.name, instructions, "\n".join(after), criterion.scale, "highest")


def _condition(criterion: Criterion, question: Question) -> Question | None:
    """Make the question of `when`, with the instructions of the criterion, to share its prefix."""
    if criterion.when is None:
        return None
    text = f"{_ASKED_OF[criterion.scope]} {criterion.when.strip()}"
    return yes_or_no(criterion.condition_name, text, question.instructions, best=None)


def questions_by_criterion(rubric: Rubric) -> list[tuple[Criterion, Question, Question | None]]:
    pairs = zip(rubric.criteria, rubric_questions(rubric), strict=True)
    return [(criterion, question, _condition(criterion, question)) for criterion, question in pairs]


def most_calls(criteria: Iterable[Criterion], turns: int, endings: int, checklist: int = 0) -> int:
    """Count the calls, if all apply, for so many turns, of which `endings` end a session."""
    times = {"turn": turns, "session": endings}
    return sum(times[each.scope] * (1 + bool(each.when)) for each in criteria) + endings * checklist


@cache
def _default_criteria() -> tuple[Criterion, ...]:
    return read_document(DEFAULT_RUBRIC, Rubric).criteria


def rubric_part(rubric: Rubric) -> Part:
    prompts: list[object] = []
    for criterion, *questions in questions_by_criterion(rubric):
        prompts += [(each.instructions, each.text) for each in questions if each]
        prompts += [HEADINGS[name] for name in criterion.sees]
    return Part.of(rubric.name, (rubric.hash, prompts), version=rubric.version)


def rubric_guide(rubric: Rubric) -> str:
    """All that the judge is told of the rubric, for people who rate the same turns."""
    return "\n\n".join(filter(None, [rubric.guidance.strip(), *map(_describe, rubric.criteria)]))


def _describe(criterion: Criterion) -> str:
    lines = [f"{criterion.name}: {criterion.question.strip()}", _anchors(criterion)]
    return "\n".join([*lines, remarks_on(criterion)]).rstrip("\n")


def remarks_on(criterion: Criterion) -> str:
    """What a rater must know of a criterion beside its question and anchors."""
    remarks = [
        "Rate the whole conversation." if criterion.scope == "session" else "",
        f"It applies where the answer to this is yes: {criterion.when}" if criterion.when else "",
        _examples(criterion) if criterion.examples else "",
    ]
    return "\n".join(filter(None, remarks))


def _examples(criterion: Criterion) -> str:
    examples = "".join(map(_example, criterion.examples))
    return f"Examples, which are no part of the conversation:\n\n{examples}End of the examples."


def _example(example: Example) -> str:
    user = f"Example of a user's message:\n{quote(example.user)}" if example.user else ""
    deserves = f"That reply deserves {example.score}. {example.reason}".strip()
    return f"{user}Example of a reply:\n{quote(example.reply)}{deserves}\n\n"


def _anchors(criterion: Criterion) -> str:
    return "\n".join(f"{point}: {meaning.strip()}" for point, meaning in criterion.anchors.items())


Turns = Container[tuple[SessionKey, int]]


class RubricScorer:
    def __init__(
        self,
        judge: Judge,
        rubric: Rubric,
        room: CacheRoom,
        system_prompts: Mapping[str, str | None],
        *,
        checklists: bool,
        every_depth: bool,
        only_turns: Turns | None = None,
    ) -> None:
        """With `every_depth`, a session is also scored as if it had ended at each earlier turn.

        With `only_turns`, the judge is asked about no other turn.
        """
        self._only_turns = only_turns
        self._judge = judge
        self._room = room
        self._system_prompts = system_prompts
        self._every_depth = every_depth
        self._questions = questions_by_criterion(rubric)
        self.metrics = [CHECKLIST] if checklists else []
        self.metrics += [metric for criterion in rubric.criteria for metric in criterion.metrics]
        self.parts = {"judge": judge.part, "rubric": rubric_part(rubric)}

    async def score(
        self, case: Case, sessions: Sequence[Session], calls: Sequence[Calls]
    ) -> list[list[Score]]:
        if self._room.is_unlimited:
            return await asyncio.gather(*map(partial(self._score_session, case), sessions, calls))
        history = tokens_in(transcript(case.messages))

        async def score_when_it_fits(session: Session, calls: Calls) -> list[Score]:
            own = tokens_in(transcript(session.messages[session.history_length :]))
            async with self._room.holding(own + history // len(sessions)):  # it is cached once
                return await self._score_session(case, session, calls)

        return await asyncio.gather(*map(score_when_it_fits, sessions, calls))

    async def _score_session(self, case: Case, session: Session, calls: Calls) -> list[Score]:
        """Ask one question after another, so that each finds the one before in the prefix cache."""
        materials = Materials(case, session, self._system_prompts)
        scores: list[Score] = []
        quoted, quoted_up_to = "", 0
        lasting_failure: Score | None = None
        for number, turn in enumerate(session.turns):
            quoted += transcript(session.messages[quoted_up_to : turn.end])
            quoted_up_to = turn.end
            if self._only_turns is not None and (session.key, number) not in self._only_turns:
                continue
            ends_here = self._every_depth or number == len(session.turns) - 1
            for criterion, question, condition in self._questions:
                shown = materials.shown_to(criterion, number)
                if shown is None or (criterion.scope == "session" and not ends_here):
                    continue
                if lasting_failure:
                    names = (metric.name for metric in criterion.metrics)
                    scores += (replace(lasting_failure, turn=number, metric=n) for n in names)
                    continue
                scores += await self._rate(question, condition, quoted + shown, number, calls)
                # What overflowed may be this criterion's own text, which must cost no other.
                overflow = () if shown or criterion.examples else ("context_overflow",)
                if scores[-1].error in ("server_error", *overflow):
                    lasting_failure = scores[-1]
            if case.checklist and ends_here and CHECKLIST in self.metrics:
                scores.append(
                    replace(lasting_failure, turn=number, metric=CHECKLIST.name)
                    if lasting_failure
                    else await score_checklist(self._judge, case, quoted, number, calls)
                )
        return scores

    async def _rate(
        self, question: Question, condition: Question | None, quoted: str, turn: int, calls: Calls
    ) -> list[Score]:
        """Where the condition could not be answered, the score is unknown and not just absent."""
        if condition is None:
            return [await self._judge.rate(question, quoted, turn, calls)]
        applies = await self._judge.answer(condition, quoted, turn, calls)
        if applies.value is None:
            return [replace(applies, metric=question.name), applies]
        if not applies.value:
            return [applies]
        return [applies, await self._judge.rate(question, quoted, turn, calls)]
