"""Locks between processes, on any file system, that a killed process does not keep.

The system frees a `flock` when its holder dies. Some shared mounts have none. There the holder
renews a lease file instead, and another process, on any host, takes over once that has stopped.
"""

import errno
import os
import socket
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from filelock import FileLock, SoftFileLease, Timeout

from harness.core.display import say
from harness.core.errors import InputError

LEASE_SECONDS = 90.0
"""Longer than the minute for which an NFS client may show a file's old attributes."""

_NO_FLOCK = (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP)
_LOCK, _HOLDER = ".lock", ".holder"


@contextmanager
def locked(path: Path, *, wait: bool = True) -> Iterator[None]:
    """Hold the lock at this path. Without `wait`, raise `Timeout` if a live process has it."""
    with ExitStack() as stack:
        try:
            stack.enter_context(FileLock(path, blocking=wait, fallback_to_soft=False))
        except OSError as error:
            if error.errno not in _NO_FLOCK:
                raise
            stack.callback(_take_lease(path.with_name(f"{path.name}.lease"), wait).release)
        yield


def _take_lease(path: Path, wait: bool) -> SoftFileLease:
    lease = SoftFileLease(path, lease_duration=LEASE_SECONDS, heartbeat_interval=LEASE_SECONDS / 9)
    try:
        lease.acquire(timeout=LEASE_SECONDS / 90)
    except Timeout:
        say(f"Waiting about {LEASE_SECONDS:.0f} s to see whether the holder of {path} is alive.")
        lease.acquire(timeout=-1 if wait else 1.5 * LEASE_SECONDS)
    return lease


@contextmanager
def claiming(folder: Path) -> Iterator[None]:
    """Keep other processes out of a folder, or raise an error that names the one that is in it."""
    holder = folder / _HOLDER
    with ExitStack() as stack:
        try:
            stack.enter_context(locked(folder / _LOCK, wait=False))
        except Timeout:
            who = holder.read_text() if holder.exists() else "another process"
            raise InputError(f"{folder} is in use by {who}") from None
        stack.callback(holder.unlink, missing_ok=True)
        holder.write_text(f"process {os.getpid()} on {socket.gethostname()}")
        yield


def remove_lock(folder: Path) -> None:
    """Remove the lock file of a claimed folder that nothing will be written to again."""
    (folder / _LOCK).unlink(missing_ok=True)
