"""A run's report: compared with the store's pinned baseline, and written beside its tables."""

from collections.abc import Sequence
from pathlib import Path

from harness.analysis.analyse import NO_BASELINE, analyse
from harness.analysis.compared_arms import ComparedArms
from harness.analysis.pinned import against_pin, choose_pin, displaced_pin
from harness.analysis.result import Report
from harness.analysis.stored import REPORT, report_on
from harness.core.config.root import Config
from harness.core.errors import HarnessError
from harness.core.manifest import Manifest
from harness.report.files import write_pages
from harness.report.source import SessionTexts
from harness.runner.baseline import advice_on, say_unused, unused_pin
from harness.store.files import write_atomically
from harness.store.pins import Pin
from harness.store.results import Results


def write_report(
    folder: Path, manifest: Manifest, config: Config | None, pin: Pin | None = None
) -> Report:
    """Analyse the tables in a folder that is not sealed yet, and write the report beside them."""
    results = Results.read(folder, manifest)
    compared, folders = ComparedArms.of(results), [folder]
    if config is None:
        report = analyse(compared, run=folder)
        write_files(report, folder, compared, folders)
        return report
    policy, store = config.analysis, config.path(config.store)
    no_baseline = NO_BASELINE if policy.baseline == "pinned" else None
    instrument, cases = manifest.instrument, results.case_hashes
    wants_a_pin = policy.wants_a_pin(len(manifest.arms))
    try:
        if wants_a_pin and not pin:
            pin = choose_pin(store, instrument, cases)
        if pin:
            compared, folders = against_pin(pin, results), [pin.run, folder]
            no_baseline = None
    except HarnessError as error:
        # The run's own numbers are sound, and must not be lost with the comparison.
        no_baseline = f"The pinned baseline cannot be used: {error}.{advice_on(pin, instrument)}"
    unused = None if wants_a_pin else unused_pin(config, instrument, cases)
    notes = [say_unused(unused, next(iter(manifest.arms)))] if unused else []
    report = report_on(compared, policy, config.gate, store, folder, no_baseline, notes)
    passes = report.gate and report.gate.outcome == "pass"
    if passes and (loss := _loss_passed_over(pin, unused, results, config)):
        report = report_on(compared, policy, config.gate, store, folder, loss, notes)
    if config.map and report.valid:
        from harness.online.predict import forecast_for_report

        forecast, why_not = forecast_for_report(compared.results, config.path(config.map), store)
        report = report.model_copy(update={"forecast": forecast, "notes": report.notes + why_not})
    write_files(report, folder, compared, folders)
    return report


def _loss_passed_over(
    used: Pin | None, unused: Pin | None, results: Results, config: Config
) -> str | None:
    """Say so if an arm has regressed since a pin of its own, which the gate did not use.

    Or else a nightly that gains a second arm would pass whatever the two have lost together, and
    the pin of a weaker assistant in the same store would let a stronger one fall to its level.
    """
    if unused and (loss := _loss_of_pinned_arm(unused, results, config)):
        return (
            f"{loss} Set `analysis.baseline` to `pinned`, or to `first_arm` to leave the pin out."
        )
    own = used and displaced_pin(used, results.manifest)
    if used and own and (loss := _loss_of_pinned_arm(own, results, config)):
        return (
            f"{loss} The newer pin, {used.run}, is of another assistant. Give each its own "
            "`store`, or pin this run to accept the loss."
        )
    return None


def _loss_of_pinned_arm(pin: Pin, results: Results, config: Config) -> str | None:
    if pin.arm not in results.manifest.arms:
        return None
    try:
        compared = against_pin(pin, results.only_arms([pin.arm]))
    except HarnessError:
        return None
    gate = analyse(compared, config.analysis, config.gate).gate
    for check in gate.checks if gate else ():
        if check.outcome == "fail" and check.baseline and check.kind != "primary":
            return f"{pin.arm} has itself regressed since {pin.run} was pinned: {check.reason}"
    return None


def write_files(report: Report, out: Path, compared: ComparedArms, folders: Sequence[Path]) -> None:
    """Write report.json and the pages. `folders` hold the runs that are compared."""
    write_atomically(out / REPORT, report.model_dump_json(indent=2))
    write_pages(report, out, SessionTexts(compared, folders))
