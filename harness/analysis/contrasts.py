"""Every pair of arms on every metric, with its verdict and what the suite can resolve.

The pairs of arms on one metric are one family of tests, so all their p-values are corrected
together, by Holm's method, before any gets a verdict. A contrast with the baseline also says in
which turns, slices and cases the difference lies.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from harness.analysis.accounting import account_for
from harness.analysis.constraints import constraint_deltas
from harness.analysis.context import AnalysisContext, delta_fields
from harness.analysis.endings import ending_against
from harness.analysis.grid import Grid
from harness.analysis.pairs import ArmPair, Paired, pair
from harness.analysis.result import GAINS, Contrast, Delta, Discordance, LengthAdjusted, Resolution
from harness.analysis.scans import start_of_loss, turn_deltas
from harness.analysis.slices import (
    Slices,
    declared_slices,
    largest_slices,
    moved_cases,
    slice_deltas,
)
from harness.core.frozen import Interval
from harness.core.instrument import Metric
from harness.stats.bootstrap import bootstrap_intervals
from harness.stats.distributions import ALPHA, exceeds, is_significant
from harness.stats.estimates import intercept
from harness.stats.multiple_testing import holm

_LEAST_OVERLAP = 0.1


def all_contrasts(context: AnalysisContext) -> list[Contrast]:
    """The contrasts, ordered by pair of arms. Arms with nothing in common have none."""
    pairs = context.compared.pairs + context.compared.other_pairs
    if not pairs:
        return []
    objections = {arms: ending_against(context.grid, arms) for arms in pairs}
    declared = declared_slices(context)
    largest = largest_slices(context.grid)
    contrasts = []
    for metric in context.grid.metrics:
        drafts = list(_drafts(context, metric, pairs))
        adjusted = holm([1 if draft.p_value is None else draft.p_value for draft in drafts])
        for draft, p in zip(drafts, adjusted, strict=True):
            contrast = _with_verdict(context, draft, p, objections[draft.baseline, draft.candidate])
            if contrast.against_baseline:
                contrast = _with_details(context, contrast, declared, largest)
            contrasts.append(contrast)
    order = {arms: place for place, arms in enumerate(pairs)}
    return sorted(contrasts, key=lambda each: order[each.baseline, each.candidate])


def _drafts(context: AnalysisContext, metric: Metric, pairs: list[ArmPair]) -> Iterator[Contrast]:
    """One metric's contrasts, still without the verdicts, which depend on all of them."""
    final = context.policy.turns == "final"
    stability = {}
    if metric.kind == "engagement":
        stability = stability_intervals(context.grid, pairs, metric.name, final=final)
    for arms in pairs:
        paired = pair(context.grid, *arms, metric.name, final=final)
        if not paired:
            continue
        floor = context.noise_floor(paired)
        baseline_mean, candidate_mean = paired.means
        if metric.scope == "session":
            baseline_mean, candidate_mean = map(metric.clipped, paired.means)
        worst = paired.least_favourable()
        if bounds := stability.get(arms):
            correction = paired.estimate.mean - paired.by_unit.mean
            bounds = bounds[0] + correction, bounds[1] + correction
        yield Contrast(
            **context.tested(paired, None),
            **(_session_fields(paired) if paired.rows.per_session else _turn_fields(paired)),
            baseline=arms[0],
            candidate=arms[1],
            metric=metric.name,
            reason="",
            p_value=paired.p_value() if paired.estimate.n > 1 else None,
            baseline_mean=baseline_mean,
            candidate_mean=candidate_mean,
            cases=len(paired.rows.cases.keys),
            pairs=len(paired.rows.sessions.keys),
            noise_floor=floor,
            min_effect=context.min_effect(metric),
            resolution=_resolution(context, paired, floor or 0, ALPHA / len(pairs)),
            stability95=bounds,
            worst_case=None if worst is paired else Delta(**delta_fields(worst.estimate)),
            against_baseline=arms in context.compared.pairs,
        )


def _with_details(
    context: AnalysisContext, contrast: Contrast, declared: Slices, largest: Slices
) -> Contrast:
    """The contrast, with the turns, slices and cases in which the difference lies."""
    every_turn = pair(context.grid, contrast.baseline, contrast.candidate, contrast.metric)
    paired = context.turns_to_compare(every_turn)
    per_turn = turn_deltas(context, every_turn)
    if len(per_turn) == 1:  # the same deltas, which must not get a second verdict
        decided = {"p_adjusted": contrast.p_adjusted, "verdict": contrast.verdict}
        per_turn = [per_turn[0].model_copy(update=decided)]
    details = {
        "account": account_for(context.grid, paired.arms, paired.metric),
        "per_turn": per_turn,
        "regression_starts": start_of_loss(every_turn, per_turn, contrast.verdict),
        "slices": slice_deltas(context, paired, declared, largest),
        "constraints": constraint_deltas(context, paired.arms, contrast.metric),
        "moved": moved_cases(paired),
    }
    return contrast.model_copy(update=details)


def _turn_fields(paired: Paired) -> dict[str, Any]:
    """The fields of a contrast on a metric that has a value for each turn."""
    rows = paired.rows
    lengths = paired.select(rows.grid.reply_chars)  # NaN where an arm forfeited the turn
    forfeits = {arm: int(np.isnan(lengths[side]).sum()) for side, arm in enumerate(paired.arms)}
    replied = paired.take(~np.isnan(lengths[0] + lengths[1])) if any(forfeits.values()) else paired
    return {
        "paired_turns": len(rows),
        "pooled": Delta(**delta_fields(paired.pooled)),
        "by_unit": Delta(**delta_fields(paired.by_unit)),
        "failed_turns": {arm: count for arm, count in forfeits.items() if count},
        "length_adjusted": _at_equal_length(paired, replied) if replied else None,
    }


def _at_equal_length(paired: Paired, replied: Paired) -> LengthAdjusted | None:
    """The delta, less what length explains on the rows where both arms `replied`."""
    old, new = replied.select(replied.rows.grid.reply_chars)
    extra_chars = replied.rows.unit_means(new - old)
    if (at_equal_length := intercept(extra_chars, replied.unit_deltas)) is None:
        return None
    overlap = min(np.mean(extra_chars >= 0), np.mean(extra_chars <= 0))
    return LengthAdjusted(
        **delta_fields(paired.corrected_alike(at_equal_length, replied)),
        chars_delta=extra_chars.mean(),
        extrapolated=bool(overlap < _LEAST_OVERLAP),
    )


def _session_fields(paired: Paired) -> dict[str, Any]:
    """The fields of a contrast on a metric that has one value for each session."""
    fields: dict[str, Any] = {"paired_turns": None, "pooled": None, "failed_turns": {}}
    if paired.metric.kind != "rate":
        return fields
    outcomes = (2 * paired.baseline + paired.candidate).astype(int)
    neither, improved, regressed, both = np.bincount(outcomes, minlength=4).tolist()
    discordance = Discordance(
        both=both,
        improved=improved,
        regressed=regressed,
        neither=neither,
        p_value=paired.exact_p,
        test="exact_binomial" if len(paired) == paired.estimate.n else "sign_flip",
    )
    return fields | {"discordance": discordance}


def _resolution(
    context: AnalysisContext, paired: Paired, floor: float, alpha: float
) -> Resolution | None:
    if paired.estimate.n < 2:
        return None
    target = context.effect_that_matters(paired.metric)
    threshold = max(floor, context.min_effect(paired.metric))
    if (units := paired.units_needed(target, floor, alpha)) is None:
        return None
    return Resolution(
        detectable=paired.estimate.detectable(threshold, alpha),
        target=target,
        cases_needed=math.ceil(max(2, units) * len(paired.rows.cases.keys) / paired.estimate.n),
    )


def _surest_delta(contrast: Contrast) -> float:
    """The smaller of the delta and its worst case."""
    return min(contrast.delta, (contrast.worst_case or contrast).delta, key=abs)


def _with_verdict(
    context: AnalysisContext, draft: Contrast, p_adjusted: float, objections: Mapping[str, str]
) -> Contrast:
    """`objections` says, by arm, what in how its sessions end keeps it from being the winner."""
    metric = context.grid.metric(draft.metric)
    verdict = context.verdict(metric, _surest_delta(draft), p_adjusted, draft.noise_floor)
    winner = draft.candidate if verdict in GAINS else draft.baseline
    if verdict == "cannot_tell":
        reason = _why_no_verdict(context, draft, p_adjusted)
    elif winner in objections:
        verdict, reason = "cannot_tell", f"{winner} leads, but {objections[winner]}"
    elif doubt := _doubt_of_the_lead(context, draft, winner):
        verdict, reason = "cannot_tell", f"{winner} leads, but {doubt}"
    else:
        reason = "the interval excludes zero"
        if draft.noise_floor is not None:
            reason += " and the delta exceeds the noise floor"
    p = None if draft.p_value is None else p_adjusted
    return draft.model_copy(update={"verdict": verdict, "reason": reason, "p_adjusted": p})


def _doubt_of_the_lead(context: AnalysisContext, draft: Contrast, winner: str) -> str | None:
    """It is asked of every candidate that leads. A loss against the baseline stands as it is."""
    if winner == draft.baseline and draft.against_baseline:
        return None
    loser = draft.candidate if winner == draft.baseline else draft.baseline
    every_turn = pair(context.grid, loser, winner, draft.metric)
    return context.doubt_of_a_gain(context.turns_to_compare(every_turn))


def _why_no_verdict(context: AnalysisContext, draft: Contrast, p_adjusted: float) -> str:
    if not context.valid:
        return "there is no valid measurement"
    if draft.ci95 is None or draft.p_value is None:
        return "one case or group gives no interval"
    if not (exceeds(draft.ci95[0], 0) or exceeds(0, draft.ci95[1])):
        return "the interval includes zero"
    if draft.discordance and not is_significant(draft.discordance.p_value):
        return "too few pairs differ for the exact test"
    least = max(draft.min_effect, draft.noise_floor or 0)
    matters, unexplained = (
        exceeds(abs(draft.delta), least),
        exceeds(abs(_surest_delta(draft)), least),
    )
    if draft.worst_case and (not is_significant(draft.p_value) or (matters and not unexplained)):
        metric = context.grid.metric(draft.metric)
        unscored = " or unscored" if metric.may_be_unscored and not draft.discordance else ""
        return f"{metric.scope}s that are unknown{unscored} could explain it"
    if not is_significant(p_adjusted):
        return "it does not survive the correction for many arms"
    if not exceeds(abs(draft.delta), draft.min_effect):
        return "the delta is under the smallest effect of interest"
    return "the delta is inside the noise floor"


def stability_intervals(
    grid: Grid, pairs: Sequence[ArmPair], metric: str, *, final: bool = False
) -> dict[ArmPair, Interval]:
    """The case bootstrap's 95% interval of each plain mean over units, from the same draws.

    A pair of arms with fewer than two units in common has none.
    """
    deltas = {arms: pair(grid, *arms, metric, final=final).all_unit_deltas for arms in pairs}
    deltas = {arms: each for arms, each in deltas.items() if np.isfinite(each).sum() > 1}
    if not deltas:
        return {}
    by_unit = np.array(list(deltas.values()))
    bounds = bootstrap_intervals(by_unit)
    extra = np.array([[grid.widening(arms) - 1] for arms in deltas])
    bounds += extra * (bounds - np.nanmean(by_unit, axis=1, keepdims=True))
    return {arms: (low, high) for arms, (low, high) in zip(deltas, bounds.tolist(), strict=True)}
