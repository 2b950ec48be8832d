"""Anthropic's Messages, with prompt caching."""

from collections.abc import Collection, Sequence
from itertools import takewhile
from typing import cast

from harness.core.errors import RequestRefusedError
from harness.core.messages import ToolCall, arguments_of
from harness.core.reasoning import begins_in_a_block, split_reasoning
from harness.models.chat import (
    MALFORMED_CALL,
    OPENER,
    PAUSED,
    Reply,
    Request,
    SentMessage,
    tool_call,
)
from harness.models.protocols.base import Fields, WireProtocol, arguments_text, token_count
from harness.models.protocols.tool_use import assistant_items, fitted, function_of

_USUAL_MAX_TOKENS = 8192  # the format has no default
_IN_THE_TRANSCRIPT = ("text", "tool_use")
_FINISH_REASONS = {
    "end_turn": "stop",
    "stop_sequence": "stop",
    "tool_use": "tool_calls",
    "max_tokens": "length",
    "model_context_window_exceeded": "length",
}


class Messages(WireProtocol):
    path = "messages"
    reply_name = "message"
    own_defaults = ("cache_control",)

    def short_limit(self) -> int | None:
        """The role's own limit where it thinks on a budget, which the limit has to exceed."""
        return self.spec.max_tokens if self._thinking_budget() else super().short_limit()

    def _usual_headers(self, api_key: str | None) -> dict[str, str]:
        # Anthropic reads the key from its own header, and vLLM and gateways from the usual one.
        key = {"x-api-key": api_key} if api_key else {}
        return {"anthropic-version": "2023-06-01", **key, **super()._usual_headers(api_key)}

    def _fields(
        self, request: Request, seed: int, max_tokens: int | None, dropped: Collection[str]
    ) -> Fields:
        if request.choices:
            raise RequestRefusedError("`api: messages` has no logprobs")
        messages = fitted(request.messages, keep_own_ids=self._takes_its_own_ids)
        leading = list(takewhile(lambda each: each["role"] == "system", messages))
        system = [block for each in leading for block in _blocks(each)]
        turns = _turns(messages[len(leading) :])
        if "cache_control" not in dropped:
            _cache_up_to_the_end_of(system)
            # No prompt goes on from a verdict's, and a write costs more than a plain prompt.
            if not request.schema and turns[-1]["role"] == "user":
                _cache_up_to_the_end_of(turns[-1]["content"])
        body: Fields = {
            "system": system or None,
            "messages": turns,
            "max_tokens": self._limit(max_tokens),
            "tools": [_tool(function_of(tool)) for tool in request.tools] or None,
        }
        if request.schema:
            body["output_config"] = {"format": {"type": "json_schema", "schema": request.schema}}
        return body

    def _limit(self, max_tokens: int | None) -> int:
        """Thinking counts toward the limit, so a default one is on top of its budget."""
        if max_tokens and "max_tokens" in self.spec.model_fields_set:
            return max_tokens
        limit = (max_tokens or _USUAL_MAX_TOKENS) + self._thinking_budget()
        return min(limit, self._context or limit)  # vLLM refuses one that is above its context

    def _thinking_budget(self) -> int:
        thinking = self.spec.extra_body.get("thinking")
        return token_count(thinking.get("budget_tokens")) if isinstance(thinking, dict) else 0

    def _reply(self, body: Fields, request: Request) -> Reply:
        before_a_pause = cast(SentMessage, request.messages[-1]).get("echo", {}).get("items", ())
        content = [*before_a_pause, *body["content"]]
        # The server refuses a blank text block, even one that it wrote.
        blocks = [b for b in content if b["type"] != "text" or b["text"].strip()]
        whole = "".join(block["text"] for block in content if block["type"] == "text")
        text, thought = split_reasoning(whole)
        calls = [
            tool_call(str(b.get("id") or ""), str(b["name"]), arguments_text(b.get("input")))
            for b in blocks
            if b["type"] == "tool_use"
        ]
        thoughts = "\n".join(filter(None, (block.get("thinking") for block in blocks)))
        stop_reason = str(body.get("stop_reason") or "end_turn")
        if stop_reason == "tool_use" and request.tools and not calls:
            stop_reason = MALFORMED_CALL
        usage = body.get("usage") or {}
        cached = token_count(usage.get("cache_read_input_tokens"))
        written = token_count(usage.get("cache_creation_input_tokens"))
        has_more = any(block["type"] not in _IN_THE_TRANSCRIPT for block in blocks)
        needs_echo = stop_reason == PAUSED or (request.tools and has_more)
        return Reply(
            text=text,
            finish_reason=_FINISH_REASONS.get(stop_reason, stop_reason),
            tool_calls=calls,
            reasoning=thoughts or thought,
            prompt_tokens=token_count(usage.get("input_tokens")) + cached + written,
            completion_tokens=token_count(usage.get("output_tokens")),
            cached_tokens=cached,
            cache_write_tokens=written,
            echo={"text": text, "items": blocks} if needs_echo else None,
            began_in_a_block=begins_in_a_block(whole),
        )


def _turns(messages: Sequence[SentMessage]) -> list[Fields]:
    """Alternating turns from a user's. Results and late system messages are the user's."""
    turns: list[Fields] = []
    for each in messages:
        role = "assistant" if each["role"] == "assistant" else "user"
        if turns and turns[-1]["role"] == role:
            turns[-1]["content"] += _blocks(each)
        elif blocks := _blocks(each):
            turns.append({"role": role, "content": blocks})
    if not turns or turns[0]["role"] != "user":
        turns.insert(0, {"role": "user", "content": [{"type": "text", "text": OPENER}]})
    return turns


def _blocks(said: SentMessage) -> list[Fields]:
    if said["role"] == "tool":
        call_id = said.get("tool_call_id", "")
        return [{"type": "tool_result", "tool_use_id": call_id, "content": said["content"]}]
    text = {"type": "text", "text": said["content"]}
    if said["role"] == "assistant":
        return list(assistant_items(said, text, _call_block))
    return [text] if said["content"].strip() else []


def _call_block(call: ToolCall) -> Fields:
    name = call["function"]["name"]
    return {"type": "tool_use", "id": call["id"], "name": name, "input": arguments_of(call) or {}}


def _tool(function: Fields) -> Fields:
    named = {key: function[key] for key in ("name", "description", "strict") if function.get(key)}
    return named | {"input_schema": function["parameters"]}


def _cache_up_to_the_end_of(blocks: list[Fields]) -> None:
    if blocks:
        blocks[-1] = blocks[-1] | {"cache_control": {"type": "ephemeral"}}
