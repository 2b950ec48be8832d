"""Looks in a session for the tools, arguments and paths that its case's rules name."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import chain, islice
from typing import Any

from harness.core.case import Case
from harness.core.redaction import excerpt
from harness.core.rule_targets import Missed, Role, RuleTargets, Target
from harness.core.rules import Rule
from harness.core.session import ARM_FAULTS, Session
from harness.core.state import State, states_after
from harness.scoring.comparisons import as_number, could_equal
from harness.scoring.rule_names import KnownTools, declares, nearest
from harness.scoring.rules import Nothing, follow
from harness.scoring.turn_view import tool_uses_in

_DEEPEST_ARGUMENT = 4
_MOST_KEYS = 200  # to compare with a mistyped one


def with_rule_targets(
    session: Session, case: Case, tools: KnownTools, more: RuleTargets | None = None
) -> Session:
    """The session, with its `rule_targets` if there are any."""
    more = more or RuleTargets([], [])
    called, paths = _called(session, tools), _search_states(case, session)
    # Where an arm crashed at once, no rule was applied, and the crash is what there is to report.
    crashed_at_once = session.end_reason in ARM_FAULTS and not session.turns
    calls = () if crashed_at_once else _missed_calls(case, called, tools)
    missed = [*calls, *paths.missed, *more.missed]
    targets = RuleTargets(sorted(called.union(paths.found, more.found)), missed)
    return replace(session, rule_targets=targets.to_json()) if any(targets) else session


def with_roles(case: Case) -> Iterator[tuple[Rule, Role]]:
    yield from ((rule, "goal") for rule in case.goal)
    yield from ((rule, "constraint") for rule in case.constraints)
    yield from ((line.unless, "condition") for line in case.user.script if line.unless)


def _called(session: Session, tools: KnownTools) -> set[Target]:
    """The tools and arguments in the session's calls, logged ones too, that no schema has."""
    called = set()
    for use in tool_uses_in(session.messages, session.turns, since=0):
        if use.name not in tools:
            called.add(Target("tool", use.name))
        called.update(_undeclared(use.name, use.arguments, tools))
    return called


def _undeclared(tool: str, arguments: dict[str, Any], tools: KnownTools) -> Iterator[Target]:
    for path in _paths_in(arguments):
        if not declares(tools.get(tool, {}), path):
            yield Target("argument", ".".join(path), tool)


def _paths_in(value: Any, above: tuple[str, ...] = ()) -> Iterator[tuple[str, ...]]:
    if isinstance(value, list):
        for item in value:
            yield from _paths_in(item, above)
    elif isinstance(value, dict) and len(above) < _DEEPEST_ARGUMENT:
        for name, item in value.items():
            yield (*above, name)
            yield from _paths_in(item, (*above, name))


def _missed_calls(case: Case, called: set[Target], tools: KnownTools) -> Iterator[Missed]:
    for rule, role in ((part, role) for each, role in with_roles(case) for part in each.parts):
        if rule.tool is None:
            continue
        if rule.tool not in tools and Target("tool", rule.tool) not in called:
            yield Missed(Target("tool", rule.tool), role)
        for target in _undeclared(rule.tool, rule.arguments, tools):
            if target not in called:
                yield Missed(target, role)


def _search_states(case: Case, session: Session) -> RuleTargets:
    """Look for the path of each `state` rule, and there for a value of the kind that it names."""
    rules = [(rule, rule.state, role) for rule, role in with_roles(case) if rule.state]
    found: set[Target] = set()
    missed: dict[tuple[Target, Role], str] = {}
    for state in chain([case.state], states_after(session.turns, case.state)) if rules else ():
        for rule, path, role in rules:
            ends = list(follow(state, path.split(".")))
            values = [end for end in ends if not isinstance(end, Nothing)]
            if values:
                found.add(Target("path", path))
            elif Nothing.UNKNOWN in ends:
                close = _nearest_path(state, path)
                missed[Target("path", path), role] = f"the nearest is `{close}`" if close else ""
            for wanted in (rule.equals, rule.not_equals):
                if wanted is None or not values:
                    continue
                target = Target("path", path, _kind_of(wanted))
                if not any(could_equal(value, wanted) for value in values):
                    missed[target, role] = f"it holds {excerpt(values[0])}"
                elif ends != list(follow(case.state, path.split("."))):
                    found.add(target)  # a starting value does not show what the tools write
    in_vain = [Missed(*key, instead) for key, instead in missed.items() if key[0] not in found]
    return RuleTargets(list(found), in_vain)


def _kind_of(value: Any) -> str:
    if isinstance(value, dict | list):
        return "mapping" if isinstance(value, dict) else "list"
    if isinstance(value, bool):
        return "true or false"
    return "text" if as_number(value) is None else "number"


def _nearest_path(state: State, path: str) -> str | None:
    """The path with its first unknown key changed for one that is spelt much like it."""
    steps = path.split(".")
    for at, step in enumerate(steps):
        holders = [each for each in follow(state, steps[:at]) if isinstance(each, dict)]
        if step != "*" and holders and not any(step in each for each in holders):
            close = nearest(step, islice(chain.from_iterable(holders), _MOST_KEYS))
            return close and ".".join([*steps[:at], close, *steps[at + 1 :]])
    return None
