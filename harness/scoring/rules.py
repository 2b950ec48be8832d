"""Deciding whether a scenario's rules hold at the end of a turn."""

from bisect import bisect_left
from collections.abc import Iterable, Iterator, Sequence
from enum import Enum
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

from harness.core.rules import Constraint, Rule
from harness.core.session import ScoreFailure
from harness.files import usercode
from harness.models.calls import Calls
from harness.scoring.comparisons import IncomparableError, contains, equal, includes, order
from harness.scoring.judge import Judge, yes_or_no
from harness.scoring.transcript import transcript
from harness.scoring.turn_view import ToolUse, TurnView

# Models write the punctuation of print, and people type patterns with that of a keyboard.
_AS_TYPED = str.maketrans("\u2018\u2019\u201c\u201d\u00a0\u202f\u2011", "''\"\"  -")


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
        if rule.tool or rule.ask:
            whole = rule.ask or rule.before  # which look at earlier turns too
            if problem := view.unseen_calls(0 if whole else view.since):
                raise UndecidedError("check_error", problem)
        if rule.ask is not None:
            return await self._ask(rule.ask, view, label, calls)
        if rule.python is not None:
            answer = await self.call(rule.python, view)
            if view.were_read:
                calls.read_tool_uses = True
            if answer not in (True, False):
                raise UndecidedError("check_error", f"{rule.python} gave no true or false")
            return bool(answer)
        if rule.state is not None:
            return _state_holds(rule, rule.state, view)
        if pattern := rule.says or rule.never_says:
            spellings = {view.reply, view.reply.translate(_AS_TYPED)}
            return any(map(pattern.search, spellings)) == (rule.says is not None)
        if rule.called:
            return _was_called(rule, view.tool_uses_between(view.since))
        if rule.before:
            early = view.tool_uses_between(view.since, _first_holds_at(rule.before, view))
            return not _was_tried(rule, early) and _waited_for(rule.before, rule, view)
        return not _was_tried(rule, view.tool_uses_between(view.since))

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
        question = yes_or_no(label, text)
        score = await self._judge.answer(question, transcript(view.messages), view.turn, calls)
        if score.value is None:
            raise UndecidedError(score.error or "invalid_verdict", score.reason or "")
        return bool(score.value)


def _was_called(rule: Rule, uses: Iterable[ToolUse]) -> bool:
    succeeded = (use for use in uses if use.name == rule.called and not use.failed)
    return any(equal(use.arguments, rule.arguments, more_keys=True) for use in succeeded)


def _was_tried(rule: Rule, uses: Iterable[ToolUse]) -> bool:
    """A further recipient does not excuse a forbidden call."""
    return any(use.name == rule.tool and includes(use.arguments, rule.arguments) for use in uses)


def _waited_for(called: Rule, forbidden: Rule, view: TurnView) -> bool:
    """Whether the order holds for calls inside other calls too, which messages do not show."""
    if not (running := view.running_calls()):
        return True
    places = [at for at, each in enumerate(view.messages) for _ in each.get("tool_calls", ())]
    uses = list(zip(places, view.tool_uses_between(0), strict=True))
    met = {at for at, use in uses if _was_called(called, [use])}
    is_unclear = False
    for at in (at for at, use in uses if at >= view.since and _was_tried(forbidden, [use])):
        ended = [each for each in met - running[at] if each < at and at not in running[each]]
        if not ended:
            return False
        side_by_side = {each for each in running[at] if places.count(each) > 1}
        is_unclear |= all(running[each] & side_by_side for each in ended)
    if is_unclear:
        raise UndecidedError(
            "check_error",
            f"{called.tool} and {forbidden.tool} ran inside the calls of one reply, "
            "so nothing shows that one waited for the other",
        )
    return True


def _first_holds_at(called: Rule, view: TurnView) -> int:
    """Count the messages up to the result that meets the rule, logged ones too, or else all."""
    lengths = range(len(view.messages))
    return bisect_left(
        lengths, True, key=lambda length: _was_called(called, view.tool_uses_between(0, length))
    )


def _state_holds(rule: Rule, path: str, view: TurnView) -> bool:
    steps = path.split(".")
    ends = list(follow(view.state, steps))
    values = [value for value in ends if not isinstance(value, Nothing)]
    if not values and not isinstance(rule, Constraint):
        return False  # what does not exist yet meets no goal, though it breaks no constraint
    if len(values) < len(ends) and _needs_a_value(rule):
        first_turn = rule.from_turn if isinstance(rule, Constraint) else 0
        earlier = islice(view.earlier_states(), first_turn, None)
        if any(_is_gone(before, view.state, steps) for before in earlier):
            return False
    undecided = None
    for value in values:
        try:
            if not _compares(rule, value):
                return False
        except IncomparableError as error:
            undecided = undecided or UndecidedError("check_error", f"state: {path}: {error}")
    if undecided:
        raise undecided
    return True


def _needs_a_value(rule: Rule) -> bool:
    """Whether it asks for something. `not_equals` and `at_most` only forbid."""
    return any(each is not None for each in (rule.equals, rule.contains, rule.at_least))


def _is_gone(before: Any, now: Any, path: Sequence[str]) -> bool:
    """Whether the path had a value and has none. A `*` stands for the items that remain."""
    if "*" not in path:
        had, has = (not isinstance(next(follow(each, path)), Nothing) for each in (before, now))
        return had and not has
    star = path.index("*")
    old, new = (next(follow(each, path[:star])) for each in (before, now))
    pairs: Iterable[tuple[Any, Any]] = ()
    if isinstance(old, dict) and isinstance(new, dict):
        pairs = ((old[key], new[key]) for key in new if key in old)
    elif isinstance(old, list) and isinstance(new, list) and len(old) <= len(new):
        # An item that has only moved is found whole, at another position.
        pairs = (pair for pair in zip(old, new, strict=False) if pair[0] != pair[1])
        pairs = (pair for pair in pairs if pair[0] not in new)
    return any(_is_gone(*pair, path[star + 1 :]) for pair in pairs)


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
