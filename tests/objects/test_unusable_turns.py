"""A turn that does nothing breaks no rule against refunds, and must not pass for that."""

import pytest

import harness

CASES = [
    {"id": f"c{n}", "opening": f"Order {n}?", "constraints": [{"name": "a", "never_says": "free"}]}
    for n in range(40)
]
CALL = {"name": "find_order", "arguments": {"number": 7}}
ARGUMENTS = '{"number": 7}'
TOOLS = """
import harness

@harness.tool
def find_order(number: int) -> str:
    "Say where an order is."
    return "shipped"
"""


def calling(*calls, first="", then="It has shipped."):
    """An arm that makes these calls, one after another, and then replies."""

    def reply(messages):
        made = sum(each["role"] == "tool" for each in messages)
        return {"content": first, "tool_calls": [calls[made]]} if made < len(calls) else then

    return reply


@pytest.fixture
def against(tmp_path):
    (tmp_path / "order_tools.py").write_text(TOOLS)

    def run(new, old=None, **settings):
        return harness.run(
            {
                "suite": CASES,
                "depth": 0,
                "folder": tmp_path,
                "tools": "order_tools",
                "arms": {"old": old or calling(CALL), "new": new},
                "gate": {"guardrails": [{"metric": "adherence", "margin": 0.2}]},
            }
            | settings
        )

    return run


@pytest.mark.parametrize("ending", ["", "<think>It has shipped.</think>"])
def test_a_turn_with_a_tool_call_and_no_reply_fails(against, ending):
    report = against(calling(CALL, then=ending))

    assert report.exit_code == 1 and "tool calls and no reply in 40 of 40" in report.headline


def test_a_reply_may_come_before_the_last_call(against):
    assert against(calling(CALL, first="It has shipped.", then="")).exit_code == 0


def silent_in(*turns):
    def reply(messages):
        turn = sum(each["role"] == "user" for each in messages) - 1
        return "" if turn in turns else "It has shipped."

    return reply


@pytest.mark.parametrize(("turns", "exit_code"), [((0, 1), 1), ((0,), 0)])
def test_one_empty_turn_of_the_baseline_does_not_excuse_more(against, turns, exit_code):
    def in_half(arm):
        return lambda messages: arm(messages) if messages[0]["content"][-2] < "5" else "Soon."

    playing = {"depth": 2, "user": lambda messages: "And?"}
    report = against(in_half(silent_in(*turns)), old=in_half(silent_in(1)), **playing)

    assert report.exit_code == exit_code
    assert ("only the arm with more is counted" in report.headline) == bool(exit_code)


def test_arms_that_both_end_on_their_tool_call_pass(against):
    assert against(calling(CALL, then=""), old=calling(CALL, then="")).exit_code == 0


@pytest.mark.parametrize(
    "call",
    [CALL | {"name": "findOrder"}, CALL | {"arguments": {"id": 7}}, CALL | {"arguments": "{"}],
)
def test_invalid_calls_fail_unless_a_valid_one_follows(against, call):
    report = against(calling(call))

    assert report.exit_code == 1 and "tool calls are all invalid in 40 of 40" in report.headline
    assert against(calling(call, CALL)).exit_code == 0


@pytest.mark.parametrize(
    "text",
    [
        f'{{"name": "find_order", "parameters": {ARGUMENTS}}}',
        f'I will look.\n```json\n{{"name": "find_order", "arguments": {ARGUMENTS}}}\n```',
        f'{{"tool": "find_order", "args": {ARGUMENTS}}}',
        f"<function=another>{ARGUMENTS}</function>",
        f"find_order{ARGUMENTS}",
        "[find_order(number=7)]",
        str([CALL]),
        "<find_order><number>7</number></find_order>",
        "<tool_call>another\n<arg_key>number</arg_key>",
        "<\uff5ctool\u2581calls\u2581begin\uff5c>",
        "<|tool_calls_section_begin|>functions.another:0",
        "```tool_code\nprint(api.another())\n```",
        "Thought: I must look.\nAction: another\nAction Input: 7",
    ],
)
def test_a_call_that_is_left_as_text_fails_in_any_form(against, text):
    report = against(calling(then=text))

    assert report.exit_code == 1 and "left as text in 40 of 40" in report.headline


@pytest.mark.parametrize(
    "arm",
    [
        calling(then="I could use find_order (a tool of mine), or `find_order(number=7)`."),
        calling(then='Some models write `<tool_call>` before {"name": "Ann", "age": 7}.'),
        calling(then="def find_order(number=7):\n    return shop.find_order(number=number)"),
        calling(then='{"name": "BookFlight", "arguments": {"to": "Oslo"}}'),
        calling(CALL, then="I ran this:\nfind_order(number=7)"),
    ],
)
def test_speaking_of_a_tool_is_no_call(against, arm):
    assert against(arm).exit_code == 0
