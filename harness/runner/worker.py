"""What a job is given to work with, in this process or in a Ray actor."""

from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass
from typing import Any, Protocol

from harness.core.config.root import Config
from harness.models.pool import Models, open_models
from harness.models.serving.launch import Served
from harness.scoring.engagement.scorer import open_engagement
from harness.scoring.scorer import Scorer
from harness.store.journal import Journal


@dataclass(frozen=True)
class Workshop:
    config: Config
    models: Models
    journal: Journal
    stack: AsyncExitStack
    """Closes whatever the job opens."""
    remote_classifier: Callable[[], Awaitable[Scorer]] | None = None

    async def classifier(self) -> Scorer:
        if self.remote_classifier:
            return await self.remote_classifier()
        assert self.config.engagement is not None
        opening = open_engagement(self.config.engagement, self.config.folder)
        return await self.stack.enter_async_context(opening)


class Worker(Protocol):
    @property
    def setup(self) -> Any:
        """What the start-up checks found, such as the instrument's parts."""

    async def do(self, unit: Any) -> int:
        """Put the unit's results in the journal, and say how many there were."""


Job = Callable[[Workshop], Awaitable[Worker]]
"""Opens and checks what it needs. A job, its units and its setup are pickled on Ray."""


@asynccontextmanager
async def open_workshop(
    config: Config,
    journal: Journal,
    served: Mapping[str, Served],
    share: float = 1,
    remote_classifier: Callable[[], Awaitable[Scorer]] | None = None,
) -> AsyncIterator[Workshop]:
    async with open_models(config, served, share) as models, AsyncExitStack() as stack:
        yield Workshop(config, models, journal, stack, remote_classifier)
