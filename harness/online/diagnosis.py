"""An audit's verdict, and what to check when agreement is poor."""

from collections.abc import Mapping
from typing import NamedTuple

from harness.online.decisions import gain_over_chance
from harness.online.history import TIER, History
from harness.online.result import CallAgreement, Check, Verdict
from harness.stats.distributions import Ints

GOOD_F1 = 0.6
TOLERATED_WRONG_SHARE = 0.05
NEGLIGIBLE_GAIN = 0.1


class Diagnosis(NamedTuple):
    verdict: Verdict
    summary: str
    f1_by_chance: float


def diagnose(history: History, calls: Ints, found: CallAgreement) -> Diagnosis:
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
    return Diagnosis(verdict, f"{words} {facts}", chance)


def _signal_within_tier(history: History, calls: Ints) -> bool:
    """Inverted calls across tiers can cancel out good ones within a tier."""
    if not history.has(TIER) or not (same := history.numbers(TIER) == 0).any():
        return False
    _, bound = gain_over_chance(calls[same], history.online.signs[same], history.experiment[same])
    return bound is not None and bound > 0


def checks(found: CallAgreement, strata: Mapping[str, CallAgreement], has_map: bool) -> list[Check]:
    """In this order, because no later layer can repair an earlier one."""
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
