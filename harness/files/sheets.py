"""The rows of a CSV file or a workbook, as records under the names in its header."""

import csv
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

from harness.core.display import say
from harness.core.errors import InputError
from harness.files.jsonfiles import OnUnreadable
from harness.files.opening import MAX_RECORD, lines_of, open_text
from harness.files.values import is_empty, key

Records = Iterator[tuple[str, dict[str, Any]]]

_SEPARATORS = ",;\t|"
_LINES_ABOVE_HEADER = 50


class _Sheet(NamedTuple):
    rows: list[list[Any]]
    merged: Sequence[tuple[tuple[int, int], tuple[int, int]]]
    """The first and the last cell of each merged range, by row and column."""


def csv_records(
    path: Path, encoding: str, expected: set[str], on_unreadable: OnUnreadable
) -> Records:
    csv.field_size_limit(MAX_RECORD)
    above, separator, spaced = _find_csv_header(path, encoding, expected)
    with open_text(path, encoding) as file:
        lines = (line.replace("\0", "\ufffd") for line in lines_of(file, path))
        reader = csv.reader(
            islice(lines, above, None), delimiter=separator, skipinitialspace=spaced, strict=True
        )
        line = above + 1
        try:
            written = next(reader, [])
            header = _column_names(written, f"{path}:{line}")
            line = above + reader.line_num + 1
            for cells in reader:
                place, line = f"{path}:{line}", above + reader.line_num + 1
                if _is_header_again(cells, written):
                    header = _column_names(cells, place)
                elif any(map(str.strip, cells[len(header) :])):
                    cause = "more cells than the header has: is a separator not in quotes?"
                    on_unreadable(InputError(f"{place}: {cause}"))
                elif any(map(str.strip, cells)):
                    yield place, _record(header, cells)
        except csv.Error as error:
            raise InputError(f"{path}:{line}: a quote is out of place ({error})") from None


def workbook_records(path: Path, expected: set[str]) -> Records:
    """The rows of each sheet whose header has as many of the expected names as any."""
    sheets = _visible_sheets(path)
    headers = {name: _find_sheet_header(each.rows, expected) for name, each in sheets.items()}
    most = max((known for known, _ in headers.values()), default=0)
    for name, (rows, merged) in sheets.items():
        known, above = headers[name]
        if known < most:
            say(f"{path}: the sheet {name!r} is not read, as it has other columns")
            continue
        header = _column_names([str(cell) for cell in rows[above]], f"{path} ({name})")
        filled = [n for n in range(above + 1, len(rows)) if not all(map(is_empty, rows[n]))]
        for (top, column), (bottom, _) in merged:  # only the first cell holds the value
            if top > above and column < len(rows[above]):
                for below in rows[top + 1 : bottom + 1]:
                    below[column] = rows[top][column]
        for index in filled:
            place, cells = f"{path} ({name}, row {index + 1})", rows[index]
            if _is_header_again(cells, rows[above]):
                header = _column_names([str(cell) for cell in cells], place)
            else:
                yield place, _record(header, map(_as_typed, cells))


def _visible_sheets(path: Path) -> dict[str, _Sheet]:
    from python_calamine import CalamineError, CalamineWorkbook, SheetVisibleEnum

    sheets = {}
    try:
        with CalamineWorkbook.from_path(path) as book:
            for each in book.sheets_metadata:
                if each.visible == SheetVisibleEnum.Visible:
                    sheet = book.get_sheet_by_name(each.name, load_merged_cells=True)
                    rows = sheet.to_python(skip_empty_area=False)
                    sheets[each.name] = _Sheet(rows, sheet.merged_cell_ranges or ())
    except (CalamineError, OSError) as error:
        raise InputError(f"{path}: not a readable workbook: {error}") from None
    return {name: sheet for name, sheet in sheets.items() if sheet.rows}


def _is_header_again(cells: Sequence[Any], header: Sequence[Any]) -> bool:
    """Exports that were put end to end each bring their header, perhaps in another order."""
    if len(cells) < 2 or cells[1] not in header:
        return False
    names, expected = ({key(str(cell)[:200]) for cell in row} - {""} for row in (cells, header))
    return len(names) > 1 and names == expected


def _as_typed(cell: Any) -> Any:
    """A workbook stores 7 as 7.0. A number of over 15 digits stays a float, as it was rounded."""
    return int(cell) if isinstance(cell, float) and cell.is_integer() and abs(cell) < 1e15 else cell


def _record(header: list[str], cells: Iterable[Any]) -> dict[str, Any]:
    record = dict.fromkeys(header, "") | dict(zip(header, cells, strict=False))
    record.pop("", None)
    return record


def _column_names(cells: list[str], place: str) -> list[str]:
    names = [key(cell) for cell in cells]
    while names and not cells[len(names) - 1].strip():
        names.pop()
    for name, count in Counter(filter(None, names)).items():
        if count > 1:
            raise InputError(f"{place}: two columns are named {name[:30]}")
    return names


def _merit(cells: Sequence[str], index: int, expected: set[str]) -> tuple[int, bool, int, int]:
    """How much a row is like the header: first of all, how many expected names it has."""
    names = {key(cell) for cell in cells if len(cell) < 100} - {""}
    return len(names & expected), len(names) > 1, -index, len(names)


def _find_sheet_header(rows: list[list[Any]], expected: set[str]) -> tuple[int, int]:
    """How many expected names the header has, and the rows above it."""
    known, _, negated_index, _ = max(
        _merit([str(cell) for cell in row], index, expected)
        for index, row in enumerate(rows[:_LINES_ABOVE_HEADER])
    )
    return known, -negated_index


def _find_csv_header(path: Path, encoding: str, expected: set[str]) -> tuple[int, str, bool]:
    """The lines above the header, its separator, and whether a space follows each."""
    with open_text(path, encoding) as file:
        lines = list(islice(lines_of(file, path), _LINES_ABOVE_HEADER))

    def merit(candidate: tuple[int, str]) -> tuple[int, bool, int, int]:
        index, separator = candidate
        return _merit(lines[index][:100_000].split(separator), index, expected)

    candidates = [(index, mark) for index in range(len(lines)) for mark in _SEPARATORS]
    if not candidates:
        return 0, ",", False
    index, separator = max(candidates, key=merit)
    return index, separator, f"{separator} " in lines[index]
