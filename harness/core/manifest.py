"""What a run says about itself in `manifest.json`."""

from collections.abc import Mapping
from datetime import datetime
from pathlib import Path
from typing import Any, Literal

from pydantic import JsonValue

from harness.core.config.policy import AnalysisSpec
from harness.core.frozen import Frozen, Versioned
from harness.core.instrument import Hashed, Instrument, Metric, Part
from harness.core.rubric import Rubric

RUN_FORMAT = 2
RunKind = Literal["run", "noise", "sweep", "import", "rescore", "baseline", "partial"]
"""A `baseline` run holds a pinned arm's sessions on cases that the suite has gained since. A
`partial` one holds cases or arms that were picked by hand, and so decides nothing."""


class Stop(Frozen):
    """Where early stopping ended an arm's play."""

    metric: str
    look: int
    """From 1. At the last of the `looks`, the arm had played every case."""
    looks: int


class ArmInfo(Hashed):
    """Its hash is of all that decides the arm's replies, and not of its name or address."""

    model: str | None = None
    agent: str | None = None
    tier: int | None = None
    stop: Stop | None = None
    dropped: tuple[str, ...] = ()
    """The defaults that its server refuses, and that its requests went without."""


class Setup(Frozen):
    """What a run's start-up checks found."""

    parts: dict[str, Part] = {}
    metrics: list[Metric] = []
    arms: dict[str, ArmInfo] = {}
    rubric: Rubric | None = None

    def scoring_calls(self, turns: float) -> dict[str, float]:
        """Count, by role, the journalled calls that score a session of so many turns."""
        scorers = [metric.scorer for metric in self.metrics]
        return {role: turns * scorers.count(role) for role in ("judge", "classifier")}


class Origin(Frozen):
    """The run that played a set of sessions, however often they were scored since."""

    id: str
    kind: RunKind
    at: datetime


class Manifest(Versioned):
    format_version: int = RUN_FORMAT
    id: str
    kind: RunKind = "run"
    created_at: datetime
    config: dict[str, JsonValue] = {}
    """With its defaults filled in, and without secrets."""
    inputs: dict[str, JsonValue] = {}
    """All that a resume may not change."""
    instrument: Instrument
    arms: dict[str, ArmInfo]
    """The first is the baseline."""
    metrics: list[Metric]
    seed: int = 0
    judge_seed: int | None = None
    """What the judge's calls were seeded from, where a rescore made them."""
    repeats: int = 1
    replayed: bool = False
    """Whether model replies came from a cassette, and so are not fresh samples."""
    accepted_exclusions: bool = False
    outdates: dict[str, str] = {}
    """By a pinned run's id, why this run has shown that one's scores to be out of date."""
    parent: str | None = None
    """The id of the run whose sessions were scored again."""
    rescored_from: Origin | None = None
    sample: int | None = None
    """How many cases a rescore drew, if it did not take them all."""
    mixed_depths: bool = False
    """Whether cases were played to different depths, as in a sweep."""
    store: Path | None = None
    """The store that the run belongs to, relative to the run's folder, so that both can move."""
    rubric: Rubric | None = None
    """None without a judge, and in format 1."""
    commit: str | None = None
    versions: dict[str, str] = {}
    hardware: dict[str, JsonValue] = {}
    files: dict[str, str] = {}
    """SHA-256 of each file of the sealed run."""

    @property
    def origin(self) -> Origin:
        return self.rescored_from or Origin(id=self.id, kind=self.kind, at=self.created_at)

    @property
    def system_prompts(self) -> dict[str, str | None]:
        """By arm, the one that it was given in place of its cases' own."""
        arms: Any = self.config.get("arms", {})
        return {name: arm.get("system_prompt") for name, arm in arms.items()}

    @property
    def owners(self) -> dict[str, Hashed]:
        """The instrument's parts and the arms, each of which may have files behind it."""
        return {**self.instrument.parts, **{f"arms.{name}": a for name, a in self.arms.items()}}

    def with_owners(self, owners: Mapping[str, Hashed]) -> "Manifest":
        parts = {name: owners[name] for name in self.instrument.parts if name in owners}
        arms = {name: owners.get(f"arms.{name}", arm) for name, arm in self.arms.items()}
        instrument = self.instrument.model_copy(update=parts)
        return self.model_copy(update={"instrument": instrument, "arms": arms})

    @property
    def analysis(self) -> AnalysisSpec:
        """The policy that the run was analysed under."""
        return AnalysisSpec.model_validate(self.config.get("analysis") or {})
