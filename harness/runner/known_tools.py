"""The tools that a config makes known, and the check of a suite's rules against them."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Any

from harness.core.case import Case
from harness.core.config.roles import AgentArm
from harness.core.config.root import Config
from harness.core.errors import InputError
from harness.core.rules import Constraint, Rule
from harness.logs.suites import place_of
from harness.rollout.tools import load_tools
from harness.scoring.comparisons import IncomparableError, order
from harness.scoring.patterns import flaw_in_pattern
from harness.scoring.rule_names import KnownTools, Schema, problem_with


def known_tools(config: Config) -> KnownTools:
    """Those that the harness runs, and those that the config says agents run by themselves."""
    offered = load_tools(config.tools, config.folder) if config.tools else {}
    known = {name: tool.declaration["function"]["parameters"] for name, tool in offered.items()}
    for name, arguments in config.agent_tools.items():
        known[name] = known.get(name, {}) if arguments is None else _schema_of(arguments)
    return known


def _schema_of(arguments: Iterable[str]) -> Schema:
    """A schema that names the arguments, of which `address.city` is a field of `address`."""
    schema: dict[str, Any] = {"properties": {}}
    for argument in arguments:
        place = schema
        for name in argument.split("."):
            place = place.setdefault("properties", {}).setdefault(name, {})
    return schema


def refusing_rules_that_cannot_fire(cases: Iterable[Case], config: Config) -> Iterator[Case]:
    """Pass the cases on, or refuse one with a rule whose answer no arm can change."""
    tools = known_tools(config)
    # Where the config names no tool at all, an agent may have any, and only the run can tell.
    is_complete = tools or not any(isinstance(arm, AgentArm) for arm in config.arms.values())
    for case in cases:
        for rule in case.rules:
            if problem := _flaw(rule, case) or (is_complete and problem_with(rule, tools)):
                assert config.suite is not None, "the cases come from it"
                place = place_of(case.id, config.path(config.suite))
                raise InputError(f"{place}: case {case.id}: a rule can never fire: {problem}")
        yield case


def _flaw(rule: Rule, case: Case) -> str | None:
    """Why a rule cannot work, whatever the tools are."""
    last_turn = len(case.user.script)
    if isinstance(rule, Constraint) and not case.user.simulated and rule.from_turn > last_turn:
        return f"`from_turn` is {rule.from_turn}, and the script's last turn is {last_turn}."
    if pattern := rule.says or rule.never_says:
        return flaw_in_pattern(pattern)
    with suppress(IncomparableError):  # as when one of them is not given
        if order(rule.at_least, rule.at_most) > 0:
            return "`at_least` is above `at_most`."
    return None
