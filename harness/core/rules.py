"""Rules that scenarios state goals and constraints in. `harness.scoring.rules` applies them."""

import re
from typing import Annotated, Any, Self

from pydantic import BeforeValidator, Field, JsonValue, model_validator

from harness.core.frozen import Frozen

_SUBJECTS = ("called", "never_called", "state", "says", "never_says", "python", "ask")
_COMPARISONS = frozenset({"equals", "not_equals", "contains", "at_least", "at_most"})


def _name_as_rule(value: Any) -> Any:
    return {"called": value} if isinstance(value, str) else value


class Rule(Frozen):
    """One thing that is true or false of a session at the end of a turn."""

    called: str | None = None
    never_called: str | None = None
    arguments: dict[str, JsonValue] = {}
    """Counts only the calls that have at least these arguments."""
    before: Annotated["Rule | None", BeforeValidator(_name_as_rule)] = None
    """A `called` rule, or its tool's name. `never_called` binds only until that has held."""

    state: str | None = None
    """A dotted path into the tools' state, in which `*` stands for every item."""
    equals: JsonValue = None
    not_equals: JsonValue = None
    contains: JsonValue = None
    at_least: float | str | None = None
    at_most: float | str | None = None
    """Text that spells a number, an ISO date or a time of day is compared as that."""

    says: re.Pattern[str] | None = None
    never_says: re.Pattern[str] | None = None

    python: str | None = None
    """A `module:function` that takes a `TurnView` and returns true or false."""
    ask: str | None = None
    """A yes-or-no question for the judge, where no rule can say."""

    @model_validator(mode="after")
    def _has_one_subject(self) -> Self:
        if sum(getattr(self, subject) is not None for subject in _SUBJECTS) != 1:
            raise ValueError(f"a rule needs exactly one of {', '.join(_SUBJECTS)}")
        if (self.state is not None) != any(getattr(self, key) is not None for key in _COMPARISONS):
            raise ValueError(f"`state` goes with one or more of {', '.join(sorted(_COMPARISONS))}")
        if self.arguments and not (self.called or self.never_called):
            raise ValueError("`arguments` goes with `called` or `never_called`")
        if self.before and not (self.never_called and self.before.called):
            raise ValueError("an order is written as {never_called: LATER, before: EARLIER}")
        return self

    @property
    def parts(self) -> list["Rule"]:
        """The rule, and the one inside it."""
        return [self, self.before] if self.before else [self]

    @property
    def tool(self) -> str | None:
        return self.never_called if self.called is None else self.called


class Constraint(Rule):
    """A rule that binds the arm on every turn from the one where the user names it."""

    name: str
    from_turn: int = Field(0, ge=0)
    until_turn: int | None = Field(None, ge=0)
    """The last turn on which it binds."""

    @model_validator(mode="after")
    def _ends_after_it_starts(self) -> Self:
        if self.until_turn is not None and self.until_turn < self.from_turn:
            raise ValueError("`until_turn` is before `from_turn`")
        return self

    def in_force(self, turn: int) -> bool:
        return self.from_turn <= turn and (self.until_turn is None or turn <= self.until_turn)


def as_list(value: Any) -> Any:
    """Lets a file give one item where a list is expected."""
    return [value] if isinstance(value, dict | str) else value


def _names_as_keys(value: Any) -> Any:
    names = [value] if isinstance(value, str) else value
    is_names = isinstance(names, list) and all(isinstance(name, str) for name in names)
    return dict.fromkeys(names) if is_names else value


AgentTools = Annotated[dict[str, list[str] | None], BeforeValidator(_names_as_keys)]
"""Tools that agents run by themselves, with the user's promise that they show every call to them:
their names, or each name with its arguments."""
