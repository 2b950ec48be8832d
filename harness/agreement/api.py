"""How far to trust a judge: its agreement with people, and its offset from another instrument."""

from collections.abc import Iterator, Mapping, Sequence
from os import PathLike
from pathlib import Path

import polars as pl

from harness.agreement.bridge import bridge_between, keep_bridge
from harness.agreement.labelling import (
    ComparedSessions,
    judged_sessions,
    labels_in_logs,
    labels_in_sheets,
    sheet_rows,
    write_sheet,
)
from harness.agreement.measure import agreement_on, notes_on_agreement
from harness.agreement.result import Agreement, Bridge, Correction, Sheet
from harness.agreement.rubrics import find_rubric
from harness.analysis.compared_arms import ComparedArms
from harness.analysis.context import delta_fields
from harness.analysis.grid import Grid
from harness.analysis.human_labels import (
    FEWEST_LABELLED,
    corrected_delta,
    find_labels,
    save_agreement,
)
from harness.analysis.pairs import pair
from harness.analysis.result import Delta
from harness.core.errors import InputError
from harness.core.instrument import Metric
from harness.core.wording import listed, plural
from harness.files.opening import StrPath
from harness.report.source import open_run
from harness.scoring.rubric import rubric_guide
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
    sessions = judged_sessions(run, baseline)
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
    write_sheet(path, sheet_rows(sessions, keys), names, guide)
    drawn = len({key.case_id for key in keys})
    return Sheet(path=path, cases=drawn, turns=len(keys), criteria=names, notes=notes)


def judge_agreement(
    run: StrPath,
    labels: StrPath | Sequence[StrPath] = (),
    *,
    field: str | None = None,
    metric: str | None = None,
    baseline: StrPath | None = None,
    store: StrPath | None = None,
) -> Agreement:
    """Set the judge's scores against people's labels, and keep the result in the store.

    `labels` are filled-in sheets, by default those that the viewer saved. Without any, they are
    the `field` of imported replies, by default `rating`.
    """
    paths = [Path(each) for each in ([labels] if isinstance(labels, str | PathLike) else labels)]
    if paths and field:
        raise InputError("name sheets or a --field, not both")
    sessions = judged_sessions(run, baseline)
    if not (paths or field):
        if baseline is None:  # the viewer sets a nightly beside its pin
            opened = open_run(run)
            as_viewed = ComparedSessions(opened.compared, opened.folders)
            sessions = as_viewed if as_viewed.saved_sheets else sessions
        paths = sessions.saved_sheets
    compared = sessions.compared
    criteria = _criteria(sessions, metric)
    manifest = compared.results.manifest
    folder = _store(store_of(Path(run), manifest), store)
    table = _labels(sessions, list(dict.fromkeys(paths)), field or "rating", criteria)
    found = [each for m in criteria if (each := agreement_on(sessions, table, m))]
    if not found:
        raise InputError(f"no label is of a turn that the judge scored in {run}")
    earlier = find_labels(folder, compared).agreement
    notes: list[str] = []
    for each in found:
        notes += notes_on_agreement(each, table)
        save_agreement(folder, compared, each, table)
        if (was := earlier.get(each.metric)) and (was.kappa, was.n) != (each.kappa, each.n):
            notes.append(f"For {each.metric}, this replaces a record of {plural(was.n, 'turn')}.")
    corrections = list(_corrections(sessions, folder, manifest.analysis.turns == "final"))
    if corrections and not paths:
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
    return bridge.model_copy(update={"path": keep_bridge(_store(home, store), bridge)})


def _store(own: Path, given: StrPath | None) -> Path:
    store = own if given is None else Path(given)
    refuse_a_run(store)
    return store


def _criteria(sessions: ComparedSessions, name: str | None) -> list[Metric]:
    if criteria := [each for each in sessions.criteria if name in (None, each.name)]:
        return criteria
    known = ", ".join(each.name for each in sessions.criteria)
    raise InputError(f"the rubric has no criterion {name!r}; it has: {known}")


def _labels(
    sessions: ComparedSessions, paths: list[Path], field: str, criteria: list[Metric]
) -> pl.DataFrame:
    if not paths:
        if len(criteria) > 1:
            names = listed([each.name for each in criteria])
            raise InputError(f"the rubric has {names}: say with --metric which `{field}` rates")
        return labels_in_logs(sessions, field, criteria[0])
    table = labels_in_sheets(sessions, paths)
    if table.is_empty():
        raise InputError(f"{listed(list(map(str, paths)))}: no label is filled in")
    return table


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
