"""`harness online`: forecast A/B results from offline runs, and audit the forecasts."""

from datetime import datetime
from pathlib import Path
from typing import Annotated

import typer

import harness
from harness.cli.shared import Json, RunArgument, show

app = typer.Typer()
online = typer.Typer(
    help="Forecast A/B results from offline runs, and audit the forecasts.", no_args_is_help=True
)
app.add_typer(online, name="online")

Table = Annotated[
    Path,
    typer.Argument(metavar="TABLE", help="A joined table, or online results with --offline."),
]
Offline = Annotated[
    list[Path] | None,
    typer.Option(metavar="TABLE", help="An exported table, or a folder of them. May be repeated."),
]
Features = Annotated[
    list[str] | None,
    typer.Option(
        "--feature", metavar="COLUMN", help="A column known before exposure. May be repeated."
    ),
]
Experiment = Annotated[
    str | None, typer.Option(metavar="NAME", help="The experiment's name in the online results.")
]
Control = Annotated[
    str | None, typer.Option(metavar="ARM", help="The control, if it is not the first arm.")
]


@online.command()
def export(
    run: RunArgument,
    out: Annotated[Path | None, typer.Option(help="A .csv or .parquet file to write.")] = None,
    experiment: Experiment = None,
    control: Control = None,
    all_pairs: Annotated[
        bool, typer.Option("--all-pairs", help="Also contrast the treatments with each other.")
    ] = False,
    as_json: Json = False,
) -> None:
    """Write a run's contrasts with their features."""
    from harness.online.rendering import render_export

    result = harness.online_export(
        run, out, experiment=experiment, control=control, all_pairs=all_pairs
    )
    show(result, lambda: render_export(result), as_json)


@online.command()
def fit(
    table: Table,
    out: Annotated[Path, typer.Option(help="Where to freeze the map.")] = Path("map.json"),
    offline: Offline = None,
    features: Features = None,
    freeze: Annotated[
        datetime | None,
        typer.Option(formats=["%Y-%m-%d"], help="Leave later experiments for the audit."),
    ] = None,
    instrument: Annotated[
        Path | None,
        typer.Option(metavar="RUN", help="A run measured as the table was, if it does not say."),
    ] = None,
    as_json: Json = False,
) -> None:
    """Select features on past experiments, fit a map and freeze it."""
    from harness.online.rendering import render_map

    result = harness.online_fit(
        table,
        out,
        offline=offline or (),
        features=features or (),
        freeze=freeze.date() if freeze else None,
        instrument=instrument,
    )
    show(result, lambda: render_map(result, out), as_json)


@online.command()
def predict(
    run: RunArgument,
    map_path: Annotated[Path, typer.Option("--map", help="A frozen map.")],
    experiment: Experiment = None,
    control: Control = None,
    horizon_days: Annotated[
        float | None, typer.Option(help="A horizon of the map, if not its reference.")
    ] = None,
    features: Annotated[
        Path | None,
        typer.Option(metavar="TABLE", help="By treatment, the features that the run lacks."),
    ] = None,
    store: Annotated[
        Path | None, typer.Option(help="Where the ledger is, if not the folder that holds the run.")
    ] = None,
    as_json: Json = False,
) -> None:
    """Rank a run's arms for experiment slots, and put the forecasts on record."""
    from harness.report.forecast import render_forecast

    result = harness.online_predict(
        run,
        map_path,
        experiment=experiment,
        control=control,
        horizon_days=horizon_days,
        features=features,
        store=store,
    )
    show(result, lambda: render_forecast(result), as_json)


@online.command()
def audit(
    table: Table,
    map_path: Annotated[
        Path | None, typer.Option("--map", help="A frozen map; without one, the raw score.")
    ] = None,
    offline: Offline = None,
    features: Features = None,
    store: Annotated[
        Path | None, typer.Option(help="Where the ledger of forecasts is, if not in runs.")
    ] = None,
    page: Annotated[
        Path | None, typer.Option("--out", help="An .html page to write, with the plots.")
    ] = None,
    as_json: Json = False,
) -> None:
    """Measure how well offline calls agree with online results."""
    from harness.online.audit_rendering import render_audit

    result = harness.online_audit(
        table, map_path, offline=offline or (), features=features or (), store=store, page=page
    )
    show(result, lambda: render_audit(result), as_json)
