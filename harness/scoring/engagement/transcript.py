"""What the classifier reads: the text that the user saw, and which replies to score."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from harness.core.instrument import Metric
from harness.core.messages import Message, message, reply_text, spoken, without_reasoning
from harness.core.session import Session

METRIC = Metric(name="engagement", kind="engagement", low=0, high=1, scorer="classifier")


class Transcript(NamedTuple):
    messages: list[Message]
    replies: list[int]
    """The index of each reply to score."""

    @classmethod
    def of(cls, messages: Sequence[Message], turns: Iterable[tuple[int, int]]) -> "Transcript":
        """Make one from turns, each a slice of `messages`. A silent turn is an empty reply."""
        messages = [without_reasoning(each) for each in messages]  # logs may have think blocks
        seen: list[Message] = []
        replies, done = [], 0
        for start, end in turns:
            seen += spoken(messages[done:start])
            replies.append(len(seen))
            seen.append(message("assistant", reply_text(messages[start:end])))
            done = end
        return cls(seen, replies)

    @classmethod
    def of_session(cls, session: Session) -> "Transcript":
        return cls.of(session.messages, ((turn.start, turn.end) for turn in session.turns))
