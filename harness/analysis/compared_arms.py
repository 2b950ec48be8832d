"""Which arms are compared with which: those of one run, or of two runs under one instrument."""

from dataclasses import dataclass, replace
from functools import cached_property
from itertools import combinations
from pathlib import Path
from typing import Any, NamedTuple, Self

import polars as pl

from harness.analysis.pairs import ArmPair
from harness.analysis.result import LeftOut, PlayedAgain
from harness.core.errors import MeasurementError
from harness.core.instrument import Instrument
from harness.core.manifest import ArmInfo
from harness.store.results import Results, same_cases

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
    played_again: PlayedAgain | None = None
    with_left_out: Results | None = None
    """Like `results`, with all that the candidates played. None if nothing was left out."""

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
        """Join two runs into one, in which the candidate run's arms are compared with the other's.

        If the runs share several names of arms, arms of one name are paired. Otherwise the baseline
        run's first arm is paired with each candidate. If names clash, each gets its run's label.
        """
        refuse_mixed_depths(baseline)
        refuse_mixed_depths(candidate)
        if why := candidate.manifest.outdates.get(baseline.manifest.id):
            raise MeasurementError(why.removesuffix("."))
        instruments = baseline.manifest.instrument, candidate.manifest.instrument
        left_out, uncut = None, candidate
        if _are_ab_logs(baseline, candidate):
            cases = pl.concat([baseline.cases, candidate.cases])
            baseline, candidate = replace(baseline, cases=cases), replace(candidate, cases=cases)
        elif instruments[0].differences(instruments[1]):
            _refuse_other_instruments(*instruments, common)
            baseline, candidate, left_out = _cut_to_shared(baseline, candidate)
        pairs = [(arm, arm) for arm in baseline.manifest.arms if arm in candidate.manifest.arms]
        if len(pairs) < 2:
            first = next(iter(baseline.manifest.arms))
            pairs = [(first, arm) for arm in candidate.manifest.arms]
        sides = [list(dict.fromkeys(side)) for side in zip(*pairs, strict=True)]
        clash = not set(sides[0]).isdisjoint(sides[1])
        names = [
            {arm: f"{label}/{arm}" if clash and label else arm for arm in side}
            for side, label in zip(sides, labels, strict=True)
        ]
        runs = [baseline.only_arms(sides[0]), candidate.only_arms(sides[1])]
        origins = {name: ArmSource(run, arm) for run in (0, 1) for arm, name in names[run].items()}
        pairs = [(names[0][old], names[1][new]) for old, new in pairs]
        whole = _joined([runs[0], uncut.only_arms(sides[1])], names) if left_out else None
        return cls(_joined(runs, names), pairs, runs, origins, left_out, with_left_out=whole)

    def later_run(self, arm: str, case_id: str) -> Path | None:
        """The run that holds this session, if a pinned arm played it after it was pinned."""
        return self._later_runs.get(case_id) if self.origins[arm].run == 0 else None

    @cached_property
    def _later_runs(self) -> dict[str, Path]:
        again = self.played_again
        return dict.fromkeys([*again.added, *again.changed], again.run) if again else {}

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


def _are_ab_logs(baseline: Results, candidate: Results) -> bool:
    """Whether they are imports of different conversations, scored alike."""
    old, new = baseline.manifest, candidate.manifest
    return (
        old.origin.kind == new.origin.kind == "import"
        and not old.instrument.differences(new.instrument, "playing", "scoring")
        and set(baseline.cases["case_id"]).isdisjoint(candidate.cases["case_id"])
    )


def _refuse_other_instruments(baseline: Instrument, candidate: Instrument, common: bool) -> None:
    names = baseline.differences(candidate)
    if common and not baseline.differences(candidate, "playing", "scoring"):
        return
    parts = "; ".join(f"{name}: {baseline.describe_change(candidate, name)}" for name in names)
    fixes = []
    if baseline.differences(candidate, "playing"):
        fixes.append("run the baseline arm again under the candidate's config")
    else:
        if baseline.differences(candidate, "scoring"):
            fixes.append("score one run with the other's config (`harness rescore`)")
        if baseline.differences(candidate, "size") and not common:
            fixes.append("compare the cases and turns that both have (`harness compare --common`)")
    raise MeasurementError(
        f"the runs were measured with different instruments ({parts}): {', then '.join(fixes)}"
    )


def _cut_to_shared(baseline: Results, candidate: Results) -> tuple[Results, Results, LeftOut]:
    """Both runs, cut to their identical cases and the smaller depth, and what that left out."""
    old, new = baseline.case_hashes, candidate.case_hashes
    same = same_cases(old, new)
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


def _joined(runs: list[Results], names: list[dict[str, str]]) -> Results:
    """The runs as one, under the last one's manifest, with each run's arms given new `names`."""
    arms: dict[str, ArmInfo] = {}
    parts: dict[str, list[pl.DataFrame]] = {table: [] for table in _BY_ARM}
    for run, renamed in zip(runs, names, strict=True):
        arms |= {renamed[arm]: info for arm, info in run.manifest.arms.items()}
        for table in _BY_ARM:
            parts[table].append(getattr(run, table).with_columns(pl.col("arm").replace(renamed)))
    tables: dict[str, Any] = {name: pl.concat(each, how="diagonal") for name, each in parts.items()}
    last = runs[-1].manifest
    metrics = [each for each in last.metrics if each.name not in runs[0].lost_by_cutting]
    instrument = _with_shifts_of(runs[0].manifest.instrument, last.instrument)
    manifest = last.model_copy(update={"arms": arms, "metrics": metrics, "instrument": instrument})
    earlier = list(names[0].values())
    return replace(runs[-1], manifest=manifest, arms_of_earlier_run=earlier, **tables)


def _with_shifts_of(other: Instrument, own: Instrument) -> Instrument:
    """Each run's judge was checked against older answers, so the larger possible shift counts."""
    if not (own.judge and other.judge):
        return own
    both = [*own.judge.possible_shifts.items(), *other.judge.possible_shifts.items()]
    largest = {name: max(shift for each, shift in both if each == name) for name, _ in both}
    judge = own.judge.model_copy(update={"possible_shifts": largest})
    return own.model_copy(update={"judge": judge})
