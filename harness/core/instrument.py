"""The instrument is all that measures. Numbers compare only under one instrument."""

from typing import Annotated, Any, Literal

from pydantic import JsonValue

from harness.core.frozen import Frozen
from harness.core.hashing import content_hash


class Metric(Frozen):
    """One value for each turn. Higher is better, except that engagement is only higher."""

    name: str
    kind: Literal["graded", "rate", "engagement"]
    low: float
    high: float
    scorer: Literal["judge", "checks", "classifier"]


class Part(Frozen):
    """One part of an instrument. Only its hash decides whether it is the same."""

    name: str
    hash: str
    details: dict[str, JsonValue] = {}

    @classmethod
    def of(cls, name: str, content: Any, **details: JsonValue) -> "Part":
        return cls(name=name, hash=content_hash(content), details=details)

    def __str__(self) -> str:
        return f"{self.name} ({self.hash[:8]})"


Purpose = Literal["size", "playing", "scoring"]


class Instrument(Frozen):
    """The one list of the instrument's parts, each marked with its `Purpose`.

    Runs that differ in a part for `size` can be cut to what they share. A part for `scoring` can
    be replaced on stored sessions. Any other difference means playing the sessions again.
    """

    suite: Annotated[Part, "size"]
    depth: Annotated[int, "size"]
    user: Annotated[Part | None, "playing"] = None
    judge: Annotated[Part | None, "scoring"] = None
    rubric: Annotated[Part | None, "scoring"] = None
    checks: Annotated[Part | None, "scoring"] = None
    classifier: Annotated[Part | None, "scoring"] = None
    tools: Annotated[Part | None, "playing"] = None
    tool_cassette: Annotated[Part | None, "playing"] = None
    goals: Annotated[Part | None, "playing"] = None
    """What decided completion, where a rescore has since changed the judge or the checks."""

    @property
    def parts(self) -> dict[str, Part]:
        return {name: part for name, part in self if isinstance(part, Part)}

    @property
    def hashes(self) -> dict[str, str | int]:
        return {
            name: part.hash if isinstance(part, Part) else part
            for name, part in self
            if part is not None and (name != "user" or self.depth)  # at depth 0 no user speaks
        }

    @property
    def hash(self) -> str:
        return content_hash(self.hashes)

    def differences(self, other: "Instrument", *purposes: Purpose) -> list[str]:
        """List the parts that are not the same: all of them, or those with these purposes."""
        mine, theirs = self.hashes, other.hashes
        return [
            name
            for name, field in Instrument.model_fields.items()
            if mine.get(name) != theirs.get(name)
            and (not purposes or field.metadata[0] in purposes)
        ]
