"""The gate's checks on what only the candidate's run has: new or edited cases, and deeper turns.

They can show no loss, since they may be harder for any arm. They leave the gate open where it would
not pass if the baseline did on them as it did on the others.
"""

from collections.abc import Iterator

import numpy as np

from harness.analysis.accounting import ArmPair, sessions_with
from harness.analysis.context import AnalysisContext
from harness.analysis.mishaps import MISHAPS
from harness.analysis.own_means import metric_of, session_means
from harness.analysis.result import GateCheck
from harness.analysis.scales import Scale
from harness.analysis.slices import suite_and_slices
from harness.analysis.weighting import doubt_at_a_turn, doubt_overall
from harness.core.config.policy import GateSpec
from harness.core.wording import count_of, plural
from harness.stats.distributions import Flags, exceeds
from harness.stats.rates import excess_beyond_chance


def check_left_out(context: AnalysisContext, spec: GateSpec) -> Iterator[GateCheck]:
    yield from _check_new_cases(context, spec)
    if (left_out := context.compared.left_out) and left_out.turns_after is not None:
        yield from _check_later_turns(context, spec, left_out.turns_after)


def _check_later_turns(context: AnalysisContext, spec: GateSpec, last: int) -> Iterator[GateCheck]:
    whole = context.with_left_out
    shared = np.isin(whole.grid.case_ids, context.grid.case_ids)
    for arms in whole.compared.pairs:
        place = whole.grid.arms.index(arms[1])
        turns = whole.grid.length[place] + whole.grid.failed[place]
        if not np.any(turns > last + 1):
            continue
        # Each further turn is one more chance for any arm to end badly.
        chances = turns.sum() / np.minimum(turns, last + 1).sum()
        for where, cases in suite_and_slices(whole).items():
            doubts = [*_bad_endings(whole, arms, cases & shared, cases & shared, chances)]
            for name, margin in spec.margins.items():
                paired = whole.pair(arms, name).only_cases(cases & shared)
                if paired and (
                    doubt := doubt_overall(paired, -margin)
                    or doubt_at_a_turn(paired, -margin, len(spec.margins))
                ):
                    doubts.append(f"on {name} {doubt}")
            if doubts:
                reason = (
                    f"{arms[0]} lacks the turns after turn {last}{where}, and {doubts[0]}. "
                    "Play the baseline as deep as the candidate."
                )
                yield _left_open("later turns", arms, where, reason)


def _check_new_cases(context: AnalysisContext, spec: GateSpec) -> Iterator[GateCheck]:
    whole = context.with_left_out
    is_new = ~np.isin(whole.grid.case_ids, context.grid.case_ids)
    if not is_new.any():
        return
    for arms in whole.compared.pairs:
        for where, cases in suite_and_slices(whole).items():
            if not (new := cases & is_new).any():
                continue
            doubts = [*_bad_endings(whole, arms, new, cases & ~is_new)]
            for name, margin in spec.margins.items():
                doubts += _beyond_margin(whole, arms, name, margin, new, cases)
            if doubts:
                which = plural(int(new.sum()), "new or changed case")
                reason = (
                    f"{arms[0]} lacks {which}{where}, and {doubts[0]}. "
                    "Play the baseline on today's suite, and pin that run."
                )
                yield _left_open("new or changed cases", arms, where, reason)


def _left_open(left_out: str, arms: ArmPair, where: str, reason: str) -> GateCheck:
    """Make the check that cannot tell whether what was left out hides a loss."""
    return GateCheck(
        name=f"{left_out} hide no loss{where}",
        kind="slice" if where else "guardrail",
        baseline=arms[0],
        candidate=arms[1],
        outcome="cannot_tell",
        reason=reason,
    )


def _beyond_margin(
    whole: AnalysisContext, arms: ArmPair, name: str, margin: float, new: Flags, cases: Flags
) -> Iterator[str]:
    grid, metric = whole.grid, metric_of(whole, name, arms[1])
    means, turns = session_means(whole, name, arms[1], metric.low, with_dodged=True)
    own = means[(turns > 0) & new[grid.session_case]]
    if not len(own):
        return
    every_turn = whole.pair(arms, name).only_cases(cases)
    if not every_turn:
        yield f"no other is there to test {name} on"
        return
    paired = whole.turns_to_compare(every_turn)
    share = len(own) / (len(own) + len(paired.rows.sessions.keys))
    delta = (1 - share) * paired.estimate.mean + share * (own.mean() - paired.means[0])
    if exceeds(-margin, delta):
        scale = Scale.of(metric)
        is_filled = turns.sum() > session_means(whole, name, arms[1], metric.low).turns.sum()
        unscored = " with its excess of unscored turns at the lowest score" if is_filled else ""
        yield (
            f"there {name} of {arms[1]} is {scale.value(own.mean())}{unscored}, "
            f"which could make the delta {scale.size(delta, signed=True)}"
        )


def _bad_endings(
    whole: AnalysisContext, arms: ArmPair, new: Flags, old: Flags, chances: float = 1
) -> Iterator[str]:
    """Those that are more common than the baseline's by more than chance, and too many to pass."""
    grid = whole.grid
    baseline, candidate = grid.indices(arms)
    before = grid.played[baseline] & old[grid.session_case]
    now = grid.played[candidate] & new[grid.session_case]
    sessions = int(now.sum())
    for mishap, words in MISHAPS.items():
        flags = sessions_with(grid, mishap)
        usual = min(chances * flags[baseline, before].sum() / max(before.sum(), 1), 1)
        count = int(flags[candidate, now].sum())
        excess = excess_beyond_chance(count, sessions, usual)
        if excess > whole.mishaps_allowed((now | before).sum()):
            it_happens = words.of_an_arm.format(arm=arms[1])
            yield f"there {it_happens} in {count_of(count, sessions)} sessions"
