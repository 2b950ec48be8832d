"""Which GPUs each server gets.

Standing servers are placed first, for the whole run. Arms fill what is left, the largest first,
in as many waves as they need. Memory that is then over becomes KV cache.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NoReturn

from harness.core.errors import InputError
from harness.models.serving.needs import ServerNeeds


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
    return not server.spec.gpus, -server.gib_each(server.spec.pipeline_parallel)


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
    fewest = server.widths()[0]
    cache_gib = server.cache_gib_each(fewest) * fewest
    beside = ", ".join(dict.fromkeys(role for replica in fixed for role in replica.server.roles))
    offered = [f"{max(left[gpu], 0):.1f}" for gpu in server.spec.gpus or range(len(left))]
    raise InputError(
        f"{server} does not fit. For {server.weights_gib:.1f} GiB of weights and "
        f"{cache_gib:.1f} GiB of KV cache it needs {' or '.join(ways)} GPU(s), and they "
        f"have {', '.join(offered)} GiB left{f' beside {beside}' if beside else ''}. "
        "Use a smaller or quantised model, a lower `vllm.max_model_len`, or more GPUs."
    )


def _left(room: Sequence[float], placed: Sequence[Placement]) -> list[float]:
    return [gib - sum(p.gib_each for p in placed if gpu in p.gpus) for gpu, gib in enumerate(room)]


def _spare(replica: Placement, placed: Sequence[Placement], room: Sequence[float]) -> float:
    left = _left(room, placed)
    return min(left[gpu] / sum(gpu in other.gpus for other in placed) for gpu in replica.gpus)
