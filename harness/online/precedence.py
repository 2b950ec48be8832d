"""Which forecasts were on record before their experiment began."""

from collections import defaultdict
from collections.abc import Sequence
from math import isclose
from typing import Any

import numpy as np

from harness.online.agreement import agreement
from harness.online.history import ENGAGEMENT, History, folded
from harness.online.ledger import LedgerEntry
from harness.online.result import Precedence, Recorded

_SIGNS = {"higher": 1, "lower": -1, "abstain": 0}


def precedence(history: History, entries: Sequence[LedgerEntry]) -> Precedence:
    """The last forecast before an experiment's first day counts, or else the first after it."""
    by_arms = defaultdict(list)
    for entry in entries:
        by_arms[folded(entry.control), folded(entry.arm.treatment)].append(entry)
    forecasts, in_time = [], np.zeros(len(history), bool)
    for position, row in enumerate(history.rows.iter_rows(named=True)):
        same_arms = by_arms[folded(row["control"]), folded(row["treatment"])]
        matches = [entry for entry in same_arms if _is_about(entry, row)]
        if not matches:
            continue
        earlier = [entry for entry in matches if entry.made_at.date() < row["date"]]
        entry = earlier[-1] if earlier else matches[0]
        in_time[position] = bool(earlier)
        forecasts.append(
            Recorded(
                experiment=row["experiment"],
                control=entry.control,
                treatment=entry.arm.treatment,
                made_at=entry.made_at,
                map=entry.map,
                forecast=entry.arm.forecast,
                call=entry.arm.call,
                came_before=bool(earlier),
            )
        )
    calls = np.array([_SIGNS[each.call] for each in forecasts if each.came_before])
    return Precedence(
        before=len(calls),
        not_before=len(forecasts) - len(calls),
        unrecorded=len(history) - len(forecasts),
        agreement=agreement(history.where(in_time), calls) if len(calls) else None,
        forecasts=forecasts,
    )


def _is_about(entry: LedgerEntry, row: dict[str, Any]) -> bool:
    """Names such as `baseline` recur from run to run, so the arms alone are not enough."""
    if entry.experiment is not None:
        return folded(entry.experiment) == folded(row["experiment"])
    if row.get("run"):
        return bool(entry.run == row["run"])
    return isclose(entry.arm.features[ENGAGEMENT], row[ENGAGEMENT], rel_tol=1e-6)
