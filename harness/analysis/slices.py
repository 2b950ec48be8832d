"""In which cases a difference lies: the slices that share a tag, and the cases that moved most."""

from collections.abc import Iterable

import numpy as np

from harness.analysis.context import AnalysisContext
from harness.analysis.grid import Grid
from harness.analysis.pairs import Paired
from harness.analysis.result import GAINS, MovedCase, SliceDelta
from harness.stats.distributions import Flags
from harness.stats.estimates import FEWEST_UNITS
from harness.stats.multiple_testing import holm

Slices = dict[str, Flags]
"""By `tag=value`, a flag for each case of the suite."""

_MOST_UNDECLARED = 50
_MOST_MOVED = 50


def named_slices(slices: Iterable[tuple[str, str]], name: str) -> list[tuple[str, str]]:
    """The tags and values that `tag` or `tag=value` stands for."""
    return sorted((tag, value) for tag, value in slices if name in (tag, f"{tag}={value}"))


def declared_slices(context: AnalysisContext) -> Slices:
    """Those that the gate names. Where it names a whole tag, the cases without it are one too."""
    names = context.gate.slices if context.gate else ()
    keys = [key for name in names for key in named_slices(context.grid.slices, name)]
    slices = _flags(context.grid, keys)
    for tag in dict.fromkeys(tag for tag, _ in keys if tag in names):
        tagged = np.any([slices[f"{tag}={value}"] for each, value in keys if each == tag], axis=0)
        if not tagged.all():
            slices[f"no {tag}"] = ~tagged
    return slices


def suite_and_slices(context: AnalysisContext) -> dict[str, Flags]:
    """All cases and each declared slice, by the words that follow a check's name."""
    declared = {f" on {name}": cases for name, cases in declared_slices(context).items()}
    return {"": np.ones(len(context.grid.case_ids), bool), **declared}


def largest_slices(grid: Grid) -> Slices:
    """The largest slices, leaving out those of one case or of all."""
    sizes = {key: len(cases) for key, cases in grid.slices.items()}
    partial = [key for key, size in sizes.items() if 1 < size < len(grid.case_ids)]
    partial.sort(key=lambda key: -sizes[key])
    return _flags(grid, sorted(partial[:_MOST_UNDECLARED]))


def _flags(grid: Grid, keys: Iterable[tuple[str, str]]) -> Slices:
    cases = np.arange(len(grid.case_ids))
    return {f"{tag}={value}": np.isin(cases, grid.slices[tag, value]) for tag, value in keys}


def slice_deltas(
    context: AnalysisContext, paired: Paired, declared: Slices, largest: Slices
) -> list[SliceDelta]:
    slices = {name: paired.only_cases(chosen) for name, chosen in (declared | largest).items()}
    slices = {name: each for name, each in slices.items() if each}
    p_values = {
        name: each.p_value() for name, each in slices.items() if each.estimate.n >= FEWEST_UNITS
    }
    families = len(context.compared.pairs)
    adjusted = dict(zip(p_values, holm([p * families for p in p_values.values()]), strict=True))
    deltas = []
    for name, each in slices.items():
        tested = context.tested(each, adjusted.get(name), context.noise_floor(each))
        if tested["verdict"] in GAINS and context.doubt_of_a_gain(each):
            tested["verdict"] = "cannot_tell"
        underpowered = name not in p_values or (
            tested["verdict"] == "cannot_tell"
            and not each.is_above(-context.effect_that_matters(paired.metric))
        )
        baseline_mean, candidate_mean = each.means
        deltas.append(
            SliceDelta(
                **tested,
                name=name,
                cases=len(each.rows.cases.keys),
                baseline_mean=baseline_mean,
                candidate_mean=candidate_mean,
                declared=name in declared,
                underpowered=underpowered,
            )
        )
    return deltas


def moved_cases(paired: Paired) -> list[MovedCase]:
    rows, grid = paired.rows, paired.rows.grid
    deltas = rows.case_means(paired.deltas)
    baselines = rows.case_means(paired.baseline)
    by_session = rows.sessions.means(paired.deltas)
    moved = []
    for place in np.argsort(-np.abs(deltas), kind="stable")[:_MOST_MOVED].tolist():
        if abs(delta := deltas[place]) < 1e-9:
            break
        first, count = rows.cases.starts[place], rows.cases.sizes[place]
        session = first + np.argmax(by_session[first : first + count] * delta)
        moved.append(
            MovedCase(
                case_id=grid.case_ids[rows.cases.keys[place]],
                repeat=int(grid.session_repeat[rows.sessions.keys[session]]),
                delta=delta,
                baseline_mean=baselines[place],
                candidate_mean=baselines[place] + delta,
            )
        )
    return moved
