"""Fine-tuning the whole model with cross-entropy, in mixed precision on a GPU."""

import math
import time
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
import transformers
from sklearn.metrics import log_loss, roc_auc_score
from torch import Tensor

from harness.core.errors import MeasurementError
from harness.core.hashing import derive_seed
from harness.models.embedded.devices import move
from harness.models.embedded.pretrained import quietly
from harness.scoring.engagement.backbone import dtype_for, load_backbone
from harness.scoring.engagement.classifier import reader_for
from harness.scoring.engagement.network import Batch, Network
from harness.scoring.engagement.recipe import Recipe
from harness.store.files import replacing
from harness.training.examples import Data, Example, split_users
from harness.training.job import ChosenSettings, TrainingJob

CHECKPOINT_SECONDS = 300.0

_SHORT_OF_MEMORY = {"cuda"}
"""Devices on which activations are computed again in place of being kept."""
_VALIDATION_SHARE = 0.1
_WARM_UP_SHARE = 0.1
_VALIDATION_CHARACTERS = 500_000


def fine_tune(data: Data, job: TrainingJob) -> tuple[Recipe, ChosenSettings]:
    """Saves the weights of the epoch with the least validation loss beside the work folder."""
    settings = job.settings
    fitted, validation = split_users(data, _VALIDATION_SHARE, settings.seed)
    fitted.require_both_labels("training")
    validation.require_both_labels("the tenth of the users that validates each epoch")
    per_epoch = math.ceil(len(fitted.examples) / settings.batch_size)
    total = per_epoch * settings.epochs
    trainer = _Trainer(job, total)
    saved_at = time.monotonic()
    for epoch in range(trainer.steps // per_epoch, settings.epochs):
        rng = np.random.default_rng(derive_seed(settings.seed, "order", epoch))
        batches = np.array_split(rng.permutation(len(fitted.examples)), per_epoch)
        for batch in batches[trainer.steps % per_epoch :]:
            if time.monotonic() - saved_at >= CHECKPOINT_SECONDS:
                trainer.checkpoint()
                saved_at = time.monotonic()
            job.on_progress("Training", trainer.steps, total)
            trainer.step([fitted.examples[index] for index in batch])
        trainer.validate(validation, epoch + 1)
        trainer.checkpoint()
    return trainer.finish()


class _Trainer:
    def __init__(self, job: TrainingJob, total_steps: int) -> None:
        self._job, self._state = job, job.work / "state.pt"
        device = job.device
        torch.manual_seed(derive_seed(job.settings.seed))
        model, self._tokenizer = load_backbone(
            transformers.AutoModelForSequenceClassification,
            job.base,
            id2label={0: "engaged"},
            label2id={"engaged": 0},
            problem_type=None,
            ignore_mismatched_sizes=True,
        )
        self._reader = reader_for(model, self._tokenizer, job.settings.max_length)
        self._model = move(model, device)
        self._network = Network(model, self._reader.max_length)
        if device.type in _SHORT_OF_MEMORY and model.supports_gradient_checkpointing:
            model.activation_checkpointing_enable()
        self._dtype = dtype_for(job.settings.dtype, device)
        self._optimizer = torch.optim.AdamW(
            model.parameters(), job.settings.learning_rate, fused=True
        )
        self._schedule = transformers.get_linear_schedule_with_warmup(
            self._optimizer, int(total_steps * _WARM_UP_SHARE), total_steps
        )
        self._scaler = torch.GradScaler(device.type, enabled=self._dtype == torch.float16)
        self.steps = 0
        self._best: ChosenSettings | None = None
        if self._state.exists():
            state = torch.load(self._state, map_location="cpu")
            for name, part in self._parts().items():
                part.load_state_dict(state[name])
            self.steps, self._best = (
                state["steps"],
                state["best"] and ChosenSettings(**state["best"]),
            )

    def _parts(self) -> dict[str, Any]:
        stepping = {"optimizer": self._optimizer, "schedule": self._schedule}
        return {"model": self._model, "scaler": self._scaler} | stepping

    def checkpoint(self) -> None:
        state = {name: part.state_dict() for name, part in self._parts().items()}
        self._save(state | {"steps": self.steps, "best": self._best and dict(self._best)}, "state")
        for path in self._job.work.glob("epoch-*.pt"):
            if self._best and path.stem != f"epoch-{self._best.chosen['epoch']}":
                path.unlink()

    def _save(self, content: Any, name: str) -> None:
        with replacing(self._job.work / f"{name}.pt") as draft, draft.open("wb") as file:
            torch.save(content, file)

    def _logits(self, batch: Batch) -> Tensor:
        mixed = self._dtype != torch.float32
        with torch.autocast(self._model.device.type, self._dtype, enabled=mixed):
            return self._network.class_logits(batch)[:, 0]

    def step(self, examples: Sequence[Example]) -> None:
        """Each label weighs the same, and a conversation's is shared among its replies."""
        inputs = self._reader.read([each.transcript for each in examples])
        labels = np.concatenate([np.resize(each.labels, len(each.turns)) for each in examples])
        shares = np.array([len(e.labels) / len(e.turns) for e in examples for _ in e.turns])
        table = torch.tensor(np.stack([labels, shares / shares.sum()], 1), dtype=torch.float32)

        def gradients() -> None:
            self._optimizer.zero_grad()
            torch.manual_seed(derive_seed(self._job.settings.seed, "dropout", self.steps))
            for batch in self._network.batches(inputs):
                targets, weights = table[batch.members].to(self._model.device).T
                loss = torch.nn.functional.binary_cross_entropy_with_logits(
                    self._logits(batch), targets, weights, reduction="sum"
                )
                self._scaler.scale(loss).backward()

        self._model.train()
        self._network.within_memory(gradients)
        self._scaler.unscale_(self._optimizer)
        torch.nn.utils.clip_grad_norm_(self._model.parameters(), 1.0)
        self._scaler.step(self._optimizer)
        self._scaler.update()
        self._schedule.step()
        self.steps += 1

    def validate(self, data: Data, epoch: int) -> None:
        self._model.eval()
        chunks = ([e.transcript for e in chunk] for chunk in data.chunks(_VALIDATION_CHARACTERS))
        logits = [self._network.run(self._reader.read(chunk), self._logits) for chunk in chunks]
        scores = data.by_label(torch.as_tensor(np.concatenate(logits)).double().sigmoid().numpy())
        if not np.isfinite(scores).all():
            raise MeasurementError(
                "the training diverged; lower --learning-rate, under a new --out"
            )
        loss = log_loss(data.labels, scores)
        if self._best is None or loss < self._best.log_loss:
            self._save(self._model.state_dict(), f"epoch-{epoch}")
            auc = roc_auc_score(data.labels, scores)
            self._best = ChosenSettings(chosen={"epoch": epoch}, log_loss=loss, auc=auc)

    def finish(self) -> tuple[Recipe, ChosenSettings]:
        assert self._best is not None
        best = self._job.work / f"epoch-{self._best.chosen['epoch']}.pt"
        self._model.load_state_dict(torch.load(best, map_location="cpu"))
        with quietly():
            self._model.save_pretrained(self._job.work.parent)
        self._tokenizer.save_pretrained(self._job.work.parent)
        return Recipe(layout=self._reader.layout, max_length=self._reader.max_length), self._best
