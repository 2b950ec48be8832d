"""From a plan to a sealed run."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

from harness.analysis.result import Report
from harness.core.config.root import Config
from harness.core.display import say
from harness.core.errors import MeasurementError
from harness.core.manifest import RunKind
from harness.core.session import ScoredSession
from harness.runner.exclusions import Exclusions
from harness.runner.loop import run_async
from harness.runner.noted import manifest_of
from harness.runner.plan import Plan, make_plan
from harness.runner.sealing import new_run_id, report_if_same
from harness.runner.stopping import as_stopped, skipped
from harness.runner.waves import play_waves
from harness.store.journal import Journal
from harness.store.sealed import is_sealed
from harness.store.tables import write_tables
from harness.store.unfinished import JOURNAL, begin_or_resume, claim


def conduct(
    plan: Plan | Config,
    out: Path | None = None,
    *,
    kind: RunKind = "run",
    ray: str | None = None,
    accept_exclusions: bool = False,
) -> Report:
    """Play and score what the folder still lacks, report, and seal unless a retry could mend it."""
    plan = plan if isinstance(plan, Plan) else make_plan(plan)
    config = plan.config
    folder = out or config.path(config.store) / new_run_id()
    with claim(folder):
        if is_sealed(folder):
            return report_if_same(folder, plan.inputs, config)
        begin_or_resume(folder, {"command": "run", **plan.inputs})
        say(f"Working in {folder}")
        with Journal(folder / JOURNAL) as journal:
            planned = len(plan.suite) * config.repeats
            exclusions = Exclusions(config, journal, planned, accept_exclusions)
            plan = as_stopped(plan, folder)
            if not (accept_exclusions and all(map(journal.has_result, plan.sessions()))):
                with _saying_how_to_resume(folder, kind):
                    run_async(play_waves(plan, exclusions, ray, kind))
            plan = as_stopped(plan, folder)
            write_tables(folder, plan.suite, _every_result(plan, journal))
        return exclusions.report_and_seal(folder, manifest_of(plan, folder, kind))


@contextmanager
def _saying_how_to_resume(folder: Path, kind: RunKind) -> Iterator[None]:
    try:
        yield
    except (KeyboardInterrupt, MeasurementError):
        if kind != "sweep":  # whose --out is the folder above
            say(f"To go on, repeat the command with --out {folder}")
        raise


def _every_result(plan: Plan, journal: Journal) -> Iterator[dict[str, Any] | ScoredSession]:
    """Each planned session exactly once, however often and wherever it was played."""
    for unit in replace(plan, looks=None).units():
        for key in unit.keys:
            if not plan.plays(key.arm, unit.position):
                yield skipped(key)
            elif journal.has_result(key):
                yield journal.result(key)
            else:
                lack = f"{journal.folder} lacks {key.arm} on case {key.case_id}"
                raise MeasurementError(f"{lack}; the same --out resumes")
