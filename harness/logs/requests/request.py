"""A record that is one request of a conversation, or may turn out to be, and its turns."""

import re
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from typing import Any, NamedTuple

from harness.core.conversation import Conversation
from harness.core.messages import Message

DISTINCT_LENGTH = 20  # a shorter text may recur by chance
SHARE_CONTINUED = 0.8
"""Records that could be whole conversations are requests if this many continue another. In other
logs one chat may by chance be the start of another."""
_PROMPT_START = 40  # later in a system prompt come the date and the user's details
_DIGITS = re.compile(r"\d")
_MARKUP = re.compile(r"\[\^?\d+\]|[*_`#]")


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
        return final_words([self.entries[-1].message])


@dataclass(eq=False)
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
    has_stated_history: bool = False
    """Whether the log says that this is the history, which is else only a model's prompt."""
    own_prompts: frozenset[str] = frozenset()
    """What the application wrote in the user's role, which later histories may repeat."""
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

    @property
    def question(self) -> str:
        return self.turns[-1].questions[-1]

    @property
    def system_prompt(self) -> str:
        first = self.conversation.messages[0]
        return first["content"] if first["role"] == "system" else ""

    @property
    def prompt_start(self) -> str:
        """The start of its system prompt, which all the calls for one purpose share."""
        return _DIGITS.sub("0", self.system_prompt[:_PROMPT_START])  # it may tell the time

    @property
    def reply_hash(self) -> int:
        """A hash of the message that it ends with."""
        return hash_of(self.conversation.messages[-1])

    @property
    def previous_hash(self) -> int | None:
        """The `reply_hash` of the request before it: that of the last reply in its history."""
        before = reversed(self.conversation.messages[:-1])
        return next((hash_of(each) for each in before if each["role"] == "assistant"), None)

    def without_turns(self, answers: set[str]) -> "Request":
        """The request without the turns that ended in these answers."""
        kept = (turn for turn in self.turns if turn.answer not in answers)
        entries = self.opening + [entry for turn in kept for entry in turn.entries]
        return replace(self, conversation=with_entries(self.conversation, entries))


def hash_of(message: Message) -> int:
    return hash((message["role"], message["content"].strip(), str(message.get("tool_calls"))))


def with_entries(conversation: Conversation, entries: list[Entry]) -> Conversation:
    return replace(
        conversation,
        messages=[each for each, _ in entries],
        message_metadata={index: fields for index, (_, fields) in enumerate(entries) if fields},
    )


def split_at_user(messages: list[Message]) -> tuple[list[Message], list[Message]]:
    """The messages up to the user's last, and those after it."""
    end = max((n for n, each in enumerate(messages, 1) if each["role"] == "user"), default=0)
    return messages[:end], [each for each in messages[end:] if each["role"] != "system"]


def final_words(reply: list[Message]) -> str:
    """What a reply ends by saying, which is nothing while it waits for a tool."""
    if not reply or reply[-1]["role"] != "assistant" or reply[-1].get("tool_calls"):
        return ""
    return reply[-1]["content"].strip()


def bare_words(text: str) -> str:
    """Without reasoning, numbers of sources, markup and spaces, which a history may drop."""
    return "".join(_MARKUP.sub("", text.rpartition("</think>")[2]).split())


def is_empty_reply(last: Message) -> bool:
    return last["role"] == "assistant" and not (last["content"] or last.get("tool_calls"))


def in_order(requests: list[Request]) -> list[Request]:
    """By position, or else by time. Where those tie, so that the histories go on from each other.

    That is by their length, unless they are windows, which lie oldest or newest first.
    """
    has_positions = all(each.position is not None for each in requests)
    has_times = all(each.conversation.started_at for each in requests)

    def place(each: Request) -> tuple[Any, Any]:
        return has_positions and each.position, has_times and each.conversation.started_at

    if len(set(map(place, requests))) == len(requests):
        return sorted(requests, key=place)
    by_length = sorted(requests, key=lambda each: len(each.turns))
    orders = (sorted(each, key=place) for each in (by_length, requests, requests[::-1]))
    return max(orders, key=_going_on)


def _going_on(order: list[Request]) -> int:
    """How many of the requests go on from the one before."""
    return sum(before.reply_hash == after.previous_hash for before, after in pairwise(order))
