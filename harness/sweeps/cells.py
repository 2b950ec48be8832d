"""From runs that are deep and wide enough to a sweep's result."""

from collections.abc import Iterator, Mapping
from pathlib import Path

import numpy as np

from harness.analysis.context import delta_fields
from harness.analysis.grid import COMPLETION
from harness.core.errors import InputError, MeasurementError
from harness.core.instrument import Metric
from harness.core.wording import listed, plural
from harness.stats.bootstrap import bootstrap_counts
from harness.store.results import Results
from harness.sweeps.choice import Contender, Trial, has_room
from harness.sweeps.layers import Layer, only_metric
from harness.sweeps.quality import quality_of, random_quality
from harness.sweeps.question import SweepRequest
from harness.sweeps.result import Cell, CellContrast, Recommendation, Sweep
from harness.sweeps.sources import metric_for
from harness.sweeps.staircase import FEWEST_CASES, Sizes, staircase, wanted_sizes
from harness.sweeps.study import Study

_DRAWS = 500


def sweep_of(
    runs: Mapping[Path, Results],
    question: SweepRequest,
    study: Study,
    metric_name: str | None,
) -> Sweep:
    """A cell that wants more cases than a run has takes those that there are."""
    metric = _metric(runs, metric_name, study)
    max_excluded = min(results.manifest.analysis.max_excluded for results in runs.values())
    by_run = [wanted_sizes(results, question) for results in runs.values()]
    wanted = {key: min(sizes[key] for sizes in by_run) for key in by_run[0]}
    units = max(results.cases["group"].n_unique() for results in runs.values())
    draws = np.vstack(list(bootstrap_counts(units, _DRAWS)))
    repeats = max(results.manifest.repeats for results in runs.values())
    baselines = {run: next(iter(results.manifest.arms)) for run, results in runs.items()}
    shown = [m for m in study.meetings if study.history or m.baseline == baselines[m.run]]
    narrowed = {run: only_metric(results, metric) for run, results in runs.items()}

    def cells_at(depth: int) -> Iterator[tuple[Cell, Contender]]:
        layer = Layer(narrowed, study, metric, depth)
        pool = layer.moments(layer.width)
        for budget in reversed(question.budgets):  # the widest cell holds the others
            size = min(wanted[budget, depth], layer.width)
            average, final = layer.moments(size), layer.moments(size, final=True)
            if len(average) < FEWEST_CASES:
                raise InputError(
                    f"the cell of {budget:,} {question.unit} at depth {depth} has "
                    f"{plural(len(average), 'independent case')}, and needs {FEWEST_CASES}"
                )
            spare = pool if has_room(len(pool), len(average)) else None
            cost = layer.cost(size)
            cell = Cell(
                **dict(quality_of(average, draws, metric, study.history)),
                budget=budget,
                depth=depth,
                top_k=size,
                nominal_turns=size * (depth + 1) * repeats,
                scored_turns=cost.scored_turns,
                tokens=sum(cost.tokens_by_role.values()),
                tokens_by_role=cost.tokens_by_role,
                valid=cost.excluded <= max_excluded,
                final_turn=quality_of(final, draws, metric, study.history),
                random_k=None
                if spare is None
                else random_quality(spare, len(average), metric, study.history),
                contrasts=[
                    CellContrast(**meeting._asdict(), **delta_fields(paired.estimate))
                    for meeting in shown
                    if (paired := layer.paired(meeting, size))
                ],
            )
            yield cell, Contender(size, average, final, spare)

    cells, contenders = [], {budget: dict[int, Contender]() for budget in question.budgets}
    for depth in question.depths:
        for cell, contender in cells_at(depth):
            cells.append(cell)
            if cell.valid:
                contenders[cell.budget][depth] = contender
    if not any(cell.contrasts for cell in cells):
        raise MeasurementError(f"no cell has a pair of sessions with {metric.name}")
    if not any(contenders.values()):
        raise MeasurementError("every cell has more excluded sessions than `max_excluded` allows")
    trial = Trial(study, draws)
    picks = [trial.recommend(b, question.unit, each) for b, each in contenders.items() if each]
    steps = staircase((cell.depth, cell.top_k) for cell in cells)
    return Sweep(
        headline=_headline(picks, question.unit),
        notes=list(_notes(cells, wanted, picks, study, trial)),
        runs=list(runs),
        metric=metric,
        unit=question.unit,
        criterion="f1" if study.history else "separation",
        split=trial.split,
        staircase_turns=(sum(steps) + len(steps)) * repeats,
        turns_apart=sum(cell.nominal_turns for cell in cells),
        recommendations=picks,
        cells=sorted(cells, key=lambda cell: cell.budget),
    )


def _metric(runs: Mapping[Path, Results], name: str | None, study: Study) -> Metric:
    """Deltas of several runs share one scale, so the same scorers must have made them."""
    (first, ours), *others = runs.items()
    for run, theirs in others:
        instruments = ours.manifest.instrument, theirs.manifest.instrument
        if parts := instruments[0].differences(instruments[1], "playing", "scoring"):
            raise MeasurementError(
                f"{first} and {run} were measured with a different {listed(parts)}"
            )
    metrics = {metric.name: metric for metric in ours.manifest.metrics}
    if ours.sessions["completed"].is_not_null().any():
        metrics[COMPLETION.name] = COMPLETION
    return metrics[metric_for(list(metrics), name, online=study.history is not None)]


def _headline(picks: list[Recommendation], unit: str) -> str:
    clear = [each for each in picks if each.told_apart]
    if not clear:
        return picks[0].summary if len(picks) == 1 else "At no budget can the cells be told apart."
    buys = [f"{p.budget:,} {unit} on {p.top_k:,} cases at depth {p.depth}" for p in clear]
    unclear = [f"{each.budget:,}" for each in picks if not each.told_apart]
    rest = f"; at {listed(unclear)} the cells cannot be told apart" if unclear else ""
    return f"Spend {listed(buys)}{rest}."


def _notes(
    cells: list[Cell], wanted: Sizes, picks: list[Recommendation], study: Study, trial: Trial
) -> Iterator[str]:
    if short := [cell for cell in cells if cell.top_k < wanted[cell.budget, cell.depth]]:
        most = max(wanted[cell.budget, cell.depth] for cell in short)
        yield (
            f"In {plural(len(short), 'cell')}, the cases ran out before the budget did (it buys "
            f"up to {most:,}), so they cost less than their rivals and look worse for it."
        )
    if invalid := sum(not cell.valid for cell in cells):
        yield f"Too many sessions were excluded in {plural(invalid, 'cell')}: none is picked."
    if all(each.held_out_ci95[0] <= 0 for each in picks):
        yield (
            "On the held-out part, no pick is shown to do better than zero, so these arms say "
            "little about depth. Sweep arms that are known to differ."
        )
    if study.history and trial.split == "cases":
        yield (
            f"With only {plural(len(study.history.experiments), 'experiment')}, the cases were "
            "halved: both parts meet the same online results, and F1 is that of half a cell."
        )
