"""A run stops early when all of its sessions would fail, and only then."""

import asyncio
import re

import pytest

import harness
from tests.support.projects import simple_cases
from tests.support.server import failure, is_probe

CASES = 80


@pytest.fixture
def project(project):
    return project.configure(simple_cases(CASES), depth=1, concurrency=4)


def fail(server, model, answer, cases=range(CASES)):
    def respond(body):
        if body["model"] == model and not is_probe(body):
            return answer() if int(re.search(r"Case (\d+)", str(body))[1]) in cases else None
        return None

    server.respond = respond


@pytest.mark.parametrize(
    ("model", "answer", "cause"),
    [
        ("arm-b", lambda: failure(400, "Not today"), "of b .* server_error .*Not today"),
        ("user", lambda: "", "user_blank"),
        ("judge", lambda: "No comment.", "invalid_verdict for quality"),
    ],
)
def test_a_run_that_fails_everywhere_stops_and_resumes(project, server, model, answer, cause):
    fail(server, model, answer)
    with pytest.raises(harness.MeasurementError, match=f"first 8 sessions.*{cause}"):
        project.run()
    opened = [body for body in server.calls("arm-a") if len(body["messages"]) == 1]
    assert len(opened) < CASES / 2

    server.respond = lambda body: None
    report = project.run()
    assert report.valid
    assert report.arms["b"].session_end_reason == {"max_turns": CASES}


def test_hard_first_cases_stop_nothing_and_each_case_is_played_once(project, server):
    fail(server, "user", lambda: "", cases=range(14))
    report = project.run()

    assert report.valid
    assert report.arms["a"].session_end_reason == {"user_blank": 14, "max_turns": CASES - 14}
    assert len(server.calls("arm-a")) == 2 * CASES - 14


def test_failures_that_come_back_first_stop_nothing(project, server):
    async def respond(body):
        if body["model"] == "user" and not is_probe(body):
            return await asyncio.sleep(0.5) if "Case 0:" in str(body) else ""
        return None

    server.respond = respond
    assert project.run().arms["a"].session_end_reason["max_turns"] == 1


def test_an_arm_that_always_crashes_fails_the_gate(project, server):
    project.write("bot.py", "def reply(messages):\n    raise KeyError('order')\n")
    arms = {"a": server.role("arm-a"), "b": {"agent": "bot:reply"}}
    report = project.configure(arms=arms, gate={"primary": "quality"}).run()

    assert report.arms["b"].session_end_reason == {"arm_error": CASES}
    assert report.exit_code == 1


def test_accepting_exclusions_plays_everything(project, server):
    fail(server, "arm-b", lambda: failure(400))
    report = project.run(accept_exclusions=True)

    assert report.arms["b"].session_end_reason == {"server_error": CASES}


def test_a_session_under_way_at_the_stop_does_not_keep_its_failed_answers(project, server):
    waiting = asyncio.Event()

    async def respond(body):
        if is_probe(body) or body["model"] == "judge":
            return None
        case = int(re.search(r"Case (\d+)", str(body))[1])
        if (body["model"], case) == ("arm-a", 8):
            await asyncio.Event().wait()  # so arm b has failed, and the case has no result yet
        if body["model"] == "user":
            if case > 8:
                await waiting.wait()
            elif case == 8 and sum("Case 8:" in str(each) for each in server.calls("user")) == 3:
                waiting.set()
            return ""
        return None

    server.respond = respond
    with pytest.raises(harness.MeasurementError, match="first 8 sessions"):
        project.configure(concurrency=16).run()

    server.respond = lambda body: None
    assert project.run().arms["b"].session_end_reason == {"max_turns": CASES}
