"""Whether offline contrasts find the best and the worst arms of an experiment."""

from collections.abc import Callable, Sequence
from itertools import permutations
from typing import NamedTuple

import numpy as np

from harness.online.decisions import Estimates
from harness.stats.distributions import Floats, Ints


class TailMatches(NamedTuple):
    places: int
    """In each tail."""
    top: int
    bottom: int
    top_forgiven: int
    """Counts a swap as a match when the online interval between the two arms holds zero."""
    bottom_forgiven: int


def tail_size(arms: int) -> int:
    return min(3, -(-arms // 5))


def tail_matches(
    control: Sequence[str], treatment: Sequence[str], offline: Floats, online: Estimates
) -> TailMatches | None:
    """Compare one experiment's two rankings, or give None if its contrasts do not link all arms."""
    names, codes = np.unique([*control, *treatment], return_inverse=True)
    controls, treatments = codes.reshape(2, -1)
    design = np.eye(len(names))[treatments] - np.eye(len(names))[controls]
    if np.linalg.matrix_rank(design) < len(names) - 1:
        return None
    # Of all least-squares scores, the shortest vector is the one with mean zero.
    recover = np.linalg.pinv(design)
    signs = online.signs

    def unresolved(a: int, b: int) -> bool:
        direct = (design[:, a] != 0) & (design[:, b] != 0)
        if direct.any():
            return not signs[direct].any()
        path = recover[a] - recover[b]
        return bool(abs(path @ online.delta) <= np.linalg.norm(path * online.width / 2))

    places = tail_size(len(names))
    picked, actual = _best_first(recover @ offline), _best_first(recover @ online.delta)
    top = _matches(picked[:places], actual[:places], unresolved)
    bottom = _matches(picked[-places:], actual[-places:], unresolved)
    return TailMatches(places, top[0], bottom[0], top[1], bottom[1])


def _best_first(scores: Floats) -> Ints:
    # Rounded, so that the solver's last digits never order arms that tie.
    return np.argsort(-(scores / (np.abs(scores).max() or 1)).round(10), kind="stable")


def _matches(picked: Ints, actual: Ints, unresolved: Callable[[int, int], bool]) -> tuple[int, int]:
    strays, missed = set(picked) - set(actual), set(actual) - set(picked)
    exact = len(picked) - len(strays)
    return exact, exact + max(sum(map(unresolved, strays, each)) for each in permutations(missed))
