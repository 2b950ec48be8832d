"""The scan over turns: at which ones the arms differ, and where a loss starts."""

from collections.abc import Mapping, Sequence

import numpy as np

from harness.analysis.context import AnalysisContext
from harness.analysis.pairs import Paired
from harness.analysis.result import LOSSES, TurnDelta, Verdict
from harness.stats.attrition import FEWEST_PAIRS
from harness.stats.distributions import is_significant
from harness.stats.estimates import FEWEST_UNITS, mean_of
from harness.stats.multiple_testing import MaxT
from harness.stats.sequential import widened


def scan_turns(turns: Mapping[int, Paired], families: int = 1, null: float = 0) -> dict[int, float]:
    """The p of each turn with enough units, corrected over turns and over `families` such scans."""
    testable = {turn: each for turn, each in turns.items() if each.estimate.n >= FEWEST_UNITS}
    max_t = MaxT(len(testable), (each.all_unit_deltas for each in testable.values()))
    return {
        turn: min(max_t.adjust(each.p_value(null)) * families, 1) for turn, each in testable.items()
    }


def turn_deltas(context: AnalysisContext, paired: Paired) -> list[TurnDelta]:
    turns = paired.by_turn()
    p_values = scan_turns(turns, len(context.compared.pairs))
    deltas = []
    for turn, each in turns.items():
        floor = context.noise_floor(each, turn)
        tested = context.tested(each, p_values.get(turn), floor) | {"delta": delta_at_a_turn(each)}
        deltas.append(TurnDelta(**tested, turn=turn, pairs=len(each), noise_floor=floor))
    return deltas


def delta_at_a_turn(turn: Paired) -> float:
    """The figure to report, which for a few pairs is the plain one, as far as the interval allows.

    Their correction is borrowed from an earlier turn. It guards the interval and the verdict
    against false alarms, but as a figure it can lie far from all that was seen.
    """
    bounds = turn.estimate.interval()
    if len(turn) >= FEWEST_PAIRS:
        return turn.estimate.mean
    return float(np.clip(turn.by_unit.mean, *bounds)) if bounds else turn.by_unit.mean


def start_of_loss(paired: Paired, turns: Sequence[TurnDelta], overall: Verdict) -> int | None:
    """Where a loss starts. It only places one that is shown, so it raises no alarm of its own.

    The first turn that is shown to be worse is no answer by itself: in a small suite it is any
    turn of an even loss, and a loss that is plain over many turns may be shown at none.
    """
    shown = [each.turn for each in turns if each.verdict in LOSSES]
    if not turns or overall not in LOSSES or turns[0].turn in shown:
        return min(shown, default=None)
    start = min([_best_step(turns), *shown])
    # The allowance for bias guards against false alarms, and this raises none.
    plain = {turn: each.by_unit.interval() for turn, each in paired.by_turn().items()}
    losing = (each.turn for each in turns if each.delta < 0)
    below_zero = {turn for turn in losing if (bounds := plain[turn]) and bounds[1] < 0}
    while start not in shown and start - 1 in below_zero:  # a growing loss starts before its step
        start -= 1
    if start == turns[0].turn:
        return start if start in below_zero else None
    return start if is_significant(_p_of_step(paired, start) * (len(turns) - 1)) else None


def _best_step(turns: Sequence[TurnDelta]) -> int:
    """By least squares, the turn before which nothing is lost, and from which the loss is even."""
    backwards = turns[::-1]
    sums = np.cumsum([each.delta * each.n for each in backwards])
    counts = np.cumsum([each.n for each in backwards])
    return backwards[int(np.argmin(sums / np.sqrt(counts)))].turn


def _p_of_step(paired: Paired, start: int) -> float:
    """The one-sided p that the same units lose more from this turn on than before it."""
    late = paired.rows.turns >= start
    steps = paired.take(late).all_unit_deltas - paired.take(~late).all_unit_deltas
    steps = steps[~np.isnan(steps)]
    if len(steps) < FEWEST_UNITS or steps.mean() >= 0:
        return 1
    return widened(mean_of(steps), paired.widening).p_value() / 2
