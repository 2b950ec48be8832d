"""What the benchmarks share: servers on loopback, and the cost of a whole process."""

import json
import os
import random
import re
import socket
import subprocess
import sys
import tempfile
import time
import urllib.request
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

Command = Sequence[str | Path | int]
HARNESS: Command = (sys.executable, "-m", "harness")
STUB: Command = (sys.executable, Path(__file__).with_name("stub.py"))

_NO_TELEMETRY = {
    "DO_NOT_TRACK": "1",
    "DEEPEVAL_TELEMETRY_OPT_OUT": "1",
    "DEEPEVAL_UPDATE_WARNING_OPT_IN": "0",
    "DEEPEVAL_DISABLE_DOTENV": "1",
    "ERROR_REPORTING": "0",
    "CONFIDENT_TRACE_FLUSH": "0",
    "CONFIDENT_API_KEY": "",
    "INSPECT_TELEMETRY": "",
    "LANGSMITH_TRACING": "false",
    "LANGCHAIN_TRACING_V2": "false",
    "OTEL_SDK_DISABLED": "true",
    "HF_HUB_OFFLINE": "1",
}


class Cost(NamedTuple):
    cpu_seconds: float
    wall_seconds: float
    peak_mb: float


def measure(command: Command, cwd: Path, env: Mapping[str, str] | None = None) -> Cost:
    """Runs the command, start-up included, with Python's bytecode cache on as users have it."""
    environment = {**os.environ, **(env or {}), "PYTHONDONTWRITEBYTECODE": ""}
    with tempfile.TemporaryFile("w+") as output:
        started = time.perf_counter()
        process = subprocess.Popen(
            list(map(str, command)), cwd=cwd, env=environment, stdout=output, stderr=output
        )
        _, status, used = os.wait4(process.pid, 0)
        process.returncode = os.waitstatus_to_exitcode(status)
        if process.returncode:
            output.seek(0)
            sys.exit(f"{command} failed:\n{output.read()[-3000:]}")
    wall = time.perf_counter() - started
    return Cost(used.ru_utime + used.ru_stime, wall, used.ru_maxrss / 1024)


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as placeholder:
        return placeholder.getsockname()[1]


@contextmanager
def serving(command: Command, port: int) -> Iterator[subprocess.Popen[bytes]]:
    """Starts a server that takes `--port`, and waits until it listens."""
    with subprocess.Popen([*map(str, command), "--port", str(port)]) as process:
        try:
            while process.poll() is None:
                with socket.socket() as probe:
                    if probe.connect_ex(("127.0.0.1", port)) == 0:
                        break
                time.sleep(0.05)
            yield process
        finally:
            process.kill()


def ask(port: int, path: str) -> Any:
    with urllib.request.urlopen(f"http://127.0.0.1:{port}{path}") as answer:
        return json.load(answer)


def vllm_count(server: str, counter: str) -> float:
    """Reads one of the running totals of the vLLM server at this URL."""
    with urllib.request.urlopen(f"{server}/metrics") as page:
        values = re.findall(rf"^vllm:{counter}_total\S* (\S+)$", page.read().decode(), re.MULTILINE)
    return sum(map(float, values))


def cpu_seconds_of(pid: int) -> float:
    """Gives the CPU time that a running process and its children have used."""
    import psutil  # which a peer's environment may lack

    parent = psutil.Process(pid)
    return sum(sum(each.cpu_times()[:2]) for each in (parent, *parent.children(recursive=True)))


def peer_environment(modules: Path, port: int) -> dict[str, str]:
    """Telemetry off, every default address on the stub, and `modules` on Python's path."""
    url = f"http://127.0.0.1:{port}/v1"
    addresses = {"STUB_BASE_URL": url, "OPENAI_BASE_URL": url}
    keys = {"STUB_API_KEY": "x", "OPENAI_API_KEY": "x"}
    path = os.pathsep.join(filter(None, (os.environ.get("PYTHONPATH"), str(modules))))
    return _NO_TELEMETRY | addresses | keys | {"PYTHONPATH": path}


def write_project(folder: Path, cases: int, ports: Sequence[int], **settings: Any) -> Path:
    """A config for `stub.py`: two arms at depth 3, which is 22 calls a case."""
    rng = random.Random(0)
    with (folder / "suite.jsonl").open("w") as suite:
        for number in range(cases):
            roles = ("user", "assistant", "user", "assistant", "user")
            messages = [{"role": role, "content": rng.randbytes(250).hex()} for role in roles]
            print(json.dumps({"id": number, "messages": messages}), file=suite)
    place = {"base_url": [f"http://127.0.0.1:{port}/v1" for port in ports], **settings}
    config = {
        "suite": "suite.jsonl",
        "arms": {name: {"model": name, **place} for name in ("a", "b")},
        "user": {"model": "user", **place},
        "judge": {"model": "judge", **place},
    }
    (folder / "harness.yaml").write_text(json.dumps(config))
    return folder / "harness.yaml"
