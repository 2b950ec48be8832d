"""`harness sweep`."""

from pathlib import Path
from typing import Annotated, Any, Literal

import typer

import harness
from harness.cli.shared import DryRun, Fresh, Json, Ray, show, show_estimate

app = typer.Typer()


@app.command()
def sweep(
    sources: Annotated[
        list[Path],
        typer.Argument(metavar="CONFIG | RUN...", help="A config to play, or sealed runs to read."),
    ],
    budgets: Annotated[str, typer.Option(metavar="LIST", help="For one arm, such as 1000,2000.")],
    depths: Annotated[
        str | None,
        typer.Option(metavar="LIST", help="By default 0-8, or as far as a run goes."),
    ] = None,
    unit: Annotated[Literal["turns", "tokens"], typer.Option(help="Of the budgets.")] = "turns",
    out: Annotated[
        Path | None, typer.Option(metavar="DIR", help="The sweep's folder. The same one resumes.")
    ] = None,
    metric: Annotated[
        str | None, typer.Option(metavar="NAME", help="By default, the first.")
    ] = None,
    online: Annotated[
        Path | None, typer.Option(metavar="TABLE", help="The arms' online results.")
    ] = None,
    dry_run: DryRun = False,
    fresh: Fresh = False,
    ray: Ray = None,
    as_json: Json = False,
) -> None:
    """Find the depth and the number of cases that each budget is best spent on."""
    asked: dict[str, Any] = {
        "budgets": budgets,
        "depths": depths,
        "unit": unit,
        "metric": metric,
        "online": online,
        "fresh": fresh,
    }
    if dry_run:
        show_estimate(harness.dry_sweep(sources, out, **asked), as_json)
        return
    from harness.sweeps.rendering import render_sweep

    result = harness.sweep(sources, out, ray=ray, **asked)
    page = f"Charts: {result.page}" if result.page else None
    show(result, lambda: [*render_sweep(result), page], as_json)
