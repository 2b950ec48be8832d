"""Whether a gain, or a guardrail that holds, rests on what the delta gives little or no weight.

The delta leaves out the turns that one arm alone has, though a worse candidate is often the one
that causes them. It also counts a group of a hundred cases as one. Neither can show a loss: scores
may fall with depth in any arm, and one group is one observation. Both can leave a result open.
These tests are not widened for early stopping, which would make an early look the easier to pass.
"""

import numpy as np

from harness.analysis.accounting import UnknownRows
from harness.analysis.grid import Grid, Rows
from harness.analysis.pairs import Paired
from harness.analysis.scales import Scale
from harness.core.wording import plural
from harness.stats.distributions import Flags, Floats, Ints, exceeds, is_significant
from harness.stats.estimates import FEWEST_UNITS, Estimate, mean_of

_GROUPS = "each group counts once, whatever its size"


def doubt_overall(paired: Paired, bound: float, estimate: Estimate | None = None) -> str | None:
    """Why a delta that lies above `bound` may not do so, as a clause.

    `estimate` stands in for the delta, where people's labels have corrected it.
    """
    estimate, scale = estimate or paired.estimate, Scale.of(paired.metric)
    if not exceeds(estimate.mean, bound):
        return None
    if shortfall := _shortfall(paired.every_turn):
        with_them = estimate.mean + shortfall.mean
        shown = is_significant(shortfall.p_value() / 2)
        clear_of_it = is_significant(estimate.p_value(bound - shortfall.mean))
        if not exceeds(with_them, bound) or (shown and not clear_of_it):
            return f"{_its_turns(paired)} could make it {scale.size(with_them, signed=True)}"
    if _has_uneven_groups(paired):
        by_case = estimate.mean + _by_case(paired).mean - paired.by_unit.mean
        if shortfall := _shortfall(paired.every_turn, by_case=True):
            by_case += shortfall.mean
        if not exceeds(by_case, bound):
            return f"{_GROUPS}, and by case it is {scale.size(by_case, signed=True)}"
    return None


def doubt_at_a_turn(every_turn: Paired, bound: float, families: int) -> str | None:
    """A turn that would be below `bound`, allowing for their number and for `families` scans."""
    found: list[tuple[int, Estimate, str]] = []
    if every_turn and every_turn.uncompared:
        why = f"{_its_turns(every_turn)} could make it"
        by_turn = _with_uncompared(every_turn, every_turn.uncompared)
        found += [(turn, each, why) for turn, each in by_turn.items()]
    if _has_uneven_groups(every_turn):
        why = f"{_GROUPS}, and by case it is"
        found += [(turn, _by_case(each), why) for turn, each in every_turn.by_turn().items()]
    found = [each for each in found if each[1].n >= FEWEST_UNITS]
    for turn, estimate, why in found:
        p = estimate.p_value(bound) * len(found) * families
        if estimate.mean < bound and is_significant(p):
            size = Scale.of(every_turn.metric).size(estimate.mean, signed=True)
            return f"{why} {size} at turn {turn}"
    return None


# The turns that one arm alone has.


def _its_turns(paired: Paired) -> str:
    rows = paired.every_turn.uncompared
    count = int(np.isnan(rows.values[0]).sum()) if rows else 0
    return f"the {plural(count, 'turn')} that only {paired.arms[1]} has"


def _surpluses(paired: Paired, rows: UnknownRows, chosen: Flags) -> Floats:
    """By session of the grid, what its `chosen` uncompared turns add to the summed differences.

    Each is set against its own arm's mean on the compared turns. The baseline's only offset the
    candidate's, so that equal arms come out even, and ending early is neither a gain nor a loss.
    """
    grid = paired.rows.grid
    old, new = np.nan_to_num(rows.values[:, chosen] - np.array(paired.means)[:, None])
    surplus = new - old if exceeds(0, old.sum()) else new
    sessions = grid.turn_session[rows.index[chosen]]
    return np.bincount(sessions, surplus, len(grid.session_case)).astype(float)


def _shortfall(paired: Paired, *, by_case: bool = False) -> Estimate | None:
    """By how much the uncompared turns would lower the delta. None if they would not."""
    if not (paired and paired.uncompared):
        return None
    own = np.isnan(paired.uncompared.values[0])
    sums = _surpluses(paired, paired.uncompared, np.ones_like(own))
    grid = paired.rows.grid
    index = np.concatenate([paired.rows.index, paired.uncompared.index[own]])
    turns = np.bincount(grid.turn_session[index], minlength=len(sums))
    shortfall = _per_turn(grid, sums, turns, by_case=by_case)
    return shortfall if exceeds(0, shortfall.mean) else None


def _per_turn(grid: Grid, sums: Floats, turns: Ints, *, by_case: bool = False) -> Estimate:
    """The mean over units, or cases, of the sessions' `sums`, spread over their `turns`."""
    sessions = np.flatnonzero((turns > 0) | (sums != 0))
    rows = Rows(grid, sessions, per_session=True)
    means = rows.case_means if by_case else rows.unit_means
    return mean_of(means(sums[sessions]) / means(turns[sessions].astype(float)).mean())


def _with_uncompared(paired: Paired, uncompared: UnknownRows) -> dict[int, Estimate]:
    """The plain delta with the uncompared turns counted in, at each turn where they lower it."""
    grid = paired.rows.grid
    own = np.isnan(uncompared.values[0])
    compared_turns, overall = paired.rows.turns, paired.means[1] - paired.means[0]
    estimates = {}
    for turn in np.unique(uncompared.turn[own]).tolist():
        here, pairs = uncompared.turn == turn, compared_turns == turn
        sums = _surpluses(paired, uncompared, here)
        if exceeds(0, sums.sum()):
            counts = np.zeros(len(sums), np.int64)
            counts[grid.turn_session[uncompared.index[here & own]]] = 1
            sums += overall * counts
            in_both = grid.turn_session[paired.rows.index[pairs]]
            sums[in_both], counts[in_both] = paired.deltas[pairs], 1
            estimates[turn] = _per_turn(grid, sums, counts)
    return estimates


# Groups of different sizes.


def rises_by_case(paired: Paired, families: int) -> bool:
    """Whether a rise that the groups' equal weights hide would be shown among single cases."""
    if not _has_uneven_groups(paired):
        return False
    by_case = _by_case(paired)
    hidden = Estimate(by_case.mean - max(paired.by_unit.mean, 0), by_case.se, by_case.n)
    return hidden.mean > 0 and is_significant(hidden.p_value() * families)


def _has_uneven_groups(paired: Paired) -> bool:
    return bool(paired) and bool(np.ptp(paired.rows.units.sizes) > 0)


def _by_case(paired: Paired) -> Estimate:
    return mean_of(paired.rows.case_means(paired.deltas))
