"""How much of a delta may be owed to a judge that has changed too little for its check to show.

Only scores that were given at different times can differ for that reason: those of two runs, or
of one run that reused an earlier one's.
"""

import numpy as np

from harness.analysis.accounting import ArmPair
from harness.analysis.grid import Rows
from harness.core.instrument import Metric
from harness.stats.distributions import Floats

REMEDY = (
    "give the judge a `revision` if it is a fixed snapshot, or play both arms in one run "
    "with --fresh"
)


def possible_drift(arms: ArmPair, metric: Metric, rows: Rows, deltas: Floats) -> float:
    """The judge's possible shift, times the share of these rows that it can have moved."""
    grid, places = rows.grid, rows.grid.indices(arms)
    if not (rows and (shift := grid.judge_shifts.get(metric.name))):
        return 0
    is_older, lengths = grid.judged_earlier, grid.reply_chars
    if rows.per_session:
        is_older, lengths = grid.at_last_turns(is_older, False), grid.at_last_turns(lengths, 0)
    old, new = lengths[places][:, rows.index]
    # Arms that say the same share one call to the judge.
    is_shared = (old == new) & (deltas == 0)
    is_exposed = is_older[places][:, rows.index].any(axis=0) & ~is_shared
    return shift * float(np.mean(is_exposed))
