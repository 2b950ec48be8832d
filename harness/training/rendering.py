"""A classifier's card, and the steps that lead to it, for people."""

from harness.core.wording import estimate, number, percent, plural, share
from harness.report.blocks import (
    Block,
    Folded,
    Headline,
    Listing,
    Notes,
    Section,
    SideBySide,
)
from harness.report.charts import Chart, LineSeries, Points, Reference
from harness.report.text import Cell
from harness.scoring.engagement.card import Card, Slicing
from harness.training.labels import Labelling
from harness.training.settings import Training

_UNITS = {"conversation": "conversations", "reply": "replies"}


def render_labelling(result: Labelling) -> list[Block]:
    labelled = result.positive + result.negative
    units = _UNITS[result.unit]
    event = "answered" if result.kind == "continued" else f"came back within {result.hours:g} hours"
    left_out = {
        "Without a user id or a time": result.without_user_or_time,
        "Without a reply": result.without_reply,
    }
    lines = [
        f"Positive, the user {event}: {share(result.positive, labelled)} {units}",
        f"Negative: {share(result.negative, labelled)} {units}",
        f"Unresolved, so left out: {share(result.unresolved, result.conversations)} conversations",
        *(f"{why}, so left out: {plural(n, 'conversation')}" for why, n in left_out.items() if n),
    ]
    if result.exported_at:
        lines.append(f"Export time: {result.exported_at:%Y-%m-%d %H:%M:%S} UTC")
    if result.without_duration:
        counted = plural(result.without_duration, "conversation")
        lines.append(f"Only one timestamp, taken as both start and end: {counted}")
    lines.append(f"Written to {result.out}" if result.out else "Add --out FILE to write them.")
    return ["\n".join(lines)]


def render_training(result: Training) -> list[Block]:
    chosen = ", ".join(f"{name} {value}" for name, value in result.selection.chosen.items())
    counts = {
        "held out": result.held_out,
        "left out to split by both user and time": result.between_splits,
        "without a label": result.unlabelled,
    }
    others = "".join(f"; {count:,} {what}" for what, count in counts.items() if count)
    evaluate = f"No card yet: run `harness engagement evaluate {result.model} DATA` on other users."
    return [
        f"Trained {result.model} on {plural(result.trained_on, 'conversation')}{others}.\n"
        f"Chosen on validation data: {chosen}.",
        *(render_card(result.card) if result.card else []),
        f"Card: {result.model / 'card.html'}" if result.card else evaluate,
    ]


def render_card(card: Card) -> list[Block]:
    slices = [SideBySide([_slices(card, each), _slice_chart(each)]) for each in card.slicings]
    return [
        _headline(card),
        Notes(_notes(card)),
        Section("Figures", [_figures(card)]),
        Section("Calibration", _calibration(card)),
        Section("Slices", slices),
    ]


def _headline(card: Card) -> Headline:
    positive = f"{share(card.positives, card.n)} {_UNITS[card.unit]} are positive"
    basis = f"In {card.data}, {positive}, from {plural(card.users, 'user')}."
    if card.informative:
        verdict = "The classifier is informative: it beats chance on held-out users."
    else:
        why = "it is not shown to beat chance" if card.auc_ci95 else "too few users have each label"
        verdict = f"The classifier is uninformative: {why}, so it cannot decide a gate."
    return Headline(verdict, "good" if card.informative else "bad", basis)


def _calibration(card: Card) -> list[Block]:
    bins, units = card.calibration, _UNITS[card.unit]
    scores, rates = [each.mean_score for each in bins], [each.positive_rate for each in bins]
    lines = [
        LineSeries("Perfect", [0.0, 1.0], [0.0, 1.0], dashed=True, color="muted"),
        LineSeries("Observed", scores, rates, notes=[f"{b.n:,} {units}" for b in bins], color=1),
    ]
    rows: list[list[Cell]] = [
        [f"{b.low:.1f} to {b.high:.1f}", b.n, number(b.mean_score, 3), percent(b.positive_rate)]
        for b in bins
    ]
    return [
        Chart(
            lines, "Labels against scores", "Mean score", "Share positive", (0, 1), (-0.03, 1.03)
        ),
        Folded("Bins", [Listing(["Scores", units.title(), "Mean score", "Positive"], rows)]),
    ]


def _figures(card: Card) -> Listing:
    rows: list[list[Cell]] = [
        ["ROC-AUC", estimate(card.auc, card.auc_ci95, 3)],
        ["ROC-AUC of reply length alone", number(card.length_auc, 3)],
        ["ROC-AUC of turn index alone", number(card.turn_auc, 3)],
        ["PR-AUC", estimate(card.pr_auc, card.pr_auc_ci95, 3)],
        ["Brier score", number(card.brier, 3)],
        ["Log loss", number(card.log_loss, 3)],
        ["Calibration error", number(card.calibration_error, 3)],
    ]
    return Listing(["Measure", "Value [95% interval]"], rows)


def _slices(card: Card, slicing: Slicing) -> Listing:
    rows: list[list[Cell]] = [
        [
            s.value,
            s.n,
            number(s.mean_score, 3),
            percent(s.positive_rate),
            estimate(s.auc, s.auc_ci95),
        ]
        for s in slicing.slices
    ]
    title = f"By {slicing.by}"
    if slicing.correlation is not None:
        title += f": mean score and mean {card.against} have r = {number(slicing.correlation)}"
    headers = [slicing.by, _UNITS[card.unit].title(), "Mean score", "Positive", "ROC-AUC"]
    return Listing(headers, rows, title)


def _slice_chart(slicing: Slicing) -> Chart:
    slices = slicing.slices
    points = Points(
        "", [s.auc for s in slices], [s.value for s in slices], [s.auc_ci95 for s in slices]
    )
    return Chart([points, Reference(x=0.5, label="chance")], "ROC-AUC", x_range=(0, 1))


def _notes(card: Card) -> list[str]:
    counts = {
        "Left out as also in training": card.dropped.in_training,
        "Left out as their user is in training": card.dropped.user_in_training,
        "Left out for want of a label": card.dropped.unlabelled,
    }
    notes = [f"{why}: {plural(n, 'conversation')}." for why, n in counts.items() if n]
    if card.truncated_replies:
        notes.append(f"Replies read without their oldest context: {card.truncated_replies:,}.")
    if not card.overlap_checked:
        notes.append("The model has no record of its training data, so overlap was not checked.")
    for name, auc in (("Reply length", card.length_auc), ("Turn index", card.turn_auc)):
        if card.informative and card.auc_ci95 and max(auc, 1 - auc) >= card.auc_ci95[0]:
            notes.append(f"{name} alone tells the labels apart about as well.")
    if card.note:
        notes.append(card.note)
    if card.credit:
        notes.append(f"Data: {card.credit}")
    return [*notes, "Scores are for comparing arms. They measure neither lift nor users' welfare."]
