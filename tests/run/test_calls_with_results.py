"""An agent may return calls that carry their own result."""

import pytest

PAY = {"name": "pay", "arguments": {}}
LOOK = {"name": "look", "arguments": {}}
TOOLS = """
import harness

@harness.tool
def look() -> str:
    return "seen"
"""


@pytest.mark.parametrize(
    ("returned", "expected", "has_paid"),
    [
        ({"content": "Paid.", "tool_calls": [PAY | {"result": "ok"}]}, ["ok", "Paid."], True),
        ({"content": "Paid.", "tool_calls": [PAY | {"result": None}]}, ["null", "Paid."], True),
        ([{"tool_calls": [PAY | {"output": [1]}]}, "Paid."], ["[1]", "Paid."], True),
        (
            {"content": "Sorry.", "tool_calls": [PAY | {"error": "No funds"}]},
            ['{"error":"No funds"}', "Sorry."],
            False,
        ),
        ({"tool_calls": [LOOK, PAY | {"result": "ok"}]}, ["ok", "", "seen", "Bye."], True),
        (
            [
                {"tool_calls": [PAY | {"id": "1", "result": "ok"}]},
                {"role": "tool", "tool_call_id": "1", "content": "ok"},
                "Paid.",
            ],
            ["ok", "Paid."],
            True,
        ),
    ],
    ids=["text", "none", "before the reply", "failed", "one still to run", "given twice"],
)
def test_a_call_with_a_result_is_not_run_again(project, returned, expected, has_paid):
    bot = f"reply = lambda said: 'Bye.' if len(said) > 1 else {returned!r}"
    project.write("bot.py", bot)
    project.write("shop.py", TOOLS)
    case = {"id": "c", "opening": "Pay.", "user": {"script": ["Thanks."]}}
    cases = [case | {"goal": {"called": "pay"}}]
    arms = {"a": {"agent": "bot:reply"}}

    project.configure(cases, arms=arms, tools="shop", agent_tools=["pay"], user=None).run()

    session = project.session()
    said = [each["content"] for each in session["messages"]]
    assert said == ["Pay.", "", *expected, "Thanks.", "Bye."]
    assert session["completed"] is has_paid
