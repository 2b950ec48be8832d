"""Tests and intervals that hold wherever the sampling stopped.

Lan and DeMets's spending function of the O'Brien-Fleming kind gives each look a boundary. An
interval that reaches as far as its look's boundary covers the truth at all looks at once (Jennison
and Turnbull's repeated interval), so it does not matter why one of them was the last.
"""

import math
from dataclasses import dataclass
from functools import cache

import numpy as np

from harness.stats.distributions import ALPHA, normal_critical, normal_tails
from harness.stats.estimates import Estimate

_STEP, _POINTS = 0.004, 1000


@cache
def widenings(looks: int) -> tuple[float, ...]:
    """For each of so many evenly spaced looks, its boundary over that of a single test.

    They are exact at 5%, and a little wider than needed at the levels that many arms call for.
    """
    critical = normal_critical()
    if looks == 1:
        return (1.0,)
    # The running sum is a Brownian motion: follow the mass that has not crossed yet.
    places = np.arange(-_POINTS, _POINTS + 1) * _STEP
    step = np.exp(-(places**2) * looks / 2)
    mass = (places == 0).astype(float)
    spent = 0.0
    factors = []
    for look in range(1, looks + 1):
        mass = np.convolve(mass, step / step.sum(), "same")
        spread = math.sqrt(look / looks)
        allowed = normal_tails(critical / spread) - spent
        boundary = np.interp(allowed / 2, np.cumsum(mass[::-1]), places[::-1] - _STEP / 2)
        mass *= np.clip((boundary - np.abs(places)) / _STEP + 0.5, 0, 1)
        spent += allowed
        factors.append(float(boundary / spread / critical))
    return tuple(factors)


def widened_p(p: float, widening: float) -> float:
    """The smallest level at which a look with this plain p would cross its boundary."""
    return p if widening == 1 or p < 1e-300 else normal_tails(normal_critical(p) / widening)


def widened(plain: Estimate, widening: float) -> Estimate:
    return plain if widening == 1 else _Widened(plain.mean, plain.se, plain.n, plain, widening)


@dataclass(frozen=True)
class _Widened(Estimate):
    plain: Estimate
    widening: float

    def _level(self, alpha: float) -> float:
        return normal_tails(normal_critical(alpha) * self.widening)

    def interval(self, alpha: float = ALPHA) -> tuple[float, float] | None:
        return self.plain.interval(self._level(alpha))

    def p_value(self, null: float = 0) -> float:
        return widened_p(self.plain.p_value(null), self.widening)

    def detectable(self, threshold: float = 0, alpha: float = ALPHA) -> float:
        return self.plain.detectable(threshold, self._level(alpha))

    def units_needed(self, effect: float, floor: float = 0, alpha: float = ALPHA) -> float:
        """The units that a run without early stopping would need."""
        return self.plain.units_needed(effect, floor, alpha)
