"""The order in which a case's rules are applied, and the answers that a stored session shows."""

from collections.abc import Iterator
from typing import NamedTuple

from harness.core import jsonio
from harness.core.case import Case
from harness.core.rules import Constraint, Rule
from harness.core.session import ADHERENCE, BROKE, ScoredSession


class RuleAnswer(NamedTuple):
    label: str
    rule: Rule
    turn: int
    held: bool


def constraints_in_force(case: Case, turn: int) -> dict[str, Constraint]:
    """Give them by the label that seeds their calls to the judge."""
    in_force = (rule for rule in case.constraints if rule.in_force(turn))
    return {f"<constraint {index}>": rule for index, rule in enumerate(in_force)}


def goal_rules(case: Case) -> dict[str, Rule]:
    """Give them by label. The judge comes last, so that it is asked only if the free rules hold."""
    rules = sorted(enumerate(case.goal), key=lambda each: each[1].ask is not None)
    return {f"<goal {index}>": rule for index, rule in rules}


def metric_of_rule(label: str) -> str | None:
    """The metric that the rule with this label counts towards, or None if it is no such label."""
    return {"<constraint": ADHERENCE, "<goal": "completion"}.get(label.partition(" ")[0])


def as_written(rule: Rule) -> str:
    fields = rule.model_dump(mode="json", exclude_defaults=True)
    return ", ".join(f"{key}: {jsonio.dumps(value).decode()}" for key, value in fields.items())


def stored_answers(case: Case, stored: ScoredSession, *, goals: bool) -> Iterator[RuleAnswer]:
    for score in stored.scores:
        if score.metric == ADHERENCE and score.value is not None:
            broken = f", {(score.reason or '').removeprefix(BROKE)}, "
            rules = constraints_in_force(case, score.turn)
            names = {label: f", {each.name}, " for label, each in rules.items()}
            for label, name in names.items():
                if sum(name in each for each in names.values()) == 1:  # or it may mean another
                    yield RuleAnswer(label, rules[label], score.turn, name not in broken)
    for number, turn in enumerate(stored.session.turns if goals else ()):
        for label, rule in goal_rules(case).items() if turn.completed or turn.missed_goal else ():
            held = as_written(rule) != turn.missed_goal
            yield RuleAnswer(label, rule, number, held)
            if not held:  # the rest were not applied
                break
