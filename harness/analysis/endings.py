"""How long sessions last and why they end, compared between arms."""

from typing import Any

import numpy as np

from harness.analysis.context import AnalysisContext
from harness.analysis.grid import Grid
from harness.analysis.pairs import Paired, pair_sessions
from harness.analysis.result import SessionContrast, Share, ShareContrast, Tested
from harness.core.instrument import Metric
from harness.stats.multiple_testing import holm

# Like engagement, these are only higher or lower.
_TURNS = Metric(name="", kind="engagement", low=0, high=1, scorer="checks")
_SHARE = Metric(name="", kind="rate", low=0, high=1, scorer="checks")
_NEUTRAL = {"better": "higher", "worse": "lower"}
_MORE_IS_WORSE = {"better": "worse", "worse": "better"}


def own_failures(grid: Grid, baseline: str, candidate: str) -> Paired:
    return pair_sessions(grid, baseline, candidate, _SHARE, grid.failed)


def session_contrasts(context: AnalysisContext) -> list[SessionContrast]:
    grid = context.grid
    failures = [own_failures(grid, *arms) for arms in context.compared.pairs]
    failures = [paired for paired in failures if paired]
    families = len(failures)
    adjusted = holm([paired.p_value() for paired in failures])
    contrasts = []
    for failed, p_failed in zip(failures, adjusted, strict=True):
        turns = pair_sessions(grid, *failed.arms, _TURNS, grid.length)
        reasons = {
            name: pair_sessions(grid, *failed.arms, _SHARE, grid.end_reason == code)
            for code, name in enumerate(grid.end_reasons)
        }
        seen = {name: r for name, r in reasons.items() if np.any(r.baseline + r.candidate)}
        p_values = holm([each.p_value() * families for each in seen.values()])
        contrasts.append(
            SessionContrast(
                baseline=failed.arms[0],
                candidate=failed.arms[1],
                turns=Tested(**context.tested(turns, min(turns.p_value() * families, 1))),
                own_failures=_shares(failed, context.tested(failed, p_failed), _MORE_IS_WORSE),
                end_reasons={
                    name: _shares(each, context.tested(each, p), _NEUTRAL)
                    for (name, each), p in zip(seen.items(), p_values, strict=True)
                },
            )
        )
    return contrasts


def _shares(paired: Paired, tested: dict[str, Any], verdicts: dict[str, str]) -> ShareContrast:
    return ShareContrast(
        **tested | {"verdict": verdicts.get(tested["verdict"], "cannot_tell")},
        baseline_share=Share.of(int(paired.baseline.sum()), len(paired)),
        candidate_share=Share.of(int(paired.candidate.sum()), len(paired)),
    )
