"""How many requests may be in flight, and how many may start in a minute."""

import asyncio
import sys
import time
from collections import deque
from contextlib import suppress

from harness.core.display import say

_FILES_FOR_A_SLOT = 3
"""A request's connection, an idle one to another server, and one for a tool or a check."""
_OTHER_FILES = 128
_MOST_FILES = (2**20, 10_240)
"""What to ask for where there is no hard limit. macOS grants only the second."""


def concurrency_within_file_limit(wanted: int) -> int:
    """Raise the limit on open files as far as it goes, and return the concurrency that fits it."""
    if sys.platform == "win32":
        return wanted
    import resource

    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if soft == resource.RLIM_INFINITY:
        return wanted
    for higher in _MOST_FILES if hard == resource.RLIM_INFINITY else (hard,):
        with suppress(ValueError, OSError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, higher), hard))
            soft = max(soft, higher)
    fitting = max(1, (soft - _OTHER_FILES) // _FILES_FOR_A_SLOT)
    if fitting < wanted:
        say(f"Concurrency is {fitting:,} and not {wanted:,}, since only {soft:,} files may be open")
    return min(wanted, fitting)


class Slots:
    """A first-come semaphore whose size can adapt, up to a ceiling.

    A refusal shows what a server can take, which is the other requests in flight, so the size
    drops straight to that. It then grows slowly at first, and faster the longer none is refused.
    """

    def __init__(self, ceiling: int) -> None:
        self._ceiling = ceiling
        self._size = float(ceiling)
        self._taken = 0
        self._streak = 0
        self._waiting: deque[asyncio.Future[None]] = deque()

    async def __aenter__(self) -> None:
        if self._taken + 1 <= self._size and not self._waiting:
            self._taken += 1
            return
        turn = asyncio.get_running_loop().create_future()
        self._waiting.append(turn)
        try:
            await turn
        except asyncio.CancelledError:
            if not turn.cancelled():
                await self.__aexit__()
            raise

    async def __aexit__(self, *_: object) -> None:
        self._taken -= 1
        while self._waiting and self._taken + 1 <= self._size:
            turn = self._waiting.popleft()
            if not turn.done():
                self._taken += 1
                turn.set_result(None)

    def shrink(self, to: int) -> None:
        self._size = max(1, min(self._size, to))
        self._streak = 0

    def grow(self) -> None:
        if self._size < self._ceiling:
            self._streak += 1
            self._size = min(self._ceiling, self._size + min(1, self._streak / self._size**2))


class RateLimiter:
    """Spreads spending evenly under a cap for each minute."""

    def __init__(self, per_minute: float) -> None:
        self._seconds_each = 60 / per_minute
        self._free_at = 0.0
        self._queue = asyncio.Lock()

    async def spend(self, amount: float) -> None:
        async with self._queue:
            while (wait := self._free_at - time.monotonic()) > 0:
                await asyncio.sleep(wait)
            self._free_at = time.monotonic() + amount * self._seconds_each

    def correct(self, amount: float) -> None:
        """Charge or refund the difference between an estimate and the real amount."""
        self._free_at += amount * self._seconds_each
