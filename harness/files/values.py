"""Names, numbers, flags and dates as people spell them.

Each parser raises a `ValueError` that says what is wrong, and never guesses. Where a value has two
readings, as 1,234 and 01/02/2024 do, its `neighbours` in the same column may settle which.
"""

import math
import re
import unicodedata
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from functools import lru_cache
from typing import Any, Self

_BLANKS = frozenset({"", "-", "na", "n/a", "#n/a", "nan", "nat", "null", "none", "\\n"})
_FLAGS = dict.fromkeys(("true", "t", "yes", "y", "pass", "passed", "success"), True) | (
    dict.fromkeys(("false", "f", "no", "n", "fail", "failed", "failure"), False)
)
_DIGITS = {
    ".": re.compile(r"[+-]?(?:\d*|[1-9]\d{0,2}(?:[, ']\d{3})+)(?:\.\d*)?(?:e[+-]?\d+)?"),
    ",": re.compile(r"[+-]?(?:\d*|[1-9]\d{0,2}(?:[. ']\d{3})+)(?:,\d*)?(?:e[+-]?\d+)?"),
}
_DAY_AND_MONTH = re.compile(r"(\d{1,2})([./-])(\d{1,2})\2\d{2,4}\b")
_SPREADSHEET_EPOCH = datetime(1899, 12, 30, tzinfo=UTC)
_AT_RISK = re.compile(r"'*(?:[=+\-@\t\r]|(?![1-9]\d{0,14}$)\.?\d[\d .,:/%eE+-]*$)")


@dataclass(frozen=True, slots=True)
class ColumnConventions:
    """How a column is written, as far as its unambiguous values show."""

    decimal_mark: str | None = None
    day_first: bool | None = None

    @classmethod
    def of(cls, column: Iterable[Any]) -> Self:
        marks: set[str] = set()
        orders: set[bool | None] = set()
        for text in (_plain(value) for value in column if isinstance(value, str)):
            if len(readings := _readings(text)) == 1:
                marks.update(readings)
            if found := _DAY_AND_MONTH.match(text):
                orders.add(_is_day_first(found))
        orders.discard(None)
        return cls(
            marks.pop() if len(marks) == 1 else None, orders.pop() if len(orders) == 1 else None
        )


Neighbours = Callable[[], ColumnConventions]


@lru_cache(maxsize=4096)
def key(name: str) -> str:
    """One spelling for `User ID`, `userId` and `user-id`: `user_id`."""
    words = re.sub(r"(?<=[a-z])(?=[A-Z])", "_", unicodedata.normalize("NFKC", name))
    return re.sub(r"[\W_]+", "_", words.casefold()).strip("_")


def is_empty(value: Any) -> bool:
    if isinstance(value, str):
        return not value.strip()
    return value is None or (isinstance(value, float) and math.isnan(value))


def is_blank(value: Any) -> bool:
    """Whether there is nothing, or a word such as `n/a`, where a number, flag or date belongs."""
    return value.strip().lower() in _BLANKS if isinstance(value, str) else is_empty(value)


def label(value: Any) -> str:
    """A name or an id. 7 and 7.0 are the same one, as are the two ways to store an accent."""
    if type(value) is str and value.isascii() and "\0" not in value:
        return value.strip()
    if isinstance(value, (list, dict)):
        raise ValueError("expected a name or a number")
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    text = str(value).lower() if isinstance(value, bool) else str(value)
    return unicodedata.normalize("NFC", text.strip().replace("\0", "\ufffd"))


def number(value: Any, neighbours: Neighbours = ColumnConventions) -> float:
    """A finite number. With a per cent sign it is a fraction: 2.5% is 0.025."""
    if isinstance(value, int | float | Decimal) and not isinstance(value, bool):
        readings = {".": float(Decimal(value))}
    else:
        readings = _readings(_plain(str(value)))
    if len(set(readings.values())) > 1:
        # A point is the decimal mark unless the column shows otherwise. A comma needs showing.
        mark = neighbours().decimal_mark or ("." if "." in value else None)
        if mark is None:
            low, high = sorted(readings.values())
            raise ValueError(f"{_shown(value)} could be {low:g} or {high:g}: write it like that")
        readings = {mark: readings[mark]}
    if not readings or not math.isfinite(result := next(iter(readings.values()))):
        raise ValueError(f"{_shown(value)} is not a finite number")
    return result


def integer(value: Any, neighbours: Neighbours = ColumnConventions) -> int:
    if not (result := number(value, neighbours)).is_integer():
        raise ValueError(f"{_shown(value)} is not a whole number")
    return int(result)


def flag(value: Any, neighbours: Neighbours = ColumnConventions) -> bool:
    text = _plain(str(value)).rstrip(".")
    if text in _FLAGS:
        return _FLAGS[text]
    if (found := set(_readings(text).values())) in ({0}, {1}):
        return found == {1}
    raise ValueError(f"{_shown(value)} is neither true nor false")


def moment(value: Any, neighbours: Neighbours = ColumnConventions) -> datetime:
    """A time in UTC. One without a zone is taken to be in UTC already."""
    try:
        if isinstance(value, datetime):
            found = value
        elif isinstance(value, date):
            found = datetime(value.year, value.month, value.day, tzinfo=UTC)
        else:
            found = _written_moment(str(value), neighbours)
        return found.astimezone(UTC) if found.tzinfo else found.replace(tzinfo=UTC)
    except OverflowError:
        raise ValueError(f"{_shown(value)} is not a date") from None


def _written_moment(value: str, neighbours: Neighbours) -> datetime:
    if ("-" in value or len(value) == 8) and value[:4].isdigit():
        try:
            return datetime.fromisoformat(value)
        except ValueError:
            pass
    text = _plain(value)
    if _readings(text):
        return _counted_moment(number(value, neighbours), value)
    day_first = False
    if found := _DAY_AND_MONTH.match(text):
        order = _is_day_first(found)
        order = neighbours().day_first if order is None else order
        if order is None and int(found[1]) != int(found[3]):
            raise ValueError(f"{_shown(value)} could have day or month first: write YYYY-MM-DD")
        day_first = bool(order)
    return _parsed_moment(text, day_first, value)


def _parsed_moment(text: str, day_first: bool, value: str) -> datetime:
    from dateutil import parser

    def zone(name: str | None, offset: int | None) -> int:
        if name and offset is None:
            raise ValueError("a zone's abbreviation has several meanings")
        return offset or 0

    # dateutil reads GMT+2 as two hours behind, and takes a missing year or day from `default`.
    text = re.sub(r"(?:GMT|UTC)(?=[+-])", "", text.upper()[:100])
    with suppress(ValueError):
        first, second = (
            parser.parse(text, default=default, dayfirst=day_first, tzinfos=zone)
            for default in (datetime(2001, 1, 1, tzinfo=UTC), datetime(2003, 3, 3, tzinfo=UTC))
        )
        if first == second:
            return first
    raise ValueError(f"{_shown(value)} is not a date such as 2024-03-01 or 2024-03-01T14:30+01:00")


def _counted_moment(count: float, value: str) -> datetime:
    """Days as spreadsheets count them, or seconds to nanoseconds since 1970, by their size."""
    if 20_000 <= count < 80_000:
        return _SPREADSHEET_EPOCH + timedelta(seconds=round(count * 86_400))
    for per_second in (1, 1e3, 1e6, 1e9):
        if 1e8 <= count / per_second < 1e10:
            return datetime.fromtimestamp(count / per_second, UTC)
    raise ValueError(f"{_shown(value)} is neither a date nor a Unix time")


def _is_day_first(found: re.Match[str]) -> bool | None:
    if int(found[1]) > 12 or found[2] == ".":
        return True
    return False if int(found[3]) > 12 else None


def _plain(text: str) -> str:
    return unicodedata.normalize("NFKC", text).strip().lower().replace("\u2212", "-")


def _readings(text: str) -> dict[str, float]:
    """The number that the text is under each decimal mark that fits it."""
    if len(text) > 100:
        return {}
    if text.startswith("(") and text.endswith(")"):
        text = f"-{text[1:-1]}"
    elif text.endswith("-"):
        text = f"-{text[:-1]}"
    scale = 100 if text.endswith("%") else 1
    text = text.removesuffix("%").rstrip().replace("\u2019", "'")
    return {
        mark: float(re.sub(rf"[^\de+\-{mark}]", "", text).replace(",", ".")) / scale
        for mark, digits in _DIGITS.items()
        if digits.fullmatch(text) and re.match(r"[+-]?[.,]?\d", text)
    }


def _shown(value: Any) -> str:
    """Quotes a value that is short, since a long one in the wrong column may be a secret."""
    text = str(value).strip()
    is_harmless = len(text) < 20 or re.fullmatch(r".{0,8}[\d\W T]{,32}\w{,5}", text)
    return repr(text) if is_harmless else "the value"


def guarded(text: str) -> str:
    """A name for CSV that a spreadsheet will not run, or turn into a number or a date."""
    return f"'{text}" if _AT_RISK.match(text) else text


def unguarded(text: str) -> str:
    return text.removeprefix("'") if _AT_RISK.match(text) else text
