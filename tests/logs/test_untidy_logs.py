"""Logs with failures, gaps and copies in them, as production writes them."""

import pytest

import harness
from harness.core.errors import InputError
from harness.logs.conversations import read_conversations
from tests.logs.tracing import assistant, user, write


@pytest.fixture
def read(tmp_path):
    def conversations(records, **columns):
        return list(read_conversations(write(tmp_path / "log.jsonl", records), columns))

    return conversations


def chat(name, turns=3):
    return [
        said(f"What the {said.__name__} said in turn {n} of {name}")
        for n in range(turns)
        for said in (user, assistant)
    ]


def requests_of(messages, **fields):
    return [
        {"messages": messages[:end], "response": messages[end]["content"], **fields}
        for end in range(1, len(messages), 2)
    ]


def messages_of(found):
    return [each.messages for each in found]


FAILURES = [{"response": None, "error": "timeout"}, {"response": {"error": "timeout"}}]


@pytest.mark.parametrize("session", [{}, {"session_id": "s"}])
@pytest.mark.parametrize("failure", FAILURES)
class TestARequestThatFailed:
    def test_is_an_empty_turn(self, read, failure, session):
        *answered, last = requests_of(chat("a"), **session)
        [found] = read([*answered, last | failure])
        assert found.messages == [*chat("a")[:-1], assistant("")]
        assert found.message_metadata[5]["error"] == "timeout"

    def test_stays_when_later_histories_leave_it_out(self, read, failure, session):
        first, *later = requests_of(chat("a", 4), **session)
        failed = {"messages": [*chat("a", 1), user("Lost")], **session, **failure}
        expected = [*chat("a", 1), user("Lost"), assistant(""), *chat("a", 4)[2:]]
        assert messages_of(read([first, failed, *later])) == [expected]

    @pytest.mark.parametrize("turn", range(3))
    def test_gives_way_to_a_second_try(self, read, failure, session, turn):
        records = requests_of(chat("a"), **session)
        records.insert(turn, records[turn] | failure)
        assert messages_of(read(records)) == [chat("a")]


@pytest.mark.parametrize("failure", FAILURES)
def test_a_failed_opening_does_not_merge_the_chats_that_open_alike(read, failure):
    chats = [[user("Hi"), assistant(f"Hello {n}"), *chat(n, 1)] for n in range(3)]
    records = [{"messages": [user("Hi")], **failure}, *(r for c in chats for r in requests_of(c))]
    assert messages_of(read(records)) == chats


@pytest.mark.parametrize("named", range(3))
@pytest.mark.parametrize(("field", "columns"), [("arm", {}), ("variant", {"arm": "variant"})])
def test_one_request_may_name_the_arm_of_its_session(read, named, field, columns):
    records = requests_of(chat("a"), session_id="s", model="large")
    records[named][field] = "new"
    [found] = read(records, **columns)
    assert (found.messages, found.arm) == (chat("a"), "new")


def test_an_arm_is_not_credited_with_the_turns_of_the_one_before_it(read):
    records = requests_of(chat("a", 4), session_id="s", arm="old")
    found = read([*records[:2], *(each | {"arm": "new"} for each in records[2:])])
    assert messages_of(found) == [chat("a", 4)[:4], chat("a", 4)[4:]]
    assert [each.arm for each in found] == ["old", "new"]


def in_a_template(messages):
    return [*messages[:-1], user(f"Context: a page.\nQuestion: {messages[-1]['content']}")]


@pytest.mark.parametrize("step", [1, -1])
@pytest.mark.parametrize(
    ("field", "change"),
    [
        ("messages", lambda messages: messages[-3:]),
        ("messages", lambda messages: messages[-4:]),
        ("messages", in_a_template),
        ("response", lambda text: f"<think>Let me see.</think>{text}"),
        ("response", lambda text: f"{text} [1]"),
    ],
)
def test_a_history_with_no_session_need_not_be_an_exact_copy(read, field, change, step):
    chats = [chat("a", 6), chat("b", 6)]
    records = [r | {field: change(r[field])} for each in chats for r in requests_of(each)]
    found = messages_of(read(records[::step]))[::step]
    for logged, messages in zip(chats, found, strict=True):
        assert all(a["content"] in b["content"] for a, b in zip(logged, messages, strict=True))


def test_a_turn_that_several_requests_have_joins_nothing(read, capsys):
    chats = [[*chat("all", 1), *chat(name, 1)] for name in "ab"]
    records = [
        r | {"messages": in_a_template(r["messages"])} for c in chats for r in requests_of(c)
    ]
    assert len(read(records)) == 4
    assert "history may count twice: 2" in capsys.readouterr().err


def test_a_session_that_is_new_for_each_request_is_none(read):
    records = [*requests_of(chat("a")), *requests_of(chat("b"))]
    records = [each | {"session_id": f"s{n}"} for n, each in enumerate(records)]
    assert messages_of(read(records)) == [chat("a"), chat("b")]
    assert len(read(records, id="session_id")) == 6


def test_an_example_that_one_user_asked_does_not_undo_the_sessions(read):
    example = chat("example", 1)
    records = [requests_of(example + chat(n, 1), session_id=f"s{n}")[1] for n in range(5)]
    assert len(read(records + requests_of(example, session_id="s"))) == 6


def test_a_sample_of_requests_is_not_joined_by_a_stock_phrase(read):
    thanks = [user("Thanks"), assistant("You are welcome. Is there anything else?")]
    chats = [chat("a", 1) + thanks, chat("b", 1) + thanks + chat("more", 1), chat("c")]
    assert messages_of(read([requests_of(each)[-1] for each in chats])) == chats


def test_an_edit_is_joined_in_a_log_of_only_messages(read):
    messages, edited = chat("a"), [*chat("a", 2), user("Edited")]
    records = [{"messages": each} for each in (messages[:1], messages[:3], messages[:5], edited)]
    assert messages_of(read(records)) == [edited]


def test_sessions_that_say_the_same_stay_apart(read):
    records = [each for n in range(4) for each in requests_of(chat("a"), session_id=f"s{n}")]
    assert [each.id for each in read(records)] == ["s0", "s1", "s2", "s3"]


def exchanges(name, **places):
    return [
        {
            "session_id": name,
            "question": each["messages"][-1]["content"],
            "answer": each["response"],
        }
        | {column: place(n) for column, place in places.items()}
        for n, each in enumerate(requests_of(chat(name)))
    ]


def at(second):
    return f"2025-03-01T10:00:{second + 1:02}Z"


@pytest.mark.parametrize(
    "records",
    [
        exchanges("a", timestamp=at),
        exchanges("a", turn=int),
        [each | {"chat_id": "a", "message_id": n} for n, each in enumerate(chat("a"))],
        [each | {"timestamp": at(n)} for n, each in enumerate(requests_of(chat("a")))],
        [{"id": "a", "timestamp": at(0), "messages": chat("a")}],
    ],
)
def test_exports_that_overlap_are_read_once(read, records, capsys):
    assert messages_of(read(records + records)) == [chat("a")]
    assert f"were read once: {len(records)}" in capsys.readouterr().err


def test_an_exchange_with_a_row_for_each_score_is_one_turn(read):
    rows = [row | {"score": name} for row in exchanges("a", turn=int) for name in ("kind", "true")]
    assert messages_of(read(rows)) == [chat("a")]


@pytest.mark.parametrize(
    "places", [{}, {"started_at": lambda n: at(0)}, {"date": lambda n: f"2025-03-0{n + 1}"}]
)
def test_a_user_may_say_the_same_twice(read, places):
    rows = exchanges("a", **places)
    assert messages_of(read([*rows, rows[-1]])) == [chat("a") + chat("a")[-2:]]


@pytest.mark.parametrize("column", ["query", "message", "text"])
def test_a_users_name_is_not_taken_for_the_question(read, column):
    rows = [{"session_id": "s", "user": "u17", column: "Q", "response": "A"}]
    with pytest.raises(InputError, match=f"--column user={column} --column user_id=user"):
        read(rows)
    [found] = read(rows, user=column, user_id="user")
    assert (found.messages, found.user_id) == ([user("Q"), assistant("A")], "u17")
    assert read(rows, user="user")[0].messages[0] == user("u17")


@pytest.mark.parametrize("step", [1, -1])
@pytest.mark.parametrize("places", [{"inserted_at": at}, {"id": lambda n: n + 9}])
def test_a_table_that_is_newest_first_by_any_column_is_turned_round(read, places, step):
    rows = exchanges("a", **places) + exchanges("b", **places)
    assert messages_of(read(rows[::step]))[::step] == [chat("a"), chat("b")]


def test_numbers_that_rise_and_fall_give_no_order(read):
    rows = exchanges("a", id=[9, 5, 1].__getitem__) + exchanges("b", id=[8, 2, 4].__getitem__)
    assert messages_of(read(rows)) == [chat("a"), chat("b")]


@pytest.mark.parametrize("order", [[1, 3, 5, 0, 2, 4], [0, 1, 3, 2, 4, 5]])
def test_a_question_goes_before_the_answer_that_has_its_time(read, order):
    rows = [each | {"chat_id": "a", "created_at": at(n // 2)} for n, each in enumerate(chat("a"))]
    assert messages_of(read([rows[n] for n in order])) == [chat("a")]


def test_a_conversations_uuid_goes_before_a_rows_id(read):
    rows = exchanges("a", id=int)
    rows = [{"conversation_uuid": row.pop("session_id"), **row} for row in rows]
    assert messages_of(read(rows)) == [chat("a")]


def test_examples_before_a_window_do_not_keep_it_from_being_joined(read):
    records = [r for name in "ab" for r in requests_of(chat(name, 5))]
    records = [r | {"messages": chat("example", 1) + r["messages"][-3:]} for r in records]
    assert messages_of(read(records)) == [chat("a", 5), chat("b", 5)]


def test_an_arm_is_one_in_any_letter_case_and_a_database_null_is_no_reply(tmp_path):
    rows = ["1,Control,Hi,Hello", "2,control,Hey,NULL", "3,new,Yo,Hello"]
    (tmp_path / "log.csv").write_text("\n".join(["conversation_id,arm,user,assistant", *rows]))
    report = harness.import_logs(tmp_path / "log.csv", tmp_path / "run")

    assert {name: arm.accounting.planned for name, arm in report.arms.items()} == {
        "Control": 2,
        "new": 1,
    }
    assert "NULL" not in (tmp_path / "run" / "report.html").read_text()


def test_rows_out_of_the_order_of_an_unknown_column_of_times_are_pointed_out(tmp_path, capsys):
    rows = [f"1,2026-01-01T10:0{minute}:00,Q{minute},A{minute}" for minute in (2, 1, 3)]
    (tmp_path / "log.csv").write_text("\n".join(["conversation_id,zeit,user,assistant", *rows]))
    harness.import_logs(tmp_path / "log.csv", tmp_path / "run")

    assert "(--column time=zeit sorts them): 1" in capsys.readouterr().err
