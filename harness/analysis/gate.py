"""The nightly decision. It fails if any check fails, passes if all hold, and else cannot tell."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Literal

from harness.analysis.context import AnalysisContext
from harness.analysis.guardrails import check_guardrails
from harness.analysis.result import (
    GAINS,
    LOSSES,
    Contrast,
    Gate,
    GateCheck,
    InstrumentReport,
    Outcome,
    SessionContrast,
)
from harness.analysis.scales import Scale
from harness.analysis.slices import named_slices
from harness.core.config.policy import GateSpec
from harness.core.errors import ExitCode
from harness.core.hashing import content_hash

_EXIT_CODES = {
    "pass": ExitCode.DONE,
    "fail": ExitCode.GATE_FAILED,
    "cannot_tell": ExitCode.CANNOT_TELL,
    "invalid": ExitCode.NO_MEASUREMENT,
}


def decide(
    context: AnalysisContext,
    spec: GateSpec,
    contrasts: Sequence[Contrast],
    sessions: Sequence[SessionContrast],
    obstacles: Sequence[str],
) -> Gate:
    """Any obstacle makes the gate invalid."""
    checks: list[GateCheck] = []
    outcome: Outcome | Literal["invalid"] = "invalid"
    if not obstacles:
        checks += [
            _primary(context, c)
            for c in contrasts
            if c.against_baseline and c.metric == spec.primary
        ]
        checks += check_guardrails(context, spec)
        checks += map(_own_failures, sessions)
        outcome = outcome_of(checks)
    policy = [each.model_dump(exclude_defaults=True) for each in (spec, context.policy)]
    return Gate(
        outcome=outcome,
        reasons=[*obstacles, *(check.reason for check in checks if check.outcome == outcome)],
        checks=checks,
        policy_hash=content_hash(policy),
        exit_code=_EXIT_CODES[outcome],
    )


def outcome_of(checks: Iterable[GateCheck]) -> Outcome:
    outcomes = {check.outcome for check in checks}
    if "fail" in outcomes:
        return "fail"
    return "pass" if outcomes == {"pass"} else "cannot_tell"


def reasons_not_to_apply(
    context: AnalysisContext,
    spec: GateSpec,
    contrasts: Sequence[Contrast],
    instrument: InstrumentReport,
) -> Iterator[str]:
    """Why this gate cannot be applied to a measurement that is otherwise valid."""
    measured = {(each.baseline, each.candidate, each.metric) for each in contrasts}
    for baseline, candidate in context.compared.pairs:
        for metric in spec.metrics:
            if (baseline, candidate, metric) not in measured:
                yield f"The gate names {metric}, on which {candidate} has no pair with {baseline}."
    for name in spec.slices:
        if not named_slices(context.grid.slices, name):
            yield f"The gate names the slice {name}, which holds no case."
    scorers = {metric.scorer for metric in context.grid.metrics if metric.name in spec.metrics}
    if "classifier" in scorers and instrument.is_uninformative:
        yield "The gate names engagement, and the classifier's card shows it to be uninformative."
    # A rule may be a question for the judge, so only engagement is sure not to rest on it.
    if spec.min_kappa is not None and "judge" in instrument.parts and scorers - {"classifier"}:
        yield from _too_little_agreement(context, spec, spec.min_kappa, instrument)


def _too_little_agreement(
    context: AnalysisContext, spec: GateSpec, least: float, instrument: InstrumentReport
) -> Iterator[str]:
    """Each criterion in the gate needs a kappa of its own."""
    judged = [metric.name for metric in context.grid.metrics if metric.scorer == "judge"]
    known = {name: each.kappa for name, each in instrument.agreement.items()}
    kappas = {f" on {name}": known.get(name) for name in spec.metrics if name in judged}
    for where, kappa in (kappas or {"": instrument.human_calibration_kappa}).items():
        if kappa is None or kappa < least:
            found = "none is on record" if kappa is None else f"it is {kappa:.2f}"
            yield f"The gate needs a judge with a kappa of {least:g}{where}, and {found}."


def _primary(context: AnalysisContext, contrast: Contrast) -> GateCheck:
    size = Scale.of(context.grid.metric(contrast.metric)).delta_in_words(
        contrast.delta, contrast.ci95
    )
    subject, against = contrast.candidate, f"than {contrast.baseline} on {contrast.metric}"
    outcome: Outcome = "cannot_tell"
    reason = f"{subject} is not shown to be better {against} ({size}): {contrast.reason}."
    if contrast.verdict in GAINS + LOSSES:
        outcome = "pass" if contrast.verdict in GAINS else "fail"
        reason = f"{subject} is {contrast.verdict} {against} ({size})."
    return GateCheck(
        name=f"{contrast.metric} improves",
        kind="primary",
        baseline=contrast.baseline,
        candidate=contrast.candidate,
        metric=contrast.metric,
        outcome=outcome,
        reason=reason,
    )


def _own_failures(sessions: SessionContrast) -> GateCheck:
    failures = sessions.own_failures
    return GateCheck(
        name="no more failures of its own",
        kind="own_failures",
        baseline=sessions.baseline,
        candidate=sessions.candidate,
        outcome="fail" if failures.verdict == "worse" else "pass",
        reason=f"{sessions.candidate} fails by its own fault in {failures.candidate_share} "
        f"sessions, against {failures.baseline_share} for {sessions.baseline}.",
    )
