"""What a cluster's file system may lack: `flock`, and writes that others see at once."""

import asyncio
import errno
import fcntl
import os
import signal
import subprocess
import sys
import time
from types import SimpleNamespace

import pytest

import harness
from harness.core.display import Progress
from harness.core.session import SessionKey
from harness.runner.pool import WorkerPool, Workload
from harness.store.journal import Journal
from harness.store.locks import claiming

LEASE_SECONDS = 3.0  # longer than a busy machine keeps a process waiting
KILLED_ON_ANOTHER_NODE = f"""
import errno, fcntl, os, pathlib, socket, sys
def flock(*_):
    raise OSError(errno.ENOSYS, "Function not implemented")
fcntl.flock, socket.gethostname = flock, lambda: "another-node"
from harness.store import locks
locks.LEASE_SECONDS = {LEASE_SECONDS}
with locks.claiming(pathlib.Path(sys.argv[1])):
    os.kill(os.getpid(), 9)
"""


@pytest.fixture(params=[errno.ENOSYS, errno.ENOLCK])
def no_flock(request, monkeypatch):
    def flock(*_):
        raise OSError(request.param, os.strerror(request.param))

    monkeypatch.setattr(fcntl, "flock", flock)
    monkeypatch.setattr("harness.store.locks.LEASE_SECONDS", LEASE_SECONDS)


def test_without_flock_a_job_killed_on_another_node_blocks_no_resume(project, no_flock):
    project.out.mkdir(parents=True)
    killed = subprocess.run([sys.executable, "-c", KILLED_ON_ANOTHER_NODE, project.out])
    assert killed.returncode == -signal.SIGKILL
    assert "another-node" in (project.out / ".lock.lease").read_text()

    assert project.run().valid
    assert not list(project.out.glob(".*"))


def test_without_flock_a_live_holder_keeps_others_out(tmp_path, no_flock):
    with claiming(tmp_path):
        started = time.monotonic()
        second = KILLED_ON_ANOTHER_NODE.replace("os.kill(os.getpid(), 9)", "pass")
        refused = subprocess.run([sys.executable, "-c", second, tmp_path], capture_output=True)

    assert f"in use by process {os.getpid()}" in refused.stderr.decode()
    assert time.monotonic() - started > LEASE_SECONDS


def test_with_flock_a_second_claim_is_refused_at_once(tmp_path):
    with claiming(tmp_path), pytest.raises(harness.InputError, match="in use by process"):
        claiming(tmp_path).__enter__()


def test_publishing_syncs_all_that_was_written_and_writing_goes_on(tmp_path, monkeypatch):
    synced = []
    monkeypatch.setattr(os, "fsync", lambda file: synced.append(os.fstat(file).st_size))
    with Journal(tmp_path) as worker:
        worker.finish(SessionKey("a", "one", 0), {})
        worker.publish()
        assert synced == [path.stat().st_size for path in tmp_path.iterdir()]
        worker.finish(SessionKey("a", "two", 0), {})

    with Journal(tmp_path) as driver:
        assert driver.finished == 2


class WorkerOnAnotherHost:
    """Its results reach the folder only when it publishes them, as they may on NFS."""

    def __init__(self, journal):
        self.journal, self.unseen = journal, []

    async def catch_up(self):
        pass

    async def do(self, item):
        self.unseen += item.keys

    async def publish(self):
        for key in self.unseen:
            self.journal.finish(key, {})


def test_the_driver_has_workers_publish_before_its_last_read(tmp_path):
    item = SimpleNamespace(keys=[SessionKey("a", "one", 0)])
    with Journal(tmp_path) as driver, Journal(tmp_path) as theirs:
        workers = [WorkerOnAnotherHost(theirs)]
        pool = WorkerPool(harness.Config(), driver, workers, remote=workers)
        failed = asyncio.run(pool.work(Workload(lambda: [item], 1), Progress("sessions", 1)))

        assert (failed, driver.finished) == ([], 1)
