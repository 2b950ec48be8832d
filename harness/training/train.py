"""From labelled data to a model's folder, in a way that survives an interruption."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from filelock import FileLock, Timeout

from harness.core import jsonio
from harness.core.config.engagement import RECIPE_FILE, EngagementSpec
from harness.core.errors import InputError
from harness.core.hashing import content_hash
from harness.models.embedded.devices import devices_named
from harness.models.sources import locate
from harness.scoring.engagement.classifier import Classifier
from harness.scoring.engagement.recipe import FORMAT, WORK_FOLDER, write_stored
from harness.store.files import write_atomically
from harness.training.evaluation import evaluate
from harness.training.examples import Data, hold_out
from harness.training.finetune import fine_tune
from harness.training.job import (
    TRAINING_FILE,
    OnProgress,
    Settings,
    TrainedOn,
    Training,
    TrainingJob,
)
from harness.training.probe import fit_head


def train(
    data: Data,
    base: str,
    out: Path,
    settings: Settings,
    *,
    device: str,
    credit: str | None,
    note: str | None,
    on_progress: OnProgress,
) -> Training:
    chosen_device = devices_named([device])[0]
    base = locate(base, Path.cwd())
    seen, held = data, data.only([])
    if settings.holdout:
        seen, held = hold_out(data, settings.holdout, settings.seed)
        held.require_both_labels("the held-out part (change its size with --holdout)")
    seen.require_both_labels("training")
    identity = {"format_version": FORMAT, "base": base, "data": _hash(seen), **dict(settings)}
    with _working(out, identity) as work:
        job = TrainingJob(base, settings, chosen_device, work, on_progress)
        try:
            recipe, selection = (fit_head if settings.head_only else fine_tune)(seen, job)
        except torch.OutOfMemoryError:  # smaller batches have been tried, so it is the optimizer
            raise InputError(
                f"{chosen_device} has no room to fine-tune {base}, at 16 bytes a weight; "
                "choose a smaller --base, or --head-only"
            ) from None
        users, texts = sorted(seen.users), sorted({each.text_hash for each in seen.examples})
        record = TrainedOn(settings=settings, selection=selection, users=users, conversations=texts)
        write_stored(out / TRAINING_FILE, record)
        write_stored(out / RECIPE_FILE, recipe.model_copy(update={"credit": credit, "note": note}))
        card = None
        if held.examples:
            spec = EngagementSpec(model=str(out.resolve()), device=(device,), dtype=settings.dtype)
            card = evaluate(Classifier(spec, out), held._replace(unlabelled=0), on_progress)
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


def _hash(data: Data) -> str:
    return content_hash([(e.text_hash, e.user_hash, e.turns, e.labels) for e in data.examples])


@contextmanager
def _working(out: Path, identity: dict[str, Any]) -> Iterator[Path]:
    """The folder of an unfinished training, which is removed once the training is done."""
    work = out / WORK_FOLDER
    if out.exists() and not work.is_dir() and any(out.iterdir()):
        raise InputError(f"{out}: is not empty; choose another --out, or remove it")
    work.mkdir(parents=True, exist_ok=True)
    try:
        lock = FileLock(work / "lock").acquire(blocking=False)
    except Timeout:
        raise InputError(f"{out}: another process is training there") from None
    with lock:
        record = work / "job.json"
        begun = any(path.suffix in (".npy", ".pt") for path in work.iterdir())
        if begun and record.exists():
            earlier = jsonio.loads(record.read_bytes())
            if changed := [name for name in identity if earlier.get(name) != identity[name]]:
                raise InputError(
                    f"{out}: holds an unfinished training with another {', '.join(changed)}; "
                    "repeat that command, or choose another --out"
                )
        write_atomically(record, jsonio.dumps(identity))
        yield work
    shutil.rmtree(work)
