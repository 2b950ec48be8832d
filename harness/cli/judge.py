"""`harness rescore` and `harness judge`: a new instrument for old sessions, and trust in it."""

from pathlib import Path
from typing import Annotated, Any

import typer

import harness
from harness.cli.shared import (
    ConfigOption,
    DryRun,
    Fresh,
    Json,
    Ray,
    RunArgument,
    show,
    show_estimate,
    show_report,
)
from harness.core.errors import ExitCode, InputError

app = typer.Typer()
judge = typer.Typer(help="Measure the judge against people, or against another instrument.")
app.add_typer(judge, name="judge", no_args_is_help=True)

Baseline = Annotated[
    Path | None, typer.Option(metavar="RUN", help="The run that holds the other arm, if any.")
]
Store = Annotated[Path | None, typer.Option(help="The store, if not the run's own.")]
Sheets = Annotated[
    list[Path] | None, typer.Argument(metavar="[SHEET]...", help="The filled-in sheets.")
]
Field = Annotated[
    str | None,
    typer.Option(help="With no sheet, the field of imported replies.  [default: rating]"),
]
Criterion = Annotated[str | None, typer.Option(help="Use only this criterion's labels.")]


@app.command()
def rescore(
    runs: Annotated[
        list[Path], typer.Argument(metavar="RUN...", help="Sealed runs, or a folder of them.")
    ],
    config: ConfigOption,
    out: Annotated[
        Path | None,
        typer.Option(help="The new run, or a folder for several. The same one resumes."),
    ] = None,
    labelled: Annotated[
        bool, typer.Option("--labelled", help="Only try the judge on the turns that have labels.")
    ] = False,
    sheet: Annotated[
        list[Path] | None, typer.Option(help="For --labelled, if not the sheets last named.")
    ] = None,
    field: Field = None,
    metric: Criterion = None,
    sample: Annotated[int | None, typer.Option(metavar="N", help="Take N cases at random.")] = None,
    baseline: Annotated[
        bool, typer.Option("--baseline", help="Carry the pinned run and noise reruns over too.")
    ] = False,
    accept_exclusions: Annotated[
        bool,
        typer.Option("--accept-exclusions", help="Seal despite failed scores, marked invalid."),
    ] = False,
    dry_run: DryRun = False,
    fresh: Fresh = False,
    ray: Ray = None,
    as_json: Json = False,
) -> None:
    """Score stored sessions with a new rubric, judge, check or classifier. No arm is called."""
    from harness.agreement.rendering import render_tried
    from harness.report.blocks import Listing
    from harness.store.sealed import is_sealed

    options: dict[str, Any] = {"field": field, "metric": metric}
    if labelled:
        if len(runs) > 1 or out or sample is not None or baseline or accept_exclusions or ray:
            raise InputError(
                "--labelled reads one run and makes none, so it takes no --out, --sample, "
                "--baseline, --accept-exclusions or --ray"
            )
        arguments = runs[0], config, sheet or ()
        if dry_run:
            show_estimate(harness.dry_rescore_labelled(*arguments, **options), as_json)
        else:
            tried = harness.rescore_labelled(*arguments, **options, fresh=fresh)
            show(tried, lambda: render_tried(tried), as_json)
        return
    if sheet or field or metric:
        raise InputError("--sheet, --field and --metric are for --labelled")
    options = {"sample": sample, "baseline": baseline, "fresh": fresh}
    if dry_run:
        show_estimate(harness.dry_rescore(runs, config, **options), as_json)
        return
    if out is None:
        raise InputError("name the new run with --out")
    options |= {"accept_exclusions": accept_exclusions, "ray": ray}
    if len(runs) == 1 and is_sealed(runs[0]):
        show_report(harness.rescore(runs[0], config, out, **options), as_json)
    result = harness.rescore_many(runs, config, out, **options)
    rows = [[str(each.run), each.headline] for each in (*result.carried, *result.reports)]
    show(result, lambda: [Listing(["Run", "Result"], rows)], as_json)
    for code in (ExitCode.NO_MEASUREMENT, ExitCode.GATE_FAILED, ExitCode.CANNOT_TELL):
        if any(report.exit_code == code for report in result.reports):
            raise typer.Exit(code)


@judge.command()
def sample(
    run: RunArgument,
    out: Annotated[Path, typer.Option(help="The sheet to write.")] = Path("labels.csv"),
    cases: Annotated[int, typer.Option(help="How many cases.")] = 100,
    turns: Annotated[int, typer.Option(help="How many turns of each.")] = 1,
    seed: int = 0,
    baseline: Baseline = None,
    rubric: Annotated[Path | None, typer.Option(help="The run's rubric, if it moved.")] = None,
    as_json: Json = False,
) -> None:
    """Write a blind, random sheet of turns for people to label."""
    from harness.agreement.rendering import render_sheet

    sheet = harness.judge_sample(
        run, out, cases=cases, turns=turns, seed=seed, baseline=baseline, rubric=rubric
    )
    show(sheet, lambda: render_sheet(sheet, run), as_json)


@judge.command()
def agreement(
    run: RunArgument,
    sheets: Sheets = None,
    field: Field = None,
    metric: Criterion = None,
    baseline: Baseline = None,
    store: Store = None,
    as_json: Json = False,
) -> None:
    """Measure the judge against people's labels, and keep the result for later reports."""
    from harness.agreement.rendering import render_agreement

    result = harness.judge_agreement(
        run, sheets or (), field=field, metric=metric, baseline=baseline, store=store
    )
    show(result, lambda: render_agreement(result), as_json)


@judge.command()
def calibrate(
    run: RunArgument,
    sheets: Sheets = None,
    field: Field = None,
    metric: Criterion = None,
    baseline: Baseline = None,
    store: Store = None,
    as_json: Json = False,
) -> None:
    """Fit the map from the judge's scores to people's, for a config's `calibration`."""
    from harness.agreement.rendering import render_calibrated

    result = harness.judge_calibrate(
        run, sheets or (), field=field, metric=metric, baseline=baseline, store=store
    )
    show(result, lambda: render_calibrated(result), as_json)


@judge.command()
def bridge(
    old: Annotated[Path, typer.Argument(metavar="RUN")],
    new: Annotated[Path, typer.Argument(metavar="RESCORED_RUN")],
    metric: Annotated[
        list[str] | None, typer.Option(metavar="OLD=NEW", help="A criterion that was renamed.")
    ] = None,
    store: Store = None,
    as_json: Json = False,
) -> None:
    """Publish the offset between two instruments, from sessions that both have scored."""
    from harness.agreement.rendering import render_bridge

    names = (each.partition("=") for each in metric or ())
    renamed = {was.strip(): (now or was).strip() for was, _, now in names}
    result = harness.judge_bridge(old, new, metrics=renamed, store=store)
    show(result, lambda: render_bridge(result), as_json)
