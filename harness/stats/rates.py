"""Rates of success: intervals, the paired exact test, and pass^k."""

import math

import numpy as np

from harness.stats.distributions import Floats, Ints, normal_critical, t_critical
from harness.stats.estimates import mean_of

_LATTICE = 840  # holds every mean of up to eight repeats exactly
_MOST_POINTS = 1 << 17


def wilson(rate: float, n: float) -> tuple[float, float]:
    z = normal_critical()
    centre = (rate + z**2 / (2 * n)) / (1 + z**2 / n)
    half_width = z * math.sqrt(rate * (1 - rate) / n + z**2 / (4 * n**2)) / (1 + z**2 / n)
    return 0.0 if rate == 0 else centre - half_width, 1.0 if rate == 1 else centre + half_width


def estimated_wilson(rate: float, n: float, df: int) -> tuple[float, float]:
    """Wilson's interval, widened for an effective `n` that comes from an estimated variance."""
    return wilson(rate, n * (normal_critical() / t_critical(df)) ** 2)


def clustered_wilson(successes: Floats, trials: Ints) -> tuple[float, float]:
    """Wilson's interval on the effective sample size, given the counts of each unit."""
    total = int(trials.sum())
    rate = float(successes.sum()) / total
    fewest = total**2 / float(trials @ trials)  # if a unit's trials always agreed
    se = mean_of(successes / trials, trials).se
    if se is None or rate in (0, 1) or fewest == total:
        return wilson(rate, fewest)
    # Korn and Graubard's allowance for an error that is itself estimated.
    widened = se * t_critical(len(trials) - 1) / normal_critical()
    effective = rate * (1 - rate) / widened**2 if widened else total
    return wilson(rate, min(max(effective, fewest), total))


def excess_beyond_chance(count: int, n: int, usual: float) -> float:
    """By how much a count out of `n` lies above the 95% range that its `usual` rate gives."""
    return count - n * usual - normal_critical() * math.sqrt(n * usual * (1 - usual))


def sign_flip_p(deltas: Floats) -> float:
    """The exact two-sided p that each unit's delta was as likely to have the other sign.

    Where all deltas have one size, this is the binomial test on the discordant pairs.
    """
    steps = np.rint(deltas * _LATTICE).astype(np.int64)
    steps = steps[steps != 0]
    if not steps.size:
        return 1.0
    steps //= np.gcd.reduce(steps)
    # Coarser sizes cost a little power and no validity, since they ignore the signs.
    sizes = -(-np.abs(steps) // math.ceil(np.abs(steps).sum() / _MOST_POINTS))
    smaller_side = int(min(sizes[steps > 0].sum(), sizes[steps < 0].sum()))
    if sizes.max() == 1:
        from scipy.special import bdtr

        return min(2 * float(bdtr(smaller_side, len(sizes), 0.5)), 1.0)
    points = 1 << int(sizes.sum()).bit_length()
    angles = 2 * np.pi * np.fft.rfftfreq(points)
    spectrum = np.exp(-0.5j * angles * sizes.sum())
    for size, count in zip(*np.unique(sizes, return_counts=True), strict=True):
        spectrum *= np.cos(angles * size / 2) ** count
    tail = np.fft.irfft(spectrum, points)[: smaller_side + 1].sum()
    return float(np.clip(2 * tail, 1e-12, 1))


def pass_k(successes: Floats, trials: Ints) -> dict[int, float]:
    """For each k, the mean of C(successes, k) / C(trials, k) over the cases with k trials."""
    chances = np.ones(len(trials))
    by_k = {}
    for k in range(int(trials.max())):
        enough = trials > k
        chances[enough] *= np.maximum(successes[enough] - k, 0) / (trials[enough] - k)
        by_k[k + 1] = float(chances[enough].mean())
    return by_k
