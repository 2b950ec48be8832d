"""Whether a candidate stays within a margin of its baseline: overall, by turn and by slice.

A guardrail fails if a loss beyond the margin is shown, overall or at one turn, after correction
for all the guardrails. It passes if the overall interval rules that loss out.
"""

from collections.abc import Iterator
from dataclasses import dataclass

from harness.analysis.context import FEWEST_UNITS, AnalysisContext
from harness.analysis.pairs import Paired, pair
from harness.analysis.result import GateCheck, Outcome
from harness.analysis.scales import Scale
from harness.analysis.scans import scan_turns
from harness.analysis.slices import declared_slices
from harness.core.config.policy import GateSpec
from harness.stats.distributions import ALPHA
from harness.stats.multiple_testing import holm


@dataclass(frozen=True)
class _Guardrail:
    """One guardrail for one candidate, on the whole suite or on a slice."""

    margin: float
    paired: Paired
    turns: dict[int, Paired]
    slice: str | None

    @property
    def testable(self) -> bool:
        return len(self.paired.rows.units.keys) >= (FEWEST_UNITS if self.slice else 2)

    @property
    def p_below(self) -> float:
        below = self.testable and self.paired.estimate.mean < -self.margin
        return self.paired.p_value(-self.margin) if below else 1


def check_guardrails(context: AnalysisContext, spec: GateSpec) -> Iterator[GateCheck]:
    guardrails = list(_guardrails(context, spec))
    adjusted = holm([guardrail.p_below for guardrail in guardrails])
    for guardrail, p_below in zip(guardrails, adjusted, strict=True):
        metric = guardrail.paired.metric
        baseline, candidate = guardrail.paired.arms
        where = f" on {guardrail.slice}" if guardrail.slice else ""
        outcome, finding = _finding(guardrail, p_below, len(guardrails))
        yield GateCheck(
            name=f"{metric.name} within {Scale.of(metric).margin(guardrail.margin)}{where}",
            kind="slice" if guardrail.slice else "guardrail",
            baseline=baseline,
            candidate=candidate,
            metric=metric.name,
            outcome=outcome,
            reason=f"{metric.name} of {candidate}{where} {finding}.",
        )


def _guardrails(context: AnalysisContext, spec: GateSpec) -> Iterator[_Guardrail]:
    slices = declared_slices(context)
    for arms in context.compared.pairs:
        for metric, margin in spec.margins.items():
            whole = pair(context.grid, *arms, metric)
            parts = [(name, whole.only_cases(chosen)) for name, chosen in slices.items()]
            for name, part in [(None, whole), *parts]:
                yield _Guardrail(margin, context.turns_to_compare(part), part.by_turn(), name)


def _finding(guardrail: _Guardrail, p_below: float, families: int) -> tuple[Outcome, str]:
    paired, margin = guardrail.paired, guardrail.margin
    scale = Scale.of(paired.metric)
    if not guardrail.testable:
        return "cannot_tell", f"has too few cases to be tested ({len(paired.rows.cases.keys)})"
    size = scale.delta_in_words(paired.estimate.mean, paired.estimate.interval())
    beyond = f"more than {scale.margin(margin)} below {paired.arms[0]}"
    for turn, p in scan_turns(guardrail.turns, families, -margin).items():
        if p < ALPHA and (drop := guardrail.turns[turn].estimate.mean) < -margin:
            there = f"{scale.size(drop, signed=True)} there; overall {size}"
            return "fail", f"is {beyond}, first shown at turn {turn} ({there})"
    if p_below < ALPHA:
        return "fail", f"is {beyond} ({size})"
    if paired.is_above(-margin):
        return "pass", f"is not {beyond} ({size})"
    return "cannot_tell", f"may be {beyond} ({size})"
