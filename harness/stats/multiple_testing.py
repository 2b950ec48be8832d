"""Corrections that hold the chance of any false alarm over a family of tests."""

from collections.abc import Iterable, Sequence
from functools import lru_cache

import numpy as np

from harness.stats.distributions import Floats, normal_critical

_DRAWS = 10_000
_MOST_TESTS = 64


def holm(p_values: Sequence[float]) -> list[float]:
    p = np.asarray(p_values, float)
    order = np.argsort(p)
    adjusted = np.empty_like(p)
    adjusted[order] = np.maximum.accumulate(p[order] * np.arange(len(p), 0, -1))
    return [min(float(each), 1.0) for each in adjusted]


@lru_cache(maxsize=8)
def _normal_draws(tests: int) -> Floats:
    return np.random.default_rng(0).standard_normal((tests, _DRAWS))


class MaxT:
    """Adjusts p-values by the largest of correlated statistics, so tests that agree cost little.

    Each test gives the deltas of all units, with NaN where a unit has no part in it. Of very many
    tests the deltas are not read, and Bonferroni's correction applies.
    """

    def __init__(self, tests: int, unit_deltas: Iterable[Floats]) -> None:
        self._tests = tests
        self._largest: Floats | None = None
        if not 1 < self._tests <= _MOST_TESTS:
            return
        deltas = np.array(list(unit_deltas))
        centred = np.nan_to_num(deltas - np.nanmean(deltas, axis=1, keepdims=True))
        lengths = np.linalg.norm(centred, axis=1, keepdims=True)
        directions = centred / np.where(lengths > 0, lengths, 1)
        correlation = directions @ directions.T
        np.fill_diagonal(correlation, 1)
        variances, axes = np.linalg.eigh(correlation)
        root = (axes * np.sqrt(np.maximum(variances, 0))) @ axes.T
        self._largest = np.abs(root @ _normal_draws(self._tests)).max(axis=0)

    def adjust(self, p: float) -> float:
        bonferroni = min(p * self._tests, 1.0)
        if self._largest is None or p == 0:
            return bonferroni
        beyond = int(np.count_nonzero(self._largest >= normal_critical(p)))
        return min(max((beyond + 1) / (_DRAWS + 1), p), bonferroni)
