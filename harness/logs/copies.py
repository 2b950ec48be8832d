"""Records that come twice, because exports overlap or a join repeats them.

A user may also say the same twice, and two users may have the same chat. So a record is left out
only where more than its words shows it to be a copy. `account` tells of the repeats that stay.
"""

from collections import Counter
from math import gcd

from harness.core import jsonio
from harness.files.tables import Row
from harness.logs.identifiers import id_in
from harness.logs.requests.request import Request
from harness.logs.times import has_seconds

COPIES = "records are copies of another, and were read once"


class Copies:
    """Finds them among records that hold a list of messages."""

    def __init__(self, notes: Counter[str]) -> None:
        self._notes = notes
        self._seen: set[int] = set()
        self._has_seconds = False

    def is_copy(self, request: Request, row: Row) -> bool:
        each = request.conversation
        if each.task is not None:  # the repeats of a task may well be equal
            return False
        has_id = _has_own_id(request, row)
        if not (has_id or each.started_at):
            return False
        self._has_seconds = self._has_seconds or has_seconds(each.started_at)
        try:  # a record whose other fields differ may be an annotator's own
            whole = hash(jsonio.dumps(row.cells))
        except TypeError:  # Parquet has types that JSON lacks
            whole = hash(str(row.cells))
        if whole in self._seen and (has_id or self._has_seconds):
            self._notes[COPIES] += 1
            return True
        self._seen.add(whole)
        return False


def _has_own_id(request: Request, row: Row) -> bool:
    """A session's id does not tell its requests apart, and a cache repeats a completion's id."""
    if request.session and (not request.is_partial or request.position is not None):
        return True
    own = request.response_id or id_in(row, "request_id")
    return bool(own or (not request.session and id_in(row, "id")))


def first_copy(rows: list[str] | list[int]) -> slice:
    """The rows to keep where all came several times: the whole list again, or each in turn."""
    times = gcd(*Counter(rows).values())
    if rows == rows[: len(rows) // times] * times:
        return slice(len(rows) // times)
    is_each_in_turn = all(rows[n::times] == rows[::times] for n in range(times))
    return slice(None, None, times if is_each_in_turn else 1)
