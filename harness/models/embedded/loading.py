"""Loading a transformers model onto a device, in the right precision. Its own code never runs."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

import torch
import transformers
from safetensors import SafetensorError

from harness.core.errors import InputError
from harness.models.sources import read_config

_USUAL_ROWS = 16
_ONLY_EVER_CALLED = re.compile(r"\.(q|k|v|o|qkv|gate|up|gate_up|down)_proj$")
"""The large layers. A model may read the weights of others, such as a router's, directly."""


def devices_named(names: Sequence[str]) -> list[torch.device]:
    # torch also counts GPUs whose driver is too old for it.
    count = torch.cuda.device_count() if torch.cuda.is_available() else 0
    gpus = [f"cuda:{index}" for index in range(count)]
    known = {name: [name] for name in ["cpu", *gpus]}
    known |= {"auto": gpus[:1] or ["cpu"], "all": gpus or ["cpu"]}
    if gpus:
        known["cuda"] = gpus[:1]
    if unknown := [name for name in names if name not in known]:
        raise InputError(f"no device `{unknown[0]}` here; there are: {', '.join(known)}")
    return [torch.device(each) for name in names for each in known[name]]


def has_bfloat16(device: torch.device) -> bool:
    """Whether it multiplies in bfloat16. Emulating that is slower than float32."""
    if device.type == "cuda":
        return torch.cuda.get_device_capability(device)[0] >= 8
    has = torch.cpu.get_capabilities()
    return bool(has.get("avx512_bf16") or has.get("amx_bf16"))


def cast(model: Any, dtype: torch.dtype) -> None:
    """Change the weights' precision, but not what must stay float32, as `model.to` would."""
    loaded_as, exact = model.dtype, model._keep_in_fp32_modules_strict
    for name, weight in model.named_parameters():
        if weight.dtype == loaded_as and not any(part in name for part in exact):
            weight.data = weight.data.to(dtype)


def move(model: Any, device: torch.device) -> Any:
    if device.type == "cuda":  # cuDNN compiles attention for each new shape, and few of ours recur
        torch.backends.cuda.enable_cudnn_sdp(False)
    try:
        return model.to(device)
    except torch.OutOfMemoryError:
        raise InputError(
            f"{device} has no room for {model.name_or_path}; free it, or choose another device"
        ) from None


def is_out_of_memory(error: RuntimeError) -> bool:
    # The CPU's allocator, cuBLAS, cuDNN and CUDA itself raise no `OutOfMemoryError`.
    signs = "allocate", "ALLOC_FAILED", "ALLOCATION_FAILED", "out of memory"
    return isinstance(error, torch.OutOfMemoryError) or any(sign in str(error) for sign in signs)


def prepack(model: torch.nn.Module) -> None:
    """Lay the matrices out once for oneDNN, which otherwise does so again at every token."""
    if not (torch.backends.mkldnn.is_available() and torch.cpu.get_capabilities().get("avx2")):
        return
    for name, layer in model.named_modules():
        if type(layer) is not torch.nn.Linear or not (weight := layer.weight).is_cpu:
            continue
        if weight.dtype == best_dtype(weight.dtype, weight.device):
            packed = torch.ops.mkldnn._reorder_linear_weight(weight, _USUAL_ROWS)
            layer.forward = partial(_packed_linear, packed, layer.bias)  # type: ignore[method-assign]
            if _ONLY_EVER_CALLED.search(name):  # or the model would take twice its memory
                layer.weight = torch.nn.Parameter(weight.new_empty(0), requires_grad=False)


def _packed_linear(weight: torch.Tensor, bias: torch.Tensor | None, rows: torch.Tensor) -> Any:
    return torch.ops.mkldnn._linear_pointwise(rows, weight, bias, "none", [], "")


def best_dtype(saved: torch.dtype, device: torch.device) -> torch.dtype:
    on_gpu = device.type == "cuda"
    if on_gpu and saved == torch.float16:
        return saved
    # Not float16 on an older GPU: a model trained in bfloat16 can overflow it.
    halved = (on_gpu or saved == torch.bfloat16) and has_bfloat16(device)
    return torch.bfloat16 if halved else torch.float32


def load_tokenizer(source: str) -> Any:
    with _loading(source):
        return transformers.AutoTokenizer.from_pretrained(source, trust_remote_code=False)


def load_model(kind: Any, source: str, **options: Any) -> tuple[Any, list[str]]:
    """The model, and the weights that its checkpoint lacks."""
    with _loading(source):
        model, report = kind.from_pretrained(
            source, trust_remote_code=False, output_loading_info=True, **options
        )
    return model, sorted(report["missing_keys"])


@contextmanager
def quietly() -> Iterator[None]:
    """Callers check what it would warn of. Its bars would tear ours, but downloads keep theirs."""
    logging = transformers.utils.logging
    verbosity = logging.get_verbosity()
    logging.set_verbosity_error()
    hook = logging.set_tqdm_hook(lambda bar, given, named: bar(*given, **named | {"disable": True}))
    try:
        yield
    finally:
        logging.set_verbosity(verbosity)
        logging.set_tqdm_hook(hook)


@contextmanager
def _loading(source: str) -> Iterator[None]:
    try:
        with quietly():
            yield
    except (OSError, ValueError, ImportError, RuntimeError, SafetensorError) as error:
        if isinstance(error, OSError):  # a missing model has a plainer message
            read_config(source)
        cause = str(error).strip().partition("\n")[0]
        raise InputError(f"cannot load the model {source}: {cause}") from None
