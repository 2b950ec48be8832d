"""Workers and classifiers as Ray actors.

An actor opens the same worker on the same journal as a single process does, and writes a segment of
its own. One that dies is started again, reads what the dead one recorded, and is dealt its items
again, so only the calls in flight are repeated.
"""

import asyncio
import itertools
import logging
import os
from collections.abc import AsyncIterator, Awaitable, Iterator, Mapping, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Generic
from unittest import mock
from uuid import uuid4

import ray
from ray.actor import ActorHandle
from ray.exceptions import RayError, RayTaskError
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from harness.core.config.root import Config
from harness.core.errors import HarnessError, InputError, MeasurementError
from harness.core.instrument import Part
from harness.core.session import Score, Session
from harness.models.serving.launch import Served
from harness.runner.worker import ItemT, SetupT, Worker, WorkerContext, WorkerFactory, open_context
from harness.scoring.engagement.scorer import Batcher, EngagementScorer
from harness.scoring.scorer import Scorer
from harness.store.journal import Journal

_CPUS_FOR_A_WORKER = 8
_MOST_WORKERS_ON_A_NODE = 4
_GPU_FOR_A_WORKER = 0.625
"""Over half, so that Ray puts no two on one GPU. The rest is for a classifier."""
_SECONDS_TO_CLOSE = 60
# Only restarts are bounded: calls fail many times over before Ray learns that a node has died.
_RESILIENT = {"max_restarts": 5, "max_task_retries": -1, "max_concurrency": 100_000}


@dataclass(frozen=True)
class _Assignment(Generic[SetupT, ItemT]):
    factory: WorkerFactory[SetupT, ItemT]
    config: Config
    journal: Path
    served: Mapping[str, Served]
    share: float
    api_keys: dict[str, str]
    """Not in a runtime environment, which Ray shows in its logs."""
    classifiers: Sequence[str]
    """The actors' names. Given their handles, Ray prints that a restart may fail."""


class _WorkerActor(Generic[SetupT, ItemT]):
    def __init__(self, assignment: _Assignment[SetupT, ItemT]) -> None:
        self._assignment = assignment
        self._stack = AsyncExitStack()
        self._doing: set[asyncio.Task[None]] = set()
        self._opening: asyncio.Task[tuple[Worker[SetupT, ItemT], WorkerContext]] | None = None

    async def setup(self) -> SetupT:
        return (await self._opened())[0].setup

    async def do(self, item: ItemT) -> None:
        doing = asyncio.create_task((await self._opened())[0].do(item))
        self._doing.add(doing)
        doing.add_done_callback(self._doing.discard)
        await doing

    async def catch_up(self) -> None:
        _, context = await self._opened()
        context.journal.refresh()
        context.reuse.catch_up()

    async def publish(self) -> None:
        _, context = await self._opened()
        context.journal.publish()

    async def close(self) -> None:
        for task in self._doing:
            task.cancel()
        await asyncio.gather(*self._doing, return_exceptions=True)
        await self._stack.aclose()

    def _opened(self) -> Awaitable[tuple[Worker[SetupT, ItemT], WorkerContext]]:
        self._opening = self._opening or asyncio.create_task(self._open())
        return self._opening

    async def _open(self) -> tuple[Worker[SetupT, ItemT], WorkerContext]:
        given = self._assignment
        if not given.journal.is_dir():
            raise InputError(f"a Ray node cannot see {given.journal}: use a shared file system")
        os.environ.update(given.api_keys)
        journal = self._stack.enter_context(Journal(given.journal))
        opening = open_context(given.config, journal, given.served, given.share, self._classifier)
        context = await self._stack.enter_async_context(opening)
        return await given.factory(context), context

    async def _classifier(self) -> Scorer:
        actors = [ray.get_actor(name) for name in self._assignment.classifiers]
        in_turn = itertools.cycle(actors)
        parts = await asyncio.gather(*(_answer(actor.part.remote()) for actor in actors))
        return EngagementScorer(parts[0], lambda ss: _answer(next(in_turn).score.remote(ss)))


class _ClassifierActor:
    """Loads on first use, so that one that no worker asks for costs nothing."""

    def __init__(self, config: Config) -> None:
        self._config = config
        self._batcher: Batcher | None = None

    async def part(self) -> Part:
        return self._loaded().part

    async def score(self, sessions: Sequence[Session]) -> list[list[Score]]:
        return await self._loaded().score(sessions)

    def _loaded(self) -> Batcher:
        assert self._config.engagement is not None
        self._batcher = self._batcher or Batcher.load(self._config.engagement, self._config.folder)
        return self._batcher


@dataclass(frozen=True)
class RemoteWorker(Generic[SetupT, ItemT]):
    actor: ActorHandle[Any]
    setup: SetupT

    async def do(self, item: ItemT) -> None:
        await _answer(self.actor.do.remote(item))

    async def catch_up(self) -> None:
        """Read the others' calls, before being dealt items that they began."""
        await _answer(self.actor.catch_up.remote())

    async def publish(self) -> None:
        """Make the worker's results visible to other hosts."""
        await _answer(self.actor.publish.remote())


@asynccontextmanager
async def remote_workers(
    factory: WorkerFactory[SetupT, ItemT],
    config: Config,
    journal: Path,
    served: Mapping[str, Served],
    address: str,
) -> AsyncIterator[list[RemoteWorker[SetupT, ItemT]]]:
    if config.cassettes.record:
        raise InputError("a cassette is recorded by one process: leave out --ray")
    config = config.model_copy(update={"folder": config.folder.absolute()})
    with _connected(address):
        places = _places(config, served)[: config.concurrency]
        classifiers = {}
        if config.engagement:
            shares_gpus = any(place.get("num_gpus") for place in places)
            for gpus in _gpus_of_classifiers(beside_vllm=bool(served), shares_gpus=shares_gpus):
                name = f"classifier-{uuid4()}"
                classifiers[name] = _start(
                    _ClassifierActor, config, name=name, num_cpus=0, num_gpus=gpus
                )
        assignment = _Assignment(
            factory,
            config,
            journal.absolute(),
            served,
            1 / len(places),
            _api_keys(config),
            list(classifiers),
        )
        actors = [_start(_WorkerActor, assignment, num_cpus=0, **place) for place in places]
        try:
            setups = await asyncio.gather(*(_answer(actor.setup.remote()) for actor in actors))
            if any(setup != setups[0] for setup in setups):
                raise MeasurementError("the Ray nodes differ in their models or their code")
            yield [RemoteWorker(actor, setups[0]) for actor in actors]
        finally:
            with suppress(RayError, TimeoutError):  # also after Ctrl-C, for environments' sake
                closing = asyncio.gather(*(actor.close.remote() for actor in actors))
                await asyncio.wait_for(closing, _SECONDS_TO_CLOSE)
            for actor in (*actors, *classifiers.values()):
                ray.kill(actor)


@contextmanager
def _connected(address: str) -> Iterator[None]:
    if ray.is_initialized():  # the calling program's own connection
        yield
        return
    os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
    try:
        if address == "local":
            # At Ray's default of 15, the workers get next to no time on a machine that is busy.
            os.environ.setdefault("RAY_worker_niceness", "0")
            with loopback_only():
                ray.init("local", include_dashboard=False, logging_level=logging.ERROR)
        else:
            ray.init(address, logging_level=logging.ERROR)
    except (OSError, ValueError) as error:
        raise InputError(f"--ray {address}: {error}") from None
    except Exception as error:  # Ray has no class for a node that does not start in time
        raise MeasurementError(f"--ray {address}: {error}") from None
    try:
        yield
    finally:
        ray.shutdown()


@contextmanager
def loopback_only() -> Iterator[None]:
    """Keep a local cluster from contacting any other host. Ray has no setting for this.

    Its API server asks cloud metadata services where it runs, even with usage reporting off.
    """
    with (
        mock.patch.dict(os.environ, RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0"),
        mock.patch("ray._private.ray_constants.ENABLE_RAY_CLUSTER", False),
        mock.patch("ray._private.node.Node.start_api_server"),
    ):
        yield


def _places(config: Config, served: Mapping[str, Served]) -> list[dict[str, Any]]:
    """Ray's options for each worker. A managed vLLM is on loopback, so callers stay beside it.

    Each worker loads the embedded models for itself, and Ray shows every GPU to an actor that asks
    for none. So with such a model, a worker gets a GPU of its own, or else a node of its own.
    """
    on_this_node, embeds = bool(served), _embeds_a_model(config, served)
    if embeds and not on_this_node and (gpus := _free_gpus()):
        return [{"num_gpus": _GPU_FOR_A_WORKER}] * gpus
    most = 1 if embeds else _MOST_WORKERS_ON_A_NODE
    here = ray.get_runtime_context().get_node_id()
    strategies = []
    for node in ray.nodes():
        cpus = int(node["Resources"].get("CPU", 0))
        if node["Alive"] and (node["NodeID"] == here if on_this_node else cpus):
            count = min(most, max(1, cpus // _CPUS_FOR_A_WORKER))
            strategies += [NodeAffinitySchedulingStrategy(node["NodeID"], not on_this_node)] * count
    strategies = strategies or [NodeAffinitySchedulingStrategy(here, soft=True)]
    return [{"scheduling_strategy": strategy} for strategy in strategies]


def _embeds_a_model(config: Config, served: Mapping[str, Served]) -> bool:
    return not config.cassettes.models and any(
        not (spec.base_url or spec.engine == "vllm" or role in served)
        for role, spec in config.models.items()
    )


def _gpus_of_classifiers(*, beside_vllm: bool, shares_gpus: bool) -> list[float]:
    """Each classifier's share of a GPU: one on each that Ray has free, or else one on a CPU.

    Ray does not know what a managed vLLM holds, and its plan leaves room on the first GPU only.
    """
    if shares_gpus:  # only one, since Ray might put two where a worker has yet to go
        return [1 - _GPU_FOR_A_WORKER]
    gpus = min(_free_gpus(), 1) if beside_vllm else _free_gpus()
    return [1.0] * gpus or [0.0]


def _free_gpus() -> int:
    return int(ray.available_resources().get("GPU", 0))


def _start(actor: type, argument: Any, **options: Any) -> Any:
    return ray.remote(actor).options(**_RESILIENT, **options).remote(argument)


def _api_keys(config: Config) -> dict[str, str]:
    names = {name for spec in config.models.values() for name in spec.secret_variables}
    names.update(config.mcp.secret_variables if config.mcp else ())
    return {name: os.environ[name] for name in names if name in os.environ}


async def _answer(reference: Awaitable[Any]) -> Any:
    try:
        return await reference
    except RayTaskError as error:
        if isinstance(error.cause, HarnessError | OSError):
            raise error.cause from None
        raise
    except RayError as error:
        raise MeasurementError(f"Ray lost a worker; the same --out resumes. {error}") from None
