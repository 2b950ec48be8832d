"""Progress and messages, all on standard error, since standard output is for results.

In a terminal, progress is one line that is drawn again and again. In a log it is a new line every
half minute. The time left comes from how fast each stage's work has shrunk over the later half of
the time so far, and is not shown until every stage has been seen to move. So a quick start, before
a slow judge has answered once, promises nothing.
"""

import sys
import time
from collections import deque
from collections.abc import Mapping
from datetime import timedelta
from typing import Self

from harness.core.redaction import redact

_SECONDS_BETWEEN_LOG_LINES = 30
_SAMPLE_SECONDS = 0.5
_LONGEST_WINDOW = 900
_ERASE_LINE = "\r\x1b[K"


def say(message: str) -> None:
    """Print a message for the person who runs the command."""
    message = redact(message)
    print(f"{_ERASE_LINE if sys.stderr.isatty() else ''}{message}", file=sys.stderr, flush=True)


class Progress:
    """Shows how many of `total` things are done, for the length of a `with` block."""

    def __init__(self, noun: str, total: int, done: int = 0) -> None:
        self.total, self.done = total, done
        self._noun = noun
        self._started = self._logged_at = time.monotonic()
        self._samples: deque[tuple[float, Mapping[str, float]]] = deque()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if sys.stderr.isatty():
            print(_ERASE_LINE, end="", file=sys.stderr, flush=True)

    @property
    def is_due(self) -> bool:
        """Whether `show` would do anything, so that a caller can skip working out its figures."""
        return not self._samples or time.monotonic() - self._samples[-1][0] >= _SAMPLE_SECONDS

    def show(self, detail: str = "", work_left: Mapping[str, float] | None = None) -> None:
        """Update the display. `work_left` is by stage, where things pass through several."""
        if not self.is_due:
            return
        now = time.monotonic()
        self._samples.append((now, work_left or {self._noun: self.total - self.done}))
        window = min((now - self._started) / 2, _LONGEST_WINDOW)
        while len(self._samples) > 2 and self._samples[1][0] <= now - window:
            self._samples.popleft()

        count = f"{self.done:,} of {self.total:,} {self._noun}"
        line = ", ".join(filter(None, (count, detail, self._timing(now))))
        if sys.stderr.isatty():
            print(f"{_ERASE_LINE}{line}", end="", file=sys.stderr, flush=True)
        elif now - self._logged_at >= _SECONDS_BETWEEN_LOG_LINES:
            self._logged_at = now
            say(line)

    def _timing(self, now: float) -> str:
        (then, before), (_, latest) = self._samples[0], self._samples[-1]
        moved = {stage: before.get(stage, 0) - left for stage, left in latest.items() if left > 0}
        if not moved or min(moved.values()) <= 0:
            return f"{timedelta(seconds=round(now - self._started))} so far"
        seconds = max(latest[stage] / amount * (now - then) for stage, amount in moved.items())
        return f"about {timedelta(seconds=round(seconds))} left"
