"""A calibration: for each criterion, a rising map from a judge's scores to people's."""

from dataclasses import replace
from itertools import pairwise
from typing import Annotated, Self

import numpy as np
from pydantic import AfterValidator, Field

from harness.core.drift import has_shifted
from harness.core.errors import InputError
from harness.core.frozen import Frozen, Versioned
from harness.core.instrument import Instrument, Part
from harness.core.session import Score

FOLDS = 5
Points = tuple[tuple[float, float], ...]


def _rising(points: Points) -> Points:
    if not points or any(b[0] < a[0] or b[1] < a[1] for a, b in pairwise(points)):
        raise ValueError("the points of a map must rise")
    return points


Line = Annotated[Points, AfterValidator(_rising)]
"""Pairs of a raw and a calibrated score. Straight lines join them, and beyond them it is flat."""


def along(line: Line, raw: float) -> float:
    raws, values = zip(*line, strict=True)
    return float(np.interp(raw, raws, values))


class ScoreMap(Frozen):
    criterion: str
    """A hash of what the judge is asked."""
    line: Line
    folds: tuple[Line, ...] = Field(min_length=FOLDS, max_length=FOLDS)
    """Each was fitted without one fold of the cases, and measures the agreement on those."""
    stretch: float | None = None
    """The standard deviation of the labelled turns' scores after the map, over that before it."""

    @property
    def slope(self) -> float:
        """How many times further apart it puts the judge's scores."""
        if self.stretch is not None:
            return self.stretch
        (first_raw, first), (last_raw, last) = self.line[0], self.line[-1]
        return (last - first) / (last_raw - first_raw) if last_raw > first_raw else 1


class JudgeCalibration(Versioned):
    judge: Part
    maps: dict[str, ScoreMap] = Field(min_length=1)
    """By criterion."""

    @property
    def part(self) -> Part:
        """It holds the whole calibration, so that a run does not need the file."""
        lines = {name: each.line for name, each in self.maps.items()}
        return Part.of(", ".join(self.maps), lines, **self.model_dump(mode="json"))

    @classmethod
    def of(cls, part: Part | None) -> Self | None:
        return cls.model_validate(part.details) if part else None

    def fits(self, judge: Part) -> bool:
        """Whether it is this judge's. Until the weights are checked, only the settings tell."""
        own = self.judge
        if not (judge.probe_scores or judge.files):
            return judge.settings_hash == own.settings_hash
        has_moved = has_shifted(own.probe_scores, judge.probe_scores)
        return judge.hash == own.hash and not has_moved and not judge.changed_files(own)

    def refuse_another(self, judge: Part) -> None:
        if not self.fits(judge):
            raise misfit(f"the judge {self.judge}, not for {judge} as it is now")


def misfit(what: str) -> InputError:
    return InputError(
        f"calibration: it was fitted for {what}. Rescore a labelled run without it, and fit "
        "another on that with `harness judge calibrate`"
    )


def maps_of(instrument: Instrument) -> dict[str, ScoreMap]:
    calibration = JudgeCalibration.of(instrument.calibration)
    return calibration.maps if calibration else {}


def calibrated(score: Score, maps: dict[str, ScoreMap]) -> Score:
    """Give a score under these maps, whichever it had before. With none, it is the judge's own."""
    raw = score.uncalibrated
    if raw is not None and score.metric in maps:
        return replace(score, value=along(maps[score.metric].line, raw), raw_value=raw)
    return score if score.raw_value is None else replace(score, value=raw, raw_value=None)
