"""How scores become verdicts, and verdicts a decision."""

from typing import Annotated, Any, Literal, NamedTuple, Self

from pydantic import BeforeValidator, Field, model_validator

from harness.core.frozen import Frozen
from harness.core.rules import as_list

EXPENSES = ("latency", "cost", "tokens", "reply_chars", "corrections")
"""What a guardrail may name beside a run's metrics. Lower is better."""


class AnalysisSpec(Frozen):
    max_excluded: float = Field(0.02, ge=0, le=1)
    """The share of an arm's sessions that a valid measurement may exclude."""
    min_effect: dict[str, Annotated[float, Field(ge=0)]] = {}
    """By metric, the smallest effect of interest. A smaller delta gets no verdict."""
    turns: Literal["all", "final"] = "all"
    """Whether arms are compared on all the turns that both reached, or on the last of them."""
    baseline: Literal["auto", "first_arm", "pinned"] = "auto"
    """`auto` is the first arm, and for a run of one arm the store's pinned run if there is one."""
    reruns: int = Field(5, ge=2, le=100)
    """How many identical reruns make a noise floor."""

    def wants_a_pin(self, arms: int) -> bool:
        return self.baseline == "pinned" or (self.baseline == "auto" and arms == 1)


class Guardrail(Frozen):
    metric: str
    margin: float | None = Field(None, ge=0)
    """The loss against the baseline that is tolerated, on the metric's own scale."""
    at_least: float | None = None
    at_most: float | None = None

    @model_validator(mode="after")
    def _asks_something(self) -> Self:
        if self.margin is None and self.at_least is None and self.at_most is None:
            raise ValueError("a guardrail needs a `margin`, `at_least` or `at_most`")
        return self


class Limit(NamedTuple):
    """A bound on an arm's own mean."""

    metric: str
    side: str
    """`at_least` or `at_most`."""
    value: float


def _slice_names(value: Any) -> list[Any]:
    """Takes `{language: de}` for `language=de`, spelling its value as a case's tags do."""
    names = []
    for each in value if isinstance(value, list | tuple) else [value]:
        if isinstance(each, dict):
            names += [
                f"{tag}={str(one).lower() if isinstance(one, bool) else one}"
                for tag, values in each.items()
                for one in (values if isinstance(values, list) else [values])
            ]
        else:
            names.append(
                "=".join(map(str.strip, each.split("=", 1))) if isinstance(each, str) else each
            )
    return names


class GateSpec(Frozen):
    primary: str | None = None
    """A metric on which the candidate must be better."""
    guardrails: Annotated[tuple[Guardrail, ...], BeforeValidator(as_list)] = ()
    slices: Annotated[tuple[str, ...], BeforeValidator(_slice_names)] = ()
    """Where the guardrails must hold too: `tag=value`, or `tag` for each of its values."""
    min_kappa: float | None = Field(None, ge=-1, le=1)
    """The agreement with people that the judge needs, to decide anything."""

    @model_validator(mode="after")
    def _can_decide(self) -> Self:
        if not self.guardrails and (self.slices or not self.primary):
            needs = "`slices` need" if self.slices else "a gate needs a `primary` metric or"
            raise ValueError(f"{needs} `guardrails`")
        asked = [
            (each.metric, key)
            for each in self.guardrails
            for key in each.model_dump(exclude_none=True, exclude={"metric"})
        ]
        if len(set(asked)) < len(asked):
            raise ValueError("two guardrails name the same metric")
        return self

    @property
    def margins(self) -> dict[str, float]:
        return {each.metric: each.margin for each in self.guardrails if each.margin is not None}

    @property
    def limits(self) -> list[Limit]:
        return [
            Limit(each.metric, side, value)
            for each in self.guardrails
            for side, value in (("at_least", each.at_least), ("at_most", each.at_most))
            if value is not None
        ]

    @property
    def needs_a_baseline(self) -> bool:
        return bool(self.primary or self.margins)

    @property
    def metrics(self) -> list[str]:
        named = (self.primary, *(each.metric for each in self.guardrails))
        return list(dict.fromkeys(filter(None, named)))
