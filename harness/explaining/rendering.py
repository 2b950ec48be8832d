"""An explanation in the terminal."""

from harness.core.config.policy import EXPENSES
from harness.core.wording import listed, number, percent, plural, share
from harness.explaining.result import Example, Explanation, Finding, Unexplained, UnmetLimit
from harness.report.blocks import (
    Block,
    Commands,
    Notes,
)
from harness.report.next_steps import options_for, show_command

_FOUND = "Patterns in the replies that got worse. They are correlations, so read the examples."
_NOTHING = (
    "No pattern was confirmed. Either the candidate is no worse, or its loss is too small or too "
    "evenly spread to be traced."
)


def render_explanation(explanation: Explanation) -> list[Block]:
    findings, unexplained = explanation.findings, explanation.unexplained
    options = options_for(explanation.baseline_run, explanation.baseline_arm)
    cases = [case for each in explanation.limits for case in each.cases[:1]]
    cases += [case for each in unexplained for case in each.worst_cases[:1]]
    cases += [each.case_id for finding in findings for each in finding.examples[:1]]
    commands = [each for case in cases for each in show_command(explanation.run, case, options)]
    opening = [*map(_unmet_limit, explanation.limits), *map(_unexplained, unexplained)]
    if findings or not opening:
        opening.append(_FOUND if findings else _NOTHING)
    return [
        *opening,
        *(_finding(place, each) for place, each in enumerate(findings, 1)),
        Notes(explanation.notes),
        Commands(list(dict.fromkeys(commands))),
    ]


def _unmet_limit(limit: UnmetLimit) -> str:
    if not limit.cases:
        return f"{limit.reason} No score that is known is beyond that limit."
    count = plural(len(limit.cases), "case")
    return f"{limit.reason} It is broken in {count}, from the worst: {listed(limit.cases, 10)}."


def _unexplained(each: Unexplained) -> str:
    worst = f" Read the cases that lost most: {listed(each.worst_cases)}."
    return (
        f"{each.candidate} did not pass the gate on {each.metric}, and no pattern was confirmed "
        f"for that metric.{worst if each.worst_cases else ''}"
    )


def _finding(place: int, finding: Finding) -> Notes:
    old, new = (
        share(each.count, each.n) for each in (finding.baseline_rate, finding.candidate_rate)
    )
    noun = "sessions" if any(each.turn is None for each in finding.examples) else "turns"
    facts = [f"{new} {noun} of {finding.candidate}, and {old} of {finding.baseline}."]
    if finding.kind == "error" and noun == "turns":
        facts[0] += " That includes the later turns that each failure cut off."
    if finding.share_of_loss is None:
        facts.append(f"Over all {noun}, {finding.candidate} is no worse on {finding.metric}.")
    else:
        loss = "rise in" if finding.metric in EXPENSES else "loss on"
        facts.append(
            f"It accounts for {percent(finding.share_of_loss)} of the {loss} {finding.metric}."
        )
    facts += [f"Also in most of these {noun}: {each}." for each in finding.also]
    by = " (as the judge sees it)" if finding.kind == "judged" else ""
    return Notes([*facts, *map(_example, finding.examples)], f"{place}. {finding.description}{by}")


def _example(example: Example) -> str:
    turn = "" if example.turn is None else f", turn {example.turn}"
    repeat = f", repeat {example.repeat}" if example.repeat else ""
    change = f"{number(example.baseline_score)} → {number(example.candidate_score)}"
    reply = example.candidate_reply or "(nothing)"
    return f"Case {example.case_id}{repeat}{turn} ({change}): {reply}"
