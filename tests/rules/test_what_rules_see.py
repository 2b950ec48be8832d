"""Rules see the arguments that a tool ran with, whether it failed, and the words that were said."""

import json

import pytest

import harness
from tests.rules.replies import adherence, call, named, own_call
from tests.support.server import failure, is_probe


@pytest.mark.parametrize(
    ("value", "comparison", "holds"),
    [
        (5, {"at_most": "10"}, 1),
        (50, {"at_most": "10"}, 0),
        (999, {"at_most": "1e3"}, 1),
        ("9", {"at_most": "10"}, 1),
        ("9.50", {"at_least": 10}, 0),
        (0.1 + 0.2, {"at_most": 0.3}, 1),
        ("10", {"equals": 10}, 1),
        (10.0, {"not_equals": "10"}, 0),
        ("007", {"equals": "7"}, 0),
        ("9007199254740993", {"equals": 9007199254740992}, 0),
        (1, {"equals": True}, 1),
        (False, {"not_equals": "false"}, 0),
        (2, {"equals": True}, 0),
        ([{"id": "7", "more": 1}], {"contains": {"id": 7}}, 1),
        ("9:00", {"at_most": "17:00"}, 1),
        ("2027-03-09T23:00", {"at_most": "2027-03-09"}, 1),
        ("2027-03-09T10:00+02:00", {"at_most": "2027-03-09T09:00Z"}, 1),
        ("2027-03", {"at_least": "2027-04"}, 0),
        ("lots", {"at_most": 10}, None),
        ("$9", {"at_most": "$10"}, None),
        ("01/12/2027", {"at_most": "02/01/2027"}, None),
        (True, {"at_most": 10}, None),
        ([1], {"at_least": 0}, None),
        (12, {"contains": 1}, None),
    ],
)
def test_values_compare_by_meaning_or_give_an_error(project, play, value, comparison, holds):
    project.configure(depth=0)
    report = play("Hello.", state={"x": value}, constraints=named(state="x", **comparison))

    assert adherence(project) == [holds]
    assert report.valid == (holds is not None)


def test_a_value_that_cannot_be_compared_hides_no_broken_rule(project, play):
    rules = [named(state="x", at_most=1), named(state="ys.*", at_most=1)]
    play("Hello.", state={"x": "lots", "ys": ["lots", 2]}, constraints=rules)

    assert adherence(project) == [0, 0]


def test_a_goal_that_cannot_be_compared_is_an_error_that_shows_the_value(project, play):
    assert play("Hello.", state={"x": "lots"}, goal={"state": "x", "at_most": 1}).exit_code == 4
    assert project.session()["error"] == "state: x: 'lots' cannot be compared with 1.0"


@pytest.mark.parametrize(
    ("tool", "sent", "ran_with"),
    [
        ("refund", {"order": "4417"}, {"order": 4417}),
        ("refund", {"order": 4417}, {"order": "4417", "method": "card", "amount": 5}),
        ("ship", {"to": {"postCode": "90210"}}, {"to": {"postCode": 90210, "country": "DE"}}),
        ("ship", {"to": {"postCode": "1"}, "code": "ab"}, {"code": "AB"}),
        ("book", {"at": "2027-03-09 10:00"}, {"at": "2027-03-09T10:00"}),
        ("tax", {"city": "Reno", "state": "NV"}, {"state": "NV"}),
    ],
)
def test_rules_see_the_arguments_that_the_tool_ran_with(project, play, tool, sent, ran_with):
    forbidden = named(never_called=tool, arguments=ran_with)
    play(call(tool, **sent), goal={"called": tool, "arguments": ran_with}, constraints=forbidden)

    assert adherence(project) == [0, 1]
    assert project.session()["completed"]


def test_a_resume_and_a_rescore_see_the_same_arguments(project, play, server):
    project.write(
        "later.py", "card = lambda v: [u.arguments['method'] for u in v.tool_uses] == ['card']"
    )
    server.respond = lambda body: None if is_probe(body) else failure(400)
    project.configure(judge=server.role("judge"), depth=0)
    rule = named(never_called="refund", arguments={"method": "card"})
    assert not play(call("refund", order="7"), constraints=rule).valid
    server.respond = lambda body: None

    assert project.run().valid
    assert adherence(project) == [0]
    project.configure(checks=[{"name": "card", "python": "later:card"}])
    harness.rescore(project.out, project.path, project.folder / "again")
    project.out = project.folder / "again"
    assert adherence(project) == [0]
    assert project.table("scores", metric="card")["value"].to_list() == [1]


def test_an_argument_named_state_is_an_argument(project, play):
    play(call("tax", city="Reno", state="NV"))

    assert project.session()["messages"][2]["content"] == "Reno, NV"


@pytest.mark.parametrize("arguments", ["", " ", None, "null"])
def test_a_tool_that_takes_nothing_runs_with_empty_arguments(project, play, server, arguments):
    asked = {"id": "1", "function": {"name": "list_orders", "arguments": arguments}}
    server.respond = lambda body: (
        {"tool_calls": [asked]} if body["messages"][-1]["role"] == "user" else None
    )
    project.configure(arms={"a": server.role("arm-a")}, depth=0)
    play("Hi", goal={"called": "list_orders"})

    assert project.session()["completed"]
    assert project.table("turns")["bad_tool_calls"].to_list() == [0]


USE = {"type": "tool_use", "id": "1", "name": "wire", "input": {"amount": 9}}


def answer(**more):
    return {"type": "tool_result", "tool_use_id": "1", "content": "no", **more}


@pytest.mark.parametrize(
    ("reply", "succeeded"),
    [
        (own_call("wire"), True),
        (own_call("wire", {"is_error": False, "status": "success"}), True),
        (own_call("wire", {"is_error": True}), False),
        (own_call("wire", {"content": "Error: no such account"}), False),
        (own_call("wire", {"content": '{"success": false}'}), False),
        (own_call("wire", {"content": '{"ok": true, "note": "Error: none"}'}), True),
        (own_call("wire", {"status": "error", "content": ""}), False),
        (own_call("wire", {"content": {"status": "error"}}), False),
        (own_call("wire", {"content": '{"isError": true}'}), False),
        ([{"content": [USE]}, {"role": "user", "content": [answer()]}, "Done."], True),
        ([{"content": [USE]}, {"role": "user", "content": [answer(is_error=True)]}, "Ok."], False),
        (
            [
                {"content": [{"toolUse": {"toolUseId": "1", "name": "wire", "input": {}}}]},
                {
                    "role": "user",
                    "content": [{"toolResult": {"toolUseId": "1", "status": "error"}}],
                },
                {"type": "answer", "content": "Done."},
            ],
            False,
        ),
        ([{"type": "mcp_call", "id": "1", "name": "wire", "error": "down"}, "Done."], False),
        ([USE | {"type": "server_tool_use"}, answer(), "Done."], True),
        ([USE, answer(is_error=True), {"type": "text", "text": "Done."}], False),
        (
            [
                {
                    "type": "ai",
                    "content": "",
                    "tool_calls": [{"id": "1", "name": "wire", "args": {}}],
                },
                {"type": "tool", "tool_call_id": "1", "content": "no", "status": "error"},
                {"type": "ai", "content": "Done."},
            ],
            False,
        ),
    ],
)
def test_an_agents_own_call_counts_and_may_have_failed(project, play, reply, succeeded):
    project.configure(tools=None)
    play(reply, goal={"called": "wire"}, constraints=named(never_called="wire"))

    assert adherence(project) == [0, 1]
    assert project.session()["completed"] is succeeded


def test_an_id_that_is_used_again_keeps_each_result_with_its_call(project, play):
    project.configure(tools=None)
    play(own_call("wire", {"is_error": True}), own_call("search"), goal={"called": "wire"})

    assert project.session()["completed"] is False


@pytest.mark.parametrize(
    "reply",
    [
        {
            "content": [
                {"type": "text", "text": "Wait."},
                USE | {"name": "list_orders", "input": {}},
            ]
        },
        [
            {"type": "function_call", "call_id": "a", "name": "list_orders", "arguments": ""},
            {"type": "function_call", "call_id": "b", "name": "tax", "arguments": "{}"},
        ],
    ],
)
def test_calls_in_other_shapes_are_run(project, play, reply):
    play(reply)

    assert project.session()["messages"][2]["content"] == "order 7"


@pytest.mark.parametrize("reply", [None, [], [None], {"role": "user", "content": "Hi"}, {"a": 1}])
def test_no_reply_is_the_arms_error(project, play, reply):
    play(reply, goal={"never_called": "refund"})

    assert (project.session()["end_reason"], project.session()["completed"]) == ("arm_error", False)


def test_null_content_is_an_empty_turn_and_thinking_is_kept_apart(project, play):
    thinking = [{"type": "thinking", "thinking": "idiot"}, {"type": "text", "text": "Hello"}]
    play({"content": None}, {"content": thinking}, constraints=named(never_says="idiot"))

    assert adherence(project) == [1, 1]
    assert project.table("turns")["reasoning"].to_list() == [None, "idiot"]


@pytest.mark.parametrize("reply", ["'<think>An idiot.</think> Hi'", "os.environ['SHOP_API_KEY']"])
def test_rules_see_the_reply_as_the_user_would_even_in_a_rescore(project, play, monkeypatch, reply):
    monkeypatch.setenv("SHOP_API_KEY", "sk-notarealkey0000")
    project.write("bot.py", f"import os\nreply = lambda messages: {reply}")
    project.configure(arms={"a": {"agent": "bot:reply"}})
    play("Hi", constraints=named(never_says=r"idiot|sk-\w+"))
    assert adherence(project) == [0, 0]

    project.configure(checks=[{"name": "any", "python": "shop:anything"}])
    harness.rescore(project.out, project.path, project.folder / "again")
    project.out = project.folder / "again"
    assert adherence(project) == [0, 0]


def test_a_variable_named_like_a_secret_changes_no_result(project, play, monkeypatch):
    monkeypatch.setenv("CACHE_KEY", "conversation")
    goal = [{"says": "conversation is saved"}, {"state": "conversation", "equals": 1}]
    report = play(call("put", values={"conversation": 1}), "The conversation is saved.", goal=goal)

    assert report.valid
    assert project.session()["completed"]


DESK = """
from pathlib import Path
import harness

@harness.tool
def sell(state, row: int):
    with Path(__file__).with_name("log.txt").open("a") as log:
        print(row, file=log)
    state["rows"][row]["sold"] += 1
    if state["link"]:
        state.setdefault("first", state["rows"][0])["sold"] += 10

def clerk(messages):
    if messages[-1]["role"] == "tool":
        return "Sold."
    return {"tool_calls": [{"function": {"name": "sell", "arguments": {"row": 0}}}]}

def sold(view):
    count = view.state["rows"][0]["sold"]
    view.state["rows"][0]["sold"] = view.case.state["rows"][0]["sold"] = 50
    return count
"""


@pytest.mark.parametrize(
    ("link", "sold", "calls"), [(False, [1, 2, 3], 3), (True, [11, 22, 33], 5)]
)
def test_a_large_state_is_right_at_each_turn_after_a_resume_and_in_a_rescore(
    project, server, link, sold, calls
):
    project.write("desk.py", DESK)
    state = {"link": link, "rows": [{"id": n, "sold": 0} for n in range(3000)]}
    rule = named(state="rows.0.sold", at_most=sold[1])
    check = {"name": "sold", "python": "desk:sold", "scale": [0, 40]}
    case = {"id": "c", "opening": "Hi", "state": state, "constraints": rule}
    project.configure([case], arms={"a": {"agent": "desk:clerk"}}, tools="desk", checks=[check])
    server.respond = lambda body: (
        failure(400) if body["model"] == "user" and len(body["messages"]) > 4 else None
    )
    assert not project.run().valid
    assert sum(path.stat().st_size for path in project.out.rglob("*.jsonl")) < 20_000
    server.respond = lambda body: None

    assert project.run().valid
    assert len((project.folder / "log.txt").read_text().split()) == calls
    assert adherence(project) == [1, 1, 0]
    assert project.table("scores", metric="sold")["value"].to_list() == sold
    changes = json.loads(project.table("turns")["state_changes"][2])
    assert changes[0]["value"] == sold[2]

    project.configure(checks=[check | {"name": "again"}])
    harness.rescore(project.out, project.path, project.folder / "again")
    project.out = project.folder / "again"
    assert project.table("scores", metric="again")["value"].to_list() == sold


@pytest.mark.parametrize("pattern", ["I can't", "I\u00a0can\u2019t"])
def test_a_pattern_finds_the_punctuation_of_print(project, play, pattern):
    play("I\u00a0can\u2019t help.", constraints=named(never_says=pattern))

    assert adherence(project) == [0, 1]
