"""Tables with one message or one exchange a row.

The rows of a conversation may lie anywhere, so they wait in a temporary file until all are seen.
"""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from harness.core.conversation import Conversation
from harness.core.errors import InputError
from harness.files.jsonfiles import OnUnreadable
from harness.files.tables import Row
from harness.files.values import is_empty, key
from harness.logs.account import Account
from harness.logs.branches import OTHER_BRANCHES, Node, main_path
from harness.logs.columns import Columns
from harness.logs.copies import COPIES, first_copy
from harness.logs.exchanges import history_in, refuse_doubtful_user
from harness.logs.identifiers import arm_in, id_in, user_in
from harness.logs.lists import reply_in, without_private_notes
from harness.logs.messages import ParsedMessages, is_bare_message
from harness.logs.payloads import decoded, response_messages, value_at
from harness.logs.roles import TRUE_MEANS, role_of
from harness.logs.row_groups import SEVERAL_USERS, RowGroup, SpooledRow, conversations_among
from harness.logs.row_order import RowOrder
from harness.logs.shapes import OWN_FIELDS, assemble, trial_of
from harness.logs.tagged_calls import with_tagged_calls
from harness.logs.times import TIMES, date_beside, has_seconds, time_of
from harness.store.spool import Spool

_OF_A_MESSAGE = ("tool_calls", "tool_call_id")
_MOST_USERS = 2
"""A user's id may change once within a conversation, when they sign in."""
_SHARE_DOUBLED = 0.1
_DATABASE_NULLS = ("NULL", "\\N")
_FIRST_PARTS = ("text", "input_text", "output_text", "image_url", "thinking", "tool_use")


def is_flat(columns: dict[str, str]) -> bool:
    return _is_message(columns) or columns.keys() >= {"user", "assistant"}


class FlatRows:
    def __init__(self, columns: Columns, account: Account) -> None:
        self._columns, self._account = columns, account
        self._spool: Spool[tuple[str, dict[str, Any]]] = Spool()
        self._ids: dict[tuple[object, ...], list[SpooledRow]] = {}
        self._varying: set[str] = set()
        """The columns that differ inside some conversation, and so describe messages."""
        self._order = RowOrder(self._has_question, account.notes)
        self._last: Row | None = None
        self._has_copies = False
        """Whether too many conversations repeat as a whole for their users to have done it."""

    def add(self, row: Row) -> None:
        columns = self._columns.of(row)
        identity = self._identity(row, columns)
        if not _is_message(columns):
            refuse_doubtful_user(row, columns, self._columns)
        speech = ("role", "content") if _is_message(columns) else ("user",)
        said = hash(str([row.cells.get(columns.get(field, "")) for field in (*speech, "order")]))
        arm = arm_in(row, columns.get("arm", ""))
        offset = self._spool.add((row.place, row.cells))
        spooled = SpooledRow(offset, row.table, arm and arm.casefold(), said)
        self._ids.setdefault(identity, []).append(spooled)
        self._account.found_in(row.table, identity)
        self._last = row

    def conversations(self, on_unreadable: OnUnreadable) -> Iterator[Conversation]:
        if self._last is None:
            return
        columns = self._columns.of(self._last)
        groups = conversations_among(
            list(self._ids.values()),
            self._account.notes,
            has_named_arms="arm" in self._columns.named or columns.get("arm") == "arm",
            has_exchanges=not _is_message(columns),
        )
        alone = len(groups) > 1 and all(len(each.rows) == 1 for each in groups)
        if alone and "role" in columns and "id" in columns:
            cause = "each message has its own: name the conversation's with --column id=NAME"
            raise self._last.error(columns["id"], cause)
        said = ([row.said for row in group.rows] for group in groups if len(group.rows) > 1)
        doubled = sum(each[first_copy(each)] != each for each in said)
        self._has_copies = doubled > _SHARE_DOUBLED * len(groups)
        for group in groups:
            if len(group.rows) > 1:
                self._note_varying(self._load(group))
        for group in groups:
            try:
                each = self._conversation(self._load(group))
            except InputError as problem:
                on_unreadable(problem)
                continue
            if group.repeat is not None:
                trial = group.repeat if each.trial is None else each.trial
                each = replace(each, task=each.task or each.id, trial=trial)
            yield each

    def _identity(self, row: Row, columns: dict[str, str]) -> tuple[object, ...]:
        if "id" not in columns:
            if row.table and is_bare_message(row.cells):  # the file is one conversation
                return (str(row.table.path),)
            raise InputError(
                f"{row.place}: no column says which conversation a row belongs to: "
                "name it with --column id=NAME"
            )
        if (name := id_in(row, columns["id"])) is None:
            found = row.label(columns["id"]) or "empty"
            advice = "name another with --column id=NAME, or give --skip-unreadable"
            cause = f"it is {found}, so the row belongs to no conversation: {advice}"
            raise row.error(columns["id"], cause)
        return name, trial_of(row, columns.get("trial", ""))

    def _load(self, group: RowGroup) -> list[Row]:
        return [Row(*self._spool[each.offset], each.table) for each in group.rows]

    def _note_varying(self, rows: list[Row]) -> None:
        first = rows[0].cells
        for row in rows[1:]:
            names = (row.cells.keys() | first.keys()) - self._varying
            self._varying.update(name for name in names if row.cells.get(name) != first.get(name))
        if "order" not in self._columns.of(rows[0]):
            self._order.learn(rows, self._varying)

    def _columns_of(self, row: Row) -> dict[str, str]:
        """The row's columns, with its own time in place of one that its conversation has."""
        columns = self._columns.of(row)
        if "time" not in columns or "time" in self._columns.named:
            return columns
        own = (name for name in TIMES if name in self._varying and name in row.cells)
        if columns["time"] in self._varying or date_beside(row, columns["time"]) in self._varying:
            return columns
        return columns | {"time": next(own, columns["time"])}

    def _conversation(self, rows: list[Row]) -> Conversation:
        transcript = ParsedMessages(self._columns.roles, self._account.notes)
        times = []
        own: dict[str, Any] = {}
        columns = self._columns_of(rows[0])
        rows = self._without_copies(rows, columns)
        rows = self._on_one_path(self._order.sort(rows, columns, are_messages=_is_message(columns)))
        if _is_message(columns):
            rows = without_private_notes(rows, [row.cells for row in rows], self._account.notes)
        for row in rows:
            columns = self._columns_of(row)
            times.append(time_of(row, columns.get("time", "")))
            pair = _speech_fields(columns)
            taken = {columns.get(field) for field in (*pair, "system", "order", "time")}
            ours = {columns.get(field) for field in OWN_FIELDS}
            others = {}
            for name in (n for n, v in row.cells.items() if n not in taken and not is_empty(v)):
                if name == columns.get("arm"):
                    if arm_in(row, name) or isinstance(row.cells[name], dict | list):
                        own.setdefault(name, row.cells[name])
                elif name in ours or (name not in self._varying and name not in _OF_A_MESSAGE):
                    own[name] = row.cells[name]
                else:
                    others[name] = row.cells[name] if name in _OF_A_MESSAGE else row.value(name)
            for field in set(pair) - self._columns.named.keys():
                _refuse_data(row, field, columns[field])
            try:
                _add_row(transcript, row, columns, others)
            except ValueError as error:
                raise InputError(f"{row.place}: {error}") from None
        self._account.used(columns, (*pair, "order", "parent", *OWN_FIELDS))
        if "time" in columns and (date := date_beside(row, columns["time"])):
            self._account.used({"time": date}, ["time"])
        has_prompt = not is_empty(rows[0].cells.get(columns.get("system", "")))
        transcript.read_system_as_assistant(start=has_prompt)
        if user := self._user(rows):
            own[self._columns.of(rows[0])["user_id"]] = user
        whole = Row(rows[0].place, own, rows[0].table)
        transcript = with_tagged_calls(transcript)
        return assemble(
            whole, self._columns.of(whole), transcript.messages, transcript.fields, times
        )

    def _user(self, rows: list[Row]) -> str | None:
        """The first user who speaks. An id that many users share is no conversation's."""
        columns = self._columns.of(rows[0])
        if "user_id" not in columns:
            return None
        found = (user_in(row, columns["user_id"]) for row in rows if self._has_question(row))
        users = list(dict.fromkeys(filter(None, found)))
        if len(users) > _MOST_USERS and "id" in columns and "id" not in self._columns.named:
            raise rows[0].error(
                columns["id"],
                f"{len(users):,} users have this id: name the conversation's with --column "
                f"id=NAME, or give --column id={columns['id']} if they do share one",
            )
        self._account.notes[SEVERAL_USERS] += len(users) > 1
        return next(iter(users), None)

    def _has_question(self, row: Row) -> bool:
        columns = self._columns.of(row)
        if not _is_message(columns):
            return True
        speaker = columns["role"]
        try:
            return role_of(row.cells[speaker], speaker, self._columns.roles) == "user"
        except ValueError as error:
            raise InputError(f"{row.place}: {error}") from None

    def _without_copies(self, rows: list[Row], columns: dict[str, str]) -> list[Row]:
        """Equal rows are copies if they have one place, or if several turns all come again."""
        places = [columns[field] for field in ("order", "message_id", "time") if field in columns]
        # A join with ratings repeats a row for each. A message's other cells may tell it apart.
        compared = [*places, *(columns[field] for field in _speech_fields(columns)), *_OF_A_MESSAGE]
        is_whole = _is_message(columns) and columns.get("message_id") in (None, columns.get("id"))
        texts = [str(r.cells if is_whole else [*map(r.cells.get, compared)]) for r in rows]
        firsts: dict[str, Row] = {}
        for text, row in zip(texts, rows, strict=True):
            firsts.setdefault(text, row)
        if len(firsts) == len(rows):
            return rows
        exact = set(places) - {columns.get("id")}
        if not any(has_seconds(time_of(row, columns.get("time", ""))) for row in rows):
            exact.discard(columns.get("time", ""))
        if exact if len(firsts) == 1 else exact & self._varying:
            kept = list(firsts.values())
        else:
            has_several_turns = sum(map(self._has_question, firsts.values())) > 1
            kept = rows[first_copy(texts)] if self._has_copies and has_several_turns else rows
        self._account.notes[COPIES] += len(rows) - len(kept)
        return kept

    def _on_one_path(self, rows: list[Row]) -> list[Row]:
        columns = self._columns.of(rows[0])
        if not columns.keys() >= {"message_id", "parent"}:
            return rows
        nodes = [
            Node(
                row.identifier(columns["message_id"]),
                id_in(row, columns["parent"]),
                key(str(row.cells.get(columns.get("role", "")))),
            )
            for row in rows
        ]
        try:
            path = main_path(nodes)
        except ValueError as error:
            raise rows[0].error(columns["parent"], str(error)) from None
        self._account.notes[OTHER_BRANCHES] += len(rows) - len(path)
        return [rows[index] for index in path]


def _is_message(columns: dict[str, str]) -> bool:
    return "role" in columns and "content" in columns


def _speech_fields(columns: dict[str, str]) -> tuple[str, str]:
    return ("role", "content") if _is_message(columns) else ("user", "assistant")


def _add_row(
    transcript: ParsedMessages, row: Row, columns: dict[str, str], others: dict[str, Any]
) -> None:
    system = row.cells.get(columns.get("system", ""))
    is_first = not transcript.messages
    if is_first and not is_empty(system):
        transcript.add({"role": "system", "content": system})
    first, second = (row.cells[columns[field]] for field in _speech_fields(columns))
    if _is_message(columns):
        # A row's own `id` is not that of a tool call.
        others.pop("id", None)
        speaker = columns["role"] if columns["role"] in TRUE_MEANS else "role"
        transcript.add(_own(others) | {speaker: first, "content": _content(second)})
        return
    if is_empty(first) and is_empty(second):
        raise ValueError(f"{columns['user']} and {columns['assistant']} are both empty")
    if is_first:
        transcript.extend(history_in(row, first))
    if not is_empty(first):
        transcript.add({"role": "user", "content": _content(first)})
    for each in reply_in(_content(second), _own(others)):
        transcript.add(each)


def _refuse_data(row: Row, field: str, column: str) -> None:
    """What a function took or gave may be an object as JSON, though the cell is text."""
    if column in ("input", "output", "request") and isinstance(cell := row.cells[column], str):
        value = decoded(cell)
        if isinstance(value, dict) and value and not response_messages(value):
            path = f"{column}.{next(iter(value))[:30]}"
            advice = f"--column {field}={path}, or keep it as it is with --column {field}={column}"
            raise row.error(column, f"it is JSON, and not speech: name its text, as with {advice}")


def _own(others: dict[str, Any]) -> dict[str, Any]:
    """A row's other cells, without those that would be taken for its speaker."""
    return {name: value for name, value in others.items() if name not in ("role", *TRUE_MEANS)}


def _content(cell: Any) -> Any:
    """A cell of text may hold a list of parts as JSON."""
    if value_at(parts := decoded(cell), 0, "type") in _FIRST_PARTS:
        return parts
    return "" if cell is None or cell in _DATABASE_NULLS else cell
