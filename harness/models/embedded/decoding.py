"""From logits to a reply's next tokens: free text, one of some labels, or JSON of a schema."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import torch
from llguidance import LLMatcher, LLTokenizer
from torch import Tensor

from harness.core.errors import CallError
from harness.models.chat import Alternatives

_LEADING_BLANKS = 2
_CLOSING_TOKENS = 256


@dataclass(frozen=True)
class Sampling:
    temperature: float = 1.0
    top_p: float = 1.0
    top_k: int = 0
    min_p: float = 0.0
    repetition_penalty: float = 1.0

    def draw(self, logits: Tensor, before: list[int], generator: torch.Generator) -> int:
        if self.repetition_penalty != 1:
            seen, penalty = logits[before], self.repetition_penalty
            logits[before] = torch.where(seen < 0, seen * penalty, seen / penalty)
        if self.temperature == 0:
            return int(logits.argmax())
        if 0 < self.top_k < len(logits):
            logits = logits.masked_fill(logits < logits.topk(self.top_k).values[-1], -torch.inf)
        chances = ((logits - logits.max()) / self.temperature).softmax(0)
        if self.min_p:
            chances = chances.masked_fill(chances < self.min_p * chances.max(), 0)
        nucleus = self.top_p * chances.sum()
        while True:  # drawing again is much cheaper than sorting the vocabulary
            token = int(torch.multinomial(chances, 1, generator=generator))
            likelier = chances.masked_fill(chances <= chances[token], 0)
            if self.top_p == 1 or likelier.sum() < nucleus:
                return token
            chances = likelier


@dataclass(eq=False)
class Decoder:
    """Free text, until an end token or `limit` tokens."""

    sampling: Sampling
    generator: torch.Generator
    limit: int
    end_tokens: frozenset[int]
    reply: list[int] = field(default_factory=list)
    logprobs: list[Alternatives] = field(default_factory=list)
    finish_reason: str | None = None
    error: CallError | None = None

    def advance(self, logits: Tensor, before: list[int]) -> list[int]:
        """Choose the tokens that follow `before`. A failure ends this reply and no other."""
        try:
            if not logits.max().isfinite():
                raise CallError("the model's logits are not finite; try `dtype: float32`")
            new = self._choose(logits, before)
        except CallError as error:
            self.error, self.finish_reason = error, "error"
            return []
        left = self.limit - len(self.reply)
        self.reply += new[:left]
        if new[-1] in self.end_tokens:
            self.finish_reason = "stop"
        elif len(new) > left or (len(new) == left and not self.finish_reason):
            self.finish_reason = "length"
        return new[:left]

    def _choose(self, logits: Tensor, before: list[int]) -> list[int]:
        return [self.sampling.draw(logits, before, self.generator)]


class ChoiceDecoder(Decoder):
    """One label. Logprobs are over the whole vocabulary, so they show the mass on the labels."""

    def __init__(
        self, *common: Any, labels: Mapping[int, str], spell: Callable[[int], str]
    ) -> None:
        super().__init__(*common)
        self._labels = labels
        self._spell = spell

    def _choose(self, logits: Tensor, before: list[int]) -> list[int]:
        likeliest = int(logits.argmax())
        may_wait = len(self.reply) < min(_LEADING_BLANKS, self.limit - 1)
        if may_wait and not self._spell(likeliest).strip():
            return [likeliest]  # many tokenizers spell " 4" as a bare space and a digit
        if likeliest not in self._labels and self._spell(likeliest).strip().isdigit():
            # Forcing a choice would turn an answer that is off the scale into a score.
            self.logprobs.append([(self._spell(likeliest), float(logits.log_softmax(0).max()))])
            self.finish_reason = "stop"
            return [likeliest]
        tokens = list(self._labels)
        logprobs = logits.log_softmax(0)[tokens]
        chosen = tokens[self.sampling.draw(logprobs.clone(), [], self.generator)]
        pairs = zip(tokens, logprobs.tolist(), strict=True)
        ranked = sorted(pairs, key=lambda pair: (pair[0] != chosen, -pair[1]))
        self.logprobs.append([(self._labels[token], logprob) for token, logprob in ranked])
        self.finish_reason = "stop"
        return [chosen]


class JsonDecoder(Decoder):
    """JSON of a schema. A model that rambles has its strings and lists closed near the limit."""

    def __init__(self, *common: Any, schema: dict[str, Any], vocabulary: LLTokenizer) -> None:
        super().__init__(*common)
        spacing = {"whitespace_flexible": False, "item_separator": ", ", "key_separator": ": "}
        grammar = LLMatcher.grammar_from_json_schema(schema, defaults=spacing)  # type: ignore[arg-type]
        self._matcher = LLMatcher(vocabulary, grammar, log_level=0)
        self._vocabulary = vocabulary
        self._quote, self._bracket = (vocabulary.greedy_tokenize(mark)[0] for mark in '"]')
        self._was_cut = False
        self._check()

    def _choose(self, logits: Tensor, before: list[int]) -> list[int]:
        mask = torch.frombuffer(bytearray(self._matcher.compute_logit_bias()), dtype=torch.uint8)
        allowed = mask[: len(logits)].to(logits.device) > 0
        self._check()
        token = self.sampling.draw(logits.masked_fill(~allowed, -torch.inf), before, self.generator)
        if self.limit - len(self.reply) <= min(self.limit // 2, _CLOSING_TOKENS):
            token = self._close_json(token, allowed)
        self._matcher.consume_token(token)
        forced = self._matcher.compute_ff_tokens()  # the schema leaves no choice: skip those steps
        self._matcher.consume_tokens(forced)
        self._check()
        if self._matcher.is_stopped():
            self.finish_reason = "length" if self._was_cut else "stop"
        return [token, *forced]

    def _close_json(self, token: int, allowed: Tensor) -> int:
        spelling = self._vocabulary.decode_bytes([token])
        takes_any_text = allowed.sum() > len(allowed) // 4
        in_string = takes_any_text and allowed[self._quote] and allowed[self._bracket]
        if in_string and not spelling.startswith(b'"'):
            self._was_cut = True
            return self._quote
        if in_string and b"," in spelling:
            return self._quote
        if spelling.startswith(b",") and allowed[self._bracket]:
            self._was_cut = True
            return self._bracket
        return token

    def _check(self) -> None:
        if self._matcher.is_error():
            cause = self._matcher.get_error().partition("\n")[0]
            raise CallError(f"cannot follow the JSON schema: {cause}")
