"""A conversation as read from a log, whatever shape the log had."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any

from harness.core.messages import Message

MODEL_CALLS, LATENCY = "model_calls", "latency"
"""Fields of a traced reply: its list of `ModelCall`, and the seconds that the user waited."""


@dataclass(frozen=True, slots=True)
class ModelCall:
    prompt_tokens: int
    completion_tokens: int
    cached_tokens: int


@dataclass
class Conversation:
    """It is neither frozen nor has slots, as either makes it several times slower to pickle."""

    id: str
    place: str
    """The file and the line or record that it came from, for messages."""
    messages: list[Message]
    metadata: dict[str, Any] = field(default_factory=dict)
    """The record's other fields, such as `label` or `task`."""
    message_metadata: dict[int, dict[str, Any]] = field(default_factory=dict)
    """The messages' other fields, such as `label` or `rating`, by index into `messages`."""
    user_id: str | None = None
    started_at: datetime | None = None
    ended_at: datetime | None = None
    arm: str | None = None
    task: str | None = None
    trial: int | None = None
    completed: bool | None = None

    @property
    def is_trial(self) -> bool:
        """Whether it is an attempt at a task, and so may well be like another."""
        return self.task is not None or self.trial is not None


def user_turns(messages: Sequence[Message]) -> list[int]:
    """Where each user turn ends: `messages[:end]` is what the assistant had to answer.

    Messages that the user sent with no reply between them are one turn.
    """
    ends: list[int] = []
    answered = True
    for index, each in enumerate(messages):
        if each["role"] == "user":
            if not answered:
                ends.pop()
            ends.append(index + 1)
            answered = False
        elif each["role"] == "assistant":
            answered = True
    return ends


def replies(messages: Sequence[Message]) -> Iterator[range]:
    """The messages between each user turn and the next, where the assistant answered."""
    for start in user_turns(messages):
        later = (
            index for index in range(start, len(messages)) if messages[index]["role"] == "user"
        )
        span = range(start, next(later, len(messages)))
        if any(messages[index]["role"] == "assistant" for index in span):
            yield span
