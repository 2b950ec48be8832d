"""The verdict, in a sentence."""

from collections.abc import Iterator, Mapping, Sequence

from harness.analysis.result import LOSSES, Contrast, NoiseFloor, Report
from harness.analysis.scales import Scale, scales
from harness.analysis.unpaired import unpaired_finding
from harness.core.wording import listed, number, plural

_GATE = {"fail": "fails", "cannot_tell": "cannot tell", "invalid": "is invalid"}
_MUCH = 0.2


def headline(report: Report) -> str:
    """The verdict, and whether people's labels overturn it or much was never compared."""
    overturned = []
    for each in report.contrasts:
        if (fixed := each.corrected) and fixed.verdict not in ("cannot_tell", each.verdict):
            size = number(fixed.delta, signed=True)
            overturned.append(f"{each.candidate} is {fixed.verdict} on {each.metric} ({size})")
    but = f" Corrected by people's labels, {listed(overturned)}." if overturned else ""
    return _as_scored(report) + but + _cases_left_out(report) + _never_compared(report)


def _cases_left_out(report: Report) -> str:
    left = report.left_out
    if not left:
        return ""
    counts = {
        "new or changed case": len(left.only_in_candidate) + len(left.changed),
        "removed case": len(left.only_in_baseline),
    }
    named = [plural(count, kind) for kind, count in counts.items() if count]
    if left.turns_after is not None:
        named.append(f"the turns after turn {left.turns_after}")
    return f" This leaves out {listed(named)}." if named else ""


def _never_compared(report: Report) -> str:
    """For each side, a sentence on the contrast that leaves out most of it, if that is much."""
    of_baselines, of_candidates = [], []
    conditional = {metric.name for metric in report.metrics if metric.conditional}
    for each in report.against_baseline() if report.valid else ():
        if (account := each.account) and each.paired_turns is not None:
            old, new = each.baseline, each.candidate
            had = f"had scored on {each.metric}" if each.metric in conditional else "reached"
            of_baselines.append((account.never_compared, f"{old} {had}", new))
            of_candidates.append((account.never_compared_in_candidate, f"{new} {had}", old))
    sides = filter(None, (of_baselines, of_candidates))
    most = (max(side, key=lambda each: each[0].rate or 0) for side in sides)
    return "".join(
        f" Of the {lost.n:,} turns that {arm_had}, {lost.count:,} were never compared with {other}."
        for lost, arm_had, other in most
        if (lost.rate or 0) > _MUCH
    )


def _as_scored(report: Report) -> str:
    if not report.valid:
        return f"No valid measurement: {_after_colon(report.invalid_reasons[0])}"
    if report.gate and report.gate.outcome != "pass":
        return f"The gate {_GATE[report.gate.outcome]}: {_after_colon(report.gate.reasons[0])}"
    if report.runs[-1].kind == "noise" and report.noise_floor and not report.contrasts:
        return _floors(report.noise_floor, scales(report))
    contrasts = report.against_baseline()
    if report.unpaired_contrasts and not contrasts:
        return unpaired_finding(report)
    if not contrasts:
        if report.gate:
            return f"The gate passes: {report.gate.reasons[0]}"
        if len(report.arms) > 1:
            sessions = sum(arm.accounting.planned for arm in report.arms.values())
            held = f"The run holds {plural(sessions, 'session')} of {len(report.arms):,} arms"
            lack = "no case that two arms share has a score" if report.metrics else "none is scored"
            return f"{held}, and {lack}, so they cannot be compared."
        return _single_arm(report)
    several = len({each.candidate for each in contrasts}) > 1
    finding = _many_candidates(report, contrasts) if several else _one_candidate(report, contrasts)
    if not report.gate:
        return finding
    if unchecked := unchecked_losses(report):
        return f"The gate passes, but does not check {listed(unchecked)}: {_after_colon(finding)}"
    if any(check.kind == "guardrail" for check in report.gate.checks):
        return f"The gate passes: every guardrail holds, and {_after_colon(finding)}"
    return f"The gate passes: {_after_colon(finding)}"


def unchecked_losses(report: Report) -> list[str]:
    """The metrics that no gate names, and on which a candidate is worse, wholly or in part."""
    named = {check.metric for check in report.gate.checks} if report.gate else set()
    lost = (
        each.metric
        for each in report.against_baseline()
        if each.metric not in named
        and any(part.verdict == "worse" for part in (each, *each.per_turn, *each.constraints))
    )
    return list(dict.fromkeys(lost))


def _after_colon(sentence: str) -> str:
    """A sentence as it reads after a colon. One that opens with a name keeps its spelling."""
    opens_with_a_word = sentence.split()[0] in ("The", "There", "This", "Run", "Of")
    return sentence[0].lower() + sentence[1:] if opens_with_a_word else sentence


def _floors(noise: NoiseFloor, scale: Mapping[str, Scale]) -> str:
    floors = [f"{scale[metric].size(floor)} on {metric}" for metric, floor in noise.metrics.items()]
    if not floors:
        return f"The reruns of {noise.arm} have no scores, so they give no noise floor."
    return (
        f"Two identical runs of {noise.arm} differ by at most {listed(floors)}, "
        f"95% of the time ({noise.reruns} reruns)."
    )


def _single_arm(report: Report) -> str:
    arm = report.arms[report.baseline]
    did = f"played {plural(arm.accounting.scored + arm.accounting.failed, 'session')}"
    if arm.end_to_end:
        did = f"completed {arm.end_to_end.completed:,} of {plural(arm.end_to_end.n, 'session')}"
    scores = []
    scopes = {metric.name: metric.scope for metric in report.metrics}
    for metric, mean in arm.metrics.items():
        if mean.passed:
            scores.append(f"{metric} in {mean.passed} {scopes[metric]}s")
        else:
            scores.append(f"a mean {metric} of {scales(report)[metric].value(mean.mean)}")
    if scores:
        did += f", with {listed(scores)}"
    if arm.accounting.failed:
        did += f", and failed in {arm.accounting.failed:,}"
    return f"{report.baseline} {did}; there is no arm to compare it with."


def _findings(contrast: Contrast, scale: Scale) -> Iterator[tuple[str, str, str]]:
    """The verdict, subject and size of the overall finding, and of a loss that the mean hides."""
    if contrast.verdict != "cannot_tell":
        size = scale.size(contrast.delta, signed=True)
        if contrast.verdict in LOSSES and contrast.regression_starts:
            size += f", from {start_in_words(contrast)}"
        yield contrast.verdict, contrast.metric, size
    if contrast.verdict not in LOSSES and contrast.turns_lost:
        first = contrast.turns_lost[0]
        size = scale.size(first.delta, signed=True)
        yield first.verdict, f"{contrast.metric} at turn {first.turn}", size
    if contrast.verdict not in LOSSES:
        for each in contrast.constraints_lost:
            yield each.verdict, f'the constraint "{each.name}"', scale.size(each.delta, signed=True)


def _one_candidate(report: Report, contrasts: Sequence[Contrast]) -> str:
    baseline, candidate = contrasts[0].baseline, contrasts[0].candidate
    found: dict[str, list[str]] = {}
    for each in contrasts:
        for verdict, subject, size in _findings(each, scales(report)[each.metric]):
            found.setdefault(verdict, []).append(f"{subject} ({size})")
    clauses: list[str] = []
    for verdict, subjects in found.items():
        than = "" if clauses else f" than {baseline}"
        clauses.append(f"is {verdict}{than} on {listed(subjects)}")
    sessions = next(each for each in report.session_contrasts if each.candidate == candidate)
    endings = {"fails by its own fault": sessions.own_failures, "is given up on": sessions.gave_up}
    for words, ending in endings.items():
        if ending and ending.verdict != "cannot_tell":
            often = "more" if ending.verdict == "worse" else "less"
            counts = f"{ending.candidate_share} sessions against {ending.baseline_share.count:,}"
            clauses.append(f"{words} {often} often ({counts})")
    unresolved = [
        f"{each.metric} over all turns" if each.turns_lost else each.metric
        for each in contrasts
        if each.verdict == "cannot_tell"
    ]
    if not clauses:
        suite = f"This suite of {plural(max(each.cases for each in contrasts), 'case')}"
        return f"{suite} cannot tell {candidate} from {baseline} on {listed(unresolved)}."
    rest = f"; this suite cannot tell on {listed(unresolved)}" if unresolved else ""
    return f"{candidate} {listed(clauses, most=5)}{rest}."


def _many_candidates(report: Report, contrasts: Sequence[Contrast]) -> str:
    candidates = plural(len({each.candidate for each in contrasts}), "candidate")
    one_baseline = len({each.baseline for each in contrasts}) == 1
    baseline = report.baseline if one_baseline else "their baselines"
    found: dict[str, list[str]] = {}
    for each in contrasts:
        for verdict, subject, _ in _findings(each, scales(report)[each.metric]):
            found.setdefault(f"{verdict} on {subject}", []).append(each.candidate)
    for sessions in report.session_contrasts:
        if sessions.own_failures.verdict == "worse":
            found.setdefault("more often at fault", []).append(sessions.candidate)
        if sessions.gave_up and sessions.gave_up.verdict == "worse":
            found.setdefault("more often given up on", []).append(sessions.candidate)
    clauses = [
        f"{listed(arms, most=3)} {'is' if len(arms) == 1 else 'are'} {finding}"
        for finding, arms in found.items()
    ]
    if not clauses:
        return f"This suite cannot tell any of {candidates} from {baseline}."
    return f"Of {candidates} against {baseline}, {'; '.join(clauses)}."


def start_in_words(contrast: Contrast) -> str:
    return f"{'turn' if contrast.start_is_shown else 'about turn'} {contrast.regression_starts}"
