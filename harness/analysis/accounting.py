"""What becomes of a turn that one arm reached and the other did not. Every comparison asks here.

| Why an arm lacks the turn                         | In the comparison                     |
|---------------------------------------------------|---------------------------------------|
| It finished                                       | Not counted                           |
| Its user gave up                                  | Not counted; the gate compares counts |
| It failed by its own fault                        | The scale's minimum                   |
| Unknown: any other end, or a turn that is unread  | Left out, and then tried at its worst |

In a stall, which only stored runs hold, the harness gave up on behalf of the user. So the gate
counts it with those who gave up. The user had not left, though, so the later turns are unknown.
"""

from collections.abc import Collection
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from harness.analysis.grid import Grid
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


class LinedUp(NamedTuple):
    """Two arms on one metric, as arrays of (2, turns), or (2, sessions) for completion."""

    values: Floats
    """NaN where an arm has none."""
    unknown: Flags
    forfeited: Flags
    """Where the value is the scale's minimum, because the arm had failed."""


def ended_with(grid: Grid, reasons: Collection[str]) -> Flags:
    """By arm and session, whether it was played and ended for one of these reasons."""
    by_code = np.array([*(name in reasons for name in grid.end_reasons), False])
    flags: Flags = by_code[grid.end_reason]
    return flags


def line_up(grid: Grid, arms: ArmPair, metric: Metric) -> LinedUp:
    places = [grid.arms.index(arm) for arm in arms]
    failed = grid.failed[places]
    if metric.name not in grid.values:  # completion
        unknown = _ended_otherwise(grid, places, _COMPLETION_KNOWN)
        return LinedUp(np.where(unknown, np.nan, grid.completed[places]), unknown, failed)

    values = grid.values[metric.name][places]
    unknown = grid.unread[metric.name][places]
    cut_short = _ended_otherwise(grid, places, _NO_TURN_UNKNOWN)
    if not (failed.any() or cut_short.any()):
        return LinedUp(values, unknown, np.zeros_like(unknown))
    past_the_end = grid.turn_number - grid.length[places][:, grid.turn_session]
    after_failing = failed[:, grid.turn_session] & (past_the_end >= 0)
    counted = (~np.isnan(values) | unknown).any(axis=0)
    if metric.kind != "rate":  # a rate has values only where a rule is in force
        counted |= (after_failing & (past_the_end == 0)).any(axis=0)
    forfeited = after_failing & counted
    values[forfeited] = metric.low
    unknown |= cut_short[:, grid.turn_session] & (past_the_end >= 0)
    return LinedUp(values, unknown, forfeited)


def _ended_otherwise(grid: Grid, places: list[int], reasons: Collection[str]) -> Flags:
    """The sessions of two arms that were excluded, or ended for none of these reasons."""
    by_code = np.array([*(name not in reasons for name in grid.end_reasons), False])
    flags: Flags = grid.excluded[places] | by_code[grid.end_reason[places]]
    return flags


@dataclass(frozen=True)
class UnknownRows:
    """The turns, or sessions, at which one arm has a value and the other's is unknown."""

    index: Ints
    values: Floats
    """(2, rows), with NaN for the arm that is unknown."""
    case: Ints
    turn: Ints

    @classmethod
    def of(cls, grid: Grid, lined_up: LinedUp, *, per_session: bool) -> "UnknownRows | None":
        if not lined_up.unknown.any():
            return None
        index = np.flatnonzero((lined_up.unknown & ~np.isnan(lined_up.values[::-1])).any(axis=0))
        session = index if per_session else grid.turn_session[index]
        turn = np.zeros_like(index) if per_session else grid.turn_number[index]
        return cls(index, lined_up.values[:, index], grid.session_case[session], turn)

    def only_cases(self, chosen: Flags) -> "UnknownRows":
        kept = chosen[self.case]
        return UnknownRows(self.index[kept], self.values[:, kept], self.case[kept], self.turn[kept])

    def excess(self, arm: int, *, others_best: bool) -> Ints:
        """The positions of as many of an arm's rows as it has more than the other, turn by turn.

        Outages hit both arms alike and tell nothing of either. Only an excess can hide something.
        It is taken where the other arm did best, or else worst.
        """
        own = np.isnan(self.values[arm])
        surplus = np.bincount(self.turn, np.where(own, 1, -1))
        rows = np.flatnonzero(own)
        others = self.values[1 - arm, rows]
        rows = rows[np.lexsort((-others if others_best else others, self.turn[rows]))]
        turns = self.turn[rows]
        rank_in_turn = np.arange(len(rows)) - np.searchsorted(turns, turns)
        chosen: Ints = rows[rank_in_turn < surplus[turns]]
        return chosen


def account_for(grid: Grid, arms: ArmPair, metric: Metric) -> TurnAccount:
    """Count the baseline's turns, or its sessions for completion, by what became of them."""
    values, unknown, forfeited = line_up(grid, arms, metric)
    baseline, candidate = map(grid.arms.index, arms)
    per_session = metric.name not in grid.values
    session = np.arange(values.shape[1]) if per_session else grid.turn_session
    has_value = ~np.isnan(values)
    reached, ended = has_value[0].copy(), np.zeros_like(has_value[0])
    if not per_session:
        reached |= grid.unread[metric.name][baseline]
        ended = grid.turn_number >= grid.length[candidate, session]
    left = reached & (grid.played | grid.excluded)[candidate, session]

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
    )
