"""Noise floors, derived from reruns for each comparison's metric, turn, cases and repeats."""

from dataclasses import replace

import numpy as np

from harness.analysis.grid import Grid, Rows
from harness.analysis.pairs import Paired, pair
from harness.analysis.result import NoiseFloor
from harness.core.manifest import Manifest
from harness.stats.distributions import Floats
from harness.stats.noise import noise_floor
from harness.store.results import Results


def may_give_floors(noise: Manifest, run: Manifest, arm: str) -> bool:
    """Whether these are fresh reruns of the arm, under an instrument that holds the run's."""
    return (
        noise.kind == "noise"
        and not (noise.replayed or noise.accepted_exclusions)
        and next(iter(noise.arms.values())).is_same(run.arms[arm])
        and not noise.instrument.differences(run.instrument, "playing", "scoring")
        and noise.instrument.depth >= run.instrument.depth
    )


def reruns_of(noise: Manifest) -> int:
    """The number of reruns in a noise run, which holds them as consecutive blocks of repeats."""
    policy = noise.config.get("analysis")
    reruns = policy.get("reruns") if isinstance(policy, dict) else None
    return reruns if isinstance(reruns, int) and noise.repeats % reruns == 0 else noise.repeats


class Reruns:
    """A noise run, cut to the cases and depth of the run that it serves."""

    def __init__(self, noise: Results, run: Results, *, final: bool = False) -> None:
        self.manifest = noise.manifest
        self._final = final
        noise = noise.only_cases(run.cases["case_id"].to_list()).cut(run.manifest.instrument.depth)
        self._grid = Grid(replace(noise, cases=run.cases))
        self._arm = self._grid.arms[0]
        self.arm_hash = next(iter(run.manifest.arms.values())).hash
        self._samples: dict[str, dict[int | None, Floats]] = {}

    def floor(self, metric: str, rows: Rows, turn: int | None = None) -> float | None:
        """The floor for a delta taken over these rows of the run."""
        repeats = len(rows.sessions.keys) / len(rows.cases.keys)
        samples = self._samples_of(metric).get(turn)
        if samples is None:
            return None
        weights = np.repeat(1 / rows.units.sizes, rows.units.sizes)
        return noise_floor(samples[rows.cases.keys], weights, repeats)

    def summary(self, arm: str, repeats: int) -> NoiseFloor:
        """The floors over all cases."""
        overall: dict[str, float] = {}
        per_turn: dict[str, dict[int, float]] = {}
        for metric in self._grid.metrics:
            for turn, samples in self._samples_of(metric.name).items():
                seen = ~np.isnan(samples).all(axis=(1, 2))
                units = self._grid.case_unit[seen]
                floor = noise_floor(samples[seen], 1 / np.bincount(units)[units], repeats)
                if floor is None:
                    continue
                if turn is None:
                    overall[metric.name] = floor
                else:
                    per_turn.setdefault(metric.name, {})[turn] = floor
        return NoiseFloor(
            run_id=self.manifest.id,
            created_at=self.manifest.created_at,
            arm=arm,
            reruns=reruns_of(self.manifest),
            repeats=repeats,
            metrics=overall,
            per_turn=per_turn,
        )

    def _samples_of(self, metric: str) -> dict[int | None, Floats]:
        if metric not in self._samples and any(m.name == metric for m in self._grid.metrics):
            # Paired with itself, the arm has the values that a comparison would give it.
            own = pair(self._grid, self._arm, self._arm, metric)
            parts = [(None, own.final_turns() if self._final else own), *own.by_turn().items()]
            self._samples[metric] = {turn: self._by_rerun(each) for turn, each in parts}
        return self._samples.get(metric, {})

    def _by_rerun(self, own: Paired) -> Floats:
        grid, sessions = self._grid, own.rows.sessions
        samples = np.full((len(grid.case_ids), self.manifest.repeats), np.nan)
        places = grid.session_case[sessions.keys], grid.session_repeat[sessions.keys]
        samples[places] = sessions.means(own.baseline)
        return samples.reshape(len(samples), reruns_of(self.manifest), -1)
