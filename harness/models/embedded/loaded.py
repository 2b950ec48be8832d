"""One model in memory, answering for every role that names it.

Nothing here is thread-safe: the engine makes every call on one thread.
"""

import sys
from dataclasses import fields
from functools import cached_property
from typing import Any

import llguidance.hf
import torch
import transformers
from pydantic import TypeAdapter, ValidationError

from harness.core.config.model import ModelSpec
from harness.core.errors import ContextOverflowError, InputError
from harness.core.messages import ToolCall
from harness.models.chat import ModelInfo, Reply, Request
from harness.models.embedded.attention import forward_for
from harness.models.embedded.batch import Generation, RunningBatch
from harness.models.embedded.decoding import ChoiceDecoder, Decoder, JsonDecoder, Sampling
from harness.models.embedded.loading import (
    best_dtype,
    cast,
    devices_named,
    load_model,
    load_tokenizer,
    move,
)
from harness.models.embedded.prompts import decode_reply, encode_prompt, label_tokens, tool_obstacle
from harness.models.sources import revision
from harness.models.thinking import without_thinking

_CPU_CACHE_BYTES = 2 << 30
_VARIABLES = "chat_template_kwargs"


class LoadedModel:
    def __init__(self, source: str, dtype: str) -> None:
        self._tokenizer = load_tokenizer(source)
        self._tokenizer.clean_up_tokenization_spaces = False  # it would alter replies, or warn
        if not self._tokenizer.chat_template:
            raise InputError(f"{source} has no chat template; name an instruction-tuned model")
        model, missing = load_model(transformers.AutoModelForCausalLM, source, dtype=dtype)
        if missing:
            raise InputError(f"{source} is not a whole language model: it lacks {missing[0]}")
        (device,) = devices_named(["auto"])
        if dtype == "auto":
            cast(model, best_dtype(model.dtype, device))
        self._model = move(model, device).requires_grad_(False)
        ends = model.generation_config.eos_token_id
        ends = [*(ends if isinstance(ends, list) else [ends]), self._tokenizer.eos_token_id]
        self._end_tokens = frozenset(end for end in ends if end is not None)
        context = getattr(model.config.get_text_config(), "max_position_embeddings", None)
        self.info = ModelInfo(context, revision(source))
        with torch.inference_mode():
            forward = forward_for(self._model)
        self.batch = RunningBatch(forward, self._cache_bytes() // forward.bytes_per_token)

    def sampling(self, spec: ModelSpec) -> Sampling:
        """The spec's settings, then the model's own, then plain sampling: the order in vLLM."""
        names = [each.name for each in fields(Sampling)]
        if unknown := sorted(spec.extra_body.keys() - {*names, _VARIABLES}):
            raise InputError(
                f"{spec.model}: the transformers engine does not know `extra_body.{unknown[0]}`; "
                f"it takes {', '.join(names)} and {_VARIABLES}"
            )
        settings: dict[str, Any] = {}
        for layer in self._model.generation_config.to_dict(), dict(spec), spec.extra_body:
            settings |= {name: layer[name] for name in names if layer.get(name) is not None}
        try:
            return TypeAdapter(Sampling).validate_python(settings)
        except ValidationError as error:
            first = error.errors()[0]
            raise InputError(f"{spec.model}: `{first['loc'][0]}`: {first['msg']}") from None

    def encode(self, spec: ModelSpec, request: Request) -> list[int]:
        body = without_thinking(spec.extra_body) if request.skip_thinking else spec.extra_body
        variables = body.get(_VARIABLES) or {}
        if not isinstance(variables, dict):
            raise InputError(f"{spec.model}: `extra_body.{_VARIABLES}` must be a mapping")
        return encode_prompt(self._tokenizer, request, variables)

    def job(self, spec: ModelSpec, sampling: Sampling, request: Request, seed: int) -> Generation:
        if request.tools and self._tool_obstacle:
            raise InputError(f"{spec.model} cannot be given tools: {self._tool_obstacle}")
        prompt = self.encode(spec, request)
        room = (self.info.context or sys.maxsize) - len(prompt)
        if room < 1:
            raise ContextOverflowError(
                f"the prompt has {len(prompt)} tokens, and {spec.model} takes {self.info.context}"
            )
        generator = torch.Generator(self._model.device).manual_seed(seed)
        limit = (
            room if request.choices else min(room, request.max_tokens or spec.max_tokens or room)
        )
        common = sampling, generator, limit, self._end_tokens
        if request.choices:
            labels = label_tokens(self._tokenizer, request.choices)
            decoder: Decoder = ChoiceDecoder(*common, labels=labels, spell=self._tokenizer.decode)
        elif request.schema:
            decoder = JsonDecoder(*common, schema=request.schema, vocabulary=self._vocabulary)
        else:
            decoder = Decoder(*common)
        return Generation(prompt, decoder)

    def reply(self, job: Generation, request: Request) -> Reply:
        decoder = job.decoder
        if decoder.error:
            raise decoder.error
        prompt = job.tokens[: -len(decoder.reply)]
        said = [token for token in decoder.reply if token not in self._end_tokens]
        calls: list[ToolCall] = []
        if request.choices:
            text, reasoning = self._tokenizer.decode(said).strip(), None
        elif request.schema:
            text, reasoning = self._vocabulary.decode_str(said), None
        else:
            text, reasoning, calls = decode_reply(self._tokenizer, prompt, said, request.tools)
        reason = decoder.finish_reason or "stop"
        return Reply(
            text,
            "tool_calls" if calls and reason == "stop" else reason,
            calls,
            reasoning,
            decoder.logprobs,
            prompt_tokens=len(prompt),
            completion_tokens=len(decoder.reply),
            cached_tokens=job.cached_tokens or 0,
            echo={"reasoning_content": reasoning} if calls and reasoning else None,
        )

    @cached_property
    def _tool_obstacle(self) -> str | None:
        return tool_obstacle(self._tokenizer, self._end_tokens)

    @cached_property
    def _vocabulary(self) -> Any:
        size = max(self._model.config.get_text_config().vocab_size, len(self._tokenizer))
        return llguidance.hf.from_tokenizer(self._tokenizer, size, sorted(self._end_tokens))

    def _cache_bytes(self) -> int:
        """A share of what is free, which leaves room for other models and the classifier."""
        if self._model.device.type == "cuda":
            return torch.cuda.mem_get_info()[0] // 4
        return _CPU_CACHE_BYTES
