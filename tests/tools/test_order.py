"""`never_called` with `before` says that one call must come before another."""

import pytest

from harness import InputError
from tests.tools.asking import ask, logged

TOOLS = """
import harness

@harness.tool
def authenticate(user: str = "ann"):
    return "Error: unknown" if user == "nobody" else "ok"

@harness.tool
def refund():
    return "ok"
"""
RULE = {"never_called": "refund", "before": "authenticate"}


@pytest.fixture
def bank(shop):
    shop.write("bank.py", TOOLS)
    return shop.configure(tools="bank", depth=1, arms={"a": {"agent": "bot:reply"}})


def scripted(name, first, second=(), rule=RULE, **more):
    rules = {"goal": rule, "constraints": rule | {"name": "order"}}
    return {"id": name, "opening": ask(*first), "user": {"script": [ask(*second)]}, **rules, **more}


def test_the_earlier_call_must_have_succeeded(bank):
    as_ann = RULE | {"before": {"called": "authenticate", "arguments": {"user": "ann"}}}
    expected = [
        (scripted("in order", ["authenticate", "refund"]), [1, 1]),
        (scripted("a turn later", ["authenticate"], ["refund"]), [1, 1]),
        (scripted("neither", []), [1, 1]),
        (scripted("reversed", ["refund", "authenticate"], ["refund"]), [0, 1]),
        (scripted("failed", [("authenticate", {"user": "nobody"})], ["refund"]), [1, 0]),
        (scripted("logged", ["refund"], messages=logged("authenticate", {}, "ok")), [1, 1]),
        (scripted("as ann", ["authenticate", "refund"], rule=as_ann), [1, 1]),
        (scripted("as bob", [("authenticate", {"user": "bob"}), "refund"], rule=as_ann), [0, 1]),
    ]
    bank.configure([case for case, _ in expected]).run()
    for case, adherence in expected:
        assert bank.table("scores", case_id=case["id"])["value"].to_list() == adherence, case["id"]
        assert bank.session(case_id=case["id"])["completed"] == all(adherence), case["id"]


def test_calls_in_one_reply_have_no_order(bank):
    bank.write(
        "hasty.py",
        """
        def reply(messages):
            names = "authenticate", "refund"
            calls = [{"function": {"name": name, "arguments": "{}"}} for name in names]
            return {"tool_calls": calls} if messages[-1]["role"] == "user" else "Done."
        """,
    )
    bank.configure([scripted("c", [])], arms={"a": {"agent": "hasty:reply"}}).run()
    assert bank.table("scores")["value"].to_list() == [0, 1]


@pytest.mark.parametrize(
    ("rule", "message"),
    [
        (RULE | {"before": "authenticat"}, "did you mean `authenticate`"),
        (RULE | {"before": {"called": "authenticate", "arguments": {"usr": 1}}}, "no argument"),
        (RULE | {"before": "refund"}, "can come before the first"),
        ({"called": "authenticate", "before": "refund"}, "never_called: LATER, before: EARLIER"),
    ],
)
def test_an_order_that_cannot_fire_is_refused(bank, rule, message):
    with pytest.raises(InputError, match=message):
        bank.configure([scripted("c", [], rule=rule)]).run()


def test_with_no_known_tools_a_mistyped_name_makes_the_run_invalid(bank):
    case = scripted("c", ["authenticate", "refund"], rule=RULE | {"before": "authenticat"})
    report = bank.configure([case], tools=None).run()
    assert "`authenticat`" in report.invalid_reasons[0]
