"""A report as JUnit XML. It is green exactly when the command exits with 0."""

from collections.abc import Iterator
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from harness.analysis.result import Report
from harness.report import next_steps
from harness.report.blocks import Listing, without_empty_columns
from harness.report.comparisons import turn_accounts
from harness.report.text import cell_text, plain

# A check that cannot tell is an error: CI would show a skipped one as safe.
_PROBLEMS = {"fail": "failure", "cannot_tell": "error", "invalid": "error"}


def render_junit(report: Report) -> bytes:
    root = Element("testsuites", name="harness")
    suite = SubElement(root, "testsuite", name=plain(report.suite.name))
    suite.set("timestamp", f"{report.runs[-1].created_at:%Y-%m-%dT%H:%M:%S}")
    facts = {"run": report.runs[-1].id, "instrument": report.instrument.hash}
    gate = report.gate
    if gate:
        facts |= {"gate": gate.outcome, "policy": gate.policy_hash}
    properties = SubElement(suite, "properties")
    for name, value in facts.items():
        SubElement(properties, "property", name=name, value=plain(value))

    invalid = gate.reasons if gate and gate.outcome == "invalid" else report.invalid_reasons
    outcome = "invalid" if invalid else "pass"
    _add_case(suite, "harness", "valid measurement", outcome, " ".join(invalid) or report.headline)
    for check in gate.checks if gate else ():
        group = f"gate.{check.candidate}"
        details: list[str] = []
        if check.outcome != "pass":  # CI shows the text of a failure, and seldom the suite's output
            details += _lines(*next_steps.where_it_lost(report, [check]))
            details += next_steps.commands(report, [check])
        _add_case(suite, group, check.name, check.outcome, check.reason, *details)
    lines = [report.headline, *report.notes, *_lines(turn_accounts(report))]
    SubElement(suite, "system-out").text = plain("\n".join(lines))

    for total, tag in {"tests": "testcase", "failures": "failure", "errors": "error"}.items():
        for element in (root, suite):
            element.set(total, str(len(suite.findall(f".//{tag}"))))
    indent(root)
    return bytes(tostring(root, encoding="utf-8", xml_declaration=True)) + b"\n"


def _lines(*listings: Listing) -> Iterator[str]:
    for headers, rows, title in map(without_empty_columns, listings):
        for row in rows:
            cells = [f"{name}: {cell_text(c)}" for name, c in zip(headers, row, strict=True) if c]
            yield f"{title}. {'; '.join(cells)}."


def _add_case(
    suite: Element, group: str, name: str, outcome: str, reason: str, *details: str
) -> None:
    case = SubElement(suite, "testcase", classname=plain(group), name=plain(name))
    if outcome == "pass":
        SubElement(case, "system-out").text = plain(reason)
    else:
        problem = SubElement(case, _PROBLEMS[outcome], type=outcome, message=plain(reason))
        problem.text = plain("\n".join([reason, *details]))
