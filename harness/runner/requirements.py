"""What a suite's cases ask of a config."""

from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

from harness.core.case import Case
from harness.core.config.roles import ModelArm
from harness.core.config.root import Config
from harness.core.errors import InputError
from harness.runner.depth import DepthNeeded, what_is_cut


@dataclass
class SuiteRequirements:
    simulator: str | None = None
    """The first case with a simulated user."""
    judge: str | None = None
    """The first case with a question for the judge."""
    opening: str | None = None
    """The first case whose opening the simulated user writes."""
    goals: bool = False
    constraints: bool = False
    checklists: bool = False
    every_depth: bool = False
    """Whether the run will be cut to smaller depths, at which whole sessions need scores too."""
    scripted_corrections: bool = False
    rules_beyond_text: bool = False
    """Whether any rule is more than a pattern to find in a reply."""
    functions: set[str] = field(default_factory=set)
    depths: list[DepthNeeded] = field(default_factory=list)
    """One for each case."""
    tools: dict[str, dict[str, Any]] = field(default_factory=dict)
    """The declarations, by name, of all the tools that were found before the run."""
    mcp_tools: list[dict[str, Any]] = field(default_factory=list)
    """Those of them that an MCP server listed."""

    def noting(self, cases: Iterable[Case]) -> Iterator[Case]:
        """Note what each case needs, and pass it on, so that a suite is read only once."""
        for case in cases:
            rules = case.rules
            if case.user.simulated:
                self.simulator = self.simulator or case.id
            if case.needs_opening:
                self.opening = self.opening or case.id
            if case.checklist or any(rule.ask for rule in rules):
                self.judge = self.judge or case.id
            self.goals |= bool(case.goal)
            self.constraints |= bool(case.constraints)
            self.checklists |= bool(case.checklist)
            self.scripted_corrections |= any(line.correction for line in case.user.script)
            self.rules_beyond_text |= any(not (rule.says or rule.never_says) for rule in rules)
            self.functions.update(rule.python for rule in rules if rule.python)
            self.depths.append(DepthNeeded.of(case))
            yield case

    def simulates(self, config: Config) -> bool:
        return bool(self.opening or (self.simulator and config.depth))

    def check_depth(self, config: Config) -> None:
        """Only a depth that the user chose may cut a script or a constraint."""
        if "depth" in config.model_fields_set:
            return
        if cut := what_is_cut(self.depths, [config.depth] * len(self.depths)):
            raise InputError(f"the config needs a `depth`, since the default is too small. {cut}")

    def check_expenses(self, config: Config, metrics: Collection[str]) -> None:
        """Refuse a guardrail that would have nothing to see, before a run is spent on it."""
        named = set(config.gate.metrics if config.gate else ()).difference(metrics)
        if "corrections" in named and not (self.scripted_corrections or self.simulates(config)):
            raise InputError(
                "gate: `corrections` needs a simulated user, or a line with `correction: true`"
            )
        gate = config.gate
        if self.checklists and gate and gate.min_kappa is not None and "checklist" in gate.metrics:
            raise InputError("gate: people cannot label a checklist, so drop it or `min_kappa`")
        unpriced = (isinstance(arm, ModelArm) and not arm.price for arm in config.arms.values())
        if "cost" in named and all(unpriced):
            raise InputError("gate: `cost` needs a `price` on the arms")

    def check_judge(self, config: Config) -> None:
        if self.judge and not config.judge:
            if any(rule.ask for rule in config.goal):
                raise InputError("the config's `goal` has an `ask` rule, and it has no `judge`")
            asks = "a `checklist` or an `ask` rule" if self.checklists else "an `ask` rule"
            raise InputError(f"case {self.judge} has {asks}, and the config has no `judge`")

    def check_simulator(self, config: Config) -> None:
        if self.opening and not config.user:
            raise InputError(f"case {self.opening} has no `opening`, and the config has no `user`")
        if self.simulates(config) and not config.user:
            raise InputError(
                f"case {self.simulator} needs a simulated user at depth {config.depth}: "
                "add `user` to the config, give the case a script, or use --depth 0"
            )
