"""Two arms side by side, on the turns or sessions that both of them reached.

    pair(Grid(results), "old", "new", "quality").estimate.interval()

`accounting` decides what becomes of the turns that one arm lacks, and `stats.attrition` corrects
the delta for the pairs that ended early. `least_favourable` tries the unknown turns at their worst.
"""

import math
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from harness.analysis.accounting import ArmPair, LinedUp, UnknownRows, line_up, unread_in_both
from harness.analysis.grid import Grid, Rows
from harness.analysis.judge_drift import possible_drift
from harness.analysis.result import Share
from harness.core.instrument import Metric
from harness.stats.attrition import JACKKNIFE_GROUPS, Attrition, Jackknifed
from harness.stats.distributions import ALPHA, Flags, Floats, Ints, exceeds, is_significant
from harness.stats.estimates import Estimate, mean_of, rate_difference, with_allowance
from harness.stats.rates import sign_flip_p
from harness.stats.sequential import widened, widened_p

__all__ = ["ArmPair", "Paired", "pair", "pair_constraint", "pair_lined_up", "pair_sessions"]


@dataclass(frozen=True, eq=False)
class Paired:
    """The values of both arms on each row. Without rows there is no estimate."""

    arms: ArmPair
    metric: Metric
    rows: Rows
    baseline: Floats
    candidate: Floats
    widening: float = 1
    """Above 1 after early stopping, which every interval and p then allows for.

    Below 1 where a look is projected to the whole suite.
    """
    unknown: UnknownRows | None = None
    uncompared: UnknownRows | None = None
    """The turns that one arm has alone, because the other had ended or was not scored."""
    unread: Rows | None = None
    """Those that both arms played, and that could be scored in neither."""
    _filled: "dict[tuple[float | None, float | None], Paired | None]" = field(
        default_factory=dict, init=False
    )
    """None stands for `self`. To hold that would keep a run until the garbage collector ran."""

    def __len__(self) -> int:
        return len(self.rows)

    def take(self, which: Ints | Flags) -> "Paired":
        """Some rows, as if there were no others."""
        baseline, candidate = self.baseline[which], self.candidate[which]
        rows = self.rows.take(which)
        return Paired(self.arms, self.metric, rows, baseline, candidate, self.widening)

    def select(self, values: Floats | Flags) -> Floats:
        """From one of the grid's arrays, the values of these two arms on these rows."""
        return np.array([values[self.rows.grid.arms.index(a), self.rows.index] for a in self.arms])

    def by_turn(self) -> dict[int, "Paired"]:
        return {turn: _OneTurn.of(self, rows) for turn, rows in self.rows.by_turn().items()}

    @property
    def every_turn(self) -> "Paired":
        """The sessions whose last turns these are, or else these rows themselves."""
        return self

    def final_turns(self) -> "Paired":
        if self.rows.per_session:
            return self
        return _FinalTurns.of(self, self.rows.sessions.lasts)

    def only_cases(self, chosen: Flags) -> "Paired":
        """The rows of some cases. `chosen` has a flag for each case of the suite."""
        return replace(
            self.take(self.rows.in_cases(chosen)),
            unknown=self.unknown and self.unknown.only_cases(chosen),
            uncompared=self.uncompared and self.uncompared.only_cases(chosen),
            unread=self.unread and self.unread.take(self.unread.in_cases(chosen)),
        )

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

    def cases_for(self, units: float) -> int:
        """The cases in which a suite like this has so many units: always more than it has now."""
        cases = len(self.rows.cases.keys)
        return max(math.ceil(units * cases / len(self.rows.units.keys)), cases + 1)

    # The estimates.

    @cached_property
    def by_unit(self) -> Estimate:
        """The plain mean of the units' mean differences."""
        return widened(self._plain(self.unit_deltas), self.widening)

    @cached_property
    def pooled(self) -> Estimate:
        """The plain mean over all paired turns, with its error clustered by unit."""
        if self.rows.per_session or len(self.rows) == self.by_unit.n:
            return self.by_unit
        sizes = self.rows.unit_sizes
        return widened(self._plain(self.rows.unit_sums(self.deltas) / sizes, sizes), self.widening)

    @cached_property
    def estimate(self) -> Estimate:
        """The delta, with an interval that allows for every bias that it may have."""
        return self._with_drift(self._without_drift)

    @cached_property
    def judge_drift(self) -> float:
        """How much of the delta may be owed to a change in the judge."""
        return possible_drift(self.arms, self.metric, self.rows, self.deltas)

    def _with_drift(self, estimate: Estimate) -> Estimate:
        largest = self.metric.high - self.metric.low
        return with_allowance(estimate, self.judge_drift, self.judge_drift, largest)

    def units_needed(self, effect: float, floor: float = 0, alpha: float = ALPHA) -> float | None:
        """The units that would show this effect. None will if the judge's drift may be as large."""
        room = effect - self.judge_drift
        return self._without_drift.units_needed(room, floor, alpha) if room > 0 else None

    @cached_property
    def _without_drift(self) -> Estimate:
        """The delta, corrected for the pairs that ended early. Without any, it is `by_unit`."""
        if self._corrected is None:
            return self.by_unit
        found, sizes = self._corrected, self.rows.unit_means(self._session_lengths)
        sums = self.rows.unit_means(self.deltas * self._session_lengths)
        moved = self._plain(sums / sizes, sizes).moved_to(found.delta, found.se)
        largest = self.metric.high - self.metric.low
        return with_allowance(widened(moved, self.widening), *self.allowance, largest)

    @cached_property
    def allowance(self) -> tuple[float, float]:
        """How much further the interval reaches, below and above, for bias that may be left."""
        if self._attrition is None or self._corrected is None:
            return 0, 0
        return self._attrition.bias_left(self._corrected, self.by_unit.mean, self.pooled.mean)

    @property
    def means(self) -> tuple[float, float]:
        """Each arm's mean, corrected like the delta."""
        found = self._corrected
        return (found.baseline, found.baseline + found.delta) if found else self.plain_means

    @property
    def plain_means(self) -> tuple[float, float]:
        baseline = float(self.rows.unit_means(self.baseline).mean())
        return baseline, baseline + self.by_unit.mean

    @property
    def lowest_mean(self) -> float:
        """The mean if every row had its lowest score, which for a checklist depends on the case."""
        if not self.rows.per_session:
            return self.metric.low
        lowest = self.rows.grid.lowest(self.metric)[self.rows.index]
        return float(self.rows.unit_means(lowest).mean())

    def corrected_alike(self, plain: Estimate, part: "Paired | None" = None) -> Estimate:
        """Another plain mean over these rows, with the delta's correction and its uncertainty.

        If it is over a `part` of them, it also gets what the others add to the delta.
        """
        uncorrected = (part or self).by_unit
        if self._without_drift is uncorrected:
            return self._with_drift(widened(plain, self.widening))
        more_variance = max(self.estimate.variance - uncorrected.variance, 0)
        moved = plain.moved_to(
            plain.mean + self.estimate.mean - uncorrected.mean,
            math.sqrt(plain.variance + more_variance),
        )
        return self._with_drift(with_allowance(widened(moved, self.widening), *self.allowance))

    def unit_contributions(self) -> Floats:
        """A value for each unit, such that the mean of any sample of them is that sample's delta.

        They are the jackknife's pseudo-values, so that holds to first order.
        """
        units = self.by_unit.n
        if self._corrected is None or units < 2:
            return self.unit_deltas
        found = self._fit(units).mean_over(slice(None))
        return found.delta + (units - 1) * (float(found.replicates.mean()) - found.replicates)

    def _plain(self, deltas: Floats, sizes: Ints | Floats | None = None) -> Estimate:
        return (rate_difference if self.metric.kind == "rate" else mean_of)(deltas, sizes)

    @property
    def _session_lengths(self) -> Floats:
        """For each row, the rows of its session."""
        sizes = self.rows.sessions.sizes
        return np.repeat(sizes.astype(float), sizes)

    @cached_property
    def _attrition(self) -> Attrition | None:
        """None where there is nothing to correct: no pair ended early, or all deltas are alike."""
        if not self or np.ptp(self.rows.sessions.sizes) == 0 or not exceeds(np.ptp(self.deltas), 0):
            return None
        return self._fit(JACKKNIFE_GROUPS)

    def _fit(self, groups: int) -> Attrition:
        cases, units = self.rows.cases, self.rows.units
        case_weights = np.repeat(1 / units.sizes, units.sizes)
        case_units = np.repeat(np.arange(len(units.keys)), units.sizes)
        return Attrition.fit(
            np.array([self.baseline, self.candidate]),
            lengths=self.rows.sessions.sizes,
            weights=np.repeat(case_weights / cases.sizes, cases.sizes),
            units=np.repeat(case_units, cases.sizes),
            scale=(self.metric.low, self.metric.high),
            groups=groups,
        )

    @cached_property
    def _corrected(self) -> Jackknifed | None:
        return self._attrition.mean_over(slice(None)) if self._attrition else None

    # The turns that are unknown.

    def with_unknown_at(self, baseline: float | None, candidate: float | None) -> "Paired":
        """The pairs, and each arm's excess of unknown turns at the value that is given for it.

        Where neither arm could be read, the candidate has its value and the baseline its mean.
        It is `self` where that adds nothing.
        """
        if (baseline, candidate) not in self._filled:
            self._filled[baseline, candidate] = self._fill(baseline, candidate)
        filled = self._filled[baseline, candidate]
        return self if filled is None else filled

    def _fill(self, baseline: float | None, candidate: float | None) -> "Paired | None":
        if self.unknown is None:
            return None
        indices, values = [self.rows.index], [np.array([self.baseline, self.candidate])]
        for arm, value in enumerate((baseline, candidate)):
            if value is not None:
                rows = self.unknown.excess(arm, others_best=value == self.metric.low)
                index, known = self.unknown.index[rows], self.unknown.values[:, rows]
                indices.append(index)
                values.append(np.where(np.isnan(known), self._filling(value, index), known))
        if self and self.unread and candidate is not None:
            index = self.unread.index
            indices.append(index)
            values.append(np.array([self._filling(v, index) for v in (self.means[0], candidate)]))
        index = np.concatenate(indices)
        if len(index) == len(self):
            return None
        order = np.argsort(index, kind="stable")
        old, new = np.hstack(values)[:, order]
        filled = replace(self.rows, index=index[order])
        return Paired(self.arms, self.metric, filled, old, new, self.widening)

    def _filling(self, value: float, index: Ints) -> Floats:
        """The value for each of these rows. The lowest score of a checklist depends on the case."""
        if self.rows.per_session and value == self.metric.low:
            return self.rows.grid.lowest(self.metric)[index]
        return np.full(len(index), value)

    @property
    def against_a_gain(self) -> "Paired":
        """With the candidate's excess of unknown turns at their worst, the baseline's at best."""
        return self.with_unknown_at(self.metric.high, self.metric.low)

    @property
    def against_a_loss(self) -> "Paired":
        """With the baseline's excess at their worst. Losing a turn never helps the candidate."""
        return self.with_unknown_at(self.metric.low, None)

    def least_favourable(self, null: float = 0) -> "Paired":
        """The unknown turns as they tell most against the delta being on its side of `null`."""
        return self.against_a_gain if self.estimate.mean > null else self.against_a_loss

    # The tests.

    def p_value(self, null: float = 0) -> float:
        """The two-sided p of a difference from `null` that the unknown turns cannot explain."""
        worst = self.least_favourable(null)
        if worst is self:
            return self.p_as_seen(null)
        if (self.estimate.mean - null) * (worst.estimate.mean - null) <= 0:
            return 1.0
        return max(self.p_as_seen(null), worst.p_as_seen(null))

    def p_as_seen(self, null: float = 0) -> float:
        """The p of these rows alone. A rate of sessions must also pass the exact test."""
        is_projected = self.widening < 1  # to more cases, which a count of few pairs cannot be
        if self.rows.per_session and self.metric.kind == "rate" and null == 0 and not is_projected:
            return max(self.estimate.p_value(), self.exact_p)
        return self.estimate.p_value(null)

    @cached_property
    def exact_p(self) -> float:
        return widened_p(sign_flip_p(self.unit_deltas), self.widening)

    def is_above(self, bound: float) -> bool:
        """Whether the 95% interval lies above `bound`, whatever the unknown turns held."""
        return self.estimate.mean > bound and is_significant(self.p_value(bound))

    def shares_of(self, value: float) -> tuple[Share, Share]:
        """The rows on which the baseline has this value, and those on which the candidate has."""
        old, new = (int(np.count_nonzero(arm == value)) for arm in (self.baseline, self.candidate))
        return Share.of(old, len(self)), Share.of(new, len(self))


@dataclass(frozen=True, eq=False, kw_only=True)
class _Part(Paired):
    """At most one row of each session. Its correction needs the `whole` sessions."""

    whole: Paired
    which: Ints

    @classmethod
    def of(cls, whole: Paired, which: Ints) -> Paired:
        values = whole.baseline[which], whole.candidate[which]
        rows = whole.rows.take(which)
        return cls(
            whole.arms, whole.metric, rows, *values, whole.widening, whole=whole, which=which
        )

    def _fill(self, baseline: float | None, candidate: float | None) -> Paired | None:
        other = self.whole.with_unknown_at(baseline, candidate)
        return None if other is self.whole else self.of(other, self._rows_in(other))

    def _rows_in(self, other: Paired) -> Ints:
        raise NotImplementedError


class _OneTurn(_Part):
    def _rows_in(self, other: Paired) -> Ints:
        return np.flatnonzero(other.rows.turns == self.rows.turns[0])

    @cached_property
    def _attrition(self) -> Attrition | None:
        everybody = len(self) == len(self.whole.rows.sessions.keys)
        return None if everybody else self.whole._attrition

    @cached_property
    def _corrected(self) -> Jackknifed | None:
        return self._attrition.mean_over(self.which) if self._attrition else None


class _FinalTurns(_Part):
    """The last turn of each pair. Its delta is the plain one, since that is what was asked for.

    A user who leaves after a bad turn makes it the last, though, which counts against an uneven
    arm. So the interval also covers the corrected means of the turns at which the pairs ended.
    """

    def _rows_in(self, other: Paired) -> Ints:
        return other.rows.sessions.lasts

    @property
    def every_turn(self) -> Paired:
        return self.whole

    def only_cases(self, chosen: Flags) -> Paired:
        return self.whole.only_cases(chosen).final_turns()

    @cached_property
    def _without_drift(self) -> Estimate:
        return with_allowance(self.by_unit, *self.allowance)

    @cached_property
    def allowance(self) -> tuple[float, float]:
        attrition, plain = self.whole._attrition, self.by_unit.interval()
        if attrition is None or plain is None or not self._users_left:
            return 0, 0
        found = attrition.mean_at_the_steps_of(self.which)
        corrected = widened(Estimate(found.delta, found.se, self.by_unit.n), self.widening)
        low, high = corrected.interval() or plain
        below, above = attrition.bias_left(found, self.by_unit.mean)
        return max(plain[0] - low + below, 0), max(high - plain[1] + above, 0)

    @property
    def _users_left(self) -> bool:
        """Whether the arms' sessions ever differ in length. Scripts alone end both alike."""
        grid = self.rows.grid
        old, new = (grid.length[grid.arms.index(a), self.rows.sessions.keys] for a in self.arms)
        return bool(np.any(old != new))


def pair(grid: Grid, baseline: str, candidate: str, metric: str, *, final: bool = False) -> Paired:
    """Pair two arms' values of a metric. With `final`, only on the last turn that both reached."""
    arms, definition = (baseline, candidate), grid.metric(metric)
    paired = pair_lined_up(grid, arms, definition, line_up(grid, arms, definition))
    return paired.final_turns() if final else paired


def pair_constraint(
    grid: Grid, arms: ArmPair, adherence: Metric, broken: Flags, in_force: Flags
) -> Paired:
    """Adherence as it would be if the suite had only one constraint, which broke where `broken`.

    Turns that it does not bind would dilute a loss. One that an arm forfeited broke no constraint
    in particular. Both are left out.
    """
    lined_up = line_up(grid, arms, adherence)
    kept = ~broken[grid.indices(arms)]
    forfeited = lined_up.forfeited.any(axis=0)
    values = np.where(np.isnan(lined_up.values) | forfeited | ~in_force, np.nan, kept)
    paired = pair_lined_up(grid, arms, adherence, lined_up._replace(values=values))
    return replace(paired, unread=None)  # adherence as a whole answers for those


def pair_lined_up(grid: Grid, arms: ArmPair, metric: Metric, lined_up: LinedUp) -> Paired:
    per_session = metric.name not in grid.values
    return replace(
        _where_both(grid, arms, metric, lined_up.values, per_session),
        unknown=UnknownRows.of(grid, lined_up, per_session=per_session),
        uncompared=None
        if per_session
        else UnknownRows.uncompared(grid, arms, lined_up, metric.low),
        unread=Rows(grid, unread_in_both(grid, arms, metric), per_session),
    )


def pair_sessions(
    grid: Grid, arms: ArmPair, metric: Metric, values: np.ndarray, among: Flags | None = None
) -> Paired:
    """Pair a quantity that has one value for each arm and session, by default the played ones."""
    places = grid.indices(arms)
    played = np.where((grid.played if among is None else among)[places], values[places], np.nan)
    return _where_both(grid, arms, metric, played, per_session=True)


def _where_both(
    grid: Grid, arms: ArmPair, metric: Metric, values: Floats, per_session: bool
) -> Paired:
    index = np.flatnonzero(~np.isnan(values[0] + values[1]))
    rows = Rows(grid, index, per_session)
    baseline, candidate = values[0][index], values[1][index]
    return Paired(arms, metric, rows, baseline, candidate, grid.widening(arms))
