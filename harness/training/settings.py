"""What a training is asked to do, and what it reports."""

from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from pydantic import Field, JsonValue

from harness.core.config.engagement import Precision
from harness.core.frozen import Frozen, Versioned
from harness.scoring.engagement.card import Card
from harness.training.examples import LabelUnit

if TYPE_CHECKING:
    import torch

TRAINING_FILE = "training.json"


class TrainingSettings(Frozen):
    """All that decides the model. A training resumes only under the same settings."""

    head_only: bool = False
    holdout: float = Field(0.1, ge=0, le=0.4)
    max_length: int | None = Field(None, ge=16)
    epochs: int = Field(3, ge=1)
    learning_rate: float = Field(2e-5, gt=0)
    batch_size: int = Field(16, ge=1)
    seed: int = 0
    dtype: Precision = "auto"


class TrainingContext(NamedTuple):
    base: str
    settings: TrainingSettings
    device: "torch.device"
    work_folder: Path
    """Holds checkpoints and features until the training is done."""


class ChosenSettings(Frozen):
    """What was chosen on validation data. Its figures flatter the model; the card's do not."""

    chosen: dict[str, JsonValue]
    log_loss: float
    auc: float


class TrainedOn(Versioned):
    """`training.json`: hashes by which an evaluation knows what the model has seen."""

    settings: TrainingSettings
    selection: ChosenSettings
    users: list[str]
    conversations: list[str]


class Training(Frozen):
    model: Path
    base: str
    unit: LabelUnit
    trained_on: int
    held_out: int
    between_splits: int
    """Conversations that fit neither side of a split by both user and time."""
    unlabelled: int
    selection: ChosenSettings
    card: Card | None
