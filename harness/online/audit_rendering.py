"""An audit for people: the same tables in the terminal and on a page, which adds the plots."""

from pathlib import Path

from markupsafe import Markup
from rich.console import Group, RenderableType

from harness.core.forecast import NO_LAUNCH_DECISION
from harness.core.wording import percent, plural
from harness.online.audit_tables import COHORTS, percent_range, sections
from harness.online.result import Audit, CohortName, Verdict
from harness.report.charts import Points, Reference, chart
from harness.report.page import write_page
from harness.report.text import Tone, Toned, line, table

_TONES: dict[Verdict, Tone] = {
    "agrees": "good",
    "poor": "bad",
    "no_signal": "bad",
    "cannot_tell": "unsure",
}
_OUTCOMES: dict[str, tuple[str, Tone | int]] = {
    "correct": ("correct call", "good"),
    "wrong_direction": ("wrong direction", "bad"),
    "unconfirmed": ("called, not significant", "unsure"),
    "missed": ("significant, not called", 0),
    "quiet": ("neither", "muted"),
}
_LEGEND = (
    "Online counts significant results. A call is right when it matches one, and wrong when it "
    "has the opposite sign. F1 and leads are in per cent, and ranges come from resampling whole "
    "experiments."
)


def render_audit(audit: Audit) -> Group:
    parts: list[RenderableType] = [
        line(Toned(audit.summary, _TONES[audit.verdict])),
        line(_scope(audit)),
        line(),
    ]
    parts += [
        line(f"{label}: ", Toned(value, "strong"), f" ({detail})")
        for label, value, detail in _figures(audit)
    ]
    for tables in sections(audit).values():
        for each in tables:
            if each.in_terminal:
                parts += [line(), table(each.headers, each.rows, each.title)]
    if audit.checks:
        parts.append(line(Toned("\nCheck, in this order", "strong")))
        for position, check in enumerate(audit.checks, 1):
            parts.append(line(Toned(f"{position}. {check.layer}: ", "strong"), check.advice))
    return Group(*parts, line(), *map(line, _notes(audit)))


def write_audit_page(path: Path, audit: Audit) -> None:
    write_page(
        path,
        "online/audit.html",
        title="Online audit",
        audit=audit,
        tone=_TONES[audit.verdict],
        scope=_scope(audit),
        figures=_figures(audit),
        plots=[_plot(audit, cohort) for cohort in audit.cohorts],
        sections=sections(audit),
        notes=_notes(audit),
    )


def _scope(audit: Audit) -> str:
    subject = f"Map {audit.map}" if audit.map else "The raw offline score"
    which = {
        "all": "",
        "after_freeze": " after its freeze",
        "held_out": " that it was not fitted on, though they are not dated after its freeze",
        "fitted": " that it was fitted on",
    }
    return (
        f"{subject}, on {plural(audit.contrasts, 'contrast')} from "
        f"{plural(audit.experiments, 'experiment')}{which[audit.headline]}."
    )


def _figures(audit: Audit) -> list[tuple[str, str, str]]:
    ranges = "one experiment gives no range"
    if audit.f1_resampled:
        ranges = f"resampled {percent_range(audit.f1_resampled, 1)}"
        ranges += f", leaving one out {percent_range(audit.f1_leave_one_out, 1)}"
    calls = plural(audit.calls, "call")
    return [
        ("Micro F1", percent(audit.f1_micro, 1), ranges),
        ("Macro F1", percent(audit.f1_macro, 1), f"over {plural(audit.experiments, 'experiment')}"),
        ("Precision", percent(audit.precision, 1), f"{audit.correct:,} of {calls}"),
        (
            "Recall",
            percent(audit.recall, 1),
            f"{audit.correct:,} of {plural(audit.significant, 'significant result')}",
        ),
        ("Power-aware precision", percent(audit.power_aware_precision, 1), f"over {calls}"),
        ("Wrong direction", f"{audit.wrong_direction:,}", f"of {calls}"),
    ]


def _notes(audit: Audit) -> list[str]:
    notes = [*audit.notes, *(f"No {part}: {why}." for part, why in audit.skipped.items())]
    if audit.ranking and audit.ranking.unlinked:
        names = ", ".join(audit.ranking.unlinked)
        notes.append(f"Not ranked, as their contrasts do not link all their arms: {names}.")
    return [*notes, _LEGEND, NO_LAUNCH_DECISION]


def _plot(audit: Audit, cohort: CohortName) -> Markup:
    series = []
    for outcome, (name, color) in _OUTCOMES.items():
        if points := [p for p in audit.points if (p.cohort, p.outcome) == (cohort, outcome)]:
            series.append(
                Points(
                    name,
                    x=[point.offline for point in points],
                    y=[point.online for point in points],
                    bounds=[point.online_interval for point in points],
                    x_bounds=[point.offline_interval for point in points],
                    notes=[point.name for point in points],
                    color=color,
                )
            )
    return chart(
        *series,
        Reference(x=0),
        Reference(y=0),
        title="Offline against online" + (f": {COHORTS[cohort]}" if audit.map else ""),
        x="Forecast" if audit.map else "Offline delta",
        y="Online delta",
        caption="One point for each contrast, with its stability and its online interval.",
    )
