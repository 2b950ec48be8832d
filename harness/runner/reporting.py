"""A run's report: compared with the store's pinned baseline, and written beside its tables."""

from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from harness.analysis.analyse import NO_BASELINE, analyse
from harness.analysis.compared_arms import ComparedArms
from harness.analysis.constraints import with_broken_constraints
from harness.analysis.result import Report
from harness.analysis.stored import REPORT, against_pin, report_on
from harness.core.config.root import Config
from harness.core.errors import HarnessError
from harness.core.instrument import Instrument, Part
from harness.core.manifest import Manifest
from harness.report.files import write_pages
from harness.runner.dependencies import changed_files
from harness.runner.plan import Plan
from harness.store.files import write_atomically
from harness.store.pins import Pin, current_pin
from harness.store.results import Results
from harness.store.sealed import read_manifest


def write_report(folder: Path, manifest: Manifest, config: Config | None) -> Report:
    """Analyse the tables in a folder that is not sealed yet, and write the report beside them."""
    results = with_broken_constraints(Results.read(folder, manifest), folder)
    compared, folders = ComparedArms.of(results), [folder]
    if config is None:
        report = analyse(compared, run=folder)
        write_files(report, folder, compared, folders)
        return report
    policy, store = config.analysis, config.path(config.store)
    no_baseline = NO_BASELINE if policy.baseline == "pinned" else None
    pin = None
    try:
        wants_a_pin = policy.wants_a_pin(len(manifest.arms))
        if wants_a_pin and (pin := current_pin(store, manifest.instrument.hash)):
            compared, folders = against_pin(pin, results), [pin.run, folder]
            no_baseline = None
    except HarnessError as error:
        # The run's own numbers are sound, and must not be lost with the comparison.
        no_baseline = f"The pinned baseline cannot be used: {error}."
        with suppress(HarnessError):
            if pin and (
                names := read_manifest(pin.run).instrument.differences(manifest.instrument)
            ):
                no_baseline += f" {how_to_renew(pin, names)}"
    unused = _unused_pin(config, manifest.instrument, list(manifest.arms))
    notes = [unused] if unused and manifest.kind != "noise" else []
    report = report_on(compared, policy, config.gate, store, folder, no_baseline, notes)
    if config.map and report.valid:
        from harness.online.predict import forecast_for_report

        forecast, why_not = forecast_for_report(compared.results, config.path(config.map), store)
        report = report.model_copy(update={"forecast": forecast, "notes": report.notes + why_not})
    write_files(report, folder, compared, folders)
    return report


def write_files(report: Report, out: Path, compared: ComparedArms, folders: Sequence[Path]) -> None:
    """Write report.json and the pages. `folders` hold the runs that are compared."""
    write_atomically(out / REPORT, report.model_dump_json(indent=2))
    write_pages(
        report, out, {name: (folders[run], arm) for name, (run, arm) in compared.origins.items()}
    )


def baseline_outlook(
    plan: Plan, parts: Mapping[str, Part], unknown: Collection[str] = ()
) -> str | None:
    """Say, before anything is spent, whether a run will be compared with its pinned baseline.

    A run that has its own baseline gets None, unless it passes over a pin that it could use.
    The `unknown` parts are taken to be the same.
    """
    config = plan.config
    store, instrument = config.path(config.store), plan.instrument(parts)
    if not config.analysis.wants_a_pin(len(config.arms)):
        return _unused_pin(config, instrument, list(config.arms), unknown, planned=True)
    outcome = "the gate will be invalid" if config.gate else "nothing will be compared"
    try:
        if (pin := current_pin(store, instrument.hash)) is None:
            return f"No run is pinned in {store}, so {outcome}." if config.gate else None
        pinned = read_manifest(pin.run).instrument
    except HarnessError as error:
        return f"The pinned baseline cannot be used, so {outcome}: {error}."
    if differing := [n for n in _differences(pinned, instrument, config) if n not in unknown]:
        return (
            f"The pinned run {pin.run} has another {' and '.join(differing)}, so {outcome}. "
            + how_to_renew(pin, differing)
        )
    return f"The baseline is {pin.arm} of the pinned run {pin.run}."


def _unused_pin(
    config: Config,
    instrument: Instrument,
    arms: Sequence[str],
    unknown: Collection[str] = (),
    *,
    planned: bool = False,
) -> str | None:
    """A sentence if `baseline: auto` takes the first of several arms, though a pin would serve."""
    if config.analysis.baseline != "auto" or len(arms) < 2:
        return None
    try:
        if (pin := current_pin(config.path(config.store), instrument.hash)) is None:
            return None
        pinned = read_manifest(pin.run).instrument
    except HarnessError:  # so it would not serve
        return None
    names = _differences(pinned, instrument, config) if planned else pinned.differences(instrument)
    if any(name not in unknown for name in names):
        return None
    return (
        f"The pinned run {pin.run} is not used: with several arms the baseline is the first, "
        f"{arms[0]}, and nothing checks that arm. To compare every arm with the pin, set "
        "`analysis: {baseline: pinned}`."
    )


def how_to_renew(pin: Pin, differing: Collection[str]) -> str:
    """Say what to run so that a pin with these other parts can be a baseline again."""
    if all("scoring" in Instrument.model_fields[name].metadata for name in differing):
        return (
            f"To carry it over, run `harness rescore {pin.run} --config CONFIG --out NEW "
            "--baseline`."
        )
    return how_to_replace(pin)


def how_to_replace(pin: Pin) -> str:
    return (
        f"To renew it, play {pin.arm} again with `harness run CONFIG --out NEW`, and then run "
        "`harness pin NEW` and `harness noise CONFIG`."
    )


def _differences(pinned: Instrument, planned: Instrument, config: Config) -> list[str]:
    """Compare with a run that has read no file yet, and in a dry run has not probed its judge."""
    parts = {
        name: part.as_edition(part.settings_hash)
        for name, part in pinned.parts.items()
        if not (name == "judge" and planned.judge and planned.judge.probe_scores)
    }
    edited = [name for name, part in parts.items() if changed_files(config, name, part.files)]
    return list(dict.fromkeys([*pinned.model_copy(update=parts).differences(planned), *edited]))
