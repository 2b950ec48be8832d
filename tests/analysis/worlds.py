"""Simulated scores, as arrays of (cases, turns) with NaN after a session's end."""

import numpy as np

from harness.analysis.compared_arms import ComparedArms
from harness.analysis.context import AnalysisContext
from harness.analysis.grid import Grid
from harness.analysis.pairs import pair
from harness.core.config.policy import AnalysisSpec
from tests.support.runs import make_results


def talk(rng, difficulty, turns=9, session=0.4, turn=0.5):
    """Turns share their case's difficulty and their session's luck, so they are correlated."""
    cases = len(difficulty)
    luck = rng.normal(0, session, (cases, 1))
    return 2.5 + difficulty[:, None] + luck + rng.normal(0, turn, (cases, turns))


def ended(scores, leaves):
    """The turn after which the user first leaves is the last."""
    return np.where(np.cumsum(leaves, axis=1) - leaves > 0, np.nan, scores)


def leaving_at_random(rng, scores, chance=0.12):
    return ended(scores, rng.random(scores.shape) < chance)


def leaving_after_bad_turns(rng, scores):
    return ended(scores, (scores < 2.2) & (rng.random(scores.shape) < 0.7))


def suites(baseline, candidate, cases, metric="quality"):
    """Deals the scores into suites. They take turns on one grid, since tables are slow to build."""
    full = {metric: np.zeros((cases, baseline.shape[1]))}
    grid = Grid(make_results({"a": full, "b": full}))
    for start in range(0, len(baseline), cases):
        scores = [arm[start : start + cases].ravel() for arm in (baseline, candidate)]
        grid.values[metric] = np.array(scores)
        yield pair(grid, "a", "b", metric)


def context_of(results):
    return AnalysisContext(
        ComparedArms.of(results), Grid(results), AnalysisSpec(), None, None, valid=True
    )
