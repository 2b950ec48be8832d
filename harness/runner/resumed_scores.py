"""Plays a few finished sessions again before a resume, for an arm whose replies vary.

Its words cannot show that a new deployment is behind it, but its scores can.
"""

from collections import defaultdict
from collections.abc import Awaitable, Callable
from dataclasses import replace
from itertools import islice
from statistics import fmean

import numpy as np

from harness.core.display import say
from harness.core.errors import InputError
from harness.core.session import ARM_FAULTS, ScoredSession, SessionKey
from harness.runner.plan import Plan, role_of
from harness.stats.rates import sign_flip_p
from harness.store.journal import Journal
from harness.store.run_folder import RunFolder

_MOST_CASES, _FEWEST_CASES = 24, 10
_FALSE_ALARMS = 0.005
_SHARE_FINISHED = 0.9
"""Of the first cases. Short sessions end first, so fewer would be no fair sample."""


async def refuse_other_scores(
    plan: Plan, folder: RunFolder, arm: str, play: Callable[[Plan, RunFolder], Awaitable[None]]
) -> None:
    """Raise an error if the arm now scores higher or lower on the cases that it played first."""
    own = ((at, key) for at, key in plan.sessions_of(arm) if not key.repeat)
    first = dict(islice(own, _MOST_CASES))
    finished = {at: key for at, key in first.items() if folder.journal.is_finished(key)}
    ended = sum(map(folder.journal.has_result, first.values()))
    if len(finished) < _FEWEST_CASES or ended < _SHARE_FINISHED * len(first):
        return
    say(f"The replies of {arm} vary, so {len(finished)} cases are played again as a check.")
    moves = defaultdict(list)
    with RunFolder.temporary() as scratch:
        scratch.begin({})
        # With a store of its own, so that nothing is reused.
        own_arm, store = {arm: plan.config.arms[arm]}, scratch.path / "store"
        config = plan.config.ungated(arms=own_arm, repeats=1, store=store)
        await play(replace(plan.on_cases(list(finished)), config=config), scratch)
        for key in filter(scratch.journal.is_finished, finished.values()):
            old, new = _means(folder.journal, key), _means(scratch.journal, key)
            for name in old.keys() & new.keys():
                moves[name].append(new[name] - old[name])
    varying = {name: np.array(each) for name, each in sorted(moves.items()) if any(each)}
    for name, each in varying.items():
        if sign_flip_p(each) * len(varying) < _FALSE_ALARMS:
            raise InputError(
                f"{folder.path} was started when {role_of(arm)} scored differently: its {name} "
                f"has since moved by {each.mean():+.2f}. Name a new --out, or bring back what "
                "was behind it then"
            )


def _means(journal: Journal, key: SessionKey) -> dict[str, float]:
    """Give a session's mean of each metric that it has."""
    result, values = ScoredSession.from_json(journal.result(key)), defaultdict(list)
    scores = [(score.metric, score.value) for score in result.scores]
    scores += [("completion", result.session.completed)]
    scores += [("share of failed sessions", result.session.end_reason in ARM_FAULTS)]
    for name, value in scores:
        if value is not None:
            values[name].append(value)
    return {name: fmean(each) for name, each in values.items()}
