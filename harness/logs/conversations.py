"""The one reader of conversations, from a file, a folder or a Hugging Face data set."""

from collections.abc import Iterator, Mapping
from typing import Any

from harness.core.conversation import Conversation
from harness.core.display import say
from harness.core.errors import InputError
from harness.core.objects import Rows
from harness.files.jsonfiles import OnUnreadable, refuse
from harness.files.tables import Row, Table
from harness.logs.account import Account
from harness.logs.columns import Columns
from harness.logs.copies import Copies
from harness.logs.exchanges import as_request
from harness.logs.flat import FlatRows, is_flat
from harness.logs.formats.base import Converted
from harness.logs.requests.collecting import Requests
from harness.logs.requests.request import Request
from harness.logs.shapes import from_finished_chat, from_record, is_no_chat_request, messages_column
from harness.logs.sources import Logs, records_of, source_of
from harness.logs.suggestions import unknown_shape
from harness.logs.traces.collecting import NO_SPEECH, Traces
from harness.logs.traces.span import Span

_NO_CONTENT = (
    "no trace has a user's message. Was the recording of content switched on? If the application's "
    "own span has it, name it, as with --column user=input.NAME --column assistant=output.NAME"
)


def read_conversations(
    logs: Logs,
    columns: Mapping[str, str] | None = None,
    *,
    on_unreadable: OnUnreadable = refuse,
    account: Account | None = None,
) -> Iterator[Conversation]:
    """The conversations in a file, a folder, a data set, a list or a data frame.

    `columns` maps fields (`harness.logs.columns.USUAL_NAMES`) to the log's own names for them.
    A record that cannot be read is an `InputError` with its place and cause, which is raised, or
    passed to `on_unreadable`. Times are in UTC. A conversation without an id gets the hash of its
    messages, and ids are not made unique. At the end the user is told how the log was read,
    unless the caller gives an `account` to fill.
    """
    source = source_of(logs)
    name = str(source)
    kept = account or Account()
    first_problem: InputError | None = None

    def report(problem: InputError) -> None:
        nonlocal first_problem
        first_problem = first_problem or problem
        on_unreadable(problem)
        kept.notes["records or files could not be read"] += 1

    conversation = None
    for conversation in _Reader(Columns(columns), kept).conversations(source, report):
        kept.count(conversation)
        yield conversation
    if conversation is None:
        cause = _NO_CONTENT if kept.notes[NO_SPEECH] else "it holds no conversations"
        raise first_problem or InputError(f"{name}: {cause}")
    if account is None:
        say(str(kept.reading(name)))


def tolerance(skip_unreadable: bool) -> tuple[list[str], OnUnreadable]:
    """A list for what is skipped, and the `on_unreadable` that fills it or else refuses."""
    skipped: list[str] = []
    return skipped, (lambda problem: skipped.append(str(problem))) if skip_unreadable else refuse


class _Reader:
    """Sends each record to the part that puts its kind together."""

    def __init__(self, mapping: Columns, account: Account) -> None:
        self._mapping, self._account = mapping, account
        self._traces = Traces(mapping, account)
        self._requests = Requests(account.notes, mapping.named)
        self._rows = FlatRows(mapping, account)
        self._copies = Copies(account.notes)

    def conversations(self, source: str | Rows, report: OnUnreadable) -> Iterator[Conversation]:
        mapping, account = self._mapping, self._account
        for table, (place, record) in records_of(source, mapping.expected, account, report):
            try:
                self._add(place, record, table)
            except InputError as problem:
                report(problem)
        for request in self._traces.requests(report):
            self._requests.add(request)
        if account.formats:
            mapping.check_all_seen(str(source))
        yield from self._requests.conversations()
        yield from self._rows.conversations(report)

    def _add(self, place: str, record: Any, table: Table | None) -> None:
        if isinstance(record, Span):
            self._traces.add(place, record)
            return
        if not isinstance(record, dict):
            raise InputError(f"{place}: expected a conversation's fields")
        row = Row(place, self._mapping.cells(record), table)
        if isinstance(record, Converted) and "messages" in self._mapping.named:
            # A format has found the messages, wherever the user said that they were.
            row.cells[self._mapping.named["messages"]] = row.cells.pop("messages", None)
        columns = self._mapping.of(row)
        request = from_finished_chat(row, columns, self._mapping, self._account)
        if not request and is_no_chat_request(row):
            self._account.notes["requests for embeddings or moderation were ignored"] += 1
            return
        if request := request or self._request_in(row, columns):
            shape = "requests and responses" if request.is_partial else "lists of messages"
            if not self._copies.is_copy(request, row):
                self._requests.add(request)
                if request.is_partial and request.session:
                    self._account.found_in(table, request.session)
        else:
            shape = "a message a row" if "role" in columns else "an exchange a row"
            self._rows.add(row)
        if not isinstance(record, Converted):
            self._account.formats.add(shape)

    def _request_in(self, row: Row, columns: dict[str, str]) -> Request | None:
        """None stands for one row of a conversation."""
        if rewritten := as_request(row, columns, self._mapping):
            row, (*asked, answer) = rewritten
            columns = self._mapping.of(row)
            self._account.came_from(columns["messages"], "+".join(asked))
            self._account.came_from("response", answer)
        if column := messages_column(row, columns, self._mapping):
            request = from_record(row, column, self._mapping, self._account)
            request.has_stated_history = bool(rewritten)
            return request
        if is_flat(columns):
            return None
        if "messages" in columns:
            raise row.error(columns["messages"], "expected a list of messages")
        raise unknown_shape(row)
