"""A store's runs over time, in lines that break wherever the instrument changed."""

from collections.abc import Iterator
from itertools import groupby
from pathlib import Path
from typing import NamedTuple

from harness.agreement.bridge import read_bridges
from harness.agreement.result import Bridge
from harness.analysis.grid import COMPLETION
from harness.analysis.result import Mean, Report
from harness.analysis.stored import read_report
from harness.core.errors import HarnessError
from harness.core.instrument import Instrument, Metric
from harness.core.manifest import Manifest
from harness.store.pins import read_pins
from harness.store.sealed import read_manifest, sealed_runs
from harness.trends.offsets import seam_between
from harness.trends.result import Trend, TrendPoint, TrendSegment, TrendSeries

_NOT_CHARTED = {
    "noise": "it holds reruns for a noise floor",
    "sweep": "it holds a sweep, whose cases differ in depth",
}


class _Reading(NamedTuple):
    arm: str
    metric: Metric
    instrument: Instrument
    point: TrendPoint
    origin: str


def trend_of(store: Path) -> Trend:
    pinned = {(pin.run_id, pin.arm) for pin in read_pins(store)}
    readings: list[_Reading] = []
    left_out = {}
    for folder in sealed_runs(store):
        try:
            manifest = read_manifest(folder)
            if why := _NOT_CHARTED.get(manifest.origin.kind):
                left_out[str(folder)] = why
            elif manifest.sample:
                left_out[str(folder)] = "it scores a sample of another run's cases"
            elif (report := read_report(folder, manifest)).valid:
                readings += _readings(folder, manifest, report, pinned)
            else:
                left_out[str(folder)] = "it has no valid measurement"
        except HarnessError as error:
            left_out[str(folder)] = str(error)
    lines: dict[tuple[str, str, str], list[_Reading]] = {}
    for each in sorted(readings, key=lambda each: each.point.created_at):
        lines.setdefault((each.instrument.suite.name, each.arm, each.metric.name), []).append(each)
    try:
        bridges = read_bridges(store)
    except HarnessError as error:
        bridges, left_out["the bridges"] = [], str(error)
    series = [
        TrendSeries(
            suite=suite, arm=arm, metric=line[-1].metric, segments=list(_segments(line, bridges))
        )
        for (suite, arm, _), line in lines.items()
    ]
    return Trend(store=store, series=series, left_out=left_out)


def _readings(
    folder: Path, manifest: Manifest, report: Report, pinned: set[tuple[str, str]]
) -> Iterator[_Reading]:
    for arm in report.arms.values():
        if arm.run_id != manifest.id:
            continue  # the pinned baseline has a point of its own
        means = dict(arm.metrics)
        if done := arm.end_to_end:
            means[COMPLETION.name] = Mean(mean=done.rate, ci95=done.wilson95, n=done.n)
        for metric in report.metrics:
            if mean := means.get(metric.name):
                point = TrendPoint(
                    run=folder,
                    run_id=manifest.id,
                    created_at=manifest.origin.at,
                    rescored=manifest.kind == "rescore",
                    commit=manifest.commit,
                    arm_hash=arm.hash,
                    mean=mean.mean,
                    ci95=mean.ci95,
                    n=mean.n,
                    pinned=(manifest.id, arm.name_in_run) in pinned,
                    gate=report.gate.outcome if report.gate else None,
                )
                yield _Reading(
                    arm.name_in_run, metric, manifest.instrument, point, manifest.origin.id
                )


def _segments(line: list[_Reading], bridges: list[Bridge]) -> Iterator[TrendSegment]:
    stretches = _stretches(line)
    previous = stretches[0][0].instrument
    for readings in stretches:
        arm, metric, instrument, *_ = readings[0]
        yield TrendSegment(
            instrument=instrument.hash,
            changed=previous.differences(instrument),
            seam=seam_between(bridges, previous, instrument, metric, arm),
            points=[each.point for each in readings],
        )
        # An instrument that was only tried on old sessions is not what the next one follows.
        if not all(each.point.rescored for each in readings):
            previous = instrument


def _stretches(line: list[_Reading]) -> list[list[_Reading]]:
    """Runs in a row under one instrument. Rescored ones extend its latest stretch backwards."""
    as_played = (each for each in line if not each.point.rescored)
    stretches = [list(runs) for _, runs in groupby(as_played, lambda each: each.instrument.hash)]
    latest = {stretch[0].instrument.hash: stretch for stretch in stretches}
    seen = {(each.origin, each.instrument.hash) for stretch in stretches for each in stretch}
    # Of the same sessions under the same instrument, the one that was pinned is shown.
    for each in sorted(line, key=lambda each: not each.point.pinned):
        if (each.origin, instrument := each.instrument.hash) not in seen:
            seen.add((each.origin, instrument))
            if instrument not in latest:
                stretches.append(latest.setdefault(instrument, []))
            latest[instrument].append(each)
    for stretch in stretches:
        stretch.sort(key=lambda each: each.point.created_at)
    return sorted(stretches, key=lambda stretch: stretch[-1].point.created_at)
