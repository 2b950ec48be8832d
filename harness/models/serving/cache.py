"""How vLLM 0.36 lays out a model's cache on one GPU, worked out from the model's config.

vLLM sorts the layers into groups of one size and one kind, and gives all groups blocks from one
pool. It does not start unless the pool holds one request of full length and, where layers keep a
recurrent state, a block for each sequence that may run at once.
"""

from collections import Counter
from dataclasses import dataclass
from math import ceil
from typing import Any, NamedTuple

_BLOCK_TOKENS = 16
_STATE_ALIGNMENT = 64
"""Beside recurrent layers, a block's tokens are a multiple of this."""
_STATE_BLOCKS = 3
"""For one request with prefix caching: the last state, the current one and a checkpoint."""
_RECURRENT = ("linear_attention", "mamba", "conv")


@dataclass(frozen=True)
class CacheSettings:
    context: int
    tensor_parallel: int
    tokens_in_flight: int
    """Scheduled and not yet settled. A sliding window holds these as well as its own."""
    number_bytes: int
    key_bytes: int
    """For a number among the keys and values, which may be quantised."""


@dataclass(frozen=True)
class CacheLayout:
    block_bytes: int
    blocks_for_a_request: int
    groups: int
    has_state: bool


class _LayerKind(NamedTuple):
    token_bytes: int = 0
    window: int | None = None
    state_bytes: int = 0


def cache_layout(config: dict[str, Any], settings: CacheSettings) -> CacheLayout:
    kinds = Counter(_layer_kinds(config, settings))
    if not kinds:
        return CacheLayout(block_bytes=0, blocks_for_a_request=0, groups=0, has_state=False)
    fewest, most = min(kinds.values()), max(kinds.values())
    layers_in_a_group = most if most < 1.5 * fewest else fewest
    groups = {kind: ceil(count / layers_in_a_group) for kind, count in kinds.items()}

    token_bytes = max(kind.token_bytes for kind in kinds)
    state_bytes = max(kind.state_bytes for kind in kinds)
    page_bytes = max(_BLOCK_TOKENS * token_bytes, state_bytes)
    if state_bytes and token_bytes:
        step = _STATE_ALIGNMENT * token_bytes
        page_bytes = ceil(state_bytes / step) * step
    blocks = sum(count * _blocks(kind, page_bytes, settings) for kind, count in groups.items())
    return CacheLayout(
        block_bytes=page_bytes * layers_in_a_group,
        blocks_for_a_request=blocks,
        groups=sum(groups.values()),
        has_state=bool(state_bytes),
    )


def has_sliding_window(config: dict[str, Any]) -> bool:
    window = config.get("sliding_window") and config.get("use_sliding_window", True)
    return bool(window) and "sliding_attention" in _layer_types(config, has_window=True)


def _blocks(kind: _LayerKind, page_bytes: int, settings: CacheSettings) -> int:
    """What a request of full length holds in one group."""
    if not kind.token_bytes:
        return _STATE_BLOCKS
    tokens_in_a_block = page_bytes // kind.token_bytes
    if kind.window is None:
        return ceil(settings.context / tokens_in_a_block)
    held = min(kind.window - 1 + settings.tokens_in_flight, settings.context)
    return ceil(held / tokens_in_a_block) + 1  # a window need not start where a block does


def _layer_kinds(config: dict[str, Any], settings: CacheSettings) -> list[_LayerKind]:
    window = config.get("sliding_window") if config.get("use_sliding_window", True) else None
    types = _layer_types(config, has_window=bool(window))
    own_caches = len(types) - (config.get("num_kv_shared_layers") or 0)
    changes = {int(index): each for index, each in (config.get("per_layer_config") or {}).items()}
    kinds = []
    for index, layer_type in enumerate(types[:own_caches]):
        layer = config | changes.get(index, {})
        if layer_type in _RECURRENT:
            kinds.append(_LayerKind(state_bytes=_state_bytes(layer, settings)))
        elif layer_type == "sliding_attention":
            kinds.append(_LayerKind(_token_bytes(layer, settings), window))
        else:
            kinds.append(_LayerKind(_token_bytes(layer | _global_heads(layer), settings)))
    return kinds


def _layer_types(config: dict[str, Any], *, has_window: bool) -> list[str]:
    """List the layers, of which a config may give only a pattern, or nothing."""
    if listed := config.get("layer_types"):
        return list(listed)
    layers = range(1, config.get("num_hidden_layers", 0) + 1)
    usual, period = "sliding_attention" if has_window else "full_attention", None
    if config.get("full_attention_interval"):
        usual, period = "linear_attention", config["full_attention_interval"]
    elif isinstance(config.get("sliding_window_pattern"), int):
        period = config["sliding_window_pattern"]
    elif config.get("model_type") == "gemma2":
        period = 2
    return ["full_attention" if period and number % period == 0 else usual for number in layers]


def _global_heads(config: dict[str, Any]) -> dict[str, int]:
    """Gemma 4 gives its full-attention layers fewer and larger heads."""
    heads = config.get("num_global_key_value_heads") if config.get("attention_k_eq_v") else None
    given = {"head_dim": config.get("global_head_dim"), "num_key_value_heads": heads}
    return {name: value for name, value in given.items() if value}


def _token_bytes(config: dict[str, Any], settings: CacheSettings) -> int:
    if latent := config.get("kv_lora_rank"):  # every GPU keeps the whole of it
        return int(latent + config.get("qk_rope_head_dim", 0)) * settings.key_bytes
    heads = config.get("num_attention_heads", 1)
    head_size = config.get("head_dim") or config.get("hidden_size", 0) // heads
    heads_here = max(1, (config.get("num_key_value_heads") or heads) // settings.tensor_parallel)
    return int(2 * heads_here * head_size) * settings.key_bytes


def _state_bytes(config: dict[str, Any], settings: CacheSettings) -> int:
    """A layer's convolution and recurrent states, for one sequence."""
    if value_heads := config.get("linear_num_value_heads"):  # Gated DeltaNet
        key_size, values = config["linear_key_head_dim"], config["linear_value_head_dim"]
        channels = 2 * config["linear_num_key_heads"] * key_size + value_heads * values
        kernel, recurrent = config["linear_conv_kernel_dim"], value_heads * values * key_size
    elif state_size := config.get("mamba_d_state"):  # Mamba
        inner = config.get("mamba_expand", 2) * config["hidden_size"]
        channels = inner + 2 * config.get("mamba_n_groups", 0) * state_size
        kernel, recurrent = config.get("mamba_d_conv", 4), inner * state_size
    else:  # a short convolution alone
        channels, kernel, recurrent = config.get("hidden_size", 0), config.get("conv_L_cache", 4), 0
    recurrent_bytes = 4 if config.get("mamba_ssm_dtype") == "float32" else settings.number_bytes
    whole = channels * (kernel - 1) * settings.number_bytes + recurrent * recurrent_bytes
    return int(whole) // settings.tensor_parallel
