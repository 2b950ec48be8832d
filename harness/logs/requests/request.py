"""A record that may be one part of a conversation, and its turns."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

from harness.core.conversation import Conversation
from harness.core.messages import Message


class Entry(NamedTuple):
    message: Message
    fields: dict[str, Any]


@dataclass(slots=True)
class LoggedTurn:
    """A user's messages, and all that follows until the user speaks again."""

    entries: list[Entry]
    is_from_history: bool = True
    is_stated: bool = False

    @property
    def questions(self) -> list[str]:
        return [each["content"].strip() for each, _ in self.entries if each["role"] == "user"]

    @property
    def answer(self) -> str:
        """The final words, which are none while the reply waits for a tool."""
        last = self.entries[-1].message
        is_final = last["role"] == "assistant" and not last.get("tool_calls")
        return last["content"].strip() if is_final else ""


@dataclass
class Request:
    conversation: Conversation
    session: str | None
    """The conversation's id, if the log gives one that is not just the record's own."""
    is_partial: bool = False
    """Whether it is known to be one request, and not a whole conversation."""
    position: float | None = None
    trace: str | None = None
    is_stated: bool = False
    """Whether a trace says that the user got this reply."""
    response_id: str | None = None
    previous_id: str | None = None
    """In the Responses API, the id of its response and of the one that it continues."""

    @cached_property
    def _parts(self) -> tuple[list[Entry], list[LoggedTurn]]:
        opening: list[Entry] = []
        turns: list[LoggedTurn] = []
        answered = True
        for index, each in enumerate(self.conversation.messages):
            if each["role"] == "user" and answered:
                turns.append(LoggedTurn([]))
            if each["role"] in ("user", "assistant"):
                answered = each["role"] == "assistant"
            entry = Entry(each, self.conversation.message_metadata.get(index, {}))
            (turns[-1].entries if turns else opening).append(entry)
        if turns:
            turns[-1].is_from_history, turns[-1].is_stated = False, self.is_stated
        return opening, turns

    @property
    def opening(self) -> list[Entry]:
        """What comes before the user's first message."""
        return self._parts[0]

    @property
    def turns(self) -> list[LoggedTurn]:
        return self._parts[1]


def in_order(requests: list[Request]) -> list[Request]:
    """By position, or else by time, and then by the length of the history."""
    has_positions = all(each.position is not None for each in requests)
    has_times = all(each.conversation.started_at for each in requests)
    return sorted(
        requests,
        key=lambda each: (
            has_positions and each.position,
            has_times and each.conversation.started_at,
            len(each.turns),
        ),
    )
