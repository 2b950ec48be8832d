"""Early stopping is a series of plans: one block of cases, a look, and the next block.

A look waits for its whole block, since short sessions finish first. What it decides is noted in
the run's folder before anything follows from it, so a resumed run takes the same course.
"""

import tempfile
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import polars as pl

from harness.analysis.compared_arms import ComparedArms
from harness.analysis.result import Report
from harness.analysis.stopping import assign_looks, settled_arms
from harness.core.config.root import Config
from harness.core.display import say
from harness.core.errors import InputError
from harness.core.manifest import Manifest, Stop
from harness.core.session import EndReason, ScoredSession, Session, SessionKey
from harness.runner.plan import Plan, StoppingSchedule
from harness.runner.reporting import report_on
from harness.runner.scorers import metric_names
from harness.store.journal import Journal
from harness.store.results import Results
from harness.store.tables import SCHEMAS, write_tables
from harness.store.unfinished import begin_or_resume


def stopping_early(plan: Plan, metric: str | None = None) -> Plan:
    """The metric is the gate's primary one, or else the first, unless it is named."""
    config, names = plan.config, metric_names(plan.config, plan.needs)
    if len(config.arms) < 2 or config.analysis.baseline == "pinned":
        raise InputError("--stop-early needs two arms or more, with the first as the baseline")
    metric = metric or (config.gate and config.gate.primary) or next(iter(names), None)
    if metric not in names:
        wanted = f"no metric is called {metric!r}" if metric else "there is nothing to stop on"
        raise InputError(f"--stop-early: {wanted}; the metrics are: {', '.join(names) or 'none'}")
    blocks = assign_looks([entry.group for entry in plan.suite.entries], config.seed)
    looks = StoppingSchedule(
        metric, max(blocks), blocks, dict.fromkeys(config.arms, range(1, max(blocks) + 1))
    )
    return replace(plan, looks=looks, inputs=plan.inputs | {"--stop-early": metric})


def as_stopped(plan: Plan, folder: Path) -> Plan:
    """The plan without what the looks so far have called off."""
    if plan.looks is None:
        return plan
    noted, every = begin_or_resume(folder, {}), range(1, plan.looks.count + 1)
    last = {
        arm: next((look for look in every if noted.get(_decision(look, arm))), every[-1])
        for arm in plan.config.arms
    }
    return _playing(plan, {arm: range(1, look + 1) for arm, look in last.items()})


def stop_of(plan: Plan, arm: str) -> Stop | None:
    if (looks := plan.looks) is None:
        return None
    return Stop(metric=looks.metric, look=looks.played[arm][-1], looks=looks.count)


def skipped(key: SessionKey) -> ScoredSession:
    return ScoredSession(Session(*key, [], 0, [], EndReason.SKIPPED, 0))


def blocks_before_the_last(
    plan: Plan, arms: Sequence[str], journal: Journal, manifest: Manifest
) -> Iterator[Plan]:
    """Each is to be played before the next is asked for. `arms` are those whose models are up."""
    if plan.looks is None:
        return
    folder, (baseline, *candidates) = journal.folder.parent, plan.config.arms
    seen: list[Results] = []
    unread = 1
    for look in range(1, plan.looks.count):
        played = _played(as_stopped(plan, folder))
        live = [arm for arm in arms if look in played[arm]]
        noted = begin_or_resume(folder, {})
        if all(_decision(look, arm) in noted for arm in live):
            continue
        yield _playing(plan, dict.fromkeys(live, range(look, look + 1)))
        settled = []
        if rivals := [arm for arm in live if arm != baseline]:
            news = _playing(plan, dict.fromkeys([baseline, *rivals], range(unread, look + 1)))
            seen.append(_read(news, journal, manifest))
            unread = look + 1
            report = _report(seen, plan.config, folder)
            settled = settled_arms(report, plan.looks.metric, len(candidates))
        if baseline in live and all(a in settled or look not in played[a] for a in candidates):
            settled.append(baseline)
        begin_or_resume(folder, {_decision(look, arm): arm in settled for arm in live})
        if settled:
            say(f"Look {look} of {plan.looks.count} stops {', '.join(settled)}.")


def _decision(look: int, arm: str) -> str:
    return f"look {look} stops {arm}"


def _played(plan: Plan) -> Mapping[str, range]:
    return plan.looks.played if plan.looks else {}


def _playing(plan: Plan, played: Mapping[str, range]) -> Plan:
    return replace(plan, looks=plan.looks and replace(plan.looks, played=played))


def _read(plan: Plan, journal: Journal, manifest: Manifest) -> Results:
    arms = {
        arm: manifest.arms[arm].model_copy(update={"stop": stop_of(plan, arm)})
        for arm in _played(plan)
    }
    with tempfile.TemporaryDirectory() as scratch:
        write_tables(Path(scratch), plan.suite, map(journal.result, plan.sessions()))
        return Results.read(Path(scratch), manifest.model_copy(update={"arms": arms}))


def _report(blocks: Sequence[Results], config: Config, folder: Path) -> Report:
    """What the report on the last block's arms would be, if the run ended here."""
    tables: dict[str, Any] = {
        name: pl.concat(getattr(each, name) for each in blocks)
        for name in SCHEMAS.keys() - {"cases"}
    }
    results = replace(blocks[-1], **tables).only_arms(list(blocks[-1].manifest.arms))
    compared = ComparedArms.of(results.only_cases(set(results.sessions["case_id"])))
    return report_on(compared, config.analysis, config.gate, config.path(config.store), folder)
