"""What a run's report shows, and in which order: as text, and as a page."""

from pathlib import Path

from harness.analysis.result import Report
from harness.core.instrument import Metric
from harness.report import arms, comparisons, figures, next_steps, summary
from harness.report.blocks import (
    Block,
    Commands,
    Facts,
    Folded,
    Headline,
    Listing,
    Notes,
    Section,
    SideBySide,
    Tiles,
)
from harness.report.forecast import render_forecast
from harness.report.markdown import as_markdown

_MOST_IN_A_TERMINAL, _MOST_IN_A_COMMENT, _MOST_ON_A_PAGE = 8, 20, 200
"""Rows of a table that has no natural end."""
_MOST_SIDE_BY_SIDE, _MOST_TILES = 3, 4
"""Arms."""
_PAIRED = (
    "Paired by case, over the turns that both arms reached, and corrected for which sessions were "
    "still going. “Equal length” is the delta that is left at equal reply length."
)
_SLICES = (
    "Only a slice that the gate declares can fail it: any other is a lead. An under-powered slice "
    "could hide a loss."
)


def render_markdown(report: Report) -> str:
    return as_markdown(render_report(report, None, _MOST_IN_A_COMMENT))


def render_report(
    report: Report, folder: Path | None, most: int = _MOST_IN_A_TERMINAL
) -> list[Block]:
    """A report as text, which points to its files if they are in a `folder`."""
    by_turn = comparisons.by_turn if len(report.arms) <= _MOST_SIDE_BY_SIDE else comparisons.curves
    metrics = [each for each in summary.turn_metrics(report) if not _is_identical(report, each)]
    notes = [*arms.left_out(report, most), *report.notes]
    if len(report.arms) > most and len(metrics) > 1:
        metrics = metrics[:1]
        notes.append("The other metrics by turn are in report.html.")
    sessions = [*_accounts(report, most), arms.end_reasons(report), *_costs(report)]
    facts = Facts({"Instrument": report.instrument.hash[:8]} | arms.provenance(report))
    return [
        _headline(report),
        arms.completion(report),
        *_scores(report),
        Notes(summary.findings(report)),
        *render_forecast(report.forecast),
        Folded("Gate checks", [comparisons.gate_checks(report)]),
        Section("By turn", [by_turn(report, metric) for metric in metrics]),
        Section("Slices", [comparisons.slices(report, most, brief=True)]),
        Section("Sessions", sessions),
        Notes(notes, "Keep in mind"),
        Section("Instrument", [facts, Folded("Its parts", [arms.instrument(report)])]),
        f"Charts and transcripts: {folder / 'report.html'}" if folder else None,
        *next_steps.where_it_lost(report),
        Commands(next_steps.commands(report)),
    ]


def report_page(report: Report) -> list[Block]:
    """All of report.html but its cases."""
    completion, efficiency = arms.completion(report), arms.efficiency(report)
    is_crowded = len(report.arms) > _MOST_TILES
    tiles = [(f"{arm} completed", n, f"95% interval {ci}") for arm, n, ci, *_ in completion.rows]
    pass_k = Folded("pass^k: the chance that all of k repeats complete", [completion])
    sessions = [
        SideBySide([figures.active_sessions(report), figures.end_reasons(report)]),
        *_accounts(report, _MOST_ON_A_PAGE),
        Folded("Efficiency", [efficiency]) if is_crowded else efficiency,
        Folded(
            "Length and end reasons against the baseline", [comparisons.session_differences(report)]
        ),
    ]
    instrument = [
        arms.instrument(report),
        SideBySide([arms.identities(report), Facts(arms.provenance(report))]),
        *_costs(report),
    ]
    return [
        _headline(report),
        completion if is_crowded else Tiles(tiles),
        pass_k if len(completion.headers) > 3 and not is_crowded else None,
        Section("Scores", _scores_on_page(report, is_crowded), _PAIRED if report.contrasts else ""),
        Section("Online forecast", render_forecast(report.forecast)),
        Section("By turn", [b for m in summary.turn_metrics(report) for b in _by_turn(report, m)]),
        Section("Sessions", sessions),
        Section("Slices", [comparisons.slices(report, _MOST_ON_A_PAGE)], _SLICES),
        Section("Instrument", instrument, "Numbers compare only under the same instrument."),
    ]


def _headline(report: Report) -> Headline:
    tone, scope = summary.tone(report), summary.scope(report)
    return Headline(report.headline, tone, scope, summary.reasons(report))


def _scores(report: Report) -> list[Listing]:
    return comparisons.deltas(report) or [arms.means(report)]


def _scores_on_page(report: Report, is_crowded: bool) -> list[Block]:
    tables = _scores(report)
    charts = SideBySide([figures.delta_intervals(report, metric) for metric in report.metrics])
    rankings = [Folded(f"Ranking: {each.title}", [each]) for each in tables]
    notes = [*arms.left_out(report, _MOST_ON_A_PAGE), *report.notes]
    return [
        *([charts, *rankings] if is_crowded and report.ranking else tables),
        SideBySide([Notes(summary.findings(report), "Findings"), Notes(notes, "Keep in mind")]),
        Folded("Every check of the gate", [comparisons.gate_checks(report)]),
        Folded("The evidence, and what this suite can resolve", [comparisons.evidence(report)]),
        Folded("Candidates against each other", [comparisons.other_pairs(report)]),
    ]


def _by_turn(report: Report, metric: Metric) -> list[Block]:
    charts = figures.scores_by_turn(report, metric), figures.deltas_by_turn(report, metric)
    table = comparisons.by_turn(report, metric)
    return [SideBySide(charts), Folded(f"{metric.name} as a table", [table])]


def _accounts(report: Report, most: int) -> list[Block]:
    turns = comparisons.turn_accounts(report)
    return [arms.accounting(report), turns, arms.exclusions(report, most)]


def _costs(report: Report) -> list[Block]:
    return [arms.expenses(report), arms.tokens(report)]


def _is_identical(report: Report, metric: Metric) -> bool:
    """Whether there are several arms, and all have the same mean at every turn."""
    curves = (summary.means_by_turn(arm, metric) for arm in report.arms.values())
    first, *others = ({turn: m.mean for turn, m in enumerate(curve) if m} for curve in curves)
    return bool(others) and all(curve == first for curve in others)
