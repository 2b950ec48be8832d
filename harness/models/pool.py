"""Opens each role's model on the right engine, and shares what roles can share."""

import os
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass, replace
from functools import cache
from typing import TYPE_CHECKING, Any

import aiohttp

from harness.core.config.model import ModelSpec
from harness.core.config.root import Config
from harness.core.display import say
from harness.core.errors import HarnessError, InputError
from harness.models.chat import ChatModel, ModelInfo
from harness.models.endpoint import Endpoint
from harness.models.http import HttpModel
from harness.models.limits import Slots, concurrency_within_file_limit
from harness.models.prefix_cache import CacheRoom, cache_tokens
from harness.models.protocols import PROTOCOLS
from harness.models.recorded import RecordedModel
from harness.store.cassette import Cassette

if TYPE_CHECKING:
    from harness.models.embedded.engine import EmbeddedModels
    from harness.models.serving.launch import Served

Tools = Sequence[dict[str, Any]]
_say_once = cache(say)  # a run opens its judge more than once


@dataclass(frozen=True, slots=True)
class CheckedModel:
    model: ChatModel
    spec: ModelSpec
    info: ModelInfo

    @property
    def identity(self) -> dict[str, Any]:
        return self.spec.identity() | {"revision": self.info.revision}

    @property
    def details(self) -> dict[str, Any]:
        """What a run records of the start-up check, outside any hash."""
        return {"dropped": list(self.info.dropped)} if self.info.dropped else {}


class Models:
    """Opens models. `share` is this process's part of the config's caps, if several do the work."""

    def __init__(
        self, config: Config, served: Mapping[str, "Served"], share: float, stack: AsyncExitStack
    ) -> None:
        self._config = config
        self._served = served
        self._share = share
        self._stack = stack
        self._ceiling = concurrency_within_file_limit(max(1, int(config.concurrency * share)))
        self.slots = Slots(self._ceiling)
        """Caps the requests in flight over all roles."""
        self._endpoints: dict[str, Endpoint] = {}
        self._http: aiohttp.ClientSession | None = None
        self._embedded: EmbeddedModels | None = None
        self._cassette: Cassette | None = None
        if path := config.cassettes.models:
            cassette = Cassette(config.path(path), "models", record=config.cassettes.record)
            self._cassette = stack.enter_context(cassette)

    async def open(self, role: str, spec: ModelSpec, tools: Tools = ()) -> CheckedModel:
        """Open and check a model. `role` is its place in the config, such as `arms.NAME`."""
        try:
            if (cassette := self._cassette) is not None:
                live = await self._live(role, spec, tools) if cassette.record else None
                model: ChatModel = RecordedModel(role, spec, cassette, live)
            else:
                model = await self._live(role, spec, tools)
            info = await model.check()
        except HarnessError as error:
            raise type(error)(f"{role}: {error}") from None
        if served := self._served.get(role):
            info = replace(info, revision=served.revision)
        if info.dropped:
            names = " and ".join(f"`{name}`" for name in info.dropped)
            _say_once(f"{role}: {spec.model} refuses the default {names}, so none is sent.")
        return CheckedModel(model, spec, info)

    async def cache_room(self, role: str, checked: CheckedModel) -> CacheRoom:
        """Find this process's part of the prefix cache behind a role that has been opened."""
        urls = served.base_urls if (served := self._served.get(role)) else checked.spec.base_url
        replicas = [self._endpoints[url] for url in urls if url in self._endpoints]
        if not (replicas and checked.info.context):  # vLLM gives its context, and hosts do not
            return CacheRoom()
        return CacheRoom(await cache_tokens(replicas) * self._share)

    async def _live(self, role: str, spec: ModelSpec, tools: Tools) -> ChatModel:
        if served := self._served.get(role):
            placed = {"model": served.model, "base_url": served.base_urls}
            return self._remote(spec.model_copy(update=placed), served.api_key, tools, True)
        if spec.base_url:
            return self._remote(spec, _api_key(spec), tools)
        if self._embedded is None:
            from harness.models.embedded.engine import EmbeddedModels

            engine = EmbeddedModels(self._config.folder, self.slots)
            self._embedded = await self._stack.enter_async_context(engine)
        return self._embedded.get(spec)

    def _remote(
        self, spec: ModelSpec, api_key: str | None, tools: Tools, is_managed: bool = False
    ) -> HttpModel:
        if self._http is None:
            # Idle connections are dropped before uvicorn's five seconds, which would reset them.
            connector = aiohttp.TCPConnector(limit=0, keepalive_timeout=4)
            self._http = aiohttp.ClientSession(
                connector=connector, cookie_jar=aiohttp.DummyCookieJar()
            )
            self._stack.push_async_callback(self._http.close)
        for url in spec.base_url:
            if url not in self._endpoints:
                self._endpoints[url] = Endpoint(url, self._http, self.slots, self._ceiling)
        caps = {
            name: cap * self._share
            for name in ("requests_per_minute", "tokens_per_minute")
            if (cap := getattr(spec, name))
        }
        replicas = [self._endpoints[url] for url in spec.base_url]
        values = {name: _variable(name, "headers") for name in spec.variables}
        protocol = PROTOCOLS[spec.api](spec.model_copy(update=caps), api_key, values)
        return HttpModel(protocol, replicas, [api_key or "", *values.values()], tools, is_managed)


@asynccontextmanager
async def open_models(
    config: Config, served: Mapping[str, "Served"] | None = None, share: float = 1
) -> AsyncIterator[Models]:
    async with AsyncExitStack() as stack:
        yield Models(config, served or {}, share, stack)


def _api_key(spec: ModelSpec) -> str | None:
    return _variable(spec.api_key_env, "api_key_env") if spec.api_key_env else None


def _variable(name: str, setting: str) -> str:
    """The value of an environment variable, for a request."""
    value = os.environ.get(name, "").strip()
    if value and value.isprintable():
        return value
    # The name is shown only if it looks like one, since people paste the key itself here.
    shown = name if name.isupper() else f"that `{setting}` names"
    problem = "holds a line break or a control character" if value else "is not set"
    raise InputError(f"the environment variable {shown} {problem}")
