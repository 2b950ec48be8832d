"""Carries a store's pinned baseline and noise reruns over to a new instrument."""

from collections.abc import Mapping
from pathlib import Path

from harness.analysis.result import Report
from harness.analysis.stored import find_reruns, manifests_in
from harness.core.display import say
from harness.core.errors import InputError, MeasurementError
from harness.core.hashing import content_hash
from harness.rescoring.run import Rescoring
from harness.runner.requirements import SuiteRequirements
from harness.runner.scorers import scoring_inputs
from harness.store.pins import Pin, add_pin, current_pin, read_pins
from harness.store.results import Results
from harness.store.sealed import read_manifest, verify


async def carry_baseline(rescoring: Rescoring, outs: Mapping[Path, Path]) -> list[Report]:
    """Rescores what the runs in `outs` were compared with, each in a new folder in the store.

    One that is itself in `outs` goes where that says.
    """
    config = rescoring.config
    store, suffix = (
        config.path(config.store),
        content_hash(scoring_inputs(config, SuiteRequirements()))[:8],
    )
    chosen = {folder.resolve(): out for folder, out in outs.items()}
    pins, reruns = _on_record(store, list(outs))
    if not pins and not reruns:
        raise InputError(
            f"{store} has no pinned run or noise reruns under the old instrument: "
            "check the config's `store`, or leave out --baseline"
        )

    async def carry(folder: Path) -> Report:
        out = chosen.get(folder.resolve(), store / f"{folder.name}-{suffix}")
        report = await rescoring.rescore(folder, out, alone=True)
        if not report.valid:
            raise MeasurementError(f"{out} cannot be a baseline: {report.invalid_reasons[0]}")
        if "goals" in report.instrument.parts:
            raise MeasurementError(
                f"{out} cannot be a baseline: its goals were decided by a judge or code that has "
                "changed since. Run the baseline arm again, and pin that"
            )
        return report

    reports = [await carry(folder) for folder in reruns]
    for pin in sorted(pins, key=lambda each: each.pinned_at):
        reports.append(report := await carry(pin.run))
        instrument = report.instrument.hash
        # A person's latest choice stands, under whichever instrument they made it.
        if all(p.pinned_at < pin.pinned_at for p in read_pins(store) if p.instrument == instrument):
            moved = {"run": report.run, "run_id": report.runs[-1].id, "instrument": instrument}
            add_pin(pin.model_copy(update=moved))
            say(f"{report.run} is pinned under the new instrument.")
    return reports


def _on_record(store: Path, folders: list[Path]) -> tuple[list[Pin], list[Path]]:
    """The pins and the noise reruns that serve these runs."""
    pins: dict[str, Pin] = {}
    baselines: dict[tuple[str, str], tuple[Path, str]] = {}
    for folder in folders:
        manifest = read_manifest(folder)
        instrument, (arm, info) = manifest.instrument.hash, next(iter(manifest.arms.items()))
        baselines[instrument, info.hash] = folder, arm
        if (pin := current_pin(store, instrument)) and pin.instrument == instrument:
            pins[instrument] = pin
    for pin in pins.values():
        if (pinned := read_manifest(pin.run)).id != pin.run_id:
            raise MeasurementError(f"{pin.run} no longer holds the run that was pinned")
        baselines[pin.instrument, pinned.arms[pin.arm].hash] = pin.run, pin.arm
    wanted = set()
    for folder, arm in baselines.values():
        noise, _ = find_reruns(store, Results.read(folder, verify(folder)).only_arms([arm]))
        if noise:
            wanted.add(noise.manifest.id)
    return [*pins.values()], [folder for folder, each in manifests_in(store) if each.id in wanted]
