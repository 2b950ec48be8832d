import pytest

import harness
from tests.support.server import is_probe, verdict

SHOP = """
import harness

@harness.tool
def buy(state, item: str, price: int):
    if item == "moon":
        raise ValueError("not for sale")
    state.setdefault("basket", []).append({"item": item, "price": price})
    return "Bought."

def clerk(messages):
    verb, *rest = messages[-1]["content"].split()
    if verb == "buy":
        arguments = {"item": rest[0], "price": int(rest[1])}
        return {"tool_calls": [{"function": {"name": "buy", "arguments": arguments}}]}
    return "Pardon?" if verb == "mumble" else f"Noted, {len(messages)}."

def is_short(view):
    return len(view.reply) < 9

def basket_size(view):
    return len(view.state["basket"]) if view.state else None

def broken(view):
    return view.nothing
"""


@pytest.fixture
def play(project):
    project.write("shop.py", SHOP)
    project.configure(arms={"a": {"agent": "shop:clerk"}}, tools="shop", depth=8)

    def play(opening, *script, user=None, **case):
        brief = {"script": script, **(user or {})}
        return project.configure([{"id": "c", "opening": opening, "user": brief, **case}]).run()

    return play


def ending(project):
    session = project.session()
    return session["end_reason"], session["end_turn"], session["completed"]


def values(project, metric):
    return dict(project.table("scores", metric=metric).select("turn", "value").rows())


def test_a_case_without_a_goal_has_no_completion(project, play, server):
    project.configure(user=None)

    assert play("hello", "again").arms["a"].end_to_end is None
    assert ending(project) == ("script_ended", 1, None)
    assert not server.calls("user")


def test_a_script_hands_over_to_the_simulator(project, play, server):
    play("hello", "again", user={"then_simulate": True})

    assert len(server.calls("user")) == 7
    assert ending(project) == ("max_turns", 8, None)


@pytest.mark.parametrize(
    ("goal", "met"),
    [
        ({"called": "buy", "arguments": {"item": "hat"}}, True),
        ({"called": "buy", "arguments": {"item": "moon"}}, False),
        ({"never_called": "buy", "arguments": {"item": "moon"}}, False),
        ({"state": "basket.0.item", "equals": "hat"}, True),
        ({"state": "basket.0.item", "not_equals": "hat"}, False),
        ({"state": "basket.0.item", "at_least": "cap", "at_most": "scarf"}, True),
        ({"state": "basket.0.price", "at_most": 4}, False),
        ({"state": "basket", "contains": {"price": 5}}, True),
        ({"state": "basket.*.price", "at_least": 6}, False),
        ({"state": "receipt.total", "at_most": 9}, False),
        ([{"says": "(?i)noted"}, {"never_says": "Sorry"}], True),
        ({"python": "shop:is_short"}, False),
    ],
)
def test_the_goal_decides_completion(project, play, goal, met):
    report = play("buy hat 5", "buy moon 1", goal=goal)

    assert ending(project) == ("goal_satisfied" if met else "script_ended", 1, met)
    assert report.arms["a"].end_to_end.completed == met


def test_the_judge_decides_a_goal_that_no_rule_can(project, play, server):
    def respond(body):
        prompt = body["messages"][-1]["content"]
        return verdict(body, 0.9 if "Noted, 5" in prompt else 0.2) if "Happy?" in prompt else None

    server.respond = respond
    report = play("hello", goal={"ask": "Happy?"})

    assert ending(project) == ("max_turns", 8, True)
    assert report.arms["a"].efficiency.median_turns_to_completion == 3


def test_an_ask_rule_needs_a_judge(project, play):
    project.configure(judge=None)

    with pytest.raises(harness.InputError, match="has an `ask` rule"):
        play("hello", goal={"ask": "Happy?"})


def test_an_arm_that_repeats_itself_still_meets_the_rest_of_the_script(project, play):
    rules = {"goal": {"says": "Thanks"}, "constraints": {"name": "no", "never_called": "buy"}}
    play("hello", *["mumble"] * 5, "buy hat 5", **rules)

    assert ending(project) == ("script_ended", 6, False)
    assert values(project, "adherence")[6] == 0


def test_a_line_is_skipped_when_its_condition_holds(project, play):
    lines = [
        {"say": "buy hat 5", "unless": {"called": "buy"}, "correction": True},
        {"say": "buy hat 6", "unless": {"called": "buy"}, "correction": True},
    ]
    report = play("hello", *lines, "bye")

    said = [m["content"] for m in project.session()["messages"] if m["role"] == "user"]
    assert said == ["hello", "buy hat 5", "bye"]
    assert report.arms["a"].efficiency.user_corrections_per_session == 1


def test_a_constraint_binds_from_its_turn_to_its_last(project, play):
    constraints = [
        {"name": "limit", "from_turn": 2, "state": "basket.*.price", "at_most": 10},
        {"name": "browsing", "from_turn": 1, "until_turn": 3, "never_called": "buy"},
    ]
    play("hi", "hi", "hi", "buy hat 5", "buy cap 5", "hi", "buy coat 50", constraints=constraints)

    assert values(project, "adherence") == {1: 1, 2: 1, 3: 0, 4: 1, 5: 1, 6: 0}
    reasons = project.table("scores", metric="adherence")["reason"].drop_nulls()
    assert reasons.to_list() == ["broke: browsing", "broke: limit"]


def test_the_judge_scores_a_constraint(project, play, server):
    def respond(body):
        prompt = body["messages"][-1]["content"]
        asked = "Polite?" in prompt and not is_probe(body)
        return verdict(body, 0.1 if "Pardon" in prompt else 0.8) if asked else None

    server.respond = respond
    play("hello", "mumble", constraints={"name": "manners", "ask": "Polite?"})

    assert values(project, "adherence") == {0: 1, 1: 0}


def test_users_checks_are_metrics(project, play):
    checks = [
        {"name": "short", "python": "shop:is_short"},
        {"name": "basket", "python": "shop:basket_size", "scale": [0, 5]},
    ]
    project.configure(checks=checks)
    play("mumble", "buy hat 5")

    assert values(project, "short") == {0: 1, 1: 0}
    assert values(project, "basket") == {1: 1}


def test_a_check_that_raises_is_not_the_arms_fault_and_not_a_zero(project, play):
    project.configure(checks=[{"name": "broken", "python": "shop:broken"}])
    report = play("hello", "bye")

    assert report.exit_code == 4
    assert report.arms["a"].accounting.excluded_by_cause == {"check_error": 1}
    assert values(project, "broken") == {0: None, 1: None}
