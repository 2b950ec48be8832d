"""Which cases report.html shows in full, and with which arms."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field
from itertools import zip_longest
from pathlib import Path

import polars as pl

from harness.analysis.result import Contrast, Report
from harness.analysis.wording import Scale
from harness.report.text import Tone, Toned
from harness.report.wording import baselines, turn_metrics
from harness.store.tables import table_path

Runs = Mapping[str, tuple[Path, str]]
"""For each arm of a report, the folder of its run and its name in that run."""
Key = tuple[str, int]
"""A case's id and a repeat."""

MOST_CASES = 60
MOST_COLUMNS = 3


@dataclass
class ShownCase:
    """Why one repeat of a case is on the page."""

    arms: list[str] = field(default_factory=list)
    moves: list[Toned] = field(default_factory=list)


def pick_cases(report: Report, runs: Runs) -> dict[Key, ShownCase]:
    """Each contrast in turn gives its next most moved case, those that show a loss first."""
    picks: dict[Key, ShownCase] = defaultdict(ShownCase)
    contrasts = sorted(
        report.against_baseline(),
        key=lambda c: (c.verdict != "worse", not c.turns_lost, c.verdict != "better"),
    )
    for rank in zip_longest(*(each.moved for each in contrasts)):
        for contrast, moved in zip(contrasts, rank, strict=True):
            if moved is None or not moved.delta:
                continue
            key = moved.case_id, moved.repeat
            if key in picks or len(picks) < MOST_CASES:
                picks[key].arms += [contrast.baseline, contrast.candidate]
                picks[key].moves.append(_move(report, contrast, moved.delta))
    if len(picks) < MOST_CASES:
        last = list(report.arms)[-1]
        for key in _lowest(report, *runs[last]):
            if key not in picks and len(picks) < MOST_CASES:
                picks[key].arms += [baselines(report)[-1], last] if contrasts else [last]
    for pick in picks.values():
        arms = report.arms if len(report.arms) <= MOST_COLUMNS else pick.arms
        pick.arms = list(dict.fromkeys(arms))[:MOST_COLUMNS]
    return picks


def _move(report: Report, contrast: Contrast, delta: float) -> Toned:
    metric = next(each for each in report.metrics if each.name == contrast.metric)
    text = f"{metric.name} {Scale.of(metric).size(delta, signed=True)}"
    if contrast.discordance and abs(delta) == 1:
        text = "now completes" if delta > 0 else "no longer completes"
    tone: Tone = "muted" if metric.kind == "engagement" else "good" if delta > 0 else "bad"
    return Toned(f"{contrast.candidate}: {text}" if len(report.arms) > 2 else text, tone)


def _lowest(report: Report, folder: Path, arm: str) -> list[Key]:
    """An arm's sessions from the worst: unfinished, then by their first metric."""
    key, left = ["case_id", "repeat"], report.left_out
    metric = next((each.name for each in turn_metrics(report)), "")
    unused = [*left.only_in_baseline, *left.only_in_candidate, *left.changed] if left else []
    scores = scan_table(folder, "scores")
    means = scores.filter(arm=arm, metric=metric).group_by(key).agg(pl.col("value").mean())
    sessions = scan_table(folder, "sessions").filter(
        ~pl.col("case_id").is_in(unused), pl.col("end_reason") != "skipped", arm=arm
    )
    ordered = sessions.join(means, key, how="left").sort(
        pl.col("completed").fill_null(True), "value", *key
    )
    return ordered.select(key).head(2 * MOST_CASES).collect().rows()


def scan_table(folder: Path, name: str) -> pl.LazyFrame:
    return pl.scan_parquet(table_path(folder, name), glob=False, hive_partitioning=False)
