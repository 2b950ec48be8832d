"""The judge and the simulator as they answer now, and what each can be asked again."""

import heapq
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from typing import Self

import polars as pl

from harness.core.case import Brief, Case
from harness.core.config.roles import UserSpec
from harness.core.config.root import Config
from harness.core.errors import CallError, HarnessError
from harness.core.frozen import Interval
from harness.core.hashing import content_hash, derive_seed
from harness.core.instrument import CHECKLIST, Part
from harness.core.manifest import Manifest
from harness.core.messages import Message
from harness.core.rubric import Rubric
from harness.core.session import Score, ScoredSession, SessionKey
from harness.models.calls import Calls
from harness.models.chat import ChatModel
from harness.models.pool import Models
from harness.rollout.agents import SessionEnded
from harness.rollout.users import Simulator, open_simulator
from harness.runner.editions import StoredRun
from harness.runner.rechecks import (
    MOST_STORED,
    SHORT_LOOK,
    USUAL_LOOK,
    Answer,
    Asker,
    Recheck,
    distinct,
    marked,
    scores_agree,
    texts_agree,
    texts_vary,
)
from harness.scoring import probes
from harness.scoring.checklist import score_checklist
from harness.scoring.judge import Judge, Question, open_judge, yes_or_no
from harness.scoring.material import Materials
from harness.scoring.rubric import (
    questions_by_criterion,
    read_rubric,
    rubric_part,
    rubric_questions,
)
from harness.scoring.rule_answers import metric_of_rule, stored_answers
from harness.scoring.transcript import transcript
from harness.store.journal import CallKey, Journal
from harness.store.suite import Suite
from harness.store.tables import read_cases, read_sessions, table_path

_RUNS_DRAWN_FROM = 8
Draw = Callable[[int], Iterable[Recheck]]
"""Gives stored calls: about so many of each kind, and first those that are yes or no."""


class LiveModel(ABC):
    """Stored calls are drawn by a hash, never by their answers: extreme ones seldom come again."""

    def __init__(self, role: str, part: Part, fixed: list[Recheck], revision: str | None) -> None:
        self.role, self.part, self.asker = role, part, Asker(role)
        self._fixed, self._revision = fixed, revision
        self.is_too_noisy = False
        """Whether the latest test, though passed, could not have shown new weights."""
        self.possible_shifts: dict[str, float] = {}
        """What it left open: see `Part.possible_shifts`."""

    async def probed(self) -> Part:
        """Give the part, with the answers to all the fixed requests."""
        answers = await self.asker.answers(self._fixed)
        scores = tuple(each.share for each in answers if self.role == "judge")
        texts = tuple(each.text for each in answers if not self._revision)
        return self.part.model_copy(update={"probe_scores": scores, "probe_texts": texts})

    async def gave(self, runs: Sequence[StoredRun]) -> bool:
        """Whether the answers in these runs, which have one such model, show it to be this one."""
        parts = [manifest.instrument.parts[self.role] for _, manifest in runs]
        probed = next((part for part in parts if part.is_probed), parts[0])

        def draw(most: int) -> Iterator[Recheck]:
            return (each for run in runs[:_RUNS_DRAWN_FROM] for each in self._readable(*run, most))

        return await self.agrees(probed, draw) and not self.is_too_noisy

    async def agrees(self, old: Part, draw: Draw) -> bool:
        texts = old.probe_texts or [None] * len(old.probe_scores)
        scores = old.probe_scores or [None] * len(old.probe_texts)
        answers = zip(self._fixed, map(Answer, texts, scores), strict=False)
        found = await self._test([replace(each, stored=answer) for each, answer in answers], draw)
        self.is_too_noisy = found is None and not self._revision
        return found is not False

    def _readable(self, folder: Path, manifest: Manifest, most: int) -> Iterator[Recheck]:
        with suppress(HarnessError, OSError, ValueError, pl.exceptions.PolarsError):  # damaged
            ids = pl.read_parquet(table_path(folder, "cases"), columns=["case_id"], glob=False)
            chosen = heapq.nsmallest(most, ids["case_id"], key=derive_seed)
            yield from self._stored(folder, manifest, chosen, most)

    @abstractmethod
    def _stored(
        self, folder: Path, manifest: Manifest, cases: list[str], most: int
    ) -> Iterator[Recheck]:
        """Give the calls of a sealed run that can be made again."""

    @abstractmethod
    async def _test(self, fixed: list[Recheck], draw: Draw) -> bool | None:
        """Whether the answers agree, or None if they vary too much to tell."""


class LiveJudge(LiveModel):
    def __init__(self, judge: Judge, rubric: Rubric) -> None:
        self._judge, self._rubric = judge, rubric
        rate, ends = partial(judge.rate, probes.QUESTION), _ends(probes.QUESTION)
        fixed = [
            Recheck(quoted, partial(_answered, partial(rate, quoted, 0), ends), _probe_key(number))
            for number, quoted in enumerate(probes.TURNS)
        ]
        super().__init__("judge", judge.part, fixed, judge.spec.revision)
        self.first_look = SHORT_LOOK if judge.spec.revision else USUAL_LOOK

    @classmethod
    async def open(cls, models: Models, config: Config) -> Self:
        assert config.judge is not None
        rubric = read_rubric(config)
        opened = await open_judge(models, marked(config.judge), rubric_questions(rubric))
        return cls(replace(opened, spec=config.judge), rubric)

    def journalled(
        self,
        journal: Journal,
        config: Config,
        source: StoredRun | None,
        suite: Suite | None,
        most: int,
    ) -> Iterator[Recheck]:
        """Draw from finished sessions: a run's of its `suite`, or a rescore's of its `source`."""
        keys = heapq.nsmallest(most, journal.finished_keys, key=lambda k: derive_seed(*k))
        rows = {key: journal.result(key) for key in keys}
        ids = {key.case_id for key in keys}
        if source:
            cases, prompts = read_cases(source[0], ids), source[1].system_prompts
            scored = (
                ScoredSession(each.session, [Score(**score) for score in row["scores"]])
                for each in read_sessions(source[0], ids)
                if (row := rows.get(each.session.key))
            )
        else:
            assert suite is not None
            cases = (suite[n] for n, entry in enumerate(suite.entries) if entry.case_id in ids)
            prompts = {name: arm.system_prompt for name, arm in config.arms.items()}
            scored = (ScoredSession.from_json(row) for row in rows.values())
        return self._drawn(scored, self._rubric, config.seed, cases, prompts, most, not source)

    def _stored(
        self, folder: Path, manifest: Manifest, cases: list[str], most: int
    ) -> Iterator[Recheck]:
        is_current = manifest.instrument.hashes.get("rubric") == rubric_part(self._rubric).hash
        if rubric := self._rubric if is_current else manifest.rubric:
            seed = manifest.seed if manifest.judge_seed is None else manifest.judge_seed
            sessions = read_sessions(folder, cases, exact=True)
            chosen, prompts = read_cases(folder, cases), manifest.system_prompts
            goals = not manifest.instrument.goals
            yield from self._drawn(sessions, rubric, seed, chosen, prompts, most, goals)

    def _drawn(
        self,
        sessions: Iterable[ScoredSession],
        rubric: Rubric,
        seed: int,
        cases: Iterable[Case],
        system_prompts: Mapping[str, str | None],
        most: int,
        goals: bool,
    ) -> Iterator[Recheck]:
        """Give the yes-or-no answers, then the ratings. `goals` says if it decided those too."""
        by_id, sessions = {case.id: case for case in cases}, list(sessions)
        asked = questions_by_criterion(rubric)
        questions = {q.name: (criterion, q) for criterion, *own in asked for q in own if q}
        ratings = {criterion.name for criterion in rubric.criteria}
        answers = {*questions, CHECKLIST.name} - ratings
        scored = [(each.session, score) for each in sessions for score in each.scores]
        asks: dict[tuple[SessionKey, int, str], Question] = {}
        for each in sessions:
            case = by_id[each.session.case_id]
            for label, rule, turn, held in stored_answers(case, each, goals=goals):
                if rule.ask:
                    asks[each.session.key, turn, label] = yes_or_no(label, rule.ask)
                    scored.append((each.session, Score(turn, label, float(held))))
                    answers.add(label)
        for names in answers, ratings:
            known = (x for x in scored if x[1].metric in names and x[1].value is not None)
            for session, score in heapq.nsmallest(
                most, known, key=lambda x: derive_seed(*x[0].key, x[1].turn, x[1].metric)
            ):
                case, turn = by_id[session.case_id], score.turn
                quoted = transcript(session.messages[: session.turns[turn].end])
                if question := asks.get((session.key, turn, score.metric)):
                    subject: Hashable = question
                    scoring, ends = partial(self._judge.answer, question, quoted, turn), (0.0, 1.0)
                elif score.metric in questions:
                    criterion, question = questions[score.metric]
                    subject = question
                    materials = Materials(case, session, system_prompts)
                    quoted += materials.shown_to(criterion, turn) or ""
                    ask = self._judge.rate if names is ratings else self._judge.answer
                    scoring, ends = partial(ask, question, quoted, turn), _ends(question)
                elif case.lowest_checklist_score is not None:
                    scoring = partial(score_checklist, self._judge, case, quoted, turn)
                    subject, ends = case.checklist, (case.lowest_checklist_score, 1)
                else:  # a check of that name
                    continue
                request = subject, quoted, case.id, session.repeat
                again, stored = partial(_answered, scoring, ends), _as_answer(score, ends)
                recheck = Recheck(request, again, session.key, seed, stored, names is answers)
                metric = metric_of_rule(score.metric) or score.metric
                yield replace(recheck, metric=metric, step=_step(self._judge, ends))

    async def _test(self, fixed: list[Recheck], draw: Draw) -> bool | None:
        seen: dict[Recheck, None] = {}

        @cache
        def drawn(most: int) -> tuple[list[Recheck], list[Recheck]]:
            ratings, answers = distinct(draw(most), most)
            seen.update(dict.fromkeys([*ratings, *answers]))
            return ratings, answers

        mode, has_revision = self._judge.mode, bool(self._revision)
        agree = partial(
            scores_agree,
            self.asker,
            mode=mode,
            has_revision=has_revision,
            of_stored=self.first_look,
        )
        if (found := await agree(fixed, lambda most: drawn(most)[0])) is False:
            return False
        # A few answers that move by the whole scale rule out no shift. The ratings do that.
        if await agree([], lambda most: drawn(most)[1]) is False:
            return False
        self.possible_shifts = {} if has_revision else self._shifts_by_metric(list(seen), fixed)
        return found

    def _shifts_by_metric(self, stored: list[Recheck], fixed: list[Recheck]) -> dict[str, float]:
        """A criterion that was not asked again goes by all the ratings that were."""
        widths = {each.name: each.scale[-1] - each.scale[0] for each in self._rubric.criteria}
        ratings = [each for each in (*stored, *fixed) if not each.is_yes_or_no]
        shifts = {}
        for name in dict.fromkeys([*widths, *(each.metric for each in stored)]):
            share = self.asker.possible_shift(each for each in stored if each.metric == name)
            if share is None and name in widths:
                share = self.asker.possible_shift(ratings)
            if share:
                shifts[name] = round(share * widths.get(name, 1), 4)
        return shifts


class _Greedy(UserSpec):
    temperature: float | None = 0
    """As a default, so that it is left out for a server that refuses it."""


class LiveSimulator(LiveModel):
    """The fixed requests go at temperature 0, since many servers ignore seeds."""

    def __init__(self, simulator: Simulator, greedy: ChatModel) -> None:
        self._simulator, self._greedy = simulator, greedy
        revision = simulator.spec.revision
        fixed = [
            Recheck(brief, partial(self._continue, brief), _probe_key(number))
            for number, brief in enumerate([] if revision else probes.BRIEFS)
        ]
        super().__init__("user", simulator.part, fixed, revision)

    @classmethod
    async def open(cls, models: Models, spec: UserSpec) -> Self:
        opened = await open_simulator(models, marked(spec))
        simulator = replace(opened, spec=spec, model=replace(opened.model, spec=spec))
        if spec.revision:  # it is asked no fixed request
            return cls(simulator, opened.model.model)
        settings = {name: getattr(spec, name) for name in spec.model_fields_set - {"temperature"}}
        return cls(simulator, (await models.open("user", marked(_Greedy(**settings)))).model)

    def _stored(
        self, folder: Path, manifest: Manifest, cases: list[str], most: int
    ) -> Iterator[Recheck]:
        briefs = {case.id: case.user for case in read_cases(folder, cases)}
        simulated = (
            (each.session, call.turn)
            for each in read_sessions(folder, cases, exact=True)
            for call in each.usage
            if call.role == "user" and call.turn < len(each.session.turns)
        )
        for session, turn in heapq.nsmallest(
            most, simulated, key=lambda x: derive_seed(*x[0].key, x[1])
        ):
            *before, said = session.messages[: session.turns[turn].start]
            request = content_hash(before), session.case_id, session.repeat
            ask = partial(self._speak, briefs[session.case_id], before, turn)
            yield Recheck(request, ask, session.key, manifest.seed, Answer.of(said["content"]))

    async def _continue(self, brief: Brief, calls: Calls) -> Answer:
        request = self._simulator.request(brief, probes.SO_FAR)
        return Answer.of((await calls.ask(self._greedy, CallKey(1, "user", 0), request)).text)

    async def _speak(self, brief: Brief, before: list[Message], turn: int, calls: Calls) -> Answer:
        try:
            return Answer.of((await self._simulator.speak(brief, before, turn, calls)).text)
        except SessionEnded:  # a stored turn is never an ending, so this has none to compare with
            return Answer()

    async def _test(self, fixed: list[Recheck], draw: Draw) -> bool | None:
        if not await texts_agree(self.asker, fixed, distinct(draw(MOST_STORED), MOST_STORED)[0]):
            return False
        return None if await texts_vary(self.asker, fixed) else True


def _probe_key(number: int) -> SessionKey:
    return SessionKey("", "probe", number)


def _ends(question: Question) -> Interval:
    return question.scale[0], question.scale[-1]


def _step(judge: Judge, ends: Interval) -> float:
    return 1 / (ends[1] - ends[0]) if judge.mode == "json" else 0


async def _answered(
    scoring: Callable[[Calls], Awaitable[Score]], ends: Interval, calls: Calls
) -> Answer:
    score = await scoring(calls)
    if score.error == "server_error":
        raise CallError(score.reason)
    return _as_answer(score, ends)


def _as_answer(score: Score, ends: Interval) -> Answer:
    if (value := score.uncalibrated) is None:
        return Answer()
    low, high = ends
    return Answer.of(score.reason or "", round((value - low) / (high - low), 4))
