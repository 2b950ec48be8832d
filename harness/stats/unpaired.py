"""The difference between two arms that had different users."""

import math
from dataclasses import replace

import numpy as np

from harness.stats.distributions import Floats
from harness.stats.estimates import Estimate, gap_between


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
    if gap.se is None or (gap.se > 1e-12 and not is_rate):
        return gap
    padded = [np.append(arm[np.isfinite(arm)], scale) for arm in (baseline, candidate)]
    least = math.sqrt(sum(arm.var() / len(arm) for arm in padded))
    return replace(gap, se=max(gap.se, least))
