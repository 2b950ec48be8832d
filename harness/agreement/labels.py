"""Finds people's labels of a run, and measures a judge against them for the store."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from os import PathLike
from pathlib import Path
from typing import Any

import polars as pl

from harness.agreement.fitting import cross_fitted
from harness.agreement.held_out import note_try, without_examples
from harness.agreement.labelling import ComparedSessions, TurnKey, compared_sessions, scale_of
from harness.agreement.measure import agreement_on, notes_on_agreement
from harness.agreement.result import CriterionAgreement
from harness.agreement.sheets import Label, off_the_scale, read_labels
from harness.analysis.human_labels import KEY_TYPES, TURN_KEY, save_agreement
from harness.core import jsonio
from harness.core.calibration import maps_of
from harness.core.display import say
from harness.core.errors import InputError
from harness.core.frozen import Versioned
from harness.core.hashing import content_hash
from harness.core.instrument import Instrument, Metric
from harness.core.rubric import Rubric
from harness.core.wording import listed, plural
from harness.files import values
from harness.files.opening import StrPath
from harness.report.source import open_run
from harness.report.transcripts import scan_table
from harness.store.records import read_records, write_record
from harness.store.sealed import refuse_a_run, store_of

Sheets = StrPath | Sequence[StrPath]
_RATINGS = "ratings"
_LABEL_TYPES = KEY_TYPES | dict.fromkeys(("metric", "rater", "comment"), pl.String)
_LABEL_TYPES |= {"label": pl.Int64}
_ENOUGH_TO_USE_THREE_SCORES = 20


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
    if hasattr(sheets, "columns"):
        raise InputError("labels must be files: save the data frame as CSV, and name that file")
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
        table = _table_from_sheets(sessions, labels, criteria)
    elif len(wanted) > 1:
        names = listed([each.name for each in wanted])
        raise InputError(
            f"the rubric has {names}: say with --metric which `{field or 'rating'}` rates"
        )
    else:
        table = _table_from_logs(sessions, field or "rating", wanted[0])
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


def _table_from_sheets(
    sessions: ComparedSessions, labels: Sequence[Label], criteria: Sequence[Metric]
) -> pl.DataFrame:
    """Find each label's turn, and give a table with a row for each."""
    seen: dict[tuple[TurnKey, str, str], Label] = {}
    for each in labels:
        if (turn := sessions.turns_by_id.get(each.turn_id)) is None:
            raise InputError(
                f"{each.place}: no turn of {sessions.folders[-1]} has this id: "
                "name the run, and any --baseline, that the sheet was drawn from"
            )
        earlier = seen.setdefault((turn, each.metric, each.rater), each)
        if earlier.label != each.label:
            raise InputError(
                f"{each.place}: {earlier.place} gives this turn another {each.metric}; "
                "if they are by two people, name them in a column `rater`"
            )
    rows = [(*turn, *rest, each.comment, each.label) for (turn, *rest), each in seen.items()]
    table = pl.DataFrame(rows, _LABEL_TYPES, orient="row")
    sheets = listed(list(dict.fromkeys(each.place.rpartition(":")[0] for each in labels)))
    for metric in criteria:
        _refuse_thumbs(
            table.filter(metric=metric.name), scale_of(metric), f"{sheets}: {metric.name}"
        )
    return table


def _table_from_logs(sessions: ComparedSessions, field: str, metric: Metric) -> pl.DataFrame:
    """The ratings that imported replies came with."""
    rows = []
    others = Counter[str]()
    for name, (run, arm) in sessions.compared.origins.items():
        folder = sessions.folders[run]
        stored = scan_table(folder, "turns").filter(arm=arm)
        turns = stored.select(*TURN_KEY[1:], "metadata").drop_nulls().collect()
        for case_id, repeat, turn, metadata in turns.iter_rows():
            fields = jsonio.loads(metadata)
            others.update(fields.keys() - {"conversation"})
            try:
                ratings = _logged_ratings(fields, field, scale_of(metric))
            except ValueError as error:
                place = f"{folder}: case {case_id}, turn {turn}"
                raise InputError(f"{place}: {field}: {error}") from None
            rows += [
                (name, case_id, repeat, turn, metric.name, rater, None, label)
                for rater, label in ratings.items()
            ]
    if not rows:
        mend = f"name one of {listed(list(others), 8)} with --field" if others else "name a sheet"
        raise InputError(f"no reply in {sessions.folders[-1]} has a `{field}`: {mend}")
    labels = pl.DataFrame(rows, _LABEL_TYPES, orient="row")
    _refuse_thumbs(labels, scale_of(metric), f"{sessions.folders[-1]}: {field}")
    return labels


def _refuse_thumbs(labels: pl.DataFrame, scale: range, place: str) -> None:
    """Thumbs of 0 and 1 would be read as a longer scale's two lowest scores."""
    is_unlikely = len(scale) > 3 or (len(scale) == 3 and len(labels) >= _ENOUGH_TO_USE_THREE_SCORES)
    if is_unlikely and set(labels["label"]) == {0, 1}:
        raise InputError(
            f"{place}: every label is 0 or 1, as thumbs are, but the rubric's scale is {scale[0]} "
            f"to {scale[-1]}: rate on that scale, or rescore with a criterion of 0 and 1"
        )


def _logged_ratings(fields: Mapping[str, Any], field: str, scale: range) -> dict[str, int]:
    """A reply's ratings by rater: one value, a list or a mapping. Raises a `ValueError`."""
    found = next((v for name, v in fields.items() if values.key(name) == values.key(field)), None)
    if isinstance(found, list):
        found = {f"{field} {number}": value for number, value in enumerate(found, 1)}
    ratings = {}
    for rater, value in (found if isinstance(found, dict) else {field: found}).items():
        if not values.is_blank(value):
            ratings[rater] = int(value) if isinstance(value, bool) else values.integer(value)
            if ratings[rater] not in scale:
                raise ValueError(off_the_scale(ratings[rater], scale))
    return ratings
