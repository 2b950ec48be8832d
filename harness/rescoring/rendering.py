"""A table of rescored runs for the terminal."""

from collections.abc import Sequence

from rich.console import RenderableType

from harness.analysis.result import Report
from harness.report.text import table


def render_rescored(reports: Sequence[Report]) -> RenderableType:
    return table(["Run", "Result"], [[str(report.run), report.headline] for report in reports])
