"""Guardrails that need no baseline: an arm's own mean is `at_least` or `at_most` some value.

A limit fails if the mean is shown to be beyond it: overall, at one turn or on one constraint. It
passes if that is ruled out overall: by the interval, for a failure too rare for the sample to hold,
with all that is unknown at its worst, and however sessions are weighted. A session in which the arm
failed is at its worst throughout. With no baseline, the turns after a user gave up are among the
unknown ones.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from harness.analysis.accounting import sessions_with
from harness.analysis.context import AnalysisContext
from harness.analysis.grid import COMPLETION, Rows
from harness.analysis.label_corrections import corrected_mean, outcome_by_labels
from harness.analysis.mishaps import Mishap
from harness.analysis.own_means import (
    metric_of,
    parts_of_mean,
    passed_over,
    session_means,
    turns_given_up,
    unchecked_condition,
)
from harness.analysis.result import GateCheck, Outcome
from harness.analysis.scales import ExpenseMetric, Scale
from harness.analysis.slices import suite_and_slices
from harness.core.config.policy import GateSpec, Limit
from harness.core.frozen import Interval
from harness.core.instrument import Metric
from harness.core.wording import plural
from harness.stats.distributions import ALPHA, Flags, Floats, exceeds, normal_critical
from harness.stats.estimates import FEWEST_UNITS, mean_of
from harness.stats.rates import clustered_wilson


class _Mean(NamedTuple):
    mean: float
    bounds: Interval
    units: int
    plain_means: dict[str, float]
    """By what they weigh alike."""


@dataclass(frozen=True)
class _Check:
    """One limit for one arm, on the whole suite or on a slice."""

    context: AnalysisContext
    limit: Limit
    metric: Metric
    arm: str
    chosen: Flags
    """By session, whether it is in the slice."""
    where: str

    @property
    def bound(self) -> float:
        """The limit as the values have it, which for an expense is negated."""
        return -self.limit.value if isinstance(self.metric, ExpenseMetric) else self.limit.value

    @property
    def good_side(self) -> int:
        return (
            1 if (self.limit.side == "at_least") != isinstance(self.metric, ExpenseMetric) else -1
        )

    @property
    def ends(self) -> tuple[float, float]:
        """The worst value and the best, as this limit sees them."""
        low, high = min(self.metric.low, self.bound), self.metric.high
        return (low, high) if self.good_side > 0 else (high, low)

    def room(self, value: float) -> float:
        return self.good_side * (value - self.bound)

    def estimate(self, *, with_unknown: bool) -> _Mean | None:
        """None if there are too few units for a test."""
        means, turns = session_means(
            self.context, self.metric.name, self.arm, self.ends[0], with_unknown=with_unknown
        )
        index = np.flatnonzero((turns > 0) & self.chosen)
        rows, means, turns = Rows(self.context.grid, index, True), means[index], turns[index]
        if len(rows.units.keys) < (FEWEST_UNITS if self.where else 2):
            return None
        return self._mean_of(rows, means, turns)

    def _mean_of(self, rows: Rows, means: Floats, turns: Floats) -> _Mean:
        if self.metric.kind == "rate":
            held, trials = rows.unit_sums(means * turns), rows.unit_sums(turns)
            mean = float(held.sum() / trials.sum())
            bounds = clustered_wilson(held, trials.astype(np.int64))
        else:
            found = mean_of(rows.unit_means(means))
            mean, bounds = found.mean, found.interval() or self.ends
        widening = self.context.grid.widening([self.arm])
        low, high = (mean + (bound - mean) * widening for bound in bounds)
        plain = {"session": means.mean(), "turn": np.average(means, weights=turns)}
        return _Mean(mean, (low, high), len(rows.units.keys), plain)

    def finding(self, families: int) -> tuple[Outcome, str]:
        seen, filled = self.estimate(with_unknown=False), self.estimate(with_unknown=True)
        if seen is None or filled is None:
            return "cannot_tell", "has too few cases to be tested"
        (mean, bounds, *_), scale = seen, Scale.of(self.metric)
        failures = self._count("own_failures")
        size = f"is {scale.value(mean, bounds)}"
        if failures and self.metric != COMPLETION:  # which the arm's own mean does not count
            size += f" with {plural(failures, 'failed session')} at the worst"
        if self._is_shown_beyond(seen, families):
            return "fail", f"{size}, which is not {self.in_words}"
        if part := self._part_beyond(families):
            return "fail", f"is not {self.in_words} {part}, though overall it {size}"
        if unmeasured := self._unmeasured_expense:
            return "cannot_tell", f"may not be {self.in_words}: {unmeasured}"
        maybe = f"{size}, and may not be {self.in_words}"
        if not self._is_ruled_out(seen):
            return "cannot_tell", f"{maybe}: more cases would tell"
        if not self._is_ruled_out(filled):
            worst = scale.value(filled.mean, filled.bounds)
            unknown = f"empty or unknown turns could make it {worst}"
            return "cannot_tell", f"{maybe}: {unknown}{self._advice_on_unknown_turns}"
        if part := self._part_beyond(families, unknown_at=self.ends[0]):
            unknown = f"with its empty or unknown turns at the worst, it misses that {part}"
            return "cannot_tell", f"{maybe}: {unknown}{self._advice_on_unknown_turns}"
        for item, plain in filled.plain_means.items():
            if exceeds(0, self.room(plain)):
                return "cannot_tell", f"{maybe}: by {item} it is {scale.value(plain)}"
        if doubt := self._doubt_from_labels(mean):
            return doubt[0], f"{size} by the judge, but {doubt[1]}"
        # A good arm may refuse a pushy user, so only a baseline can show these to be too many.
        gave_up = self._count("gave_up")
        though = f", though the user gave up in {plural(gave_up, 'session')}" if gave_up else ""
        return "pass", f"{size}, which is {self.in_words}{though}"

    def _is_shown_beyond(self, found: _Mean, looks: int) -> bool:
        reach = (max(map(self.room, found.bounds)) - self.room(found.mean)) / normal_critical()
        return exceeds(0, self.room(found.mean) + reach * normal_critical(ALPHA / looks))

    def _part_beyond(self, families: int, unknown_at: float | None = None) -> str | None:
        """The first turn or constraint whose own mean is shown to be beyond the limit."""
        parts = list(parts_of_mean(self.context, self.metric, self.arm, self.chosen, unknown_at))
        for where, rows, values in parts:
            found = self._mean_of(rows, values, np.ones(len(rows)))
            if self._is_shown_beyond(found, families * len(parts)):
                return f"{where}, where it is {Scale.of(self.metric).value(found.mean)}"
        return None

    def _doubt_from_labels(self, by_judge: float) -> tuple[Outcome, str] | None:
        """As for a margin, labels count where their interval leaves out the judge's mean."""
        labels = self.context.labels.get(self.metric.name)
        if labels is None or self.where:
            return None
        people = corrected_mean(self.context.grid, self.arm, self.metric.name, labels)
        if people is None or (bounds := people.interval()) is None:
            return None
        most_room = max(map(self.room, bounds))
        outcome = outcome_by_labels(self.room(by_judge), self.room(people.mean), most_room, 0)
        words = f"people's labels make it {Scale.of(self.metric).value(people.mean, bounds)}"
        return (outcome, words) if outcome else None

    def _count(self, mishap: Mishap) -> int:
        grid = self.context.grid
        return int(sessions_with(grid, mishap)[grid.arms.index(self.arm), self.chosen].sum())

    @property
    def _unmeasured_expense(self) -> str | None:
        """Why too many sessions ended before they showed what the arm spends, if they did.

        Nothing that an arm has spent need be beyond the limit, so no value can stand for those.
        """
        if not isinstance(self.metric, ExpenseMetric):
            return None
        allowed = self.context.mishaps_allowed(self.chosen.sum())
        if (failures := self._count("own_failures")) > allowed:
            return f"it failed in {plural(failures, 'session')}"
        is_a_total = self.metric.name in self.context.grid_with(self.metric.name).by_session
        gave_up = self._count("gave_up")
        if is_a_total and gave_up > allowed and not self.context.is_compared(self.arm):
            return f"the user gave up in {plural(gave_up, 'session')}, and there is no baseline"
        return None

    @property
    def _advice_on_unknown_turns(self) -> str:
        advice = ""
        if unscored := int(passed_over(self.context, self.metric.name, self.arm).sum()):
            advice += (
                f". The check returned None for {plural(unscored, 'turn')}, which is unknown "
                "until there is a baseline (`harness pin`)"
            )
        if condition := unchecked_condition(self.context, self.metric.name, self.arm):
            advice += (
                ". With no baseline, the turns that miss its `when` are unknown until the gate "
                f"has a limit on {condition}"
            )
        if turns_given_up(self.context, self.metric.name, self.arm)[self.chosen].any():
            advice += (
                ". The turns after a user gave up are unknown until there is a baseline "
                "(`harness pin`), or a limit on completion counts those sessions as missed"
            )
        return advice

    def _is_ruled_out(self, found: _Mean) -> bool:
        (mean, bounds, units, _), (worst, best) = found, self.ends
        if self.bound == best:  # no interval lies beyond that, so it asks for no miss at all
            return not exceeds(0, self.room(mean))
        least = min(map(self.room, bounds))
        rare_failure = 3 * abs(worst - mean) / units
        if isinstance(self.metric, ExpenseMetric):  # an interval alone misses a long tail
            least -= rare_failure
        else:
            least = min(least, self.room(mean) - rare_failure)
        return not exceeds(0, least)

    @property
    def in_words(self) -> str:
        scale = Scale.of(self.metric)
        value = f"{self.limit.value * abs(scale.factor):g}{scale.suffix}"
        return f"{self.limit.side.replace('_', ' ')} {value}"


def check_limits(context: AnalysisContext, spec: GateSpec) -> Iterator[GateCheck]:
    checks = list(_checks(context.with_left_out, spec))
    for check in checks:
        outcome, words = check.finding(len(checks))
        name = check.metric.name
        yield GateCheck(
            name=f"{name} {check.in_words}{check.where}",
            kind="slice" if check.where else "guardrail",
            baseline=None,
            candidate=check.arm,
            metric=name,
            outcome=outcome,
            reason=f"{name} of {check.arm}{check.where} {words}.",
        )


def _checks(context: AnalysisContext, spec: GateSpec) -> Iterator[_Check]:
    parts = suite_and_slices(context)
    for limit in spec.limits:
        for arm in context.gated_arms:
            metric = metric_of(context, limit.metric, arm)
            for where, cases in parts.items():
                yield _Check(context, limit, metric, arm, cases[context.grid.session_case], where)
