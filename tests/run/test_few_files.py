"""Running out of files or threads is avoided, and is never sealed as an agent's failure."""

import resource
import threading
from functools import partial

import pytest

import harness
from harness.files.running.call import CallThread
from tests.support.projects import simple_cases

BOTS = """
import errno, os, socket, threading, time

kept = []

def connects(messages):
    with socket.socket():
        time.sleep(0.3)
    return "Fine"

def leaks_and_apologises(messages):
    try:
        while True:
            kept.append(socket.socket())
    except OSError:
        time.sleep(1)
        kept.clear()
        return "Sorry, something went wrong"

def wraps_the_error(messages):
    if "SHORT_OF_FILES" not in os.environ:
        return "Fine"
    try:
        raise OSError(errno.EMFILE, os.strerror(errno.EMFILE))
    except OSError as error:
        raise ConnectionError("Connection error.") from error

def ok(view):
    return True
"""


def configure(project, bot, cases):
    project.write("bots.py", BOTS)
    return project.configure(
        simple_cases(cases),
        arms={"a": {"agent": f"bots:{bot}"}},
        checks=[{"name": "ok", "python": "bots:ok"}],
        depth=0,
        concurrency=2000,
        user=None,
        judge=None,
    )


def run_with_limit(project, soft, hard):
    limit = partial(resource.setrlimit, resource.RLIMIT_NOFILE, (soft, hard))
    with project.start(preexec_fn=limit) as command:
        errors = command.communicate(timeout=90)[1]
    return command.returncode, errors


@pytest.mark.parametrize(("hard", "concurrency"), [(1028, 300), (256, 42)])
def test_the_limit_is_raised_and_concurrency_lowered_to_fit(project, hard, concurrency):
    code, errors = run_with_limit(configure(project, "connects", 270), 200, hard)

    assert code == 0
    assert errors.count(f"Concurrency is {concurrency} and not 2,000") == 1
    assert project.table("sessions")["end_reason"].unique().to_list() == ["max_turns"]


def test_a_lack_of_files_that_the_agent_hides_stops_the_run(project):
    code, errors = run_with_limit(configure(project, "leaks_and_apologises", 1), 256, 256)

    assert code == 4
    assert "ran out of open files" in errors


def test_a_lack_of_files_stops_the_run_and_it_resumes(project, monkeypatch):
    monkeypatch.setenv("SHORT_OF_FILES", "1")
    with pytest.raises(harness.MeasurementError, match="ran out of open files"):
        configure(project, "wraps_the_error", 3).run()

    monkeypatch.delenv("SHORT_OF_FILES")
    assert project.run().arms["a"].session_end_reason == {"max_turns": 3}


def test_a_lack_of_threads_stops_the_run_and_it_resumes(project, monkeypatch):
    calls = []

    def start_if_few(thread):
        if len(calls) == 10:
            raise RuntimeError("can't start new thread")
        if isinstance(thread, CallThread):
            calls.append(thread)
        start(thread)

    configure(project, "connects", 30).run("warm", limit=1)
    start = threading.Thread.start
    with monkeypatch.context() as patch, pytest.raises(harness.MeasurementError, match="threads"):
        patch.setattr(threading.Thread, "start", start_if_few)
        project.run("short")

    assert project.run().arms["a"].session_end_reason == {"max_turns": 30}
