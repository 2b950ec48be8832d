"""People's labels as a table with a row for each: from sheets, or from imported logs."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

import polars as pl

from harness.agreement.labelling import ComparedSessions, TurnKey, scale_of
from harness.agreement.sheets import Label, off_the_scale
from harness.analysis.human_labels import KEY_TYPES, TURN_KEY
from harness.core import jsonio
from harness.core.errors import InputError
from harness.core.instrument import Metric
from harness.core.wording import listed
from harness.files import values
from harness.report.transcripts import scan_table

_LABEL_TYPES = KEY_TYPES | dict.fromkeys(("metric", "rater", "comment"), pl.String)
_LABEL_TYPES |= {"label": pl.Int64}
_ENOUGH_TO_USE_THREE_SCORES = 20


def labels_in_sheets(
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


def labels_in_logs(sessions: ComparedSessions, field: str, metric: Metric) -> pl.DataFrame:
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
