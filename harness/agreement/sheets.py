"""Write turns as a sheet for people to label, and read the labels back.

A sheet shows no arm and no score. Each row has only a hashed id, by which its labels find their
turn again.
"""

import csv
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from harness.agreement.labelling import ComparedSessions, TurnKey
from harness.core.errors import InputError
from harness.core.redaction import redact
from harness.files import values
from harness.files.tables import Row, read_table
from harness.files.values import guarded
from harness.scoring.transcript import transcript
from harness.store.files import replacing

TURN_ID, RATER = "turn_id", "rater"
_ALSO_SHOWN = "also_shown"
_TEXTS = ("conversation_so_far", "reply_to_rate", _ALSO_SHOWN, "how_to_rate")
_COMMENTS = {"comment", "comments", "note", "notes", "remark", "remarks", "reason", "why"}
_REMARKS = {
    *_COMMENTS,
    *("confidence", "conf", "certainty", "sure", "unsure", "difficulty", "flag", "weight"),
    *("reasons", "explanation", "rationale", "reasoning", "justification", "evidence"),
    *("time", "seconds", "minutes", "duration", "date", "timestamp", "rater", "by"),
}
"""Words that make a column such as `quality confidence` say something about a label."""
_LONGEST_CELL = 32_000  # a spreadsheet breaks the row at 32,767


class Label(NamedTuple):
    turn_id: str
    metric: str
    rater: str
    label: int
    place: str
    comment: str | None


def write_sheet(
    path: Path, sessions: ComparedSessions, drawn: Mapping[TurnKey, list[str]], guide: str
) -> None:
    """Write what the judge saw of each turn, in the order of the ids, which is a random one."""
    shown, criteria = sessions.also_shown(drawn), [each.name for each in sessions.criteria]
    columns = [name for name in _TEXTS if any(shown.values()) or name != _ALSO_SHOWN]
    rows = []
    for key, before, reply, _ in sessions.turns(drawn):
        also = "".join(f"For {name}. {text}" for name, text in shown[key].items())
        texts = dict(zip(_TEXTS, (transcript(before), transcript(reply), also, guide), strict=True))
        cells = (guarded(_fitted(redact(texts[name]).strip())) for name in columns)
        labels = ("" if name in drawn[key] else "n/a" for name in criteria)
        rows.append([sessions.turn_id(key), *cells, *labels, ""])
    write_rows(path, [[TURN_ID, *columns, *map(guarded, criteria), "comment"], *sorted(rows)])


def write_rows(path: Path, rows: Iterable[Iterable[object]]) -> None:
    # The byte order mark is how Excel knows UTF-8.
    with replacing(path) as draft, draft.open("w", encoding="utf-8-sig", newline="") as file:
        csv.writer(file).writerows(rows)


def _fitted(text: str) -> str:
    units = text.encode("utf-16-le")  # which is how a spreadsheet counts
    if len(units) <= 2 * _LONGEST_CELL:
        return text
    return "(the start is left out)\n" + units[-2 * _LONGEST_CELL :].decode("utf-16-le", "ignore")


def read_labels(paths: Sequence[Path], scales: Mapping[str, range]) -> Iterator[Label]:
    """Read labels. A rater is a file, a name under `rater`, or a column like `quality Ana`."""
    stems = [path.stem for path in paths]
    for path in paths:
        owner = path.stem if stems.count(path.stem) == 1 else str(path)
        for row in read_table(path, [TURN_ID], optional=[*_TEXTS, RATER, *scales]):
            if not (columns := list(_label_columns(row, scales))):
                raise InputError(f"{path}: no column is named {' or '.join(scales)}")
            for column, metric, suffix in columns:
                comment = _comment(row, metric, suffix, scales)
                if (label := row.integer(column)) is None:
                    continue
                if label not in (scale := scales[metric]):
                    raise row.error(column, off_the_scale(label, scale))
                if (turn_id := row.label(TURN_ID)) is None:
                    raise row.error(TURN_ID, "it is empty, in a row that has a label")
                named = (row.label(RATER) or "").casefold()
                if not named and len(paths) > 1:
                    named = owner
                rater = " ".join(filter(None, (named, suffix)))
                yield Label(turn_id.lower(), metric, rater or owner, label, row.place, comment)


def _comment(row: Row, metric: str, rater: str, metrics: Iterable[str]) -> str | None:
    """Join the cells of columns such as `comment`, `quality notes` and `Ana comment`."""
    own = {*values.key(metric).split("_"), *rater.split("_")}
    cells = (
        str(row.cells[column] or "").strip()
        for column in row.cells.keys() - map(values.key, metrics)
        if (words := set(column.split("_")) - own) and words <= _COMMENTS
    )
    return " ".join(sorted(filter(None, cells))) or None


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


def off_the_scale(label: int, scale: range) -> str:
    return f"{label} is not on the rubric's scale of {scale[0]} to {scale[-1]}"
