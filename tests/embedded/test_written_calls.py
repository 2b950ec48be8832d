"""Templates that ask for tool calls in some form, and leave them out of the history."""

import pytest
from transformers import AutoTokenizer

from harness.core.config.serving import VllmSpec
from harness.core.messages import message
from harness.models.chat import Request
from harness.models.embedded.decoding import Sampling
from harness.models.embedded.prompts import encode_prompt
from harness.models.serving.tool_parser import tool_flags
from harness.models.written_calls import showing_calls
from tests.support.tiny_models import tiny_chat_model

HELLO = [message("user", "Hello")]
TOOLS = [{"type": "function", "function": {"name": "track", "parameters": {"type": "object"}}}]
FIRST, SECOND = (f'{{"name": "track", "arguments": {{"id": {n}}}}}' for n in (1, 2))
FORMS = {
    "hermes": (
        "Write <tool_call>a name and <args-json-object></tool_call>.",
        f"<tool_call>\n{FIRST}\n</tool_call>\n<tool_call>\n{SECOND}\n</tool_call>",
    ),
    "granite": ("Write <|tool_call|> and a list.", f"<|tool_call|>[{FIRST}, {SECOND}]"),
}


def model_that_is_told(folder, instruction, opening=""):
    template = (
        "{% if tools %}" + instruction + "{{ tools | tojson }}{% endif %}"
        "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>{% endfor %}"
        "{% if add_generation_prompt %}<|im_start|>assistant\n" + opening + "{% endif %}"
    )
    tiny_chat_model(folder, template=template, vocab_size=300)
    tokenizer = AutoTokenizer.from_pretrained(folder)
    tokenizer.add_tokens(["<|tool_call|>", "[THINK]", "[/THINK]"], special_tokens=True)
    tokenizer.save_pretrained(folder)
    return tokenizer


@pytest.fixture
def writes(monkeypatch):
    def writes(tokenizer, text):
        script = iter(tokenizer.encode(text + "<|im_end|>"))
        monkeypatch.setattr(Sampling, "draw", lambda *_: next(script))

    return writes


@pytest.mark.parametrize("parser", FORMS)
def test_calls_are_read_and_shown_to_the_model_as_it_wrote_them(tmp_path, ask, writes, parser):
    instruction, written = FORMS[parser]
    tokenizer = model_that_is_told(tmp_path, instruction)
    writes(tokenizer, written)
    [reply] = ask(tmp_path, [Request(HELLO, TOOLS)], max_tokens=500)

    assert reply.text == ""
    assert [c["function"]["arguments"] for c in reply.tool_calls] == ['{"id": 1}', '{"id": 2}']
    history = [*HELLO, {"role": "assistant", "content": "", "tool_calls": reply.tool_calls}]
    history.append(message("tool", "Late."))
    shown = tokenizer.decode(encode_prompt(tokenizer, Request(history, TOOLS), {}))
    assert written in shown
    assert ("<tool_response>\nLate.\n</tool_response>" in shown) == (parser == "hermes")
    flag, template, *_ = tool_flags(str(tmp_path), VllmSpec())
    assert (flag, template) == ("--chat-template", showing_calls(tokenizer.chat_template))
    assert tool_flags(str(tmp_path), VllmSpec())[-1] == parser
    assert tool_flags(str(tmp_path), VllmSpec(args=("--tool-call-parser", "mine"))) == []


@pytest.mark.parametrize(
    ("written", "text", "arguments"),
    [
        (f"[{FIRST}]", "", ['{"id": 1}']),
        (
            f"Wait.<|tool_call|>[{FIRST}]<|tool_call|>[{SECOND}]",
            "Wait.",
            ['{"id": 1}', '{"id": 2}'],
        ),
        ('<|tool_call|>[{"name": "track", "arguments": {"id', "", ['{"id']),
        ('[{"name": "Ada"}]', '[{"name": "Ada"}]', []),
    ],
)
def test_a_list_of_calls_may_be_bare_repeated_or_broken(
    tmp_path, ask, writes, written, text, arguments
):
    writes(model_that_is_told(tmp_path, FORMS["granite"][0]), written)
    [reply] = ask(tmp_path, [Request(HELLO, TOOLS)], max_tokens=500)

    assert reply.text == text
    assert [call["function"]["arguments"] for call in reply.tool_calls] == arguments


def test_a_call_ends_a_thought_that_was_left_open(tmp_path, ask, writes):
    instruction, written = FORMS["hermes"]
    writes(model_that_is_told(tmp_path, instruction), f"[THINK]Hm.\n{written}")
    [reply] = ask(tmp_path, [Request(HELLO, TOOLS)], max_tokens=500)

    assert (reply.text, reply.reasoning, len(reply.tool_calls)) == ("", "Hm.", 2)


def test_a_block_that_the_template_opens_is_reasoning_and_can_be_turned_off(tmp_path, ask, writes):
    opening = "{% if enable_thinking is not false %}[THINK]{% endif %}"
    tokenizer = model_that_is_told(tmp_path, "", opening)

    def answer(written, request):
        writes(tokenizer, written)
        [reply] = ask(tmp_path, [request], max_tokens=50)
        return reply.text, reply.reasoning

    assert answer("Hm.[/THINK]Yes.", Request(HELLO)) == ("Yes.", "Hm.")
    assert answer("Hm.[/THINK]Yes.", Request(HELLO, max_tokens=2)) == ("", "Hm")
    assert answer("Yes.", Request(HELLO, skip_thinking=True)) == ("Yes.", None)


def test_the_reasoning_before_a_call_is_shown_to_the_model_again(tmp_path, ask, writes):
    instruction, calls = FORMS["hermes"]
    tokenizer = model_that_is_told(tmp_path, f"Start with <think>. {instruction}")
    written = f"<think>\nI should look.\n</think>\n\n{calls}"
    writes(tokenizer, written)
    [reply] = ask(tmp_path, [Request(HELLO, TOOLS)], max_tokens=500)

    said = message("assistant", "") | {"tool_calls": reply.tool_calls, "echo": reply.echo}
    history = [*HELLO, said, message("tool", "Late.")]
    assert written in tokenizer.decode(encode_prompt(tokenizer, Request(history, TOOLS), {}))
