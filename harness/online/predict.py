"""From a run to its contrasts, and through a map to forecasts that rank its arms.

A contrast holds the features that are known before any user meets an arm. They are measured in
one way for an export and for a forecast, so that a map applies to what it was fitted on.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import polars as pl

from harness.analysis.arms import describe_arms
from harness.analysis.compared_arms import ComparedArms, refuse_mixed_depths
from harness.analysis.contrasts import stability_intervals
from harness.analysis.grid import Grid
from harness.analysis.pairs import ArmPair, pair
from harness.analysis.validity import invalid_reasons
from harness.core.config.policy import AnalysisSpec
from harness.core.errors import HarnessError, InputError, MeasurementError
from harness.core.forecast import ArmForecast, Call, Forecast
from harness.core.instrument import Metric
from harness.core.manifest import ArmInfo, Manifest
from harness.online.decisions import Estimates, tail_size
from harness.online.history import TIER, TOKENS, folded
from harness.online.ledger import record
from harness.online.map import OnlineMap, instrument_label, read_map
from harness.online.result import ExportedContrast
from harness.store.results import SESSION_KEY, Results

_CALLS: dict[int, Call] = {1: "higher", -1: "lower", 0: "abstain"}
_WHY_UNKNOWN = {
    TIER: "give both arms a `tier` in the config, or ",
    TOKENS: "the run has no count of its tokens, so ",
}
_METRIC = "engagement"
_TURN = [*SESSION_KEY, "turn"]


def forecast(
    results: Results,
    online_map: OnlineMap,
    *,
    control: str | None = None,
    days: float | None = None,
    given: Mapping[str, Mapping[str, float]] | None = None,
) -> Forecast:
    """Forecast each arm. `given` holds, by folded treatment name, features that the run lacks."""
    manifest = results.manifest
    online_map.check_instrument(instrument_label(manifest.instrument), f"run {manifest.id}")
    horizon = online_map.horizon(online_map.reference_days if days is None else days)
    if days not in (None, horizon.days):
        known = ", ".join(f"{each.days:g}" for each in online_map.horizons)
        raise InputError(f"map {online_map.hash} has no horizon of {days:g} days; it has: {known}")
    rows = contrasts(results, pairs_with_control(manifest, control), manifest.id)
    features = [
        _features(row, online_map, (given or {}).get(folded(row.treatment), {})) for row in rows
    ]
    forecasts = online_map.apply(
        Estimates(*np.array([(r.offline_delta, r.offline_low, r.offline_high) for r in rows]).T),
        {name: np.array([each[name] for each in features]) for name in online_map.terms},
        np.full(len(rows), horizon.days),
    )
    # The residuals know the history's offline error, and a smaller suite has more.
    lowest = np.minimum(forecasts.delta - horizon.prediction_half_width, forecasts.low)
    highest = np.maximum(forecasts.delta + horizon.prediction_half_width, forecasts.high)
    arms = [
        ArmForecast(
            rank=rank,
            treatment=rows[at].treatment,
            forecast=forecasts.delta[at],
            stability_interval=(forecasts.low[at], forecasts.high[at]),
            prediction_interval=(lowest[at], highest[at]),
            call=_CALLS[forecasts.signs[at]],
            features=features[at],
            out_of_range=[
                name
                for name, term in online_map.terms.items()
                if not term.low <= features[at][name] <= term.high
            ],
        )
        for rank, at in enumerate(np.argsort(-forecasts.delta, kind="stable"), 1)
    ]
    order = [arm.treatment for arm in arms]
    order.insert(int(np.sum(forecasts.delta > 0)), rows[0].control)
    places = tail_size(len(order))
    return Forecast(
        run=manifest.id,
        map=online_map.hash,
        frozen_on=online_map.frozen_on,
        horizon_days=horizon.days,
        control=rows[0].control,
        arms=arms,
        top_tail=order[:places],
        bottom_tail=order[::-1][:places],
        notes=_notes(online_map, arms),
    )


def forecast_for_report(
    results: Results, map_path: Path, store: Path
) -> tuple[Forecast | None, list[str]]:
    """The forecast, put on record, or else a note on why not: a report is never lost over it."""
    try:
        made = forecast(results, read_map(map_path))
        record(store, made)
    except (HarnessError, OSError) as error:
        return None, [f"There is no online forecast: {str(error).rstrip('.')}."]
    return made, []


def _features(
    row: ExportedContrast, online_map: OnlineMap, given: Mapping[str, float]
) -> dict[str, float]:
    known = {**given, **row.model_dump(exclude_none=True)}
    for name in online_map.terms:
        if name not in known:
            raise InputError(
                f"map {online_map.hash} needs `{name}` for {row.treatment}: "
                f"{_WHY_UNKNOWN.get(name, '')}give it with `online predict --features TABLE`"
            )
    return {name: float(known[name]) for name in online_map.terms}


def _notes(online_map: OnlineMap, arms: list[ArmForecast]) -> list[str]:
    notes = [
        f"{arm.treatment} is outside the range that the map was fitted on in "
        f"{', '.join(arm.out_of_range)}, so neither interval can be relied on."
        for arm in arms
        if arm.out_of_range
    ]
    if online_map.instrument is None:
        notes.append("The map names no instrument, so this run's could not be checked against it.")
    return notes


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
        marks, chars = (pair(grid, *arms, name).plain_means for name in ("marks", "chars"))
        before, after = (1000 * m / c if c else 0 for m, c in zip(marks, chars, strict=True))
        tokens = pair(grid, *arms, "tokens").by_unit.mean if set(arms) <= counted else None
        found.append(
            ExportedContrast(
                experiment=experiment,
                control=arms[0],
                treatment=arms[1],
                offline_delta=engagement.by_unit.mean,
                offline_low=intervals[arms][0],
                offline_high=intervals[arms][1],
                tier_direction=_tier_direction(*(manifest.arms[arm] for arm in arms)),
                output_tokens_delta=tokens,
                formatting_density_delta=after - before,
                cases=len(engagement.rows.cases.keys),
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
