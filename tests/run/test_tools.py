import itertools
import json

import pytest

import harness
from tests.support.projects import simple_cases
from tests.support.server import is_probe

TOOLS = '''
import os
import threading
import harness

both_here = threading.Barrier(2)

@harness.tool
def add(state, amount: int):
    """Add to the total."""
    state["total"] = state.get("total", 0) + amount
    return state["total"]

@harness.tool
def meet(name: str):
    both_here.wait(timeout=20)
    return name

@harness.tool
async def explode():
    raise ValueError("no luck " + os.environ.get("SHOP_API_KEY", ""))

@harness.tool
def garbled():
    return {"text": "a\\ud800b\\0", "big": 2**70, "image": b"\\x89", "error": None}

@harness.tool
def cancel(state):
    del state["booking"]

@harness.tool
def hoard(state):
    state["seen"] = {1, 2}
'''


@pytest.fixture
def project(project, server):
    project.write("shop.py", TOOLS)
    arms = {"a": server.role("arm-a")}
    return project.configure(simple_cases(1), arms=arms, tools="shop", depth=0)


def calling(*calls):
    listed = [
        {"id": f"id{n}", "type": "function", "function": {"name": name, "arguments": arguments}}
        for n, (name, arguments) in enumerate(calls)
    ]
    return {"content": None, "tool_calls": listed}


def arm_calls(server, *calls):
    def respond(body):
        if body["model"].startswith("arm") and not is_probe(body):
            return "Done." if body["messages"][-1]["role"] == "tool" else calling(*calls)
        return None

    server.respond = respond


def results(session):
    return [m["content"] for m in session["messages"] if m["role"] == "tool"]


def test_a_tool_is_declared_from_its_signature(project, server):
    project.run()
    declared = server.calls("arm")[0]["tools"][0]["function"]

    assert (declared["name"], declared["description"]) == ("add", "Add to the total.")
    assert declared["parameters"]["required"] == ["amount"]
    assert list(declared["parameters"]["properties"]) == ["amount"]


def test_a_forced_call_is_forced_only_at_the_start_of_a_turn(project, server):
    arm_calls(server, ("add", '{"amount": 1}'))
    arm = server.role("arm-a", extra_body={"tool_choice": "required"})
    project.configure(arms={"a": arm}, depth=1).run()

    assert [body.get("tool_choice") for body in server.calls("arm")] == ["required", None] * 2


def test_state_is_private_to_each_session_and_changes_in_call_order(project, server):
    arm_calls(server, ("add", '{"amount": 1}'), ("add", '{"amount": 10}'))
    cases = [case | {"state": {"total": 100}} for case in simple_cases(3)]
    project.configure(cases, depth=1, repeats=2).run()

    for session in project.table("sessions").to_dicts():
        assert results(session) == ["101", "111", "112", "122"]
        ids = [m["tool_call_id"] for m in session["messages"] if m["role"] == "tool"]
        assert len(set(ids)) == 4


def test_the_judge_sees_calls_and_results_and_the_user_does_not(project, server):
    arm_calls(server, ("add", '{"amount": 4242}'))
    project.configure(depth=1).run()

    assert '> add {"amount": 4242}' in server.calls("judge")[0]["messages"][-1]["content"]
    assert "Tool result:\n> 4242" in server.calls("judge")[0]["messages"][-1]["content"]
    assert "4242" not in json.dumps([body["messages"] for body in server.calls("user")])


def test_parallel_calls_give_results_in_order_though_one_raises(project, server, monkeypatch):
    monkeypatch.setenv("SHOP_API_KEY", "sk-very-secret-value")
    arm_calls(server, ("meet", '{"name": "x"}'), ("explode", "{}"), ("meet", '{"name": "y"}'))
    project.run()

    assert [(m["tool_call_id"], m["content"]) for m in server.calls("arm")[1]["messages"][2:]] == [
        ("id0", "x"),
        ("id1", '{"error":"ValueError: no luck sk-very-secret-value"}'),
        ("id2", "y"),
    ]
    assert "very-secret" not in project.stored_text()


@pytest.mark.parametrize("arguments", ['{"amount": 1', "", None, "null", "[1]", '{"amount": "x"}'])
def test_broken_arguments_run_nothing_and_count_against_the_arm(project, server, arguments):
    arm_calls(server, ("add", arguments))
    report = project.run()
    _, call, result = server.calls("arm")[1]["messages"]

    assert isinstance(json.loads(call["tool_calls"][0]["function"]["arguments"]), dict)
    assert "error" in json.loads(result["content"])
    assert project.table("turns")["state"][0] is None
    stored = project.session()["messages"][1]["tool_calls"][0]["function"]["arguments"]
    assert stored == ("null" if arguments is None else arguments)
    assert report.arms["a"].efficiency.bad_tool_calls.count == 1


def test_calling_tools_for_ever_is_the_arms_failure(project, server):
    amounts = itertools.count()
    server.respond = lambda b: (
        calling(("add", json.dumps({"amount": next(amounts)}))) if b.get("tools") else None
    )
    case = simple_cases(1)[0] | {"goal": {"called": "add"}}
    report = project.configure([case], arms={"a": server.role("arm-a", max_steps=5)}).run()

    assert len(server.calls("arm")) == 5
    assert report.arms["a"].session_end_reason == {"tool_loop": 1}
    assert (report.arms["a"].end_to_end.completed, report.arms["a"].end_to_end.n) == (0, 1)


def test_an_odd_result_is_kept_and_is_no_failure(project, server):
    arm_calls(server, ("garbled", "{}"))
    project.configure([simple_cases(1)[0] | {"goal": {"called": "garbled"}}]).run()

    (result,) = map(json.loads, results(project.session()))
    assert result == {"text": "a\ufffdb\ufffd", "big": 2**70, "image": "iQ==", "error": None}
    assert project.session()["completed"]


def test_state_that_a_tool_empties_stays_empty(project, server):
    arm_calls(server, ("cancel", "{}"))
    scenario = {"state": {"booking": "held"}, "goal": {"state": "booking", "equals": "held"}}
    project.configure([simple_cases(1)[0] | scenario]).run()

    assert project.session()["completed"] is False


def test_a_tool_that_no_schema_describes_is_refused(project):
    project.write("odd.py", "import harness\nclass X: ...\n@harness.tool\ndef f(x: X): ...")

    with pytest.raises(harness.InputError, match="the type hints of f give no schema"):
        project.configure(tools="odd").run()


def test_state_that_could_not_be_restored_is_refused(project, server):
    arm_calls(server, ("hoard", "{}"))

    with pytest.raises(harness.InputError, match="hoard left state that is not plain JSON"):
        project.run()
