"""A map from offline deltas to online ones, frozen as a hashed JSON file."""

from collections.abc import Mapping
from datetime import date
from pathlib import Path
from typing import Self

import numpy as np
import polars as pl

from harness.core.errors import InputError
from harness.core.frozen import Frozen, Versioned
from harness.core.hashing import content_hash
from harness.core.instrument import Instrument
from harness.online.decisions import Estimates
from harness.online.history import ENGAGEMENT, History
from harness.stats.distributions import Floats
from harness.store.files import read_versioned


class Term(Frozen):
    coefficient: float
    low: float
    high: float
    """`low` to `high` is the range that the feature had in the fit."""


class Horizon(Frozen):
    days: float
    factor: float
    prediction_half_width: float


class FeatureSet(Frozen):
    """A feature set, with its H90 on experiments that each fit did not see."""

    features: list[str]
    h90_earlier: float
    h90_later: float

    @property
    def h90(self) -> float:
        return max(self.h90_earlier, self.h90_later)


class FeatureSelection(Frozen):
    earlier_experiments: int
    later_experiments: int
    feature_sets: int
    best: list[FeatureSet]
    """The winner and its closest rivals."""
    zero: FeatureSet
    """A forecast of no effect."""


class OnlineMap(Versioned):
    hash: str = ""
    frozen_on: date
    """No later experiment had a part in the map."""
    fitted_on: date
    instrument: str | None
    experiments: list[str]
    contrasts: int
    terms: dict[str, Term]
    reference_days: float
    horizons: list[Horizon]
    selection: FeatureSelection
    notes: list[str] = []

    def hashed(self) -> Self:
        content = self.model_dump(mode="json", exclude={"hash", "notes"})
        return self.model_copy(update={"hash": content_hash(content)})

    def horizon(self, days: float) -> Horizon:
        """The fitted horizon nearest to `days`."""
        return min(self.horizons, key=lambda each: abs(each.days - days))

    def apply(
        self, engagement: Estimates, features: Mapping[str, Floats], days: Floats
    ) -> Estimates:
        """Forecasts with their stability intervals."""
        others = (name for name in self.terms if name != ENGAGEMENT)
        fixed = sum(self.terms[name].coefficient * features[name] for name in others)
        distinct, position = np.unique(days, return_inverse=True)
        factors = np.array([self.horizon(each).factor for each in distinct])[position]
        # The map is monotone in engagement, so the bootstrap's quantiles pass straight through.
        slope = self.terms[ENGAGEMENT].coefficient
        delta, *ends = (factors * (slope * each + fixed) for each in engagement)
        return Estimates(delta, np.minimum(*ends), np.maximum(*ends))

    def forecasts(self, history: History) -> Estimates:
        for name in self.terms:
            if not history.has(name):
                raise InputError(f"{history.source}: map {self.hash} needs the column `{name}`")
            if history.rows[name].has_nulls():
                blank = history.describe_first(pl.col(name).is_null())
                raise InputError(f"{history.source}: map {self.hash} needs `{name}` for {blank}")
        features = {name: history.numbers(name) for name in self.terms}
        return self.apply(history.offline, features, history.numbers("horizon_days"))

    def check_instrument(self, label: str, place: str) -> None:
        """Refuse numbers that another instrument measured."""
        if self.instrument is None or self.instrument == label:
            return
        differing = set(label.split()) ^ set(self.instrument.split())
        parts = sorted({each.partition(":")[0] for each in differing if ":" in each})
        cause = f"differs in {', '.join(parts)}" if parts else f"is {label}, not {self.instrument}"
        raise InputError(
            f"{place} was measured with another instrument than map {self.hash}: it {cause}. "
            "Measure with the map's instrument, or fit a map for this one"
        )


def instrument_label(instrument: Instrument) -> str:
    """An instrument as one cell of a table, which still tells its parts apart."""
    return " ".join(f"{part}:{value}" for part, value in instrument.hashes.items())


def read_map(path: Path) -> OnlineMap:
    online_map = read_versioned(path, OnlineMap, "it is not a map from `harness online fit`")
    if online_map.hashed().hash != online_map.hash:
        raise InputError(f"{path} was altered after it was frozen: restore it, or fit a new map")
    return online_map
