"""What a log holds twice, or under no arm, is either settled or told of."""

import pytest

import harness
from harness.logs.conversations import read_conversations
from tests.logs.tracing import assistant, user, write

KEPT_TURNS = "come again word for word, and were kept, but may be copies"
SAME_END = "end with turns that another has too, and were kept apart"
SAME_ANSWER = "an answer like the one that another ends with, and were kept apart"


@pytest.fixture
def read(tmp_path):
    def messages(records):
        found = read_conversations(write(tmp_path / "log.jsonl", records))
        return [each.messages for each in found]

    return messages


def chat(name, turns=3):
    return [
        said(f"{name}{n} is what the {said.__name__} said, and it is turn {n} of {name}")
        for n in range(turns)
        for said in (user, assistant)
    ]


def message_rows(messages):
    return [each | {"chat_id": "a"} for each in messages]


def exchange_rows(messages):
    pairs = zip(messages[::2], messages[1::2], strict=True)
    return [{"chat_id": "a", "question": q["content"], "answer": a["content"]} for q, a in pairs]


@pytest.mark.parametrize("rows_of", [message_rows, exchange_rows])
class TestRowsWithNoPlace:
    @pytest.mark.parametrize("times", [2, 3])
    def test_are_read_once_if_all_come_again(self, read, rows_of, times, capsys):
        messages = chat("a") + chat("a", 1)
        rows = rows_of(messages)
        assert read(rows * times) == [messages]
        assert read([row for row in rows for _ in range(times)]) == [messages]
        assert capsys.readouterr().err.count(f"read once: {len(rows) * (times - 1)}") == 2

    @pytest.mark.parametrize("messages", [chat("a", 1) * 2, chat("a") + chat("a")[-2:]])
    def test_are_kept_and_counted_if_one_turn_does(self, read, rows_of, messages, capsys):
        assert read(rows_of(messages)) == [messages]
        assert f"{KEPT_TURNS}: 1" in capsys.readouterr().err


def test_one_user_among_many_may_go_through_a_menu_twice(read, capsys):
    others = [row | {"chat_id": n} for n in range(10) for row in message_rows(chat(n, 1))]
    assert read(message_rows(chat("a") * 2) + others)[0] == chat("a") * 2
    assert f"{KEPT_TURNS}: 3" in capsys.readouterr().err


def test_a_message_with_an_id_and_a_row_for_each_score_is_one(read):
    rows = [each | {"message_id": n} for n, each in enumerate(message_rows(chat("a")))]
    assert read([row | {"score": score} for row in rows for score in (1, 2)]) == [chat("a")]


@pytest.mark.parametrize("rows_of", [exchange_rows, lambda m: requests_of(m, str, str)])
def test_an_id_that_several_files_have_is_told_of(tmp_path, rows_of, capsys):
    for name in "ab":
        write(tmp_path / f"{name}.jsonl", [row | {"chat_id": 1} for row in rows_of(chat(name, 1))])
    assert len(list(read_conversations(tmp_path))) == 1
    assert "if ids start again in each, read one at a time): 1" in capsys.readouterr().err


def test_a_message_that_a_list_has_twice_is_counted(read, capsys):
    messages = [user("Hi"), user("Hi"), assistant("Hello")]
    assert read([{"messages": messages}, {"messages": chat("a")}]) == [messages, chat("a")]
    assert f"{KEPT_TURNS}: 1" in capsys.readouterr().err


def test_an_equal_record_is_a_copy_only_if_it_has_an_id(read, capsys):
    assert read([{"id": 1, "messages": chat("a")}] * 2) == [chat("a")]
    assert "read once: 1" in capsys.readouterr().err
    assert read([{"messages": chat("a")}] * 3) == [chat("a")] * 3
    assert f"{SAME_END}: 2" in capsys.readouterr().err
    assert read([{"id": 1, "messages": chat("a"), "label": n} for n in (1, 2)]) == [chat("a")] * 2
    assert f"{SAME_END}: 1" in capsys.readouterr().err


@pytest.mark.parametrize("name", ["id", "request_id"])
def test_a_request_with_an_id_of_its_own_is_read_once(read, name):
    records = [each | {name: n} for n, each in enumerate(requests_of(chat("a"), str, str))]
    assert read(records * 2) == [chat("a")]


def requests_of(messages, asked, answered):
    """Each request has its own turn in other words than later histories do."""
    return [
        {
            "messages": [*messages[:n], user(asked(messages[n]["content"]))],
            "response": answered(messages[n + 1]["content"]),
        }
        for n in range(0, len(messages), 2)
    ]


@pytest.mark.parametrize("has_sessions", [False, True])
@pytest.mark.parametrize(
    ("asked", "answered"),
    [
        ("Context: a page.\nQuestion: {}".format, "<think>Let me see.</think>{}".format),
        ("Context: a page.\nQuestion: {}\nBe brief.".format, "**{}** [1]".format),
        ("Question: {}".format, "{}\n\nSources: the manual".format),
        (lambda text: text[::-1], str),
    ],
)
def test_a_history_may_reword_both_question_and_answer(read, asked, answered, has_sessions):
    records = [
        each | ({"session_id": name} if has_sessions else {})
        for name in "ab"
        for each in requests_of(chat(name), asked, answered)
    ]
    for name, messages in zip("ab", read(records), strict=True):
        answers = zip(chat(name)[1::2], messages[1::2], strict=True)
        assert all(said["content"] in found["content"] for said, found in answers)


@pytest.mark.parametrize("window", [4, 100])
@pytest.mark.parametrize("id_of", [lambda name, n: None, lambda name, n: name, "{}{}".format])
def test_lists_of_messages_that_go_on_from_each_other_are_requests(read, id_of, window):
    records = []
    for name in "ab":
        logged = requests_of(chat(name, 4), "Question: {}".format, "<think>So.</think>{}".format)
        for n, each in enumerate(logged):
            messages = [*each["messages"], assistant(each["response"])][-window:]
            records.append({"id": id_of(name, n), "messages": messages})
    assert [len(messages) for messages in read(records)] == [8, 8]


@pytest.mark.parametrize("others", [2, 50])
def test_a_few_such_lists_stay_apart_and_are_counted(read, capsys, others):
    chats = [chat("a", 2), chat("a")[2:], *map(chat, range(others))]
    assert read([{"messages": each} for each in chats]) == chats
    assert f"{SAME_ANSWER}: 1" in capsys.readouterr().err


def test_a_chat_that_another_starts_with_is_counted_whatever_their_ids(read, capsys):
    messages = [said(str(n)) for n in range(3) for said in (user, assistant)]
    assert len(read([{"id": end, "messages": messages[:end]} for end in (2, 4, 6)])) == 3
    assert f"{SAME_END}: 2" in capsys.readouterr().err
    read([{"messages": [*chat(name, 1), *messages[:2]]} for name in "ab"])
    assert "kept apart" not in capsys.readouterr().err


def test_lists_under_one_id_that_share_nothing_are_counted(read, capsys):
    assert len(read([{"session_id": "s", "messages": chat(name, 1)} for name in "abc"])) == 3
    assert "have the id of another, and were kept apart: 2" in capsys.readouterr().err


def test_a_draft_that_was_logged_before_its_message_is_counted(read, capsys):
    messages = [user("Hi"), assistant("Hel"), assistant("Hello")]
    assert read(message_rows(messages)) == [messages]
    assert f"{KEPT_TURNS}: 1" in capsys.readouterr().err


def test_a_history_that_is_spelled_out_in_the_question_is_counted(read, capsys):
    read(
        exchange_rows([user("Hi"), assistant("Yes?"), user("Hi\nBot: Yes?\nBye"), assistant("Bye")])
    )
    assert "an earlier turn inside a user's message, kept as it is: 1" in capsys.readouterr().err


def test_stock_answers_do_not_make_chats_into_requests(read):
    stock = [assistant(f"{n}: this is one of the answers that the bot has: {n}") for n in range(2)]
    chats = [[user(f"Q{n}"), stock[n % 2], user(f"R{n}"), stock[1 - n % 2]] for n in range(8)]
    assert read([{"messages": each} for each in chats]) == chats


@pytest.mark.parametrize("asked", [str, lambda text: text[::-1]])
def test_a_history_in_wholly_other_words_is_told_of(read, asked, capsys):
    assert len(read(requests_of(chat("a", 2), asked, lambda text: text[::-1]))) == 2
    assert "which then count twice, or may be examples: 1" in capsys.readouterr().err


def imported(tmp_path, arms):
    rows = [f"{n},{arm},Q{n},A{n}" for n, arm in enumerate(arms)]
    (tmp_path / "log.csv").write_text("\n".join(["chat_id,variant,user,assistant", *rows]))
    report = harness.import_logs(tmp_path / "log.csv", tmp_path / "run", columns={"arm": "variant"})
    return {name: arm.accounting.planned for name, arm in report.arms.items()}


def test_conversations_outside_an_ab_test_are_left_out(tmp_path, capsys):
    assert imported(tmp_path, ["", "none", "new", "NULL", "new", " "]) == {"none": 1, "new": 2}
    told = capsys.readouterr().err
    assert "name no arm, although others do: 3" in told
    assert "3 conversations, which the import leaves out" in told


def test_beside_one_arm_they_may_be_its_control(tmp_path, capsys):
    assert imported(tmp_path, ["", "new", ""]) == {"logged": 2, "new": 1}
    assert "2 conversations, now under 'logged'" in capsys.readouterr().err
