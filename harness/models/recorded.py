"""A model on a cassette. Under replay there is no model behind it, so nothing can be contacted."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import asdict
from typing import Any

from harness.core.config.model import ModelSpec
from harness.core.errors import (
    BlockedError,
    CassetteMissError,
    ContextOverflowError,
    MeasurementError,
    OutputBlockedError,
    RequestRefusedError,
)
from harness.core.messages import Message
from harness.models.chat import ChatModel, ModelInfo, Reply, Request
from harness.store.cassette import Cassette

# These depend on the request alone, so they are part of what a replay must reproduce.
_LASTING_ERRORS = {
    "overflow": ContextOverflowError,
    "output_blocked": OutputBlockedError,
    "blocked": BlockedError,
    "refused": RequestRefusedError,  # last, since the two above are kinds of it
}


class RecordedModel:
    def __init__(
        self, role: str, spec: ModelSpec, cassette: Cassette, live: ChatModel | None
    ) -> None:
        # With the role, since two servers may give different weights one name.
        self._spec = {"role": role, **spec.sampling()}
        self._cassette = cassette
        self._live = live

    async def check(self) -> ModelInfo:
        info = await self._live.check() if self._live else None

        async def found(_: ChatModel) -> Any:
            return info

        try:
            return ModelInfo(**await self._play({"check": True}, found))
        except CassetteMissError as miss:
            raise MeasurementError(f"{miss}; add it with --record") from None

    async def chat(self, request: Request, seed: int, affinity: str = "") -> Reply:
        asked = {key: value for key, value in asdict(request).items() if value} | {"seed": seed}
        # An echo follows from the replies before it, so it tells no two requests apart.
        asked["messages"] = [_without(each, "echo") for each in request.messages]
        latency = None

        async def ask(live: ChatModel) -> dict[str, Any]:
            nonlocal latency
            reply = await live.chat(request, seed, affinity)
            latency = reply.latency
            return _without(asdict(reply), "latency", "began_in_a_block")  # of no use to a replay

        answer = await self._play(asked, ask)
        return Reply(**answer, latency=latency)

    async def count_tokens(self, messages: Sequence[Message]) -> int | None:
        count = await self._play({"count": messages}, lambda live: live.count_tokens(messages))
        return None if count is None else int(count)

    async def _play(self, asked: dict[str, Any], ask: Callable[[ChatModel], Awaitable[Any]]) -> Any:
        async def record() -> Any:
            assert self._live is not None
            try:
                return {"answer": await ask(self._live)}
            except (ContextOverflowError, RequestRefusedError) as error:
                kind = next(
                    k for k, lasting in _LASTING_ERRORS.items() if isinstance(error, lasting)
                )
                return {"error": kind, "message": str(error)}

        response = await self._cassette.play(self._spec | asked, record)
        if "error" in response:
            raise _LASTING_ERRORS[response["error"]](response["message"])
        return response["answer"]


def _without(fields: Mapping[str, Any], *names: str) -> dict[str, Any]:
    return {key: value for key, value in fields.items() if key not in names}
