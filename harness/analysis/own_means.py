"""One arm's mean in each of its sessions, for the checks that have no baseline to pair it with."""

from typing import NamedTuple

import numpy as np

from harness.analysis.accounting import UnknownRows, line_up
from harness.analysis.context import AnalysisContext
from harness.analysis.grid import COMPLETION
from harness.core.instrument import CHECKLIST, Metric
from harness.core.session import ADHERENCE
from harness.stats.distributions import Flags, Floats, normal_critical


class SessionMeans(NamedTuple):
    """Each has an item for every session of the grid."""

    means: Floats
    turns: Floats
    """Those that the mean stands for, which are none where there is no mean."""


def metric_of(context: AnalysisContext, name: str, arm: str) -> Metric:
    """An expense's minimum is the most that this arm spent, since a dearer one has no say in it."""
    if name not in context.expenses:
        return context.grid.metric(name)
    most = float(np.nanmin(_values(context, name, arm), initial=0))
    return context.expenses[name].metric.model_copy(update={"low": most})


def _values(context: AnalysisContext, name: str, arm: str) -> Floats:
    """By turn, or by session for corrections and the metrics of sessions."""
    grid, by_session = context.grid, None
    if name in context.expenses:
        _, grid, by_session = context.expenses[name]
    by_arm = (grid.values | grid.by_session)[name] if by_session is None else by_session
    values: Floats = by_arm[grid.arms.index(arm)]
    return values


def session_means(
    context: AnalysisContext,
    name: str,
    arm: str,
    worst: float,
    *,
    with_unknown: bool = False,
    with_dodged: bool = False,
) -> SessionMeans:
    """A session in which the arm failed is at the `worst`, as is all that is unknown if asked.

    The turns that it may have dodged are a part of the unknown ones.
    """
    grid = context.expenses[name].grid if name in context.expenses else context.grid
    values = _values(context, name, arm)
    endings = line_up(grid, (arm, arm), COMPLETION)
    lost = endings.forfeited[0] & (~np.isnan(values) if name == COMPLETION.name else True)
    lost |= endings.unknown[0] & with_unknown
    by_turn = name in grid.values
    at_worst: float | Floats = worst
    if name == CHECKLIST.name and CHECKLIST in grid.metrics:
        lowest = grid.lowest(CHECKLIST)
        lost &= ~np.isnan(lowest)
        at_worst = lowest if worst <= CHECKLIST.low else worst
    if name in grid.unread and with_unknown:
        unknown = grid.unread[name][grid.arms.index(arm)] | _in_doubt(context, name, arm)
        values = np.where(unknown, at_worst, values)
    if with_unknown or with_dodged:
        values = np.where(_dodged(context, name, arm), at_worst, values)
    total, turns = np.nan_to_num(values), (~np.isnan(values)).astype(float)
    if by_turn:
        is_last = grid.turn_number == grid.length[grid.arms.index(arm), grid.turn_session] - 1
        kept = is_last if context.policy.turns == "final" else 1
        total, turns = (
            np.bincount(grid.turn_session, each * kept, len(lost)).astype(float)
            for each in (total, turns)
        )
    # A session that was lost early weighs as much as a whole one.
    usual = np.ceil(turns[~lost].sum() / max(np.count_nonzero(turns[~lost]), 1))
    means = np.where(lost, at_worst, total / np.maximum(turns, 1))
    return SessionMeans(means, np.maximum(turns, lost * max(usual, 1)))


def unchecked_condition(context: AnalysisContext, name: str, arm: str) -> str | None:
    """The metric of a criterion's `when`, if no baseline or limit would show the arm dodging it."""
    limited = {limit.metric for limit in context.gate.limits} if context.gate else ()
    is_compared = context.has_baseline and any(arm == new for _, new in context.compared.pairs)
    condition = f"{name}_applies"
    exists = any(each.name == condition and each.is_neutral for each in context.grid.metrics)
    return condition if exists and not is_compared and condition not in limited else None


def _dodged(context: AnalysisContext, name: str, arm: str) -> Flags:
    """On cases that its baseline lacks, the arm's excess of turns that a metric did not apply to.

    That is beyond the baseline's share on the other cases. Only a `when` or a check can be dodged.
    """
    grid, is_unscored = context.grid, np.isnan(_values(context, name, arm))
    dodged, metrics = np.zeros_like(is_unscored), {each.name: each for each in grid.metrics}
    is_check = name in grid.values and name != ADHERENCE and metrics[name].scorer == "checks"
    baseline = next((old for old, new in context.compared.pairs if new == arm), None)
    if not (baseline and (is_check or f"{name}_applies" in metrics)):
        return dodged
    places = [grid.arms.index(baseline), grid.arms.index(arm)]
    reached, lacks = grid.played[places], ~(grid.played | grid.excluded)[places[0]]
    if name in grid.values:
        reached = grid.turn_number < grid.length[places][:, grid.turn_session]
        lacks = lacks[grid.turn_session]
    usual = np.isnan(_values(context, name, baseline))[reached[0]].sum() / max(reached[0].sum(), 1)
    rows, count = np.flatnonzero(is_unscored & reached[1] & lacks), (reached[1] & lacks).sum()
    excess = len(rows) - count * usual - normal_critical() * np.sqrt(count * usual * (1 - usual))
    dodged[rows[np.linspace(0, len(rows) - 1, max(int(excess), 0), dtype=int)]] = True
    return dodged


def _in_doubt(context: AnalysisContext, name: str, arm: str) -> Flags:
    """The turns, or sessions, in which a metric may have missed a fault."""
    grid, values = context.grid, _values(context, name, arm)
    if name in context.expenses:
        return np.zeros(len(values), bool)
    metric = grid.metric(name)
    # Saying nothing breaks no rule that forbids something, and meets no `when` about the reply.
    per_session = name in grid.by_session
    empty = (grid.said_nothing if per_session else grid.empty_turns)[grid.arms.index(arm)]
    doubted: Flags = empty & (~np.isnan(values) | metric.conditional)
    if condition := unchecked_condition(context, name, arm):
        doubted |= _values(context, condition, arm) == 0
    for arms in (arms for arms in context.compared.pairs if arms[1] == arm):
        lined_up = line_up(grid, arms, metric)
        if rows := UnknownRows.of(grid, lined_up, per_session=per_session):
            excess = rows.excess(1, others_best=True)
            doubted[rows.index[excess[rows.unscored[excess]]]] = True
    return doubted
