"""How long a judge is asked, and what a stored session shows of its rules' answers."""

import asyncio
from collections import Counter

import pytest

from harness.core.case import Case
from harness.core.session import EndReason, Score, ScoredSession, Session, SessionKey, Turn
from harness.runner.rechecks import Answer, Asker, Recheck, scores_agree
from harness.scoring.rule_answers import stored_answers


def check(move, stored=512, mode="json"):
    """`move` is given a request's number, and how often that has been asked before."""
    asked = Counter()

    class Scripted(Asker):
        async def ask(self, rechecks):
            answers = [Answer("", 0.5 + move(r.request, asked[r.request])) for r in rechecks]
            asked.update(each.request for each in rechecks)
            return answers

    key = SessionKey("", "", 0)
    rechecks = [Recheck(n, None, key, stored=Answer("", 0.5)) for n in range(stored)]
    found = asyncio.run(scores_agree(Scripted("judge"), [], lambda most: rechecks[:most], mode))
    return found, len(asked)


@pytest.mark.parametrize(
    ("move", "stored", "found"),
    [
        (lambda n, again: 0, 512, (True, 64)),
        (lambda n, again: 0.01, 512, (True, 64)),
        (lambda n, again: 0.03, 512, (False, 64)),
        (lambda n, again: 0.25 * (n == 3), 512, (True, 64)),
        (lambda n, again: 0.25 * (n % 8 == 0), 512, (False, 128)),
        (lambda n, again: 0.25 * (n > 12 and n % 6 == 0), 512, (False, 128)),
        (lambda n, again: 0.25 * (n < 4), 32, (True, 32)),
        (lambda n, again: 0.25 * (n < 5), 32, (False, 32)),
        (lambda n, again: 0.25 * (n < 5) * (not again), 32, (True, 32)),
        (lambda n, again: 0.25 * (n < 5 or n == 20 * again), 32, (True, 32)),
        (lambda n, again: 0.5 * (n < 4), 12, (None, 12)),
    ],
)
def test_a_judge_is_asked_until_a_shift_is_shown_or_is_small(move, stored, found):
    assert check(move, stored) == found


def answers(case, turn=None, score=None, goals=True):
    turns = [turn or Turn(1, 2)]
    stored = ScoredSession(Session("a", "c", 0, [], 1, turns, EndReason.MAX_TURNS, 0), score or [])
    found = stored_answers(Case(id="c", opening="Hi", **case), stored, goals=goals)
    return {each.rule.ask or each.rule.python: each.held for each in found}


@pytest.mark.parametrize(
    ("value", "reason", "held"),
    [
        (1, None, {"a, b": True, "c": True, "cc": True}),
        (0, "broke: a, b, cc", {"a, b": False, "c": True, "cc": False}),
        (None, "down", {}),
    ],
)
def test_a_constraint_is_known_by_a_name_that_is_in_no_other(value, reason, held):
    rules = [{"name": name, "ask": name} for name in ("a", "a, b", "c", "cc", "twice", "twice")]
    rules.append({"name": "later", "ask": "later", "from_turn": 1})
    scores = [Score(0, "adherence", value, reason=reason), Score(0, "quality", 1)]
    assert answers({"constraints": rules}, score=scores) == held


@pytest.mark.parametrize(
    ("completed", "missed", "held"),
    [
        (True, None, {"m:f": True, "x": True, "y": True}),
        (False, 'ask: "x"', {"m:f": True, "x": False}),
        (False, 'python: "m:f"', {"m:f": False}),
        (False, None, {}),
    ],
)
def test_a_goals_rules_are_known_up_to_the_one_that_was_missed(completed, missed, held):
    case = {"goal": [{"ask": "x"}, {"python": "m:f"}, {"ask": "y"}]}
    turn = Turn(1, 2, completed, missed_goal=missed)
    assert answers(case, turn) == held and not answers(case, turn, goals=False)
