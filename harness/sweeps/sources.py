"""Which runs a sweep can be read from, and on which metric."""

from collections.abc import Sequence
from pathlib import Path

from harness.analysis.stored import read_report
from harness.core.errors import InputError, MeasurementError
from harness.store.results import Results, read_run
from harness.sweeps.question import SweepRequest
from harness.sweeps.staircase import wanted_sizes, width_at

_NEARLY = 0.8  # a staircase for budgets in tokens was sized by a pilot, and may fall a little short


def read_source(run: Path) -> Results:
    results = read_run(run)
    if results.outcomes["outcome"].eq("skipped").any():
        raise InputError(f"{run} was stopped early, so its arms lack some of the first cases")
    if not (report := read_report(run, results.manifest)).valid:
        raise MeasurementError(f"{run} has no valid measurement: {report.invalid_reasons[0]}")
    return results


def refuse_too_small(run: Path, results: Results, request: SweepRequest) -> None:
    """Refuse a run that is too shallow, or too narrow unless it holds its whole suite."""
    cases = results.cases.height
    was_limited = results.manifest.config.get("limit") == cases
    if (deepest := results.manifest.instrument.depth) < request.depths[-1]:
        raise InputError(f"{run} goes to depth {deepest}: name no deeper --depths")
    for (budget, depth), wanted in wanted_sizes(results, request).items():
        held = width_at(results, depth)
        enough = held >= wanted * (_NEARLY if request.unit == "tokens" else 1)
        if not enough and (held < cases or was_limited):
            raise InputError(
                f"{run} holds {held:,} cases at depth {depth}, and {budget:,} {request.unit} "
                f"buy {wanted:,}: lower the budget, or sweep the config"
            )


def metric_for(names: Sequence[str], named: str | None, *, online: bool) -> str:
    """Choose the metric: the one named, or engagement for online results, or the first."""
    if named is None and names:
        return "engagement" if online and "engagement" in names else names[0]
    if named is None or named not in names:
        wanted = f"no metric is called {named!r}" if named else "a sweep needs a metric"
        raise InputError(f"{wanted}; the metrics are: {', '.join(names) or 'none'}")
    return named
