"""The journal keeps every finished call, so that a resumed run repeats only those in flight.

Each writer appends lines to a segment of its own, so it needs neither a database nor locks that a
shared file system may lack. A session records its calls, and ends with a result. Memory holds
only where things are, never the text.
"""

import secrets
import time
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple, Self

from harness.core import jsonio
from harness.core.session import SessionKey

_RESULT, _PROVISIONAL, _RESTART = "result", "provisional", "restart"


class CallKey(NamedTuple):
    turn: int
    role: str
    step: int | str = 0
    attempt: int = 0
    """Counts resamples, never transport retries."""


class _Place(NamedTuple):
    segment: str
    offset: int


class Journal:
    def __init__(self, folder: Path) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        self.folder = folder
        self._files: dict[str, BinaryIO] = {}
        self._read_up_to: dict[str, int] = {}
        self._calls: dict[SessionKey, dict[CallKey, _Place]] = {}
        self._results: dict[SessionKey, _Place] = {}
        self._provisional: dict[SessionKey, _Place] = {}
        self._own: BinaryIO | None = None
        self._own_name = ""
        self.tokens = 0
        """Spent on all the calls on record."""
        self.refresh()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._end_segment()
        for file in self._files.values():
            file.close()

    def refresh(self) -> None:
        """Catch up with what other writers have appended."""
        self._end_segment()
        for path in sorted(self.folder.glob("*.jsonl")):
            self._read_segment(path.name)

    def of_session(self, key: SessionKey) -> "SessionJournal":
        places = self._calls.get(key, {})
        return SessionJournal(
            self, key, {call: self._value_at(place) for call, place in places.items()}
        )

    def is_finished(self, key: SessionKey) -> bool:
        return key in self._results

    def has_result(self, key: SessionKey) -> bool:
        return key in self._results or key in self._provisional

    def result(self, key: SessionKey) -> Any:
        """The session's result, final or provisional, or None."""
        place = self._results.get(key) or self._provisional.get(key)
        return place and self._value_at(place)

    @property
    def provisional(self) -> frozenset[SessionKey]:
        """The sessions whose result is a failure that is worth trying again."""
        return frozenset(self._provisional)

    @property
    def finished(self) -> int:
        return len(self._results)

    def calls_under_way(self) -> Counter[str]:
        """Count the calls of unfinished sessions by role, without resamples and tool steps."""
        return Counter(
            call.role
            for key, calls in self._calls.items()
            if key not in self._provisional
            for call in calls
            if not call.attempt and not (call.role == "arm" and call.step)
        )

    def finish(self, key: SessionKey, result: Any, *, provisional: bool = False) -> None:
        self.append(key, _PROVISIONAL if provisional else _RESULT, result)

    def append(self, key: SessionKey, entry: CallKey | str, value: Any, tokens: int = 0) -> None:
        if self._own is None:
            # Names sort by age, so that a later attempt is read after the one it replaces.
            self._own_name = f"{time.time_ns():020}-{secrets.token_hex(4)}.jsonl"
            self._own = (self.folder / self._own_name).open("xb")
        place = _Place(self._own_name, self._read_up_to.get(self._own_name, 0))
        label = entry if isinstance(entry, str) else tuple(entry)
        size = self._own.write(jsonio.dumps((tuple(key), label, value, tokens)) + b"\n")
        self._own.flush()
        self._read_up_to[self._own_name] = place.offset + size
        self.tokens += tokens
        self._index(key, entry, place)

    def _end_segment(self) -> None:
        if self._own is not None:
            own, self._own = self._own, None
            own.close()

    def _index(self, key: SessionKey, entry: CallKey | str, place: _Place) -> None:
        if key in self._results:
            return
        if isinstance(entry, CallKey):
            self._calls.setdefault(key, {})[entry] = place
        elif entry == _PROVISIONAL:
            self._provisional[key] = place
        else:
            self._calls.pop(key, None)
            if entry == _RESULT:
                self._results[key] = place
                self._provisional.pop(key, None)

    def _read_segment(self, name: str) -> None:
        for offset, (key, label, _, tokens) in self._new_lines(name):
            self.tokens += tokens
            entry = label if isinstance(label, str) else CallKey(*label)
            self._index(SessionKey(*key), entry, _Place(name, offset))

    def _new_lines(self, name: str) -> Iterator[tuple[int, Any]]:
        # Opened afresh, since that is when a network file system shows another host's writes.
        with (self.folder / name).open("rb") as file:
            offset = file.seek(self._read_up_to.get(name, 0))
            for line in file:
                if not line.endswith(b"\n"):
                    return  # still being written, or torn by a crash
                try:
                    yield offset, jsonio.loads(line)
                except ValueError:
                    return  # lost in a power cut; what follows may depend on it
                offset = self._read_up_to[name] = offset + len(line)

    def _value_at(self, place: _Place) -> Any:
        if place.segment not in self._files:
            self._files[place.segment] = (self.folder / place.segment).open("rb")
        file = self._files[place.segment]
        file.seek(place.offset)
        return jsonio.loads(file.readline())[2]


class SessionJournal:
    """One session's part of the journal."""

    def __init__(self, journal: Journal, key: SessionKey, earlier: dict[CallKey, Any]) -> None:
        self.key = key
        self.earlier = earlier
        """What earlier attempts at the session recorded."""
        self._journal = journal

    def record(self, call: CallKey, value: Any, tokens: int = 0) -> None:
        self._journal.append(self.key, call, value, tokens)

    def restart(self) -> None:
        """Forget every call, for a session that cannot go on from where it was."""
        self.earlier = {}
        self._journal.append(self.key, _RESTART, None)
