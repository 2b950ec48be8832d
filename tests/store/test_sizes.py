"""Sessions and cases of any size within the limits seal, and are read back whole."""

import json

import pytest

import harness
from harness.store.tables import read_cases, read_sessions
from tests.support.projects import simple_cases

LONG = "é\n" * 700_000
BOT = """
def reply(messages):
    return "é\\n" * 700_000 if "Case 1" in messages[0]["content"] else "Short."
"""


@pytest.fixture
def project(project):
    project.write("bot.py", BOT)
    return project.configure(arms={"a": {"agent": "bot:reply"}}, depth=0)


def test_a_large_session_and_case_seal_and_are_scored_again(project, server):
    cases = simple_cases(3)
    cases[2] |= {"opening": LONG, "tags": {"size": "large"}}

    assert project.configure(cases).run().valid
    stored = [each.session for each in read_sessions(project.out)]
    assert [each.reply(0) for each in stored] == ["Short.", LONG, "Short."]
    assert list(read_cases(project.out))[2].messages[0]["content"] == LONG

    again = project.folder / "again"
    assert harness.rescore(project.out, harness.Config(judge=server.role("judge-2")), again).valid
    assert [each.session for each in read_sessions(again)] == stored


def test_a_large_logged_conversation_is_imported(tmp_path):
    messages = [{"role": "user", "content": LONG}, {"role": "assistant", "content": "Yes."}]
    (tmp_path / "log.jsonl").write_text(json.dumps({"messages": messages}))
    harness.import_logs(tmp_path / "log.jsonl", out=tmp_path / "run")

    [stored] = read_sessions(tmp_path / "run")
    assert stored.session.messages[0]["content"].strip() == LONG.strip()


def test_a_session_past_the_limit_is_its_arms_failure_and_the_rest_is_kept(project, monkeypatch):
    monkeypatch.setattr("harness.store.tables.LARGEST_SESSION_BYTES", 2_000_000)
    project.run()

    assert (project.out / "manifest.json").exists()
    assert project.table("sessions")["end_reason"].to_list() == [
        "max_turns",
        "arm_error",
        "max_turns",
    ]
    assert "the most that can be stored is 2 MB" in project.session(case_id="c1")["error"]
    assert set(project.table("scores")["case_id"]) == {"c0", "c2"}
    assert set(project.table("usage")["case_id"]) == {"c0", "c1", "c2"}


def test_a_case_past_the_limit_is_refused_before_any_call(project, server, monkeypatch):
    monkeypatch.setattr("harness.store.suite.LARGEST_CASE_BYTES", 1_000_000)

    with pytest.raises(harness.InputError, match="case big has 3 MB, and a case may have 1 MB"):
        project.configure([{"id": "big", "opening": LONG}]).run()
    assert not server.requests
