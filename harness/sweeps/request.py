"""What a sweep is asked: its budgets and depths, and the pairs of arms that it is judged on."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations
from pathlib import Path
from typing import NamedTuple, get_args

from harness.core.errors import InputError
from harness.online.history import History, folded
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


class RunPair(NamedTuple):
    run: Path
    baseline: str
    candidate: str


@dataclass(frozen=True)
class SweepPairs:
    pairs: list[RunPair]
    history: History | None = None
    """Online results, with one row for each pair."""


def pairs_to_compare(arms: Mapping[Path, Sequence[str]], history: History | None) -> SweepPairs:
    """List every pair of each run's arms or, with online results, the pairs that have one."""
    if lone := [run for run, names in arms.items() if len(names) < 2]:
        raise InputError(f"{lone[0]} has fewer than two arms, and a sweep compares arms")
    if history is None:
        return SweepPairs(
            [RunPair(run, *two) for run in arms for two in combinations(arms[run], 2)]
        )
    history = history.longest_readouts()
    spelt = {run: {folded(name): name for name in names} for run, names in arms.items()}
    run_pairs = []
    for experiment, part in history.split("experiment").items():
        pairs = part.rows.select("control", "treatment").rows()
        named = sorted({name for two in pairs for name in two})
        run = _run_of(f"{history.source}: experiment {experiment}", experiment, named, spelt)
        run_pairs += [RunPair(run, *(spelt[run][folded(name)] for name in two)) for two in pairs]
    if unused := arms.keys() - {each.run for each in run_pairs}:
        raise InputError(f"{history.source} has no experiment for {min(unused)}")
    return SweepPairs(run_pairs, history)


def _run_of(
    place: str, experiment: str, arms: list[str], spelt: Mapping[Path, Mapping[str, str]]
) -> Path:
    """The run that has an experiment's arms. Among several, the folder that has its name."""
    runs = [run for run, known in spelt.items() if all(folded(arm) in known for arm in arms)]
    if not runs:
        known = "; ".join(f"{run} has {', '.join(each.values())}" for run, each in spelt.items())
        raise InputError(f"{place} has the arms {', '.join(arms)}, but {known}")
    if len(runs) == 1:
        return runs[0]
    named = [run for run in runs if folded(experiment) in map(folded, run.resolve().parts[-2:])]
    if len(named) != 1:
        raise InputError(f"{place} fits {runs[0]} and {runs[1]}: name its run's folder after it")
    return named[0]
