"""The threads and tasks that an agent starts, which work for the turn that started them.

One that outlives its turn may be serving a queue, and so have made other sessions' calls.
"""

import asyncio
import threading
from collections.abc import Callable, Collection
from concurrent.futures import Future, ThreadPoolExecutor
from contextvars import ContextVar, copy_context
from itertools import count
from typing import Any, NamedTuple

import wrapt

from harness.files.running.call import current_call

now = count().__next__
"""Gives a larger number each time, so that events in any thread have an order."""


class Worker(NamedTuple):
    began: int
    work: Future[None] | asyncio.Task[Any]


current_workers: ContextVar[tuple[Worker, ...]] = ContextVar("current_workers", default=())
"""The thread or task that is running, and those that started it."""
_SECONDS_TO_END, _SECONDS_BETWEEN_LOOKS = 3, 0.01


def follow_workers() -> None:
    @wrapt.patch_function_wrapper(ThreadPoolExecutor, "submit")
    def submit(wrapped: Any, _: Any, args: Any, kwargs: Any) -> Any:
        return wrapped(_as_worker(args[0]) if current_call.get() else args[0], *args[1:], **kwargs)

    @wrapt.patch_function_wrapper(threading.Thread, "start")
    def start(wrapped: Any, thread: Any, args: Any, kwargs: Any) -> Any:
        if current_call.get():
            thread.run = _as_worker(thread.run)
        return wrapped(*args, **kwargs)

    @wrapt.patch_function_wrapper(asyncio.BaseEventLoop, "create_task")
    def create_task(wrapped: Any, _: Any, args: Any, kwargs: Any) -> Any:
        if not current_call.get() or kwargs.get("context") is not None:
            return wrapped(*args, **kwargs)
        context = copy_context()
        task = wrapped(*args, **kwargs | {"context": context})
        context.run(current_workers.set, _current_and(task))
        return task


def _current_and(new: Future[None] | asyncio.Task[Any]) -> tuple[Worker, ...]:
    return *(each for each in current_workers.get() if not each.work.done()), Worker(now(), new)


def _as_worker(work: Callable[..., Any]) -> Callable[..., Any]:
    """Have work count as the current call's, in whichever thread it runs."""
    worker = Future[None]()
    call, workers = current_call.get(), _current_and(worker)

    def run(*args: Any, **kwargs: Any) -> Any:
        earlier_call, earlier_workers = current_call.set(call), current_workers.set(workers)
        try:
            return work(*args, **kwargs)
        finally:
            worker.set_result(None)
            current_call.reset(earlier_call)
            current_workers.reset(earlier_workers)

    return run


async def all_end_soon(workers: Collection[Worker]) -> bool:
    """They belong to any thread or event loop, so they cannot be awaited."""
    for _ in range(round(_SECONDS_TO_END / _SECONDS_BETWEEN_LOOKS)):
        if all(each.work.done() for each in workers):
            return True
        await asyncio.sleep(_SECONDS_BETWEEN_LOOKS)
    return False
