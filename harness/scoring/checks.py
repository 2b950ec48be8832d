"""Scores every turn on the scenario's constraints and on users' own checks."""

import asyncio
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from numbers import Real
from typing import Final

from harness.core.case import Case
from harness.core.config.roles import CheckSpec
from harness.core.instrument import Metric, Part
from harness.core.redaction import excerpt
from harness.core.session import ADHERENCE, BROKE, Score, Session
from harness.models.calls import Calls
from harness.scoring.rule_answers import constraints_in_force
from harness.scoring.rules import RuleEvaluator, UndecidedError
from harness.scoring.turn_view import TurnView, views_of_turns


class CheckScorer:
    def __init__(
        self,
        evaluator: RuleEvaluator,
        checks: Sequence[CheckSpec],
        part: Part | None,
        *,
        constraints: bool,
    ) -> None:
        self._evaluator = evaluator
        self._checks = checks
        self.parts = {"checks": part} if part else {}
        self.metrics = [_metric(ADHERENCE, None)] if constraints else []
        self.metrics += [_metric(check.name, check.scale) for check in checks]

    async def score(
        self, case: Case, sessions: Sequence[Session], calls: Sequence[Calls]
    ) -> list[list[Score]]:
        return await asyncio.gather(*map(partial(self._score_session, case), sessions, calls))

    async def _score_session(self, case: Case, session: Session, calls: Calls) -> list[Score]:
        scores: list[Score] = []
        for view in views_of_turns(case, session):
            given = [await self._adherence(view, calls)]
            given += [await self._check(check, view) for check in self._checks]
            scores += (replace(each, read_tool_uses=bool(view.were_read)) for each in given if each)
        return scores

    async def _adherence(self, view: TurnView, calls: Calls) -> Score | None:
        """1 when every constraint in force holds. A turn with none in force has no score."""
        in_force = constraints_in_force(view.case, view.turn)
        if not in_force:
            return None
        broken, undecided = [], None
        for label, rule in in_force.items():
            try:
                if not await self._evaluator.holds(rule, view, label, calls):
                    broken.append(rule.name)
            except UndecidedError as error:
                undecided = undecided or error
        if undecided and not broken:  # one that is broken decides the turn, whatever the others say
            return Score(view.turn, ADHERENCE, None, undecided.cause, str(undecided))
        reason = BROKE + ", ".join(broken) if broken else None
        return Score(view.turn, ADHERENCE, float(not broken), reason=reason)

    async def _check(self, check: CheckSpec, view: TurnView) -> Score | None:
        try:
            value = await self._evaluator.call(check.python, view)
        except UndecidedError as error:
            return Score(view.turn, check.name, None, error.cause, str(error))
        if value is None:
            return None
        if check.scale is None:
            valid = value in (True, False)
            expected = "true or false"
        else:
            valid = isinstance(value, Real) and check.scale[0] <= float(value) <= check.scale[1]
            expected = "a number from {:g} to {:g}".format(*check.scale)
        if valid:
            return Score(view.turn, check.name, float(value))
        problem = f"{check.python} gave {excerpt(value)}, not {expected}"
        return Score(view.turn, check.name, None, "check_error", problem)


def _metric(name: str, scale: tuple[float, float] | None) -> Metric:
    low, high = scale or (0, 1)
    kind: Final = "graded" if scale else "rate"
    return Metric(name=name, kind=kind, low=low, high=high, scorer="checks")
