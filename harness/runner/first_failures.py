"""Stops a run in which every session fails in the same way, before the rest is paid for.

The first cases may merely be hard. So when all of them fail, a few more are played from all over
the suite, and the run stops only if those fail in that way too. An arm's own failure is a result,
which the gate must see, so it never stops a run.

Until that is decided, items are "on trial": a failure of the simulator or the judge, which is
otherwise final, is journalled as provisional. If the run stops, a resume plays those afresh.
"""

import asyncio
from collections.abc import Awaitable, Callable, Iterable
from itertools import islice
from typing import Generic, NamedTuple

from harness.core.errors import MeasurementError
from harness.core.session import ARM_FAULTS, EXCLUSIONS, SIMULATOR_FAULTS, ScoredSession, SessionKey
from harness.runner.worker import ItemT
from harness.store.journal import Journal

FIRST, SPREAD = 8, 8
"""How many items are watched at the start, and how many more are then tried."""


class Failure(NamedTuple):
    arm: str
    cause: str
    metric: str | None = None


class FirstFailures(Generic[ItemT]):
    """Watches one pass over the items of a run. `dealt` has the sessions given out so far."""

    def __init__(
        self,
        journal: Journal,
        unfinished: Callable[[], Iterable[ItemT]],
        dealt: dict[SessionKey, None],
    ) -> None:
        self._journal = journal
        self._unfinished = unfinished
        self._dealt = dealt
        # A resume may have only these arms' failures left, which say nothing of the whole suite.
        self._working_arms = {key.arm for key in journal.finished_keys}
        self._started = self._finished = 0
        self._shared: dict[Failure, str] | None = None
        """What all the watched items so far had in common, each with one of its messages."""

    @property
    def may_stop(self) -> bool:
        return self._shared != {}

    async def play(self, item: ItemT, do: Callable[[ItemT], Awaitable[None]]) -> None:
        """Do an item, and stop the run if it is the last of the first few and they all failed."""
        # The first to start are watched, since the first to finish are those that fail fast.
        self._started += 1
        is_watched = self._started <= FIRST
        await do(item)
        if not is_watched:
            return
        self._keep_shared(item)
        self._finished += 1
        if self._finished == FIRST and self._shared:
            await self._stop_if_others_fail(do)

    async def _stop_if_others_fail(self, do: Callable[[ItemT], Awaitable[None]]) -> None:
        def left() -> Iterable[ItemT]:
            return (item for item in self._unfinished() if item.keys[0] not in self._dealt)

        step = sum(1 for _ in left()) // SPREAD
        if step < 2:  # to stop would save little
            self._shared = {}
            return
        spread = list(islice(left(), step - 1, step * SPREAD, step))
        self._dealt.update(dict.fromkeys(key for item in spread for key in item.keys))
        tasks = [asyncio.ensure_future(do(item)) for item in spread]
        try:
            await asyncio.gather(*tasks)
        finally:
            for task in tasks:
                task.cancel()
        for item in spread:
            self._keep_shared(item)
        if self._shared:
            raise AllFailedError.of(*next(iter(self._shared.items())))

    def _keep_shared(self, item: ItemT) -> None:
        found = {
            failure: text
            for key in item.keys
            if key.arm not in self._working_arms and self._journal.has_result(key)
            for failure, text in _failures_in(self._result(key)).items()
        }
        shared = found if self._shared is None else self._shared
        self._shared = {failure: text for failure, text in shared.items() if failure in found}

    def confirm_failures(self) -> None:
        """Make final the failures that were provisional only for being on trial."""
        for key in self._held():
            self._journal.finish(key, self._journal.result(key))

    def forget_failures(self) -> None:
        """Drop the calls of those sessions, or a resume would get the same answers back.

        The sessions that the stop cut short were getting those answers too.
        """
        cut_short = [key for key in self._dealt if not self._journal.has_result(key)]
        for key in [*self._held(), *cut_short]:
            self._journal.of_session(key).restart()

    def _held(self) -> list[SessionKey]:
        provisional = sorted(self._journal.provisional & self._dealt.keys())
        return [key for key in provisional if not self._result(key).retryable]

    def _result(self, key: SessionKey) -> ScoredSession:
        return ScoredSession.from_json(self._journal.result(key))


class AllFailedError(MeasurementError):
    @classmethod
    def of(cls, failure: Failure, example: str) -> "AllFailedError":
        cause = f"{failure.cause} for {failure.metric}" if failure.metric else failure.cause
        return cls(
            f"stopped, since the first {FIRST} sessions of {failure.arm} and {SPREAD} more from "
            f"all over the suite failed with {cause}{example and f' ({example})'}. "
            "The same --out plays them again, and with --accept-exclusions it does not stop"
        )


def _failures_in(result: ScoredSession) -> dict[Failure, str]:
    """What made a session useless, unless its arm did, each with its message."""
    session = result.session
    if session.end_reason in ARM_FAULTS:
        return {}
    if session.end_reason in EXCLUSIONS | SIMULATOR_FAULTS:
        return {Failure(session.arm, session.end_reason): session.error or ""}
    return {
        Failure(session.arm, score.error, score.metric): score.reason or ""
        for score in result.scores
        if score.error and score.error in EXCLUSIONS | {"invalid_verdict"}
    }
