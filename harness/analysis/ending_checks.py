"""The gate's checks of how sessions end: by the arm's own fault, or with a user who gives up."""

from collections.abc import Iterator, Sequence

from harness.analysis.context import AnalysisContext
from harness.analysis.endings import own_failures, p_of_bad_ending, users_who_gave_up
from harness.analysis.result import GateCheck, Outcome, SessionContrast, Share
from harness.analysis.slices import declared_slices
from harness.analysis.weighting import rises_by_case
from harness.stats.distributions import ALPHA
from harness.stats.multiple_testing import holm


def check_endings(
    context: AnalysisContext, sessions: Sequence[SessionContrast]
) -> Iterator[GateCheck]:
    yield from (_check_own_failures(context, each) for each in sessions)
    yield from _check_giving_up(context, [each for each in sessions if each.gave_up])


def _check_own_failures(context: AnalysisContext, sessions: SessionContrast) -> GateCheck:
    failures = sessions.own_failures
    old, new = failures.baseline_share, failures.candidate_share
    excess = new.count - old.count
    outcome: Outcome = "pass"
    doubt, cases = "", None
    if failures.verdict == "worse":
        outcome = "fail"
    elif excess >= 2 and excess / new.n > context.policy.max_excluded:
        paired = own_failures(context.grid, (sessions.baseline, sessions.candidate))
        units = paired.estimate.units_needed(excess / new.n, alpha=2 * ALPHA)
        cases = paired.cases_for(units)
        outcome = "cannot_tell"
        doubt = f" That is too many to pass, and may be chance: about {cases:,} cases would tell."
    elif new.count == new.n:
        outcome, doubt = "cannot_tell", " Nothing shows that it works at all."
    return GateCheck(
        name="no more failures of its own",
        kind="own_failures",
        baseline=sessions.baseline,
        candidate=sessions.candidate,
        outcome=outcome,
        reason=f"{sessions.candidate} fails by its own fault in {new} sessions, "
        f"against {old} for {sessions.baseline}.{doubt}",
        cases_needed=cases,
    )


def _check_giving_up(
    context: AnalysisContext, sessions: Sequence[SessionContrast]
) -> Iterator[GateCheck]:
    """A check for the suite and for each declared slice, since these turns are in no guardrail."""
    slices = declared_slices(context) if sessions else {}
    parts = []
    for each in sessions:
        whole = users_who_gave_up(context.grid, (each.baseline, each.candidate))
        parts.append(("", whole))
        parts += [(f" on {name}", whole.only_cases(chosen)) for name, chosen in slices.items()]
    parts = [(where, paired) for where, paired in parts if paired]
    adjusted = holm([p_of_bad_ending(p) if p.estimate.mean > 0 else 1 for _, p in parts])
    for (where, paired), p_value in zip(parts, adjusted, strict=True):
        baseline, candidate = paired.arms
        old, new = (
            Share.of(int(v.sum()), len(paired)) for v in (paired.baseline, paired.candidate)
        )
        outcome: Outcome = "fail" if p_value < ALPHA else "pass"
        doubt = ""
        if outcome == "pass" and rises_by_case(paired, len(parts)):
            outcome = "cannot_tell"
            doubt = " The difference lies in too few groups to be shown, and is too large to pass."
        yield GateCheck(
            name=f"users give up no more often{where}",
            kind="gave_up",
            baseline=baseline,
            candidate=candidate,
            outcome=outcome,
            reason=f"The user gives up in {new} sessions of {candidate}{where}, "
            f"against {old} for {baseline}.{doubt}",
        )
