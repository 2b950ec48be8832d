"""Which of a log's own fields may be kept, and which of those can become tags."""

import re
from collections import defaultdict
from functools import lru_cache
from typing import Any

from harness.files.values import key, label

_MOST_VALUES = 50
_LONGEST_VALUE = 60
_PERSON = "(?:user|customer|client|author|member|visitor|account|contact|worker|sender)"
_PERSONAL = re.compile(
    rf"""(?x)
    (?:^|_) (?: e_?mails? | (?:tele)?phone | tel | msisdn | ip | address | ssn | dob | birth_?\w*
      | password | key | token | secret | (?:first|last|full|sur|nick|display|screen)_?name
      | {_PERSON}_?(?:name|u?u?id|number) ) (?:_|$)
    | ^(?:name|uid|user|customer|author)$"""
)


def short_label(value: Any) -> str | None:
    if isinstance(value, str | int | float) and len(text := label(value)) <= _LONGEST_VALUE:
        return text
    return None


def plain_fields(metadata: dict[str, Any]) -> dict[str, Any]:
    """The numbers, flags and short texts, but not those whose name says that they are personal."""
    return {
        name: value
        for name, value in metadata.items()
        if short_label(value) and not _is_personal(name)
    }


@lru_cache(4096)
def _is_personal(name: str) -> bool:
    return bool(_PERSONAL.search(key(name)))


class SliceFields:
    """Finds the fields that sort conversations into a few groups, and so name no person."""

    def __init__(self) -> None:
        self._owners: dict[str, dict[str, set[object]]] = defaultdict(dict)
        """By field and value, up to two of those who have it."""

    def note(self, metadata: dict[str, Any], user: str | None = None) -> dict[str, str]:
        """Returns the fields that could become tags. A `user` counts once, however often noted."""
        fields = {name: label(value) for name, value in plain_fields(metadata).items()}
        for name, text in fields.items():
            values = self._owners[name]
            if len(values) <= _MOST_VALUES and len(owners := values.setdefault(text, set())) < 2:
                owners.add(user or object())
        return fields

    def tags(self, fields: dict[str, str]) -> dict[str, str]:
        return {
            name: text
            for name, text in sorted(fields.items())
            if len(values := self._owners[name]) <= _MOST_VALUES and len(values[text]) > 1
        }
