"""Decides, before anything loads, which servers run on which GPUs and when."""

import math
import os
import shutil
import subprocess
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from harness.core.config.engagement import RECIPE_FILE, EngagementSpec
from harness.core.config.model import ModelSpec
from harness.core.errors import InputError
from harness.core.frozen import Frozen
from harness.models.serving.placement import (
    GIB,
    Placement,
    ServerNeeds,
    find_executable,
    place,
    servers_needed,
)
from harness.models.sources import locate, read_settings, weight_bytes

_HEADROOM = 0.08
"""The share of a GPU that is left to the driver and to what vLLM does not count."""
_WORKING_GIB = 8
"""For a model inside the harness, on top of its weights."""
_QUERY = ["--query-gpu=index,uuid,memory.total,memory.free", "--format=csv,noheader,nounits"]
_TIMEOUT = 60


@dataclass(frozen=True)
class Gpu:
    index: str
    """As nvidia-smi counts."""
    total_gib: float
    free_gib: float


class Replica(Frozen):
    tensor_parallel: int
    gpus: list[str] = []
    """As nvidia-smi counts. With none, vLLM finds its own device."""
    memory_share: float | None = None
    """Of each of its GPUs."""

    def describe(self) -> str:
        if self.memory_share is None:
            return "vLLM's default device"
        return f"GPU {'+'.join(self.gpus)} at {self.memory_share:.0%}"


class Server(Frozen):
    executable: str
    model: str
    """A hub id or an absolute path."""
    roles: dict[str, str]
    """The name that each role asks the server for: its model's, or an adapter's."""
    flags: list[str]
    replicas: list[Replica]
    start_timeout: float

    def describe(self) -> str:
        roles = [r if name == self.model else f"{r} (LoRA)" for r, name in self.roles.items()]
        places = ", ".join(replica.describe() for replica in self.replicas)
        return f"{', '.join(roles)}: {self.model} on {places}"


class Wave(Frozen):
    """Arms that run together, and the servers that are up for them alone."""

    arms: list[str]
    servers: list[Server] = []


class ServingPlan(Frozen):
    standing: list[Server] = []
    """Up for the whole run. They also serve any arm that is on the same model."""
    waves: list[Wave]
    notes: list[str] = []

    def describe(self) -> list[str]:
        """Lines for people; none when there is nothing to serve."""
        if not self.standing and not any(wave.servers for wave in self.waves):
            return []
        lines = ["vLLM for the whole run:"] if self.standing else []
        lines += [f"  {server.describe()}" for server in self.standing]
        for number, wave in enumerate(self.waves, 1):
            if wave.servers:
                lines.append(f"Wave {number} of {len(self.waves)} ({', '.join(wave.arms)}):")
                lines += [f"  {server.describe()}" for server in wave.servers]
        return lines + self.notes


def plan_serving(
    standing: Mapping[str, ModelSpec],
    arms: Mapping[str, ModelSpec],
    *,
    folder: Path,
    classifier: EngagementSpec | None,
) -> ServingPlan:
    """Plan a server for each role that vLLM runs, or raise an `InputError` if they cannot fit.

    No arm may have the name of a standing role.
    """
    ours = [(n, s) for n, s in (*standing.items(), *arms.items()) if not s.base_url]
    wanted = [(name, spec) for name, spec in ours if _could_use_vllm(spec, folder)]
    gpus = visible_gpus() if wanted else []
    served = {name: spec for name, spec in wanted if gpus or spec.engine == "vllm"}
    if not served:
        return ServingPlan(waves=[Wave(arms=list(arms))])
    needed = servers_needed(served, folder)
    for server in needed:
        if (last := max(server.spec.gpus, default=-1)) >= len(gpus):
            cause = f"`vllm.gpus` names GPU {last}, counting from 0, and {len(gpus)} are visible"
            raise InputError(f"{server}: {cause}")
    fixed = [server for server in needed if server.roles.keys() & standing.keys()]
    for_arms = [server for server in needed if server not in fixed]
    if not gpus:
        note = "No NVIDIA GPU is visible, so nothing is known of whether these fit."
        return _plan(_unplaced(fixed), [_unplaced(for_arms)], list(arms), gpus, [note])
    embedded = {spec.model for name, spec in ours if name not in served}
    reserved = _reserved(embedded, classifier, folder, len(gpus))
    room = [gpu.free_gib - _HEADROOM * gpu.total_gib - reserved[i] for i, gpu in enumerate(gpus)]
    placed, waves = place(fixed, for_arms, room)
    used = {gpu for wave in (placed, *waves) for replica in wave for gpu in replica.gpus}
    notes = [
        f"GPU {gpu.index} keeps {gib:.0f} GiB for models that run inside the harness."
        for gpu, gib in zip(gpus, reserved, strict=True)
        if gib
    ]
    if idle := [gpu.index for i, gpu in enumerate(gpus) if i not in used and not reserved[i]]:
        notes.append(f"Idle: GPU {', '.join(idle)}. More `vllm.replicas` would use them.")
    return _plan(placed, waves, list(arms), gpus, notes)


def _could_use_vllm(spec: ModelSpec, folder: Path) -> bool:
    if spec.engine == "auto":  # a mistyped executable is an error, not a reason to change engine
        return bool(spec.vllm.executable or find_executable(spec.vllm, folder))
    return spec.engine == "vllm"


def _reserved(
    embedded: set[str], classifier: EngagementSpec | None, folder: Path, count: int
) -> list[float]:
    """GiB on each GPU for the classifier and the embedded engine."""

    def need(model: str) -> float:
        source = locate(model, folder)
        if head := (read_settings(source, RECIPE_FILE) or {}).get("head"):  # kept without weights
            source = locate(str(head.get("backbone")), Path(source))
        return (weight_bytes(source) or 0) / GIB + _WORKING_GIB

    reserved = [sum(map(need, embedded))] + [0.0] * (count - 1)
    if classifier:
        for gpu in range(count):
            names = {"all", f"cuda:{gpu}", *(("auto", "cuda") if gpu == 0 else ())}
            reserved[gpu] += need(classifier.model) if names & set(classifier.device) else 0
    return reserved


def _unplaced(needed: Sequence[ServerNeeds]) -> list[Placement]:
    return [Placement(server, [], 0) for server in needed for _ in range(server.spec.replicas)]


def _plan(
    fixed: list[Placement],
    waves: list[list[Placement]],
    arms: list[str],
    gpus: list[Gpu],
    notes: list[str],
) -> ServingPlan:
    wave_of = {
        r: i for i, placed in enumerate(waves) for replica in placed for r in replica.server.roles
    }
    planned = [
        Wave(arms=[arm for arm in arms if wave_of.get(arm, 0) == i], servers=_servers(placed, gpus))
        for i, placed in enumerate(waves)
    ]
    planned.sort(key=lambda wave: [arms.index(arm) for arm in wave.arms])
    return ServingPlan(standing=_servers(fixed, gpus), waves=planned, notes=notes)


def _servers(placed: Sequence[Placement], gpus: Sequence[Gpu]) -> list[Server]:
    return [
        Server(
            executable=server.executable,
            model=server.source,
            roles=server.roles,
            flags=server.flags(),
            replicas=[_replica(replica, gpus) for replica in placed if replica.server is server],
            start_timeout=server.spec.start_timeout,
        )
        for server in dict.fromkeys(replica.server for replica in placed)
    ]


def _replica(replica: Placement, gpus: Sequence[Gpu]) -> Replica:
    spec = replica.server.spec
    if not replica.gpus:
        return Replica(tensor_parallel=spec.tensor_parallel or 1)
    share = replica.gib_each / max(gpus[gpu].total_gib for gpu in replica.gpus)
    return Replica(
        tensor_parallel=len(replica.gpus) // spec.pipeline_parallel,
        gpus=[gpus[gpu].index for gpu in replica.gpus],
        memory_share=math.floor(share * 1000) / 1000,
    )


def visible_gpus() -> list[Gpu]:
    """The GPUs in CUDA_VISIBLE_DEVICES, up to an entry that names none, without starting CUDA."""
    program = shutil.which("nvidia-smi")
    if program is None:
        return []
    command = [program, *_QUERY]
    try:
        answer = subprocess.run(command, capture_output=True, text=True, timeout=_TIMEOUT)
    except subprocess.TimeoutExpired:
        raise InputError(f"nvidia-smi gave no answer in {_TIMEOUT} s; check the driver") from None
    rows = [[cell.strip() for cell in line.split(",")] for line in answer.stdout.splitlines()]
    by_uuid = {
        row[1]: Gpu(row[0], int(row[2]) / 1024, int(row[3]) / 1024)
        for row in rows
        if len(row) == 4 and row[2].isdigit() and row[3].isdigit()
    }
    allowed = os.environ.get("CUDA_VISIBLE_DEVICES")
    if allowed is None:
        return list(by_uuid.values())
    visible = []
    for name in map(str.strip, allowed.split(",")):
        named = [gpu for uuid, gpu in by_uuid.items() if name == gpu.index or uuid.startswith(name)]
        if not name or len(named) != 1:
            break
        visible += named
    return visible
