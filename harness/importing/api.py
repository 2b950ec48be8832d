"""Conversations that were held elsewhere, as a run."""

from collections.abc import Mapping
from pathlib import Path

from harness.analysis.result import Report
from harness.core.display import say
from harness.files.opening import StrPath
from harness.importing.cases import Imported, seal_import
from harness.logs.conversations import read_conversations, tolerance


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
    imported = Imported(read_conversations(logs, columns, on_unreadable=on_unreadable), arm)
    for problem in unreadable:
        say(f"Skipped {problem}")
    return seal_import(imported, Path(logs).name, unreadable, Path(out))
