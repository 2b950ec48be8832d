"""Transcripts in, scores out. It knows nothing of journals or event loops."""

import copy
import math
from collections.abc import Sequence
from functools import partial
from itertools import islice
from pathlib import Path
from queue import SimpleQueue
from typing import Any

import torch
import transformers
from torch import Tensor

from harness.core.config.engagement import RECIPE_FILE, EngagementSpec
from harness.core.errors import InputError
from harness.core.hashing import content_hash
from harness.core.instrument import Part
from harness.core.session import Score, Session
from harness.models.embedded.loading import devices_named, move
from harness.models.sources import file_of, locate, weights_hash
from harness.scoring.engagement import backbone
from harness.scoring.engagement.card import CARD_FILE, Card
from harness.scoring.engagement.network import Batch, Network
from harness.scoring.engagement.recipe import WORK_FOLDER, Head, Recipe
from harness.scoring.engagement.tokens import Reader, layout_of
from harness.scoring.engagement.transcript import METRIC, Transcript
from harness.store.files import read_versioned

# Enough to fill a device's batches, and few enough that results come steadily.
_CHARACTERS_AT_ONCE = {"cpu": 25_000, "cuda": 1_000_000}


class Classifier:
    """Scores replies. Of several calling threads, one tokenizes while others hold the devices."""

    def __init__(self, spec: EngagementSpec, folder: Path) -> None:
        self._spec = spec
        self._folder = folder
        devices = devices_named(spec.device)
        self.source = locate(spec.model, folder)
        stored = file_of(self.source, RECIPE_FILE)
        self.recipe = read_versioned(stored, Recipe, "train it again") if stored else None
        if not stored and Path(self.source, WORK_FOLDER).exists():
            raise InputError(f"{self.source}: its training is unfinished; repeat that command")
        self._head = self.recipe.head if self.recipe else None
        if self._head:
            model, tokenizer = _frozen_backbone(self._head, self.source)
            self._weight = torch.tensor(self._head.weight)
            weights: Any = self._head.model_dump(exclude={"backbone"})
        else:
            model, tokenizer = _sequence_classifier(self.source)
            self._positive = _positive_class(model.config, spec)
            weights = [weights_hash(self.source), self._positive]
        self.reader = reader_for(model, tokenizer, spec.max_length, self.recipe)
        self.hash = content_hash([weights, self.reader.hash])
        """Of the model and its way of reading, which is what a card speaks of."""

        self.dtype = backbone.dtype_for(spec.dtype, devices[0])
        backbone.lower_precision(model, self.dtype)
        # Each copy leaves the host's memory before the next is made.
        copies = [move(copy.deepcopy(model), device) for device in devices[1:]]
        self.networks = [
            Network(each, self.reader.max_length, spec.batch_tokens)
            for each in (move(model, devices[0]), *copies)
        ]
        self.characters_at_once = _CHARACTERS_AT_ONCE[devices[0].type]
        self.threads = 2 * len(devices)
        """How many callers keep every device busy."""
        self._idle: SimpleQueue[Network] = SimpleQueue()
        for network in self.networks:
            self._idle.put(network)

    @property
    def part(self) -> Part:
        details: dict[str, Any] = {
            "model": self._spec.model,
            "max_length": self.reader.max_length,
            "dtype": str(self.dtype).removeprefix("torch."),
        }
        named = self._spec.card
        if path := self._folder / named.expanduser() if named else file_of(self.source, CARD_FILE):
            card = read_versioned(path, Card, "write it anew with `harness engagement evaluate`")
            if card.classifier != self.hash:
                raise InputError(
                    f"{path}: this card is of another classifier than {self._spec.model}; "
                    "write it anew with `harness engagement evaluate`"
                )
            details["card"] = card.summary()
        name = Path(self._spec.model).name
        return Part.of(name, [self.hash, self.reader.max_length], **details)

    def score_sessions(self, sessions: Sequence[Session]) -> list[list[Score]]:
        return self.score([Transcript.of_session(session) for session in sessions])

    def score(self, transcripts: Sequence[Transcript]) -> list[list[Score]]:
        """A score for each of the transcripts' replies."""
        inputs = self.reader.read(transcripts)
        if not inputs:
            return [[] for _ in transcripts]
        network = self._idle.get()
        try:
            values = network.run(inputs, partial(self._probabilities, network))
        finally:
            self._idle.put(network)
        results = zip(values.tolist(), (each.truncated for each in inputs), strict=True)
        return [
            [_score(turn, *result) for turn, result in enumerate(islice(results, len(t.replies)))]
            for t in transcripts
        ]

    def _probabilities(self, network: Network, batch: Batch) -> Tensor:
        if head := self._head:
            features = network.features(batch, [(head.layer, head.pooling)])[:, 0]
            weight = self._weight.to(features.device, non_blocking=True)
            return torch.sigmoid(features @ weight + head.bias)
        logits = network.class_logits(batch)
        apart = network.model.config.problem_type == "multi_label_classification"
        shares = logits.sigmoid() if apart or logits.shape[1] == 1 else logits.softmax(dim=1)
        return shares[:, self._positive]


def _score(turn: int, value: float, truncated: bool) -> Score:
    if math.isfinite(value):
        return Score(turn, METRIC.name, value, truncated=truncated)
    problem = "the classifier's output is not finite"
    return Score(turn, METRIC.name, None, "invalid_verdict", problem)


def reader_for(
    model: Any, tokenizer: Any, max_length: int | None, recipe: Recipe | None = None
) -> Reader:
    causal = backbone.is_causal(model)
    layout = recipe.layout if recipe else layout_of(tokenizer)
    if not recipe and hasattr(model, "score") and (pad := backbone.pad_token(model)) is not None:
        # transformers trains such a head on the last token that does not look like padding.
        padding = tokenizer.convert_ids_to_tokens(pad) or ""
        layout = layout.model_copy(update={"end": layout.end.removesuffix(padding)})
    wanted = max_length or (recipe.max_length if recipe else None)
    limit = backbone.length_limit(model, tokenizer, wanted)
    return Reader(tokenizer, layout, limit, causal)


def _frozen_backbone(head: Head, source: str) -> tuple[Any, Any]:
    base = locate(head.backbone, Path(source))
    model, tokenizer = backbone.load_backbone(transformers.AutoModel, base)
    if weights_hash(base) != head.backbone_hash:
        raise InputError(f"{source}: the weights of {base} are not those it was trained on")
    shape = model.config.get_text_config()
    if len(head.weight) != shape.hidden_size or head.layer > shape.num_hidden_layers:
        raise InputError(f"{source}: the head's `weight` or `layer` does not fit {base}")
    backbone.keep_layers(model, head.layer)
    return model, tokenizer


def _sequence_classifier(source: str) -> tuple[Any, Any]:
    model, tokenizer, missing = backbone.load_checkpoint(
        transformers.AutoModelForSequenceClassification, source
    )
    if missing:
        raise InputError(
            f"{source}: has no trained classification head (it lacks `{missing[0]}`), so its "
            "scores would be random; train one with `harness engagement train`"
        )
    return model, tokenizer


def _positive_class(config: Any, spec: EngagementSpec) -> int:
    classes = {str(name): int(index) for index, name in config.id2label.items()}
    if spec.label is None and config.num_labels <= 2:
        return int(config.num_labels - 1)
    if spec.label not in classes:
        raise InputError(
            f"{spec.model}: `label` must name the class that means engaged: {', '.join(classes)}"
        )
    return classes[spec.label]
