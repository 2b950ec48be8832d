"""A forecast for people."""

from math import floor, log10

from harness.core.forecast import NO_LAUNCH_DECISION, Call, Forecast
from harness.core.wording import interval, number
from harness.report.blocks import Block, Listing, Notes
from harness.report.text import Cell, Tone, Toned

_TONES: dict[Call, Tone] = {"higher": "good", "lower": "bad", "abstain": "unsure"}


def digits_for(size: float) -> int:
    """Decimals for figures of about this size. A platform may write 0.4% as 0.4 or as 0.004."""
    return min(max(2, 1 - floor(log10(size))), 10) if size > 0 else 2


def render_forecast(forecast: Forecast | None) -> list[Block]:
    if forecast is None:
        return []
    low, high = forecast.arms[0].prediction_interval
    digits = digits_for((high - low) / 2)
    rows: list[list[Cell]] = [
        [
            arm.treatment,
            arm.rank,
            number(arm.forecast, digits, signed=True),
            interval(arm.stability_interval, digits, signed=True),
            interval(arm.prediction_interval, digits, signed=True),
            Toned(arm.call, _TONES[arm.call]),
        ]
        for arm in forecast.arms
    ]
    headers = ["Arm", "Rank", "Forecast", "Stability", "95% prediction", "Call"]
    title = f"Forecast against {forecast.control} after {forecast.horizon_days:g} days online"
    recorded = f", and recorded in {forecast.ledger}" if forecast.ledger else ""
    sentences = [
        f"Top tail: {', '.join(forecast.top_tail)}.",
        f"Bottom tail: {', '.join(forecast.bottom_tail)}.",
        *forecast.notes,
        f"Made with map {forecast.map} of {forecast.frozen_on}{recorded}.",
        NO_LAUNCH_DECISION,
    ]
    return [Listing(headers, rows, title), Notes(sentences)]
