"""What a gate makes of the cases that only the candidate has."""

import numpy as np
import pytest

from harness.analysis.analyse import analyse
from harness.analysis.compared_arms import ComparedArms
from harness.core.config.policy import GateSpec
from tests.analysis.edges import level, within
from tests.support.runs import make_results

OPEN = "cannot_tell"


def gate_after_adding(new, gate, old=3.0, policy=None, **more):
    """The baseline has the first 60 cases, on which the arms are equal."""
    scores = np.vstack([np.broadcast_to(old, (60, new.shape[1])), new])
    both = make_results({"a": scores, "b": scores}, **more)
    baseline = both.only_arms(["a"]).only_cases([f"c{n}" for n in range(60)])
    compared = ComparedArms.across(baseline, both.only_arms(["b"]), common=True)
    return analyse(compared, policy, gate).gate


@pytest.mark.parametrize(("score", "outcome"), [(3, "pass"), (0, "fail")])
def test_a_limit_counts_the_cases_that_the_baseline_lacks(score, outcome):
    gate = GateSpec(guardrails=[{"metric": "quality", "at_least": 2.5}])

    assert gate_after_adding(level(score, 30), gate).outcome == outcome


@pytest.mark.parametrize(("score", "outcome"), [(4, "pass"), (1, "pass"), (0.9, OPEN)])
def test_new_cases_are_set_against_the_baselines_mean(score, outcome):
    gate = gate_after_adding(level(score, 20), within(0.5))

    assert gate.outcome == outcome
    assert outcome == "pass" or "20 new or changed cases, and there quality of b is 0.90" in str(
        gate.reasons
    )


@pytest.mark.parametrize(("chars", "outcome"), [(400, "pass"), (480, OPEN)])
def test_so_is_what_they_cost(chars, outcome):
    lengths = {"b": np.vstack([level(40, 60), level(chars, 20)])}

    gate = gate_after_adding(level(3, 20), within(100, ["reply_chars"]), reply_chars=lengths)

    assert gate.outcome == outcome


@pytest.mark.parametrize(
    ("tag", "score", "outcome"),
    [("en", 0, "pass"), ("de", 0, OPEN), ("de", 3, "pass"), ("fr", 3, OPEN)],
)
def test_a_declared_slice_answers_for_its_new_cases(tag, score, outcome):
    tags = [{"language": each} for each in ["de"] * 10 + ["en"] * 50 + [tag] * 6]

    gate = gate_after_adding(level(score, 6), within(1, slices=["language"]), tags=tags)

    assert gate.outcome == outcome


@pytest.mark.parametrize("reason", ["arm_error", "user_gave_up", "empty"])
@pytest.mark.parametrize(
    ("before", "now", "outcome"), [(0, 1, "pass"), (0, 2, OPEN), (30, 15, "pass"), (30, 16, OPEN)]
)
def test_new_cases_may_not_end_badly_more_often(reason, before, now, outcome):
    badly = np.concatenate([np.arange(60) < before, np.arange(20) < now])
    scores = np.where(badly[:, None], [3, np.nan], 3)
    more = {"end_reasons": dict.fromkeys("ab", np.where(badly, reason, ""))}
    if reason == "empty":
        more = {"reply_chars": dict.fromkeys("ab", np.where(badly, 0, 40)[:, None])}

    gate = gate_after_adding(scores[60:], within(3), scores[:60], **more)

    assert gate.outcome == outcome, gate.reasons
