"""What a store knows of a run's judge: its agreement with people, and their labels."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path

import polars as pl

from harness.analysis.compared_arms import ComparedArms
from harness.analysis.result.agreement import Calibration
from harness.core.errors import InputError
from harness.core.frozen import Versioned
from harness.core.hashing import content_hash
from harness.core.instrument import Instrument
from harness.core.manifest import Manifest
from harness.store.records import read_records, write_record
from harness.store.results import SESSION_KEY

AGREEMENTS, LABELS = "agreements", "labels"
TURN_KEY = [*SESSION_KEY, "turn"]
KEY_TYPES = {"arm": pl.String, "case_id": pl.String, "repeat": pl.Int32, "turn": pl.Int32}


class _StoredAgreement(Versioned):
    calibration: Calibration


class _StoredLabels(Versioned):
    """They are of sessions under a rubric, and so correct any judge's scores."""

    metric: str
    turns: list[tuple[str, str, int, int, float]]
    """The arm, case, repeat and turn, and the mean over raters."""


@dataclass(frozen=True)
class HumanLabels:
    agreement: Mapping[str, Calibration] = field(default_factory=dict)
    """By criterion."""
    labels: Mapping[str, pl.DataFrame] = field(default_factory=dict)
    """By criterion, the turns with their `label`."""
    notes: tuple[str, ...] = ()


def _judge_prefix(instrument: Instrument) -> str:
    return f"{instrument.hashes['judge']}-{instrument.hashes['rubric']}-"


def _labels_prefix(manifest: Manifest) -> str:
    return f"{content_hash(manifest.origin.id)}-{manifest.instrument.hashes['rubric']}-"


def keep_agreement(
    store: Path, compared: ComparedArms, found: Calibration, labels: pl.DataFrame
) -> None:
    """Takes the place of what the store had on this criterion, for this judge and these runs."""
    name = content_hash(found.metric)
    calibration = Calibration(**{key: getattr(found, key) for key in Calibration.model_fields})
    prefix = _judge_prefix(compared.results.manifest.instrument)
    write_record(store / AGREEMENTS, prefix + name, _StoredAgreement(calibration=calibration))
    means = labels.filter(metric=found.metric).group_by(TURN_KEY).agg(pl.mean("label"))
    for arm, (run, name_in_run) in compared.origins.items():
        own = means.filter(arm=arm).with_columns(arm=pl.lit(name_in_run)).sort(TURN_KEY)
        if own.height:
            # A baseline is labelled anew beside each candidate, and no sheet may undo another.
            beside = [each.manifest.origin.id for each in compared.runs]
            stem = _labels_prefix(compared.runs[run].manifest)
            stem += content_hash((found.metric, name_in_run, beside))
            write_record(store / LABELS, stem, _StoredLabels(metric=found.metric, turns=own.rows()))


def find_labels(store: Path, compared: ComparedArms) -> HumanLabels:
    instrument = compared.results.manifest.instrument
    if not (instrument.judge and instrument.rubric):
        return HumanLabels()
    try:
        records = read_records(store / AGREEMENTS, _judge_prefix(instrument), _StoredAgreement)
        agreement = {each.calibration.metric: each.calibration for each in records}
        frames: dict[str, list[pl.DataFrame]] = {}
        for metric, frame in _stored_labels(store, compared):
            frames.setdefault(metric, []).append(frame)
    except InputError as error:  # one damaged record must not cost a run its report
        return HumanLabels(notes=(f"The judge's agreement was passed over, because {error}.",))
    labels = {
        metric: pl.concat(parts)
        .group_by(TURN_KEY)
        .agg(pl.mean("label"))
        .join(compared.results.turns, TURN_KEY, "semi")
        for metric, parts in frames.items()
    }
    return HumanLabels(agreement, labels)


def _stored_labels(store: Path, compared: ComparedArms) -> Iterator[tuple[str, pl.DataFrame]]:
    for run, results in enumerate(compared.runs):
        names = {origin.arm: name for name, origin in compared.origins.items() if origin.run == run}
        for each in read_records(store / LABELS, _labels_prefix(results.manifest), _StoredLabels):
            rows = [(names[arm], *rest) for arm, *rest in each.turns if arm in names]
            yield each.metric, pl.DataFrame(rows, KEY_TYPES | {"label": pl.Float64}, orient="row")
