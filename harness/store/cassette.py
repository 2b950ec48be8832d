"""Recorded calls to tools or models, as JSON lines that are sorted so that they diff well."""

import asyncio
from collections.abc import Awaitable, Callable
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, Literal, Self

from harness.core import jsonio
from harness.core.errors import CassetteMissError, InputError
from harness.core.frozen import Versioned
from harness.core.hashing import content_hash
from harness.core.instrument import Part
from harness.store.files import parse_versioned, write_atomically


class _Header(Versioned):
    kind: str
    recorded: str


class Cassette:
    def __init__(self, path: Path, kind: Literal["tools", "models"], *, record: bool) -> None:
        self.path, self.record = path, record
        today = datetime.now(UTC).date().isoformat()
        self._fresh_header = _Header(kind=kind, recorded=today)
        self._header = self._fresh_header
        self._responses: dict[str, Any] = {}
        self._recording: dict[str, asyncio.Lock] = {}
        self._grew = False
        if path.exists():
            self._load(kind)
        elif not record:
            raise InputError(f"{path}: no such cassette; make it with --record")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._grew:
            self._rewrite()

    @property
    def part(self) -> Part:
        return Part.of(self.path.name, self._responses, recorded=self._header.recorded)

    async def play(self, request: Any, make: Callable[[], Awaitable[Any]]) -> Any:
        """The recorded response. While recording, a new request is made once and added."""
        key = content_hash(request)
        if key not in self._responses:
            if not self.record:
                shown = jsonio.dumps(request).decode()[:200]
                raise CassetteMissError(f"not on the cassette {self.path.name}: {shown}")
            async with self._recording.setdefault(key, asyncio.Lock()):
                if key not in self._responses:
                    self._add(key, request, await make())
        return self._responses[key]

    def _add(self, key: str, request: Any, response: Any) -> None:
        if not self._grew:
            self._grew, self._header = True, self._fresh_header
            self._rewrite()
        line = jsonio.dumps({"request": request, "response": response}, sort_keys=True)
        with self.path.open("ab") as file:
            file.write(line + b"\n")
        self._responses[key] = jsonio.loads(line)["response"]

    def _lines(self) -> list[bytes]:
        lines = self.path.read_bytes().splitlines() if self.path.exists() else []
        if self.record and lines and not _is_json(lines[-1]):
            lines.pop()  # torn by a crash while recording
        return lines

    def _rewrite(self) -> None:
        calls = sorted(filter(bytes.strip, self._lines()[1:]))
        write_atomically(self.path, b"\n".join([jsonio.dumps(dict(self._header)), *calls, b""]))

    def _load(self, kind: str) -> None:
        for number, line in enumerate(self._lines(), 1):
            try:
                if number == 1:
                    self._header = parse_versioned(line, str(self.path), _Header)
                elif line.strip():
                    call = jsonio.loads(line)
                    self._responses[content_hash(call["request"])] = call["response"]
            except (ValueError, LookupError, TypeError):
                raise InputError(f"{self.path}:{number}: not a line of a cassette") from None
        if self._header.kind != kind:
            raise InputError(f"{self.path} is a cassette of {self._header.kind}, not of {kind}")


def _is_json(line: bytes) -> bool:
    try:
        jsonio.loads(line)
    except ValueError:
        return False
    return True
