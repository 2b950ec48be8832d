"""`harness engagement label|train|evaluate`."""

from pathlib import Path
from typing import Annotated, Literal

import typer

import harness
from harness.cli.log_options import Column, DryRun, Logs, ReadsLogs, column_mapping
from harness.cli.shared import Json, show

app = typer.Typer()
group = typer.Typer(help="Train an engagement classifier on your own logs.", no_args_is_help=True)
app.add_typer(group, name="engagement")

Data = Annotated[str, typer.Argument(metavar="DATA", help="Conversations with labels.")]
Label = Annotated[
    str, typer.Option(metavar="FIELD", help="The field of a conversation or reply with its label.")
]
Device = Annotated[str, typer.Option(help="auto, cpu or cuda:N; to evaluate, also all.")]
Dtype = Annotated[
    Literal["auto", "float32", "bfloat16", "float16"], typer.Option(help="Of the backbone.")
]


@group.command(cls=ReadsLogs)
def label(
    logs: Logs,
    out: Annotated[
        Path | None, typer.Option(help="Write the labelled logs here, as JSONL.")
    ] = None,
    kind: Annotated[
        Literal["return", "continued"],
        typer.Option(help="The user began another conversation, or answered the reply."),
    ] = "return",
    hours: Annotated[float, typer.Option(help="The window after a conversation's end.")] = 6,
    exported_at: Annotated[
        str | None, typer.Option(metavar="TIME", help="By default, the last time in the logs.")
    ] = None,
    column: Column = None,
    dry_run: DryRun = False,
    as_json: Json = False,
) -> None:
    """Derive labels from what users did next."""
    from harness.training.rendering import render_labelling

    result = harness.label_engagement(
        logs, out, kind=kind, hours=hours, exported_at=exported_at, columns=column_mapping(column)
    )
    show(result, lambda: render_labelling(result), as_json)


@group.command(cls=ReadsLogs)
def train(
    data: Data,
    base: Annotated[str, typer.Option(metavar="MODEL", help="A causal model or an encoder.")],
    out: Annotated[Path, typer.Option(metavar="DIR", help="The same --out resumes.")],
    head_only: Annotated[
        bool, typer.Option("--head-only", help="Fit a linear head on the frozen model.")
    ] = False,
    holdout: Annotated[float, typer.Option(help="The share kept back for the card.")] = 0.1,
    label: Label = "label",
    max_length: Annotated[int | None, typer.Option(help="Tokens read for one reply.")] = None,
    epochs: Annotated[int, typer.Option(help="Fine-tuning keeps the best of these.")] = 3,
    learning_rate: Annotated[float, typer.Option(help="The peak, in fine-tuning.")] = 2e-5,
    batch_size: Annotated[int, typer.Option(help="Conversations in a fine-tuning step.")] = 16,
    seed: int = 0,
    credit: Annotated[str | None, typer.Option(help="Whose data it is, for the card.")] = None,
    note: Annotated[str | None, typer.Option(help="A caution, for the card.")] = None,
    device: Device = "auto",
    dtype: Dtype = "auto",
    column: Column = None,
    dry_run: DryRun = False,
    as_json: Json = False,
) -> None:
    """Train a classifier, and write its card from held-out users."""
    from harness.training.rendering import render_training

    result = harness.train_engagement(
        data,
        base,
        out,
        head_only=head_only,
        holdout=holdout,
        label=label,
        max_length=max_length,
        epochs=epochs,
        learning_rate=learning_rate,
        batch_size=batch_size,
        seed=seed,
        credit=credit,
        note=note,
        device=device,
        dtype=dtype,
        columns=column_mapping(column),
    )
    show(result, lambda: render_training(result), as_json)


@group.command(cls=ReadsLogs)
def evaluate(
    model: Annotated[str, typer.Argument(metavar="DIR", help="A classifier's folder or hub id.")],
    data: Data,
    out: Annotated[
        Path | None, typer.Option(help="A folder for the card, in place of DIR.")
    ] = None,
    label: Label = "label",
    by: Annotated[
        list[str] | None, typer.Option(metavar="FIELD", help="Slice by it; may be repeated.")
    ] = None,
    against: Annotated[
        str | None, typer.Option(metavar="FIELD", help="A number to correlate slices' means with.")
    ] = None,
    positive_class: Annotated[
        str | None, typer.Option(metavar="NAME", help="The model's class that means engaged.")
    ] = None,
    device: Device = "auto",
    dtype: Dtype = "auto",
    column: Column = None,
    dry_run: DryRun = False,
    as_json: Json = False,
) -> None:
    """Write a classifier's card, from users it was not trained on."""
    from harness.training.rendering import render_card

    card = harness.evaluate_engagement(
        model,
        data,
        out,
        label=label,
        by=by or (),
        against=against,
        positive_class=positive_class,
        device=device,
        dtype=dtype,
        columns=column_mapping(column),
    )
    page = Path(out or model) / "card.html"
    show(card, lambda: [*render_card(card), f"Card: {page}"], as_json)
