"""The tools that a config makes known, and the check of a suite's rules against them."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import aclosing, suppress
from typing import Any

from harness.core.case import Case
from harness.core.config.roles import AgentArm
from harness.core.config.root import Config
from harness.core.errors import CallError, InputError, MeasurementError
from harness.core.rules import Constraint, Rule
from harness.logs.suites import place_of
from harness.rollout.environments import Environments
from harness.rollout.tool_sources import mcp_servers, own_environments
from harness.rollout.tools import load_tools
from harness.runner.loop import run_async
from harness.runner.requirements import SuiteRequirements
from harness.scoring.comparisons import IncomparableError, order
from harness.scoring.patterns import flaw_in_pattern
from harness.scoring.rule_names import KnownTools, Schema, choices, problem_with

Declaration = dict[str, Any]
_TRIES = 8
"""For how many cases an environment may fail to be made, before it is taken to be broken."""


def known_tools(offered: Iterable[Declaration], config: Config) -> KnownTools:
    """Those that the harness runs, and those that the config says agents run by themselves."""
    known = {each["function"]["name"]: each["function"]["parameters"] for each in offered}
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


def refusing_rules_that_cannot_fire(
    cases: Iterable[Case], config: Config, requirements: SuiteRequirements
) -> Iterator[Case]:
    """Pass the cases on, or refuse one with a rule whose answer no arm can change.

    The tools that are found on the way are noted in `requirements`.
    """
    offered = requirements.tools
    functions = load_tools(config.tools, config.folder)
    offered |= {name: tool.declaration for name, tool in functions.items()}
    try:
        served = run_async(_tools_on_trial(mcp_servers(config), None)) if config.mcp else {}
    except CallError as error:
        raise MeasurementError(f"tools: {error}") from None
    offered |= served
    requirements.mcp_tools = list(served.values())
    has_been_made, failures = False, []
    for case in cases:
        problem = _problem_in(case, offered, config)
        # Its tools may differ from case to case, so only its own can show a rule to be wrong.
        if config.environment and (problem or not has_been_made):
            try:
                offered |= run_async(_tools_on_trial(own_environments(config), case))
                has_been_made, problem = True, _problem_in(case, offered, config)
            except CallError as error:
                failures.append(f"case {case.id}: {error}")
                problem = None  # the run excludes the case, and checks rules' names at its end
        if problem:
            place = place_of(case.id, config.suite_source)
            raise InputError(f"{place}: case {case.id}: {problem}")
        if len(failures) == _TRIES and not has_been_made:
            break
        yield case
    if failures and not has_been_made:
        raise MeasurementError(failures[0])


async def _tools_on_trial(environments: Environments, case: Case | None) -> dict[str, Declaration]:
    async with aclosing(environments), environments.open(case, seed=0) as environment:
        return {name: tool.declaration for name, tool in environment.tools.items()}


def _problem_in(case: Case, offered: Mapping[str, Declaration], config: Config) -> str | None:
    for name in case.tools or ():
        if name not in offered:
            return f"`tools`: the harness offers no tool called `{name}`{choices(name, offered)}"
    tools = known_tools(offered.values(), config)
    has_agents = any(isinstance(arm, AgentArm) for arm in config.arms.values())
    # Where the config names no tool at all, an agent may have any, and only the run can tell.
    is_complete = tools or not has_agents
    withheld = {name for name in offered if not case.offers(name)} - config.agent_tools.keys()
    for rule in case.rules:
        if rule.called in withheld:
            return f"a rule can never fire: `{rule.called}` is not among the case's `tools`."
        for part in rule.parts:
            if problem := _flaw(part, case) or (is_complete and problem_with(part, tools)):
                return f"a rule can never fire: {problem}"
    return None


def _flaw(rule: Rule, case: Case) -> str | None:
    """Why a rule cannot work, whatever the tools are."""
    last_turn = len(case.user.script)
    if isinstance(rule, Constraint) and not case.user.simulated and rule.from_turn > last_turn:
        return f"`from_turn` is {rule.from_turn}, and the script's last turn is {last_turn}."
    if rule.before and rule.before.called == rule.never_called and not rule.arguments:
        return f"no call to `{rule.never_called}` can come before the first."
    if pattern := rule.says or rule.never_says:
        return flaw_in_pattern(pattern)
    with suppress(IncomparableError):  # as when one of them is not given
        if order(rule.at_least, rule.at_most) > 0:
            return "`at_least` is above `at_most`."
    return None
