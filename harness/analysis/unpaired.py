"""Arms of an A/B test, whose conversations were imported and share no cases.

Nothing can be paired, so each arm's users are averaged, and the delta is the gap between the two
means. An import groups the cases of one user, which makes the user the unit.
"""

from collections.abc import Iterator

import numpy as np

from harness.analysis.context import AnalysisContext, delta_fields
from harness.analysis.grid import Grid
from harness.analysis.pairs import ArmPair
from harness.analysis.result import Report, UnpairedContrast
from harness.analysis.scales import scales
from harness.core.instrument import Metric
from harness.core.wording import listed
from harness.stats.distributions import Floats
from harness.stats.estimates import FEWEST_UNITS
from harness.stats.multiple_testing import holm
from harness.stats.unpaired import unpaired_difference

_MOST_SHARED = 0.1
"""The share of the smaller arm's cases that the other may have too, as when ids collide."""

_CAVEAT = (
    "Unpaired: the arms had different conversations, so each delta is the gap between the means of "
    "their users. It is the arm's doing only if users were assigned at random, and no gate "
    "rests on it."
)
_NO_USERS = (
    "No user has two conversations in these logs, so each conversation counts as a user. If some "
    "do, import with --column user_id=NAME, or the unpaired intervals are too narrow."
)


def unpaired_arms(context: AnalysisContext) -> list[ArmPair]:
    """The candidates that have next to no case in common with their baseline."""
    grid = context.grid
    if any(run.manifest.origin.kind != "import" for run in context.compared.runs):
        return []

    def shares_few(arms: ArmPair) -> bool:
        old, new = (set(grid.session_case[grid.played[grid.arms.index(a)]].tolist()) for a in arms)
        return len(old & new) <= _MOST_SHARED * min(len(old), len(new))

    return list(filter(shares_few, context.compared.pairs))


def unpaired_contrasts(context: AnalysisContext, pairs: list[ArmPair]) -> list[UnpairedContrast]:
    return [each for metric in context.grid.metrics for each in _on_metric(context, pairs, metric)]


def _on_metric(
    context: AnalysisContext, pairs: list[ArmPair], metric: Metric
) -> Iterator[UnpairedContrast]:
    final = context.policy.turns == "final"
    arms = {arm for pair in pairs for arm in pair}
    means = {arm: _user_means(context.grid, arm, metric.name, final) for arm in arms}
    users = {arm: int(np.isfinite(each).sum()) for arm, each in means.items()}
    estimates = {
        (old, new): unpaired_difference(
            means[old], means[new], (metric.low, metric.high), is_rate=metric.kind == "rate"
        )
        for old, new in pairs
        if users[old] and users[new]
    }
    adjusted = holm([each.p_value() for each in estimates.values()]) if estimates else []
    for ((old, new), estimate), p in zip(estimates.items(), adjusted, strict=True):
        p_adjusted = p if estimate.n >= FEWEST_UNITS else None
        yield UnpairedContrast(
            **delta_fields(estimate),
            p_adjusted=p_adjusted,
            verdict=context.verdict(metric, estimate.mean, p_adjusted, None),
            baseline=old,
            candidate=new,
            metric=metric.name,
            baseline_mean=float(np.nanmean(means[old])),
            candidate_mean=float(np.nanmean(means[new])),
            baseline_users=users[old],
            candidate_users=users[new],
        )


def _user_means(grid: Grid, arm: str, metric: str, final: bool) -> Floats:
    """Each user's mean over their conversations, or NaN where they did not meet the arm."""
    means = np.full(grid.units, np.nan)
    rows, values = grid.rows(arm, metric)
    if rows and final:
        last = rows.sessions.starts + rows.sessions.sizes - 1
        rows, values = rows.take(last), values[last]
    if rows:
        means[rows.units.keys] = rows.unit_means(values)
    return means


def unpaired_finding(report: Report) -> str:
    """The unpaired verdicts, in a sentence."""
    found: dict[tuple[str, str, str], list[str]] = {}
    for each in report.unpaired_contrasts:
        size = scales(report)[each.metric].size(each.delta, signed=True)
        subject = each.metric if each.verdict == "cannot_tell" else f"{each.metric} ({size})"
        found.setdefault((each.baseline, each.candidate, each.verdict), []).append(subject)
    clauses = [
        f"these logs cannot tell {new} from {old} on {listed(subjects)}"
        if verdict == "cannot_tell"
        else f"{new} is {verdict} than {old} on {listed(subjects)}"
        for (old, new, verdict), subjects in found.items()
    ]
    if len(clauses) > 4:
        clauses = sorted(clauses, key=lambda clause: clause.startswith("these logs"))[:3]
        clauses.append("the tables have the rest")
    return f"Unpaired, by user: {'; '.join(clauses)}."


def unpaired_notes(report: Report) -> list[str]:
    if not report.unpaired_contrasts:
        return []
    return [_CAVEAT] if report.suite.units < report.suite.cases else [_CAVEAT, _NO_USERS]
