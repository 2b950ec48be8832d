"""What `explain`, `show` and `export` return."""

from pathlib import Path
from typing import Any, Literal

from harness.analysis.result import Share
from harness.core.case import Case
from harness.core.frozen import Frozen
from harness.core.instrument import Metric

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


class Explanation(Frozen):
    run: Path
    baseline_run: Path | None
    baseline_arm: str | None
    """Both as they were given. A pinned run is found without them."""
    findings: list[Finding]
    notes: list[str]


class ShownCase(Frozen):
    case: Case
    metrics: list[Metric]
    sessions: list[dict[str, Any]]
    """Rows of the sessions table, each with its `turns` and `scores`."""
    notes: list[str]


class Exported(Frozen):
    out: Path
    rows: int
