"""The arms, the simulated user, the judge and the checks."""

from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import (
    BeforeValidator,
    Discriminator,
    Field,
    JsonValue,
    Tag,
    field_validator,
    model_validator,
)

from harness.core.config.model import ModelSpec, Price, refuse_secrets
from harness.core.frozen import Frozen
from harness.core.objects import Code, is_object
from harness.core.rubric import Rubric

Reference = Annotated[str, Field(pattern=r"^[\w.]+:[\w.]+$")]
"""A Python object as `module:name`."""


class Arm(Frozen):
    system_prompt: str | None = None
    """Takes the place of a logged one."""
    max_steps: int = Field(16, ge=1)
    """Replies in one turn, after which calling more tools is the arm's failure."""
    tier: int | None = None
    """The model's class, higher for stronger, for online forecasts."""

    def _setting(self) -> dict[str, Any]:
        return self.model_dump(include={"system_prompt", "max_steps"}, exclude_defaults=True)


class ModelArm(ModelSpec, Arm):
    def identity(self) -> dict[str, Any]:
        return self.sampling() | self._setting()


class AgentArm(Arm):
    agent: Code
    """Your function, class or framework agent, as `module:name`."""
    params: dict[str, JsonValue] = {}
    """Given to the agent, so that one function can serve several arms."""
    timeout: float = Field(300, gt=0)
    """Seconds for one call, after which the session is the arm's failure."""
    retries: int = Field(6, ge=0)
    """For a call that meets an outage."""
    price: Price | None = None
    """For the tokens that the agent reports."""
    revision: str | None = Field(None, min_length=1)
    """A promise: for as long as this is the same, so is all that the agent calls."""

    @field_validator("params")
    @classmethod
    def _holds_no_secret(cls, params: dict[str, JsonValue]) -> dict[str, JsonValue]:
        refuse_secrets(params, "an environment variable")
        return params

    def identity(self) -> dict[str, Any]:
        declared: dict[str, Any] = {"declared_revision": self.revision} if self.revision else {}
        declared |= {"params": self.params} if self.params else {}
        # The default is hashed as 300, also where it is written out and so has become 300.0.
        timeout = 300 if self.timeout == 300 else self.timeout
        return {"agent": self.agent, "timeout": timeout} | declared | self._setting()


def _code_or_model(key: str, code: type[Frozen], tag: str) -> Discriminator:
    """Tell a role that users' code plays, which has this key, from one that a model plays."""

    def kind_of(value: Any) -> str:
        is_code = key in value if isinstance(value, dict) else isinstance(value, code)
        return tag if is_code else "<model>"

    return Discriminator(kind_of)


ArmSpec = Annotated[
    Annotated[ModelArm, Tag("<model>")] | Annotated[AgentArm, Tag("<agent>")],
    _code_or_model("agent", AgentArm, "<agent>"),
    BeforeValidator(lambda value: {"agent": value} if is_object(value) else value),
]


class UserSpec(ModelSpec):
    max_tokens: int | None = Field(1024, ge=1)
    instructions: str = ""
    """Added to every case's brief."""

    def identity(self) -> dict[str, Any]:
        return self.sampling() | {"instructions": self.instructions}


class FunctionUser(Frozen):
    """A function that plays the user in place of a model."""

    python: Code
    timeout: float = Field(300, gt=0)
    """Seconds for one call."""
    revision: str | None = Field(None, min_length=1)
    """A promise: for as long as this is the same, so is all that the function uses."""

    def identity(self) -> dict[str, Any]:
        return {"python": self.python, "declared_revision": self.revision}


AnyUser = Annotated[
    Annotated[UserSpec, Tag("<model>")] | Annotated[FunctionUser, Tag("<function>")],
    _code_or_model("python", FunctionUser, "<function>"),
    BeforeValidator(lambda value: {"python": value} if is_object(value) else value),
]

_PathOrRubric = Annotated[
    Annotated[Path, Tag("<path>")] | Annotated[Rubric, Tag("<rubric>")],
    Discriminator(lambda value: "<rubric>" if isinstance(value, dict | Rubric) else "<path>"),
]


class JudgeSpec(ModelSpec):
    temperature: float | None = Field(0, ge=0)
    max_tokens: int | None = Field(2048, ge=1)
    """For JSON verdicts."""
    rubric: _PathOrRubric | None = None
    """Without one, the rubric for turn quality that comes with the harness."""
    mode: Literal["auto", "logprobs", "json"] = "auto"


class CheckSpec(Frozen):
    """A user's function that scores every turn, as a metric of its own."""

    name: str = Field(min_length=1)
    python: Code
    scale: tuple[float, float] | None = None
    """Lowest and highest, for a function that returns a number in place of true or false."""
    revision: str | None = Field(None, min_length=1)
    """A promise: for as long as this is the same, so is all that the function uses."""

    @model_validator(mode="before")
    @classmethod
    def _from_function(cls, value: Any) -> Any:
        if not is_object(value):
            return value
        if not getattr(value, "__name__", "").isidentifier():
            raise ValueError('it has no name for its metric: write {"name": ..., "python": ...}')
        return {"name": value.__name__, "python": value}

    def identity(self) -> dict[str, Any]:
        return self.model_dump(exclude=None if self.revision else {"revision"})

    @model_validator(mode="after")
    def _scale_rises(self) -> Self:
        if self.scale and self.scale[0] >= self.scale[1]:
            raise ValueError("`scale` must rise, since higher is better: negate a cost")
        return self
