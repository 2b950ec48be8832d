"""A candidate's turns beside its baseline's on one metric, as the table that the search reads."""

from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, compress

import numpy as np
from scipy import sparse

from harness.analysis.pairs import Paired
from harness.core.hashing import derive_seed
from harness.core.session import SessionKey
from harness.explaining.features import Feature, Played, errors_of, features_of
from harness.explaining.search import Table
from harness.report.source import OpenedRun
from harness.stats.distributions import Flags, Floats, Ints
from harness.store.results import SESSION_KEY, Results

Pair = tuple[Played, Played]
"""The baseline's, and the candidate's."""

_WORST_ROWS, _LEAST_COUNT = 400, 3
"""Only features that so many of the worst searched rows have are looked for in the others."""


@dataclass(frozen=True)
class Contrasted:
    paired: Paired
    pairs: Sequence[Pair]
    searched: Flags
    whole: Paired
    """With the rows in which an arm failed, which have no reply to describe."""
    has_failures: bool = False
    """Whether those rows are among these, so that only errors can be looked for."""

    @property
    def loss(self) -> Floats:
        return -self.paired.deltas

    @property
    def worst(self) -> list[int]:
        """The searched rows on which the candidate loses, from the largest loss."""
        rows = np.flatnonzero(self.searched & (self.loss > 0))
        return list(rows[np.argsort(-self.loss[rows], kind="stable")])

    @property
    def can_be_tested(self) -> bool:
        """Whether the first half has a loss to search, and there is a second half."""
        return bool(self.worst) and not self.searched.all()

    def table_without_a_model(self) -> Table:
        worst = map(self._features, (self.pairs[row] for row in self.worst[:_WORST_ROWS]))
        counts = Counter(chain.from_iterable(old | new for old, new in worst))
        features = sorted(each for each, count in counts.items() if count >= _LEAST_COUNT)
        return self.table(features, map(self._features, self.pairs))

    def _features(self, pair: Pair) -> tuple[set[Feature], set[Feature]]:
        old, new = pair
        if self.has_failures:
            return errors_of(old), errors_of(new)
        return features_of(old, new), features_of(new, old)

    def table(
        self, features: Sequence[Feature], found: Iterable[Sequence[Collection[Feature]]]
    ) -> Table:
        """`found` has, for each pair, the baseline's features and the candidate's."""
        places = {feature: place for place, feature in enumerate(features)}
        rows = [np.array([places[f] for f in arm if f in places], int) for e in found for arm in e]
        ends = np.cumsum([0, *map(len, rows)])
        shape = len(rows), len(features)
        both = sparse.csr_array((np.ones(ends[-1]), np.concatenate(rows), ends), shape)
        old, new = both[::2].tocsc(), both[1::2].tocsc()
        return Table(features, old, new, self.loss, units_of(self.paired), self.searched)


def first_half(results: Results) -> Flags:
    """Flag half of the units, by a hash of their names, so that a group stays together."""
    groups = results.cases["group"].unique(maintain_order=True)
    ranks = np.argsort(np.argsort([derive_seed("explain", group) for group in groups]))
    return ranks < len(ranks) / 2


def units_of(paired: Paired) -> Ints:
    grid = paired.rows.grid
    units: Ints = grid.case_unit[grid.session_case[_sessions_of(paired)]]
    return units


def contrast(opened: OpenedRun, metrics: Sequence[Paired], searched: Flags) -> Iterator[Contrasted]:
    """Put the text beside the numbers of two arms, on each of these metrics."""
    results, arms, grid = opened.compared.results, metrics[0].arms, metrics[0].rows.grid
    sessions = {each.session.key: each.session for each in opened.sessions(arms, grid.case_ids)}
    tags = [{tag["key"]: tag["value"] for tag in each} for each in results.cases["tags"].to_list()]
    cut = results.usage.filter(role="arm", finish_reason="length").select(*SESSION_KEY, "turn")
    cut_off = {(row[:3], turn) for row in cut.rows() for turn in (row[3], None)}

    def played(arm: str, session: int, turn: int | None) -> Played:
        case = grid.session_case[session]
        key = SessionKey(arm, grid.case_ids[case], int(grid.session_repeat[session]))
        return Played(sessions[key], turn, tags[case], (key, turn) in cut_off)

    for paired in metrics:
        rows = paired.rows
        turns = [None] * len(rows) if rows.per_session else rows.turns.tolist()
        pairs = [
            (played(arms[0], session, turn), played(arms[1], session, turn))
            for session, turn in zip(_sessions_of(paired), turns, strict=True)
        ]
        half = searched[units_of(paired)]
        replied = np.array([not (old.failure or new.failure) for old, new in pairs])
        if not replied.all():
            yield Contrasted(paired, pairs, half, paired, has_failures=True)
        yield Contrasted(
            paired.take(replied), list(compress(pairs, replied)), half[replied], paired
        )


def _sessions_of(paired: Paired) -> Ints:
    return np.repeat(paired.rows.sessions.keys, paired.rows.sessions.sizes)
