"""A sweep is one more plan: each case is played as deep as the deepest cell that holds it."""

from dataclasses import dataclass, replace
from pathlib import Path

from harness.core.config.policy import AnalysisSpec
from harness.core.config.root import Config
from harness.core.errors import InputError, MeasurementError
from harness.core.frozen import Frozen
from harness.core.hashing import content_hash
from harness.core.manifest import Manifest
from harness.runner.dependencies import log_files_of, refuse_changed_files
from harness.runner.estimate import RunEstimate, estimate
from harness.runner.loop import run_async
from harness.runner.plan import Plan, make_plan
from harness.runner.repeating import refuse_unless_current
from harness.runner.run import execute_plan
from harness.store.results import Results
from harness.store.run_folder import RunFolder, refuse_changes
from harness.store.sealed import is_sealed, verify
from harness.sweeps.request import SweepRequest
from harness.sweeps.staircase import affordable, staircase, token_prices, turn_price, width_at

RUN, PILOT, RESULT = "run", "pilot", "sweep.json"
_PILOT_CASES, _PILOT_EXCLUDED = 20, 0.2
_SPARE = 1.1  # later cases may be cheaper than the pilot's
_SHAPE = ("suite", "depth", "staircase")


class SweepEstimate(Frozen):
    """Turns are for one arm, and hold if no session ends early."""

    staircase_turns: int
    turns_apart: int | None
    """If each cell were run by itself. None while only the pilot can be priced."""
    cases_wanted: int
    """By the widest cell."""
    run: RunEstimate
    """For all arms."""

    def describe(self) -> list[str]:
        if self.turns_apart is None:
            first = (
                "Budgets in tokens need a pilot, which measures what a case costs at each depth. "
                f"It takes up to {self.staircase_turns:,} turns an arm, and is all that is priced:"
            )
        else:
            first = (
                f"The staircase takes up to {self.staircase_turns:,} turns an arm, against "
                f"{self.turns_apart:,} for the cells run apart."
            )
        short = (
            f"The suite has {self.run.cases:,} cases, and the widest cell wants "
            f"{self.cases_wanted:,}. Cells that it cannot fill will not be of equal cost."
        )
        warnings = [short] if self.run.cases < self.cases_wanted else []
        return [first, *warnings, *self.run.describe()]


@dataclass(frozen=True)
class SweepRun:
    config: Config
    request: SweepRequest
    folder: Path
    ray: str | None = None

    def _pilot_plan(self) -> Plan:
        allowed = max(self.config.analysis.max_excluded, _PILOT_EXCLUDED)
        return self._plan_for([(self.request.depths[-1], _PILOT_CASES)], allowed)

    def price(self) -> SweepEstimate:
        turns_apart, wanted = None, 0
        if self.request.unit == "tokens" and not is_sealed(self.folder / PILOT):
            plan = self._pilot_plan()
        else:
            plan, cells = self._staircase(self._pilot())
            turns = sum((depth + 1) * min(size, len(plan.suite)) for depth, size in cells)
            turns_apart, wanted = turns * self.config.repeats, max(size for _, size in cells)
        return SweepEstimate(
            staircase_turns=(sum(plan.depths) + len(plan.depths)) * self.config.repeats,
            turns_apart=turns_apart,
            cases_wanted=wanted,
            run=estimate(plan),
        )

    def finish(self) -> Path:
        """Play what the folder still lacks, and return the sealed run."""
        pilot, run = self._pilot(), self.folder / RUN
        plan, _ = self._staircase(pilot)
        is_repeated = (self.folder / RESULT).exists() and is_sealed(run)
        if pilot and not is_sealed(run):
            with RunFolder.claim(run) as folder:  # the pilot's sessions are the first ones
                folder.begin(plan.inputs)
                if folder.state.setup is None:
                    log_files_of(folder, pilot.manifest.owners)
                folder.take_over(self.folder / PILOT, _before_sealing(pilot.manifest))
        results = self._play(plan, run)
        if is_repeated:
            try:
                run_async(refuse_unless_current(run, results.manifest, plan.config))
            except InputError as error:
                advice = f"`harness sweep {self.folder}` reads its cells as they were"
                raise InputError(f"{error}. {advice}") from None
        refuse_changed_files(run, plan.config, results.manifest.owners)
        return run

    def _pilot(self) -> Results | None:
        if self.request.unit == "turns":
            return None
        return self._play(self._pilot_plan(), self.folder / PILOT)

    def _staircase(self, pilot: Results | None) -> tuple[Plan, list[tuple[int, int]]]:
        prices = {
            depth: token_prices(pilot, depth) if pilot else turn_price(depth, self.config.repeats)
            for depth in self.request.depths
        }
        cells = [
            (depth, affordable(self.request, budget, depth, prices[depth]))
            for budget in self.request.budgets
            for depth in self.request.depths
        ]
        steps = cells
        if pilot:
            steps = [(depth, round(size * _SPARE)) for depth, size in cells]
            steps.append((pilot.manifest.instrument.depth, pilot.cases.height))
        return self._plan_for(steps, self.config.analysis.max_excluded), cells

    def _play(self, plan: Plan, run: Path) -> Results:
        if not is_sealed(run):
            report = execute_plan(plan, run, ray=self.ray)
            if not report.valid:
                raise MeasurementError(report.invalid_reasons[0])
        results = Results.read(run, verify(run))
        _refuse_unless_it_holds(run, results, plan)
        return results

    def _plan_for(self, steps: list[tuple[int, int]], max_excluded: float) -> Plan:
        config = self.config
        widest = max(size for _, size in steps)
        changes = {
            "depth": max(depth for depth, _ in steps),
            "limit": min(widest, config.limit or widest),
            # Cells are compared, not arms, so nothing may be decided or forecast from this run.
            "gate": None,
            "map": None,
            "analysis": AnalysisSpec(max_excluded=max_excluded, baseline="first_arm"),
        }
        plan = make_plan(config.model_copy(update=changes))
        depths = staircase((depth, min(size, len(plan.suite))) for depth, size in steps)
        inputs = plan.inputs | {"staircase": content_hash(depths)}
        requirements = replace(plan.requirements, every_depth=True)
        return replace(plan, requirements=requirements, depths=depths, inputs=inputs, kind="sweep")


def _before_sealing(manifest: Manifest) -> Manifest:
    """Give the parts and arms as workers find them, without the files that sealing adds."""
    no_files: dict[str, object] = {"files": {}, "written": {}, "found": {}}
    return manifest.with_owners(
        {
            owner: each.as_edition(each.settings_hash).model_copy(update=no_files)
            for owner, each in manifest.owners.items()
            if each.files or each.written
        }
    )


def _refuse_unless_it_holds(run: Path, results: Results, plan: Plan) -> None:
    """Refuse a sealed run that lacks sessions of the plan. It may hold more than the plan."""
    inputs = {name: value for name, value in plan.inputs.items() if name not in _SHAPE}
    refuse_changes(run, results.manifest.inputs, inputs)
    hashes = zip(results.cases["hash"], plan.suite.entries, strict=False)
    if any(stored != entry.hash for stored, entry in hashes):
        raise InputError(f"{run} was made with another suite: name a new --out")
    for depth in sorted(set(plan.depths)):
        needed, held = sum(each >= depth for each in plan.depths), width_at(results, depth)
        if held < needed:
            raise InputError(
                f"{run} holds {held:,} cases at depth {depth}, and these budgets need "
                f"{needed:,}: name a new --out"
            )
