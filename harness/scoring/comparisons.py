"""How a rule compares the value that it names with one in a session.

Values compare by what they mean, whatever type a file, a model or a tool gave them: "10" is 10,
true is 1, and "2027-03-09T10:00" is "2027-03-09T10:00:00". Values with no order between them raise
`IncomparableError`, since neither answer would be true.
"""

import re
from datetime import datetime, time
from decimal import Decimal
from typing import Any

from harness.core.redaction import excerpt

_NUMBER = re.compile(r"[-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d{1,3})?", re.ASCII)
_DATE = re.compile(r"\d{4}-\d\d-\d\d", re.ASCII)
_CLOCK = re.compile(r"\d?\d:\d\d(?::\d\d)?", re.ASCII)
_YEAR_FIRST = re.compile(r"\d{4}\D", re.ASCII)
_DIGITS = re.compile(r"\d+")
_TRUTHS = {"true": Decimal(1), "false": Decimal(0)}


class IncomparableError(Exception):
    def __init__(self, value: Any, wanted: Any) -> None:
        super().__init__(f"{excerpt(value)} cannot be compared with {excerpt(wanted)}")


def as_number(value: Any) -> Decimal | None:
    """The number that a value is or spells. True and false are none."""
    if isinstance(value, str):
        return Decimal(value.strip()) if _NUMBER.fullmatch(value.strip()) else None
    if isinstance(value, float):
        # To the digits that a float is sure of, so that 0.1 + 0.2 is at most 0.3.
        return Decimal(value if value.is_integer() else f"{value:.15g}")
    return Decimal(value) if type(value) is int else None


def as_moment(value: Any) -> datetime | time | None:
    """The ISO date, or the time of day, that a text spells."""
    try:
        if isinstance(value, str) and _DATE.match(value):
            return datetime.fromisoformat(value)
        if isinstance(value, str) and _CLOCK.fullmatch(value):
            return time(*map(int, value.split(":")))  # type: ignore[arg-type]
    except ValueError:
        pass
    return None


def _as_number_or_truth(value: Any) -> Decimal | None:
    if isinstance(value, bool | str) and (truth := _TRUTHS.get(str(value).lower())) is not None:
        return truth
    return as_number(value)


def equal(value: Any, wanted: Any, *, more_keys: bool = False) -> bool:
    """With `more_keys`, a mapping may have more keys than those wanted."""
    if isinstance(value, dict) and isinstance(wanted, dict):
        has_keys = wanted.keys() <= value.keys() and (more_keys or len(value) == len(wanted))
        return has_keys and all(equal(value[k], wanted[k], more_keys=more_keys) for k in wanted)
    if isinstance(value, list) and isinstance(wanted, list):
        pairs = zip(value, wanted, strict=False)
        return len(value) == len(wanted) and all(equal(*p, more_keys=more_keys) for p in pairs)
    if value == wanted:
        return True
    if isinstance(value, str) and isinstance(wanted, str):  # "007" and "7" are two codes
        return (moment := as_moment(wanted)) is not None and moment == as_moment(value)
    number = _as_number_or_truth(wanted)
    return number is not None and number == _as_number_or_truth(value)


def includes(value: Any, wanted: Any) -> bool:
    """Whether the value has all that is wanted, among any other keys or items and in any order."""
    if isinstance(value, dict) and isinstance(wanted, dict):
        return all(key in value and includes(value[key], wanted[key]) for key in wanted)
    if wanted == [] or not (isinstance(value, list) or isinstance(wanted, list)):
        return equal(value, wanted)
    items = value if isinstance(value, list) else [value]
    needed = wanted if isinstance(wanted, list) else [wanted]
    return all(sum(includes(item, each) for item in items) >= needed.count(each) for each in needed)


def could_equal(value: Any, wanted: Any) -> bool:
    """Whether the two are of one kind, so that it says something if they differ."""
    if isinstance(value, dict | list) or isinstance(wanted, dict | list):
        return type(value) is type(wanted)
    if isinstance(value, str) and isinstance(wanted, str):
        return True
    return _as_number_or_truth(value) is not None and _as_number_or_truth(wanted) is not None


def contains(value: Any, wanted: Any) -> bool:
    """Whether a text has the substring, or a list or mapping has the item."""
    if isinstance(value, dict | list):
        items = value.values() if isinstance(value, dict) else value
        return any(equal(item, wanted, more_keys=True) for item in items)
    if not isinstance(value, str) or isinstance(wanted, dict | list):
        raise IncomparableError(value, wanted)
    return str(wanted) in value


def order(value: Any, bound: Any) -> int:
    """-1, 0 or 1, as the value is below, at or above the bound."""
    one: Any
    other: Any
    one, other = as_number(value), as_number(bound)
    if one is None and other is None:
        one, other = as_moment(value), as_moment(bound)
    if isinstance(one, datetime) and isinstance(other, datetime) and _DATE.fullmatch(bound):
        one, other = one.date(), other.date()  # a date as a bound stands for its whole day
    if one is None and other is None and _sort_as_text(value, bound):
        one, other = value, bound
    try:
        return int((one > other) - (one < other))
    except TypeError:
        raise IncomparableError(value, bound) from None


def _sort_as_text(one: Any, other: Any) -> bool:
    """Whether the alphabet puts them in order, as it does not "$9" and "$10"."""
    if not (isinstance(one, str) and isinstance(other, str)):
        return False
    if re.sub(r"\d", "0", one) != re.sub(r"\d", "0", other):
        return not (_DIGITS.search(one) or _DIGITS.search(other))
    return len(_DIGITS.findall(one)) <= 1 or bool(_YEAR_FIRST.match(one))
