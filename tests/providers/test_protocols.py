"""Each wire format, in every role, against a server that holds it to the official SDK's types."""

import json

import pytest
from aiohttp import web

import harness
from tests.support.projects import simple_cases
from tests.support.providers import SIGNATURE, THOUGHT, Providers, check_request
from tests.support.server import failure

each_api = pytest.mark.parametrize("api", ["chat", "responses", "messages"])


@pytest.fixture
def server():
    with Providers() as running:
        yield running
        assert not running.faults


def all_roles(project, api, cases=None, **arm):
    role = project.server.role
    roles = {"user": role("user", api=api), "judge": role("judge", api=api)}
    arms = {"a": role("arm", api=api, **arm)}
    return project.configure(cases or simple_cases(1), arms=arms, depth=1, **roles)


@each_api
def test_a_suite_with_tools_runs_in_every_role(with_tools, server, logged_calls, api):
    project = all_roles(with_tools, api, [logged_calls])
    report = project.run()

    session = project.session()
    own = session["messages"][len(logged_calls["messages"]) :]
    turn = ["assistant", "tool", "tool", "assistant"]
    assert session["end_reason"] == "max_turns"
    assert [each["role"] for each in own] == [*turn, "user", *turn]
    assert session["messages"][4]["tool_calls"][0]["id"] == "call_1"
    assert project.table("turns")["reasoning"].to_list() == [THOUGHT] * 2

    mode, score = ("json", 3) if api == "messages" else ("logprobs", 3.5)
    assert report.instrument.parts["judge"].details["mode"] == mode
    assert project.table("scores")["value"].to_list() == pytest.approx([score] * 2)
    usage = project.table("usage").select("prompt_tokens", "cached_tokens", "completion_tokens")
    assert set(usage.rows()) == {(100, 60, 5)}

    others = json.dumps([body for body in server.requests if body["model"] != "arm"])
    assert SIGNATURE in json.dumps(server.bodies("arm")[-1])
    assert THOUGHT not in others
    assert SIGNATURE not in others + str(session)


@each_api
def test_reasoning_goes_back_after_a_resume(with_tools, server, api):
    project = all_roles(with_tools, api)
    server.respond = lambda body: failure(402) if len(server.bodies("arm")) == 2 else None
    with pytest.raises(harness.MeasurementError, match="lack of quota"):
        project.run()
    server.respond = lambda body: None

    assert project.run().valid
    _, refused, resumed, *_ = server.bodies("arm")
    assert resumed == refused
    assert SIGNATURE in json.dumps(resumed)


@each_api
def test_a_tool_loop_replays_from_a_cassette(with_tools, server, api):
    project = all_roles(with_tools, api).configure(cassettes={"models": "models.jsonl"})
    project.run(record=True)
    recorded, sent = project.session()["messages"], len(server.requests)
    project.run("replay")

    assert project.session()["messages"] == recorded
    assert len(server.requests) == sent


@pytest.mark.parametrize("api", ["chat", "responses"])
def test_a_json_verdict_is_asked_for_by_schema(project, server, api):
    all_roles(project, api).configure(judge=server.role("judge", api=api, mode="json")).run()

    assert project.table("scores")["value"].to_list() == [3, 3]
    assert '"json_schema"' in json.dumps(server.bodies("judge")[0])


def test_messages_caches_a_growing_prompt_and_sends_anthropics_headers(
    project, server, monkeypatch
):
    monkeypatch.setenv("CLAUDE_KEY", "sk-ant-0123456789")
    thinking = {"thinking": {"type": "enabled", "budget_tokens": 10_000}}
    settings = {"system_prompt": "Be brief.", "api_key_env": "CLAUDE_KEY", "extra_body": thinking}
    all_roles(project, "messages", **settings)
    effort = {"output_config": {"effort": "low"}}
    project.configure(judge=server.role("judge", api="messages", extra_body=effort)).run()

    last, verdict = server.bodies("arm")[-1], server.bodies("judge")[0]
    marked = ["cache_control" in each["content"][-1] for each in last["messages"]]
    assert marked == [False, False, True]
    assert "cache_control" in last["system"][-1]
    assert all(b["max_tokens"] > 10_000 for b in server.requests if b["model"] == "arm")
    assert verdict["output_config"].keys() == {"effort", "format"}
    headers = server.headers[server.requests.index(last)]
    assert headers["x-api-key"] == "sk-ant-0123456789"
    assert headers["anthropic-version"] == "2023-06-01"


def test_the_default_limit_of_messages_fits_a_small_context(project, server):
    server.listing = [{"id": "arm", "max_model_len": 2048}]
    all_roles(project, "messages").run()

    assert server.bodies("arm")[0]["max_tokens"] == 2048


def test_a_completed_response_that_used_all_its_tokens_was_cut_off(project):
    all_roles(project, "responses", max_tokens=5).configure(depth=0).run()

    assert project.table("usage", role="arm")["finish_reason"].to_list() == ["length"]


def incomplete(reason):
    return {"status": "incomplete", "incomplete_details": {"reason": reason}, "output": []}


@pytest.mark.parametrize(
    ("api", "reply", "finish_reason", "end_reason"),
    [
        ("messages", {"content": [], "stop_reason": "max_tokens"}, "length", "max_turns"),
        ("messages", {"content": [], "stop_reason": "refusal"}, "refusal", "arm_output_refused"),
        ("responses", incomplete("max_output_tokens"), "length", "max_turns"),
        ("responses", incomplete("content_filter"), "content_filter", "arm_output_refused"),
    ],
)
def test_unfinished_replies_are_named(project, server, api, reply, finish_reason, end_reason):
    server.respond = lambda b: web.json_response(reply) if b in server.bodies("arm") else None
    all_roles(project, api).configure(depth=0).run(accept_exclusions=True)

    assert project.table("usage", role="arm")["finish_reason"].to_list() == [finish_reason]
    assert project.session()["end_reason"] == end_reason


@pytest.mark.parametrize(
    "wrong", [{"max_token": 1}, {"messages": [{"role": "user", "content": [{"type": "text"}]}]}]
)
def test_the_check_against_the_sdk_can_fail(wrong):
    body = {"model": "m", "max_tokens": 1, "messages": [{"role": "user", "content": "Hi"}]}
    check_request("messages", body)
    with pytest.raises((AssertionError, ValueError)):
        check_request("messages", body | wrong)
