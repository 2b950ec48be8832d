"""A transformer on one device, run in batches that shrink when memory runs out."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, suppress
from typing import Any, NamedTuple, TypeVar

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from harness.core.config.engagement import BATCH_TOKENS
from harness.core.errors import MeasurementError
from harness.models.embedded.loading import is_out_of_memory
from harness.scoring.engagement import tree
from harness.scoring.engagement.backbone import blocks_of, is_causal, long_rope_start, pad_token
from harness.scoring.engagement.batches import (
    TokenRun,
    padded,
    padded_batches,
    to_device,
    token_runs,
    tree_batches,
)
from harness.scoring.engagement.recipe import Pooling
from harness.scoring.engagement.tokens import Ids, Input

# A CPU is fastest while a batch's activations stay in its cache.
_CPU_BATCH_TOKENS = 2048

Result = TypeVar("Result")


class _DeepEnoughError(Exception):
    """Ends a pass at the last layer that is wanted."""


class Batch(NamedTuple):
    members: list[int]
    """Which of the inputs it answers, in the order of its results."""
    arguments: dict[str, Any]
    replies: list[Ids]
    """Where each member's reply lies among the batch's tokens."""

    def pool(self, states: Tensor, pooling: Pooling) -> Tensor:
        spans = self.replies if pooling == "mean" else [reply[-1:] for reply in self.replies]
        places, offsets = np.concatenate(spans), np.cumsum([0, *map(len, spans[:-1])])
        chosen = states.flatten(0, 1)[to_device(places, states.device)].float()
        rows = torch.arange(len(chosen), device=states.device)
        starts = to_device(offsets, states.device)
        return nn.functional.embedding_bag(rows, chosen, starts, mode="mean")


class Network:
    """Runs a model over inputs. It is not safe to use from several threads at once."""

    def __init__(self, model: Any, max_length: int, batch_tokens: int = BATCH_TOKENS) -> None:
        self.model = model
        self.causal = is_causal(model)
        self.batch_tokens = batch_tokens
        self.forwarded = 0
        """Tokens so far, padding included."""
        self._runs_in_batch = 0
        self._tokens_in_batch = batch_tokens
        self._as_tree = self.causal and tree.fits(model.config, max_length)
        if self._as_tree:
            model.config._attn_implementation = tree.ATTENTION

    def run(self, inputs: Sequence[Input], step: Callable[[Batch], Tensor]) -> NDArray[np.float32]:
        """The row that `step` gives for each input. Equal inputs get the very same row."""
        keys = [(each.ids.tobytes(), each.reply_start) for each in inputs]
        distinct = dict(zip(keys, inputs, strict=True))
        place = {key: index for index, key in enumerate(distinct)}

        def attempt() -> NDArray[np.float32]:
            with torch.inference_mode():
                batches = self.batches(list(distinct.values()))
                done = [(batch.members, step(batch)) for batch in batches]
                rows = torch.cat([result for _, result in done]).cpu().numpy()
            order = np.argsort([index for members, _ in done for index in members])
            return rows[order[[place[key] for key in keys]]]

        return self.within_memory(attempt)

    def within_memory(self, attempt: Callable[[], Result]) -> Result:
        while True:
            try:
                return attempt()
            except RuntimeError as error:
                if not is_out_of_memory(error):
                    raise
            if self._runs_in_batch == 1:
                raise MeasurementError(
                    f"{self.model.device} has no memory for one input of {self._tokens_in_batch} "
                    "tokens to the classifier: lower its `max_length` or choose another `device`"
                )
            self.batch_tokens = min(self.batch_tokens, self._tokens_in_batch) // 2
            torch.cuda.empty_cache()

    def batches(self, inputs: Sequence[Input]) -> Iterator[Batch]:
        for group in self._groups(inputs):
            self._runs_in_batch = len(group)
            arguments, paths = self._tree(group) if self._as_tree else self._table(group)
            self._tokens_in_batch = arguments["input_ids"].numel()
            self.forwarded += self._tokens_in_batch
            replies = [
                path[inputs[index].reply_start : len(inputs[index].ids)]
                for run, path in zip(group, paths, strict=True)
                for index in run.members
            ]
            yield Batch([index for run in group for index in run.members], arguments, replies)

    def _groups(self, inputs: Sequence[Input]) -> Iterator[list[TokenRun]]:
        most = self.batch_tokens
        start = long_rope_start(self.model)
        aim = min(most, _CPU_BATCH_TOKENS) if self.model.device.type == "cpu" else most // 2
        for long in (False, True):
            alike = {
                i: each.ids for i, each in enumerate(inputs) if (len(each.ids) > start) == long
            }
            runs = token_runs(alike, self.causal)
            yield from tree_batches(runs, aim, most) if self._as_tree else padded_batches(runs, aim)

    def _tree(self, runs: list[TokenRun]) -> tuple[dict[str, Any], list[Ids]]:
        packed = tree.Tree(runs, self.model.device)
        arguments = {"input_ids": packed.ids, "position_ids": packed.positions, "tree": packed}
        return arguments | {"use_cache": False}, packed.paths

    def _table(self, runs: list[TokenRun]) -> tuple[dict[str, Any], list[Ids]]:
        ids = padded([s.ids for s in runs], pad_token(self.model) or 0)
        arguments: dict[str, Any] = {"input_ids": to_device(ids, self.model.device)}
        if self.causal:  # no token sees the padding after it, so it needs no mask
            arguments["use_cache"] = False
        else:
            mask = padded([np.ones_like(run.ids) for run in runs])
            arguments["attention_mask"] = to_device(mask, self.model.device)
        return arguments, list(np.arange(ids.size).reshape(ids.shape))

    def features(self, batch: Batch, views: Sequence[tuple[int, Pooling]]) -> Tensor:
        """(input, view, channel): the pooled output of each given layer, counted from 1."""
        blocks = blocks_of(self.model)
        found = {}

        def keep(layer: int, output: Any) -> None:
            states = output if isinstance(output, Tensor) else output[0]
            found.update({view: batch.pool(states, view[1]) for view in views if view[0] == layer})
            if found.keys() >= set(views):
                raise _DeepEnoughError

        with ExitStack() as hooks, suppress(_DeepEnoughError):
            for layer in {layer for layer, _ in views}:
                source = blocks[layer - 1] if blocks else self.model
                hook = source.register_forward_hook(lambda _, __, out, at=layer: keep(at, out))
                hooks.enter_context(hook)
            self.model(**batch.arguments)
        return torch.stack([found[view] for view in views], dim=1)

    def class_logits(self, batch: Batch) -> Tensor:
        """(input, class), from a sequence classifier's own head."""
        if self.causal:
            states = self.model.base_model(**batch.arguments).last_hidden_state
            with torch.autocast(states.device.type, enabled=False):
                return torch.as_tensor(self.model.score(batch.pool(states, "last")))
        width = batch.arguments["input_ids"].shape[1]
        rows = [reply[0] // width for reply in batch.replies]
        return torch.as_tensor(self.model(**batch.arguments).logits[rows]).float()
