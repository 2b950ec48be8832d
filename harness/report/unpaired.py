"""The table of an A/B test's deltas."""

from collections import defaultdict

from harness.analysis.result import Report
from harness.analysis.scales import scales
from harness.analysis.unpaired import unit_of
from harness.report.summary import verdict
from harness.report.text import Cell, Listing


def unpaired_deltas(report: Report) -> list[Listing]:
    tables: dict[str, list[list[Cell]]] = defaultdict(list)
    unit = unit_of(report)
    for each in report.unpaired_contrasts:
        scale = scales(report)[each.metric]
        tables[f"{each.candidate} against {each.baseline}, unpaired, by {unit}"].append(
            [
                each.metric,
                verdict(each.verdict),
                scale.delta(each),
                scale.change(each.baseline_mean, each.candidate_mean),
                f"{each.baseline_users:,} and {each.candidate_users:,}",
            ]
        )
    headers = ["Metric", "Verdict", "Delta [95%]", "Baseline → candidate", f"{unit.title()}s"]
    return [Listing(headers, rows, title) for title, rows in tables.items()]
