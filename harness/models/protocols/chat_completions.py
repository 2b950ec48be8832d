"""OpenAI's Chat Completions, as vLLM and other servers really speak it."""

import re
from collections.abc import Collection, Sequence
from typing import Any

from harness.core.messages import Message, ToolCall
from harness.core.reasoning import begins_in_a_block, split_reasoning
from harness.models.chat import (
    DECLINED,
    MALFORMED_CALL,
    WITHHELD,
    Echo,
    Reply,
    Request,
    tool_call,
    with_results_answered,
)
from harness.models.protocols.base import (
    ROOM_FOR_A_PREAMBLE,
    TOP_LOGPROBS,
    Fields,
    WireProtocol,
    alternatives,
    arguments_text,
    token_count,
)
from harness.models.protocols.tool_use import fitted, function_of

# vLLM's field, DeepSeek's and Kimi's, OpenRouter's, and Gemini's.
_ECHOED = ("reasoning", "reasoning_content", "reasoning_details", "extra_content")
_WANTS_REASONING = re.compile(r"reasoning_content.{0,60}(passed back|missing)|Missing .reasoning_c")
_USER_AFTER_A_RESULT = re.compile(r"role .?.user.?. after role .?.tool")  # Mistral's
_REFUSES_REASONING = re.compile(
    r"messages\b.{0,60}\breasoning(_content|_details)?\b.{0,60}"
    r"(unsupported|not (permitted|allowed|supported))",
    re.IGNORECASE,
)


class ChatCompletions(WireProtocol):
    path = "chat/completions"
    reply_name = "chat completion"
    own_defaults = ("seed",)

    _max_tokens_field = "max_tokens"
    _always_wants_reasoning = False
    _refuses_reasoning = False
    _wants_results_answered = False

    def adapt(self, refusal: str) -> None:
        super().adapt(refusal)
        if "max_completion_tokens" in refusal:
            self._max_tokens_field = "max_completion_tokens"
        if _USER_AFTER_A_RESULT.search(refusal):
            self._wants_results_answered = True
        if _WANTS_REASONING.search(refusal):
            self._always_wants_reasoning = True
        elif _REFUSES_REASONING.search(refusal):
            self._refuses_reasoning = True

    def _fields(
        self, request: Request, seed: int, max_tokens: int | None, dropped: Collection[str]
    ) -> Fields:
        body: Fields = {
            "messages": self._messages(request.messages),
            "seed": None if "seed" in dropped else seed,
            self._max_tokens_field: max_tokens,
        }
        if request.tools:
            body["tools"] = [tool | {"function": function_of(tool)} for tool in request.tools]
        if request.schema:
            schema = {"name": "answer", "schema": request.schema, "strict": True}
            body["response_format"] = {"type": "json_schema", "json_schema": schema}
        if request.choices:
            body |= {"logprobs": True, "top_logprobs": TOP_LOGPROBS}
            body[self._max_tokens_field] = 1 if self._is_vllm else ROOM_FOR_A_PREAMBLE
            if self._is_vllm:
                body["structured_outputs"] = {"choice": request.choices}
        return body

    def _messages(self, messages: Sequence[Message]) -> Sequence[Any]:
        if not self._always_wants_reasoning and not any("tool_calls" in each for each in messages):
            return messages
        is_kimi = "kimi" in self.spec.model.lower()
        sent: Sequence[Message] = fitted(
            messages, keep_own_ids=self._takes_its_own_ids, named_ids=is_kimi
        )
        if self._wants_results_answered:
            sent = with_results_answered(sent)
        return [self._assistant(each) if each["role"] == "assistant" else each for each in sent]

    def _assistant(self, said: Message) -> Fields:
        sent: Fields = dict(said)
        echo = dict(sent.pop("echo", {}))
        if extras := echo.pop("calls", None):
            sent["tool_calls"] = [c | e for c, e in zip(sent["tool_calls"], extras, strict=True)]
        if self._refuses_reasoning:
            return sent
        # A logged message has no reasoning to give, and such servers take a blank for it.
        return sent | ({"reasoning_content": " "} if self._always_wants_reasoning else {}) | echo

    def _reply(self, body: Fields, request: Request) -> Reply:
        choice = body["choices"][0]
        finish_reason = _finish_reason(choice)
        is_withheld = finish_reason != "stop" and WITHHELD.search(finish_reason)
        said = (choice.get("message") or {}) if is_withheld else choice["message"]
        if finish_reason in ("abort", "error") or (choice.get("error") and not is_withheld):
            raise ValueError(f"the server gave up on the reply ({finish_reason})")
        written = _text_of(said)
        text, thought = split_reasoning(written)
        reasoning = said.get("reasoning") or said.get("reasoning_content") or thought
        tool_calls = [_tool_call(call) for call in said.get("tool_calls") or ()]
        if finish_reason == "tool_calls" and request.tools and not tool_calls:
            finish_reason = MALFORMED_CALL
        elif finish_reason == "stop" and said.get("refusal"):
            finish_reason = DECLINED
        positions = (choice.get("logprobs") or {}).get("content") or ()
        is_one_token_answer = text in request.choices and finish_reason == "length"
        usage = body.get("usage") or {}
        prompt_tokens, cached_tokens = _prompt_and_cached_tokens(usage)
        completion = token_count(usage.get("completion_tokens"))
        return Reply(
            text=text,
            finish_reason="stop" if is_one_token_answer else finish_reason,
            tool_calls=tool_calls,
            reasoning=str(reasoning) if reasoning else None,
            logprobs=[alternatives(position) for position in positions],
            prompt_tokens=prompt_tokens,
            completion_tokens=with_hidden_thinking(completion, usage, prompt_tokens, cached_tokens),
            cached_tokens=cached_tokens,
            echo=_echo(said, written if thought else None) if request.tools else None,
            began_in_a_block=text != written and begins_in_a_block(written),
        )


def _finish_reason(choice: Fields) -> str:
    native = choice.get("native_finish_reason")  # OpenRouter's, in the provider's own words
    if native and WITHHELD.search(str(native)):
        return str(native)
    reason = str(choice.get("finish_reason") or "stop")
    return "length" if reason == "model_length" else reason  # Mistral's, for a full context


def with_hidden_thinking(completion: int, usage: Fields, prompt: int, cached: int) -> int:
    """The completion tokens, with the thinking that Gemini and xAI count only in the total."""
    rest = token_count(usage.get("total_tokens")) - prompt - completion
    if rest <= 0 or not prompt:
        return completion
    written = token_count(usage.get("cache_creation_input_tokens"))
    is_the_caches = rest in (cached, written, cached + written)
    return completion if is_the_caches else completion + rest


def _prompt_and_cached_tokens(usage: Fields) -> tuple[int, int]:
    prompt = token_count(usage.get("prompt_tokens"))
    cached = token_count(
        (usage.get("prompt_tokens_details") or {}).get("cached_tokens")
        or usage.get("prompt_cache_hit_tokens")
        or usage.get("cache_read_input_tokens")
        or usage.get("cached_tokens")
        or 0
    )
    is_counted_apart = 0 < prompt < cached
    return prompt + cached if is_counted_apart else prompt, cached


def _echo(said: Fields, text_with_reasoning: str | None) -> Echo | None:
    echo = {name: said[name] for name in _ECHOED if said.get(name)}
    # A server with no reasoning parser leaves it in the text, and takes it back there. Shown its
    # call without the reasoning, SmolLM3 writes the call again in place of an answer.
    if text_with_reasoning and said.get("tool_calls"):
        echo["content"] = text_with_reasoning
    extras = [
        {"extra_content": call["extra_content"]} if call.get("extra_content") else {}
        for call in said.get("tool_calls") or ()
    ]
    return (echo | {"calls": extras} if any(extras) else echo) or None


def _text_of(said: Fields) -> str:
    content = said.get("content") or said.get("refusal") or ""
    return content if isinstance(content, str) else "".join(p.get("text") or "" for p in content)


def _tool_call(call: Fields) -> ToolCall:
    arguments = arguments_text(call["function"].get("arguments"))
    return tool_call(str(call.get("id") or ""), str(call["function"].get("name") or ""), arguments)
