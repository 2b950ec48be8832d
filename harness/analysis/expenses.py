"""What an arm spends: time, money, tokens, the user's reading and the user's corrections.

Lower is better, and there is no scale. To go through the same comparisons as scores, an expense is
negated, and its "minimum" is the most that any arm spent.
"""

from typing import Any, NamedTuple

import numpy as np
import polars as pl

from harness.analysis.accounting import ArmPair, line_up
from harness.analysis.compared_arms import ComparedArms
from harness.analysis.grid import Grid
from harness.analysis.pairs import Paired, pair_lined_up
from harness.analysis.scales import ExpenseMetric
from harness.core.config.model import Price
from harness.store.results import SESSION_KEY

_TURN_KEY = [*SESSION_KEY, "turn"]
_PROMPT, _COMPLETION, _CACHED = map(pl.col, ("prompt_tokens", "completion_tokens", "cached_tokens"))
_WRITTEN = pl.col("cache_write_tokens")


def priced_usage(compared: ComparedArms) -> pl.DataFrame:
    """Every call, at the prices that its run was sealed with. Older runs stored no costs."""
    cost = pl.col("cost")
    for arm, origin in compared.origins.items():
        config: dict[str, Any] = compared.runs[origin.run].manifest.config
        specs = config | {"arm": config.get("arms", {}).get(origin.arm)}
        for role in ("arm", "user", "judge"):
            if price := (specs.get(role) or {}).get("price"):
                at_price = Price(**price).of(_PROMPT, _COMPLETION, _CACHED, _WRITTEN)
                has_tokens = (_PROMPT > 0) | (_COMPLETION > 0)
                cost = pl.when(has_tokens, arm=arm, role=role).then(at_price).otherwise(cost)
    return compared.results.usage.with_columns(cost=cost)


def turn_expenses(compared: ComparedArms) -> pl.DataFrame:
    """The turns, with the `cost` and `tokens` of the arm's calls, or null if one's are unknown."""
    counted = _PROMPT.cast(pl.Int64) + _COMPLETION
    calls = priced_usage(compared).filter(role="arm")
    calls = calls.with_columns(tokens=pl.when((counted > 0) | pl.col("cost").eq(0)).then(counted))
    totals = calls.group_by(_TURN_KEY).agg(
        pl.when(~pl.col(name).has_nulls()).then(pl.sum(name)) for name in ("cost", "tokens")
    )
    return compared.results.turns.join(totals, _TURN_KEY, "left", maintain_order="left")


class Expense(NamedTuple):
    """One expense of all arms, negated."""

    metric: ExpenseMetric
    grid: Grid
    """A copy of the run's, with the expense among its values."""

    @classmethod
    def of(cls, name: str, compared: ComparedArms, grid: Grid) -> "Expense":
        # Corrections are counted by session, since each adds a turn that the other arm lacks.
        is_by_session = name == "corrections"
        values = -grid.turn_values(turn_expenses(compared), "correction" if is_by_session else name)
        if is_by_session:
            sessions = len(grid.session_case)
            values = np.array(
                [np.bincount(grid.turn_session, np.nan_to_num(each), sessions) for each in values]
            )
            values = np.where(grid.played, values, np.nan)
        most = float(np.nanmin(values, initial=-1 if is_by_session else 0))
        metric = ExpenseMetric(name=name, kind="graded", low=most, high=0, scorer="checks")
        return cls(metric, grid.with_values(name, values, per_session=is_by_session))

    def unmeasured(self, arm: str) -> tuple[int, int]:
        """How many of an arm's turns have no value, and how many it played."""
        place, unread = self.grid.arms.index(arm), self.grid.unread.get(self.metric.name)
        lacking = 0 if unread is None else int(unread[place].sum())
        return lacking, int(self.grid.length[place].sum())

    def pair(self, arms: ArmPair) -> Paired:
        """A baseline's failures are left out, or they would make room for a dearer candidate."""
        lined_up = line_up(self.grid, arms, self.metric)
        lined_up.values[lined_up.forfeited] = self.metric.low
        lined_up.values[0, lined_up.forfeited[0]] = np.nan
        return pair_lined_up(self.grid, arms, self.metric, lined_up)
