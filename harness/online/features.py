"""A run's contrasts, with the features that are known before any user meets an arm."""

from collections.abc import Sequence
from dataclasses import replace

import polars as pl

from harness.analysis.arms import describe_arms
from harness.analysis.compared_arms import ComparedArms, refuse_mixed_depths
from harness.analysis.grid import Grid
from harness.analysis.pairs import ArmPair, pair, stability_intervals
from harness.analysis.validity import invalid_reasons
from harness.core.config.policy import AnalysisSpec
from harness.core.errors import InputError, MeasurementError
from harness.core.instrument import Metric
from harness.core.manifest import ArmInfo, Manifest
from harness.online.map import instrument_label
from harness.online.result import ExportedContrast
from harness.store.results import SESSION_KEY, Results

_METRIC = "engagement"
_TURN = [*SESSION_KEY, "turn"]


def pairs_with_control(manifest: Manifest, control: str | None) -> list[ArmPair]:
    """Pair every other arm with the control, which is the first arm unless one is named."""
    arms = list(manifest.arms)
    if len(arms) < 2:
        raise InputError(f"run {manifest.id} has one arm, and a contrast needs two")
    control = arms[0] if control is None else control
    if control not in arms:
        raise InputError(f"run {manifest.id} has no arm {control}; it has: {', '.join(arms)}")
    return [(control, arm) for arm in arms if arm != control]


def contrasts(
    results: Results, pairs: Sequence[ArmPair], experiment: str
) -> list[ExportedContrast]:
    """Measure each pair's deltas, over the turns that both arms reached."""
    manifest = results.manifest
    _check_measured(results)
    grid = Grid(_with_style_metrics(results))
    intervals = stability_intervals(grid, pairs, _METRIC)
    counted = set(results.usage.filter(pl.col("completion_tokens") > 0, role="arm")["arm"].unique())
    found = []
    for arms in pairs:
        if arms not in intervals:
            raise MeasurementError(
                f"run {manifest.id}: {' and '.join(arms)} share fewer than two scored cases"
            )
        engagement = pair(grid, *arms, _METRIC)
        marks, chars = (pair(grid, *arms, name).means for name in ("marks", "chars"))
        before, after = (1000 * m / c if c else 0 for m, c in zip(marks, chars, strict=True))
        tokens = pair(grid, *arms, "tokens").estimate.mean if set(arms) <= counted else None
        found.append(
            ExportedContrast(
                experiment=experiment,
                control=arms[0],
                treatment=arms[1],
                offline_delta=engagement.estimate.mean,
                offline_low=intervals[arms][0],
                offline_high=intervals[arms][1],
                tier_direction=_tier_direction(*(manifest.arms[arm] for arm in arms)),
                output_tokens_delta=tokens,
                formatting_density_delta=after - before,
                cases=len(engagement.case_deltas),
                run=manifest.id,
                instrument=instrument_label(manifest.instrument),
            )
        )
    return found


def _check_measured(results: Results) -> None:
    refuse_mixed_depths(results)
    manifest = results.manifest
    if all(metric.name != _METRIC for metric in manifest.metrics):
        raise InputError(
            "the run has no engagement scores: add `engagement` to the config, and "
            "score the run again with `harness rescore`"
        )
    compared = ComparedArms.of(results)
    policy = AnalysisSpec.model_validate(manifest.config.get("analysis", {}))
    if reasons := invalid_reasons(compared, describe_arms(compared, Grid(results)), policy):
        raise MeasurementError(f"run {manifest.id} is no valid measurement. {' '.join(reasons)}")


def _with_style_metrics(results: Results) -> Results:
    """Lengths and formatting as metrics, so that they are paired exactly as scores are."""
    tokens = results.usage.filter(role="arm").group_by(_TURN).agg(pl.sum("completion_tokens"))
    styles = {
        "tokens": tokens.select(*_TURN, value="completion_tokens"),
        "marks": results.turns.select(*_TURN, value="formatting_marks"),
        "chars": results.turns.select(*_TURN, value="reply_chars"),
    }
    scores = [results.scores.filter(pl.col("metric").eq(_METRIC) | pl.col("error").is_not_null())]
    scores += [table.with_columns(metric=pl.lit(name)) for name, table in styles.items()]
    metrics = [metric for metric in results.manifest.metrics if metric.name == _METRIC]
    metrics += [Metric(name=name, kind="graded", low=0, high=1, scorer="checks") for name in styles]
    return replace(
        results,
        manifest=results.manifest.model_copy(update={"metrics": metrics}),
        scores=pl.concat(scores, how="diagonal_relaxed"),
    )


def _tier_direction(control: ArmInfo, treatment: ArmInfo) -> int | None:
    """Compare the tiers. They are never guessed, as a wrong guess turns the forecast round."""
    if control.tier is not None and treatment.tier is not None:
        return (treatment.tier > control.tier) - (treatment.tier < control.tier)
    same = (control.model, control.agent) == (treatment.model, treatment.agent)
    return 0 if same and (control.model or control.agent) else None
