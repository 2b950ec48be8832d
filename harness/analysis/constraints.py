"""Each named constraint by itself. Adherence is 0 for a turn however many of them it breaks."""

from collections.abc import Iterator

from harness.analysis.context import AnalysisContext
from harness.analysis.grid import Grid
from harness.analysis.pairs import ArmPair, Paired, pair_constraint
from harness.analysis.result import ConstraintDelta
from harness.core.session import ADHERENCE
from harness.stats.multiple_testing import holm

FEWEST_BREAKS = 3


def constraint_pairs(grid: Grid, arms: ArmPair, metric: str) -> Iterator[tuple[str, Paired]]:
    """For adherence, each constraint that the two arms broke often enough to be tested."""
    if metric != ADHERENCE:
        return
    for name, broken in grid.broken_constraints(arms, at_least=FEWEST_BREAKS):
        if paired := pair_constraint(grid, arms, grid.metric(metric), broken, grid.in_force(name)):
            yield name, paired


def constraint_deltas(
    context: AnalysisContext, arms: ArmPair, metric: str
) -> list[ConstraintDelta]:
    """Each constraint's delta, with a verdict that allows for the others and for all candidates."""
    every_turn = constraint_pairs(context.grid, arms, metric)
    pairs = {name: context.turns_to_compare(each) for name, each in every_turn}
    adjusted = holm([each.p_value() * len(context.compared.pairs) for each in pairs.values()])
    deltas = []
    for (name, paired), p in zip(pairs.items(), adjusted, strict=True):
        old, new = paired.shares_of(0)
        tested = context.tested(paired, p)
        deltas.append(ConstraintDelta(**tested, name=name, baseline_broke=old, candidate_broke=new))
    return deltas
