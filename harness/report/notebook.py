"""A report as Python shows it: in a notebook's cell, or from `print`."""

from harness.analysis.result import Report
from harness.report import arms, comparisons, summary
from harness.report.page import render_fragment
from harness.report.terminal import render_report
from harness.report.text import as_text


def render_printed(report: Report) -> str:
    return as_text(render_report(report))


def render_notebook(report: Report) -> str:
    results = comparisons.deltas(report) or [arms.means(report)]
    listings = [arms.completion(report), *results, arms.exclusions(report, 5)]
    return render_fragment("notebook.html", report=report, summary=summary, listings=listings)
