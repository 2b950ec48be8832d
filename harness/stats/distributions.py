"""The normal and t distributions. SciPy is slow to import, so it is imported when needed."""

import math
from functools import cache
from statistics import NormalDist

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Ints = NDArray[np.int64]
Flags = NDArray[np.bool_]

ALPHA = 0.05
_ROUNDING = 1e-12


def is_significant(p: float) -> bool:
    return p < ALPHA


def exceeds(value: float, bound: float) -> bool:
    """Whether a value is above a bound by more than the rounding of a sum could make it."""
    return value - bound > _ROUNDING


def normal_critical(alpha: float = ALPHA) -> float:
    """The point beyond which the two tails hold `alpha`."""
    return -NormalDist().inv_cdf(alpha / 2)


def normal_tails(z: float) -> float:
    return math.erfc(abs(z) / math.sqrt(2))


@cache
def t_critical(df: int, alpha: float = ALPHA) -> float:
    from scipy.special import stdtrit

    return -float(stdtrit(df, alpha / 2))


def t_tails(df: int, t: float) -> float:
    from scipy.special import stdtr

    return 2 * float(stdtr(df, -abs(t)))
