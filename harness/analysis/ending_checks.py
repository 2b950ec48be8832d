"""The gate's checks that need no metric: failures, users who give up, and unusable replies."""

from collections.abc import Iterator, Sequence

from harness.analysis.accounting import sessions_with
from harness.analysis.context import AnalysisContext
from harness.analysis.endings import p_of_bad_ending, pair_mishaps
from harness.analysis.mishaps import MISHAPS, Mishap
from harness.analysis.pairs import Paired
from harness.analysis.result import GateCheck, Outcome, SessionContrast
from harness.analysis.slices import suite_and_slices
from harness.analysis.weighting import rises_by_case
from harness.core.wording import count_of
from harness.stats.distributions import ALPHA, is_significant
from harness.stats.multiple_testing import holm


def check_endings(
    context: AnalysisContext, sessions: Sequence[SessionContrast]
) -> Iterator[GateCheck]:
    yield from (_check_own_failures(context, each) for each in sessions)
    yield from _check_mishap(context, "gave_up", [each for each in sessions if each.gave_up])
    for mishap in MISHAPS:
        if mishap not in ("own_failures", "gave_up") and sessions_with(context.grid, mishap).any():
            yield from _check_mishap(context, mishap, sessions)
    for arm in context.gated_arms:
        if not context.is_compared(arm):
            yield from _check_alone(context, arm)


def _check_alone(context: AnalysisContext, arm: str) -> Iterator[GateCheck]:
    """With no baseline to say how many are usual, only as many pass as a run may exclude.

    Users who give up are left to the limits, since a good arm may refuse a pushy user. A log
    may have been cut anywhere.
    """
    grid, place = context.grid, context.grid.arms.index(arm)
    played = int(grid.played[place].sum())
    for mishap in (each for each in MISHAPS if each not in ("gave_up", "unanswered")):
        count = int(sessions_with(grid, mishap)[place].sum())
        if count > context.mishaps_allowed(played):
            it_happens = MISHAPS[mishap].of_an_arm.format(arm=arm)
            yield GateCheck(
                name=f"few {mishap.replace('_', ' ')}",
                kind=mishap,
                baseline=None,
                candidate=arm,
                outcome="cannot_tell",
                reason=f"{it_happens} in {count_of(count, played)} sessions, which is too many to "
                "pass with no baseline. If that is usual, pin a run (`harness pin`).",
            )


def _check_own_failures(context: AnalysisContext, sessions: SessionContrast) -> GateCheck:
    failures = sessions.own_failures
    old, new = failures.baseline_share, failures.candidate_share
    excess = new.count - old.count
    outcome: Outcome = "pass"
    doubt, cases = "", None
    if failures.verdict == "worse":
        outcome = "fail"
    elif excess >= 2 and excess / new.n > context.policy.max_excluded:
        paired = pair_mishaps(context.grid, (sessions.baseline, sessions.candidate), "own_failures")
        by_unit = paired.estimate.mean  # which is the smaller where one large group fails
        units = paired.estimate.units_needed(
            by_unit if by_unit > 0 else excess / new.n, alpha=2 * ALPHA
        )
        cases = paired.cases_for(units)
        outcome = "cannot_tell"
        doubt = f" That is too many to pass, and may be chance: about {cases:,} cases would tell."
    elif new.count == new.n:
        outcome, doubt = "cannot_tell", " Nothing shows that it works at all."
    return GateCheck(
        name=MISHAPS["own_failures"].check,
        kind="own_failures",
        baseline=sessions.baseline,
        candidate=sessions.candidate,
        outcome=outcome,
        reason=f"{sessions.candidate} fails by its own fault in {new} sessions, "
        f"against {old} for {sessions.baseline}.{doubt}",
        cases_needed=cases,
    )


def _check_mishap(
    context: AnalysisContext, mishap: Mishap, sessions: Sequence[SessionContrast]
) -> Iterator[GateCheck]:
    """Check the suite and each declared slice, since a guardrail may not see these sessions."""
    name, it_happens, *_ = MISHAPS[mishap]
    # A good arm may refuse every pushy user, or answer through a tool, and logs may all be cut.
    may_be_usual = mishap in ("gave_up", "silent_calls", "unanswered")
    parts = []
    for each in sessions:
        whole = pair_mishaps(context.grid, (each.baseline, each.candidate), mishap)
        parts += [(where, whole.only_cases(c)) for where, c in suite_and_slices(context).items()]
    parts = [(where, paired) for where, paired in parts if paired]
    adjusted = holm([p_of_bad_ending(p) if p.estimate.mean > 0 else 1 for _, p in parts])
    for (where, paired), p_value in zip(parts, adjusted, strict=True):
        baseline, candidate = paired.arms
        old, new = paired.shares_of(1)
        outcome: Outcome = "fail" if is_significant(p_value) else "pass"
        doubt = ""
        if _is_counted_by_turns(paired, mishap):
            doubt = " Where both had such turns, only the arm with more is counted."
        if outcome == "pass" and rises_by_case(paired, len(parts)):
            outcome = "cannot_tell"
            doubt += " The difference lies in too few groups to be shown, and is too large to pass."
        elif outcome == "pass" and not may_be_usual and new.count == new.n:
            outcome, doubt = "cannot_tell", " Nothing shows that it works at all."
        yield GateCheck(
            name=name + where,
            kind=mishap,
            baseline=baseline,
            candidate=candidate,
            outcome=outcome,
            reason=f"{it_happens} in {new} sessions of {candidate}{where}, "
            f"against {old} for {baseline}.{doubt}",
        )


def _is_counted_by_turns(paired: Paired, mishap: Mishap) -> bool:
    """Whether the pair leaves out a session in which it happened."""
    plain = paired.select(sessions_with(paired.rows.grid, mishap))
    return bool(plain.sum() > paired.baseline.sum() + paired.candidate.sum())
