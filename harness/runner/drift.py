"""Finds out whether a judge behind a server still has the weights that gave a store's scores.

The judge scores fixed turns, and some stored ones again. If it has shifted from every edition that
the store knows (see `editions.py`), it is a new one, and so makes another instrument.
"""

import asyncio
import heapq
from collections.abc import AsyncIterator, Iterable, Iterator, Sequence
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import polars as pl

from harness.core.config.root import Config
from harness.core.display import say
from harness.core.drift import Share, has_shifted
from harness.core.errors import HarnessError, InputError, MeasurementError
from harness.core.hashing import derive_seed
from harness.core.instrument import Part
from harness.core.manifest import Manifest, Setup
from harness.core.rubric import Rubric
from harness.core.session import Score, ScoredSession, Session, SessionKey, Turn
from harness.models.calls import Calls
from harness.models.pool import open_models
from harness.runner.editions import StoredRun, runs_on_record
from harness.scoring import probes
from harness.scoring.judge import Judge, Question, open_judge
from harness.scoring.rubric import read_rubric, rubric_part, rubric_questions
from harness.scoring.transcript import transcript
from harness.store.journal import Journal
from harness.store.run_folder import RunFolder
from harness.store.tables import read_sessions, table_path

STORED_TURNS = 32
_EDITIONS_TRIED, _RUNS_DRAWN_FROM = 3, 8
_FAR, _STEADY = 1 / 8, 1 / 20
"""Shares of the scale: more than rounding ever moves one score, and what it may."""
_FEWEST_MOVED = {"logprobs": 3, "json": 5}


class JudgedTurn(NamedTuple):
    """One question about one turn, with all that decides the request."""

    question: Question
    quoted: str
    key: SessionKey
    turn: int = 0
    seed: int = 0
    share: Share = None
    """The stored score."""


def may_drift(config: Config) -> bool:
    """Whether the judge's weights are out of sight. A replay has no judge behind it to ask."""
    is_replayed = config.cassettes.models and not config.cassettes.record
    return bool(config.judge and config.judge.base_url and not is_replayed)


@dataclass
class LiveJudge:
    """The judge as it answers now."""

    judge: Judge
    rubric: Rubric
    part: Part

    async def edition(self, runs: Iterable[StoredRun]) -> Part:
        """Give the judge's part, with the hash of the first of the runs that it agrees with."""
        editions: dict[str, list[StoredRun]] = {}
        for folder, manifest in runs:
            if (old := manifest.instrument.judge) and old.settings_hash == self.part.hash:
                editions.setdefault(old.hash, []).append((folder, manifest))
        known = list(editions)
        for edition in [*known[:1], *reversed(known[1:])][:_EDITIONS_TRIED]:
            if await self.gave(editions[edition]):
                return self.part.as_edition(edition)
        if not known:
            return self.part
        say(
            f"The judge {self.part.name} no longer scores as it did in {editions[known[0]][0][0]}, "
            "so it is another instrument."
        )
        return self.part.as_new_edition(self.part.probe_scores, sorted(known))

    async def gave(self, runs: Sequence[StoredRun]) -> bool:
        """Whether the scores of these runs, which have one judge, could be this one's."""
        runs = list({manifest.id: (folder, manifest) for folder, manifest in runs}.values())
        turns = (
            turn for run in runs[:_RUNS_DRAWN_FROM] for turn in _stored_turns(*run, self.rubric)
        )
        parts = (manifest.instrument.parts["judge"] for _, manifest in runs)
        probed = next((part.probe_scores for part in parts if part.probe_scores), ())
        return await self.agrees(probed, turns)

    async def agrees(self, probe_scores: Sequence[Share], stored: Iterable[JudgedTurn]) -> bool:
        if has_shifted(probe_scores, self.part.probe_scores):
            return False
        turns = list(islice(_distinct(stored), STORED_TURNS))
        before, now = [turn.share for turn in turns], await _shares(self.judge, turns)
        # Both sets together can show what neither does alone.
        both = zip(probe_scores, self.part.probe_scores, strict=False)
        pooled = [*zip(before, now, strict=True), *both]
        if has_shifted(before, now) or (pooled and has_shifted(*zip(*pooled, strict=True))):
            return False
        return not await self._moved_and_steady(turns, now)

    async def _moved_and_steady(self, turns: list[JudgedTurn], now: list[Share]) -> bool:
        """Whether a few scores have moved far, from a judge that repeats itself when asked again.

        So few show no shift by themselves, but in a judge with no noise they are one.
        """
        moved = [i for i, turn in enumerate(turns) if _distance(turn.share, now[i]) > _FAR]
        if len(moved) < _FEWEST_MOVED[self.judge.mode]:
            return False
        for group in (moved, [i for i in range(len(turns)) if i not in moved]):
            again = await _shares(self.judge, [turns[i] for i in group])
            if any(_distance(now[i], a) > _STEADY for i, a in zip(group, again, strict=True)):
                return False
        return True


@asynccontextmanager
async def live_judge(config: Config) -> AsyncIterator[LiveJudge]:
    assert config.judge is not None
    rubric = read_rubric(config)
    cassettes = config.cassettes.model_copy(update={"models": None})
    async with open_models(config.model_copy(update={"cassettes": cassettes})) as models:
        judge = await open_judge(models, config.judge, rubric_questions(rubric))
        fixed = [
            JudgedTurn(probes.QUESTION, quoted, SessionKey("", "probe", number))
            for number, quoted in enumerate(probes.TURNS)
        ]
        scores = tuple(await _shares(judge, fixed))
        yield LiveJudge(judge, rubric, judge.part.model_copy(update={"probe_scores": scores}))


async def settle_judge(
    config: Config, folder: RunFolder, source: StoredRun | None = None, found: Part | None = None
) -> Part:
    """Give the judge's part for an unfinished run, or refuse to resume under other weights.

    A rescore gives its `source`, and any part that was `found` for another run of the command.
    """
    async with live_judge(config) as live:
        noted = folder.state.setup and folder.state.setup.parts.get("judge")
        if not noted or noted.settings_hash != live.part.hash:
            first = [source] if source else []
            old = source and source[1].instrument.judge
            if found and found.settings_hash == live.part.hash and not (old and old.is_same(found)):
                return found
            return await live.edition([*first, *runs_on_record(config.path(config.store))])
        journalled = _journalled_turns(folder.journal, live.rubric, config.seed, source)
        if not await live.agrees(noted.probe_scores, journalled):
            raise InputError(
                f"{folder.path} was started with a judge that scored differently, so "
                f"{noted.name} has new weights: name a new --out, or bring the old ones back"
            )
        return noted


async def note_checked_setup(config: Config, folder: RunFolder, setup: Setup) -> Setup:
    """Note what a run's workers found, with the judge's edition, and return that."""
    if may_drift(config):
        if before := folder.state.setup:  # a change that needs no call to be seen comes first
            noted = before.parts["judge"]
            is_same = noted.settings_hash == setup.parts["judge"].hash
            folder.note_setup(with_judge(setup, noted) if is_same else setup)
        setup = with_judge(setup, await settle_judge(config, folder))
    folder.note_setup(setup)
    return setup


def with_judge(setup: Setup, judge: Part) -> Setup:
    """Put the settled part in the place of the one that the workers made from its settings."""
    if "judge" not in setup.parts:
        return setup
    if setup.parts["judge"].hash != judge.settings_hash:
        raise MeasurementError("judge: its start-up check gave two different answers; try again")
    return setup.model_copy(update={"parts": setup.parts | {"judge": judge}})


async def _shares(judge: Judge, turns: Sequence[JudgedTurn]) -> list[Share]:
    """Ask with the seeds of the stored calls, so that a server which honours them adds no noise."""
    with RunFolder.temporary() as scratch:
        scores = await asyncio.gather(
            *(
                judge.rate(
                    each.question,
                    each.quoted,
                    each.turn,
                    Calls(scratch.journal.of_session(each.key), each.seed),
                )
                for each in turns
            )
        )
    failed = [score for score in scores if score.error == "server_error"]
    if len(failed) > len(scores) / 2:
        raise MeasurementError(f"judge: its weights cannot be checked: {failed[0].reason}")
    return [_share(s.value, turn.question) for s, turn in zip(scores, turns, strict=True)]


def _distinct(turns: Iterable[JudgedTurn]) -> Iterator[JudgedTurn]:
    """Give each request once. Runs and arms may hold the same, which is no further evidence."""
    seen = set()
    for each in turns:
        request = each.question, each.quoted, each.key.case_id, each.key.repeat, each.seed
        if request not in seen:
            seen.add(request)
            yield each


def _share(value: float | None, question: Question) -> Share:
    low, high = question.scale[0], question.scale[-1]
    return None if value is None else round((value - low) / (high - low), 4)


def _distance(one: Share, other: Share) -> float:
    return 0 if one is None or other is None else abs(one - other)


def _stored_turns(folder: Path, manifest: Manifest, current: Rubric) -> Iterator[JudgedTurn]:
    is_current = manifest.instrument.hashes.get("rubric") == rubric_part(current).hash
    if rubric := current if is_current else manifest.rubric:
        seed = manifest.seed if manifest.judge_seed is None else manifest.judge_seed
        with suppress(HarnessError, OSError, ValueError, pl.exceptions.PolarsError):  # damaged
            ids = pl.read_parquet(table_path(folder, "cases"), columns=["case_id"], glob=False)
            chosen = heapq.nsmallest(STORED_TURNS, ids["case_id"], key=derive_seed)
            yield from _drawn(read_sessions(folder, chosen, exact=True), rubric, seed)


def _journalled_turns(
    journal: Journal, rubric: Rubric, seed: int, source: StoredRun | None
) -> Iterator[JudgedTurn]:
    """Draw from finished sessions. A rescore's journal has no text, which is in its `source`."""
    keys = heapq.nsmallest(STORED_TURNS, journal.finished_keys, key=lambda key: derive_seed(*key))
    rows = {key: journal.result(key) for key in keys}
    if source:
        played = read_sessions(source[0], {key.case_id for key in keys})
        sessions = (each.session for each in played if each.session.key in rows)
    else:
        stored = (row["session"] for row in rows.values())
        sessions = (Session(**s | {"turns": [Turn(**t) for t in s["turns"]]}) for s in stored)
    scored = (ScoredSession(s, [Score(**each) for each in rows[s.key]["scores"]]) for s in sessions)
    return _drawn(scored, rubric, seed)


def _drawn(sessions: Iterable[ScoredSession], rubric: Rubric, seed: int) -> Iterator[JudgedTurn]:
    """Draw by a hash, never by score: extreme scores fall back even under the same weights."""
    questions = {question.name: question for question in rubric_questions(rubric)}
    scored = (
        (each.session, score)
        for each in sessions
        for score in each.scores
        if score.metric in questions and score.value is not None
    )
    drawn = heapq.nsmallest(
        STORED_TURNS, scored, key=lambda x: derive_seed(*x[0].key, x[1].turn, x[1].metric)
    )
    for session, score in drawn:
        question = questions[score.metric]
        quoted = transcript(session.messages[: session.turns[score.turn].end])
        share = _share(score.value, question)
        yield JudgedTurn(question, quoted, session.key, score.turn, seed, share)
