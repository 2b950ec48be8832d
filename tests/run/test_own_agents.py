import os
import sys
import time

import pytest

import harness
from tests.support.projects import simple_cases

BOTS = """
import asyncio, os, sys, threading

everyone = threading.Barrier(3)

def plain(messages):
    messages[0]["content"] = "vandalised"
    return f"Seen {len(messages)}"

async def asynchronous(messages):
    await asyncio.sleep(0)
    return [*messages, {"role": "assistant", "content": f"Seen {len(messages)}"}]

def counting(messages, state):
    state["seen"] = state.get("seen", -1) + 2
    return {"content": f"Seen {state['seen']}"}

class Counter:
    seen = -1

    def __call__(self, messages):
        self.seen += 2
        return f"Seen {self.seen}"

def blocking(messages):
    everyone.wait(timeout=20)
    return "Together"

def own_tools(messages):
    call = {"id": "1", "function": {"name": "search", "arguments": {"q": "x"}}}
    result = {"role": "tool", "tool_call_id": "1", "content": {"hits": 2}}
    return [{"role": "assistant", "tool_calls": [call]}, result, "Found two."]

def failing_on_case_1(failure):
    return lambda messages: failure() if "Case 1" in messages[0]["content"] else "Fine"

async def exit_async():
    sys.exit(3)

async def await_cancelled():
    task = asyncio.create_task(asyncio.sleep(1))
    task.cancel()
    await task

def careless(messages, state):
    state["key"] = os.environ["SHOP_API_KEY"]
    return f"Sorry: https://shop.example/?key={state['key']} failed"

cancelled = failing_on_case_1(await_cancelled)
raises = failing_on_case_1(lambda: 1 / 0)
exits = failing_on_case_1(lambda: sys.exit(3))
exits_async = failing_on_case_1(exit_async)
rambles = failing_on_case_1(lambda: 42)
hangs = failing_on_case_1(threading.Event().wait)
hangs_async = failing_on_case_1(lambda: asyncio.sleep(1000))
"""


def run_with(project, name, **settings):
    project.write("bots.py", BOTS)
    return project.configure(arms={"a": {"agent": f"bots:{name}", **settings}}).run()


@pytest.mark.parametrize("name", ["plain", "asynchronous", "counting", "Counter"])
def test_every_kind_of_agent_plays_its_own_session(project, name):
    run_with(project, name)

    for number, messages in enumerate(project.table("sessions")["messages"].to_list()):
        assert messages[0]["content"] == f"Case {number}: help me."
        assert [m["content"] for m in messages[1::2]] == ["Seen 1", "Seen 3", "Seen 5"]


def test_a_blocking_agent_does_not_stall_the_others(project):
    assert run_with(project, "blocking").arms["a"].session_end_reason == {"max_turns": 3}


def test_an_agent_reports_its_own_tool_calls(project, server):
    report = run_with(project, "own_tools")

    assert report.arms["a"].efficiency.median_tool_calls_per_session == 3
    assert '> {"hits":2}' in server.calls("judge")[0]["messages"][-1]["content"]


@pytest.mark.parametrize(
    ("name", "end_reason", "error"),
    [
        ("raises", "arm_error", "ZeroDivisionError: division by zero (bots.py:"),
        ("exits", "arm_error", "SystemExit: 3"),
        ("exits_async", "arm_error", "SystemExit: 3"),
        ("cancelled", "arm_error", "CancelledError"),
        ("rambles", "arm_error", "returned 42, not text or messages"),
        ("hangs", "arm_timeout", "no reply in 1 s"),
        ("hangs_async", "arm_timeout", "no reply in 1 s"),
    ],
)
def test_a_failure_costs_only_its_own_session(project, name, end_reason, error):
    report = run_with(project.configure(simple_cases(3)), name, timeout=1)

    assert report.arms["a"].session_end_reason == {"max_turns": 2, end_reason: 1}
    assert error in project.session(case_id="c1")["error"]


def test_a_key_in_a_reply_reaches_no_file(project, server, monkeypatch):
    monkeypatch.setenv("SHOP_API_KEY", "sk-very-secret-value")
    run_with(project, "careless")

    assert "key=[redacted:$SHOP_API_KEY] failed" in project.session()["messages"][1]["content"]
    assert "very-secret" not in project.stored_text()
    assert "very-secret" in str(server.calls("judge"))  # it rates what the user saw


def test_a_missing_agent_stops_the_run_before_it_starts(project, server):
    with pytest.raises(harness.InputError, match=r"cannot load bots:absent .*AttributeError"):
        run_with(project, "absent")
    assert not server.requests


def test_an_edit_to_a_module_that_the_agent_imports_makes_another_arm(project):
    project.write("bot/__init__.py", "def greet():\n    import words\n    return words.HELLO")
    project.write("bot/voice.py", "import bot.voice\nreply = lambda _: bot.greet()")
    project.write("words.py", "HELLO = 'Hello'")
    project.configure(arms={"a": {"agent": "bot.voice:reply", "revision": "1"}}).run()

    project.write("words.py", "HELLO = 'Hello'  # a comment")
    project.write("unrelated.py", "")
    assert project.run().valid
    project.write("words.py", "HELLO = 'Go away'")
    with pytest.raises(harness.InputError, match=r"different arms\.a\.code"):
        project.run()
    project.run("edited")
    assert project.session()["messages"][1]["content"] == "Go away"


def test_an_edit_in_the_same_second_that_keeps_the_size_is_played(project, monkeypatch):
    monkeypatch.setattr(sys, "dont_write_bytecode", False)
    project.configure(arms={"a": {"agent": "bot:reply"}}, depth=0, judge=None)
    second = int(time.time()) + 3600

    for word, edited_at in [("Old", second + 0.1), ("New", second + 0.2)]:
        project.write("bot.py", f"def reply(messages): return '{word}'")
        os.utime(project.folder / "bot.py", (edited_at, edited_at))
        project.run(word)
        assert project.session()["messages"][1]["content"] == word
