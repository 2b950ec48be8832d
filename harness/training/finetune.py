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

from harness.core.display import Progress
from harness.core.errors import MeasurementError
from harness.core.hashing import derive_seed
from harness.models.embedded.loading import move, quietly
from harness.scoring.engagement.backbone import dtype_for, load_backbone
from harness.scoring.engagement.classifier import reader_for
from harness.scoring.engagement.network import Batch, Network
from harness.scoring.engagement.recipe import Recipe
from harness.store.files import replacing
from harness.training.examples import Example, LabelledData, split_users
from harness.training.settings import ChosenSettings, TrainingContext

CHECKPOINT_SECONDS = 300.0

_SHORT_OF_MEMORY = {"cuda"}
"""Devices on which activations are computed again in place of being kept."""
_VALIDATION_SHARE = 0.1
_WARM_UP_SHARE = 0.1
_VALIDATION_CHARACTERS = 500_000


def fine_tune(data: LabelledData, context: TrainingContext) -> tuple[Recipe, ChosenSettings]:
    """Fine-tune, and save the weights of the epoch with the least validation loss."""
    settings = context.settings
    fitted, validation = split_users(data, _VALIDATION_SHARE, settings.seed)
    fitted.require_both_labels("training")
    validation.require_both_labels("the tenth of the users that validates each epoch")
    per_epoch = math.ceil(len(fitted.examples) / settings.batch_size)
    total = per_epoch * settings.epochs
    trainer = _Trainer(context, total)
    saved_at = time.monotonic()
    with Progress("training steps", total, trainer.steps) as progress:
        for epoch in range(trainer.steps // per_epoch, settings.epochs):
            rng = np.random.default_rng(derive_seed(settings.seed, "order", epoch))
            batches = np.array_split(rng.permutation(len(fitted.examples)), per_epoch)
            for batch in batches[trainer.steps % per_epoch :]:
                if time.monotonic() - saved_at >= CHECKPOINT_SECONDS:
                    trainer.checkpoint()
                    saved_at = time.monotonic()
                progress.show()
                trainer.step([fitted.examples[index] for index in batch])
                progress.done += 1
            trainer.validate(validation, epoch + 1)
            trainer.checkpoint()
    return trainer.finish()


class _Trainer:
    def __init__(self, context: TrainingContext, total_steps: int) -> None:
        self._folder = context.work_folder
        self._seed = context.settings.seed
        device = context.device
        torch.manual_seed(derive_seed(context.settings.seed))
        model, self._tokenizer = load_backbone(
            transformers.AutoModelForSequenceClassification,
            context.base,
            id2label={0: "engaged"},
            label2id={"engaged": 0},
            problem_type=None,
            ignore_mismatched_sizes=True,
        )
        self._reader = reader_for(model, self._tokenizer, context.settings.max_length)
        self._model = move(model, device)
        self._network = Network(model, self._reader.max_length)
        if device.type in _SHORT_OF_MEMORY and model.supports_gradient_checkpointing:
            model.activation_checkpointing_enable()
        self._dtype = dtype_for(context.settings.dtype, device)
        self._optimizer = torch.optim.AdamW(
            model.parameters(), context.settings.learning_rate, fused=True
        )
        self._schedule = transformers.get_linear_schedule_with_warmup(
            self._optimizer, int(total_steps * _WARM_UP_SHARE), total_steps
        )
        self._scaler = torch.GradScaler(device.type, enabled=self._dtype == torch.float16)
        self.steps = 0
        self._best: ChosenSettings | None = None
        checkpoint = context.work_folder / "state.pt"
        if checkpoint.exists():
            state = torch.load(checkpoint, map_location="cpu")
            for name, part in self._parts().items():
                part.load_state_dict(state[name])
            self.steps = state["steps"]
            self._best = ChosenSettings(**state["best"]) if state["best"] else None

    def _parts(self) -> dict[str, Any]:
        stepping = {"optimizer": self._optimizer, "schedule": self._schedule}
        return {"model": self._model, "scaler": self._scaler} | stepping

    def checkpoint(self) -> None:
        state = {name: part.state_dict() for name, part in self._parts().items()}
        best = dict(self._best) if self._best else None
        self._save(state | {"steps": self.steps, "best": best}, "state")
        for path in self._folder.glob("epoch-*.pt"):
            if self._best and path.stem != f"epoch-{self._best.chosen['epoch']}":
                path.unlink()

    def _save(self, content: Any, name: str) -> None:
        with replacing(self._folder / f"{name}.pt") as draft, draft.open("wb") as file:
            torch.save(content, file)

    def _logits(self, batch: Batch) -> Tensor:
        mixed = self._dtype != torch.float32
        with torch.autocast(self._model.device.type, self._dtype, enabled=mixed):
            return self._network.class_logits(batch)[:, 0]

    def step(self, examples: Sequence[Example]) -> None:
        """Take one optimizer step. Labels weigh the same; a conversation's replies share one."""
        inputs = self._reader.read([each.transcript for each in examples])
        labels = np.concatenate([np.resize(each.labels, len(each.turns)) for each in examples])
        shares = np.array([len(e.labels) / len(e.turns) for e in examples for _ in e.turns])
        table = torch.tensor(np.stack([labels, shares / shares.sum()], 1), dtype=torch.float32)

        def gradients() -> None:
            self._optimizer.zero_grad()
            torch.manual_seed(derive_seed(self._seed, "dropout", self.steps))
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

    def validate(self, data: LabelledData, epoch: int) -> None:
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
        best = self._folder / f"epoch-{self._best.chosen['epoch']}.pt"
        self._model.load_state_dict(torch.load(best, map_location="cpu"))
        with quietly():
            self._model.save_pretrained(self._folder.parent)
        self._tokenizer.save_pretrained(self._folder.parent)
        return Recipe(layout=self._reader.layout, max_length=self._reader.max_length), self._best
