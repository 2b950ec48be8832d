"""Two arms side by side, on the turns or sessions that both of them reached.

    pair(Grid(results), "old", "new", "quality").estimate.interval()

The difference is estimated twice: `estimate` weighs each unit alike, and `pooled` each turn. When
users leave after bad turns, either alone can be far off, so a test needs both to agree.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from harness.analysis.grid import Grid, Rows
from harness.core.frozen import Interval
from harness.core.instrument import Metric
from harness.stats.bootstrap import bootstrap_intervals
from harness.stats.distributions import ALPHA, Flags, Floats, Ints
from harness.stats.estimates import Estimate, mean_of, rate_difference
from harness.stats.rates import sign_flip_p
from harness.stats.sequential import widened, widened_p

ArmPair = tuple[str, str]
"""A baseline and a candidate."""


@dataclass(frozen=True)
class Paired:
    """The values of both arms on each row. Without rows there is no estimate."""

    arms: ArmPair
    metric: Metric
    rows: Rows
    baseline: Floats
    candidate: Floats
    widening: float = 1
    """Above 1 after early stopping, which every interval and p then allows for."""

    def __len__(self) -> int:
        return len(self.rows)

    def take(self, which: Ints | Flags) -> "Paired":
        baseline, candidate = self.baseline[which], self.candidate[which]
        return replace(self, rows=self.rows.take(which), baseline=baseline, candidate=candidate)

    def select(self, values: Floats) -> Floats:
        """From one of the grid's arrays, the values of these two arms on these rows."""
        return np.array([values[self.rows.grid.arms.index(a), self.rows.index] for a in self.arms])

    def by_turn(self) -> dict[int, "Paired"]:
        return {turn: self.take(rows) for turn, rows in self.rows.by_turn().items()}

    def final_turns(self) -> "Paired":
        return self.take(self.rows.sessions.starts + self.rows.sessions.sizes - 1)

    def only_cases(self, chosen: Flags) -> "Paired":
        """The rows of some cases. `chosen` has a flag for each case of the suite."""
        by_session = chosen[self.rows.grid.session_case[self.rows.sessions.keys]]
        return self.take(np.repeat(by_session, self.rows.sessions.sizes))

    @cached_property
    def deltas(self) -> Floats:
        return self.candidate - self.baseline

    @cached_property
    def unit_deltas(self) -> Floats:
        """The mean difference of each unit in `rows.units.keys`."""
        return self.rows.unit_means(self.deltas)

    @property
    def all_unit_deltas(self) -> Floats:
        """The mean difference of every unit of the suite, with NaN where the arms have no pair."""
        deltas = np.full(self.rows.grid.units, np.nan)
        deltas[self.rows.units.keys] = self.unit_deltas
        return deltas

    @property
    def means(self) -> tuple[float, float]:
        baseline = float(self.rows.unit_means(self.baseline).mean())
        return baseline, baseline + self.estimate.mean

    @cached_property
    def estimate(self) -> Estimate:
        """The mean of the units' mean differences."""
        return self._estimate(self.unit_deltas, None)

    @cached_property
    def pooled(self) -> Estimate:
        """The mean over all paired turns, with its error clustered by unit."""
        if self.rows.per_session or len(self.rows) == self.estimate.n:
            return self.estimate
        sizes = self.rows.unit_sizes
        return self._estimate(self.rows.unit_sums(self.deltas) / sizes, sizes)

    def p_value(self, null: float = 0) -> float:
        """The p of the less certain estimate, or 1 if the two lie on different sides of `null`.

        A rate of sessions, such as completion, must also pass the exact test.
        """
        if self.rows.per_session and self.metric.kind == "rate" and null == 0:
            return max(self.estimate.p_value(), self.exact_p)
        if self.pooled is self.estimate:
            return self.estimate.p_value(null)
        if (self.estimate.mean - null) * (self.pooled.mean - null) <= 0:
            return 1.0
        return max(self.estimate.p_value(null), self.pooled.p_value(null))

    @cached_property
    def exact_p(self) -> float:
        return widened_p(sign_flip_p(self.unit_deltas), self.widening)

    def is_above(self, bound: float) -> bool:
        """Whether the 95% intervals of both estimates lie above `bound`."""
        return self.estimate.mean > bound and self.p_value(bound) < ALPHA

    def _estimate(self, deltas: Floats, sizes: Ints | None) -> Estimate:
        plain = (rate_difference if self.metric.kind == "rate" else mean_of)(deltas, sizes)
        return widened(plain, self.widening)


def pair(grid: Grid, baseline: str, candidate: str, metric: str, *, final: bool = False) -> Paired:
    """Pair two arms' values of a metric. With `final`, only on the last turn that both reached.

    An arm's failed turn, and each later one that the other arm reached, takes the scale's minimum.
    """
    definition = grid.metric(metric)
    if metric not in grid.values:  # completion
        return pair_sessions(grid, baseline, candidate, definition, grid.completed)
    arms = [grid.arms.index(baseline), grid.arms.index(candidate)]
    values = grid.values[metric][arms]
    if grid.failed[arms].any():
        past_the_end = grid.turn_number - grid.length[arms][:, grid.turn_session]
        forfeited = grid.failed[arms][:, grid.turn_session] & (past_the_end >= 0)
        counted = ~np.isnan(values).all(axis=0)
        if definition.kind != "rate":  # a rate has values only where a rule is in force
            counted |= (forfeited & (past_the_end == 0)).any(axis=0)
        values[forfeited & counted] = definition.low
    paired = _where_both(grid, (baseline, candidate), definition, values, per_session=False)
    return paired.final_turns() if final else paired


def pair_sessions(
    grid: Grid, baseline: str, candidate: str, metric: Metric, values: np.ndarray
) -> Paired:
    """Pair a quantity that has one value for each arm and session of the grid."""
    arms = [grid.arms.index(baseline), grid.arms.index(candidate)]
    played = np.where(grid.played[arms], values[arms], np.nan)
    return _where_both(grid, (baseline, candidate), metric, played, per_session=True)


def _where_both(
    grid: Grid, arms: ArmPair, metric: Metric, values: Floats, per_session: bool
) -> Paired:
    index = np.flatnonzero(~np.isnan(values[0] + values[1]))
    rows = Rows(grid, index, per_session)
    return Paired(arms, metric, rows, values[0][index], values[1][index], grid.widening(arms))


def stability_intervals(
    grid: Grid, pairs: Sequence[ArmPair], metric: str, *, final: bool = False
) -> dict[ArmPair, Interval]:
    """The case bootstrap's 95% interval of each delta, from the same draws for every pair.

    A pair of arms with fewer than two units in common has none.
    """
    deltas = {arms: pair(grid, *arms, metric, final=final).all_unit_deltas for arms in pairs}
    deltas = {arms: each for arms, each in deltas.items() if np.isfinite(each).sum() > 1}
    if not deltas:
        return {}
    by_unit = np.array(list(deltas.values()))
    bounds = bootstrap_intervals(by_unit)
    extra = np.array([[grid.widening(arms) - 1] for arms in deltas])
    bounds += extra * (bounds - np.nanmean(by_unit, axis=1, keepdims=True))
    return {arms: (low, high) for arms, (low, high) in zip(deltas, bounds.tolist(), strict=True)}
