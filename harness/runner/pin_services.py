"""Finds out whether something that no hash sees has changed behind a pin's checks or tools.

Checks and `python` rules run again on a sample of the pin's sessions. Tools have side effects, so
their results are only compared where the new run has made the very calls that the pin made.
"""

import asyncio
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import product
from math import isclose
from pathlib import Path
from typing import Any

from harness.core.case import Case
from harness.core.config.root import Config
from harness.core.drift import ROUNDING, leans_either_way
from harness.core.errors import HarnessError
from harness.core.hashing import derive_seed
from harness.core.manifest import Manifest
from harness.core.rule_targets import RuleTargets
from harness.core.rules import Constraint
from harness.core.session import ScoredSession, Session
from harness.files.states import state_of
from harness.runner.baseline import how_to_carry_over, how_to_replace
from harness.runner.loop import run_async
from harness.runner.tool_answers import SameCall, changed_answers, signs_of
from harness.scoring.rule_answers import stored_answers
from harness.scoring.rules import RuleEvaluator, UndecidedError
from harness.scoring.turn_view import ToolUse, TurnView, tool_uses_in, views_of_turns
from harness.store.pins import Pin
from harness.store.results import same_cases, stored_cases
from harness.store.sealed import verify
from harness.store.tables import read_cases, read_sessions

_MOST_CASES, _MOST_AT_ONCE = 300, 32
_FEWEST_STEADY = 3
"""How many cases must move, all one way, in a function that repeats the new run's scores."""
_LONGEST_RESULT = 10_000


def with_pin_checked(manifest: Manifest, folder: Path, pin: Pin, config: Config) -> Manifest:
    """Note in a run's manifest why the pin is out of date, if the run shows it to be."""
    instrument = manifest.instrument
    if not (instrument.checks or instrument.tools):
        return manifest
    try:
        if verify(pin.run).instrument.differences(instrument, "playing", "scoring"):
            return manifest
    except HarnessError:  # the report says what is wrong with a pin
        return manifest
    shared = same_cases(stored_cases(pin.run), stored_cases(folder))
    cases = sorted(shared, key=derive_seed)[:_MOST_CASES]
    why = instrument.tools and _changed_tool(pin, folder, cases, manifest)
    if instrument.checks and not why:
        why = run_async(_changed_function(pin, folder, cases, config))
        for name, owner in manifest.owners.items():  # the checks may have written to a cache again
            left = {file: state_of(config.folder / file) for file in owner.written}
            owners = manifest.owners | {name: owner.model_copy(update={"written": left})}
            manifest = manifest.with_owners(owners)
    outdates = manifest.outdates | ({pin.run_id: why} if why else {})
    return manifest.model_copy(update={"outdates": outdates})


def _sessions(run: Path, cases: list[str], arm: str | None) -> Iterator[ScoredSession]:
    for each in read_sessions(run, cases):
        if each.session.is_scorable and not each.session.repeat and arm in (None, each.session.arm):
            yield each


async def _changed_function(pin: Pin, folder: Path, cases: list[str], config: Config) -> str | None:
    """The new run's sessions show which functions are noisy, or work only during a session."""
    moves = await _moves(pin.run, cases, pin.arm, config)
    usual = await _moves(folder, cases, None, config) if moves else {}
    for (reference, is_goal), signs in sorted(moves.items()):
        if noise := usual.get((reference, is_goal)):
            is_shown = leans_either_way(signs) and not leans_either_way(noise, by=2)
        else:
            is_shown = leans_either_way(signs) or abs(sum(signs)) == len(signs) >= _FEWEST_STEADY
        if is_shown:
            advice = how_to_replace(pin) if is_goal else how_to_carry_over(pin, ["checks"])
            found = f"{reference} now scores {len(signs)} of the pinned cases otherwise"
            return f"{found}, so something behind it has changed. {advice}"
    return None


async def _moves(
    run: Path, cases: list[str], arm: str | None, config: Config
) -> dict[tuple[str, bool], list[int]]:
    """By function and whether it is a goal's, give 1 for each case that rose and -1 if it fell."""
    by_id, sessions = {c.id: c for c in read_cases(run, cases)}, _sessions(run, cases, arm)
    references = {rule.python for case in by_id.values() for rule in case.rules if rule.python}
    references = references if config.suite else set()  # or the config may not have that code
    references |= {check.python for check in config.checks}
    evaluator = RuleEvaluator(references, config.folder, None, config.seconds_for_a_check)
    moves: defaultdict[tuple[str, bool], Counter[str]] = defaultdict(Counter)

    async def work() -> None:
        for stored in sessions:
            for function, view, old in _scores(by_id[stored.session.case_id], stored, config):
                with suppress(UndecidedError, TypeError, ValueError):
                    new = await evaluator.call(function[0], view)
                    if (new is None) != (old is None):
                        moves[function][view.case.id] += 1 if old is None else -1
                    elif old is not None and not isclose(new, old, rel_tol=ROUNDING):
                        moves[function][view.case.id] += 1 if new > old else -1

    await asyncio.gather(*(work() for _ in range(min(config.concurrency, _MOST_AT_ONCE))))
    return {function: signs_of(by_case) for function, by_case in moves.items()}


def _scores(
    case: Case, stored: ScoredSession, config: Config
) -> Iterator[tuple[tuple[str, bool], TurnView, float | None]]:
    """Give what each of the users' functions was shown in a session, and what it returned."""
    views = list(views_of_turns(case, stored.session))
    scores = {(score.metric, score.turn): score for score in stored.scores}
    for check, view in product(config.checks, views):
        score = scores.get((check.name, view.turn))
        if not (check.revision or (score and score.error)):
            yield (check.python, False), view, score.value if score else None
    for _, rule, turn, held in stored_answers(case, stored, goals=True):
        if rule.python and config.suite:
            is_goal = not isinstance(rule, Constraint)
            since = stored.session.history_length if is_goal else views[turn].since
            yield (rule.python, is_goal), replace(views[turn], since=since), held


def _changed_tool(pin: Pin, folder: Path, cases: list[str], manifest: Manifest) -> str | None:
    found = changed_answers(_same_calls(pin, folder, cases, manifest))
    return found and f"{found}, so something behind it has changed. {how_to_replace(pin)}"


def _same_calls(pin: Pin, folder: Path, cases: list[str], manifest: Manifest) -> Iterator[SameCall]:
    """Give each case's calls that both runs made, up to the first that differs, if results do."""
    declared: Any = manifest.config.get("agent_tools") or ()
    before = {s.session.case_id: _uses(s.session) for s in _sessions(pin.run, cases, pin.arm)}
    for session in (each.session for each in _sessions(folder, cases, None)):
        # An agent's own tools are a part of the arm, which may change.
        targets = session.rule_targets
        undeclared = RuleTargets.from_json(targets).found if targets else ()
        own = {*declared, *(each.name for each in undeclared if each.kind == "tool")}
        for old, new in zip(before.get(session.case_id, ()), _uses(session), strict=False):
            if (old.name, old.arguments) != (new.name, new.arguments):
                break
            if new.name not in own and old.result != new.result:
                yield session.case_id, old, new


def _uses(session: Session) -> list[ToolUse]:
    uses = tool_uses_in(session.messages, session.turns, session.history_length)
    return [use._replace(result=use.result[:_LONGEST_RESULT]) for use in uses]
