"""Sheets of turns for people to label, and the labels that come back in them or in logs."""

import csv
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from harness.core.errors import InputError
from harness.files import values
from harness.files.spreadsheet import guarded
from harness.files.tables import Row, read_table
from harness.store.files import replacing

TURN_ID, RATER = "turn_id", "rater"
_TEXTS = ("conversation_so_far", "reply_to_rate", "how_to_rate")
_REMARKS = {"comment", "comments", "note", "notes", "reason", "remarks", "why"}
_LONGEST_CELL = 32_000  # a spreadsheet breaks the row at 32,767


class SheetRow(NamedTuple):
    turn_id: str
    conversation: str
    reply: str


class Label(NamedTuple):
    turn_id: str
    metric: str
    rater: str
    label: int
    place: str


def write_sheet(path: Path, rows: Iterable[SheetRow], criteria: Sequence[str], guide: str) -> None:
    # The byte order mark is how Excel knows UTF-8.
    with replacing(path) as draft, draft.open("w", encoding="utf-8-sig", newline="") as file:
        writer = csv.writer(file)
        writer.writerow([TURN_ID, *_TEXTS, *map(guarded, criteria), "comment"])
        for turn_id, *texts in rows:
            cells = (guarded(_fitted(text.strip())) for text in (*texts, guide))
            writer.writerow([turn_id, *cells, *[""] * len(criteria), ""])


def _fitted(text: str) -> str:
    units = text.encode("utf-16-le")  # which is how a spreadsheet counts
    if len(units) <= 2 * _LONGEST_CELL:
        return text
    return "(the start is left out)\n" + units[-2 * _LONGEST_CELL :].decode("utf-16-le", "ignore")


def read_labels(paths: Sequence[Path], scales: Mapping[str, range]) -> Iterator[Label]:
    """A rater is a file, a name in the column `rater`, or a column such as `quality Ana`."""
    stems = [path.stem for path in paths]
    for path in paths:
        owner = path.stem if stems.count(path.stem) == 1 else str(path)
        for row in read_table(path, [TURN_ID], optional=[*_TEXTS, RATER, *scales]):
            if not (columns := list(_label_columns(row, scales))):
                raise InputError(f"{path}: no column is named {' or '.join(scales)}")
            for column, metric, suffix in columns:
                if (label := row.integer(column)) is None:
                    continue
                if label not in (scale := scales[metric]):
                    raise row.error(column, off_the_scale(label, scale))
                if (turn_id := row.label(TURN_ID)) is None:
                    raise row.error(TURN_ID, "it is empty, in a row that has a label")
                named = (row.label(RATER) or "").casefold()
                rater = " ".join(filter(None, (named or owner * (len(paths) > 1), suffix)))
                yield Label(turn_id.lower(), metric, rater or owner, label, row.place)


def _label_columns(row: Row, metrics: Iterable[str]) -> Iterator[tuple[str, str, str]]:
    longest_first = sorted(metrics, key=len, reverse=True)
    for column in row.cells:
        for metric in longest_first:
            name = values.key(metric)
            if column == name:
                yield column, metric, ""
            elif column.startswith(f"{name}_") or column.endswith(f"_{name}"):
                rest = column.removeprefix(f"{name}_").removesuffix(f"_{name}")
                if column not in (TURN_ID, *_TEXTS) and _REMARKS.isdisjoint(rest.split("_")):
                    yield column, metric, rest
            else:
                continue
            break


def logged_ratings(fields: Mapping[str, Any], field: str, scale: range) -> dict[str, int]:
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


def off_the_scale(label: int, scale: range) -> str:
    return f"{label} is not on the rubric's scale of {scale[0]} to {scale[-1]}"
