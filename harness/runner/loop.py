"""Runs the one async path from ordinary code."""

import asyncio
import gc
import signal
import sys
import threading
from collections.abc import Coroutine, Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import contextmanager, redirect_stdout, suppress
from typing import Any, TypeVar

from harness.core.errors import MeasurementError
from harness.files.usercode import describe
from harness.models.trials import remembering_trials

if sys.platform == "win32":
    from asyncio import new_event_loop
else:
    from uvloop import new_event_loop

T = TypeVar("T")


@contextmanager
def collecting_seldom() -> Iterator[None]:
    """At Python's threshold of 700, the collector keeps scanning cases and calls in flight."""
    before = gc.get_threshold()
    gc.set_threshold(max(before[0], 50_000))
    try:
        yield
    finally:
        gc.set_threshold(*before)


def run_async(work: Coroutine[Any, Any, T]) -> T:
    """Run the work to its end. Ctrl-C and SIGTERM cancel it first, so that it cleans up."""
    loop = new_event_loop()
    with remembering_trials():
        task = loop.create_task(work)

    def cancel(*_: object) -> None:
        with suppress(RuntimeError):  # the work has just ended, and its loop is closed
            loop.call_soon_threadsafe(task.cancel)

    def run() -> T:
        try:
            with collecting_seldom(), asyncio.Runner(loop_factory=lambda: loop) as runner:
                return runner.get_loop().run_until_complete(task)
        except SystemExit as leaving:  # from users' code that is no call, such as a validator
            raise MeasurementError(f"stopped by {describe(leaving)}") from None

    is_main = threading.current_thread() is threading.main_thread()
    previous = signal.signal(signal.SIGTERM, cancel) if is_main else None
    # Its own thread, since a notebook's already runs a loop. What agents print is no result.
    with redirect_stdout(sys.stderr), ThreadPoolExecutor(1, "harness") as thread:
        try:
            running = thread.submit(run)
            # Polars sets its signal handler so that a wait with no limit never sees Ctrl-C.
            while not running.done():
                wait([running], timeout=0.2)
            return running.result()
        except (KeyboardInterrupt, SystemExit):
            cancel()
            raise
        except asyncio.CancelledError:
            raise MeasurementError("stopped by SIGTERM; the same --out resumes") from None
        finally:
            if is_main:
                signal.signal(signal.SIGTERM, previous)
