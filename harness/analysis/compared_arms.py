"""Which arms meet which: those of one run, or those of two runs under one instrument."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from itertools import combinations
from typing import NamedTuple, Self

import polars as pl

from harness.analysis.pairs import ArmPair
from harness.analysis.result import LeftOut
from harness.core.errors import MeasurementError
from harness.core.instrument import Instrument
from harness.store.results import Results

_BY_ARM = ("sessions", "turns", "scores", "usage")


class ArmSource(NamedTuple):
    run: int
    """A position in `ComparedArms.runs`."""
    arm: str


@dataclass(frozen=True)
class ComparedArms:
    results: Results
    """All the arms as if of one run, the baseline first."""
    pairs: list[ArmPair]
    """Each candidate with its baseline."""
    runs: list[Results]
    origins: dict[str, ArmSource]
    left_out: LeftOut | None = None

    @classmethod
    def of(cls, results: Results) -> Self:
        baseline, *candidates = arms = results.manifest.arms
        pairs = [(baseline, candidate) for candidate in candidates]
        return cls(results, pairs, [results], {arm: ArmSource(0, arm) for arm in arms})

    @classmethod
    def across(
        cls,
        baseline: Results,
        candidate: Results,
        labels: tuple[str, str] = ("baseline", "candidate"),
        *,
        common: bool = False,
    ) -> Self:
        """Where both runs have several arms, those of one name meet. Otherwise the baseline run's
        first arm meets each of the candidate run's. If names clash, each run's label goes in front.
        """
        refuse_mixed_depths(baseline)
        refuse_mixed_depths(candidate)
        refuse_other_instruments(
            baseline.manifest.instrument, candidate.manifest.instrument, common
        )
        left_out = None
        if baseline.manifest.instrument.differences(candidate.manifest.instrument):
            baseline, candidate, left_out = _cut_to_shared(baseline, candidate)
        ours, theirs = list(baseline.manifest.arms), list(candidate.manifest.arms)
        pairs = [(arm, arm) for arm in ours if arm in theirs]
        if len(pairs) < 2:
            pairs = [(ours[0], arm) for arm in theirs]
        sides = [list(dict.fromkeys(side)) for side in zip(*pairs, strict=True)]
        clash = not set(sides[0]).isdisjoint(sides[1])
        names = [
            {arm: f"{label}/{arm}" if clash and label else arm for arm in side}
            for side, label in zip(sides, labels, strict=True)
        ]
        runs = [baseline.only_arms(sides[0]), candidate.only_arms(sides[1])]
        return cls(
            _joined(_renamed(runs[0], names[0]), _renamed(runs[1], names[1])),
            [(names[0][old], names[1][new]) for old, new in pairs],
            runs,
            {name: ArmSource(run, arm) for run in (0, 1) for arm, name in names[run].items()},
            left_out,
        )

    @property
    def other_pairs(self) -> list[ArmPair]:
        """The candidates among themselves, where they share one baseline.

        Early stopping spends the whole error rate on the pairs with the baseline.
        """
        stopped = any(a.stop and a.stop.looks > 1 for a in self.results.manifest.arms.values())
        if stopped or len({baseline for baseline, _ in self.pairs}) != 1:
            return []
        return list(combinations((candidate for _, candidate in self.pairs), 2))


def refuse_mixed_depths(results: Results) -> None:
    if results.manifest.mixed_depths:
        raise MeasurementError(
            f"run {results.manifest.id} is a sweep's, whose cases differ in depth: "
            "use a run of one depth (`harness run --depth D --limit K`)"
        )


def refuse_other_instruments(baseline: Instrument, candidate: Instrument, common: bool) -> None:
    names = baseline.differences(candidate)
    if not names or (common and not baseline.differences(candidate, "playing", "scoring")):
        return
    parts = "; ".join(
        f"{name}: {_part(baseline, name)} against {_part(candidate, name)}" for name in names
    )
    mends = []
    if baseline.differences(candidate, "playing"):
        mends.append("run the baseline arm again under the candidate's config")
    else:
        if baseline.differences(candidate, "scoring"):
            mends.append("score one run with the other's config (`harness rescore`)")
        if baseline.differences(candidate, "size") and not common:
            mends.append("compare the cases and turns that both have (`harness compare --common`)")
    raise MeasurementError(
        f"the runs were measured with different instruments ({parts}): {', then '.join(mends)}"
    )


def _part(instrument: Instrument, name: str) -> str:
    part = getattr(instrument, name)
    return "none" if part is None else str(part)


def _cut_to_shared(baseline: Results, candidate: Results) -> tuple[Results, Results, LeftOut]:
    old, new = (
        dict(run.cases.select("case_id", "hash").iter_rows()) for run in (baseline, candidate)
    )
    same = [case for case in new if old.get(case) == new[case]]
    if not same:
        raise MeasurementError("the runs have no identical case: run both arms on one suite")
    depths = {run.manifest.instrument.depth for run in (baseline, candidate)}
    left_out = LeftOut(
        only_in_baseline=[case for case in old if case not in new],
        only_in_candidate=[case for case in new if case not in old],
        changed=[case for case in new if case in old and old[case] != new[case]],
        turns_after=min(depths) if len(depths) > 1 else None,
    )
    baseline, candidate = (run.only_cases(same).cut(min(depths)) for run in (baseline, candidate))
    return baseline, candidate, left_out


def _renamed(results: Results, names: Mapping[str, str]) -> Results:
    arms = {names[arm]: info for arm, info in results.manifest.arms.items()}
    renamed = pl.col("arm").replace(dict(names))
    tables = {table: getattr(results, table).with_columns(renamed) for table in _BY_ARM}
    return replace(results, manifest=results.manifest.model_copy(update={"arms": arms}), **tables)


def _joined(baseline: Results, candidate: Results) -> Results:
    arms = baseline.manifest.arms | candidate.manifest.arms
    manifest = candidate.manifest.model_copy(update={"arms": arms})
    tables = {
        table: pl.concat([getattr(baseline, table), getattr(candidate, table)], how="diagonal")
        for table in _BY_ARM
    }
    return replace(candidate, manifest=manifest, **tables)
