"""Sheets, agreements and bridges in the terminal."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from harness.agreement.result import (
    Agreement,
    Bridge,
    Calibrated,
    Change,
    Changes,
    CriterionAgreement,
    Disagreement,
    MetricBridge,
    QuotedTurn,
    Sheet,
    Tried,
)
from harness.analysis.result import Delta, Kappas
from harness.analysis.scales import Scale
from harness.core.wording import estimate, number, plural, share
from harness.report.blocks import (
    Block,
    Commands,
    Headline,
    Listing,
    Notes,
)
from harness.report.next_steps import command
from harness.report.summary import verdict
from harness.report.text import Cell, Toned

_MOST_QUOTED = 5
_MOST_TURNS = 12


def render_sheet(sheet: Sheet, run: Path) -> list[Block]:
    return [
        f"Wrote {plural(sheet.turns, 'turn')} of {plural(sheet.cases, 'case')}: {sheet.path}\n"
        f"Give each rater a copy, to fill in: {', '.join(sheet.criteria)}.",
        Notes(sheet.notes),
        Commands(command("judge", "agreement", run, sheet.path)),
    ]


def render_agreement(agreement: Agreement) -> list[Block]:
    rows: list[list[Cell]] = [
        [
            f"{each.candidate} against {each.baseline}",
            each.metric,
            estimate(each.judged.delta, each.judged.ci95, signed=True),
            estimate(each.corrected.delta, each.corrected.ci95, signed=True),
            each.corrected.n,
            verdict(each.corrected.verdict),
        ]
        for each in agreement.corrections
    ]
    headers = ["Arms", "Metric", "Judge [95%]", "Corrected [95%]", "Labelled", "Verdict"]
    return [
        Toned(f"Judge {agreement.judge}, rubric {agreement.rubric}", "muted"),
        *(block for each in agreement.criteria for block in _criterion(each)),
        Listing(headers, rows, "Deltas, corrected by the labels"),
        Notes(agreement.notes),
        f"Kept in the store {agreement.store}.",
    ]


def _criterion(found: CriterionAgreement) -> Iterator[Block]:
    yield Headline(
        f"{found.metric}: kappa {estimate(found.kappa, found.ci95)} "
        f"on {plural(found.n, 'turn')} of {plural(found.sessions, 'session')}",
        detail=f"The judge matches {share(found.exact.count, found.exact.n)} labels exactly; "
        f"rank correlation {number(found.rank_correlation)}.",
    )
    sides: dict[str, Kappas | None] = {"Judge and people": found}
    if len(found.raters) > 1:
        sides |= {f"Judge and {rater}": each for rater, each in found.raters.items()}
    sides["Raters with each other"] = found.between_raters
    yield Listing(
        ["", "Kappa [95%]", "Weighted [95%]", "Turns"],
        [
            [name, estimate(k.kappa, k.ci95), estimate(k.weighted_kappa, k.weighted_ci95), k.n]
            for name, k in sides.items()
            if k
        ],
    )
    counts = found.confusion
    places = list(range(len(found.scale)))
    if len(places) > _MOST_TURNS:
        places = [i for i in places if any(counts[i]) or any(row[i] for row in counts)]
    yield Listing(
        ["People \\ judge", *(str(found.scale[i]) for i in places)],
        [[found.scale[i], *(counts[i][j] for j in places)] for i in places],
        "Confusion",
    )
    yield _worst(found)


def _worst(found: CriterionAgreement) -> Notes:
    worst = [
        (each, f"judge {number(each.score)}, people {', '.join(map(str, each.labels.values()))}")
        for each in found.worst
    ]
    return _quoted("Worst disagreements, in the tuning half of the cases", worst)


def render_tried(tried: Tried) -> list[Block]:
    calls = f"{plural(tried.calls, 'call')} of the judge, {tried.reused:,} of them reused."
    return [*_changes(tried, quoting=True), f"{calls} No run was made."]


def render_calibrated(calibrated: Calibrated) -> list[Block]:
    cuts = [
        f"{name}: {', '.join(f'{label} from {raw:.3f}' for label, raw in points.items())}"
        for name, points in calibrated.cut_points.items()
    ]
    cuts.insert(0, "Each label is given from this raw score upwards:")
    use = f"If you use the map, add this to a config:\ncalibration: {calibrated.path}"
    return [*_changes(calibrated, quoting=False), "\n".join(cuts), use]


def _changes(result: Changes, *, quoting: bool) -> Iterator[Block]:
    yield Toned(f"Judge {result.judge}, rubric {result.rubric}", "muted")
    for each in result.criteria:
        rows: list[list[Cell]] = [
            [
                f"{cases}: {name.replace('_', ' ')}",
                number(figure.before),
                number(figure.after),
                estimate(figure.delta, figure.ci95, signed=True),
                part.n,
            ]
            for cases, part in {"Tuning": each.tuning, "Held out": each.held_out}.items()
            for name, figure in part or ()
            if part and isinstance(figure, Change)
        ]
        yield Listing(["", "Before", "After", "Change [95%]", "Turns"], rows, each.metric)
        if kept := each.kept:
            kappa = f"kappa {estimate(kept.kappa, kept.ci95)} on {plural(kept.n, 'turn')}"
            yield f"After this change, reports and gates will have {kappa}."
            yield _worst(kept) if quoting else None
    yield Notes(result.notes)


def _quoted(title: str, turns: Sequence[tuple[QuotedTurn, str]]) -> Notes:
    sentences = []
    for turn, scores in turns[:_MOST_QUOTED]:
        lines = [f"{turn.arm}, case {turn.case_id}, turn {turn.turn}: {scores}"]
        texts = {"User": turn.user, "Reply": turn.reply, "Judge": turn.reason}
        if isinstance(turn, Disagreement):
            texts |= {f"Rater {name}": text for name, text in turn.comments.items()}
        for speaker, text in texts.items():
            if text is not None:
                lines.append(f"{speaker}: {' '.join(text.split()) or '(nothing)'}")
        sentences.append("\n".join(lines))
    return Notes(sentences, title)


def render_bridge(bridge: Bridge) -> list[Block]:
    changes = (
        f"{name}: {getattr(bridge.old, name) or 'none'} to {getattr(bridge.new, name) or 'none'}"
        for name in bridge.changed
    )
    return [
        Toned("\n".join(changes), "muted"),
        *(block for each in bridge.metrics for block in _offsets(each)),
        Notes(bridge.notes),
        f"Kept for `harness trend` in {bridge.path}",
    ]


def _offsets(bridge: MetricBridge) -> Iterator[Block]:
    scale = Scale.of(bridge.new)
    name = " to ".join(dict.fromkeys((bridge.old.name, bridge.new.name)))

    def rows(offsets: Mapping[str, Delta]) -> list[list[Cell]]:
        return [[key, scale.delta(offset), offset.n] for key, offset in offsets.items()]

    caveat = ", but it differs between arms" if bridge.differs_by_arm else ""
    yield Headline(
        f"{name}: offset {scale.delta(bridge.offset)}{caveat}",
        "bad" if caveat else "strong",
        f"The mean goes from {scale.value(bridge.old_mean)} to {scale.value(bridge.new_mean)} on "
        f"{plural(bridge.turns, 'turn')}; rank correlation {number(bridge.rank_correlation)}.",
    )
    if bridge.arm_gaps:
        gaps = ["", *map(scale.delta, bridge.arm_gaps.values())]
        by_arm = [[*row, gap] for row, gap in zip(rows(bridge.per_arm), gaps, strict=True)]
        yield Listing(["Arm", "Offset [95%]", "n", "Less the baseline's [95%]"], by_arm)
    by_turn = rows({str(turn): offset for turn, offset in bridge.per_turn.items()})
    more = f"The first {_MOST_TURNS} turns" if len(by_turn) > _MOST_TURNS else ""
    yield Listing(["Turn", "Offset [95%]", "n"], by_turn[:_MOST_TURNS], more)
    moved = [(each, f"{scale.value(each.old)} to {scale.value(each.new)}") for each in bridge.moved]
    yield _quoted("Turns that moved most", moved)
