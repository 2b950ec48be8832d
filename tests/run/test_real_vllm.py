"""Against the vLLM at HARNESS_TEST_VLLM_URL, which needs a tool parser and a context under 100k."""

import json
import os
import shutil
import urllib.request
from pathlib import Path

import pytest

import harness

URL = os.environ.get("HARNESS_TEST_VLLM_URL")
pytestmark = pytest.mark.skipif(not URL, reason="HARNESS_TEST_VLLM_URL names no server")

FORCED = {
    "chat": {"type": "function", "function": {"name": "track_parcel"}},
    "responses": {"type": "function", "name": "track_parcel"},
    "messages": {"type": "tool", "name": "track_parcel"},
}


@pytest.fixture(params=FORCED)
def role(request):
    with urllib.request.urlopen(f"{URL}/models") as listing:
        model = json.load(listing)["data"][0]["id"]
    return {"model": model, "base_url": URL, "api": request.param, "max_tokens": 24}


@pytest.fixture
def project(project, role):
    case = {"id": "c", "opening": "Where is my parcel A17?", "state": {"parcels": {"A17": "Here."}}}
    return project.configure([case], arms={"a": role}, user=role, judge=role, depth=0)


@pytest.mark.parametrize("role", ["chat"], indirect=True)
def test_the_judge_answers_in_one_token(project):
    report = project.run(depth=1)

    assert report.instrument.parts["judge"].details["mode"] == "logprobs"
    assert project.table("usage", role="judge")["completion_tokens"].unique().to_list() == [1]
    assert sum(project.table("scores")["distribution"][0]) == pytest.approx(1)


@pytest.mark.parametrize("role", ["responses", "messages"], indirect=True)
def test_the_judge_answers_in_json(project, role):
    project.configure(judge=role | {"mode": "json", "max_tokens": 200}).run()

    assert project.table("scores")["value"].null_count() == 0


def test_a_tool_call_goes_round_the_loop(project, role):
    shutil.copy(Path(__file__).parents[2] / "scenarios/parcel/tracking.py", project.folder)
    forced = {"tool_choice": FORCED[role["api"]]}
    project.configure(
        arms={"a": role | {"extra_body": forced, "max_tokens": 64, "temperature": 0}},
        tools="tracking",
        judge=None,
    ).run()

    roles = [message["role"] for message in project.session()["messages"]]
    assert roles == ["user", "assistant", "tool", "assistant"]
    assert project.table("turns")["bad_tool_calls"][0] == 0


def test_an_overflow_is_named(project):
    project.configure([{"id": "c", "opening": "word " * 100_000}], judge=None).run()

    assert project.session()["end_reason"] == "arm_context_overflow"


def test_a_wrong_name_stops_the_run(project, role):
    with pytest.raises(harness.InputError, match="404"):
        project.configure(arms={"a": role | {"model": "no-such-model"}}).run()
