"""A plan is an ordered stream of units. Making one checks all that needs no model."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any, NamedTuple

from harness.analysis.validity import check_policy
from harness.core.config.model import ModelSpec
from harness.core.config.roles import AgentArm, ArmSpec, ModelArm
from harness.core.config.root import Config
from harness.core.errors import InputError
from harness.core.instrument import Instrument, Part
from harness.core.session import SessionKey
from harness.files import usercode
from harness.files.codehash import source_hash
from harness.logs.suites import read_suite
from harness.rollout.tools import load_tools
from harness.runner.requirements import SuiteRequirements
from harness.runner.scorers import metric_names, scoring_inputs
from harness.store.cassette import Cassette
from harness.store.suite import Suite


class WorkItem(NamedTuple):
    position: int
    """The case's, in the suite."""
    case_id: str
    repeat: int
    arms: tuple[str, ...]
    depth: int

    @property
    def keys(self) -> list[SessionKey]:
        return [SessionKey(arm, self.case_id, self.repeat) for arm in self.arms]


@dataclass(frozen=True)
class StoppingSchedule:
    """For early stopping. Blocks of cases, and the looks after them, count from 1."""

    metric: str
    count: int
    blocks: Sequence[int]
    """One for each case."""
    played: Mapping[str, range]
    """By arm, its blocks."""


@dataclass(frozen=True)
class Plan:
    config: Config
    suite: Suite
    needs: SuiteRequirements
    depths: Sequence[int]
    """One for each case."""
    inputs: dict[str, Any]
    """All that a resume may not change."""
    looks: StoppingSchedule | None = None

    def plays(self, arm: str, position: int) -> bool:
        return not self.looks or self.looks.blocks[position] in self.looks.played.get(arm, ())

    def units(self) -> Iterator[WorkItem]:
        """The arms and repeats of a case are neighbours, so its history is prefilled once."""
        for position, (entry, depth) in enumerate(
            zip(self.suite.entries, self.depths, strict=True)
        ):
            arms = tuple(arm for arm in self.config.arms if self.plays(arm, position))
            for repeat in range(self.config.repeats):
                yield WorkItem(position, entry.case_id, repeat, arms, depth)

    def sessions(self) -> Iterator[SessionKey]:
        return (key for unit in self.units() for key in unit.keys)

    def instrument(self, parts: Mapping[str, Any]) -> Instrument:
        """`parts` are those that the start-up checks found."""
        cassette = tool_cassette_part(self.config)
        return Instrument(
            suite=self.suite.part, depth=self.config.depth, tool_cassette=cassette, **parts
        )

    @property
    def standing_roles(self) -> dict[str, ModelSpec]:
        roles = {"user": self.config.user if self.simulates else None, "judge": self.config.judge}
        return {role: spec for role, spec in roles.items() if spec}

    @property
    def model_arms(self) -> dict[str, ModelSpec]:
        arms = self.config.arms.items()
        return {role_of(name): arm for name, arm in arms if isinstance(arm, ModelArm)}

    @property
    def simulates(self) -> bool:
        return bool(self.needs.simulator and self.config.depth)


def role_of(arm: str) -> str:
    return f"arms.{arm}"


def make_plan(config: Config) -> Plan:
    if config.suite is None or not config.arms:
        raise InputError("the config needs a `suite` and at least one entry under `arms`")
    needs = SuiteRequirements()
    cases = islice(read_suite(config.path(config.suite)), config.limit)
    suite = Suite(config.suite.stem or "suite", needs.noting(cases))
    needs.check_simulator(config)
    tags = (entry.tags for entry in suite.entries)
    check_policy(config.analysis, config.gate, metric_names(config, needs), tags)
    if config.map:
        from harness.online.map import read_map

        read_map(config.path(config.map))
    tools = tools_part(config)
    inputs = scoring_inputs(config, needs) | {
        "suite": suite.part.hash,
        "depth": config.depth,
        "repeats": config.repeats,
        "seed": config.seed,
        "baseline": next(iter(config.arms)),
        "arms": {name: arm_identity(arm, config) for name, arm in config.arms.items()},
        "user": config.user and config.user.identity(),
        "tools": tools and tools.hash,
        "cassettes.models": config.cassettes.models is not None,
        "staircase": None,
        "--stop-early": None,
    }
    if not config.cassettes.record:  # one that is being recorded is meant to change
        cassette = tool_cassette_part(config)
        inputs["cassettes.tools"] = cassette and cassette.hash
    return Plan(config, suite, needs, [config.depth] * len(suite), inputs)


def arm_identity(arm: ArmSpec, config: Config) -> dict[str, Any]:
    if not isinstance(arm, AgentArm):
        return arm.identity()
    if not callable(usercode.load(arm.agent, config.folder)):
        raise InputError(f"the agent {arm.agent} is not a function or a class")
    return arm.identity() | {"code": source_hash(arm.agent, config.folder)}


def tools_part(config: Config) -> Part | None:
    if config.tools is None:
        return None
    names = list(load_tools(config.tools, config.folder))
    return Part.of(config.tools, (names, source_hash(config.tools, config.folder)))


def tool_cassette(config: Config) -> Cassette | None:
    path = config.cassettes.tools
    return Cassette(config.path(path), "tools", record=config.cassettes.record) if path else None


def tool_cassette_part(config: Config) -> Part | None:
    cassette = tool_cassette(config)
    return cassette.part if cassette else None
