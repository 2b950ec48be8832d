"""Attention over a prefix tree, so that a causal model reads each distinct token once.

The tree's tokens lie in one row without padding. Only attention mixes tokens, so only attention
has to know the tree: it gathers each branch's keys and attends to those. No cache outlives a
layer, and gradients flow, so training reads the same tree.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention
from transformers import AttentionInterface

from harness.scoring.engagement.batches import TokenRun, padded, similar_sizes, to_device
from harness.scoring.engagement.tokens import Ids

ATTENTION = "prefix_tree"
# Models in which plain softmax attention is all that mixes tokens. Each is in the tests.
MODEL_TYPES = frozenset(
    {"gemma", "gpt2", "gpt_neox", "llama", "mistral", "olmo2", "qwen2", "qwen3"}
)

_MASKED_QUERIES = 512
_GATHERED_KEYS = 16384
_BLOCK = 96  # queries, whose scores then stay in a CPU's cache


class _Branch(NamedTuple):
    path: Ids
    """Where in the row its tokens lie, from the root on."""
    first_new: int


class _Group(NamedTuple):
    """Branches of about one shape, which attend in one call."""

    keys: Tensor
    queries: Tensor
    positions: Tensor | None
    """Of the queries, unless they are all the keys and need no mask."""


class Tree:
    def __init__(self, runs: Sequence[TokenRun], device: torch.device) -> None:
        branches: list[_Branch] = []
        ids, positions = [], []
        path, size = np.arange(0), 0
        for run in runs:
            shared = run.shared if branches else 0
            new = np.arange(len(run.ids) - shared)
            path, size = np.concatenate([path[:shared], size + new]), size + len(new)
            branches.append(_Branch(path, shared))
            ids.append(run.ids[shared:])
            positions.append(shared + new)
        self.paths = [branch.path for branch in branches]
        self.ids = to_device(np.concatenate(ids)[None], device)
        self.positions = to_device(np.concatenate(positions)[None], device)
        self._group(branches, size, device)

    def _group(self, branches: list[_Branch], size: int, device: torch.device) -> None:
        # The causal kernel skips half of its square, so it wins when half of the path is new.
        whole = [b for b in branches if 2 * b.first_new <= len(b.path)]
        tails = [
            _Branch(b.path[: start + _MASKED_QUERIES], start)
            for b in branches
            if 2 * b.first_new > len(b.path)
            for start in range(b.first_new, len(b.path), _MASKED_QUERIES)
        ]
        self._groups = []
        order, done = np.empty(size, np.int64), 0
        for kind, masked in ((whole, False), (tails, True)):
            kind.sort(key=lambda b: -len(b.path))
            asking = [np.arange(b.first_new if masked else 0, len(b.path)) for b in kind]
            shapes = [(len(b.path), len(a)) for b, a in zip(kind, asking, strict=True)]
            for group in similar_sizes(shapes, _GATHERED_KEYS):
                keys, positions = padded([b.path for b in kind[group]]), padded(asking[group])
                for (path, first_new), asked in zip(kind[group], asking[group], strict=True):
                    order[path[first_new:]] = done + np.flatnonzero(asked >= first_new)
                    done += positions.shape[1]
                tables = keys, np.take_along_axis(keys, positions, axis=1), positions
                on_keys, on_queries, at = (to_device(t, device) for t in tables)
                self._groups.append(_Group(on_keys, on_queries, at if masked else None))
        self._order = to_device(order, device)

    def attend(
        self, query: Tensor, key: Tensor, value: Tensor, scale: float, dropout: float
    ) -> Tensor:
        """Each tensor is (token, head, channel)."""
        # Training would keep every block's scores for the backward pass.
        has_quick_products = query.is_cpu and query.dtype == torch.bfloat16
        kernel = _in_blocks if has_quick_products and not query.requires_grad else _fused
        if query.is_cuda:  # of its fused kernels, not all take grouped heads
            repeats = query.shape[1] // key.shape[1]
            key, value = key.repeat_interleave(repeats, 1), value.repeat_interleave(repeats, 1)
        results = []
        for keys, queries, positions in self._groups:
            states = _gather(query, queries), _gather(key, keys), _gather(value, keys)
            result = kernel(*states, positions, scale, dropout)
            results.append(result.transpose(1, 2).flatten(0, 1))
        return torch.cat(results).index_select(0, self._order)


def _fused(
    query: Tensor, key: Tensor, value: Tensor, at: Tensor | None, scale: float, dropout: float
) -> Tensor:
    """Attend with PyTorch's kernel. Each state is (branch, head, token, channel)."""
    mask = None
    if at is not None:
        mask = torch.arange(key.shape[2], device=key.device) <= at[:, None, :, None]
    is_grouped = query.shape[1] != key.shape[1]
    return scaled_dot_product_attention(
        query, key, value, mask, dropout, mask is None, scale=scale, enable_gqa=is_grouped
    )


def _in_blocks(
    query: Tensor, key: Tensor, value: Tensor, at: Tensor | None, scale: float, dropout: float
) -> Tensor:
    """Attend by matrix products, a block of queries at a time, to the keys that it can see.

    On a CPU in bfloat16 the fused kernel runs no faster than in float32, and these products do.
    """
    branches, heads, count, channels = query.shape
    at = torch.arange(count)[None] if at is None else at
    # Softmax ignores what all keys share. In some models that is so large that the scores,
    # which are rounded here, would lose the rest.
    key = (key - key.mean(2, keepdim=True)).contiguous()
    value, results = value.contiguous(), []
    for block, places in zip(query.split(_BLOCK, 2), at.split(_BLOCK, 1), strict=True):
        first, end = int(places.min()), int(places.max()) + 1
        by_key_head = (block * scale).reshape(branches, key.shape[1], -1, channels)
        scores = by_key_head @ key[:, :, :end].mT
        is_later = torch.arange(first, end) > places[:, None, :, None]
        scores.view(branches, heads, -1, end)[..., first:].masked_fill_(is_later, -torch.inf)
        result = torch.dropout(scores.softmax(-1), dropout, train=True) @ value[:, :, :end]
        results.append(result.view(branches, heads, -1, value.shape[-1]))
    return torch.cat(results, 2)


def _gather(states: Tensor, places: Tensor) -> Tensor:
    rows = states.index_select(0, places.flatten())
    return rows.view(*places.shape, *states.shape[1:]).transpose(1, 2)


def fits(config: Any, max_length: int) -> bool:
    window = getattr(config, "sliding_window", None)
    return config.model_type in MODEL_TYPES and (window is None or window >= max_length)


def _attention(
    module: torch.nn.Module,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attention_mask: None,
    *,
    tree: Tree,
    dropout: float = 0.0,
    scaling: float | None = None,
    **_: Any,
) -> tuple[Tensor, None]:
    query, key, value = (each[0].transpose(0, 1).contiguous() for each in (query, key, value))
    scale = query.shape[-1] ** -0.5 if scaling is None else scaling
    return tree.attend(query, key, value, scale, dropout)[None], None


AttentionInterface.register(ATTENTION, _attention)
