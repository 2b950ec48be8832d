"""The test server with Responses and Messages too, held to the official SDKs' types.

Every request and reply of all three formats is checked against those types, and against the rules
for histories that the providers share. An arm that is offered tools thinks, calls the first one
twice at once, and then replies. What it thought must come back with its calls.
"""

import json
import re
from collections.abc import Iterator
from functools import cache

from aiohttp import web
from anthropic.types import Message
from anthropic.types.message_create_params import MessageCreateParamsNonStreaming
from openai.types.chat import ChatCompletion
from openai.types.chat.completion_create_params import CompletionCreateParamsNonStreaming
from openai.types.responses import Response
from openai.types.responses.response_create_params import ResponseCreateParamsNonStreaming
from pydantic import TypeAdapter

from tests.support.server import Server, failure

THOUGHT, SIGNATURE = "A private plan.", "c2lnbmVk"
_PATHS = {"chat": "chat/completions", "responses": "responses", "messages": "messages"}
_REQUESTS = {
    "chat": CompletionCreateParamsNonStreaming,
    "responses": ResponseCreateParamsNonStreaming,
    "messages": MessageCreateParamsNonStreaming,
}
_REPLIES = {"chat": ChatCompletion, "responses": Response, "messages": Message}
_BEYOND_THE_SDK = {"chat": {"reasoning_content", "extra_content"}, "messages": {"temperature"}}
_adapter = cache(TypeAdapter)


def _unknown_keys(sent, known):
    """Validation drops unknown keys, and checks a list only as it is read."""
    if isinstance(sent, dict):
        yield from sent.keys() - known.keys()
        for key in sent.keys() & known.keys():
            yield from _unknown_keys(sent[key], known[key])
    elif isinstance(sent, list):
        assert isinstance(known, list | Iterator)
        for pair in zip(sent, known, strict=True):
            yield from _unknown_keys(*pair)


def check_request(api, body):
    known = _adapter(_REQUESTS[api]).validate_python(body)
    assert set(_unknown_keys(body, known)) <= _BEYOND_THE_SDK.get(api, set())


class Providers(Server):
    """`respond` gets bodies in their own format, and may return a `web.Response`."""

    def __init__(self):
        super().__init__()
        self.faults = []

    def bodies(self, model):
        """This model's requests about cases, without those of the drift check."""
        own = (b for b in self.requests if all(b is not each for each in self.rechecks))
        return [b for b in own if b["model"] == model and "Case " in json.dumps(b)]

    def _add_routes(self, router):
        for path in _PATHS.values():
            router.add_post(f"/v1/{path}", self._any_format)

    async def _any_format(self, request):
        api = next(name for name, path in _PATHS.items() if request.path == f"/v1/{path}")
        body = await request.json()
        self.requests.append(body)
        self.headers.append(request.headers)
        if "drift check" in request.headers.get("User-Agent", ""):
            self.rechecks.append(body)
        if (answer := self.respond(body)) is not None:
            return answer
        if "chat_template_kwargs" in body:  # tried at start-up, and no fault
            return failure(400, "Unknown parameter: 'chat_template_kwargs'.")
        try:
            check_request(api, body)
            reply = _ANSWERS[api](body)
            _REPLIES[api].model_validate(reply)
        except (AssertionError, ValueError) as fault:
            self.faults.append(fault)
            return failure(400, str(fault))
        return web.json_response(reply)


def _text(body, wants_json):
    if body["model"] == "judge":
        return json.dumps({"reason": "Because.", "score": 3}) if wants_json else "3"
    return f"{'Question' if body['model'] == 'user' else 'Answer'} {len(json.dumps(body))}."


def _logprobs():
    top = [{"token": token, "logprob": -0.693147, "bytes": []} for token in "34"]
    return [top[0] | {"top_logprobs": top}]


def _new_ids(prefix, history):
    return [f"{prefix}_own{len(history)}{letter}" for letter in "ab"]


def _check_ids(calls, results):
    assert calls == results, "each call is followed by its result"
    assert len(set(calls)) == len(calls), "ids are unique"
    assert all(re.fullmatch(r"[\w-]{1,40}", each) for each in calls), "ids are short and plain"


def _chat(body):
    history = body["messages"]
    calls = [call["id"] for each in history for call in each.get("tool_calls", ())]
    _check_ids(calls, [each["tool_call_id"] for each in history if each["role"] == "tool"])
    signature = {"extra_content": {"google": {"thought_signature": SIGNATURE}}}
    for index, each in enumerate(history):
        if own := each.get("tool_calls"):
            assert all(m["role"] == "tool" for m in history[index + 1 : index + 1 + len(own)])
            if "own" in own[0]["id"]:
                assert each.get("reasoning_content") == THOUGHT, "DeepSeek wants this back"
                assert own[0].items() >= signature.items(), "Gemini wants this back"
    said = {"role": "assistant", "content": _text(body, not body.get("logprobs"))}
    choice = {"index": 0, "message": said, "finish_reason": "stop"}
    if body.get("tools") and history[-1]["role"] == "user":
        function = {"name": body["tools"][0]["function"]["name"], "arguments": "{}"}
        new = [
            {"id": i, "type": "function", "function": function} for i in _new_ids("call", history)
        ]
        said |= {"content": None, "reasoning_content": THOUGHT}
        said["tool_calls"] = [new[0] | signature, new[1]]
    if body.get("logprobs"):
        choice["logprobs"] = {"content": _logprobs()}
    usage = {"prompt_tokens": 100, "completion_tokens": 5, "total_tokens": 105}
    usage["prompt_tokens_details"] = {"cached_tokens": 60}
    named = {"id": "c", "created": 0, "model": body["model"], "object": "chat.completion"}
    return named | {"choices": [choice], "usage": usage}


def _response(body):
    history = body["input"]
    calls, results = (
        [item["call_id"] for item in history if item["type"] == kind]
        for kind in ("function_call", "function_call_output")
    )
    _check_ids(calls, results)
    thought = {
        "type": "reasoning",
        "id": "rs",
        "summary": [{"type": "summary_text", "text": THOUGHT}],
    }
    if "reasoning.encrypted_content" in body.get("include", ()):
        thought["encrypted_content"] = SIGNATURE
    for index, item in enumerate(history):
        if item["type"] == "function_call" and re.search(r"own\d+a", item["call_id"]):
            assert history[index - 1] == thought | {"encrypted_content": SIGNATURE}
    if body.get("tools") and history[-1].get("role") == "user":
        call = {"type": "function_call", "name": body["tools"][0]["name"], "arguments": "{}"}
        output = [thought, *(call | {"call_id": each} for each in _new_ids("call", history))]
    else:
        part = {"type": "output_text", "text": _text(body, "top_logprobs" not in body)}
        part |= {"annotations": [], "logprobs": _logprobs() if "top_logprobs" in body else []}
        said = {"type": "message", "id": "m", "role": "assistant", "status": "completed"}
        output = [said | {"content": [part]}]
    usage = {"input_tokens": 100, "output_tokens": 5, "total_tokens": 105}
    usage["input_tokens_details"] = {"cached_tokens": 60, "cache_write_tokens": 30}
    usage["output_tokens_details"] = {"reasoning_tokens": 2}
    named = {"id": "r", "created_at": 0, "model": body["model"], "object": "response"}
    settings = {"parallel_tool_calls": True, "tool_choice": "auto", "tools": []}
    return named | settings | {"status": "completed", "output": output, "usage": usage}


def _message(body):
    history = body["messages"]
    assert [each["role"] for each in history] == ["user", "assistant"] * (len(history) // 2) + [
        "user"
    ]
    blocks = [block for each in history for block in each["content"]]
    assert all(block["text"].strip() for block in blocks if block["type"] == "text")
    assert json.dumps(body).count('"cache_control"') <= 4
    calls = [block["id"] for block in blocks if block["type"] == "tool_use"]
    _check_ids(calls, [block["tool_use_id"] for block in blocks if block["type"] == "tool_result"])
    thoughts = [
        {"type": "thinking", "thinking": THOUGHT, "signature": SIGNATURE},
        {"type": "redacted_thinking", "data": SIGNATURE},
    ]
    for each in history:
        if "own" in each["content"][-1].get("id", ""):
            assert each["content"][:2] == thoughts, "thinking comes back first, and unchanged"
    content, stop_reason = [{"type": "text", "text": _text(body, True)}], "end_turn"
    if body.get("tools") and blocks[-1]["type"] == "text":
        call = {"type": "tool_use", "name": body["tools"][0]["name"], "input": {}}
        content = [*thoughts, *(call | {"id": each} for each in _new_ids("toolu", history))]
        stop_reason = "tool_use"
    usage = {"input_tokens": 10, "output_tokens": 5}
    usage |= {"cache_read_input_tokens": 60, "cache_creation_input_tokens": 30}
    named = {"id": "m", "model": body["model"], "role": "assistant", "type": "message"}
    return named | {"content": content, "stop_reason": stop_reason, "usage": usage}


_ANSWERS = {"chat": _chat, "responses": _response, "messages": _message}
