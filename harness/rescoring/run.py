"""From a sealed run to another, with the same sessions under a new instrument."""

from collections.abc import Iterator, Mapping
from contextlib import AsyncExitStack
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any, get_args

from harness.analysis.grid import COMPLETION
from harness.analysis.result import Report
from harness.analysis.validity import check_policy
from harness.core.config.policy import AnalysisSpec, GateSpec
from harness.core.config.root import Config
from harness.core.display import Progress, say
from harness.core.errors import InputError
from harness.core.instrument import Instrument, Metric, Part
from harness.core.manifest import Manifest, Setup
from harness.core.session import Score, ScoredSession, Usage
from harness.models.serving.launch import Served, serve
from harness.rescoring.source import Source
from harness.rescoring.worker import Family, RescoreWorkerFactory, family_of
from harness.runner.pool import Workload, open_pool, serving_plan
from harness.runner.requirements import SuiteRequirements
from harness.runner.scorers import scoring_inputs
from harness.runner.sealing import (
    mention_accepting_exclusions,
    new_manifest,
    report_and_seal,
    stored_report,
)
from harness.store.journal import Journal
from harness.store.run_folder import RunFolder
from harness.store.sealed import verify

_OF_THE_NEW_CONFIG = ("judge", "checks", "engagement", "analysis", "gate")


@dataclass
class Rescoring:
    """What the runs of one command share: a judge that vLLM serves is started only once."""

    config: Config
    servers: AsyncExitStack
    ray: str | None = None
    accept_exclusions: bool = False
    logs: Path | None = None
    """For the server's logs, if not the run's own folder."""
    _served: Mapping[str, Served] | None = field(default=None, init=False)

    async def rescore(
        self, folder: Path, out: Path, *, sample: int | None = None, alone: bool = False
    ) -> Report:
        """Score a run again into `out`.

        With `alone`, and for a sample or noise reruns, there is no gate and no pinned baseline.
        """
        if out.resolve().is_relative_to(folder.resolve()):
            raise InputError(f"{out} would change the run {folder}: name another --out")
        manifest = verify(folder)
        config = _with_policy(self.config, manifest, alone=alone or sample is not None)
        scoring = scoring_inputs(config, SuiteRequirements()) | {"seed": config.seed}
        inputs = {"source": manifest.id, "sample": sample, "scoring": scoring}
        with RunFolder.claim(out) as new:
            if new.is_sealed:
                return stored_report(out, inputs, None if alone else config)
            new.begin({"command": "rescore"})
            new.check_inputs(inputs)
            source = Source(folder, manifest, sample, config.seed)
            setup = await self._score(source, config, new, inputs)
            new.write_tables(source.suite, _merged(source, setup, new.journal))
            made = _manifest(source, config, setup, inputs, out)
            report = report_and_seal(
                new, made, config, source.sessions_per_arm, self.accept_exclusions
            )
        mention_accepting_exclusions(out)
        return report

    async def _score(
        self, source: Source, config: Config, folder: RunFolder, inputs: dict[str, Any]
    ) -> Setup:
        journal = folder.journal
        factory = RescoreWorkerFactory.of(config, source.manifest, source.requirements, source.asks)
        settled = journal.has_result if self.accept_exclusions else journal.is_finished
        if folder.state.setup and all(settled(each.key) for each in source.scorable()):
            return folder.state.setup  # so sealing needs no model to be up
        async with AsyncExitStack() as stack:
            pool = None
            if not factory.is_idle:
                served = await self._serve(factory.config, folder)
                opening = open_pool(factory, factory.config, journal, served, self.ray)
                pool = await stack.enter_async_context(opening)
            setup = pool.setup if pool else Setup()
            _check_names(source, setup, self.config.analysis, factory.config.gate)
            # Noted only now, so that a mistake which the checks above find can be mended.
            folder.begin(inputs)
            folder.note_setup(setup)
            _announce(source, setup, folder.path)
            if pool and setup.metrics:
                workload = Workload(
                    partial(source.unfinished, journal),
                    source.sessions_per_arm,
                    len(source.manifest.arms),
                    setup.scoring_calls(source.turns_per_session),
                )
                with Progress("sessions", source.sessions_with_turns, journal.finished) as progress:
                    await pool.work(workload, progress)
        return setup

    async def _serve(self, config: Config, folder: RunFolder) -> Mapping[str, Served]:
        if config.judge and self._served is None:
            plan = serving_plan(config, {"judge": config.judge}, {})
            serving = serve(plan.standing, self.logs or folder.server_logs)
            self._served = await self.servers.enter_async_context(serving)
        return self._served or {}


def _announce(source: Source, setup: Setup, out: Path) -> None:
    if names := ", ".join(metric.name for metric in setup.metrics):
        say(f"Scoring {names} of {source.folder} in {out}")
    else:
        say(f"No scorer differs from those of {source.folder}, so its scores are kept.")
    if _goals_as_played(source, setup):
        say("Goals ended these sessions as they were played, so completion is not decided again.")


def _goals_as_played(source: Source, setup: Setup) -> Part | None:
    """Make the part that tells these sessions from ones whose goals the new scorers decided."""
    old = source.manifest.instrument
    deciding = {name: old.hashes.get(name) for name in source.goals_use}
    changed = any(setup.parts[n].hash != deciding[n] for n in deciding.keys() & setup.parts.keys())
    return old.goals or (Part.of("as played", deciding) if changed else None)


def _kept_metrics(source: Source, setup: Setup) -> list[Metric]:
    replaced = set(map(family_of, setup.metrics))
    return [each for each in source.manifest.metrics if family_of(each) not in replaced]


def _check_names(source: Source, setup: Setup, policy: AnalysisSpec, gate: GateSpec | None) -> None:
    kept = {metric.name for metric in _kept_metrics(source, setup)}
    if taken := [metric.name for metric in setup.metrics if metric.name in kept]:
        raise InputError(
            f"{source.folder} has a metric {taken[0]!r} from another scorer: "
            "rename the criterion or check"
        )
    names = [COMPLETION.name, *sorted(kept), *(metric.name for metric in setup.metrics)]
    check_policy(policy, gate, names, (entry.tags for entry in source.suite.entries))


def _merged(source: Source, setup: Setup, journal: Journal) -> Iterator[ScoredSession]:
    kept = {metric.name for metric in _kept_metrics(source, setup)}
    replaced_role = "judge" if "judge" in map(family_of, setup.metrics) else None
    for old in source.sessions():
        scores = [score for score in old.scores if score.metric in kept]
        usage = [each for each in old.usage if each.role != replaced_role]
        if setup.metrics and old.session.is_scorable:
            new = journal.result(old.session.key)
            scores += (Score(**score) for score in new["scores"])
            usage += (Usage(**each) for each in new["usage"])
        yield ScoredSession(old.session, scores, usage)


def _with_policy(config: Config, source: Manifest, *, alone: bool) -> Config:
    """Arms are compared as in the source, unless the config says how."""
    changes = config.analysis.model_dump(exclude_unset=True)
    if source.kind == "noise":
        changes["reruns"] = source.analysis.reruns  # it says how the repeats fall into reruns
    if alone or source.kind == "noise":
        changes["baseline"] = "first_arm"
        config = config.model_copy(update={"gate": None})
    return config.model_copy(update={"analysis": source.analysis.model_copy(update=changes)})


def _manifest(
    source: Source, config: Config, setup: Setup, inputs: dict[str, Any], out: Path
) -> Manifest:
    old = source.manifest
    metrics = [*_kept_metrics(source, setup), *setup.metrics]
    of_the_sessions = {"suite": source.part, "goals": _goals_as_played(source, setup)}
    manifest = new_manifest(
        config,
        out,
        rubric=setup.rubric or old.rubric,
        kind="noise" if old.kind == "noise" else "rescore",  # reruns go on giving floors
        parent=old.id,
        rescored_from=old.origin,
        sample=inputs["sample"],
        mixed_depths=old.mixed_depths,
        inputs=inputs,
        instrument=Instrument(**dict(old.instrument) | setup.parts | of_the_sessions),
        arms=old.arms,
        metrics=sorted(metrics, key=lambda metric: get_args(Family).index(family_of(metric))),
        seed=old.seed,
        repeats=old.repeats,
        replayed=old.replayed,
    )
    settings = {key: value for key, value in old.config.items() if key != "gate"}
    new = [*_OF_THE_NEW_CONFIG, *({"store"} & config.model_fields_set)]
    settings |= {key: value for key in new if (value := manifest.config.get(key))}
    return manifest.model_copy(update={"config": settings, "commit": old.commit})
