import os

import pytest

from tests.support.projects import Project
from tests.support.server import Server

# A Ray node can take longer than its default to start while other tests keep the cores busy.
os.environ.setdefault("RAY_raylet_start_wait_time_s", "200")
os.environ.setdefault("RAY_worker_niceness", "0")


@pytest.fixture
def server():
    with Server() as running:
        yield running


@pytest.fixture
def project(tmp_path, server):
    return Project(tmp_path, server)
