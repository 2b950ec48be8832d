"""Starts a call where it belongs: in a thread of its own, or on the event loop."""

import asyncio
import inspect
from collections.abc import Awaitable, Callable
from concurrent.futures import Future
from contextvars import copy_context
from functools import partial
from typing import Any

from harness.files.running.call import Call, CallThread, Raised, current_call
from harness.files.running.clock import the_clock


def begin(running: Call, function: Callable[[], Any]) -> None:
    if inspect.iscoroutinefunction(function):
        _send_to_loop(running, function)
        return
    try:
        CallThread(running, partial(call_sync, running, function)).start()
    except RuntimeError as error:  # there is no thread to be had
        running.finish(Raised(error))


def call_sync(running: Call, function: Callable[[], Any]) -> None:
    try:
        result = function()
    except BaseException as error:
        result = Raised(error)
    if inspect.isawaitable(result):
        _send_to_loop(running, lambda: result)
    else:
        running.finish(result)


def _send_to_loop(running: Call, function: Callable[[], Awaitable[Any]]) -> None:
    running.is_on_loop = True
    context = copy_context()
    context.run(current_call.set, running)
    the_clock().loop.call_soon_threadsafe(_start_task, running, function, context=context)


def _start_task(running: Call, function: Callable[[], Awaitable[Any]]) -> None:
    async def finish() -> None:
        try:
            running.finish(await function())
        except BaseException as error:
            running.finish(Raised(error))

    def cancel_if_unfinished(outcome: Future[Any]) -> None:
        if outcome.cancelled() or outcome.exception() or isinstance(outcome.result(), Raised):
            task.get_loop().call_soon_threadsafe(task.cancel)

    task = asyncio.create_task(finish())
    running.outcome.add_done_callback(cancel_if_unfinished)
