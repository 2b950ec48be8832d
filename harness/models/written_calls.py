"""Tool calls as a model writes them in its text, before anything has parsed them.

| Form   | Written as                                         | By            |
|--------|----------------------------------------------------|---------------|
| Tagged | <tool_call>{"name": …, "arguments": …}</tool_call> | Qwen, SmolLM3 |
| Listed | <|tool_call|>[{"name": …, "arguments": …}, …]      | Granite 3     |
| Bare   | {"name": …, "parameters": …}, or a list of them    | Llama 3       |
"""

import json
import re
from contextlib import suppress
from typing import Any

from harness.core.messages import Message, message
from harness.models.chat import arguments_object

TAG, LIST_TAG = "<tool_call>", "<|tool_call|>"
CALL_TOKENS = frozenset({TAG, "</tool_call>", LIST_TAG})

Function = tuple[str, Any]
"""A name and its arguments, which are text if they could not be read."""

_TAGGED = re.compile(
    r"(?:<tool_call>|<\|tool_call\|>)(.*?)(?:</tool_call>|(?=<\|tool_call\|>)|\Z)", re.DOTALL
)
_BARE = re.compile(r'\A\s*((?:\[\s*)?\{[^{]*"name":[^{]*"(?:arguments|parameters)".*)', re.DOTALL)
_UNPARSED = re.compile(r"(?<!`)(?:<\|?tool_call\|?>\s*(?:[\[{]|<function=)|\[TOOL_CALLS\])")
_NAME = re.compile(r'"name"\s*:\s*"([^"]*)"')
_ARGUMENTS = re.compile(r'"(?:arguments|parameters)"\s*:\s*(.*)', re.DOTALL)


def split_calls(text: str) -> tuple[str, list[Function]]:
    """The text without its calls, and the calls. A broken one is kept, to count against the arm."""
    pattern = _TAGGED if TAG in text or LIST_TAG in text else _BARE
    if not (written := pattern.findall(text)):
        return text, []
    return pattern.sub("", text).strip(), [call for each in written for call in _read(each)]


def holds_a_call(text: str) -> bool:
    """Whether a reply has a tagged call in it, as when its server has no parser for them."""
    return bool(_UNPARSED.search(text))


def _read(written: str) -> list[Function]:
    with suppress(ValueError, TypeError, KeyError, RecursionError):
        found, _ = json.JSONDecoder().raw_decode(written.strip())
        return [
            (str(call["name"]), call.get("arguments", call.get("parameters", {})))
            for call in (found if isinstance(found, list) else [found])
        ]
    name, arguments = _NAME.search(written), _ARGUMENTS.search(written)
    return [(name[1] if name else "", (arguments[1] if arguments else written).strip())]


def with_calls_as_text(said: Message, template: str) -> Message:
    """Write a message's calls into its text, in the form that the chat template asks for."""
    if "tool_calls" not in said:
        return said
    functions = [call["function"] for call in said["tool_calls"]]
    calls = [
        {"name": each["name"], "arguments": arguments_object(each["arguments"]) or {}}
        for each in functions
    ]
    if LIST_TAG in template:
        written = [LIST_TAG + json.dumps(calls, ensure_ascii=False)]
    elif TAG in template:
        written = [f"{TAG}\n{json.dumps(call, ensure_ascii=False)}\n</tool_call>" for call in calls]
    else:
        return said
    return message("assistant", "\n".join(filter(None, [said["content"], *written])))
