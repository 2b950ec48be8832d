"""What the spread of a set of conversations is measured in: language, use case and length."""

from functools import lru_cache
from typing import Any, NamedTuple

from harness.core.conversation import Conversation
from harness.files.values import key
from harness.logs.fields import short_label

UNKNOWN = "unknown"
LENGTHS = {1: "0-1 turns", 3: "2-3 turns", 6: "4-6 turns", 10: "7-10 turns"}
LONGEST = "11+ turns"

_USE_CASES = ("use_case", "task", "category", "topic", "intent", "domain")
_BYTES_TO_TELL_A_LANGUAGE = 30
_CHARACTERS_READ = 160


class Traits(NamedTuple):
    language: str
    use_case: str
    length: str


_shared = lru_cache(4096)(Traits)  # one object for all the conversations that have the same


def traits_of(conversation: Conversation, turns: int, said: str, use_case: str | None) -> Traits:
    fields = conversation.metadata
    return _shared(
        _first(fields, ("language", "lang")) or _language(said),
        _first(fields, (key(use_case),) if use_case else _USE_CASES) or UNKNOWN,
        next((name for most, name in LENGTHS.items() if turns <= most), LONGEST),
    )


def _first(fields: dict[str, Any], names: tuple[str, ...]) -> str | None:
    return next(filter(None, (short_label(fields.get(name)) for name in names)), None)


def _language(said: str) -> str:
    if len(said.encode()) < _BYTES_TO_TELL_A_LANGUAGE:
        return UNKNOWN
    import py3langid  # type: ignore[import-untyped]

    return str(py3langid.classify(said[:_CHARACTERS_READ])[0])
