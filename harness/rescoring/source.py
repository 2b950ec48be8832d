"""The sealed run that a rescore reads, a batch at a time."""

from collections.abc import Iterator
from itertools import groupby
from pathlib import Path

import polars as pl

from harness.core.case import Case
from harness.core.hashing import derive_seed
from harness.core.instrument import Part
from harness.core.manifest import Manifest
from harness.core.rules import Constraint
from harness.core.session import ScoredSession, Session
from harness.rescoring.worker import RescoreItem
from harness.runner.requirements import SuiteRequirements
from harness.store.columns import SESSION_KEY
from harness.store.journal import Journal
from harness.store.suite import Suite
from harness.store.tables import read_cases, read_sessions, table_path


class Source:
    """The cases and sessions to score: all of a run's, or those of a sample."""

    def __init__(self, folder: Path, manifest: Manifest, sample: int | None, seed: int) -> None:
        case_ids = _sampled(folder, sample, seed)
        self.folder, self.manifest, self._case_ids = folder, manifest, case_ids
        self.requirements, self.asks = SuiteRequirements(), False
        self.goals_use: set[str] = set()
        """The parts of the instrument that have a say in completion."""
        cases = self.requirements.noting(map(self._note, read_cases(folder, case_ids)))
        self.suite = Suite(manifest.instrument.suite.name, cases)
        is_chosen = pl.col("case_id").is_in([entry.case_id for entry in self.suite.entries])
        sessions, turns = (
            pl.scan_parquet(table_path(folder, name), glob=False)
            .select(SESSION_KEY)
            .filter(is_chosen)
            .collect()
            for name in ("sessions", "turns")
        )
        self.sessions_per_arm = sessions.height / len(manifest.arms)
        self.sessions_with_turns = turns.n_unique()
        self.turns_per_session = turns.height / max(self.sessions_with_turns, 1)

    def _note(self, case: Case) -> Case:
        self.asks |= any(rule.ask for rule in case.constraints)
        steering = [rule for rule in case.rules if not isinstance(rule, Constraint)]
        self.goals_use.update("judge" for rule in steering if rule.ask)
        self.goals_use.update("checks" for rule in steering if rule.python)
        return case

    @property
    def part(self) -> Part:
        return self.manifest.instrument.suite if self._case_ids is None else self.suite.part

    def sessions(self) -> Iterator[ScoredSession]:
        return read_sessions(self.folder, self._case_ids)

    def scorable(self) -> Iterator[Session]:
        stored = read_sessions(self.folder, self._case_ids, exact=True)
        return (each.session for each in stored if each.session.is_scorable)

    def unfinished(self, journal: Journal) -> Iterator[RescoreItem]:
        """Give what is left to score, the arms of a case together."""
        positions = {entry.case_id: index for index, entry in enumerate(self.suite.entries)}
        left = (session for session in self.scorable() if not journal.is_finished(session.key))
        for case_id, group in groupby(left, lambda session: session.case_id):
            by_repeat: dict[int, list[Session]] = {}
            for session in group:
                by_repeat.setdefault(session.repeat, []).append(session)
            for sessions in by_repeat.values():
                yield RescoreItem(self.suite[positions[case_id]], sessions)


def _sampled(folder: Path, size: int | None, seed: int) -> set[str] | None:
    """Draw cases by a hash of the id, so that a larger sample holds a smaller, in any run."""
    if size is None:
        return None
    ids = pl.read_parquet(table_path(folder, "cases"), columns=["case_id"], glob=False)["case_id"]
    return set(sorted(ids, key=lambda case_id: derive_seed(seed, "sample", case_id))[:size])
