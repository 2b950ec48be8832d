"""The order of a conversation's rows in a table."""

import re
from collections import Counter
from collections.abc import Callable, Iterable
from itertools import pairwise
from typing import Any

from harness.files.tables import Row
from harness.logs.shapes import position_of
from harness.logs.times import time_of

_ROW_NUMBERS = ("id", "message_id", "row_id", "log_id")
_ISO_TIME = re.compile(r"\d{4}-\d\d-\d\d[T ]\d\d:")
_UNSORTED = "conversations stay in the file's order, as a row lacks its position, date or time"


class RowOrder:
    """Learns from the whole table whether it is newest first, and can then sort."""

    def __init__(self, is_question: Callable[[Row], bool], notes: Counter[str]) -> None:
        self._is_question, self._notes = is_question, notes
        self._rises: Counter[str] = Counter()
        self._falls: Counter[str] = Counter()
        """How often each column of times or row numbers does so from one row to the next."""

    def learn(self, rows: list[Row], names: Iterable[str]) -> None:
        for name in names:
            if _stamp(rows[0], name):
                for before, after in pairwise(_stamps(rows, name)):
                    self._rises[name] += before < after
                    self._falls[name] += before > after

    def sort(self, rows: list[Row], columns: dict[str, str], *, are_messages: bool) -> list[Row]:
        """Sort by the order column, then by time, and then as they came."""
        found: list[list[Any]] = [
            [read(row, columns[field]) for row in rows]
            for field, read in (("order", position_of), ("time", time_of))
            if field in columns and len(rows) > 1
        ]
        for name, count in self._falls.items():
            if count > 2 and not self._rises[name]:  # the table is newest first
                found.append([_stamp(row, name) for row in rows])
        if not (complete := [values for values in found if None not in values]):
            self._notes[_UNSORTED] += bool(found)
            self._tell_of_other_orders(rows)
            return rows
        keys: list[Any] = list(zip(*complete, strict=True))
        self._notes[_UNSORTED] += len(rows) > 2 and len(set(keys)) == 1
        pairs = list(zip(keys, rows, strict=True))
        # Where the newest are first, rows that tie are backwards too, unless the user's leads.
        is_newest_first = keys[0] > keys[-1] and keys == sorted(keys, reverse=True)
        if is_newest_first and not (are_messages and self._is_question(rows[keys.index(keys[-1])])):
            pairs.reverse()
        ordered = [row for _, row in sorted(pairs, key=lambda pair: pair[0])]
        if are_messages and "order" not in columns and set(Counter(keys).values()) == {2}:
            return self._questions_first(ordered, is_as_logged=ordered == rows)
        return ordered

    def _tell_of_other_orders(self, rows: list[Row]) -> None:
        """A column of times may be those of the messages, or of something else, such as ratings."""
        for name, count in self._falls.items():
            if count and (stamps := _stamps(rows, name)) != sorted(stamps):
                advice = f"--column {'order' if name in _ROW_NUMBERS else 'time'}={name} sorts them"
                self._notes[f"conversations not in the order of {name} ({advice})"] += 1

    def _questions_first(self, rows: list[Row], *, is_as_logged: bool) -> list[Row]:
        """A question and its answer that were stored at one time may come either way round."""
        asks = list(map(self._is_question, rows))
        are_exchanges = all(a != b for a, b in zip(asks[::2], asks[1::2], strict=True))
        assistant_leads = is_as_logged and not any(asks[::2])
        if assistant_leads or not are_exchanges:
            return rows
        return [rows[n] for n in sorted(range(len(rows)), key=lambda n: (n // 2, not asks[n]))]


def _stamp(row: Row, column: str) -> tuple[int, str] | None:
    """What a row's number, or a time under any name, sorts by."""
    text = str(row.cells.get(column))
    if column in _ROW_NUMBERS and text.isdecimal():
        return len(text), text
    return (0, text) if _ISO_TIME.match(text) else None


def _stamps(rows: list[Row], column: str) -> list[tuple[int, str]]:
    return [stamp for row in rows if (stamp := _stamp(row, column))]
