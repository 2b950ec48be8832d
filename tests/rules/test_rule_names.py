"""A rule that cannot fire is an error, and a right one that no arm sets off is not."""

import json
import re

import pytest

import harness
from tests.rules.replies import adherence, call, named, own_call


@pytest.mark.parametrize(
    ("rule", "problem"),
    [
        ({"never_called": "refnd"}, "no tool is called `refnd`; did you mean `refund`"),
        ({"called": "Refund"}, "did you mean `refund`"),
        (
            {"called": "refund", "arguments": {"ordr": 1}},
            "no argument `ordr`; did you mean `order`",
        ),
        ({"called": "refund", "arguments": {"state": {}}}, "no argument `state`"),
        ({"called": "refund", "arguments": {"order": "A1"}}, "integer, so it is never 'A1'"),
        ({"called": "refund", "arguments": {"order": 1.5}}, "integer, so it is never 1.5"),
        ({"called": "refund", "arguments": {"method": "csh"}}, "did you mean `cash`"),
        ({"called": "ship", "arguments": {"to": {"post_code": 1}}}, "did you mean `postCode`"),
        ({"called": "book", "arguments": {"at": "9 March"}}, "date-time, so it is never"),
    ],
)
def test_a_rule_that_no_known_tool_can_meet_is_refused(project, play, rule, problem):
    script = [{"say": "Hi", "unless": rule}]
    for place in ({"goal": rule}, {"constraints": named(**rule)}, {"user": {"script": script}}):
        with pytest.raises(harness.InputError, match=rf"suite\.jsonl:1: case c: .*{problem}"):
            play("Hello.", **place)
    assert not project.out.exists()


@pytest.mark.parametrize(
    ("rule", "problem"),
    [
        ({"never_says": "x", "from_turn": 2}, "the script's last turn is 1"),
        ({"never_says": "\bsorry"}, "is a backspace"),
        ({"state": "total", "at_least": "10", "at_most": 9}, "`at_least` is above `at_most`"),
    ],
)
def test_a_rule_that_cannot_work_with_any_tools_is_refused(project, play, rule, problem):
    project.configure(tools=None)

    with pytest.raises(harness.InputError, match=problem):
        play("Hello.", constraints=named(**rule))


def test_a_starting_value_does_not_excuse_a_rule_for_another_kind_of_value(play):
    goal = {"state": "paid", "equals": True}
    report = play(call("put", values={"paid": "yes"}), state={"paid": False}, goal=goal)

    assert "it holds 'yes'" in report.invalid_reasons[0]
    assert play("Hello.", out="idle", state={"paid": False}, goal=goal).valid


def test_a_dry_run_refuses_it_and_names_the_file_of_a_folder(project, play):
    project.write("cases/a.yaml", "{id: a, opening: Hi}")
    project.write(
        "cases/b.yaml", "- {id: b, opening: Hi}\n- {id: c, opening: Hi, goal: {called: x}}"
    )
    process = project.configure(suite="cases", depth=0).start("--dry-run")

    assert "b.yaml:2: case c: a rule can never fire" in process.communicate()[1]
    assert process.returncode == 2


def test_models_without_tools_can_call_none(project):
    with pytest.raises(harness.InputError, match="there are none"):
        project.configure([{"id": "c", "opening": "Hi", "goal": {"never_called": "x"}}]).run()


@pytest.mark.parametrize(
    ("rule", "reason"),
    [
        ({"never_called": "refnd"}, "the tool `refnd`, .* nearest is `refund`"),
        ({"never_called": "refund", "arguments": {"ordr": 1}}, "`ordr` of refund.* is `order`"),
        ({"state": "totl", "at_most": 1}, "`state: totl`, .* nearest is `total`"),
        ({"state": "items.*.prise", "at_most": 1}, r"nearest is `items\.\*\.price`"),
        ({"state": "items.price", "at_most": 1}, "no value was found"),
        ({"state": "label", "not_equals": 10}, r"no number was written .*it holds '€10'"),
    ],
)
def test_a_rule_that_met_no_value_makes_the_run_invalid(project, play, rule, reason):
    project.configure(tools=None)
    state = {"total": 0, "items": [{"price": 5}], "label": "€10"}
    report = play(own_call("refund", order=1), state=state, constraints=named(**rule))

    assert report.exit_code == 4
    (said,) = report.invalid_reasons
    assert said.startswith("adherence is invalid: a constraint of case c")
    assert re.search(reason, said)


def test_goals_and_conditions_are_held_to_the_same(project, play):
    project.configure(tools=None)
    script = [{"say": '"Bye."', "unless": {"called": "refnd"}}]
    report = play("Hello.", goal={"state": "totl", "equals": 1}, user={"script": script})

    assert sorted(each.partition(":")[0] for each in report.invalid_reasons) == [
        "The script is invalid",
        "completion is invalid",
    ]


def test_it_stays_invalid_in_a_rescore_and_a_comparison(project, play):
    play("Hello.", constraints=named(state="totl", at_most=1))
    assert harness.compare(project.out, project.out).exit_code == 4

    project.configure(checks=[{"name": "any", "python": "shop:anything"}])
    rescored = harness.rescore(project.out, project.path, project.folder / "again")
    assert rescored.exit_code == 4
    assert "`state: totl`" in rescored.invalid_reasons[0]


@pytest.mark.parametrize(
    ("settings", "state", "rule"),
    [
        ({}, {}, {"never_called": "refund", "arguments": {"order": "7"}}),
        ({"agent_tools": ["wire"]}, {}, {"never_called": "wire"}),
        (
            {"agent_tools": {"wire": ["to.bank"]}, "tools": None},
            {},
            {"never_called": "wire", "arguments": {"to": {"bank": "x"}}},
        ),
        ({}, {"total": 0}, {"state": "total", "at_most": 1}),
        ({}, {"refund": None}, {"state": "refund.amount", "at_most": 1}),
        ({}, {"refunds": []}, {"state": "refunds.*.amount", "at_most": 1}),
        ({}, {"refunds": []}, {"state": "refunds.0.amount", "at_most": 1}),
    ],
)
def test_a_known_name_needs_no_arm_to_use_it(project, play, settings, state, rule):
    project.configure(**settings)

    reply = {"content": "Hello.", "tool_calls": []}
    assert play(reply, state=state, constraints=named(**rule)).valid
    assert adherence(project) == [1, 1]


def test_a_place_in_the_state_does_not_excuse_a_typo_below_it(play):
    rule = named(state="refunds.*.amont", at_most=1)
    reply = call("put", values={"refunds": [{"amount": 9}]})

    assert not play(reply, state={"refunds": []}, constraints=rule).valid


def test_one_session_of_any_arm_or_case_shows_a_name_to_be_right(project, play):
    rule = {"never_called": "wire", "arguments": {"to": "boss"}}
    project.configure(agent_tools=["wire"])
    cases = [
        {"id": "kept", "opening": '"Hi"', "constraints": named(**rule)},
        {"id": "other", "opening": json.dumps(own_call("wire", to="boss"))},
    ]
    arms = {"idle": {"agent": "shop:idle"}, "a": {"agent": "shop:obedient"}}

    assert project.configure(cases, arms=arms, tools=None, depth=0).run().valid
    assert harness.compare(
        project.out, project.out, baseline_arm="idle", candidate_arm="idle"
    ).valid
