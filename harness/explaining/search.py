"""Finds the features that go with a loss on one half of the cases, and tests them on the other.

A row is a pair of turns, one of each arm. A behaviour's column is 1 where only the candidate shows
it and -1 where only the baseline does, or the other way round if the candidate shows it less. A
situation's column is 1 where either arm is in it. A feature must pass three tests:

1. The arms differ in how often they show it. Otherwise any bad habit that they share would pass.
   The rows of behaviours that were picked before do not count. A situation is excused from this.
2. The candidate loses where the column is 1.
3. It loses more there than elsewhere. Otherwise any harmless new habit would pass. A behaviour in
   nearly every row has no elsewhere, and is given only the loss that no other feature explains.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import sparse

from harness.explaining.features import Feature
from harness.stats.distributions import Flags, Floats, Ints, normal_tails

_MOST_LEADS = 5
_LEAST_Z, _LEAST_FIT = 2, 3
"""What the search asks of the first two tests, and of the third, in standard errors."""
_NEARLY_ALL = 0.9
_SAME = 0.7
"""The cosine between two columns from which they say the same thing."""
_PREFERENCE = {"error": 1, "tool": 1.15, "form": 1.05, "judged": 1, "situation": 1}
"""Of features that fit about as well, the one that says most about the cause leads."""
_CHANCE_WORDING = 0.95
"""Users' phrases are so many that one of them may fit best by chance."""
_LACKING = 0.95
"""What the candidate does says more than what it does less often."""


@dataclass(frozen=True)
class Table:
    features: Sequence[Feature]
    baseline: sparse.csc_array
    candidate: sparse.csc_array
    """Both are (rows, features), with 1 where the arm has the feature."""
    loss: Floats
    units: Ints
    searched: Flags
    """The rows of the first half."""


class Lead(NamedTuple):
    feature: int
    """A position in the table's features."""
    is_less: bool
    column: Floats
    p: float
    """On the second half."""
    also: Sequence["Lead"] = ()

    @property
    def is_everywhere(self) -> bool:
        return bool(self.column.mean() > _NEARLY_ALL)


def find_leads(table: Table) -> list[Lead]:
    """Pick features one at a time, each the best fit to the loss that the earlier ones leave."""
    is_situation: Flags = np.array([each.kind == "situation" for each in table.features], bool)
    differences = table.candidate - table.baseline
    is_less = (differences[table.searched].sum(axis=0) < 0) & ~is_situation
    signs = np.where(is_less, -1, 1) * ~is_situation
    columns = (differences * signs + table.candidate.maximum(table.baseline) * is_situation).tocsc()
    x = columns[table.searched]
    loss, units = table.loss[table.searched], table.units[table.searched]
    is_open = _z(x.maximum(0) * loss[:, None], units) >= _LEAST_Z
    counts, sizes = x.sum(axis=0), np.sqrt(x.power(2).sum(axis=0)).clip(1)
    is_everywhere = counts > _NEARLY_ALL * len(loss)
    is_open &= ~(is_everywhere & is_situation)
    spreads = np.sqrt((sizes**2 - counts**2 / len(loss)).clip(1e-9))
    preference = np.array([_preference(each) for each in table.features], float)
    # Rows in which a feature goes the other way improve its fit, but cancel out of the loss.
    preference *= np.sqrt(counts.clip(0)) / sizes * np.where(is_less, _LACKING, 1)
    unexplained = np.ones(len(table.loss), bool)

    def differs() -> Flags:
        return is_situation | (_z(x * unexplained[table.searched, None], units) >= _LEAST_Z)

    def lead(index: int, also: Sequence[Lead] = ()) -> Lead:
        column = columns[:, [index]].toarray().ravel()
        tested = [column.clip(0) * table.loss]
        if not is_situation[index]:
            tested.append(column * unexplained)
        if not is_everywhere[index]:
            tested.append(_centred(column, table) * _centred(table.loss, table))
        z = _z(np.column_stack(tested)[~table.searched], table.units[~table.searched])
        p = normal_tails(max(z.min(), 0))
        return Lead(int(index), bool(is_less[index]), column, p, also)

    def with_its_like(index: int, fits: Floats) -> Lead:
        is_like = is_open & (x.T @ x[:, [index]].toarray().ravel() >= _SAME * sizes * sizes[index])
        is_open[is_like] = False
        best_first = [i for i in np.argsort(-fits, kind="stable") if is_like[i] and i != index]
        return lead(index, [lead(i) for i in _of_other_kinds(best_first, index, table.features)])

    leads: list[Lead] = []
    while len(leads) < _MOST_LEADS:
        _, left = _fit(leads, table.loss, table.searched)
        is_open &= differs()
        fits = (x.T @ left) / spreads / max(left.std(), 1e-9)
        fits = np.where(is_open & ~is_everywhere & (fits >= _LEAST_FIT), fits * preference, 0)
        if not fits.any():
            break
        leads.append(with_its_like(int(fits.argmax()), fits))
        unexplained &= is_situation[leads[-1].feature] | (leads[-1].column == 0)
    weights, left = _fit(leads, table.loss, table.searched)
    fits = np.where(is_open & is_everywhere, counts * preference, 0)
    if fits.any() and _z((left + weights[0])[:, None], units)[0] >= _LEAST_Z:
        leads.append(with_its_like(int(fits.argmax()), fits))
    return leads


def shares_of_loss(leads: Sequence[Lead], loss: Floats) -> list[float]:
    """Split the summed loss by a joint regression. What is left over belongs to no lead."""
    specific = [each for each in leads if not each.is_everywhere]
    weights, _ = _fit(specific, loss, np.ones(len(loss), bool))
    parts = {
        each.feature: w * each.column.sum() for each, w in zip(specific, weights[1:], strict=True)
    }
    return [float(parts.get(each.feature, weights[0] * len(loss))) for each in leads]


def are_alike(one: Floats, other: Floats) -> bool:
    return bool(one @ other >= _SAME * np.linalg.norm(one) * np.linalg.norm(other))


def _preference(feature: Feature) -> float:
    if feature.kind == "phrase":
        return 1 + len(feature.text) / 1e4  # of equals, the longest
    if feature.text.startswith("the user says"):
        return _CHANCE_WORDING
    return _PREFERENCE[feature.kind]


def _of_other_kinds(indices: list[int], first: int, features: Sequence[Feature]) -> Iterator[int]:
    seen = {features[first].kind}
    for index in indices:
        if features[index].kind not in seen and not features[index].text.startswith("an arm"):
            seen.add(features[index].kind)
            yield index


def _fit(leads: Sequence[Lead], loss: Floats, rows: Flags) -> tuple[Floats, Floats]:
    """Regress the loss on a constant and the leads, and give the weights and the residuals."""
    design = np.column_stack([np.ones(len(loss)), *(each.column for each in leads)])[rows]
    weights = np.linalg.lstsq(design, loss[rows])[0]
    return weights, loss[rows] - design @ weights


def _centred(values: Floats, table: Table) -> Floats:
    return values - float(values[~table.searched].mean())


def _z(values: Floats | sparse.sparray, units: Ints) -> Floats:
    """Each column's sum, in the standard errors that it has if any unit's sign could flip."""
    by_unit = sparse.csr_array((np.ones(len(units)), (units, np.arange(len(units))))) @ values
    z: Floats = by_unit.sum(axis=0) / np.sqrt((by_unit**2).sum(axis=0)).clip(1e-9)
    return z
