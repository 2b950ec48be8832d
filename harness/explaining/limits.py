"""The cases that took an arm beyond a limit of its gate, which needs no baseline."""

import numpy as np

from harness.analysis.compared_arms import ComparedArms
from harness.analysis.context import AnalysisContext
from harness.analysis.grid import Grid
from harness.analysis.own_means import session_means
from harness.analysis.result import GateCheck
from harness.analysis.slices import suite_and_slices
from harness.core.config.policy import GateSpec
from harness.store.results import Results


def cases_beyond(results: Results, arm: str, check: GateCheck) -> list[str]:
    """Those with a session beyond the limit, from the worst. One that failed is the worst."""
    gate, grid = GateSpec.model_validate(results.manifest.config["gate"]), Grid(results)
    policy = results.manifest.analysis
    context = AnalysisContext(ComparedArms.of(results), grid, policy, gate, None, valid=True)
    limit = next(
        each
        for each in gate.limits
        if check.name.startswith(f"{each.metric} {each.side.replace('_', ' ')} ")
    )
    parts = suite_and_slices(context)
    in_slice = parts[max(filter(check.name.endswith, parts), key=len)]
    sign = -1 if limit.metric in context.expenses else 1  # analysis negates what is spent
    outwards = 1 if limit.side == "at_most" else -1
    means, turns = session_means(context, limit.metric, arm, worst=sign * outwards * np.inf)
    excess = outwards * (sign * means - limit.value)
    beyond = np.flatnonzero((excess > 0) & (turns > 0) & in_slice[grid.session_case])
    cases = grid.session_case[beyond[np.argsort(-excess[beyond], kind="stable")]]
    return list(dict.fromkeys(grid.case_ids[case] for case in cases))
