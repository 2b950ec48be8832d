"""From a sealed run to another, with the same sessions under a new instrument."""

from collections.abc import Iterator, Mapping
from contextlib import AsyncExitStack
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

from harness.analysis.grid import COMPLETION
from harness.analysis.result import Report
from harness.analysis.validity import check_policy
from harness.core.config.policy import AnalysisSpec, GateSpec
from harness.core.config.root import Config
from harness.core.display import say
from harness.core.errors import InputError
from harness.core.instrument import Instrument, Metric, Part
from harness.core.manifest import Manifest
from harness.core.session import Score, ScoredSession, Usage
from harness.models.serving.launch import Served, serve
from harness.rescoring.source import Source
from harness.rescoring.worker import RescoreJob, Setup, family_of
from harness.runner.exclusions import Exclusions
from harness.runner.pool import SERVER_LOGS, open_crew, serving_plan
from harness.runner.progress import Progress
from harness.runner.requirements import SuiteRequirements
from harness.runner.scorers import scoring_inputs
from harness.runner.sealing import new_manifest, report_if_same
from harness.store.journal import Journal
from harness.store.sealed import is_sealed, verify
from harness.store.tables import write_tables
from harness.store.unfinished import JOURNAL, begin_or_resume, claim, refuse_changes

_FAMILIES = ("judge", "adherence", "checks", "classifier")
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
        """With `alone`, and for a sample, the report has no gate and no pinned baseline."""
        if out.resolve().is_relative_to(folder.resolve()):
            raise InputError(f"{out} would change the run {folder}: name another --out")
        manifest = verify(folder)
        config = _with_policy(self.config, manifest, alone=alone or sample is not None)
        inputs = {
            "source": manifest.id,
            "origin": manifest.origin.id,
            "played": manifest.origin.model_dump(mode="json", exclude={"id"}),
            "sample": sample,
            "scoring": scoring_inputs(config, SuiteRequirements()) | {"seed": config.seed},
        }
        with claim(out):
            if is_sealed(out):
                return report_if_same(out, inputs, None if alone else config)
            refuse_changes(out, begin_or_resume(out, {"command": "rescore"}), inputs)
            source = Source(folder, manifest, sample, config.seed)
            job = RescoreJob.of(config, manifest, source.needs, source.asks)
            with Journal(out / JOURNAL) as journal:
                planned = source.size / len(manifest.arms)
                exclusions = Exclusions(config, journal, planned, self.accept_exclusions)
                setup = await self._score(source, job, exclusions, inputs)
                write_tables(out, source.suite, _merged(source, setup, journal))
            return exclusions.report_and_seal(out, _manifest(source, config, setup, inputs))

    async def _score(
        self, source: Source, job: RescoreJob, exclusions: Exclusions, inputs: dict[str, Any]
    ) -> Setup:
        journal, out = exclusions.journal, exclusions.journal.folder.parent
        settled = journal.has_result if self.accept_exclusions else journal.is_finished
        noted = begin_or_resume(out, {}).get("setup")
        if noted and all(settled(each.key) for each in source.scorable()):
            return Setup(**noted)  # so sealing needs no model to be up
        async with AsyncExitStack() as stack:
            crew = None
            if not job.is_idle:
                served = await self._serve(job.config, out)
                opening = open_crew(job, job.config, journal, served, self.ray)
                crew = await stack.enter_async_context(opening)
            setup: Setup = crew.setup if crew else Setup()
            _check_names(source, setup, self.config.analysis, job.config.gate)
            # Noted only now, so that a mistake which the checks above find can be mended.
            begin_or_resume(out, inputs | {"setup": setup.model_dump()})
            _announce(source, setup, out)
            if crew and setup.families:
                with Progress("sessions", source.size) as progress:
                    units = partial(source.units, journal, progress)
                    await exclusions.work_and_retry(
                        crew, units, progress, len(source.manifest.arms)
                    )
        return setup

    async def _serve(self, config: Config, out: Path) -> Mapping[str, Served]:
        if config.judge and self._served is None:
            plan = serving_plan(config, {"judge": config.judge}, {})
            serving = serve(plan.standing, self.logs or out / SERVER_LOGS)
            self._served = await self.servers.enter_async_context(serving)
        return self._served or {}


def _announce(source: Source, setup: Setup, out: Path) -> None:
    if names := ", ".join(metric.name for metric in setup.metrics):
        _say(f"Scoring {names} of {source.folder} in {out}")
    else:
        _say(f"No scorer differs from those of {source.folder}, so its scores are kept.")
    if _goals_as_played(source, setup):
        _say("Goals ended these sessions as they were played, so completion is not decided again.")


def _goals_as_played(source: Source, setup: Setup) -> Part | None:
    """Keeps such sessions from being compared with ones whose goals the new scorers decided."""
    old = source.manifest.instrument
    deciding = {name: old.hashes.get(name) for name in source.goals_use}
    changed = any(setup.parts[n].hash != deciding[n] for n in deciding.keys() & setup.parts.keys())
    return old.goals or (Part.of("as played", deciding) if changed else None)


def _kept_metrics(source: Source, setup: Setup) -> list[Metric]:
    return [each for each in source.manifest.metrics if family_of(each) not in setup.families]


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
    replaced_role = "judge" if "judge" in setup.families else None
    for old in source.sessions():
        scores = [score for score in old.scores if score.metric in kept]
        usage = [each for each in old.usage if each.role != replaced_role]
        if setup.families and old.session.is_scorable:
            new = journal.result(old.session.key)
            scores += (Score(**score) for score in new["scores"])
            usage += (Usage(**each) for each in new["usage"])
        yield ScoredSession(old.session, scores, usage)


def _with_policy(config: Config, source: Manifest, *, alone: bool) -> Config:
    """Arms are compared as in the source, unless the config says how."""
    policy = AnalysisSpec.model_validate(source.config.get("analysis") or {})
    changes = config.analysis.model_dump(exclude_unset=True)
    if source.kind == "noise":
        changes["reruns"] = policy.reruns  # it says how the repeats fall into reruns
    if alone:
        changes["baseline"] = "first_arm"
    gate = None if alone else config.gate
    return config.model_copy(update={"analysis": policy.model_copy(update=changes), "gate": gate})


def _manifest(source: Source, config: Config, setup: Setup, inputs: dict[str, Any]) -> Manifest:
    old = source.manifest
    metrics = [*_kept_metrics(source, setup), *setup.metrics]
    of_the_sessions = {"suite": source.part, "goals": _goals_as_played(source, setup)}
    manifest = new_manifest(
        config,
        kind="noise" if old.kind == "noise" else "rescore",  # reruns go on giving floors
        parent=old.id,
        rescored_from=old.origin,
        sample=inputs["sample"],
        mixed_depths=old.mixed_depths,
        inputs=inputs,
        instrument=Instrument(**dict(old.instrument) | setup.parts | of_the_sessions),
        arms=old.arms,
        metrics=sorted(metrics, key=lambda metric: _FAMILIES.index(family_of(metric))),
        seed=old.seed,
        repeats=old.repeats,
        replayed=old.replayed,
    )
    settings = {key: value for key, value in old.config.items() if key != "gate"}
    new = [*_OF_THE_NEW_CONFIG, *({"store"} & config.model_fields_set)]
    settings |= {key: value for key in new if (value := manifest.config.get(key))}
    return manifest.model_copy(update={"config": settings, "commit": old.commit})


def _say(sentence: str) -> None:
    say(sentence)
