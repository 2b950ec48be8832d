"""OpenAI's Responses. Every request holds the whole conversation, and asks that none be kept."""

from collections.abc import Collection, Iterator

from harness.core.messages import ToolCall
from harness.core.reasoning import begins_in_a_block, split_reasoning
from harness.models.chat import DECLINED, Echo, Reply, Request, SentMessage, tool_call
from harness.models.protocols.base import (
    ROOM_FOR_A_PREAMBLE,
    TOP_LOGPROBS,
    Fields,
    WireProtocol,
    alternatives,
    arguments_text,
    token_count,
)
from harness.models.protocols.tool_use import assistant_items, fitted, function_of


class Responses(WireProtocol):
    path = "responses"
    reply_name = "response"
    own_defaults = ("store", "include")

    def _fields(
        self, request: Request, seed: int, max_tokens: int | None, dropped: Collection[str]
    ) -> Fields:
        messages = fitted(request.messages, keep_own_ids=self._takes_its_own_ids)
        body: Fields = {
            "input": [item for each in messages for item in _items(each)],
            "max_output_tokens": max_tokens,
            "store": None if "store" in dropped else False,
            "seed": seed if self._is_vllm else None,  # the format has none, but vLLM takes one
        }
        if request.tools:
            # Tools are strict here unless they say otherwise.
            tools = ({"type": "function", "strict": False} | function_of(t) for t in request.tools)
            body["tools"] = list(tools)
            body["include"] = None if "include" in dropped else ["reasoning.encrypted_content"]
        if request.schema:
            schema = {"name": "answer", "schema": request.schema, "strict": True}
            body["text"] = {"format": {"type": "json_schema", **schema}}
        if request.choices:
            body["include"] = ["message.output_text.logprobs"]
            body |= {"top_logprobs": TOP_LOGPROBS, "max_output_tokens": ROOM_FOR_A_PREAMBLE}
        return body

    def _reply(self, body: Fields, request: Request) -> Reply:
        if body.get("error") or body.get("status") not in (None, "completed", "incomplete"):
            raise ValueError("the server did not finish the response")
        items = [_without_nulls(item) for item in body["output"]]
        said = _of_type("message", items)
        if not request.tools:  # with no calls to announce, commentary is no part of the answer
            said = [item for item in said if item.get("phase") != "commentary"]
        parts = [part for item in said for part in item.get("content", ())]
        whole = "\n\n".join(filter(None, map(_text_of, said)))
        text, thought = split_reasoning(whole)
        calls = [
            tool_call(str(c.get("call_id", "")), str(c["name"]), arguments_text(c.get("arguments")))
            for c in _of_type("function_call", items)
        ]
        thoughts = "\n".join(filter(None, map(_text_of, _of_type("reasoning", items))))
        usage = body.get("usage") or {}
        cached = (usage.get("input_tokens_details") or {}).get("cached_tokens")
        written = token_count(usage.get("output_tokens"))
        # llama.cpp calls a response completed even where the limit cut it off.
        limit = request.max_tokens or self.spec.max_tokens
        is_at_the_limit = written == limit and not calls and not request.choices
        is_declined = any(part.get("refusal") for part in parts)
        usual = "tool_calls" if calls else DECLINED if is_declined else "stop"
        return Reply(
            text=text,
            finish_reason=_finish_reason(body, "length" if is_at_the_limit else usual),
            tool_calls=calls,
            reasoning=thoughts or thought,
            logprobs=[alternatives(each) for part in parts for each in part.get("logprobs") or ()],
            prompt_tokens=token_count(usage.get("input_tokens")),
            completion_tokens=written,
            cached_tokens=token_count(cached),
            echo=_echo(text, items) if request.tools else None,
            began_in_a_block=begins_in_a_block(whole),
        )


def _echo(text: str, items: list[Fields]) -> Echo | None:
    # The server refuses reasoning that is only an id, since it kept none, or that nothing follows.
    echoed = [item for item in items if item.keys() & {"content", "encrypted_content", "call_id"}]
    while echoed and echoed[-1]["type"] == "reasoning":
        echoed.pop()
    is_needed = any(item["type"] == "reasoning" or "phase" in item for item in echoed)
    return {"text": text, "items": echoed} if is_needed else None


def _items(said: SentMessage) -> Iterator[Fields]:
    text = {"type": "message", "role": said["role"], "content": said["content"]}
    if said["role"] == "assistant":
        yield from assistant_items(said, text, _call_item)
    elif said["role"] == "tool":
        call_id = said.get("tool_call_id", "")
        yield {"type": "function_call_output", "call_id": call_id, "output": said["content"]}
    else:
        yield text


def _call_item(call: ToolCall) -> Fields:
    return {"type": "function_call", "call_id": call["id"], **call["function"]}


def _of_type(kind: str, items: list[Fields]) -> list[Fields]:
    return [item for item in items if item["type"] == kind]


def _without_nulls(item: Fields) -> Fields:
    return {key: value for key, value in item.items() if value is not None}


def _text_of(item: Fields) -> str:
    parts = item.get("content") or item.get("summary") or ()
    between = "\n" if item["type"] == "reasoning" else ""
    return between.join(part.get("text") or part.get("refusal") or "" for part in parts)


def _finish_reason(body: Fields, if_completed: str) -> str:
    if body.get("status") != "incomplete":
        return if_completed
    reason = (body.get("incomplete_details") or {}).get("reason")
    return "content_filter" if reason == "content_filter" else "length"
