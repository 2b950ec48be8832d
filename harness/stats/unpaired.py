"""The difference between two arms that had different users."""

import math
from dataclasses import dataclass

import numpy as np

from harness.stats.distributions import ALPHA, Floats
from harness.stats.estimates import Estimate, gap_between


@dataclass(frozen=True)
class _Bounded(Estimate):
    limit: float
    """No delta on the scale is larger."""

    def interval(self, alpha: float = ALPHA) -> tuple[float, float] | None:
        bounds = super().interval(alpha)
        return bounds and (max(bounds[0], -self.limit), min(bounds[1], self.limit))


def unpaired_difference(
    baseline: Floats, candidate: Floats, scale: tuple[float, float], *, is_rate: bool
) -> Estimate:
    """The candidate's mean less the baseline's. Each has a value for every user, or NaN for none.

    A user who met both arms counts in both, with the covariance that this brings. The degrees of
    freedom are those of the smaller arm.

    A few users may all have succeeded, which shows no spread. So a rate's error is at least that
    with one imagined user more at each end of the scale, as in Agresti and Caffo's interval.
    """
    gap = gap_between(baseline, candidate)
    se = gap.se
    if se is not None and (is_rate or se <= 1e-12):
        padded = [np.append(arm[np.isfinite(arm)], scale) for arm in (baseline, candidate)]
        se = max(se, math.sqrt(sum(arm.var() / len(arm) for arm in padded)))
    return _Bounded(gap.mean, se, gap.n, limit=scale[1] - scale[0])
