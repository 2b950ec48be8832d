"""A sweep for people."""

from collections.abc import Callable
from typing import NamedTuple

from harness.core.wording import MISSING, estimate, number, percent
from harness.report.blocks import (
    Block,
    Headline,
    Listing,
    Notes,
    Section,
    SideBySide,
)
from harness.report.charts import Chart, LineSeries, Mark, Points
from harness.report.forecast import digits_for
from harness.report.text import Tone, Toned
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


def render_sweep(sweep: Sweep) -> list[Block]:
    picks, budgets = sweep.recommendations, _budgets(sweep)
    tone: Tone = "good" if any(each.told_apart for each in picks) else "unsure"
    cost = (
        f"All cells are judged on {sweep.metric.name}, and read from one staircase of up to "
        f"{sweep.staircase_turns:,} turns an arm. Run apart, they would take {sweep.turns_apart:,}."
    )
    summaries = [each.summary for each in picks if each.summary != sweep.headline]
    measured = [key for key in _MEASURES if any(getattr(c, key) is not None for c in sweep.cells)]
    caution = (
        "Each line is one budget, and each point is taken on all of its cell. The highest point "
        f"looks better than it is, so a pick is made on half of the {sweep.split} and may lie "
        "elsewhere."
    )
    by_depth = SideBySide([_by_depth(sweep, key) for key in measured])
    return [
        Headline(sweep.headline, tone, cost),
        Notes([*summaries, *sweep.notes]),
        Section("Picks", [SideBySide([_picks(sweep), _rivals(sweep)])]),
        Section("Quality against depth", [by_depth], caution),
        Section("Scoring and selection", [SideBySide([_alternatives(sweep, b) for b in budgets])]),
        Section("Cells", [_cells(sweep, budget) for budget in budgets]),
        Section("Online results", [_online(sweep)] if sweep.criterion == "f1" else []),
    ]


def _budgets(sweep: Sweep) -> list[int]:
    return sorted({cell.budget for cell in sweep.cells})


def _of_budget(sweep: Sweep, budget: int) -> list[Cell]:
    return [cell for cell in sweep.cells if cell.budget == budget]


def _label(sweep: Sweep, budget: int) -> str:
    return f"{budget:,} {sweep.unit}"


def _value(quality: Quality | None, key: str) -> float | None:
    return getattr(quality, key) if quality else None


def _cells(sweep: Sweep, budget: int) -> Listing:
    picked = [each.depth for each in sweep.recommendations if each.budget == budget]

    def mark(cell: Cell) -> str | Toned:
        if cell.depth in picked:
            return Toned("pick", "strong")
        return "" if cell.valid else "invalid"

    headers = ["Depth", "Cases", "Nominal", "Scored", "Tokens"]
    return Listing(
        [*headers, *(_MEASURES[key].name for key in _MAIN), ""],
        [
            [
                *(cell.depth, cell.top_k, cell.nominal_turns, cell.scored_turns, cell.tokens),
                *(_MEASURES[key].spell(_value(cell, key)) for key in _MAIN),
                mark(cell),
            ]
            for cell in _of_budget(sweep, budget)
        ],
        f"{_label(sweep, budget)} an arm",
    )


def _online(sweep: Sweep) -> Listing:
    keys = [key for key in _MEASURES if key not in _MAIN]
    rows: list[list[str | int | Toned]] = [
        [cell.budget, cell.depth, *(_MEASURES[key].spell(_value(cell, key)) for key in keys)]
        for cell in sweep.cells
    ]
    headers = ["Budget", "Depth", *(_MEASURES[key].name for key in keys)]
    return Listing(headers, rows, "Against online results")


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


def _by_depth(sweep: Sweep, key: str) -> Chart:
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
    return Chart(marks, name, x="Depth", y=name, caption=meaning)


def _alternatives(sweep: Sweep, budget: int) -> Chart:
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
    return Chart(lines, _label(sweep, budget), x="Depth", y=_MEASURES[key].name)
