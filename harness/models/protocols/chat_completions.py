"""OpenAI's Chat Completions, as vLLM and other servers really speak it."""

import re
from collections.abc import Sequence
from typing import Any

from harness.core import jsonio
from harness.core.config.model import ModelSpec
from harness.core.errors import (
    BlockedError,
    CallError,
    ContextOverflowError,
    InputError,
    OutputBlockedError,
    RequestRefusedError,
)
from harness.core.messages import Message, ToolCall
from harness.models.chat import WITHHELD, Alternatives, ModelInfo, Reply, Request, tool_call
from harness.models.endpoint import Endpoint
from harness.models.protocols.base import AccessError, Ping, RoleOrderError, WireProtocol
from harness.models.reasoning import split_reasoning

_OVERFLOW = re.compile(
    r"maximum (context|model) length|context.length.exceeded|exceed.context.size|context window"
    r"|prompt is too long|max_tokens must be at least 1|longer than the model's context"
    r"|exceeds the maximum (number of tokens|allowed length)|range of input length"
    r'|"param": ?"input_(tokens|text)"',
    re.IGNORECASE,
)
_WRONG_ROLE_ORDER = re.compile(
    r"alternate|system (role|message|prompt)|must (start|begin)|first (non-system )?message"
    r"|successive|consecutive",
    re.IGNORECASE,
)
_UNPARSABLE_OUTPUT = re.compile(
    r"tool_use_failed|failed_generation|(error parsing|failed to parse) tool call"
    r"|invalid sequence as part of tool.?use",
    re.IGNORECASE,
)
_CONTENT_FILTER = re.compile(
    r"content.?(filter|policy|management policy|exists risk)|ResponsibleAIPolicyViolation"
    r"|data.?inspection.?failed|violating our usage polic|input was flagged",
    re.IGNORECASE,
)
_ABOUT_THE_OUTPUT = re.compile(
    r'"param": ?"(completion|output|response)"|generated (content|text|output)'
    r"|\b(output|completion|response|reply) (was |data )?(blocked|filtered|flagged|may contain)"
    r"(?! due to the prompt)",
    re.IGNORECASE,
)
_MOST_TOKENS = 100_000_000  # far above any model's context
_LIST_ALL_THEY_SERVE = ("vllm", "llamacpp")
_TOP_LOGPROBS = 20  # the most that vLLM and OpenAI give
_ROOM_FOR_A_PREAMBLE = 16  # tokens, where nothing holds the answer to the choices


class ChatCompletions(WireProtocol):
    path = "chat/completions"
    reply_name = "chat completion"

    def __init__(self, spec: ModelSpec, api_key: str | None) -> None:
        super().__init__(spec, api_key)
        if api_key:
            self.headers["Authorization"] = f"Bearer {api_key}"
        self._constrains_choices = False
        self._max_tokens_field = "max_tokens"

    def request_body(self, request: Request, seed: int, max_tokens: int | None) -> bytes:
        body: dict[str, Any] = {
            "model": self.spec.model,
            "messages": request.messages,
            "seed": seed,
            "temperature": self.spec.temperature,
            "top_p": self.spec.top_p,
            "tools": request.tools or None,
            self._max_tokens_field: max_tokens,
        }
        if request.schema:
            schema = {"name": "answer", "schema": request.schema, "strict": True}
            body["response_format"] = {"type": "json_schema", "json_schema": schema}
        if request.choices:
            body |= {"logprobs": True, "top_logprobs": _TOP_LOGPROBS}
            body[self._max_tokens_field] = 1 if self._constrains_choices else _ROOM_FOR_A_PREAMBLE
            if self._constrains_choices:
                body["structured_outputs"] = {"choice": request.choices}
        body |= self.spec.extra_body
        if request.messages[-1]["role"] == "tool" or not request.tools:
            body.pop("tool_choice", None)  # a call that is forced at every step would never end
        return jsonio.dumps({key: value for key, value in body.items() if value is not None})

    def parse_reply(self, body: bytes, request: Request) -> Reply:
        try:
            return _reply(jsonio.loads(body), request)
        except (LookupError, TypeError, AttributeError) as error:
            raise ValueError("not a chat completion") from error

    async def check(self, replica: Endpoint, ping: Ping) -> ModelInfo:
        try:
            await _allow_unfinished(ping)
        except RequestRefusedError as refusal:
            if "max_completion_tokens" not in str(refusal):
                raise
            self._max_tokens_field = "max_completion_tokens"
            await _allow_unfinished(ping)
        response = await replica.send("models", None, self.headers, self.spec.timeout)
        entries = response.field("data") or ()
        listed = {str(entry.get("id")): entry for entry in entries if isinstance(entry, dict)}
        owner = next((entry.get("owned_by") for entry in listed.values()), None)
        if owner in _LIST_ALL_THEY_SERVE and self.spec.model not in listed:
            raise InputError(f"{replica.name} serves {', '.join(listed)}, not {self.spec.model}")
        if owner == "vllm":
            self._constrains_choices = True
        entry = listed.get(self.spec.model, {})
        base = listed.get(entry.get("parent") or "", entry)  # a LoRA has its base's context
        return ModelInfo(context=_token_count(base.get("max_model_len")) or None)

    async def count_tokens(self, replica: Endpoint, messages: Sequence[Message]) -> int | None:
        body = jsonio.dumps({"model": self.spec.model, "messages": messages})
        response = await replica.send("../tokenize", body, self.headers, self.spec.timeout)
        return count if isinstance(count := response.field("count"), int) else None

    def error_kind(self, status: int, said: str) -> type[CallError]:
        # These come first, since they may quote the model, whose words could match anything.
        if status in (400, 422, 424, 500) and _UNPARSABLE_OUTPUT.search(said):
            return OutputBlockedError
        if status in (400, 403, 422, 451) and _CONTENT_FILTER.search(said):
            return OutputBlockedError if _ABOUT_THE_OUTPUT.search(said) else BlockedError
        if status in (400, 413, 422, 500):
            if _OVERFLOW.search(said):
                return ContextOverflowError
            if _WRONG_ROLE_ORDER.search(said):
                return RoleOrderError
        kind = super().error_kind(status, said)
        # OpenAI refuses logprobs with 403.
        return RequestRefusedError if kind is AccessError and "logprobs" in said else kind


async def _allow_unfinished(ping: Ping) -> None:
    try:
        await ping()
    except RequestRefusedError as refusal:
        if "Could not finish" not in str(refusal):  # a model that thought past the token limit
            raise


def _reply(body: dict[str, Any], request: Request) -> Reply:
    choice, usage = body["choices"][0], body.get("usage") or {}
    finish_reason = str(choice.get("finish_reason") or "stop")
    said = (choice.get("message") or {}) if WITHHELD.search(finish_reason) else choice["message"]
    if finish_reason in ("abort", "error"):
        raise ValueError(f"the server gave up on the reply ({finish_reason})")
    text, reasoning, tool_calls = parse_message(said)
    positions = (choice.get("logprobs") or {}).get("content") or ()
    is_one_token_answer = text in request.choices and finish_reason == "length"
    return Reply(
        text=text,
        finish_reason="stop" if is_one_token_answer else finish_reason,
        tool_calls=tool_calls,
        reasoning=reasoning,
        logprobs=[_alternatives(position) for position in positions],
        prompt_tokens=_token_count(usage.get("prompt_tokens")),
        completion_tokens=_token_count(usage.get("completion_tokens")),
        cached_tokens=_token_count((usage.get("prompt_tokens_details") or {}).get("cached_tokens")),
    )


def _token_count(reported: Any) -> int:
    """A count that cannot be true is taken as not given, since the reply itself may be sound."""
    try:
        count = int(reported)
    except (TypeError, ValueError, OverflowError):
        return 0
    return count if 0 <= count <= _MOST_TOKENS else 0


def parse_message(said: dict[str, Any]) -> tuple[str, str | None, list[ToolCall]]:
    """Split an assistant message into its visible text, reasoning and tool calls."""
    content = said.get("content") or said.get("refusal") or ""
    if not isinstance(content, str):
        content = "".join(part.get("text") or "" for part in content)
    text, thought = split_reasoning(content)
    reasoning = said.get("reasoning") or said.get("reasoning_content") or thought
    calls = [_tool_call(call) for call in said.get("tool_calls") or ()]
    return text, str(reasoning) if reasoning else None, calls


def _tool_call(call: dict[str, Any]) -> ToolCall:
    arguments = call["function"].get("arguments")
    text = arguments if isinstance(arguments, str) else jsonio.dumps(arguments).decode()
    return tool_call(str(call.get("id") or ""), str(call["function"].get("name") or ""), text)


def _alternatives(position: dict[str, Any]) -> Alternatives:
    sampled = str(position["token"]), position["logprob"]
    listed = [(str(each["token"]), each["logprob"]) for each in position.get("top_logprobs") or ()]
    if not listed:
        return []  # the sampled token alone is no distribution
    return [sampled, *(each for each in listed if each[0] != sampled[0])]
