"""A report's figures as one flat dict, for experiment trackers."""

import re
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING

from harness.core.hashing import content_hash
from harness.core.session import EndReason

if TYPE_CHECKING:
    from harness.analysis.result import Contrast, Report, UnpairedContrast

_REFUSED = re.compile(r"[^A-Za-z0-9_]")
_LONGEST_NAME = 60  # MLflow takes keys of 250 characters


def flat_figures(report: "Report") -> dict[str, float]:
    figures = {"valid": float(report.valid)}
    if report.gate:
        figures["gate_passed"] = float(report.gate.outcome == "pass")
    if report.valid:  # a chart would not show that a point is no measurement
        arms, metrics = _keys(report.arms), _keys(each.name for each in report.metrics)
        for arm, mishap, share in _mishaps(report):
            figures[f"{arms[arm]}/{mishap}"] = share
        for arm, metric, figure, value in _figures(report):
            figures[f"{arms[arm]}/{metrics[metric]}/{figure}"] = value
    return figures


def _mishaps(report: "Report") -> Iterator[tuple[str, str, float]]:
    """The shares of sessions whose lost turns an arm's own means leave out."""
    for name, arm in report.arms.items():
        played = max(arm.accounting.scored + arm.accounting.failed, 1)
        yield name, "failed", arm.accounting.failed / played
        yield name, "gave_up", arm.session_end_reason.get(EndReason.USER_GAVE_UP, 0) / played


def _figures(report: "Report") -> Iterator[tuple[str, str, str, float]]:
    for name, arm in report.arms.items():
        yield from ((name, metric, "mean", each.mean) for metric, each in arm.metrics.items())
        if arm.end_to_end:
            yield name, "completion", "mean", arm.end_to_end.rate
    contrasts: list[Contrast | UnpairedContrast] = [
        *report.against_baseline(),
        *report.unpaired_contrasts,
    ]
    for each in contrasts:
        yield each.candidate, each.metric, "delta", each.delta
        for end, value in zip(("delta_low", "delta_high"), each.ci95 or (), strict=False):
            yield each.candidate, each.metric, end, value


def _keys(names: Iterable[str]) -> dict[str, str]:
    """Spell each name as trackers take it, with a hash where two would else be the same."""
    keys = {name: _REFUSED.sub("_", name)[:_LONGEST_NAME] for name in names}
    spelt = list(keys.values())
    return {
        name: key if key == name or spelt.count(key) == 1 else f"{key}_{content_hash(name)[:6]}"
        for name, key in keys.items()
    }
