"""A plan says which sessions a run is to play. Making one checks all that needs no model."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path
from typing import Any

from harness.analysis.validity import check_policy
from harness.core.case import Case
from harness.core.config.model import ModelSpec
from harness.core.config.roles import AgentArm, ArmSpec, FunctionUser, ModelArm
from harness.core.config.root import Config
from harness.core.errors import InputError
from harness.core.instrument import Instrument, Part
from harness.core.manifest import RunKind, Stop
from harness.core.objects import NEW_OBJECT, Live
from harness.core.session import SessionKey
from harness.files import usercode
from harness.files.codehash import source_hash
from harness.files.libraries import libraries_of
from harness.files.variables import variables_of
from harness.logs.suites import read_suite
from harness.rollout.function_user import function_user_part
from harness.rollout.tool_sources import tools_part
from harness.rollout.user_agents import load_agent
from harness.runner.depth import what_is_cut
from harness.runner.known_tools import refusing_rules_that_cannot_fire
from harness.runner.requirements import SuiteRequirements
from harness.runner.scorers import metric_names, scoring_inputs
from harness.store.cassette import Cassette
from harness.store.suite import Suite


@dataclass(frozen=True)
class StoppingSchedule:
    """When early stopping looks. Blocks of cases, and the looks after them, count from 1."""

    metric: str
    looks: int
    blocks: Sequence[int]
    """One for each case."""
    played: Mapping[str, range]
    """By arm, its blocks."""


@dataclass(frozen=True)
class Plan:
    config: Config
    suite: Suite
    requirements: SuiteRequirements
    depths: Sequence[int]
    """One for each case."""
    inputs: dict[str, Any]
    """All that a resume may not change."""
    stopping: StoppingSchedule | None = None
    kind: RunKind = "run"
    """Only recorded: every kind is played in the same way."""
    run_id: str | None = None
    """The id that the run's folder is named after, if it is."""

    @property
    def sessions_per_arm(self) -> int:
        return len(self.suite) * self.config.repeats

    @property
    def cut_by_depth(self) -> str | None:
        """What the suite says and the sessions will not reach, in words."""
        return what_is_cut(self.requirements.depths, self.depths)

    def plays(self, arm: str, position: int) -> bool:
        stopping = self.stopping
        return not stopping or stopping.blocks[position] in stopping.played.get(arm, ())

    def stop_of(self, arm: str) -> Stop | None:
        if (stopping := self.stopping) is None:
            return None
        return Stop(metric=stopping.metric, look=stopping.played[arm][-1], looks=stopping.looks)

    def sessions_by_case(self) -> Iterator[tuple[int, list[SessionKey]]]:
        """Give each repeat of each case: the case's position, and a key for each arm.

        The arms and repeats of a case are neighbours, so its history is prefilled once.
        """
        for position, entry in enumerate(self.suite.entries):
            arms = [arm for arm in self.config.arms if self.plays(arm, position)]
            for repeat in range(self.config.repeats):
                yield position, [SessionKey(arm, entry.case_id, repeat) for arm in arms]

    def sessions(self) -> Iterator[SessionKey]:
        return (key for _, keys in self.sessions_by_case() for key in keys)

    def sessions_of(self, arm: str) -> Iterator[tuple[int, SessionKey]]:
        """Give one arm's sessions, each with its case's position."""
        return ((at, key) for at, keys in self.sessions_by_case() for key in keys if key.arm == arm)

    def on_cases(self, positions: Sequence[int]) -> "Plan":
        """Give a new run's plan for only the cases at these positions, with no early stopping."""
        needed = [self.requirements.depths[position] for position in positions]
        suite = Suite(self.suite.name, (self.suite[position] for position in positions))
        return Plan(
            self.config,
            suite,
            replace(self.requirements, depths=needed),
            [self.depths[position] for position in positions],
            self.inputs | {"suite": suite.part.hash},
        )

    def most_turns(self) -> Iterator[int]:
        """Give each case's turns, if its session does not end early."""
        for entry, depth in zip(self.suite.entries, self.depths, strict=True):
            yield 1 + (depth if entry.simulated else min(depth, entry.script_lines))

    def instrument(self, parts: Mapping[str, Any]) -> Instrument:
        """Make the instrument, given the parts that the start-up checks found."""
        suite, cassette = self.suite.part, _cassette_part(self.config)
        if cut := self.cut_by_depth:
            suite = suite.model_copy(update={"details": suite.details | {"cut_by_depth": cut}})
        return Instrument(suite=suite, depth=self.config.depth, tool_cassette=cassette, **parts)

    @property
    def standing_roles(self) -> dict[str, ModelSpec]:
        """The models that are up for the whole run."""
        simulates = self.requirements.simulates(self.config)
        roles = {"user": self.config.user_model if simulates else None, "judge": self.config.judge}
        return {role: spec for role, spec in roles.items() if spec}

    @property
    def model_arms(self) -> dict[str, ModelSpec]:
        models = self.config.models.items()
        return {role: spec for role, spec in models if isinstance(spec, ModelArm)}


def role_of(arm: str) -> str:
    return f"arms.{arm}"


def make_plan(config: Config) -> Plan:
    if config.suite is None or not config.arms:
        raise InputError("the config needs a `suite` and at least one entry under `arms`")
    _refuse_a_misplaced_baseline(config)
    usercode.forget_if_data_changed()
    requirements = SuiteRequirements()
    cases: Iterator[Case] = islice(read_suite(config.suite_source), config.limit)
    # The goal becomes part of each case, so the suite's hash covers it and the run stores it.
    cases = (case.with_default_goal(config.goal) for case in cases)
    cases = refusing_rules_that_cannot_fire(cases, config, requirements)
    name = config.suite.stem if isinstance(config.suite, Path) else None
    suite = Suite(name or "suite", requirements.noting(cases))
    requirements.check_depth(config)
    requirements.check_simulator(config)
    tags = (entry.tags for entry in suite.entries)
    metrics = metric_names(config, requirements)
    check_policy(config.analysis, config.gate, metrics, tags)
    requirements.check_expenses(config, metrics)
    if config.map:
        from harness.online.map import read_map

        read_map(config.path(config.map))
    tools = tools_part(config, requirements.mcp_tools)
    inputs = scoring_inputs(config, requirements) | {
        "suite": suite.part.hash,
        "depth": config.depth,
        "repeats": config.repeats,
        "seed": config.seed,
        "--fresh": config.fresh,
        "baseline": next(iter(config.arms)),
        "arms": {name: arm_identity(arm, config) for name, arm in config.arms.items()},
        "user": _user_identity(config),
        "tools": tools and tools.hash,
        "agent_tools": config.agent_tools,
        "cassettes.models": config.cassettes.models is not None,
        "staircase": None,
        "--stop-early": None,
    }
    if not config.cassettes.record:  # one that is being recorded is meant to change
        cassette = _cassette_part(config)
        inputs["cassettes.tools"] = cassette and cassette.hash
    return Plan(config, suite, requirements, [config.depth] * len(suite), inputs)


def _refuse_a_misplaced_baseline(config: Config) -> None:
    """A gate with its arms the wrong way round would pass every regression."""
    first, *others = config.arms
    is_gated = config.gate and config.gate.needs_a_baseline
    if is_gated and "baseline" in others and config.analysis.baseline == "auto":
        raise InputError(
            f"arms: the gate compares with the first arm, which is {first} and not baseline. "
            "Move baseline to the top, or rename it"
        )


def _user_identity(config: Config) -> Any:
    if isinstance(config.user, FunctionUser):
        return function_user_part(config.user, config.folder).hash
    return config.user and config.user.identity()


def arm_identity(arm: ArmSpec, config: Config) -> dict[str, Any]:
    if not isinstance(arm, AgentArm):
        return arm.identity()
    load_agent(arm, config.folder)
    # A refused resume names the key.
    key = NEW_OBJECT if isinstance(arm.agent, Live) and not arm.revision else "code"
    identity = arm.identity() | {key: source_hash(arm.agent, config.folder)}
    # Without a revision, an agent is never taken to be the same as before.
    if arm.revision and (variables := variables_of(arm.agent, config.folder)):
        identity["environment variables"] = variables
    if arm.revision and (libraries := libraries_of(arm.agent, config.folder)):
        identity["libraries"] = libraries
    return identity


def tool_cassette(config: Config) -> Cassette | None:
    path = config.cassettes.tools
    return Cassette(config.path(path), "tools", record=config.cassettes.record) if path else None


def _cassette_part(config: Config) -> Part | None:
    cassette = tool_cassette(config)
    return cassette.part if cassette else None
