"""A command that is repeated on its sealed run gets the stored report only if that is current."""

from collections.abc import Iterator
from pathlib import Path

from harness.analysis.result import Report
from harness.core.config.roles import FunctionUser
from harness.core.config.root import Config
from harness.core.display import say
from harness.core.errors import InputError
from harness.core.manifest import Manifest
from harness.core.wording import listed
from harness.runner.baseline import usable_pin
from harness.runner.dependencies import OF_A_MODEL, changed_files, model_files
from harness.runner.drift import ROLES, live_model, may_drift
from harness.store.results import stored_cases
from harness.store.run_folder import RunFolder
from harness.store.sealed import read_manifest


class OutdatedRunError(InputError):
    """A sealed run cannot stand for what its command would measure now."""


async def repeated_report(folder: RunFolder, config: Config, report: Report) -> Report:
    """Give a sealed run's report again, unless the command that made it would now give another."""
    if not folder.was_interrupted:
        await refuse_unless_current(folder.path, read_manifest(folder.path), config, report)
    say(f"Nothing is left to do in {folder.path}.")
    return report


async def refuse_unless_current(
    folder: Path, manifest: Manifest, config: Config, report: Report | None = None
) -> None:
    """Refuse, unless what the config names would give this run again. Its settings are the same."""
    doubt = next(_doubts(folder, manifest, config, report), None)
    for role in ROLES:
        took_part = role in manifest.instrument.hashes and _names(config, role)
        if not doubt and took_part and may_drift(config, role) and not config.models[role].revision:
            async with live_model(config, role) as live:
                if not await live.gave([(folder, manifest)]):
                    doubt = f"its {role} no longer answers as it did"
    if doubt:
        raise OutdatedRunError(
            f"{folder} is sealed, and {doubt}. `harness report {folder}` shows what was measured "
            "then; to measure again, name a new --out"
        )


def _doubts(
    folder: Path, manifest: Manifest, config: Config, report: Report | None
) -> Iterator[str]:
    owners = manifest.owners
    if config.calibration and not manifest.instrument.calibration:
        yield "it has no calibration"  # the inputs of an earlier release's run do not say
    for owner, hashed in owners.items():
        if _names(config, owner) and (changed := changed_files(config, owner, hashed.files)):
            yield f"{listed(changed[:5])} ({owner}) changed since"
    for name, arm in config.arms.items():
        weights, owner = f"{OF_A_MODEL}weights", f"arms.{name}"
        is_hashed = weights in owners[owner].files and weights in model_files(config, owner)
        if not (arm.revision or is_hashed):
            yield f"the arm {name} may have changed since, as it declares no `revision`"
    if config.arms and (config.checks or config.tools or config.mcp or config.environment):
        yield "what its checks or tools read may have changed since"
    if isinstance(config.user, FunctionUser) and not config.user.revision:
        yield "the user may have changed since, as it declares no `revision`"
    if report and manifest.kind != "noise" and config.analysis.wants_a_pin(len(manifest.arms)):
        pin = usable_pin(config, manifest.instrument, stored_cases(folder))
        if pin and pin.run_id not in {run.id for run in report.runs}:
            yield f"it was not compared with {pin.run}, which is pinned now"


def _names(config: Config, owner: str) -> bool:
    """Whether the config has a say in this owner. That of a rescore may have in only a few."""
    if owner == "checks":
        return bool(config.checks or config.suite)
    return bool(config.arms) or owner in ("judge", "classifier")
