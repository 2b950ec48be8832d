"""A store's runs over time, with one line for each suite, arm and metric.

A line breaks wherever the instrument changed. Where the store has a bridge between the two
instruments, the break shows their offset.
"""

import os
from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, datetime
from itertools import groupby
from pathlib import Path
from typing import NamedTuple
from urllib.parse import quote

from harness.agreement.bridge import read_bridges, scorer_of
from harness.agreement.result import Bridge
from harness.analysis.grid import COMPLETION
from harness.analysis.result import ArmReport, Delta, Mean, Report
from harness.analysis.stored import read_report
from harness.core.errors import HarnessError, InputError
from harness.core.instrument import Instrument, Metric
from harness.core.manifest import Manifest
from harness.files.opening import StrPath
from harness.report.page import write_page
from harness.store.pins import read_pins
from harness.store.sealed import UNFINISHED, is_sealed, read_manifest, refuse_a_run, sealed_runs
from harness.trends.rendering import trend_page
from harness.trends.result import InstrumentOffset, Trend, TrendPoint, TrendSegment, TrendSeries

_NOT_CHARTED = {
    "noise": "it holds reruns for a noise floor",
    "sweep": "it holds a sweep, whose cases differ in depth",
    "partial": "it holds cases or arms that were picked by hand",
    "baseline": "it holds the pinned arm's sessions on new cases",
}


def trend(store: StrPath = "runs", *, out: StrPath | None = None) -> Trend:
    """Chart each arm's scores over the store's runs, into `out` or into the store."""
    folder = Path(store)
    refuse_a_run(folder, "name the store that holds it")
    result = trend_of(folder)
    if not (result.series or result.left_out):
        raise InputError(f"{folder} holds no sealed run: name the config's `store`")
    page = folder / "trend.html" if out is None else Path(out)
    refuse_a_run(page.parent)

    def address(run: Path) -> str:
        report = Path(os.path.relpath(run / "report.html", page.parent))
        return quote(report.as_posix()) if (run / "report.html").exists() else ""

    write_page(page, "Trend", trend_page(result, address))
    return result.model_copy(update={"page": page})


class _Reading(NamedTuple):
    arm: str
    metric: Metric
    instrument: Instrument
    point: TrendPoint
    origin: str
    scored_at: datetime


def unfinished_runs(store: Path) -> dict[Path, datetime]:
    """The runs that are under way or were left, each with the time that it was last written to."""
    found = {}
    for state in sorted(store.rglob(UNFINISHED)):
        folder = state.parent
        # A hidden folder holds the work of a curation, which makes no run.
        if not is_sealed(folder) and not folder.name.startswith("."):
            with suppress(FileNotFoundError):  # it was sealed just now
                files = [state, *folder.glob("journal/*")]
                found[folder] = datetime.fromtimestamp(max(f.stat().st_mtime for f in files), UTC)
    return found


def trend_of(store: Path) -> Trend:
    """Put every run of a store either on a line or among those left out."""
    pinned = {(pin.run_id, pin.arm) for pin in read_pins(store)}
    readings: list[_Reading] = []
    left_out = {
        str(folder): f"it is unfinished, and was last written to at {at:%Y-%m-%d %H:%M}"
        for folder, at in unfinished_runs(store).items()
    }
    for folder in sealed_runs(store):
        try:
            manifest = read_manifest(folder)
            if why := _NOT_CHARTED.get(manifest.origin.kind):
                left_out[str(folder)] = why
            elif manifest.sample:
                left_out[str(folder)] = "it scores a sample of another run's cases"
            elif not (report := read_report(folder, manifest)).valid:
                left_out[str(folder)] = "it has no valid measurement"
            elif found := list(_readings(folder, manifest, report, pinned)):
                readings += found
            else:
                left_out[str(folder)] = "it has no scores"
        except HarnessError as error:
            left_out[str(folder)] = str(error)
    lines: dict[tuple[str, str, str], list[_Reading]] = {}
    for each in sorted(readings, key=lambda each: each.point.created_at):
        lines.setdefault((each.instrument.suite.name, each.arm, each.metric.name), []).append(each)
    try:
        bridges = read_bridges(store)
    except HarnessError as error:
        bridges = []
        left_out["the bridges"] = str(error)
    series = [
        TrendSeries(
            suite=suite, arm=arm, metric=line[-1].metric, segments=list(_segments(line, bridges))
        )
        for (suite, arm, _), line in lines.items()
    ]
    charted = {point.run for each in series for part in each.segments for point in part.points}
    for folder in sorted({each.point.run for each in readings} - charted):
        left_out[str(folder)] = "another run has the same sessions under the same instrument"
    return Trend(store=store, series=series, left_out=left_out)


def _readings(
    folder: Path, manifest: Manifest, report: Report, pinned: set[tuple[str, str]]
) -> Iterator[_Reading]:
    floors = report.noise_floor.metrics if report.noise_floor else {}
    bands = {
        name: (mean.mean - floors[name], mean.mean + floors[name])
        for name, mean in _means(report.arms[report.baseline]).items()
        if name in floors
    }
    for arm in report.arms.values():
        if arm.run_id != manifest.id:
            continue  # the pinned baseline has a point of its own
        means = _means(arm)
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
                    noise_band=bands.get(metric.name),
                )
                yield _Reading(
                    arm.name_in_run,
                    metric,
                    manifest.instrument,
                    point,
                    manifest.origin.id,
                    manifest.created_at,
                )


def _means(arm: ArmReport) -> dict[str, Mean]:
    means = dict(arm.metrics)
    if done := arm.end_to_end:
        means[COMPLETION.name] = Mean(mean=done.rate, ci95=done.wilson95, n=done.n)
    return means


def _segments(line: list[_Reading], bridges: list[Bridge]) -> Iterator[TrendSegment]:
    stretches = _stretches(line)
    previous = stretches[0][0].instrument
    for readings in stretches:
        arm, metric, instrument, *_ = readings[0]
        played = [each for each in readings if not each.point.rescored]
        yield TrendSegment(
            instrument=instrument.hash,
            changed=previous.differences(instrument),
            since=min(each.scored_at for each in played or readings),
            seam=_offset_between(bridges, previous, instrument, metric, arm),
            points=[each.point for each in readings],
        )
        # An instrument that was only tried on old sessions is not what the next one follows.
        if played:
            previous = instrument


def _stretches(line: list[_Reading]) -> list[list[_Reading]]:
    """Runs in a row under one instrument. Rescored ones extend its latest stretch backwards."""
    as_played = (each for each in line if not each.point.rescored)
    stretches = [list(runs) for _, runs in groupby(as_played, lambda each: each.instrument.hash)]
    latest = {stretch[0].instrument.hash: stretch for stretch in stretches}
    seen = {(each.origin, each.instrument.hash) for stretch in stretches for each in stretch}
    # Of the same sessions under the same instrument, the one that was pinned is shown.
    for each in sorted(line, key=lambda each: not each.point.pinned):
        instrument = each.instrument.hash
        if (each.origin, instrument) not in seen:
            seen.add((each.origin, instrument))
            if instrument not in latest:
                stretches.append(latest.setdefault(instrument, []))
            latest[instrument].append(each)
    for stretch in stretches:
        stretch.sort(key=lambda each: each.point.created_at)
    return sorted(stretches, key=lambda stretch: stretch[-1].point.created_at)


def _offset_between(
    bridges: list[Bridge], before: Instrument, after: Instrument, metric: Metric, arm: str
) -> InstrumentOffset | None:
    """Take the offset from the bridge with most units that joins the two, in either direction.

    One that was measured on this suite comes before any other.
    """
    wanted = scorer_of(before, metric), scorer_of(after, metric)
    if wanted[0] == wanted[1]:
        return None
    found = [
        ((bridge.old.suite.name == after.suite.name, each.offset.n, bridge.created_at), sign, each)
        for bridge in bridges
        for each in bridge.metrics
        for sign, start, end in ((1, bridge.old, bridge.new), (-1, bridge.new, bridge.old))
        if each.old.name == each.new.name == metric.name
        and (scorer_of(start, metric), scorer_of(end, metric)) == wanted
    ]
    if not found:
        return None
    _, sign, best = max(found, key=lambda each: each[0])
    own = best.per_arm.get(arm)
    return InstrumentOffset(
        offset=_turned(best.offset, sign),
        differs_by_arm=best.differs_by_arm,
        arm_offset=_turned(own, sign) if own else None,
        unexplained=before.differences(after, "size", "playing"),
    )


def _turned(offset: Delta, sign: int) -> Delta:
    interval = tuple(sorted(sign * bound for bound in offset.ci95)) if offset.ci95 else None
    return offset.model_copy(update={"delta": sign * offset.delta, "ci95": interval})
