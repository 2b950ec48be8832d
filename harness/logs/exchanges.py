"""Records that hold their latest exchange apart from its history, as Alpaca's and Cohere's do."""

from typing import Any

from harness.files.tables import Row
from harness.files.values import is_empty
from harness.logs.columns import SPEECH, USUAL_NAMES, Columns
from harness.logs.parts import first_name
from harness.logs.payloads import decoded, request_messages

HISTORIES = ("history", "chat_history", "conversation_history")

_QUESTIONS = (*USUAL_NAMES["user"], "message")


def refuse_doubtful_user(row: Row, columns: dict[str, str], mapping: Columns) -> None:
    """Beside another column that could hold the question, `user` may be a name."""
    if columns.get("user") != "user" or "user" in mapping.named:
        return
    if columns.get("assistant", "assistant") == "assistant":
        return
    for name in (*_QUESTIONS, "text", "content"):
        if name != "user" and name not in mapping.named.values() and name in row.cells:
            advice = f"--column user={name} --column user_id=user, or else --column user=user"
            raise row.error("user", f"it may say who spoke, and `{name}` what: give {advice}")


def history_in(row: Row, question: Any) -> list[Any]:
    """The messages that a row lists as having come before its question."""
    listed = decoded(row.cells.get(first_name(row.cells, HISTORIES) or ""))
    if not isinstance(listed, list):
        return []
    if not (messages := request_messages(listed)):
        if not all(isinstance(pair, list) and len(pair) == 2 for pair in listed):
            return []
        messages = [
            {"role": role, "content": text}
            for pair in listed
            for role, text in zip(("user", "assistant"), pair, strict=True)
        ]
    # Some logs write the history after the question, or the whole exchange, was added to it.
    for end in (-1, -2):
        if len(messages) >= -end and _has_text(messages[end], question):
            return messages[:end]
    return messages


def _has_text(logged: Any, text: Any) -> bool:
    return isinstance(logged, dict) and logged.get("content", logged.get("message")) == text


def as_request(row: Row, columns: dict[str, str], mapping: Columns) -> tuple[Row, list[str]] | None:
    """The row with `messages` and a `response`, and the columns that its messages came from."""
    cells = row.cells
    if "role" in columns or cells.keys().isdisjoint((*HISTORIES, "instruction")):
        return None
    history = first_name(cells, HISTORIES)
    if columns.get("messages", history) != history or mapping.named.keys() & SPEECH:
        return None
    refuse_doubtful_user(row, columns, mapping)
    asked = [name for name in _QUESTIONS if isinstance(cells.get(name), str)][:1]
    if isinstance(cells.get("instruction"), str) and asked in ([], ["input"]):
        asked = [name for name in ("instruction", "input", "context") if name in cells]
    elif columns.keys() >= {"id", "user", "assistant"} and "messages" not in columns:
        return None  # the other rows of its id are its history
    answer = first_name(cells, USUAL_NAMES["assistant"])
    texts = [cells[name] for name in asked if not is_empty(cells[name])]
    if not (texts and answer and all(isinstance(text, str) for text in texts)):
        return None
    question = "\n\n".join(texts)
    if history and not is_empty(cells[history]) and not isinstance(decoded(cells[history]), list):
        return None
    used = [history, *asked] if history else asked
    messages = [*history_in(row, question), {"role": "user", "content": question}]
    others = {name: value for name, value in cells.items() if name not in (*used, answer)}
    request = {columns.get("messages", "messages"): messages, "response": cells[answer]}
    return Row(row.place, others | request, row.table), [*used, answer]
