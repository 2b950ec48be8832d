"""The whole of `report.json`."""

from datetime import datetime
from pathlib import Path
from typing import Any, Literal

from harness.analysis.result.agreement import Calibration
from harness.analysis.result.arms import ArmReport, Tokens
from harness.analysis.result.contrasts import Contrast, Ranked, SessionContrast
from harness.analysis.result.stopping import EarlyStop
from harness.core.errors import ExitCode
from harness.core.forecast import Forecast
from harness.core.frozen import Frozen, Versioned
from harness.core.instrument import Metric, Part

Outcome = Literal["pass", "fail", "cannot_tell"]


class RunInfo(Frozen):
    id: str
    kind: str
    created_at: datetime
    commit: str | None
    seed: int
    repeats: int
    replayed: bool
    imported: bool = False
    """Whether its sessions were made elsewhere, so that no depth cut them short."""


class SuiteReport(Frozen):
    name: str
    scenario_set_hash: str
    cases: int
    units: int
    """Fewer than the cases where cases share a group."""


class InstrumentReport(Frozen):
    hash: str
    depth: int
    parts: dict[str, Part]
    """By their names in `Instrument`: `suite`, `user`, `judge`, `rubric` and so on."""
    human_calibration_kappa: float | None = None
    """Cohen's, unweighted. Of several criteria, that of the one which agrees least."""
    calibration_n: int | None = None
    agreement: dict[str, Calibration] = {}
    """By criterion."""

    @property
    def card(self) -> dict[str, Any] | None:
        """The summary of the classifier's card."""
        classifier = self.parts.get("classifier")
        card = classifier.details.get("card") if classifier else None
        return card if isinstance(card, dict) else None

    @property
    def is_uninformative(self) -> bool:
        """Whether the classifier's card shows it to be."""
        return self.card is not None and self.card.get("informative") is False


class NoiseFloor(Frozen):
    """Two identical runs of this size differ by less than the floor 95% of the time."""

    run_id: str
    created_at: datetime
    arm: str
    reruns: int
    repeats: int
    """The repeats of the comparison that these floors are for."""
    metrics: dict[str, float]
    per_turn: dict[str, dict[int, float]]


class GateCheck(Frozen):
    name: str
    """Such as `quality within 0.2 on language=de`. With the candidate, it is unique in its gate."""
    kind: Literal["primary", "guardrail", "slice", "own_failures"]
    baseline: str
    candidate: str
    metric: str | None = None
    outcome: Outcome
    reason: str


class Gate(Frozen):
    outcome: Outcome | Literal["invalid"]
    reasons: list[str]
    """Sentences: those that decided the outcome."""
    checks: list[GateCheck]
    """Empty when the gate is invalid."""
    policy_hash: str
    exit_code: ExitCode


class LeftOut(Frozen):
    """What a comparison on common ground did not use."""

    only_in_baseline: list[str]
    only_in_candidate: list[str]
    changed: list[str]
    """Cases with one id and different content."""
    turns_after: int | None
    """The smaller depth, where the depths differ."""


class Report(Versioned):
    headline: str
    """The verdict, in a sentence."""
    valid: bool
    invalid_reasons: list[str]
    exit_code: ExitCode
    """4 without a valid measurement, else the gate's, else 0."""
    gate: Gate | None
    notes: list[str]
    """Sentences that a reader needs in order not to be misled."""

    run: Path | None
    """The run's folder; in a comparison, the candidate's."""
    runs: list[RunInfo]
    """This run, after the baseline's where that is another."""
    suite: SuiteReport
    instrument: InstrumentReport
    metrics: list[Metric]
    """Led by `completion` where cases have goals. That one has no value for each turn."""
    noise_floor: NoiseFloor | None
    left_out: LeftOut | None = None
    early_stop: EarlyStop | None = None

    baseline: str
    arms: dict[str, ArmReport]
    contrasts: list[Contrast]
    """Pair by pair, those against the baseline first, each in the order of `metrics`."""
    session_contrasts: list[SessionContrast]
    ranking: dict[str, list[Ranked]]
    """By metric, from three arms up."""
    tokens: dict[str, Tokens]
    """By role, over this run's arms."""
    cost: float | None
    """Of the roles that have a price."""
    forecast: Forecast | None = None
    """Where the config names a map."""

    def against_baseline(self, metric: str | None = None) -> list[Contrast]:
        return [c for c in self.contrasts if c.against_baseline and metric in (None, c.metric)]

    def contrast(self, metric: str, candidate: str | None = None) -> Contrast:
        """A candidate against its baseline: the first candidate, unless one is named."""
        for each in self.contrasts:
            if each.metric == metric and candidate in (None, each.candidate):
                return each
        raise KeyError(f"no contrast on {metric}" + (f" for {candidate}" if candidate else ""))
