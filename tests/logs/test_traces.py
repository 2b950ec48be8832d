import json
import random
from datetime import UTC, datetime

import polars as pl
import pytest

import harness
from harness.logs.conversations import read_conversations
from harness.store.tables import read_sessions
from tests.curate.chats import judge
from tests.logs import tracing
from tests.logs.tracing import (
    SYSTEM,
    WRITERS,
    Step,
    assistant,
    calling,
    conversation,
    model,
    result,
    session_spans,
    spans_of,
    user,
    write,
)

ASK, ANSWER = user("Where is my parcel?"), assistant("It left Oslo this morning.")
AGAIN, LATER = user("And when does it come?"), assistant("Tomorrow, before noon.")


@pytest.fixture
def read(tmp_path):
    def messages(*traces, writer=tracing.otlp, **columns):
        path = write(tmp_path / "t.jsonl", writer([span for each in traces for span in each]))
        return [each.messages for each in read_conversations(path, columns)]

    return messages


def prompted(text):
    return {"role": "system", "content": text}


@pytest.mark.parametrize("suffix", [".json", ".jsonl"])
@pytest.mark.parametrize("tool", WRITERS)
def test_every_tool_gives_each_turn_once_in_any_order(tmp_path, tool, suffix):
    spans = [span for name in "AB" for span in session_spans(name, f"s{name}", variant=name)]
    random.Random(0).shuffle(spans)
    path = write(tmp_path / f"traces{suffix}", WRITERS[tool](spans))
    found = {each.id: each for each in read_conversations(path, {"arm": "variant"})}
    assert {name: (each.arm, each.messages) for name, each in found.items()} == {
        f"s{name}": (name, conversation(name)) for name in "AB"
    }


@pytest.mark.parametrize("tool", WRITERS)
def test_an_import_keeps_tokens_latency_and_feedback(tmp_path, tool):
    logs = write(tmp_path / "traces.jsonl", WRITERS[tool](session_spans()))
    report = harness.import_logs(logs, tmp_path / "run")
    [stored] = read_sessions(tmp_path / "run")
    assert list(report.arms) == ["m"]
    assert [(u.turn, u.prompt_tokens, u.completion_tokens) for u in stored.usage] == (
        [(0, 100, 20)] * 4 + [(1, 100, 20)] * 2
    )
    fields = [json.loads(turn.metadata) for turn in stored.session.turns]
    assert [each["thumbs"] for each in fields] == [1, 0]
    # These conventions do not say what the application's own span is, so its overhead is unknown.
    seconds = [9, 3] if tool in ("otlp", "span lines", "jaeger") else [11, 5]
    assert [each["latency"] for each in fields] == seconds


def test_traces_can_be_curated(project):
    project.server.respond = lambda body: None if "At user" in str(body) else judge(body)
    logs = write(project.folder / "t.json", tracing.otlp(session_spans()))
    curation = harness.curate_suite(logs, project.path, 1, project.folder / "suite")
    assert (curation.read, curation.cases) == (1, 1)


def test_spans_may_lie_in_several_files_and_come_twice(tmp_path):
    spans = session_spans()
    write(tmp_path / "a.jsonl", tracing.span_lines(spans[::2]))
    write(tmp_path / "b.jsonl", tracing.span_lines(spans[1::2] + spans[:3]))
    assert [each.messages for each in read_conversations(tmp_path)] == [conversation()]


def test_langfuse_tables_may_be_csv(tmp_path):
    rows = tracing.langfuse_tables(session_spans())
    for name in ("bookmarked", "dataType", "type"):
        cells = [
            {k: json.dumps(v) if isinstance(v, dict) else v for k, v in row.items()}
            for row in rows
            if name in row
        ]
        pl.DataFrame(cells).write_csv(tmp_path / f"{name}.csv")
    [found] = read_conversations(tmp_path)
    assert found.messages == conversation()
    assert found.message_metadata[4]["thumbs"] == 1


def test_a_table_of_traces_alone_has_what_went_in_and_came_out(tmp_path):
    rows = [row for row in tracing.langfuse_tables(session_spans()) if "bookmarked" in row]
    [found] = read_conversations(write(tmp_path / "t.jsonl", rows))
    assert found.messages == [conversation()[n] for n in (1, 4, 5, 6)]


def test_traces_without_a_session_are_joined_by_their_history(read):
    spans = [span for name in "AAB" for span in session_spans(name, session=None)]
    assert sorted(read(spans), key=str) == [conversation(name) for name in "AAB"]


def test_a_whole_session_may_be_one_trace(read):
    steps = [model([SYSTEM, ASK], ANSWER), model([SYSTEM, ASK, ANSWER, AGAIN], LATER)]
    steps.insert(1, Step("app", name="the user reads and types"))
    spans = spans_of(Step("app", children=steps))
    assert read([span for span in spans if "user" not in span["name"]]) == [
        [SYSTEM, ASK, ANSWER, AGAIN, LATER]
    ]


def test_a_call_that_names_the_chat_is_no_turn_even_in_a_trace_of_its_own(read):
    naming = model([prompted("Name it."), user(f"Chat: {ASK['content']}")], assistant("A parcel"))
    traces = [model([SYSTEM, ASK], ANSWER), naming, model([SYSTEM, ASK, ANSWER, AGAIN], LATER)]
    assert read(*map(spans_of, traces)) == [[SYSTEM, ASK, ANSWER, AGAIN, LATER]]
    assert read(*map(spans_of, traces[:2])) == [[SYSTEM, ASK, ANSWER]]


def test_a_longer_critique_is_no_turn_where_the_history_shows_the_reply(read):
    def turn(history, reply):
        critique = model([prompted("Review."), user(reply["content"])], assistant("Fine. " * 40))
        return spans_of(Step("app", children=[model(history, reply), critique]))

    turns = turn([SYSTEM, ASK], ANSWER), turn([SYSTEM, ASK, ANSWER, AGAIN], LATER)
    assert read(*turns) == [[SYSTEM, ASK, ANSWER, AGAIN, LATER]]


def test_a_choice_that_nothing_settles_is_told(read, capsys):
    steps = [model([prompted("Safe?"), ASK], assistant("yes")), model([SYSTEM, ASK], ANSWER)]
    assert read(spans_of(Step("app", children=steps))) == [[SYSTEM, ASK, ANSWER]]
    assert "do not say which of several replies the user saw" in capsys.readouterr().err


def test_the_user_says_their_own_words_and_gets_what_the_application_returned(read):
    templated = model([user(f"Context: ...\n{ASK['content']}")], assistant("It left. Key: 123"))
    root = Step("app", ASK["content"], "I cannot say.", [templated])
    assert read(spans_of(root), writer=tracing.langfuse_tables) == [
        [ASK, assistant("I cannot say.")]
    ]


def test_an_applications_data_is_never_speech_and_may_be_named(read):
    root = Step("app", {"ticket": {"words": "Hi"}}, {"ticket": {"words": "Hello"}})
    with pytest.raises(harness.InputError, match="no trace has a user's message"):
        read(spans_of(root), writer=tracing.langsmith)
    paths = {"user": "input.ticket.words", "assistant": "output.output.ticket.words"}
    found = read(spans_of(root), writer=tracing.langsmith, **paths)
    assert found == [[user("Hi"), assistant("Hello")]]


def test_what_an_agent_tells_its_own_model_is_no_turn(read):
    thought = assistant("Thought: I should look the parcel up.")
    steps = [model([SYSTEM, ASK], thought)]
    steps.append(model([SYSTEM, ASK, thought, user("Observation: Oslo")], ANSWER))
    for kind in ("agent", "app"):
        assert read(spans_of(Step(kind, children=steps))) == [[SYSTEM, ASK, ANSWER]]


def test_an_agent_that_runs_as_a_tool_is_no_turn_even_beside_the_tools_span(read):
    helper = Step("agent", children=[model([user("Find it.")], assistant("Oslo. " * 30))])
    steps = [calling("c", "ask_helper"), result("c", "Oslo")]
    children = [model([ASK], steps[0]), Step("tool", {}, "Oslo", [helper], name="ask_helper")]
    spans = spans_of(Step("app", children=[*children, model([ASK, *steps], ANSWER)]))
    next(span for span in spans if span["kind"] == "agent")["parent"] = spans[0]["id"]
    assert read(spans) == [[ASK, *steps, ANSWER]]


def test_a_call_that_two_sdks_record_is_one(tmp_path):
    nested = model([ASK], ANSWER, children=[model([ASK], ANSWER)])
    harness.import_logs(
        write(tmp_path / "t.json", tracing.otlp(spans_of(nested))), tmp_path / "run"
    )
    [stored] = read_sessions(tmp_path / "run")
    assert (stored.session.messages, len(stored.usage)) == ([ASK, ANSWER], 1)


def test_tools_come_from_their_spans_where_the_messages_lack_them(read):
    steps = [Step("tool", {"parcel": "A"}, "Oslo", name="find"), model([ASK], ANSWER)]
    spans = spans_of(Step("agent", children=steps))
    call_id = spans[1]["id"]
    assert read(spans) == [
        [ASK, calling(call_id, "find", parcel="A"), result(call_id, "Oslo"), ANSWER]
    ]


def test_a_failed_turn_is_empty_unless_it_was_tried_again(read):
    def failed():
        return spans_of(model([ASK], None, error="Timed out"))

    assert read(failed(), spans_of(model([AGAIN], LATER))) == [[ASK, assistant(""), AGAIN, LATER]]
    assert read(failed(), spans_of(model([ASK], ANSWER))) == [[ASK, ANSWER]]


def test_messages_may_be_log_records_beside_their_span(tmp_path):
    [span] = spans_of(model([], None))

    def record(name, **body):
        pairs = {"kvlistValue": {"values": tracing.typed(body)}}
        return {"traceId": span["trace"], "spanId": span["id"], "eventName": name, "body": pairs}

    events = [record("gen_ai.user.message", content="Hi"), record("gen_ai.choice", message="Hello")]
    spans = tracing.otlp([span], lambda _: {"gen_ai.operation.name": "chat"})
    with pytest.raises(harness.InputError, match="recording of content"):
        list(read_conversations(write(tmp_path / "spans.json", spans)))
    write(tmp_path / "logs.json", [{"resourceLogs": [{"scopeLogs": [{"logRecords": events}]}]}])
    assert [each.messages for each in read_conversations(tmp_path)] == [
        [user("Hi"), assistant("Hello")]
    ]


def _mutations(value):
    """Copies of a JSON value, each with one part of another type."""
    yield from (None, 7, "x", [[]], {"a": {}})
    if isinstance(value, dict | list):
        for name in value if isinstance(value, dict) else range(len(value)):
            for mutated in _mutations(value[name]):
                copy = value.copy()
                copy[name] = mutated
                yield copy


@pytest.mark.parametrize("tool", WRITERS)
def test_a_malformed_span_is_read_or_refused_with_no_traceback(tmp_path, tool):
    records = WRITERS[tool](session_spans())
    for mutated in random.Random(0).sample(list(_mutations(records))[5:], 40):
        try:
            assert list(read_conversations(write(tmp_path / "t.jsonl", mutated)))
        except harness.InputError as error:
            assert "t.jsonl" in str(error)


def test_phoenix_rows_have_dotted_columns_and_lists_of_messages(tmp_path):
    def listed(*messages):
        return [{f"message.{name}": value for name, value in each.items()} for each in messages]

    row = {
        "context.span_id": "1",
        "context.trace_id": "t",
        "span_kind": "LLM",
        "parent_id": None,
        "start_time": datetime(2024, 3, 1, tzinfo=UTC),
        "attributes.session.id": "s",
        "attributes.llm.input_messages": listed(SYSTEM, ASK),
        "attributes.llm.output_messages": listed(ANSWER),
        "attributes.llm.token_count.prompt": 7.0,
    }
    pl.DataFrame([row]).write_parquet(tmp_path / "spans.parquet")
    [found] = read_conversations(tmp_path)
    assert (found.id, found.messages) == ("s", [SYSTEM, ASK, ANSWER])


@pytest.mark.parametrize(
    "attributes",
    [
        {
            "llm.request.type": "chat",
            "gen_ai.prompt.0.role": "user",
            "gen_ai.prompt.0.content": ASK["content"],
            "gen_ai.completion.0.role": "assistant",
            "gen_ai.completion.0.content": ANSWER["content"],
        },
        {
            "ai.operationId": "ai.streamText.doStream",
            "ai.prompt.messages": json.dumps([ASK]),
            "ai.response.text": ANSWER["content"],
        },
        {
            "gen_ai.request.model": "m",
            "gcp.vertex.agent.llm_request": json.dumps({"contents": [ASK]}),
            "gcp.vertex.agent.llm_response": json.dumps({"content": ANSWER}),
        },
    ],
    ids=["openllmetry", "ai sdk", "adk"],
)
def test_attributes_from_before_the_conventions_are_read(read, attributes):
    found = read(spans_of(Step("model")), writer=lambda s: tracing.otlp(s, lambda _: attributes))
    assert found == [[ASK, ANSWER]]


def test_a_langsmith_batch_has_the_start_and_the_end_of_each_run_apart(read):
    def batch(spans):
        runs = tracing.langsmith(spans)
        ends = [{"id": run["id"], "outputs": run.pop("outputs"), "inputs": None} for run in runs]
        return [{"post": runs, "patch": ends}]

    assert read(session_spans(), writer=batch) == [conversation()]


def test_a_resource_may_follow_its_spans(tmp_path):
    def log(copies):
        [resource] = tracing.otlp(session_spans() * copies)[0]["resourceSpans"]
        described = {"attributes": tracing.typed({"variant": "new"})}
        last = {"scopeSpans": resource["scopeSpans"], "resource": described}
        return write(tmp_path / "t.json", [{"resourceSpans": [last]}])

    [found] = read_conversations(log(1), {"arm": "variant"})
    assert (found.arm, found.messages) == ("new", conversation())
    with pytest.raises(harness.InputError, match="`resource` must come before"):
        list(read_conversations(log(120)))
