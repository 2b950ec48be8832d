"""The whole of `sweep.json`. Budgets and costs are for one arm."""

from pathlib import Path
from typing import Literal

from harness.analysis.result import Delta
from harness.core.frozen import Frozen, Interval, Versioned
from harness.core.instrument import Metric

BudgetUnit = Literal["turns", "tokens"]


class Quality(Frozen):
    """How good a way of spending a budget is. All from `f1` on need online results."""

    separation: float
    """The deltas between arms, in standard errors, on average."""
    rank_stability: float | None = None
    """How often two arms keep their order when the cases are resampled."""
    f1: float | None = None
    tail_precision: float | None = None
    """The share of the best and worst places online that the offline ranking fills rightly."""
    scale: float | None = None
    """The one factor from offline to online deltas, after which the next three are taken."""
    h90: float | None = None
    mae: float | None = None
    pearson_r: float | None = None


class CellContrast(Delta):
    run: Path
    baseline: str
    candidate: str


class Cell(Quality):
    """The top-K suite at one depth. Its own quality is that of the average through that depth."""

    budget: int
    depth: int
    top_k: int
    nominal_turns: int
    """If no session ended early."""
    scored_turns: int
    tokens: int
    """Read and written, by all roles."""
    tokens_by_role: dict[str, int]
    valid: bool
    """False if more of an arm's sessions were excluded than is allowed. It is then never picked."""
    final_turn: Quality
    random_k: Quality | None
    """The mean of random samples of the same size, where the run has enough other cases."""
    contrasts: list[CellContrast]
    """Against the baseline, or those with an online result."""


class Lead(Frozen):
    """How far the picked cell is ahead of a rival, on the data that had no part in the pick."""

    depth: int
    """The rival's."""
    lead: float
    ci95: Interval
    verdict: Literal["ahead", "behind", "cannot_tell"]
    """Among depths, it allows for their number."""


class Recommendation(Frozen):
    budget: int
    depth: int
    top_k: int
    on_picking_part: float
    """The criterion where the cell was picked, which flatters it."""
    held_out: float
    held_out_ci95: Interval
    told_apart: bool
    """Whether the pick is shown to be ahead of any other depth."""
    against_depths: list[Lead]
    against_final_turn: Lead
    """Final-turn scoring, at the depth that was picked for it in the same way."""
    against_random: Lead | None
    summary: str


class Sweep(Versioned):
    headline: str
    notes: list[str]
    runs: list[Path]
    page: Path | None = None
    metric: Metric
    unit: BudgetUnit
    criterion: Literal["separation", "f1"]
    split: Literal["cases", "experiments"]
    """What was halved, to pick on one part and report on the other."""
    staircase_turns: int
    """The nominal cost of the one staircase that holds every cell."""
    turns_apart: int
    """That of running each cell by itself."""
    recommendations: list[Recommendation]
    cells: list[Cell]

    def cell(self, budget: int, depth: int) -> Cell:
        return {(each.budget, each.depth): each for each in self.cells}[budget, depth]
