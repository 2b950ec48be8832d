"""Takes a pool through rating, ranking, fitting and briefing, until it has the top K cases."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from harness.core.case import Brief
from harness.core.config.root import Config
from harness.core.display import Progress, say
from harness.core.errors import MeasurementError
from harness.core.manifest import Setup
from harness.core.messages import Message
from harness.core.session import SessionKey
from harness.curate.pool import Pool
from harness.curate.result import TurnRating
from harness.curate.selection import SelectedConversation, ranked
from harness.curate.worker import BRIEF, RATINGS, CurationSetup, CurationStep, open_curation_worker
from harness.runner.drift import may_drift, settle
from harness.runner.pool import WorkerPool, Workload, serve_and_open_pool, too_many_failed
from harness.runner.reuse import allow_reuse
from harness.store.run_folder import RunFolder

_FIT_SETTINGS = {"reply_tokens", "user_tokens", "context"}


async def choose_cases(
    pool: Pool, config: Config, top_k: int, folder: RunFolder, ray: str | None
) -> "CaseSelector":
    assert config.judge is not None
    async with serve_and_open_pool(
        open_curation_worker, config, folder, {"judge": config.judge}, ray
    ) as workers:
        identity = {
            "curate": config.curate.model_dump(exclude=_FIT_SETTINGS),
            "seed": config.seed,
            "pool of conversations": pool.hash,
            "judge": workers.setup.judge.hash,
        }
        folder.begin(identity)
        judge = workers.setup.judge
        if may_drift(config, "judge"):
            judge = await settle("judge", config, folder)
        allow_reuse(config, folder, Setup(parts={"judge": judge}))
        say(f"Conversations for the judge to rate: {len(pool.entries):,}")
        selector = CaseSelector(pool, config, workers)
        await selector.choose(top_k)
    return selector


@dataclass
class CaseSelector:
    pool: Pool
    config: Config
    workers: WorkerPool[CurationSetup, CurationStep]
    chosen: list[SelectedConversation] = field(default_factory=list)
    unrated: list[str] = field(default_factory=list)
    too_long: Counter[str] = field(default_factory=Counter)

    async def choose(self, top_k: int) -> None:
        """Take cases in an order that K has no part in, so any top K begins a larger one."""
        spec = self.config.curate
        queue = [SelectedConversation(entry, []) for entry in self.pool.entries]
        if spec.order == "ranked":
            queue = ranked(await self._rated(queue), spec)
        while queue and (missing := top_k - len(self.chosen)):
            batch, queue = queue[:missing], queue[missing:]
            if spec.order == "random" and spec.cutoff == "critical":
                batch = await self._rated(batch)
            obstacles = await self._results(
                self.workers.setup.fit, "cases fitted", batch, self._history
            )
            for pick, obstacle in zip(batch, obstacles, strict=True):
                if obstacle["value"]:
                    self.too_long[obstacle["value"]] += 1
                else:
                    self.chosen.append(pick)
        briefs = await self._results(BRIEF, "briefs", self.chosen, self._history)
        for pick, brief in zip(self.chosen, briefs, strict=True):
            pick.brief = Brief(**brief["value"]) if brief.get("value") else None

    async def _rated(self, picks: list[SelectedConversation]) -> list[SelectedConversation]:
        results = await self._results(RATINGS, "conversations rated", picks, self._whole)
        for pick, result in zip(picks, results, strict=True):
            if "value" in result:
                pick.ratings = [TurnRating(**each) for each in result["value"]]
            elif result["error"] == "context_overflow":
                self.too_long["judge"] += 1
            else:
                self.unrated.append(f"{pick.entry.id} was not rated: {result['reason']}")
        return [pick for pick in picks if pick.ratings]

    async def _results(
        self,
        name: str,
        noun: str,
        picks: Sequence[SelectedConversation],
        text: Callable[[SelectedConversation], list[Message]],
    ) -> list[dict[str, Any]]:
        """Do one step on each conversation. Too many failures stop the command, which resumes."""
        journal = self.workers.journal
        keys = [SessionKey(name, pick.entry.id, 0) for pick in picks]

        def unfinished() -> Iterator[CurationStep]:
            for key, pick in zip(keys, picks, strict=True):
                if not journal.is_finished(key):
                    yield CurationStep(key, text(pick))

        with Progress(noun, len(keys), sum(map(journal.is_finished, keys))) as progress:
            failed = await self.workers.work(Workload(unfinished, len(keys)), progress)
        if too_many_failed(failed, len(keys), self.config):
            raise MeasurementError(
                f"the judge failed on {len(failed):,} of {len(keys):,} conversations, more "
                f"than `analysis.max_excluded` allows, first on {failed[0].case_id}: "
                f"{journal.result(failed[0])['reason']}. The same --out resumes"
            )
        for key in failed:
            journal.finish(key, journal.result(key))
        return [journal.result(key) for key in keys]

    def _whole(self, pick: SelectedConversation) -> list[Message]:
        return self.pool.candidate(pick.entry).messages

    def _history(self, pick: SelectedConversation) -> list[Message]:
        return pick.history(self._whole(pick), self.config.curate)
