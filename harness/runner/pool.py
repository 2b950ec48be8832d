"""The one executor: deals a stream of items to workers, inside a bounded window.

There is no barrier between items, so one is scored while the next rolls out. A slow stage holds
back the stream, since an item leaves the window only when all its stages are done.

It also holds the one policy for failures that may pass, such as a server's error. A few get a
second try, and then stand. Many mean an outage, so they are left for a later command to retry.
"""

import asyncio
import math
from collections import Counter
from collections.abc import AsyncIterator, Callable, Iterable, Mapping, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from typing import TYPE_CHECKING, Generic

from harness.core.config.model import ModelSpec
from harness.core.config.root import Config
from harness.core.display import Progress, say
from harness.core.distribution import how_to_install
from harness.core.errors import InputError, MeasurementError
from harness.core.objects import Rows
from harness.core.session import SessionKey
from harness.models.limits import concurrency_within_file_limit
from harness.models.reuse import Reuse
from harness.models.serving.launch import Served, serve
from harness.models.serving.plan import ServingPlan, Wave, plan_serving
from harness.runner.first_failures import AllFailedError, FirstFailures
from harness.runner.worker import ItemT, SetupT, Worker, WorkerFactory, open_context
from harness.store.journal import Journal
from harness.store.run_folder import RunFolder

if TYPE_CHECKING:
    from harness.runner.cluster import RemoteWorker

# Sessions in the window for each slot: some are always with the classifier or waiting to retry.
_WINDOW = 2
_TICK = 0.1


def too_many_failed(failed: Iterable[SessionKey], sessions_per_arm: float, config: Config) -> bool:
    """Whether any arm has more failures than a valid measurement may exclude."""
    allowed = config.analysis.max_excluded * sessions_per_arm
    return any(count > allowed for count in Counter(key.arm for key in failed).values())


@dataclass(frozen=True)
class Workload(Generic[ItemT]):
    unfinished: Callable[[], Iterable[ItemT]]
    """Gives the items that are left, each time it is called."""
    sessions_per_arm: float
    sessions_per_item: int = 1
    calls_per_session: Mapping[str, float] = field(default_factory=dict)
    """By role, roughly, so that progress moves while sessions are under way."""
    on_trial: Callable[[ItemT], ItemT] | None = None
    """Marks an item, for work that stops if every session fails: see `first_failures.py`."""


@dataclass(frozen=True)
class WorkerPool(Generic[SetupT, ItemT]):
    config: Config
    journal: Journal
    workers: Sequence[Worker[SetupT, ItemT]]
    remote: Sequence["RemoteWorker[SetupT, ItemT]"] = ()
    """The same workers, where they are other processes."""
    reuse: Reuse | None = None
    """That of the worker in this process."""

    @property
    def setup(self) -> SetupT:
        return self.workers[0].setup

    async def work(self, workload: Workload[ItemT], progress: Progress) -> list[SessionKey]:
        """Do the items, try a few failures again, and return the keys that still failed."""
        failed = await self._one_pass(workload, progress)
        if failed and not too_many_failed(failed, workload.sessions_per_arm, self.config):
            progress.done -= len(failed)
            failed = await self._one_pass(replace(workload, on_trial=None), progress)
        return failed

    async def _one_pass(self, workload: Workload[ItemT], progress: Progress) -> list[SessionKey]:
        stream = iter(workload.unfinished())
        dealt: dict[SessionKey, None] = {}
        first = FirstFailures(self.journal, workload.unfinished, dealt)

        async def do(worker: Worker[SetupT, ItemT], item: ItemT) -> None:
            await worker.do(item)
            progress.done += len(item.keys)

        async def do_on_trial(worker: Worker[SetupT, ItemT], item: ItemT) -> None:
            assert workload.on_trial is not None
            await do(worker, workload.on_trial(item))
            if self.remote and first.may_stop:
                self.journal.refresh()
                if not all(map(self.journal.has_result, item.keys)):  # as on NFS
                    await self._read_results()

        async def feed(worker: Worker[SetupT, ItemT]) -> None:
            """Give a worker one item after another, from the stream that all feeders share."""
            for item in stream:
                if item.keys and item.keys[0] in dealt:
                    continue  # it was played out of turn
                dealt.update(dict.fromkeys(item.keys))
                if workload.on_trial and first.may_stop:
                    await first.play(item, partial(do_on_trial, worker))
                else:
                    await do(worker, item)
                await asyncio.sleep(0)  # a replayed item never waits, and would starve the watch

        window = _WINDOW * self.config.concurrency / workload.sessions_per_item
        self._check_budget()
        await self._catch_up()
        try:
            async with asyncio.TaskGroup() as group:
                watch = group.create_task(self._watch(workload, progress))
                feeders = [
                    group.create_task(feed(worker))
                    for _ in range(math.ceil(window / len(self.workers)))
                    for worker in self.workers
                ]
                await asyncio.wait(feeders)
                watch.cancel()
        except ExceptionGroup as failures:
            if isinstance(failures.exceptions[0], AllFailedError):
                await self._read_results()
                first.forget_failures()
            raise failures.exceptions[0] from None
        await self._read_results()
        if workload.on_trial:
            first.confirm_failures()
        return [key for key in dealt if not self.journal.is_finished(key)]

    async def _catch_up(self) -> None:
        """Make every worker see what earlier passes have written."""
        if self.reuse:
            self.reuse.catch_up()
        await asyncio.gather(*(worker.catch_up() for worker in self.remote))

    async def _read_results(self) -> None:
        """Make this process's journal show what workers in other processes have written."""
        if self.remote:
            await asyncio.gather(*(worker.publish() for worker in self.remote))
            self.journal.refresh()

    async def _watch(self, workload: Workload[ItemT], progress: Progress) -> None:
        while True:
            await asyncio.sleep(_TICK)
            if self.remote:
                await asyncio.sleep(1)
                self.journal.refresh()
            if progress.is_due:
                self._show(workload.calls_per_session, progress)
            self._check_budget()

    def _show(self, calls_per_session: Mapping[str, float], progress: Progress) -> None:
        made, sessions_left = self.journal.calls_under_way(), progress.total - progress.done
        calls_left = {
            role: max(sessions_left * calls - made[role], 0)
            for role, calls in calls_per_session.items()
        }
        detail = f"{self.journal.tokens:,} tokens"
        if planned := progress.total * sum(calls_per_session.values()):
            detail = f"{1 - sum(calls_left.values()) / planned:.0%} of the work, {detail}"
        progress.show(detail, calls_left)

    def _check_budget(self) -> None:
        budget = self.config.token_budget
        if budget and self.journal.tokens >= budget:
            raise MeasurementError(
                f"stopped at {self.journal.tokens:,} tokens, with a budget of {budget:,}; "
                "raise `token_budget`, and the same --out resumes"
            )


def refuse_objects_on_ray(config: Config) -> None:
    if config.objects:
        raise InputError(
            f"{config.objects[0]} is a Python object, which Ray's workers do not have: "
            "put it in a module, and name it as `module:name`"
        )


@asynccontextmanager
async def open_pool(
    factory: WorkerFactory[SetupT, ItemT],
    config: Config,
    journal: Journal,
    served: Mapping[str, Served],
    ray: str | None = None,
) -> AsyncIterator[WorkerPool[SetupT, ItemT]]:
    """Open one worker in this process, or several on the Ray cluster at this address."""
    if ray is None:
        fitting = concurrency_within_file_limit(config.concurrency)
        config = config.model_copy(update={"concurrency": fitting})
        async with open_context(config, journal, served) as context:
            yield WorkerPool(config, journal, [await factory(context)], reuse=context.reuse)
        return
    refuse_objects_on_ray(config)
    if isinstance(config.suite, Rows):  # workers are sent their cases
        config = config.model_copy(update={"suite": None})
    try:
        from harness.runner.cluster import remote_workers
    except ModuleNotFoundError:
        raise InputError(f"--ray needs Ray: {how_to_install('ray')}") from None
    async with remote_workers(factory, config, journal.folder, served, ray) as workers:
        yield WorkerPool(config, journal, workers, remote=workers)


@asynccontextmanager
async def serve_and_open_pool(
    factory: WorkerFactory[SetupT, ItemT],
    config: Config,
    folder: RunFolder,
    roles: Mapping[str, ModelSpec],
    ray: str | None = None,
) -> AsyncIterator[WorkerPool[SetupT, ItemT]]:
    """Start vLLM for those of the roles that need it, and open a pool, for work without arms."""
    async with (
        serve(serving_plan(config, roles, {}).standing, folder.server_logs) as served,
        open_pool(factory, config, folder.journal, served, ray) as pool,
    ):
        yield pool


def serving_plan(
    config: Config, standing: Mapping[str, ModelSpec], arms: Mapping[str, ModelSpec]
) -> ServingPlan:
    """Plan the servers to start: none, if the models' replies come from a cassette."""
    if config.cassettes.replays_models:
        return ServingPlan(waves=[Wave(arms=list(arms))])
    plan = plan_serving(standing, arms, folder=config.folder, classifier=config.engagement)
    if plan.advice:
        say(plan.advice)
    return plan
