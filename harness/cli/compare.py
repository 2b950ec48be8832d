"""`harness report`, `compare`, `pin`, `noise` and `trend`: from sealed runs to decisions."""

from pathlib import Path
from typing import Annotated

import typer

import harness
from harness.cli.shared import (
    ConfigArgument,
    DryRun,
    Json,
    Ray,
    RunArgument,
    show,
    show_estimate,
    show_report,
)

app = typer.Typer()


@app.command()
def report(run: RunArgument, as_json: Json = False) -> None:
    """Verify a run's files and print its report. The exit code is the run's."""
    show_report(harness.load_report(run), as_json)


@app.command()
def compare(
    baseline: Annotated[Path, typer.Argument(metavar="BASELINE_RUN")],
    candidate: Annotated[Path, typer.Argument(metavar="CANDIDATE_RUN")],
    config: Annotated[
        Path | None,
        typer.Option(help="A config whose gate and store take the place of the candidate run's."),
    ] = None,
    common: Annotated[
        bool, typer.Option("--common", help="Compare the identical cases, at the smaller depth.")
    ] = False,
    baseline_arm: Annotated[
        str | None, typer.Option(metavar="ARM", help="Use only this arm of the baseline run.")
    ] = None,
    candidate_arm: Annotated[
        str | None, typer.Option(metavar="ARM", help="Use only this arm of the candidate run.")
    ] = None,
    out: Annotated[
        Path | None,
        typer.Option(help="A folder for report.json, report.html, report.md and junit.xml."),
    ] = None,
    as_json: Json = False,
) -> None:
    """Pair two sealed runs by case and apply the gate, with no model loaded."""
    from harness.report.layouts import render_report

    arms = {"baseline_arm": baseline_arm, "candidate_arm": candidate_arm}
    report = harness.compare(baseline, candidate, config=config, common=common, out=out, **arms)
    show(report, lambda: render_report(report, out), as_json)
    raise typer.Exit(report.exit_code)


@app.command()
def pin(
    run: RunArgument,
    arm: Annotated[
        str | None, typer.Option("--arm", metavar="ARM", help="The arm, if the run has several.")
    ] = None,
    store: Annotated[Path | None, typer.Option(help="The store, if not the run's own.")] = None,
    as_json: Json = False,
) -> None:
    """Make a run the baseline that later runs of one arm are compared with and gated against."""
    pinned = harness.pin(run, arm=arm, store=store)
    said = f"{pinned.arm} of {pinned.run} is now the baseline of the store {pinned.store}."
    show(pinned, lambda: [said], as_json)


@app.command()
def noise(
    config: ConfigArgument,
    reruns: Annotated[int | None, typer.Option(help="How many.  [default: 5]")] = None,
    arm: Annotated[
        str | None, typer.Option("--arm", metavar="ARM", help="The arm, if not the first.")
    ] = None,
    out: Annotated[
        Path | None, typer.Option(help="A folder in the store. The same one resumes.")
    ] = None,
    dry_run: DryRun = False,
    ray: Ray = None,
    as_json: Json = False,
) -> None:
    """Rerun the baseline arm with fresh samples, and keep the noise floors for later runs."""
    if dry_run:
        show_estimate(harness.dry_noise(config, reruns=reruns, arm=arm), as_json)
        return
    show_report(harness.noise(config, reruns=reruns, arm=arm, out=out, ray=ray), as_json)


@app.command()
def trend(
    store: Annotated[Path, typer.Argument(metavar="[STORE]")] = Path("runs"),
    out: Annotated[Path | None, typer.Option(help="The page, if not STORE/trend.html.")] = None,
    as_json: Json = False,
) -> None:
    """Chart a store's runs over time. The line breaks wherever the instrument changed."""
    from harness.trends.rendering import render_trend

    result = harness.trend(store, out=out)
    show(result, lambda: render_trend(result), as_json)
