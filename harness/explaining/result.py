"""What `explain`, `show` and `export` return."""

from pathlib import Path
from typing import Any, Literal

from harness.analysis.result import Share
from harness.core.case import Case
from harness.core.frozen import Frozen
from harness.core.instrument import Metric
from harness.report.terminal import as_text

Kind = Literal["error", "tool", "form", "phrase", "judged", "situation"]


class Example(Frozen):
    case_id: str
    repeat: int
    turn: int | None
    """None where whole sessions are compared, as for completion."""
    baseline_score: float
    candidate_score: float
    baseline_reply: str
    candidate_reply: str
    """An excerpt, like the baseline's."""


class Finding(Frozen):
    description: str
    kind: Kind
    baseline: str
    candidate: str
    metric: str
    baseline_rate: Share
    candidate_rate: Share
    """Of the compared turns, or sessions for completion. Failed ones count only for an error."""
    share_of_loss: float | None
    """How much of the loss is bound up with it. None unless the candidate loses on the whole."""
    p_adjusted: float
    """On the half of the cases that the search did not see."""
    also: list[str]
    """Other descriptions of much the same turns."""
    examples: list[Example]


class Unexplained(Frozen):
    """A metric that kept the gate from passing, and that no finding is about."""

    candidate: str
    metric: str
    worst_cases: list[str]


class UnmetLimit(Frozen):
    """An `at_least` or `at_most` that kept the gate from passing."""

    candidate: str
    reason: str
    cases: list[str]
    """Those with a session beyond the limit, from the worst."""


class Explanation(Frozen):
    run: Path
    baseline_run: Path | None
    baseline_arm: str | None
    """Both as they were given. A pinned run is found without them."""
    findings: list[Finding]
    notes: list[str]
    unexplained: list[Unexplained] = []
    limits: list[UnmetLimit] = []

    def __repr__(self) -> str:
        from harness.explaining.rendering import render_explanation

        return as_text(render_explanation(self))

    __str__ = __repr__


class ShownCase(Frozen):
    case: Case
    metrics: list[Metric]
    sessions: list[dict[str, Any]]
    """Rows of the sessions table, each with its `turns` and `scores`."""
    notes: list[str]

    def __repr__(self) -> str:
        from harness.explaining.showing import render_case

        return as_text(render_case(self))

    __str__ = __repr__


class Exported(Frozen):
    out: Path
    rows: int
