"""Statistics of how offline calls and rankings agree with online results.

A call, like a significant result, is the sign of a 95% interval that leaves out zero.
"""

from collections.abc import Callable, Sequence
from itertools import permutations
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from harness.stats.distributions import Flags, Floats, Ints, normal_critical, t_critical

RESAMPLES = 10_000
Z95 = normal_critical()


class Estimates(NamedTuple):
    """A delta and its 95% interval for each contrast."""

    delta: Floats
    low: Floats
    high: Floats

    @property
    def signs(self) -> Ints:
        """+1 for an interval above zero, -1 for one below, and 0 for one that holds it."""
        return (self.low > 0).astype(np.int64) - (self.high < 0)

    @property
    def width(self) -> Floats:
        return self.high - self.low

    def take(self, rows: Ints | Flags) -> "Estimates":
        return Estimates(self.delta[rows], self.low[rows], self.high[rows])

    def at_level(self, level: float) -> "Estimates":
        """The same estimates at another confidence level, taking their errors to be normal."""
        stretch = normal_critical(1 - level) / Z95 - 1
        return Estimates(
            self.delta,
            self.low + stretch * (self.low - self.delta),
            self.high + stretch * (self.high - self.delta),
        )


class Tally(NamedTuple):
    contrasts: int
    calls: int
    significant: int
    correct: int
    wrong_direction: int

    @classmethod
    def of(cls, calls: Ints, outcomes: Ints) -> "Tally":
        """Count from the signs of the offline and the online intervals."""
        products = calls * outcomes
        counted = (calls, outcomes, products > 0, products < 0)
        return cls(len(calls), *(int(np.count_nonzero(each)) for each in counted))

    @property
    def precision(self) -> float | None:
        return self.correct / self.calls if self.calls else None

    @property
    def recall(self) -> float | None:
        return self.correct / self.significant if self.significant else None

    @property
    def f1(self) -> float:
        return 2 * self.correct / max(self.calls + self.significant, 1)


def f1_terms(calls: Ints, outcomes: Ints, experiment: Ints) -> Floats:
    """The numerator and the denominator of F1, in one row for each experiment."""
    return _sums(experiment, 2 * (calls * outcomes > 0), np.abs(calls) + np.abs(outcomes))


def f1(terms: Floats) -> Floats:
    """F1 from terms on the last axis, and 0 where there is no call and no significant result."""
    return terms[..., 0] / np.maximum(terms[..., 1], 1)


def resampled_f1(terms: Floats) -> Floats:
    """Micro F1 over resamples of whole experiments. The draws are fixed, so they pair up."""
    rng = np.random.default_rng(0)
    count = len(terms)
    block = max(1, 2**20 // count)
    sums = []
    for start in range(0, RESAMPLES, block):
        draws = rng.integers(count, size=(min(block, RESAMPLES - start), count))
        sums.append(np.stack([column[draws].sum(axis=1) for column in terms.T], axis=1))
    return f1(np.concatenate(sums))


def gain_over_chance(calls: Ints, outcomes: Ints, experiment: Ints) -> tuple[float, float | None]:
    """Micro F1 less that of the same calls dealt out at random, and the gain's lower 95% bound.

    The bound is a jackknife over experiments, since a bootstrap of a few is too narrow.
    """
    ups_and_downs = (calls > 0, calls < 0, outcomes > 0, outcomes < 0)
    sums = _sums(experiment, np.ones_like(calls), calls * outcomes > 0, *ups_and_downs)

    def gain(totals: Floats) -> Floats:
        contrasts, correct, called_up, called_down, went_up, went_down = totals.T
        by_chance = (called_up * went_up + called_down * went_down) / contrasts
        decided = called_up + called_down + went_up + went_down
        return np.asarray(2 * (correct - by_chance) / np.maximum(decided, 1))

    count = len(sums)
    estimate = float(gain(sums.sum(axis=0)))
    if count < 3:
        return estimate, None
    error = np.sqrt((count - 1) * gain(sums.sum(axis=0) - sums).var())
    return estimate, float(estimate - t_critical(count - 1) * error)


def power_aware_precision(calls: Ints, online: Estimates) -> float | None:
    """The mean over calls of the share of the online interval on the called side of zero."""
    if not calls.any():
        return None
    reach = np.where(calls > 0, online.high, -online.low)
    shares = np.divide(reach, online.width, out=np.sign(reach), where=online.width > 0)
    return float(shares.clip(0, 1)[calls != 0].mean())


def h90(forecast: Floats, online: Estimates) -> float:
    """The smallest half-width around the forecasts that touches 90% of the online intervals."""
    gaps = np.maximum(np.maximum(online.low - forecast, forecast - online.high), 0)
    return float(np.sort(gaps)[-(-9 * len(gaps) // 10) - 1])


def fit_scale(offline: Floats, online: Estimates) -> float:
    """The one factor from offline to online deltas, weighted with 1 / online interval width."""
    weighted = offline / online.width
    spread = weighted @ offline
    return float(weighted @ online.delta / spread) if spread else 0.0


def _sums(experiment: Ints, *columns: NDArray[np.generic]) -> Floats:
    """Each column summed within each experiment that occurs."""
    codes = np.unique(experiment, return_inverse=True)[1]
    return np.stack([np.bincount(codes, each.astype(float)) for each in columns], axis=1)


def mean_absolute_error(forecast: Floats, online: Estimates) -> float:
    return float(np.abs(forecast - online.delta).mean())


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
