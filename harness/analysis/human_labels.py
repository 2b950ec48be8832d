"""People's labels: how a store keeps them, and what they add to a report.

The store has the judge's agreement with people on each criterion, which any run under that judge
and rubric finds. It also has the labels themselves, which correct the deltas of any run that
holds the labelled conversations: their own, a rescore of it, or a repeat with the same replies.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import numpy as np
import polars as pl

from harness.analysis.compared_arms import ComparedArms
from harness.analysis.context import delta_fields
from harness.analysis.grid import Grid
from harness.analysis.pairs import Paired, pair
from harness.analysis.result import (
    Calibration,
    Contrast,
    CorrectedDelta,
    InstrumentReport,
    Outcome,
    Verdict,
)
from harness.analysis.scales import Scale
from harness.analysis.weighting import doubt_overall
from harness.core.calibration import maps_of
from harness.core.config.policy import AnalysisSpec
from harness.core.drift import Share, has_shifted
from harness.core.errors import InputError
from harness.core.frozen import Versioned
from harness.core.hashing import content_hash
from harness.core.instrument import Instrument
from harness.core.manifest import Manifest
from harness.stats.distributions import Floats, exceeds, is_significant
from harness.stats.estimates import Estimate, prediction_powered
from harness.store.records import read_records, write_record
from harness.store.results import SESSION_KEY, Results

AGREEMENTS, LABELS = "agreements", "labels"
TURN_KEY = [*SESSION_KEY, "turn"]
KEY_TYPES = {"arm": pl.String, "case_id": pl.String, "repeat": pl.Int32, "turn": pl.Int32}
FEWEST_LABELLED = 10
"""Units. Fewer give no corrected delta, since a few whole labels often agree by chance."""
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


def with_agreement(instrument: InstrumentReport, human: HumanLabels) -> InstrumentReport:
    measured = [each for each in human.agreement.values() if each.kappa is not None]
    lowest = min(measured, key=lambda each: each.kappa or 0, default=None)
    update = {
        "human_calibration_kappa": lowest.kappa if lowest else None,
        "calibration_n": lowest.n if lowest else None,
        "agreement": dict(human.agreement),
    }
    return instrument.model_copy(update=update)


def with_corrections(
    contrasts: Sequence[Contrast], grid: Grid, human: HumanLabels, policy: AnalysisSpec
) -> Iterator[Contrast]:
    people = {metric: grid.turn_values(labels, "label") for metric, labels in human.labels.items()}
    for each in contrasts:
        if each.against_baseline and each.metric in people:
            final = policy.turns == "final"
            paired = pair(grid, each.baseline, each.candidate, each.metric, final=final)
            corrected = corrected_delta(paired, people[each.metric])
            each = each.model_copy(update={"corrected": corrected})
        yield each


def corrected_delta(paired: Paired, labels: Floats) -> CorrectedDelta | None:
    """The delta that people would give, from their `labels` by arm and turn (NaN for none).

    The differences are corrected, not each arm's scores by one shared rule, so it holds for a
    judge that favours an arm.
    """
    grid = paired.rows.grid
    # What an arm forfeited has no reply, and is the scale's minimum for people too.
    if paired.rows.per_session:
        given, forfeited = paired.select(grid.at_last_turns(labels, np.nan)), grid.failed
    else:
        given, forfeited = paired.select(labels), np.isnan(grid.reply_chars)
    people = np.where(paired.select(forfeited), paired.metric.low, given)
    seen = np.flatnonzero(~np.isnan(people).any(axis=0) & ~np.isnan(given).all(axis=0))
    part = paired.take(seen)
    if len(part.rows.units.keys) < FEWEST_LABELLED:
        return None
    estimate, weight = prediction_powered(
        paired.unit_deltas,
        np.searchsorted(paired.rows.units.keys, part.rows.units.keys),
        part.rows.unit_means((people[1] - people[0])[seen]),
        part.unit_deltas,
    )
    estimate = paired.corrected_alike(estimate)
    candidates = len(grid.arms) - 1
    verdict: Verdict = "cannot_tell"
    # People cannot label a turn that is unknown, so those count as they do for the judge.
    worst = paired.against_a_gain if estimate.mean > 0 else paired.against_a_loss
    explained = paired.estimate.mean - worst.estimate.mean
    explained = explained if explained * estimate.mean > 0 else 0
    p = estimate.p_value(explained) * candidates
    if abs(explained) < abs(estimate.mean) and is_significant(p):
        verdict = "better" if estimate.mean > 0 else "worse"
    if doubt_overall(paired, 0, estimate):
        verdict = "cannot_tell"
    return CorrectedDelta(**delta_fields(estimate), verdict=verdict, judge_weight=weight)


def corrected_mean(grid: Grid, arm: str, metric: str, labels: pl.DataFrame) -> Estimate | None:
    """The mean that people would give one arm, by the same method."""
    rows, scores = grid.rows(arm, metric)
    given = grid.turn_values(labels, "label")
    if rows.per_session:
        given = grid.at_last_turns(given, np.nan)
    people = given[grid.arms.index(arm), rows.index]
    seen = np.flatnonzero(~np.isnan(people))
    part = rows.take(seen)
    if not len(part) or len(part.units.keys) < FEWEST_LABELLED:
        return None
    estimate, _ = prediction_powered(
        rows.unit_means(scores),
        np.searchsorted(rows.units.keys, part.units.keys),
        part.unit_means(people[seen]),
        part.unit_means(scores[seen]),
    )
    return estimate


def contradiction(contrast: Contrast, bound: float, scale: Scale) -> tuple[Outcome, str] | None:
    """What becomes of a check that the delta is above `bound`, if people's labels contradict it.

    They do where their delta is not above the bound, and their interval leaves out the judge's.
    """
    people = contrast.corrected
    if not (people and people.ci95):
        return None
    highest = people.ci95[1]
    if exceeds(people.delta, bound) or not exceeds(contrast.delta, highest):
        return None
    words = f"people's labels make it {scale.delta_in_words(people.delta, people.ci95)}"
    return "fail" if exceeds(bound, highest) else "cannot_tell", words
