"""Which of a record's fields hold what a conversation needs."""

from collections.abc import Iterable, Mapping
from functools import lru_cache
from itertools import chain
from typing import Any

from harness.core.errors import InputError
from harness.files.tables import Row, keyed
from harness.files.values import key
from harness.logs.messages import ROLE_KEYS, TEXT_KEYS
from harness.logs.payloads import decoded, value_at
from harness.logs.roles import ROLES, MappedRole

_CONVERSATION_IDS = "conversation_id session_id chat_id thread_id dialogue_id dialog_id conv_id"

_USUAL_NAMES = {
    "id": f"{_CONVERSATION_IDS} convo_id message_tree_id conversation_hash conversation_uuid "
    "session_uuid chat_uuid thread_uuid id conversation session",
    "messages": "messages conversations conversation traj turns dialogue dialog chat utterances "
    "chat_messages contents",
    "system": "system system_prompt",
    "role": " ".join(ROLE_KEYS),
    "content": " ".join(TEXT_KEYS),
    "user": "user_message user_input user_text user human question query prompt input request",
    "assistant": "assistant_message assistant_response model_completion assistant response reply "
    "completion output answer bot bot_response ai_response",
    "order": "message_index turn_index turn_idx turn_id turn_number turn position sequence",
    "message_id": "message_id msg_id uuid tweet_id id",
    "parent": "parent_id parent_message_id parent_uuid parent_message_uuid in_response_to_tweet_id",
    "time": "started_at start_time timestamp created_at create_time created tstamp datetime "
    "sent_at date_time time_stamp message_timestamp message_time created_time time date",
    "end_time": "ended_at end_time",
    "user_id": "user_id userid end_user_id hashed_ip customer_id worker_id member_id visitor_id "
    "distinct_id anonymous_id user_pseudo_id user_hash device_id",
    "arm": "arm model",
    "task": "case_id task_id",
    "trial": "trial repeat",
    "completed": "completed",
}
USUAL_NAMES = {field: tuple(names.split()) for field, names in _USUAL_NAMES.items()}
"""For each field, the columns that are tried when the user names none, in order."""

SPEECH = ("role", "content", "user", "assistant")
"""The fields that may lie in a record, or in each item of its list of messages."""


class Columns:
    """A user's mapping: `FIELD=NAME`, `FIELD=a.dotted.path` or `role.ROLE=NAME,NAME`."""

    def __init__(self, mapping: Mapping[str, str] | None) -> None:
        self.given: dict[str, str] = {}
        """Each field's name or path, as it was typed."""
        self.roles: dict[str, MappedRole] = {}
        for field, name in (mapping or {}).items():
            if role := next((each for each in ROLES if key(field) == f"role_{each}"), None):
                self.roles |= {key(speaker): role for speaker in name.split(",")}
            elif key(field) in USUAL_NAMES:
                self.given[key(field)] = name
            else:
                known = [*USUAL_NAMES, *(f"role.{role}" for role in ROLES)]
                raise InputError(f"--column: {field} is none of {', '.join(known)}")
        self.named = {field: key(name) for field, name in self.given.items()}
        self.reads_speech_as_usual = not self.roles and self.named.keys().isdisjoint(
            (*SPEECH, "messages", "system")
        )
        self._paths = [name for name in self.given.values() if "." in name]
        self._seen: set[str] = set()
        self._resolve = lru_cache(256)(self._fields_among)

    @property
    def expected(self) -> list[str]:
        starts = [path.partition(".")[0] for path in self._paths]
        return [*self.named.values(), *starts, *chain(*USUAL_NAMES.values())]

    def cells(self, record: dict[str, Any]) -> dict[str, Any]:
        """The record under its keys' one spelling, and what it has at each of the user's paths."""
        cells = keyed(record)
        for path in self._paths:
            if key(path) not in cells and key(path.partition(".")[0]) in cells:
                cells[key(path)] = at_path(cells, path)
        for name in self.named.values() if "metadata" in cells else ():
            if name not in cells and (value := at_path(cells["metadata"], name)) is not None:
                cells[name] = value
        return cells

    def of(self, row: Row) -> dict[str, str]:
        """The column of each field that the row has."""
        found = self._resolve(tuple(row.cells))
        if len(self._seen) < len(self.named):
            self._seen.update(
                f for f, name in self.named.items() if row.cells.get(name) is not None
            )
        return found

    def pick(self, field: str, value: Any) -> Any:
        """What a value has at the name or path that the user gave for a field, or None."""
        found = at_path(value, self.given[field]) if field in self.given else None
        if found is not None:
            self._seen.add(field)
        return found

    def check_all_seen(self, source: str) -> None:
        if missing := sorted(self.given[field] for field in self.named.keys() - self._seen):
            raise InputError(f"{source}: no record has the column {', '.join(missing)}")

    def _fields_among(self, present: Iterable[str]) -> dict[str, str]:
        found = {field: name for field, name in self.named.items() if name in present}
        speaks_here = found.keys() & set(SPEECH)
        for field, names in USUAL_NAMES.items():
            free = (n for n in names if n in present and n not in self.named.values())
            if field not in self.named and (name := next(free, None)):
                found[field] = name
        if speaks_here - {"assistant"} and "messages" not in self.named:
            found.pop("messages", None)
        if self.named.keys() & {"user", "assistant"}:
            found.pop("role", None)
        if "id" not in self.named and found.get("id") == "id" and "role" in found:
            # In a table of messages, `id` is the message's own if anything else names its chat.
            found["id"] = next((n for n in ("conversation", "session") if n in present), "id")
        return found


def at_path(value: Any, path: str) -> Any:
    """What lies at a path such as `choices.0.text`, also inside JSON that is held as text."""
    if isinstance(value, dict) and key(path) in (fields := keyed(value)):
        return fields[key(path)]  # a name may have dots of its own, as `user.id` does
    step, _, rest = path.partition(".")
    if isinstance(value := decoded(value), list):
        inner = value_at(value, int(step)) if step.removeprefix("-").isdecimal() else None
    else:
        inner = keyed(value).get(key(step)) if isinstance(value, dict) else None
    return at_path(decoded(inner), rest) if rest and inner is not None else inner
