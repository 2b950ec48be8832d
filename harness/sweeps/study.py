"""The contrasts that a sweep is judged on: pairs of arms, each in its run."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations
from pathlib import Path
from typing import NamedTuple

from harness.core.errors import InputError
from harness.online.history import History, folded


class RunPair(NamedTuple):
    run: Path
    baseline: str
    candidate: str


@dataclass(frozen=True)
class SweepPairs:
    pairs: list[RunPair]
    history: History | None = None
    """Online results, with one row for each pair."""


def study_of(arms: Mapping[Path, Sequence[str]], history: History | None) -> SweepPairs:
    """Every pair of each run's arms or, with online results, the pairs that have one."""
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
