"""The values in a JSON or JSONL file, one at a time, each with its line."""

import json
import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NoReturn, TextIO

from harness.core import jsonio
from harness.core.errors import InputError
from harness.files.opening import MAX_RECORD, lines_of, open_text

OnUnreadable = Callable[[InputError], None]
"""Is told of a record that cannot be read. If it returns, reading goes on after that record."""

MAX_DEPTH = 100
"""Levels of nesting in a value that is kept."""

_NOT_SPACE = re.compile(r"\S")
# One OTLP object may hold a day's spans, so it is given a span at a time.
_OTLP = re.compile(r'\{\s*"resourceSpans"')
_OTLP_LISTS = ("resourceSpans", "scopeSpans", "spans")
_HELD_PIECES = 1000
_UNSTORABLE = re.compile(r"\\u(?:0000|[dD][89a-fA-F])")


def refuse(problem: InputError) -> NoReturn:
    raise problem from None


def check_depth(value: Any) -> None:
    nested = (dict, list)
    level = [value] if isinstance(value, nested) else []
    for _ in range(MAX_DEPTH - 1):
        level = [
            item
            for each in level
            for item in (each.values() if isinstance(each, dict) else each)
            if isinstance(item, nested)
        ]
        if not level:
            return
    if any(level):
        raise ValueError(f"nested more than {MAX_DEPTH} levels deep")


def json_lines(path: Path, on_unreadable: OnUnreadable = refuse) -> Iterator[tuple[str, Any]]:
    name = str(path)
    with open_text(path) as file:
        for number, line in enumerate(lines_of(file, path), 1):
            if line.isspace():
                continue
            if number == 1 and line.strip() in ("[", "{"):  # indented JSON under this suffix
                yield from json_values(path)
                return
            try:
                value = jsonio.loads(line)
            except (ValueError, RecursionError) as error:
                on_unreadable(InputError(f"{path}:{number}: not valid JSON: {_cause(error)}"))
            else:
                yield f"{name}:{number}", value


def json_values(path: Path) -> Iterator[tuple[str, Any]]:
    """The items of a top-level array, or else the top-level values."""
    with open_text(path) as file:
        stream = _Stream(file, path)
        if not stream.take("["):
            while stream.peek():
                yield from stream.pieces(_OTLP_LISTS) if stream.is_at(_OTLP) else [stream.value()]
            return
        for count in stream.items("]"):
            place, value = stream.value()
            yield f"{place} (record {count})", value
        if stream.peek():
            raise InputError(f"{stream.place}: text follows the array: is this a .jsonl file?")


class _Stream:
    """Decodes from a window on the file. Streaming parsers refuse the NaN that real logs have."""

    def __init__(self, file: TextIO, path: Path) -> None:
        self._file = file
        self._path = path
        self._text = ""
        self._at = 0
        self._line = 1
        self._decode = json.JSONDecoder().raw_decode

    @property
    def place(self) -> str:
        return f"{self._path}:{self._line}"

    def peek(self) -> str:
        while not (found := _NOT_SPACE.search(self._text, self._at)):
            self._advance(len(self._text))
            if not self._widen():
                return ""
        self._advance(found.start())
        return found[0]

    def take(self, mark: str) -> bool:
        if found := self.peek() == mark:
            self._at += 1
        return found

    def is_at(self, pattern: re.Pattern[str]) -> bool:
        return bool(pattern.match(self._text, self._at))

    def items(self, closing: str) -> Iterator[int]:
        """Counts the items up to the closing mark. The caller reads each."""
        count = 0
        while not self.take(closing):
            if count and not self.take(","):
                raise InputError(f"{self.place}: not valid JSON: expected `,` or `{closing}`")
            count += 1
            yield count

    def pieces(self, lists: tuple[str, ...]) -> Iterator[tuple[str, Any]]:
        """An object with nested `lists`, once for each innermost item, as if that were alone."""
        if not lists or not self.take("{"):
            yield self.value()
            return
        fields: dict[str, Any] = {}
        held: list[tuple[str, Any]] = []
        """The latest pieces, as a field that belongs to them may follow their list."""
        count, is_split = 0, False
        for _ in self.items("}"):
            name = self.value()[1]
            if not isinstance(name, str) or not self.take(":"):
                raise InputError(f"{self.place}: not valid JSON: expected a name and `:`")
            if name == lists[0] and self.take("["):
                is_split = True
                inner = (piece for _ in self.items("]") for piece in self.pieces(lists[1:]))
                for count, piece in enumerate(inner, 1):
                    held.append(piece)
                    if count % _HELD_PIECES == 0:
                        yield from ((at, fields | {name: [each]}) for at, each in held)
                        held = []
            elif name == "resource" and count > len(held):
                raise InputError(f"{self.place}: `resource` must come before so many spans")
            else:
                fields[name] = self.value()[1]
        yield from ((at, fields | {lists[0]: [each]}) for at, each in held)
        if not is_split:
            yield self.place, fields

    def value(self) -> tuple[str, Any]:
        self.peek()
        while True:
            try:
                value, end = self._decode(self._text, self._at)
                if _UNSTORABLE.search(self._text, self._at, end):
                    value = jsonio.scrub(value)
            except (ValueError, RecursionError) as error:
                if isinstance(error, json.JSONDecodeError):
                    near_the_end = error.pos > len(self._text) - 16
                    if (near_the_end or error.msg.startswith("Unterminated")) and self._widen():
                        continue
                    self._advance(error.pos)
                raise InputError(f"{self.place}: not valid JSON: {_cause(error)}") from None
            place = self.place
            self._advance(end)
            return place, value

    def _advance(self, to: int) -> None:
        self._line += self._text.count("\n", self._at, to)
        self._at = to

    def _widen(self) -> bool:
        held = len(self._text) - self._at
        if held >= MAX_RECORD:
            raise InputError(f"{self.place}: a value is over the limit of {MAX_RECORD >> 20} MB")
        if more := self._file.read(min(max(2**20, 7 * held), MAX_RECORD - held)):
            self._text, self._at = self._text[self._at :] + more, 0
        return bool(more)


def _cause(error: Exception) -> str:
    if isinstance(error, json.JSONDecodeError):
        if error.doc.startswith(("```", "//", "#"), error.pos):
            return "remove the comment or code fence"
        before = error.doc[max(0, error.pos - 200) : error.pos].rstrip()
        if before.endswith(",") and error.doc.startswith(("}", "]"), error.pos):
            return "remove the comma after the last item"
        return f"{error.msg}, at column {error.colno}"
    return "nested too deeply" if isinstance(error, RecursionError) else str(error)
