"""Which of a record's fields hold what a conversation needs."""

from collections.abc import Iterable, Mapping
from functools import lru_cache

from harness.core.errors import InputError
from harness.files.tables import Row
from harness.files.values import key
from harness.logs.messages import ROLE_KEYS, TEXT_KEYS

_CONVERSATION_IDS = "conversation_id session_id chat_id thread_id dialogue_id dialog_id conv_id"

USUAL_NAMES = {
    "id": f"{_CONVERSATION_IDS} conversation_hash id conversation session",
    "messages": "messages conversations conversation traj turns dialogue dialog chat",
    "system": "system system_prompt",
    "role": " ".join(ROLE_KEYS),
    "content": " ".join(TEXT_KEYS),
    "user": "user_message user_input user_text user human question query prompt input",
    "assistant": "assistant_message assistant_response model_completion assistant response reply "
    "answer completion output",
    "order": "message_index turn_index turn_idx turn_id turn_number turn position sequence",
    "time": "started_at start_time timestamp created_at create_time created tstamp datetime time "
    "date",
    "end_time": "ended_at end_time",
    "user_id": "user_id hashed_ip customer_id worker_id",
    "arm": "arm model",
    "task": "case_id task_id",
    "trial": "trial repeat",
    "completed": "completed",
}
"""For each field, the columns that are tried when the user names none, in order."""


class Columns:
    def __init__(self, mapping: Mapping[str, str] | None) -> None:
        self.named = {key(field): key(name) for field, name in (mapping or {}).items()}
        if unknown := self.named.keys() - USUAL_NAMES.keys():
            raise InputError(f"--column: {min(unknown)} is none of {', '.join(USUAL_NAMES)}")
        self._seen: set[str] = set()
        self._resolve = lru_cache(256)(self._fields_among)

    @property
    def expected(self) -> list[str]:
        return [*self.named.values(), *" ".join(USUAL_NAMES.values()).split()]

    def of(self, row: Row) -> dict[str, str]:
        """The column of each field that the row has."""
        return self._resolve(tuple(row.cells))

    def check_all_seen(self, source: str) -> None:
        if missing := sorted(set(self.named.values()) - self._seen):
            raise InputError(f"{source}: no record has the column {', '.join(missing)}")

    def _fields_among(self, present: Iterable[str]) -> dict[str, str]:
        found = {field: name for field, name in self.named.items() if name in present}
        self._seen.update(found.values())
        for field, names in USUAL_NAMES.items():
            free = (n for n in names.split() if n in present and n not in self.named.values())
            if field not in self.named and (name := next(free, None)):
                found[field] = name
        if self.named.keys() & {"role", "content", "user", "assistant"}:
            found.pop("messages", None)
        if self.named.keys() & {"user", "assistant"}:
            found.pop("role", None)
        if "id" not in self.named and found.get("id") == "id" and "role" in found:
            # In a table of messages, `id` is the message's own if anything else names its chat.
            found["id"] = next((n for n in ("conversation", "session") if n in present), "id")
        return found
