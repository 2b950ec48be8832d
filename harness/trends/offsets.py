"""The offset where a trend's line breaks, from the bridges that a store has."""

from harness.agreement.bridge import scorer_of
from harness.agreement.result import Bridge
from harness.analysis.result import Delta
from harness.core.instrument import Instrument, Metric
from harness.trends.result import InstrumentOffset


def seam_between(
    bridges: list[Bridge], before: Instrument, after: Instrument, metric: Metric, arm: str
) -> InstrumentOffset | None:
    """From the bridge with most units that joins the two, in either direction.

    One that was measured on this suite comes before any other.
    """
    wanted = scorer_of(before, metric), scorer_of(after, metric)
    if wanted[0] == wanted[1]:
        return None
    found = [
        ((bridge.old.suite.name == after.suite.name, each.offset.n, bridge.created_at), sign, each)
        for bridge in bridges
        for each in bridge.metrics
        for sign, start, end in ((1, bridge.old, bridge.new), (-1, bridge.new, bridge.old))
        if each.old.name == each.new.name == metric.name
        and (scorer_of(start, metric), scorer_of(end, metric)) == wanted
    ]
    if not found:
        return None
    _, sign, best = max(found, key=lambda each: each[0])
    own = best.per_arm.get(arm)
    return InstrumentOffset(
        offset=_turned(best.offset, sign),
        differs_by_arm=best.differs_by_arm,
        arm_offset=own and _turned(own, sign),
        unexplained=before.differences(after, "size", "playing"),
    )


def _turned(offset: Delta, sign: int) -> Delta:
    interval = offset.ci95 and tuple(sorted(sign * bound for bound in offset.ci95))
    return offset.model_copy(update={"delta": sign * offset.delta, "ci95": interval})
