"""What the `judge` commands return: sheets, agreements and bridges."""

from datetime import datetime
from pathlib import Path

from harness.analysis.result import Calibration, CorrectedDelta, Delta, Kappas, Share
from harness.core.frozen import Frozen
from harness.core.instrument import Instrument, Metric, Part


class QuotedTurn(Frozen):
    arm: str
    case_id: str
    repeat: int
    turn: int
    user: str
    reply: str
    reason: str | None
    """The judge's."""


class Disagreement(QuotedTurn):
    score: float
    labels: dict[str, int]
    """By rater."""


class CriterionAgreement(Calibration):
    """The judge's rounded score is set against each label, so a turn counts once for each rater."""

    exact: Share
    rank_correlation: float | None
    """Of the unrounded score and the turn's mean label."""
    scale: list[int]
    confusion: list[list[int]]
    """A row for each label, and a column for each of the judge's scores."""
    raters: dict[str, Kappas]
    """The judge against each."""
    between_raters: Kappas | None
    """Over each two labels of one turn."""
    worst: list[Disagreement]


class Correction(Frozen):
    baseline: str
    candidate: str
    metric: str
    judged: Delta
    corrected: CorrectedDelta


class Agreement(Frozen):
    judge: Part
    rubric: Part
    criteria: list[CriterionAgreement]
    corrections: list[Correction]
    notes: list[str]
    store: Path


class Sheet(Frozen):
    path: Path
    cases: int
    turns: int
    """One to a row."""
    criteria: list[str]
    notes: list[str]


class ArmGap(Delta):
    """An arm's offset less the baseline's."""

    p_adjusted: float


class MovedTurn(QuotedTurn):
    old: float
    new: float


class MetricBridge(Frozen):
    old: Metric
    new: Metric
    old_mean: float
    new_mean: float
    turns: int
    offset: Delta
    rank_correlation: float | None
    per_turn: dict[int, Delta]
    per_arm: dict[str, Delta]
    arm_gaps: dict[str, ArmGap]
    differs_by_arm: bool
    """Then no single offset is valid."""
    moved: list[MovedTurn]


class Bridge(Frozen):
    created_at: datetime
    old_run: str
    new_run: str
    old: Instrument
    new: Instrument
    changed: list[str]
    metrics: list[MetricBridge]
    notes: list[str]
    path: Path | None = None
    """Where the store keeps it."""
