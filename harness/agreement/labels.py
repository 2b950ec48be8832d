"""Finds people's labels of a run, and measures a judge against them for the store."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from os import PathLike
from pathlib import Path

import polars as pl

from harness.agreement.examples import without_examples
from harness.agreement.fitting import cross_fitted
from harness.agreement.held_out import note_try
from harness.agreement.label_tables import labels_in_logs, labels_in_sheets
from harness.agreement.labelling import ComparedSessions, compared_sessions, scale_of
from harness.agreement.measure import agreement_on, notes_on_agreement
from harness.agreement.result import CriterionAgreement
from harness.agreement.sheets import Label, read_labels
from harness.analysis.human_labels import TURN_KEY, save_agreement
from harness.core.calibration import maps_of
from harness.core.display import say
from harness.core.errors import InputError
from harness.core.frozen import Versioned
from harness.core.hashing import content_hash
from harness.core.instrument import Instrument, Metric
from harness.core.rubric import Rubric
from harness.core.wording import listed, plural
from harness.files.opening import StrPath
from harness.report.source import open_run
from harness.store.records import read_records, write_record
from harness.store.sealed import refuse_a_run, store_of

Sheets = StrPath | Sequence[StrPath]
_RATINGS = "ratings"


class _StoredRatings(Versioned):
    """What the latest sheets said on one criterion, so that they need to be named only once."""

    labels: list[Label]


@dataclass(frozen=True)
class LabelledRun:
    sessions: ComparedSessions
    criteria: list[Metric]
    """Those that have labels."""
    table: pl.DataFrame
    """A row for each label."""
    from_sheets: list[Label]
    """Empty, if the labels came with the logs."""
    store: Path
    rubric: Rubric | None
    notes: list[str] = field(default_factory=list)

    def raw_scores(self, metric: Metric) -> pl.DataFrame:
        """The judge's own stored `score` of each labelled turn that has one."""
        scores = self.sessions.compared.results.scores.filter(metric=metric.name)
        raw = scores.select(*TURN_KEY, score=pl.coalesce("raw_value", "value")).drop_nulls()
        return raw.join(self.table, TURN_KEY, "semi")

    def measure(
        self, instrument: Instrument, metric: Metric, raw: pl.DataFrame
    ) -> CriterionAgreement | None:
        """Measure the agreement of an instrument whose judge gave these scores, and keep it."""
        labels, fitted = self.table.filter(metric=metric.name), maps_of(instrument).get(metric.name)
        tuning = note_try(self.store, instrument, labels)
        for criterion in self.rubric.criteria if self.rubric else ():
            if criterion.name == metric.name and criterion.examples:
                tuning = without_examples(tuning, criterion, self.sessions, labels)
        scores = cross_fitted(raw, fitted) if fitted else raw
        found = agreement_on(self.sessions, labels, scores, metric, tuning)
        self.notes.extend(notes_on_agreement(found, labels, metric, tuning))
        if found:
            save_agreement(self.store, instrument, found)
        if own := [each for each in self.from_sheets if each.metric == metric.name]:
            name = _ratings_name(self.sessions, metric)
            write_record(self.store / _RATINGS, name, _StoredRatings(labels=own))
        return found


def open_labelled(
    run: StrPath,
    sheets: Sheets,
    field: str | None,
    metric: str | None,
    baseline: StrPath | None = None,
    store: StrPath | None = None,
    rubric: Rubric | None = None,
) -> LabelledRun:
    """Read a run's labels on the criteria of a rubric, by default its own.

    They are in the `sheets`, or in the `field` of imported replies. With neither, they are in the
    viewer's sheets, or else those that were last named, or else the field `rating`.
    """
    paths = [Path(each) for each in ([sheets] if isinstance(sheets, str | PathLike) else sheets)]
    if paths and field:
        raise InputError("name sheets or a --field, not both")
    sessions = compared_sessions(run, baseline)
    criteria = [c.metrics[0] for c in rubric.criteria] if rubric else sessions.judged_criteria()
    wanted = [each for each in criteria if metric in (None, each.name)]
    if not wanted:
        known = ", ".join(each.name for each in criteria)
        raise InputError(f"the rubric has no criterion {metric!r}; it has: {known}")
    folder = Path(store or store_of(Path(run), sessions.compared.results.manifest))
    refuse_a_run(folder)
    labels: list[Label] = []
    if not field:
        sessions, labels = _in_sheets(sessions, paths, criteria, folder)
    if labels:
        table = labels_in_sheets(sessions, labels, criteria)
    elif len(wanted) > 1:
        names = listed([each.name for each in wanted])
        raise InputError(
            f"the rubric has {names}: say with --metric which `{field or 'rating'}` rates"
        )
    else:
        table = labels_in_logs(sessions, field or "rating", wanted[0])
    if not (labelled := [each for each in wanted if each.name in table["metric"]]):
        raise InputError(f"no label is of {listed([each.name for each in wanted])}")
    table = table.filter(pl.col("metric").is_in([each.name for each in labelled]))
    rubric = rubric or sessions.compared.results.manifest.rubric
    return LabelledRun(sessions, labelled, table, labels, folder, rubric)


def _in_sheets(
    sessions: ComparedSessions, paths: list[Path], criteria: list[Metric], store: Path
) -> tuple[ComparedSessions, list[Label]]:
    """Give the labels, and the sessions that they are of: a nightly's may include its pin's."""
    viewed = sessions
    if not paths and len(sessions.folders) == 1:
        opened = open_run(sessions.folders[0])
        viewed = ComparedSessions(opened.compared, opened.folders)
        sessions = viewed if viewed.saved_sheets else sessions
    if paths := paths or sessions.saved_sheets:
        scales = {each.name: scale_of(each) for each in criteria}
        if not (labels := list(read_labels(list(dict.fromkeys(paths)), scales))):
            raise InputError(f"{listed(list(map(str, paths)))}: no label is filled in")
        return sessions, labels
    names = (_ratings_name(sessions, each) for each in criteria)
    records = (r for name in names for r in read_records(store / _RATINGS, name, _StoredRatings))
    labels = [label for record in records for label in record.labels]
    if any(each.turn_id not in sessions.turns_by_id for each in labels):
        sessions = viewed
    known = [each for each in labels if each.turn_id in sessions.turns_by_id]
    if unknown := len(labels) - len(known):
        say(f"Leaving out {plural(unknown, 'label')} of turns that are in another run.")
    return sessions, known


def _ratings_name(sessions: ComparedSessions, metric: Metric) -> str:
    played = sessions.compared.results.manifest.origin.id
    return content_hash((played, metric.name, metric.low, metric.high))
