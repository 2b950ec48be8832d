"""`harness explain`, `show` and `export`: from a verdict to the turns behind it."""

from pathlib import Path
from typing import Annotated, Any

import typer

import harness
from harness.cli.shared import DryRun, Json, RunArgument, show, show_estimate
from harness.core.wording import plural

app = typer.Typer()

Baseline = Annotated[
    Path | None, typer.Option(metavar="RUN", help="A run to take the baseline from.")
]
BaselineArm = Annotated[
    str | None, typer.Option(metavar="ARM", help="The arm to take from that run.")
]


@app.command()
def explain(
    run: RunArgument,
    baseline: Baseline = None,
    baseline_arm: BaselineArm = None,
    arm: Annotated[
        str | None, typer.Option("--arm", metavar="NAME", help="Explain only this candidate.")
    ] = None,
    no_judge: Annotated[bool, typer.Option("--no-judge", help="Call no model.")] = False,
    config: Annotated[
        Path | None, typer.Option(help="A config whose judge takes the place of the run's.")
    ] = None,
    dry_run: DryRun = False,
    as_json: Json = False,
) -> None:
    """Say what the candidate does differently where it loses."""
    from harness.explaining.rendering import render_explanation

    options: dict[str, Any] = {"baseline": baseline, "baseline_arm": baseline_arm, "arm": arm}
    options |= {"judge": not no_judge, "config": config}
    if dry_run:
        show_estimate(harness.dry_explain(run, **options), as_json)
        return
    result = harness.explain(run, **options)
    show(result, lambda: render_explanation(result), as_json)


@app.command("show")
def show_case(
    run: RunArgument,
    case: Annotated[str, typer.Argument(metavar="CASE", help="A case's id.")],
    baseline: Baseline = None,
    baseline_arm: BaselineArm = None,
    arms: Annotated[
        list[str] | None,
        typer.Option("--arm", metavar="NAME", help="Show only this arm of the run. Repeatable."),
    ] = None,
    as_json: Json = False,
) -> None:
    """Print one case, with each arm's turns and scores."""
    from harness.explaining.showing import render_case

    result = harness.show(run, case, baseline=baseline, baseline_arm=baseline_arm, arms=arms or [])
    show(result, lambda: render_case(result), as_json)


@app.command()
def export(
    run: RunArgument,
    kind: Annotated[str, typer.Option("--as", metavar="turns|pairs|cases", help="What to write.")],
    out: Annotated[Path, typer.Option(metavar="FILE", help="A new .jsonl file.")],
    baseline: Baseline = None,
    baseline_arm: BaselineArm = None,
    as_json: Json = False,
) -> None:
    """Write a run's turns, its preference pairs, or a suite cut at the turns that failed."""
    result = harness.export(run, kind, out, baseline=baseline, baseline_arm=baseline_arm)
    show(result, lambda: [f"Wrote {plural(result.rows, kind[:-1])} to {out}."], as_json)
