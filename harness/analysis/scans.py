"""The scan over turns: at which ones the arms differ, and where a loss starts."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from harness.analysis.context import FEWEST_UNITS, AnalysisContext
from harness.analysis.pairs import Paired
from harness.analysis.result import LOSSES, TurnDelta, Verdict
from harness.stats.distributions import ALPHA
from harness.stats.estimates import mean_of
from harness.stats.multiple_testing import MaxT
from harness.stats.sequential import widened


def scan_turns(turns: Mapping[int, Paired], families: int = 1, null: float = 0) -> dict[int, float]:
    """The p of each turn with enough units, corrected over turns and over so many such scans.

    When users leave after bad turns, the sessions that remain flatter the less even arm. So a
    turn's delta has to stand without the head start of the pairs that reached it, too.
    """
    looks = {turn: each for turn, each in turns.items() if each.estimate.n >= FEWEST_UNITS}
    max_t = MaxT(len(looks), (each.all_unit_deltas for each in looks.values()))
    p_values = {}
    for turn, head_start in _head_starts(turns):
        if each := looks.get(turn):
            # A head start can explain a delta away, and never add to it.
            least, most = sorted((0, each.estimate.mean - null))
            explained = min(max(head_start, least), most)
            p_values[turn] = min(max_t.adjust(each.p_value(null + explained)) * families, 1)
    return p_values


def _head_starts(turns: Mapping[int, Paired]) -> Iterator[tuple[int, float]]:
    """Before each turn, the delta of the pairs that go on to reach it, less that of all pairs."""
    slots = max((len(each.rows.grid.session_case) for each in turns.values()), default=0)
    sums, counts = np.zeros(slots), np.zeros(slots)
    for turn, each in turns.items():
        here = each.rows.sessions.keys
        so_far, seen = sums / np.maximum(counts, 1), counts > 0
        remaining = so_far[here][seen[here]]
        yield turn, float(remaining.mean() - so_far[seen].mean()) if remaining.size else 0
        sums[here] += each.deltas
        counts[here] += 1


def turn_deltas(context: AnalysisContext, baseline: str, paired: Paired) -> list[TurnDelta]:
    turns = paired.by_turn()
    p_values = scan_turns(turns, len(context.compared.pairs))
    deltas = []
    for turn, each in turns.items():
        floor = context.noise_floor(baseline, each, turn)
        tested = context.tested(each, p_values.get(turn), floor)
        deltas.append(TurnDelta(**tested, turn=turn, pairs=len(each), noise_floor=floor))
    return deltas


def start_of_loss(paired: Paired, turns: Sequence[TurnDelta], overall: Verdict) -> int | None:
    """Where a loss starts. It only places one that is shown, so it raises no alarm of its own.

    The first turn that is shown to be worse is no answer by itself: in a small suite it is any
    turn of an even loss, and a loss that is plain over many turns may be shown at none.
    """
    shown = [each.turn for each in turns if each.verdict in LOSSES]
    if overall not in LOSSES or shown[:1] == [turns[0].turn]:
        return min(shown, default=None)
    start = min([_best_step(turns), *shown])
    below_zero = {each.turn for each in turns if each.ci95 and each.ci95[1] < 0}
    while start not in shown and start - 1 in below_zero:  # a growing loss starts before its step
        start -= 1
    if start == turns[0].turn:
        return start if start in below_zero else None
    return start if _p_of_step(paired, start) * (len(turns) - 1) < ALPHA else None


def _best_step(turns: Sequence[TurnDelta]) -> int:
    """By least squares, the turn before which nothing is lost, and from which the loss is even."""
    backwards = turns[::-1]
    sums = np.cumsum([each.delta * each.n for each in backwards])
    counts = np.cumsum([each.n for each in backwards])
    return backwards[int(np.argmin(sums / np.sqrt(counts)))].turn


def _p_of_step(paired: Paired, start: int) -> float:
    """One-sided, for the same units losing more from this turn on than before it."""
    late = paired.rows.turns >= start
    steps = paired.take(late).all_unit_deltas - paired.take(~late).all_unit_deltas
    steps = steps[~np.isnan(steps)]
    if len(steps) < FEWEST_UNITS or steps.mean() >= 0:
        return 1
    return widened(mean_of(steps), paired.widening).p_value() / 2
