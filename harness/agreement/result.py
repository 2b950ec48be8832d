"""What the `judge` commands return: sheets, agreements and bridges."""

from datetime import datetime
from pathlib import Path

from harness.analysis.result import Calibration, CorrectedDelta, Delta, Kappas, Share
from harness.core.frozen import Frozen, Interval
from harness.core.instrument import Instrument, Metric, Part
from harness.report.terminal import as_text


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
    comments: dict[str, str]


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
    """Only from the tuning half of the cases."""
    left_out: list[str]
    """The cases that no figure counts, since the rubric may have been tuned on them."""
    tries: int
    """How many judges and rubrics the kappas' intervals allow for."""


class Change(Frozen):
    before: float | None = None
    after: float | None
    delta: float | None = None
    ci95: Interval | None = None
    """Of the `delta`: paired, and clustered by case."""


class AgreementChange(Frozen):
    kappa: Change
    weighted_kappa: Change
    rank_correlation: Change
    n: int
    """Turns."""
    cases: int


class CriterionChange(Frozen):
    metric: str
    tuning: AgreementChange | None = None
    held_out: AgreementChange | None
    kept: CriterionAgreement | None
    """What later reports and gates get."""


class Changes(Frozen):
    judge: Part
    rubric: Part
    criteria: list[CriterionChange]
    notes: list[str]


class Tried(Changes):
    """A judge and rubric, tried on the labelled turns alone. It is not a run."""

    calls: int
    reused: int
    """How many of the judge's calls an earlier run or try had paid for."""

    def __str__(self) -> str:
        from harness.agreement.rendering import render_tried

        return as_text(render_tried(self))


class Calibrated(Changes):
    path: Path
    cut_points: dict[str, dict[int, float]]
    """By criterion and label, the raw score from which a turn gets that label."""

    def __str__(self) -> str:
        from harness.agreement.rendering import render_calibrated

        return as_text(render_calibrated(self))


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

    def __str__(self) -> str:
        from harness.agreement.rendering import render_agreement

        return as_text(render_agreement(self))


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

    def __str__(self) -> str:
        from harness.agreement.rendering import render_bridge

        return as_text(render_bridge(self))
