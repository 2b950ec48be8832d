"""Where Ray's workers load embedded models. The GPUs are only Ray's count of them."""

import asyncio
import os
from types import SimpleNamespace

import pytest
import ray

import harness
from harness.runner import cluster
from harness.runner.pool import open_pool
from harness.store.journal import Journal

REMOTE = {"model": "m", "base_url": "http://127.0.0.1:8000/v1"}


@pytest.fixture
def node_with_two_gpus(monkeypatch):
    monkeypatch.setenv("RAY_USAGE_STATS_ENABLED", "0")
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    size = {"num_cpus": 2, "num_gpus": 2, "object_store_memory": 80 * 2**20}
    monkeypatch.setattr(cluster, "_CPUS_FOR_A_WORKER", 1)
    with cluster.loopback_only():
        ray.init("local", include_dashboard=False, **size)
    yield
    ray.shutdown()


def gpus_of_workers(folder, served, **settings):
    async def open_worker(context):
        (folder / f"worker-{os.getpid()}").write_text(os.environ.get("CUDA_VISIBLE_DEVICES", "all"))
        return SimpleNamespace(setup=None)

    async def open_all():
        with Journal(folder / "journal") as journal:
            pool = open_pool(open_worker, harness.Config(**settings), journal, served, "local")
            async with asyncio.timeout(90), pool:
                pass

    asyncio.run(open_all())
    return sorted(path.read_text() for path in folder.glob("worker-*"))


def test_no_two_workers_load_a_model_on_one_gpu(tmp_path, node_with_two_gpus):
    embedded = {"judge": {"model": "m"}, "user": REMOTE, "engagement": {"model": "classifier"}}
    assert gpus_of_workers(tmp_path / "own", {}, **embedded) == ["0", "1"]

    beside_vllm = gpus_of_workers(tmp_path / "beside", {"user": None}, judge={"model": "m"})
    assert len(beside_vllm) == 1
    assert len(gpus_of_workers(tmp_path / "remote", {}, judge=REMOTE)) == 2
