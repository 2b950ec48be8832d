"""Users' own Python: importing it from the config's folder, and calling it."""

import asyncio
import importlib
import importlib.util
import signal
import sys
import threading
import time
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager, redirect_stdout, suppress
from contextvars import copy_context
from dataclasses import dataclass, field
from functools import partial, reduce
from pathlib import Path
from types import ModuleType
from typing import Any

from harness.core import jsonio
from harness.core.errors import InputError
from harness.core.objects import Live, names_an_object
from harness.files import reads
from harness.files.read_hooks import install_hooks
from harness.files.running.call import Call, CallThread, Raised, current_call
from harness.files.running.clock import the_clock
from harness.files.running.exits import guard_exits
from harness.files.running.loop import hide_others_tasks
from harness.files.running.resources import lack_behind
from harness.files.running.starting import begin, call_sync

IMPORT_SECONDS = 300
_LONGEST_DESCRIPTION = 1000
_HERE = str(Path(__file__).parent)


@dataclass
class _ImportFolder:
    """The config folder that is on the import path."""

    folder: Path
    began: float = field(default_factory=time.time)
    modules_before: frozenset[str] = field(default_factory=lambda: frozenset(sys.modules))

    def modules(self) -> dict[str, Path]:
        """Those imported since, from the folder or by its code from elsewhere, with their files."""
        files = {
            name: Path(file)
            for name in sys.modules.keys() - self.modules_before
            if (file := getattr(sys.modules[name], "__dict__", {}).get("__file__"))
        }
        return {name: file for name, file in files.items() if self._holds(name, file)}

    def _holds(self, module: str, file: Path) -> bool:
        top = self.folder / module.partition(".")[0]
        if file.is_relative_to(top) or file.with_suffix("") == top:
            return top.name != "harness"
        watch = reads.current_watch()
        return file.suffix == ".py" and watch.name_of(file) in watch.states

    def is_stale(self) -> bool:
        files = self.modules().values()
        return any(not file.exists() or file.stat().st_mtime > self.began for file in files)

    def end(self) -> None:
        for name, file in self.modules().items():
            del sys.modules[name]
            # Python would run the old bytecode after an edit in the same second to the same size.
            with suppress(OSError):
                Path(importlib.util.cache_from_source(file)).unlink()
        sys.path[:] = [entry for entry in sys.path if entry != str(self.folder)]


_on_path: list[_ImportFolder] = []


def load(reference: str, folder: Path) -> Any:
    """The module, or with `module:name` the object in it. A `Live` holds its own."""
    if isinstance(reference, Live):
        hide_others_tasks()
        return reference.value
    if names_an_object(reference):
        raise InputError(f"{reference} was a Python object, which a run does not keep")
    module_name, _, attributes = reference.partition(":")
    _enter(folder)
    reads.current_watch().packages.add(module_name.partition(".")[0])
    try:
        with redirect_stdout(sys.stderr):
            module = copy_context().run(_import_in_time, module_name)
        return reduce(getattr, filter(None, attributes.split(".")), module)
    except (Exception, SystemExit, ImportTimeout) as error:
        raise InputError(f"cannot load {reference} from {folder}: {describe(error)}") from None


def has_loaded_any() -> bool:
    return bool(_on_path)


def forget_if_data_changed() -> None:
    """Have modules imported afresh if a file that they read in an earlier run has changed."""
    if _on_path and reads.current_watch().is_outdated():
        _on_path.pop().end()


def _enter(folder: Path) -> None:
    """Put the folder on the path, and forget modules that are edited or another config's."""
    if _on_path and (_on_path[0].folder != folder or _on_path[0].is_stale()):
        _on_path.pop().end()
    if not _on_path:
        _on_path.append(_ImportFolder(folder))
        sys.path.insert(0, str(folder))
        reads.start_watching(folder)
        install_hooks()
        hide_others_tasks()
    importlib.invalidate_caches()


def _import_in_time(name: str) -> ModuleType:
    """Import a module, with `os._exit` an error and `IMPORT_SECONDS` to do it in."""
    guard_exits()
    importing = Call(f"the module {name}", IMPORT_SECONDS)
    current_call.set(importing)
    too_slow = f"not imported after {IMPORT_SECONDS:g} s; do slow work in the first call instead"
    if threading.current_thread() is threading.main_thread() and sys.platform != "win32":
        # It stays on this thread, since a module may set signal handlers as it is imported.
        with _interrupted_after(IMPORT_SECONDS, ImportTimeout(too_slow)):
            importing.finish(importlib.import_module(name))
        return importing.outcome.result()  # type: ignore[no-any-return]
    work = partial(call_sync, importing, partial(importlib.import_module, name))
    thread = CallThread(importing, work)
    thread.start()
    try:
        module: ModuleType | Raised = importing.outcome.result(IMPORT_SECONDS)
    except TimeoutError:
        thread.stop()
        raise ImportTimeout(too_slow) from None
    if isinstance(module, Raised):
        raise module.error
    return module


class ImportTimeout(BaseException):
    """Not an `Exception`, which a module that retries a connection for ever would catch."""


@contextmanager
def _interrupted_after(seconds: float, error: BaseException) -> Iterator[None]:
    def interrupt(*_: object) -> None:
        raise error

    timer = threading.Timer(seconds, signal.pthread_kill, [threading.get_ident(), signal.SIGURG])
    previous = signal.signal(signal.SIGURG, interrupt)  # a signal that is otherwise ignored
    timer.start()
    try:
        yield
    finally:
        timer.cancel()
        signal.signal(signal.SIGURG, previous)


def describe(error: BaseException) -> str:
    """What was raised, and the innermost place outside the code that runs users' code."""
    frames = traceback.extract_tb(error.__traceback__)
    inner = next((frame for frame in frames[::-1] if not frame.filename.startswith(_HERE)), None)
    has_place = inner and not inner.filename.startswith("<")
    place = f" ({Path(inner.filename).name}:{inner.lineno})" if inner and has_place else ""
    text: str = jsonio.scrub(f"{type(error).__name__}: {error}")
    if len(text) > _LONGEST_DESCRIPTION:  # at a space, since half a key would not be redacted
        text = text[:_LONGEST_DESCRIPTION].rpartition(" ")[0] + " ..."
    return text + place


def as_json(state: Any) -> Any:
    """A copy of the state, or None if JSON would not bring it back."""
    try:
        copy = jsonio.loads(jsonio.dumps(state))
    except (TypeError, ValueError, RecursionError):
        return None
    return copy if copy == state or copy == jsonio.scrub(state) else None


class UserCodeError(Exception):
    """Carries whatever users' code raised, so that even `SystemExit` ends only its own call."""

    def __init__(self, raised: BaseException) -> None:
        super().__init__(describe(raised))
        self.raised = raised


async def call(function: Callable[[], Any], *, owner: str, timeout: float) -> Any:
    """Call a sync or async function away from the harness's own event loop.

    It raises `UserCodeError` for what the function raised, `TimeoutError` once the function has
    had `timeout` seconds of its own, and `MeasurementError` if files or threads ran out.
    """
    return await call_as(Call(owner, timeout), function)


async def call_as(running: Call, function: Callable[[], Any]) -> Any:
    """Like `call`, for a caller that reads the call's latency afterwards."""
    guard_exits()
    clock, returned = the_clock(), False
    clock.start(running)
    try:
        begin(running, function)
        result = await asyncio.wrap_future(running.outcome)
        returned = True
    finally:
        clock.stop(running, returned=returned)
        if not returned:
            for thread in running.threads.copy():
                thread.stop()
    if isinstance(result, Raised):
        raise lack_behind(result.error) or UserCodeError(result.error)
    return result
