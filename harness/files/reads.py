"""Sees which files under the config's folder users' code opens, by way of Python's audit events.

Hidden files and folders do not count, since they hold keys, caches and environments.
"""

import os
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from types import FrameType
from typing import Any, Literal, NamedTuple

from harness.core.hashing import content_hash
from harness.store.files import file_hash

Use = Literal["read", "connected", "written"]
"""`connected` is for a database, which may be read or written out of Python's sight."""
Stack = tuple[tuple[str, int], ...]
"""The file and line of each frame of users' code, from the outermost."""

_WRITING = os.O_WRONLY | os.O_RDWR
_EVENTS = frozenset({"open", "os.listdir", "os.scandir", "os.rename", "sqlite3.connect"})
_LIBRARY_FOLDERS = {"__pycache__", "site-packages"}


class Access(NamedTuple):
    use: Use
    name: str
    """The path from the config's folder."""
    stack: Stack


def state_of(path: Path) -> str | None:
    """Hash a file's bytes or the names in a folder. What cannot be read has no hash."""
    with suppress(OSError, ValueError):
        if path.is_dir():
            return content_hash(sorted(filter(_counts, (each.name for each in path.iterdir()))))
        if path.is_file():
            return file_hash(path)[:16]
    return None


class Watch:
    """All that the modules of one folder have opened since they were imported."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.packages: set[str] = set()
        """Those that the config names, which are users' code wherever they are installed."""
        self.accesses: set[Access] = set()
        self.states: dict[str, str | None] = {}
        """By name, as each file was when it was first opened."""
        self.listeners: list[Callable[[Access], None]] = []
        spellings = {_absolute(folder), str(folder.resolve())}
        self._prefixes = tuple(each.rstrip(os.sep) + os.sep for each in spellings)

    def is_outdated(self) -> bool:
        """Whether a module may hold the contents of a file that has changed since."""
        states = self.states.copy().items()
        return any(state_of(self.folder / name) != state for name, state in states)

    def name_of(self, path: str | bytes | os.PathLike[str]) -> str | None:
        """Give the path from the config's folder, or None for a file that does not count."""
        whole = _absolute(os.fsdecode(path))
        for prefix in self._prefixes:
            if whole.startswith(prefix):
                parts = Path(whole.removeprefix(prefix)).parts
                return "/".join(parts) if all(map(_counts, parts)) else None
        return None

    def note(self, use: Use, path: Any, frame: FrameType | None) -> None:
        name = self.name_of(path) if isinstance(path, str | bytes | os.PathLike) else None
        # Modules have a hash of their own, in which comments do not count.
        if name is None or name.endswith(".py") or not (stack := self._users_frames(frame)):
            return
        if (access := Access(use, name, stack)) not in self.accesses:
            if name not in self.states:
                self.states[name] = None if use == "written" else state_of(self.folder / name)
            self.accesses.add(access)
            for listener in self.listeners:
                listener(access)

    def _users_frames(self, frame: FrameType | None) -> Stack:
        """Walk out to the harness's own call, or to the top of a module that is being imported."""
        frames = []
        while frame:
            package = str(frame.f_globals.get("__name__")).partition(".")[0]
            file = frame.f_code.co_filename
            if package == "harness" or file.startswith("<frozen importlib"):
                break
            if package in self.packages or (not file.startswith("<") and self.name_of(file)):
                frames.append((file, frame.f_lineno))
            if frame.f_code.co_name == "<module>":
                break
            frame = frame.f_back
        return tuple(reversed(frames))


_watches: list[Watch] = []


def start_watching(folder: Path) -> None:
    """Begin afresh, for a folder whose modules are about to be imported."""
    _add_audit_hook()
    _watches[:] = [Watch(folder)]


def current_watch() -> Watch:
    return _watches[0]


def _absolute(path: str | Path) -> str:
    return os.path.abspath(path)  # noqa: PTH100 (a link in the folder counts, wherever it leads)


def _counts(name: str) -> bool:
    return not name.startswith(".") and name not in _LIBRARY_FOLDERS


@cache  # a hook can never be removed
def _add_audit_hook() -> None:
    sys.addaudithook(_on_event)


def _on_event(event: str, arguments: tuple[Any, ...]) -> None:
    if event not in _EVENTS or not _watches:
        return
    path = arguments[0]
    use: Use = "read"
    if event == "os.rename":
        path, use = arguments[1], "written"
    elif event == "sqlite3.connect":
        path, use = os.fsdecode(path).removeprefix("file:").partition("?")[0], "connected"
    elif event == "open" and arguments[2] & _WRITING:
        use = "written"
    with suppress(FileNotFoundError):  # the working folder is gone, which is not ours to raise
        _watches[0].note(use, path, sys._getframe().f_back)
