"""Early stopping is a series of plans: one block of cases, a look, and the next block.

A look waits for its whole block, since short sessions finish first. What it decides is noted in
the run's folder before anything follows from it, so a resumed run takes the same course.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import polars as pl

from harness.analysis.compared_arms import ComparedArms
from harness.analysis.stopping import ahead_too_early, assign_looks, settled_arms
from harness.analysis.stored import report_on
from harness.core.config.root import Config
from harness.core.display import say
from harness.core.errors import InputError
from harness.core.manifest import Manifest
from harness.runner.plan import Plan, StoppingSchedule
from harness.runner.scorers import metric_names
from harness.runner.sealing import manifest_of
from harness.store.columns import TABLES
from harness.store.journal import Journal
from harness.store.results import Results
from harness.store.run_folder import RunFolder


def stopping_early(plan: Plan, metric: str | None = None) -> Plan:
    """Add early stopping to a plan: on the named metric, the gate's primary one, or the first."""
    config, names = plan.config, metric_names(plan.config, plan.requirements)
    if len(config.arms) < 2 or config.analysis.baseline == "pinned":
        raise InputError("--stop-early needs two arms or more, with the first as the baseline")
    metric = metric or (config.gate and config.gate.primary) or next(iter(names), None)
    if metric not in names:
        wanted = f"no metric is called {metric!r}" if metric else "there is nothing to stop on"
        raise InputError(f"--stop-early: {wanted}; the metrics are: {', '.join(names) or 'none'}")
    blocks = assign_looks([entry.group for entry in plan.suite.entries], config.seed)
    played = dict.fromkeys(config.arms, range(1, max(blocks) + 1))
    stopping = StoppingSchedule(metric, max(blocks), blocks, played)
    return replace(plan, stopping=stopping, inputs=plan.inputs | {"--stop-early": metric})


def as_stopped(plan: Plan, folder: RunFolder) -> Plan:
    """The plan without what the looks so far have called off."""
    if plan.stopping is None:
        return plan
    played = {}
    for arm in plan.config.arms:
        stops = [look for look, stopped in folder.state.looks.items() if stopped.get(arm)]
        played[arm] = range(1, min(stops, default=plan.stopping.looks) + 1)
    return _playing(plan, played)


def blocks_before_the_last(plan: Plan, arms: Sequence[str], folder: RunFolder) -> Iterator[Plan]:
    """Give a plan for each block, and take a look at it before giving the next.

    So each must be played before the next is asked for. `arms` are those whose models are up.
    """
    if plan.stopping is None:
        return
    baseline, *candidates = plan.config.arms
    manifest = manifest_of(plan, folder)
    seen: list[Results] = []
    unread = 1
    for look in range(1, plan.stopping.looks):
        played = _played(as_stopped(plan, folder))
        live = [arm for arm in arms if look in played[arm]]
        if all(arm in folder.state.looks.get(look, ()) for arm in live):
            continue
        yield _playing(plan, dict.fromkeys(live, range(look, look + 1)))
        settled = []
        if rivals := [arm for arm in live if arm != baseline]:
            news = _playing(plan, dict.fromkeys([baseline, *rivals], range(unread, look + 1)))
            seen.append(_read(news, folder.journal, manifest))
            unread = look + 1
            settled = _settled(seen, plan.config, plan.stopping.metric, folder.path)
        if baseline in live and all(a in settled or look not in played[a] for a in candidates):
            settled.append(baseline)
        folder.note_look(look, {arm: arm in settled for arm in live})
        if settled:
            say(f"Look {look} of {plan.stopping.looks} stops {', '.join(settled)}.")


def _played(plan: Plan) -> Mapping[str, range]:
    return plan.stopping.played if plan.stopping else {}


def _playing(plan: Plan, played: Mapping[str, range]) -> Plan:
    assert plan.stopping is not None
    return replace(plan, stopping=replace(plan.stopping, played=played))


def _read(plan: Plan, journal: Journal, manifest: Manifest) -> Results:
    """Read the plan's sessions from the journal, as analysis would read them from a run."""
    arms = {
        arm: manifest.arms[arm].model_copy(update={"stop": plan.stop_of(arm)})
        for arm in _played(plan)
    }
    with RunFolder.temporary() as scratch:
        scratch.write_tables(plan.suite, map(journal.result, plan.sessions()))
        return Results.read(scratch.path, manifest.model_copy(update={"arms": arms}))


def _settled(blocks: Sequence[Results], config: Config, metric: str, folder: Path) -> list[str]:
    """Which of the last block's arms may stop, by what the report would be if the run ended."""
    tables: dict[str, Any] = {
        name: pl.concat(getattr(each, name) for each in blocks)
        for name in TABLES.keys() - {"cases"}
    }
    results = replace(blocks[-1], **tables).only_arms(list(blocks[-1].manifest.arms))
    compared = ComparedArms.of(results.only_cases(set(results.sessions["case_id"])))
    look = report_on(compared, config.analysis, config.gate, config.path(config.store), folder)
    in_doubt = ahead_too_early(look, compared, config.analysis, config.gate, results.cases)
    return [arm for arm in settled_arms(look, metric, len(config.arms) - 1) if arm not in in_doubt]
