"""Keeps users' code from choosing how and when the `harness` command's process ends.

This is for the command alone. A program or a notebook that calls the Python API owns its process,
and none of this is set up there.
"""

import ctypes
import faulthandler
import os
import signal
import sys
import threading
import traceback
from collections.abc import Callable
from contextlib import suppress
from typing import NoReturn

from harness.core.display import say
from harness.core.errors import ExitCode

_SECONDS_TO_EXIT = 5
"""For users' threads and `atexit` functions, once the command's work is done."""

_pid: int | None = None
_status: int | None = None
"""The command's own exit code, once it is known."""


def run_as_process(command: Callable[[], object]) -> NoReturn:
    """Run the command, and end the process with its exit code, whatever else is running."""
    global _pid, _status
    _pid = os.getpid()
    _guard_exits()
    try:
        command()
        _status = ExitCode.DONE
    except SystemExit as leaving:
        *_, (frame, line) = traceback.walk_tb(leaving.__traceback__)
        if frame.f_globals.get("__name__", "").startswith(("typer.", "click.", "harness.")):
            _status = int(leaving.code or 0)
        else:  # such as a signal handler of the user's, which may run at any moment
            _status = ExitCode.NO_MEASUREMENT
            say(f"error: {frame.f_code.co_filename}:{line} ended the command early")
    _replace_c_exit_status(_status)
    last_resort = threading.Timer(_SECONDS_TO_EXIT, os._exit, [_status])
    last_resort.daemon = True
    last_resort.start()
    sys.exit(_status)


def end_if_frozen_for(cpu_seconds: float) -> None:
    """Have the kernel end the command unless this is called again in time.

    No Python runs while C code, such as a regular expression, holds the interpreter's lock. CPU
    time is counted, so that a suspended job is not taken for a frozen one.
    """
    if _pid and sys.platform != "win32":
        signal.setitimer(signal.ITIMER_VIRTUAL, cpu_seconds)


def _guard_exits() -> None:
    exit_at_once = os._exit

    def exit_with_own_status(status: int) -> NoReturn:
        if os.getpid() != _pid:  # a forked child, as in multiprocessing
            exit_at_once(status)
        try:
            if _status is None:
                say(f"error: os._exit({status}) ended the command early; the same --out resumes")
            sys.stdout.flush()
        finally:
            exit_at_once(ExitCode.NO_MEASUREMENT if _status is None else _status)

    os._exit = exit_with_own_status
    _replace_c_exit_status(ExitCode.NO_MEASUREMENT)
    if sys.platform != "win32":  # shows where the process froze, before the signal ends it
        with suppress(RuntimeError):  # there is no standard error
            faulthandler.register(signal.SIGVTALRM, all_threads=False, chain=True)


def _replace_c_exit_status(status: int) -> None:
    """Make C's `exit`, which a compiled library may call, give this status. The last call wins."""
    if sys.platform == "linux":
        libc = ctypes.CDLL(None)
        libc["__cxa_atexit"](libc["_exit"], ctypes.c_void_p(status), None)
