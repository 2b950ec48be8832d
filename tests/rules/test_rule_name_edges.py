"""Which names and values in rules a tool's schema allows, and which ones a session bears out."""

import json

import pytest

from harness.core.case import Case
from harness.core.rule_targets import RuleTargets
from harness.core.rules import Rule
from harness.core.session import EndReason, Session, Turn
from harness.scoring.rule_names import declares, problem_with
from harness.scoring.target_search import with_rule_targets

ADDRESS = {"type": "object", "properties": {"city": {"type": "string"}}}
NUMBER, TEXT = {"type": "number"}, {"type": "string"}


def taking(schema):
    return {"type": "object", "properties": {"x": schema}, "$defs": {"Address": ADDRESS}}


@pytest.mark.parametrize(
    ("schema", "possible", "impossible"),
    [
        ({"type": "null"}, [None], [0]),
        ({"type": "boolean"}, [True, False, "true"], [2, None]),
        (NUMBER, [1.5, "2"], ["two", [1], None]),
        ({"type": "integer"}, [2, "2", True], [1.5, "two"]),
        (TEXT, ["a", 1], [["a"], None]),
        (TEXT | {"default": None}, [None], [["a"]]),
        (TEXT | {"default": "a"}, ["b"], [None]),
        (TEXT | {"format": "date"}, ["2027-03-09"], ["soon"]),
        ({"type": "array", "items": NUMBER}, [[], [1]], [1, [1, "two"]]),
        ({"type": "array"}, [["a"]], ["a"]),
        ({"const": "a"}, ["a"], ["b"]),
        ({"enum": ["a", "b"]}, ["b"], ["c"]),
        ({"anyOf": [NUMBER, {"type": "null"}]}, [1, None], ["a"]),
        ({"oneOf": [NUMBER, {"type": "null"}]}, [1, None], ["a"]),
        ({"$ref": "#/$defs/Address"}, [{"city": "Reno"}], ["Reno", {"town": 1}, {"city": []}]),
        ({"type": "object"}, [{"any": 1}], [1]),
        ({"type": "object", "additionalProperties": NUMBER}, [{"any": 1}], [{"any": "a"}]),
        (ADDRESS | {"additionalProperties": True}, [{"town": 1}], [{"city": []}]),
        ({}, [1, None, [1]], []),
    ],
)
def test_a_rule_is_refused_if_no_call_can_have_its_argument(schema, possible, impossible):
    def is_refused(value):
        rule = Rule(called="ship", arguments={"x": value})
        return problem_with(rule, {"ship": taking(schema)}) is not None

    assert [value for value in possible + impossible if is_refused(value)] == impossible


def test_only_a_rule_that_names_a_tool_needs_it():
    assert problem_with(Rule(says="Hello"), {}) is None
    assert "no tool is called `ship`" in problem_with(Rule(called="ship"), {})


@pytest.mark.parametrize("schema", [ADDRESS, {"type": "array", "items": ADDRESS}])
def test_a_schema_declares_the_fields_inside_an_argument(schema):
    assert declares(taking(schema), ["x", "city"])
    assert not declares(taking(schema), ["x", "town"])


def targets(rule, *, call=None, start=None, then=None, tools=None):
    """What a session of one turn found, and what the rule missed in it."""
    case = Case(id="c", opening="Hello.", goal=rule, state=start or {})
    reply = {"role": "assistant", "content": ""}
    if call is not None:
        function = {"name": "ship", "arguments": json.dumps(call)}
        reply["tool_calls"] = [{"id": "1", "function": function}]
    turns = [Turn(1, 2, state=then and json.dumps(then))]
    session = Session("a", "c", 0, [*case.messages, reply], 1, turns, EndReason.MAX_TURNS, 0)
    stored = with_rule_targets(session, case, tools or {}).rule_targets
    found, missed = RuleTargets.from_json(stored) if stored else ([], [])
    return {each[1:] for each in found}, {each.target[1:] for each in missed}


def test_a_call_bears_out_the_names_that_no_schema_has():
    rule = {"called": "ship", "arguments": {"x": [{"city": "Reno"}]}}
    names = {("ship", ""), ("x", "ship"), ("x.city", "ship")}
    assert targets(rule) == (set(), names)
    assert targets(rule, call=rule["arguments"]) == (names, set())
    known = {"ship": taking({"type": "array", "items": ADDRESS})}
    assert targets(rule, tools=known) == (set(), set())
    assert targets(rule, call=rule["arguments"], tools=known) == (set(), set())


def test_so_does_a_call_in_the_first_logged_message():
    call = {"id": "1", "function": {"name": "ship", "arguments": "{}"}}
    messages = [{"role": "assistant", "content": "", "tool_calls": [call]}]
    case = Case(id="c", opening="Hello.", goal={"called": "ship"})
    session = Session("a", "c", 0, [*messages, *case.messages], 2, [], EndReason.ARM_ERROR, 0)
    assert not RuleTargets.from_json(with_rule_targets(session, case, {}).rule_targets).missed


def test_arguments_are_followed_four_levels_down():
    found, _ = targets({"says": "Hello"}, call={"a": {"b": {"c": {"d": {"e": 1}}}}})
    assert {name for name, _ in found} == {"ship", "a", "a.b", "a.b.c", "a.b.c.d"}


@pytest.mark.parametrize("comparison", ["equals", "not_equals"])
@pytest.mark.parametrize(
    ("wanted", "start", "then", "found", "missed"),
    [
        (1, {}, None, [], [""]),
        (1, {"x": None}, None, [], []),
        (1, {"x": 0}, None, [""], []),
        (1, {}, {"x": 2}, ["", "number"], []),
        (1, {"x": 0}, {"x": "one"}, [""], ["number"]),
        ("a", {}, {"x": "b"}, ["", "text"], []),
        ("a", {}, {"x": 1}, [""], ["text"]),
        (True, {}, {"x": "false"}, ["", "true or false"], []),
        ([1], {}, {"x": [2]}, ["", "list"], []),
        ([1], {}, {"x": {"a": 1}}, [""], ["list"]),
        ({"a": 1}, {}, {"x": {}}, ["", "mapping"], []),
    ],
)
def test_a_path_needs_a_value_of_the_kind_that_the_rule_names(
    comparison, wanted, start, then, found, missed
):
    expected = tuple({("x", kind) for kind in kinds} for kinds in (found, missed))
    assert targets({"state": "x", comparison: wanted}, start=start, then=then) == expected


def test_one_item_of_the_right_kind_is_enough():
    found, missed = targets({"state": "x.*", "equals": 1}, then={"x": ["a", 2]})
    assert (found, missed) == ({("x.*", ""), ("x.*", "number")}, set())


def test_the_rule_that_skips_a_scripted_line_is_searched_for_too():
    script = ["Go on.", {"say": "Please.", "unless": {"called": "ship"}}]
    case = Case(id="c", opening="Hello.", user={"script": script})
    session = Session("a", "c", 0, case.messages, 1, [], EndReason.MAX_TURNS, 0)
    (missed,) = RuleTargets.from_json(with_rule_targets(session, case, {}).rule_targets).missed
    assert (missed.target.name, missed.role) == ("ship", "condition")
