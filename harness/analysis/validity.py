"""What makes a measurement, or a policy for judging it, unusable."""

from collections.abc import Collection, Iterable, Iterator, Mapping

import polars as pl

from harness.analysis.compared_arms import ComparedArms
from harness.analysis.result import ArmReport
from harness.analysis.slices import named_slices
from harness.analysis.unmet_rules import unmet_rules
from harness.core.config.policy import EXPENSES, AnalysisSpec, GateSpec
from harness.core.errors import InputError
from harness.core.session import SIMULATOR_FAULTS
from harness.store.results import SESSION_KEY, Results

MOST_SIMULATOR_FAULTS = 0.2
"""The share of an arm's sessions that may end because the simulated user failed."""


def invalid_reasons(
    compared: ComparedArms, arms: Mapping[str, ArmReport], policy: AnalysisSpec
) -> list[str]:
    reasons = [
        f"Run {run.manifest.id} was sealed with its exclusions accepted."
        for run in compared.runs
        if run.manifest.accepted_exclusions
    ]
    shortfalls = []
    for name, arm in arms.items():
        run = compared.runs[compared.origins[name].run]
        account = arm.accounting
        attempted = account.planned - account.skipped
        expected = run.cases.height * run.manifest.repeats
        faults = {r: n for r, n in arm.session_end_reason.items() if r in SIMULATOR_FAULTS}
        if run.manifest.kind in ("run", "noise") and account.planned < expected:
            shortfalls.append(f"{name} has only {account.planned:,} of its {expected:,} sessions.")
        elif attempted and account.excluded / attempted > policy.max_excluded:
            causes = ", ".join(f"{n:,} {cause}" for cause, n in account.excluded_by_cause.items())
            errors = (each.error.partition("\n")[0] for each in account.exclusions if each.error)
            first = next((f" The first error: {error[:200]}" for error in errors), "")
            shortfalls.append(
                f"{account.excluded:,} of {attempted:,} sessions of {name} were excluded "
                f"({causes}), and {policy.max_excluded * 100:g}% are allowed.{first}"
            )
        elif not account.scored + account.failed:
            shortfalls.append(f"{name} has no session to measure.")
        elif sum(faults.values()) / attempted > MOST_SIMULATOR_FAULTS:
            causes = ", ".join(f"{n:,} {cause}" for cause, n in faults.items())
            shortfalls.append(
                f"The simulated user failed in {sum(faults.values()):,} of {attempted:,} sessions "
                f"of {name} ({causes}), and {MOST_SIMULATOR_FAULTS:.0%} are allowed."
            )
    reasons += unmet_rules(compared.runs)
    return shortfalls + reasons + list(_broken_metrics(compared.results))


def _broken_metrics(results: Results) -> Iterator[str]:
    unusable = ~pl.col("value").is_finite().fill_null(False) & pl.col("error").is_null()
    counts = results.scores.filter(unusable).group_by("arm", "metric", maintain_order=True).len()
    for arm, metric, count in counts.iter_rows():
        yield f"{metric} is not a finite number on {count:,} of the turns of {arm}."
    scored = results.outcomes.filter(outcome="scored").select(SESSION_KEY)
    if results.scores["error"].eq("blocked").any():
        by_metric = results.scores.group_by("arm", "metric", maintain_order=True)
        blocked = by_metric.agg(pl.col("error").eq_missing("blocked").all()).filter("error")
        for arm, name, _ in blocked.iter_rows():
            yield f"The judge's server blocked every turn of {arm}, so it has no {name}."
    for metric in results.manifest.metrics:
        if metric.may_be_unscored:
            continue
        is_due = pl.col("turn").eq(0) | (metric.scope == "session")
        given = results.scores.filter(is_due, metric=metric.name)
        lacking = scored.join(given, SESSION_KEY, "anti", maintain_order="left")
        for arm, count in lacking.group_by("arm", maintain_order=True).len().iter_rows():
            yield f"{metric.name} is missing from {count:,} of the sessions of {arm}."


def check_policy(
    policy: AnalysisSpec,
    gate: GateSpec | None,
    metrics: Collection[str],
    tags: Iterable[Mapping[str, str]],
) -> None:
    """Refuses names that the run will not have, before any work is spent on it.

    `metrics` includes `completion` if a case has a goal, and `tags` are those of each case.
    """
    named = {"analysis.min_effect": list(policy.min_effect), "gate": []}
    if gate:
        named["gate"] = [n for n in gate.metrics if n not in EXPENSES or n == gate.primary]
    for place, names in named.items():
        if unknown := [name for name in names if name not in metrics]:
            known = ", ".join(metrics) or "none"
            raise InputError(
                f"{place}: no metric is called {unknown[0]!r}; the metrics are: {known}"
                + (f". A guardrail may also name {', '.join(EXPENSES)}" if place == "gate" else "")
            )
    if gate and gate.slices:
        slices = {item for each in tags for item in each.items()}
        if empty := [name for name in gate.slices if not named_slices(slices, name)]:
            known = ", ".join(sorted({tag for tag, _ in slices})) or "none"
            raise InputError(f"gate.slices: no case has {empty[0]!r}; the tags are: {known}")
