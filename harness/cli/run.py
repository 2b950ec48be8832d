"""`harness init` and `harness run`."""

from pathlib import Path
from typing import Annotated, Any

import typer

import harness
from harness.cli.shared import DryRun, Fresh, Json, Ray, show, show_estimate, show_report

app = typer.Typer()


@app.command()
def init(
    folder: Annotated[Path, typer.Argument(metavar="[DIR]")] = Path(),
    base_url: Annotated[
        str | None, typer.Option(metavar="URL", help="A server whose model plays the roles.")
    ] = None,
    model: Annotated[
        str | None, typer.Option(metavar="NAME", help="Which model, if the server has several.")
    ] = None,
    api_key_env: Annotated[
        str | None, typer.Option(metavar="NAME", help="The variable that holds the server's key.")
    ] = None,
    agent: Annotated[
        str | None, typer.Option(metavar="MODULE:NAME", help="Your own agent, as the arm.")
    ] = None,
    as_json: Json = False,
) -> None:
    """Write a project that runs: on your server, on your agent, or on a small local model."""
    starter = harness.init(
        folder, base_url=base_url, model=model, api_key_env=api_key_env, agent=agent
    )
    lines = [f"Wrote {path}" for path in starter.files]
    lines += [f"To do: {starter.to_do}"] if starter.to_do else []
    lines += [f"Next: harness run {starter.config}"]
    show(starter, lambda: ["\n".join(lines)], as_json)


@app.command()
def run(
    config: Annotated[
        Path, typer.Argument(metavar="[CONFIG]", help="A YAML config, or its folder.")
    ] = Path("harness.yaml"),
    out: Annotated[
        Path | None, typer.Option(metavar="RUN", help="The run's folder. The same one resumes.")
    ] = None,
    dry_run: DryRun = False,
    cases: Annotated[
        list[str] | None,
        typer.Option("--case", metavar="ID", help="Play and show only this case. Repeatable."),
    ] = None,
    arms: Annotated[
        list[str] | None,
        typer.Option("--arm", metavar="NAME", help="Play only this arm. Repeatable."),
    ] = None,
    limit: Annotated[int | None, typer.Option(metavar="K", help="Use the first K cases.")] = None,
    depth: Annotated[int | None, typer.Option(help="User turns after the case's own.")] = None,
    seed: Annotated[int | None, typer.Option(help="In place of the config's.")] = None,
    stop_early: Annotated[
        bool, typer.Option("--stop-early", help="Stop each arm once its verdict is settled.")
    ] = False,
    stop_on: Annotated[
        str | None, typer.Option(metavar="METRIC", help="Stop early, on this metric's verdict.")
    ] = None,
    record: Annotated[
        bool, typer.Option("--record", help="Add new calls to the config's cassettes.")
    ] = False,
    accept_exclusions: Annotated[
        bool,
        typer.Option("--accept-exclusions", help="Seal despite failed sessions, marked invalid."),
    ] = False,
    fresh: Fresh = False,
    ray: Ray = None,
    as_json: Json = False,
) -> None:
    """Roll out every case with every arm, score each turn, and compare the arms."""
    options: dict[str, Any] = {"limit": limit, "depth": depth, "seed": seed, "fresh": fresh}
    options |= {"stop_early": stop_on or stop_early, "record": record}
    options |= {"cases": cases or [], "arms": arms or []}
    if dry_run:
        show_estimate(harness.dry_run(config, **options), as_json)
        return
    report = harness.run(config, out, accept_exclusions=accept_exclusions, ray=ray, **options)
    if not cases:
        show_report(report, as_json)
    from harness.explaining.showing import render_played

    show(report, lambda: render_played(report, options["cases"]), as_json)
    raise typer.Exit(report.exit_code)
