"""The judge is given only as many sessions at once as its server's prefix cache holds."""

import asyncio
import re

import pytest
from aiohttp import web

from tests.support.projects import Project, simple_cases
from tests.support.server import Server, is_probe

CASES = 30


class ServerWithMetrics(Server):
    metrics = ""

    def _add_routes(self, router):
        super()._add_routes(router)
        router.add_get("/metrics", self._metrics)

    async def _metrics(self, _):
        return web.Response(text=self.metrics)


def cache(**settings):
    labels = ",".join(f'{name}="{value}"' for name, value in settings.items())
    return f"# TYPE vllm:cache_config_info gauge\nvllm:cache_config_info{{{labels}}} 1.0\n"


@pytest.fixture
def vllm(tmp_path):
    """A project whose sessions have a little under 1,000 tokens."""
    with ServerWithMetrics() as server:
        server.listing = [{"id": name, "max_model_len": 8000} for name in ("arm", "user", "judge")]
        cases = [
            each | {"opening": each["opening"] + " word" * 750} for each in simple_cases(CASES)
        ]
        arms = {"a": server.role("arm")}
        yield Project(tmp_path, server).configure(cases, arms=arms, depth=1, concurrency=64)


def most_under_way(server):
    """The most sessions that were between their first and last request to the judge at once."""
    order = [re.search(r"Case (\d+)", str(body))[1] for body in server.calls("judge")]
    return max(len({*order[: n + 1]} & {*order[n:]}) for n in range(len(order)))


@pytest.mark.parametrize(
    ("metrics", "most"),
    [
        (cache(block_size=16, num_gpu_blocks=300, kv_cache_size_tokens=None), 3),
        (cache(block_size=16, num_gpu_blocks=9000, kv_cache_size_tokens=4800), 3),
        (cache(kv_cache_size_tokens=100), 1),
    ],
)
def test_started_sessions_finish_before_more_are_admitted(vllm, metrics, most):
    vllm.server.metrics = metrics
    assert vllm.run().arms["a"].accounting.scored == CASES
    assert most_under_way(vllm.server) <= most


@pytest.mark.parametrize(
    "metrics",
    [
        "<html>Not found</html>",
        cache(kv_cache_size_tokens=100, enable_prefix_caching=False),
        cache(kv_cache_size_tokens=24_000, engine=0) + cache(kv_cache_size_tokens=24_000, engine=1),
    ],
)
def test_nothing_waits_where_there_is_room_or_no_cache_to_keep(vllm, metrics):
    server, all_came = vllm.server, asyncio.Event()

    async def respond(body):
        if body["model"] == "judge" and not is_probe(body):
            if len(server.calls("judge")) == CASES:
                all_came.set()
            await all_came.wait()

    server.metrics, server.respond = metrics, respond
    vllm.configure(judge=server.role("judge", timeout=60, retries=0)).run()
    assert most_under_way(server) == CASES
