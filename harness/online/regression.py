"""Weighted least squares for forecast = d_h * sum(beta_k * z_k).

Each experiment is reduced to its sums of products once. A fit on any set of experiments and
features is then a small solve, and all the folds of a cross-validation are solved together: they
are the rows of its coefficients and factors. Only the products of those two mean anything.
"""

from collections.abc import Sequence

import numpy as np

from harness.online.history import History
from harness.stats.distributions import Floats, Ints

_RIDGE = 1e-10  # enough to solve for a feature that is all zero, or a copy of another
_TOLERANCE = 1e-6
_MOST_ROUNDS = 200


class Regression:
    def __init__(self, history: History, features: Sequence[str]) -> None:
        self.experiment = history.experiment
        self.count = len(history.experiments)
        self.horizons, self.horizon = np.unique(
            history.numbers("horizon_days"), return_inverse=True
        )
        self._features = list(features)
        values = np.stack([history.numbers(name) for name in features], axis=1)
        sizes = np.abs(values).max(axis=0)
        self._scale = np.where(sizes > 0, sizes, 1)
        self._values = values

        scaled = values / self._scale
        weights = 1 / history.online.width
        weighted = scaled * (weights / weights.mean())[:, None]
        shape = (self.count, len(self.horizons))
        cell = (self.experiment, self.horizon)
        self._gram = np.zeros((*shape, len(features), len(features)))
        self._cross = np.zeros((*shape, len(features)))
        self._rows = np.zeros(shape)
        np.add.at(self._gram, cell, weighted[:, :, None] * scaled[:, None, :])
        np.add.at(self._cross, cell, weighted * history.online.delta[:, None])
        np.add.at(self._rows, cell, 1)

    def fit(self, features: Sequence[str]) -> tuple[Floats, Floats]:
        """The coefficients, and a factor for each of `horizons`, from all experiments."""
        coefficients, factors = self._solve(features, np.arange(self.count), leave_out=0)
        return coefficients[0], factors[0]

    def held_out(self, features: Sequence[str], training: Ints) -> Floats:
        """A forecast for every row, from the `training` experiments other than its own."""
        return self.held_out_with_slopes(features, training)[0]

    def held_out_with_slopes(
        self, features: Sequence[str], training: Ints
    ) -> tuple[Floats, Floats]:
        """Forecast as `held_out` does, and give the slope of each row in each feature."""
        coefficients, factors = self._solve(features, training, leave_out=len(training))
        folds = np.full(self.count, len(training))
        folds[training] = np.arange(len(training))
        fold = folds[self.experiment]
        slopes = coefficients[fold] * factors[fold, self.horizon][:, None]
        return (slopes * self._values[:, self._columns(features)]).sum(axis=1), slopes

    def _columns(self, features: Sequence[str]) -> list[int]:
        return [self._features.index(name) for name in features]

    def _solve(
        self, features: Sequence[str], training: Ints, leave_out: int
    ) -> tuple[Floats, Floats]:
        """Fit without each of the first `leave_out` training experiments, and last with all."""

        def by_fold(sums: Floats) -> Floats:
            whole = sums[training].sum(axis=0, keepdims=True)
            return np.concatenate([whole - sums[training[:leave_out]], whole])

        columns = self._columns(features)
        gram = by_fold(self._gram[..., columns, :][..., columns])
        coefficients, factors = _alternate(gram, by_fold(self._cross[..., columns]))
        # A horizon that a fold lacks takes the factor of the nearest one that it has.
        distances = np.abs(self.horizons[:, None] - self.horizons)
        nearest = np.where(by_fold(self._rows)[:, None, :] > 0, distances, np.inf).argmin(axis=2)
        return coefficients / self._scale[columns], np.take_along_axis(factors, nearest, 1)


def _alternate(gram: Floats, cross: Floats) -> tuple[Floats, Floats]:
    """Fit the coefficients and the factors in turn, since the model is linear in each."""
    ridge = _RIDGE * np.eye(cross.shape[-1])
    factors = np.ones(cross.shape[:2])
    for _ in range(_MOST_ROUNDS):
        left = np.einsum("fh,fhjk->fjk", factors**2, gram) + ridge
        right = np.einsum("fh,fhk->fk", factors, cross)
        coefficients = np.linalg.solve(left, right[..., None])[..., 0]
        explained = np.einsum("fhk,fk->fh", cross, coefficients).clip(min=0)
        spread = np.einsum("fhjk,fj,fk->fh", gram, coefficients, coefficients)
        previous = factors
        factors = np.divide(explained, spread, out=factors.copy(), where=spread > 0)
        if np.abs(factors - previous).max() < _TOLERANCE:
            break
    return coefficients, factors
