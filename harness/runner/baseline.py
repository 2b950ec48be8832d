"""Tells the user whether a run will be compared with the pinned baseline, and what to do if not."""

from collections.abc import Collection
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from harness.analysis.pinned import choose_pin, new_cases, too_few_compared, too_few_remain
from harness.core.config.root import Config
from harness.core.errors import HarnessError
from harness.core.instrument import Instrument
from harness.core.manifest import Manifest
from harness.core.wording import plural
from harness.files.states import is_data
from harness.runner.dependencies import changed_files
from harness.runner.new_cases import NewCases, plan_new_cases
from harness.runner.plan import Plan
from harness.store.pins import Pin
from harness.store.results import CaseHashes, same_cases, stored_cases
from harness.store.sealed import read_manifest


class Outlook(NamedTuple):
    said: str | None
    """None for a run that has its own baseline, unless it passes over a pin that it could use."""
    new_cases: NewCases | None = None
    """The pinned arm's run on the suite's new cases, if it has any and that can be of use."""


def baseline_outlook(
    plan: Plan, instrument: Instrument, unknown: Collection[str] = (), pin: Pin | None = None
) -> Outlook:
    """Find out whether a run will be compared with its pin. `unknown` parts count as the same."""
    config, cases = plan.config, plan.suite.case_hashes
    store = config.path(config.store)
    if not config.analysis.wants_a_pin(len(config.arms)):
        unused = unused_pin(config, instrument, cases, unknown)
        return Outlook(say_unused(unused, next(iter(config.arms))) if unused else None)
    gate_needs_it = config.gate and config.gate.needs_a_baseline
    outcome = "the gate will be invalid" if config.gate else "nothing will be compared"
    try:
        if (pin := pin or choose_pin(store, instrument, cases)) is None:
            return Outlook(f"No run is pinned in {store}, so {outcome}." if gate_needs_it else None)
        if differing := _differences(pin, instrument, cases, config, unknown):
            return Outlook(
                f"The pinned run {pin.run} has another {' and '.join(differing)}, so {outcome}. "
                + _how_to_renew(pin, differing, instrument)
            )
        pinned = stored_cases(pin.run)
    except HarnessError as error:
        return Outlook(f"The pinned baseline cannot be used, so {outcome}: {error}.")
    said = f"The baseline is {pin.arm} of the pinned run {pin.run}."
    if not (new := new_cases(pinned, cases)):
        return Outlook(said)
    which = f"the {plural(len(new), 'case')} that it lacks"
    try:
        return Outlook(f"{said} It is played once on {which}.", plan_new_cases(plan, pin, new))
    except HarnessError as error:
        if not too_few_compared(same_cases(pinned, cases), cases):
            outcome = "they are left out"
        return Outlook(f"{said} It cannot be played on {which}, since {error}, so {outcome}.")


def wanted_pin(config: Config, manifest: Manifest, folder: Path) -> Pin | None:
    """Choose the pin for a run whose tables are written, if it is to have one."""
    with suppress(HarnessError):  # the report says what is wrong with the pins
        if config.analysis.wants_a_pin(len(manifest.arms)):
            return choose_pin(config.path(config.store), manifest.instrument, stored_cases(folder))
    return None


def usable_pin(
    config: Config, instrument: Instrument, cases: CaseHashes, unknown: Collection[str] = ()
) -> Pin | None:
    with suppress(HarnessError):
        pin = choose_pin(config.path(config.store), instrument, cases)
        if pin and not _differences(pin, instrument, cases, config, unknown):
            return pin
    return None


def unused_pin(
    config: Config, instrument: Instrument, cases: CaseHashes, unknown: Collection[str] = ()
) -> Pin | None:
    """Give the pin that would serve a run of several arms, if `baseline: auto` passes it over."""
    is_auto = config.analysis.baseline == "auto"
    return usable_pin(config, instrument, cases, unknown) if is_auto else None


def say_unused(pin: Pin, first_arm: str) -> str:
    return (
        f"The pinned run {pin.run} is not used: with several arms the baseline is the first, "
        f"{first_arm}. To compare every arm with the pin, set `analysis: {{baseline: pinned}}`."
    )


def advice_on(pin: Pin | None, instrument: Instrument) -> str:
    """Give a sentence to add to the reason why a pin could not be used, if there is one."""
    with suppress(HarnessError):
        if pin and (differing := read_manifest(pin.run).instrument.differences(instrument)):
            differing = [name for name in differing if name != "suite"] or differing
            return f" {_how_to_renew(pin, differing, instrument)}{_on_files(pin, instrument)}"
    return ""


def _on_files(pin: Pin, instrument: Instrument) -> str:
    """Say what to do about a file that should never have counted, as it will change again."""
    pinned = read_manifest(pin.run).instrument.parts
    for role in ("tools", "checks"):
        if (old := pinned.get(role)) and (new := instrument.parts.get(role)):
            for name in old.files_that_differ(new):
                if name in old.written or name in new.written:
                    return f" If {name} is only a cache, keep it in a folder named `.cache`."
                if is_data(name):
                    return f" If the code does not read {name}, move it to a hidden folder."
    return ""


def _how_to_renew(pin: Pin, differing: Collection[str], instrument: Instrument) -> str:
    if noisy := [role for role, part in instrument.parts.items() if part.is_too_noisy]:
        roles = " and ".join(f"`{role}`" for role in noisy)
        first = f"First give {roles} a `revision` in the config, such as the model's date."
        return f"{first} {how_to_carry_over(pin, differing)}"
    return how_to_carry_over(pin, differing)


def how_to_carry_over(pin: Pin, differing: Collection[str]) -> str:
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


def _differences(
    pin: Pin,
    instrument: Instrument,
    cases: CaseHashes,
    config: Config,
    unknown: Collection[str] = (),
) -> list[str]:
    """List the parts that keep a pin from serving. A suite counts only if too little of it remains.

    The run may have read no file yet, and in a dry run it has not probed its judge.
    """
    pinned = read_manifest(pin.run).instrument
    parts = {
        name: part.as_edition(part.settings_hash)
        for name, part in pinned.parts.items()
        if not ((own := instrument.parts.get(name)) and (own.probe_scores or own.edition_of))
    }
    edited = [name for name, part in parts.items() if changed_files(config, name, part.files)]
    differing = dict.fromkeys([*pinned.model_copy(update=parts).differences(instrument), *edited])
    if "suite" in differing and not too_few_remain(stored_cases(pin.run), cases):
        del differing["suite"]
    return [name for name in differing if name not in unknown]
