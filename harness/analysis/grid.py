"""A run's numbers as arrays in which the arms line up, so that pairing is a mask.

Every array has a row for each arm. Its columns are either sessions (one for each case and repeat)
or the turns of those sessions, end to end. A session takes as many columns as its longest arm
needs, so one very long conversation costs only its own length.

`turn_session`, `session_case` and `case_unit` say what belongs to what. A unit is what statistics
count as independent: a case, or all the cases of one group.
"""

import copy
import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import polars as pl

from harness.analysis.mishaps import UnusableTurn
from harness.core.calibration import maps_of
from harness.core.instrument import CHECKLIST, Metric
from harness.stats.distributions import Flags, Floats, Ints
from harness.stats.sequential import widenings
from harness.store.results import SESSION_KEY, Results

COMPLETION = Metric(name="completion", kind="rate", low=0, high=1, scorer="checks", scope="session")
EMPTY_TURN = pl.col("reply_chars").eq(0) & pl.col("tool_calls").eq(0)
_UNUSABLE_TURNS: dict[UnusableTurn, pl.Expr] = {
    "empty_replies": EMPTY_TURN,
    "silent_calls": pl.col("reply_chars").eq(0) & pl.col("tool_calls").gt(0),
    "calls_in_text": pl.col("call_in_text"),
    # One that was made again, and then ran, has cost the user nothing.
    "invalid_calls": pl.col("bad_tool_calls").eq(pl.col("tool_calls")) & pl.col("tool_calls").gt(0),
}
PLAYED = pl.col("outcome").is_in(["scored", "arm_failed"])
_ROWS_AT_ONCE = 100_000


class Grid:
    """Arrays are (arms, sessions) or (arms, turns). An excluded or skipped session is empty."""

    def __init__(self, results: Results, *, as_if_played_out: bool = False) -> None:
        """`as_if_played_out` narrows a look's intervals as far as all the planned cases would."""
        self.arms = list(results.manifest.arms)
        self._results = results
        self._as_if_played_out = as_if_played_out
        self.case_ids: list[str] = results.cases["case_id"].to_list()
        groups = results.cases["group"]
        self.case_unit = _codes(groups, groups.unique(maintain_order=True))
        self.units = groups.n_unique()

        sessions = results.outcomes.filter(PLAYED)
        self._order_sessions(results.sessions)
        self._played_places = self._places(sessions)
        self.played = self._session_values(np.ones(sessions.height, bool), False)
        self.failed = self._session_values(sessions["outcome"].eq("arm_failed").to_numpy(), False)
        self.length = self._session_values(sessions["turns"].cast(pl.Int64).to_numpy(), 0)
        self.end_reasons: list[str] = sessions["end_reason"].unique().sort().to_list()
        self.end_reason = self._session_values(_codes(sessions["end_reason"], self.end_reasons), -1)
        self.excluded = np.zeros_like(self.played)
        self.excluded[self._places(results.outcomes.filter(outcome="excluded"))] = True

        completed = self._session_values(sessions["completed"].cast(pl.Float64).to_numpy(), np.nan)
        has_goal = np.isin(self.session_case, self.session_case[~np.isnan(completed).all(axis=0)])

        widths = (self.length + self.failed).max(axis=0)
        self._first_turn = np.cumsum(widths) - widths
        self.turn_session = np.repeat(np.arange(len(widths)), widths)
        self.turn_number = np.arange(len(self.turn_session)) - self._first_turn[self.turn_session]
        scores = results.scores.select(*SESSION_KEY, "turn", "metric", "value")
        self.values = {
            metric.name: self.turn_values(scores.filter(metric=metric.name), "value")
            for metric in results.manifest.metrics
        }
        errors = results.scores.filter(pl.col("error").is_not_null()).with_columns(failed=1)
        # The turns that were played, and that a metric's scorer failed on.
        self.unread = {
            name: self.turn_values(errors.filter(metric=name), "failed") == 1
            for name in self.values
        }
        self.metrics = list(results.manifest.metrics)
        # The metrics of whole sessions are here, and not among `values`.
        self.by_session = {COMPLETION.name: np.where(self.failed & has_goal, 0.0, completed)}
        for metric in (each for each in self.metrics if each.scope == "session"):
            self.by_session[metric.name] = self._of_whole_sessions(metric)
        if has_goal.any():
            self.metrics.insert(0, COMPLETION)

    def metric(self, name: str) -> Metric:
        return {metric.name: metric for metric in self.metrics}[name]

    def indices(self, arms: Iterable[str]) -> list[int]:
        """The rows of these arms in every array."""
        return [self.arms.index(arm) for arm in arms]

    def reached(self, arms: Iterable[str]) -> Flags:
        """For each of these arms and each turn, whether it was played."""
        flags: Flags = self.turn_number < self.length[self.indices(arms)][:, self.turn_session]
        return flags

    def values_of(self, arm: str, metric: str) -> Floats:
        """An arm's values by turn, or by session for a metric of whole sessions."""
        values: Floats = (self.by_session | self.values)[metric][self.arms.index(arm)]
        return values

    def lowest(self, metric: Metric) -> Floats:
        """By session, the least that it could score: NaN for a checklist that its case lacks."""
        if metric != CHECKLIST:
            return np.full(len(self.session_case), float(metric.low))
        lowest: Floats = self._results.cases["lowest_checklist_score"].to_numpy()[self.session_case]
        return lowest

    def at_last_turns(self, values: np.ndarray, otherwise: float) -> np.ndarray:
        """An (arms, turns) array as one of (arms, sessions), from each session's last turn."""
        arm, session = np.nonzero(self.length)
        lasts = np.full(self.length.shape, otherwise, values.dtype)
        lasts[arm, session] = values[arm, self._first_turn[session] + self.length[arm, session] - 1]
        return lasts

    def _of_whole_sessions(self, metric: Metric) -> Floats:
        """A session in which the arm failed has the lowest score, if the metric applies to it."""
        values = self.at_last_turns(self.values.pop(metric.name), np.nan)
        unread = self.unread[metric.name] = self.at_last_turns(self.unread[metric.name], False)
        applies = (~np.isnan(values) | unread).any(axis=0)
        applies |= metric == CHECKLIST or not metric.conditional
        unread &= ~self.failed
        return np.where(self.failed & applies, self.lowest(metric), values)

    def with_values(self, name: str, values: Floats, *, per_session: bool) -> "Grid":
        """A copy with one more quantity, which all that was played ought to have."""
        grid = copy.copy(self)
        if per_session:
            grid.by_session = self.by_session | {name: values}
        else:
            grid.values = self.values | {name: values}
            grid.unread = self.unread | {name: np.isnan(values) & self.reached(self.arms)}
        return grid

    def widening(self, arms: Iterable[str]) -> float:
        """The factor by which early stopping widens an interval: that of the first arm to stop."""
        stops = filter(None, (self._results.manifest.arms[arm].stop for arm in arms))
        if self._as_if_played_out:
            return min((math.sqrt(stop.look / stop.looks) for stop in stops), default=1)
        return max((widenings(stop.looks)[stop.look - 1] for stop in stops), default=1)

    @cached_property
    def reply_chars(self) -> Floats:
        return self.turn_values(self._results.turns, "reply_chars")

    @cached_property
    def judged_earlier(self) -> Flags:
        """By arm and turn, whether the judge's answers may be older than the newest run."""
        reused = self._results.usage.filter("reused", role="judge")
        flags: Flags = self.turn_values(reused, "reused") == 1
        flags[self.indices(self._results.arms_of_earlier_run)] = True
        return flags

    @cached_property
    def judge_shifts(self) -> dict[str, float]:
        """By metric, how far the judge may have moved since it gave those."""
        instrument = self._results.manifest.instrument
        shifts = instrument.judge.possible_shifts if instrument.judge else {}
        slopes = {name: each.slope for name, each in maps_of(instrument).items()} if shifts else {}
        return {name: shift * slopes.get(name, 1) for name, shift in shifts.items()}

    @cached_property
    def empty_turns(self) -> Flags:
        """By arm and turn, whether it had neither text nor a tool call."""
        flags: Flags = self.turn_values(self._results.turns.filter(EMPTY_TURN), "reply_chars") == 0
        return flags

    @cached_property
    def unusable(self) -> dict[UnusableTurn, Ints]:
        """For each way of being unusable, by arm and session, the number of such turns."""
        counts = {name: np.zeros_like(self.length) for name in _UNUSABLE_TURNS}
        for name, condition in _UNUSABLE_TURNS.items():
            np.add.at(counts[name], self._places(self._results.turns.filter(condition)), 1)
        return counts

    @cached_property
    def unanswered(self) -> Flags:
        """By arm and session, whether a log ends on the user's message, perhaps the only one."""
        flags = np.zeros_like(self.played)
        if self._results.manifest.origin.kind == "import":
            flags[self._places(self._results.sessions.filter("ends_unanswered"))] = True
        flags[self.failed] = False
        return flags

    @cached_property
    def slices(self) -> dict[tuple[str, str], list[int]]:
        """The cases that carry each tag and value."""
        slices: dict[tuple[str, str], list[int]] = {}
        for case, tags in enumerate(self._results.cases["tags"].to_list()):
            for tag in tags or ():
                slices.setdefault((tag["key"], tag["value"]), []).append(case)
        return slices

    def broken_constraints(self, arms: Sequence[str], at_least: int) -> Iterator[tuple[str, Flags]]:
        """Each constraint that these arms broke so often between them, and in which turns."""
        scores = self._results.scores
        if "broke" not in scores.columns:
            return
        listed = scores.filter(pl.col("arm").is_in(arms), pl.col("broke").is_not_null())
        each = listed.explode("broke").filter(pl.len().over("broke") >= at_least).sort("broke")
        for (name,), turns in each.with_columns(once=1).group_by("broke", maintain_order=True):
            yield name, self.turn_values(turns, "once") == 1

    def in_force(self, constraint: str) -> Flags:
        """By turn, whether a constraint of this name binds it."""
        cases = self._results.cases.select("constraints").with_row_index("case")
        rules = cases.explode("constraints").unnest("constraints").filter(name=constraint)
        turns = pl.DataFrame(
            {"case": self.session_case[self.turn_session], "turn": self.turn_number}
        ).with_row_index("column")
        bound = turns.join(rules.cast({"case": pl.Int64}), "case").filter(
            pl.col("turn") >= pl.col("from_turn").fill_null(0),
            pl.col("turn") <= pl.coalesce("until_turn", "turn"),
        )
        flags = np.zeros(turns.height, bool)
        flags[bound["column"].to_numpy()] = True
        return flags

    def rows(self, arm: str, metric: str) -> tuple["Rows", Floats]:
        """The values that an arm has for a metric, and where they lie."""
        values = self.values_of(arm, metric)
        index = np.flatnonzero(~np.isnan(values))
        return Rows(self, index, per_session=metric not in self.values), values[index]

    def _order_sessions(self, sessions: pl.DataFrame) -> None:
        # A unit's cases lie together, so that averaging is a sum over consecutive rows.
        order = np.argsort(self.case_unit, kind="stable")
        self._case_rank = np.argsort(order)
        self._repeats = int(sessions["repeat"].to_numpy().max(initial=0)) + 1
        self._session_keys = np.unique(self._keys(sessions))
        self.session_case = order[self._session_keys // self._repeats]
        self.session_repeat = self._session_keys % self._repeats

    def _keys(self, table: pl.DataFrame) -> Ints:
        ranks = self._case_rank[_codes(table["case_id"], self.case_ids)]
        keys: Ints = ranks * self._repeats + table["repeat"].to_numpy()
        return keys

    def _places(self, table: pl.DataFrame) -> tuple[Ints, Ints]:
        """The arm and the session of each row of a table."""
        sessions = np.searchsorted(self._session_keys, self._keys(table))
        return _codes(table["arm"], self.arms), sessions

    def _session_values(self, values: np.ndarray, otherwise: float) -> np.ndarray:
        array = np.full((len(self.arms), len(self._session_keys)), otherwise, values.dtype)
        array[self._played_places] = values
        return array

    def turn_values(self, table: pl.DataFrame, column: str) -> Floats:
        """A table's column as an (arms, turns) array, with NaN where it has no value."""
        array = np.full((len(self.arms), len(self.turn_session)), np.nan)
        for part in table.iter_slices(_ROWS_AT_ONCE):
            arm, session = self._places(part)
            turn, values = part["turn"].to_numpy(), part[column].cast(pl.Float64).to_numpy()
            kept = (turn < self.length[arm, session]) & np.isfinite(values)
            array[arm[kept], (self._first_turn[session] + turn)[kept]] = values[kept]
        return array


def _codes(column: pl.Series, names: Iterable[str]) -> Ints:
    return column.cast(pl.Enum(names)).to_physical().to_numpy().astype(np.int64)


@dataclass(frozen=True)
class _Segments:
    """The stretches of equal keys in an array: each one's key, first position and length."""

    keys: Ints
    starts: Ints
    sizes: Ints

    @classmethod
    def of(cls, keys: Ints) -> "_Segments":
        edges = np.ones(len(keys) + 1, bool)
        np.not_equal(keys[1:], keys[:-1], out=edges[1:-1])
        bounds = np.flatnonzero(edges)
        return cls(keys[bounds[:-1]], bounds[:-1], bounds[1:] - bounds[:-1])

    @property
    def lasts(self) -> Ints:
        return self.starts + self.sizes - 1

    def sums(self, values: np.ndarray) -> np.ndarray:
        return values if len(values) == len(self.keys) else np.add.reduceat(values, self.starts)

    def means(self, values: Floats) -> Floats:
        means: Floats = self.sums(values) / self.sizes
        return means


@dataclass
class Rows:
    """A selection of a grid's turns or sessions, averaged into sessions, cases and then units."""

    grid: Grid
    index: Ints
    per_session: bool = False

    @cached_property
    def sessions(self) -> _Segments:
        return _Segments.of(self.index if self.per_session else self.grid.turn_session[self.index])

    @cached_property
    def cases(self) -> _Segments:
        return _Segments.of(self.grid.session_case[self.sessions.keys])

    @cached_property
    def units(self) -> _Segments:
        return _Segments.of(self.grid.case_unit[self.cases.keys])

    def __len__(self) -> int:
        return len(self.index)

    def take(self, which: Ints | Flags) -> "Rows":
        return Rows(self.grid, self.index[which], self.per_session)

    def in_cases(self, chosen: Flags) -> Flags:
        """By row, whether its case is chosen. `chosen` has a flag for each case of the suite."""
        return np.repeat(chosen[self.grid.session_case[self.sessions.keys]], self.sessions.sizes)

    @property
    def turns(self) -> Ints:
        """The turn number of each row."""
        turns: Ints = self.grid.turn_number[self.index]
        return turns

    def by_turn(self) -> dict[int, Ints]:
        """The positions of each turn's rows."""
        if self.per_session or not len(self):
            return {}
        turns = self.turns
        order = np.argsort(turns, kind="stable")
        segments = _Segments.of(turns[order])
        return dict(zip(segments.keys.tolist(), np.split(order, segments.starts[1:]), strict=True))

    def case_means(self, values: Floats) -> Floats:
        return self.cases.means(self.sessions.means(values))

    def unit_means(self, values: Floats) -> Floats:
        return self.units.means(self.case_means(values))

    def unit_sums(self, values: Floats) -> Floats:
        return self.units.sums(self.cases.sums(self.sessions.sums(values)))

    @property
    def unit_sizes(self) -> Ints:
        """The rows in each unit."""
        return self.units.sums(self.cases.sums(self.sessions.sizes))
