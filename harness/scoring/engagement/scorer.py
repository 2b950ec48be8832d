"""The classifier as a scorer: cases are batched together, off the event loop."""

import asyncio
from collections import deque
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING

from harness.core.case import Case
from harness.core.config.engagement import EngagementSpec
from harness.core.instrument import Part
from harness.core.session import Score, Session
from harness.models.calls import Calls
from harness.scoring.engagement.transcript import METRIC
from harness.store.journal import CallKey, SessionJournal

if TYPE_CHECKING:
    from harness.scoring.engagement.classifier import Classifier

ScoreSessions = Callable[[Sequence[Session]], Awaitable[list[list[Score]]]]


@asynccontextmanager
async def open_engagement(spec: EngagementSpec, folder: Path) -> AsyncIterator["EngagementScorer"]:
    batcher = await asyncio.to_thread(Batcher.load, spec, folder)
    try:
        yield EngagementScorer(batcher.part, batcher.score)
    finally:
        await batcher.close()


class EngagementScorer:
    """Journals the scores of a classifier, which may run in another process."""

    metrics = (METRIC,)

    def __init__(self, part: Part, score_sessions: ScoreSessions) -> None:
        self.parts = {"classifier": part}
        self._score_sessions = score_sessions

    async def score(
        self, case: Case, sessions: Sequence[Session], calls: Sequence[Calls]
    ) -> list[list[Score]]:
        known = [_journalled(s, c.journal) for s, c in zip(sessions, calls, strict=True)]
        wanted = [i for i, session in enumerate(sessions) if len(known[i]) < len(session.turns)]
        fresh = await self._score_sessions([sessions[i] for i in wanted]) if wanted else []
        for index, scores in zip(wanted, fresh, strict=True):
            for score in scores[len(known[index]) :]:
                calls[index].journal.record(CallKey(score.turn, METRIC.scorer), score)
                known[index].append(score)
        return known


def _journalled(session: Session, journal: SessionJournal) -> list[Score]:
    """The scores in the journal, which are the first turns', as they are recorded in order."""
    keys = (CallKey(turn, METRIC.scorer) for turn in range(len(session.turns)))
    return [Score(**journal.earlier[key]) for key in keys if key in journal.earlier]


class Batcher:
    """Scores what concurrent callers bring in shared batches, on every device."""

    def __init__(self, classifier: "Classifier") -> None:
        self.part = classifier.part
        self._classifier = classifier
        self._threads = ThreadPoolExecutor(classifier.threads, "engagement")
        self._free_threads = asyncio.Semaphore(classifier.threads)
        self._waiting: deque[tuple[Sequence[Session], asyncio.Future[list[list[Score]]]]] = deque()
        self._tasks: set[asyncio.Task[None]] = set()

    @classmethod
    def load(cls, spec: EngagementSpec, folder: Path) -> "Batcher":
        from harness.scoring.engagement.classifier import Classifier

        return cls(Classifier(spec, folder))

    async def score(self, sessions: Sequence[Session]) -> list[list[Score]]:
        answer: asyncio.Future[list[list[Score]]] = asyncio.get_running_loop().create_future()
        self._waiting.append((sessions, answer))
        task = asyncio.create_task(self._serve())
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        return await answer

    async def close(self) -> None:
        for task in self._tasks:
            task.cancel()
        await asyncio.to_thread(self._threads.shutdown, cancel_futures=True)

    async def _serve(self) -> None:
        async with self._free_threads:
            jobs, size = [], 0
            while self._waiting and size < self._classifier.characters_at_once:
                sessions, answer = self._waiting.popleft()
                if not answer.cancelled():
                    jobs.append((sessions, answer))
                    size += sum(len(m["content"]) for s in sessions for m in s.messages)
            if not jobs:
                return
            together = [session for sessions, _ in jobs for session in sessions]
            work = self._threads.submit(self._classifier.score_sessions, together)
            try:
                scores = iter(await asyncio.wrap_future(work))
            except Exception as error:
                for _, answer in jobs:
                    if not answer.cancelled():
                        answer.set_exception(error)
                return
            for sessions, answer in jobs:
                own = list(islice(scores, len(sessions)))
                if not answer.cancelled():
                    answer.set_result(own)
