"""A store's runs over time."""

from datetime import datetime
from pathlib import Path

from harness.analysis.result import Delta
from harness.core.frozen import Frozen, Interval, Versioned
from harness.core.instrument import Metric


class TrendPoint(Frozen):
    run: Path
    run_id: str
    created_at: datetime
    """When the sessions were played, also where they were scored again later."""
    rescored: bool = False
    commit: str | None
    arm_hash: str
    mean: float
    ci95: Interval | None
    n: int
    """Units; for completion, sessions."""
    pinned: bool
    gate: str | None
    """The gate's outcome."""
    noise_band: Interval | None = None
    """The mean of the run's baseline, less and plus the noise floor in the run's report."""


class InstrumentOffset(Frozen):
    """What a bridge says of a break in a trend's line."""

    offset: Delta
    differs_by_arm: bool
    arm_offset: Delta | None
    """That of the line's arm, if the bridge had one of that name."""
    unexplained: list[str]
    """Parts that changed too, and that scoring the same sessions cannot bridge."""


class TrendSegment(Frozen):
    """Consecutive runs under one instrument. No line joins two segments."""

    instrument: str
    changed: list[str]
    """The parts of the instrument that differ from the previous segment's."""
    since: datetime
    """When its first run was played or, if all were only scored again, when that was first done."""
    seam: InstrumentOffset | None = None
    """The offset from the previous segment, where the store has a bridge."""
    points: list[TrendPoint]


class TrendSeries(Frozen):
    suite: str
    arm: str
    metric: Metric
    segments: list[TrendSegment]


class Trend(Versioned):
    store: Path
    series: list[TrendSeries]
    left_out: dict[str, str]
    """Runs that are not charted, by folder, with the reason."""
    page: Path | None = None
    """Where the chart was written."""
