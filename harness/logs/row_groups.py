"""Tells whether the rows under one id are one conversation, several models' or several attempts.

One id says little: a user may ask the same thing twice, and a model may take over from another.
So each question is settled by what most ids of the table show.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator
from itertools import groupby
from typing import NamedTuple

from harness.files.tables import Table

_SIDE_BY_SIDE = "ids under which several models each had a conversation, and so are arms"
SEVERAL_ARMS = "sessions name several arms, and are a conversation for each"
SEVERAL_USERS = "conversations with the messages of several users are under the first"
MODEL_CHANGES = (
    "conversations in which the model changes are under the first (if each model had its own, "
    "give --column arm=NAME)"
)
_REPEATS = "ids whose rows all ask the same are tasks, and each row is a repeat"


class SpooledRow(NamedTuple):
    offset: int
    table: Table | None
    arm: str | None
    said: int
    """A hash of the row's position, and of its question or its message."""


class RowGroup(NamedTuple):
    rows: list[SpooledRow]
    repeat: int | None = None


def conversations_among(
    ids: list[list[SpooledRow]], notes: Counter[str], *, has_named_arms: bool, has_exchanges: bool
) -> list[RowGroup]:
    """Each conversation's rows, given each id's."""
    groups = list(_split_by_arm(ids, notes, has_named_arms))
    repeated = [rows for rows in groups if len(rows) > 1 and _ask_the_same(rows)]
    is_usual = len(repeated) * 2 > len(groups) and sum(map(len, repeated)) > 2
    if not (has_exchanges and is_usual):
        return [RowGroup(rows) for rows in groups]
    notes[_REPEATS] += len(repeated)
    found = []
    for rows in groups:
        if _ask_the_same(rows):
            found += [RowGroup([row], repeat) for repeat, row in enumerate(rows)]
        else:
            found.append(RowGroup(rows))
    return found


def _ask_the_same(rows: list[SpooledRow]) -> bool:
    return all(row.said == rows[0].said for row in rows)


def _split_by_arm(
    ids: list[list[SpooledRow]], notes: Counter[str], has_named_arms: bool
) -> Iterator[list[SpooledRow]]:
    mixed = {
        index: _rows_by_arm(rows)
        for index, rows in enumerate(ids)
        if len({row.arm for row in rows} - {None}) > 1
    }
    are_arms = has_named_arms or sum(map(_overlap, mixed.values())) * 2 > len(mixed)
    are_arms = are_arms or (len(mixed) * 2 > len(ids) > 2 and _lie_in_blocks(ids))
    if has_named_arms:
        notes[SEVERAL_ARMS] += len(mixed)
    else:
        notes[_SIDE_BY_SIDE if are_arms else MODEL_CHANGES] += len(mixed)
    for index, rows in enumerate(ids):
        yield from mixed[index] if are_arms and index in mixed else [rows]


def _rows_by_arm(rows: list[SpooledRow]) -> list[list[SpooledRow]]:
    """A row with no arm, as a user's often is, goes with the arms that answer it."""
    by_arm: dict[str | None, list[SpooledRow]] = defaultdict(list)
    waiting: list[SpooledRow] = []
    arms: list[str | None] = []
    for has_no_arm, grouped in groupby(rows, lambda row: row.arm is None):
        run = list(grouped)
        if has_no_arm:
            waiting = run
            continue
        arms = list(dict.fromkeys(row.arm for row in run))
        for arm in arms:
            by_arm[arm] += waiting + [row for row in run if row.arm == arm]
        waiting = []
    for arm in arms:
        by_arm[arm] += waiting
    return list(by_arm.values())


def _overlap(arms: list[list[SpooledRow]]) -> bool:
    """Whether all the arms were asked one thing."""
    return bool(set.intersection(*({row.said for row in rows} for rows in arms)))


def _lie_in_blocks(ids: list[list[SpooledRow]]) -> bool:
    """Whether each model's rows lie together, as in exports that were put end to end."""
    in_file_order = sorted((row.offset, row.arm) for rows in ids for row in rows if row.arm)
    blocks = [arm for arm, _ in groupby(arm for _, arm in in_file_order)]
    return len(blocks) == len(set(blocks))
