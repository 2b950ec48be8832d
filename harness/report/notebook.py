"""A report as Python shows it: in a notebook's cell, or from `print`."""

from harness.analysis.result import Report
from harness.report.layouts import render_report
from harness.report.page import as_notebook_cell
from harness.report.terminal import as_text


def render_printed(report: Report) -> str:
    return as_text(render_report(report, report.run))


def render_notebook(report: Report) -> str:
    return as_notebook_cell(render_report(report, report.run))
