"""Past experiments: each contrast's online result beside what was known of it offline."""

import unicodedata
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import polars as pl

from harness.online.decisions import Estimates, TailMatches, tail_matches
from harness.stats.distributions import Flags, Floats, Ints

KEY = ("experiment", "control", "treatment")
REFERENCE_DAYS = 3.0

ENGAGEMENT = "offline_delta"
TIER = "tier_direction"
TOKENS = "output_tokens_delta"
FORMATTING = "formatting_density_delta"


@dataclass(frozen=True)
class History:
    """One row for each contrast and horizon, earlier experiments first.

    `rows` always has `experiment`, `horizon_days` and the delta, low and high of `online`.
    """

    source: str
    rows: pl.DataFrame
    features: tuple[str, ...] = ()
    """The columns, beside the engagement delta, that were known before exposure."""
    evaluator: str = "offline"
    """What the `offline` columns are called in a comparison of evaluators."""
    evaluators: tuple[str, ...] = ()
    """Other offline evaluators, each with a delta, a low and a high that may be null."""
    notes: tuple[str, ...] = ()

    def __len__(self) -> int:
        return self.rows.height

    def has(self, *columns: str) -> bool:
        return set(columns) <= set(self.rows.columns)

    def where(self, keep: pl.Expr | Flags) -> Self:
        return replace(self, rows=self.rows.filter(keep))

    def split(self, column: str) -> dict[Any, Self]:
        parts = self.rows.partition_by(column, as_dict=True)
        return {value: replace(self, rows=rows) for (value,), rows in parts.items()}

    @cached_property
    def is_longest_readout(self) -> Flags:
        contrast = KEY if self.has(*KEY) else ["experiment"]
        days = pl.col("horizon_days")
        return self.rows.select(days == days.max().over(contrast)).to_series().to_numpy()

    def longest_readouts(self) -> Self:
        """One row for each contrast, so that none counts twice."""
        return self.where(self.is_longest_readout)

    def numbers(self, column: str) -> Floats:
        return self.rows[column].to_numpy()

    def estimates(self, name: str) -> Estimates:
        return Estimates(*(self.numbers(f"{name}_{part}") for part in Estimates._fields))

    @cached_property
    def online(self) -> Estimates:
        return self.estimates("online")

    @cached_property
    def offline(self) -> Estimates:
        return self.estimates("offline")

    @cached_property
    def experiments(self) -> list[str]:
        return self.rows["experiment"].unique(maintain_order=True).to_list()

    @cached_property
    def experiment(self) -> Ints:
        """Each row's position in `experiments`."""
        return self.rows["experiment"].rle_id().to_numpy().astype(np.int64)

    @property
    def instruments(self) -> list[str]:
        """The labels of those that the table names, earliest first."""
        labels = self.rows.get_column("instrument", default=pl.Series([]))
        return labels.drop_nulls().unique(maintain_order=True).to_list()

    def is_among(self, experiments: Iterable[str]) -> Flags:
        """For each of this history's experiments, whether it is one of those named."""
        named = set(map(folded, experiments))
        return np.array([folded(name) in named for name in self.experiments], bool)

    def tail_matches(self, scores: Floats) -> Iterator[TailMatches | None]:
        """For each experiment, compare the ranking by `scores` with the online one."""
        control, treatment = (self.rows[name].to_numpy() for name in ("control", "treatment"))
        for position in range(len(self.experiments)):
            own = self.experiment == position
            yield tail_matches(control[own], treatment[own], scores[own], self.online.take(own))

    def describe_first(self, condition: pl.Expr) -> str | None:
        """The first contrast that meets a condition, in words."""
        found = self.rows.filter(condition).head(1).to_dicts()
        return describe(found[0]) if found else None


def folded(name: str) -> str:
    """Normalize a name, so that `Tone` in one system and `tone` in another are the same."""
    return unicodedata.normalize("NFKC", name).casefold()


def describe(row: dict[str, object]) -> str:
    arms = f"{row['treatment']} against {row['control']} in " if set(KEY) <= set(row) else ""
    return f"{arms}experiment {row['experiment']}"
