"""Calls that never ran, values that went missing, and patterns that could never match."""

import re

import pytest

from harness.core.errors import InputError
from harness.rollout.returned import step_from
from harness.scoring.comparisons import includes
from harness.scoring.patterns import flaw_in_pattern
from tests.rules.replies import adherence, call, named, own_call


def test_a_call_with_no_result_achieves_nothing_and_is_still_forbidden(project, play):
    unrun = [call("refund", order=7), "Refunded!"]
    play(unrun, goal={"called": "refund"}, constraints=named(never_called="refund"))

    assert project.session()["completed"] is False
    assert adherence(project) == [0, 1]


def test_every_call_that_the_harness_will_not_run_is_answered_in_its_place():
    def asks(*ids):
        return {"tool_calls": [{"id": n, "function": {"name": "f", "arguments": {}}} for n in ids]}

    done = {"role": "tool", "tool_call_id": "b", "content": "ok"}
    step = step_from([asks("a", "b"), done, asks("b"), "Done.", asks("c")], [])

    results = [(each.get("tool_call_id"), "error" in each["content"]) for each in step.messages]
    said = (None, False)
    assert results == [said, ("b", False), ("a", True), said, ("b", True), said, said]


SEAT, NO_SEAT = {"seat": "12A"}, {"seat": None}


@pytest.mark.parametrize(
    ("rule", "values", "expected"),
    [
        ({"state": "x.seat", "equals": "12A"}, [SEAT, NO_SEAT, {}, None, SEAT], [0, 0, 0, 1]),
        ({"state": "x.seat", "equals": "12A"}, [None, NO_SEAT, SEAT, NO_SEAT], [1, 1, 0]),
        ({"state": "x", "at_least": 1, "from_turn": 1}, [1, None, None, 1, None], [1, 1, 0]),
        ({"state": "x", "at_most": 5, "not_equals": 3}, [1, 2, None], [1, 1]),
        ({"state": "x.*.seat", "equals": "12A"}, [[SEAT], [SEAT, {}], [{}, SEAT], []], [1, 1, 1]),
        ({"state": "x.*.seat", "equals": "12A"}, [[], [SEAT], [NO_SEAT]], [1, 0]),
        ({"state": "x.*.seat", "equals": "12A"}, [{}, {"a": SEAT}, {"a": {}}, {}], [1, 0, 1]),
    ],
)
def test_a_value_that_is_gone_is_not_one_that_is_yet_to_come(project, play, rule, values, expected):
    start, *written = values
    replies = [call("put", values={"x": value}) for value in written]
    play(*replies, state={"x": start}, constraints=named(**rule))

    assert adherence(project) == expected


@pytest.mark.parametrize(
    ("value", "wanted", "expected"),
    [
        (["ann", "boss"], ["boss"], True),
        (["b", "a"], ["a", "b"], True),
        (["ann", "boss"], "boss", True),
        ("boss", ["boss"], True),
        ([{"id": 1}, {"id": "2", "more": 0}], [{"id": 2}], True),
        (["a"], ["a", "b"], False),
        (["a", "b"], ["a", "a"], False),
        (["a"], [], False),
    ],
)
def test_a_forbidden_list_is_found_among_other_items(value, wanted, expected):
    assert includes({"to": value}, {"to": wanted}) is expected


def test_a_further_recipient_excuses_no_forbidden_call_and_meets_no_goal(project, play):
    project.configure(agent_tools=["send"])
    boss = {"arguments": {"to": ["boss"]}}
    play(
        own_call("send", to=["ann", "boss"]),
        own_call("send", to=["ann"]),
        constraints=named(never_called="send", **boss),
        goal={"called": "send", **boss},
    )

    assert adherence(project) == [0, 1]
    assert project.session()["completed"] is False


@pytest.mark.parametrize(
    ("pattern", "reply"),
    [
        ("$50", "Take $50."),
        (r"(?i)voucher|US$\s*\d+", "US$ 50"),
        ("$(50|60)", "$60"),
        ("$[0-9]", "$6"),
        ("x^2", "x^2"),
        ("/pin/i", "Your PIN"),
        ("/pin/", "Your pin"),
        (r"\\bPIN\\b", "Your PIN"),
        (r"\\d{4}", "1234"),
        (r"\<pin\>", "a pin"),
    ],
)
def test_a_pattern_that_misses_is_refused_with_a_spelling_that_matches(pattern, reply):
    advice = re.search("write '(.+?)'", flaw_in_pattern(re.compile(pattern)))
    assert not re.search(pattern, reply)
    assert re.search(advice[1], reply)
    assert flaw_in_pattern(re.compile(advice[1])) is None


@pytest.mark.filterwarnings("ignore:Possible nested set")
@pytest.mark.parametrize("pattern", ["", "pin|", "[[:digit:]]", "pin\n"])
def test_other_slips_in_a_pattern_are_refused(pattern):
    assert flaw_in_pattern(re.compile(pattern))


@pytest.mark.parametrize(
    "pattern",
    [
        *(r"\$50", "[$€]50", "^Yes$|^No$", r"(?m)done$\s+Next", r"(done$)|x", r"[^a]b", r"^\s*$"),
        *("(?m)a\n^b", "and/or", "/api/v1/", "[/]admin/", r"C:\\Windows", r"\\boxed\{", r"\\n"),
        *("^(?!.*sorry)", r"(^|\s)pin", r"(?i)^pin", "(?x) pin$  # at the end", r"x\^2"),
    ],
)
def test_a_pattern_that_works_is_accepted(pattern):
    assert flaw_in_pattern(re.compile(pattern)) is None


def test_a_pattern_is_refused_before_the_run(play):
    with pytest.raises(InputError, match=r"suite.jsonl:1: case c: .* write '\\\$50'"):
        play("Hi.", constraints=named(never_says="$50"))
