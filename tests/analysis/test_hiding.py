"""A candidate never gains by losing its bad turns, in any way that a run can record.

`TRIALS=3000 pytest -s tests/analysis/test_hiding.py` tries more, and prints the outcomes.
"""

import os
from collections import Counter

import numpy as np
import pytest

from harness.analysis.accounting import FINISHED
from harness.analysis.analyse import analyse
from harness.core.config.policy import AnalysisSpec, GateSpec
from harness.core.session import EndReason
from tests.analysis.worlds import leaving_at_random, talk
from tests.support.runs import make_results, with_score_errors

TRIALS = int(os.environ.get("TRIALS", 84))
TURNS = 5
# A user who leaves, content or not, ends a real conversation: there is no later turn to hide.
ENDS = sorted(set(EndReason) - FINISHED - {EndReason.USER_GAVE_UP, EndReason.SKIPPED})
ERRORS = [
    "context_overflow", "blocked", "invalid_verdict", "server_error", "cassette_miss", "check_error"
]  # fmt: skip
DAMAGES = [("end", each) for each in ENDS] + [("score", each) for each in ERRORS]


def arms_with_a_flaw(rng, hard):
    """The candidate is a little better than the baseline, but for some turns that are worse."""
    cases = len(hard)
    difficulty = rng.normal(0, 0.3, cases)
    baseline, candidate = (talk(rng, difficulty, TURNS, 0.15, 0.3) for _ in "ab")
    flaws = [
        rng.random((cases, 1)) < rng.uniform(0.02, 0.4),  # some sessions
        rng.random((cases, TURNS)) < rng.uniform(0.02, 0.4),  # some turns
        np.arange(TURNS) >= rng.integers(1, TURNS),  # the late turns
        hard[:, None] & (rng.random((cases, 1)) < rng.uniform(0.3, 1)),  # a slice
    ]
    candidate += rng.uniform(0, 0.3) - rng.uniform(0.3, 2.5) * flaws[rng.integers(len(flaws))]
    leaving = rng.choice([0, 0.15])
    return [leaving_at_random(rng, np.clip(each, 0, 4), leaving) for each in (baseline, candidate)]


def turns_to_hide(rng, candidate, hard):
    """Any share of the candidate's worst turns: anywhere, in the slice, or at one turn."""
    anywhere = np.ones_like(candidate, bool)
    places = [anywhere, anywhere & hard[:, None], anywhere & (np.arange(TURNS) == TURNS - 1)]
    scores = np.where(places[rng.integers(len(places))], candidate, np.nan)
    return scores <= np.nanquantile(scores, rng.choice([0.005, 0.02, 0.1, 0.3, 1]))


def before_and_after(rng, kind, cause):
    hard = np.arange(rng.choice([40, 150])) % 5 == 0
    baseline, candidate = arms_with_a_flaw(rng, hard)
    hidden = turns_to_hide(rng, candidate, hard)
    tags = [{"kind": "hard" if each else "easy"} for each in hard]
    completed = {"a": rng.random(len(hard)) < 0.8, "b": np.nanmin(candidate, axis=1) > 1.5}
    facts = {"tags": tags, "completed": completed}
    whole = make_results({"a": baseline, "b": candidate}, **facts)
    if kind == "score":
        return whole, with_score_errors(whole, "b", hidden, cause)
    cut = np.where(hidden.cumsum(axis=1) > 0, np.nan, candidate)
    reasons = {"b": np.where(hidden.any(axis=1), str(cause), "")}
    if cause != EndReason.STALL:  # the goal still held when the session was cut off
        facts["completed"] = completed | {"b": completed["b"] | hidden.any(axis=1)}
    return whole, make_results({"a": baseline, "b": cut}, end_reasons=reasons, **facts)


@pytest.mark.parametrize(("kind", "cause"), DAMAGES)
def test_hiding_bad_turns_never_makes_a_pass_or_a_win(kind, cause):
    seen = Counter()
    for trial in range(TRIALS // len(DAMAGES)):
        rng = np.random.default_rng([DAMAGES.index((kind, cause)), trial])
        runs = before_and_after(rng, kind, cause)
        # Any share may be excluded, so that no damage is caught by that limit alone.
        policy = AnalysisSpec(max_excluded=1, turns=str(rng.choice(["all", "all", "final"])))
        margin = {"metric": "quality", "margin": rng.choice([0.2, 0.5])}
        gate = GateSpec(guardrails=[margin], slices=["kind=hard"] * rng.integers(2))
        before, after = (analyse(each, policy, gate) for each in runs)

        seen[before.gate.outcome, after.gate.outcome] += 1
        assert (before.gate.outcome, after.gate.outcome) != ("fail", "pass"), trial
        for contrast in after.contrasts:
            if contrast.verdict == "better":
                assert before.contrast(contrast.metric).verdict == "better", trial
    print(f"\n{cause}: {dict(seen)}")


def test_equal_arms_pass_in_spite_of_random_server_errors():
    rng = np.random.default_rng(0)
    gate = GateSpec(guardrails=[{"metric": "quality", "margin": 0.2}])
    outcomes = Counter()
    for _ in range(max(TRIALS // 2, 100)):
        difficulty = rng.normal(0, 0.3, 300)
        scores = {arm: leaving_at_random(rng, talk(rng, difficulty, TURNS, 0.2)) for arm in "ab"}
        reasons = {arm: np.where(rng.random(300) < 0.01, "server_error", "") for arm in "ab"}
        outcomes[analyse(make_results(scores, end_reasons=reasons), gate=gate).gate.outcome] += 1
    print(f"\n{dict(outcomes)}")
    assert outcomes["pass"] >= 0.9 * outcomes.total()
