"""The gate. It fails if any check fails, passes if all of them pass, and else cannot tell."""

import math
from collections.abc import Iterable, Iterator, Sequence
from typing import Literal

from harness.analysis.context import AnalysisContext
from harness.analysis.ending_checks import check_endings
from harness.analysis.guardrails import check_guardrails
from harness.analysis.label_corrections import contradiction
from harness.analysis.left_out import check_left_out
from harness.analysis.limits import check_limits
from harness.analysis.result import (
    GAINS,
    LOSSES,
    Calibration,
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
from harness.core.instrument import CHECKLIST
from harness.core.wording import count_of, plural

_EXIT_CODES = {
    "pass": ExitCode.DONE,
    "fail": ExitCode.GATE_FAILED,
    "cannot_tell": ExitCode.CANNOT_TELL,
    "invalid": ExitCode.NO_MEASUREMENT,
}
_WHY_UNMEASURED = {
    "latency": "a call that was replayed, reused or stored by an older release has none",
    "cost": "it takes a `price` and reported tokens, or an agent that reports its cost",
    "tokens": "its server or agent reported no usage for some or all of their calls",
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
        checks += check_guardrails(context, spec, contrasts)
        checks += check_limits(context, spec)
        checks += check_endings(context, sessions)
        checks += check_left_out(context, spec)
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
    if any(run.manifest.origin.kind == "partial" for run in context.compared.runs):
        yield "A run made with --case or --arm decides no gate: run the whole config."
    yield from _unmeasured_expenses(context.with_left_out, spec)
    yield from _unusable_limits(context.with_left_out, spec)
    yield from _unusable_margins(context, spec)
    measured = {(each.baseline, each.candidate, each.metric) for each in contrasts}
    for old, new in context.compared.pairs:
        if spec.needs_a_baseline and not context.grid.length[context.grid.arms.index(old)].any():
            yield f"{old} failed before its first reply in every session, so it is no baseline."
        for name in dict.fromkeys(filter(None, (spec.primary, *spec.margins))):
            expense = context.expenses.get(name)
            if not (expense.pair((old, new)) if expense else (old, new, name) in measured):
                yield f"The gate names {name}, on which {new} has no pair with {old}."
    for name in spec.slices:
        if not named_slices(context.grid.slices, name):
            yield f"The gate names the slice {name}, which holds no case."
    scorers = {metric.scorer for metric in context.grid.metrics if metric.name in spec.metrics}
    if "classifier" in scorers and instrument.is_uninformative:
        yield "The gate names engagement, and the classifier's card shows it to be uninformative."
    # A rule may be a question for the judge, so only engagement is sure not to rest on it.
    if spec.min_kappa is not None and "judge" in instrument.parts and scorers - {"classifier"}:
        yield from _too_little_agreement(context, spec, spec.min_kappa, instrument)


def _unmeasured_expenses(context: AnalysisContext, spec: GateSpec) -> Iterator[str]:
    """A guardrail must not pass for having seen nothing."""
    for name, expense in context.expenses.items():
        for arm in context.grid.arms if name in spec.margins else context.gated_arms:
            lacking, turns = expense.unmeasured(arm)
            if lacking > context.policy.max_excluded * turns:
                lack = f"{count_of(lacking, turns)} turns of {arm} lack"
                yield f"The gate names {name}, which {lack}: {_WHY_UNMEASURED[name]}."
    imported = any(run.manifest.origin.kind == "import" for run in context.compared.runs)
    if imported and "corrections" in context.expenses:
        yield "The gate names corrections, which imported logs do not mark."


def _unusable_limits(context: AnalysisContext, spec: GateSpec) -> Iterator[str]:
    grid = context.grid
    metrics = {metric.name: metric for metric in grid.metrics}
    for name, side, value in (each for each in spec.limits if each.metric not in context.expenses):
        metric = metrics.get(name)
        for arm in context.gated_arms:
            if not (metric and grid.rows(arm, name)[0]):
                yield f"The gate names {name}, on which {arm} has no score."
        if metric and not metric.low <= value <= metric.high:
            scale = f"{metric.low:g} to {metric.high:g}"
            yield f"The gate has `{side}: {value:g}` for {name}, whose scale is {scale}."


def _unusable_margins(context: AnalysisContext, spec: GateSpec) -> Iterator[str]:
    """Reports give a rate in points, so a margin of 5 is easily written for one of 0.05."""
    for metric in context.grid.metrics:
        if (margin := spec.margins.get(metric.name, 0)) >= metric.high - metric.low:
            yield (
                f"The gate has `margin: {margin:g}` for {metric.name}, whose scale is "
                f"{metric.low:g} to {metric.high:g}, so no loss could fail it."
            )


def _too_little_agreement(
    context: AnalysisContext, spec: GateSpec, least: float, instrument: InstrumentReport
) -> Iterator[str]:
    """A sentence for each criterion in the gate whose kappa is not shown to be `least` or more."""
    judged = [metric.name for metric in context.grid.metrics if metric.is_criterion]
    known = {name: each for name, each in instrument.agreement.items() if each.kappa is not None}
    # A gate that names no criterion rests on the judge's answers to rules: every kappa counts.
    criteria = [name for name in spec.metrics if name in judged] or list(known)
    needs = f"The gate needs a judge with a kappa of {least:g}"
    if CHECKLIST in context.grid.metrics and CHECKLIST.name in spec.metrics:
        yield f"{needs}, and people cannot label a checklist."
    elif not criteria:
        yield f"{needs}, and none is on record."
    for name in criteria:
        found = known.get(name)
        if found is None or found.kappa is None:
            yield f"{needs} on {name}, and none is on record."
        elif found.kappa < least:
            yield f"{needs} on {name}, and it is {found.kappa:.2f}."
        elif (lowest := _lowest_kappa(found)) < least:
            yield (
                f"{needs} on {name}. It is {found.kappa:.2f} on {plural(found.n, 'turn')}, "
                f"which leaves room for {lowest:.2f}: label more turns."
            )


def _lowest_kappa(found: Calibration) -> float:
    """The lower end of the interval, which is never nearer than three more misses would take it."""
    if found.kappa is None or found.ci95 is None:
        return -1
    return max(min(found.ci95[0], found.kappa - 3 / found.n), -1)


def _check_primary(context: AnalysisContext, contrast: Contrast) -> GateCheck:
    scale = Scale.of(context.grid.metric(contrast.metric))
    size = scale.delta_in_words(contrast.delta, contrast.ci95)
    against = f"than {contrast.baseline} on {contrast.metric}"
    outcome: Outcome = "pass" if contrast.verdict in GAINS else "fail"
    finding, cases = f"{contrast.verdict} {against} ({size})", None
    if contrast.verdict not in GAINS + LOSSES:
        outcome, finding = "cannot_tell", f"not shown to be better {against} ({size})"
        finding += f": {contrast.reason}"
        if needed := _cases_to_show(contrast):
            cases, effect = needed
            finding += f". About {cases:,} cases would show a gain of {scale.size(effect)}"
    elif outcome == "pass" and (doubt := contradiction(contrast, contrast.min_effect, scale)):
        outcome, finding = doubt[0], f"{finding} by the judge, but {doubt[1]}"
    return GateCheck(
        name=f"{contrast.metric} improves",
        kind="primary",
        baseline=contrast.baseline,
        candidate=contrast.candidate,
        metric=contrast.metric,
        outcome=outcome,
        reason=f"{contrast.candidate} is {finding}.",
        cases_needed=cases,
    )


def _cases_to_show(contrast: Contrast) -> tuple[int, float] | None:
    """The cases that would show a gain, and that gain. None where more cases would not help.

    The gain is the effect that matters or, if the suite can already see that, the one it found.
    """
    resolution = contrast.resolution
    if resolution is None or (contrast.ci95 and contrast.ci95[0] > 0 and contrast.worst_case):
        return None
    if resolution.cases_needed > contrast.cases:
        return resolution.cases_needed, resolution.target
    if max(contrast.min_effect, 1e-9) < contrast.delta < resolution.detectable:
        times_as_many = (resolution.detectable / contrast.delta) ** 2
        return math.ceil(contrast.cases * times_as_many), contrast.delta
    return None
