"""One forward pass over the new tokens of many sequences, laid end to end without padding.

All but attention works on a token at a time, so the model's own code serves. Attention is plugged
in through transformers' interface, and reads each sequence's own keys and values.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import accumulate
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention
from transformers import AttentionInterface, DynamicCache
from transformers.cache_utils import DynamicLayer, DynamicSlidingWindowLayer

from harness.models.embedded.loading import prepack

_GROWTH = 64
_NAME = "harness_packed"


def room_for(tokens: int) -> int:
    """Round up to whole blocks, so that few steps have to copy a growing cache."""
    return -(-tokens // _GROWTH) * _GROWTH


@dataclass(eq=False)
class KvCache:
    """What the model has computed for the first `length` tokens of a sequence."""

    length: int = 0
    layers: dict[int, list[Tensor]] = field(default_factory=dict)
    """Keys and values by layer, each (1, heads, room, width)."""
    native: Any = None
    """The model's own cache, where it is not plain keys and values."""

    def prefix(self, length: int) -> "KvCache":
        """The first tokens, as full views: a write copies them, so the source stays whole."""
        layers = {i: [each[:, :, :length] for each in pair] for i, pair in self.layers.items()}
        return KvCache(length, layers)

    def extend(self, layer: int, keys: Tensor, values: Tensor) -> list[Tensor]:
        """Store the new tokens' keys and values, and give those of all tokens."""
        end = self.length + keys.shape[2]
        stored = self.layers.get(layer)
        if stored is None or stored[0].shape[2] < end:
            grown = [t.new_empty(1, t.shape[1], room_for(end), t.shape[3]) for t in (keys, values)]
            for new, old in zip(grown, stored or (), strict=False):
                new[:, :, : self.length] = old[:, :, : self.length]
            stored = self.layers[layer] = grown
        stored[0][:, :, self.length : end] = keys
        stored[1][:, :, self.length : end] = values
        return [each[:, :, :end] for each in stored]


Chunk = tuple[KvCache, list[int]]
"""A sequence so far, and the tokens to add to it."""


def forward_for(model: Any) -> "Forward":
    config = model.config.get_text_config()
    layers = DynamicCache(config=model.config).layers
    rope = str(getattr(config, "rope_parameters", ""))
    if (
        model.is_backend_compatible()
        and all(type(layer) in (DynamicLayer, DynamicSlidingWindowLayer) for layer in layers)
        and not getattr(config, "attention_chunk_size", None)
        and "dynamic" not in rope  # these two set the angles by the longest sequence in a pass
        and "longrope" not in rope
    ):
        own = model.config._attn_implementation
        try:
            return Packed(model, [getattr(layer, "sliding_window", None) for layer in layers])
        except NotImplementedError:
            model.set_attn_implementation(own)
    return OneByOne(model)


class Packed:
    shares_prefixes = True

    def __init__(self, model: Any, windows: Sequence[int | None]) -> None:
        self._model = model
        self._windows = dict(enumerate(windows))
        AttentionInterface.register(_NAME, _attention)
        model.set_attn_implementation(_NAME)
        prepack(model)
        probe = KvCache()
        self([(probe, [0])])
        if len(probe.layers) != model.config.get_text_config().num_hidden_layers:
            raise NotImplementedError
        self.bytes_per_token = sum(t.nbytes for kv in probe.layers.values() for t in kv) // _GROWTH

    def __call__(self, chunks: Sequence[Chunk]) -> Tensor:
        device = self._model.device
        places = [memory.length + i for memory, new in chunks for i in range(len(new))]
        ends = list(accumulate(len(new) for _, new in chunks))
        logits: Tensor = self._model(
            input_ids=torch.tensor([[token for _, new in chunks for token in new]], device=device),
            position_ids=torch.tensor([places], device=device),
            logits_to_keep=torch.tensor(ends, device=device) - 1,
            use_cache=False,
            packing=_Packing(chunks, self._windows),
        ).logits[0]
        for memory, new in chunks:
            memory.length += len(new)
        return logits


class OneByOne:
    """For recurrent layers and unusual attention: the model's own cache, and a pass a sequence."""

    shares_prefixes = False

    def __init__(self, model: Any) -> None:
        self._model = model
        config = model.config.get_text_config()
        at_most = 2 * config.num_hidden_layers * config.hidden_size
        self.bytes_per_token: int = at_most * model.dtype.itemsize

    def __call__(self, chunks: Sequence[Chunk]) -> Tensor:
        rows = []
        for memory, new in chunks:
            # Recurrent layers resume from their state only a token at a time.
            for part in [[token] for token in new] if memory.length else [new]:
                ids = torch.tensor([part], device=self._model.device)
                output = self._model(ids, cache=memory.native, use_cache=True, logits_to_keep=1)
                memory.native = output.cache
            memory.length += len(new)
            rows.append(output.logits[0, -1])
        return torch.stack(rows)


Forward = Packed | OneByOne
"""Adds each chunk to its cache, and gives the logits after its last token."""


@dataclass
class _Packing:
    chunks: Sequence[Chunk]
    windows: dict[int, int | None]
    masks: dict[tuple[int, int, int | None], Tensor] = field(default_factory=dict)

    def mask(self, query: Tensor, seen: int, window: int | None) -> Tensor:
        """Hides from the last tokens of `seen` what is after them or beyond their window."""
        shape = query.shape[2], seen, window
        if shape not in self.masks:
            places = torch.arange(seen, device=query.device)
            back = places[-query.shape[2] :, None] - places
            hidden = (back < 0) | (back >= (window or seen))
            self.masks[shape] = query.new_zeros(hidden.shape).masked_fill_(hidden, -torch.inf)
        return self.masks[shape]


def _attention(
    module: Any,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attention_mask: Tensor | None,
    scaling: float | None = None,
    packing: _Packing | None = None,
    **options: Any,
) -> tuple[Tensor, None]:
    extras = attention_mask, *map(options.get, ("softcap", "s_aux", "position_bias"))
    if packing is None or any(extra is not None for extra in extras):
        raise NotImplementedError
    window = packing.windows.get(module.layer_idx)
    sizes = [len(new) for _, new in packing.chunks]
    parts = zip(packing.chunks, *(t.split(sizes, 2) for t in (query, key, value)), strict=True)
    outputs = []
    for (memory, new), queries, new_keys, new_values in parts:
        keys, values = memory.extend(module.layer_idx, new_keys, new_values)
        if window:
            keys, values = (t[:, :, -(window + len(new) - 1) :] for t in (keys, values))
        if len(new) == 1:  # heads that share keys go as one head's rows, which reads the keys once
            rows = queries.reshape(1, keys.shape[1], -1, keys.shape[3])
            output = scaled_dot_product_attention(rows, keys, values, scale=scaling)
            outputs.append(output.reshape(1, 1, -1, values.shape[3]))
        else:
            mask = packing.mask(queries, keys.shape[2], window)
            if keys.is_cuda:  # its kernels that save memory do not take a mask with shared heads
                group = queries.shape[1] // keys.shape[1]
                keys, values = (t.repeat_interleave(group, 1) for t in (keys, values))
            output = scaled_dot_product_attention(
                queries, keys, values, mask, scale=scaling, enable_gqa=True
            )
            outputs.append(output.transpose(1, 2))
    return torch.cat(outputs, 1), None
