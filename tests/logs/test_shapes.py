"""Parts, speakers, branches and mappings, and what the user is told about them."""

import json
import re
import shlex

import pytest
from typer.testing import CliRunner

import harness
from harness.cli.app import app
from harness.cli.log_options import column_mapping
from harness.logs.conversations import read_conversations
from harness.logs.suites import read_suite
from tests.logs.tracing import assistant, calling, result, user, write

ASK, ANSWER = user("Is it open?"), assistant("Until eight.")
STEPS = [calling("c", "hours", day=1), result("c", "8")]
CALL = {"name": "hours", "args": {"day": 1}, "id": "c"}


@pytest.fixture
def read(tmp_path):
    def messages(*records, **columns):
        found = read_conversations(write(tmp_path / "log.jsonl", records), columns)
        return [each.messages for each in found]

    return messages


def parts(role, *listed, key="content"):
    return {"role": role, key: list(listed)}


DIALECTS = {
    "opentelemetry": [
        parts("user", {"type": "text", "content": "Is it open?"}, key="parts"),
        parts("assistant", {"type": "reasoning", "content": "Hm."}, {"type": "tool_call"} | CALL),
        parts("user", {"type": "tool_call_response", "id": "c", "response": "8"}, key="parts"),
        ANSWER,
    ],
    "ai sdk": [
        ASK,
        parts(
            "assistant",
            {"type": "reasoning", "text": "Hm."},
            {"type": "tool-call", "toolCallId": "c", "toolName": "hours", "input": {"day": 1}},
        ),
        parts(
            "tool",
            {"type": "tool-result", "toolCallId": "c", "output": {"type": "text", "value": "8"}},
        ),
        ANSWER,
    ],
    "ai sdk ui": [
        ASK,
        parts(
            "assistant",
            {"type": "step-start"},
            {"type": "reasoning", "text": "Hm."},
            {"type": "tool-hours", "toolCallId": "c", "input": {"day": 1}, "output": "8"},
            {"type": "text", "text": "Until eight.", "state": "done"},
            key="parts",
        ),
    ],
    "gemini": [
        parts("user", {"text": "Is it open?"}, key="parts"),
        parts("model", {"text": "Hm.", "thought": True}, {"functionCall": CALL}, key="parts"),
        parts("user", {"functionResponse": {"name": "hours", "response": 8}}, key="parts"),
        parts("model", {"text": "Until eight.", "thoughtSignature": "x"}, key="parts"),
    ],
    "bedrock": [
        ASK,
        parts(
            "assistant",
            {"reasoningContent": {"reasoningText": {"text": "Hm."}}},
            {"toolUse": {"toolUseId": "c", "name": "hours", "input": {"day": 1}}},
        ),
        parts("user", {"toolResult": {"toolUseId": "c", "content": [{"text": "8"}]}}),
        ANSWER,
    ],
    "langchain": [
        {
            "lc": 1,
            "type": "constructor",
            "id": ["HumanMessage"],
            "kwargs": {"content": "Is it open?"},
        },
        {
            "type": "ai",
            "content": [{"type": "thinking", "thinking": "Hm."}, {"type": "tool_use"} | CALL],
            "tool_calls": [CALL],
        },
        {"type": "tool", "data": {"content": "8", "tool_call_id": "c"}},
        {"type": "ai", "content": "Until eight."},
    ],
    "responses": [
        ASK,
        {"type": "reasoning", "summary": [{"type": "summary_text", "text": "Hm."}]},
        {
            "type": "function_call",
            "id": "fc",
            "call_id": "c",
            "name": "hours",
            "arguments": {"day": 1},
        },
        {"type": "function_call_output", "call_id": "c", "output": "8"},
        {"type": "message"} | parts("assistant", {"type": "output_text", "text": "Until eight."}),
    ],
}


@pytest.mark.parametrize("dialect", DIALECTS)
def test_every_dialect_of_parts_is_read_with_its_reasoning_apart(tmp_path, dialect):
    [found] = read_conversations(write(tmp_path / "log.jsonl", [{"messages": DIALECTS[dialect]}]))
    assert found.messages == [ASK, *STEPS, ANSWER]
    assert found.message_metadata[1]["reasoning"] == "Hm."


def test_parallel_calls_are_one_message_and_a_servers_tool_is_a_call(read):
    calls = [{"type": "function_call", "call_id": n, "name": "f", "arguments": "{}"} for n in "ab"]
    outputs = [{"type": "function_call_output", "call_id": n, "output": n} for n in "ab"]
    search = {"type": "web_search_call", "id": "w", "action": {"query": "pool"}}
    both = calling("a", "f")
    both["tool_calls"] += calling("b", "f")["tool_calls"]
    searched = [calling("w", "web_search", query="pool"), result("w", "")]
    assert read({"messages": [ASK, *calls, *outputs, search, ANSWER]}) == [
        [ASK, both, result("a", "a"), result("b", "b"), *searched, ANSWER]
    ]


def test_an_unknown_part_is_a_mark_and_is_counted(read, capsys):
    reply = parts("assistant", {"type": "text", "text": "See:"}, {"type": "hologram", "data": "x"})
    assert read({"messages": [ASK, reply]}) == [[ASK, assistant("See:\n[hologram]")]]
    assert "unknown type hologram became a mark: 1" in capsys.readouterr().err


def test_data_is_a_tools_result_but_never_speech(read):
    flights = [{"type": "flight", "seat": 3}]
    [found] = read({"messages": [ASK, STEPS[0], result("c", flights)]})
    assert json.loads(found[2]["content"]) == flights
    for record in (
        {"messages": [ASK, assistant({"intent": "hours"})]},
        {"messages": [ASK], "response": {"intent": "hours"}},
        {"id": 1, "input": {"intent": "hours"}, "output": "Yes."},
        {"id": 1, "role": "user", "content": [{"intent": "hours"}]},
    ):
        with pytest.raises(harness.InputError, match=r"log.jsonl:1: .*data with the fields intent"):
            read(record)


def test_of_a_tree_of_replies_one_path_is_read(read):
    tree = [(4, 1, assistant("Maybe.")), (3, 2, user("Thanks.")), (1, None, ASK), (2, 1, ANSWER)]
    rows = [{"message_id": own, "parent_id": parent} | said for own, parent, said in tree]
    path = [ASK, ANSWER, user("Thanks.")]
    assert read(*(row | {"chat_id": "c"} for row in rows)) == read({"messages": rows}) == [path]
    rows[2]["parent_id"] = 3
    with pytest.raises(harness.InputError, match="loop"):
        read({"messages": rows})


def test_a_thread_that_points_to_its_first_message_is_no_tree(read):
    said = [ASK, ANSWER, user("Thanks."), assistant("Bye.")]
    rows = [{"id": n, "parent_id": 0 if n else None} | each for n, each in enumerate(said)]
    assert read({"messages": rows}) == [said]


def test_system_is_the_assistant_only_where_it_answers(read):
    def spoken(*speakers):
        [found] = read({"turns": [{"speaker": each, "utterance": "x"} for each in speakers]})
        return [each["role"][0] for each in found]

    assert spoken("USER", "SYSTEM") == list("ua")
    assert spoken("SYSTEM", "USER", "SYSTEM") == list("aua")
    assert spoken("SYSTEM", "USER") == list("su")
    assert spoken("SYSTEM", "USER", "SYSTEM", "BOT") == list("susa")


def test_a_chatgpt_export_gives_the_branch_that_the_user_kept(read):
    def node(parent, role, text, **more):
        content = {"content_type": "text", "parts": [text]}
        return {"parent": parent, "message": {"author": {"role": role}, "content": content, **more}}

    mapping = {
        "root": {"parent": None, "message": None},
        "0": node("root", "system", ""),
        "1": node("0", "user", "Is it open?"),
        "2": node("1", "assistant", "No."),
        "3": node("1", "assistant", "Until eight.", recipient="all"),
    }
    export = {"id": "c", "mapping": mapping, "current_node": "3"}
    assert read(export) == read(export, messages="mapping") == [[ASK, ANSWER]]


def test_speakers_may_be_pairs_flags_or_mapped(read):
    pairs = [["customer", "Is it open?"], ["action", "Looked."], ["Bot", "Until eight."]]
    assert read({"log": pairs}, messages="log") == [[ASK, ANSWER]]
    for flag, first in (("inbound", True), ("is_bot", False)):
        rows = [
            {"id": 1, flag: first, "text": "Is it open?"},
            {"id": 1, flag: not first} | {"text": "Until eight."},
        ]
        assert read(*rows) == [[ASK, ANSWER]]
    named = [{"role": who, "content": text} for who, (_, text) in zip("ABC", pairs, strict=True)]
    with pytest.raises(harness.InputError, match=r"--column role\.user=A"):
        read({"messages": named})
    roles = column_mapping(["role.user=A", "role.user=Z", "role.ignored=b", "role.assistant=C"])
    assert read({"messages": named}, **roles) == [[ASK, ANSWER]]


@pytest.mark.parametrize(
    "records",
    [
        [{"payload": {"body": {"history": [ASK, ANSWER]}}}],
        [{"log": [{"who": {"kind": m["role"]}, "said": m["content"]} for m in (ASK, ANSWER)]}],
        [{"history": [{"user": "Is it open?", "bot": "Until eight."}]}],
        [{"ticket": "t", "data": json.dumps({"q": "Is it open?", "a": "Until eight."})}],
        [{"thread_key": "t", "who": m["role"], "words": m["content"]} for m in (ASK, ANSWER)],
    ],
)
def test_a_refusal_suggests_a_mapping_that_works(read, records):
    with pytest.raises(harness.InputError, match="found no messages") as raised:
        read(*records)
    options = shlex.split(re.search("try (.*) --dry-run", str(raised.value))[1])
    assert read(*records, **column_mapping(options[1::2])) == [[ASK, ANSWER]]


def test_a_path_may_have_indexes_and_a_mistyped_one_is_named(read):
    record = {"messages": [ASK], "out": {"results": [{"text": "Until eight."}]}}
    assert read(record, assistant="out.results.0.text") == [[ASK, ANSWER]]
    with pytest.raises(harness.InputError, match=r"no record has the column out\.result\.0"):
        read(record, assistant="out.result.0")


def test_a_broken_file_in_a_folder_may_be_skipped(tmp_path):
    (logs := tmp_path / "logs").mkdir()
    write(logs / "good.jsonl", [{"messages": [ASK, ANSWER]}])
    broken = ("a.json", "b.parquet", "c.jsonl.gz", "d.eval", "e.xlsx")
    for name in broken:
        (logs / name).write_text('[{"messages": ')
    with pytest.raises(harness.InputError, match=r"a\.json"):
        harness.import_logs(logs, tmp_path / "run")
    assert harness.import_logs(logs, tmp_path / "run", skip_unreadable=True).suite.cases == 1
    listed = (tmp_path / "run" / "unreadable.txt").read_text()
    assert all(name in listed for name in broken)


def test_the_user_is_told_how_a_log_was_read(tmp_path, capsys):
    record = {"chat_id": "c", "conversation": [ASK, *STEPS, ANSWER], "plan": "free"}
    harness.label_engagement(write(tmp_path / "log.jsonl", [record]), kind="continued")
    assert capsys.readouterr().err.splitlines() == [
        f"Read {tmp_path}/log.jsonl as lists of messages: 1 conversation, 1 turn, 1 tool call.",
        "  Fields: messages=conversation, id=chat_id",
        "  Kept as metadata: plan",
    ]


@pytest.mark.parametrize(
    "command",
    [
        "import",
        "curate",
        "fidelity",
        "engagement label",
        "engagement train",
        "engagement evaluate m",
    ],
)
def test_a_dry_run_shows_the_first_conversation_and_writes_nothing(tmp_path, monkeypatch, command):
    monkeypatch.chdir(tmp_path)
    write(tmp_path / "log.jsonl", [{"log": [ASK, *STEPS, assistant("\x1b[2J[bold]Yes")]}])
    arguments = [*command.split(), "log.jsonl", "--column", "messages=log", "--dry-run"]
    shown = CliRunner().invoke(app, arguments).stdout
    assert 'assistant  calls hours {"day":1}\n' in shown and "\ufffd[2J[bold]Yes" in shown
    assert (
        json.loads(CliRunner().invoke(app, [*arguments, "--json"]).stdout)["reading"]["turns"] == 1
    )
    assert [path.name for path in tmp_path.iterdir()] == ["log.jsonl"]


def test_mt_bench_questions_are_a_suite(tmp_path):
    question = {"question_id": 81, "category": "writing", "turns": ["Write.", "Shorter."]}
    [case] = read_suite(write(tmp_path / "question.jsonl", [question]))
    assert (case.id, case.messages, case.tags) == ("81", [user("Write.")], {"category": "writing"})
    assert [line.say for line in case.user.script] == ["Shorter."]


def test_yaml_keeps_text_as_written_and_numbers_as_numbers(tmp_path, capsys):
    (tmp_path / "suite.yaml").write_text(
        "id: 1.10 # a comment\ntags: {app: 1.10}\nstate: {price: 12.50}\n"
        "messages: [{role: assistant, content: 3.0e1}]\nopening: Où est #4417, then?\n"
        "user:\n  script:\n    - 12.50\n    - +4930123\n    - I like #this\n"
    )
    [case] = read_suite(tmp_path / "suite.yaml")
    assert (case.id, case.tags, case.to_json()["state"]) == (
        "1.10",
        {"app": "1.10"},
        {"price": 12.5},
    )
    assert [each["content"] for each in case.messages] == ["3.0e1", "Où est #4417, then?"]
    assert [line.say for line in case.user.script] == ["12.50", "+4930123", "I like"]
    told = capsys.readouterr().err
    assert sorted(re.findall(r"suite.yaml:(\d+): ` #` starts a comment", told)) == ["10", "5"]


def test_json_in_a_cell_of_inputs_is_refused_until_it_is_named(read):
    row = {"session_id": 1, "input": '{"question": "Is it open?"}', "output": "Until eight."}
    with pytest.raises(harness.InputError, match=r"--column user=input\.question"):
        read(row)
    assert read(row, user="input.question") == [[ASK, ANSWER]]
    assert read(row, user="input") == [[user(row["input"]), ANSWER]]


def test_fields_that_only_share_a_name_with_a_speakers_flag_or_a_parent_do_no_harm(read):
    rows = [{"chat_id": 1, "sender": m["role"], "text": m["content"]} for m in (ASK, ANSWER)]
    assert read(*(row | {"is_customer": True} for row in rows)) == [[ASK, ANSWER]]
    exchange = {"id": 1, "parent_id": 7, "question": "Is it open?", "answer": "Until eight."}
    assert read(exchange, exchange) == [[ASK, ANSWER] * 2]


def test_messages_may_be_an_object_of_lists(read):
    columns = {"from": ["human", "gpt"], "value": ["Is it open?", "Until eight."]}
    assert read({"conversations": columns}) == [[ASK, ANSWER]]
