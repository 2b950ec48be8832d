"""Runs an MCP server in a private copy of a folder, and leaves neither behind.

    python mcp_launcher.py HARNESS_PID FOLDER COMMAND...

A killed harness cannot clean up, so this small process outlives it. It starts once for each
session, and so imports only the standard library.
"""

import os
import runpy
import shutil
import signal
import subprocess
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

_MOST_BYTES, _MOST_FILES = 200_000_000, 5000
_TICK = 0.1
_SUPERVISOR = Path(__file__).parents[1] / "models" / "serving" / "supervisor.py"


def launch(harness: int, folder: Path, command: list[str]) -> None:
    stop: list[int] = []
    signal.signal(signal.SIGTERM, lambda number, _: stop.append(number))
    supervisor = runpy.run_path(str(_SUPERVISOR))
    supervisor["adopt_orphans"]()
    with tempfile.TemporaryDirectory(prefix="harness-mcp-") as private:
        _copy(folder, Path(private), [])
        command = [_moved(word, folder, Path(private)) for word in command]
        server = subprocess.Popen(command, cwd=private, process_group=0)
        while not stop and os.getppid() == harness and server.returncode is None:
            with suppress(subprocess.TimeoutExpired):
                server.wait(_TICK)
        # A wrapper such as `docker run` needs the first signal, to end what it has started.
        for number in (signal.SIGTERM, signal.SIGKILL):
            with suppress(ProcessLookupError, PermissionError, subprocess.TimeoutExpired):
                os.killpg(server.pid, number)
                server.wait(1)
        supervisor["end_orphans"]()


def _moved(word: str, folder: Path, private: Path) -> str:
    """Point an absolute path into the folder at the copy."""
    is_inside = Path(word).is_relative_to(folder)
    moved = private / Path(word).relative_to(folder) if is_inside else None
    return str(moved) if moved and moved.exists() else word


def _copy(folder: Path, to: Path, sizes: list[int]) -> None:
    for path in folder.iterdir():
        if path.is_file() and path.name != ".env":
            sizes.append(path.stat().st_size)
            if len(sizes) > _MOST_FILES or sum(sizes) > _MOST_BYTES:
                sys.exit(
                    f"The server's folder is copied for each session, and has over {_MOST_FILES:,} "
                    f"files or {_MOST_BYTES / 1e6:g} MB. Name a smaller one as its `folder`."
                )
            shutil.copy(path, to)
        elif not path.is_dir() or _is_installed(path):
            (to / path.name).symlink_to(path)
        elif not _is_a_run(path) and not to.is_relative_to(path):
            (to / path.name).mkdir()
            _copy(path, to / path.name, sizes)


def _is_installed(folder: Path) -> bool:
    return folder.name in (".git", "node_modules") or (folder / "pyvenv.cfg").exists()


def _is_a_run(folder: Path) -> bool:
    return any((folder / name).exists() for name in ("unfinished.json", "sessions.parquet"))


if __name__ == "__main__":
    try:
        launch(int(sys.argv[1]), Path(sys.argv[2]).absolute(), sys.argv[3:])
    except OSError as error:
        sys.exit(f"cannot run {sys.argv[3]}: {error}")
