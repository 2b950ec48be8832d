"""Decides, before anything loads, which servers run on which GPUs and when."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from importlib.metadata import version
from pathlib import Path

from harness.core.config.engagement import RECIPE_FILE, EngagementSpec
from harness.core.config.model import ModelSpec
from harness.core.distribution import how_to_install
from harness.core.errors import InputError
from harness.core.frozen import Frozen
from harness.models.serving.gpus import Gpu, GpuSurvey, survey_gpus
from harness.models.serving.needs import GIB, ServerNeeds, find_executable, servers_needed
from harness.models.serving.placement import Placement, place
from harness.models.sources import locate, read_settings, weight_bytes
from harness.models.trials import made_once

_HEADROOM = 0.08
"""The share of a GPU that is left to the driver and to what vLLM does not count."""
_WORKING_GIB = 8
"""For a model inside the harness, on top of its weights."""
_VLLM_WOULD_GAIN = (
    "vLLM is not installed, so the embedded engine runs {roles}: on one GPU, up to 64 requests at "
    "a time, with an attention call for each request and layer. vLLM batches hundreds in one call "
    f"and can use every GPU. To get it, {how_to_install('vllm')}. To hide this note, set "
    "`engine: transformers`."
)


class Replica(Frozen):
    tensor_parallel: int
    gpus: list[str] = []
    """As nvidia-smi counts. With none, vLLM finds its own device."""
    memory_share: float | None = None
    """Of each of its GPUs, where they are shared. Otherwise vLLM takes all that it can."""

    def describe(self) -> str:
        if not self.gpus:
            return "vLLM's default device"
        share = f" at {self.memory_share:.0%}" if self.memory_share else ""
        return f"GPU {'+'.join(self.gpus)}{share}"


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
    advice: str | None = None
    """For whoever starts the run, whether or not there is anything to serve."""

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
    ours = {name: spec for name, spec in (*standing.items(), *arms.items()) if not spec.base_url}
    served = {name: spec for name, spec in ours.items() if _uses_vllm(name, spec, folder)}
    plan = ServingPlan(waves=[Wave(arms=list(arms))])
    if served:
        embedded = {spec.model for name, spec in ours.items() if name not in served}
        gpus = survey_gpus().gpus  # afresh, for the memory that is free now
        reserved = _reserved(embedded, classifier, folder, len(gpus))
        plan = _plan_servers(servers_needed(served, folder), list(arms), gpus, reserved)
    lacking = [name for name, spec in ours.items() if spec.engine == "auto" and name not in served]
    if lacking and made_once(GpuSurvey, survey_gpus).has_gpu:
        return plan.model_copy(update={"advice": _VLLM_WOULD_GAIN.format(roles=", ".join(lacking))})
    return plan


def _plan_servers(
    needed: list[ServerNeeds], arms: list[str], gpus: list[Gpu], reserved: list[float]
) -> ServingPlan:
    for server in needed:
        if (last := max(server.spec.gpus, default=-1)) >= len(gpus):
            cause = f"`vllm.gpus` names GPU {last}, counting from 0, and {len(gpus)} are visible"
            raise InputError(f"{server}: {cause}")
    fixed = [server for server in needed if server.roles.keys() - arms]
    for_arms = [server for server in needed if server not in fixed]
    if not gpus:
        note = "nvidia-smi gives no GPU's memory, so nothing is known of whether these fit."
        return _plan(_unplaced(fixed), [_unplaced(for_arms)], arms, gpus, reserved, [note])
    for server in needed:
        server.gpu_gib = max(gpu.total_gib for gpu in gpus)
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
    return _plan(placed, waves, arms, gpus, reserved, notes)


def engine_release(role: str, spec: ModelSpec, folder: Path) -> list[str]:
    """Name the engine that runs a role's model, and its release if that can be seen."""
    if not _uses_vllm(role, spec, folder):
        return ["transformers", version("transformers")]
    executable = Path(find_executable(spec.vllm, folder) or "vllm")
    installed = executable.parent.parent.glob("lib/*/*-packages/vllm-*.dist-info")
    return ["vllm", *(sorted(each.name for each in installed) or [str(executable)])]


def _uses_vllm(role: str, spec: ModelSpec, folder: Path) -> bool:
    if spec.engine != "auto":
        return spec.engine == "vllm"
    # A mistyped executable is an error, not a reason to change engine.
    if not (spec.vllm.executable or find_executable(spec.vllm, folder)):
        return False
    survey = made_once(GpuSurvey, survey_gpus)
    if survey.failure:
        raise InputError(
            f"{role}: `engine: auto` cannot tell whether there is a GPU, since nvidia-smi failed "
            f"({survey.failure}). Mend the driver, or set `engine` to vllm or transformers"
        )
    return survey.has_gpu


def _reserved(
    embedded: set[str], classifier: EngagementSpec | None, folder: Path, count: int
) -> list[float]:
    """GiB on each GPU for the classifier and the embedded engine."""

    def need(model: str) -> float:
        source = locate(model, folder)
        if head := (read_settings(source, RECIPE_FILE) or {}).get("head"):  # kept without weights
            source = locate(str(head.get("backbone")), Path(source))
        return (weight_bytes(source) or 0) / GIB + _WORKING_GIB

    if not count:
        return []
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
    reserved: list[float],
    notes: list[str],
) -> ServingPlan:
    wave_of = {
        r: i for i, placed in enumerate(waves) for replica in placed for r in replica.server.roles
    }
    has_other_users = {i for i, gpu in enumerate(gpus) if reserved[i] or not gpu.is_idle}

    def servers(placed: list[Placement], beside: list[list[Placement]]) -> list[Server]:
        shared = set(has_other_users)
        for others in beside:
            counts = Counter(gpu for replica in placed + others for gpu in replica.gpus)
            shared |= {gpu for gpu, count in counts.items() if count > 1}
        return _servers(placed, gpus, shared)

    planned = [
        Wave(arms=[arm for arm in arms if wave_of.get(arm, 0) == i], servers=servers(wave, [fixed]))
        for i, wave in enumerate(waves)
    ]
    planned.sort(key=lambda wave: [arms.index(arm) for arm in wave.arms])
    return ServingPlan(standing=servers(fixed, waves), waves=planned, notes=notes)


def _servers(placed: Sequence[Placement], gpus: Sequence[Gpu], shared: set[int]) -> list[Server]:
    servers = []
    for server in dict.fromkeys(replica.server for replica in placed):
        replicas = [replica for replica in placed if replica.server is server]
        tightest = min(replicas, key=lambda replica: replica.gib_each)
        servers.append(
            Server(
                executable=server.executable,
                model=server.source,
                roles=server.roles,
                flags=server.flags(len(tightest.gpus), tightest.gib_each),
                replicas=[_replica(replica, gpus, shared) for replica in replicas],
                start_timeout=server.spec.start_timeout,
            )
        )
    return servers


def _replica(replica: Placement, gpus: Sequence[Gpu], shared: set[int]) -> Replica:
    spec = replica.server.spec
    if not replica.gpus:
        return Replica(tensor_parallel=spec.tensor_parallel or 1)
    share = replica.gib_each / max(gpus[gpu].total_gib for gpu in replica.gpus)
    return Replica(
        tensor_parallel=len(replica.gpus) // spec.pipeline_parallel,
        gpus=[gpus[gpu].index for gpu in replica.gpus],
        memory_share=math.floor(share * 1000) / 1000 if shared & set(replica.gpus) else None,
    )
