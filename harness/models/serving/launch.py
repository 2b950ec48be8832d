"""Brings planned servers up for the length of a block."""

import asyncio
import json
import os
import re
import secrets
import signal
import socket
import sys
from collections import defaultdict
from collections.abc import AsyncIterator, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

import aiohttp

from harness.core.errors import InputError
from harness.core.redaction import redactor
from harness.models.serving.plan import Replica, Server
from harness.models.sources import revision

_HOST = "127.0.0.1"
_SUPERVISOR = Path(__file__).with_name("supervisor.py")
_RESTARTS = 3
_POLL = 0.2
_TAIL_LINES = 25
_TAIL_BYTES = 200_000
_CAUSES = 3
_PRIVATE = {
    "VLLM_NO_USAGE_STATS": "1",
    "DO_NOT_TRACK": "1",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "VLLM_HOST_IP": _HOST,
}


@dataclass(frozen=True)
class Served:
    base_urls: list[str]
    api_key: str = field(repr=False)
    model: str
    revision: str | None = None
    """Identifies the weights, which the server itself cannot."""


class ServerProcess:
    """One replica: a process group on a loopback port, started again if it dies."""

    def __init__(self, server: Server, replica: Replica, key: str, log: Path) -> None:
        self.server = server
        self.replica = replica
        self._key = key
        self._log = log
        self._log_start = 0
        self._supervisor: asyncio.subprocess.Process | None = None
        self._running: asyncio.Task[None] | None = None
        self._restarts_left = 0
        self._reserved_port = socket.socket()
        self._reserved_port.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        self._reserved_port.bind((_HOST, 0))
        self._port = self._reserved_port.getsockname()[1]
        # Linux lets the server bind beside us, and no one else by chance.
        if sys.platform != "linux":
            self._reserved_port.close()
        self.base_url = f"http://{_HOST}:{self._port}/v1"

    async def start(self) -> None:
        """Return once the server answers, or raise an `InputError` with the end of its log."""
        self._running = asyncio.create_task(self._run_with_restarts())
        try:
            async with asyncio.timeout(self.server.start_timeout), aiohttp.ClientSession() as http:
                while not await self._answers(http):
                    if self._running.done():
                        self._running.result()
                        raise self._failure("ended while starting")
                    await asyncio.wait([self._running], timeout=_POLL)
        except TimeoutError:
            limit = f"{self.server.start_timeout:g} s (`vllm.start_timeout`)"
            raise self._failure(f"did not answer within {limit}") from None
        self._restarts_left = _RESTARTS

    async def stop(self) -> None:
        self._restarts_left = -1
        self._reserved_port.close()
        while self._running and not self._running.done():
            if self._supervisor and self._supervisor.returncode is None:
                with suppress(ProcessLookupError):
                    self._supervisor.terminate()
            await asyncio.wait([self._running], timeout=_POLL)

    async def _run_with_restarts(self) -> None:
        while self._restarts_left >= 0:
            with self._log.open("ab") as log:
                self._log_start = log.tell()
                self._supervisor = await asyncio.create_subprocess_exec(
                    *(sys.executable, "-I", _SUPERVISOR, str(os.getpid())),
                    *self._command(),
                    env=self._environment(),
                    stdin=asyncio.subprocess.DEVNULL,
                    stdout=log,
                    stderr=log,
                    start_new_session=True,
                )
            try:
                await self._supervisor.wait()
            except asyncio.CancelledError:  # the loop is closing, and this process may live on
                with suppress(ProcessLookupError):
                    self._supervisor.terminate()
                raise
            with suppress(ProcessLookupError, PermissionError):  # in case the supervisor was killed
                os.killpg(self._supervisor.pid, signal.SIGKILL)
            self._restarts_left -= 1

    def _command(self) -> list[str]:
        server, replica = self.server, self.replica
        command = [server.executable, "serve", server.model, "--disable-uvicorn-access-log"]
        command += [*server.flags, "--host", _HOST, "--port", str(self._port)]
        command += ["--tensor-parallel-size", str(replica.tensor_parallel)]
        if replica.memory_share:
            command += ["--gpu-memory-utilization", str(replica.memory_share)]
        return command

    def _environment(self) -> dict[str, str]:
        environment = os.environ | _PRIVATE | {"VLLM_API_KEY": self._key}
        environment["HARNESS_SECRETS"] = json.dumps(redactor().short_spellings())  # for the log
        # vLLM builds kernels with tools from its own environment, which may not be activated.
        tools = str(Path(self.server.executable).parent)
        environment["PATH"] = os.pathsep.join([tools, *os.get_exec_path()])
        if sys.platform == "linux":
            environment.setdefault("GLOO_SOCKET_IFNAME", "lo")
        if self.replica.gpus:
            environment["CUDA_VISIBLE_DEVICES"] = ",".join(self.replica.gpus)
            environment["CUDA_DEVICE_ORDER"] = "PCI_BUS_ID"
        return environment

    async def _answers(self, http: aiohttp.ClientSession) -> bool:
        with suppress(aiohttp.ClientError, TimeoutError):
            async with http.get(
                f"{self.base_url}/models",
                headers={"Authorization": f"Bearer {self._key}"},
                timeout=aiohttp.ClientTimeout(5),
            ) as response:
                return response.status == 200
        return False

    def _failure(self, what: str) -> InputError:
        lines = []
        if self._log.exists():
            with self._log.open("rb") as log:
                log.seek(max(self._log_start, self._log.stat().st_size - _TAIL_BYTES))
                lines = log.read().decode(errors="replace").splitlines()
        # The cause is often in a worker's traceback, far above the one that ends the log.
        causes = list(dict.fromkeys(line for line in lines[:-_TAIL_LINES] if "Error: " in line))
        shown = [*causes[-_CAUSES:], *(["..."] if causes else []), *lines[-_TAIL_LINES:]]
        return InputError(
            f"vLLM for {self.server.model} ({', '.join(self.server.roles)}) {what}. "
            f"The end of {self._log}:\n" + "\n".join(f"  {line[:500]}" for line in shown)
        )


@asynccontextmanager
async def serve(servers: Sequence[Server], log_folder: Path) -> AsyncIterator[dict[str, Served]]:
    """Yields where each role is served. No process that this starts outlives the block."""
    processes: list[ServerProcess] = []
    served: dict[str, Served] = {}
    try:
        for server in servers:
            log_folder.mkdir(parents=True, exist_ok=True)
            key = secrets.token_urlsafe(32)
            stem = re.sub(r"[^\w.-]", "_", "+".join(server.roles))[:100]
            replicas = [
                ServerProcess(server, replica, key, log_folder / f"vllm-{stem}-{number}.log")
                for number, replica in enumerate(server.replicas)
            ]
            processes += replicas
            urls = [process.base_url for process in replicas]
            for role, model in server.roles.items():
                served[role] = Served(urls, key, model, await asyncio.to_thread(revision, model))
        await _start_all(processes)
        yield served
    finally:
        await asyncio.shield(asyncio.gather(*(process.stop() for process in processes)))


async def _start_all(processes: Sequence[ServerProcess]) -> None:
    """Start them together, but in turn on a shared GPU, where they would misjudge its memory."""
    gpu_locks: defaultdict[str, asyncio.Lock] = defaultdict(asyncio.Lock)

    async def start(process: ServerProcess) -> None:
        async with AsyncExitStack() as held:
            for gpu in sorted(process.replica.gpus):
                await held.enter_async_context(gpu_locks[gpu])
            await process.start()

    try:
        async with asyncio.TaskGroup() as group:
            for process in processes:
                group.create_task(start(process))
    except ExceptionGroup as failures:
        raise failures.exceptions[0] from None
