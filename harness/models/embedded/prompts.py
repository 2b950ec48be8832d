"""Messages to tokens through the model's chat template, and a reply's tokens back to a message."""

import json
from collections.abc import Mapping, Sequence
from contextlib import suppress
from itertools import takewhile
from operator import eq
from typing import Any, cast

from jinja2 import TemplateError

from harness.core import jsonio
from harness.core.errors import CallError
from harness.core.hashing import content_hash
from harness.core.messages import Message, ToolCall, arguments_of, message
from harness.core.reasoning import MARKER_TOKENS, opened_block, split_reasoning
from harness.models.chat import Request, SentMessage, alternating, tool_call
from harness.models.written_calls import CALL_TOKENS, showing_calls, split_calls

_PROBE_PARAMETERS = {"type": "object", "properties": {"n": {"type": "integer"}}}
_PROBE_CALL = tool_call("0" * 9, "probe", '{"n": 1}')
_GREETING = message("user", "Hello")


def encode_prompt(tokenizer: Any, request: Request, variables: Mapping[str, Any]) -> list[int]:
    if request.choices or request.schema:  # a constrained answer has no place for thinking
        variables = {"enable_thinking": False, **variables}
    template = tokenizer.get_chat_template(tools=list(request.tools) or None)

    def render(messages: Sequence[Message]) -> Any:
        return tokenizer.apply_chat_template(
            [_as_templates_take_it(each) for each in messages],
            tools=list(request.tools) or None,
            chat_template=showing_calls(template) or template,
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
    question = Request([_GREETING], [{"type": "function", "function": tool}])
    prompt = encode_prompt(tokenizer, question, {})
    if "offered" not in tokenizer.decode(prompt):
        return "its chat template leaves tools out; use a model that was trained for them"
    if getattr(tokenizer, "response_template", None):
        return None
    answer: Message = {"role": "assistant", "content": "", "tool_calls": [_PROBE_CALL]}
    whole = encode_prompt(tokenizer, Request([*question.messages, answer], question.tools), {})
    shared = len(list(takewhile(bool, map(eq, prompt, whole))))
    written = list(takewhile(lambda token: token not in ends, whole[shared:]))
    *_, read_back = decode_reply(tokenizer, [], written, [tool])
    if [each["function"] for each in read_back] != [_PROBE_CALL["function"]]:
        return "the transformers engine cannot read its form of tool calls; use `engine: vllm`"
    return None


def _as_templates_take_it(original: Message) -> Mapping[str, Any]:
    """The message with its calls' arguments as objects, and the reasoning that led to them."""
    calls = [
        {**call, "function": {**call["function"], "arguments": arguments_of(call) or {}}}
        for call in original.get("tool_calls", ())
    ]
    echo = cast(SentMessage, original).get("echo", {})
    return {**original, **echo, "tool_calls": calls} if calls else original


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
    opening = opened_block(tokenizer.decode(prompt[-24:]))
    text, thought = split_reasoning(opening + _spell(tokenizer, reply))
    if not tools:
        return text, thought, []
    if thought and not text and thought.endswith("</tool_call>"):  # a call also ends a thought
        thought, functions = split_calls(thought)
        return "", thought or None, _calls(prompt, functions)
    text, functions = split_calls(text)
    return text, thought, _calls(prompt, functions)


def _spell(tokenizer: Any, reply: list[int]) -> str:
    """Decode without control tokens, but with the tags that some tokenizers count among them."""
    hidden = {
        token
        for token, added in tokenizer.added_tokens_decoder.items()
        if added.special and added.content not in MARKER_TOKENS | CALL_TOKENS
    }
    shown = [token for token in reply if token not in hidden]
    return str(tokenizer.decode(shown, clean_up_tokenization_spaces=False))


def _calls(prompt: list[int], functions: Sequence[tuple[str, Any]]) -> list[ToolCall]:
    calls = []
    for place, (name, given) in enumerate(functions):
        call_id = content_hash([prompt, place])[:9]  # Mistral's templates insist on nine
        arguments = given if isinstance(given, str) else json.dumps(given, ensure_ascii=False)
        calls.append(tool_call(call_id, name, arguments))
    return calls
