"""Users' own Python: importing it from the config's folder, calling it, and hashing its source."""

import asyncio
import importlib
import inspect
import sys
import threading
import time
import traceback
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import redirect_stdout
from dataclasses import dataclass, field
from functools import cache, reduce
from pathlib import Path
from typing import Any

from harness.core import jsonio
from harness.core.errors import InputError
from harness.store.redaction import environment_secrets, redact


@dataclass
class _ImportFolder:
    """The config folder that is on the import path."""

    folder: Path
    began: float = field(default_factory=time.time)
    modules_before: frozenset[str] = field(default_factory=lambda: frozenset(sys.modules))

    def modules(self) -> dict[str, Path]:
        """Those imported from the folder since, with their files."""
        files = {
            name: Path(file)
            for name in sys.modules.keys() - self.modules_before
            if (file := getattr(sys.modules[name], "__dict__", {}).get("__file__"))
        }
        return {name: file for name, file in files.items() if self._holds(name, file)}

    def _holds(self, module: str, file: Path) -> bool:
        top = self.folder / module.partition(".")[0]
        return top.name != "harness" and (file.is_relative_to(top) or file.with_suffix("") == top)

    def is_stale(self) -> bool:
        files = self.modules().values()
        return any(not file.exists() or file.stat().st_mtime > self.began for file in files)

    def end(self) -> None:
        for name in self.modules():
            del sys.modules[name]
        sys.path[:] = [entry for entry in sys.path if entry != str(self.folder)]


_on_path: list[_ImportFolder] = []


def load(reference: str, folder: Path) -> Any:
    """The module, or with `module:name` the object in it."""
    module_name, _, attributes = reference.partition(":")
    _enter(folder)
    try:
        with redirect_stdout(sys.stderr):
            module = importlib.import_module(module_name)
        return reduce(getattr, filter(None, attributes.split(".")), module)
    except (Exception, SystemExit) as error:
        raise InputError(f"cannot load {reference} from {folder}: {describe(error)}") from None


def _enter(folder: Path) -> None:
    """Put the folder on the path, and forget modules that are edited or another config's."""
    if _on_path and (_on_path[0].folder != folder or _on_path[0].is_stale()):
        _on_path.pop().end()
    if not _on_path:
        _on_path.append(_ImportFolder(folder))
        sys.path.insert(0, str(folder))
    importlib.invalidate_caches()


def describe(error: BaseException) -> str:
    """What was raised and where, fit to store."""
    frames = traceback.extract_tb(error.__traceback__)
    inner = frames[-1] if frames and not frames[-1].filename.startswith("<") else None
    place = f" ({Path(inner.filename).name}:{inner.lineno})" if inner else ""
    return storable(f"{type(error).__name__}: {error}")[:1000] + place


def storable(text: str) -> str:
    return redact(jsonio.scrub(text), environment_secrets())


def as_json(state: Any) -> Any:
    """A copy of the state, or None if it holds a secret or JSON would not bring it back."""
    try:
        copy = jsonio.loads(storable(jsonio.dumps(state).decode()))
    except (TypeError, ValueError, RecursionError):
        return None
    return copy if copy == jsonio.scrub(state) else None


class UserCodeError(Exception):
    """Carries whatever users' code raised, so that even `SystemExit` ends only its own call."""

    def __init__(self, raised: BaseException) -> None:
        super().__init__(describe(raised))
        self.raised = raised


async def call(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Call a sync or async function away from the harness's own event loop."""
    result = await asyncio.wrap_future(_in_thread(lambda: function(*args, **kwargs)))
    if not inspect.isawaitable(result):
        return result

    async def guarded() -> Any:
        try:
            return await result
        except BaseException as error:
            if (task := asyncio.current_task()) and task.cancelling():
                raise  # the harness's own doing, at a timeout or a stop
            raise UserCodeError(error) from None

    return await asyncio.wrap_future(asyncio.run_coroutine_threadsafe(guarded(), _users_loop()))


def _in_thread(work: Callable[[], Any]) -> Future[Any]:
    # A daemon thread and not a pool: one that hangs must hold up neither others nor the exit.
    future: Future[Any] = Future()
    future.set_running_or_notify_cancel()

    def run() -> None:
        try:
            future.set_result(work())
        except BaseException as error:
            future.set_exception(UserCodeError(error))

    threading.Thread(target=run, daemon=True).start()
    return future


@cache
def _users_loop() -> asyncio.AbstractEventLoop:
    """The loop for users' code: just one, since async clients bind to the first they meet."""
    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, daemon=True).start()
    return loop
