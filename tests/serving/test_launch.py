import asyncio
import os
import signal
import subprocess
import sys
import time
from contextlib import suppress

import aiohttp
import psutil
import pytest

from harness.core.config.model import ModelSpec
from harness.core.errors import InputError
from harness.models.serving.launch import ServerProcess, serve

REAL = os.environ.get("HARNESS_TEST_VLLM_EXECUTABLE")
HARNESS = """
import asyncio, pathlib, signal, sys
from harness.core.config.model import ModelSpec
from harness.models.serving.launch import serve
from harness.models.serving.plan import plan_serving

async def main(folder, arms):
    [wave] = plan_serving({}, arms, folder=folder, classifier=None).waves
    async with serve(wave.servers, folder):
        (folder / "up").touch()
        while not (folder / "done").exists():
            await asyncio.sleep(0.02)

signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job inherits "ignore"
asyncio.run(main(pathlib.Path(sys.argv[1]), {"a": ModelSpec.model_validate_json(sys.argv[2])}))
"""


def run(node, block, **arms):
    async def serving():
        [wave] = node.plan(**arms).waves
        async with serve(wave.servers, node.folder / "logs") as served:
            return await block(served)

    return asyncio.run(serving())


async def status(url, key):
    async with aiohttp.ClientSession(headers={"Authorization": f"Bearer {key}"}) as http:
        return (await http.get(f"{url}/models")).status


def alive(pids):
    living = []
    for pid in pids:
        with suppress(psutil.NoSuchProcess):
            living += [pid] if psutil.Process(pid).status() != psutil.STATUS_ZOMBIE else []
    return living


def survivors(node, *names):
    pids = [pid for name in names for start in node.starts(name) for pid in start["pids"]]
    assert pids
    return alive(pids)


def test_servers_are_private_and_gone_when_the_block_ends(node):
    async def use(served):
        a, b = served["a"], served["b"]
        assert (a.model, len(a.base_urls)) == (str(node.folder / "a"), 2)
        assert [await status(url, a.api_key) for url in a.base_urls + b.base_urls] == [
            200,
            200,
            401,
        ]
        return a

    node.gpus(80, 80, 80)
    a = run(node, use, a=node.model("a", 8, replicas=2), b=node.model("b"))
    assert survivors(node, "a", "b") == []
    assert {start["env"]["CUDA_VISIBLE_DEVICES"] for start in node.starts("a")} == {"0", "1"}
    for start in node.starts("a"):
        assert start["env"]["VLLM_NO_USAGE_STATS"] == "1"
        assert "--host 127.0.0.1" in " ".join(start["args"])
        assert a.api_key not in str(start["args"]) + repr(a)
    assert "settings: key=<key>\n" in (node.folder / "logs/vllm-a-0.log").read_text()


def test_a_servers_log_holds_no_secret(node, monkeypatch):
    async def use(served):
        pass

    monkeypatch.setenv("HF_TOKEN", "hf_" + "a1" * 15)
    run(node, use, a=node.model("a"))

    assert "hub: [redacted:$HF_TOKEN], None\n" in (node.folder / "logs/vllm-a-0.log").read_text()


def test_a_failed_start_shows_its_cause_and_ends_the_others(node):
    with pytest.raises(InputError) as failure:
        run(node, None, a=node.model("a", args=["--hang"]), b=node.model("b", args=["--fail"]))
    for fact in "(b) ended while", "no room for the weights", "did not start", "status 1":
        assert fact in str(failure.value)
    assert "frame 50" not in str(failure.value)
    assert survivors(node, "a", "b") == []


def test_a_start_that_hangs_times_out(node, monkeypatch):
    stop = ServerProcess.stop

    async def stop_once_it_has_workers(process):  # which may take longer than the timeout
        async with asyncio.timeout(120):
            while not node.starts("a"):
                await asyncio.sleep(0.05)
        await stop(process)

    monkeypatch.setattr(ServerProcess, "stop", stop_once_it_has_workers)
    with pytest.raises(InputError, match=r"did not answer within 1 s"):
        run(node, None, a=node.model("a", args=["--hang"], start_timeout=1))
    assert survivors(node, "a") == []


def test_servers_on_one_gpu_start_in_turn(node):
    node.gpus(80)
    run(node, lambda _: asyncio.sleep(0), **{n: node.model(n, args=["--slow"]) for n in "ab"})
    assert node.starts("b")[0]["began"] - node.starts("a")[0]["began"] > 0.5


def test_a_server_that_dies_comes_back_at_its_address(node):
    async def kill_and_wait(served):
        [first] = node.starts("a")
        os.kill(first["pids"][1], signal.SIGKILL)
        async with asyncio.timeout(120):
            while True:
                await asyncio.sleep(0.05)
                with suppress(aiohttp.ClientError):
                    return await status(*served["a"].base_urls, served["a"].api_key)

    assert run(node, kill_and_wait, a=node.model("a")) == 200
    assert (len(node.starts("a")), survivors(node, "a")) == (2, [])


@pytest.mark.parametrize("ending", ["success", "failed start", "ctrl-c", "kill -9"])
@pytest.mark.parametrize(
    "real", [False, pytest.param(True, marks=pytest.mark.skipif(not REAL, reason="needs vLLM"))]
)
def test_no_process_survives_the_harness(node, real, ending):
    fails = ending == "failed start"
    spec = node.model("a", args=["--fail"] * fails)
    if real:
        args = ["--enforce-eager", *["--load-format", "sharded_state"] * fails]
        vllm = {"executable": REAL, "max_model_len": 2048, "args": args}
        spec = ModelSpec(model="HuggingFaceTB/SmolLM2-135M-Instruct", engine="vllm", vllm=vllm)
    command = [sys.executable, "-c", HARNESS, node.folder, spec.model_dump_json()]
    harness = psutil.Popen(command, start_new_session=True, stderr=subprocess.PIPE, text=True)
    seen = set()
    try:
        while harness.poll() is None and not (node.folder / "up").exists():
            seen |= {child.pid for child in harness.children(recursive=True)}
            time.sleep(0.05)
        assert (node.folder / "up").exists() != fails, harness.stderr.read()
        if not fails:
            seen |= {child.pid for child in harness.children(recursive=True)}
        if ending == "success":
            (node.folder / "done").touch()
        elif not fails:
            os.killpg(harness.pid, signal.SIGINT if ending == "ctrl-c" else signal.SIGKILL)
        errors = harness.communicate(timeout=60)[1]
    finally:
        if harness.poll() is None:
            harness.kill()
    assert ("ended while starting" in errors) == fails
    assert (harness.returncode == 0) == (ending == "success")
    seen |= {pid for start in node.starts("a") for pid in start["pids"]}
    deadline = time.monotonic() + (20 if ending == "kill -9" else 0)
    while alive(seen) and time.monotonic() < deadline:
        time.sleep(0.05)
    assert len(seen) >= 2
    assert alive(seen) == []
