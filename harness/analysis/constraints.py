"""Each named constraint by itself. Adherence is 0 for a turn however many of them it breaks."""

from collections.abc import Iterator

from harness.analysis.context import AnalysisContext
from harness.analysis.grid import Grid
from harness.analysis.pairs import ArmPair, Paired, pair_constraint
from harness.analysis.result import ConstraintDelta, Share
from harness.core.session import ADHERENCE
from harness.stats.distributions import is_significant
from harness.stats.estimates import FEWEST_UNITS
from harness.stats.multiple_testing import holm


def constraint_pairs(grid: Grid, arms: ArmPair, metric: str) -> Iterator[tuple[str, Paired]]:
    """For adherence, each constraint that the two arms broke often enough to be tested."""
    if metric != ADHERENCE:
        return
    for name, broken in grid.broken_constraints(arms, at_least=FEWEST_UNITS):
        if paired := pair_constraint(grid, arms, grid.metric(metric), broken, grid.in_force(name)):
            yield name, paired


def constraint_deltas(
    context: AnalysisContext, arms: ArmPair, metric: str
) -> list[ConstraintDelta]:
    pairs = constraint_pairs(context.grid, arms, metric)
    drafts = [_draft(context, name, context.turns_to_compare(each)) for name, each in pairs]
    adjusted = holm([draft.p_adjusted or 0 for draft in drafts])
    return [
        draft.model_copy(
            update={"p_adjusted": p} | ({} if is_significant(p) else {"verdict": "cannot_tell"})
        )
        for draft, p in zip(drafts, adjusted, strict=True)
    ]


def _draft(context: AnalysisContext, name: str, paired: Paired) -> ConstraintDelta:
    """A constraint's delta, with a verdict that does not allow for the other constraints yet."""
    p = min(paired.p_value() * len(context.compared.pairs), 1)
    old, new = turns_broken(paired)
    return ConstraintDelta(
        **context.tested(paired, p), name=name, baseline_broke=old, candidate_broke=new
    )


def turns_broken(paired: Paired) -> tuple[Share, Share]:
    """Of the compared turns, those in which the baseline and the candidate broke a constraint."""
    old, new = (int((kept == 0).sum()) for kept in (paired.baseline, paired.candidate))
    return Share.of(old, len(paired)), Share.of(new, len(paired))
