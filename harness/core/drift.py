"""Whether two sets of a model's answers to the same requests came from different weights.

Each test sums one term for each request. With the same weights, the answers to a request are as
likely in one order as in another, so the terms have random signs, however noisy the model is.
"""

import math
from collections.abc import Iterable, Sequence
from itertools import pairwise
from statistics import fmean, pstdev

ROUNDING = 0.02
"""The share of its scale by which a busy server may move a judge's score."""
SHOWN = 3.2
"""How many times their root sum of squares the terms must add up to. Chance does that rarely."""
_RULED_OUT = 2.5  # standard errors, which is more than 2 as the answers are looked at several times
OPENING = 160
"""How many characters of a text are compared. Later ones follow from any early accident."""
TOO_NOISY = "varies too much for new weights to show, and needs a `revision` to be compared"

Share = float | None
"""A score as a share of its scale, or None where the judge gave none."""


def leans(terms: Sequence[float], by: float = SHOWN) -> bool:
    """Whether the terms are positive more than random signs would make them."""
    return sum(terms) > by * math.hypot(*terms)


def leans_either_way(terms: Sequence[float], by: float = SHOWN) -> bool:
    return abs(sum(terms)) > by * math.hypot(*terms)


def has_shifted(before: Iterable[Share], now: Iterable[Share], by: float = SHOWN) -> bool:
    """Whether a judge has become kinder or harsher, or tells good from bad more or less sharply."""
    kinds = _moves(before, now)
    return any(abs(fmean(each)) > ROUNDING and leans_either_way(each, by) for each in kinds)


def possible_shift(before: Iterable[Share], now: Iterable[Share]) -> float:
    """Give the largest such shift that these answers do not rule out."""
    kinds = _moves(before, now)
    ends = (abs(fmean(each)) + _RULED_OUT * pstdev(each) / math.sqrt(len(each)) for each in kinds)
    return max(ends, default=0)


def _moves(before: Iterable[Share], now: Iterable[Share]) -> list[list[float]]:
    """Give how far each score has moved upwards, and how far away from the middle."""
    pairs = [(a, b) for a, b in zip(before, now, strict=False) if a is not None and b is not None]
    if not pairs:
        return []
    middle = fmean(a + b for a, b in pairs)
    return [[b - a for a, b in pairs], [b - a if a + b > middle else a - b for a, b in pairs]]


def distance(one: Share, other: Share) -> float:
    return 0 if one is None or other is None else abs(one - other)


def rewording(stored: str, first: str, second: str) -> float:
    """Give how much more a fresh answer is like another fresh one than like the stored one."""
    return _likeness(second, first) - _likeness(second, stored)


def _likeness(one: str, other: str) -> float:
    """The share of their runs of three characters that two texts have in common."""
    mine, theirs = (set(pairwise(pairwise(f"  {text} "))) for text in (one, other))
    return len(mine & theirs) / len(mine | theirs)
