"""An explanation in the terminal."""

from rich.console import Group, RenderableType

from harness.core.wording import number, percent, share
from harness.explaining.result import Example, Explanation, Finding
from harness.report.next_steps import options_for, show_command
from harness.report.terminal import bullets, spaced, suggested
from harness.report.text import Toned, line

_LEADS = "Each was found on half of the cases and held on the other half. They decide no gate."
_NOTHING = (
    "No finding held on the second half of the cases. Either the candidate does not lose, or its "
    "loss is too small or too evenly spread to be traced."
)


def render_explanation(explanation: Explanation) -> RenderableType:
    findings = explanation.findings
    options = options_for(explanation.baseline_run, explanation.baseline_arm)
    commands = [
        command
        for finding in findings
        for each in finding.examples[:1]
        for command in show_command(explanation.run, each.case_id, options)
    ]
    return spaced(
        line(_LEADS if findings else _NOTHING),
        *(_finding(place, each) for place, each in enumerate(findings, 1)),
        *bullets(explanation.notes),
        *suggested(dict.fromkeys(commands)),
    )


def _finding(place: int, finding: Finding) -> Group:
    old, new = (
        share(each.count, each.n) for each in (finding.baseline_rate, finding.candidate_rate)
    )
    noun = "sessions" if finding.metric == "completion" else "turns"
    facts = [f"{new} {noun} of {finding.candidate}, and {old} of {finding.baseline}."]
    if finding.share_of_loss is None:
        facts.append(f"Over all {noun}, {finding.candidate} does not lose on {finding.metric}.")
    else:
        facts.append(
            f"It accounts for {percent(finding.share_of_loss)} of the loss on {finding.metric}."
        )
    facts += [f"In much the same {noun}: {each}." for each in finding.also]
    by = " (as the judge sees it)" if finding.kind == "judged" else ""
    return Group(
        line(Toned(f"{place}. {finding.description}", "strong"), by),
        *bullets([*facts, *map(_example, finding.examples)]),
    )


def _example(example: Example) -> str:
    turn = "" if example.turn is None else f", turn {example.turn}"
    repeat = f", repeat {example.repeat}" if example.repeat else ""
    change = f"{number(example.baseline_score)} → {number(example.candidate_score)}"
    return f"{example.case_id}{repeat}{turn} ({change}): {example.candidate_reply or '(nothing)'}"
