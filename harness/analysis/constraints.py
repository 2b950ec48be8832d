"""Each named constraint by itself. Adherence is 0 for a turn however many of them it breaks."""

import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import polars as pl

from harness.analysis.context import AnalysisContext
from harness.analysis.grid import Grid
from harness.analysis.pairs import ArmPair, Paired, pair_constraint
from harness.analysis.result import ConstraintDelta, Share
from harness.scoring.adherence import ADHERENCE, BROKE
from harness.stats.distributions import is_significant
from harness.stats.estimates import FEWEST_UNITS
from harness.stats.multiple_testing import holm
from harness.store.results import SESSION_KEY, Results
from harness.store.tables import read_cases, table_path

_TURN_KEY = [*SESSION_KEY, "turn", "metric"]


def with_broken_constraints(results: Results, folder: Path) -> Results:
    """The run's numbers, with the constraints that each turn `broke` as a column of its scores."""
    if all(metric.name != ADHERENCE for metric in results.manifest.metrics):
        return results
    broken = (
        pl.scan_parquet(table_path(folder, "scores"), glob=False)
        .filter(pl.col("reason").str.starts_with(BROKE), metric=ADHERENCE)
        .select(*_TURN_KEY, pl.col("reason").str.strip_prefix(BROKE))
        .collect()
    )
    lists = broken.filter(pl.col("reason").str.contains(", ")).unique("reason")
    cases = read_cases(folder, set(lists["case_id"])) if lists.height else ()
    with_commas = {rule.name for case in cases for rule in case.constraints if ", " in rule.name}
    known = map(re.escape, sorted(with_commas, key=len, reverse=True))
    name = re.compile(f"({'|'.join([*known, '.+?'])})(?:, |$)", re.DOTALL)
    reasons = broken["reason"].unique()
    names = pl.Series("broke", [name.findall(each) for each in reasons], pl.List(pl.String))
    broken = broken.join(pl.DataFrame([reasons, names]), "reason").drop("reason")
    scores = results.scores.join(broken, _TURN_KEY, "left", maintain_order="left")
    return replace(results, scores=scores)


def constraint_pairs(grid: Grid, arms: ArmPair, metric: str) -> Iterator[tuple[str, Paired]]:
    """For adherence, each constraint that the two arms broke often enough to be tested."""
    if metric != ADHERENCE:
        return
    for name, broken in grid.broken_constraints(arms, at_least=FEWEST_UNITS):
        if paired := pair_constraint(grid, arms, grid.metric(metric), broken):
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
