"""An audit's tables, for the terminal and for the page."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple, TypeVar

from harness.core.wording import MISSING, count_of, interval, number, percent, plural, share
from harness.online.result import Audit, CallAgreement, CohortName, Precedence, Rival, Stratum
from harness.report.forecast import digits_for
from harness.report.text import Cell, Listing, Toned

Part = TypeVar("Part")

COHORTS: dict[CohortName, str] = {
    "after_freeze": "after freeze",
    "held_out": "held out",
    "fitted": "fitted on",
    "all": "all",
}
_COUNTS = ["Calls", "Online", "Right", "Wrong", "F1"]


class AuditTable(NamedTuple):
    title: str
    headers: Sequence[str]
    rows: Sequence[Sequence[Cell]]
    in_terminal: bool = True


def sections(audit: Audit) -> dict[str, list[AuditTable]]:
    cohorts = {COHORTS[name]: each for name, each in audit.cohorts.items() if audit.map}
    shared = next((each.contrasts for each in audit.evaluators.values()), 0)
    everything = {
        "Agreement": [
            _agreements("By cohort", _with_raw(cohorts)),
            _accuracy(audit),
            _agreements("By tier", _with_raw(_spelt(audit.strata))),
            _ranking(audit),
            _margins(audit),
        ],
        "Rivals": [
            _agreements("Baselines", _spelt(audit.baselines)),
            _agreements(f"Evaluators, on {plural(shared, 'shared contrast')}", audit.evaluators),
            _refits(audit),
        ],
        "Sensitivity": [
            _agreements("By online confidence level", audit.levels),
            _agreements("By horizon", {f"{k} days": each for k, each in audit.horizons.items()}),
            _agreements("By experiment", audit.by_experiment)._replace(in_terminal=False),
        ],
        "Over time": [*_backtest(audit), *(_ledger(audit.ledger) if audit.ledger else ())],
    }
    filled = {name: [each for each in tables if each.rows] for name, tables in everything.items()}
    return {name: tables for name, tables in filled.items() if tables}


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


def percent_range(bounds: tuple[float, float] | None, digits: int = 0) -> str:
    return interval(bounds and [100 * each for each in bounds], digits)


def _counts(found: CallAgreement) -> list[Cell]:
    wrong = Toned(f"{found.wrong_direction:,}", "bad") if found.wrong_direction else 0
    return [found.calls, found.significant, found.correct, wrong, number(100 * found.f1_micro, 1)]


def _agreements(title: str, parts: Mapping[str, CallAgreement]) -> AuditTable:
    """The size, the range and the lead get a column only where they add something."""
    rows: list[list[Cell]] = [
        [
            name,
            each.contrasts,
            *_counts(each),
            percent_range(each.f1_resampled),
            _lead(each) if isinstance(each, Rival) else "",
        ]
        for name, each in parts.items()
    ]
    headers = ["", "N", *_COUNTS, "Range", "Behind by"]
    if len(parts) > 1 and len({each.contrasts for each in parts.values()}) == 1:
        headers.remove("N")
        rows = [[name, *rest] for name, _, *rest in rows]
    filled = Listing(headers, rows).without_empty_columns()
    return AuditTable(title, filled.headers, filled.rows)


def _lead(rival: Rival) -> str:
    lead = number(100 * rival.lead, 0)
    return f"{lead} {percent_range(rival.lead_resampled)}" if rival.lead_resampled else lead


def _accuracy(audit: Audit) -> AuditTable:
    rows: list[list[Cell]] = [
        [
            COHORTS[name],
            _size(found.h90),
            _size(found.mean_absolute_error),
            share(found.covered, found.contrasts),
        ]
        for name, cohort in audit.cohorts.items()
        if (found := cohort.accuracy)
    ]
    return AuditTable(
        "Size of the effect", ["", "H90", "Mean error", "In the 95% prediction"], rows
    )


def _ranking(audit: Audit) -> AuditTable:
    rows: list[list[Cell]] = []
    if (found := audit.ranking) and found.places:
        rows = [
            ["top", share(found.top, found.places), share(found.top_forgiven, found.places)],
            ["bottom", *(share(n, found.places) for n in (found.bottom, found.bottom_forgiven))],
        ]
    return AuditTable("Tails of the ranking", ["", "Exact", "Forgiving unresolved swaps"], rows)


def _margins(audit: Audit) -> AuditTable:
    rows: list[list[Cell]] = [
        [
            percent(step.share_of_calls),
            share(step.calls, audit.contrasts),
            share(step.correct, step.calls),
            step.wrong_direction,
        ]
        for step in audit.margins
    ]
    return AuditTable("Keeping the surest calls", ["Kept", "Coverage", "Precision", "Wrong"], rows)


def _refits(audit: Audit) -> AuditTable:
    rows: list[list[Cell]] = [
        [name, *_counts(each), _size(each.h90), _size(each.mean_absolute_error)]
        for name, each in audit.refits.items()
    ]
    return AuditTable("Refits", ["Left out", *_COUNTS, "H90", "Mean error"], rows)


def _backtest(audit: Audit) -> Iterator[AuditTable]:
    if not audit.backtest:
        return
    origins = audit.backtest.origins
    maps = count_of(sum(bool(each.features) for each in origins), len(origins))
    yield _agreements(
        f"Rolling-origin backtest, with a map at {maps} origins", {"pooled": audit.backtest.pooled}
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
    yield AuditTable("By origin", ["", "Fitted on", *_COUNTS, "Features"], rows, in_terminal=False)


def _ledger(ledger: Precedence) -> Iterator[AuditTable]:
    counts: list[Cell] = ["contrasts", ledger.before, ledger.not_before, ledger.unrecorded]
    headers = ["", "Before the experiment", "On its day or later", "Never"]
    yield AuditTable("When the forecast was recorded", headers, [counts])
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
    yield AuditTable("Forecasts on record", headers, rows, in_terminal=False)
