"""A session as rules and checks see it."""

import ast
import re
from collections import defaultdict, deque
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from harness.core import jsonio
from harness.core.case import Case
from harness.core.copy_on_read import private_copy
from harness.core.messages import Message, arguments_of, copies_of, reply_text, reports_failure
from harness.core.session import Session, Turn
from harness.core.state import State, states_after
from harness.models.chat import arguments_object

NO_RESULT = '{"error": "the call was given no result"}'
"""Stands for the result of a call that has none, since nothing shows that it ran."""
_ERROR_MESSAGE = re.compile(
    r"""\s*(?:
        ERROR\b | Traceback[ ]\( | [\w.]*(?:Error|Exception)[:(] | HTTP(?:[ ]Error)?[ ][45]\d\d\b
        | (?i: (?:error|failed|failure): | failed[ ]to[ ]
             | error[ ]executing[ ]tool  # as an MCP server words what a tool raised
             | an[ ](?:unexpected[ ])?error[ ]occurred )  # and the Agents SDK
    )""",
    re.VERBOSE,
)
_ERROR_DETAILS = "error_message", "errorMessage", "error_type", "errorType"


class ToolUse(NamedTuple):
    name: str
    arguments: dict[str, Any]
    """Those that the tool ran with, or else those sent. Empty if they were not a JSON object."""
    result: str

    @property
    def failed(self) -> bool:
        text, fields = self.result, _fields_in(self.result)
        if fields.keys() == {"result"}:  # as ADK wraps what a tool returned
            inner = fields["result"]
            text = inner if isinstance(inner, str) else ""
            fields = inner if isinstance(inner, dict) else _fields_in(text)
        code = fields.get("error_code", fields.get("errorCode"))
        is_described = any(map(fields.get, _ERROR_DETAILS)) or (isinstance(code, int) and code != 0)
        return bool(_ERROR_MESSAGE.match(text)) or reports_failure(fields) or is_described


def _fields_in(result: str) -> dict[str, Any]:
    """A result that is a dict, as JSON or as `str` writes it, which the Agents SDK does."""
    if result.startswith("{'"):
        with suppress(ValueError, TypeError, SyntaxError, RecursionError, MemoryError):
            return dict(ast.literal_eval(result))
    return arguments_object(result) or {}


@dataclass(frozen=True, slots=True)
class TurnView:
    """A session as it stood at the end of one turn. Users' checks take one of these."""

    case: Case
    turn: int
    messages: list[Message]
    """The whole conversation so far."""
    state: State
    """The tools' state."""
    since: int
    """The first message under test: the turn's for a constraint, the session's for a goal."""
    _turns: Sequence[Turn] = field(default=(), repr=False)
    were_read: set[str] = field(default_factory=set, repr=False, compare=False)
    """Has `tool_uses` once that was read, here or in a copy."""

    @classmethod
    def of(
        cls,
        case: Case,
        messages: Sequence[Message],
        turns: Sequence[Turn],
        state: State,
        since: int,
    ) -> "TurnView":
        """The view after the last of `turns`."""
        so_far = list(messages[: turns[-1].end])
        return cls(case, len(turns) - 1, so_far, state, since, tuple(turns))

    @property
    def reply(self) -> str:
        return reply_text(self.messages[self.since :])

    @property
    def tool_uses(self) -> list[ToolUse]:
        self.were_read.add("tool_uses")
        if problem := self.unseen_calls(self.since):
            raise LookupError(problem)
        return self.tool_uses_between(self.since)

    def unseen_calls(self, since: int) -> str | None:
        """Why calls may be missing from the messages at `since` and after."""
        reasons = (turn.unseen_calls for turn in self._turns if turn.end > since)
        return next(filter(None, reasons), None)

    def tool_uses_between(self, start: int, end: int | None = None) -> list[ToolUse]:
        return tool_uses_in(self.messages[:end], self._turns, start)

    def running_calls(self) -> defaultdict[int, set[int]]:
        """By a message's position, those of the messages whose calls ran when its own began."""
        running = defaultdict(set)
        for turn in self._turns:
            for at, other in jsonio.loads(turn.overlaps) if turn.overlaps else ():
                running[at].add(other)
        return running

    def earlier_states(self) -> Iterator[State]:
        """Give the state at the start of each turn, up to this one."""
        yield self.case.state
        yield from states_after(self._turns[:-1], self.case.state)

    def for_users_code(self) -> "TurnView":
        """A copy that a function may change without harm."""
        return replace(
            self,
            case=self.case.private_copy(),
            messages=copies_of(self.messages),
            state=private_copy(self.state),
        )


def views_of_turns(case: Case, session: Session) -> Iterator[TurnView]:
    """Give the view of each turn by itself, as constraints and checks see it."""
    turns = session.turns
    for number, state in enumerate(states_after(turns, case.state)):
        yield TurnView.of(case, session.messages, turns[: number + 1], state, turns[number].start)


def tool_uses_in(messages: Sequence[Message], turns: Sequence[Turn], since: int) -> list[ToolUse]:
    """The calls from the message at `since` on, each with its result."""
    ran_with: dict[int, Mapping[str, Any]] = {}
    for turn in turns:
        if turn.tool_arguments and turn.end > since:
            ran_with |= dict.fromkeys(
                range(turn.start, turn.end), jsonio.loads(turn.tool_arguments)
            )
    uses: list[ToolUse] = []
    # By id, the calls that await a result. An agent may use an id again, or give none.
    waiting: defaultdict[str, deque[int]] = defaultdict(deque)
    for at, each in enumerate(messages[since:], since):
        for nth, call in enumerate(each.get("tool_calls", ())):
            waiting[call["id"]].append(len(uses))
            ran = ran_with.get(at, {})
            arguments = ran.get(f"{at}.{nth}") or ran.get(call["id"]) or arguments_of(call) or {}
            uses.append(ToolUse(call["function"]["name"], arguments, NO_RESULT))
        if each["role"] == "user":
            waiting.clear()
        elif each["role"] == "tool" and (calls := waiting[each.get("tool_call_id", "")]):
            answered = calls.popleft()
            uses[answered] = uses[answered]._replace(result=each["content"])
    return uses
