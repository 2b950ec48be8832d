"""`harness import`, `harness curate` and `harness fidelity`."""

from pathlib import Path
from typing import Annotated, Literal

import typer

import harness
from harness.cli.log_options import Column, DryRun, Logs, ReadsLogs, SkipUnreadable, column_mapping
from harness.cli.shared import ConfigOption, Fresh, Json, Ray, show, show_report

app = typer.Typer()

Seed = Annotated[int | None, typer.Option(help="In place of the config's.")]


@app.command("import", cls=ReadsLogs)
def import_(
    logs: Logs,
    out: Annotated[Path, typer.Option(metavar="RUN", help="A new folder for the run.")],
    arm: Annotated[
        str | None, typer.Option(metavar="NAME", help="Put all conversations under this arm.")
    ] = None,
    baseline: Annotated[
        str | None, typer.Option(metavar="ARM", help="The arm that the others are compared with.")
    ] = None,
    column: Column = None,
    skip_unreadable: SkipUnreadable = False,
    dry_run: DryRun = False,
    as_json: Json = False,
) -> None:
    """Make a run from conversations that were held elsewhere."""
    report = harness.import_logs(
        logs,
        out,
        columns=column_mapping(column),
        arm=arm,
        baseline=baseline,
        skip_unreadable=skip_unreadable,
    )
    show_report(report, as_json)


@app.command(cls=ReadsLogs)
def curate(
    logs: Logs,
    config: ConfigOption,
    top_k: Annotated[int, typer.Option(metavar="K", help="How many cases to write.")],
    out: Annotated[
        Path, typer.Option(metavar="SUITE", help="A .jsonl file or a folder. The same one resumes.")
    ],
    cutoff: Annotated[
        Literal["critical", "last"] | None, typer.Option(help="`last` is a baseline.")
    ] = None,
    order: Annotated[
        Literal["ranked", "random"] | None, typer.Option(help="`random` is a baseline.")
    ] = None,
    seed: Seed = None,
    column: Column = None,
    skip_unreadable: SkipUnreadable = False,
    fresh: Fresh = False,
    ray: Ray = None,
    dry_run: DryRun = False,
    as_json: Json = False,
) -> None:
    """Pick the turns in logs at which assistants differ most, and write them as a suite."""
    from harness.curate.rendering import render_curation

    curation = harness.curate_suite(
        logs,
        config,
        top_k,
        out,
        columns=column_mapping(column),
        cutoff=cutoff,
        order=order,
        seed=seed,
        skip_unreadable=skip_unreadable,
        fresh=fresh,
        ray=ray,
    )
    show(curation, lambda: render_curation(curation), as_json)


@app.command(cls=ReadsLogs)
def fidelity(
    logs: Logs,
    config: ConfigOption,
    sample: Annotated[int, typer.Option(metavar="N", help="How many logged replies.")] = 200,
    seed: Seed = None,
    column: Column = None,
    skip_unreadable: SkipUnreadable = False,
    dry_run: DryRun = False,
    as_json: Json = False,
) -> None:
    """Compare the simulated user's next turns with those of the real users in logs."""
    from harness.curate.rendering import render_fidelity

    result = harness.simulator_fidelity(
        logs,
        config,
        sample=sample,
        columns=column_mapping(column),
        seed=seed,
        skip_unreadable=skip_unreadable,
    )
    show(result, lambda: render_fidelity(result), as_json)
