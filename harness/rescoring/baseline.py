"""Carries a store's pinned baseline and noise reruns over to a new instrument."""

from collections.abc import Mapping
from pathlib import Path

from harness.analysis.compared_arms import ComparedArms
from harness.analysis.pinned import choose_pin, too_few_remain
from harness.analysis.result import Report
from harness.analysis.stored import find_reruns, manifests_in
from harness.core.config.roles import FunctionUser
from harness.core.config.root import Config
from harness.core.display import say
from harness.core.errors import InputError, MeasurementError
from harness.core.hashing import content_hash
from harness.files.documents import validate
from harness.rescoring.kept import store_for
from harness.rescoring.run import Rescoring
from harness.rollout.tool_sources import tools_part
from harness.runner.baseline import how_to_replace
from harness.runner.dependencies import changed_files
from harness.runner.plan import make_plan
from harness.runner.repeating import OutdatedRunError
from harness.runner.requirements import SuiteRequirements
from harness.runner.scorers import scoring_inputs
from harness.store.pins import Pin, add_pin, read_pins
from harness.store.results import Results, stored_cases
from harness.store.sealed import read_manifest, verify


async def carry_baseline(rescoring: Rescoring, outs: Mapping[Path, Path]) -> list[Report]:
    """Rescores what the runs in `outs` were compared with, each in a new folder in the store.

    One that is itself in `outs` goes where that says.
    """
    config = rescoring.config
    first = next(iter(outs))
    store = store_for(config, first, read_manifest(first))
    suffix = content_hash(scoring_inputs(config, SuiteRequirements()))[:8]
    chosen = {folder.resolve(): out for folder, out in outs.items()}
    pins, reruns = _on_record(store, list(outs))
    latest = _closest_pin(store, first)
    if latest and config.suite and config.arms:
        _refuse_unless_scoring_is_enough(latest, config)
    if latest and not pins and not reruns:
        raise InputError(f"{first} has another instrument than the pin: rescore {latest.run}")
    if not pins and not reruns:
        raise InputError(
            f"{store} has no pinned run or noise reruns under the old instrument: "
            "check the config's `store`, or leave out --baseline"
        )

    async def rescored(folder: Path, attempt: str = suffix) -> Report:
        if out := chosen.get(folder.resolve()):
            return await rescoring.rescore(folder, out, alone=True)
        try:
            return await rescoring.rescore(folder, store / f"{folder.name}-{attempt}", alone=True)
        except OutdatedRunError:  # the same settings, before a file or the judge's weights changed
            return await rescored(folder, content_hash(attempt)[:8])

    async def carry(folder: Path) -> Report:
        report = await rescored(folder)
        out = report.run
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
        instrument, run_id = report.instrument.hash, report.runs[-1].id
        rivals = [each for each in read_pins(store) if each.instrument == instrument]
        # A person's latest choice stands, under whichever instrument they made it.
        if all(each.pinned_at <= pin.pinned_at and each.run_id != run_id for each in rivals):
            moved = {"run": report.run, "run_id": run_id, "instrument": instrument}
            add_pin(pin.model_copy(update=moved))
            say(f"{report.run} is pinned under the new instrument.")
    return reports


def runs_to_carry(config: Config, folders: list[Path]) -> list[Path]:
    pins, reruns = _on_record(store_for(config, folders[0], read_manifest(folders[0])), folders)
    return [*reruns, *(pin.run for pin in pins)]


def _refuse_unless_scoring_is_enough(pin: Pin, config: Config) -> None:
    """Refuse, before any call, if the config's runs could not meet the pin even when rescored."""
    pinned = read_manifest(pin.run)
    old, limit = pinned.instrument, config.limit or pinned.config.get("limit")
    plan = make_plan(config.model_copy(update={"limit": limit}))
    new = plan.instrument({"tools": tools_part(config, plan.requirements.mcp_tools)})
    differing = [
        name
        for name in ("depth", "tools", "tool_cassette")
        if new.hashes.get(name)
        != (old.parts[name].settings_hash if name in old.parts else old.hashes.get(name))
    ]
    if too_few_remain(stored_cases(pin.run), plan.suite.case_hashes):
        differing.insert(0, "suite")
    if "user" in old.hashes:
        if isinstance(config.user, FunctionUser):
            is_same = plan.inputs["user"] == old.parts["user"].settings_hash
        else:
            user = validate(Config, {"user": pinned.config["user"]}, str(pin.run)).user
            is_same = config.user and user and config.user.identity() == user.identity()
        differing += [] if is_same else ["user"]
    for name in old.parts.keys() & {"user", "tools"}:
        differing += [name] if changed_files(config, name, old.parts[name].files) else []
    # A rescore keeps the scores of a scorer that the config lacks, and a fresh run has none.
    scorers = {"judge": "judge", "checks": "checks", "classifier": "engagement"}
    differing += [
        name for name, key in scorers.items() if name in old.parts and not plan.inputs[key]
    ]
    if differing:
        raise MeasurementError(
            f"the config has another {' and '.join(dict.fromkeys(differing))} than the pinned run "
            f"{pin.run}, which scoring again cannot mend. {how_to_replace(pin)}"
        )


def _closest_pin(store: Path, folder: Path) -> Pin | None:
    return choose_pin(store, verify(folder).instrument, stored_cases(folder))


def _on_record(store: Path, folders: list[Path]) -> tuple[list[Pin], list[Path]]:
    """The pins and the noise reruns that serve these runs."""
    pins: dict[str, Pin] = {}
    baselines: dict[tuple[str, str], tuple[Path, str]] = {}
    for folder in folders:
        manifest = read_manifest(folder)
        instrument, (arm, info) = manifest.instrument.hash, next(iter(manifest.arms.items()))
        baselines[instrument, info.hash] = folder, arm
        if not (pin := _closest_pin(store, folder)):
            continue
        if read_manifest(pin.run).instrument.differences(manifest.instrument) in ([], ["suite"]):
            pins[pin.instrument] = pin
    for pin in pins.values():
        if (pinned := read_manifest(pin.run)).id != pin.run_id:
            raise MeasurementError(f"{pin.run} no longer holds the run that was pinned")
        baselines[pin.instrument, pinned.arms[pin.arm].hash] = pin.run, pin.arm
    wanted = set()
    for folder, arm in baselines.values():
        results = Results.read(folder, verify(folder)).only_arms([arm])
        noise, _ = find_reruns(store, ComparedArms.of(results))
        if noise:
            wanted.add(noise.manifest.id)
    return [*pins.values()], [folder for folder, each in manifests_in(store) if each.id in wanted]
