"""Sets a run against the store's pinned baseline, also after the suite has been edited.

The two are compared on the cases that both have. If the pinned arm has been played on the new cases
(`runner/new_cases.py`), in a small run of its own, those sessions stand beside the pinned ones.
"""

from collections.abc import Collection
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from harness.analysis.compared_arms import ComparedArms
from harness.analysis.result import PlayedAgain
from harness.core.errors import HarnessError, MeasurementError
from harness.core.hashing import content_hash
from harness.core.instrument import Instrument
from harness.core.manifest import Manifest
from harness.core.wording import count_of
from harness.store.pins import Pin, read_pins
from harness.store.results import CaseHashes, Results, same_cases, stored_cases
from harness.store.sealed import is_sealed, read_manifest, verify

ENOUGH_CASES = 4 / 5
"""The share of a pin's cases that must remain, and of a run's that noise reruns must have."""
_FEWEST_COMPARED = 1 / 2
"""Of a run's own cases, or a pin of a smoke test would pass the whole nightly."""


def choose_pin(store: Path, instrument: Instrument, cases: CaseHashes) -> Pin | None:
    """Find the pin that comes closest to this instrument, or the one that has replaced it.

    So an edit that is undone does not bring back an earlier release as the baseline.
    """
    pins, pin = read_pins(store)[::-1], None
    while pins:
        pin = _closest(pins, instrument, cases)
        pins = [later for later in pins if replaces(later, pin)]
    return pin


def replaces(later: Pin, pin: Pin) -> bool:
    """Whether a pin was made after another for the same job, under whichever instrument."""
    if later.pinned_at <= pin.pinned_at:  # a pin that a rescore carries over keeps its time
        return False
    try:
        if _job(read_manifest(later.run)) != _job(read_manifest(pin.run)):
            return False
        old = stored_cases(pin.run)
        return 2 * len(old.keys() & stored_cases(later.run).keys()) > len(old)
    except HarnessError:
        return False


def displaced_pin(chosen: Pin, run: Manifest) -> Pin | None:
    """Find the latest pin of one of a run's own arms, if the chosen pin is of none of them."""

    def is_own(pin: Pin) -> bool:
        with suppress(HarnessError, KeyError):
            now, then = run.arms[pin.arm], read_manifest(pin.run).arms[pin.arm]
            return (now.model, now.agent) == (then.model, then.agent)
        return False

    alike = (pin for pin in read_pins(chosen.store)[::-1] if pin.instrument == chosen.instrument)
    return None if is_own(chosen) else next(filter(is_own, alike), None)


def _job(run: Manifest) -> tuple[object, ...]:
    """What tells apart the jobs that share a store, such as a smoke test and a nightly."""
    used = run.instrument
    return used.suite.name, run.config.get("limit"), used.depth, used.rubric and used.rubric.name


def _closest(latest_first: list[Pin], instrument: Instrument, cases: CaseHashes) -> Pin:
    """Find the latest pin under this instrument, or else the latest that comes closest to it."""
    if exact := [pin for pin in latest_first if pin.instrument == instrument.hash]:
        return exact[0]
    most = ENOUGH_CASES * len(cases)

    def closeness(pin: Pin) -> tuple[bool, float]:
        try:
            pinned, its_cases = read_manifest(pin.run).instrument, stored_cases(pin.run)
        except HarnessError:  # an earlier pin must not take the place of a lost one unseen
            return True, most
        fits = _settings(pinned) == _settings(instrument) and not too_few_remain(its_cases, cases)
        return fits, min(len(same_cases(its_cases, cases)), most)

    return max(latest_first, key=closeness)


def _settings(instrument: Instrument) -> dict[str, object]:
    parts = {name: part.settings_hash for name, part in instrument.parts.items() if name != "suite"}
    return {**parts, "depth": instrument.depth}


def new_cases(old: CaseHashes, new: CaseHashes) -> CaseHashes:
    """Pick the cases that were added or changed."""
    return {case: hashed for case, hashed in new.items() if old.get(case) != hashed}


def too_few_remain(pinned: CaseHashes, cases: CaseHashes) -> str | None:
    """Say so, if the suite is no longer the one that was pinned."""
    remaining = len(same_cases(pinned, cases))
    if remaining >= ENOUGH_CASES * len(pinned):
        return None
    return (
        f"the suite has only {count_of(remaining, len(pinned))} pinned cases unchanged, "
        "and four fifths are needed"
    )


def too_few_compared(pinned: Collection[str], cases: Collection[str]) -> str | None:
    """Say so, if the baseline has sessions for too little of the suite."""
    if len(pinned) >= _FEWEST_COMPARED * len(cases):
        return None
    share = count_of(len(pinned), len(cases))
    return f"it has only {share} cases of the suite, and half are needed"


def folder_for_new_cases(pin: Pin, cases: CaseHashes) -> Path:
    """Name the run in which the pinned arm plays these cases."""
    hashed = content_hash([pin.run_id, pin.arm, sorted(cases.values())])
    return pin.store / f"baseline-{hashed[:12]}"


def against_pin(pin: Pin, results: Results) -> ComparedArms:
    """Set a run's arms against the pinned one, or raise an error that says why they cannot be."""
    baseline = _read_arm(pin.run, pin.arm)
    if baseline.manifest.id != pin.run_id:
        raise MeasurementError(f"{pin.run} no longer holds the run that was pinned")
    labels = "pinned", ""
    if baseline.manifest.instrument.differences(results.manifest.instrument) != ["suite"]:
        return ComparedArms.across(baseline, results, labels)
    old, new = baseline.case_hashes, results.case_hashes
    if problem := too_few_remain(old, new):
        raise MeasurementError(problem)
    baseline, played_again = _with_new_cases(pin, baseline, new_cases(old, new))
    if problem := too_few_compared(same_cases(baseline.case_hashes, new), new):
        raise MeasurementError(problem)
    compared = ComparedArms.across(baseline, results, labels, common=True)
    return replace(compared, played_again=played_again)


def _with_new_cases(
    pin: Pin, baseline: Results, cases: CaseHashes
) -> tuple[Results, PlayedAgain | None]:
    """Add the pinned arm's sessions on these cases, if the same arm and instrument made some."""
    folder = folder_for_new_cases(pin, cases)
    if not is_sealed(folder):
        return baseline, None
    later = _read_arm(folder, pin.arm)
    before, after = baseline.manifest, later.manifest
    if not before.arms[pin.arm].is_same(after.arms[pin.arm]):
        return baseline, None
    if before.instrument.differences(after.instrument, "playing", "scoring"):
        return baseline, None
    old = baseline.case_hashes
    played = PlayedAgain(
        run=folder,
        added=[case for case in cases if case not in old],
        changed=[case for case in cases if case in old],
    )
    return baseline.only_cases(old.keys() - cases.keys()).with_cases_of(later), played


def _read_arm(folder: Path, arm: str) -> Results:
    return Results.read(folder, verify(folder)).only_arms([arm])
