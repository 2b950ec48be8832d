"""Where to look when a gate does not pass: the worst cases, the commonest errors, and commands."""

import shlex
from collections.abc import Sequence
from pathlib import Path

from harness.analysis.result import Contrast, GateCheck, MovedCase, Report
from harness.analysis.scales import scales
from harness.report.blocks import Listing
from harness.report.text import Cell

_MOST_ROWS = 5


def command(*words: str | Path) -> list[str]:
    """A `harness` command that is safe to paste, or none if a name cannot be typed on one line."""
    texts = [_from_here(word) if isinstance(word, Path) else word for word in words]
    return [shlex.join(["harness", *texts])] if all(map(str.isprintable, texts)) else []


def options_for(
    baseline: Path | None, baseline_arm: str | None, arms: Sequence[str] = ()
) -> list[str | Path]:
    """The options that give `explain` and `show` these arms."""
    given: list[str | Path] = ["--baseline", baseline] if baseline else []
    given += ["--baseline-arm", baseline_arm] if baseline and baseline_arm else []
    return given + [word for arm in arms for word in ("--arm", arm)]


def show_command(run: Path, case_id: str, options: Sequence[str | Path]) -> list[str]:
    if case_id.startswith("-"):
        return command("show", *options, "--", run, case_id)
    return command("show", run, case_id, *options)


def where_it_lost(report: Report, checks: Sequence[GateCheck] = ()) -> list[Listing]:
    """Tables for these checks, or else for those that decided the gate and every arm's errors."""
    arms = dict.fromkeys(check.candidate for check in checks) or report.arms
    checks = checks or deciding_checks(report)
    regressed: list[list[Cell]] = [
        [case.case_id, each.candidate, each.metric, change]
        for each, case in _regressed(report, checks)
        for change in [scales(report)[each.metric].change(case.baseline_mean, case.candidate_mean)]
    ]
    found = [(arm, error) for arm in arms for error in report.arms[arm].errors]
    errors: list[list[Cell]] = [
        [arm, each.sessions, f"{each.cause}: {each.text}", each.case_id]
        for arm, each in sorted(found, key=lambda each: -each[1].sessions)[:_MOST_ROWS]
    ]
    return [
        Listing(["Case", "Arm", "Metric", "Change"], regressed, "Cases that regressed most"),
        Listing(["Arm", "Sessions", "Error", "First case"], errors, "Commonest errors"),
    ]


def commands(report: Report, checks: Sequence[GateCheck] = ()) -> list[str]:
    checks = checks or deciding_checks(report)
    if not (checks and report.run):
        return []
    check = checks[0]
    baseline = report.baseline_run, report.arms[check.baseline or report.baseline].name_in_run
    pair = [report.arms[name] for name in (check.baseline, check.candidate) if name]
    own = [arm.name_in_run for arm in pair if arm.run_id == report.runs[-1].id]
    arms = own if len(report.arms) > 2 else []
    explain = command("explain", report.run, *options_for(*baseline, arms[-1:]))
    found = explain if report.contrasts else []
    worst = [case.case_id for _, case in _regressed(report, [check])]
    for case_id in [*worst, *(error.case_id for error in pair[-1].errors)]:
        if show := show_command(report.run, case_id, options_for(*baseline, arms)):
            return found + show
    return found + command("view", report.run)


def deciding_checks(report: Report) -> list[GateCheck]:
    gate = report.gate
    if gate is None or gate.outcome == "pass":
        return []
    return [check for check in gate.checks if check.outcome == gate.outcome]


def _regressed(report: Report, checks: Sequence[GateCheck]) -> list[tuple[Contrast, MovedCase]]:
    """The cases that lost most of their scale, on the checks' metrics. Some checks have none."""
    spans = {metric.name: metric.high - metric.low for metric in report.metrics}
    falls = [
        (each, case)
        for each in report.against_baseline()
        if any(c.candidate == each.candidate and c.metric in (None, each.metric) for c in checks)
        for case in each.moved
        if case.delta < 0
    ]
    worst: dict[str, tuple[Contrast, MovedCase]] = {}
    for each, case in sorted(falls, key=lambda fall: fall[1].delta / spans[fall[0].metric]):
        worst.setdefault(case.case_id, (each, case))
    return list(worst.values())[:_MOST_ROWS]


def _from_here(path: Path) -> str:
    here = Path.cwd()
    text = str(path.relative_to(here) if path.is_relative_to(here) else path)
    return f"./{text}" if text.startswith("-") else text
