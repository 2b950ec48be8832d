"""Cells nest, so one staircase of sessions holds them all: few cases deep, and many shallow."""

from collections.abc import Iterable

import numpy as np
import polars as pl

from harness.core.errors import InputError
from harness.core.session import EndReason
from harness.stats.distributions import Floats
from harness.store.results import Results
from harness.sweeps.question import SweepRequest

FEWEST_CASES = 4
"""Two to pick on, and two to report on."""

TOKENS_USED = pl.col("prompt_tokens").cast(pl.Int64) + pl.col("completion_tokens")

Sizes = dict[tuple[int, int], int]
"""By budget and depth."""


def affordable(request: SweepRequest, budget: int, depth: int, prices: Floats) -> int:
    """How many cases a budget buys, given the prices of the first. The rest cost their mean."""
    spent = np.cumsum(prices)
    if not spent[-1]:
        raise InputError("no role reports its tokens, so give the budgets in turns")
    fit = int(np.searchsorted(spent, budget, "right"))
    count = fit if fit < len(spent) else int(budget * len(spent) // spent[-1])
    if count < FEWEST_CASES:
        raise InputError(
            f"a budget of {budget:,} {request.unit} buys {count} cases at depth {depth}, and a "
            f"cell needs {FEWEST_CASES}: raise the budget, or leave out that depth"
        )
    return count


def wanted_sizes(results: Results, request: SweepRequest) -> Sizes:
    """The cases that each budget buys, whether or not the run has as many."""
    sizes = {}
    for depth in request.depths:
        prices = turn_price(depth, results.manifest.repeats)
        if request.unit == "tokens":
            prices = token_prices(results, depth)[: max(width_at(results, depth), 1)]
        for budget in request.budgets:
            sizes[budget, depth] = affordable(request, budget, depth, prices)
    return sizes


def turn_price(depth: int, repeats: int) -> Floats:
    return np.array([(depth + 1.0) * repeats])


def token_prices(results: Results, depth: int) -> Floats:
    """Each case's tokens through a depth, over all roles, for the mean arm."""
    used = (
        results.usage.filter(pl.col("turn") <= depth).group_by("case_id").agg(n=TOKENS_USED.sum())
    )
    by_case = results.cases.join(used, "case_id", "left", maintain_order="left")["n"].fill_null(0)
    return (by_case / len(results.manifest.arms)).to_numpy()


def staircase(cells: Iterable[tuple[int, int]]) -> list[int]:
    """The depth that each case needs, for cells given as a depth and a size."""
    depths: list[int] = []
    for depth, size in sorted(cells, reverse=True):
        depths += [depth] * (size - len(depths))
    return depths


def width_at(results: Results, depth: int) -> int:
    """How many of a run's first cases were played to this depth, or to their own end."""
    stopped = results.sessions.filter(
        pl.col("end_turn") < depth, end_reason=str(EndReason.MAX_TURNS)
    )
    too_shallow = results.cases["case_id"].is_in(stopped["case_id"].implode()).arg_true()
    return int(too_shallow[0]) if len(too_shallow) else results.cases.height
