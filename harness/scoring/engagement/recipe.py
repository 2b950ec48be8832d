"""`engagement.json`: how a trained classifier reads a conversation, saved with the model."""

from typing import Literal

from pydantic import Field

from harness.core.frozen import Frozen, Versioned

WORK_FOLDER = "unfinished-training"

Pooling = Literal["last", "mean"]


class Layout(Frozen):
    """The text around the messages."""

    start: str
    """Before the first user message."""
    to_user: str
    to_assistant: str
    to_reply: str
    """Before the reply that is scored, which some chat templates mark differently."""
    end: str


class Head(Frozen):
    """A linear head on a frozen backbone."""

    backbone: str
    backbone_hash: str
    layer: int = Field(ge=1)
    pooling: Pooling
    """Over the reply's tokens."""
    bias: float
    weight: list[float]


class Recipe(Versioned):
    layout: Layout
    max_length: int = Field(ge=16)
    credit: str | None = None
    note: str | None = None
    head: Head | None = None
    """Without one, the folder is a transformers sequence classifier."""
