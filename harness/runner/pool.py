"""The one executor: deals a stream of units to workers, inside a bounded window.

There is no barrier between units, so one is scored while the next rolls out. A slow stage holds
back the stream, since a unit leaves the window only when all its stages are done.
"""

import asyncio
import math
from collections.abc import AsyncIterator, Iterable, Iterator, Mapping, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from harness.core.config.model import ModelSpec
from harness.core.config.root import Config
from harness.core.errors import InputError, MeasurementError
from harness.models.serving.launch import Served, serve
from harness.models.serving.plan import ServingPlan, Wave, plan_serving
from harness.runner.progress import Progress
from harness.runner.worker import Job, Worker, open_workshop
from harness.store.journal import Journal

if TYPE_CHECKING:
    from harness.runner.cluster import RemoteWorker

SERVER_LOGS = "logs"
# Sessions in the window for each slot: some are always with the classifier or waiting to retry.
_WINDOW = 2
_TICK = 0.1


@dataclass(frozen=True)
class Crew:
    config: Config
    journal: Journal
    workers: Sequence[Worker]
    remote: Sequence["RemoteWorker"] = ()
    """The same workers, where they are other processes."""

    @property
    def setup(self) -> Any:
        return self.workers[0].setup

    async def work(self, units: Iterable[Any], progress: Progress, sessions_each: int = 1) -> None:
        """When it returns, the journal shows every worker's results."""
        stream = iter(units)
        lanes = math.ceil(_WINDOW * self.config.concurrency / sessions_each / len(self.workers))
        self._check_budget()
        await asyncio.gather(*(worker.catch_up() for worker in self.remote))
        try:
            async with asyncio.TaskGroup() as group:
                watch = group.create_task(self._watch(progress))
                dealt = [
                    group.create_task(_lane(worker, stream, progress))
                    for _ in range(lanes)
                    for worker in self.workers
                ]
                await asyncio.wait(dealt)
                watch.cancel()
        except ExceptionGroup as failures:
            raise failures.exceptions[0] from None
        if self.remote:
            self.journal.refresh()

    async def _watch(self, progress: Progress) -> None:
        while True:
            await asyncio.sleep(_TICK)
            if self.remote:
                await asyncio.sleep(1)
                self.journal.refresh()
            progress.show(self.journal)
            self._check_budget()

    def _check_budget(self) -> None:
        budget = self.config.token_budget
        if budget and self.journal.tokens >= budget:
            raise MeasurementError(
                f"stopped at {self.journal.tokens:,} tokens, with a budget of {budget:,}; "
                "raise `token_budget`, and the same --out resumes"
            )


async def _lane(worker: Worker, stream: Iterator[Any], progress: Progress) -> None:
    for unit in stream:
        finished = await worker.do(unit)
        progress.done += finished
        await asyncio.sleep(0)  # a unit that is replayed never waits, and would starve the watch


@asynccontextmanager
async def open_crew(
    job: Job, config: Config, journal: Journal, served: Mapping[str, Served], ray: str | None = None
) -> AsyncIterator[Crew]:
    if ray is None:
        async with open_workshop(config, journal, served) as workshop:
            yield Crew(config, journal, [await job(workshop)])
        return
    try:
        from harness.runner.cluster import remote_workers
    except ModuleNotFoundError:
        raise InputError('--ray needs Ray: install the harness with its "ray" extra') from None
    async with remote_workers(job, config, journal.folder, served, ray) as workers:
        yield Crew(config, journal, workers, remote=workers)


def serving_plan(
    config: Config, standing: Mapping[str, ModelSpec], arms: Mapping[str, ModelSpec]
) -> ServingPlan:
    if config.cassettes.models and not config.cassettes.record:
        return ServingPlan(waves=[Wave(arms=list(arms))])
    return plan_serving(standing, arms, folder=config.folder, classifier=config.engagement)


@asynccontextmanager
async def open_standing_crew(
    job: Job, config: Config, journal: Journal, roles: Mapping[str, ModelSpec], ray: str | None
) -> AsyncIterator[Crew]:
    """For a job without arms: serves those of its roles that vLLM is to run."""
    logs: Path = journal.folder.parent / SERVER_LOGS
    async with (
        serve(serving_plan(config, roles, {}).standing, logs) as served,
        open_crew(job, config, journal, served, ray) as crew,
    ):
        yield crew
