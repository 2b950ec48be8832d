"""A record's time, which a table may split into a date and a time of day."""

import re
from contextlib import suppress
from datetime import datetime

from harness.files import values
from harness.files.tables import Row
from harness.logs.columns import USUAL_NAMES

TIMES = USUAL_NAMES["time"]

_DURATION = re.compile(r"\d{1,5}(?:[.,]\d+)?")
_TIME_OF_DAY = re.compile(r"(?i)\d\d?:\d\d[\d:.,]*\s*(?:[ap]\.?m\.?)?\s*(?:z|utc|gmt|[+-][\d:]+)?")


def time_of(row: Row, column: str) -> datetime | None:
    """The time in a column. It may hold a time of day, or as `time` a duration, instead."""
    if (cell := row.cells.get(column)) is None:
        return None
    text = str(cell).strip()
    if (date := date_beside(row, column)) and (day := row.moment(date)):
        with suppress(ValueError):  # 75:30 is a duration
            return values.moment(f"{day.date()} {text}")
    if _TIME_OF_DAY.fullmatch(text) or (column == "time" and _DURATION.fullmatch(text)):
        return row.moment("date")
    return row.moment(column)


def has_seconds(time: datetime | None) -> bool:
    """Whether the time shows that its log is more exact than to the minute."""
    return time is not None and bool(time.second or time.microsecond)


def date_beside(row: Row, column: str) -> str | None:
    """The column with the date for a time of day: `start_date` for `start_time`, or else `date`."""
    if not _TIME_OF_DAY.fullmatch(str(row.cells.get(column)).strip()):
        return None
    names = (column.replace("time", "date"), "date")
    return next((name for name in names if name != column and name in row.cells), None)
