"""The transformer under a classifier's head: loading it, its shape and its precision."""

from typing import Any

import torch
from torch import nn

from harness.core.config.engagement import Precision
from harness.core.errors import InputError
from harness.models.embedded.loading import cast, has_bfloat16, load_model, load_tokenizer
from harness.models.sources import read_config

_DEFAULT_MAX_LENGTH = 16384


def load_checkpoint(kind: Any, source: str, **options: Any) -> tuple[Any, Any, list[str]]:
    """The model in fp32, its tokenizer, and the weights that the checkpoint lacks."""
    read_config(source)  # refuses a LoRA adapter, whose base the hash would not cover
    model, missing = load_model(kind, source, dtype=torch.float32, **options)
    tokenizer = load_tokenizer(source)
    blank = len(tokenizer) <= len(tokenizer.all_special_ids)  # made up for want of its files
    if blank or not hasattr(tokenizer, "backend_tokenizer"):
        raise InputError(f"{source}: has no tokenizer that the `tokenizers` library can run")
    return model, tokenizer, missing


def load_backbone(kind: Any, source: str, **options: Any) -> tuple[Any, Any]:
    """A model to put a head on: the head may be missing, but no layer below it."""
    model, tokenizer, missing = load_checkpoint(kind, source, **options)
    if model.config.is_encoder_decoder:
        raise InputError(f"{source}: is an encoder-decoder; choose a causal model or an encoder")
    prefix = "" if model.base_model is model else f"{model.base_model_prefix}."
    if lacking := [name for name in missing if name.startswith(prefix) and "pooler" not in name]:
        raise InputError(f"{source}: is not a whole model: it lacks `{lacking[0]}`")
    return model, tokenizer


def is_causal(model: Any) -> bool:
    config = model.config
    two_way = config.is_encoder_decoder or not getattr(config, "is_causal", True)
    return not two_way and any(getattr(part, "is_causal", False) for part in model.modules())


def blocks_of(model: Any) -> nn.ModuleList:
    """The stack of layers, which is empty if the model has no plain one."""
    depth = model.config.get_text_config().num_hidden_layers
    parts = model.get_decoder().modules()  # a vision tower may be just as deep
    stacks = (part for part in parts if isinstance(part, nn.ModuleList) and len(part) == depth)
    return next(stacks, nn.ModuleList())


def keep_layers(model: Any, count: int) -> None:
    """Free the later layers' weights. The config stays, since some models shape inputs by it."""
    blocks = blocks_of(model)
    gap: Any = nn.Identity()
    gap.is_causal = is_causal(model)  # the layers that are kept may have no attention to say so
    for later in range(count, len(blocks)):
        blocks[later] = gap


def pad_token(model: Any) -> int | None:
    return getattr(model.config.get_text_config(), "pad_token_id", None)


def length_limit(model: Any, tokenizer: Any, wanted: int | None) -> int:
    positions = getattr(model.config.get_text_config(), "max_position_embeddings", None)
    table = getattr(getattr(model.base_model, "embeddings", None), "position_embeddings", None)
    if positions and (padding := getattr(table, "padding_idx", None)) is not None:
        positions -= padding + 1  # RoBERTa counts from there
    if wanted is None:
        return int(min(filter(None, (positions, _DEFAULT_MAX_LENGTH, tokenizer.model_max_length))))
    if positions and wanted > positions:
        raise InputError(
            f"`max_length` is {wanted}, but the model reads {positions} tokens at most"
        )
    return wanted


def long_rope_start(model: Any) -> int:
    """The length past which LongRoPE turns a whole pass to other angles, or 0 without it."""
    rope = getattr(model.config.get_text_config(), "rope_parameters", None) or {}
    return rope["original_max_position_embeddings"] if rope.get("rope_type") == "longrope" else 0


def dtype_for(precision: Precision, device: torch.device, *, rough: bool = False) -> torch.dtype:
    """`auto` is bfloat16 on a GPU that has it, and for `rough` work on such a CPU too."""
    if precision != "auto":
        return getattr(torch, precision)  # type: ignore[no-any-return]
    halved = (rough or device.type == "cuda") and has_bfloat16(device)
    return torch.bfloat16 if halved else torch.float32


def lower_precision(model: Any, dtype: torch.dtype) -> None:
    """Cast the backbone alone. The head stays in fp32."""
    cast(model.base_model, dtype)
    if model.base_model is not model:
        for part in model.children():
            if part is not model.base_model:
                part.register_forward_pre_hook(_in_fp32)


def _in_fp32(_: nn.Module, arguments: tuple[torch.Tensor, ...]) -> tuple[torch.Tensor, ...]:
    return tuple(each.float() for each in arguments)
