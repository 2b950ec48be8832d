"""The event loop for users' async code.

There is only one, and it is never replaced, because clients and locks bind to the first loop that
they meet, and arms share them. When code blocks the loop for good, a new thread takes it over.
"""

import asyncio
import sys
import threading
from collections.abc import Callable
from concurrent.futures import Future
from contextvars import Context
from dataclasses import dataclass
from functools import cache, partial
from typing import Any
from weakref import WeakKeyDictionary

from harness.files.running.call import Call, CallThread, current_call

if sys.platform == "win32":
    from asyncio import ProactorEventLoop as BaseLoop
else:
    from asyncio import SelectorEventLoop as BaseLoop


@dataclass(eq=False, slots=True)
class Step:
    """One callback on the loop, such as a task's code between two awaits."""

    call: Call
    seconds_used: float = 0


class UsersLoop(BaseLoop):
    """Knows whose code it is running. `on_exit` hears of a `SystemExit` in any task or callback."""

    def __init__(self, on_exit: Callable[[Call, BaseException], None]) -> None:
        self._is_driven = False
        super().__init__()
        self.step: Step | None = None
        self.owners: WeakKeyDictionary[asyncio.Task[Any], str] = WeakKeyDictionary()
        self._on_exit = on_exit
        self._taking_over = threading.Lock()
        self._start_driver()

    def create_task(self, coro: Any, **options: Any) -> asyncio.Task[Any]:
        task: asyncio.Task[Any] = super().create_task(coro, **options)
        if call := current_call.get():
            self.owners[task] = call.owner
        return task

    def call_soon(self, callback: Any, *args: Any, context: Context | None = None) -> Any:  # type: ignore[override]
        return super().call_soon(self._run_step, self.time(), callback, *args, context=context)

    def call_soon_threadsafe(  # type: ignore[override]
        self, callback: Any, *args: Any, context: Context | None = None
    ) -> Any:
        return super().call_soon_threadsafe(
            self._run_step, self.time(), callback, *args, context=context
        )

    def call_at(  # type: ignore[override]
        self, when: float, callback: Any, *args: Any, context: Context | None = None
    ) -> Any:
        return super().call_at(
            when, self._run_step, max(when, self.time()), callback, *args, context=context
        )

    def run_in_executor(self, executor: Any, func: Any, *args: Any) -> Any:  # type: ignore[override]
        """Give `asyncio.to_thread` a thread each time, since one arm could fill a pool."""
        if executor is not None:
            return super().run_in_executor(executor, func, *args)
        done: Future[Any] = Future()
        done.set_running_or_notify_cancel()
        CallThread(current_call.get(), partial(_settle, done, partial(func, *args))).start()
        return asyncio.wrap_future(done, loop=self)

    def is_running(self) -> bool:
        return self._is_driven

    def leave_behind(self, stuck: Step) -> None:
        """Go on in a new thread, if the loop is still in this step."""
        with self._taking_over:
            if self.step is not stuck:
                return
            self.step = None
            self._driver.stop()
            # From 3.14 the current task is the thread's, so the new thread starts without one.
            if sys.version_info < (3, 14) and (task := asyncio.current_task(self)):
                asyncio._leave_task(self, task)  # documented, for those who extend asyncio
            self._start_driver()

    def _start_driver(self) -> None:
        self._is_driven = False  # or `run_forever` would refuse
        self._driver = CallThread(None, self._drive)
        self._driver.start()

    def _drive(self) -> None:
        while True:  # users' code may call `stop`
            self.run_forever()
            self._is_driven = False

    def _run_step(self, ready_at: float, callback: Callable[..., object], *args: Any) -> None:
        self._is_driven = True
        driver, call = self._driver, current_call.get()
        self.step = Step(call) if call else None
        if call and not call.ended:
            call.seconds_queued += max(self.time() - max(ready_at, call.last_ran), 0)
        try:
            callback(*args)
        except (SystemExit, KeyboardInterrupt) as error:  # asyncio would let these end the loop
            if call and driver is self._driver:
                self._on_exit(call, error)
        finally:
            if call:
                call.last_ran = self.time()
            with self._taking_over:
                if driver is not self._driver:
                    super().call_soon_threadsafe(lambda: None)  # wakes it for what this step left
                    raise SystemExit
                self.step = None


@cache  # each call would wrap it again
def hide_others_tasks() -> None:
    """Have `asyncio.all_tasks` give each owner only its own, since clean-up code cancels them."""
    all_tasks = asyncio.all_tasks

    def own_tasks(loop: asyncio.AbstractEventLoop | None = None) -> set[asyncio.Task[Any]]:
        loop, call = loop or asyncio.get_running_loop(), current_call.get()
        if call and isinstance(loop, UsersLoop):
            return {task for task in all_tasks(loop) if loop.owners.get(task) == call.owner}
        return all_tasks(loop)

    asyncio.all_tasks = asyncio.tasks.all_tasks = own_tasks


def _settle(done: Future[Any], work: Callable[[], Any]) -> None:
    try:
        done.set_result(work())
    except BaseException as error:
        done.set_exception(error)
