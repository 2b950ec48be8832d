import itertools
import json

import pytest
from aiohttp import web

from tests.support.projects import simple_cases
from tests.support.server import completion, failure, is_probe, verdict


@pytest.fixture
def project(project, server):
    return project.configure(simple_cases(1), arms={"a": server.role("arm-a")})


def arm_says(server, answer):
    server.respond = lambda b: answer(b) if b["model"] == "arm-a" and not is_probe(b) else None


def test_null_content_is_an_empty_turn_that_is_scored_and_counted(project, server):
    arm_says(server, lambda _: completion(None))
    report = project.run()

    assert report.arms["a"].empty_turns.count == 3
    assert project.table("scores")["value"].count() == 3
    assert project.session()["messages"][1]["content"] == ""
    assert "None" not in json.dumps(server.calls())


@pytest.mark.parametrize(
    ("said", "visible"),
    [
        ({"content": "Hello", "reasoning": "Pondering"}, "Hello"),
        ({"content": "Hello", "reasoning_content": "Pondering"}, "Hello"),
        ({"content": "<think>Pondering</think>\nHello"}, "Hello"),
        ({"content": "<think>Pondering"}, ""),
        ({"content": "Pondering</think>Hello"}, "Hello"),
        ({"content": "Pondering" + "</think>\n" * 2000}, ""),
    ],
)
def test_reasoning_is_stored_apart_and_shown_to_no_model(project, server, said, visible):
    arm_says(server, lambda _: said)
    project.run()

    assert project.table("turns")["reasoning"].to_list() == ["Pondering"] * 3
    assert project.session()["messages"][1]["content"] == visible
    assert "Pondering" not in json.dumps(server.calls())


def test_cut_off_replies_are_counted_for_every_role(project, server):
    numbers = itertools.count()

    def respond(body):
        is_first_try = body["model"] == "user" and body["max_tokens"] == 1024
        if is_first_try or len(body["messages"]) == 1:
            return completion(f"Unfinished {next(numbers)}", "length")
        return None

    server.respond = respond
    report = project.run()

    assert (report.arms["a"].cut_off.count, report.arms["a"].cut_off.n) == (1, 3)
    cut_off = {role: used.cut_off.count for role, used in report.tokens.items()}
    assert cut_off == {"arm": 1, "user": 2, "judge": 0}


def test_a_strict_chat_template_gets_all_the_text_and_the_transcript_is_kept(project, server):
    history = [
        {"role": "system", "content": "Alpha"},
        {"role": "assistant", "content": "Beta"},
        {"role": "user", "content": "Gamma"},
        {"role": "user", "content": "Delta"},
    ]
    taken = []

    def respond(body):
        roles = [m["role"] for m in body["messages"]]
        if roles != [*["user", "assistant"] * (len(roles) // 2), "user"]:
            return failure(400, "Conversation roles must alternate user/assistant/user/...")
        taken.append(body)
        return None

    server.respond = respond
    report = project.configure([{"id": "c", "messages": history}]).run()

    assert report.arms["a"].session_end_reason == {"max_turns": 1}
    first = next(body for body in taken if body["model"] == "arm-a" and not is_probe(body))
    assert [m["content"] for m in first["messages"]] == ["Alpha", "Beta", "Gamma\n\nDelta"]
    stored = project.session()["messages"][:4]
    assert [{"role": m["role"], "content": m["content"]} for m in stored] == history


@pytest.mark.parametrize(
    ("model", "error"),
    [
        ("arm", {"message": "Too long.", "param": "input_tokens"}),
        ("arm", {"message": "max_tokens must be at least 1, got 0."}),
        ("user", {"message": "Too long.", "type": "exceed_context_size_error"}),
        ("user", {"message": "Too long.", "code": "context_length_exceeded"}),
    ],
)
def test_overflow_names_the_role_and_earlier_turns_are_scored(project, server, model, error):
    def respond(body):
        if body["model"].startswith(model) and len(server.calls(model)) == 2:
            return web.json_response({"error": error}, status=400)
        return None

    server.respond = respond
    report = project.run()

    assert report.valid is (model == "arm")  # a simulator that always fails measures nothing
    assert project.session()["end_reason"] == f"{model}_context_overflow"
    assert len(server.calls(model)) == 2
    assert project.table("scores")["value"].count() == (1 if model == "arm" else 2)


def test_unstorable_characters_are_replaced_and_no_row_is_lost(project, server):
    arm_says(server, lambda _: "a\ud83db\0c")
    project.configure([{"id": "c", "opening": "x\udc00y\0"}]).run()

    contents = [m["content"] for m in project.session()["messages"]]
    assert contents[:2] == ["x\ufffdy\ufffd", "a\ufffdb\ufffdc"]
    assert project.table("scores").height == 3


def test_an_arm_that_crashes_on_the_hard_half_cannot_win(project, server):
    project.write(
        "bots.py",
        """
        def steady(messages):
            return "Decent"

        def flashy(messages):
            if int(messages[0]["content"].split()[1][:-1]) % 2:
                raise RuntimeError("too hard")
            return "Splendid"
        """,
    )
    server.respond = lambda b: verdict(b, 3 if "Splendid" in b["messages"][-1]["content"] else 2)
    arms = {name: {"agent": f"bots:{name}"} for name in ("steady", "flashy")}
    report = project.configure(simple_cases(40), arms=arms, depth=0).run()

    assert report.arms["flashy"].accounting.failed == 20
    assert report.contrast("quality").delta == pytest.approx(-0.5)
    assert report.contrast("quality").verdict != "better"
