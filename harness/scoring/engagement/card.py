"""The card: the evidence that a classifier measures something, on users it has not seen."""

from typing import Literal

from pydantic import JsonValue

from harness.core.frozen import Frozen, Interval, Versioned

CARD_FILE = "card.json"


class Bin(Frozen):
    low: float
    high: float
    n: int
    mean_score: float
    positive_rate: float


class Slice(Frozen):
    value: str
    n: int
    mean_score: float
    positive_rate: float
    auc: float | None
    auc_ci95: Interval | None


class Slicing(Frozen):
    by: str
    slices: list[Slice]
    correlation: float | None
    """Pearson's r, across the slices, of the mean score with the mean of `Card.against`."""


class Dropped(Frozen):
    """Conversations that were left out."""

    unlabelled: int = 0
    in_training: int = 0
    user_in_training: int = 0


class Card(Versioned):
    classifier: str
    """The hash of the weights and the way of reading."""
    data: str
    credit: str | None = None
    note: str | None = None
    unit: Literal["conversation", "reply"]
    n: int
    positives: int
    users: int
    """The clusters of the intervals. A conversation without a user id is its own."""
    dropped: Dropped
    overlap_checked: bool
    """Whether the model records what it was trained on."""
    truncated_replies: int

    informative: bool
    """Whether the interval of the AUC lies above one half."""
    auc: float
    auc_ci95: Interval | None
    pr_auc: float
    pr_auc_ci95: Interval | None
    brier: float
    log_loss: float
    calibration_error: float
    calibration: list[Bin]
    length_auc: float
    turn_auc: float
    against: str
    slicings: list[Slicing]

    def summary(self) -> dict[str, JsonValue]:
        """Pick the figures that each report repeats."""
        evidence = {"informative", "auc", "auc_ci95", "length_auc", "calibration_error"}
        data = {"data", "credit", "note", "unit", "n", "users"}
        return self.model_dump(mode="json", include=evidence | data)
