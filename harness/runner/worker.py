"""What a worker is, and what it is given to work with, in this process or in a Ray actor.

Each kind of work (playing sessions, scoring stored ones, curating) has three pieces: its items, a
worker that does one item, and a factory that opens the worker. On Ray, the factory, the items and
the worker's setup are pickled.
"""

from collections.abc import AsyncIterator, Awaitable, Callable, Mapping, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass
from typing import Protocol, TypeVar

from harness.core.config.root import Config
from harness.core.secrets import declare_secrets_of
from harness.core.session import SessionKey
from harness.models.calls import Calls
from harness.models.pool import Models, open_models
from harness.models.reuse import Reuse
from harness.models.serving.launch import Served
from harness.scoring.engagement.scorer import open_engagement
from harness.scoring.scorer import Scorer
from harness.store.journal import Journal


class Item(Protocol):
    @property
    def keys(self) -> Sequence[SessionKey]:
        """Where its results go in the journal."""


SetupT = TypeVar("SetupT", covariant=True)
ItemT = TypeVar("ItemT", bound=Item, contravariant=True)


class Worker(Protocol[SetupT, ItemT]):
    @property
    def setup(self) -> SetupT:
        """What the start-up checks found, such as the instrument's parts."""

    async def do(self, item: ItemT, /) -> None:
        """Put the item's results in the journal."""


@dataclass(frozen=True)
class WorkerContext:
    config: Config
    models: Models
    journal: Journal
    reuse: Reuse
    stack: AsyncExitStack
    """Closes whatever the worker opens."""
    remote_classifier: Callable[[], Awaitable[Scorer]] | None = None

    def calls(self, key: SessionKey) -> Calls:
        """Start or resume the model calls of one session."""
        journal, prices = self.journal.of_session(key), self.config.prices(key.arm)
        return Calls(journal, self.config.seed, prices, self.reuse)

    async def classifier(self) -> Scorer:
        if self.remote_classifier:
            return await self.remote_classifier()
        assert self.config.engagement is not None
        opening = open_engagement(self.config.engagement, self.config.folder)
        return await self.stack.enter_async_context(opening)


WorkerFactory = Callable[[WorkerContext], Awaitable[Worker[SetupT, ItemT]]]


@asynccontextmanager
async def open_context(
    config: Config,
    journal: Journal,
    served: Mapping[str, Served],
    share: float = 1,
    remote_classifier: Callable[[], Awaitable[Scorer]] | None = None,
) -> AsyncIterator[WorkerContext]:
    """Open the models for one worker, which gets this `share` of the config's caps."""
    declare_secrets_of(config)  # a Ray actor is given a config that it did not load
    async with open_models(config, served, share) as models, AsyncExitStack() as stack:
        reuse = stack.enter_context(Reuse(journal.folder.parent))
        yield WorkerContext(config, models, journal, reuse, stack, remote_classifier)
