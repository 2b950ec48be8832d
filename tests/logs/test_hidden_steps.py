"""Calls, reasoning and speech that lie elsewhere than in a message's content."""

import pytest

import harness
from tests.logs.tracing import assistant, user, write

ASK, ANSWER = user("Q"), assistant("A")
INVOCATION = {"state": "result", "toolCallId": "1", "toolName": "f", "args": {}, "result": "r"}
UI_PARTS = [
    {"type": "tool-invocation", "toolInvocation": INVOCATION},
    {"type": "text", "text": "A"},
]
TAGGED = assistant('<tool_call>\n{"name": "f", "arguments": {}}\n</tool_call>')
RESULT = "<tool_response>\nr\n</tool_response>"


@pytest.fixture
def preview(tmp_path):
    def shown(record, **columns):
        record = {"messages": record} if isinstance(record, list) else record
        found = harness.preview_logs(write(tmp_path / "log.jsonl", [record]), columns=columns)
        lines = str(found).rpartition(":\n")[2].splitlines()
        return [" ".join(line.split()) for line in lines]

    return shown


def pydantic_ai(kind, part_kind, **fields):
    return {"kind": kind, "parts": [{"part_kind": part_kind, **fields}]}


@pytest.mark.parametrize(
    "messages",
    [
        [ASK, ANSWER | {"toolInvocations": [INVOCATION]}],
        [ASK, ANSWER | {"parts": UI_PARTS}],
        [ASK, ANSWER | {"parts": UI_PARTS, "toolInvocations": [INVOCATION]}],
        [ASK, TAGGED, {"role": "tool", "content": RESULT}, ANSWER],
        [ASK, TAGGED, user(RESULT), ANSWER],
        [
            ASK,
            assistant("{}") | {"channel": "commentary", "recipient": "functions.f"},
            {"role": "tool", "content": "r"},
            ANSWER | {"channel": "final"},
        ],
        [
            pydantic_ai("request", "user-prompt", content="Q"),
            pydantic_ai("response", "tool-call", tool_name="f", args="{}", tool_call_id="1"),
            pydantic_ai("request", "tool-return", tool_name="f", content="r", tool_call_id="1"),
            pydantic_ai("response", "text", content="A"),
        ],
    ],
)
def test_a_call_is_read_once_wherever_it_lies(preview, messages):
    assert preview(messages) == ["user Q", "assistant calls f {}", "tool r", "assistant A"]


def test_a_tagged_call_that_nothing_ran_is_what_the_user_saw(preview):
    assert "<tool_call>" in preview([ASK, TAGGED, user("What?"), ANSWER])[1]


@pytest.mark.parametrize(
    "reply",
    [
        [assistant("<think>Hm.</think>A")],
        [assistant("[THINK]Hm.[/THINK]A")],
        [assistant("<|channel|>analysis<|message|>Hm.<|end|><|channel|>final<|message|>A")],
        [assistant("Hm.") | {"channel": "analysis"}, ANSWER | {"channel": "final"}],
    ],
)
def test_the_preview_shows_reasoning_apart(preview, reply):
    assert preview([ASK, *reply]) == ["user Q", "reasoning Hm.", "assistant A"]


def test_spoken_and_cited_replies_are_their_words(preview):
    spoken = assistant(None) | {"audio": {"id": "a", "transcript": "It is green."}}
    blocks = [{"type": "text", "text": text} for text in ("It is ", "green", ".")]
    blocks[1]["citations"] = [{"cited_text": "green"}]
    assert preview([ASK, spoken]) == preview([ASK, assistant(blocks)])
    assert preview([ASK, spoken])[1] == "assistant It is green."


@pytest.mark.parametrize(
    ("record", "columns"),
    [
        ({"instruction": "Q", "input": "2", "output": "A2", "history": [["Q1", "A1"]]}, {}),
        ({"id": 1, "question": "Q 2", "answer": "A2", "history": '[["Q1", "A1"]]'}, {}),
        *(
            (
                {
                    "message": "Q 2",
                    "chat_history": [
                        {"role": "USER", "message": "Q1"},
                        {"role": "CHATBOT", "message": "A1"},
                    ],
                    "response": {"text": "A2"},
                },
                columns,
            )
            for columns in ({}, {"messages": "chat_history"})
        ),
    ],
)
def test_the_latest_exchange_follows_its_history(preview, record, columns):
    assert preview(record, **columns) == ["user Q1", "assistant A1", "user Q 2", "assistant A2"]


@pytest.mark.parametrize(
    ("speech", "suggested"),
    [({"message": ASK}, "content=message.content"), ({"said": "Hi"}, "content=said")],
)
def test_a_time_or_an_id_is_never_suggested_as_speech(preview, speech, suggested):
    record = {"type": "user", "at": "2025-03-15T10:00:00Z", "ref": "0f8fad5b-d9cb-469f"} | speech
    with pytest.raises(harness.InputError, match=suggested):
        preview(record)
