"""Which rows of a table are one conversation, and in what order."""

import os
import subprocess
import sys

import openpyxl
import pytest

import harness
from harness.logs.conversations import read_conversations
from tests.logs.tracing import write


@pytest.fixture
def read(tmp_path):
    def conversations(*lines, **columns):
        (tmp_path / "log.csv").write_text("\n".join(lines))
        return list(read_conversations(tmp_path / "log.csv", columns))

    return conversations


def texts(found):
    return [" ".join(m["content"] for m in each.messages) for each in found]


@pytest.mark.parametrize(
    "lines",
    [
        ["id,model,question,answer", "1,old,Q,A", "1,new,Q,B"],
        ["id,model,role,text", "1,old,user,Q", "1,new,user,Q", "1,old,bot,A", "1,new,bot,B"],
        ["id,model,role,text", "1,,user,Q", "1,old,bot,A", "1,,user,Q", "1,new,bot,B"],
        ["id,model,role,text", "1,,user,Q", "1,old,bot,A", "1,new,bot,B"],
    ],
)
@pytest.mark.parametrize("columns", [{}, {"arm": "model"}])
def test_models_that_answer_side_by_side_are_arms(read, lines, columns):
    found = read(*lines, **columns)
    assert (texts(found), [each.arm for each in found]) == (["Q A", "Q B"], ["old", "new"])


def test_exports_of_two_models_end_to_end_are_arms(read):
    rows = [f"{n},{model},Q{model}{n},A" for model in ("old", "new") for n in range(3)]
    assert len(read("id,model,question,answer", *rows)) == 6


def test_a_model_may_take_over_a_conversation(read, capsys):
    [found] = read("id,model,question,answer", "1,small,Q1,A1", "1,large,Q2,A2")
    assert (texts([found]), found.arm) == (["Q1 A1 Q2 A2"], "small")
    assert "the model changes" in capsys.readouterr().err


def test_rows_that_all_ask_the_same_are_repeats_of_a_task(read):
    found = read("id,prompt,completion,reward", "7,Q,A,1", "7,Q,B,0", "7,Q,C,0")[:2]
    assert [(c.task, c.trial, c.metadata["reward"]) for c in found] == [("7", 0, 1), ("7", 1, 0)]
    assert len(read("id,turn,prompt,completion", "7,1,Q,A", "7,2,Q,B", "7,3,Q,C")) == 1
    assert len(read("id,prompt,completion", "1,Q,A", "1,Q,B", "1,Q,C", "2,Q,A", "2,R,B")) == 2


@pytest.mark.parametrize(
    ("names", "first", "second"),
    [
        ("Date,Time", "2024-03-15,10:00:00", "2024-03-15,10:02:00"),
        ("Date,Time", "03/15/2024,11:00 AM", "03/15/2024,1:00 PM"),
        ("Date,Time", "2024-03-15,23:59", "2024-03-16,0:01"),
        ("Date,Time", "2024-03-15,9.5", "2024-03-16,1.5"),
        ("start_date,start_time", "2024-03-15,10:00+01:00", "2024-03-15,09:30Z"),
        ("started_at,timestamp", "2024-03-15,2024-03-15 10:00", "2024-03-15,2024-03-15 10:01"),
        ("started_at,date,time", "2024-03-15,2024-03-15,23:59", "2024-03-15,2024-03-16,0:01"),
        ("turn,timestamp", "1,2024-03-15 10:00", "1,2024-03-15 10:01"),
    ],
)
def test_rows_are_sorted_by_the_finest_time_that_they_have(read, names, first, second):
    [found] = read(f"id,{names},question,answer", f"1,{second},Q2,A2", f"1,{first},Q1,A1")
    assert texts([found]) == ["Q1 A1 Q2 A2"] and found.started_at < found.ended_at


def test_rows_that_cannot_be_sorted_are_counted(read, capsys):
    assert texts(read("id,time,question,answer", "1,23:59,Q1,A1", "1,00:01,Q2,A2")) == [
        "Q1 A1 Q2 A2"
    ]
    assert "stay in the file's order" in capsys.readouterr().err


@pytest.mark.parametrize("word", ["NULL", "\\N", "undefined"])
def test_a_word_for_no_id_joins_no_rows(read, word):
    with pytest.raises(harness.InputError, match="belongs to no conversation"):
        read("session_id,question,answer", f"{word},Q1,A1", f"{word},Q2,A2")


def test_an_id_that_many_users_share_is_refused_until_it_is_named(read):
    lines = ["session_id,user_id,question,answer", *(f"0,u{n},Q{n},A" for n in range(3))]
    with pytest.raises(harness.InputError, match="3 users have this id"):
        read(*lines)
    assert [each.user_id for each in read(*lines, id="session_id")] == ["u0"]


def test_the_user_is_the_one_who_asks_or_else_the_visitor(read):
    [found] = read("chat_id,user_id,role,text", "1,u1,user,Q", "1,staff,agent,A")
    [visit] = read("chat_id,user_id,visitor_id,question,answer", "1,anonymous,v1,Q,A")
    assert (found.user_id, visit.user_id) == ("u1", "v1")


def test_the_user_is_found_where_the_speaker_is_an_object(tmp_path):
    rows = [
        {"chat_id": 1, "user_id": role[0], "author": {"role": role}, "text": "Hi"}
        for role in ("user", "assistant")
    ]
    [found] = read_conversations(write(tmp_path / "log.jsonl", rows))
    assert found.user_id == "u"


def test_a_header_that_comes_again_is_no_row(read):
    found = read("id,question,answer", "1,Q1,A1", "\ufeffid,answer,question", "2,A2,Q2")
    assert texts(found) == ["Q1 A1", "Q2 A2"]


def test_a_private_note_is_not_a_reply(read):
    rows = ["1,customer,true,Q", "1,agent,FALSE,Note", "1,agent,true,A"]
    private_chat = ["2,customer,false,Q", "2,agent,false,A"]
    assert texts(read("chat_id,role,public,text", *rows, *private_chat)) == ["Q A"] * 2


def test_a_merged_cell_holds_for_each_of_its_rows(tmp_path):
    book = openpyxl.Workbook()
    for row in (["Chats"], ["chat_id", "role", "text"], ["c1", "user", "Q"], [None, "bot", "A"]):
        book.active.append(row)
    book.active.merge_cells("A1:C1")
    book.active.merge_cells("A3:A5")
    book.save(tmp_path / "log.xlsx")
    assert texts(read_conversations(tmp_path / "log.xlsx")) == ["Q A"]


def test_an_arm_spelled_in_two_ways_does_not_split_a_conversation(read, capsys):
    rows = ["1,A,Q1,A1", "1,a ,Q2,A2", "2,A,Q3,A3", "2,B,Q4,A4"]
    found = read("id,arm,user_message,bot_response", *rows)
    assert texts(found) == ["Q1 A1 Q2 A2", "Q3 A3", "Q4 A4"]
    assert "several arms, and are a conversation for each: 1" in capsys.readouterr().err


def test_rows_of_one_day_go_by_their_numbers_if_those_only_fall(read):
    rows = [f"{n},s,2024-03-01,Q{n},A{n}" for n in (4, 3, 2, 1)]
    assert texts(read("id,session_id,date,question,answer", *rows)) == ["Q1 A1 Q2 A2 Q3 A3 Q4 A4"]


@pytest.mark.parametrize("time", ["2024-03-01", "00:00:13"])
def test_times_that_give_no_order_are_told_of(read, capsys, time):
    rows = [f"s,{time},Q{n},A{n}" for n in range(3)]
    assert texts(read("session_id,timestamp,question,answer", *rows)) == ["Q0 A0 Q1 A1 Q2 A2"]
    assert "stay in the file's order" in capsys.readouterr().err


def test_a_preview_is_printed_where_the_locale_lacks_its_letters(tmp_path):
    log = write(tmp_path / "log.jsonl", [{"id": 1, "question": "Où?", "answer": "Ici."}])
    command = [sys.executable, "-m", "harness", "import", log, "--dry-run"]
    environment = os.environ | {"PYTHONIOENCODING": "ascii"}
    assert "Où?" in subprocess.check_output(command, env=environment, encoding="utf-8")


@pytest.mark.parametrize("asking", ["user", "customer"])
def test_newest_first_exchanges_whose_question_leads_keep_it_first(read, asking):
    rows = [f"c,{n},{role},{role[0]}{n}" for n in (2, 1) for role in (asking, "agent")]
    assert texts(read("id,turn,role,text", *rows)) == [f"{asking[0]}1 a1 {asking[0]}2 a2"]
