"""How long sessions last and why they end, compared between arms."""

import numpy as np

from harness.analysis.accounting import GAVE_UP, ArmPair, exposed_to, sessions_with
from harness.analysis.context import AnalysisContext
from harness.analysis.grid import Grid
from harness.analysis.mishaps import MISHAPS, Mishap
from harness.analysis.pairs import Paired, pair_sessions
from harness.analysis.result import SessionContrast, ShareContrast, Tested
from harness.core.instrument import Metric
from harness.stats.distributions import is_significant
from harness.stats.multiple_testing import holm

# Like engagement, these are only higher or lower.
_TURNS = Metric(name="", kind="engagement", low=0, high=1, scorer="checks")
_SHARE = Metric(name="", kind="rate", low=0, high=1, scorer="checks")
_NEUTRAL = {"better": "higher", "worse": "lower"}
_MORE_IS_WORSE = {"better": "worse", "worse": "better"}


def pair_mishaps(grid: Grid, arms: ArmPair, mishap: Mishap) -> Paired:
    """Two arms' sessions, as 1 where this happened and 0 elsewhere.

    Where both arms had an unusable turn, one that had fewer, in number and in share, counts as 0.
    Or one such turn in each of the baseline's sessions would hide any number of the candidate's.
    """
    flags = sessions_with(grid, mishap)
    if mishap in grid.unusable:
        places = grid.indices(arms)
        counts = grid.unusable[mishap][places]
        shares = counts / np.maximum(grid.length[places], 1)
        flags[places] &= ~((counts < counts[::-1]) & (shares < shares[::-1]))
    return pair_sessions(grid, arms, _SHARE, flags, exposed_to(grid, mishap))


def p_of_bad_ending(paired: Paired) -> float:
    """One-sided where the candidate has more of them, since that is what must not be missed."""
    return paired.p_value() / 2 if paired.estimate.mean > 0 else paired.p_value()


def ending_against(grid: Grid, arms: ArmPair) -> dict[str, str]:
    """By arm, a way of ending badly that it is shown to have more often than the other."""
    found = {}
    for mishap, words in reversed(MISHAPS.items()):  # so that the gravest stands
        paired = pair_mishaps(grid, arms, mishap) if sessions_with(grid, mishap).any() else None
        if paired and is_significant(p_of_bad_ending(paired)):
            found[arms[1] if paired.estimate.mean > 0 else arms[0]] = words.objection
    return found


def session_contrasts(context: AnalysisContext) -> list[SessionContrast]:
    grid = context.grid
    pairs = [arms for arms in context.compared.pairs if pair_mishaps(grid, arms, "own_failures")]
    failures, given_up = (
        _compare(context, pairs, "own_failures"),
        _compare(context, pairs, "gave_up"),
    )
    contrasts = []
    for arms, failed, gave_up in zip(pairs, failures, given_up, strict=True):
        turns = pair_sessions(grid, arms, _TURNS, grid.length)
        reasons = {
            name: pair_sessions(grid, arms, _SHARE, grid.end_reason == code)
            for code, name in enumerate(grid.end_reasons)
        }
        seen = {name: r for name, r in reasons.items() if np.any(r.baseline + r.candidate)}
        p_values = holm([each.p_value() * len(pairs) for each in seen.values()])
        contrasts.append(
            SessionContrast(
                baseline=arms[0],
                candidate=arms[1],
                turns=Tested(**context.tested(turns, min(turns.p_value() * len(pairs), 1))),
                own_failures=failed,
                gave_up=None if GAVE_UP.isdisjoint(seen) else gave_up,
                end_reasons={
                    name: _share_contrast(context, each, p, _NEUTRAL)
                    for (name, each), p in zip(seen.items(), p_values, strict=True)
                },
            )
        )
    return contrasts


def _compare(context: AnalysisContext, pairs: list[ArmPair], mishap: Mishap) -> list[ShareContrast]:
    family = [pair_mishaps(context.grid, arms, mishap) for arms in pairs]
    adjusted = holm([p_of_bad_ending(each) for each in family])
    return [
        _share_contrast(context, each, p, _MORE_IS_WORSE)
        for each, p in zip(family, adjusted, strict=True)
    ]


def _share_contrast(
    context: AnalysisContext, paired: Paired, p_adjusted: float, verdicts: dict[str, str]
) -> ShareContrast:
    """`verdicts` says what to call a rise or a fall, which for a score are better and worse."""
    tested = context.tested(paired, p_adjusted)
    tested["verdict"] = verdicts.get(tested["verdict"], "cannot_tell")
    old, new = paired.shares_of(1)
    return ShareContrast(**tested, baseline_share=old, candidate_share=new)
