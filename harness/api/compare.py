"""Reading sealed runs: their reports, one against another, and pinning one as the baseline."""

from datetime import UTC, datetime
from functools import lru_cache
from pathlib import Path

from harness.analysis.compared_arms import ComparedArms, refuse_mixed_depths
from harness.analysis.pinned import choose_pin, replaces
from harness.analysis.result import Report
from harness.analysis.stored import read_report, report_on, with_later_labels
from harness.core.config.root import Config
from harness.core.display import say
from harness.core.errors import InputError, MeasurementError
from harness.core.manifest import Manifest
from harness.files.config import ConfigSource, load_config
from harness.files.documents import validate
from harness.files.opening import StrPath
from harness.runner.reporting import write_files
from harness.store.pins import Pin, add_pin
from harness.store.results import named_arm, read_run
from harness.store.sealed import refuse_a_run, store_of, verify


def load_report(run: StrPath) -> Report:
    """A run's stored report, once every file is shown to be as it was sealed.

    What the store has learnt since from people's labels is added. The gate stays as it was decided.
    """
    folder = Path(run)
    manifest = verify(folder)
    return with_later_labels(read_report(folder, manifest), folder, manifest)


def compare(
    baseline: StrPath,
    candidate: StrPath,
    *,
    config: ConfigSource | None = None,
    common: bool = False,
    baseline_arm: str | None = None,
    candidate_arm: str | None = None,
    out: StrPath | None = None,
) -> Report:
    """Pair two sealed runs by case, and apply the gate of `config`, or else the candidate's own.

    With `common`, runs that differ in suite or depth are compared on what both have. `out` is a
    folder for the report's files.
    """
    folders = [Path(baseline), Path(candidate)]
    if out is not None:
        refuse_a_run(Path(out))
    read_once = lru_cache(1)(read_run)  # the arms may be of one run
    old = named_arm(read_once(folders[0]), folders[0], baseline_arm)
    new = named_arm(read_once(folders[1]), folders[1], candidate_arm)
    settings = _settings_of(folders[1], new.manifest) if config is None else load_config(config)
    names = folders[0].resolve().name, folders[1].resolve().name
    labels = names if names[0] != names[1] else ("baseline", "candidate")
    compared = ComparedArms.across(old, new, labels, common=common)
    store = settings.path(settings.store)
    report = report_on(compared, settings.analysis, settings.gate, store, folders[1])
    report = report.model_copy(update={"baseline_run": folders[0]})
    if out is not None:
        write_files(report, Path(out), compared, folders)
    return report


def _settings_of(folder: Path, manifest: Manifest) -> Config:
    """The analysis, gate and store that a run was made with."""
    kept = {"analysis": manifest.analysis, "gate": manifest.config.get("gate")}
    return validate(Config, kept | {"store": store_of(folder, manifest)}, str(folder))


def pin(run: StrPath, *, arm: str | None = None, store: StrPath | None = None) -> Pin:
    """Promote a run's arm to be the baseline of later runs in the store."""
    folder = Path(run)
    results = read_run(folder, arm)
    manifest = results.manifest
    if not (report := read_report(folder, manifest)).valid:
        raise MeasurementError(f"{folder} cannot be a baseline: {report.invalid_reasons[0]}")
    refuse_mixed_depths(results)
    if manifest.origin.kind == "partial":
        raise InputError(f"{folder} was made with --case or --arm: pin a run of the whole config")
    if arm is None and len(manifest.arms) > 1:
        raise InputError(f"{folder} has the arms {', '.join(manifest.arms)}: name one with --arm")
    arm = next(iter(manifest.arms))
    if (stop := manifest.arms[arm].stop) and stop.look < stop.looks:
        raise InputError(f"{arm} stopped early, so it lacks cases: run it whole, and pin that")
    pinned = Pin(
        run=folder,
        run_id=manifest.id,
        arm=arm,
        instrument=manifest.instrument.hash,
        pinned_at=datetime.now(UTC),
        retires_reruns=True,
        store=store_of(folder, manifest) if store is None else Path(store),
    )
    refuse_a_run(pinned.store)
    if report.gate and report.gate.outcome == "fail":
        say(f"The gate of {folder} failed; pinning it accepts that loss.")
    old = choose_pin(pinned.store, manifest.instrument, results.case_hashes)
    is_replaced = old and (old.instrument == pinned.instrument or replaces(pinned, old))
    if old and is_replaced and old.run_id != pinned.run_id:
        say(f"It takes the place of {old.run}.")
    add_pin(pinned)
    return pinned
