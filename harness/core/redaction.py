"""Keeps secrets out of all that is stored or shown, in a way that no result depends on.

Models, rules and users' code always see the real text. Only on its way to a file or the terminal
does a secret become a placeholder that names it, and says how it was spelt:

    password [redacted:$DB_PASSWORD]        {"password": "[redacted:$DB_PASSWORD:json]"}

Text for people goes through `redact`. Data that is read again goes through `Redactor.conceal`, and
`Redactor.reveal` gives it back exactly, as long as the reader has the secret too. Text that only
looks like a placeholder is stored with a further $, so that it never turns into a secret.
"""

import base64
import html
import json
import math
import re
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import lru_cache
from itertools import product
from typing import Any
from urllib.parse import quote, quote_plus

from harness.core import jsonio, secrets
from harness.core.secrets import Secret

_MARK = "[redacted:$"  # with the $, since logs hold the likes of [redacted:email]
_PLACEHOLDER = re.compile(
    r"\[redacted:\$(?P<escape>\$*)(?P<name>\w+)(?P<encodings>(?::[a-z\d]+)*)\]"
)
_SHORTEST_HALVED = 28
_SECONDS_BETWEEN_SEARCHES = 0.5
_ROOM_IN_A_VARIABLE = 100_000

_ENCODINGS: dict[str, Callable[[str], str]] = {
    "json": lambda text: json.dumps(text, ensure_ascii=False)[1:-1],
    "ascii": lambda text: json.dumps(text)[1:-1],
    "script": lambda text: _encoded(text, ["json"]).replace("<", r"\u003c"),
    "go": lambda text: _encoded(text, ["script"]).replace(">", r"\u003e").replace("&", r"\u0026"),
    "slashes": lambda text: _encoded(text, ["ascii"]).replace("/", r"\/"),
    "repr": lambda text: repr(text)[1:-1],
    "quotes": lambda text: repr(f'"{text}')[2:-1],  # inside a longer text that has both quotes
    "escaped": lambda text: ascii(text)[1:-1],
    "bytes": lambda text: repr(text.encode())[2:-1],
    "url": lambda text: quote(text, safe=""),
    "path": quote,
    "form": quote_plus,
    "query": lambda text: quote_plus(text, safe="!$'()*,/:?@"),
    "html": html.escape,
    "markup": lambda text: html.escape(text).replace("&quot;", "&#34;").replace("&#x27;", "&#39;"),
    "markdown": lambda text: re.sub(r"[_*]", r"\\\g<0>", text),
    "base64": lambda text: base64.b64encode(text.encode()).decode().rstrip("="),
    # As in `Authorization: Basic`, where the key follows a user's name of any length.
    "inside0": lambda text: _inside_base64(text, 0),
    "inside1": lambda text: _inside_base64(text, 1),
    "inside2": lambda text: _inside_base64(text, 2),
    # Errors quote only the start of a long answer, and may cut a key just before its end.
    "half": lambda text: text[: len(text) // 2] if len(text) >= _SHORTEST_HALVED else text,
}
_NESTING = ("json", "ascii", "repr")
"""Applied on top of another, as when an error's text is put in a tool's JSON result."""


class Redactor:
    """Replaces these secrets, in every spelling, and puts them back."""

    def __init__(self, known: Sequence[Secret]) -> None:
        self._values = dict(known)
        self._placeholders: dict[str, str] = {}
        for name, value in known:
            for spelling, encodings in _spellings(jsonio.scrub(value)):
                placeholder = f"{_MARK}{':'.join((name, *encodings))}]"
                self._placeholders.setdefault(spelling, placeholder)
        spellings = sorted(self._placeholders, key=len, reverse=True)
        # One pass, so that no placeholder is itself searched for secrets.
        self._pattern = re.compile("|".join([_PLACEHOLDER.pattern, *map(re.escape, spellings)]))
        self._signs = [_MARK, *_shortest_of(spellings)]
        self._signs_in_json = [jsonio.dumps(sign)[1:-1] for sign in self._signs]

    def must_conceal(self, serialised: bytes) -> bool:
        """A quick test of a value's JSON. If it is false, `conceal` would change nothing."""
        return max(map(serialised.find, self._signs_in_json)) >= 0  # quicker than `in`

    def redact(self, text: str) -> str:
        return self._replace(text, lambda found: self._placeholders.get(found[0], found[0]))

    def redact_for_good(self, value: Any) -> Any:
        return _map_text(value, lambda text: self._replace(text, lambda _: "[redacted]"))

    def short_spellings(self) -> dict[str, str]:
        """The placeholders of as many spellings as fit in a variable, with the longest first."""
        fitting, room = [], _ROOM_IN_A_VARIABLE
        for pair in sorted(self._placeholders.items(), key=lambda pair: len(pair[0])):
            if (room := room - len(json.dumps(pair))) > 0:
                fitting.append(pair)
        return dict(reversed(fitting))

    def conceal(self, value: Any) -> Any:
        """A copy of a JSON value with a placeholder for each secret."""
        return _map_text(value, lambda text: self._replace(text, self._concealed))

    def reveal(self, value: Any, missing: set[str] | None = None) -> Any:
        """Undo `conceal`. A secret that is not known here stays a placeholder, and is `missing`."""

        def put_back(found: re.Match[str]) -> str:
            if found["escape"]:
                return found[0].replace("$", "", 1)
            if (secret := self._secret_behind(found)) is None:
                if missing is not None:
                    missing.add(found["name"])
                return found[0]
            if found["name"] not in self._values:  # the writer's config declared it
                secrets.declare_variable(found["name"])
            return secret

        return _map_text(
            value, lambda text: _PLACEHOLDER.sub(put_back, text) if _MARK in text else text
        )

    def _replace(self, text: str, replacement: Callable[[re.Match[str]], str]) -> str:
        has_a_sign = any(sign in text for sign in self._signs)
        return self._pattern.sub(replacement, text) if has_a_sign else text

    def _concealed(self, found: re.Match[str]) -> str:
        if found["name"] is None:
            return self._placeholders[found[0]]
        would_change = found["escape"] or self._secret_behind(found) is not None
        return found[0].replace("$", "$$", 1) if would_change else found[0]

    def _secret_behind(self, placeholder: re.Match[str]) -> str | None:
        name, encodings = placeholder["name"], placeholder["encodings"].split(":")[1:]
        value = self._values.get(name) or secrets.value_of_variable(name)
        if value is None or len(encodings) > 3 or not _ENCODINGS.keys() >= set(encodings):
            return None
        return _encoded(jsonio.scrub(value), encodings)


def redactor() -> Redactor:
    """The redactor for the secrets that the process holds now."""
    return _redactor_for(tuple(secrets.find_secrets()))


def recent_redactor() -> Redactor:
    """A quick `redactor`, for every call or row. It sees a new variable at once, and a changed
    value within half a second."""
    return _redactor_at(secrets.fingerprint(), time.monotonic() // _SECONDS_BETWEEN_SEARCHES)


def search_again() -> None:
    """Make `recent_redactor` exact, at the start of a piece of work."""
    _redactor_at.cache_clear()


def redact(text: str, also: Iterable[str] = ()) -> str:
    """The text without secrets, for people to read.

    `also` is for a server's error, in which even a key that is an ordinary word must not show.
    """
    if extra := [Secret("key", value) for value in also if value in text]:
        text = Redactor(extra).redact_for_good(text)
    return redactor().redact(text)


def excerpt(value: Any) -> str:
    """The start of a value, for a message. It is redacted first, since half a key would not be."""
    return str(jsonio.scrub(redact(repr(value))[:80]))


def redacted_for_good(value: Any) -> Any:
    """A JSON value with `[redacted]` for each secret, for data that is the same for any reader."""
    current, serialised = recent_redactor(), jsonio.dumps(value)
    if not current.must_conceal(serialised):
        return value
    return current.redact_for_good(jsonio.loads(serialised))


def concealed_json(serialised: bytes, *, indent: bool = False) -> bytes:
    """JSON without secrets, for `revealed_json` to read."""
    current = recent_redactor()
    if not current.must_conceal(serialised):
        return serialised
    return jsonio.dumps(current.conceal(jsonio.loads(serialised)), indent=indent)


def holds_placeholders(serialised: bytes) -> bool:
    """To serialise a value and search that is far quicker than a walk through it."""
    return _MARK.encode() in serialised


def revealed(value: Any, missing: set[str] | None = None) -> Any:
    """A JSON value with its secrets put back."""
    has_any = holds_placeholders(jsonio.dumps(value))
    return recent_redactor().reveal(value, missing) if has_any else value


def revealed_json(serialised: bytes, missing: set[str] | None = None) -> Any:
    value = jsonio.loads(serialised)
    return recent_redactor().reveal(value, missing) if holds_placeholders(serialised) else value


_redactor_for = lru_cache(maxsize=1)(Redactor)


@lru_cache(maxsize=1)
def _redactor_at(*_moment: object) -> Redactor:
    return redactor()


def _spellings(value: str) -> Iterator[tuple[str, Sequence[str]]]:
    """Give each spelling of a value with the encodings that make it, the plainest first."""
    for encodings in (
        (),
        *product(_ENCODINGS),
        *product(_ENCODINGS, _NESTING),
        *product(_NESTING, repeat=3),
    ):
        yield _encoded(value, encodings), encodings


def _encoded(value: str, encodings: Sequence[str]) -> str:
    for name in encodings:
        value = _ENCODINGS[name](value)
    return value


def _inside_base64(value: str, bytes_before: int) -> str:
    """The characters of a longer text's Base64 that this value alone decides."""
    data = bytes(bytes_before) + value.encode()
    first, last = math.ceil(bytes_before * 4 / 3), len(data) * 4 // 3
    return base64.b64encode(data).decode()[first:last]


def _shortest_of(spellings: Sequence[str]) -> list[str]:
    """Leave out each that holds another, since a search for the other finds it too."""
    kept: list[str] = []
    for spelling in sorted(spellings, key=len):
        if not any(shorter in spelling for shorter in kept):
            kept.append(spelling)
    return kept


def _map_text(value: Any, change: Callable[[str], str]) -> Any:
    if isinstance(value, str):
        return change(value)
    if isinstance(value, dict):
        return {change(key): _map_text(item, change) for key, item in value.items()}
    if isinstance(value, list):
        return [_map_text(item, change) for item in value]
    return value
