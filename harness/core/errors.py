"""Errors, named for the boundary where they arise.

A `HarnessError` stops a command and reaches the user as one message. A `CallError` ends one
session or voids one score, and the run goes on.
"""

from enum import IntEnum
from typing import ClassVar, Literal

from harness.core.redaction import redact

CallFailure = Literal["server_error", "context_overflow", "cassette_miss", "blocked", "user_error"]


class ExitCode(IntEnum):
    DONE = 0
    GATE_FAILED = 1
    BAD_INPUT = 2
    CANNOT_TELL = 3
    NO_MEASUREMENT = 4


class HarnessError(Exception):
    """Something that the user can mend. The message names the place and the cause."""

    exit_code: ClassVar[ExitCode]

    def __str__(self) -> str:
        return redact(super().__str__())


class InputError(HarnessError):
    """A file, an option or a request cannot be used as given."""

    exit_code = ExitCode.BAD_INPUT


class MeasurementError(HarnessError):
    """The input was fine, but no valid measurement can come of it."""

    exit_code = ExitCode.NO_MEASUREMENT


class Unavailable(Exception):
    """For an agent to raise when a service that it needs is down, by no fault of its own.

    The call is tried again. If the outage lasts, the session is excluded.
    """


class CallError(Exception):
    """A call to a model or an external tool gave no answer, and its retries are spent."""

    cause: ClassVar[CallFailure] = "server_error"


class RequestRefusedError(CallError):
    """The server understood the request and will not take it, however often it is sent."""


class BlockedError(RequestRefusedError):
    """A content filter stopped the call. Nothing shows that the model's reply was the cause."""

    cause = "blocked"


class OutputBlockedError(BlockedError):
    """The server withheld the model's reply: its filter stopped it, or it could not parse it."""


class ContextOverflowError(CallError):
    """The prompt has outgrown the model's context, so no retry can help."""

    cause = "context_overflow"


class CassetteMissError(CallError):
    """A cassette under replay has no record of the call."""

    cause = "cassette_miss"
