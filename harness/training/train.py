"""From labelled data to a model's folder, in a way that survives an interruption."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import torch

from harness.core.config.engagement import RECIPE_FILE, EngagementSpec
from harness.core.errors import InputError
from harness.core.frozen import Versioned
from harness.core.hashing import content_hash
from harness.models.embedded.loading import devices_named
from harness.models.sources import locate
from harness.scoring.engagement.classifier import Classifier
from harness.scoring.engagement.recipe import WORK_FOLDER
from harness.store.files import read_versioned, write_atomically
from harness.store.locks import claiming
from harness.training.evaluation import evaluate
from harness.training.examples import LabelledData, hold_out
from harness.training.finetune import fine_tune
from harness.training.linear_head import fit_head
from harness.training.settings import (
    TRAINING_FILE,
    TrainedOn,
    Training,
    TrainingContext,
    TrainingSettings,
)


class _TrainingInputs(TrainingSettings, Versioned):
    """`job.json`: what an unfinished training began with, and must resume with."""

    base: str
    data: str


def train(
    data: LabelledData,
    base: str,
    out: Path,
    settings: TrainingSettings,
    device: str,
    credit: str | None,
    note: str | None,
) -> Training:
    chosen_device = devices_named([device])[0]
    base = locate(base, Path.cwd())
    seen = data
    held = data.only([])
    if settings.holdout:
        seen, held = hold_out(data, settings.holdout, settings.seed)
        held.require_both_labels("the held-out part (change its size with --holdout)")
    seen.require_both_labels("training")
    data_hash = content_hash([(e.text_hash, e.user_hash, e.turns, e.labels) for e in seen.examples])
    inputs = _TrainingInputs(base=base, data=data_hash, **dict(settings))
    with _work_folder(out, inputs) as work_folder:
        context = TrainingContext(base, settings, chosen_device, work_folder)
        try:
            recipe, selection = (fit_head if settings.head_only else fine_tune)(seen, context)
        except torch.OutOfMemoryError:  # smaller batches have been tried, so it is the optimizer
            raise InputError(
                f"{chosen_device} has no room to fine-tune {base}, at 16 bytes a weight; "
                "choose a smaller --base, or --head-only"
            ) from None
        users = sorted(seen.users)
        texts = sorted({each.text_hash for each in seen.examples})
        record = TrainedOn(settings=settings, selection=selection, users=users, conversations=texts)
        recipe = recipe.model_copy(update={"credit": credit, "note": note})
        for name, content in {TRAINING_FILE: record, RECIPE_FILE: recipe}.items():
            write_atomically(out / name, content.model_dump_json(indent=1) + "\n")
        card = None
        if held.examples:
            spec = EngagementSpec(model=str(out.resolve()), device=(device,), dtype=settings.dtype)
            card = evaluate(Classifier(spec, out), held._replace(unlabelled=0))
    return Training(
        model=out,
        base=base,
        unit=data.unit,
        trained_on=len(seen.examples),
        held_out=len(held.examples),
        between_splits=len(data.examples) - len(seen.examples) - len(held.examples),
        unlabelled=data.unlabelled,
        selection=selection,
        card=card,
    )


@contextmanager
def _work_folder(out: Path, inputs: _TrainingInputs) -> Iterator[Path]:
    """Lock the folder of the unfinished training, and remove it once the training is done."""
    work = out / WORK_FOLDER
    if out.exists() and not work.is_dir() and any(out.iterdir()):
        raise InputError(f"{out}: is not empty; choose another --out, or remove it")
    work.mkdir(parents=True, exist_ok=True)
    with claiming(work):
        record = work / "job.json"
        begun = any(path.suffix in (".npy", ".pt") for path in work.iterdir())
        if begun and record.exists():
            earlier = dict(read_versioned(record, _TrainingInputs, "choose another --out"))
            if changed := [name for name, value in inputs if earlier[name] != value]:
                raise InputError(
                    f"{out}: holds an unfinished training with another {', '.join(changed)}; "
                    "repeat that command, or choose another --out"
                )
        write_atomically(record, inputs.model_dump_json())
        yield work
    shutil.rmtree(work)
