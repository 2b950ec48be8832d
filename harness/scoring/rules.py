"""Deciding whether a scenario's rules hold at the end of a turn."""

import copy
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from harness.core import jsonio
from harness.core.case import Case
from harness.core.messages import Message, reply_text, tool_calls_in
from harness.core.rules import Constraint, Rule
from harness.core.session import ScoreFailure, Turn
from harness.files import usercode
from harness.models.calls import Calls
from harness.models.chat import arguments_object
from harness.scoring.judge import Judge, Question
from harness.scoring.transcript import HOW_TO_READ, transcript

YES_OR_NO = f"You answer a yes-or-no question about a conversation. {HOW_TO_READ}"


class ToolUse(NamedTuple):
    name: str
    arguments: dict[str, Any]
    """Empty where the arm's were not a JSON object."""
    result: str

    @property
    def failed(self) -> bool:
        return bool((arguments_object(self.result) or {}).get("error"))


@dataclass(frozen=True, slots=True)
class TurnView:
    """A session as it stood at the end of one turn. Users' checks take one of these."""

    case: Case
    turn: int
    messages: list[Message]
    """The whole conversation so far."""
    state: dict[str, Any]
    """The tools' state."""
    since: int
    """The first message under test: the turn's for a constraint, the session's for a goal."""

    @classmethod
    def of(
        cls, case: Case, messages: Sequence[Message], number: int, turn: Turn, since: int
    ) -> "TurnView":
        state = jsonio.loads(turn.state) if turn.state else case.state
        return cls(case, number, list(messages[: turn.end]), state, since)

    @property
    def reply(self) -> str:
        return reply_text(self.messages[self.since :])

    @property
    def tool_uses(self) -> list[ToolUse]:
        tested = self.messages[self.since :]
        results = {m.get("tool_call_id"): m["content"] for m in tested if m["role"] == "tool"}
        uses = []
        for call in tool_calls_in(tested):
            arguments = arguments_object(call["function"]["arguments"]) or {}
            uses.append(ToolUse(call["function"]["name"], arguments, results.get(call["id"], "")))
        return uses


class UndecidedError(Exception):
    """A rule could not be applied. That is never the arm's fault."""

    def __init__(self, cause: ScoreFailure, problem: str) -> None:
        super().__init__(problem)
        self.cause = cause


class RuleEvaluator:
    """Applies rules, with the judge for `ask` and users' functions for `python`."""

    def __init__(
        self, references: Iterable[str], folder: Path, judge: Judge | None, timeout: float = 300
    ) -> None:
        self._functions = {reference: usercode.load(reference, folder) for reference in references}
        self._judge = judge
        self._timeout = timeout

    async def holds(self, rule: Rule, view: TurnView, label: str, calls: Calls) -> bool:
        """Whether the rule holds. `label` tells it from the turn's others in the journal."""
        if rule.ask is not None:
            return await self._ask(rule.ask, view, label, calls)
        if rule.python is not None:
            answer = await self.call(rule.python, view)
            if answer not in (True, False):
                raise UndecidedError("check_error", f"{rule.python} gave no true or false")
            return bool(answer)
        if rule.state is not None:
            values = list(_values_at(view.state, rule.state.split(".")))
            # What does not exist yet breaks no constraint, and meets no goal.
            exists = bool(values) or isinstance(rule, Constraint)
            return exists and all(_compares(rule, value) for value in values)
        if pattern := rule.says or rule.never_says:
            return bool(pattern.search(view.reply)) == (rule.says is not None)
        named = (use for use in view.tool_uses if use.name == (rule.called or rule.never_called))
        uses = [use for use in named if _includes(use.arguments, rule.arguments)]
        return any(not use.failed for use in uses) if rule.called else not uses

    async def call(self, reference: str, view: TurnView) -> Any:
        try:
            work = partial(self._functions[reference], copy.deepcopy(view))
            return await usercode.call(work, owner=reference, timeout=self._timeout)
        except TimeoutError:
            problem = f"{reference} took over {self._timeout:g} s (`check_timeout`)"
            raise UndecidedError("check_error", problem) from None
        except usercode.UserCodeError as error:
            raise UndecidedError("check_error", f"{reference} raised {error}") from None

    async def _ask(self, text: str, view: TurnView, label: str, calls: Calls) -> bool:
        assert self._judge is not None, "checked when the run is planned"
        question = Question(label, YES_OR_NO, f"{text}\n1 is yes and 0 is no.", range(2))
        score = await self._judge.rate(question, transcript(view.messages), view.turn, calls)
        if score.value is None:
            raise UndecidedError(score.error or "invalid_verdict", score.reason or "")
        return score.value > 0.5


def _values_at(value: Any, path: Sequence[str]) -> Iterator[Any]:
    if not path:
        if value is not None:
            yield value
    elif isinstance(value, dict | list):
        items = value.items() if isinstance(value, dict) else enumerate(value)
        for key, item in items:
            if path[0] in ("*", str(key)):
                yield from _values_at(item, path[1:])


def _compares(rule: Rule, value: Any) -> bool:
    return (
        (rule.equals is None or value == rule.equals)
        and (rule.not_equals is None or value != rule.not_equals)
        and (rule.contains is None or _contains(value, rule.contains))
        and (rule.at_least is None or _in_order(rule.at_least, value))
        and (rule.at_most is None or _in_order(value, rule.at_most))
    )


def _in_order(lower: Any, higher: Any) -> bool:
    try:
        return bool(lower <= higher)
    except TypeError:
        return False


def _contains(value: Any, wanted: Any) -> bool:
    if isinstance(value, str):
        return str(wanted) in value
    items = value.values() if isinstance(value, dict) else value
    return isinstance(value, dict | list) and any(_includes(item, wanted) for item in items)


def _includes(value: Any, wanted: Any) -> bool:
    """Equal, except that a mapping may have more keys than those wanted."""
    if isinstance(value, dict) and isinstance(wanted, dict):
        return all(key in value and _includes(value[key], item) for key, item in wanted.items())
    return bool(value == wanted)
