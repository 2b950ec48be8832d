"""A baseline's crashes score the minimum, and must not be what a candidate passes on."""

import numpy as np
import pytest

import harness
from harness.analysis.analyse import analyse
from harness.core.config.policy import AnalysisSpec, GateSpec
from harness.report.layouts import render_markdown
from tests.support.runs import make_results

CASES = 200
GUARDRAIL = GateSpec(guardrails=[{"metric": "quality", "margin": 0.2}])


def crashing(crashes, loss, arms=("old",), at=0):
    """The candidate is `loss` worse, and `arms` crash in the first sessions, at the turn `at`."""
    rng = np.random.default_rng(0)
    scores = {"old": rng.normal(3, 0.1, (CASES, 2)), "new": rng.normal(3 - loss, 0.1, (CASES, 2))}
    crashed = np.arange(CASES) < crashes
    for arm in arms:
        scores[arm][crashed, at:] = np.nan
    return make_results(scores, end_reasons=dict.fromkeys(arms, np.where(crashed, "arm_error", "")))


@pytest.mark.parametrize("gate", [GUARDRAIL, GateSpec(primary="quality")])
def test_a_baseline_that_never_replied_decides_no_gate(gate):
    report = analyse(crashing(CASES, loss=2.5), gate=gate)
    assert report.exit_code == 4
    assert "old failed before its first reply in every session" in report.headline


@pytest.mark.parametrize("turns", ["all", "final"])
@pytest.mark.parametrize(
    ("crashes", "arms", "at"), [(100, ["old"], 0), (199, ["old"], 0), (200, ["old"], 1),
                                (190, ["old", "new"], 0)],
)  # fmt: skip
def test_the_baselines_crashes_hide_no_loss(crashes, arms, at, turns):
    report = analyse(crashing(crashes, 0.6, arms, at), AnalysisSpec(turns=turns), GUARDRAIL)
    assert report.exit_code in (1, 3), report.headline


def test_a_candidate_that_only_mends_the_crashes_passes():
    assert analyse(crashing(100, loss=0), gate=GUARDRAIL).exit_code == 0


def test_the_baselines_crashes_hide_no_loss_of_completion():
    number = np.arange(CASES)
    results = make_results(
        dict.fromkeys(["old", "new"], np.full((CASES, 1), 3.0)),
        completed={"old": number >= 120, "new": number % 2},
        end_reasons={"old": np.where(number < 120, "arm_error", "")},
    )
    report = analyse(results, gate=GateSpec(guardrails=[{"metric": "completion", "margin": 0.1}]))
    assert (report.exit_code, "old itself failed" in report.headline) == (3, True)


def test_a_run_without_a_gate_says_that_its_arm_crashed_and_why(tmp_path):
    suite = [{"id": f"c{number}", "opening": "Hello"} for number in range(3)]
    arms = {"mine": lambda messages: messages[-1]["text"]}
    report = harness.run({"suite": suite, "arms": arms, "depth": 0, "store": tmp_path})
    assert "failed in 3" in report.headline
    assert "KeyError" in render_markdown(report)
