"""Label a team's logs, train an engagement classifier on them, and write its card."""

import os
from collections.abc import Mapping, Sequence
from datetime import datetime
from pathlib import Path

from harness.core import jsonio
from harness.core.config.engagement import EngagementSpec, Precision
from harness.core.errors import InputError
from harness.core.redaction import redacted_for_good
from harness.files import values
from harness.files.documents import validate
from harness.files.opening import StrPath
from harness.logs.account import Account
from harness.logs.conversations import read_conversations
from harness.logs.sources import Logs, source_of
from harness.report.page import write_page
from harness.scoring.engagement.card import CARD_FILE, Card
from harness.store.files import replacing, write_atomically
from harness.training.examples import read_examples
from harness.training.labels import LabelKind, Labeller, Labelling
from harness.training.rendering import render_card
from harness.training.settings import Training, TrainingSettings


def label_engagement(
    logs: Logs,
    out: StrPath | None = None,
    *,
    kind: LabelKind = "return",
    hours: float = 6,
    exported_at: datetime | str | None = None,
    columns: Mapping[str, str] | None = None,
) -> Labelling:
    """Count the labels, and write the labelled conversations to `out` as JSONL.

    `return` labels a conversation by whether its user began another within `hours` of its end.
    `continued` labels a reply by whether the user answered it. `exported_at` is by default the
    last time in the logs.
    """
    if kind not in ("return", "continued"):
        raise InputError(f"the kind of label is `return` or `continued`, not `{kind}`")
    try:
        export_time = None if exported_at is None else values.moment(exported_at)
    except ValueError as error:
        raise InputError(f"--exported-at: {error}") from None
    path = None if out is None else Path(out)
    source = source_of(logs)
    folder = Path(source).resolve() if isinstance(source, str) else None
    if path and (path.suffix != ".jsonl" or (folder and path.resolve().is_relative_to(folder))):
        raise InputError(f"{path}: --out must be a .jsonl file apart from the logs")
    labeller = Labeller(read_conversations(logs, columns), kind, hours, export_time)
    second_pass = read_conversations(logs, columns, account=Account())  # told once is enough
    if path is None:
        return labeller.label(second_pass, lambda _: None)
    with replacing(path) as draft, draft.open("wb") as file:
        counts = labeller.label(
            second_pass, lambda each: file.write(jsonio.dumps(redacted_for_good(each)) + b"\n")
        )
    return counts.model_copy(update={"out": path})


def train_engagement(
    data: Logs,
    base: StrPath,
    out: StrPath,
    *,
    label: str = "label",
    columns: Mapping[str, str] | None = None,
    device: str = "auto",
    credit: str | None = None,
    note: str | None = None,
    **settings: float | str | None,
) -> Training:
    """Train a classifier into the folder `out`. After an interruption, the same call resumes.

    The settings are `head_only`, `holdout`, `max_length`, `epochs`, `learning_rate`, `batch_size`,
    `seed` and `dtype`. `credit` and `note` go on the card, and so into every report.
    """
    chosen = validate(TrainingSettings, settings, "training")
    examples = read_examples(data, label, columns)
    from harness.training.train import train

    training = train(examples, os.fspath(base), Path(out), chosen, device, credit, note)
    if training.card:
        _write_card(training.card, Path(out))
    return training


def evaluate_engagement(
    model: StrPath,
    data: Logs,
    out: StrPath | None = None,
    *,
    label: str = "label",
    by: Sequence[str] = (),
    against: str | None = None,
    columns: Mapping[str, str] | None = None,
    positive_class: str | None = None,
    device: str = "auto",
    dtype: Precision = "auto",
) -> Card:
    """Write `card.json` and `card.html` into the model's folder, or into `out`.

    `by` names fields to slice by, and `against` a numeric field that the slices' mean scores are
    correlated with in place of the label.
    """
    if out is None and not Path(model).is_dir():
        raise InputError(
            f"{model}: no such folder; for a hub model, say where its card goes: --out"
        )
    given = {"model": os.fspath(model), "label": positive_class, "device": device, "dtype": dtype}
    spec = validate(EngagementSpec, given, "evaluation")
    examples = read_examples(data, label, columns)
    from harness.scoring.engagement.classifier import Classifier
    from harness.training.evaluation import evaluate

    fields = [by] if isinstance(by, str) else by
    card = evaluate(Classifier(spec, Path.cwd()), examples, fields, against)
    _write_card(card, Path(out or model))
    return card


def _write_card(card: Card, folder: Path) -> None:
    write_atomically(folder / CARD_FILE, card.model_dump_json(indent=1) + "\n")
    write_page(folder / "card.html", "Classifier card", render_card(card))
