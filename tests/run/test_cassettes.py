import json

import pytest

import harness
from tests.support.projects import simple_cases
from tests.support.server import Server, failure, is_probe

WEATHER = """
from pathlib import Path
import harness

@harness.tool(external=True, normalise=lambda given: {"city": given["city"].strip().lower()})
def weather(city: str, request_id: int = 0):
    return Path(__file__).with_name("sky.txt").read_text()

@harness.tool
def note(state):
    state["notes"] = state.get("notes", 0) + 1

def asking(city):
    def reply(messages, seed):
        if messages[-1]["role"] == "tool":
            return messages[-1]["content"]
        arguments = {"city": city, "request_id": seed}
        calls = [{"name": "note", "arguments": {}}, {"name": "weather", "arguments": arguments}]
        return {"tool_calls": [{"function": call} for call in calls]}
    return reply

oslo, shouting, lima = asking("Oslo"), asking(" OSLO"), asking("Lima")
"""


@pytest.fixture
def recorded_tools(project):
    project.write("weather.py", WEATHER)
    project.write("sky.txt", "Rain")
    arms = {"a": {"agent": "weather:oslo"}}
    project.configure(arms=arms, tools="weather", cassettes={"tools": "tools.jsonl"}, depth=0)
    report = project.run("recording", record=True)
    project.write("sky.txt", "Sun")
    return report


def test_a_tool_cassette_pins_external_calls_while_local_tools_run(project, recorded_tools):
    report = project.configure(arms={"a": {"agent": "weather:shouting"}}).run("replay")

    assert project.session()["messages"][-1]["content"] == "Rain"
    assert project.table("turns")["state"][0] == '{"notes":1}'
    assert report.instrument.hash == recorded_tools.instrument.hash
    assert report.instrument.parts["tool_cassette"].details["recorded"]
    assert len((project.folder / "tools.jsonl").read_text().splitlines()) == 2


def test_a_miss_is_excluded_until_it_is_recorded(project, recorded_tools):
    arms = {"a": {"agent": "weather:oslo"}, "b": {"agent": "weather:lima"}}
    missed = project.configure(arms=arms).run("replay")

    assert missed.exit_code == 4
    assert missed.arms["b"].accounting.excluded_by_cause == {"cassette_miss": 3}
    assert missed.arms["b"].accounting.failed == missed.arms["a"].accounting.excluded == 0
    mended = project.run(record=True)
    assert mended.valid
    assert mended.instrument.hash != recorded_tools.instrument.hash
    assert project.session(arm="b")["messages"][-1]["content"] == "Sun"


@pytest.fixture
def recorded_models(project, server, monkeypatch):
    monkeypatch.setenv("MY_KEY", "sk-secret-of-the-recording")
    judge = server.role("judge", api_key_env="MY_KEY", extra_body={"x": 1, "y": 2})
    project.configure(judge=judge, cassettes={"models": "models.jsonl"}).run(record=True)
    monkeypatch.delenv("MY_KEY")
    server.requests.clear()
    return project.table("scores")


def test_a_model_cassette_replays_a_run_with_no_connection(project, server, recorded_models):
    judge = server.role("judge", api_key_env="OTHER_KEY", extra_body={"y": 2, "x": 1})
    report = project.configure(judge=judge).run("replay")

    assert project.table("scores").equals(recorded_models)
    assert report.runs[0].replayed
    assert not server.requests
    assert "sk-secret" not in project.stored_text()


@pytest.mark.parametrize(
    "change",
    [
        lambda p: p.configure(seed=1),
        lambda p: p.configure([case | {"opening": "Changed."} for case in simple_cases(3)]),
        lambda p: p.settings["arms"]["a"].update(system_prompt="Changed."),
    ],
)
def test_any_change_under_replay_is_a_miss(project, server, recorded_models, change):
    change(project)
    report = project.configure().run("replay")

    assert report.exit_code == 4
    assert report.arms["a"].accounting.excluded_by_cause == {"cassette_miss": 3}
    assert not server.requests


def test_a_cassette_is_the_same_text_in_any_order_of_calls(project, recorded_models, monkeypatch):
    monkeypatch.setenv("MY_KEY", "another-key")
    project.configure(cassettes={"models": "again.jsonl"}, concurrency=1).run("again", record=True)
    first, again = (
        (project.folder / name).read_text().splitlines() for name in ("models.jsonl", "again.jsonl")
    )

    assert first[1:] == again[1:]


@pytest.mark.parametrize(
    ("text", "problem"),
    [
        (None, "no such cassette; make it with --record"),
        ("nonsense", "models.jsonl:1: not a line of a cassette"),
        (json.dumps({"format_version": 99}), "written by a newer harness"),
    ],
)
def test_a_cassette_that_cannot_be_used_says_why(project, text, problem):
    if text:
        project.write("models.jsonl", text)

    with pytest.raises(harness.InputError, match=problem):
        project.configure(cassettes={"models": "models.jsonl"}).run()


def test_two_servers_with_one_model_name_are_recorded_apart(project, server):
    with Server() as retrained:
        retrained.respond = lambda body: "New weights."
        arms = {"a": server.role("arm"), "b": retrained.role("arm")}
        project.configure(arms=arms, cassettes={"models": "models.jsonl"}).run(record=True)

    said = {arm: project.session(arm=arm)["messages"][1]["content"] for arm in "ab"}
    assert said["a"] != said["b"] == "New weights."


def test_a_lapse_of_access_is_not_recorded(project, server):
    server.respond = lambda body: None if is_probe(body) else failure(401)
    assert not project.configure(cassettes={"models": "models.jsonl"}).run(record=True).valid

    server.respond = lambda body: None
    assert project.run(record=True).valid
