"""What becomes of a turn that one arm reached and the other did not. Every comparison asks here.

| Why an arm lacks the turn                         | In the comparison                     |
|---------------------------------------------------|---------------------------------------|
| It finished                                       | Not counted                           |
| Its user gave up                                  | Not counted; the gate compares counts |
| It failed by its own fault                        | The scale's minimum                   |
| Unknown: any other end, or a turn that is unread  | Left out, and then tried at its worst |
| A check or a criterion did not apply to it        | Like unknown, past what chance gives  |
| It was played, and could be read in neither arm   | Left out, and then tried at its worst |

A metric of whole sessions goes by the same table, but a session that a user gave up on has a score.

The turns that are not counted can still leave a result open: see `weighting` and `own_means`.

In a stall, which only stored runs hold, the harness gave up on behalf of the user. So the gate
counts it with those who gave up. The user had not left, though, so the later turns are unknown.
"""

from collections.abc import Collection
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from harness.analysis.grid import Grid
from harness.analysis.mishaps import Mishap
from harness.analysis.result import TurnAccount
from harness.core.instrument import Metric
from harness.core.session import ARM_FAULTS, EndReason
from harness.stats.distributions import Flags, Floats, Ints

ArmPair = tuple[str, str]
"""A baseline and a candidate."""

FINISHED = frozenset(
    {
        EndReason.MAX_TURNS,
        EndReason.GOAL_SATISFIED,
        EndReason.USER_ENDED,
        EndReason.SCRIPT_ENDED,
        EndReason.LOG_ENDED,
    }
)
GAVE_UP = frozenset({EndReason.USER_GAVE_UP, EndReason.STALL})
_NO_TURN_UNKNOWN = FINISHED | ARM_FAULTS | {EndReason.USER_GAVE_UP}
_COMPLETION_KNOWN = FINISHED | ARM_FAULTS | GAVE_UP
_BY_CHANCE = 2.5  # standard deviations of the difference between two equal counts


class LinedUp(NamedTuple):
    """Two arms on one metric, as arrays of (2, turns), or (2, sessions) for one of sessions."""

    values: Floats
    """NaN where an arm has none."""
    unknown: Flags
    forfeited: Flags
    """Where the value is the scale's minimum, because the arm had failed."""
    unscored: Flags
    """Where the arm played the turn, and a metric that scored the other arm did not apply."""


def ended_with(grid: Grid, reasons: Collection[str]) -> Flags:
    """By arm and session, whether it was played and ended for one of these reasons."""
    by_code = np.array([*(name in reasons for name in grid.end_reasons), False])
    flags: Flags = by_code[grid.end_reason]
    return flags


def sessions_with(grid: Grid, mishap: Mishap) -> Flags:
    """By arm and session, whether this happened in it."""
    match mishap:
        case "own_failures":
            return grid.failed
        case "gave_up":
            return ended_with(grid, GAVE_UP)
        case "unanswered":
            return grid.unanswered
        case _:
            return grid.unusable[mishap] > 0


def exposed_to(grid: Grid, mishap: Mishap) -> Flags:
    """By arm and session, whether this could have happened. A log with no reply is not played."""
    return grid.played | grid.unanswered if mishap == "unanswered" else grid.played


def line_up(grid: Grid, arms: ArmPair, metric: Metric) -> LinedUp:
    places = grid.indices(arms)
    failed = grid.failed[places]
    if metric.name not in grid.values:
        return _line_up_sessions(grid, places, metric)

    values = grid.values[metric.name][places]
    unknown = grid.unread[metric.name][places]
    unscored = np.zeros_like(unknown)
    if metric.may_be_unscored:
        unscored = grid.reached(arms) & ~unknown & np.isnan(values) & ~np.isnan(values[::-1])
    cut_short = _ended_otherwise(grid, places, _NO_TURN_UNKNOWN)
    if not (failed.any() or cut_short.any()):
        return LinedUp(values, unknown, np.zeros_like(unknown), unscored)
    past_the_end = grid.turn_number - grid.length[places][:, grid.turn_session]
    after_failing = failed[:, grid.turn_session] & (past_the_end >= 0)
    counted = (~np.isnan(values) | unknown).any(axis=0)
    if metric.kind != "rate":  # a rate has values only where a rule is in force
        counted |= (after_failing & (past_the_end == 0)).any(axis=0)
    forfeited = after_failing & counted
    values[forfeited] = metric.low
    unknown |= cut_short[:, grid.turn_session] & (past_the_end >= 0)
    return LinedUp(values, unknown, forfeited, unscored)


def _line_up_sessions(grid: Grid, places: list[int], metric: Metric) -> LinedUp:
    """A session that another role cut short is unknown, whatever its first turns would score."""
    unknown = _ended_otherwise(grid, places, _COMPLETION_KNOWN)
    if metric.name in grid.unread:
        unknown |= grid.unread[metric.name][places]
    values = np.where(unknown, np.nan, grid.by_session[metric.name][places])
    unscored = grid.played[places] & ~unknown & np.isnan(values) & ~np.isnan(values[::-1])
    return LinedUp(values, unknown, grid.failed[places], unscored & metric.conditional)


def unread_in_both(grid: Grid, arms: ArmPair, metric: Metric) -> Ints:
    """The turns, or sessions, that both arms played and that the metric's scorer failed on.

    That is seldom chance. A judge's context runs out late in a conversation, and a filter stops
    one kind of case, so these can be all the places in which the candidate is worse.
    """
    if metric.name not in grid.unread:
        return np.array([], np.int64)
    return np.flatnonzero(grid.unread[metric.name][grid.indices(arms)].all(axis=0))


def _ended_otherwise(grid: Grid, places: list[int], reasons: Collection[str]) -> Flags:
    """The sessions of two arms that were excluded, or ended for none of these reasons."""
    others = set(grid.end_reasons).difference(reasons)
    flags: Flags = grid.excluded[places] | ended_with(grid, others)[places]
    return flags


@dataclass(frozen=True)
class UnknownRows:
    """Turns, or sessions, at which one arm has a value and the other has none."""

    index: Ints
    values: Floats
    """(2, rows), with NaN for the arm that has none."""
    case: Ints
    turn: Ints
    unscored: Flags

    @classmethod
    def of(cls, grid: Grid, lined_up: LinedUp, *, per_session: bool) -> "UnknownRows | None":
        """Those at which the missing value is unknown, or was not scored."""
        lacking = lined_up.unknown | lined_up.unscored
        if not lacking.any():
            return None
        index = np.flatnonzero((lacking & ~np.isnan(lined_up.values[::-1])).any(axis=0))
        return cls._at(grid, lined_up, index, per_session=per_session)

    @classmethod
    def uncompared(
        cls, grid: Grid, arms: ArmPair, lined_up: LinedUp, low: float
    ) -> "UnknownRows | None":
        """The turns that the other arm ended before, or was not scored on.

        One that could not be read is at the minimum, `low`, so that hiding it does not help.
        """
        lacks_it = np.isnan(lined_up.values) & ~lined_up.unknown
        lacks_it &= grid.played[grid.indices(arms)][:, grid.turn_session]
        values = lined_up.values
        if lined_up.unknown.any():
            values = np.where(lined_up.unknown & grid.reached(arms), low, values)
        index = np.flatnonzero((lacks_it & ~np.isnan(values[::-1])).any(axis=0))
        rows = cls._at(grid, lined_up._replace(values=values), index, per_session=False)
        return rows if len(index) else None

    @classmethod
    def _at(cls, grid: Grid, lined_up: LinedUp, index: Ints, *, per_session: bool) -> "UnknownRows":
        session = index if per_session else grid.turn_session[index]
        turn = np.zeros_like(index) if per_session else grid.turn_number[index]
        unscored = lined_up.unscored[0, index] | lined_up.unscored[1, index]
        return cls(index, lined_up.values[:, index], grid.session_case[session], turn, unscored)

    def only_cases(self, chosen: Flags) -> "UnknownRows":
        kept = chosen[self.case]
        return UnknownRows(
            self.index[kept],
            self.values[:, kept],
            self.case[kept],
            self.turn[kept],
            self.unscored[kept],
        )

    def excess(self, arm: int, *, others_best: bool) -> Ints:
        """The positions of as many of an arm's rows as it has more than the other, turn by turn.

        Outages hit both arms alike and tell nothing of either. Only an excess can hide something.
        It is taken where the other arm did best, or else worst. A check may pass over half of all
        replies, so of its turns only the excess counts that chance does not give equal arms.
        """
        own = np.isnan(self.values[arm])
        kinds = 2 * self.turn + self.unscored
        by_chance = _BY_CHANCE * np.sqrt(2 * np.bincount(kinds, ~own & self.unscored))
        surplus = np.bincount(kinds, np.where(own, 1, -1)) - by_chance
        rows = np.flatnonzero(own)
        others = self.values[1 - arm, rows]
        rows = rows[np.lexsort((-others if others_best else others, kinds[rows]))]
        kinds = kinds[rows]
        rank_in_kind = np.arange(len(rows)) - np.searchsorted(kinds, kinds)
        chosen: Ints = rows[rank_in_kind < surplus[kinds]]
        return chosen


def account_for(grid: Grid, arms: ArmPair, metric: Metric) -> TurnAccount:
    """Count the baseline's turns, or its sessions, by what became of them."""
    values, unknown, forfeited, _ = line_up(grid, arms, metric)
    baseline, candidate = grid.indices(arms)
    per_session = metric.name not in grid.values
    session = np.arange(values.shape[1]) if per_session else grid.turn_session
    has_value = ~np.isnan(values)
    reached, ended = has_value[0].copy(), np.zeros_like(has_value[0])
    if not per_session:
        reached |= grid.unread[metric.name][baseline]
        ended = grid.turn_number >= grid.length[candidate, session]
    left = reached & (grid.played | grid.excluded)[candidate, session]
    alone = has_value[1] & ~has_value[0] & ~unknown[0]

    def take(flags: Flags) -> int:
        """Count those with this flag among the turns that are not accounted for yet."""
        count = int(np.count_nonzero(left & flags))
        left[flags] = False
        return count

    return TurnAccount(
        reached=int(np.count_nonzero(left)),
        failed=take(forfeited[1] & has_value[0]),
        compared=take(has_value[0] & has_value[1]),
        unknown=take(unknown[0] | unknown[1]),
        gave_up=take(ended & ended_with(grid, GAVE_UP)[candidate, session]),
        finished=take(ended),
        no_score=int(np.count_nonzero(left)),
        unknown_in_baseline=int(np.count_nonzero(unknown[0] & has_value[1])),
        only_in_candidate=int(np.count_nonzero(alone & grid.played[baseline, session])),
    )
