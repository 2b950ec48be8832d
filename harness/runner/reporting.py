"""Where a run's tables meet the store's baseline and noise floors, and become its report."""

from collections.abc import Sequence
from pathlib import Path

from harness.analysis.analyse import NO_BASELINE, analyse, with_labels
from harness.analysis.compared_arms import ComparedArms
from harness.analysis.human_labels import AGREEMENTS, HumanLabels, find_labels
from harness.analysis.result import Report
from harness.analysis.stored import REPORT, find_reruns
from harness.core.config.policy import AnalysisSpec, GateSpec
from harness.core.config.root import Config
from harness.core.errors import HarnessError, MeasurementError
from harness.core.manifest import Manifest
from harness.report.files import write_pages
from harness.store.files import write_atomically
from harness.store.pins import Pin, current_pin, read_pins
from harness.store.results import Results
from harness.store.sealed import store_of, verify


def write_report(folder: Path, manifest: Manifest, config: Config | None) -> Report:
    """Analyses the tables in a folder that is not sealed yet, and writes the report beside them."""
    results = Results.read(folder, manifest)
    compared, folders = ComparedArms.of(results), [folder]
    policy = config.analysis if config else AnalysisSpec()
    if manifest.kind == "noise":
        trust = find_labels(config.path(config.store), compared) if config else None
        noise = None if manifest.replayed else results
        report = analyse(compared, policy, noise=noise, human=trust, run=folder)
    elif config is None:
        report = analyse(compared, run=folder)
    else:
        store, no_baseline = config.path(config.store), None
        try:
            if pin := _wanted_pin(store, manifest, policy):
                compared, folders = _against(pin, results), [pin.run, folder]
        except HarnessError as error:
            # The run's own numbers are sound, and must not be lost with the comparison.
            no_baseline = f"The pinned baseline cannot be used: {error}."
        if policy.baseline == "pinned" and len(folders) == 1:
            no_baseline = no_baseline or NO_BASELINE
        report = report_on(compared, policy, config.gate, store, folder, no_baseline)
        if config.map and report.valid:
            from harness.online.predict import forecast_for_report

            forecast, why_not = forecast_for_report(
                compared.results, config.path(config.map), store
            )
            notes = report.notes + why_not
            report = report.model_copy(update={"forecast": forecast, "notes": notes})
    write_files(report, folder, compared, folders)
    return report


def report_on(
    compared: ComparedArms,
    policy: AnalysisSpec,
    gate: GateSpec | None,
    store: Path,
    run: Path,
    no_baseline: str | None = None,
) -> Report:
    """The report, with all that the store has on record for this instrument."""
    noise, notes = find_reruns(store, compared.results)
    trust = find_labels(store, compared)
    return analyse(
        compared,
        policy,
        gate,
        noise=noise,
        human=trust,
        run=run,
        notes=notes,
        no_baseline=no_baseline,
    )


def with_later_labels(report: Report, folder: Path, manifest: Manifest) -> Report:
    """A run is sealed before people can label it, so its stored report lacks what they said."""
    policy, store = manifest.analysis, store_of(folder, manifest)
    if not (store / AGREEMENTS).is_dir():
        return report
    results = Results.read(folder, manifest)
    compared = ComparedArms.of(results)
    if len(report.runs) > 1:
        pinned = report.runs[0].id, report.arms[report.baseline].name_in_run
        try:
            pin = next(pin for pin in read_pins(store) if (pin.run_id, pin.arm) == pinned)
            compared = _against(pin, results)
        except (StopIteration, HarnessError):  # the baseline is gone, and so its labels are no use
            return with_labels(
                report, compared, policy, HumanLabels(find_labels(store, compared).agreement)
            )
    return with_labels(report, compared, policy, find_labels(store, compared))


def write_files(report: Report, out: Path, compared: ComparedArms, folders: Sequence[Path]) -> None:
    """`folders` are those of the lineup's runs."""
    write_atomically(out / REPORT, report.model_dump_json(indent=2))
    write_pages(
        report, out, {name: (folders[run], arm) for name, (run, arm) in compared.origins.items()}
    )


def _wanted_pin(store: Path, manifest: Manifest, policy: AnalysisSpec) -> Pin | None:
    wanted = policy.wants_a_pin(len(manifest.arms))
    return current_pin(store, manifest.instrument.hash) if wanted else None


def _against(pin: Pin, results: Results) -> ComparedArms:
    manifest = verify(pin.run)
    if manifest.id != pin.run_id:
        raise MeasurementError(f"{pin.run} no longer holds the run that was pinned")
    baseline = Results.read(pin.run, manifest).only_arms([pin.arm])
    return ComparedArms.across(baseline, results, ("pinned", ""))
