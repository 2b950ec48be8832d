"""What people's labels add to a report: the judge's agreement, and corrected deltas and means."""

from collections.abc import Iterator, Sequence

import numpy as np
import polars as pl

from harness.analysis.context import delta_fields
from harness.analysis.grid import Grid
from harness.analysis.human_labels import HumanLabels
from harness.analysis.pairs import Paired, pair
from harness.analysis.result import (
    Contrast,
    CorrectedDelta,
    InstrumentReport,
    Outcome,
    Verdict,
)
from harness.analysis.scales import Scale
from harness.analysis.weighting import doubt_overall
from harness.core.config.policy import AnalysisSpec
from harness.stats.distributions import Floats, exceeds, is_significant
from harness.stats.estimates import Estimate, prediction_powered

FEWEST_LABELLED = 10
"""Units. Fewer give no corrected delta, since a few whole labels often agree by chance."""


def with_agreement(instrument: InstrumentReport, human: HumanLabels) -> InstrumentReport:
    measured = [each for each in human.agreement.values() if each.kappa is not None]
    lowest = min(measured, key=lambda each: each.kappa or 0, default=None)
    update = {
        "human_calibration_kappa": lowest.kappa if lowest else None,
        "calibration_n": lowest.n if lowest else None,
        "agreement": dict(human.agreement),
    }
    return instrument.model_copy(update=update)


def with_corrections(
    contrasts: Sequence[Contrast], grid: Grid, human: HumanLabels, policy: AnalysisSpec
) -> Iterator[Contrast]:
    people = {metric: grid.turn_values(labels, "label") for metric, labels in human.labels.items()}
    for each in contrasts:
        if each.against_baseline and each.metric in people:
            final = policy.turns == "final"
            paired = pair(grid, each.baseline, each.candidate, each.metric, final=final)
            corrected = corrected_delta(paired, people[each.metric])
            each = each.model_copy(update={"corrected": corrected})
        yield each


def corrected_delta(paired: Paired, labels: Floats) -> CorrectedDelta | None:
    """The delta that people would give, from their `labels` by arm and turn (NaN for none).

    The differences are corrected, not each arm's scores by one shared rule, so it holds for a
    judge that favours an arm.
    """
    grid = paired.rows.grid
    # What an arm forfeited has no reply, and is the scale's minimum for people too.
    if paired.rows.per_session:
        given, forfeited = paired.select(grid.at_last_turns(labels, np.nan)), grid.failed
    else:
        given, forfeited = paired.select(labels), np.isnan(grid.reply_chars)
    people = np.where(paired.select(forfeited), paired.metric.low, given)
    seen = np.flatnonzero(~np.isnan(people).any(axis=0) & ~np.isnan(given).all(axis=0))
    part = paired.take(seen)
    if len(part.rows.units.keys) < FEWEST_LABELLED:
        return None
    estimate, weight = prediction_powered(
        paired.unit_deltas,
        np.searchsorted(paired.rows.units.keys, part.rows.units.keys),
        part.rows.unit_means((people[1] - people[0])[seen]),
        part.unit_deltas,
    )
    estimate = paired.corrected_alike(estimate)
    candidates = len(grid.arms) - 1
    verdict: Verdict = "cannot_tell"
    # People cannot label a turn that is unknown, so those count as they do for the judge.
    worst = paired.against_a_gain if estimate.mean > 0 else paired.against_a_loss
    explained = paired.estimate.mean - worst.estimate.mean
    explained = explained if explained * estimate.mean > 0 else 0
    p = estimate.p_value(explained) * candidates
    if abs(explained) < abs(estimate.mean) and is_significant(p):
        verdict = "better" if estimate.mean > 0 else "worse"
    if doubt_overall(paired, 0, estimate):
        verdict = "cannot_tell"
    return CorrectedDelta(**delta_fields(estimate), verdict=verdict, judge_weight=weight)


def corrected_mean(grid: Grid, arm: str, metric: str, labels: pl.DataFrame) -> Estimate | None:
    """The mean that people would give one arm, by the same method."""
    rows, scores = grid.rows(arm, metric)
    given = grid.turn_values(labels, "label")
    if rows.per_session:
        given = grid.at_last_turns(given, np.nan)
    people = given[grid.arms.index(arm), rows.index]
    seen = np.flatnonzero(~np.isnan(people))
    part = rows.take(seen)
    if not len(part) or len(part.units.keys) < FEWEST_LABELLED:
        return None
    estimate, _ = prediction_powered(
        rows.unit_means(scores),
        np.searchsorted(rows.units.keys, part.units.keys),
        part.unit_means(people[seen]),
        part.unit_means(scores[seen]),
    )
    return estimate


def contradiction(contrast: Contrast, bound: float, scale: Scale) -> tuple[Outcome, str] | None:
    """What becomes of a check that the delta is above `bound`, if people's labels contradict it."""
    people = contrast.corrected
    if not (people and people.ci95):
        return None
    outcome = outcome_by_labels(contrast.delta, people.delta, people.ci95[1], bound)
    words = f"people's labels make it {scale.delta_in_words(people.delta, people.ci95)}"
    return (outcome, words) if outcome else None


def outcome_by_labels(
    by_judge: float, by_people: float, highest: float, bound: float
) -> Outcome | None:
    """That of a check that a value is above `bound`, or None if the labels do not contradict it.

    They do where their value is not above the bound, and their interval, which ends at `highest`,
    leaves out the judge's.
    """
    if exceeds(by_people, bound) or not exceeds(by_judge, highest):
        return None
    return "fail" if exceeds(bound, highest) else "cannot_tell"
