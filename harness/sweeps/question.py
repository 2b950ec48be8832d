"""Budgets and depths, as people type them."""

import re
from collections.abc import Iterable, Sequence
from typing import NamedTuple, get_args

from harness.core.errors import InputError
from harness.sweeps.result import BudgetUnit

Numbers = str | Iterable[int]

_MOST_BUDGETS = 20
_MOST_DEPTHS = 101
_DEEPEST = 1000
_FACTORS = {"": 1, "k": 10**3, "m": 10**6}
_BUDGET = re.compile(r"([1-9][\d_]{0,11}(?:\.\d+)?|0\.\d+)([km]?)")
_DEPTHS = re.compile(r"(\d{1,4})(?:(?:-|\N{EN DASH}|\.\.)(\d{1,4}))?")


class SweepRequest(NamedTuple):
    """The budgets and depths to compare, both ascending."""

    budgets: Sequence[int]
    depths: Sequence[int]
    unit: BudgetUnit = "turns"


def parse_request(budgets: Numbers, depths: Numbers, unit: BudgetUnit = "turns") -> SweepRequest:
    if unit not in get_args(BudgetUnit):
        raise InputError(f"a budget is in turns or in tokens, not in {unit!r}")
    amounts = sorted(set(map(_budget, _items(budgets))))
    levels = sorted({depth for item in _items(depths) for depth in _depths(item)})
    if not (0 < len(levels) <= _MOST_DEPTHS and 0 < len(amounts) <= _MOST_BUDGETS):
        raise InputError(
            f"a sweep takes 1 to {_MOST_DEPTHS} depths, and 1 to {_MOST_BUDGETS} budgets"
        )
    return SweepRequest(amounts, levels, unit)


def _items(numbers: Numbers) -> list[str]:
    if isinstance(numbers, str):
        return re.findall(r"[^,;\s]+", re.sub(r"\s*-\s*", "-", numbers.lower()))
    return [str(each) for each in numbers]


def _budget(item: str) -> int:
    found = _BUDGET.fullmatch(item)
    if not found or ("." in item and not found[2]):
        raise InputError(
            f"--budgets: {item!r} is not a whole number above zero; write them without "
            "separators of thousands, as 1000,2000 or 1k,2.5k"
        )
    return round(float(found[1].replace("_", "")) * _FACTORS[found[2]])


def _depths(item: str) -> range:
    found = _DEPTHS.fullmatch(item)
    if not found or not int(found[1]) <= int(found[2] or found[1]) <= _DEEPEST:
        raise InputError(
            f"--depths: {item!r} is not a depth or a rising range of them from 0 to "
            f"{_DEEPEST:,}; write them as 0-8 or 0,2,4"
        )
    return range(int(found[1]), int(found[2] or found[1]) + 1)
