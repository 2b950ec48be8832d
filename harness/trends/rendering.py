"""A store's runs over time, in the terminal and as a page. No line joins two instruments."""

import os
from collections import defaultdict
from collections.abc import Callable, Iterator
from datetime import datetime
from pathlib import Path

from harness.analysis.scales import Scale
from harness.core.wording import MISSING, plural
from harness.report.blocks import (
    Block,
    Headline,
    Listing,
    Notes,
    Section,
    SideBySide,
)
from harness.report.charts import Chart, LineSeries, Mark, Points, Reference
from harness.report.summary import verdict
from harness.report.text import Cell, Link, sparkline
from harness.trends.result import Trend, TrendPoint, TrendSegment, TrendSeries

_RECENT_RUNS = 20
_MOST_BANDS = 4

Address = Callable[[Path], str]
"""Gives the address of a run's page, or nothing if it has none."""


def render_trend(trend: Trend) -> list[Block]:
    blocks: list[Block] = [_headline(trend)]
    for suite, series in _by_suite(trend).items():
        rows = [[each.arm, each.metric.name, *_recent(each)] for each in series]
        headers = ["Arm", "Metric", "Runs", "Recent", "Latest [95%]", "n"]
        blocks += [Listing(headers, rows, suite), Notes(_breaks(series))]
    left_out = [f"Left out {folder}: {why}" for folder, why in trend.left_out.items()]
    return [*blocks, Notes(left_out), f"Charts: {trend.page}" if trend.page else None]


def trend_page(trend: Trend, address: Address) -> list[Block]:
    caution = (
        "A line breaks wherever the instrument changed: numbers on either side do not compare."
    )
    blocks: list[Block] = [Headline(_headline(trend), "muted", caution)]
    for suite, series in _by_suite(trend).items():
        charts = SideBySide(_charts(series, address))
        blocks.append(Section(suite, [charts, Notes(_breaks(series)), _runs(series, address)]))
    left_out = [
        [Link(name.removeprefix(f"{trend.store}{os.sep}"), address(Path(name))), why]
        for name, why in trend.left_out.items()
    ]
    return [*blocks, Section("Not charted", [Listing(["Run", "Why"], left_out)])]


def _by_suite(trend: Trend) -> dict[str, list[TrendSeries]]:
    suites = defaultdict(list)
    for series in trend.series:
        suites[series.suite].append(series)
    return suites


def _points(series: TrendSeries) -> list[TrendPoint]:
    return [point for segment in series.segments for point in segment.points]


def _headline(trend: Trend) -> str:
    runs = {point.run_id: point.created_at for each in trend.series for point in _points(each)}
    more = f" {plural(len(trend.left_out), 'other')} left out." if trend.left_out else ""
    if not runs:
        return f"{trend.store} has no run to chart."
    first, last = min(runs.values()), max(runs.values())
    return f"{plural(len(runs), 'run')} from {first:%Y-%m-%d} to {last:%Y-%m-%d}.{more}"


def _breaks(series: list[TrendSeries]) -> list[str]:
    changes: dict[tuple[datetime, str], dict[str, None]] = defaultdict(dict)
    for each in series:
        for segment in (segment for segment in each.segments if segment.changed):
            when = segment.since, ", ".join(segment.changed)
            changes[when] |= dict.fromkeys(_offset_sentences(each, segment))
    breaks = []
    for (at, parts), sentences in sorted(changes.items()):
        first = f"{at:%Y-%m-%d %H:%M}: the instrument changed ({parts}), so the line breaks."
        breaks.append(" ".join([first, *sentences]))
    return breaks


def _offset_sentences(series: TrendSeries, segment: TrendSegment) -> Iterator[str]:
    name, scale = series.metric.name, Scale.of(series.metric)
    if (bridged := segment.seam) is None:
        return
    if not bridged.differs_by_arm:
        yield f"On the same sessions, {name} moves by {scale.delta(bridged.offset)}."
    else:
        yield f"It moves {name} differently for each arm, so no single offset is valid."
        if bridged.arm_offset:
            yield f"That of {series.arm} moves by {scale.delta(bridged.arm_offset)}."
    if bridged.unexplained:
        yield f"No offset allows for the change of {', '.join(bridged.unexplained)}."


def _break_label(series: TrendSeries, segment: TrendSegment) -> str:
    label = ", ".join(segment.changed)
    if (bridged := segment.seam) is None:
        return label
    if bridged.differs_by_arm:
        return f"{label}: offset differs by arm"
    return f"{label}: offset {Scale.of(series.metric).delta(bridged.offset)}"


def _recent(series: TrendSeries) -> list[Cell]:
    points = _points(series)
    means: list[float | None] = []
    for segment in series.segments:
        means += [None, *(point.mean for point in segment.points)]
    means = means[1:][-_RECENT_RUNS:]
    known = [mean for mean in means if mean is not None]
    curve = sparkline(means, min(known), max(known)).replace(" ", "┊")
    last = points[-1]
    return [len(points), curve, Scale.of(series.metric).value(last.mean, last.ci95), last.n]


def _charts(series: list[TrendSeries], address: Address) -> list[Chart]:
    arms = list(dict.fromkeys(each.arm for each in series))
    marks: dict[str, list[Mark]] = defaultdict(list)
    for each in series:
        scale, drawn = Scale.of(each.metric), marks[each.metric.name]
        for segment in each.segments:
            points = segment.points
            drawn.append(
                LineSeries(
                    each.arm,
                    x=[point.created_at for point in points],
                    y=[point.mean * scale.factor for point in points],
                    bounds=[scale.bounds(p.ci95) for p in points if len(arms) <= _MOST_BANDS],
                    notes=[f"{point.run.name}, n = {point.n:,}" for point in points],
                    links=[address(point.run) for point in points],
                    color=arms.index(each.arm),
                )
            )
            if (floor := _noise_floor(points, scale)).x and floor not in drawn:
                drawn.insert(0, floor)
            change = Reference(x=segment.since, label=_break_label(each, segment))
            if segment.changed and change not in drawn:
                drawn.append(change)
        if pinned := [point for point in _points(each) if point.pinned]:
            times, means = [p.created_at for p in pinned], [p.mean * scale.factor for p in pinned]
            links = [address(point.run) for point in pinned]
            drawn.append(Points("pinned baseline", times, means, links=links, color="strong"))
    units = {each.metric.name: Scale.of(each.metric).suffix for each in series}
    return [Chart(drawn, name, y=units[name] or "Mean") for name, drawn in marks.items()]


def _noise_floor(points: list[TrendPoint], scale: Scale) -> LineSeries:
    bands = {p.created_at: band for p in points if (band := scale.bounds(p.noise_band))}
    middles = [sum(band) / 2 for band in bands.values()]
    name = "baseline and noise floor"
    return LineSeries(name, list(bands), middles, list(bands.values()), color="unsure", dashed=True)


def _run_name(point: TrendPoint) -> str:
    name = f"{point.run.name} (pinned)" if point.pinned else point.run.name
    return f"{name} (rescored)" if point.rescored else name


def _runs(series: list[TrendSeries], address: Address) -> Listing:
    """A row for each arm of each run, from the newest."""
    metrics = list(dict.fromkeys(each.metric.name for each in series))
    rows: dict[tuple[str, str], list[Cell]] = {}
    for each in series:
        for segment in each.segments:
            for point in segment.points:
                about: list[Cell] = [
                    f"{point.created_at:%Y-%m-%d %H:%M}",
                    Link(_run_name(point), address(point.run)),
                    (point.commit or "")[:8],
                    segment.instrument[:8],
                    verdict(point.gate) if point.gate else "",
                    each.arm,
                ]
                row = rows.setdefault((point.run_id, each.arm), [*about, *[MISSING] * len(metrics)])
                value = Scale.of(each.metric).value(point.mean)
                row[len(about) + metrics.index(each.metric.name)] = f"{value} (n = {point.n:,})"
    newest_first = sorted(rows.values(), key=lambda row: str(row[0]), reverse=True)
    headers = ["Time", "Run", "Commit", "Instrument", "Gate", "Arm", *metrics]
    return Listing(headers, newest_first, "Runs")
