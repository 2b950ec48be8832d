"""Train a linear head on a frozen backbone.

One pass stores each reply's features under several views. Logistic regression is cross-validated
on each view and penalty, and the pair with the least log loss is fitted on all the data.
"""

import warnings
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import transformers
from numpy.typing import NDArray
from scipy.special import expit
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss, roc_auc_score

from harness.core.display import Progress
from harness.core.errors import InputError, MeasurementError
from harness.models.embedded.loading import move
from harness.models.sources import weights_hash
from harness.scoring.engagement import backbone
from harness.scoring.engagement.classifier import reader_for
from harness.scoring.engagement.network import Network
from harness.scoring.engagement.recipe import Head, Pooling, Recipe
from harness.store.files import replacing
from harness.training.examples import LabelledData, shuffled_users
from harness.training.settings import ChosenSettings, TrainingContext

View = tuple[int, Pooling]
"""A layer of the backbone, and how its states are pooled over a reply's tokens."""
Floats = NDArray[np.float32]

_SHARD_CHARACTERS = 25_000
_FOLDS = 5
_ENOUGH_FOR_ONE_FOLD = 20_000
_INVERSE_PENALTIES = [1e-5, 1e-4, 3e-4, 1e-3, 3e-3, 1e-2, 3e-2, 1e-1, 1.0]


def fit_head(data: LabelledData, context: TrainingContext) -> tuple[Recipe, ChosenSettings]:
    folds = _folds(data, context.settings.seed)
    model, tokenizer = backbone.load_backbone(transformers.AutoModel, context.base)
    reader = reader_for(model, tokenizer, context.settings.max_length)
    views = _views(model)
    backbone.keep_layers(model, views[-1][0])
    # The head is fitted to noisy labels, so it loses nothing where a CPU is faster in bf16.
    backbone.lower_precision(
        model, backbone.dtype_for(context.settings.dtype, context.device, rough=True)
    )
    network = Network(move(model, context.device), reader.max_length)
    shards = []
    with Progress("conversations read", len(data.examples)) as progress:
        for number, chunk in enumerate(data.chunks(_SHARD_CHARACTERS)):
            progress.show()
            path = context.work_folder / f"features-{number}.npy"
            if not path.exists():
                inputs = reader.read([example.transcript for example in chunk])
                features = network.run(inputs, lambda batch: network.features(batch, views))
                _save(path, features, context)
            shards.append(path)
            progress.done += len(chunk)

    def features_of(view: View) -> Floats:
        return np.concatenate([np.load(s, mmap_mode="r")[:, views.index(view)] for s in shards])

    losses: dict[tuple[View, float], tuple[float, float]] = {}
    with Progress("layers and poolings tried", len(views)) as progress:
        for view in views:
            progress.show()
            for c, result in _validate(features_of(view), data, folds):
                losses[view, c] = result
            progress.done += 1
    (view, c), (loss, auc) = min(losses.items(), key=lambda item: item[1][0])
    ((weight, bias),) = _fits(data.by_label(features_of(view)), np.array(data.labels), [c])
    head = Head(
        backbone=context.base,
        backbone_hash=weights_hash(context.base),
        layer=view[0],
        pooling=view[1],
        bias=bias,
        weight=[float(f"{each:.7g}") for each in weight],
    )
    chosen = {"layer": head.layer, "pooling": head.pooling, "C": c}
    selection = ChosenSettings(chosen=chosen, log_loss=loss, auc=auc)
    return Recipe(layout=reader.layout, max_length=reader.max_length, head=head), selection


def _views(model: transformers.PreTrainedModel) -> list[View]:
    """List the views to try, without a causal model's last third, which serves the next token."""
    depth = len(backbone.blocks_of(model))
    sixths = range(1, 5 if backbone.is_causal(model) else 7)
    layers = sorted({max(1, round(depth * sixth / 6)) for sixth in sixths})
    poolings: list[Pooling] = ["last", "mean"]
    return [(layer, pooling) for layer in layers for pooling in poolings]


def _save(path: Path, features: NDArray[np.floating], context: TrainingContext) -> None:
    """Store an array of (reply, view, channel), so that a resumed training need not compute it."""
    if not np.isfinite(features).all():
        raise MeasurementError(f"{context.base}: its output is not finite; try --dtype float32")
    with replacing(path) as draft, draft.open("wb") as file:
        np.save(file, features)


def _folds(data: LabelledData, seed: int) -> list[NDArray[np.bool_]]:
    """Split by user for validation. Little data gets several folds, so that luck chooses less."""
    fold_of = {user: index % _FOLDS for index, user in enumerate(shuffled_users(data, seed))}
    places = np.array([fold_of[each.user_hash] for each in data.examples for _ in each.labels])
    labels = np.array(data.labels)
    masks = [places == fold for fold in range(1 if len(labels) > _ENOUGH_FOR_ONE_FOLD else _FOLDS)]
    usable = [mask for mask in masks if mask.any() and len(set(labels[~mask])) == 2]
    if len({label for mask in usable for label in labels[mask]}) < 2:
        raise InputError(f"{data.name}: too few users with each label to set some aside")
    return usable


def _validate(
    features: Floats, data: LabelledData, folds: Sequence[NDArray[np.bool_]]
) -> Iterator[tuple[float, tuple[float, float]]]:
    """Yield the log loss and AUC under each penalty, scoring just as the classifier does."""
    labels, means = np.array(data.labels), data.by_label(features)
    checked = np.concatenate([labels[fold] for fold in folds])
    scores = [
        [
            data.by_label(expit(features @ weight + bias))[fold]
            for weight, bias in _fits(means[~fold], labels[~fold], _INVERSE_PENALTIES)
        ]
        for fold in folds
    ]
    for c, guesses in zip(_INVERSE_PENALTIES, np.concatenate(scores, axis=1), strict=True):
        yield c, (log_loss(checked, guesses), roc_auc_score(checked, guesses))


def _fits(
    features: Floats, labels: NDArray[np.bool_], inverse_penalties: Sequence[float]
) -> Iterator[tuple[Floats, float]]:
    """Yield the weight and bias under each penalty, with the features' scaling folded in."""
    mean, scale = features.mean(axis=0), features.std(axis=0) + 1e-6
    standard = (features - mean) / scale
    regression = LogisticRegression(warm_start=True, max_iter=200)
    for c in inverse_penalties:
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            regression.set_params(C=c).fit(standard, labels)
        weight = regression.coef_[0] / scale
        yield weight, float(regression.intercept_[0] - weight @ mean)
