"""A report's findings in words."""

from collections.abc import Iterator

from harness.analysis.headline import start_in_words, unchecked_losses
from harness.analysis.result import LOSSES, ArmReport, Contrast, Mean, Report
from harness.analysis.scales import Scale
from harness.core.instrument import Metric
from harness.core.wording import estimate, listed, plural
from harness.report.text import Tone, Toned
from harness.stats.distributions import exceeds

_MOST_REASONS = 8
_TESTS = {"exact_binomial": "paired exact test", "sign_flip": "paired exact sign-flip test"}
_TONES: dict[str, Tone] = {
    "better": "good",
    "pass": "good",
    "worse": "bad",
    "fail": "bad",
    "invalid": "bad",
    "higher": "strong",
    "lower": "strong",
    "cannot_tell": "unsure",
}


def turn_metrics(report: Report) -> list[Metric]:
    """The metrics that have a value at some turn."""
    seen = {name for arm in report.arms.values() for turn in arm.per_turn for name in turn.metrics}
    return [metric for metric in report.metrics if metric.name in seen]


def means_by_turn(arm: ArmReport, metric: Metric) -> list[Mean | None]:
    return [turn.metrics.get(metric.name) for turn in arm.per_turn]


def baselines(report: Report) -> list[str]:
    """The baseline arms. There are several where two runs are compared arm by arm."""
    return list(dict.fromkeys(each.baseline for each in report.against_baseline()))


def baseline_name(report: Report) -> str:
    return "their baselines" if len(baselines(report)) > 1 else report.baseline


def verdict(word: str) -> Toned:
    """A verdict, or the outcome of a gate or of one of its checks."""
    return Toned(word.replace("_", " "), _TONES[word])


def tone(report: Report) -> Tone:
    """The tone of the headline: that of the gate or, without one, of the verdicts."""
    if not report.valid:
        return "bad"
    if report.gate and report.gate.outcome == "pass" and unchecked_losses(report):
        return "unsure"
    if report.gate:
        return _TONES[report.gate.outcome]
    contrasts = (*report.against_baseline(), *report.unpaired_contrasts)
    found = {each.verdict for each in contrasts} & {"better", "worse"}
    if len(found) == 1:
        return _TONES[found.pop()]
    return "unsure" if found else "strong"


def reasons(report: Report) -> list[str]:
    """The sentences that decided the outcome, but for the one that the headline quotes."""
    given = [*report.invalid_reasons, *(report.gate.reasons if report.gate else ())]
    said = report.headline.lower()
    others = [each for each in dict.fromkeys(given) if each.lower().rstrip(".") not in said]
    if (more := len(others) - _MOST_REASONS) > 0:
        return [*others[:_MOST_REASONS], f"And {more:,} more, which report.json lists."]
    return others


def scope(report: Report) -> str:
    """What was measured, on one line."""
    run, suite = report.runs[-1], report.suite
    imported = all(each.imported for each in report.runs)
    parts = [
        f"suite {suite.name}" if suite.name != "suite" else "",  # one from Python has no name
        plural(suite.cases, "case"),
        plural(suite.units, "group") if suite.units < suite.cases else "",
        "imported" if imported else f"depth {report.instrument.depth}",
        plural(run.repeats, "repeat") if run.repeats > 1 else "",
        plural(len(report.arms), "arm"),
        f"{run.created_at:%Y-%m-%d %H:%M %Z}".strip(),
    ]
    return " · ".join(filter(None, parts))


def findings(report: Report) -> list[str]:
    """What the tables of deltas do not show: where a loss starts, and why there is no verdict."""
    several = len(report.arms) > 2
    metrics = {metric.name: metric for metric in report.metrics}
    found = []
    for each in report.against_baseline():
        subject = f"{each.candidate}, {each.metric}" if several else each.metric
        if clauses := list(_clauses(each, metrics[each.metric], brief=several)):
            found.append(f"{subject}: {'; '.join(clauses)}.")
    if several and report.contrasts:
        found.append("Verdicts allow for the number of arms, and the intervals shown do not.")
    for pair in report.session_contrasts:
        failures = pair.own_failures
        if failures.verdict == "worse":
            found.append(
                f"{pair.candidate} fails by its own fault more often: {failures.candidate_share}"
                f" sessions, against {failures.baseline_share}."
            )
        if pair.gave_up and pair.gave_up.verdict == "worse":
            found.append(
                f"Users give up on {pair.candidate} more often: {pair.gave_up.candidate_share}"
                f" sessions, against {pair.gave_up.baseline_share}."
            )
        if pair.turns.verdict != "cannot_tell":
            way = "longer" if pair.turns.delta > 0 else "shorter"
            turns = estimate(pair.turns.delta, pair.turns.ci95, signed=True)
            found.append(f"Sessions with {pair.candidate} are {way}: {turns} turns.")
    return found


def _clauses(contrast: Contrast, metric: Metric, brief: bool) -> Iterator[str]:
    scale = Scale.of(metric)
    if where := _where_the_loss_is(contrast):
        yield where
    lost = sorted(contrast.constraints_lost, key=lambda each: each.delta)
    for each in lost[:_MOST_REASONS]:
        counts = f"{each.candidate_broke} turns, against {each.baseline_broke.count:,}"
        yield f'"{each.name}" is broken more often ({counts})'
    if brief:
        return
    if (adjusted := contrast.length_adjusted) and adjusted.extrapolated:
        longer = contrast.candidate if adjusted.chars_delta > 0 else contrast.baseline
        yield f"{longer} nearly always writes more, so there is no delta at equal length"
    if pairs := contrast.discordance:
        p = "< 0.001" if pairs.p_value < 0.001 else f"= {pairs.p_value:.3f}"
        test = f"{_TESTS[pairs.test]}, p {p}"
        up, down = ("rose", "fell") if metric.is_neutral else ("improved", "regressed")
        yield f"{pairs.improved:,} {up} and {pairs.regressed:,} {down} ({test})"
    if contrast.verdict == "cannot_tell":
        yield f"over all turns, {contrast.reason}" if contrast.turns_lost else contrast.reason
        if (resolution := contrast.resolution) and exceeds(resolution.detectable, 0):
            least, target = scale.size(resolution.detectable), scale.size(resolution.target)
            detects = f"this suite can detect a difference of {least} or more"
            if resolution.detectable > resolution.target and least != target:
                needed = plural(resolution.cases_needed, "case")
                detects += f", and one of {target} would take {needed}"
            yield detects


def _where_the_loss_is(contrast: Contrast) -> str:
    lost = [str(each.turn) for each in contrast.turns_lost]
    shown = "after correction, no turn alone shows a drop"
    if lost:
        shown = f"a drop is shown at turn{'s' if len(lost) > 1 else ''} {listed(lost)}"
    if contrast.verdict not in LOSSES:
        return f"{shown}, allowing for the number of turns" if lost else ""
    if len(contrast.per_turn) < 2:
        return ""
    if contrast.regression_starts is None:
        return f"this suite cannot tell where the drop starts ({shown})"
    starts = f"the drop starts at {start_in_words(contrast)}"
    if contrast.regression_starts == 0:
        starts += ", the first reply"
    return starts if contrast.start_is_shown else f"{starts} (an estimate: {shown})"
