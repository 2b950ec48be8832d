"""The sessions that report.html shows in full, as JSON for `static/cases.js`.

A page cannot hold a large run. So the cases that moved most are picked, then those that scored
lowest, and only their rows are read from the run's tables, up to a limit in bytes.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from itertools import zip_longest
from pathlib import Path
from typing import Any

import polars as pl
from markupsafe import Markup

from harness.analysis.result import Contrast, Report
from harness.analysis.scales import Scale
from harness.core import jsonio
from harness.core.case import Case
from harness.core.instrument import Metric
from harness.core.messages import Message
from harness.core.session import ARM_FAULTS, EXCLUSIONS
from harness.core.wording import count_of
from harness.report.charts import css_color
from harness.report.summary import baselines, turn_metrics
from harness.report.text import Tone, Toned, plain
from harness.store.results import SESSION_KEY
from harness.store.tables import read_cases, read_rows, table_path

Runs = Mapping[str, tuple[Path, str]]
"""For each arm of a report, the folder of its run and its name in that run."""
Key = tuple[str, int]
"""A case's id and a repeat."""
Json = dict[str, Any]

_MOST_CASES = 60
_MOST_COLUMNS = 3
_MOST_BYTES = 4_000_000
_LONGEST_TEXT = 6_000
_FAULTS = ARM_FAULTS | EXCLUSIONS


@dataclass
class _ShownCase:
    """Why one repeat of a case is on the page."""

    arms: list[str] = field(default_factory=list)
    moves: list[Toned] = field(default_factory=list)


def case_viewer(report: Report, runs: Runs) -> tuple[Markup, str]:
    """The data for `cases.js`, and a sentence on what it leaves out."""
    picks = _pick_cases(report, runs)
    ids = {case_id for case_id, _ in picks}
    folders = dict.fromkeys(folder for folder, _ in runs.values())  # A/B logs share no cases
    stored = (case for folder in folders for case in read_cases(folder, ids))
    cases = {case.id: case.model_copy(update={"state": {}}) for case in stored}  # it may be large
    sessions = _read(runs, picks)
    entries = []
    shown = set()
    room = _MOST_BYTES
    for (case_id, repeat), pick in picks.items():
        found = sessions[case_id, repeat]
        columns = {arm: found[arm] for arm in report.arms if arm in found}
        entry = jsonio.dumps(_entry(report, cases[case_id], repeat, pick, columns))
        if len(entry) <= room:
            room -= len(entry)
            entries.append(entry)
            shown.add(case_id)
    data = (b"[%b]" % b",".join(entries)).decode().replace("<", r"\u003c")
    return Markup(data), _coverage(report, len(shown), len(entries))


def _pick_cases(report: Report, runs: Runs) -> dict[Key, _ShownCase]:
    """The cases to show. Contrasts take turns to add their most moved, those with a loss first."""
    picks: dict[Key, _ShownCase] = defaultdict(_ShownCase)
    contrasts = sorted(
        report.against_baseline(),
        key=lambda c: (c.verdict != "worse", not c.turns_lost, c.verdict != "better"),
    )
    for rank in zip_longest(*(each.moved for each in contrasts)):
        for contrast, moved in zip(contrasts, rank, strict=True):
            if moved is None or not moved.delta:
                continue
            key = moved.case_id, moved.repeat
            if key in picks or len(picks) < _MOST_CASES:
                picks[key].arms += [contrast.baseline, contrast.candidate]
                picks[key].moves.append(_move(report, contrast, moved.delta))
    if len(picks) < _MOST_CASES:
        last = list(report.arms)[-1]
        for key in _lowest(report, *runs[last]):
            if key not in picks and len(picks) < _MOST_CASES:
                picks[key].arms += [baselines(report)[-1], last] if contrasts else [last]
    for pick in picks.values():
        arms = report.arms if len(report.arms) <= _MOST_COLUMNS else pick.arms
        pick.arms = list(dict.fromkeys(arms))[:_MOST_COLUMNS]
    return picks


def _move(report: Report, contrast: Contrast, delta: float) -> Toned:
    metric = next(each for each in report.metrics if each.name == contrast.metric)
    text = f"{metric.name} {Scale.of(metric).size(delta, signed=True)}"
    if contrast.discordance and abs(delta) == 1:
        text = "now completes" if delta > 0 else "no longer completes"
    tone: Tone = "good" if delta > 0 else "bad"
    if metric.kind == "engagement":
        tone = "muted"
    return Toned(f"{contrast.candidate}: {text}" if len(report.arms) > 2 else text, tone)


def _lowest(report: Report, folder: Path, arm: str) -> list[Key]:
    """An arm's sessions from the worst: unfinished, then by their first metric."""
    key = ["case_id", "repeat"]
    left = report.left_out
    metric = next((each.name for each in turn_metrics(report)), "")
    unused = [*left.only_in_baseline, *left.only_in_candidate, *left.changed] if left else []
    scores = _scan(folder, "scores")
    means = scores.filter(arm=arm, metric=metric).group_by(key).agg(pl.col("value").mean())
    sessions = _scan(folder, "sessions").filter(
        ~pl.col("case_id").is_in(unused), pl.col("end_reason") != "skipped", arm=arm
    )
    ordered = sessions.join(means, key, how="left").sort(
        pl.col("completed").fill_null(True), "value", *key
    )
    return ordered.select(key).head(2 * _MOST_CASES).collect().rows()


def _scan(folder: Path, name: str) -> pl.LazyFrame:
    return pl.scan_parquet(table_path(folder, name), glob=False, hive_partitioning=False)


def _coverage(report: Report, cases: int, entries: int) -> str:
    order = "moved most, then those that " if report.against_baseline() else ""
    sentence = (
        f"{count_of(cases, report.suite.cases)} cases, led by those that {order}scored lowest."
    )
    if len(report.arms) > _MOST_COLUMNS:
        sentence += " Each shows the baseline beside the arms that it was picked for."
    if entries < report.suite.cases * report.runs[-1].repeats or len(report.arms) > _MOST_COLUMNS:
        sentence += " The other sessions are left out here, and are in sessions.parquet."
    return sentence


def _read(runs: Runs, picks: dict[Key, _ShownCase]) -> dict[Key, dict[str, Json]]:
    """The picked rows of the sessions table by arm, each with its `turns` and `scores`.

    `read_sessions` would take four times as long, on arms, repeats and usage that no page shows.
    """
    found: dict[Key, dict[str, Json]] = defaultdict(dict)
    for folder in {folder for folder, _ in runs.values()}:
        wanted = {
            (runs[arm][1], *key): arm
            for key, pick in picks.items()
            for arm in pick.arms
            if runs[arm][0] == folder
        }
        arms, ids = {key[0] for key in wanted}, {key[1] for key in wanted}
        chosen = pl.col("arm").is_in(arms) & pl.col("case_id").is_in(ids)
        turns, scores = (
            _scan(folder, name).filter(chosen).collect().rows_by_key(SESSION_KEY, named=True)
            for name in ("turns", "scores")
        )
        for session in read_rows(folder, "sessions", ids):
            if (key := tuple(session[column] for column in SESSION_KEY)) in wanted:
                found[key[1:]][wanted[key]] = session | {"turns": turns[key], "scores": scores[key]}
    return found


def _entry(
    report: Report, case: Case, repeat: int, pick: _ShownCase, columns: dict[str, Json]
) -> Json:
    histories = [each["messages"][: each["history_length"]] for each in columns.values()]
    shared = []
    for first, *others in zip(*histories, strict=False):
        if any(message != first for message in others):
            break
        shared.append(first)
    return {
        "id": plain(case.id),
        "repeat": repeat if report.runs[-1].repeats > 1 else None,
        "tags": [_clip(f"{key}={value}") for key, value in case.tags.items()],
        "goal": _clip(case.user.goal),
        "moves": [(plain(move), move.tone) for move in pick.moves],
        "history": list(_messages(shared)),
        "arms": [_column(report, arm, each, len(shared)) for arm, each in columns.items()],
    }


def _column(report: Report, arm: str, session: Json, start: int) -> Json:
    metrics = {metric.name: metric for metric in report.metrics}
    messages = session["messages"]
    turns = []
    for turn in session["turns"][: report.instrument.depth + 1]:
        scores = [s for s in session["scores"] if s["turn"] == turn["turn"]]
        shown = {
            "messages": list(_messages(messages[start : turn["end"]])),
            "reasoning": _clip(turn["reasoning"] or ""),
            "scores": [_score(s, metrics[s["metric"]]) for s in scores if s["metric"] in metrics],
        }
        turns.append(shown)
        start = turn["end"]
    whole = len(turns) == len(session["turns"])
    reason = session["end_reason"]
    outcome = [(reason, "bad" if reason in _FAULTS else "muted")]
    if session["completed"] is not None:
        outcome.append(("completed", "good") if session["completed"] else ("not completed", "bad"))
    return {
        "name": plain(arm),
        "color": css_color(list(report.arms).index(arm)),
        "turns": turns,
        "rest": list(_messages(messages[start:] if whole else [])),
        "outcome": outcome if whole else [("goes on past the compared depth", "muted")],
        "error": _clip(session["error"] or ""),
    }


def _messages(messages: list[Message]) -> Iterator[tuple[str, str]]:
    """Messages as (kind, text), where a tool call is a kind of its own."""
    for each in messages:
        calls = [call["function"] for call in each.get("tool_calls") or ()]
        if each["content"] or not calls:
            yield each["role"], _clip(each["content"])
        for call in calls:
            yield "call", _clip(f"{call['name']}({call['arguments']})")


def _score(score: Json, metric: Metric) -> Json:
    if score["value"] is None:
        value = Toned(f"no score: {score['error']}", "unsure")
    elif metric.kind == "rate" and score["value"] in (0, 1):
        value = Toned("pass", "good") if score["value"] else Toned("fail", "bad")
    else:
        value = Toned(Scale.of(metric).value(score["value"]), "strong")
    note = "Scored without its oldest context." if score["truncated"] else ""
    return {
        "metric": plain(metric.name),
        "value": tuple(value),
        "low": metric.low,
        "distribution": [round(chance, 3) for chance in score["distribution"] or ()],
        "reason": _clip(f"{score['reason'] or ''} {note}".strip()),
    }


def _clip(text: str) -> str:
    more = len(text) - _LONGEST_TEXT
    return plain(text[:_LONGEST_TEXT]) + (f"… [{more:,} more characters]" if more > 0 else "")
