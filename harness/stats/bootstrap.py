"""The case bootstrap. One set of counts serves every contrast, as a matrix product."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from harness.stats.distributions import ALPHA, Floats

DRAWS = 10_000
_BLOCK, _IN_CACHE = 1 << 20, 1 << 14


def bootstrap_counts(
    units: int, draws: int = DRAWS, seed: int = 0
) -> Iterator[NDArray[np.float32]]:
    """How often each draw picks each unit, in blocks of (draws, units) that bound memory."""
    rng = np.random.default_rng(seed)
    rows = max(_BLOCK // units, 1)
    rows_in_cache = max(_IN_CACHE // units, 1)
    offsets = np.arange(rows_in_cache)[:, None] * units
    for start in range(0, draws, rows):
        block = np.empty((min(rows, draws - start), units), np.float32)
        for first in range(0, len(block), rows_in_cache):
            part = block[first : first + rows_in_cache]
            picks = rng.integers(units, size=part.shape)
            picks += offsets[: len(part)]
            part[:] = np.bincount(picks.ravel(), minlength=part.size).reshape(part.shape)
        yield block


def bootstrap_means(values: Floats, draws: int = DRAWS, seed: int = 0) -> Floats:
    """The (rows, draws) resampled means of (rows, units), in which NaN is a unit left out."""
    present = ~np.isnan(values)
    centres = np.nansum(values, axis=1) / np.maximum(present.sum(axis=1), 1)
    # Centred values lose nothing that matters in single precision, which is twice as fast.
    centred = np.where(present, values - centres[:, None], 0).astype(np.float32)
    masks = present[:1] if (present == present[0]).all() else present
    stacked = np.vstack([centred, masks], dtype=np.float32)
    blocks = bootstrap_counts(values.shape[1], draws, seed)
    sums, sizes = np.split(np.hstack([stacked @ counts.T for counts in blocks]), [len(values)])
    means: Floats = centres[:, None] + sums / np.where(sizes > 0, sizes, np.nan)
    return means


def bootstrap_intervals(values: Floats, draws: int = DRAWS, seed: int = 0) -> Floats:
    """The (rows, 2) percentile intervals of the rows' means. Every row needs a value."""
    means = np.sort(bootstrap_means(values, draws, seed))  # faster than selecting unsorted
    return np.nanquantile(means, [ALPHA / 2, 1 - ALPHA / 2], axis=1).T
