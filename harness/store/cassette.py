"""Recorded calls to tools or models, as JSON lines that are sorted so that they diff well."""

import asyncio
from collections.abc import Awaitable, Callable
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, Literal, Self

from harness.core import jsonio
from harness.core.display import say
from harness.core.errors import CassetteMissError, InputError
from harness.core.frozen import Versioned
from harness.core.hashing import content_hash
from harness.core.instrument import Part
from harness.core.redaction import concealed_json, redact, revealed, search_again
from harness.store.files import parse_versioned, replacing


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
        self._keys_before_redaction: dict[str, str] = {}
        self._told_of: set[str] = set()
        self._recording: dict[str, asyncio.Lock] = {}
        self._grew = False
        search_again()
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
        digest = content_hash(request)
        if (key := self._find(request, digest)) is None:
            if not self.record:
                shown = redact(jsonio.dumps(request).decode())[:200]
                raise CassetteMissError(f"not on the cassette {self.path.name}: {shown}")
            async with self._recording.setdefault(digest, asyncio.Lock()):
                key = self._find(request, digest) or self._add(request, digest, await make())
        missing: set[str] = set()
        response = revealed(self._responses[key], missing)
        for name in sorted(missing - self._told_of):
            self._told_of.add(name)
            say(f"{self.path.name} replays a placeholder for the secret {name}, which is not set.")
        return response

    def _find(self, request: Any, digest: str) -> str | None:
        """Match a request as it was made, or else with whatever values its secrets have now."""
        key = self._keys_before_redaction.get(digest, digest)
        if key not in self._responses:
            key = content_hash(_concealed(request))
        return key if key in self._responses else None

    def _add(self, request: Any, digest: str, response: Any) -> str:
        if not self._grew:
            self._grew, self._header = True, self._fresh_header
            self._rewrite()
        call = {"request": _concealed(request), "response": _concealed(response)}
        if content_hash(call["request"]) != digest:
            call["request_hash"] = digest
        line = jsonio.dumps(call, sort_keys=True)
        with self.path.open("ab") as file:
            file.write(line + b"\n")
        return self._index(jsonio.loads(line))

    def _index(self, call: dict[str, Any]) -> str:
        key = content_hash(call["request"])
        self._responses[key] = call["response"]
        if "request_hash" in call:
            self._keys_before_redaction[call["request_hash"]] = key
        return key

    def _lines(self) -> list[bytes]:
        lines = self.path.read_bytes().splitlines() if self.path.exists() else []
        if self.record and lines and not _is_json(lines[-1]):
            lines.pop()  # torn by a crash while recording
        return lines

    def _rewrite(self) -> None:
        calls = sorted(filter(bytes.strip, self._lines()[1:]))
        with replacing(self.path) as draft:
            draft.write_bytes(b"\n".join([jsonio.dumps(dict(self._header)), *calls, b""]))

    def _load(self, kind: str) -> None:
        for number, line in enumerate(self._lines(), 1):
            try:
                if number == 1:
                    self._header = parse_versioned(line, str(self.path), _Header)
                elif line.strip():
                    self._index(jsonio.loads(line))
            except (ValueError, LookupError, TypeError):
                raise InputError(f"{self.path}:{number}: not a line of a cassette") from None
        if self._header.kind != kind:
            raise InputError(f"{self.path} is a cassette of {self._header.kind}, not of {kind}")


def _concealed(value: Any) -> Any:
    return jsonio.loads(concealed_json(jsonio.dumps(value)))


def _is_json(line: bytes) -> bool:
    try:
        jsonio.loads(line)
    except ValueError:
        return False
    return True
