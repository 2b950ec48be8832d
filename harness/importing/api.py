"""Conversations that were held elsewhere, as a run."""

from collections.abc import Mapping
from pathlib import Path

from harness.analysis.result import Report
from harness.core.display import say
from harness.core.hashing import content_hash
from harness.core.instrument import Instrument
from harness.core.manifest import ArmInfo
from harness.files.opening import StrPath
from harness.files.values import key
from harness.importing.cases import ImportedSessions
from harness.logs.conversations import read_conversations, tolerance
from harness.runner.reporting import write_report
from harness.runner.sealing import new_manifest, stored_report
from harness.store.files import write_atomically
from harness.store.run_folder import RunFolder
from harness.store.suite import Suite

_DEPTH = 1000
"""No limit cut these sessions short, so all imports state the largest depth, and compare whole."""
_BASELINES = ("baseline", "control", "ctrl", "old", "before", "current", "production", "prod", "a")


def import_logs(
    logs: StrPath,
    out: StrPath,
    *,
    columns: Mapping[str, str] | None = None,
    arm: str | None = None,
    skip_unreadable: bool = False,
) -> Report:
    """Make a sealed run, with the arm, task, trial and outcome that the log has for each.

    `arm` puts all the conversations under that one name.
    """
    unreadable, on_unreadable = tolerance(skip_unreadable)
    imported = ImportedSessions(read_conversations(logs, columns, on_unreadable=on_unreadable), arm)
    for problem in unreadable:
        say(f"Skipped {problem}")
    arms = _baseline_first(list(imported.arms))
    suite = Suite(Path(logs).name, imported.cases())
    inputs = {"logs": content_hash((suite.part.hash, imported.arms))}
    with RunFolder.claim(Path(out)) as folder:
        if folder.is_sealed:
            report = stored_report(folder.path, inputs)
            say(f"Nothing is left to do in {folder.path}.")
            return report
        folder.begin({"command": "import", **inputs})
        folder.write_tables(suite, imported.sessions())
        if unreadable:
            write_atomically(folder.path / "unreadable.txt", "\n".join([*unreadable, ""]))
        manifest = new_manifest(
            None,
            folder.path,
            kind="import",
            inputs=inputs,
            instrument=Instrument(suite=suite.part, depth=_DEPTH),
            arms={name: ArmInfo(hash=imported.arms[name]) for name in arms},
            metrics=[],
            repeats=imported.repeats,
        )
        report = write_report(folder.path, manifest, None)
        folder.seal(manifest)
    return report


def _baseline_first(arms: list[str]) -> list[str]:
    """Which arm a log has first is often chance, so a name such as `control` decides before it."""
    if len(arms) < 2:
        return arms
    named = [arm for word in _BASELINES for arm in arms if word in key(arm).split("_")]
    baseline = (named or arms)[0]
    reason = "by its name" if named else "as the first in the log, since no arm is named `control`"
    say(f"The baseline is {baseline!r}, {reason}.")
    return [baseline, *(arm for arm in arms if arm != baseline)]
