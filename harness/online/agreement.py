"""Agreement between offline calls and a history's online results, whole and in parts."""

from math import ceil

import numpy as np

from harness.core.errors import InputError
from harness.core.frozen import Interval
from harness.online import decisions
from harness.online.decisions import Estimates, Tally
from harness.online.history import History
from harness.online.result import CallAgreement, MarginStep, Ranking, Rival
from harness.online.tails import TailMatches, tail_matches
from harness.stats.distributions import Floats, Ints

MOST_ARMS = 300


def agreement(history: History, calls: Ints, online: Estimates | None = None) -> CallAgreement:
    online = online or history.online
    tally = Tally.of(calls, online.signs)
    terms = decisions.f1_terms(calls, online.signs, history.experiment)
    several = len(terms) > 1
    left_out = decisions.leave_one_out_f1(terms)
    return CallAgreement(
        **tally._asdict(),
        experiments=len(terms),
        precision=tally.precision,
        recall=tally.recall,
        f1_micro=tally.f1,
        f1_macro=decisions.f1(terms).mean(),
        power_aware_precision=decisions.power_aware_precision(calls, online),
        f1_resampled=_middle(decisions.resampled_f1(terms)) if several else None,
        f1_leave_one_out=(left_out.min(), left_out.max()) if several else None,
    )


def rival(history: History, audited: Ints, calls: Ints) -> Rival:
    theirs, outcomes = agreement(history, calls), history.online.signs
    first, second = (
        decisions.resampled_f1(decisions.f1_terms(each, outcomes, history.experiment))
        for each in (audited, calls)
    )
    return Rival(
        **dict(theirs),
        lead=Tally.of(audited, outcomes).f1 - theirs.f1_micro,
        lead_resampled=_middle(first - second) if theirs.experiments > 1 else None,
    )


def _middle(draws: Floats) -> Interval:
    low, high = np.quantile(draws, [0.025, 0.975])
    return low, high


def baselines(history: History, audited: Ints) -> dict[str, Rival]:
    rules = {
        "random_sign": np.random.default_rng(0).choice([-1, 1], len(history)),
        "majority_sign": np.full(len(history), 1 if history.online.signs.sum() >= 0 else -1),
        "raw_point_sign": np.sign(history.offline.delta).astype(np.int64),
        "raw_with_abstention": history.offline.signs,
    }
    return {name: rival(history, audited, calls) for name, calls in rules.items()}


def ranking(history: History, scores: Floats) -> Ranking:
    control, treatment = (history.rows[column].to_numpy() for column in ("control", "treatment"))
    matches: dict[str, TailMatches | None] = {}
    for position, name in enumerate(history.experiments):
        rows = history.experiment == position
        if len({*control[rows], *treatment[rows]}) > MOST_ARMS:
            raise InputError(f"experiment {name} has more than {MOST_ARMS} arms")
        matches[name] = tail_matches(
            list(control[rows]), list(treatment[rows]), scores[rows], history.online.take(rows)
        )
    ranked = [each for each in matches.values() if each]
    return Ranking(
        experiments=len(ranked),
        unlinked=[name for name, each in matches.items() if each is None],
        **{field: sum(getattr(each, field) for each in ranked) for field in TailMatches._fields},
    )


def margin_steps(history: History, scores: Estimates) -> list[MarginStep]:
    """Precision when only the calls whose interval is furthest from zero, in widths, are kept."""
    called = np.flatnonzero(scores.signs)
    if not len(called):
        return []
    size, width = np.abs(scores.low + scores.high)[called], scores.width[called]
    surest_first = called[np.lexsort((-size, width / size))]
    steps = []
    for share in (0.25, 0.5, 0.75, 1):
        kept = surest_first[: ceil(share * len(called))]
        tally = Tally.of(scores.signs[kept], history.online.signs[kept])
        steps.append(
            MarginStep(
                share_of_calls=share,
                calls=tally.calls,
                correct=tally.correct,
                wrong_direction=tally.wrong_direction,
                precision=tally.correct / tally.calls,
                coverage=tally.calls / len(history),
            )
        )
    return steps
