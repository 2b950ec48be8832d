"""Simulated scores, as arrays of (cases, turns) with NaN after a session's end."""

from dataclasses import dataclass
from functools import cache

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


@dataclass(frozen=True)
class World:
    """Two arms with equal means, and users who react to each turn. Any verdict in it is false."""

    spreads: tuple[tuple[float, float], tuple[float, float]]
    """For each arm, the standard deviations between sessions and between turns."""
    chance: float = 0.7
    """That the user leaves after a turn beyond the `threshold`: under it if that is under 2.5."""
    threshold: float = 2.2
    at_random: float = 0
    noise: float = 0
    """The judge's, which users do not see."""

    @classmethod
    def random(cls, rng):
        spreads = tuple((rng.uniform(0.1, 0.9), rng.uniform(0.3, 1)) for _ in "ab")
        threshold = rng.uniform(1.8, 2.4) if rng.random() < 0.75 else rng.uniform(2.6, 3.2)
        return cls(spreads, rng.uniform(0.1, 0.8), threshold, *rng.uniform(0, [0.15, 0.5]))

    def arms(self, rng, cases, repeats=1, group=1, effect=0, kind="graded"):
        """Each arm's scores. A case's repeats, and then a group's cases, are consecutive rows."""
        shared = repeats * group
        difficulty = np.repeat(rng.normal(0, 0.3, cases // group), shared)
        played = []
        for spread, gain in zip(self.spreads, (0, effect), strict=True):
            felt = talk(rng, difficulty + gain, 9, *spread)
            beyond = felt < self.threshold if self.threshold < 2.5 else felt > self.threshold
            leaves = rng.random(felt.shape) < self.at_random + self.chance * beyond
            scores = felt + rng.normal(0, self.noise, felt.shape)
            standard = (scores - 2.5) / np.linalg.norm([0.3, *spread, self.noise])
            if kind == "whole":  # centred on the scale, so that clipping keeps the means equal
                scores = np.clip(np.rint(scores - 0.5), 0, 4)
            elif kind == "generous":  # a judge that gives 69% of each arm's turns its top score
                scores = np.clip(np.rint(4 + standard), 0, 4)
            elif kind == "rate":  # 84% of each arm's turns
                scores = standard > -1
            played.append(ended(scores, leaves))
        return played

    def suites(self, rng, count, cases, repeats=1, group=1, effect=0, kind="graded"):
        metric = "adherence" if kind == "rate" else "quality"
        grid = full_grid(metric, cases, repeats, group)
        for _ in range(count):
            arms = self.arms(rng, cases, repeats, group, effect, kind)
            grid.values[metric] = np.array([arm.ravel() for arm in arms])
            grid.length = np.array([np.isfinite(arm).sum(axis=1) for arm in arms])
            yield pair(grid, "a", "b", metric)


@cache
def full_grid(metric, cases, repeats, group):
    full = {metric: np.zeros((cases, repeats, 9))}
    return Grid(make_results({"a": full, "b": full}, groups=np.arange(cases) // group))


def random_worlds(count):
    rng = np.random.default_rng(0)
    return [World.random(rng) for _ in range(count)]


UNEVEN = (0.1, 1.0), (0.9, 0.3)
HARD_WORLDS = [
    World(UNEVEN),
    World(UNEVEN, noise=0.4),
    World(UNEVEN, threshold=2.9, noise=0.4),
    World(((0.3, 0.7), (0.5, 0.4)), chance=0.5, at_random=0.05, noise=0.3),
    World(((0.2, 0.3), (0.9, 0.3)), noise=0.4),
]
