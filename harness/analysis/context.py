"""What all the comparisons of one report share, and the rule that turns a delta into a verdict."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import polars as pl

from harness.analysis.compared_arms import ComparedArms
from harness.analysis.expenses import Expense
from harness.analysis.grid import Grid
from harness.analysis.noise import Reruns
from harness.analysis.pairs import ArmPair, Paired, pair
from harness.analysis.result import Verdict
from harness.analysis.weighting import doubt_overall
from harness.core.config.policy import EXPENSES, AnalysisSpec, GateSpec
from harness.core.instrument import Metric
from harness.stats.distributions import exceeds, is_significant
from harness.stats.estimates import Estimate


@dataclass(frozen=True)
class AnalysisContext:
    compared: ComparedArms
    grid: Grid
    policy: AnalysisSpec
    gate: GateSpec | None
    reruns: Reruns | None
    valid: bool
    has_baseline: bool = True
    """False where a pinned run was wanted and could not be had."""
    labels: Mapping[str, pl.DataFrame] = field(default_factory=dict)
    """By criterion, the turns that people gave a `label`."""

    @property
    def gated_arms(self) -> list[str]:
        """Those that answer to a gate's limits: the candidates, or with no baseline every arm."""
        candidates = [candidate for _, candidate in self.compared.pairs]
        return candidates if candidates and self.has_baseline else self.grid.arms

    def is_compared(self, arm: str) -> bool:
        """Whether the arm is a candidate that has its baseline."""
        return self.has_baseline and any(arm == new for _, new in self.compared.pairs)

    def mishaps_allowed(self, sessions: int) -> float:
        """How many of so many sessions may go wrong without keeping a gate from passing."""
        return max(self.policy.max_excluded * sessions, 1)

    @cached_property
    def with_left_out(self) -> "AnalysisContext":
        """The same, with the candidates' cases and turns that their baseline's run lacks."""
        if not (results := self.compared.with_left_out):
            return self
        return replace(self, compared=replace(self.compared, results=results), grid=Grid(results))

    @cached_property
    def expenses(self) -> dict[str, Expense]:
        """Those that the gate names. A metric of the same name takes the place of one."""
        named = set(self.gate.metrics if self.gate else ()) - {m.name for m in self.grid.metrics}
        return {n: Expense.of(n, self.compared, self.grid) for n in EXPENSES if n in named}

    def grid_with(self, name: str) -> Grid:
        """The grid that has the values of this metric or expense."""
        return self.expenses[name].grid if name in self.expenses else self.grid

    def pair(self, arms: ArmPair, name: str) -> Paired:
        """Two arms on every turn of a metric, or of an expense that the gate names."""
        expense = self.expenses.get(name)
        return expense.pair(arms) if expense else pair(self.grid, *arms, name)

    def turns_to_compare(self, every_turn: Paired) -> Paired:
        """The turns that the policy compares arms on."""
        return every_turn.final_turns() if self.policy.turns == "final" else every_turn

    def noise_floor(self, paired: Paired, turn: int | None = None) -> float | None:
        baseline = self.compared.results.manifest.arms[paired.arms[0]]
        if self.reruns is None or self.reruns.arm_hash != baseline.hash:
            return None
        floor = self.reruns.floor(paired.metric.name, paired.rows, turn)
        # Reruns measure the noise of a plain mean, and correcting for early ends can add to it.
        corrected, plain = paired.estimate.se, paired.by_unit.se
        return floor * max(corrected / plain, 1) if floor and corrected and plain else floor

    def min_effect(self, metric: Metric) -> float:
        return self.policy.min_effect.get(metric.name, 0)

    def effect_that_matters(self, metric: Metric) -> float:
        margin = self.gate.margins.get(metric.name) if self.gate else None
        return self.min_effect(metric) or margin or 0.05 * (metric.high - metric.low)

    def verdict(
        self, metric: Metric, delta: float, p_adjusted: float | None, floor: float | None
    ) -> Verdict:
        """The delta's direction, if it is significant and above noise and `min_effect`."""
        shown = self.valid and p_adjusted is not None and is_significant(p_adjusted)
        if not shown or not exceeds(abs(delta), max(floor or 0, self.min_effect(metric))):
            return "cannot_tell"
        if metric.is_neutral:
            return "higher" if delta > 0 else "lower"
        return "better" if delta > 0 else "worse"

    def doubt_of_a_gain(self, paired: Paired) -> str | None:
        """Why the candidate's lead may be owed to how turns and cases are weighted."""
        bound, worst = self.min_effect(paired.metric), paired.against_a_gain
        doubt = doubt_overall(paired, bound)
        return doubt if doubt or worst is paired else doubt_overall(worst, bound)

    def tested(
        self, paired: Paired, p_adjusted: float | None, floor: float | None = None
    ) -> dict[str, Any]:
        """The fields of `Tested`, for building any of its subclasses."""
        surest = min(paired.estimate.mean, paired.least_favourable().estimate.mean, key=abs)
        verdict = self.verdict(paired.metric, surest, p_adjusted, floor)
        return delta_fields(paired.estimate) | {"p_adjusted": p_adjusted, "verdict": verdict}


def delta_fields(estimate: Estimate) -> dict[str, Any]:
    return {"delta": estimate.mean, "ci95": estimate.interval(), "se": estimate.se, "n": estimate.n}
