"""Keeps what start-up checks have found out until their command ends, so that none is made twice.

A command opens its judge and its simulator for the work, again for the drift check, and again for
each further run that it makes.
"""

from collections.abc import Awaitable, Callable, Hashable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any, TypeVar

if TYPE_CHECKING:
    from harness.models.pool import CheckedModel

T = TypeVar("T")
_findings: ContextVar[dict[Hashable, Any]] = ContextVar("findings")


@contextmanager
def remembering_trials() -> Iterator[None]:
    before = _findings.set(_findings.get({}))
    try:
        yield
    finally:
        _findings.reset(before)


async def tried_once(key: Hashable, trial: Callable[[], Awaitable[T]]) -> T:
    findings: dict[Hashable, T] = _findings.get({})
    if key not in findings:
        findings[key] = await trial()
    return findings[key]


def made_once(key: Hashable, make: Callable[[], T]) -> T:
    findings: dict[Hashable, T] = _findings.get({})
    if key not in findings:
        findings[key] = make()
    return findings[key]


def model_key(checked: "CheckedModel") -> Hashable:
    """A drift check sends a header of its own, and a cassette must hold the trials itself."""
    return type(checked.model), repr(checked.spec.model_copy(update={"headers": {}}))
