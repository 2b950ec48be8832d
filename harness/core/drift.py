"""Whether two sets of a judge's scores on the same turns came from different weights."""

import math
from collections.abc import Iterable
from statistics import fmean

ROUNDING = 0.02
"""The share of its scale by which a busy server may move a judge's mean score."""
_SHOWN = 3.2

Share = float | None
"""A score as a share of its scale, or None where the judge gave none."""


def has_shifted(before: Iterable[Share], now: Iterable[Share]) -> bool:
    """Whether the judge has become kinder or harsher, or tells good from bad more or less sharply.

    With the same weights, each turn's two scores are as likely in one order as in the other, so
    both sums below have random signs, however noisy the judge is.
    """
    pairs = [(a, b) for a, b in zip(before, now, strict=False) if a is not None and b is not None]
    if not pairs:
        return False
    middle = fmean(a + b for a, b in pairs)
    moves = [b - a for a, b in pairs]
    outward_moves = [b - a if a + b > middle else a - b for a, b in pairs]
    return any(
        abs(fmean(each)) > ROUNDING and abs(sum(each)) > _SHOWN * math.hypot(*each)
        for each in (moves, outward_moves)
    )
