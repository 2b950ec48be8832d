"""Whether a candidate stays within a margin of its baseline: overall, by turn and by slice.

A guardrail fails if a loss beyond the margin is shown, overall or at one turn, after correction
for all the guardrails. It passes if that loss is ruled out: by the interval, for a failure too rare
for the sample to hold, whatever the turns that are unknown held, however the turns and cases are
weighted, and without the turns that the baseline failed. One on adherence also answers for each
constraint by itself.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from harness.analysis.constraints import FEWEST_BREAKS, constraint_pairs
from harness.analysis.context import AnalysisContext
from harness.analysis.judge_drift import REMEDY
from harness.analysis.label_corrections import contradiction
from harness.analysis.pairs import Paired
from harness.analysis.result import Contrast, GateCheck, Outcome
from harness.analysis.scales import Scale
from harness.analysis.scans import delta_at_a_turn, scan_turns
from harness.analysis.slices import declared_slices
from harness.analysis.weighting import doubt_at_a_turn, doubt_overall
from harness.core.config.policy import GateSpec
from harness.core.wording import plural
from harness.stats.distributions import Flags, is_significant
from harness.stats.estimates import FEWEST_UNITS
from harness.stats.multiple_testing import holm


class _Finding(NamedTuple):
    outcome: Outcome
    words: str
    cases_needed: int | None = None


@dataclass(frozen=True)
class _Guardrail:
    """One guardrail for one candidate, on the whole suite or on a slice."""

    context: AnalysisContext
    margin: float
    every_turn: Paired
    slice: str | None
    cases: Flags | None = None
    """Those of the slice."""

    @cached_property
    def paired(self) -> Paired:
        return self.context.turns_to_compare(self.every_turn)

    @cached_property
    def turns(self) -> dict[int, Paired]:
        return self.every_turn.by_turn()

    @cached_property
    def filled(self) -> Paired:
        """Every turn, with the candidate's excess of unknown ones at the minimum.

        Its turns also count where the baseline's are unknown, against the baseline's usual score.
        """
        return self.every_turn.with_unknown_at(self.every_turn.means[0], self.paired.metric.low)

    @property
    def fewest_units(self) -> int:
        return FEWEST_UNITS if self.slice else 2

    @property
    def testable(self) -> bool:
        return len(self.paired.rows.units.keys) >= self.fewest_units

    @property
    def p_below(self) -> float:
        below = self.testable and self.paired.estimate.mean < -self.margin
        return self.paired.p_value(-self.margin) if below else 1

    def first_turn_below(self, families: int) -> int | None:
        """The first turn at which a loss beyond the margin is shown, allowing for other scans."""
        for turn, p in scan_turns(self.turns, families, -self.margin).items():
            if is_significant(p) and self.turns[turn].estimate.mean < -self.margin:
                return turn
        return None


def check_guardrails(
    context: AnalysisContext, spec: GateSpec, contrasts: Sequence[Contrast]
) -> Iterator[GateCheck]:
    guardrails = list(_guardrails(context, spec))
    adjusted = holm([guardrail.p_below for guardrail in guardrails])
    overall = {(each.baseline, each.candidate, each.metric): each for each in contrasts}
    for guardrail, p_below in zip(guardrails, adjusted, strict=True):
        metric = guardrail.paired.metric
        scale = Scale.of(metric)
        baseline, candidate = guardrail.paired.arms
        where = f" on {guardrail.slice}" if guardrail.slice else ""
        found = _finding(guardrail, p_below, len(guardrails))
        if found.outcome != "fail":
            found = _with_each_constraint(guardrail, found, len(guardrails))
        if found.outcome == "pass" and not guardrail.slice and metric.name not in context.expenses:
            contrast = overall[baseline, candidate, metric.name]
            if doubt := contradiction(contrast, -guardrail.margin, scale):
                found = _Finding(doubt[0], f"{found.words} by the judge, but {doubt[1]}")
        yield GateCheck(
            name=f"{metric.name} within {scale.margin(guardrail.margin)}{where}",
            kind="slice" if guardrail.slice else "guardrail",
            baseline=baseline,
            candidate=candidate,
            metric=metric.name,
            outcome=found.outcome,
            reason=f"{metric.name} of {candidate}{where} {found.words}.",
            cases_needed=found.cases_needed,
        )


def _guardrails(context: AnalysisContext, spec: GateSpec) -> Iterator[_Guardrail]:
    slices = declared_slices(context)
    for arms in context.compared.pairs:
        for metric, margin in spec.margins.items():
            whole = context.pair(arms, metric)
            yield _Guardrail(context, margin, whole, None)
            for name, chosen in slices.items():
                yield _Guardrail(context, margin, whole.only_cases(chosen), name, chosen)


def _finding(guardrail: _Guardrail, p_below: float, families: int) -> _Finding:
    paired, margin = guardrail.paired, guardrail.margin
    scale = Scale.of(paired.metric)
    if not guardrail.testable:
        too_few = f"has too few cases to be tested ({len(paired.rows.cases.keys)})"
        return _needing_cases(guardrail, paired, too_few)
    size = scale.delta_in_words(paired.estimate.mean, paired.estimate.interval())
    beyond = scale.beyond(margin, paired.arms[0])
    turn = guardrail.first_turn_below(families)
    # Where the loss is everywhere, naming the first turn would suggest otherwise.
    if turn is not None and not (turn == 0 and is_significant(p_below)):
        where = f"at turn {turn}" if turn else "in the first reply"
        drop = scale.size(delta_at_a_turn(guardrail.turns[turn]), signed=True)
        return _Finding("fail", f"is {beyond} {where} ({drop} there; overall {size})")
    if is_significant(p_below):
        return _Finding("fail", f"is {beyond} ({size})")

    maybe = f"may be {beyond} ({size})"
    if doubt := _overall_doubt(guardrail, maybe):
        return doubt
    if hidden := _drop_in_lost_turns(guardrail) or _drop_by_weighting(guardrail, families):
        return _Finding("cannot_tell", f"{maybe}: {hidden}")
    # A turn that the baseline failed is at the minimum, which the worst reply matches.
    failed = _forfeits(guardrail.every_turn)
    if failed[0].any():
        rest = replace(guardrail, every_turn=guardrail.every_turn.take(~failed[0] & ~failed[1]))
        if (found := _finding(rest, rest.p_below * families, families)).outcome != "pass":
            why = f"{paired.arms[0]} itself failed, and where neither arm did, it {found.words}"
            return _Finding("cannot_tell", f"{maybe}: {why}", found.cases_needed)
    return _Finding("pass", f"is not {beyond} ({size})")


def _drop_by_weighting(guardrail: _Guardrail, families: int) -> str | None:
    bound, filled = -guardrail.margin, guardrail.context.turns_to_compare(guardrail.filled)
    return (
        doubt_overall(guardrail.paired, bound)
        or (doubt_overall(filled, bound) if guardrail.filled is not guardrail.every_turn else None)
        or doubt_at_a_turn(guardrail.every_turn, bound, families)
    )


def _with_each_constraint(guardrail: _Guardrail, found: _Finding, families: int) -> _Finding:
    """The finding, unless a constraint that the others hide from adherence gives a graver one."""
    whole = guardrail.every_turn
    pairs = dict(constraint_pairs(guardrail.context.grid, whole.arms, whole.metric.name))
    for name, paired in pairs.items():
        part = paired if guardrail.cases is None else paired.only_cases(guardrail.cases)
        one = replace(guardrail, every_turn=part)
        alone = _of_one_constraint(one, name, len(whole), families * len(pairs))
        if alone and alone.outcome == "fail":
            return alone
        if alone and found.outcome == "pass":
            found = alone
    return found


def _of_one_constraint(
    guardrail: _Guardrail, name: str, all_turns: int, families: int
) -> _Finding | None:
    """Only a loss that is shown or glaring counts, so that many constraints need no more cases."""
    if not guardrail.testable:
        return None
    paired, bound = guardrail.paired, -guardrail.margin
    old, new = paired.shares_of(0)
    counts = f'it breaks "{name}" in {new} turns, against {old.count:,} for {paired.arms[0]}'
    beyond = Scale.of(paired.metric).beyond(guardrail.margin, paired.arms[0])
    if is_significant(guardrail.p_below * families):
        return _Finding("fail", f"is {beyond} on one constraint: {counts}")
    if (turn := guardrail.first_turn_below(families)) is not None:
        return _Finding("fail", f"is {beyond} on one constraint at turn {turn}: {counts}")
    maybe = f"may be {beyond} on one constraint: {counts}"
    # A constraint of a few cases can never show a loss, even if it is broken in all of them.
    is_new = not old.count and np.count_nonzero(paired.unit_deltas) >= FEWEST_BREAKS
    is_glaring = is_new and paired.estimate.mean <= -0.5
    if paired.estimate.mean < bound and (
        is_glaring or is_significant(paired.p_as_seen() * families)
    ):
        return _needing_cases(guardrail, paired, maybe)
    # This doubt has no test, and few turns pass the margin by chance, so it is spread over all.
    overall = doubt_overall(paired, bound * all_turns / len(guardrail.every_turn))
    if doubt := overall or doubt_at_a_turn(guardrail.every_turn, bound, families):
        return _Finding("cannot_tell", f"{maybe}, and {doubt}")
    return None


def _overall_doubt(guardrail: _Guardrail, maybe: str) -> _Finding | None:
    """Why the loss is not ruled out over all turns, if it is not."""
    seen, bound = guardrail.paired, -guardrail.margin
    added = len(guardrail.filled) - len(guardrail.every_turn)
    worst = guardrail.context.turns_to_compare(guardrail.filled) if added else seen
    noun = "session" if seen.rows.per_session else "turn"
    excess = plural(added, f"{_lacking(guardrail)} {noun}")
    size = Scale.of(seen.metric).delta_in_words(worst.estimate.mean, worst.estimate.interval())
    because_unknown = f"{maybe}: one arm's excess of {excess} could make it {size}"
    if guardrail.every_turn.unread:
        unread = plural(len(guardrail.every_turn.unread), noun)
        because_unknown = f"{maybe}: {unread} could be scored in neither arm, so it may be {size}"
    if worst.estimate.mean <= bound < seen.estimate.mean:  # which no number of cases would mend
        return _Finding("cannot_tell", because_unknown)
    if not _interval_is_above(seen, bound):
        return _needing_cases(guardrail, seen, maybe)
    if _after_a_rare_failure(seen) <= bound:
        units = seen.estimate.n
        rare = f"a failure as common as 3 in {units}" if units > 3 else "even a common failure"
        return _needing_cases(guardrail, seen, f"{maybe}, since {rare} could have been missed")
    if not _interval_is_above(worst, bound) or _after_a_rare_failure(worst) <= bound:
        return _needing_cases(guardrail, worst, because_unknown)
    return None


def _lacking(guardrail: _Guardrail) -> str:
    rows = guardrail.every_turn.unknown
    return "unscored or unknown" if rows and rows.unscored.any() else "unknown"


def _interval_is_above(paired: Paired, bound: float) -> bool:
    return paired.estimate.mean > bound and is_significant(paired.p_as_seen(bound))


def _loss_from_rare_failures(paired: Paired) -> float:
    """What three units at the scale's minimum would lose. A rate's interval allows for that."""
    return 3 * (paired.means[0] - paired.lowest_mean) if paired.metric.kind == "graded" else 0


def _after_a_rare_failure(paired: Paired) -> float:
    """The delta if 3 units in n fail wholly: one sample in twenty would hold none of those."""
    return paired.estimate.mean - _loss_from_rare_failures(paired) / paired.estimate.n


def _drop_in_lost_turns(guardrail: _Guardrail) -> str | None:
    """A drop at one turn that unknown or failed turns could be hiding.

    A turn at the minimum adds spread as well as loss, which could blur a drop that was there. So
    where turns were lost, a drop counts without the correction for many looks.
    """
    bound, scale = -guardrail.margin, Scale.of(guardrail.paired.metric)
    for turn, each in guardrail.filled.by_turn().items():
        as_seen = guardrail.turns.get(turn)
        added = as_seen is None or len(each) > len(as_seen)
        if added or _forfeits(each)[1].any():
            for version in filter(None, (each, as_seen)):
                drop = version.estimate.mean
                testable = version.estimate.n >= FEWEST_UNITS
                if testable and drop < bound and is_significant(version.p_as_seen(bound)):
                    lost = _lacking(guardrail) if added else "lost to its own failures"
                    size = scale.size(drop, signed=True)
                    return f"with the turns that are {lost}, it could be {size} at turn {turn}"
    return None


def _forfeits(paired: Paired) -> Flags:
    """By arm and row, whether the arm is at the minimum there because it had failed."""
    rows, grid = paired.rows, paired.rows.grid
    sessions = np.repeat(rows.sessions.keys, rows.sessions.sizes)
    at = np.ix_(np.array(grid.indices(paired.arms)), sessions)
    flags: Flags = grid.failed[at] & (rows.per_session or grid.length[at] <= rows.turns)
    return flags


def _needing_cases(guardrail: _Guardrail, paired: Paired, words: str) -> _Finding:
    """The finding that the guardrail cannot tell, with the cases that it would take."""
    if not paired:
        return _Finding("cannot_tell", words)
    room = paired.estimate.mean + guardrail.margin
    if abs(room) < 1e-9:
        return _Finding("cannot_tell", f"{words}. Its delta is the margin itself")
    if (by_spread := paired.units_needed(abs(room))) is None:
        return _Finding("cannot_tell", f"{words}. The judge's drift could explain it: {REMEDY}")
    units = max(guardrail.fewest_units, _loss_from_rare_failures(paired) // room + 1)
    if paired.estimate.se is not None:
        units = max(units, by_spread)
    cases = paired.cases_for(units)
    return _Finding(
        "cannot_tell", f"{words}. At this delta, about {cases:,} cases would tell", cases
    )
