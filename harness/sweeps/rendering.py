"""A sweep in the terminal and as a page."""

from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from markupsafe import Markup
from rich.console import RenderableType

from harness.core.wording import MISSING, estimate, number, percent
from harness.report.charts import LineSeries, Mark, Points, chart
from harness.report.forecast import digits_for
from harness.report.page import write_page
from harness.report.terminal import bullets, spaced
from harness.report.text import Listing, Tone, Toned, line, table
from harness.sweeps.result import Cell, Lead, Quality, Sweep


class _Measure(NamedTuple):
    name: str
    meaning: str
    spell: Callable[[float | None], str]


def _small(value: float | None) -> str:
    return number(value, digits_for(value or 0))


_MEASURES = {
    "f1": _Measure("F1", "Agreement of offline calls with significant online results.", percent),
    "separation": _Measure("Separation", "The mean gap between arms, in standard errors.", number),
    "rank_stability": _Measure(
        "Stability", "How often two arms keep their order when cases are resampled.", percent
    ),
    "tail_precision": _Measure("Tails", "The best and worst arms online that are found.", percent),
    "h90": _Measure(
        "H90", "The miss that covers 90% of online intervals. Lower is better.", _small
    ),
    "mae": _Measure("MAE", "The mean miss of the online deltas. Lower is better.", _small),
    "pearson_r": _Measure("r", "Pearson's correlation with the online deltas.", number),
}
_MAIN = ["f1", "separation", "rank_stability"]
_TONES: dict[str, Tone] = {"ahead": "good", "behind": "bad", "cannot_tell": "unsure"}


def render_sweep(sweep: Sweep) -> RenderableType:
    return spaced(
        line(Toned(sweep.headline, _tone(sweep))),
        *(table(*_cells(sweep, budget, _MAIN)) for budget in _budgets(sweep)),
        *([table(*_online(sweep))] if sweep.criterion == "f1" else []),
        table(*_picks(sweep)),
        table(*_rivals(sweep)),
        *bullets([*_summaries(sweep), _cost(sweep), *sweep.notes]),
        *([line(f"Charts and all figures: {sweep.page}")] if sweep.page else []),
    )


def write_sweep_page(sweep: Sweep, path: Path) -> None:
    measured = [key for key in _MEASURES if any(getattr(c, key) is not None for c in sweep.cells)]
    write_page(
        path,
        "sweeps/sweep.html",
        title="Sweep",
        sweep=sweep,
        tone=_tone(sweep),
        cost=_cost(sweep),
        summaries=_summaries(sweep),
        picks=_picks(sweep),
        rivals=_rivals(sweep),
        charts=[_by_depth(sweep, key) for key in measured],
        budgets=[
            (_cells(sweep, budget, measured), _alternatives(sweep, budget))
            for budget in _budgets(sweep)
        ],
    )


def _tone(sweep: Sweep) -> Tone:
    return "good" if any(each.told_apart for each in sweep.recommendations) else "unsure"


def _budgets(sweep: Sweep) -> list[int]:
    return sorted({cell.budget for cell in sweep.cells})


def _of_budget(sweep: Sweep, budget: int) -> list[Cell]:
    return [cell for cell in sweep.cells if cell.budget == budget]


def _label(sweep: Sweep, budget: int) -> str:
    return f"{budget:,} {sweep.unit}"


def _summaries(sweep: Sweep) -> list[str]:
    return [each.summary for each in sweep.recommendations if each.summary != sweep.headline]


def _cost(sweep: Sweep) -> str:
    return (
        f"All cells are judged on {sweep.metric.name}, and read from one staircase of up to "
        f"{sweep.staircase_turns:,} turns an arm. Run apart, they would take {sweep.turns_apart:,}."
    )


def _value(quality: Quality | None, key: str) -> float | None:
    return getattr(quality, key) if quality else None


def _cells(sweep: Sweep, budget: int, keys: list[str]) -> Listing:
    picked = [each.depth for each in sweep.recommendations if each.budget == budget]

    def mark(cell: Cell) -> str | Toned:
        if cell.depth in picked:
            return Toned("pick", "strong")
        return "" if cell.valid else "invalid"

    headers = ["Depth", "Cases", "Nominal", "Scored", "Tokens"]
    return Listing(
        [*headers, *(_MEASURES[key].name for key in keys), ""],
        [
            [
                *(cell.depth, cell.top_k, cell.nominal_turns, cell.scored_turns, cell.tokens),
                *(_MEASURES[key].spell(_value(cell, key)) for key in keys),
                mark(cell),
            ]
            for cell in _of_budget(sweep, budget)
        ],
        f"{_label(sweep, budget)} an arm",
    ).without_empty_columns()


def _online(sweep: Sweep) -> Listing:
    keys = [key for key in _MEASURES if key not in _MAIN]
    rows: list[list[str | int | Toned]] = [
        [cell.budget, cell.depth, *(_MEASURES[key].spell(_value(cell, key)) for key in keys)]
        for cell in sweep.cells
    ]
    headers = ["Budget", "Depth", *(_MEASURES[key].name for key in keys)]
    return Listing(headers, rows, "Against online results").without_empty_columns()


def _picks(sweep: Sweep) -> Listing:
    rows: list[list[str | int]] = []
    for pick in sweep.recommendations:
        held_out = estimate(pick.held_out, pick.held_out_ci95)
        rows.append([pick.budget, pick.depth, pick.top_k, number(pick.on_picking_part), held_out])
    title = f"{_MEASURES[sweep.criterion].name} of the picks, on each half of the {sweep.split}"
    return Listing(["Budget", "Depth", "Cases", "Where picked", "Held out [95%]"], rows, title)


def _rivals(sweep: Sweep) -> Listing:
    def row(budget: int, rival: str, lead: Lead | None) -> list[str | int | Toned]:
        if lead is None:
            return [budget, rival, MISSING, "no cases to spare"]
        verdict = Toned(lead.verdict.replace("_", " "), _TONES[lead.verdict])
        if not any(lead.ci95):
            verdict = Toned("the same", "muted")
        size = estimate(lead.lead, lead.ci95, signed=True)
        return [budget, f"{rival}, depth {lead.depth}", size, verdict]

    rows = []
    for each in sweep.recommendations:
        rows.append(row(each.budget, "final turn", each.against_final_turn))
        rows.append(row(each.budget, "random cases", each.against_random))
    title = "The picks against final-turn scoring and random samples, held out"
    return Listing(["Budget", "Rival", "Lead [95%]", "The pick is"], rows, title)


def _by_depth(sweep: Sweep, key: str) -> Markup:
    marks: list[Mark] = []
    for budget in _budgets(sweep):
        cells = _of_budget(sweep, budget)
        notes = [f"{cell.top_k:,} cases, {cell.tokens:,} tokens" for cell in cells]
        depths, values = [cell.depth for cell in cells], [_value(cell, key) for cell in cells]
        marks.append(LineSeries(_label(sweep, budget), depths, values, notes=notes))
    picks = [sweep.cell(each.budget, each.depth) for each in sweep.recommendations]
    values = [_value(cell, key) for cell in picks]
    marks.append(Points("pick", [cell.depth for cell in picks], values, color="strong"))
    name, meaning, _ = _MEASURES[key]
    return chart(*marks, title=name, x="Depth", y=name, caption=meaning)


def _alternatives(sweep: Sweep, budget: int) -> Markup:
    cells, key = _of_budget(sweep, budget), sweep.criterion
    ways: dict[str, list[Quality | None]] = {
        "top K, average": [*cells],
        "top K, final turn": [cell.final_turn for cell in cells],
        "random K, average": [cell.random_k for cell in cells],
    }
    depths = [cell.depth for cell in cells]
    lines = [
        LineSeries(name, depths, [_value(each, key) for each in qualities])
        for name, qualities in ways.items()
        if any(qualities)
    ]
    return chart(*lines, title=_label(sweep, budget), x="Depth", y=_MEASURES[key].name)
