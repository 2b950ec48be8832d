"""Which roles share a server, how much GPU memory it needs, and which GPUs it gets.

Standing servers are placed first, for the whole run. Arms fill what is left, the largest first,
in as many waves as they need. Memory that is then over becomes KV cache.
"""

import os
import shutil
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, NoReturn

from harness.core.config.model import ModelSpec
from harness.core.config.serving import VllmSpec
from harness.core.errors import InputError
from harness.core.jsonio import dumps
from harness.models.sources import locate, read_config, read_settings, weight_bytes

GIB = 2**30
DEFAULT_CONTEXT = 32768
_WORKSPACE_GIB = 3
"""Activations, CUDA graphs and buffers, on each GPU of a server."""
_LORA_RANKS = (8, 16, 32, 64, 128, 256, 320, 512)
_MERGEABLE = set(VllmSpec.model_fields) - {"executable", "args", "max_model_len", "lora_base"}
"""Settings that change no reply, so that one role may give them for all."""


def find_executable(spec: VllmSpec, folder: Path) -> str | None:
    name = spec.executable or "vllm"
    if "/" in name:
        return shutil.which((folder / Path(name).expanduser()).absolute().as_posix())
    beside_python = Path(sys.executable).parent
    return shutil.which(name, path=os.pathsep.join([str(beside_python), *os.get_exec_path()]))


@dataclass(eq=False)
class ServerNeeds:
    """A server to start: a base model, the roles that it serves, and the memory that it needs."""

    executable: str
    source: str
    dtype: str
    spec: VllmSpec
    roles: dict[str, str] = field(default_factory=dict)
    """The source that each role asks for: the base or an adapter."""
    adapters: dict[str, int] = field(default_factory=dict)
    """Ranks by source."""

    def __str__(self) -> str:
        return f"{self.source} ({', '.join(self.roles)})"

    def merge(self, other: "ServerNeeds") -> bool:
        """Take over the other's roles, if one server gives both the replies that they ask for."""
        ours, theirs = (
            d.spec.model_dump(include=_MERGEABLE, exclude_defaults=True) for d in (self, other)
        )
        if self._behaviour() != other._behaviour() or ours | theirs != theirs | ours:
            return False
        try:
            self.spec = VllmSpec.model_validate(dict(self.spec) | theirs)
        except ValueError:  # such as one role's `gpus` with the other's `replicas`
            return False
        self.roles |= other.roles
        self.adapters |= other.adapters
        return True

    def _behaviour(self) -> tuple[object, ...]:
        return self.executable, self.source, self.dtype, self.spec.args, self.spec.max_model_len

    @cached_property
    def config(self) -> dict[str, Any]:
        config = read_config(self.source)
        return config | (config.get("text_config") or {})

    def widths(self) -> list[int]:
        """The numbers of GPUs that a replica may span, the fewest first."""
        spec = self.spec
        if spec.gpus:
            return [len(spec.gpus) // spec.replicas]
        heads = self.config.get("num_attention_heads", 1)
        splits = [spec.tensor_parallel] if spec.tensor_parallel else [1, 2, 4, 8]
        if not (widths := [n * spec.pipeline_parallel for n in splits if n == 1 or heads % n == 0]):
            raise InputError(f"{self}: `tensor_parallel` must divide its {heads} attention heads")
        return widths

    def gib_each(self, width: int) -> float:
        """The least that a replica needs on each of its GPUs."""
        return (self.weights_gib + self.cache_gib) / width + _WORKSPACE_GIB

    @cached_property
    def weights_gib(self) -> float:
        adapters = sum(weight_bytes(adapter) or 0 for adapter in self.adapters) / GIB
        if self.spec.weights_gib:
            return self.spec.weights_gib + adapters
        saved_wide = "float32" in (self.config.get("dtype"), self.config.get("torch_dtype"))
        size = weight_bytes(self.source)
        if size is None:
            raise InputError(f"{self}: cannot tell the size of its weights; set `vllm.weights_gib`")
        return size / GIB * self._number_bytes / (4 if saved_wide else 2) + adapters

    @cached_property
    def cache_gib(self) -> float:
        """Keys and values for one full context, without which vLLM does not start."""
        if self.spec.cache_gib:
            return self.spec.cache_gib
        config, context = self.config, self._context
        heads = config.get("num_attention_heads", 1)
        head = config.get("head_dim") or config.get("hidden_size", 0) // heads
        numbers = 2 * head * (config.get("num_key_value_heads") or heads)
        if latent := config.get("kv_lora_rank"):
            numbers = latent + config.get("qk_rope_head_dim", 0)
        window = min(config.get("sliding_window") or context, context)
        reach = {"sliding_attention": window, "linear_attention": 0, "mamba": 0, "conv": 0}
        layers = config.get("layer_types") or ["full"] * config.get("num_hidden_layers", 0)
        tokens = sum(reach.get(kind, context) for kind in layers)
        return float(tokens * numbers * self._number_bytes / GIB)

    @property
    def _number_bytes(self) -> int:
        return 4 if self.dtype == "float32" else 2

    @property
    def _context(self) -> int:
        own: int = self.config.get("max_position_embeddings") or DEFAULT_CONTEXT
        return self.spec.max_model_len or min(own, DEFAULT_CONTEXT)

    def flags(self) -> list[str]:
        """The flags for `vllm serve`, apart from where it runs."""
        flags = ["--dtype", self.dtype, "--enable-prompt-tokens-details"]
        own = self.config.get("max_position_embeddings") or 0
        if self.spec.max_model_len or own > DEFAULT_CONTEXT:
            flags += ["--max-model-len", str(self._context)]
        if self.spec.pipeline_parallel > 1:
            flags += ["--pipeline-parallel-size", str(self.spec.pipeline_parallel)]
        if self.adapters:
            largest = max(self.adapters.values())
            rank = next((rank for rank in _LORA_RANKS if rank >= largest), largest)
            modules = [dumps({"name": each, "path": each}).decode() for each in self.adapters]
            flags += ["--lora-modules", *modules, "--enable-lora"]
            flags += ["--max-loras", str(len(modules)), "--max-lora-rank", str(rank)]
        return [*flags, *self.spec.args]


def servers_needed(roles: Mapping[str, ModelSpec], folder: Path) -> list[ServerNeeds]:
    needed: list[ServerNeeds] = []
    for role, spec in roles.items():
        server = _needs_of(role, spec, folder)
        if not any(earlier.merge(server) for earlier in needed):
            needed.append(server)
    return needed


def _needs_of(role: str, spec: ModelSpec, folder: Path) -> ServerNeeds:
    executable = find_executable(spec.vllm, folder)
    if executable is None:
        raise InputError(
            f"{role}: cannot find the executable {spec.vllm.executable or 'vllm'}; "
            "install harness[vllm], or name it in `vllm.executable`"
        )
    source = base = locate(spec.model, folder)
    adapters = {}
    if adapter := read_settings(source, "adapter_config.json"):
        named = spec.vllm.lora_base or adapter.get("base_model_name_or_path")
        try:
            base = locate(named or "?", folder)
        except InputError:
            raise InputError(
                f"{role}: cannot find {named!r}, the base of {source}; set `vllm.lora_base`"
            ) from None
        adapters[source] = max([adapter.get("r", 8), *(adapter.get("rank_pattern") or {}).values()])
    elif spec.vllm.lora_base:
        raise InputError(f"{role}: `lora_base` is set, but {source} has no adapter_config.json")
    return ServerNeeds(executable, base, spec.dtype, spec.vllm, {role: source}, adapters)


@dataclass(eq=False)
class Placement:
    """One replica on its GPUs."""

    server: ServerNeeds
    gpus: list[int]
    gib_each: float


def place(
    standing: Sequence[ServerNeeds], arms: Sequence[ServerNeeds], room: Sequence[float]
) -> tuple[list[Placement], list[list[Placement]]]:
    """Placements for the standing servers and for each wave, which together use up `room` (GiB)."""
    try:
        fixed, waves = _arrange(standing, arms, room, crowd=False)
    except InputError:  # an arm may still fit once the standing servers move together
        fixed, waves = _arrange(standing, arms, room, crowd=True)
    # A standing server gets what its tightest wave can spare.
    shares = [min(_spare(replica, fixed + wave, room) for wave in waves) for replica in fixed]
    for replica, share in zip(fixed, shares, strict=True):
        replica.gib_each += share
    for wave in waves:
        spare = {replica: _spare(replica, wave, _left(room, fixed)) for replica in wave}
        for replica in wave:
            replica.gib_each += spare[replica]
    return fixed, waves


def _arrange(
    standing: Sequence[ServerNeeds], arms: Sequence[ServerNeeds], room: Sequence[float], crowd: bool
) -> tuple[list[Placement], list[list[Placement]]]:
    named = {gpu for server in (*standing, *arms) for gpu in server.spec.gpus}
    fixed: list[Placement] = []
    for server in sorted(standing, key=_hardest_first):
        left = _left(room, fixed)
        fixed += _replicas(server, left, named, crowd=crowd) or _refuse(server, left, fixed)
    waves: list[list[Placement]] = [[]]
    left = _left(room, fixed)
    for server in sorted(arms, key=_hardest_first):
        for wave in waves:
            if placed := _replicas(server, _left(room, fixed + wave), named):
                wave += placed
                break
        else:
            waves.append(_replicas(server, left, named) or _refuse(server, left, fixed))
    return fixed, waves


def _hardest_first(server: ServerNeeds) -> tuple[bool, float]:
    return not server.spec.gpus, -server.gib_each(1)


def _replicas(
    server: ServerNeeds, left: Sequence[float], named: set[int], *, crowd: bool = False
) -> list[Placement]:
    """Placements for every replica, each on other GPUs, or none."""
    for width in server.widths():
        need = server.gib_each(width)
        gpus = [gpu for gpu in server.spec.gpus or range(len(left)) if left[gpu] >= need]
        if not server.spec.gpus:
            gpus.sort(key=lambda gpu: (gpu in named, round(left[gpu]) * (1 if crowd else -1)))
        count = width * server.spec.replicas
        if len(gpus) >= count:
            groups = (sorted(gpus[i : i + width]) for i in range(0, count, width))
            return [Placement(server, group, need) for group in groups]
    return []


def _refuse(server: ServerNeeds, left: Sequence[float], fixed: Sequence[Placement]) -> NoReturn:
    replicas = server.spec.replicas
    ways = [f"{server.gib_each(n):.1f} GiB on {n * replicas}" for n in server.widths()]
    beside = ", ".join(dict.fromkeys(role for replica in fixed for role in replica.server.roles))
    offered = [f"{max(left[gpu], 0):.1f}" for gpu in server.spec.gpus or range(len(left))]
    raise InputError(
        f"{server} does not fit. For {server.weights_gib:.1f} GiB of weights and "
        f"{server.cache_gib:.1f} GiB of KV cache it needs {' or '.join(ways)} GPU(s), and they "
        f"have {', '.join(offered)} GiB left{f' beside {beside}' if beside else ''}. "
        "Use a smaller or quantised model, a lower `vllm.max_model_len`, or more GPUs."
    )


def _left(room: Sequence[float], placed: Sequence[Placement]) -> list[float]:
    return [gib - sum(p.gib_each for p in placed if gpu in p.gpus) for gpu, gib in enumerate(room)]


def _spare(replica: Placement, placed: Sequence[Placement], room: Sequence[float]) -> float:
    left = _left(room, placed)
    return min(left[gpu] / sum(gpu in other.gpus for other in placed) for gpu in replica.gpus)
