"""A classifier's card, and the steps that lead to it, for people."""

from pathlib import Path

from rich.console import Group, RenderableType

from harness.core.wording import estimate, number, percent, plural, share
from harness.report.charts import LineSeries, Points, Reference, chart
from harness.report.page import write_page
from harness.report.text import Cell, Listing, Toned, line, table
from harness.scoring.engagement.card import Card, Slicing
from harness.training.labels import Labelling
from harness.training.settings import Training

_UNITS = {"conversation": "conversations", "reply": "replies"}


def render_labelling(result: Labelling) -> RenderableType:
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
    return Group(*map(line, lines))


def render_training(result: Training) -> RenderableType:
    chosen = ", ".join(f"{name} {value}" for name, value in result.selection.chosen.items())
    counts = {
        "held out": result.held_out,
        "left out to split by both user and time": result.between_splits,
        "without a label": result.unlabelled,
    }
    others = "".join(f"; {count:,} {what}" for what, count in counts.items() if count)
    evaluate = f"No card yet: run `harness engagement evaluate {result.model} DATA` on other users."
    return Group(
        line(f"Trained {result.model} on {plural(result.trained_on, 'conversation')}{others}."),
        line(f"Chosen on validation data: {chosen}.\n"),
        render_card(result.card, result.model) if result.card else line(evaluate),
    )


def render_card(card: Card, folder: Path) -> RenderableType:
    tables = [_figures(card), *(_slices(card, each) for each in card.slicings)]
    return Group(
        line(_verdict(card)),
        line(_basis(card)),
        *(part for each in tables for part in (line(), table(*each))),
        line(),
        *map(line, _notes(card)),
        line(f"Card: {folder / 'card.html'}"),
    )


def write_card_page(card: Card, path: Path) -> None:
    bins = card.calibration
    calibration = chart(
        LineSeries("Perfect", [0.0, 1.0], [0.0, 1.0], dashed=True, color="muted"),
        LineSeries(
            "Observed",
            [each.mean_score for each in bins],
            [each.positive_rate for each in bins],
            notes=[f"{each.n:,} {_UNITS[card.unit]}" for each in bins],
            color=1,
        ),
        title="Labels against scores",
        x="Mean score",
        y="Share positive",
        x_range=(0, 1),
        y_range=(-0.03, 1.03),
    )
    rows: list[list[Cell]] = [
        [f"{b.low:.1f} to {b.high:.1f}", b.n, number(b.mean_score, 3), percent(b.positive_rate)]
        for b in bins
    ]
    write_page(
        path,
        "training/card.html",
        title="Classifier card",
        verdict=_verdict(card),
        basis=_basis(card),
        notes=_notes(card),
        figures=_figures(card),
        calibration=calibration,
        bins=Listing(["Scores", _UNITS[card.unit].title(), "Mean score", "Positive"], rows, "Bins"),
        slicings=[(_slices(card, each), _slice_chart(each)) for each in card.slicings],
    )


def _verdict(card: Card) -> Toned:
    if card.informative:
        return Toned("The classifier is informative: it beats chance on held-out users.", "good")
    cause = "it is not shown to beat chance" if card.auc_ci95 else "too few users have each label"
    return Toned(f"The classifier is uninformative: {cause}, so it cannot decide a gate.", "bad")


def _basis(card: Card) -> str:
    positive = f"{share(card.positives, card.n)} {_UNITS[card.unit]} are positive"
    return f"In {card.data}, {positive}, from {plural(card.users, 'user')}."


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


def _slice_chart(slicing: Slicing) -> str:
    slices = slicing.slices
    points = Points(
        "", [s.auc for s in slices], [s.value for s in slices], [s.auc_ci95 for s in slices]
    )
    return chart(points, Reference(x=0.5, label="chance"), title="ROC-AUC", x_range=(0, 1))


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
