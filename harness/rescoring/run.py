"""From a sealed run to another, with the same sessions under a new instrument."""

from collections.abc import Iterator, Mapping
from contextlib import AsyncExitStack
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any, get_args

from harness.analysis.grid import COMPLETION
from harness.analysis.result import Report
from harness.analysis.validity import check_policy
from harness.core.calibration import JudgeCalibration, calibrated
from harness.core.config.root import Config
from harness.core.display import Progress, say
from harness.core.errors import InputError
from harness.core.instrument import Instrument, Metric, Part
from harness.core.manifest import Manifest, Setup
from harness.core.session import Score, ScoredSession, Usage
from harness.files.states import state_of
from harness.models.serving.launch import Served, serve
from harness.rescoring.kept import calibration_for, config_for, refuse_edited_cases
from harness.rescoring.source import Source
from harness.rescoring.worker import Family, RescoreWorkerFactory, family_of
from harness.runner.baseline import wanted_pin
from harness.runner.dependencies import (
    LoggingFiles,
    changed_files,
    check_resume,
    log_files_of,
    log_model_files,
    with_files,
)
from harness.runner.drift import may_drift, settle, with_settled
from harness.runner.pool import Workload, open_pool, serving_plan
from harness.runner.repeating import repeated_report
from harness.runner.requirements import SuiteRequirements
from harness.runner.reuse import allow_reuse
from harness.runner.scorers import scoring_inputs
from harness.runner.sealing import (
    mention_accepting_exclusions,
    new_manifest,
    report_and_seal,
    stored_report,
)
from harness.scoring.calibration import other_criteria
from harness.store.journal import Journal
from harness.store.run_folder import RunFolder
from harness.store.sealed import verify

_OF_THE_NEW_CONFIG = ("judge", "calibration", "checks", "engagement", "analysis", "gate")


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
    _judge: Part | None = field(default=None, init=False)

    async def rescore(
        self, folder: Path, out: Path, *, sample: int | None = None, alone: bool = False
    ) -> Report:
        """Score a run again into `out`.

        With `alone`, and for a sample or noise reruns, there is no gate and no pinned baseline.
        """
        if out.resolve().is_relative_to(folder.resolve()):
            raise InputError(f"{out} would change the run {folder}: name another --out")
        manifest = verify(folder)
        config = config_for(self.config, folder, manifest, alone=alone or sample is not None)
        scoring = scoring_inputs(config, SuiteRequirements()) | {"seed": config.seed}
        calibration = calibration_for(config, folder, manifest)
        scoring["calibration"] = calibration and calibration.part.hash
        inputs = {"source": manifest.id, "sample": sample, "scoring": scoring}
        self.config.refuse_another_goal(manifest.config, folder)
        if not alone:  # a baseline's edited cases are left out of comparisons, or played again
            refuse_edited_cases(self.config, folder)
        with RunFolder.claim(out) as new:
            if new.is_sealed:
                report = stored_report(out, inputs, None if alone else config)
                return await repeated_report(new, config, report)
            new.begin({"command": "rescore"})
            new.check_inputs(inputs)
            check_resume(new, config)
            source = Source(folder, manifest, sample, self.config.seed)
            setup = await self._score(source, config, new, inputs)
            new.write_tables(source.suite, _merged(source, setup, new.journal))
            made = _manifest(source, config, setup, inputs, out)
            made = with_files(made, new, config, setup.parts)
            pin = wanted_pin(config, made, out)
            report = report_and_seal(
                new, made, config, pin, source.sessions_per_arm, self.accept_exclusions
            )
        mention_accepting_exclusions(out)
        return report

    async def _score(
        self, source: Source, config: Config, folder: RunFolder, inputs: dict[str, Any]
    ) -> Setup:
        journal = folder.journal
        settled = journal.has_result if self.accept_exclusions else journal.is_finished
        if folder.state.setup and all(settled(each.key) for each in source.scorable()):
            return folder.state.setup  # so sealing needs no model to be up
        if may_drift(config, "judge"):
            stored = source.folder, source.manifest
            self._judge = await settle("judge", config, folder, stored, self._judge)
        current = _as_configured(source.manifest, config, self._judge)
        factory = RescoreWorkerFactory.of(config, current, source.requirements, source.asks)
        async with AsyncExitStack() as stack:
            pool = None
            if not factory.is_idle:
                served = await self._serve(factory.config, folder)
                logging = LoggingFiles(factory, factory.requirements.functions)
                opening = open_pool(logging, factory.config, journal, served, self.ray)
                pool = await stack.enter_async_context(opening)
            setup = pool.setup if pool else Setup()
            setup = with_settled(setup, "judge", self._judge) if self._judge else setup
            setup = _with_calibration(setup, source, config)
            self._check_names(source, setup, config)
            # Noted only now, so that a mistake which the checks above find can be mended.
            folder.begin(inputs)
            folder.note_setup(setup)
            log_model_files(folder, config, setup.parts)
            if checks := "checks" in setup.parts and source.manifest.instrument.checks:
                # Goals are not decided again, so their files would not be read.
                files = {name: state_of(config.folder / name) for name in checks.files}
                log_files_of(folder, {"checks": checks.model_copy(update={"files": files})})
            _announce(source, setup, config, folder.path)
            if pool and setup.metrics:
                allow_reuse(config, folder, setup, [source.folder])
                workload = Workload(
                    partial(source.unfinished, journal),
                    source.sessions_per_arm,
                    len(source.manifest.arms),
                    setup.scoring_calls(source.turns_per_session),
                )
                with Progress("sessions", source.sessions_with_turns, journal.finished) as progress:
                    await pool.work(workload, progress)
        return setup

    def _check_names(self, source: Source, setup: Setup, config: Config) -> None:
        kept = {metric.name for metric in _kept_metrics(source, setup)}
        if taken := [metric.name for metric in setup.metrics if metric.name in kept]:
            raise InputError(
                f"{source.folder} has a metric {taken[0]!r} from another scorer: "
                "rename the criterion or check"
            )
        names = [COMPLETION.name, *sorted(kept), *(metric.name for metric in setup.metrics)]
        tags = (entry.tags for entry in source.suite.entries)
        try:
            check_policy(self.config.analysis, config.gate, names, tags)
        except InputError as error:
            if self.config.gate or not str(error).startswith("gate"):
                raise
            advice = f"That is the gate of {source.folder}: give the config one, or `gate: null`"
            raise InputError(f"{error}. {advice}") from None

    async def _serve(self, config: Config, folder: RunFolder) -> Mapping[str, Served]:
        if config.judge and self._served is None:
            plan = serving_plan(config, {"judge": config.judge}, {})
            serving = serve(plan.standing, self.logs or folder.server_logs)
            self._served = await self.servers.enter_async_context(serving)
        return self._served or {}


def _as_configured(source: Manifest, config: Config, judge: Part | None) -> Manifest:
    """Give each scorer the hash that a worker would, unless something behind it has changed."""
    parts = {}
    for name, part in source.instrument.parts.items():
        is_outdated = _is_outdated(name, part, config, judge)
        parts[name] = part.as_new_edition() if is_outdated else part.as_edition(part.settings_hash)
    return source.with_owners(parts)


def _is_outdated(name: str, old: Part, config: Config, judge: Part | None) -> bool:
    if name == "judge" and judge and judge.probe_scores:
        return not judge.is_same(old)
    return old.files_unknown or bool(changed_files(config, name, old.files))


def _with_calibration(setup: Setup, source: Source, config: Config) -> Setup:
    """Add the calibration. The run's own lasts only as long as its judge and criteria do."""
    if (calibration := calibration_for(config, source.folder, source.manifest)) is None:
        return setup
    judge = setup.parts.get("judge") or source.manifest.instrument.parts["judge"]
    if config.calibration:
        calibration.refuse_another(judge)
    elif setup.rubric and (
        other_criteria(calibration, setup.rubric)
        or changed_files(config, "judge", calibration.judge.files)
        or not calibration.fits(judge)
    ):
        say(f"The calibration of {source.folder} is dropped, as the judge or its criteria differ.")
        return setup
    return setup.model_copy(update={"parts": setup.parts | {"calibration": calibration.part}})


def _announce(source: Source, setup: Setup, config: Config, out: Path) -> None:
    if names := ", ".join(metric.name for metric in setup.metrics):
        say(f"Scoring {names} of {source.folder} in {out}")
    elif setup.parts.get("calibration") != source.manifest.instrument.calibration:
        say(f"Only the calibration differs from that of {source.folder}, so nothing is scored.")
    else:
        say(f"No scorer differs from those of {source.folder}, so its scores are kept.")
    if _goals_as_played(source, setup, config):
        say("Goals were decided as these sessions were played, so completion is not decided again.")


def _goals_as_played(source: Source, setup: Setup, config: Config) -> Part | None:
    """Make the part that tells these sessions from ones whose goals the new scorers decided."""
    old = source.manifest.instrument
    current = _as_configured(source.manifest, config, setup.parts.get("judge")).instrument.hashes
    deciding = {name: old.hashes.get(name) for name in source.goals_use}
    replaced = deciding.keys() & setup.parts.keys()
    changed = any(setup.parts[name].settings_hash != current.get(name) for name in replaced)
    return old.goals or (Part.of("as played", deciding) if changed else None)


def _kept_metrics(source: Source, setup: Setup) -> list[Metric]:
    replaced = set(map(family_of, setup.metrics))
    return [each for each in source.manifest.metrics if family_of(each) not in replaced]


def _merged(source: Source, setup: Setup, journal: Journal) -> Iterator[ScoredSession]:
    kept = {metric.name for metric in _kept_metrics(source, setup)}
    replaced_role = "judge" if "judge" in map(family_of, setup.metrics) else None
    calibration = JudgeCalibration.of(setup.parts.get("calibration"))
    maps = calibration.maps if calibration else {}
    for old in source.sessions():
        scores = [score for score in old.scores if score.metric in kept]
        usage = [replace(each, reused=True) for each in old.usage if each.role != replaced_role]
        if setup.metrics and old.session.is_scorable:
            new = journal.result(old.session.key)
            scores += (Score(**score) for score in new["scores"])
            usage += (Usage(**each) for each in new["usage"])
        yield ScoredSession(old.session, [calibrated(each, maps) for each in scores], usage)


def _manifest(
    source: Source, config: Config, setup: Setup, inputs: dict[str, Any], out: Path
) -> Manifest:
    old = source.manifest
    metrics = [*_kept_metrics(source, setup), *setup.metrics]
    of_the_sessions = {"suite": source.part, "goals": _goals_as_played(source, setup, config)}
    parts = dict(old.instrument) | {"calibration": None} | setup.parts | of_the_sessions
    manifest = new_manifest(
        config,
        out,
        rubric=setup.rubric or old.rubric,
        kind="noise" if old.kind == "noise" else "rescore",  # reruns go on giving floors
        parent=old.id,
        outdates=old.outdates,
        rescored_from=old.origin,
        sample=inputs["sample"],
        mixed_depths=old.mixed_depths,
        inputs=inputs,
        instrument=Instrument(**parts),
        arms=old.arms,
        metrics=sorted(metrics, key=lambda metric: get_args(Family).index(family_of(metric))),
        seed=old.seed,
        judge_seed=config.seed if "judge" in map(family_of, setup.metrics) else old.judge_seed,
        repeats=old.repeats,
        replayed=old.replayed,
    )
    dropped = {"gate"} if parts["calibration"] else {"gate", "calibration"}
    settings = {key: value for key, value in old.config.items() if key not in dropped}
    settings |= {key: value for key in _OF_THE_NEW_CONFIG if (value := manifest.config.get(key))}
    return manifest.model_copy(update={"config": settings, "commit": old.commit})
