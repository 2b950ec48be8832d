"""Seeded simulations of false verdicts and coverage.

`SUITES=4000 pytest -s tests/analysis/test_error_rates.py` prints the figures, from more suites.
"""

import os

import numpy as np
import pytest

from harness.analysis.scans import scan_turns
from tests.analysis.worlds import ended, leaving_after_bad_turns, leaving_at_random, suites, talk

SIZES = [15, 40, 300]
SPREADS = {"turns": [(0.1, 0.3), (0.1, 1.0)], "sessions": [(0.2, 0.3), (0.9, 0.3)]}


def cases_for(suites_by_default, cases):
    return int(os.environ.get("SUITES", suites_by_default)) * cases


def equal_arms(cases, suites_by_default, spread=None):
    rng = np.random.default_rng(0)
    difficulty = rng.normal(0, 0.3, cases_for(suites_by_default, cases))
    if spread:
        return [leaving_after_bad_turns(rng, talk(rng, difficulty, 9, *s)) for s in SPREADS[spread]]
    return [leaving_at_random(rng, talk(rng, difficulty) - 0.05 * np.arange(9)) for _ in "ab"]


def covers(paired, truth=0):
    low, high = paired.estimate.interval()
    return low <= truth <= high


def scan_alarm(paired):
    return min(scan_turns(paired.by_turn()).values()) < 0.05


def share(name, flags):
    flags = list(flags)
    print(f"\n{name}: {np.mean(flags):.1%} of {len(flags)}")
    return np.mean(flags)


@pytest.mark.parametrize("cases", SIZES)
def test_identical_arms_with_correlated_turns_and_early_ends(cases):
    runs = list(suites(*equal_arms(cases, 1000), cases))
    assert share(f"{cases}: false verdicts", (run.p_value() < 0.05 for run in runs)) <= 0.06
    assert share(f"{cases}: coverage", map(covers, runs)) >= 0.93


def test_the_scan_over_turns_on_six_cases():
    rng = np.random.default_rng(0)
    difficulty = rng.normal(0, 0.3, cases_for(500, 6))
    runs = suites(*(np.clip(np.rint(talk(rng, difficulty, 3)), 0, 4) for _ in "ab"), 6)
    assert share("6: false alarms of the scan", map(scan_alarm, runs)) <= 0.06


@pytest.mark.parametrize("cases", SIZES)
def test_the_scan_over_turns_with_whole_scores(cases):
    arms = np.clip(np.rint(equal_arms(cases, 200)), 0, 4)
    runs = list(suites(*arms, cases))
    assert share(f"{cases}: false alarms of the scan", map(scan_alarm, runs)) <= 0.06
    turns = (turn for run in runs for turn in run.by_turn().values() if turn.estimate.n >= 5)
    assert share(f"{cases}: coverage at a turn", map(covers, turns)) >= 0.93


@pytest.mark.parametrize("spread", SPREADS)
@pytest.mark.parametrize("cases", SIZES)
def test_users_leave_after_bad_turns_and_the_arms_differ_in_spread(cases, spread):
    runs = list(suites(*equal_arms(cases, 400, spread), cases))
    name = f"{cases}, spread in {spread}"
    assert share(f"{name}: false verdicts", (run.p_value() < 0.05 for run in runs)) <= 0.06
    assert share(f"{name}: false alarms of the scan", map(scan_alarm, runs[::2])) <= 0.06
    alone = (run.by_unit if spread == "turns" else run.pooled for run in runs)
    assert share(f"{name}: one estimate alone", (each.p_value() < 0.05 for each in alone)) > 0.06


@pytest.mark.parametrize("cases", SIZES)
def test_adherence(cases):
    rng = np.random.default_rng(0)
    difficulty = rng.normal(0, 0.3, cases_for(500, cases))
    arms = [leaving_at_random(rng, talk(rng, difficulty) > 1.6) for _ in "ab"]
    runs = list(suites(*arms, cases, "adherence"))
    assert share(f"{cases}, a rate: false verdicts", (run.p_value() < 0.05 for run in runs)) <= 0.06
    assert share(f"{cases}, a rate: coverage", map(covers, runs)) >= 0.93


@pytest.mark.parametrize(
    ("cases", "low", "high"), [(15, 0.3, 0.8), (40, 0.6, 0.9), (300, 0.88, 0.96)]
)
def test_rare_large_failures_lower_the_coverage(cases, low, high):
    """3% of the candidate's sessions lose 2.5 points, and the arms are otherwise much alike."""
    rng = np.random.default_rng(0)
    difficulty = np.zeros(cases_for(300, cases))
    baseline, candidate = (talk(rng, difficulty, 3, 0.05, 0.1) for _ in "ab")
    candidate -= 2.5 * (rng.random((len(difficulty), 1)) < 0.03)
    runs = suites(baseline, ended(candidate, rng.random(candidate.shape) < 0.12), cases)
    assert low < share(f"{cases}, rare failures", (covers(run, -0.075) for run in runs)) < high
