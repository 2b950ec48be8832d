"""Reports and noise reruns, as a store keeps them."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from harness.analysis.noise import may_give_floors
from harness.analysis.result import Report
from harness.core.errors import HarnessError, MeasurementError
from harness.core.manifest import Manifest
from harness.store.files import file_hash, read_versioned
from harness.store.results import Results
from harness.store.sealed import read_manifest, sealed_runs, verify

REPORT = "report.json"


def read_report(folder: Path, manifest: Manifest) -> Report:
    """The report that was sealed with this manifest."""
    path = folder / REPORT
    if not path.is_file() or REPORT not in manifest.files:
        raise MeasurementError(f"{folder} has no sealed {REPORT}")
    if file_hash(path) != manifest.files[REPORT]:
        raise MeasurementError(f"{path} was altered after the run was sealed")
    report = read_versioned(path, Report, "restore the run from a copy", error=MeasurementError)
    return report.model_copy(update={"run": folder})


def find_reruns(store: Path, results: Results) -> tuple[Results | None, list[str]]:
    """The newest valid reruns of the baseline arm on these cases, and notes on any passed over."""
    run = results.manifest
    notes: list[str] = []
    baseline = next(iter(run.arms))
    found = [each for each in manifests_in(store) if may_give_floors(each[1], run, baseline)]
    for folder, manifest in sorted(found, key=lambda each: each[1].created_at, reverse=True):
        try:
            reruns = Results.read(folder, verify(folder))
            has_the_cases = set(results.cases["hash"]) <= set(reruns.cases["hash"])
            if has_the_cases and read_report(folder, manifest).valid:
                return reruns, notes
        except HarnessError as error:
            notes.append(f"Noise reruns were passed over, because {error}.")
    return None, notes


def manifests_in(store: Path) -> Iterator[tuple[Path, Manifest]]:
    for folder in sealed_runs(store):
        with suppress(HarnessError):  # one damaged run must not stop every later one
            yield folder, read_manifest(folder)
