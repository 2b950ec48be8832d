"""How a log was read, for the person who gave it."""

import re
from array import array
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from itertools import pairwise

from harness.core.conversation import Conversation
from harness.core.frozen import Frozen
from harness.core.messages import Message
from harness.core.wording import listed, plural
from harness.logs.payloads import looks_structured

_MOST_NAMES = 200
_MANY = 20
_PRINTED_OBJECT = re.compile(r"""[A-Z]\w+\(\w+=|content=['"]""")
_ONE_OPENING = (
    "conversations start with the same exchange, which is read as a turn but may be an example"
)
_SAID_AGAIN = "messages or turns come again word for word, and were kept, but may be copies"
_SAME_END = "conversations end with turns that another has too, and were kept apart"
_SAME_ID = "conversations have the id of another, and were kept apart"
_SPELLED_OUT = "conversations have an earlier turn inside a user's message, kept as it is"
_NO_ARM = "conversations name no arm, although others do"
_SEVERAL_FILES = (
    "conversations were joined from several files (if ids start again in each, read one at a time)"
)
_ONE_USER = "conversations have one user's id (if it is shared, give --column user_id=NAME)"


class Reading(Frozen):
    source: str
    formats: list[str]
    fields: dict[str, list[str]]
    """For each of our fields, the log's own that were read as it."""
    other_fields: list[str]
    """Those that were kept as metadata."""
    conversations: int
    turns: int
    tool_calls: int
    notes: dict[str, int]
    """What was ignored, joined or decided, and how often."""

    def __str__(self) -> str:
        counts = {"conversation": self.conversations, "turn": self.turns}
        counts["tool call"] = self.tool_calls
        found = ", ".join(plural(count, noun) for noun, count in counts.items())
        lines = [f"Read {self.source} as {listed(self.formats)}: {found}."]
        if self.fields:
            pairs = (f"{field}={'/'.join(names)}" for field, names in self.fields.items())
            lines.append(f"  Fields: {', '.join(pairs)}")
        if self.other_fields:
            lines.append(f"  Kept as metadata: {listed(self.other_fields, 12)}")
        lines += [f"  {note[0].upper()}{note[1:]}: {count:,}" for note, count in self.notes.items()]
        return "".join(c if c.isprintable() or c == "\n" else "\ufffd" for c in "\n".join(lines))


class Account:
    """Collects a `Reading` while a log is read."""

    def __init__(self) -> None:
        self.formats: set[str] = set()
        self.notes: Counter[str] = Counter()
        self._fields: dict[str, set[str]] = defaultdict(set)
        self._last_used: object = None
        self._others: set[str] = set()
        self._origins: dict[str, str] = {}
        self._files: dict[object, object] = {}
        self._in_several_files: set[object] = set()
        self._users: Counter[str] = Counter()
        self._openings: Counter[int] = Counter()
        self._ids: set[int] = set()
        self._pairs, self._ends = array("q"), Counter[int]()
        """Hashes of every two turns in a row, and of the last two of each conversation."""
        self._conversations = self._turns = self._tool_calls = self._without_arm = 0

    def used(self, columns: Mapping[str, str], fields: Sequence[str]) -> None:
        if (columns, fields) == self._last_used:  # as it is for nearly every record
            return
        self._last_used = columns, fields
        for field in fields:
            if field in columns:
                self._fields[field].add(columns[field])

    def came_from(self, column: str, origin: str) -> None:
        """Name the log's own columns in place of one that was made from them."""
        self._origins[column] = origin

    def found_in(self, file: object, conversation: object) -> None:
        """Note where one part of a conversation lies."""
        if self._files.setdefault(conversation, file) is not file:
            self._in_several_files.add(conversation)

    def count(self, conversation: Conversation) -> None:
        turns = self._read_turns(conversation.messages)
        if len(turns) > 1:
            if len(self._openings) < _MOST_NAMES or hash(turns[0]) in self._openings:
                self._openings[hash(turns[0])] += 1
            if len(dict(turns)) < len(turns):  # quicker than to compare the answers too
                self.notes[_SAID_AGAIN] += len(turns) - len(set(turns))
            (asked, answer), (last, _) = turns[-2:]
            self.notes[_SPELLED_OUT] += bool(answer) and answer in last and asked in last
        if turns and not conversation.is_trial:
            pairs = list(map(hash, pairwise([None, *turns])))
            name = hash((conversation.id, conversation.arm))
            self.notes[_SAME_ID] += name in self._ids and pairs[-1] not in self._ends
            self._ids.add(name)
            self._pairs.extend(set(pairs))
            self._ends[pairs[-1]] += 1
        self._conversations += 1
        self._turns += len(turns)
        self._without_arm += conversation.arm is None
        if conversation.user_id:
            self._users[conversation.user_id] += 1
        if not turns:
            self.notes["conversations in which no user is answered"] += 1
        if conversation.metadata and len(self._others) < _MOST_NAMES:
            self._others.update(conversation.metadata)

    def _read_turns(self, messages: list[Message]) -> list[tuple[str, str]]:
        """Each question with the start of its answer. Counts what single messages show."""
        turns = []
        asked, last_role, last_text, last_calls = None, "", "", None
        for each in messages:
            role, text = each["role"], each["content"]
            if role == "user":
                asked = text
            elif role != "assistant":
                continue
            elif asked is not None:
                turns.append((asked, text))
                asked = None
            elif turns and not turns[-1][1]:  # the answer began with a tool call
                turns[-1] = turns[-1][0], text
            if "tool_calls" in each:
                self._tool_calls += len(each["tool_calls"])
                self.notes[_SAID_AGAIN] += role == last_role and each["tool_calls"] == last_calls
                last_calls = each["tool_calls"]
            elif role == last_role and text.startswith(last_text):  # as when a draft was logged too
                self.notes[_SAID_AGAIN] += bool(last_text)
            last_role, last_text = role, text
            if not text[:1].isalnum() and looks_structured(text):
                self.notes["messages whose text looks like JSON, kept as they are"] += 1
        if turns and _PRINTED_OBJECT.match(turns[-1][1]):
            self.notes["conversations end in what looks like a printed object, kept as it is"] += 1
        return turns

    def reading(self, source: str) -> Reading:
        used = {name for names in self._fields.values() for name in names}
        anywhere = Counter(filter(self._ends.__contains__, self._pairs))
        notes = self.notes + Counter({_SEVERAL_FILES: len(self._in_several_files)})
        notes += {_SAME_END: sum(min(n, anywhere[end] - 1) for end, n in self._ends.items())}
        if 0 < self._without_arm < self._conversations:
            notes[_NO_ARM] = self._without_arm
        most = max(self._users.values(), default=0)
        if most >= _MANY and most * 4 > self._conversations:
            notes[_ONE_USER] = most
        alike = max(self._openings.values(), default=0)
        if alike > 2 and alike * 2 > self._conversations:
            notes[_ONE_OPENING] = alike
        return Reading(
            source=source,
            formats=sorted(self.formats),
            fields={
                field: sorted(self._origins.get(name, name) for name in names)
                for field, names in self._fields.items()
            },
            other_fields=sorted({name[:30] for name in self._others - used}),
            conversations=self._conversations,
            turns=self._turns,
            tool_calls=self._tool_calls,
            notes={
                note: count
                for rank, (note, count) in enumerate(notes.most_common())
                if rank < _MANY or "`" not in note  # those that quote a name may be countless
            },
        )
