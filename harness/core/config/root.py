"""A whole config file."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from pydantic import Field

from harness.core.case import Goal
from harness.core.config.curate import CurateSpec
from harness.core.config.engagement import EngagementSpec
from harness.core.config.model import ModelSpec, Price
from harness.core.config.policy import AnalysisSpec, GateSpec
from harness.core.config.roles import (
    AgentArm,
    AnyUser,
    ArmSpec,
    CheckSpec,
    FunctionUser,
    JudgeSpec,
    UserSpec,
)
from harness.core.config.tools import EnvironmentSpec, McpSpec, ServedTools, ToolsSpec
from harness.core.errors import InputError
from harness.core.frozen import Frozen
from harness.core.objects import Live, PathOrRows, Rows
from harness.core.rules import AgentTools


class Cassettes(Frozen):
    tools: Path | None = None
    models: Path | None = None
    record: bool = False
    """Whether a call that is not on a cassette is made and added, and not a miss."""

    @property
    def replays_models(self) -> bool:
        return self.models is not None and not self.record


class Config(Frozen):
    """Each command asks for the sections that it needs, so one file can serve them all."""

    suite: PathOrRows | None = None
    """A JSONL or YAML file of cases, or a folder of them."""
    limit: int | None = Field(None, ge=1)
    """Use the top-K suite."""
    depth: int = Field(3, ge=0, le=1000)
    """The user turns that are added after a case's own."""
    repeats: int = Field(1, ge=1, le=1000)
    """Sessions for each arm and case."""
    seed: int = 0
    concurrency: int = Field(256, ge=1, le=65536)
    """Requests in flight, over all roles."""
    token_budget: int | None = Field(None, ge=1)
    """The run stops once it has spent this, and can be resumed."""
    store: Path = Path("runs")
    """The folder for runs."""
    fresh: bool = False
    """Make every call, even one whose reply the store has."""

    arms: dict[str, ArmSpec] = {}
    """The assistants under test, by name. The first is the baseline."""
    user: AnyUser | None = None
    """The model or function that plays the user."""
    goal: Goal = ()
    """For the cases that have none."""
    tools: ToolsSpec | None = None
    """The module that holds the `@tool` functions, or an MCP server."""
    environment: EnvironmentSpec | None = None
    agent_tools: AgentTools = {}
    cassettes: Cassettes = Cassettes()

    judge: JudgeSpec | None = None
    """The model that scores each turn on a rubric."""
    calibration: Path | None = None
    """A file from `harness judge calibrate`, which maps the judge's scores to people's."""
    checks: tuple[CheckSpec, ...] = ()
    check_timeout: float | None = Field(None, gt=0)
    """Seconds for one call to a check or a `python` rule."""
    engagement: EngagementSpec | None = None

    analysis: AnalysisSpec = AnalysisSpec()
    gate: GateSpec | None = None
    """What a candidate must meet for the run to pass."""
    map: Path | None = None
    """A frozen map, for online forecasts in the report."""
    curate: CurateSpec = CurateSpec()

    folder: Path = Field(default_factory=Path.cwd, exclude=True)
    """What paths and modules are relative to: the config file's folder."""

    @property
    def seconds_for_a_check(self) -> float:
        """Unless it is set, as long as the slowest arm has for a reply, and at least ten."""
        longest = max((arm.timeout for arm in self.arms.values()), default=300)
        return self.check_timeout or max(longest, 10)

    @property
    def models(self) -> dict[str, ModelSpec]:
        """The arms, user and judge that are models, by their place here, such as `arms.NAME`."""
        arms = {f"arms.{name}": arm for name, arm in self.arms.items()}
        roles = {**arms, "user": self.user, "judge": self.judge}
        return {role: spec for role, spec in roles.items() if isinstance(spec, ModelSpec)}

    @property
    def user_model(self) -> UserSpec | None:
        """The simulated user, unless a function plays it."""
        return self.user if isinstance(self.user, UserSpec) else None

    @property
    def suite_source(self) -> Path | Rows:
        assert self.suite is not None, "checked when a run is planned"
        return self.suite if isinstance(self.suite, Rows) else self.path(self.suite)

    @property
    def objects(self) -> list[Live]:
        """The code that was given as Python objects."""
        code = [arm.agent for arm in self.arms.values() if isinstance(arm, AgentArm)]
        code += [each.python for each in self.functions]
        return [each for each in code if isinstance(each, Live)]

    @property
    def functions(self) -> list[CheckSpec | FunctionUser]:
        """The checks, and the simulated user if it is a function."""
        return [*self.checks, *([self.user] if isinstance(self.user, FunctionUser) else [])]

    def prices(self, arm: str) -> dict[str, Price]:
        """By role, the prices that apply in an arm's sessions."""
        roles = {"arm": self.arms.get(arm), "user": self.user_model, "judge": self.judge}
        return {role: spec.price for role, spec in roles.items() if spec and spec.price}

    @property
    def mcp(self) -> McpSpec | None:
        return self.tools.mcp if isinstance(self.tools, ServedTools) else None

    def path(self, relative: Path | str) -> Path:
        return self.folder / Path(relative).expanduser()

    def ungated(self, **changes: Any) -> "Config":
        """Give a config with these changes, whose runs meet no pin, gate or map."""
        analysis = self.analysis.model_copy(update={"baseline": "first_arm"})
        return self.model_copy(update={"analysis": analysis, "gate": None, "map": None} | changes)

    def recording(self) -> "Config":
        if not (self.cassettes.tools or self.cassettes.models):
            raise InputError("there is nothing to record: name a file under `cassettes`")
        cassettes = self.cassettes.model_copy(update={"record": True})
        return self.model_copy(update={"cassettes": cassettes})

    def refuse_another_goal(self, stored: Mapping[str, Any], run: Path) -> None:
        """Refuse a `goal` that differs from the one in a run's stored config."""
        if self.goal and self.to_json()["goal"] != stored.get("goal"):
            raise InputError(
                f"{run} was not played with the config's `goal`, and a rescore does not decide "
                "goals: run the arms again, or leave `goal` out to keep the run's completion"
            )

    def to_json(self) -> dict[str, Any]:
        return self.model_dump(mode="json", exclude_none=True)
