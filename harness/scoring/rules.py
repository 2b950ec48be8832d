"""Deciding whether a scenario's rules hold at the end of a turn."""

from collections.abc import Iterable, Iterator, Sequence
from enum import Enum
from functools import partial
from pathlib import Path
from typing import Any

from harness.core.rules import Constraint, Rule
from harness.core.session import ScoreFailure
from harness.files import usercode
from harness.models.calls import Calls
from harness.scoring.comparisons import IncomparableError, contains, equal, order
from harness.scoring.judge import Judge, Question
from harness.scoring.transcript import HOW_TO_READ, transcript
from harness.scoring.turn_view import TurnView

YES_OR_NO = f"You answer a yes-or-no question about a conversation. {HOW_TO_READ}"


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
            return _state_holds(rule, rule.state, view)
        if pattern := rule.says or rule.never_says:
            return bool(pattern.search(view.reply)) == (rule.says is not None)
        named = (use for use in view.tool_uses if use.name == rule.tool)
        uses = [use for use in named if equal(use.arguments, rule.arguments, more_keys=True)]
        return any(not use.failed for use in uses) if rule.called else not uses

    async def call(self, reference: str, view: TurnView) -> Any:
        try:
            work = partial(self._functions[reference], view.for_users_code())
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


def _state_holds(rule: Rule, path: str, view: TurnView) -> bool:
    ends = follow(view.state, path.split("."))
    values = [value for value in ends if not isinstance(value, Nothing)]
    undecided = None
    for value in values:
        try:
            if not _compares(rule, value):
                return False
        except IncomparableError as error:
            undecided = undecided or UndecidedError("check_error", f"state: {path}: {error}")
    if undecided:
        raise undecided
    # What does not exist yet breaks no constraint, and meets no goal.
    return bool(values) or isinstance(rule, Constraint)


def _compares(rule: Rule, value: Any) -> bool:
    return (
        (rule.equals is None or equal(value, rule.equals))
        and (rule.not_equals is None or not equal(value, rule.not_equals))
        and (rule.contains is None or contains(value, rule.contains))
        and (rule.at_least is None or order(value, rule.at_least) >= 0)
        and (rule.at_most is None or order(value, rule.at_most) <= 0)
    )


class Nothing(Enum):
    """Why a path leads to no value."""

    EMPTY = "the state has a place for it: a null, or a list or mapping without that many items"
    UNKNOWN = "the state has no such key"


def follow(value: Any, path: Sequence[str]) -> Iterator[Any]:
    """Give each value at a path, and a `Nothing` for each branch of it that has none."""
    if value is None:
        yield Nothing.EMPTY
    elif not path:
        yield value
    elif not isinstance(value, dict | list):
        yield Nothing.UNKNOWN
    elif path[0] == "*":
        items = value.values() if isinstance(value, dict) else value
        for item in items or [None]:
            yield from follow(item, path[1:])
    elif isinstance(value, dict):
        yield from follow(value[path[0]], path[1:]) if path[0] in value else [Nothing.UNKNOWN]
    elif path[0].isdecimal():
        position = int(path[0])
        yield from follow(value[position] if position < len(value) else None, path[1:])
    else:
        yield Nothing.UNKNOWN
