"""How well offline calls agree with a history, the verdict on that, and what to check."""

from collections.abc import Mapping
from math import ceil

import numpy as np

from harness.core.errors import InputError
from harness.core.frozen import Interval
from harness.online import decisions
from harness.online.decisions import Estimates, TailMatches, Tally, gain_over_chance
from harness.online.history import TIER, History
from harness.online.result import CallAgreement, Check, MarginStep, Ranking, Rival, Verdict
from harness.stats.distributions import Floats, Ints

MOST_ARMS = 300
GOOD_F1 = 0.6
TOLERATED_WRONG_SHARE = 0.05
NEGLIGIBLE_GAIN = 0.1


def agreement(history: History, calls: Ints, online: Estimates | None = None) -> CallAgreement:
    online = history.online if online is None else online
    tally = Tally.of(calls, online.signs)
    terms = decisions.f1_terms(calls, online.signs, history.experiment)
    several = len(terms) > 1
    left_out = decisions.f1(terms.sum(axis=0) - terms)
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
    theirs = agreement(history, calls)
    outcomes = history.online.signs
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
    for name, part in history.split("experiment").items():
        if len({*part.rows["control"], *part.rows["treatment"]}) > MOST_ARMS:
            raise InputError(f"experiment {name} has more than {MOST_ARMS} arms")
    matches = dict(zip(history.experiments, history.tail_matches(scores), strict=True))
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


def diagnose(history: History, calls: Ints, found: CallAgreement) -> tuple[Verdict, str, float]:
    """Give the verdict, its summary, and the F1 of the same calls dealt out at random."""
    outcomes = history.online.signs
    gain, bound = gain_over_chance(calls, outcomes, history.experiment)
    chance = max(found.f1_micro - gain, 0)
    facts = (
        f"F1 is {found.f1_micro:.1%}, against {chance:.1%} for the same calls dealt out at random, "
        f"and {found.wrong_direction} of {found.calls} calls point the wrong way."
    )
    is_poor = (
        found.f1_micro < GOOD_F1 or found.wrong_direction > TOLERATED_WRONG_SHARE * found.calls
    )
    verdict: Verdict
    if not found.significant:
        verdict, words = "cannot_tell", "Cannot tell: no online result is significant."
    elif bound is None:
        verdict, words = "cannot_tell", "Cannot tell from fewer than 3 experiments."
    elif bound > 0 and not is_poor:
        verdict, words = "agrees", "The offline calls agree with the online results."
    elif gain < NEGLIGIBLE_GAIN and bound <= 0 and not _signal_within_tier(history, calls):
        verdict, words = "no_signal", "No signal: the offline calls do no better than chance."
    elif is_poor:
        verdict, words = "poor", "Agreement is poor."
    else:
        verdict, words = "cannot_tell", "Cannot tell these calls from chance on so few experiments."
    return verdict, f"{words} {facts}", chance


def _signal_within_tier(history: History, calls: Ints) -> bool:
    """Test the calls within a tier alone, as inverted ones across tiers can cancel them out."""
    if not history.has(TIER) or not (same := history.numbers(TIER) == 0).any():
        return False
    _, bound = gain_over_chance(calls[same], history.online.signs[same], history.experiment[same])
    return bound is not None and bound > 0


def checks(found: CallAgreement, strata: Mapping[str, CallAgreement], has_map: bool) -> list[Check]:
    """List what to check, in an order in which no later step can repair an earlier one."""
    scorer = suite = ""
    across = strata.get("cross_tier")
    inverted = across is not None and across.wrong_direction > across.correct
    if across and inverted:
        scorer = f" Across tiers, {across.wrong_direction} of {across.calls} calls are inverted."
    if found.calls < found.significant / 2:
        suite = f" It made only {found.calls} calls for {found.significant} significant results."
    if has_map:
        mapping = "Compare the refits and the backtest, then fit again with recent experiments."
    else:
        mapping = "These are raw scores: fit a map with `harness online fit`."
    if inverted:
        mapping += f" A `{TIER}` term can correct an inversion across tiers."
    return [
        Check(
            layer="label",
            advice="Does the classifier's label stand for the online metric? Check that its "
            "rate moved with that metric in past experiments.",
        ),
        Check(
            layer="scorer",
            advice="Does the classifier respond to what these arms do differently? Evaluate it "
            f"on their replies, and compare its AUC with that of reply length alone.{scorer}",
        ),
        Check(
            layer="suite",
            advice="Do the cases and the depth bring out what users meet? Curate from recent "
            f"logs, and compare depths and sizes with `harness sweep`.{suite}",
        ),
        Check(layer="map", advice=mapping),
    ]
