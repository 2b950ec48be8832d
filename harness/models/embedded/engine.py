"""The embedded engine as the event loop sees it.

All models share one worker thread, so they never fight over the cores, and the loop stays free
while they compute. Requests reach a batch between two of its steps.
"""

import asyncio
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractAsyncContextManager, nullcontext
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Self, TypeVar

from harness.core.config.model import ModelSpec
from harness.core.errors import CallError
from harness.core.messages import Message
from harness.models.chat import ChatModel, ModelInfo, Reply, Request
from harness.models.limits import Slots
from harness.models.sources import locate

if TYPE_CHECKING:
    from harness.models.embedded.batch import Generation
    from harness.models.embedded.decoding import Sampling
    from harness.models.embedded.loaded import LoadedModel

T = TypeVar("T")


class EmbeddedModels:
    """Loads each model on first use, once for all roles, and lets go of them on exit."""

    def __init__(self, folder: Path, slots: Slots | None = None) -> None:
        self._folder = folder
        self._slots = slots or nullcontext()
        self._thread = ThreadPoolExecutor(1, thread_name_prefix="embedded")
        self._runners: dict[tuple[str, str], _BatchRunner] = {}

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        for runner in self._runners.values():
            runner.close()
        self._runners.clear()
        await asyncio.to_thread(self._thread.shutdown, cancel_futures=True)

    def get(self, spec: ModelSpec) -> ChatModel:
        key = locate(spec.model, self._folder), spec.dtype
        if key not in self._runners:
            self._runners[key] = _BatchRunner(*key, self._thread)
        return _RoleModel(spec, self._runners[key], self._slots)


class _BatchRunner:
    """Steps one model's batch for as long as anyone waits for it."""

    def __init__(self, source: str, dtype: str, thread: ThreadPoolExecutor) -> None:
        self._source = source
        self._dtype = dtype
        self._thread = thread
        self._model: LoadedModel | None = None
        self._waiters: dict[Generation, asyncio.Future[None]] = {}
        self._arrivals: list[Generation] = []
        self._stepping: asyncio.Task[None] | None = None

    async def call(self, work: Callable[["LoadedModel"], T]) -> T:
        loop = asyncio.get_running_loop()
        return await loop.run_in_executor(self._thread, lambda: work(self._load()))

    async def finish(self, job: "Generation") -> None:
        self._waiters[job] = asyncio.get_running_loop().create_future()
        self._arrivals.append(job)
        if self._stepping is None or self._stepping.done():
            self._stepping = asyncio.create_task(self._step_until_idle())
        try:
            await self._waiters[job]
        finally:
            del self._waiters[job]
            job.abandoned = True

    def close(self) -> None:
        for pending in filter(None, (self._stepping, *self._waiters.values())):
            pending.cancel()
        self._model = None

    def _load(self) -> "LoadedModel":
        if self._model is None:
            from harness.models.embedded.loaded import LoadedModel  # torch takes seconds to import

            self._model = LoadedModel(self._source, self._dtype)
        return self._model

    async def _step_until_idle(self) -> None:
        while self._waiters:
            arrivals, self._arrivals = self._arrivals, []
            failure = None
            try:
                ended = await self.call(lambda model: model.batch.step(arrivals))  # noqa: B023
            except Exception as error:  # such as running out of memory; a rerun retries these
                failure = f"{self._source} failed: {error}"
                ended = await self.call(lambda model: model.batch.clear())
            for job in ended:
                if (waiter := self._waiters.get(job)) and not waiter.done():
                    job.decoder.error = CallError(failure) if failure else job.decoder.error
                    waiter.set_result(None)


@dataclass
class _RoleModel:
    """A shared model under one role's sampling settings."""

    spec: ModelSpec
    runner: _BatchRunner
    slots: AbstractAsyncContextManager[None]
    sampling: "Sampling | None" = None

    async def check(self) -> ModelInfo:
        await self.runner.call(self._settings)
        return await self.runner.call(lambda model: model.info)

    async def chat(self, request: Request, seed: int, affinity: str = "") -> Reply:
        async with self.slots:
            job = await self.runner.call(
                lambda model: model.job(self.spec, self._settings(model), request, seed)
            )
            began = time.monotonic()
            await self.runner.finish(job)
            latency = round(time.monotonic() - began, 6)
            reply = await self.runner.call(lambda model: model.reply(job, request))
            return replace(reply, latency=latency)

    async def count_tokens(self, messages: Sequence[Message]) -> int | None:
        return len(await self.runner.call(lambda model: model.encode(self.spec, Request(messages))))

    def _settings(self, model: "LoadedModel") -> "Sampling":
        self.sampling = self.sampling or model.sampling(self.spec)
        return self.sampling
