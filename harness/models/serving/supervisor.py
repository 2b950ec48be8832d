"""Runs one server, and ends it with all its descendants when the harness is done or dead.

    python supervisor.py HARNESS_PID COMMAND...

A killed harness cannot clean up, so this small process leads the server's process group and
outlives it. It uses the standard library alone.
"""

import ctypes
import json
import os
import signal
import subprocess
import sys
import threading
import time
from contextlib import suppress
from pathlib import Path
from typing import IO

_GRACE = 10
_TICK = 0.05
_PR_SET_CHILD_SUBREAPER = 36


def supervise(harness: int, command: list[str]) -> None:
    stop: list[int] = []
    signal.signal(signal.SIGTERM, lambda number, _: stop.append(number))
    adopt_orphans()
    secrets = json.loads(os.environ.pop("HARNESS_SECRETS", "{}"))
    secrets[os.environ["VLLM_API_KEY"]] = "<key>"
    server = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
    log = threading.Thread(target=_copy_redacted, args=(server.stdout, secrets), daemon=True)
    log.start()
    try:
        while not stop and os.getppid() == harness and server.poll() is None:
            time.sleep(_TICK)
        os.killpg(os.getpid(), signal.SIGTERM)
        with suppress(subprocess.TimeoutExpired):
            server.wait(_GRACE)
        server.kill()
        status = server.wait()
        end_orphans()
        log.join(1)
        print(f"(the server ended with status {status})", flush=True)
    finally:
        os.killpg(os.getpid(), signal.SIGKILL)


def _copy_redacted(output: IO[bytes], placeholders: dict[str, str]) -> None:
    for line in output:
        for secret, placeholder in placeholders.items():
            line = line.replace(secret.encode(), placeholder.encode())
        with suppress(OSError):  # a full disk must not block the server
            os.write(1, line)


def adopt_orphans() -> None:
    """Have descendants whose parent ends come to this process, even those that left its group."""
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)


def end_orphans() -> None:
    """Wait until they are gone, since the next wave needs their GPU memory."""
    children = Path(f"/proc/self/task/{os.getpid()}/children")
    with suppress(OSError):
        while orphans := [int(pid) for pid in children.read_text().split()]:
            for pid in orphans:
                os.kill(pid, signal.SIGKILL)
            for pid in orphans:
                os.waitpid(pid, 0)


if __name__ == "__main__":
    try:
        supervise(int(sys.argv[1]), sys.argv[2:])
    except OSError as error:
        sys.exit(f"cannot run {sys.argv[2]}: {error}")
