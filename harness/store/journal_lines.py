"""One line of the journal: a JSON array that starts with a checksum of the rest.

    ["5d41402a",["arm","case",0],[0,"judge",0,0],{...},120,"7c211433"]

After the checksum come the session, the call or the kind of entry, the value, the tokens spent,
and the checksum of the session's call before. Lines of run format 1 have neither checksum.
"""

import zlib
from dataclasses import dataclass
from typing import Any, NamedTuple

from harness.core import jsonio
from harness.core.redaction import concealed_json, revealed_json
from harness.core.session import SessionKey

RESULT, PROVISIONAL, RESTART = "result", "provisional", "restart"

_CHECKSUM = slice(2, 10)
_CHECKED_FROM = len(b'["5d41402a",')


class CallKey(NamedTuple):
    turn: int
    role: str
    step: int | str = 0
    attempt: int = 0
    """Counts resamples, never transport retries."""


@dataclass(slots=True)
class Entry:
    """A line without its value."""

    checksum: str
    key: SessionKey
    label: CallKey | str
    tokens: int
    follows: str | None
    """The checksum of the call before. It is empty for the first, and None in format 1."""


def encode(
    key: SessionKey, label: CallKey | str, value: Any, tokens: int, follows: str
) -> tuple[Entry, bytes]:
    """Make a line, with placeholders for the secrets in its value."""
    head = jsonio.dumps((tuple(key), label if isinstance(label, str) else tuple(label)))[1:-1]
    content = concealed_json(jsonio.dumps(value))
    line = with_checksum(b'%b,%b,%d,"%b"]\n' % (head, content, tokens, follows.encode()))
    return Entry(line[_CHECKSUM].decode(), key, label, tokens, follows), line


def decode(line: bytes) -> Entry | None:
    """The line's entry, or None if it is damaged."""
    try:
        if _is_format_1(line):
            return _format_1_entry(line)
        if not is_intact(line):
            return None
        checksum, key, label, _, tokens, follows = jsonio.loads(line)
        return Entry(checksum, SessionKey(*key), _label(label), tokens, follows)
    except (ValueError, TypeError):
        return None


def value_in(line: bytes, missing: set[str] | None = None) -> Any:
    """The line's value with its secrets put back, or raise a `ValueError` if it is damaged."""
    if _is_format_1(line):
        return jsonio.loads(line)[2]
    if not is_intact(line):
        raise ValueError("wrong checksum")
    return revealed_json(line, missing)[3]


def with_checksum(rest: bytes) -> bytes:
    """Open a line's array with the checksum of the rest of the line."""
    return b'["%b",%b' % (_checksum(rest).encode(), rest)


def _checksum(checked: bytes | memoryview) -> str:
    return f"{zlib.crc32(checked):08x}"


def is_intact(line: bytes) -> bool:
    return line[_CHECKSUM] == _checksum(memoryview(line)[_CHECKED_FROM:]).encode()


def _is_format_1(line: bytes) -> bool:
    return line.startswith(b"[[")


def _label(stored: Any) -> CallKey | str:
    return stored if stored in (RESULT, PROVISIONAL, RESTART) else CallKey(*stored)


def _format_1_entry(line: bytes) -> Entry | None:
    match jsonio.loads(line):
        case [
            [str(), str(), int()] as key,
            ("result" | "provisional" | "restart" | [int(), str(), int() | str(), int()]) as label,
            dict() | None,
            int(tokens),
        ]:
            return Entry(_checksum(line), SessionKey(*key), _label(label), tokens, None)
    return None
