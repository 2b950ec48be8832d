"""Labelled conversations, and splits of them that keep each user on one side."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from datetime import datetime
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from harness.core.conversation import Conversation, replies
from harness.core.errors import InputError
from harness.core.hashing import content_hash, derive_seed
from harness.files.tables import Row
from harness.files.values import key
from harness.logs.conversations import read_conversations
from harness.logs.sources import Logs, source_of
from harness.scoring.engagement.transcript import Transcript

LabelUnit = Literal["conversation", "reply"]


@dataclass(frozen=True, slots=True)
class Example:
    transcript: Transcript
    """Its replies are those that a label speaks of."""
    turns: list[int]
    labels: list[bool]
    """One for each reply, or one for them all."""
    text_hash: str
    user_hash: str
    time: datetime | None
    fields: Row


class LabelledData(NamedTuple):
    name: str
    unit: LabelUnit
    examples: list[Example]
    unlabelled: int = 0

    def only(self, examples: Iterable[Example]) -> "LabelledData":
        return self._replace(examples=list(examples))

    @property
    def labels(self) -> list[bool]:
        return [label for example in self.examples for label in example.labels]

    @property
    def users(self) -> set[str]:
        return {example.user_hash for example in self.examples}

    def chunks(self, characters: int) -> Iterator[list[Example]]:
        chunk, size = [], 0
        for example in self.examples:
            chunk.append(example)
            size += sum(len(each["content"]) + 1 for each in example.transcript.messages)
            if size >= characters:
                yield chunk
                chunk, size = [], 0
        if chunk:
            yield chunk

    def by_label(self, values: NDArray[Any]) -> NDArray[Any]:
        """Reduce a row for each reply to one for each label: a conversation has their mean."""
        if self.unit == "reply":
            return values
        counts = np.array([len(example.turns) for example in self.examples])
        sums = np.add.reduceat(values, counts.cumsum() - counts)
        return np.asarray((sums.T / counts).T, values.dtype)

    def require_both_labels(self, purpose: str) -> None:
        if len(set(labels := self.labels)) < 2:
            raise InputError(
                f"{self.name}: {purpose} needs both labels, and has {sum(labels)} positive "
                f"among {len(labels)}"
            )


def read_examples(logs: Logs, label: str, columns: Mapping[str, str] | None) -> LabelledData:
    """Read the labels of replies or of conversations, whichever more conversations have."""
    found: dict[LabelUnit, list[Example]] = {"reply": [], "conversation": []}
    source, total = str(source_of(logs)), 0
    for conversation in read_conversations(logs, columns):
        total += 1
        for unit, example in _examples(conversation, key(label)):
            found[unit].append(example)
    unit = max(found, key=lambda each: len(found[each]))
    if not found[unit]:
        raise InputError(
            f"{source}: no reply, and no conversation with a reply, has a `{label}`; name the "
            "field with --label, or derive labels with `harness engagement label`"
        )
    return LabelledData(source, unit, found[unit], total - len(found[unit]))


def _examples(conversation: Conversation, label: str) -> Iterator[tuple[LabelUnit, Example]]:
    turns = [(span.start, span.stop) for span in replies(conversation.messages)]
    whole = Transcript.of(conversation.messages, turns)
    text_hash = content_hash(whole.messages)
    user_hash = content_hash(conversation.user_id) if conversation.user_id else text_hash
    fields = _row(conversation.place, conversation.metadata)

    def example(labelled: Iterable[int], labels: Iterable[bool]) -> Example:
        numbers = list(labelled)
        transcript = whole._replace(replies=[whole.replies[turn] for turn in numbers])
        time = conversation.started_at
        return Example(transcript, numbers, list(labels), text_hash, user_hash, time, fields)

    on_replies = {}
    for turn, span in enumerate(turns):
        for index in range(*span):
            place = f"{conversation.place}: message {index + 1}"
            value = _row(place, conversation.message_metadata.get(index, {})).flag(label)
            if value is not None:
                on_replies[turn] = value
    if on_replies:
        yield "reply", example(on_replies, on_replies.values())
    if turns and (value := fields.flag(label)) is not None:
        yield "conversation", example(range(len(turns)), [value])


def _row(place: str, fields: dict[str, Any]) -> Row:
    return Row(place, {key(name): value for name, value in fields.items()})


def split_users(data: LabelledData, share: float, seed: int) -> tuple[LabelledData, LabelledData]:
    """Split the data into the rest and a random `share` of the users."""
    users = shuffled_users(data, seed)
    chosen = set(users[: max(1, round(share * len(users)))])
    rest = data.only(each for each in data.examples if each.user_hash not in chosen)
    return rest, data.only(each for each in data.examples if each.user_hash in chosen)


def shuffled_users(data: LabelledData, seed: int) -> list[str]:
    return sorted(data.users, key=lambda user: (derive_seed(seed, user), user))


def hold_out(data: LabelledData, share: float, seed: int) -> tuple[LabelledData, LabelledData]:
    """Split into training and test data by user. With times, all tests are also later."""
    times = sorted(each.time for each in data.examples if each.time)
    cutoff = times[int((1 - 2 * share) * (len(times) - 1))] if times else None
    if cutoff is None or cutoff == times[0]:
        return split_users(data, share, seed)
    late = data.only(each for each in data.examples if each.time and each.time >= cutoff)
    _, test = split_users(late, 0.5, seed)
    tested = test.users
    early = (each for each in data.examples if not each.time or each.time < cutoff)
    return data.only(each for each in early if each.user_hash not in tested), test
