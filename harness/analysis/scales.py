"""A metric's values as people read them, the same in a verdict and in the table below it."""

from dataclasses import dataclass
from math import isclose

from harness.analysis.result import Delta, Mean, Report, Share
from harness.core.frozen import Interval
from harness.core.instrument import Metric
from harness.core.wording import MISSING, interval, number, share


class ExpenseMetric(Metric):
    """Lower is better, so its values are negated. Its scale shows them as they were."""


@dataclass(frozen=True)
class Scale:
    """How one metric's values read: a rate in percent, and its differences in points."""

    factor: int
    digits: int
    suffix: str = ""
    delta_suffix: str = ""

    @classmethod
    def of(cls, metric: Metric) -> "Scale":
        if metric.kind == "rate":
            return RATE
        if isinstance(metric, ExpenseMetric):
            return EXPENSE_SCALES[metric.name]
        return cls(1, 3 if metric.kind == "engagement" else 2)

    def bounds(self, bounds: Interval | None) -> Interval | None:
        if bounds is None:
            return None
        low, high = sorted(bound * self.factor for bound in bounds)
        return low, high

    def value(self, value: float, bounds: Interval | None = None) -> str:
        point = number(value * self.factor, self.digits) + self.suffix
        return f"{point} {interval(self.bounds(bounds), self.digits)}" if bounds else point

    def change(self, old: float, new: float) -> str:
        return f"{self.value(old)} → {self.value(new)}"

    def mean(self, mean: Mean | None) -> str:
        if mean is None:
            return MISSING
        if mean.passed:
            return rate(mean.passed)
        if mean.ci95 and isclose(sum(mean.ci95) / 2, mean.mean):
            return f"{self.value(mean.mean)} ±{self.size(mean.ci95[1] - mean.mean)}"
        return self.value(mean.mean, mean.ci95)

    def size(self, value: float | None, *, signed: bool = False) -> str:
        if value is None:
            return MISSING
        return number(value * self.factor, self.digits, signed=signed) + self.delta_suffix

    def delta(self, delta: Delta) -> str:
        point = self.size(delta.delta, signed=True)
        bounds = self.bounds(delta.ci95)
        return f"{point} {interval(bounds, self.digits, signed=True)}" if bounds else point

    def delta_in_words(self, delta: float, bounds: Interval | None) -> str:
        """`-22.5 pts, 95% interval -37.5 to -11.8`"""
        point = self.size(delta, signed=True)
        if not (shown := self.bounds(bounds)):
            return point
        low, high = (number(bound, self.digits, signed=True) for bound in shown)
        return f"{point}, 95% interval {low} to {high}"

    def margin(self, value: float) -> str:
        """A size that a person chose, with no more digits than they gave."""
        return f"{value * abs(self.factor):g}{self.delta_suffix}"

    def beyond(self, margin: float, baseline: str) -> str:
        """`more than 5 pts below old`"""
        return (
            f"more than {self.margin(margin)} {'below' if self.factor > 0 else 'above'} {baseline}"
        )


RATE = Scale(100, 1, "%", " pts")
EXPENSE_SCALES = {
    "latency": Scale(-1, 2, " s", " s"),
    "cost": Scale(-1, 5),
    "tokens": Scale(-1, 0),
    "reply_chars": Scale(-1, 0),
    "corrections": Scale(-1, 2),
}


def scales(report: Report) -> dict[str, Scale]:
    return {metric.name: Scale.of(metric) for metric in report.metrics}


def rate(part: Share) -> str:
    return share(part.count, part.n) if part.count else str(part)
