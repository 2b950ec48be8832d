"""Synthetic runs, from arrays of scores.

    results = make_results({"old": scores, "new": scores + 0.3})
    folder = write_run(tmp_path / "run", results)

An arm's scores are an array of (cases, turns) or (cases, repeats, turns) for the metric `quality`,
or a dict of such arrays by metric. NaN is no score, and a session ends after its last score. The
other arguments that go by arm take an array of (cases,) or (cases, repeats), or one value for all.
"""

import secrets
from dataclasses import replace
from datetime import UTC, datetime

import numpy as np
import polars as pl

from harness.core.case import Case, suite_hash
from harness.core.hashing import content_hash
from harness.core.instrument import Instrument, Metric, Part
from harness.core.manifest import ArmInfo, Manifest
from harness.core.messages import message
from harness.core.session import (
    ARM_FAULTS,
    EXCLUSIONS,
    EndReason,
    Score,
    ScoredSession,
    Session,
    Turn,
    Usage,
)
from harness.store.columns import TABLES, schema
from harness.store.results import SESSION_KEY, Results
from harness.store.run_folder import RunFolder
from harness.store.suite import Suite
from harness.store.tables import write_tables

METRICS = {
    "adherence": Metric(name="adherence", kind="rate", low=0, high=1, scorer="checks"),
    "engagement": Metric(name="engagement", kind="engagement", low=0, high=1, scorer="classifier"),
}
JUDGE = Part.of("org/judge-70B", "judge", model="org/judge-70B", mode="logprobs")
CLASSIFIER = Part.of("org/classifier", "classifier", card={"informative": True})
_TYPES = {name: pl.Schema(schema(name)) for name in TABLES}


def make_results(
    arms, *, completed=None, end_reasons=None, reply_chars=None, tags=None, groups=None,
    parts=None, **manifest,
):  # fmt: skip
    """`tags` and `groups` go by case, and `reply_chars` by arm with the shape of its scores.

    A session ends with `max_turns` or `user_ended` where `end_reasons` is absent or "".
    `parts` replaces parts of the instrument, and the other keywords fields of the manifest.
    """
    arms = {arm: _by_metric(scores) for arm, scores in arms.items()}
    shapes = [values.shape for scores in arms.values() for values in scores.values()]
    count, repeats, turns = map(int, np.max(shapes, axis=0))
    ids = pl.Series([f"c{index}" for index in range(count)])
    tags, groups = tags or [{}] * count, ids if groups is None else list(map(str, groups))
    cases = pl.DataFrame(
        {
            "case_id": ids,
            "hash": [content_hash(each) for each in ids],
            "group": groups,
            "tags": [[{"key": k, "value": v} for k, v in each.items()] for each in tags],
        },
        schema_overrides={"tags": _TYPES["cases"]["tags"]},
    )
    by_arm = [
        _tables(
            arm,
            ids,
            scores,
            *((given or {}).get(arm) for given in (completed, end_reasons, reply_chars)),
        )
        for arm, scores in arms.items()
    ]
    tables = {name: pl.concat(each[name] for each in by_arm) for name in by_arm[0]}
    names = dict.fromkeys(name for scores in arms.values() for name in scores)
    metrics = [
        METRICS.get(name) or Metric(name=name, kind="graded", low=0, high=4, scorer="judge")
        for name in names
    ]
    scorers = {metric.scorer for metric in metrics}
    instrument = {
        "suite": Part(name="suite", hash=suite_hash(cases["hash"]), details={"cases": count}),
        "depth": turns - 1,
        "judge": JUDGE if "judge" in scorers else None,
        "rubric": Part.of("turn-quality", 1) if "judge" in scorers else None,
        "classifier": CLASSIFIER if "classifier" in scorers else None,
    }
    fields = {
        "id": secrets.token_hex(4),
        "created_at": datetime.now(UTC),
        "instrument": Instrument(**instrument | (parts or {})),
        "arms": {arm: ArmInfo(hash=content_hash(arm), model=f"org/{arm}") for arm in arms},
        "metrics": metrics,
        "repeats": repeats,
    }
    return Results(Manifest(**fields | manifest), cases, **tables)


def with_score_errors(results, arm, where, error):
    """The run in which the scorer failed on the turns that `where` flags, shaped like scores."""
    case, repeat, turn = np.nonzero(_with_repeats(where, bool, 3))
    keys = {"case_id": results.cases["case_id"].gather(case), "repeat": repeat, "turn": turn}
    failed = pl.DataFrame(keys).with_columns(arm=pl.lit(arm), failure=pl.lit(str(error)))
    failed = failed.cast({name: _TYPES["scores"][name] for name in keys})
    scores = results.scores.join(failed, [*SESSION_KEY, "turn"], "left", maintain_order="left")
    scores = scores.with_columns(
        value=pl.when(pl.col("failure").is_null()).then("value"),
        error=pl.coalesce("failure", "error"),
    )
    return replace(results, scores=scores.drop("failure"))


def with_constraints(results, broke):
    """The run in which each score `broke` the listed constraints, which bind every turn."""
    names = sorted({name for each in broke for name in each})
    rules = [{"name": name, "from_turn": 0, "until_turn": 1000} for name in names]
    cases = results.cases.with_columns(constraints=pl.Series([rules] * results.cases.height))
    return replace(results, cases=cases, scores=results.scores.with_columns(broke=pl.Series(broke)))


def _by_metric(scores):
    named = scores if isinstance(scores, dict) else {"quality": scores}
    return {name: _with_repeats(values, float, 3) for name, values in named.items()}


def _with_repeats(values, dtype, dimensions):
    array = np.asarray(values, dtype)
    return np.expand_dims(array, 1) if array.ndim == dimensions - 1 else array


def _tables(arm, ids, scores, completed, end_reasons, reply_chars):
    scored = np.any([~np.isnan(values) for values in scores.values()], axis=0)
    reached = np.logical_or.accumulate(scored[..., ::-1], axis=2)[..., ::-1]
    lengths = reached.sum(axis=2)

    def rows(table, where, **columns):
        case, repeat, *turn = np.nonzero(where)
        columns |= {"case_id": ids.gather(case), "repeat": repeat, "arm": arm}
        columns |= {"turn": turn[0]} if turn else {}
        frame = pl.DataFrame(columns)
        return frame.cast({name: _TYPES[table][name] for name in frame.columns})

    def by_session(values, dtype):
        return np.broadcast_to(_with_repeats(values, dtype, 2), lengths.shape).ravel()

    usual = np.where(lengths == reached.shape[2], "max_turns", "user_ended").ravel()
    reasons = by_session("" if end_reasons is None else end_reasons, str)
    reasons = np.where(reasons == "", usual, reasons)
    unfinished = np.isin(reasons, [*map(str, ARM_FAULTS | EXCLUSIONS), "skipped"])
    done = pl.Series(by_session(np.nan if completed is None else completed, float)).fill_nan(None)
    chars = _with_repeats(40 if reply_chars is None else reply_chars, int, 3)
    chars = np.broadcast_to(chars, reached.shape)[reached]
    nothing = {"formatting_marks": 0, "tool_calls": 0, "bad_tool_calls": 0, "correction": False}
    nothing |= {"call_in_text": False, "latency": None, "missed_goal": None}
    nothing |= {"messages_hash": None}
    tokens = {"prompt_tokens": 100, "completion_tokens": chars // 4, "cached_tokens": 60}
    tokens |= {"latency": None, "cost": None, "reused": False, "cache_write_tokens": 0}
    return {
        "sessions": rows(
            "sessions", np.ones_like(lengths), end_reason=reasons.tolist(), completed=done,
            end_turn=np.maximum(lengths.ravel() - 1 + unfinished, 0), error=None, history_length=1,
            rule_targets=None, ends_unanswered=False,
        ),
        "turns": rows(
            "turns", reached, start=0, end=0, completed=None, reply_chars=chars, **nothing
        ),
        "scores": pl.concat(
            rows("scores", ~np.isnan(values), metric=name, value=values[~np.isnan(values)],
                 error=None, truncated=False, read_tool_uses=False)
            for name, values in scores.items()
        ),
        "usage": rows("usage", reached, role="arm", finish_reason="stop", **tokens),
    }  # fmt: skip


def write_run(folder, results, config=None, *, report=True):
    """A sealed run with made-up transcripts and, unless `report` is false, its report."""
    folder.mkdir(parents=True)
    cases = (
        Case(
            id=row["case_id"],
            messages=[message("user", f"Question {row['case_id']}")],
            tags={tag["key"]: tag["value"] for tag in row["tags"]},
            group=None if row["group"] == row["case_id"] else row["group"],
        )
        for row in results.cases.iter_rows(named=True)
    )
    suite = Suite(results.manifest.instrument.suite.name, cases)
    instrument = results.manifest.instrument.model_copy(update={"suite": suite.part})
    manifest = results.manifest.model_copy(update={"instrument": instrument})
    write_tables(folder, suite, _sessions(results))
    if report:
        from harness.runner.reporting import write_report

        write_report(folder, manifest, config)
    RunFolder(folder).seal(manifest)
    return folder


def _sessions(results):
    turns, scores, usage = (
        table.rows_by_key(SESSION_KEY, named=True)
        for table in (results.turns, results.scores, results.usage)
    )
    in_order = results.cases.select("case_id").join(
        results.sessions, "case_id", maintain_order="left_right"
    )
    for row in in_order.iter_rows(named=True):
        key = tuple(row[column] for column in SESSION_KEY)
        messages, played = [message("user", f"Question {row['case_id']}")], []
        for turn in turns[key]:
            if played:
                messages.append(message("user", f"Follow-up {len(played)}"))
            text = f"Reply {len(played)} of {row['arm']}".ljust(turn["reply_chars"], ".")
            messages.append(message("assistant", text[: turn["reply_chars"]]))
            played.append(Turn(len(messages) - 1, len(messages), turn["completed"]))
        row |= {"messages": messages, "turns": played, "end_reason": EndReason(row["end_reason"])}
        del row["ends_unanswered"]
        yield ScoredSession(
            Session(**row), [Score(**s) for s in scores[key]], [Usage(**u) for u in usage[key]]
        )
