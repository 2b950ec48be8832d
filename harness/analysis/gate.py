"""The gate. It fails if any check fails, passes if all of them pass, and else cannot tell."""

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
    """Run the gate's checks. With any obstacle, none is run and the gate is invalid."""
    checks: list[GateCheck] = []
    outcome: Outcome | Literal["invalid"] = "invalid"
    if not obstacles:
        for contrast in contrasts:
            if contrast.against_baseline and contrast.metric == spec.primary:
                checks.append(_check_primary(context, contrast))
        checks += check_guardrails(context, spec)
        checks += map(_check_own_failures, sessions)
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


def gate_obstacles(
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
    """A sentence for each criterion in the gate whose kappa is unknown or under `least`."""
    judged = [metric.name for metric in context.grid.metrics if metric.scorer == "judge"]
    known = {name: each.kappa for name, each in instrument.agreement.items()}
    kappas = {f" on {name}": known.get(name) for name in spec.metrics if name in judged}
    if not kappas:
        kappas = {"": instrument.human_calibration_kappa}
    for where, kappa in kappas.items():
        if kappa is None or kappa < least:
            found = "none is on record" if kappa is None else f"it is {kappa:.2f}"
            yield f"The gate needs a judge with a kappa of {least:g}{where}, and {found}."


def _check_primary(context: AnalysisContext, contrast: Contrast) -> GateCheck:
    scale = Scale.of(context.grid.metric(contrast.metric))
    size = scale.delta_in_words(contrast.delta, contrast.ci95)
    against = f"than {contrast.baseline} on {contrast.metric}"
    outcome: Outcome = "cannot_tell"
    finding = f"not shown to be better {against} ({size}): {contrast.reason}"
    if contrast.verdict in GAINS + LOSSES:
        outcome = "pass" if contrast.verdict in GAINS else "fail"
        finding = f"{contrast.verdict} {against} ({size})"
    return GateCheck(
        name=f"{contrast.metric} improves",
        kind="primary",
        baseline=contrast.baseline,
        candidate=contrast.candidate,
        metric=contrast.metric,
        outcome=outcome,
        reason=f"{contrast.candidate} is {finding}.",
    )


def _check_own_failures(sessions: SessionContrast) -> GateCheck:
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
