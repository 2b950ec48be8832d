import json

import pytest

from tests.support.projects import simple_cases
from tests.support.server import is_probe

CALL = {"id": "1", "type": "function", "function": {"name": "look_up", "arguments": "{}"}}


@pytest.fixture
def project(project, server):
    return project.configure(simple_cases(1), arms={"a": server.role("arm-a")}, depth=3)


def user_says(server, *lines):
    left = list(lines)

    def respond(body):
        if body["model"] == "user" and not is_probe(body) and left:
            return {"content": left.pop(0)}
        return None

    server.respond = respond


def test_text_with_the_marker_gets_one_last_scored_turn(project, server):
    user_says(server, "Yes, cancel it [END]")
    project.run()

    assert server.calls("arm")[-1]["messages"][-1]["content"] == "Yes, cancel it"
    assert project.session()["end_reason"] == "user_ended"
    assert project.table("scores")["turn"].to_list() == [0, 1]


def test_a_repeat_of_the_simulators_instruction_never_reaches_the_arm(project, server):
    user_says(server, "Which colour?\n\n(Write your next message to the assistant.)")
    project.run()

    assert server.calls("arm")[1]["messages"][-1]["content"] == "Which colour?"


@pytest.mark.parametrize("bare", ["[END]", ' "[end]". '])
def test_a_bare_marker_ends_the_session(project, server, bare):
    user_says(server, bare)
    project.run()

    assert project.session()["end_reason"] == "user_ended"
    assert len(server.calls("arm")) == 1


def test_a_marker_from_the_arm_or_a_tool_ends_nothing(project):
    project.write(
        "bot.py",
        f"""
        def reply(messages):
            result = {{"role": "tool", "tool_call_id": "1", "content": "[END]"}}
            return [{{"tool_calls": [{CALL}]}}, result, "[END]"]
        """,
    )
    project.configure(arms={"a": {"agent": "bot:reply"}}).run()

    assert project.session()["end_reason"] == "max_turns"


FLAWS = [
    (None, "user_blank"),
    (" \n", "user_blank"),
    ("Where is it?\nAssistant: On its way.", "user_wrote_both_sides"),
]


@pytest.mark.parametrize(("said", "end_reason"), FLAWS)
def test_a_flawed_message_is_resampled_and_then_named(project, server, said, end_reason):
    user_says(server, said, "A sound one.", said, said, said)
    project.run()

    assert project.session()["end_reason"] == end_reason
    assert len({body["seed"] for body in server.calls("user")}) == 5
    assert [b["messages"][-1]["content"] for b in server.calls("arm")][1:] == ["A sound one."]


def test_a_message_that_parrots_the_arm_is_resampled_and_a_quote_is_not(project, server):
    reply = "Restart the router, and wait for two minutes. Then forget the network on the laptop."
    quote = "Restart the router, and wait for two minutes. I did that, and nothing has changed."
    said = iter([reply, quote])
    server.respond = lambda b: (
        None if is_probe(b) else {"arm-a": reply}.get(b["model"]) or next(said)
    )
    project.configure(judge=None).run(depth=1)

    assert project.session()["messages"][2]["content"] == quote


def test_the_simulator_sees_only_what_a_user_saw_with_roles_flipped(project, server):
    history = [
        {"role": "system", "content": "Hidden prompt"},
        {"role": "user", "content": "One"},
        {"role": "user", "content": "Two"},
        {"role": "assistant", "content": None, "tool_calls": [CALL]},
        {"role": "tool", "tool_call_id": "1", "content": "Hidden result"},
        {"role": "assistant", "content": "Found it"},
        {"role": "user", "content": "Three"},
    ]
    brief = {"goal": "The goal", "persona": "The persona"}
    project.configure([{"id": "c", "messages": history, "user": brief}]).run()
    first, second, _ = (body["messages"] for body in server.calls("user"))

    assert [m["role"] for m in first] == ["system", "user", *["assistant", "user"] * 2]
    reply = "The assistant replied:\nFound it\n\n(Write your next message to the assistant.)"
    assert [m["content"] for m in first[2:5]] == ["One\n\nTwo", reply, "Three"]
    assert "The goal" in first[0]["content"]
    assert "The persona" in first[0]["content"]
    assert "Hidden" not in json.dumps(second)
    assert "look_up" not in json.dumps(second)
    assert second[: len(first)] == first


def test_each_arm_has_its_own_prompt_once_and_never_the_brief_or_rubric(project, server):
    case = simple_cases(1)[0] | {"messages": [{"role": "system", "content": "Logged"}]}
    arms = {name: server.role(f"arm-{name}", system_prompt=f"Be {name}") for name in "ab"}
    project.configure([case], arms=arms | {"c": server.role("arm-c")}).run()

    for arm, prompt in {"a": "Be a", "b": "Be b", "c": "Logged"}.items():
        for body in server.calls(f"arm-{arm}"):
            assert [m["content"] for m in body["messages"] if m["role"] == "system"] == [prompt]
    assert "Secret goal" not in json.dumps(server.calls("arm") + server.calls("judge"))
    assert "toward their goal" not in json.dumps(server.calls("arm"))


@pytest.mark.parametrize("marker", ["[CORRECTION]", "CORRECTION."])
def test_corrections_are_counted_and_their_marker_is_removed(project, server, marker):
    user_says(server, f"{marker} No, Tuesday.", "User: Fine.")
    report = project.run()

    said = [m["content"] for m in project.session()["messages"] if m["role"] == "user"]
    assert said[1:3] == ["No, Tuesday.", "Fine."]
    assert report.arms["a"].efficiency.user_corrections_per_session == 1
