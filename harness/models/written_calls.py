"""Tool calls as a model writes them in its text, before anything has parsed them.

| Form   | Written as                                         | By            |
|--------|----------------------------------------------------|---------------|
| Tagged | <tool_call>{"name": …, "arguments": …}</tool_call> | Qwen, SmolLM3 |
| Listed | <|tool_call|>[{"name": …, "arguments": …}, …]      | Granite 3     |
| Bare   | {"name": …, "parameters": …}, or a list of them    | Llama 3       |
"""

import json
import re
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

TAG, LIST_TAG = "<tool_call>", "<|tool_call|>"
CALL_TOKENS = frozenset({TAG, "</tool_call>", LIST_TAG})

Function = tuple[str, Any]
"""A name and its arguments, which are text if they could not be read."""

_TAGGED = re.compile(
    r"(?:<tool_call>|<\|tool_call\|>)(.*?)(?:</tool_call>|(?=<\|tool_call\|>)|\Z)", re.DOTALL
)
_BARE = re.compile(r'\A\s*((?:\[\s*)?\{[^{]*"name":[^{]*"(?:arguments|parameters)".*)', re.DOTALL)
# A tag in backticks is one that the reply speaks of.
_UNPARSED = re.compile(
    r"""
    (?<!`) (?: <\|?tool_call\|?> \s* (?: [\[{<] | \w+\s*[<(] ) | \[TOOL_CALLS\] | <functioncall>
             | <function=\w | <invoke[ ]name= | <[|\uff5c]tool.calls?.(?:section.)?begin )
    | ```tool_code | ^Action[ ]Input: | "tool_calls":\s*\[\s*\{
    """,
    re.VERBOSE | re.MULTILINE,
)
_SIGNS = "<", "[TOOL_CALLS]", "```", "Action Input", '":'
# A call stands at the start of a line, where code that uses the same name seldom has it.
_CALL_OF = r"""
    ^ (?:\[|call:)? {name} (?: \( (?: \) | \w+\s*= | [{{"'] ) | \{{ )
    | <{name}>
    | (?: ["'](?:name|tool|action|function)\w*["']:\s*["'] | functions\. | Action:[ ] ) {name} \b
    """
_NAME = re.compile(r'"name"\s*:\s*"([^"]*)"')
_ARGUMENTS = re.compile(r'"(?:arguments|parameters)"\s*:\s*(.*)', re.DOTALL)

# Goes before a template, and writes each message's calls into its text, after the reasoning that
# led to them. It also marks results, which SmolLM3's template shows as if the user had said them.
_CALLS_AS_TEXT = r"""
{%- set history = namespace(shown=[]) -%}
{%- for said in messages -%}
  {%- set written = namespace(calls=[], text=said.content or "") -%}
  {%- for call in said.tool_calls or [] -%}
    {%- set function = {"name": call.function.name, "arguments": call.function.arguments} -%}
    {%- set written.calls = written.calls + [function | tojson] -%}
  {%- endfor -%}
  {%- if written.calls and form == "listed" -%}
    {%- set written.text = written.text ~ "<|tool_call|>[" ~ written.calls | join(", ") ~ "]" -%}
  {%- elif written.calls -%}
    {%- set calls = written.calls | join("\n</tool_call>\n<tool_call>\n") -%}
    {%- set written.text = (written.text ~ "\n<tool_call>\n" ~ calls ~ "\n</tool_call>") | trim -%}
  {%- elif said.role == "tool" and marks_results -%}
    {%- set written.text = "<tool_response>\n" ~ written.text ~ "\n</tool_response>" -%}
  {%- endif -%}
  {%- if written.calls and said.reasoning_content and shows_thoughts -%}
    {%- set thought = "<think>\n" ~ said.reasoning_content ~ "\n</think>\n\n" -%}
    {%- set written.text = thought ~ written.text -%}
  {%- endif -%}
  {%- set history.shown = history.shown + [{"role": said.role, "content": written.text}] -%}
{%- endfor -%}
{%- set messages = history.shown -%}
"""


def split_calls(text: str) -> tuple[str, list[Function]]:
    """The text without its calls, and the calls. A broken one is kept, to count against the arm."""
    pattern = _TAGGED if TAG in text or LIST_TAG in text else _BARE
    if not (written := pattern.findall(text)):
        return text, []
    return pattern.sub("", text).strip(), [call for each in written for call in _read(each)]


def holds_a_call(text: str, tools: Iterable[str]) -> bool:
    """Whether a reply has a call in it, as when its server has no parser for them, or a wrong one.

    Models write calls in many forms. Any of them shows when it names one of the `tools`.
    """
    if any(sign in text for sign in _SIGNS) and _UNPARSED.search(text):
        return True
    patterns = (_CALL_OF.format(name=re.escape(name)) for name in tools if name in text)
    return any(re.search(pattern, text, re.VERBOSE | re.MULTILINE) for pattern in patterns)


def _read(written: str) -> list[Function]:
    with suppress(ValueError, TypeError, KeyError, RecursionError):
        found, _ = json.JSONDecoder().raw_decode(written.strip())
        return [
            (str(call["name"]), call.get("arguments", call.get("parameters", {})))
            for call in (found if isinstance(found, list) else [found])
        ]
    name, arguments = _NAME.search(written), _ARGUMENTS.search(written)
    return [(name[1] if name else "", (arguments[1] if arguments else written).strip())]


def showing_calls(template: str) -> str | None:
    """A chat template that asks for calls and leaves them out of the history, mended to show them.

    Or the model would see results, and not what it had asked for. None if it needs no mending.
    """
    if "tool_calls" in template or not (LIST_TAG in template or TAG in template):
        return None
    form = "listed" if LIST_TAG in template else "tagged"
    marks_results = form == "tagged" and "tool_response" not in template
    values = form, marks_results, "<think>" in template
    settings = f"{{%- set form, marks_results, shows_thoughts = {values!r} -%}}"
    return settings + _CALLS_AS_TEXT + template
