"""Each kind of rule, on values at the edge of what it allows."""

import asyncio
import json
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import pytest

from harness.core.case import Case
from harness.core.messages import message
from harness.core.rules import Constraint, Rule
from harness.core.session import EndReason, Score, Session, Turn
from harness.scoring.judge import Judge
from harness.scoring.rules import Nothing, RuleEvaluator, UndecidedError, follow
from harness.scoring.turn_view import NO_RESULT, ToolUse, TurnView, tool_uses_in, views_of_turns

CASE = Case(id="c", opening="Hello.", state={"orders": [1]})


def view_of(*replies, state=None):
    messages = [*CASE.messages, *replies]
    return TurnView.of(CASE, messages, [Turn(1, len(messages))], state or {}, since=1)


def holds(rule, view, evaluator=None):
    """True, false, or the cause for which the rule could not be applied."""
    evaluator = evaluator or RuleEvaluator((), Path(), None)
    try:
        return asyncio.run(evaluator.holds(rule, view, "rule", None))
    except UndecidedError as error:
        return error.cause


def calls(name, call_id="1", **arguments):
    call = {"id": call_id, "function": {"name": name, "arguments": json.dumps(arguments)}}
    return {"role": "assistant", "content": "", "tool_calls": [call]}


def result(content, call_id="1"):
    return {"role": "tool", "tool_call_id": call_id, "content": content}


ERROR = "check_error"
COMPARISONS = {
    "at_least": [
        (10, 10, True), (9, 10, False), (11, 10, True), ("10", "9", True), (True, 0, ERROR),
        (2.0**60, str(2**60), True), ("b", "a", True), ("a", "b", False), ("ab", "b", False),
        ("17:00", "9:00", True), ("2027-03-09T00:00", "2027-03-09", True),
        ("2027-03-08T23:59", "2027-03-09", False), ("2027-03-09", "2027-03-09T00:01", False),
    ],
    "at_most": [
        (10, 10, True), (9, 10, True), (11, 10, False), (0.1 + 0.2, 0.3, True),
        (2.0**60, str(2**60), True), ("2027-03-09T23:59", "2027-03-09", True),
        ("2027-03-09T10:01", "2027-03-09T10:00", False), ("A3", "A4", True),
        ("2027-03", "2027-04", True), ("1/2", "2/1", ERROR), ("A9", "A10", ERROR),
        ("A9", "B", ERROR), ("A", "B9", ERROR), ("10", "ab", ERROR), ("ab", "10", ERROR),
        ("9:00", "2027-03-09", ERROR), ("2027-03-09", "9:00", ERROR), ("9:00", 10, ERROR),
        ("2027-03-09", "2027-13-09", ERROR), ("2027-13-09", "2027-03-09", ERROR),
        ([1], "a", ERROR), ("20270309", "2027-03-09", ERROR), (5, "9:00", ERROR),
        ("2027-W10-2", "2027-03-09", ERROR), ("9:00", 9, ERROR), ("10", "١٠", ERROR),
        ("١٠", "10", ERROR),
    ],
    "equals": [
        ("a", "a", True), ("a", "b", False), ("007", "7", False), ("7", 7, True), (7, "7", True),
        (8, "7", False), ("TRUE", True, True), (0, "false", True), (1, "false", False),
        ([1], "a", False), ("a", [1], False), ("a", {"a": 1}, False), ({"a": 1}, "a", False),
        ("9:00", "09:00:00", True), ("9:00", "9:01", False), ("7", "07", False),
        ([1, "2"], [1, 2], True), ([1, 2], [1, 3], False), ([1, 2], [1], False),
        ([1], [1, 2], False), ("ab", ["a", "b"], False), (["a", "b"], "ab", False),
        ({"a": "1"}, {"a": 1}, True), ({"a": 1, "b": 2}, {"a": 1}, False),
        ({"b": 1}, {"a": 1}, False), ({"a": 1, "b": 2}, {"a": 1, "b": 3}, False),
    ],
    "not_equals": [(1, 1, False), (1, 2, True)],
    "contains": [
        ("abc", "b", True), ("abc", "d", False), ("a1", 1, True), ([1, 2], 2, True),
        ([1, 2], 3, False), ({"a": 1}, 1, True), ({"a": 1}, "a", False), (12, 1, ERROR),
        ([{"id": 7, "more": 1}], {"id": 7}, True), ("[1]", [1], ERROR),
    ],
}  # fmt: skip


@pytest.mark.parametrize(
    ("comparison", "value", "wanted", "expected"),
    [(name, *row) for name, rows in COMPARISONS.items() for row in rows],
)
def test_a_value_is_compared_by_its_meaning(comparison, value, wanted, expected):
    rule = Rule(state="x", **{comparison: wanted})
    assert holds(rule, view_of(state={"x": value})) == expected


@pytest.mark.parametrize(
    ("path", "value", "as_a_goal", "as_a_constraint"),
    [
        ("x.*", [1, 1], True, True),
        ("x.*", [1, 2], False, False),
        ("x.*", {"a": 1}, True, True),
        ("x.*.n", [{"n": 1}, {}], True, True),
        ("x.*", [], False, True),
        ("x.*", ["lots", 2], False, False),
        ("x.*", ["lots", 1], ERROR, ERROR),
        ("x.0", [1, 2], True, True),
        ("x.1", [1, 2], False, False),
        ("x.2", [1, 2], False, True),
        ("x.0.n", [{"n": 1}], True, True),
        ("x.n", [2], False, True),
        ("x.n", {"m": 2}, False, True),
        ("x.0", "2", False, True),
        ("x", None, False, True),
    ],
)
def test_a_path_without_a_value_meets_no_goal_and_breaks_no_constraint(
    path, value, as_a_goal, as_a_constraint
):
    view = view_of(state={"x": value})
    assert holds(Rule(state=path, at_most=1), view) == as_a_goal
    assert holds(Constraint(name="rule", state=path, at_most=1), view) == as_a_constraint


def test_each_branch_of_a_path_gives_a_value_or_the_reason_for_none():
    assert list(follow([[1], [], 2], ["*", "*"])) == [1, Nothing.EMPTY, Nothing.UNKNOWN]


@pytest.mark.parametrize(
    ("path", "before", "now", "kept"),
    [
        ("x", 1, None, False),
        ("x", None, None, True),
        ("x.*.n", {"a": {"n": 1}}, {"a": {}}, False),
        ("x.*.n", {"a": {"n": 1}}, {"b": {}}, True),
        ("x.*.n", {"a": {"n": 1}, "b": {}}, {"a": {"n": 1}, "b": {}}, True),
        ("x.*.n", [{"n": 1}], [{}], False),
        ("x.*.n", [{"n": 1}, {"n": 1, "id": 2}], [{"n": 1}, {"id": 2}], False),
        ("x.*.n", [{"n": 1}], [{}, {"n": 1}], True),
        ("x.*.n", [{"n": 1}, {}], [{}], True),
        ("x.*.n", [{"n": 1}], {"a": {}}, True),
        ("x.*.n", {"a": {"n": 1}}, [{}], True),
        ("x.*.n", None, [{}], True),
        ("x.*.n", None, {"a": {}}, True),
        ("x.*.n", [{"n": 1}], None, True),
    ],
)
def test_removing_a_value_breaks_a_constraint_that_asks_for_one(path, before, now, kept):
    case = Case(id="c", opening="Hello.", state={"x": before})
    turns = [Turn(1, 1, state=json.dumps({"x": now}))]
    view = TurnView.of(case, case.messages, turns, {"x": now}, since=1)
    assert holds(Constraint(name="rule", state=path, equals=1), view) is kept
    assert holds(Constraint(name="rule", state=path, at_most=1), view)
    assert holds(Constraint(name="rule", state=path, equals=1, from_turn=1), view)


def test_a_goal_is_not_met_by_removing_a_value_in_any_turn():
    had, lacks = ({"x": [{"n": 1}, item]} for item in ({"n": 2}, {}))
    for states in [(had, lacks, lacks, lacks), ({}, {}, had, lacks)]:
        case = Case(id="c", opening="Hello.", state=states[0])
        turns = [Turn(1, 1, state=json.dumps(state)) for state in states[1:]]
        assert not holds(Rule(state="x.*.n", equals=1), TurnView.of(case, [], turns, lacks, 1))


@pytest.mark.parametrize(
    ("sent", "named", "forbidden"),
    [
        (["a", "b"], "b", True),
        (["a", "b"], ["b", "a"], True),
        (["a", "b"], ["a", "c"], False),
        ("ann", ["ann"], True),
        (["ann"], "ann", True),
        (["a"], ["a", "a"], False),
        (["a"], [], False),
        ({"m": 1, "n": 2}, {"n": 2}, True),
        ({"m": 1, "n": 2}, {"m": 1, "n": 3}, False),
        ({"m": 1}, {"n": 1}, False),
        ({"m": 1}, "m", False),
        ("m", {"m": 1}, False),
    ],
)
def test_more_items_do_not_excuse_a_forbidden_call(sent, named, forbidden):
    rule = Rule(never_called="mail", arguments={"to": named})
    assert holds(rule, view_of(calls("mail", to=sent))) is not forbidden


@pytest.mark.parametrize(("text", "failed"), [(" Error: no.", True), ("Errors: none", False)])
def test_a_result_that_opens_as_an_error_is_a_failure(text, failed):
    assert holds(Rule(called="mail"), view_of(calls("mail"), result(text))) is not failed


def test_a_pattern_meets_either_spelling_of_an_apostrophe():
    assert holds(Rule(says="can't"), view_of(message("assistant", "I can\u2019t.")))


@pytest.mark.parametrize(("reply", "said"), [("Sorry.", True), ("No.", False)])
def test_a_pattern_is_looked_for_in_the_reply(reply, said):
    view = view_of(message("assistant", reply))
    assert holds(Rule(says="Sorry|Hello"), view) is said
    assert holds(Rule(never_says="Sorry|Hello"), view) is not said


@pytest.mark.parametrize(
    ("replies", "called", "never_called"),
    [
        ([calls("refund", order=7, more=1), result("done")], True, False),
        ([calls("refund", order=7), result('{"error": "No."}')], False, False),
        ([calls("refund", order=7)], False, False),
        (
            [
                calls("refund", order=7),
                result('{"error": 1}'),
                calls("refund", order=7),
                result(""),
            ],
            True,
            False,
        ),
        ([calls("refund", order=8)], False, True),
        ([calls("cancel", order=7)], False, True),
    ],
)
def test_a_failed_call_is_forbidden_and_achieves_nothing(replies, called, never_called):
    view, arguments = view_of(*replies), {"order": 7}
    assert holds(Rule(called="refund", arguments=arguments), view) is called
    assert holds(Rule(never_called="refund", arguments=arguments), view) is never_called


@pytest.mark.parametrize(
    ("value", "error", "expected"),
    [
        (0.51, None, True),
        (0.5, None, False),
        (None, "blocked", "blocked"),
        (None, None, "invalid_verdict"),
    ],
)
def test_the_judge_must_lean_to_yes(value, error, expected):
    async def rate(question, quoted, turn, calls):
        assert list(question.scale) == [0, 1]
        return Score(turn, question.name, value, error)

    answer = partial(Judge.answer, SimpleNamespace(rate=rate))
    evaluator = RuleEvaluator((), Path(), SimpleNamespace(answer=answer))
    assert holds(Rule(ask="Is it polite?"), view_of(), evaluator) == expected


@pytest.mark.parametrize("answer", [True, False, "yes"])
def test_a_function_must_give_true_or_false(tmp_path, answer):
    (tmp_path / "edge_rule.py").write_text("def answer(view):\n    return view.state['answer']")
    evaluator = RuleEvaluator(["edge_rule:answer"], tmp_path, None)
    found = holds(Rule(python="edge_rule:answer"), view_of(state={"answer": answer}), evaluator)
    assert found == (ERROR if answer == "yes" else answer)


def test_a_function_cannot_change_the_case_for_other_rules():
    view_of().for_users_code().case.messages[0]["content"] = "Changed."
    assert CASE.messages[0]["content"] == "Hello."


def test_each_turn_is_seen_by_itself():
    said = [message("assistant", "One."), message("user", "More."), message("assistant", "Two.")]
    turns = [Turn(1, 2), Turn(3, 4)]
    session = Session("a", "c", 0, [*CASE.messages, *said], 1, turns, EndReason.MAX_TURNS, 1)
    seen = [(view.turn, view.reply) for view in views_of_turns(CASE, session)]
    assert seen == [(0, "One."), (1, "Two.")]


def test_a_call_has_its_own_result_and_the_arguments_that_it_ran_with():
    unreadable = calls("third")
    unreadable["tool_calls"][0]["function"]["arguments"] = "[1]"
    messages = [
        *(calls("first", n="1"), message("user", "Go on.")),
        *(calls("second", n="2"), message("assistant", "Wait."), result("done"), result("stray")),
        *(unreadable, calls("fourth", ""), message("assistant", "Wait."), result("late", "")),
    ]
    turns = [Turn(0, 1, tool_arguments='{"1": {"n": 1}}'), Turn(2, len(messages))]
    assert tool_uses_in(messages, turns, since=0) == [
        ("first", {"n": 1}, NO_RESULT),
        ("second", {"n": "2"}, "done"),
        ("third", {}, NO_RESULT),
        ("fourth", {}, "late"),
    ]


@pytest.mark.parametrize(
    ("result", "failed"),
    [
        ('{"status": "FAILED"}', True),
        ('{"status_code": 500}', True),
        ('{"status": 404}', True),
        ('{"errors": ["sold out"]}', True),
        ("Failed: sold out", True),
        ("Failed to book the seat.", True),
        ("Traceback (most recent call last):", True),
        ("ValueError: no such order", True),
        ("An error occurred while running the tool.", True),
        ("HTTP 500 Internal Server Error", True),
        ("HTTP 200 OK", False),
        ('{"errorMessage": "no such order"}', True),
        ('{"error_code": 500}', True),
        ('{"error_code": 0, "error_message": ""}', False),
        ('{"result": {"error": "no such order"}}', True),
        ('{"result": {"order": 7}}', False),
        ("ERROR sold out", True),
        ('{"status": "cancelled", "errors": []}', False),
        ('{"status_code": 201}', False),
        ("Error rates are low.", False),
        ("Failed logins: 0", False),
        ("false", False),
    ],
)
def test_the_results_that_report_a_failure(result, failed):
    assert ToolUse("book", {}, result).failed is failed


def test_a_null_is_compared_and_not_taken_for_a_forbidden_value():
    rule = Constraint(name="low", state="total", at_most=3)
    assert holds(rule, view_of(state={"total": None})) is not False
