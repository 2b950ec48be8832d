"""The tables that describe each arm by itself, and the run that measured them."""

from collections.abc import Callable
from functools import partial
from typing import Any

from harness.analysis.result import ArmReport, Report
from harness.analysis.scales import EXPENSE_SCALES, rate, scales
from harness.core import jsonio
from harness.core.instrument import Part
from harness.core.wording import MISSING, count_of, estimate, number, percent, plural, share
from harness.report.blocks import Listing
from harness.report.text import Cell, Toned


def _by_arm(report: Report, title: str, columns: dict[str, Callable[[ArmReport], Cell]]) -> Listing:
    rows = [[name, *(cell(arm) for cell in columns.values())] for name, arm in report.arms.items()]
    return Listing(["Arm", *columns], rows, title)


def completion(report: Report) -> Listing:
    ends = {name: arm.end_to_end for name, arm in report.arms.items() if arm.end_to_end}
    most = max((k for end in ends.values() for k in end.pass_k), default=1)
    ks = sorted({k for k in (2, 3, 4, most) if 1 < k <= most})
    rows = []
    for name, end in ends.items():
        low, high = map(percent, end.wilson95)
        chances = [number(end.pass_k.get(k)) for k in ks]
        rows.append([name, share(end.completed, end.n), f"[{low}, {high}]", *chances])
    headers = ["Arm", "Sessions completed", "95% interval", *(f"pass^{k}" for k in ks)]
    return Listing(headers, rows, "Completion")


def means(report: Report) -> Listing:
    """Each arm's own means, for a report that has no contrast to show its scores in."""
    rows: list[list[Cell]] = [
        [metric.name, name, scales(report)[metric.name].mean(mean), mean.n]
        for metric in report.metrics
        for name, arm in report.arms.items()
        if (mean := arm.metrics.get(metric.name))
    ]
    return Listing(["Metric", "Arm", "Mean [95%]", "n"], rows, "Scores")


def accounting(report: Report) -> Listing:
    def lost(count: int) -> Cell:
        return Toned(f"{count:,}", "bad") if count else count

    columns: dict[str, Callable[[ArmReport], Cell]] = {
        "Planned": lambda arm: arm.accounting.planned,
        "Scored": lambda arm: arm.accounting.scored,
        "Failed": lambda arm: lost(arm.accounting.failed),
        "Excluded": lambda arm: lost(arm.accounting.excluded),
        "Skipped": lambda arm: arm.accounting.skipped,
        "Turns cut off": lambda arm: str(arm.cut_off),
        "Empty turns": lambda arm: str(arm.empty_turns) if arm.empty_turns.count else MISSING,
    }
    return _by_arm(report, "Sessions", columns)


def end_reasons(report: Report) -> Listing:
    def counts(arm: ArmReport) -> str:
        return ", ".join(f"{reason} {count:,}" for reason, count in arm.session_end_reason.items())

    def turns(arm: ArmReport) -> str:
        return number(arm.efficiency.turns_per_session, 1)

    return _by_arm(report, "End reasons", {"Turns": turns, "Sessions that ended with": counts})


def efficiency(report: Report) -> Listing:
    def bad_calls(arm: ArmReport) -> str:
        return rate(arm.efficiency.bad_tool_calls) if arm.efficiency.bad_tool_calls.n else MISSING

    columns: dict[str, Callable[[ArmReport], Cell]] = {
        "Turns a session": lambda arm: number(arm.efficiency.turns_per_session, 1),
        "Median turns to complete": lambda a: number(a.efficiency.median_turns_to_completion, 1),
        "Median tool calls": lambda arm: number(arm.efficiency.median_tool_calls_per_session, 1),
        "Bad tool calls": bad_calls,
        "Corrections a session": lambda arm: number(arm.efficiency.user_corrections_per_session),
        "Characters a reply": lambda arm: number(arm.efficiency.reply_chars, 0),
    }
    return _by_arm(report, "Efficiency", columns)


def expenses(report: Report) -> Listing:
    def figures(name: str, arm: ArmReport) -> str:
        if not (spread := getattr(arm.efficiency, name)):
            return MISSING
        median, p95 = (EXPENSE_SCALES[name].value(-each) for each in (spread.median, spread.p95))
        turns = arm.empty_turns.n
        return f"{median}, {p95}" + (f" ({count_of(spread.n, turns)})" if spread.n < turns else "")

    columns: dict[str, Callable[[ArmReport], Cell]] = {
        name.title(): partial(figures, name) for name in ("latency", "cost", "tokens")
    }
    return _by_arm(report, "One turn: median, 95th percentile", columns)


def exclusions(report: Report, limit: int) -> Listing:
    rows: list[list[Cell]] = [
        [name, each.case_id, each.repeat, each.cause, (each.error or "")[:200]]
        for name, arm in report.arms.items()
        for each in arm.accounting.exclusions
    ]
    del rows[limit:]
    total = sum(arm.accounting.excluded for arm in report.arms.values())
    title = "Excluded sessions" + (f": {count_of(len(rows), total)}" if len(rows) < total else "")
    return Listing(["Arm", "Case", "Repeat", "Cause", "Error"], rows, title)


def tokens(report: Report) -> Listing:
    rows: list[list[Cell]] = []
    for role, used in report.tokens.items():
        counts = used.prompt_tokens, used.cached_tokens, used.completion_tokens
        rows.append([role, used.calls, used.reused or "", *counts, str(used.cut_off)])
        rows[-1].append(number(used.cost))
    headers = ["Role", "Calls", "Reused", "Prompt", "Cached", "Completion", "Cut off", "Cost"]
    title = "Tokens" if report.cost is None else f"Tokens, at a cost of {number(report.cost)}"
    if report.cost is not None and any(used.reused for used in report.tokens.values()):
        spent = sum(used.spent or 0 for used in report.tokens.values())
        title += f", of which this run spent {number(spent)}"
    return Listing(headers, rows, title)


def identities(report: Report) -> Listing:
    columns: dict[str, Callable[[ArmReport], Cell]] = {
        "Model or agent": lambda arm: arm.model or arm.agent or MISSING,
        "Tier": lambda arm: MISSING if arm.tier is None else arm.tier,
        "Hash": lambda arm: arm.hash[:8],
        "Run": lambda arm: arm.run_id if len(report.runs) > 1 else "",
    }
    return _by_arm(report, "Arms", columns)


def instrument(report: Report) -> Listing:
    rows = [
        [name.replace("_", " "), part.name, part.hash[:8], _details(part)]
        for name, part in report.instrument.parts.items()
    ]
    title = f"Instrument {report.instrument.hash[:8]}"
    return Listing(["Part", "Name", "Hash", "Details"], rows, title)


def _details(part: Part) -> str:
    """A part's short details. `report.json` has them all."""
    texts = {
        key: value if isinstance(value, str) else jsonio.dumps(value).decode()
        for key, value in part.details.items()
        if value not in (None, part.name)
    }
    return ", ".join(f"{key}: {text}" for key, text in texts.items() if len(text) <= 80)


def provenance(report: Report) -> dict[str, str]:
    """Which runs these are, and what is on record about the instrument."""
    facts = {}
    for run in report.runs:
        parts = [
            f"{run.created_at:%Y-%m-%d %H:%M %Z}",
            f"seed {run.seed}",
            f"commit {run.commit[:12]}" if run.commit else "",
            "with a model cassette" if run.replayed else "",
        ]
        facts[f"Run {run.id}"] = ", ".join(filter(None, parts))
    facts["Noise floor"] = "none on record"
    if floor := report.noise_floor:
        sizes = [
            f"{name} {scale.size(floor.metrics[name])}"
            for name, scale in scales(report).items()
            if name in floor.metrics
        ]
        source = f"{plural(floor.reruns, 'rerun')} of {floor.arm} on {floor.created_at:%Y-%m-%d}"
        facts["Noise floor"] = ", ".join([*sizes, f"from {source}"])
    if "judge" in report.instrument.parts:
        kappa, n = report.instrument.human_calibration_kappa, report.instrument.calibration_n
        agreement = f"kappa {number(kappa)} on {plural(n or 0, 'label')}"
        facts["Judge against people"] = "no labels on record" if kappa is None else agreement
    if "classifier" in report.instrument.parts:
        facts["Classifier"] = _card_in_words(report.instrument.card)
    if report.gate:
        facts["Gate policy"] = report.gate.policy_hash[:8]
    return facts


def _card_in_words(card: dict[str, Any] | None) -> str:
    if card is None:
        return "no card on record"
    auc = f"AUC {estimate(card['auc'], card.get('auc_ci95'))}" if "auc" in card else ""
    return "; ".join(filter(None, (auc, card.get("credit")))) or "a card is on record"


def left_out(report: Report, limit: int) -> list[str]:
    """Sentences that name the cases in which the suites of two compared runs differ."""
    groups: dict[str, list[str]] = {}
    if left := report.left_out:
        groups |= {
            "Left out {} only in the baseline's run": left.only_in_baseline,
            "Left out {} only in the candidate's run": left.only_in_candidate,
            "Left out {} changed between the runs": left.changed,
        }
    if played := report.played_again:
        groups |= {
            "The baseline has played {} added since it was pinned": played.added,
            "The baseline has played {} changed since it was pinned": played.changed,
        }
    sentences = []
    for sentence, ids in groups.items():
        more = f" and {len(ids) - limit:,} more" if len(ids) > limit else ""
        named = ", ".join(ids[:limit]) + more
        if ids:
            sentences.append(f"{sentence.format(plural(len(ids), 'case'))}: {named}.")
    return sentences
