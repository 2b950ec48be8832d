"""A report in the terminal, at 80 columns or more."""

from collections.abc import Iterable
from pathlib import Path

from rich.console import Group, RenderableType
from rich.table import Table
from rich.text import Text

from harness.analysis.result import Report
from harness.core.forecast import Forecast
from harness.core.instrument import Metric
from harness.report import arms, comparisons, next_steps, summary
from harness.report.forecast import forecast_view
from harness.report.text import Listing, Toned, line, table

_MOST_SIDE_BY_SIDE = 3
_MOST_LISTED = 8


def render_report(report: Report) -> RenderableType:
    """A run's report, which points to the files in the run's folder."""
    return render_comparison(report, report.run)


def render_comparison(report: Report, folder: Path | None) -> RenderableType:
    """A report, which points to its files if they were written to a `folder`."""
    lead = Group(
        line(Toned(report.headline, summary.tone(report))),
        *bullets(summary.reasons(report)),
        line(Toned(summary.scope(report), "muted")),
    )
    by_turn = comparisons.by_turn if len(report.arms) <= _MOST_SIDE_BY_SIDE else comparisons.curves
    metrics = [each for each in summary.turn_metrics(report) if not _is_identical(report, each)]
    notes = list(report.notes)
    if len(report.arms) > _MOST_LISTED and len(metrics) > 1:
        metrics = metrics[:1]
        notes.append("The other metrics by turn are in report.html.")
    facts = {"Instrument": report.instrument.hash[:8]} | arms.provenance(report)
    return spaced(
        lead,
        *_tables(arms.completion(report), *(comparisons.deltas(report) or [arms.means(report)])),
        *bullets(summary.findings(report)),
        *([render_forecast(report.forecast)] if report.forecast else []),
        *_tables(
            *(by_turn(report, metric) for metric in metrics),
            comparisons.slices(report, _MOST_LISTED, brief=True),
            arms.accounting(report),
            comparisons.turn_accounts(report),
            arms.exclusions(report, _MOST_LISTED),
            arms.end_reasons(report),
            arms.expenses(report),
            arms.tokens(report),
        ),
        *bullets([*arms.left_out(report, _MOST_LISTED), *notes]),
        line(Toned("\n".join(f"{name}: {value}" for name, value in facts.items()), "muted")),
        *([line(f"Charts and transcripts: {folder / 'report.html'}")] if folder else []),
        *_tables(*next_steps.where_it_lost(report)),
        *suggested(next_steps.commands(report)),
    )


def suggested(commands: Iterable[str]) -> list[Group]:
    """Commands to paste, each on one line however long it is, or nothing."""
    lines = [Text(f"  {each}", no_wrap=True, overflow="ignore") for each in commands]
    return [Group(line(Toned("Next", "strong")), *lines)] if lines else []


def render_forecast(forecast: Forecast) -> Group:
    view = forecast_view(forecast)
    return Group(table(*view.listing), line(), *map(line, view.sentences))


def _is_identical(report: Report, metric: Metric) -> bool:
    """Whether there are several arms, and all have the same mean at every turn."""
    curves = (summary.means_by_turn(arm, metric) for arm in report.arms.values())
    first, *others = ({turn: m.mean for turn, m in enumerate(curve) if m} for curve in curves)
    return bool(others) and all(curve == first for curve in others)


def bullets(sentences: Iterable[str]) -> list[Table]:
    """A list with a hanging indent, or nothing."""
    grid = Table.grid(padding=(0, 1))
    grid.add_column()
    grid.add_column(overflow="fold")
    for sentence in sentences:
        grid.add_row(line(Toned("•", "muted")), line(sentence))
    return [grid] if grid.rows else []


def spaced(first: RenderableType, *others: RenderableType) -> Group:
    """The parts, with an empty line between each two."""
    return Group(first, *(part for other in others for part in ("", other)))


def _tables(*listings: Listing) -> list[Table]:
    return [table(*listing) for listing in listings if listing.rows]
