"""A run's cases, filtered and sorted, and one of them with the chosen arms side by side.

A case's change is that of the last arm shown against the first. It comes from `analysis.pairs`, as
the report's does.
"""

from collections import defaultdict
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import polars as pl

from harness.analysis.compared_arms import ComparedArms
from harness.analysis.grid import Grid, Rows
from harness.analysis.pairs import pair
from harness.analysis.scales import Scale
from harness.core.errors import InputError, MeasurementError
from harness.core.session import SessionKey
from harness.report.source import open_run
from harness.report.text import Toned
from harness.report.transcripts import (
    Json,
    ShownSession,
    case_data,
    change_in_words,
    outcome_in_words,
    read_session_rows,
)
from harness.stats.distributions import Floats
from harness.store.results import SESSION_KEY
from harness.store.tables import read_cases
from harness.viewer.runs import ViewedRun
from harness.viewer.search import TAGS

_NO_CHANGE = 1e-9
_CHANGE = pl.col("change")
FILTERS = {
    "outcome": {
        "completed": pl.col("completed"),
        "not completed": ~pl.col("completed"),
        "failed by its own fault": pl.col("outcome") == "arm_failed",
        "excluded": pl.col("outcome") == "excluded",
    },
    "change": {
        "fell": _CHANGE < -_NO_CHANGE,
        "rose": _CHANGE > _NO_CHANGE,
        "unchanged": _CHANGE.abs() <= _NO_CHANGE,
    },
}
ORDERS = {
    "largest fall": [_CHANGE, pl.col("score")],
    "largest rise": [-_CHANGE],
    "lowest score": [pl.col("score")],
    "highest score": [-pl.col("score")],
    "outcome": [pl.col("outcome"), pl.col("completed")],
    "end reason": [pl.col("end_reason")],
    "tags": [pl.col("tags").list.join(" ")],
    "suite's order": [],
}


class ShownArm(NamedTuple):
    run: ViewedRun
    arm: str


@dataclass(frozen=True)
class CaseFilter:
    """Its fields have the names of the address's parameters. An empty one lets all cases pass."""

    metric: str = ""
    outcome: str = ""
    end: str = ""
    tag: str = ""
    change: str = ""
    score_from: float | None = None
    score_to: float | None = None
    sort: str = ""


class CaseList:
    """The cases of a run as some arms played them. Arms of another run come first."""

    def __init__(self, run: ViewedRun, arms: tuple[ShownArm, ...]) -> None:
        self.run, self.arms = run, arms
        self.metrics = {metric.name: metric for metric in run.grid.metrics}
        self.note = ""
        self._compared: ComparedArms | None = None
        """Only where the first arm is another run's."""
        self.changes = self._changes()

    @cached_property
    def sessions(self) -> pl.DataFrame:
        """For each case and repeat, in the suite's order, the session of the last arm shown."""
        own = [arm for run, arm in self.arms if run is self.run]
        sessions = (
            self.run.results.outcomes.filter(pl.col("arm").is_in(own))
            .sort(pl.col("arm").cast(pl.Enum(own)))
            .unique(["case_id", "repeat"], keep="last")
            .sort("repeat")
        )
        cases = self.run.results.cases.select("case_id", TAGS)
        return cases.join(sessions, "case_id", maintain_order="left_right")

    @cached_property
    def tags(self) -> list[str]:
        return self.sessions["tags"].explode().drop_nulls().unique().sort().to_list()

    @cached_property
    def first_metric(self) -> str:
        """Of those that the gate failed on, or of all, the one that lost most of its scale."""
        gate = self.run.report.gate if self.run.report else None
        failed = {check.metric for check in gate.checks if check.outcome == "fail"} if gate else ()

        def loss(name: str) -> float:
            metric = self.metrics[name]
            return sum(self.changes[name]["change"]) / (metric.high - metric.low)

        names = [name for name in self.changes if name in failed] or self.changes
        return min(names, key=loss, default=next(iter(self.metrics), ""))

    def matching(self, wanted: CaseFilter, found: pl.DataFrame | None) -> pl.DataFrame:
        """A row for each case that passes: of its repeats that do, the one that moved most."""
        rows = self._with_figures(wanted.metric)
        if found is not None:
            # A search covers every arm. Where only one that is not shown has it, that is named.
            own = pl.col("arm").is_in([arm for run, arm in self.arms if run is self.run])
            hits = (
                found.sort("arm")
                .group_by("case_id", "repeat")
                .agg(found_in=pl.when(~own.any()).then(pl.first("arm")))
            )
            rows = rows.join(hits, ["case_id", "repeat"], maintain_order="left")
        scale = Scale.of(self.metrics[wanted.metric]) if wanted.metric else Scale(1, 2)
        score = (pl.col("score") * scale.factor).round(scale.digits)
        conditions = [
            FILTERS["outcome"].get(wanted.outcome),
            FILTERS["change"].get(wanted.change),
            pl.col("end_reason") == wanted.end if wanted.end else None,
            pl.col("tags").list.contains(wanted.tag) if wanted.tag else None,
            None if wanted.score_from is None else score >= wanted.score_from,
            None if wanted.score_to is None else score <= wanted.score_to,
        ]
        return (
            rows.with_row_index("place")
            .filter(True, *(each for each in conditions if each is not None))
            .sort(-pl.col("repeat_change") * _CHANGE, "place", nulls_last=True)
            .unique("case_id", keep="first")
            .sort(*ORDERS.get(wanted.sort, ORDERS["largest fall"]), "place", nulls_last=True)
        )

    def described(self, rows: pl.DataFrame, metric: str) -> list[Json]:
        """The rows, each with the `opening` of its case and `badges` that sum it up."""
        cases = read_cases(self.run.tables, set(rows["case_id"]))
        openings = {
            case.id: (case.user.goal if case.needs_opening else case.messages[-1]["content"])[:120]
            for case in cases
        }
        described = []
        for row in rows.iter_rows(named=True):
            outcome = outcome_in_words(row["end_reason"], row["completed"])
            badges = self._moves(row["case_id"], [metric])
            if row["score"] is not None and metric != "completion":
                badges.append(
                    Toned(f"score {Scale.of(self.metrics[metric]).value(row['score'])}", "muted")
                )
            badges += [each for each in outcome if each.tone == "bad"]
            described.append(row | {"opening": openings[row["case_id"]], "badges": badges})
        return described

    def case(self, case_id: str, repeat: int, found_in: str | None) -> Json:
        """One case for `transcript.js`. `found_in` is a further arm to show."""
        case = self.run.case(case_id)
        if repeat not in range(self.run.results.manifest.repeats):
            raise InputError(f"{self.run.name} has no repeat {repeat}")
        arms = [*self.arms, *([ShownArm(self.run, found_in)] if found_in else [])]
        sessions, moves = [], self._moves(case_id, list(self.changes))
        for run in dict.fromkeys(run for run, _ in arms):
            manifest, keys = run.results.manifest, defaultdict(list)
            for shown in (each for each in arms if each.run is run):
                folder = self._later_run(shown, case_id) or run.tables
                keys[folder].append(SessionKey(shown.arm, case_id, repeat))
            if run.tables in keys and self._has_another_version(run, case_id):
                moves.append(Toned(f"{run.name} has another version of this case", "unsure"))
            rows = (each for item in keys.items() for each in read_session_rows(*item).items())
            for key, row in rows:
                name, color = key.arm, list(manifest.arms).index(key.arm)
                if run is not self.run:
                    name = f"{run.name}/{name}"
                elif arms[0].run is not run:
                    color += len(arms[0].run.results.manifest.arms)
                sessions.append(ShownSession(name, color, row, manifest.metrics))
        named = repeat if self.run.results.manifest.repeats > 1 else None
        return case_data(case, named, sessions, moves)

    def _later_run(self, shown: ShownArm, case_id: str) -> Path | None:
        if self._compared is None or shown != self.arms[0]:
            return None
        return self._compared.later_run(self._compared.pairs[0][0], case_id)

    def _has_another_version(self, run: ViewedRun, case_id: str) -> bool:
        if run is self.run or run.copy or self.run.copy:  # a journal has only part of each case
            return False
        own = self.run.results.case_hashes[case_id]
        return run.results.case_hashes.get(case_id, own) != own

    def _moves(self, case_id: str, metrics: list[str]) -> list[Toned]:
        arm = self.arms[-1].arm if len(self.arms) > 2 else ""
        moves = []
        for name in filter(self.changes.__contains__, metrics):
            rows = self.changes[name].filter(_CHANGE.abs() > _NO_CHANGE, case_id=case_id)
            moves += [
                change_in_words(self.metrics[name], delta, arm) for delta in rows["change"][:1]
            ]
        return moves

    def _with_figures(self, metric: str) -> pl.DataFrame:
        rows, key = self.sessions, ["case_id", "repeat"]
        if metric:
            scores = pl.concat(
                _by_session(*self.run.grid.rows(arm, metric), "score").with_columns(arm=pl.lit(arm))
                for arm in rows["arm"].unique()
            )
            rows = rows.join(scores, SESSION_KEY, "left", maintain_order="left")
        if metric in self.changes:
            rows = rows.join(self.changes[metric], key, "left", maintain_order="left")
        lacking = {"score", "change", "repeat_change"} - set(rows.columns)
        return rows.with_columns(pl.lit(None, pl.Float64).alias(name) for name in lacking)

    def _changes(self) -> dict[str, pl.DataFrame]:
        (first_run, first), (_, last) = self.arms[0], self.arms[-1]
        grid = self.run.grid
        if len(self.arms) < 2:
            return {}
        if first_run is not self.run:
            try:
                self._compared, last = self._across_runs()
            except MeasurementError as error:
                self.note = f"No change is shown, because {error}."
                return {}
            grid, first = Grid(self._compared.results), self._compared.pairs[0][0]
        final = self.run.results.manifest.analysis.turns == "final"
        names = [each.name for each in grid.metrics if each.name in self.metrics]
        pairs = {name: pair(grid, first, last, name, final=final) for name in names}
        return {
            name: _by_session(each.rows, each.deltas, "change")
            for name, each in pairs.items()
            if each
        }

    def _across_runs(self) -> tuple[ComparedArms, str]:
        """Set the last arm against the first, and give its name in that comparison."""
        (first_run, first), (_, last) = self.arms[0], self.arms[-1]
        if (first_run.results.manifest.id, first) == self.run.pin:
            opened = open_run(self.run.tables, first_run.tables)
            self.note = opened.no_baseline or ""
            return opened.compared, opened.own_arms[last]
        old, new = first_run.results.only_arms([first]), self.run.results.only_arms([last])
        compared = ComparedArms.across(old, new, common=True)
        return compared, compared.pairs[0][1]


def _by_session(rows: Rows, values: Floats, name: str) -> pl.DataFrame:
    """For each session, the mean of its case as `name`, and its own as `repeat_<name>`."""
    grid, sessions = rows.grid, rows.sessions
    columns = {
        "case_id": pl.Series(grid.case_ids).gather(grid.session_case[sessions.keys]),
        "repeat": pl.Series(grid.session_repeat[sessions.keys], dtype=pl.Int32),
        name: rows.case_means(values).repeat(rows.cases.sizes),
        f"repeat_{name}": sessions.means(values),
    }
    return pl.DataFrame(columns)
