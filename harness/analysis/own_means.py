"""One arm's mean in each of its sessions, for the checks that have no baseline to pair it with."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from harness.analysis.accounting import UnknownRows, line_up, sessions_with
from harness.analysis.context import AnalysisContext
from harness.analysis.grid import COMPLETION, Rows
from harness.core.instrument import CHECKLIST, Metric
from harness.core.session import ADHERENCE
from harness.stats.distributions import Flags, Floats, Ints
from harness.stats.estimates import FEWEST_UNITS
from harness.stats.rates import excess_beyond_chance


class SessionMeans(NamedTuple):
    """Each has an item for every session of the grid."""

    means: Floats
    turns: Floats
    """Those that the mean stands for, which are none where there is no mean."""


def metric_of(context: AnalysisContext, name: str, arm: str) -> Metric:
    """An expense's minimum is the most that this arm spent, since a dearer one has no say in it."""
    if name not in context.expenses:
        return context.grid.metric(name)
    metric, grid = context.expenses[name]
    return metric.model_copy(update={"low": float(np.nanmin(grid.values_of(arm, name), initial=0))})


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
    grid = context.grid_with(name)
    values = grid.values_of(arm, name)
    endings = line_up(grid, (arm, arm), COMPLETION)
    lost = endings.forfeited[0] & (~np.isnan(values) if name == COMPLETION.name else True)
    lost |= endings.unknown[0] & with_unknown
    at_worst: float | Floats = worst
    if name == CHECKLIST.name and CHECKLIST in grid.metrics:
        lowest = grid.lowest(CHECKLIST)
        lost &= ~np.isnan(lowest)
        at_worst = lowest if worst <= CHECKLIST.low else worst
    if with_unknown:
        values = np.where(_unknown(context, name, arm), at_worst, values)
    if (with_unknown or with_dodged) and name not in context.expenses:
        values = np.where(_dodged(context, name, arm), at_worst, values)
    total, turns = np.nan_to_num(values), (~np.isnan(values)).astype(float)
    if name in grid.values:
        is_last = grid.turn_number == grid.length[grid.arms.index(arm), grid.turn_session] - 1
        kept = is_last if context.policy.turns == "final" else 1
        total, turns = (
            np.bincount(grid.turn_session, each * kept, len(lost)).astype(float)
            for each in (total, turns)
        )
    # A session that was lost early weighs as much as a whole one.
    usual = np.ceil(turns[~lost].sum() / max(np.count_nonzero(turns[~lost]), 1))
    if with_unknown and (hidden := turns_given_up(context, name, arm)).any():
        total, turns = total + hidden * worst, turns + hidden
        if context.policy.turns == "final":  # the last turn is one of them
            lost, turns = lost | (hidden > 0), np.minimum(turns, 1)
    means = np.where(lost, at_worst, total / np.maximum(turns, 1))
    return SessionMeans(means, np.maximum(turns, lost * max(usual, 1)))


def _unknown(context: AnalysisContext, name: str, arm: str) -> Flags:
    """The turns, or sessions, that the arm played and whose score is missing or in doubt."""
    grid = context.grid_with(name)
    if name not in grid.unread:
        return np.zeros(len(grid.values_of(arm, name)), bool)
    unread: Flags = grid.unread[name][grid.arms.index(arm)]
    return unread if name in context.expenses else unread | _in_doubt(context, name, arm)


def parts_of_mean(
    context: AnalysisContext, metric: Metric, arm: str, chosen: Flags, unknown_at: float | None
) -> Iterator[tuple[str, Rows, Floats]]:
    """In the chosen sessions, each turn and constraint that has enough units to be tested alone.

    An expense is a budget for all turns together, and a `when` is not meant to hold at each one.
    """
    grid, name = context.grid, metric.name
    if name not in grid.values or metric.is_neutral or context.policy.turns == "final":
        return
    values = grid.values_of(arm, name)
    if unknown_at is not None:
        values = np.where(_unknown(context, name, arm), unknown_at, values)
    # A few graded scores can agree by chance, and a rate's interval allows for that.
    fewest = 2 if metric.kind == "rate" else FEWEST_UNITS
    scored = ~np.isnan(values) & chosen[grid.turn_session]
    parts = {"": (scored, values)}
    if name == ADHERENCE:
        for constraint, broken in grid.broken_constraints([arm], at_least=fewest):
            kept = 1.0 - broken[grid.arms.index(arm)]
            parts[f'on the constraint "{constraint}" '] = scored & grid.in_force(constraint), kept
    for where, (wanted, each) in parts.items():
        whole = Rows(grid, np.flatnonzero(wanted))
        turns = {f"{where}at turn {n}": _latest_by(whole, n) for n in whole.by_turn()}
        for words, rows in (({where.rstrip(): whole} if where else {}) | turns).items():
            if len(rows) and len(rows.units.keys) >= fewest:
                yield words, rows, each[rows.index]


def _latest_by(rows: Rows, turn: int) -> Rows:
    """Each session's last row up to a turn. Or users who were helped at once would not count."""
    so_far = rows.take(rows.turns <= turn)
    return so_far.take(so_far.sessions.lasts)


def turns_given_up(context: AnalysisContext, name: str, arm: str) -> Ints:
    """By session, the turns that a user who gave up left unplayed, if nothing else counts that.

    A baseline does, and so does a limit on completion where the goal was missed. A metric of whole
    sessions has its score all the same, and a turn that was not played costs nothing.
    """
    grid, place = context.grid, context.grid.arms.index(arm)
    if name not in grid.values or context.is_compared(arm):
        return np.zeros(len(grid.session_case), np.int64)
    uncounted = sessions_with(grid, "gave_up")[place]
    if _has_a_limit(context, COMPLETION.name):
        uncounted = uncounted & (grid.values_of(arm, COMPLETION.name) != 0)
    most = context.compared.results.manifest.instrument.depth + 1
    return np.where(uncounted, most - grid.length[place], 0)


def unchecked_condition(context: AnalysisContext, name: str, arm: str) -> str | None:
    """The metric of a criterion's `when`, if no baseline or limit would show the arm dodging it."""
    condition = f"{name}_applies"
    exists = any(each.name == condition and each.is_neutral for each in context.grid.metrics)
    is_checked = context.is_compared(arm) or _has_a_limit(context, condition)
    return condition if exists and not is_checked else None


def passed_over(context: AnalysisContext, name: str, arm: str) -> Flags:
    """The turns that a check gave no score, if no baseline would show too many."""
    grid, is_unscored = context.grid, np.isnan(context.grid_with(name).values_of(arm, name))
    if context.is_compared(arm) or not _is_a_check(context, name):
        return np.zeros_like(is_unscored)
    flags: Flags = is_unscored & grid.reached([arm])[0]
    return flags


def _is_a_check(context: AnalysisContext, name: str) -> bool:
    """Whether it is a function of the user's, which may return None for any turn."""
    grid = context.grid
    return name in grid.values and name != ADHERENCE and grid.metric(name).scorer == "checks"


def _has_a_limit(context: AnalysisContext, name: str) -> bool:
    return any(limit.metric == name for limit in (context.gate.limits if context.gate else ()))


def _dodged(context: AnalysisContext, name: str, arm: str) -> Flags:
    """On cases that its baseline lacks, the arm's excess of turns that a metric did not apply to.

    That is beyond the baseline's share on the other cases. Only a `when` or a check can be dodged.
    """
    grid, is_unscored = context.grid, np.isnan(context.grid.values_of(arm, name))
    dodged = np.zeros_like(is_unscored)
    has_a_when = any(each.name == f"{name}_applies" for each in grid.metrics)
    baseline = next((old for old, new in context.compared.pairs if new == arm), None)
    if not (baseline and (has_a_when or _is_a_check(context, name))):
        return dodged
    places = grid.indices((baseline, arm))
    reached, lacks = grid.played[places], ~(grid.played | grid.excluded)[places[0]]
    if name in grid.values:
        reached, lacks = grid.reached((baseline, arm)), lacks[grid.turn_session]
    usual = np.isnan(grid.values_of(baseline, name))[reached[0]].sum() / max(reached[0].sum(), 1)
    rows = np.flatnonzero(is_unscored & reached[1] & lacks)
    excess = excess_beyond_chance(len(rows), int((reached[1] & lacks).sum()), usual)
    dodged[rows[np.linspace(0, len(rows) - 1, max(int(excess), 0), dtype=int)]] = True
    return dodged


def _in_doubt(context: AnalysisContext, name: str, arm: str) -> Flags:
    """The turns, or sessions, in which a metric may have missed a fault."""
    grid, metric = context.grid, context.grid.metric(name)
    # Saying nothing breaks no rule that forbids something, and meets no `when` about the reply.
    per_session = name in grid.by_session
    empty = sessions_with(grid, "empty_replies") if per_session else grid.empty_turns
    doubted: Flags = empty[grid.arms.index(arm)]
    doubted = doubted & (~np.isnan(grid.values_of(arm, name)) | metric.conditional)
    doubted |= passed_over(context, name, arm)
    if condition := unchecked_condition(context, name, arm):
        doubted |= grid.values_of(arm, condition) == 0
    for arms in (arms for arms in context.compared.pairs if arms[1] == arm):
        lined_up = line_up(grid, arms, metric)
        if rows := UnknownRows.of(grid, lined_up, per_session=per_session):
            excess = rows.excess(1, others_best=True)
            doubted[rows.index[excess[rows.unscored[excess]]]] = True
    return doubted
