"""What every command that makes a run does at its start and its end."""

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
from harness.core import jsonio
from harness.core.config.root import Config
from harness.core.display import say
from harness.core.errors import InputError
from harness.core.manifest import Manifest
from harness.models.serving.gpus import visible_gpus
from harness.store.sealed import verify
from harness.store.unfinished import refuse_changes

_LIBRARIES_THAT_MOVE_SCORES = ("numpy", "scipy", "torch", "transformers", "ray")


def new_run_id() -> str:
    return f"{datetime.now(UTC):%Y%m%d-%H%M%S}-{secrets.token_hex(2)}"


def new_manifest(config: Config | None, **fields: Any) -> Manifest:
    """A manifest that says when, where and with what the run was made."""
    return Manifest(
        id=new_run_id(),
        created_at=datetime.now(UTC),
        config=config.to_json() if config else {},
        commit=_commit(config.folder) if config else None,
        versions={"python": platform.python_version(), **dict(_versions())},
        hardware={
            "system": f"{platform.system()} {platform.machine()}",
            "cpus": os.cpu_count(),
            "gpus": [f"{gpu.total_gib:.0f} GiB" for gpu in visible_gpus()],
        },
        **fields,
    )


def report_if_same(folder: Path, inputs: Mapping[str, Any], config: Config | None = None) -> Report:
    """A command that is repeated on its sealed run gives the stored report again."""
    manifest = verify(folder)
    if not manifest.inputs.keys() & inputs.keys():
        raise InputError(f"{folder} is a sealed run already: name a new --out")
    refuse_changes(folder, manifest.inputs, jsonio.loads(jsonio.dumps(inputs)))
    policy = config.to_json() if config else manifest.config
    if changed := [k for k in ("gate", "analysis") if policy.get(k) != manifest.config.get(k)]:
        raise InputError(
            f"{folder} was sealed with a different {' and '.join(changed)}: to apply this config "
            f"with no model call, use `harness rescore {folder}` with a new --out"
        )
    say(f"Nothing is left to do in {folder}.")
    return read_report(folder, manifest)


def _versions() -> Iterator[tuple[str, str]]:
    used = [name for name in _LIBRARIES_THAT_MOVE_SCORES if name in sys.modules]
    return ((name, metadata.version(name)) for name in ("harness", *used))


def _commit(folder: Path) -> str | None:
    try:
        asked = subprocess.run(["git", "rev-parse", "HEAD"], cwd=folder, capture_output=True)
    except OSError:
        return None
    return asked.stdout.decode().strip() if asked.returncode == 0 else None
