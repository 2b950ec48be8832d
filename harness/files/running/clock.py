"""Times the calls that are under way, and charges each only for the time that was its own.

One thread looks at them many times a second. A call's clock stands still while another's code
blocks the event loop that it needs, or another's threads crowd the interpreter, which shows in
that this thread wakes late.
"""

import os
import threading
import time
from collections import Counter, defaultdict
from functools import cache

from harness.core.display import say
from harness.core.process import end_if_frozen_for
from harness.files.running.call import Call, Raised
from harness.files.running.loop import Step, UsersLoop
from harness.files.running.resources import lack_of_files

_TICK = 0.025
_LEAST_PATIENCE = 0.2
_FROZEN_AFTER_TIMEOUT = 10 * (os.cpu_count() or 1)
"""CPU seconds past the longest timeout. Native threads add theirs while Python merely waits."""
_FROZEN_BETWEEN_CALLS = 300 + _FROZEN_AFTER_TIMEOUT


class Clock:
    def __init__(self) -> None:
        self.loop = UsersLoop(self.charge_exit)
        self._calls: set[Call] = set()
        self._longest_timeout = 0.0
        self._has_calls = threading.Event()
        self._loop_came_round = threading.Event()
        self._times_stuck: Counter[str] = Counter()
        """By owner, how often in a row its code has blocked the loop for good."""
        threading.Thread(target=self._watch, daemon=True).start()

    def start(self, call: Call) -> None:
        self._calls.add(call)
        if call.timeout > self._longest_timeout or not self._has_calls.is_set():
            self._longest_timeout = max(self._longest_timeout, call.timeout)
            end_if_frozen_for(self._longest_timeout + _FROZEN_AFTER_TIMEOUT)
            self._has_calls.set()

    def stop(self, call: Call, *, returned: bool) -> None:
        self._calls.discard(call)
        if returned:
            self._times_stuck.pop(call.owner, None)

    def charge_exit(self, call: Call, error: BaseException) -> None:
        """Fail the call whose task or thread tried to exit, or if it is over, its owner's next."""
        running = [each for each in (call, *self._calls.copy()) if not each.outcome.done()]
        if own := next((each for each in running if each.owner == call.owner), None):
            own.finish(Raised(error))
        else:
            say(f"A task or thread of {call.owner} tried to end the process after its call")

    def _watch(self) -> None:
        while True:
            self._has_calls.clear()
            before = time.monotonic()
            while self._calls:
                end_if_frozen_for(self._longest_timeout + _FROZEN_AFTER_TIMEOUT)
                self._loop_came_round.clear()
                self.loop.call_soon_threadsafe(self._loop_came_round.set)
                time.sleep(_TICK)
                now = time.monotonic()
                self._charge(now - before, now)
                before = now
            end_if_frozen_for(_FROZEN_BETWEEN_CALLS)  # a call may have left a thread behind
            self._has_calls.wait(timeout=1)

    def _charge(self, elapsed: float, now: float) -> None:
        calls = self._calls.copy()
        if lack := lack_of_files():  # seen here too, since users' code may hide the error
            for call in calls:
                call.abort(lack)
            return
        step = None if self._loop_came_round.is_set() else self.loop.step
        is_late = elapsed > 2 * _TICK
        crowding = _busiest_owner(calls) if is_late else None

        def own_time(call: Call) -> float:
            if crowding:
                return elapsed if call.owner == crowding else 0
            return _TICK if is_late else elapsed  # the machine is busy, or the job was suspended

        for call in calls:
            if step and call.is_on_loop and call is not step.call:
                continue
            call.seconds_used += min(own_time(call), now - call.began)
            if call.seconds_used >= call.timeout:
                call.abort(TimeoutError())
        if step:
            step.seconds_used += own_time(step.call)
            self._free_loop_if_stuck(step)

    def _free_loop_if_stuck(self, step: Step) -> None:
        # Such calls can only time out one after another, so each in a row gets half as long.
        call = step.call
        patience = call.timeout * 0.5 ** self._times_stuck[call.owner]
        if step.seconds_used >= max(patience, _LEAST_PATIENCE):
            self._times_stuck[call.owner] += 1
            call.abort(TimeoutError(f"blocked the event loop for {step.seconds_used:.1f} s"))
            try:
                self.loop.leave_behind(step)
            except RuntimeError as error:  # there is no thread to take the loop over
                for each in self._calls.copy():
                    each.finish(Raised(error))


def _busiest_owner(calls: set[Call]) -> str | None:
    """Whose running threads have used the most CPU time, if it is enough to matter."""
    used: defaultdict[str, float] = defaultdict(float)
    for call in calls:
        used[call.owner] += sum(thread.cpu_seconds() for thread in call.threads.copy())
    busy = [owner for owner, seconds in used.items() if seconds > _TICK]
    return max(busy, key=used.__getitem__, default=None)


@cache
def the_clock() -> Clock:
    return Clock()


if hasattr(os, "register_at_fork"):  # a forked child has none of the threads
    os.register_at_fork(after_in_child=the_clock.cache_clear)
