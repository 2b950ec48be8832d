"""Each arm by itself: completion, scores by turn, efficiency, accounting, tokens and cost."""

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import polars as pl

from harness.analysis.compared_arms import ComparedArms
from harness.analysis.expenses import priced_usage, turn_expenses
from harness.analysis.grid import COMPLETION, EMPTY_TURN, PLAYED, Grid, Rows
from harness.analysis.result import (
    Accounting,
    ArmReport,
    CommonError,
    Efficiency,
    EndToEnd,
    Exclusion,
    Mean,
    Share,
    Spread,
    Tokens,
    TurnSummary,
)
from harness.core.instrument import Metric
from harness.stats.distributions import Floats
from harness.stats.estimates import mean_of
from harness.stats.rates import clustered_wilson, pass_k
from harness.store.results import SESSION_KEY

_LISTED_EXCLUSIONS = 1000
_LISTED_ERRORS = 5
_LONGEST_ERROR = 200
_TOKEN_COUNTS = ("prompt_tokens", "cached_tokens", "completion_tokens")


def describe_arms(compared: ComparedArms, grid: Grid) -> dict[str, ArmReport]:
    results = compared.results
    reports = {}
    for arm, info in results.manifest.arms.items():
        origin, sessions = compared.origins[arm], results.outcomes.filter(arm=arm)
        # One arm at a time, since joining the turns to their calls takes several times their size.
        own = replace(
            results, turns=results.turns.filter(arm=arm), usage=results.usage.filter(arm=arm)
        )
        alone = replace(compared, results=own, origins={arm: origin})
        turns, usage = turn_expenses(alone), priced_usage(alone)
        manifest = compared.runs[origin.run].manifest
        metrics, per_turn = _scores(grid, arm, results.manifest.metrics)
        cut_off = usage.filter(role="arm", finish_reason="length").n_unique([*SESSION_KEY, "turn"])
        empty = turns.filter(EMPTY_TURN).height
        reports[arm] = ArmReport(
            **{key: value for key, value in info if key in ArmReport.model_fields},
            run_id=manifest.id,
            name_in_run=origin.arm,
            end_to_end=_end_to_end(grid, arm),
            metrics=metrics,
            per_turn=per_turn,
            session_end_reason=_counts(sessions["end_reason"]),
            efficiency=_efficiency(sessions, turns),
            cut_off=Share.of(cut_off, turns.height),
            empty_turns=Share.of(empty, turns.height),
            tokens=_tokens_by_role(usage),
            accounting=_accounting(sessions),
            errors=_common_errors(sessions, turns),
        )
    return reports


def _end_to_end(grid: Grid, arm: str) -> EndToEnd | None:
    if COMPLETION not in grid.metrics:
        return None
    rows, completed = grid.rows(arm, COMPLETION.name)
    if not rows:
        return None
    return EndToEnd(
        completed=int(completed.sum()),
        n=len(rows),
        rate=float(completed.mean()),
        wilson95=clustered_wilson(rows.unit_sums(completed), rows.unit_sizes),
        cases=len(rows.cases.keys),
        pass_k=pass_k(rows.cases.sums(completed), rows.cases.sizes),
    )


def _scores(
    grid: Grid, arm: str, metrics: list[Metric]
) -> tuple[dict[str, Mean], list[TurnSummary]]:
    lengths = np.bincount(grid.length[grid.arms.index(arm)])
    active = np.cumsum(lengths[::-1])[::-1][1:].tolist()
    overall = {}
    by_turn: list[dict[str, Mean]] = [{} for _ in active]
    for metric in metrics:
        rows, values = grid.rows(arm, metric.name)
        if rows:
            overall[metric.name] = _mean(metric, rows, values)
        for turn, which in rows.by_turn().items():
            by_turn[turn][metric.name] = _mean(metric, rows.take(which), values[which])
    return overall, [
        TurnSummary(turn=turn, n_active=active[turn], metrics=means)
        for turn, means in enumerate(by_turn)
    ]


def _mean(metric: Metric, rows: Rows, values: Floats) -> Mean:
    if metric.kind == "rate":
        return Mean(
            mean=float(values.mean()),
            ci95=clustered_wilson(rows.unit_sums(values), rows.unit_sizes),
            n=len(rows.units.keys),
            passed=Share.of(int(np.count_nonzero(values > 0.5)), len(rows)),
        )
    estimate = mean_of(rows.unit_means(values))
    interval = estimate.interval()
    if interval:
        interval = metric.clipped(interval[0]), metric.clipped(interval[1])
    return Mean(mean=metric.clipped(estimate.mean), ci95=interval, n=estimate.n)


def _efficiency(sessions: pl.DataFrame, turns: pl.DataFrame) -> Efficiency:
    totals = turns.group_by(SESSION_KEY).agg(
        pl.col("tool_calls", "correction").sum(),
        # A goal may hold and then be undone, so the count runs to the turn after the last miss.
        to_completion=pl.col("turn").filter(pl.col("completed").ne_missing(True)).max() + 2,
    )
    played = sessions.filter(PLAYED)
    completed = pl.col("completed") & pl.col("outcome").eq("scored")
    figures: dict[str, Any] = (
        played.join(totals, SESSION_KEY, "left")
        .select(
            turns_per_session=pl.mean("turns"),
            median_turns_to_completion=pl.min_horizontal(
                pl.col("to_completion").fill_null(1), "turns"
            )
            .filter(completed)
            .median(),
            median_tool_calls_per_session=pl.col("tool_calls").fill_null(0).median(),
            user_corrections_per_session=pl.col("correction").fill_null(0).mean(),
        )
        .row(0, named=True)
    )
    bad, calls, chars = turns.select(
        pl.sum("bad_tool_calls", "tool_calls"), pl.mean("reply_chars")
    ).row(0)
    figures |= {name: _spread(turns[name]) for name in ("latency", "cost", "tokens")}
    return Efficiency(**figures, bad_tool_calls=Share.of(bad, calls), reply_chars=chars)


def _spread(column: pl.Series) -> Spread | None:
    if not len(known := column.drop_nulls().to_numpy()):
        return None
    median, p95 = np.quantile(known, [0.5, 0.95])
    return Spread(median=median, p95=p95, n=len(known))


def _accounting(sessions: pl.DataFrame) -> Accounting:
    outcomes = Counter(_counts(sessions["outcome"]))
    excluded = sessions.filter(outcome="excluded")
    listed = excluded.head(_LISTED_EXCLUSIONS).select(
        "case_id", "repeat", "error", cause="exclusion"
    )
    return Accounting(
        planned=sessions.height,
        scored=outcomes["scored"],
        failed=outcomes["arm_failed"],
        excluded=outcomes["excluded"],
        skipped=outcomes["skipped"],
        excluded_by_cause=_counts(excluded["exclusion"]),
        exclusions=[Exclusion(**row) for row in listed.iter_rows(named=True)],
    )


def _common_errors(sessions: pl.DataFrame, turns: pl.DataFrame) -> list[CommonError]:
    last_turns = turns.unique(SESSION_KEY, keep="last").select(*SESSION_KEY, "missed_goal")
    failed = pl.col("outcome") == "arm_failed"
    missed = pl.col("completed").not_() & pl.col("missed_goal").is_not_null()
    text = pl.when(failed).then(pl.col("error").fill_null("")).otherwise("missed_goal")
    common = (
        sessions.join(last_turns, SESSION_KEY, "left", maintain_order="left")
        .filter(PLAYED, failed | missed)
        .select(
            "case_id",
            cause=pl.when(failed).then("end_reason").otherwise(pl.lit("missed_goal")),
            text=text.cast(pl.String).str.extract(f"(.{{0,{_LONGEST_ERROR}}})"),
        )
        .group_by("cause", like=pl.col("text").str.replace_all(r"\d+", "0"), maintain_order=True)
        .agg(pl.first("text", "case_id"), sessions=pl.len())
        .sort("sessions", descending=True, maintain_order=True)
    )
    return [CommonError(**row) for row in common.drop("like").head(_LISTED_ERRORS).to_dicts()]


def _counts(column: pl.Series) -> dict[str, int]:
    """How often each value occurs, the commonest first."""
    return dict(sorted(column.value_counts().iter_rows(), key=lambda row: (-row[1], row[0])))


def _tokens_by_role(usage: pl.DataFrame) -> dict[str, Tokens]:
    totals = usage.group_by("role", maintain_order=True).agg(
        pl.col(_TOKEN_COUNTS).cast(pl.Int64).sum(),
        calls=pl.len(),
        cut_off=pl.col("finish_reason").eq("length").sum(),
        cost=pl.when(pl.count("cost") > 0).then(pl.sum("cost")),
        reused=pl.sum("reused"),
        spent=pl.when(pl.count("cost") > 0).then(pl.col("cost").filter(~pl.col("reused")).sum()),
    )
    by_role = {}
    for row in totals.iter_rows(named=True):
        role = row.pop("role")
        by_role[role] = Tokens(**row | {"cut_off": Share.of(row["cut_off"], row["calls"])})
    return by_role


def total_by_role(arms: Iterable[Mapping[str, Tokens]]) -> dict[str, Tokens]:
    by_role: dict[str, list[Tokens]] = {}
    for arm in arms:
        for role, tokens in arm.items():
            by_role.setdefault(role, []).append(tokens)
    totals = {}
    for role, parts in by_role.items():
        calls = sum(part.calls for part in parts)
        counts = {
            name: sum(getattr(part, name) for part in parts) for name in (*_TOKEN_COUNTS, "reused")
        }
        cut_off = Share.of(sum(part.cut_off.count for part in parts), calls)
        cost = total_cost(parts)
        spent = None if cost is None else sum(part.spent or 0 for part in parts)
        totals[role] = Tokens(**counts, calls=calls, cut_off=cut_off, cost=cost, spent=spent)
    return totals


def total_cost(parts: Iterable[Tokens]) -> float | None:
    costs = [part.cost for part in parts if part.cost is not None]
    return sum(costs) if costs else None
