"""Measure a classifier on labelled conversations that it has not seen.

The labels of one user are not independent, so each interval treats a user as one cluster.
"""

from collections import defaultdict
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from string import digits
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from sklearn.metrics import brier_score_loss, log_loss

from harness.core.display import Progress
from harness.core.errors import InputError, MeasurementError
from harness.core.frozen import Interval
from harness.files.values import key
from harness.models.sources import file_of
from harness.scoring.engagement.card import Bin, Card, Dropped, Slice, Slicing
from harness.scoring.engagement.classifier import Classifier
from harness.stats.distributions import Floats
from harness.stats.rates import estimated_wilson
from harness.store.files import read_versioned
from harness.training.examples import LabelledData
from harness.training.settings import TRAINING_FILE, TrainedOn

_MOST_SLICES = 100
_MOST_UNASKED_SLICES = 20
_LAST_TURN_SLICE = 10
_FEWEST_CLUSTERS = 5


class Sample(NamedTuple):
    """Labels with their scores and clusters. Both labels must occur."""

    labels: NDArray[np.bool_]
    scores: Floats
    clusters: NDArray[np.intp]


def evaluate(
    classifier: Classifier, data: LabelledData, by: Sequence[str] = (), against: str | None = None
) -> Card:
    record = file_of(classifier.source, TRAINING_FILE)
    data, dropped = _unseen(data, record)
    data.require_both_labels("an evaluation")
    labels = np.array(data.labels)
    groupings = _groupings(data, by)
    targets = _numbers(data, against) if against else labels.astype(float)
    values, truncated = _scores(classifier, data)
    users = np.unique([e.user_hash for e in data.examples for _ in e.labels], return_inverse=True)
    sample = Sample(labels, data.by_label(values), users[1])

    replies = (e.transcript.messages[i] for e in data.examples for i in e.transcript.replies)
    lengths = data.by_label(np.array([len(reply["content"]) for reply in replies], float))
    turns = data.by_label(np.array([turn for e in data.examples for turn in e.turns], float))
    groupings["reply length"] = _thirds(lengths)
    if data.unit == "reply":
        last = _LAST_TURN_SLICE
        groupings["turn"] = [str(int(turn)) if turn < last else f"{last}+" for turn in turns]
    auc, auc_interval = roc_auc(sample)
    average_precision, pr_interval = pr_auc(sample)
    bins = calibration(sample)
    return Card(
        classifier=classifier.hash,
        data=Path(data.name).name,
        credit=classifier.recipe.credit if classifier.recipe else None,
        note=classifier.recipe.note if classifier.recipe else None,
        unit=data.unit,
        n=len(labels),
        positives=labels.sum(),
        users=len(data.users),
        dropped=dropped,
        overlap_checked=record is not None,
        truncated_replies=truncated,
        informative=auc_interval is not None and auc_interval[0] > 0.5,
        auc=auc,
        auc_ci95=auc_interval,
        pr_auc=average_precision,
        pr_auc_ci95=pr_interval,
        brier=brier_score_loss(labels, sample.scores),
        log_loss=log_loss(labels, sample.scores),
        calibration_error=calibration_error(bins),
        calibration=bins,
        length_auc=roc_auc(sample._replace(scores=lengths))[0],
        turn_auc=roc_auc(sample._replace(scores=turns))[0],
        against=against or "label",
        slicings=[_slicing(name, names, sample, targets) for name, names in groupings.items()],
    )


def _unseen(data: LabelledData, record: Path | None) -> tuple[LabelledData, Dropped]:
    if record is None:
        return data, Dropped(unlabelled=data.unlabelled)
    trained = read_versioned(record, TrainedOn, "restore it, or train the model again")
    texts, users = set(trained.conversations), set(trained.users)
    new = [each for each in data.examples if each.text_hash not in texts]
    unseen = data.only(each for each in new if each.user_hash not in users)
    if not unseen.examples:
        raise InputError(
            f"{data.name}: the model was trained on all of its conversations or their users; "
            "evaluate on other users, or train with --holdout"
        )
    return unseen, Dropped(
        unlabelled=data.unlabelled,
        in_training=len(data.examples) - len(new),
        user_in_training=len(new) - len(unseen.examples),
    )


def _scores(classifier: Classifier, data: LabelledData) -> tuple[Floats, int]:
    """Score each reply, and count those that were truncated."""
    chunks = [[e.transcript for e in chunk] for chunk in data.chunks(classifier.characters_at_once)]
    scored = []
    pool = ThreadPoolExecutor(classifier.threads)
    try:
        with Progress("conversations scored", len(data.examples)) as progress:
            for results in pool.map(classifier.score, chunks):
                scored += results
                progress.done = len(scored)
                progress.show()
    finally:
        pool.shutdown(cancel_futures=True)
    scores = [score for each in scored for score in each]
    if failed := next((score for score in scores if score.value is None), None):
        raise MeasurementError(f"{data.name}: {failed.reason}")
    return np.array([score.value for score in scores]), sum(score.truncated for score in scores)


def _groupings(data: LabelledData, by: Sequence[str]) -> dict[str, list[str]]:
    """Name each label's slice under the given fields, or under every field of few values."""
    cells = (each for example in data.examples for each in example.fields.cells.items())
    fields = map(key, by) if by else sorted({f for f, value in cells if isinstance(value, str)})
    groupings = {}
    for field in fields:
        names = [str(e.fields.cells.get(field, "(none)")) for e in data.examples for _ in e.labels]
        count = len(set(names))
        if by and (set(names) == {"(none)"} or count > _MOST_SLICES):
            found = f"has {count} values, over {_MOST_SLICES}" if count > 1 else "is in no record"
            raise InputError(f"{data.name}: cannot slice by `{field}`, which {found}")
        if by or 1 < count <= min(_MOST_UNASKED_SLICES, len(names) / 2):
            groupings[field] = names
    return groupings


def _numbers(data: LabelledData, field: str) -> Floats:
    numbers = []
    for example in data.examples:
        if (value := example.fields.number(key(field))) is None:
            raise example.fields.error(field, "missing, and --against needs it")
        numbers += [value] * len(example.labels)
    return np.array(numbers)


def _thirds(lengths: Floats) -> list[str]:
    low, high = np.quantile(lengths, [1 / 3, 2 / 3]).round().astype(int)
    names = [f"0 to {low} characters", f"{low + 1} to {high} characters", f"{high + 1} or more"]
    return [names[third] for third in np.searchsorted([low, high], lengths)]


def _slicing(by: str, names: list[str], sample: Sample, targets: Floats) -> Slicing:
    members = defaultdict(list)
    for index, name in enumerate(names):
        members[name].append(index)
    slices, means = [], []
    # Names that start with a number go by its length first, so that 10 follows 9.
    for name in sorted(members, key=lambda n: (len(n) - len(n.lstrip(digits)), n)):
        own = Sample._make(column[members[name]] for column in sample)
        auc, interval = roc_auc(own) if len(set(own.labels)) == 2 else (None, None)
        slices.append(
            Slice(
                value=name,
                n=len(own.labels),
                mean_score=own.scores.mean(),
                positive_rate=own.labels.mean(),
                auc=auc,
                auc_ci95=interval,
            )
        )
        means.append((own.scores.mean(), targets[members[name]].mean()))
    varied = len(means) > 3 and np.ptp(means, axis=0).min() > 1e-12
    correlation = np.corrcoef(means, rowvar=False)[0, 1] if varied else None
    return Slicing(by=by, slices=slices, correlation=correlation)


def roc_auc(sample: Sample) -> tuple[float, Interval | None]:
    """Compute ROC-AUC, with a 95% interval from Obuchowski's variance (DeLong's, by cluster)."""
    labels, scores, clusters = sample
    positive, negative = scores[labels], scores[~labels]
    wins, losses = _share_below(negative, positive), 1 - _share_below(positive, negative)
    auc = float(wins.mean())
    influence = np.empty(len(labels))
    influence[labels], influence[~labels] = (wins - auc) / len(wins), (losses - auc) / len(losses)
    sums = np.bincount(np.unique(clusters, return_inverse=True)[1], influence)
    # A label that few clusters have varies as little as those few show.
    fewest = min(len(np.unique(clusters[side])) for side in (labels, ~labels))
    if fewest < _FEWEST_CLUSTERS:
        return auc, None
    variance = (sums**2).sum() * len(sums) / (len(sums) - 1)
    # No more is credited than independent rows would give to a score that is noise.
    independent = 3 * len(positive) * len(negative) / (len(labels) + 1)
    size = auc * (1 - auc) / variance if variance > 1e-18 else len(sums)
    return auc, estimated_wilson(auc, min(size, independent), fewest - 1)


def _share_below(others: Floats, scores: Floats) -> Floats:
    ordered = np.sort(others)
    below, up_to = (np.searchsorted(ordered, scores, side) for side in ("left", "right"))
    return (below + up_to) / (2 * len(ordered))


def pr_auc(sample: Sample) -> tuple[float, Interval | None]:
    """Average precision, with a 95% interval from a jackknife over groups of whole clusters."""
    order = np.argsort(-sample.scores, kind="stable")
    labels, scores = sample.labels[order], sample.scores[order]
    thresholds = np.append(np.flatnonzero(np.diff(scores)), len(scores) - 1)

    def precision(kept: NDArray[np.bool_]) -> float:
        hits, calls = np.cumsum(labels & kept)[thresholds], np.cumsum(kept)[thresholds]
        return float(np.diff(hits, prepend=0) @ (hits / np.maximum(calls, 1)) / hits[-1])

    whole = min(1.0, precision(np.ones_like(labels)))
    clusters = np.unique(sample.clusters[order], return_inverse=True)[1]
    groups = np.random.default_rng(0).permutation(clusters.max() + 1)[clusters] % 100
    count, positive_groups = groups.max() + 1, len(np.unique(groups[labels]))
    if positive_groups < _FEWEST_CLUSTERS:
        return whole, None
    variance = np.var([precision(groups != group) for group in range(count)]) * (count - 1)
    size = whole * (1 - whole) / variance if variance > 1e-18 else positive_groups
    return whole, estimated_wilson(whole, size, positive_groups - 1)


def calibration(sample: Sample, bins: int = 10) -> list[Bin]:
    """Group the scores into bins of equal width, and leave out the empty ones."""
    places = np.minimum((sample.scores * bins).astype(int), bins - 1)
    found = []
    for place in np.unique(places):
        inside = places == place
        found.append(
            Bin(
                low=place / bins,
                high=(place + 1) / bins,
                n=inside.sum(),
                mean_score=sample.scores[inside].mean(),
                positive_rate=sample.labels[inside].mean(),
            )
        )
    return found


def calibration_error(bins: Sequence[Bin]) -> float:
    gaps = [abs(each.mean_score - each.positive_rate) for each in bins]
    return float(np.average(gaps, weights=[each.n for each in bins]))
