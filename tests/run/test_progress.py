"""The count moves while sessions are under way, and the time left is honest."""

import asyncio
import re
from types import SimpleNamespace

import pytest

from harness.core.display import Progress
from tests.support.projects import simple_cases
from tests.support.server import is_probe


@pytest.fixture
def clock(monkeypatch):
    clock = SimpleNamespace(now=0)
    monkeypatch.setattr("harness.core.display.time", SimpleNamespace(monotonic=lambda: clock.now))
    return clock


def test_a_quick_start_promises_nothing_about_a_slow_judge(clock, capsys):
    """The arms are done in 40 seconds, and then the judge takes 200."""
    with Progress("sessions", 40) as progress:
        for clock.now in range(240):
            left = {"arm": max(160 - 4 * clock.now, 0), "judge": min(240 - clock.now, 200)}
            progress.show(work_left=left)

    lines = capsys.readouterr().err.splitlines()
    assert lines[0] == "0 of 40 sessions, 0:00:30 so far"
    assert lines[2:] == [
        f"0 of 40 sessions, about {left} left"
        for left in ("0:02:30", "0:02:00", "0:01:30", "0:01:00", "0:00:30")
    ]


def test_work_that_was_done_before_a_resume_does_not_count_as_speed(clock, capsys):
    with Progress("steps", 1000, 900) as progress:
        for clock.now in range(31):
            progress.done = 900 + clock.now
            progress.show()

    assert capsys.readouterr().err == "930 of 1,000 steps, about 0:01:10 left\n"


def test_the_count_moves_before_any_session_has_ended(project, server, monkeypatch, capsys):
    async def slow_judge(body):
        if body["model"] == "judge" and not is_probe(body):
            await asyncio.sleep(0.3)

    server.respond = slow_judge
    monkeypatch.setattr("harness.core.display._SECONDS_BETWEEN_LOG_LINES", 0)
    monkeypatch.setattr("harness.core.display._SAMPLE_SECONDS", 0)
    project.configure(simple_cases(4), depth=3).run()

    shares = re.findall(r"^0 of 8 sessions, (\d+)% of the work", capsys.readouterr().err, re.M)
    assert len(set(shares)) >= 3
    assert sorted(shares, key=int) == shares
