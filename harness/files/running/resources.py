"""Tells when the process has run out of files or threads, which is no one call's fault."""

import errno
import os
import traceback

from harness.core.errors import MeasurementError

_NO_FILES = (errno.EMFILE, errno.ENFILE)
_SIGNS = {
    "[Errno 24]": "open files",
    "[Errno 23]": "open files",
    "can't start new thread": "threads",
}


def lack_of_files() -> MeasurementError | None:
    """The error that stops the run, if no file can be opened now."""
    try:
        os.close(os.open(os.devnull, os.O_RDONLY))
    except OSError as error:
        if error.errno in _NO_FILES:
            return _ran_out_of("open files")
    return None


def lack_behind(error: BaseException) -> MeasurementError | None:
    """The error that stops the run, if this one comes of a lack, however a library wrapped it."""
    for line in traceback.TracebackException.from_exception(error, limit=0).format():
        if lacking := next((what for sign, what in _SIGNS.items() if sign in line), None):
            return _ran_out_of(lacking)
    return lack_of_files()


def _ran_out_of(what: str) -> MeasurementError:
    return MeasurementError(
        f"the process ran out of {what}. Lower `concurrency`, raise the system's limit, or mend "
        "the agent, tool or check that keeps them; the same --out resumes"
    )
