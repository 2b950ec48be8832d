"""Filling in a sheet as a rater would, for the made-up transcripts of `tests.support.runs`."""

import csv
import re

from harness.analysis.human_labels import HumanLabels
from harness.analysis.result import Calibration


def trust_of(kappa, n, metric="quality"):
    bounds = kappa - 0.05, kappa + 0.05
    kappas = {"kappa": kappa, "weighted_kappa": kappa, "ci95": bounds, "weighted_ci95": bounds}
    return HumanLabels(
        {metric: Calibration(**kappas, n=n, metric=metric, sessions=n, run_id="labelled")}
    )


def read_sheet(path):
    with path.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def save_sheet(path, rows, encoding="utf-8", **dialect):
    with path.open("w", encoding=encoding, newline="") as file:
        writer = csv.DictWriter(file, list(rows[0]), **dialect)
        writer.writeheader()
        writer.writerows(rows)
    return path


def turn_in(row):
    """The arm, case and turn, which only the made-up text gives away."""
    turn, arm = re.search(r"Reply (\d+) of (\w+)", row["reply_to_rate"]).groups()
    return arm, int(re.search(r"Question c(\d+)", row["conversation_so_far"])[1]), int(turn)


def filled(path, truth, column="quality"):
    """`truth` has an array of (cases, turns) for each arm."""
    rows = read_sheet(path)
    for row in rows:
        arm, case, turn = turn_in(row)
        row[column] = int(truth[arm][case, turn])
    return rows
