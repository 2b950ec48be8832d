"""Messages to tokens through the model's chat template, and a reply's tokens back to a message."""

import json
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from itertools import takewhile
from operator import eq
from typing import Any

from jinja2 import TemplateError

from harness.core import jsonio
from harness.core.errors import CallError
from harness.core.hashing import content_hash
from harness.core.messages import Message, ToolCall, message
from harness.models.chat import Request, alternating, arguments_object, tool_call
from harness.models.reasoning import split_reasoning

_TAGGED_CALL = re.compile(r"<tool_call>(.*?)(?:</tool_call>|\Z)", re.DOTALL)
_BARE_CALL = re.compile(r'\A\s*(\{[^{]*"name":[^{]*"(?:arguments|parameters)".*)', re.DOTALL)
_PROBE_PARAMETERS = {"type": "object", "properties": {"n": {"type": "integer"}}}
_NAME = re.compile(r'"name"\s*:\s*"([^"]*)"')
_ARGUMENTS = re.compile(r'"(?:arguments|parameters)"\s*:\s*(.*)', re.DOTALL)


def encode_prompt(tokenizer: Any, request: Request, variables: Mapping[str, Any]) -> list[int]:
    if request.choices or request.schema:  # a constrained answer has no place for thinking
        variables = {"enable_thinking": False, **variables}

    def render(messages: Sequence[Message]) -> Any:
        return tokenizer.apply_chat_template(
            [_with_parsed_arguments(each) for each in messages],
            tools=list(request.tools) or None,
            add_generation_prompt=True,
            tokenize=False,
            **variables,
        )

    try:
        text = render(request.messages)
    except TemplateError:
        try:
            text = render(alternating(request.messages))
        except TemplateError as error:
            raise CallError(f"the chat template refuses the conversation: {error}") from None
    return list(tokenizer.encode(jsonio.scrub(text), add_special_tokens=False, verbose=False))


def tool_obstacle(tokenizer: Any, ends: frozenset[int]) -> str | None:
    """Why the model's calls could not be read, found by sending one through its template."""
    tool = {"name": "offered", "description": "A tool.", "parameters": _PROBE_PARAMETERS}
    question = Request([message("user", "Hello")], [{"type": "function", "function": tool}])
    prompt = encode_prompt(tokenizer, question, {})
    if "offered" not in tokenizer.decode(prompt):
        return "its chat template leaves tools out; use a model that was trained for them"
    if getattr(tokenizer, "response_template", None):
        return None
    call = tool_call("0" * 9, "probe", '{"n": 1}')
    answer: Message = {"role": "assistant", "content": "", "tool_calls": [call]}
    whole = encode_prompt(tokenizer, Request([*question.messages, answer], question.tools), {})
    shared = len(list(takewhile(bool, map(eq, prompt, whole))))
    written = list(takewhile(lambda token: token not in ends, whole[shared:]))
    *_, read_back = decode_reply(tokenizer, [], written, [tool])
    if [each["function"] for each in read_back] != [call["function"]]:
        return "the transformers engine cannot read its form of tool calls; use `engine: vllm`"
    return None


def _with_parsed_arguments(original: Message) -> Mapping[str, Any]:
    """The message with each call's arguments as an object, which is how templates take them."""
    calls = []
    for call in original.get("tool_calls", ()):
        parsed = arguments_object(call["function"]["arguments"]) or {}
        calls.append({**call, "function": {**call["function"], "arguments": parsed}})
    return {**original, "tool_calls": calls} if calls else original


def label_tokens(tokenizer: Any, labels: Sequence[str]) -> dict[int, str]:
    """Every single token that spells a label, with or without a space before it."""
    found: dict[int, str] = {}
    for label in labels:
        spellings = {
            token: text
            for written in (label, f" {label}")
            for token in tokenizer.encode(written, add_special_tokens=False)
            if (text := tokenizer.decode([token])).strip() == label
        }
        if not spellings:
            raise CallError(f"{label!r} is not one token for {tokenizer.name_or_path}")
        found |= spellings
    return found


def decode_reply(
    tokenizer: Any, prompt: list[int], reply: list[int], tools: Sequence[dict[str, Any]]
) -> tuple[str, str | None, list[ToolCall]]:
    """What was said, the reasoning, and the calls."""
    if getattr(tokenizer, "response_template", None):
        with suppress(ValueError):  # a broken call is read below, so that it counts against the arm
            parsed = tokenizer.parse_response(reply, prefix=prompt, tools=list(tools) or None)
            text, thought = split_reasoning(parsed.get("content") or "")
            thought = parsed.get("thinking") or parsed.get("reasoning_content") or thought
            functions = [call["function"] for call in parsed.get("tool_calls") or ()]
            return text, thought, _calls(prompt, [(f["name"], f["arguments"]) for f in functions])
    opening = "<think>" if tokenizer.decode(prompt[-4:]).rstrip().endswith("<think>") else ""
    text, thought = split_reasoning(opening + _spell(tokenizer, reply))
    if not tools:
        return text, thought, []
    pattern = _TAGGED_CALL if "<tool_call>" in text else _BARE_CALL
    calls = _calls(prompt, [_read_call(written) for written in pattern.findall(text)])
    return pattern.sub("", text).strip() if calls else text, thought, calls


def _spell(tokenizer: Any, reply: list[int]) -> str:
    """Decode without control tokens, but with the tags that some tokenizers count among them."""
    hidden = {
        token
        for token, added in tokenizer.added_tokens_decoder.items()
        if added.special and added.content.strip("</>") not in ("think", "tool_call")
    }
    shown = [token for token in reply if token not in hidden]
    return str(tokenizer.decode(shown, clean_up_tokenization_spaces=False))


def _read_call(written: str) -> tuple[str, Any]:
    with suppress(ValueError, TypeError, KeyError):
        call = jsonio.loads(written)
        return str(call["name"]), call.get("arguments", call.get("parameters", {}))
    name, arguments = _NAME.search(written), _ARGUMENTS.search(written)
    return name[1] if name else "", (arguments[1] if arguments else written).strip()


def _calls(prompt: list[int], functions: Sequence[tuple[str, Any]]) -> list[ToolCall]:
    calls = []
    for place, (name, given) in enumerate(functions):
        call_id = content_hash([prompt, place])[:9]  # Mistral's templates insist on nine
        arguments = given if isinstance(given, str) else json.dumps(given, ensure_ascii=False)
        calls.append(tool_call(call_id, name, arguments))
    return calls
