"""How far to trust a judge: its agreement with people, and its offset from another instrument."""

from collections.abc import Iterator, Mapping
from pathlib import Path

import polars as pl

from harness.agreement.bridge import bridge_between, keep_bridge
from harness.agreement.fitting import cross_fitted, cut_points, fit_map
from harness.agreement.labelling import ComparedSessions, compared_sessions
from harness.agreement.labels import LabelledRun, Sheets, open_labelled
from harness.agreement.measure import change_in_agreement
from harness.agreement.result import (
    Agreement,
    Bridge,
    Calibrated,
    Correction,
    CriterionChange,
    Sheet,
)
from harness.agreement.rubrics import find_rubric
from harness.agreement.sheets import write_sheet
from harness.analysis.compared_arms import ComparedArms
from harness.analysis.context import delta_fields
from harness.analysis.grid import Grid
from harness.analysis.human_labels import TURN_KEY, find_labels, save_labels
from harness.analysis.label_corrections import FEWEST_LABELLED, corrected_delta
from harness.analysis.pairs import pair
from harness.analysis.result import Delta
from harness.core.calibration import JudgeCalibration, maps_of
from harness.core.errors import InputError
from harness.core.hashing import content_hash
from harness.core.instrument import Instrument, Metric
from harness.core.wording import plural
from harness.files.opening import StrPath
from harness.scoring.calibration import criterion_hashes
from harness.scoring.rubric import rubric_guide
from harness.store.records import write_record
from harness.store.results import read_run
from harness.store.sealed import refuse_a_run, store_of


def judge_sample(
    run: StrPath,
    out: StrPath,
    *,
    cases: int = 100,
    turns: int = 1,
    seed: int = 0,
    baseline: StrPath | None = None,
    rubric: StrPath | None = None,
) -> Sheet:
    """Write a CSV of random turns for people to label, with no arm's name and no score.

    Each case gives the same `turns` turns of every arm, those of a `baseline` run included.
    """
    path = Path(out)
    if min(cases, turns) < 1 or seed < 0:
        raise InputError("--cases and --turns must be at least 1, and --seed at least 0")
    if path.exists():
        raise InputError(f"{path} exists, and may hold labels: name a new --out")
    refuse_a_run(path.parent)
    sessions = compared_sessions(run, baseline)
    manifest = sessions.compared.results.manifest
    keys = sessions.draw(cases, turns, seed)
    found = find_rubric(Path(run), manifest, rubric)
    notes = []
    if found is None:
        guide = "\n".join(f"{m.name}: from {m.low:g} to {m.high:g}" for m in sessions.criteria)
        notes.append("The run's rubric was not found, so the sheet lacks its anchors (--rubric).")
    else:
        guide = rubric_guide(found)
    names = [metric.name for metric in sessions.criteria]
    write_sheet(path, sessions, keys, guide)
    drawn = len({key.case_id for key in keys})
    return Sheet(path=path, cases=drawn, turns=len(keys), criteria=names, notes=notes)


def judge_agreement(
    run: StrPath,
    labels: Sheets = (),
    *,
    field: str | None = None,
    metric: str | None = None,
    baseline: StrPath | None = None,
    store: StrPath | None = None,
) -> Agreement:
    """Set the judge's scores against people's labels, and keep the result in the store.

    `labels` are filled-in sheets, by default the viewer's, or else those that were last named.
    Without any, they are the `field` of imported replies, by default `rating`.
    """
    labelled = open_labelled(run, labels, field, metric, baseline, store)
    sessions, folder, notes = labelled.sessions, labelled.store, labelled.notes
    compared, manifest = sessions.compared, sessions.compared.results.manifest
    earlier = find_labels(folder, compared).agreement
    found = []
    for criterion in labelled.criteria:
        if each := labelled.measure(manifest.instrument, criterion, labelled.raw_scores(criterion)):
            found.append(each)
            save_labels(folder, compared, each.metric, labelled.table)
            if (was := earlier.get(each.metric)) and (was.kappa, was.n) != (each.kappa, each.n):
                turns = plural(was.n, "turn")
                notes.append(f"For {each.metric}, this replaces a record of {turns}.")
    if not found:
        raise InputError(f"no label is of a turn that the judge scored in {run}. {' '.join(notes)}")
    corrections = list(_corrections(sessions, folder, manifest.analysis.turns == "final"))
    if corrections and not labelled.from_sheets:
        notes.append("The correction holds only if chance decided which replies were rated.")
    if compared.pairs and not corrections:
        notes.append(f"A corrected delta needs {FEWEST_LABELLED} cases labelled in both arms.")
    return Agreement(
        judge=manifest.instrument.judge,
        rubric=manifest.instrument.rubric,
        criteria=found,
        corrections=corrections,
        notes=notes,
        store=folder,
    )


def judge_calibrate(
    run: StrPath,
    labels: Sheets = (),
    *,
    field: str | None = None,
    metric: str | None = None,
    baseline: StrPath | None = None,
    store: StrPath | None = None,
) -> Calibrated:
    """Fit the map from the judge's scores to people's, and keep it in the store for `calibration`.

    The labels are found as for `judge_agreement`. Each is set against a map that did not see it.
    """
    labelled = open_labelled(run, labels, field, metric, baseline, store)
    manifest = labelled.sessions.compared.results.manifest
    if (rubric := find_rubric(Path(run), manifest)) is None:
        raise InputError(f"{run} does not hold its rubric: rescore it with a config that names one")
    hashes, maps = criterion_hashes(rubric), {}
    for each in labelled.criteria:
        rows = labelled.table.filter(metric=each.name).join(labelled.raw_scores(each), TURN_KEY)
        maps[each.name] = fit_map(rows, each, hashes[each.name])
    judge = manifest.instrument.parts["judge"]
    calibration = JudgeCalibration(judge=judge.model_copy(update={"probe_texts": ()}), maps=maps)
    instrument = manifest.instrument.model_copy(update={"calibration": calibration.part})
    changes = [_calibrated(labelled, instrument, each) for each in labelled.criteria]
    name = content_hash(calibration.model_dump(mode="json"))
    return Calibrated(
        judge=judge,
        rubric=instrument.rubric,
        criteria=changes,
        notes=labelled.notes,
        path=write_record(labelled.store / "calibrations", name, calibration),
        cut_points={name: cut_points(each.line) for name, each in maps.items()},
    )


def _calibrated(labelled: LabelledRun, instrument: Instrument, metric: Metric) -> CriterionChange:
    raw = labelled.raw_scores(metric)
    change = None
    if kept := labelled.measure(instrument, metric, raw):
        labels = labelled.table.filter(~pl.col("case_id").is_in(kept.left_out), metric=metric.name)
        after = cross_fitted(raw, maps_of(instrument)[metric.name])
        change = change_in_agreement(labels, raw, after, metric)
    low, high = (change and change.kappa.ci95) or (0, 0)
    if high < 0:
        labelled.notes.append(f"The map lowers the kappa of {metric.name}, so do not use it.")
    elif low <= 0:
        labelled.notes.append(f"The map is not shown to raise the kappa of {metric.name}.")
    return CriterionChange(metric=metric.name, held_out=change, kept=kept)


def judge_bridge(
    old: StrPath,
    new: StrPath,
    *,
    metrics: Mapping[str, str] | None = None,
    store: StrPath | None = None,
) -> Bridge:
    """Measure the offset between two runs of the same sessions, and keep it for the trend.

    `metrics` gives the new name of each renamed criterion by its old one.
    """
    before, after = read_run(Path(old)), read_run(Path(new))
    if before.manifest.origin.id != after.manifest.origin.id:
        raise InputError(
            f"{old} and {new} hold different sessions: score {old} under the new config with "
            "`harness rescore`, and bridge to that"
        )
    sessions = ComparedSessions(ComparedArms.of(after), [Path(new)])
    bridge = bridge_between(before, sessions, metrics or {})
    # The trend that needs the offset is the old run's, unless that one lies in no store.
    homes = store_of(Path(old), before.manifest), store_of(Path(new), after.manifest)
    home = homes[0] if Path(old).resolve().is_relative_to(homes[0]) else homes[1]
    refuse_a_run(folder := Path(store or home))
    return bridge.model_copy(update={"path": keep_bridge(folder, bridge)})


def _corrections(sessions: ComparedSessions, store: Path, final: bool) -> Iterator[Correction]:
    grid = Grid(sessions.compared.results)
    kept = find_labels(store, sessions.compared)
    for arms in sessions.compared.pairs:
        for metric, labels in kept.labels.items():
            paired = pair(grid, *arms, metric, final=final)
            if corrected := corrected_delta(paired, grid.turn_values(labels, "label")):
                yield Correction(
                    baseline=arms[0],
                    candidate=arms[1],
                    metric=metric,
                    judged=Delta(**delta_fields(paired.estimate)),
                    corrected=corrected,
                )
