"""Turns `os._exit` in users' code into an exception, in every thread that such code starts.

Other code in the process, and forked children, exit as they always do.
"""

import os
import threading
from collections.abc import Callable
from functools import cache, partial
from typing import NoReturn

from harness.files.running.call import Call, CallThread, current_call
from harness.files.running.clock import the_clock


class ProcessExit(SystemExit):
    """Users' code called `os._exit`."""


@cache
def guard_exits() -> None:
    """Set this up once and for good, since users' threads may outlive a run."""
    pid, exit_at_once, start_thread = os.getpid(), os._exit, threading.Thread.start

    def exit_unless_users_code(status: int) -> NoReturn:
        if current_call.get() and os.getpid() == pid:
            raise ProcessExit(f"os._exit({status})")
        exit_at_once(status)

    def start_for_current_call(self: threading.Thread) -> None:
        if (call := current_call.get()) and not isinstance(self, CallThread):
            self.run = partial(_run_for, call, self.run)  # type: ignore[method-assign]
        start_thread(self)

    os._exit = exit_unless_users_code
    threading.Thread.start = start_for_current_call  # type: ignore[method-assign]


def _run_for(call: Call, run: Callable[[], None]) -> None:
    current_call.set(call)
    try:
        run()
    except ProcessExit as error:  # `sys.exit` ends only its own thread, here as anywhere
        the_clock().charge_exit(call, error)
