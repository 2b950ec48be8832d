import asyncio
import json
import resource
import shutil
import signal
import subprocess
import sys
import time
from collections import Counter
from pathlib import Path

import pytest

import harness
from harness.store.sealed import is_sealed, verify
from tests.support.projects import simple_cases
from tests.support.server import Server, failure, is_probe


def outage(server, cases, model="arm-b", after=0):
    def respond(body):
        hit = any(f"Case {n}:" in json.dumps(body["messages"]) for n in cases)
        late = len(body["messages"]) > after
        return failure(500) if hit and late and body["model"] == model else None

    server.respond = respond


def wait_until(condition, process):
    while not condition():
        assert process.poll() is None, process.communicate()
        time.sleep(0.002)


def repeated_calls(server):
    counts = Counter(json.dumps(body) for body in server.calls())
    return counts.total() - len(counts)


@pytest.mark.parametrize("model", ["arm-b", "judge"])
def test_an_outage_excludes_and_the_same_command_retries_just_that(project, server, model):
    outage(server, range(6), model)
    report = project.configure(simple_cases(20)).run()

    assert (report.exit_code, report.contrast("quality").n) == (4, 14)
    assert [each.case_id for each in report.arms["b"].accounting.exclusions] == [
        f"c{n}" for n in range(6)
    ]
    assert not is_sealed(project.out)

    server.respond = lambda body: None
    server.requests.clear()
    report = project.run()
    assert (report.exit_code, report.contrast("quality").n) == (0, 20)
    assert len(server.calls()) == (6 * 8 if model == "arm-b" else 12 * 3)
    assert is_sealed(project.out)


def test_exclusions_within_the_share_get_a_second_pass_and_seal(project, server):
    outage(server, [0])
    report = project.configure(simple_cases(50), depth=0).run()

    assert report.valid
    assert is_sealed(project.out)
    assert report.arms["b"].accounting.excluded == 1
    assert len(server.calls("arm-b")) == 49 + 2 * 2


def test_accepting_exclusions_seals_as_invalid_with_no_server_up(project, server):
    outage(server, [0])
    project.run()
    server.respond = lambda body: failure(500)

    assert project.run(accept_exclusions=True).exit_code == 4
    assert verify(project.out).accepted_exclusions


@pytest.mark.parametrize(
    ("change", "field"),
    [
        (lambda p: p.settings["arms"]["a"].update(system_prompt="New"), "arms.a.system_prompt"),
        (lambda p: p.settings["user"].update(model="user-2"), "user.model"),
        (lambda p: p.settings.update(depth=1), "depth"),
        (lambda p: p.configure(simple_cases(4)), "suite"),
        (lambda p: p.write("rubric.yaml", RUBRIC.replace("Good", "Fine")), "rubric"),
    ],
)
@pytest.mark.parametrize("sealed", [False, True])
def test_a_changed_resume_is_refused_by_name(project, server, change, field, sealed):
    project.write("rubric.yaml", RUBRIC)
    outage(server, [] if sealed else [0])
    arms = {"a": server.role("arm-a"), "b": server.role("arm-b", retries=0)}
    project.configure(arms=arms, judge=server.role("judge", rubric="rubric.yaml")).run()
    change(project)

    with pytest.raises(harness.InputError, match=f"started with a different {field}:"):
        project.configure().run()


RUBRIC = "{name: r, version: 1, criteria: [{name: q, question: Good?, anchors: {0: a, 4: b}}]}"


def test_a_changed_address_and_concurrency_are_fine(project, server):
    outage(server, [0])
    project.run()
    with Server() as moved:
        arms = {"a": moved.role("arm-a"), "b": moved.role("arm-b", timeout=5)}
        assert project.configure(arms=arms, concurrency=3).run().valid


def test_a_judge_that_changes_mode_between_attempts_is_refused(project, server):
    outage(server, [0])
    project.run()
    server.respond = lambda body: '{"score": 1}'

    with pytest.raises(harness.InputError, match=r"instrument\.judge\.details\.mode"):
        project.run()


def test_a_sealed_run_is_never_changed(project, server):
    arms = {name: server.role(f"arm-{name}", revision="1") for name in "ab"}
    roles = {name: server.role(name, revision="1") for name in ("judge", "user")}
    first = project.configure(arms=arms, **roles).run()
    files = {path: path.read_bytes() for path in project.out.rglob("*.*")}
    server.requests.clear()

    assert project.run() == first
    assert {path: path.read_bytes() for path in project.out.rglob("*.*")} == files
    assert not server.requests


def test_kills_lose_and_double_nothing(project, server):
    project.configure(simple_cases(20), concurrency=4).run("undisturbed")
    expected = {name: project.table(name) for name in ("sessions", "scores", "usage")}
    shutil.rmtree(project.out)  # or its calls would be reused
    project.out = project.out.with_name("killed")
    server.requests.clear()
    # The last of the 320 calls get no answer, so that the run cannot end before it is killed.
    server.respond = lambda body: asyncio.sleep(0.002 if len(server.calls()) < 280 else 100)

    # A process's first replies wait for a test that the server cuts no prompts, and a kill during
    # that test would lose them too.
    for calls in (100, 200):
        process = project.start()
        wait_until(lambda calls=calls: len(server.calls()) >= calls, process)
        process.kill()
        process.communicate()
    for segment in (project.out / "journal").iterdir():
        with segment.open("ab") as file:
            file.write(b'[["a","c19",0],"resu')
    server.respond = lambda body: None
    project.run()

    assert all(project.table(name).equals(table) for name, table in expected.items())
    assert repeated_calls(server) <= 2 * 4


@pytest.mark.parametrize("step", ["scores.parquet", "report.json", "manifest.json", "journal"])
def test_a_kill_while_sealing_is_finished_without_a_call(project, server, step):
    script = f"""
import os, sys, harness
def die_at(event, args):
    if event in ("os.rename", "shutil.rmtree") and any(str(a).endswith({step!r}) for a in args):
        os.kill(os.getpid(), 9)
sys.addaudithook(die_at)
harness.run({str(project.path)!r}, {str(project.out)!r})
"""
    assert subprocess.run([sys.executable, "-c", script]).returncode == -signal.SIGKILL
    server.requests.clear()

    assert project.run().valid
    assert not server.requests
    assert project.table("scores").height == 18
    left = {path.name for path in project.out.iterdir()}
    assert left == {"manifest.json", "replies", *verify(project.out).files}


def test_a_full_disk_stops_the_run_and_loses_nothing(project, server, monkeypatch):
    # Python would cut its own .pyc files at the limit, and every later import of them would fail.
    monkeypatch.setenv("PYTHONDONTWRITEBYTECODE", "1")

    def small_disk():
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, 20_000))

    process = project.configure(simple_cases(20), concurrency=4).start(preexec_fn=small_disk)
    _, error = process.communicate()

    assert process.returncode == 4
    assert "Traceback" not in error
    assert "File too large" in error
    made_before = len(server.calls())
    assert project.run().valid
    assert 0 < made_before < len(server.calls())
    assert repeated_calls(server) <= 8  # none, if the disk filled with no call in flight


@pytest.mark.parametrize(("stop", "exit_code"), [(signal.SIGTERM, 4), (signal.SIGINT, 130)])
def test_a_second_process_is_refused_and_a_signal_stops_the_first(project, server, stop, exit_code):
    server.respond = lambda body: None if is_probe(body) else asyncio.sleep(100)
    process = project.start(preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL))
    wait_until(server.calls, process)

    with pytest.raises(harness.InputError, match=f"in use by process {process.pid} on"):
        project.run()
    process.send_signal(stop)
    _, error = process.communicate(timeout=20)
    assert process.returncode == exit_code
    assert f"repeat the command with --out {project.out}" in error
    assert "Traceback" not in error
    server.respond = lambda body: None
    assert project.run().valid


def test_a_token_budget_stops_the_run_until_it_is_raised(project, server):
    server.respond = lambda body: asyncio.sleep(0.02)
    project.configure(simple_cases(20), concurrency=4, token_budget=300)

    for _ in range(2):
        with pytest.raises(harness.MeasurementError, match="with a budget of 300"):
            project.run()
    assert len(server.calls()) < 60
    server.respond = lambda body: None
    assert project.configure(token_budget=10_000).run().valid


AGENTS = """
import uuid
from pathlib import Path
import harness

def note(text):
    with Path(__file__).with_name("log.txt").open("a") as log:
        print(text, file=log)

@harness.tool
def ticket(state):
    note("ticket")
    state.setdefault("tickets", []).append(uuid.uuid4().hex)
    return state["tickets"]

def restorable(messages, state):
    if messages[-1]["role"] == "user":
        return {"tool_calls": [{"function": {"name": "ticket", "arguments": {}}}]}
    note("turn")
    state["turns"] = state.get("turns", 0) + 1
    return f"Turn {state['turns']}"

class Opaque:
    def __init__(self):
        self.state = {}

    def __call__(self, messages):
        return restorable(messages, self.state)
"""


@pytest.mark.parametrize(("agent", "turns_played"), [("restorable", 3), ("Opaque", 2 + 3)])
def test_state_is_restored_or_else_the_session_starts_again(project, server, agent, turns_played):
    project.write("desk.py", AGENTS)
    outage(server, [0], "user", after=4)
    project.configure(simple_cases(1), arms={"a": {"agent": f"desk:{agent}"}}, tools="desk").run()
    server.respond = lambda body: None
    project.run()
    messages = project.session()["messages"]

    assert [m["content"] for m in messages[3::4]] == ["Turn 1", "Turn 2", "Turn 3"]
    assert json.loads(messages[-2]["content"])[0] == json.loads(messages[2]["content"])[0]
    log = Counter(Path(project.folder, "log.txt").read_text().split())
    assert log == {"ticket": turns_played, "turn": turns_played}
