"""The end of every command that makes a run: its manifest, its report, and whether it is sealed."""

import os
import platform
import secrets
import subprocess
import sys
from collections.abc import Iterator, Mapping
from datetime import UTC, datetime
from importlib import metadata
from pathlib import Path
from typing import Any

from harness.analysis.result import Report
from harness.analysis.stored import read_report
from harness.core.config.root import Config
from harness.core.display import say
from harness.core.distribution import VERSION
from harness.core.errors import InputError
from harness.core.manifest import Manifest
from harness.models.serving.gpus import survey_gpus
from harness.runner.pin_services import with_pin_checked
from harness.runner.plan import Plan
from harness.runner.pool import too_many_failed
from harness.runner.reporting import write_report
from harness.store.pins import Pin, store_around
from harness.store.run_folder import RunFolder, refuse_changes
from harness.store.sealed import is_sealed, verify

_LIBRARIES_THAT_MOVE_SCORES = ("numpy", "scipy", "torch", "transformers", "ray")


def new_run_id() -> str:
    return f"{datetime.now(UTC):%Y%m%d-%H%M%S}-{secrets.token_hex(4)}"


def manifest_of(plan: Plan, folder: RunFolder) -> Manifest:
    config, setup = plan.config, folder.state.setup
    assert setup is not None, "noted before any session is played"
    arms = {
        name: setup.arms[name].model_copy(update={"tier": arm.tier, "stop": plan.stop_of(name)})
        for name, arm in config.arms.items()
        if name in setup.arms  # at a look, those of later waves are not
    }
    return new_manifest(
        config,
        folder.path,
        folder.state.run_id,
        kind=plan.kind,
        inputs=plan.inputs,
        instrument=plan.instrument(setup.parts),
        arms=arms,
        metrics=setup.metrics,
        rubric=setup.rubric,
        seed=config.seed,
        repeats=config.repeats,
        mixed_depths=len(set(plan.depths)) > 1,
        replayed=config.cassettes.models is not None,
    )


def new_manifest(
    config: Config | None, folder: Path, run_id: str | None = None, **fields: Any
) -> Manifest:
    """Make a manifest that says when, where and with what the run was made."""
    store = config.path(config.store) if config else store_around(folder)
    return Manifest(
        id=run_id or new_run_id(),
        created_at=datetime.now(UTC),
        config=config.to_json() if config else {},
        store=Path(os.path.relpath(store.resolve(), folder.resolve())),
        commit=_commit(config.folder) if config else None,
        versions={"python": platform.python_version(), "harness": VERSION, **dict(_versions())},
        hardware={
            "system": f"{platform.system()} {platform.machine()}",
            "cpus": os.cpu_count(),
            "gpus": [f"{gpu.total_gib:.0f} GiB" for gpu in survey_gpus().gpus],
        },
        **fields,
    )


def report_and_seal(
    folder: RunFolder,
    manifest: Manifest,
    config: Config,
    pin: Pin | None,
    sessions_per_arm: float,
    accept_exclusions: bool,
) -> Report:
    """Report on the folder's tables, and seal it unless a retry could make an invalid run valid."""
    failed = folder.journal.provisional
    if accept_exclusions and too_many_failed(failed, sessions_per_arm, config):
        manifest = manifest.model_copy(update={"accepted_exclusions": True})
    manifest = with_pin_checked(manifest, folder.path, pin, config) if pin else manifest
    report = write_report(folder.path, manifest, config, pin)
    if report.valid or accept_exclusions or not failed:
        folder.seal(manifest)
    else:
        say(f"{folder.path} stays unfinished. The same --out retries what failed.")
    return report


def mention_accepting_exclusions(folder: Path) -> None:
    """Tell the user of a command that has the option, if its run stayed unfinished."""
    if not is_sealed(folder):
        say("--accept-exclusions seals it as invalid.")


def stored_report(folder: Path, inputs: Mapping[str, Any], config: Config | None = None) -> Report:
    """Give the stored report to a command that is repeated on its sealed run."""
    manifest = verify(folder)
    if not manifest.inputs.keys() & inputs.keys():
        raise InputError(f"{folder} is a sealed run already: name a new --out")
    try:
        refuse_changes(folder, manifest.inputs, inputs)
    except InputError as error:
        raise InputError(f"{error}. `harness report {folder}` shows what was measured") from None
    policy = config.to_json() if config else manifest.config
    if changed := [k for k in ("gate", "analysis") if policy.get(k) != manifest.config.get(k)]:
        raise InputError(
            f"{folder} was sealed with a different {' and '.join(changed)}: to apply this config "
            f"with no model call, use `harness rescore {folder}` with a new --out"
        )
    return read_report(folder, manifest)


def _versions() -> Iterator[tuple[str, str]]:
    used = [name for name in _LIBRARIES_THAT_MOVE_SCORES if name in sys.modules]
    return ((name, metadata.version(name)) for name in used)


def _commit(folder: Path) -> str | None:
    try:
        asked = subprocess.run(["git", "rev-parse", "HEAD"], cwd=folder, capture_output=True)
    except OSError:
        return None
    return asked.stdout.decode().strip() if asked.returncode == 0 else None
