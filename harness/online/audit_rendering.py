"""An audit for people."""

from collections.abc import Iterator, Mapping
from typing import TypeVar

from harness.core.forecast import NO_LAUNCH_DECISION
from harness.core.wording import MISSING, count_of, interval, number, percent, plural, share
from harness.online.result import (
    Audit,
    Backtest,
    CallAgreement,
    CohortName,
    LedgerAudit,
    Rival,
    Stratum,
    Verdict,
)
from harness.report.blocks import (
    Block,
    Folded,
    Headline,
    Listing,
    Notes,
    Section,
    SideBySide,
    Tiles,
)
from harness.report.charts import Chart, Points, Reference
from harness.report.forecast import digits_for
from harness.report.text import Cell, Tone, Toned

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
Part = TypeVar("Part")
_COHORTS: dict[CohortName, str] = {
    "after_freeze": "after freeze",
    "held_out": "held out",
    "fitted": "fitted on",
    "all": "all",
}
_COUNTS = ["Calls", "Online", "Right", "Wrong", "F1"]


def render_audit(audit: Audit) -> list[Block]:
    verdict, _, facts = audit.summary.partition(". ")
    checks = [f"{n}. {each.layer}: {each.advice}" for n, each in enumerate(audit.checks, 1)]
    cohorts = {_COHORTS[name]: each for name, each in audit.cohorts.items() if audit.map}
    shared = next((each.contrasts for each in audit.evaluators.values()), 0)
    agreement = [
        _agreements("By cohort", _with_raw(cohorts)),
        _accuracy(audit),
        _agreements("By tier", _with_raw(_spelt(audit.strata))),
        _ranking(audit),
        _margins(audit),
    ]
    rivals = [
        _agreements("Baselines", _spelt(audit.baselines)),
        _agreements(f"Evaluators, on {plural(shared, 'shared contrast')}", audit.evaluators),
        _refits(audit),
    ]
    sensitivity: list[Block] = [
        _agreements("By online confidence level", audit.levels),
        _agreements("By horizon", {f"{k} days": each for k, each in audit.horizons.items()}),
        Folded("By experiment", [_agreements("", audit.by_experiment)]),
    ]
    return [
        Headline(f"{verdict}.", _TONES[audit.verdict], _scope(audit), [facts]),
        Tiles(_figures(audit)),
        Notes(checks, "Check, in this order"),
        Section("Offline against online", [SideBySide([_plot(audit, c) for c in audit.cohorts])]),
        Section("Agreement", agreement),
        Section("Rivals", rivals),
        Section("Sensitivity", sensitivity),
        Section("Over time", [*_backtest(audit.backtest), *_ledger(audit.ledger)]),
        Notes(_notes(audit)),
    ]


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
        ranges = f"resampled {_percent_range(audit.f1_resampled, 1)}"
        ranges += f", leaving one out {_percent_range(audit.f1_leave_one_out, 1)}"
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


def _plot(audit: Audit, cohort: CohortName) -> Chart:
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
    return Chart(
        [*series, Reference(x=0), Reference(y=0)],
        title="Offline against online" + (f": {_COHORTS[cohort]}" if audit.map else ""),
        x="Forecast" if audit.map else "Offline delta",
        y="Online delta",
        caption="One point for each contrast, with its stability and its online interval.",
    )


def _spelt(parts: Mapping[str, Part]) -> dict[str, Part]:
    return {name.replace("_", " "): each for name, each in parts.items()}


def _with_raw(strata: Mapping[str, Stratum]) -> dict[str, CallAgreement]:
    rows: dict[str, CallAgreement] = {}
    for name, each in strata.items():
        rows[name] = each
        if each.raw:
            rows[f"{name}, raw"] = each.raw
    return rows


def _size(value: float) -> str:
    return number(value, digits_for(value))


def _percent_range(bounds: tuple[float, float] | None, digits: int = 0) -> str:
    return interval([100 * each for each in bounds] if bounds else None, digits)


def _counts(found: CallAgreement) -> list[Cell]:
    wrong = Toned(f"{found.wrong_direction:,}", "bad") if found.wrong_direction else 0
    return [found.calls, found.significant, found.correct, wrong, number(100 * found.f1_micro, 1)]


def _agreements(title: str, parts: Mapping[str, CallAgreement]) -> Listing:
    """The size, the range and the lead get a column only where they add something."""
    sizes_agree = len(parts) > 1 and len({each.contrasts for each in parts.values()}) == 1
    rows: list[list[Cell]] = [
        [
            name,
            "" if sizes_agree else each.contrasts,
            *_counts(each),
            _percent_range(each.f1_resampled),
            _lead(each) if isinstance(each, Rival) else "",
        ]
        for name, each in parts.items()
    ]
    return Listing(["", "N", *_COUNTS, "Range", "Behind by"], rows, title)


def _lead(rival: Rival) -> str:
    lead = number(100 * rival.lead, 0)
    return f"{lead} {_percent_range(rival.lead_resampled)}" if rival.lead_resampled else lead


def _accuracy(audit: Audit) -> Listing:
    rows: list[list[Cell]] = [
        [
            _COHORTS[name],
            _size(found.h90),
            _size(found.mean_absolute_error),
            share(found.covered, found.contrasts),
        ]
        for name, cohort in audit.cohorts.items()
        if (found := cohort.accuracy)
    ]
    return Listing(["", "H90", "Mean error", "In the 95% prediction"], rows, "Size of the effect")


def _ranking(audit: Audit) -> Listing:
    rows: list[list[Cell]] = []
    if (found := audit.ranking) and found.places:
        rows = [
            ["top", share(found.top, found.places), share(found.top_forgiven, found.places)],
            ["bottom", *(share(n, found.places) for n in (found.bottom, found.bottom_forgiven))],
        ]
    return Listing(["", "Exact", "Forgiving unresolved swaps"], rows, "Tails of the ranking")


def _margins(audit: Audit) -> Listing:
    rows: list[list[Cell]] = [
        [
            percent(step.share_of_calls),
            share(step.calls, audit.contrasts),
            share(step.correct, step.calls),
            step.wrong_direction,
        ]
        for step in audit.margins
    ]
    return Listing(["Kept", "Coverage", "Precision", "Wrong"], rows, "Keeping the surest calls")


def _refits(audit: Audit) -> Listing:
    rows: list[list[Cell]] = [
        [name, *_counts(each), _size(each.h90), _size(each.mean_absolute_error)]
        for name, each in audit.refits.items()
    ]
    return Listing(["Left out", *_COUNTS, "H90", "Mean error"], rows, "Refits")


def _backtest(backtest: Backtest | None) -> Iterator[Block]:
    if backtest is None:
        return
    origins = backtest.origins
    maps = count_of(sum(bool(each.features) for each in origins), len(origins))
    yield _agreements(
        f"Rolling-origin backtest, with a map at {maps} origins", {"pooled": backtest.pooled}
    )
    rows: list[list[Cell]] = [
        [
            str(each.date),
            each.earlier_experiments,
            *_counts(each.agreement),
            ", ".join(each.features) or MISSING,
        ]
        for each in origins
    ]
    yield Folded("By origin", [Listing(["", "Fitted on", *_COUNTS, "Features"], rows)])


def _ledger(ledger: LedgerAudit | None) -> Iterator[Block]:
    if ledger is None:
        return
    counts: list[Cell] = ["contrasts", ledger.before, ledger.not_before, ledger.unrecorded]
    headers = ["", "Before the experiment", "On its day or later", "Never"]
    yield Listing(headers, [counts], "When the forecast was recorded")
    if ledger.agreement:
        yield _agreements("Calls as recorded", {"before the experiment": ledger.agreement})
    rows: list[list[Cell]] = [
        [
            each.experiment,
            f"{each.treatment} against {each.control}",
            f"{each.made_at:%Y-%m-%d %H:%M}",
            number(each.forecast, digits_for(abs(each.forecast)), signed=True),
            each.call,
            Toned("yes", "good") if each.came_before else Toned("no", "unsure"),
        ]
        for each in ledger.forecasts
    ]
    headers = ["Experiment", "Contrast", "Recorded (UTC)", "Forecast", "Call", "Came before"]
    yield Folded("Forecasts on record", [Listing(headers, rows)])
