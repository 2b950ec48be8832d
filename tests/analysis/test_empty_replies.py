"""An arm cannot pass, or win, by saying nothing."""

import numpy as np
import pytest

from harness.analysis.analyse import analyse
from harness.core.config.policy import GateSpec
from tests.support.runs import make_results

GATE = GateSpec(guardrails={"metric": "quality", "margin": 0.5})


def report_with(**empty_sessions):
    """The candidate scores higher, and each arm's first sessions end on an empty reply."""
    chars = {arm: np.full((60, 2), 40) for arm in empty_sessions}
    for arm, count in empty_sessions.items():
        chars[arm][:count, 1] = 0
    scores = {"old": np.full((60, 2), 3.0), "new": np.full((60, 2), 3.5)}
    return analyse(make_results(scores, reply_chars=chars), gate=GATE)


@pytest.mark.parametrize(
    ("old", "new", "outcome", "verdict"),
    [
        (0, 60, "fail", "cannot_tell"),
        (0, 8, "fail", "cannot_tell"),
        (0, 2, "pass", "better"),
        (10, 10, "pass", "better"),
        (10, 0, "pass", "better"),
    ],
)
def test_more_empty_replies_fail_the_gate(old, new, outcome, verdict):
    report = report_with(old=old, new=new)

    assert (report.gate.outcome, report.contrast("quality").verdict) == (outcome, verdict)


def test_the_reason_gives_the_counts():
    assert "an empty reply in 8 of 60 sessions of new" in report_with(old=0, new=8).headline
