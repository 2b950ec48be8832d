"""Tables with one message or one exchange a row.

The rows of a conversation may lie anywhere, so they wait in a temporary file until all are seen.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

from harness.core.conversation import Conversation
from harness.core.errors import InputError
from harness.files.jsonfiles import OnUnreadable
from harness.files.tables import Row, Table
from harness.files.values import is_empty, key
from harness.logs.account import Account
from harness.logs.branches import OTHER_BRANCHES, Node, main_path
from harness.logs.columns import Columns
from harness.logs.lists import reply_in
from harness.logs.messages import ParsedMessages, is_bare_message
from harness.logs.payloads import decoded, response_messages, value_at
from harness.logs.roles import TRUE_MEANS
from harness.logs.shapes import OWN_FIELDS, assemble, position_of, time_of, trial_of
from harness.store.spool import Spool

_OWN_FIELDS = ("id", "user_id", "arm", "task", "trial", "completed", "end_time")
_OF_A_MESSAGE = ("tool_calls", "tool_call_id")
_FIRST_PARTS = ("text", "input_text", "output_text", "image_url", "thinking", "tool_use")


def is_flat(columns: dict[str, str]) -> bool:
    return columns.keys() >= {"role", "content"} or columns.keys() >= {"user", "assistant"}


class _Entry(NamedTuple):
    offset: int
    table: Table | None


class FlatRows:
    def __init__(self, columns: Columns, account: Account) -> None:
        self._columns, self._account = columns, account
        self._spool: Spool[tuple[str, dict[str, Any]]] = Spool()
        self._entries: dict[tuple[object, ...], list[_Entry]] = {}
        self._varying: set[str] = set()
        """The columns that differ inside some conversation, and so describe messages."""
        self._last: tuple[object, Row | None] = (None, None)

    def add(self, row: Row) -> None:
        identity = self._identity(row)
        entries = self._entries.setdefault(identity, [])
        if entries:
            last, other = self._last
            if other is None or last != identity:
                other = self._load(entries[-1])
            names = (row.cells.keys() | other.cells.keys()) - self._varying
            self._varying.update(n for n in names if row.cells.get(n) != other.cells.get(n))
        self._last = identity, row
        entries.append(_Entry(self._spool.add((row.place, row.cells)), row.table))

    def conversations(self, on_unreadable: OnUnreadable) -> Iterator[Conversation]:
        row = self._last[1]
        alone = len(self._entries) > 1 and all(len(each) == 1 for each in self._entries.values())
        if row and alone and "role" in (columns := self._columns.of(row)) and "id" in columns:
            cause = "each message has its own: name the conversation's with --column id=NAME"
            raise row.error(columns["id"], cause)
        for entries in self._entries.values():
            try:
                yield self._conversation([self._load(entry) for entry in entries])
            except InputError as problem:
                on_unreadable(problem)

    def _identity(self, row: Row) -> tuple[object, ...]:
        columns = self._columns.of(row)
        if "id" not in columns:
            if row.table and is_bare_message(row.cells):  # the file is one conversation
                return (str(row.table.path),)
            raise InputError(
                f"{row.place}: no column says which conversation a row belongs to: "
                "name it with --column id=NAME"
            )
        if (name := row.identifier(columns["id"])) is None:
            raise row.error(columns["id"], "it is empty, so the row belongs to no conversation")
        # The model may change within a conversation, but an arm or a trial starts another.
        named_arm = "arm" in self._columns.named or columns.get("arm") == "arm"
        arm = row.label(columns.get("arm", "")) if named_arm else None
        return name, arm, trial_of(row, columns.get("trial", ""))

    def _load(self, entry: _Entry) -> Row:
        return Row(*self._spool[entry.offset], entry.table)

    def _conversation(self, rows: list[Row]) -> Conversation:
        transcript = ParsedMessages(self._columns.roles, self._account.notes)
        times = []
        own: dict[str, Any] = {}
        rows = self._on_one_path(self._in_order(rows))
        for row in rows:
            columns = self._columns.of(row)
            times.append(time_of(row, columns.get("time", "")))
            is_message = columns.keys() >= {"role", "content"}
            pair = ("role", "content") if is_message else ("user", "assistant")
            taken = {columns.get(field) for field in (*pair, "system", "order", "time")}
            ours = {columns.get(field) for field in _OWN_FIELDS}
            others = {}
            for name in (n for n, v in row.cells.items() if n not in taken and not is_empty(v)):
                if name in ours or (name not in self._varying and name not in _OF_A_MESSAGE):
                    own[name] = row.cells[name]
                else:
                    others[name] = row.cells[name] if name in _OF_A_MESSAGE else row.value(name)
            for field in set(pair) - self._columns.named.keys():
                _refuse_data(row, field, columns[field])
            try:
                _add_row(transcript, row, columns, pair, others)
            except ValueError as error:
                raise InputError(f"{row.place}: {error}") from None
        self._account.used(columns, (*pair, "order", "parent", *OWN_FIELDS))
        has_prompt = not is_empty(rows[0].cells.get(columns.get("system", "")))
        transcript.read_system_as_assistant(start=has_prompt)
        whole = Row(rows[0].place, own, rows[0].table)
        return assemble(whole, self._columns.of(whole), transcript, times)

    def _on_one_path(self, rows: list[Row]) -> list[Row]:
        columns = self._columns.of(rows[0])
        if not columns.keys() >= {"message_id", "parent"}:
            return rows
        nodes = [
            Node(
                row.identifier(columns["message_id"]),
                row.identifier(columns["parent"]),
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

    def _in_order(self, rows: list[Row]) -> list[Row]:
        """Sort by the order column, or else by time, or else as they came."""
        columns = self._columns.of(rows[0])
        for field, read in (("order", position_of), ("time", time_of)):
            keys: list[Any] = [read(row, columns.get(field, "")) for row in rows]
            if None in keys:
                continue
            pairs = list(zip(keys, rows, strict=True))
            if keys[0] > keys[-1] and keys == sorted(keys, reverse=True):
                # Newest first. Rows that tie are backwards too, unless the user's already leads.
                tied = [row for each, row in pairs if each == keys[-1]]
                if key(str(tied[0].cells.get(columns.get("role", "")))) not in ("user", "human"):
                    pairs.reverse()
            return [row for _, row in sorted(pairs, key=lambda pair: pair[0])]
        return rows


def _add_row(
    transcript: ParsedMessages,
    row: Row,
    columns: dict[str, str],
    pair: tuple[str, str],
    others: dict[str, Any],
) -> None:
    system = row.cells.get(columns.get("system", ""))
    if not transcript.messages and not is_empty(system):
        transcript.add({"role": "system", "content": system})
    first, second = (row.cells[columns[field]] for field in pair)
    if pair[0] == "role":
        # A row's own `id` is not that of a tool call.
        others.pop("id", None)
        speaker = columns["role"] if columns["role"] in TRUE_MEANS else "role"
        transcript.add(_own(others) | {speaker: first, "content": _content(second)})
        return
    if is_empty(first) and is_empty(second):
        raise ValueError(f"{columns['user']} and {columns['assistant']} are both empty")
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
    return "" if cell is None else cell
