"""What people's labels add to a report: the judge's agreement, and the deltas that they correct."""

from collections.abc import Iterator, Sequence

import numpy as np

from harness.analysis.grid import Grid
from harness.analysis.human_labels import HumanLabels
from harness.analysis.pairs import ArmPair, Paired, pair
from harness.analysis.result import Contrast, CorrectedDelta, InstrumentReport, Verdict
from harness.analysis.verdicts import delta_fields
from harness.stats.correction import prediction_powered
from harness.stats.distributions import ALPHA, Floats
from harness.stats.sequential import widened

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
    contrasts: Sequence[Contrast], grid: Grid, human: HumanLabels, *, final: bool
) -> Iterator[Contrast]:
    people = {metric: grid.by_cell(labels, "label") for metric, labels in human.labels.items()}
    for each in contrasts:
        if each.against_baseline and each.metric in people:
            arms = each.baseline, each.candidate
            paired = pair(grid, *arms, each.metric, final=final)
            corrected = corrected_delta(arms, paired, people[each.metric])
            each = each.model_copy(update={"corrected": corrected})
        yield each


def corrected_delta(arms: ArmPair, paired: Paired, labels: Floats) -> CorrectedDelta | None:
    """`labels` has people's value for each arm and cell of the grid, or NaN.

    The differences are corrected, not each arm's scores by one shared rule, so it holds for a
    judge that favours an arm.
    """
    grid = paired.rows.grid
    cells = np.ix_(np.array([grid.arms.index(arm) for arm in arms]), paired.rows.index)
    given = labels[cells]
    # A turn that an arm forfeited has no reply, and is the scale's minimum for people too.
    people = np.where(np.isnan(grid.reply_chars[cells]), paired.metric.low, given)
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
    estimate = widened(estimate, paired.widening)
    candidates = len(grid.arms) - 1
    verdict: Verdict = "cannot_tell"
    if estimate.p_value() * candidates < ALPHA:
        verdict = "better" if estimate.mean > 0 else "worse"
    return CorrectedDelta(**delta_fields(estimate), verdict=verdict, judge_weight=weight)
