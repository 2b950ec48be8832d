"""What curation and the fidelity check report."""

from pathlib import Path

from harness.core.case import Brief
from harness.core.config.curate import CurateSpec
from harness.core.frozen import Frozen, Interval, Versioned


class TurnRating(Frozen):
    """From 1 to 5. Only a turn with a criticality of 3 or more has the others."""

    turn: int
    criticality: float
    discrimination: float | None = None
    context: float | None = None
    evidence: float | None = None
    information: float | None = None
    observability: float | None = None
    make_or_break: bool = False


class Choice(Frozen):
    """Why a case is in the suite."""

    case_id: str
    cutoff_turn: int
    turns: int
    """User turns in the whole logged conversation."""
    score: float | None
    ratings: list[TurnRating]
    densities: list[float]
    last_message: str
    """The start of the user message that the arms answer."""
    brief: Brief | None


class TraitShare(Frozen):
    value: str
    logged: int
    pool: int
    suite: int


class Curation(Versioned):
    suite: str
    report: str
    cases: int
    top_k: int
    suite_hash: str
    hashes: dict[int, str]
    """The hash of the top-K suite, for some K."""
    read: int
    removed: dict[str, int]
    """By step, in order. With `cases` they add up to `read`."""
    problems: list[str]
    """The records that could not be read or rated, each with its place or id and its cause."""
    spread: dict[str, list[TraitShare]]
    judge: str
    settings: CurateSpec
    seed: int
    contexts: dict[str, int]
    """The context that each role's prompts were fitted to."""
    notes: list[str]
    choices: list[Choice]

    def __fspath__(self) -> str:
        """Its suite, so that it can stand as the `suite` of a config."""
        return str(Path(self.suite).absolute())

    def __repr__(self) -> str:
        from harness.curate.rendering import render_curation
        from harness.report.terminal import as_text

        return as_text(render_curation(self))

    __str__ = __repr__


class Lengths(Frozen):
    """Of the next message in characters, where both the real and the simulated user wrote one."""

    n: int
    real_median: float
    simulated_median: float
    ratio: float
    """The geometric mean of simulated over real."""
    ratio_ci95: Interval | None


class StopRates(Frozen):
    n: int
    real: int
    simulated: int
    delta: float
    """The simulated rate less the real one."""
    delta_ci95: Interval | None


class Separability(Frozen):
    """How well a classifier tells the two apart on held-out conversations. 0.5 is not at all."""

    n: int
    auc: float
    auc_ci95: Interval
    real_words: list[str]
    simulated_words: list[str]


class NextTurns(Frozen):
    """What the two users said after one logged reply. None is a user who left."""

    conversation_id: str
    reply: str
    real: str | None
    simulated: str | None


class Fidelity(Frozen):
    simulator: str
    n: int
    failed: dict[str, int]
    """The sampled replies that the simulator gave no usable answer to, by cause."""
    length: Lengths | None
    stop_rate: StopRates
    separability: Separability | None
    examples: list[NextTurns]
    notes: list[str]
    problems: list[str]
