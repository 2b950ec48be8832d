"""A run's numbers without its text: all that analysis reads."""

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import polars as pl

from harness.core.case import suite_hash
from harness.core.errors import InputError, MeasurementError
from harness.core.manifest import Manifest
from harness.core.session import ADHERENCE, ARM_FAULTS, BROKE, EXCLUSIONS, EndReason
from harness.store.columns import SESSION_KEY, TABLES, schema
from harness.store.sealed import verify
from harness.store.tables import table_path

__all__ = ["SESSION_KEY", "Results", "read_run"]

CaseHashes = Mapping[str, str]
"""By case id."""

_TURN_KEY = [*SESSION_KEY, "turn", "metric"]
_CHECK_ERROR = str(EndReason.CHECK_ERROR)


@dataclass(frozen=True)
class Results:
    """The tables of `harness.store.tables`. `cases` is in the suite's order."""

    manifest: Manifest
    cases: pl.DataFrame
    sessions: pl.DataFrame
    turns: pl.DataFrame
    scores: pl.DataFrame
    usage: pl.DataFrame
    sessions_before_slicing: pl.DataFrame | None = None
    lost_by_cutting: Sequence[str] = ()
    """The metrics that `cut` took out."""
    arms_of_earlier_run: Sequence[str] = ()
    """Where two runs were joined into these results, the arms of the first."""

    @classmethod
    def read(cls, folder: Path, manifest: Manifest) -> Self:
        """Read the tables. With adherence, cases have `constraints`, and scores what `broke`."""
        tables: dict[str, Any] = {name: _read_numbers(folder, name) for name in TABLES}
        if any(metric.name == ADHERENCE for metric in manifest.metrics):
            tables["cases"] = tables["cases"].with_columns(_constraints(folder))
            broken = _broken_constraints(folder, tables["cases"])
            tables["scores"] = tables["scores"].join(
                broken, _TURN_KEY, "left", maintain_order="left"
            )
        if tables["scores"]["error"].eq(_CHECK_ERROR).any():
            tables["sessions"] = _with_check_errors(tables["sessions"], folder)
        return cls(manifest, **tables)

    @cached_property
    def outcomes(self) -> pl.DataFrame:
        """`sessions`, with the number of `turns`, the `outcome` and the `exclusion`'s cause.

        A turn that a scorer was not allowed to read excludes nothing, nor does its overflow while
        earlier turns have their scores. No failed score hides that the arm itself failed.
        """
        lengths = self.turns.lazy().group_by(SESSION_KEY).len("turns").collect(engine="streaming")
        error = pl.col("error")
        voids = error.ne("blocked") & (error.ne("context_overflow") | pl.col("turn").eq(0))
        failed_scores = (
            self.scores.filter(pl.col("error").is_not_null() & voids)
            .group_by(SESSION_KEY)
            .agg(score_error=pl.col("error").min())
        )
        reason = pl.col("end_reason")
        own_fault = reason.is_in([str(each) for each in ARM_FAULTS])
        skipped = reason.eq(str(EndReason.SKIPPED))
        unplayed = pl.col("turns").eq(0) & ~own_fault & ~skipped
        return (
            self.sessions.join(lengths, SESSION_KEY, "left", maintain_order="left")
            .join(failed_scores, SESSION_KEY, "left", maintain_order="left")
            .with_columns(pl.col("turns").fill_null(0).cast(pl.Int32))
            .with_columns(
                exclusion=pl.when(reason.is_in([str(each) for each in EXCLUSIONS]) | unplayed)
                .then(reason)
                .when(~own_fault)
                .then("score_error")
            )
            .with_columns(
                outcome=pl.when(skipped)
                .then(pl.lit("skipped"))
                .when(pl.col("exclusion").is_not_null())
                .then(pl.lit("excluded"))
                .when(own_fault)
                .then(pl.lit("arm_failed"))
                .otherwise(pl.lit("scored"))
            )
            .drop("score_error")
        )

    @property
    def case_hashes(self) -> CaseHashes:
        return _hashes(self.cases)

    def with_cases_of(self, other: "Results") -> Self:
        """The run as if it had also played another's cases, with the same arms."""
        tables: dict[str, Any] = {
            name: pl.concat([getattr(self, name), getattr(other, name)], how="diagonal")
            for name in TABLES
        }
        joined = replace(self, sessions_before_slicing=None, **tables)
        return joined.only_cases(joined.case_hashes)  # which gives the suite its new hash

    def only_cases(self, case_ids: Collection[str]) -> Self:
        """The run as if its suite had held only these cases."""
        sliced = self._filtered(pl.col("case_id").is_in(list(case_ids)), TABLES)
        suite = self.manifest.instrument.suite.model_copy(
            update={
                "hash": suite_hash(sliced.cases["hash"]),
                "details": {"cases": sliced.cases.height},
            }
        )
        return sliced._with_instrument(suite=suite)

    def only_arms(self, arms: Sequence[str]) -> Self:
        """The run as if it had held only these arms, in this order."""
        sliced = self._filtered(pl.col("arm").is_in(list(arms)), TABLES.keys() - {"cases"})
        kept = {name: self.manifest.arms[name] for name in arms}
        return replace(sliced, manifest=self.manifest.model_copy(update={"arms": kept}))

    def cut(self, depth: int) -> Self:
        """The run as if it had been made at a smaller depth."""
        sliced = self._filtered(pl.col("turn") <= depth, ("turns", "scores", "usage"))
        last = sliced.turns.filter(turn=depth).select(*SESSION_KEY, by_then="completed")
        later = pl.col("end_turn") > depth
        sessions = self.sessions.join(last, SESSION_KEY, "left", maintain_order="left")
        sessions = sessions.with_columns(
            end_reason=pl.when(later)
            .then(pl.lit(str(EndReason.MAX_TURNS)))
            .otherwise("end_reason"),
            completed=pl.when(later).then("by_then").otherwise("completed"),
            error=pl.when(~later).then("error"),
            ends_unanswered=pl.col("ends_unanswered") & ~later,
            end_turn=pl.col("end_turn").clip(upper_bound=depth),
        ).drop("by_then")
        shallower = min(depth, self.manifest.instrument.depth)
        sliced = replace(sliced, sessions=sessions)._with_instrument(depth=shallower)
        return sliced._without_metrics(self._unknown_at(depth))

    def _unknown_at(self, depth: int) -> list[str]:
        """The metrics of whole sessions, if any of their scores was given after this depth.

        The rest would be only the short sessions'. A sweep scores each turn as if it were the last.
        """
        names = [each.name for each in self.manifest.metrics if each.scope == "session"]
        if not names or self.manifest.origin.kind == "sweep":
            return []
        later = self.scores.filter(pl.col("metric").is_in(names), pl.col("turn") > depth)
        return names if later.height else []

    def _without_metrics(self, names: Sequence[str]) -> Self:
        """Their errors stay, since those exclude sessions."""
        if not names:
            return self
        metrics = [each for each in self.manifest.metrics if each.name not in names]
        scores = self.scores.filter(~pl.col("metric").is_in(names) | pl.col("error").is_not_null())
        manifest = self.manifest.model_copy(update={"metrics": metrics})
        return replace(self, manifest=manifest, scores=scores, lost_by_cutting=names)

    def _filtered(self, keep: pl.Expr, tables: Collection[str]) -> Self:
        kept = {name: getattr(self, name).filter(keep) for name in tables}
        if self.sessions_before_slicing is None:
            kept["sessions_before_slicing"] = self.sessions
        return replace(self, **kept)

    def _with_instrument(self, **parts: object) -> Self:
        instrument = self.manifest.instrument.model_copy(update=parts)
        return replace(self, manifest=self.manifest.model_copy(update={"instrument": instrument}))


def _read_numbers(folder: Path, table: str) -> pl.DataFrame:
    """Read a table without its bulky columns. One that it was stored without has its default."""
    stored = pl.scan_parquet(table_path(folder, table), glob=False)
    present, types = stored.collect_schema(), pl.Schema(schema(table))
    wanted = {name: column for name, column in TABLES[table].items() if not column.is_bulky}
    defaults = {
        name: pl.lit(column.default, types[name])
        for name, column in wanted.items()
        if name not in present
    }
    return stored.with_columns(**defaults).select(*wanted).collect()


def _with_check_errors(sessions: pl.DataFrame, folder: Path) -> pl.DataFrame:
    """Give each session that has no error of its own the first that a check raised in it."""
    raised = (
        pl.scan_parquet(table_path(folder, "scores"), glob=False)
        .filter(error=_CHECK_ERROR)
        .group_by(SESSION_KEY)
        .agg(raised=pl.format("{}: {}", "metric", "reason").first())
        .collect()
    )
    joined = sessions.join(raised, SESSION_KEY, "left", maintain_order="left")
    return joined.with_columns(error=pl.coalesce("error", "raised")).drop("raised")


def _constraints(folder: Path) -> pl.Series:
    """By case, the name and the turns of each constraint. Null stands for a default."""
    fields = pl.Struct({"name": pl.String, "from_turn": pl.Int64, "until_turn": pl.Int64})
    listed = pl.col("case").str.json_path_match("$.constraints").str.json_decode(pl.List(fields))
    cases = pl.scan_parquet(table_path(folder, "cases"), glob=False)
    return cases.select(constraints=listed).collect(engine="streaming").to_series()


def _broken_constraints(folder: Path, cases: pl.DataFrame) -> pl.DataFrame:
    """Split the scores' reasons into names, which may themselves hold commas."""
    broken = (
        pl.scan_parquet(table_path(folder, "scores"), glob=False)
        .filter(pl.col("reason").str.starts_with(BROKE), metric=ADHERENCE)
        .select(*_TURN_KEY, pl.col("reason").str.strip_prefix(BROKE))
        .collect()
    )
    declared = cases["constraints"].explode().struct.field("name").drop_nulls().unique()
    with_commas = declared.filter(declared.str.contains(", "))
    known = map(re.escape, sorted(with_commas, key=len, reverse=True))
    name = re.compile(f"({'|'.join([*known, '.+?'])})(?:, |$)", re.DOTALL)
    reasons = broken["reason"].unique()
    names = pl.Series("broke", [name.findall(each) for each in reasons], pl.List(pl.String))
    return broken.join(pl.DataFrame([reasons, names]), "reason").drop("reason")


def _hashes(cases: pl.DataFrame) -> CaseHashes:
    return dict(cases.select("case_id", "hash").iter_rows())


def stored_cases(run: Path) -> CaseHashes:
    """Read a run's `case_hashes` without its other tables."""
    try:
        return _hashes(_read_numbers(run, "cases"))
    except (OSError, pl.exceptions.PolarsError):
        raise MeasurementError(f"{table_path(run, 'cases')} is lost or damaged") from None


def same_cases(old: CaseHashes, new: CaseHashes) -> list[str]:
    return [case for case, hashed in new.items() if old.get(case) == hashed]


def read_run(folder: Path, arm: str | None = None) -> Results:
    """Verify a sealed run and read its numbers: those of every arm, or of the one named."""
    return named_arm(Results.read(folder, verify(folder)), folder, arm)


def named_arm(results: Results, folder: Path, arm: str | None) -> Results:
    if arm and arm not in results.manifest.arms:
        known = ", ".join(results.manifest.arms)
        raise InputError(f"{folder} has no arm {arm!r}; its arms are: {known}")
    return results.only_arms([arm]) if arm else results
