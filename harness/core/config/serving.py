"""How the harness starts vLLM for a model that has no `base_url`."""

import re
from collections.abc import Iterator
from typing import Any, Self

from pydantic import Field, NonNegativeInt, field_validator, model_validator

from harness.core.frozen import Frozen

_MANAGED_FLAGS = {
    "--api-key": "each server gets a key of its own",
    "--hf-token": "the config is stored with each run, so set HF_TOKEN",
    "--host": "servers listen on loopback",
    "--port": "each server gets a free port",
    "--uds": "servers listen on loopback",
    "--model": "use `model`",
    "--served-model-name": "use `model`",
    "--dtype": "use `dtype`",
    "--tensor-parallel-size": "use `tensor_parallel`",
    "-tp": "use `tensor_parallel`",
    "--pipeline-parallel-size": "use `pipeline_parallel`",
    "-pp": "use `pipeline_parallel`",
    "--data-parallel-size": "use `replicas`",
    "-dp": "use `replicas`",
    "--max-model-len": "use `max_model_len`",
    "--gpu-memory-utilization": "use `weights_gib` and `cache_gib`",
    "--lora-modules": "give each adapter an arm",
}
_SPEED_FLAGS = {
    "--async-scheduling",
    "--block-size",
    "--cpu-offload-gb",
    "--cudagraph-capture-sizes",
    "--disable-custom-all-reduce",
    "--disable-log-stats",
    "--download-dir",
    "--enable-chunked-prefill",
    "--enable-expert-parallel",
    "--enable-log-requests",
    "--enable-prefix-caching",
    "--enforce-eager",
    "--max-cudagraph-capture-size",
    "--max-num-batched-tokens",
    "--max-num-seqs",
    "--optimization-level",
    "--performance-mode",
    "--prefix-cache-retention-interval",
    "--safetensors-load-strategy",
    "--scheduling-policy",
    "--uvicorn-log-level",
}
"""They change a reply no more than the load on the server does. Any other flag might."""
_FLAG = re.compile(r"--?[A-Za-z][^=]*")


class VllmSpec(Frozen):
    executable: str | None = None
    """Without one, the `vllm` beside this Python or on the PATH."""
    gpus: tuple[NonNegativeInt, ...] = ()
    """Places among the visible GPUs, replica after replica. Without any, the plan chooses."""
    tensor_parallel: int | None = Field(None, ge=1)
    """Without it, the fewest GPUs that hold the model."""
    pipeline_parallel: int = Field(1, ge=1)
    replicas: int = Field(1, ge=1, le=64)
    max_model_len: int | None = Field(None, ge=1)
    """Without it, the model's own context up to 32,768 tokens."""
    args: tuple[str, ...] = ()
    """Further flags for `vllm serve`, one word an item."""

    weights_gib: float | None = Field(None, gt=0)
    """Without it, the size of the weight files."""
    cache_gib: float | None = Field(None, gt=0)
    """The least KV cache for a replica. Without it, enough for one full context."""
    lora_base: str | None = None
    """For a LoRA adapter, in place of the base model that its `adapter_config.json` names."""
    start_timeout: float = Field(1800, gt=0)
    """Seconds for a server to start, downloads included."""

    @field_validator("args")
    @classmethod
    def _not_managed(cls, args: tuple[str, ...]) -> tuple[str, ...]:
        for word in args:
            flag = word.partition("=")[0].partition(" ")[0].replace("_", "-")
            if flag in _MANAGED_FLAGS:
                raise ValueError(f"{flag} cannot be given here: {_MANAGED_FLAGS[flag]}")
            if flag.startswith("--") and " " in word.partition("=")[0]:
                raise ValueError(f"write {flag} and its value as two items")
        return args

    @model_validator(mode="after")
    def _gpus_divide_evenly(self) -> Self:
        if len(set(self.gpus)) < len(self.gpus):
            raise ValueError("`gpus` names a GPU twice")
        tensor, left = divmod(len(self.gpus), self.replicas * self.pipeline_parallel)
        if self.gpus and (left or self.tensor_parallel not in (None, tensor)):
            raise ValueError(
                f"`gpus` names {len(self.gpus)}, which is not "
                "`replicas` times `tensor_parallel` times `pipeline_parallel`"
            )
        return self

    def flags(self) -> dict[str, list[str]]:
        """The values of each flag in `args`, however it is spelled."""
        return {
            flag: [*words[0].split("=", 1)[1:], *words[1:]]
            for flag, words in self._words_by_flag()
            if flag
        }

    def identity(self) -> dict[str, Any]:
        """The settings that can change a reply. Flags can quantise, or change a template."""
        given = self.model_dump(include={"max_model_len", "lora_base"}, exclude_defaults=True)
        args = [
            word
            for flag, words in self._words_by_flag()
            if flag.replace("--no-", "--") not in _SPEED_FLAGS
            for word in words
        ]
        return given | ({"args": args} if args else {})

    def _words_by_flag(self) -> Iterator[tuple[str, list[str]]]:
        flag, words = "", list[str]()
        for word in self.args:
            if found := _FLAG.match(word):
                yield flag, words
                flag, words = found[0].replace("_", "-"), []
            words.append(word)
        yield flag, words
