"""`engagement.json`: how a trained classifier reads a conversation, saved with the model."""

from pathlib import Path
from typing import Literal, TypeVar

from pydantic import BaseModel, Field

from harness.core import jsonio
from harness.core.errors import InputError
from harness.core.frozen import Frozen, Versioned
from harness.files.documents import validate

FORMAT = 1
WORK_FOLDER = "unfinished-training"

Pooling = Literal["last", "mean"]
Stored = TypeVar("Stored", bound=BaseModel)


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


def read_stored(path: Path, kind: type[Stored]) -> Stored:
    try:
        content = jsonio.loads(path.read_bytes())
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from None
    except ValueError as error:
        raise InputError(f"{path}: not valid JSON: {error}") from None
    version = content.get("format_version") if isinstance(content, dict) else None
    if isinstance(version, int) and version > FORMAT:
        raise InputError(f"{path}: format {version} needs a newer harness; this one reads {FORMAT}")
    return validate(kind, content, str(path))
