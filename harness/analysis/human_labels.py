"""How a store keeps people's labels, and which runs they belong to.

The store has the judge's agreement with people on each criterion, which any run under that judge
and rubric finds. It also has the labels themselves, which correct the deltas of any run that
holds the labelled conversations: their own, a rescore of it, or a repeat with the same replies.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import polars as pl

from harness.analysis.compared_arms import ComparedArms
from harness.analysis.result import (
    Calibration,
)
from harness.core.calibration import maps_of
from harness.core.drift import Share, has_shifted
from harness.core.errors import InputError
from harness.core.frozen import Versioned
from harness.core.hashing import content_hash
from harness.core.instrument import Instrument
from harness.core.manifest import Manifest
from harness.store.records import read_records, write_record
from harness.store.results import SESSION_KEY, Results

AGREEMENTS, LABELS = "agreements", "labels"
TURN_KEY = [*SESSION_KEY, "turn"]
KEY_TYPES = {"arm": pl.String, "case_id": pl.String, "repeat": pl.Int32, "turn": pl.Int32}
_LEAST_REPEATED = 0.8
_Label = tuple[str, str, int, int, float]
"""The arm, case, repeat and turn, and the mean over raters."""


class _StoredAgreement(Versioned):
    calibration: Calibration
    probe_scores: tuple[Share, ...] = ()
    """The judge's, since a record may outlive the runs that would show new weights."""
    score_map: str | None = None
    """The hash of the calibration's map, if the scores went through one."""


class _StoredLabels(Versioned):
    """One arm's labels on one criterion, which serve under any judge."""

    metric: str
    turns: list[_Label]
    scale: tuple[float, float] | None = None
    conversations: list[str | None] = []
    """For each of the turns, a hash of what its raters saw."""


class _ArmLabels(NamedTuple):
    arm: str
    metric: str
    turns: list[_Label]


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


def labelled_arm(compared: ComparedArms, arm: str, case_id: str) -> str:
    """Name an arm as its labels do. A pinned arm may have played several versions of one case."""
    name, later = compared.origins[arm].arm, compared.later_run(arm, case_id)
    return f"{later.name}/{name}" if later else name


def _map_hash(instrument: Instrument, metric: str) -> str | None:
    fitted = maps_of(instrument).get(metric)
    return content_hash(fitted.line) if fitted else None


def save_agreement(store: Path, instrument: Instrument, found: Calibration) -> None:
    """Store a criterion's agreement, in place of that of this judge, rubric and calibration."""
    fitted = _map_hash(instrument, found.metric)
    record = _StoredAgreement(
        calibration=Calibration(**{key: getattr(found, key) for key in Calibration.model_fields}),
        probe_scores=instrument.parts["judge"].probe_scores,
        score_map=fitted,
    )
    name = _judge_prefix(instrument) + content_hash(found.metric) + (fitted or "")
    write_record(store / AGREEMENTS, name, record)


def save_labels(store: Path, compared: ComparedArms, metric: str, labels: pl.DataFrame) -> None:
    """Store a criterion's labels, in place of those of these runs."""
    means = labels.filter(metric=metric).group_by(TURN_KEY).agg(pl.mean("label"))
    criterion = next(each for each in compared.results.manifest.metrics if each.name == metric)
    for arm, (run, name_in_run) in compared.origins.items():
        rows = means.filter(arm=arm).sort(TURN_KEY).rows()
        if own := [(labelled_arm(compared, arm, row[1]), *row[1:]) for row in rows]:
            # A baseline is labelled anew beside each candidate, and no sheet may undo another.
            beside = [each.manifest.origin.id for each in compared.runs]
            stem = _labels_prefix(compared.runs[run].manifest)
            stem += content_hash((metric, name_in_run, beside))
            hashes = _conversations(compared.results, arm, {row[1] for row in rows})
            record = _StoredLabels(
                metric=metric,
                turns=own,
                scale=(criterion.low, criterion.high),
                conversations=[hashes[row[1:4]] for row in rows],
            )
            write_record(store / LABELS, stem, record)


def _conversations(
    results: Results, arm: str, cases: set[str]
) -> dict[tuple[str, int, int], str | None]:
    """By case, repeat and turn, a hash of all that a rater sees. Older runs have none."""
    turns = results.turns.filter(pl.col("case_id").is_in(cases), arm=arm)
    turns = turns.join(results.cases, "case_id")
    rows = turns.select(*TURN_KEY[1:], pl.format("{}-{}", "hash", "messages_hash"))
    return {(case, repeat, turn): hashed for case, repeat, turn, hashed in rows.iter_rows()}


def find_labels(store: Path, compared: ComparedArms) -> HumanLabels:
    instrument = compared.results.manifest.instrument
    if not (instrument.judge and instrument.rubric):
        return HumanLabels()
    try:
        records = read_records(store / AGREEMENTS, _judge_prefix(instrument), _StoredAgreement)
        now = instrument.judge.probe_scores
        current = [each for each in records if not has_shifted(each.probe_scores, now)]
        agreement = {
            each.calibration.metric: each.calibration
            for each in current
            if each.score_map == _map_hash(instrument, each.calibration.metric)
        }
        frames = _stored_labels(store, compared)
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


def _stored_labels(store: Path, compared: ComparedArms) -> dict[str, list[pl.DataFrame]]:
    """By criterion, each arm's labels. Those given for this run and rubric replace any others."""
    own = list(_own_labels(store, compared))
    labelled = {(each.arm, each.metric) for each in own}
    repeated = _labels_of_repeated_turns(store, compared.results)
    frames: dict[str, list[pl.DataFrame]] = {}
    for arm, metric, turns in [*own, *(e for e in repeated if (e.arm, e.metric) not in labelled)]:
        rows = [(arm, *row[1:]) for row in turns]
        frame = pl.DataFrame(rows, KEY_TYPES | {"label": pl.Float64}, orient="row")
        frames.setdefault(metric, []).append(frame)
    return frames


def _own_labels(store: Path, compared: ComparedArms) -> Iterator[_ArmLabels]:
    for arm, origin in compared.origins.items():
        prefix = _labels_prefix(compared.runs[origin.run].manifest)
        for each in read_records(store / LABELS, prefix, _StoredLabels):
            turns = [row for row in each.turns if row[0] == labelled_arm(compared, arm, row[1])]
            if turns:
                yield _ArmLabels(arm, each.metric, turns)


def _labels_of_repeated_turns(store: Path, results: Results) -> Iterator[_ArmLabels]:
    """Those of any run whose turns an arm repeats, on a criterion of the same name and scale.

    The turns that recur are no random sample, so they must be nearly all that the arm played. Nor
    may another arm repeat more: the two would then have labels only where they are alike.
    """
    scales = {m.name: (m.low, m.high) for m in results.manifest.metrics if m.is_criterion}
    records = read_records(store / LABELS, "", _StoredLabels)
    fitting = [each for each in records if each.scale and each.scale == scales.get(each.metric)]
    cases = {row[1] for each in fitting for row in each.turns}
    hashes = {arm: _conversations(results, arm, cases) for arm in results.manifest.arms if cases}
    for each in fitting:
        repeated, shares = {}, {}
        for arm, now in hashes.items():
            labelled = zip(each.turns, each.conversations, strict=True)
            played = [(row, then) for row, then in labelled if row[1:4] in now]
            repeated[arm] = [row for row, then in played if then and then == now[row[1:4]]]
            shares[arm] = len(repeated[arm]) / max(len(played), 1)
        least = max(_LEAST_REPEATED, *shares.values())
        yield from (_ArmLabels(a, each.metric, repeated[a]) for a in hashes if shares[a] >= least)
