"""The instrument is all that measures. Numbers compare only under one instrument."""

from operator import ne
from typing import Annotated, Any, Literal, Self, TypeVar

from pydantic import JsonValue

from harness.core.drift import ROUNDING, TOO_NOISY, Share, distance, has_shifted
from harness.core.frozen import Frozen
from harness.core.hashing import content_hash

Scope = Literal["turn", "session"]


class Metric(Frozen):
    """One value for each turn or session. Higher is better, unless the metric is neutral."""

    name: str
    kind: Literal["graded", "rate", "engagement"]
    low: float
    high: float
    scorer: Literal["judge", "checks", "classifier"]
    scope: Scope = "turn"
    """The score of a session is stored with its last turn."""
    conditional: bool = False
    """Whether it is a judge's, and does not apply everywhere."""

    @property
    def is_neutral(self) -> bool:
        """Whether more is only more: engagement, and how often a criterion applies."""
        return self.kind == "engagement" or (self.kind, self.scorer) == ("rate", "judge")

    @property
    def is_criterion(self) -> bool:
        """Whether it is on a rubric's scale, on which people can rate too."""
        return (self.kind, self.scorer) == ("graded", "judge") and self != CHECKLIST

    @property
    def may_be_unscored(self) -> bool:
        """Whether a turn that was played and read may have no score."""
        return self.conditional or self.scorer == "checks"

    def clipped(self, value: float) -> float:
        return min(max(value, self.low), self.high)


CHECKLIST = Metric(
    name="checklist",
    kind="graded",
    low=0,
    high=1,
    scorer="judge",
    scope="session",
    conditional=True,
)
"""Its scale is that of an arm's mean. Items with negative points can take one case below it."""


class Hashed(Frozen):
    """A part of an instrument, or an arm: a hash of its settings and code, and the files behind it.

    When a file changes, or a server's weights, the same settings make a new edition with a new
    hash. `runner/editions.py` settles which edition a run has.
    """

    hash: str
    edition_of: str | None = None
    """The hash of the settings alone, for any edition but the first."""
    files: dict[str, str | None] = {}
    """The hash of each file that it read, or None for one that was not there."""
    written: dict[str, str | None] = {}
    """Files that users' code also writes, as it left them."""
    found: dict[str, list[str]] = {}
    """Those of them that it also read, as each of its processes found them."""
    files_unknown: bool = False
    """True for the checks and tools of a run in format 1, which kept no record of files."""

    @property
    def settings_hash(self) -> str:
        return self.edition_of or self.hash

    def as_edition(self, edition: str) -> Self:
        of = None if edition == self.settings_hash else self.settings_hash
        return self.model_copy(update={"hash": edition, "edition_of": of})

    def as_new_edition(self, *evidence: Any) -> Self:
        return self.as_edition(content_hash([self.settings_hash, *evidence]))

    def changed_files(self, other: "Hashed") -> list[str]:
        """List the files that both read, and found different.

        A file that only one read cannot have moved the other's results.
        """
        return sorted(n for n, state in self.files.items() if other.files.get(n, state) != state)

    def edited_since(self, earlier: "Hashed") -> list[str]:
        """List the files that the code wrote then, and that are now otherwise than it left them."""
        files = self.files.items()
        return [
            name for name, state in files if state and earlier.written.get(name, state) != state
        ]

    def states_of(self, name: str) -> set[str | None]:
        """Give the states in which it found or left a file."""
        return {self.files.get(name), self.written.get(name), *self.found.get(name, ())} - {None}

    def found_otherwise(self, other: "Hashed") -> list[str]:
        """List the files that this read and wrote, and found as the other never had them."""
        known = {name: other.states_of(name) for name in self.found}
        return [n for n, states in known.items() if states and states.isdisjoint(self.found[n])]

    def files_that_differ(self, later: "Hashed") -> list[str]:
        return self.changed_files(later) or later.found_otherwise(self) or later.edited_since(self)

    def unrecorded_by(self, other: "Hashed") -> list[str]:
        """List the files that this read, if nobody knows how the other found them."""
        return sorted(name for name, state in self.files.items() if state and other.files_unknown)

    def is_same(self, other: "Hashed") -> bool:
        """Whether nothing behind the two differs, also where they come from different stores."""
        if self.settings_hash != other.settings_hash or self.changed_files(other):
            return False
        if self.unrecorded_by(other) or other.unrecorded_by(self):
            return False
        have_files = (self.files or self.written) and (other.files or other.written)
        orders = (self, other), (other, self)
        was_edited = any(a.edited_since(b) or a.found_otherwise(b) for a, b in orders)
        return self.hash == other.hash or bool(have_files and not was_edited)


HashedT = TypeVar("HashedT", bound=Hashed)


class Part(Hashed):
    """One part of an instrument."""

    name: str
    details: dict[str, JsonValue] = {}
    probe_scores: tuple[Share, ...] = ()
    """For a judge behind a server, its scores on the fixed turns of `scoring/probes.py`."""
    probe_texts: tuple[str | None, ...] = ()
    """For a judge or a simulator behind a server, how its answers there began, unless it declares a
    `revision`. A run that is checked against an earlier one takes over that one's."""
    is_too_noisy: bool = False
    """Whether it is a new edition only because its drift check had no power."""
    possible_shifts: dict[str, float] = {}
    """By metric, the largest shift of a judge's mean score that its check did not rule out."""

    @property
    def is_probed(self) -> bool:
        return bool(self.probe_scores or self.probe_texts)

    def is_same(self, other: Hashed) -> bool:
        return super().is_same(other) and (not isinstance(other, Part) or self._answers_as(other))

    def _answers_as(self, other: "Part") -> bool:
        """Whether the fixed requests show the same weights.

        Runs that were never checked against each other have nothing else to show it by. So it is
        not enough that no shift is seen: the answers must repeat, but for a busy server's slips.
        """
        if has_shifted(self.probe_scores, other.probe_scores):
            return False
        if not (self.probe_texts and other.probe_texts):
            return True
        moves = map(distance, self.probe_scores, other.probe_scores)
        reworded = sum(map(ne, self.probe_texts, other.probe_texts))
        return sum(move > ROUNDING for move in moves) <= 2 and reworded <= len(self.probe_texts) / 3

    def hidden_change(self, other: "Part") -> str | None:
        """Say what differs between two parts that have the same settings."""
        if self.settings_hash != other.settings_hash:
            return None
        if self.is_too_noisy or other.is_too_noisy:
            return f"{self.name} {TOO_NOISY}"
        if self.is_probed or other.is_probed:
            has = "may have" if self.hash == other.hash else "has"
            return f"{self.name} answers the same requests differently, so it {has} new weights"
        if unknown := self.unrecorded_by(other) or other.unrecorded_by(self):
            return f"an earlier release made one run, and kept no hash of {', '.join(unknown[:5])}"
        return f"{', '.join(self.files_that_differ(other)[:5]) or 'a file behind it'} changed"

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
    calibration: Annotated[Part | None, "scoring"] = None
    checks: Annotated[Part | None, "scoring"] = None
    classifier: Annotated[Part | None, "scoring"] = None
    tools: Annotated[Part | None, "playing"] = None
    tool_cassette: Annotated[Part | None, "playing"] = None
    rules: Annotated[Part | None, "playing"] = None
    """How the harness reads the suite's goals and its rules on tools and state."""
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

        def is_same(name: str) -> bool:
            if name in mine and name in theirs and name != "depth":
                return self.parts[name].is_same(other.parts[name])
            return mine.get(name) == theirs.get(name)

        return [
            name
            for name, field in Instrument.model_fields.items()
            if not is_same(name) and (not purposes or field.metadata[0] in purposes)
        ]

    def describe_change(self, other: "Instrument", name: str) -> str:
        mine, theirs = getattr(self, name), getattr(other, name)
        if isinstance(mine, Part) and theirs and (hidden := mine.hidden_change(theirs)):
            return hidden
        return " against ".join("none" if part is None else str(part) for part in (mine, theirs))
