"""Every pair of arms on every metric, with its verdict and what the suite can resolve."""

import math
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from harness.analysis.context import AnalysisContext, delta_fields
from harness.analysis.endings import own_failures
from harness.analysis.pairs import ArmPair, Paired, pair, stability_intervals
from harness.analysis.result import (
    GAINS,
    Contrast,
    Delta,
    Discordance,
    LengthAdjusted,
    Resolution,
)
from harness.analysis.scans import start_of_loss, turn_deltas
from harness.analysis.slices import declared_slices, largest_slices, moved_cases, slice_deltas
from harness.core.instrument import Metric
from harness.stats.distributions import ALPHA, Flags
from harness.stats.estimates import intercept
from harness.stats.multiple_testing import holm
from harness.stats.sequential import widened


def all_contrasts(context: AnalysisContext) -> list[Contrast]:
    """A metric's pairs of arms are one family. Arms with nothing in common have no contrast."""
    pairs = context.compared.pairs + context.compared.other_pairs
    if not pairs:
        return []
    crashers = {arms: _fails_more_often(context, arms) for arms in pairs}
    declared, largest = declared_slices(context), largest_slices(context.grid)
    contrasts = []
    for metric in context.grid.metrics:
        drafts = list(_drafts(context, metric, pairs))
        adjusted = holm([1 if draft.p_value is None else draft.p_value for draft in drafts])
        for draft, p in zip(drafts, adjusted, strict=True):
            crasher = crashers[draft.baseline, draft.candidate]
            contrast = draft.model_copy(update=_decision(context, metric, draft, p, crasher))
            if contrast.against_baseline:
                contrast = _with_details(context, contrast, declared, largest)
            contrasts.append(contrast)
    order = {arms: place for place, arms in enumerate(pairs)}
    return sorted(contrasts, key=lambda each: order[each.baseline, each.candidate])


def _drafts(context: AnalysisContext, metric: Metric, pairs: list[ArmPair]) -> Iterator[Contrast]:
    """Contrasts that lack their verdict, which needs the whole family."""
    stability = {}
    if metric.kind == "engagement":
        stability = stability_intervals(
            context.grid, pairs, metric.name, final=context.policy.turns == "final"
        )
    for arms in pairs:
        if paired := context.pair(*arms, metric.name):
            yield Contrast(
                **_measures(context, arms, paired, len(pairs)),
                **context.tested(paired, None),
                reason="",
                against_baseline=arms in context.compared.pairs,
                stability95=stability.get(arms),
            )


def _with_details(
    context: AnalysisContext,
    contrast: Contrast,
    declared: Mapping[str, Flags],
    largest: Mapping[str, Flags],
) -> Contrast:
    """In which turns, slices and cases the difference lies."""
    every_turn = pair(context.grid, contrast.baseline, contrast.candidate, contrast.metric)
    paired = context.turns_to_compare(every_turn)
    per_turn = turn_deltas(context, contrast.baseline, every_turn)
    if len(per_turn) == 1:  # the same deltas, which must not get a second verdict
        decided = {"p_adjusted": contrast.p_adjusted, "verdict": contrast.verdict}
        per_turn = [per_turn[0].model_copy(update=decided)]
    details = {
        "per_turn": per_turn,
        "regression_starts": start_of_loss(every_turn, per_turn, contrast.verdict)
        if per_turn
        else None,
        "slices": slice_deltas(context, contrast.baseline, paired, declared, largest),
        "moved": moved_cases(paired),
    }
    return contrast.model_copy(update=details)


def _measures(
    context: AnalysisContext, arms: ArmPair, paired: Paired, family: int
) -> dict[str, Any]:
    rows, metric = paired.rows, paired.metric
    floor = context.noise_floor(arms[0], paired)
    baseline_mean, candidate_mean = paired.means
    fields = {
        "baseline": arms[0],
        "candidate": arms[1],
        "metric": metric.name,
        "p_value": paired.p_value() if paired.estimate.n > 1 else None,
        "baseline_mean": baseline_mean,
        "candidate_mean": candidate_mean,
        "cases": len(rows.cases.keys),
        "pairs": len(rows.sessions.keys),
        "noise_floor": floor,
        "min_effect": context.min_effect(metric),
        "resolution": _resolution(context, paired, floor or 0, ALPHA / family),
    }
    if rows.per_session:
        return fields | {
            "paired_turns": None,
            "pooled": None,
            "failed_turns": {},
            "discordance": _discordance(paired),
        }
    # A turn that an arm forfeited has no length.
    lengths = [context.grid.reply_chars[context.grid.arms.index(arm)][rows.index] for arm in arms]
    forfeits = {arm: int(np.isnan(each).sum()) for arm, each in zip(arms, lengths, strict=True)}
    gaps = lengths[1] - lengths[0]
    longer = rows.unit_means(np.where(np.isnan(gaps), 0, gaps))
    adjusted = intercept(longer, paired.unit_deltas)
    return fields | {
        "paired_turns": len(rows),
        "pooled": Delta(**delta_fields(paired.pooled)),
        "failed_turns": {arm: count for arm, count in forfeits.items() if count},
        "length_adjusted": adjusted
        and LengthAdjusted(
            **delta_fields(widened(adjusted, paired.widening)),
            chars_delta=longer.mean(),
            extrapolated=bool(longer.min() > 0 or longer.max() < 0),
        ),
    }


def _discordance(paired: Paired) -> Discordance:
    outcomes = (2 * paired.baseline + paired.candidate).astype(int)
    neither, improved, regressed, both = np.bincount(outcomes, minlength=4).tolist()
    return Discordance(
        both=both,
        improved=improved,
        regressed=regressed,
        neither=neither,
        p_value=paired.exact_p,
        test="exact_binomial" if len(paired) == paired.estimate.n else "sign_flip",
    )


def _resolution(
    context: AnalysisContext, paired: Paired, floor: float, alpha: float
) -> Resolution | None:
    if paired.estimate.n < 2:
        return None
    target = context.effect_that_matters(paired.metric)
    threshold = max(floor, context.min_effect(paired.metric))
    both = paired.estimate, paired.pooled
    units = max(2, *(each.units_needed(target, floor, alpha) for each in both))
    return Resolution(
        detectable=max(each.detectable(threshold, alpha) for each in both),
        target=target,
        cases_needed=math.ceil(units * len(paired.rows.cases.keys) / paired.estimate.n),
    )


def _fails_more_often(context: AnalysisContext, arms: ArmPair) -> str | None:
    if not context.grid.failed.any():
        return None
    failures = own_failures(context.grid, *arms)
    if not failures or failures.p_value() >= ALPHA:
        return None
    baseline, candidate = arms
    return candidate if failures.estimate.mean > 0 else baseline


def _decision(
    context: AnalysisContext,
    metric: Metric,
    draft: Contrast,
    p_adjusted: float,
    crasher: str | None,
) -> dict[str, Any]:
    verdict = context.verdict(metric, draft.delta, p_adjusted, draft.noise_floor)
    winner = draft.candidate if verdict in GAINS else draft.baseline
    if verdict == "cannot_tell":
        reason = _why_not(context, draft, p_adjusted)
    elif winner == crasher:
        verdict, reason = "cannot_tell", f"{winner} leads, but fails by its own fault more often"
    else:
        reason = "the interval excludes zero"
        if draft.noise_floor is not None:
            reason += " and the delta exceeds the noise floor"
    tested = draft.p_value is not None
    return {"verdict": verdict, "reason": reason, "p_adjusted": p_adjusted if tested else None}


def _why_not(context: AnalysisContext, draft: Contrast, p_adjusted: float) -> str:
    if not context.valid:
        return "there is no valid measurement"
    if draft.ci95 is None or draft.p_value is None:
        return "one unit gives no interval"
    if draft.ci95[0] <= 1e-12 and draft.ci95[1] >= -1e-12:
        return "the interval holds zero"
    if draft.p_value >= ALPHA and draft.discordance:
        return "too few pairs differ for the exact test"
    if draft.p_value >= ALPHA:
        return "the mean over cases and the mean over turns do not agree"
    if p_adjusted >= ALPHA:
        return "it does not survive the correction for many arms"
    if abs(draft.delta) <= draft.min_effect:
        return "the delta is under the smallest effect of interest"
    return "the delta is inside the noise floor"
