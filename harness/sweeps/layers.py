"""The runs cut at one depth, from which the cell of each budget is a prefix."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import polars as pl

from harness.analysis.grid import Grid
from harness.analysis.pairs import Paired, pair
from harness.core.errors import InputError
from harness.core.instrument import Metric
from harness.store.results import Results
from harness.sweeps.separation import MOMENTS, Moments, unit_moments
from harness.sweeps.staircase import TOKENS_USED, width_at
from harness.sweeps.study import RunPair, Study


@dataclass(frozen=True)
class Cost:
    """For the mean arm."""

    scored_turns: int
    tokens_by_role: dict[str, int]
    excluded: float
    """The largest share of any arm's sessions."""


def only_metric(results: Results, metric: Metric) -> Results:
    """Without the other metrics' scores, but for their errors, which exclude sessions."""
    needed = pl.col("metric").eq(metric.name) | pl.col("error").is_not_null()
    metrics = [each for each in results.manifest.metrics if each == metric]
    manifest = results.manifest.model_copy(update={"metrics": metrics})
    return replace(results, manifest=manifest, scores=results.scores.filter(needed))


class Layer:
    """Pairs are made as they are needed: those of many arms would fill the memory."""

    def __init__(
        self, runs: Mapping[Path, Results], study: Study, metric: Metric, depth: int
    ) -> None:
        self.width = min(width_at(results, depth) for results in runs.values())
        self._runs = [results.cut(depth) for results in runs.values()]
        self._grids = dict(zip(runs, map(Grid, self._runs), strict=True))
        if any(metric not in grid.metrics for grid in self._grids.values()):
            raise InputError(
                f"{metric.name} is not known at depth {depth}, only at the sessions' ends: "
                "name another --metric"
            )
        self._meetings, self._metric = study.meetings, metric
        # Single precision halves the memory. Deltas that are fitted to online results need double.
        self._precision = np.float64 if study.history else np.float32
        self._widest: dict[bool, Moments] = {}

    def paired(self, meeting: RunPair, size: int) -> Paired:
        """On the first `size` cases."""
        grid = self._grids[meeting.run]
        paired = pair(grid, meeting.baseline, meeting.candidate, self._metric.name)
        cases = len(grid.case_ids)
        return paired if size == cases else paired.only_cases(np.arange(cases) < size)

    def moments(self, size: int, *, final: bool = False) -> Moments:
        """Where each case is a unit, a cell is the first rows of any wider one."""
        if any(grid.units < len(grid.case_ids) for grid in self._grids.values()):
            return self._measure(size, final)
        if len(self._widest.get(final, ())) < size:
            self._widest[final] = self._measure(size, final)
        return self._widest[final][:size]

    def _measure(self, size: int, final: bool) -> Moments:
        """Units are numbered as they first come, so those of the first cases are the first."""
        units = max(int(grid.case_unit[:size].max()) + 1 for grid in self._grids.values())
        moments = np.zeros((units, len(self._meetings), MOMENTS), self._precision)
        scale = self._metric.high - self._metric.low
        for place, meeting in enumerate(self._meetings):
            paired = self.paired(meeting, size)
            paired = paired.final_turns() if final else paired
            if rows := paired.rows:
                means, sums = paired.unit_deltas / scale, rows.unit_sums(paired.deltas) / scale
                moments[rows.units.keys, place] = unit_moments(means, sums, rows.unit_sizes)
        return moments

    def cost(self, size: int) -> Cost:
        arms = sum(len(results.manifest.arms) for results in self._runs)
        turns, excluded = 0, 0.0
        tokens: Counter[str] = Counter()
        for results in self._runs:
            inside = pl.col("case_id").is_in(results.cases["case_id"].head(size).implode())
            sessions = results.outcomes.filter(inside)
            lost = pl.col("outcome").eq("excluded")
            turns += sessions.filter(~lost).select(pl.sum("turns")).item()
            shares = sessions.group_by("arm").agg(lost.mean())
            excluded = max(excluded, *shares["outcome"])
            used = results.usage.lazy().filter(inside).group_by("role").agg(TOKENS_USED.sum())
            tokens.update(dict(used.collect().rows()))
        by_role = {role: round(tokens[role] / arms) for role in sorted(tokens)}
        return Cost(round(turns / arms), by_role, excluded)
