"""The options and the way of printing that commands have in common."""

import sys
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from harness.core.redaction import redact

if TYPE_CHECKING:
    from pydantic import BaseModel

    from harness.analysis.result import Report
    from harness.report.blocks import Block
    from harness.runner.spending import Spending
    from harness.sweeps.run import SweepEstimate

ConfigArgument = Annotated[Path, typer.Argument(metavar="CONFIG", help="A YAML config.")]
ConfigOption = Annotated[Path, typer.Option("--config", help="A YAML config.")]
RunArgument = Annotated[Path, typer.Argument(metavar="RUN", help="A sealed run.")]
Json = Annotated[bool, typer.Option("--json", help="Print the result as JSON.")]
DryRun = Annotated[
    bool, typer.Option("--dry-run", help="Check the setup, and count new and reused calls.")
]
Fresh = Annotated[bool, typer.Option("--fresh", help="Make every call anew, and reuse none.")]
Ray = Annotated[
    str | None, typer.Option(metavar="ADDRESS", help="Spread the work over Ray, or `local`.")
]


def show(result: "BaseModel", render: Callable[[], list["Block"]], as_json: bool) -> None:
    """Print a command's result on standard output."""
    if as_json:
        sys.stdout.write(redact(result.model_dump_json(indent=2)) + "\n")
        return
    from harness.report.terminal import as_text

    sys.stdout.write(as_text(render(), styled=True) + "\n")


def show_estimate(estimate: "Spending | SweepEstimate", as_json: bool) -> None:
    show(estimate, lambda: ["\n".join(estimate.describe())], as_json)


def show_report(report: "Report", as_json: bool) -> None:
    """Print a report, and leave with its exit code."""
    from harness.report.layouts import render_report

    show(report, lambda: render_report(report, report.run), as_json)
    raise typer.Exit(report.exit_code)
