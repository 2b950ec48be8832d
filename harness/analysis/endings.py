"""How long sessions last and why they end, compared between arms."""

from typing import Any

import numpy as np

from harness.analysis.accounting import GAVE_UP, ArmPair, ended_with
from harness.analysis.context import AnalysisContext
from harness.analysis.grid import Grid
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


def own_failures(grid: Grid, arms: ArmPair) -> Paired:
    return pair_sessions(grid, *arms, _SHARE, grid.failed)


def users_who_gave_up(grid: Grid, arms: ArmPair) -> Paired:
    return pair_sessions(grid, *arms, _SHARE, ended_with(grid, GAVE_UP))


def empty_replies(grid: Grid, arms: ArmPair) -> Paired:
    return pair_sessions(grid, *arms, _SHARE, grid.said_nothing)


def p_of_bad_ending(paired: Paired) -> float:
    """One-sided where the candidate has more of them, since that is what must not be missed."""
    return paired.p_value() / 2 if paired.estimate.mean > 0 else paired.p_value()


def ending_against(grid: Grid, arms: ArmPair) -> dict[str, str]:
    """By arm, a way of ending badly that it is shown to have more often than the other."""
    found = {}
    if grid.failed.any() or grid.said_nothing.any() or not GAVE_UP.isdisjoint(grid.end_reasons):
        endings = {
            "its replies are empty more often": empty_replies(grid, arms),
            "its users give up more often": users_who_gave_up(grid, arms),
            "fails by its own fault more often": own_failures(grid, arms),
        }
        for words, paired in endings.items():
            if paired and is_significant(p_of_bad_ending(paired)):
                found[arms[1] if paired.estimate.mean > 0 else arms[0]] = words
    return found


def session_contrasts(context: AnalysisContext) -> list[SessionContrast]:
    grid = context.grid
    pairs = [arms for arms in context.compared.pairs if own_failures(grid, arms)]
    failures = _bad_endings(context, [own_failures(grid, arms) for arms in pairs])
    given_up = _bad_endings(context, [users_who_gave_up(grid, arms) for arms in pairs])
    contrasts = []
    for arms, failed, gave_up in zip(pairs, failures, given_up, strict=True):
        turns = pair_sessions(grid, *arms, _TURNS, grid.length)
        reasons = {
            name: pair_sessions(grid, *arms, _SHARE, grid.end_reason == code)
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
                    name: _shares(each, context.tested(each, p), _NEUTRAL)
                    for (name, each), p in zip(seen.items(), p_values, strict=True)
                },
            )
        )
    return contrasts


def _bad_endings(context: AnalysisContext, family: list[Paired]) -> list[ShareContrast]:
    adjusted = holm([p_of_bad_ending(each) for each in family])
    return [
        _shares(each, context.tested(each, p), _MORE_IS_WORSE)
        for each, p in zip(family, adjusted, strict=True)
    ]


def _shares(paired: Paired, tested: dict[str, Any], verdicts: dict[str, str]) -> ShareContrast:
    old, new = paired.shares
    verdict = verdicts.get(tested["verdict"], "cannot_tell")
    return ShareContrast(**tested | {"verdict": verdict}, baseline_share=old, candidate_share=new)
