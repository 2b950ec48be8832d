"""The files for people that go beside `report.json`."""

from pathlib import Path

from harness.analysis.result import Report
from harness.report.case_viewer import case_viewer
from harness.report.junit import render_junit
from harness.report.layouts import render_markdown, report_page
from harness.report.page import write_page
from harness.report.source import SessionTexts
from harness.store.files import write_atomically


def write_pages(report: Report, folder: Path, texts: SessionTexts) -> None:
    """Write report.html, report.md and junit.xml. The runs need their tables, and no manifest."""
    write_atomically(folder / "report.md", render_markdown(report))
    write_atomically(folder / "junit.xml", render_junit(report))
    cases, coverage = case_viewer(report, texts)
    write_page(
        folder / "report.html",
        report.suite.name,
        report_page(report),
        template="report.html",
        assets=["report/static/transcript.js", "report/static/cases.js"],
        cases=cases,
        coverage=coverage,
        has_changes=bool(report.contrasts),
    )
