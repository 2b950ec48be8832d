"""An export and a map in the terminal."""

from pathlib import Path

from harness.core.wording import estimate, number, plural
from harness.online.map import OnlineMap
from harness.online.result import Export
from harness.report.blocks import (
    Block,
    Listing,
    Notes,
)
from harness.report.forecast import digits_for


def render_export(export: Export) -> list[Block]:
    rows = [
        [
            row.treatment,
            row.control,
            estimate(row.offline_delta, (row.offline_low, row.offline_high), 3, signed=True),
            number(row.tier_direction, 0, signed=True),
            number(row.output_tokens_delta, 1, signed=True),
            number(row.formatting_density_delta, 1, signed=True),
        ]
        for row in export.contrasts
    ]
    headers = ["Treatment", "Control", "Engagement", "Tier", "Tokens", "Formatting"]
    written = f"Wrote {export.table}." if export.table else "Write this as a table with --out."
    title = f"Experiment {export.contrasts[0].experiment}"
    return [Listing(headers, rows, title), Notes(export.notes), written]


def render_map(online_map: OnlineMap, path: Path) -> list[Block]:
    selection = online_map.selection
    digits = digits_for(online_map.horizons[0].prediction_half_width)
    terms = [
        [name, f"{term.coefficient:+.4g}", f"[{term.low:.4g}, {term.high:.4g}]"]
        for name, term in online_map.terms.items()
    ]
    horizons = [
        [f"{each.days:g}", number(each.factor), f"±{number(each.prediction_half_width, digits)}"]
        for each in online_map.horizons
    ]
    sets = [
        [
            ", ".join(each.features) or "none: a forecast of zero",
            number(each.h90_earlier, digits),
            number(each.h90_later, digits),
        ]
        for each in (*selection.best, selection.zero)
    ]
    parts = [f"{selection.earlier_experiments} earlier", f"{selection.later_experiments} later"]
    title = f"H90 on held-out experiments: the best of {plural(selection.feature_sets, 'set')}"
    return [
        f"Map {online_map.hash}, frozen on {online_map.frozen_on} from "
        f"{plural(online_map.contrasts, 'contrast')} in "
        f"{plural(len(online_map.experiments), 'experiment')}, is in {path}.",
        Listing(["Feature", "Coefficient", "Fitted range"], terms),
        Listing(["Days", "Factor", "95% prediction"], horizons),
        Listing(["Features", *parts], sets, title),
        Notes(online_map.notes),
    ]
