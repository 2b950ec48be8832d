"""The charts of report.html."""

from collections import Counter
from itertools import cycle

from harness.analysis.result import Contrast, Report
from harness.analysis.scales import Scale
from harness.core.instrument import Metric
from harness.core.session import EndReason
from harness.core.wording import plural
from harness.report.charts import Bars, Chart, LineSeries, Mark, Points, Reference
from harness.report.summary import baseline_name, means_by_turn, verdict
from harness.report.text import Tone

_MOST_BANDS = 4  # more of them hide each other
_OTHER_COLORS = (9, 7, 5, 4, 0, 1)
_END_COLORS: dict[str, int | Tone] = {
    EndReason.GOAL_SATISFIED: 3,
    EndReason.ARM_ERROR: "bad",
    EndReason.ARM_TIMEOUT: 6,
    EndReason.TOOL_LOOP: 8,
    EndReason.SERVER_ERROR: 2,
}


def scores_by_turn(report: Report, metric: Metric) -> Chart:
    scale = Scale.of(metric)
    lines = []
    banded = len(report.arms) <= _MOST_BANDS
    for name, arm in report.arms.items():
        means = means_by_turn(arm, metric)
        lines.append(
            LineSeries(
                name,
                x=[turn.turn for turn in arm.per_turn],
                y=[mean.mean * scale.factor if mean else None for mean in means],
                bounds=[scale.bounds(m.ci95) if m else None for m in means] if banded else (),
                notes=[
                    f"{mean.passed} passed" if mean and mean.passed else f"{turn.n_active:,} active"
                    for turn, mean in zip(arm.per_turn, means, strict=True)
                ],
            )
        )
    return Chart(
        lines,
        title=f"{metric.name} by turn",
        x="Turn",
        y="% of turns" if scale.suffix else f"Mean, from {metric.low:g} to {metric.high:g}",
        caption=f"Over each arm's active sessions{', with 95% bands' if banded else ''}.",
    )


def deltas_by_turn(report: Report, metric: Metric) -> Chart | None:
    contrasts = [each for each in report.against_baseline(metric.name) if each.per_turn]
    if not contrasts:
        return None
    scale = Scale.of(metric)
    marks: list[Mark] = [Reference(y=0), *_noise_floor(contrasts[0], scale)]
    banded = len(contrasts) < _MOST_BANDS
    for each in contrasts:
        turns = each.per_turn
        marks.append(
            LineSeries(
                each.candidate,
                x=[turn.turn for turn in turns],
                y=[turn.delta * scale.factor for turn in turns],
                bounds=[scale.bounds(t.ci95) for t in turns] if banded else (),
                notes=[f"{plural(t.pairs, 'pair')}: {verdict(t.verdict)}" for t in turns],
                color=list(report.arms).index(each.candidate),
            )
        )
    if len(contrasts) == 1 and (start := contrasts[0].regression_starts) is not None:
        label = "drop starts" if contrasts[0].start_is_shown else "drop starts about here"
        marks.append(Reference(x=start, label=label))
    floor = "" if report.noise_floor else " No noise floor is on record."
    return Chart(
        marks,
        title=f"{metric.name} against {baseline_name(report)}",
        x="Turn",
        y="Delta, in points" if scale.suffix else "Delta",
        caption=f"Over the pairs in which both arms reached the turn.{floor}",
    )


def _noise_floor(contrast: Contrast, scale: Scale) -> list[LineSeries]:
    floors = {t.turn: t.noise_floor for t in contrast.per_turn if t.noise_floor is not None}
    bounds = [scale.bounds((-floor, floor)) for floor in floors.values()]
    zeros = [0.0] * len(floors)
    band = LineSeries("noise floor", list(floors), zeros, bounds, color="muted", dashed=True)
    return [band] if floors else []


def delta_intervals(report: Report, metric: Metric) -> Chart | None:
    """Many arms against the baseline, from the highest."""
    contrasts = sorted(report.against_baseline(metric.name), key=lambda each: -each.delta)
    if len(contrasts) < 2:
        return None
    scale = Scale.of(metric)
    points = [
        Points(
            verdict(each.verdict).text,
            x=[each.delta * scale.factor],
            y=[each.candidate],
            bounds=[scale.bounds(each.ci95)],
            color=verdict(each.verdict).tone,
        )
        for each in contrasts
    ]
    title = f"{metric.name}: deltas with 95% intervals"
    return Chart([Reference(x=0), *points], title, x="Points" if scale.suffix else "Delta")


def active_sessions(report: Report) -> Chart:
    lines = [
        LineSeries(name, x=[t.turn for t in arm.per_turn], y=[t.n_active for t in arm.per_turn])
        for name, arm in report.arms.items()
    ]
    most = max(arm.accounting.planned for arm in report.arms.values())
    return Chart(lines, "Active sessions", x="Turn", y="Sessions", y_range=(0, most * 1.05))


def end_reasons(report: Report) -> Chart:
    totals = sum((Counter(arm.session_end_reason) for arm in report.arms.values()), Counter[str]())
    names = list(report.arms)
    notes = [f"of {plural(arm.accounting.planned, 'session')}" for arm in report.arms.values()]
    other_colors = cycle(_OTHER_COLORS)
    bars = []
    for reason, _ in totals.most_common():
        counts = [arm.session_end_reason.get(reason, 0) for arm in report.arms.values()]
        color = _END_COLORS[reason] if reason in _END_COLORS else next(other_colors)
        bars.append(Bars(reason, counts, names, notes=notes, color=color))
    return Chart(bars, "End reasons", x="Sessions")
