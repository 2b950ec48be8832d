"""Tries a judge and rubric on the turns that people labelled, and on no others.

The result is no run, so nothing can pin, gate, compare or chart it. The store keeps the agreement,
and the judge's replies, which serve the next try and a whole rescore.
"""

import shutil
from collections import defaultdict
from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from functools import partial
from itertools import groupby
from pathlib import Path
from typing import Self

import polars as pl

from harness.agreement.held_out import TRIES, note_try, tuning_cases
from harness.agreement.labelling import scale_of
from harness.agreement.labels import LabelledRun, Sheets, open_labelled
from harness.agreement.measure import change_in_agreement
from harness.agreement.result import CriterionChange, Tried
from harness.analysis.human_labels import KEY_TYPES, TURN_KEY
from harness.core.config.root import Config
from harness.core.display import Progress
from harness.core.errors import InputError, MeasurementError
from harness.core.instrument import Instrument, Metric
from harness.core.manifest import Setup
from harness.core.rubric import Rubric
from harness.core.session import SessionKey
from harness.core.wording import plural
from harness.files.config import ConfigSource, load_config
from harness.files.opening import StrPath
from harness.rescoring.kept import config_for, refuse_edited_cases
from harness.rescoring.worker import RescoreItem, RescoreWorker
from harness.runner.dependencies import log_model_files, with_files
from harness.runner.drift import may_drift, settle, with_settled
from harness.runner.loop import run_async
from harness.runner.pool import Workload, serve_and_open_pool, too_many_failed
from harness.runner.requirements import SuiteRequirements
from harness.runner.reuse import allow_reuse
from harness.runner.scorers import open_scoring
from harness.runner.sealing import new_run_id
from harness.runner.spending import Spending, Tally
from harness.runner.worker import WorkerContext
from harness.scoring.rubric import most_calls, read_rubric, rubric_part
from harness.store.journal import Journal
from harness.store.run_folder import RunFolder
from harness.store.sealed import REPLIES, read_manifest
from harness.store.tables import read_cases, read_sessions

Turns = Collection[tuple[SessionKey, int]]
_SCORE_TYPES = KEY_TYPES | {"metric": pl.String, "score": pl.Float64, "reason": pl.String}


def rescore_labelled(
    run: StrPath,
    config: ConfigSource,
    labels: Sheets = (),
    *,
    field: str | None = None,
    metric: str | None = None,
    fresh: bool = False,
) -> Tried:
    """Score the labelled turns with the config's judge, and give the agreement before and after.

    The labels are found as for `judge_agreement`. Both sides are scores without any calibration.
    """
    attempt = _Attempt.of(
        Path(run), load_config(config, fresh=fresh or None), labels, field, metric
    )
    labelled, place = attempt.labelled, attempt.labelled.store / TRIES / new_run_id()
    try:
        with RunFolder.claim(place) as folder:
            instrument = run_async(attempt.score(folder))
            results = {key: folder.journal.result(key) for key in folder.journal.finished_keys}
    finally:
        shutil.rmtree(
            place / "journal" if (place / REPLIES).exists() else place, ignore_errors=True
        )
    rows = [
        (*key, each["turn"], each["metric"], each["value"], each["reason"])
        for key, result in results.items()
        for each in result["scores"]
    ]
    scores = pl.DataFrame(rows, _SCORE_TYPES, orient="row").drop_nulls("score")
    changes = [_change(labelled, instrument, each, scores) for each in labelled.criteria]
    usage = [each for result in results.values() for each in result["usage"]]
    return Tried(
        judge=instrument.judge,
        rubric=instrument.rubric,
        criteria=changes,
        notes=labelled.notes,
        calls=len(usage),
        reused=sum(each["reused"] for each in usage),
    )


def dry_rescore_labelled(
    run: StrPath,
    config: ConfigSource,
    labels: Sheets = (),
    *,
    field: str | None = None,
    metric: str | None = None,
) -> Spending:
    """Count the most calls that `rescore_labelled` would make, with no model up."""
    attempt = _Attempt.of(Path(run), load_config(config), labels, field, metric)
    calls = most_calls(read_rubric(attempt.config).criteria, len(attempt.turns), len(attempt.turns))
    return Spending.of(attempt.config, Tally({("judge", ""): calls}), {})


def _change(
    labelled: LabelledRun, instrument: Instrument, metric: Metric, scores: pl.DataFrame
) -> CriterionChange:
    labels = labelled.table.filter(metric=metric.name)
    before, after = None, scores.filter(metric=metric.name).drop("metric")
    if metric.name in (each.name for each in labelled.sessions.criteria):
        before = labelled.raw_scores(metric)
        note_try(labelled.store, labelled.sessions.compared.results.manifest.instrument, labels)
    kept = labelled.measure(instrument, metric, after)
    is_tuning, tries = pl.col("case_id").is_in(tuning_cases(labels)), kept.tries if kept else 1
    return CriterionChange(
        metric=metric.name,
        tuning=change_in_agreement(labels.filter(is_tuning), before, after, metric),
        held_out=change_in_agreement(labels.filter(~is_tuning), before, after, metric, tries),
        kept=kept,
    )


@dataclass(frozen=True)
class _Attempt:
    labelled: LabelledRun
    turns: Turns
    config: Config
    """With nothing to score but the criteria that have labels."""
    rubric: Rubric
    """The whole of it, which is what later runs have."""

    @classmethod
    def of(
        cls, run: Path, given: Config, labels: Sheets, field: str | None, metric: str | None
    ) -> Self:
        manifest = read_manifest(run)
        config = config_for(given, run, manifest, alone=True)
        if not config.judge:
            raise InputError("the config names no `judge` to try")
        refuse_edited_cases(given, run)
        rubric, old = read_rubric(config), {each.name: each for each in manifest.metrics}
        for each in (criterion.metrics[0] for criterion in rubric.criteria):
            was = old.get(each.name, each) if metric in (None, each.name) else each
            if (scale_of(was), was.scope) != (scale_of(each), each.scope):
                what = "scale" if was.scope == each.scope else "scope"
                raise InputError(
                    f"{each.name} has another {what} than in {run}, and labels cannot be on both: "
                    f"keep the {what}, or rescore the whole run and label that"
                )
        store = config.path(config.store).absolute()
        labelled = open_labelled(run, labels, field, metric, store=store, rubric=rubric)
        if given.calibration or manifest.instrument.calibration:
            labelled.notes.append("All these figures are of scores without a calibration.")
        asked = tuple(each for each in rubric.criteria if each.name in labelled.table["metric"])
        narrowed = rubric.model_copy(update={"criteria": asked})
        judge = config.judge.model_copy(update={"rubric": narrowed})
        only = {"judge": judge, "calibration": None, "checks": (), "engagement": None}
        keys = labelled.table.select(TURN_KEY).iter_rows()
        turns = {(SessionKey(*key), turn) for *key, turn in keys}
        return cls(labelled, turns, config.model_copy(update=only), rubric)

    async def score(self, folder: RunFolder) -> Instrument:
        """Put the scores in the folder's journal, and give the instrument that a rescore would."""
        config, sessions = self.config, self.labelled.sessions
        source, count = sessions.compared.results.manifest, len({key for key, _ in self.turns})
        assert config.judge is not None
        async with serve_and_open_pool(
            self._worker, config, folder, {"judge": config.judge}
        ) as pool:
            setup = pool.setup
            if may_drift(config, "judge"):
                judge = await settle(
                    "judge", config, folder, (sessions.folders[-1], source), decides_nothing=True
                )
                setup = with_settled(setup, "judge", judge)
            log_model_files(folder, config, ["judge"])
            allow_reuse(config, folder, setup, sessions.folders)
            workload = Workload(partial(self._unfinished, folder.journal), count)
            with Progress("sessions", count, 0) as progress:
                failed = list(await pool.work(workload, progress))
        # A judge that gives no verdict on the hard turns would agree well on the others.
        failed += (
            key
            for key in folder.journal.finished_keys
            if any(s["error"] == "invalid_verdict" for s in folder.journal.result(key)["scores"])
        )
        if too_many_failed(failed, count, config):
            errors = (s["reason"] for s in folder.journal.result(failed[0])["scores"] if s["error"])
            raise MeasurementError(
                f"the judge failed on {plural(len(failed), 'session')}: {next(errors)}"
            )
        parts = {"judge": setup.parts["judge"], "rubric": rubric_part(self.rubric)}
        instrument = source.instrument.model_copy(update=parts | {"calibration": None})
        made = source.model_copy(update={"instrument": instrument})
        return with_files(made, folder, config, ["judge"]).instrument

    async def _worker(self, context: WorkerContext) -> RescoreWorker:
        sessions = self.labelled.sessions
        arms = {name: {"system_prompt": text} for name, text in sessions.system_prompts.items()}
        as_one = sessions.compared.results.manifest.model_copy(update={"config": {"arms": arms}})
        scoring = await open_scoring(context, SuiteRequirements(), as_one, self.turns)
        return RescoreWorker(Setup(parts=scoring.parts), context, scoring.scorers)

    def _unfinished(self, journal: Journal) -> Iterator[RescoreItem]:
        """Give the labelled sessions, each from its own run and under its name in the labels."""
        sessions, compared = self.labelled.sessions, self.labelled.sessions.compared
        wanted: dict[Path, dict[SessionKey, str]] = defaultdict(dict)
        for key in {key for key, _ in self.turns if not journal.is_finished(key)}:
            run, arm = compared.origins[key.arm]
            folder = compared.later_run(key.arm, key.case_id) or sessions.folders[run]
            wanted[folder][key._replace(arm=arm)] = key.arm
        for folder, names in wanted.items():
            ids = {key.case_id for key in names}
            cases = {case.id: case for case in read_cases(folder, ids)}
            stored = (each.session for each in read_sessions(folder, ids, exact=True))
            own = (replace(each, arm=names[each.key]) for each in stored if each.key in names)
            for case_id, group in groupby(own, lambda session: session.case_id):
                yield RescoreItem(cases[case_id], list(group))
