"""What an application says to its own models is not what the user said or saw."""

import json

import pytest

from harness.logs.account import Account
from harness.logs.conversations import read_conversations
from tests.logs import tracing
from tests.logs.tracing import (
    SYSTEM,
    Step,
    assistant,
    calling,
    model,
    result,
    spans_of,
    user,
    write,
)

ASK, ANSWER = user("Where is my parcel?"), assistant("It left Oslo.")
AGAIN, LATER = user("And when does it come?"), assistant("Tomorrow.")
CHAT = [ASK, ANSWER, AGAIN, LATER]
SUGGEST = user("Suggest three questions to ask next.")
EXAMPLE = [user("Where is X0?"), assistant("X0 is in Rome.")]


@pytest.fixture
def read(tmp_path):
    """Gives the conversations' messages and the account, for a trace of each root."""

    def messages(*roots, session="s1", writer=tracing.langfuse_tables):
        spans = [span for root in roots for span in spans_of(root, session)]
        account = Account()
        found = read_conversations(write(tmp_path / "t.jsonl", writer(spans)), account=account)
        return [each.messages for each in found], str(account.reading("t"))

    return messages


def graph(history, question, *written):
    """A run that is given a message and gives out its state. A model writes each new message."""
    state, calls = [*history, question], []
    for each in written:
        calls.append(model(state, assistant(each["content"])))
        state.append(each)
    return Step("app", {"messages": [question]}, {"messages": state}, calls)


def wrapped(messages, reply):
    return Step("app", messages, reply, [model(messages, reply)])


@pytest.mark.parametrize("session", ["s1", None])
@pytest.mark.parametrize(
    ("before", "after"),
    [
        ([assistant("A draft."), user("Too vague.")], []),
        ([user("The researcher's notes.")], []),
        (
            [assistant("A draft."), user("Too vague.")],
            [user("That will do, and no more is needed.")],
        ),
    ],
    ids=["reflection", "worker", "critic last"],
)
def test_what_a_graph_writes_in_the_users_role_is_no_turn(read, session, before, after):
    first = graph([], ASK, *before, ANSWER, *after)
    second = graph(first.output["messages"], AGAIN, *before, LATER, *after)
    found, account = read(first, second, session=session)
    assert found == [CHAT]
    assert "wrote in the user's role" in account
    assert "edited" not in account


def test_a_workers_report_is_the_reply_where_the_state_ends_on_it(read):
    assert read(graph([], ASK, user(ANSWER["content"])))[0] == [[ASK, ANSWER]]


def test_a_user_may_say_what_the_application_also_says(read):
    first = graph([], ASK, assistant("A draft."), user("Go on."), ANSWER)
    second = graph([ASK, ANSWER], user("Go on."), LATER)
    assert read(first, second)[0] == [[ASK, ANSWER, user("Go on."), LATER]]


@pytest.mark.parametrize("field", ["generation", "said"])
def test_the_reply_is_the_field_of_the_output_that_a_model_wrote(read, field):
    rewritten = "What is the present location of the customer's parcel?"
    calls = [
        model([user(f"Rewrite: {ASK['content']}")], assistant(rewritten)),
        model([user(f"Answer: {rewritten}")], ANSWER),
        model([user("Is it grounded?")], assistant("yes")),
    ]
    output = {"question": rewritten, field: ANSWER["content"], "grade": "yes"}
    found, account = read(Step("app", {"question": ASK["content"]}, output, calls))
    assert found == [[ASK, ANSWER]]
    assert ("`output.said`" in account) == (field == "said")


@pytest.mark.parametrize(
    ("output", "told"),
    [
        ('data: {"delta":"It"}\n\ndata: [DONE]\n\n', "raw events"),
        ("event: token\r\ndata: It\r\n\r\nevent: token\r\ndata: left\r\n\r\n", "raw events"),
        ('0:"It "\n0:"left"\n', "raw events"),
        ({"status": 200, "message": "OK"}, "only a status"),
        ("success", "only a status"),
    ],
)
def test_what_a_server_returns_about_a_reply_is_not_the_reply(read, output, told):
    found, account = read(Step("app", ASK["content"], output, [model([ASK], ANSWER)]))
    assert found == [[ASK, ANSWER]]
    assert told in account


def test_an_output_that_no_model_wrote_is_the_reply_and_is_told(read):
    output = {"status": 200, "message": "I cannot say."}
    found, account = read(Step("app", ASK["content"], output, [model([ASK], ANSWER)]))
    assert found == [[ASK, assistant("I cannot say.")]]
    assert "no model call wrote that" in account


@pytest.mark.parametrize("text", ["OK", "data: none so far"])
def test_a_reply_may_look_like_a_status_or_a_stream(read, text):
    found, _ = read(Step("app", ASK["content"], text, [model([ASK], assistant(text))]))
    assert found == [[ASK, assistant(text)]]


@pytest.mark.parametrize("quoted", [[ASK], [ASK, ANSWER]])
@pytest.mark.parametrize("system", [[SYSTEM], []])
def test_a_title_call_with_a_root_of_its_own_is_no_turn(read, quoted, system):
    text = "\n".join(["Name this chat:", *(each["content"] for each in quoted)])
    first, title = wrapped([*system, ASK], ANSWER), wrapped([user(text)], assistant("A parcel"))
    found, account = read(first, title, wrapped([*system, *CHAT[:3]], LATER))
    assert found == [[*system, *CHAT]]
    assert "edited" not in account
    found, account = read(first, title)
    assert found == [[*system, ASK, ANSWER]] if system else "quote another turn" in account


def test_a_user_may_quote_themselves(read):
    again = user(f"I asked: {ASK['content']}")
    roots = [
        Step("app", asked["content"], said["content"], [model([prompt, asked], said)])
        for prompt, asked, said in (
            (SYSTEM, ASK, ANSWER),
            (SYSTEM | {"content": "B"}, again, LATER),
        )
    ]
    assert read(*roots)[0] == [[SYSTEM, ASK, ANSWER, again, LATER]]


def test_an_instruction_that_follows_the_reply_at_once_is_no_turn(read):
    calls = [model([ASK], ANSWER), model([ASK, ANSWER, SUGGEST], assistant("When? Why? How?"))]
    found, account = read(Step("app", children=calls))
    assert found == [[ASK, ANSWER]]
    assert "follow a reply at once" in account


def test_an_instruction_in_its_own_trace_is_no_turn_or_else_is_told(read):
    def quickly(spans):
        return tracing.otlp([s | {"start": s["start"] // 2, "end": s["end"] // 2} for s in spans])

    first, ideas = model([ASK], ANSWER), model([ASK, ANSWER, SUGGEST], assistant("When?"))
    found, account = read(first, ideas, model(CHAT[:3], LATER), writer=quickly)
    assert found == [CHAT]
    assert "edited" not in account
    assert "may be the application's own calls" in read(first, ideas, writer=quickly)[1]


def test_an_instruction_that_follows_every_reply_is_no_turn(read):
    ideas = assistant("When? Why? How?")
    calls = [[ASK], [ASK, ANSWER, SUGGEST], CHAT[:3], [*CHAT, SUGGEST]]
    found, account = read(*map(model, calls, [ANSWER, ideas, LATER, ideas]))
    assert found == [CHAT]
    assert "edited" not in account


def test_a_script_may_play_a_whole_session_in_one_trace(read):
    chat = [*CHAT, user("Thanks."), assistant("You are welcome.")]
    found, account = read(Step("app", children=[model(chat[:n], chat[n]) for n in (1, 3, 5)]))
    assert found == [chat]
    assert "read as several turns" in account


def asked_with(history, question, reply):
    call = model([SYSTEM, *history, question], reply)
    return Step("app", question["content"], reply["content"], [call])


def test_examples_in_a_prompt_are_no_turns(read):
    found, account = read(asked_with(EXAMPLE, ASK, ANSWER), asked_with(EXAMPLE, AGAIN, LATER))
    assert found == [[SYSTEM, *CHAT]]
    assert "start with examples" in account


def test_examples_are_told_from_a_memory_by_other_conversations(read):
    other = [user("Hello?"), assistant("Hello.")]
    roots = [asked_with(EXAMPLE, ASK, ANSWER), asked_with(EXAMPLE + CHAT[:2], AGAIN, LATER)]
    found, _ = read(*roots, asked_with(EXAMPLE, *other), session=None)
    assert sorted(found, key=len) == [[SYSTEM, *other], [SYSTEM, *CHAT]]


def test_a_history_with_no_trace_is_kept_and_told(read):
    found, account = read(asked_with(CHAT[:2], AGAIN, LATER))
    assert found == [[SYSTEM, *CHAT]]
    assert "may be examples: 1" in account


def test_a_history_is_no_example_where_the_last_question_is_in_a_template(read):
    chat = [*CHAT, user("Thanks."), assistant("You are welcome.")]
    calls = [model([*chat[:n], user(f"Say: {chat[n]['content']}")], chat[n + 1]) for n in (0, 2, 4)]
    [found], account = read(*calls)
    assert found[1::2] == chat[1::2]
    assert "examples" not in account


def test_arguments_come_from_the_tools_span_where_the_call_lacks_them(read):
    steps = [calling("c", "find"), result("c", "Oslo")]
    tool = Step("tool", {"parcel": "A"}, "Oslo", name="find")
    root = Step("app", children=[model([ASK], steps[0]), tool, model([ASK, *steps], ANSWER)])
    assert read(root)[0] == [[ASK, calling("c", "find", parcel="A"), steps[1], ANSWER]]
    tool.input = {"args": [], "kwargs": {}}
    assert read(root)[0] == [[ASK, *steps, ANSWER]]


def test_a_planners_call_is_kept_where_a_span_ran_it_and_is_else_told(read):
    plan, ran = model([ASK], calling("c", "find", parcel="A")), Step("app", {"parcel": "A"}, "Oslo")
    root = Step("app", ASK["content"], ANSWER["content"], [plan, ran, model([SYSTEM, ASK], ANSWER)])
    found, account = read(root)
    assert found == [[SYSTEM, ASK, ANSWER]]
    assert "tool `find` that could not be placed" in account
    ran.name = "find"
    [found], account = read(root)
    call_id = found[3]["tool_call_id"]
    assert found[2:] == [calling(call_id, "find", parcel="A"), result(call_id, "Oslo"), ANSWER]
    assert "could not be placed" not in account


def test_a_tool_that_only_an_agents_span_names_is_told(read):
    def convention(span):
        return tracing.openinference(span) | ({"tool.name": "find"} if span["name"] == "a" else {})

    root = Step("app", ASK["content"], None, [Step("app", name="a"), model([ASK], ANSWER)])
    found, account = read(root, writer=lambda spans: tracing.otlp(spans, convention))
    assert found == [[ASK, ANSWER]]
    assert "tool `find` that could not be placed" in account


def test_a_graphs_state_settles_a_turn_whose_prompt_was_logged_without_its_history(read):
    second = graph([ASK, ANSWER], AGAIN, LATER)
    second.children = [model([AGAIN], LATER)]
    first = graph([], ASK, ANSWER)
    found, account = read(
        first, second, writer=lambda spans: tracing.langsmith([s | {"end": 1.8e9} for s in spans])
    )
    assert found == [CHAT]
    assert "at once" not in account


@pytest.mark.parametrize("session", ["s1", None])
def test_a_title_call_with_no_session_is_no_conversation(read, session):
    def without_session(spans):
        return tracing.otlp([each | {"session": None} for each in spans[:1]] + spans[1:])

    title = model([user(f"Write a short title for: {ASK['content']}")], assistant("A parcel"))
    chat = [model([ASK], ANSWER), model(CHAT[:3], LATER)]
    found, account = read(title, *chat, session=session, writer=without_session)
    assert found == [CHAT]
    assert "only name another conversation were ignored: 1" in account


def responses_call(own, previous, given, written):
    request = {"model": "m", "input": given, "previous_response_id": previous}
    return Step("model", request, {"id": own, "output": [written]})


FIND = {"type": "function_call", "call_id": "c", "name": "find", "arguments": "{}"}
FOUND = {"type": "function_call_output", "call_id": "c", "output": "Oslo"}


@pytest.mark.parametrize("has_roots", [True, False])
def test_traces_that_name_the_previous_response_are_one_conversation(read, has_roots):
    first = [responses_call("r1", None, [ASK], FIND), responses_call("r2", "r1", [FOUND], ANSWER)]
    second = [responses_call("r3", "r2", [AGAIN], LATER)]
    roots = [Step("app", children=first), Step("app", AGAIN["content"], None, second)]
    other = responses_call("r4", None, [AGAIN], ANSWER)
    found, account = read(*(roots if has_roots else first + second), other, session=None)
    assert found == [[ASK, calling("c", "find"), result("c", "Oslo"), *CHAT[1:]], [AGAIN, ANSWER]]
    assert "not in the log" not in account


def genai_links(span):
    previous, own = span["name"]
    ids = {"gen_ai.response.id": own, "gen_ai.request.previous_response.id": previous}
    return tracing.genai(span) | ids


def openinference_links(span):
    previous, own = span["name"]
    return tracing.openinference(span) | {
        "llm.invocation_parameters": json.dumps({"previous_response_id": previous.strip()}),
        "output.value": json.dumps({"id": own, "output": [span["output"]]}),
    }


@pytest.mark.parametrize("convention", [genai_links, openinference_links])
def test_the_previous_response_may_be_an_attribute(read, convention):
    calls = model([ASK], ANSWER, name=" a"), model([AGAIN], LATER, name="ab")
    found, _ = read(*calls, session=None, writer=lambda spans: tracing.otlp(spans, convention))
    assert found == [CHAT]


def test_of_unnamed_arguments_the_question_is_the_one_that_a_model_got(read):
    def asked_in(prompt):
        given = {"args": ["user-42", ASK["content"]], "kwargs": {}}
        return read(Step("app", given, ANSWER["content"], [model([user(prompt)], ANSWER)]))

    found, account = asked_in(f"Context: none. Question: {ASK['content']}")
    assert found == [[ASK, ANSWER]]
    assert "`input.args.1`" in account
    for unclear in (f"user-42 asks: {ASK['content']}", "Find the parcel of user-42."):
        found, account = asked_in(unclear)
        assert found == [[user(unclear), ANSWER]]
        assert "which of their arguments the user wrote" in account


def test_a_tool_that_an_agents_spans_report_with_its_result_is_called_once(read):
    def convention(span):
        named = {"openinference.span.kind": "AGENT", "tool.name": "find", "tool.parameters": "{}"}
        return tracing.openinference(span) | (named if span["name"] == "update" else {})

    reports = [Step("app", None, output, name="update") for output in (None, "Oslo", "Oslo")]
    root = Step("app", ASK["content"], None, [*reports, model([ASK], ANSWER)])
    [found], _ = read(root, writer=lambda spans: tracing.otlp(spans, convention))
    call_id = found[2]["tool_call_id"]
    assert found == [ASK, calling(call_id, "find"), result(call_id, "Oslo"), ANSWER]
