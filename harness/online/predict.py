"""Forecasts for a run's arms, ranked for scarce experiment slots."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np

from harness.core.errors import HarnessError, InputError
from harness.core.forecast import ArmForecast, Call, Forecast
from harness.online.decisions import Estimates, tail_size
from harness.online.features import contrasts, pairs_with_control
from harness.online.history import TIER, TOKENS, folded
from harness.online.ledger import record
from harness.online.map import OnlineMap, instrument_label, read_map
from harness.online.result import ExportedContrast
from harness.store.results import Results

_CALLS: dict[int, Call] = {1: "higher", -1: "lower", 0: "abstain"}
_WHY_UNKNOWN = {
    TIER: "give both arms a `tier` in the config, or ",
    TOKENS: "the run has no count of its tokens, so ",
}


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
