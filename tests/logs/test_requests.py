"""Logs with a record for every request, each of which repeats the history."""

import json
import random

import pytest

import harness
from harness.core.errors import InputError
from harness.logs.conversations import read_conversations
from harness.store.tables import read_sessions
from tests.logs.tracing import SYSTEM, assistant, conversation, user, write


@pytest.fixture
def read(tmp_path):
    def messages(records, **columns):
        found = read_conversations(write(tmp_path / "log.jsonl", records), columns)
        return [each.messages for each in found]

    return messages


def chat(name, turns):
    return [said(f"{said.__name__} {name} {n}") for n in range(turns) for said in (user, assistant)]


def requests_of(messages, window=None, **fields):
    ends = [n for n, each in enumerate(messages) if each["role"] == "assistant"]
    return [
        {
            "request": {"messages": messages[max(end - (window or end), 0) : end]},
            "response": {"choices": [{"message": messages[end]}], "usage": {"prompt_tokens": 7}},
            "created": 1_700_000_000 + end,
            **fields,
        }
        for end in ends
    ]


@pytest.mark.parametrize("id_field", ["session_id", "request_id", "id"])
def test_each_turn_is_read_once_in_any_order(read, id_field):
    chats = [conversation("A"), conversation("A"), conversation("B"), chat("c", 5)]
    records = [r for n, each in enumerate(chats) for r in requests_of(each, session_id=f"s{n}")]
    for number, record in enumerate(records):
        if id_field != "session_id":
            del record["session_id"]
            record[id_field] = number
    random.Random(0).shuffle(records)
    assert sorted(read(records), key=str) == sorted(chats, key=str)


@pytest.mark.parametrize("window", [1, 3, 5, None])
def test_a_history_may_be_a_window_or_left_out(read, window):
    messages = [*chat("a", 4), user("Yes."), assistant("Sure?"), user("Yes."), assistant("Done.")]
    assert read(requests_of(messages, window, session_id="s")) == [messages]


def test_a_request_that_the_log_lacks_comes_from_the_next_ones_history(read):
    records = requests_of(chat("a", 4), session_id="s")
    assert read([records[0], records[3]]) == [chat("a", 4)]


@pytest.mark.parametrize("fields", [{"session_id": "s"}, {}])
def test_a_reply_made_again_or_an_edited_message_leaves_one_path(read, fields):
    first, second = chat("a", 3), [*chat("a", 1), user("Edited"), assistant("Other"), *chat("b", 1)]
    again = [*second[:-1], assistant("Again")]
    records = [*requests_of(first), *requests_of(second)[1:], requests_of(again)[-1]]
    records = [each | fields | {"created": 1_700_000_000 + n} for n, each in enumerate(records)]
    assert read(records) == [again]


@pytest.mark.parametrize("fields", [{"conversation_id": "c"}, {}])
def test_growing_lists_of_messages_are_one_conversation(read, fields):
    messages = [SYSTEM, *chat("a", 3)]
    assert read([{"messages": messages[:end], **fields} for end in (3, 5, 7)]) == [messages]


def test_a_chat_that_only_happens_to_start_another_stays(read):
    chats = [chat("a", 1), chat("a", 2), chat("b", 2), chat("c", 3)]
    assert read([{"messages": each} for each in chats]) == chats
    assert read([{"id": n, "messages": each} for n, each in enumerate(chats[:2])]) == chats[:2]


def test_models_that_answer_side_by_side_stay_apart(read):
    chats = {name: [user("Hi"), assistant(name), user("More"), assistant(name)] for name in "xy"}
    records = [r for name, c in chats.items() for r in requests_of(c, session_id="s", model=name)]
    assert read(records) == list(chats.values())


def test_a_requests_own_fields_and_tokens_go_with_its_reply(tmp_path):
    records = requests_of(conversation(), session_id="s", plan="free")
    records = [each | {"rating": number} for number, each in enumerate(records)]
    harness.import_logs(write(tmp_path / "log.jsonl", records), tmp_path / "run")
    [stored] = read_sessions(tmp_path / "run")
    assert [(each.turn, each.prompt_tokens) for each in stored.usage] == [(0, 7), (0, 7), (1, 7)]
    fields = [json.loads(turn.metadata) for turn in stored.session.turns]
    assert fields == [{"rating": 1}, {"rating": 2, "conversation": {"plan": "free"}}]


@pytest.mark.parametrize("as_cell", [json.dumps, repr, lambda value: value])
@pytest.mark.parametrize(
    "names", [("prompt", "completion"), ("input", "output"), ("request", "response")]
)
def test_messages_may_lie_under_a_prompt_and_a_completion(read, names, as_cell):
    messages = chat("a", 2)
    for at, reply in ((1, messages[1:]), (3, messages[3])):
        record = dict(zip(names, map(as_cell, (messages[:at], reply)), strict=True))
        assert read([record | {"id": 1, "answer": "the reference"}]) == [messages]
    assert read([dict(zip(names, (as_cell(messages[:3]), "assistant a 1"), strict=True))]) == [
        messages
    ]


def test_a_named_column_of_messages_is_joined_to_its_response(read):
    records = [{"sent": chat("a", 2)[:3], "response": "assistant a 1"}]
    assert read(records, messages="sent") == [chat("a", 2)]


def test_rollouts_of_one_example_are_its_repeats(tmp_path):
    records = [
        {"id": example, "prompt": [user("Guess.")], "completion": [assistant(guess)], "answer": "7"}
        for example in range(2)
        for guess in "12"
    ]
    harness.import_logs(write(tmp_path / "log.jsonl", records), tmp_path / "run")
    sessions = [each.session for each in read_sessions(tmp_path / "run")]
    found = [(each.case_id, each.repeat, each.reply(0)) for each in sessions]
    assert found == [("0", 0, "1"), ("0", 1, "2"), ("1", 0, "1"), ("1", 1, "2")]


def test_a_request_that_got_no_response_is_part_of_its_conversation(read):
    messages = chat("a", 2)
    replies = ((1, messages[1]), (3, None), (3, messages[3]))
    records = [{"session_id": "s", "messages": messages[:n], "response": r} for n, r in replies]
    assert read(records) == [messages]
    assert read(records[:2]) == [[*messages[:3], assistant("")]]


def test_requests_under_a_prompt_are_not_taken_for_rollouts(read):
    messages = chat("a", 2)
    records = [{"id": n, "prompt": messages[:n], "completion": messages[n]} for n in (1, 3)]
    assert read(records) == [messages]


def linked(own, previous, asked, said, **fields):
    request = {"model": "m", "input": asked, "previous_response_id": previous}
    return {"request": request, "response": {"id": own, "output": [said]}, **fields}


@pytest.mark.parametrize("fields", [{"session_id": "s"}, {}])
def test_requests_that_name_the_previous_response_are_one_conversation(read, fields):
    call = {
        "type": "function_call",
        "call_id": "c-A",
        "name": "find",
        "arguments": '{"parcel":"A"}',
    }
    output = {"type": "function_call_output", "call_id": "c-A", "output": "Oslo"}
    records = [
        linked("r4", "r2", "Hm.", assistant("Edited away."), **fields),
        linked("r3", "r2", "Thanks.", assistant("You are welcome."), **fields),
        linked("r2", "r1", [output], assistant("A is in Oslo."), **fields),
        linked("r1", None, "Where is A?", call, **fields),
    ]
    assert read(records) == [conversation()[1:]]


def test_of_two_branches_the_one_that_goes_on_last_is_read(read):
    links = [("a", None), ("b", "a"), ("c", "a"), ("d", "b")]
    found = read([linked(own, previous, own, assistant(own)) for own, previous in links])
    assert found == [[said(own) for own in "abd" for said in (user, assistant)]]


def test_a_previous_response_that_is_missing_or_circular_loses_nothing(read, capsys):
    links = [("a", "gone"), ("b", "c"), ("c", "b")]
    found = read([linked(own, previous, own, assistant(own)) for own, previous in links])
    assert sorted(found, key=str) == [[user(own), assistant(own)] for own in "abc"]
    assert "a response that is not in the log" in capsys.readouterr().err


EXAMPLES = [user("Where is X0?"), assistant("In Rome."), user("And X1?"), assistant("In Bern.")]


@pytest.mark.parametrize("has_sessions", [True, False])
def test_examples_that_every_request_starts_with_are_no_turns(read, capsys, has_sessions):
    chats = [chat("a", 2), chat("b", 1), [EXAMPLES[0], assistant("Which X0?")]]
    records = [
        record | ({"session_id": f"s{number}"} if has_sessions else {})
        for number, each in enumerate(chats)
        for record in requests_of([SYSTEM, *EXAMPLES, *each])[2:]
    ]
    assert read(records) == [[SYSTEM, *each] for each in chats]
    assert "start with examples" in capsys.readouterr().err


def test_a_history_that_a_few_requests_share_is_kept_and_told(read, capsys):
    chats = [[*chat(name // 2, 1), *chat(f"then {name}", 1)] for name in range(10)]
    assert read([requests_of(each)[-1] for each in chats]) == chats
    assert "may be examples: 10" in capsys.readouterr().err


def test_whole_conversations_that_start_alike_are_kept_and_told(read, capsys):
    chats = [[*EXAMPLES, *chat(name, 1)] for name in "abc"]
    assert read([{"messages": each} for each in chats]) == chats
    assert "may be an example: 3" in capsys.readouterr().err


PARCEL = [SYSTEM, user("Where is my parcel?"), assistant("Oslo."), user("Why?"), assistant("Snow.")]
NAMING = {"role": "system", "content": "You will generate a short title for the first message."}


@pytest.mark.parametrize(
    "prompt",
    [
        [NAMING, PARCEL[1]],
        [NAMING, user(json.dumps(PARCEL[1]))],
        [user("Create a title of three words.\nUSER: Where is my parcel?\nASSISTANT: Oslo.")],
        [*PARCEL[:3], user("Give this conversation a title.")],
    ],
)
def test_a_title_call_with_no_session_is_no_conversation(read, prompt):
    title = requests_of([*prompt, assistant("A parcel")])[-1] | {"created": 1_700_000_009}
    assert read([*requests_of(PARCEL), title]) == [PARCEL]


@pytest.mark.parametrize(
    "asked", ["Suggest a title for my essay.", "Which team gets this? Where is my parcel?"]
)
def test_a_call_that_only_asks_for_a_title_or_only_quotes_is_kept_and_told(read, capsys, asked):
    other = [user(asked), assistant("Snow")]
    assert read(requests_of(PARCEL) + requests_of(other)) == [PARCEL, other]
    assert "may be the application's calls: 1" in capsys.readouterr().err


def test_a_short_question_is_quoted_only_by_a_call_at_the_same_time(read):
    first, title = (
        [user("Cats"), assistant("Yes?")],
        [user("Write a title: Cats"), assistant("Purr")],
    )
    assert read(requests_of(first) + requests_of(title)) == [first]
    assert read(requests_of(first) + requests_of(title, created=1_700_009_000)) == [first, title]


def test_an_assistant_whose_job_is_titles_loses_no_conversation(read):
    prompts = NAMING, {"role": "system", "content": "Write a catchy title."}
    chats = [[prompt, PARCEL[1], assistant("A parcel")] for prompt in prompts]
    assert read([record for each in chats for record in requests_of(each)]) == chats


def test_growing_lists_are_joined_however_far_apart_they_lie(read):
    chats = [chat(name, 1 + name % 4) for name in range(200)]
    records = [{"messages": each[:end]} for each in chats for end in range(2, len(each) + 1, 2)]
    random.Random(0).shuffle(records)
    assert sorted(read(records), key=str) == sorted(chats, key=str)
    assert read([{"messages": each} for each in chats]) == chats


def trimmed(messages, trim, **fields):
    records = requests_of(messages, **fields)
    return [each | {"request": {"messages": trim(each["request"]["messages"])}} for each in records]


@pytest.mark.parametrize("fields", [{"session_id": "s"}, {}])
@pytest.mark.parametrize("latest", [2, 3, 4])
def test_a_window_may_keep_the_first_message(read, fields, latest):
    messages = chat("a", 6)
    assert read(trimmed(messages, lambda m: m[:1] + m[1:][-latest:], **fields)) == [messages]


def steps(orders):
    messages = [user("Find them all.")]
    for number, order in enumerate(orders):
        function = {"name": "find", "arguments": order}
        call = {"id": f"c{number}", "type": "function", "function": function}
        messages.append(assistant("") | {"tool_calls": [call]})
        messages.append({"role": "tool", "content": str(number), "tool_call_id": call["id"]})
    return [*messages, assistant("Done.")]


@pytest.mark.parametrize("fields", [{"session_id": "s"}, {}])
@pytest.mark.parametrize("latest", [2, 4, 100])
@pytest.mark.parametrize("orders", ["12345", "11111"])
def test_an_agent_may_send_only_its_task_and_latest_steps(read, fields, latest, orders):
    messages = steps(orders)
    assert read(trimmed(messages, lambda m: m[:1] + m[1:][-latest:], **fields)) == [messages]


def test_calls_and_answers_that_a_later_version_lacks_are_counted(read, capsys):
    messages = steps("12")
    records = requests_of(messages, session_id="s")
    seen = [messages[0], assistant("Sorry, no."), *chat("a", 1)]
    later = requests_of(seen, session_id="s", created=1_700_000_099)
    for logged in (records + later[1:], records[:2] + later):
        assert read(logged) == [seen]
        assert "gave way to the later version: 1" in capsys.readouterr().err


def test_a_history_may_hold_only_the_users_messages(read, capsys):
    messages = chat("a", 4)
    assert read(trimmed(messages, lambda m: m[::2], session_id="s")) == [messages]
    assert len(read(trimmed(messages, lambda m: m[::2]))) == 4
    assert "are another request's question, and were kept: 6" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("field", "told"),
    [("user_id", "several users"), ("model", "the model changes"), ("arm", "name several arms")],
)
def test_a_field_that_changes_within_a_session_is_told_of(read, capsys, field, told):
    records = requests_of(chat("a", 2), session_id="s")
    read([each | {field: "x"} for each in records])
    assert told not in capsys.readouterr().err
    read([each | {field: name} for each, name in zip(records, "xy", strict=True)])
    assert told in capsys.readouterr().err


def test_a_failure_that_no_request_is_known_to_retry_is_counted(read, capsys):
    [record] = requests_of(chat("a", 1))
    failures = [record | {"response": None, "created": 1_600_000_000 + n} for n in range(2)]
    assert len(read([*failures, record])) == 2
    assert "may be a check or an earlier attempt: 1" in capsys.readouterr().err


@pytest.mark.parametrize("latest", [2, 4, 7])
def test_such_a_window_may_cut_a_chat_with_tools_anywhere(read, latest):
    found = steps("1234")
    messages = [*chat("a", 2), *found[:5], assistant("Two."), user("More."), *found[5:]]
    messages += chat("b", 3)
    assert read(trimmed(messages, lambda m: m[:1] + m[1:][-latest:], session_id="s")) == [messages]


def test_a_check_that_is_sent_the_history_without_its_steps_is_no_turn(read):
    messages = [SYSTEM, *steps("1"), *chat("a", 2)]
    prompt = [NAMING, messages[1], *messages[4:6], assistant("safe")]
    check = requests_of(prompt, session_id="s", created=1_700_000_007)[-1]
    assert read([*requests_of(messages, session_id="s"), check]) == [messages]


def timed(records):
    return [each | {"created": 1_700_000_000 + n} for n, each in enumerate(records)]


@pytest.mark.parametrize("fields", [{"session_id": "s"}, {}])
@pytest.mark.parametrize("latest", [4, 5, 6])
def test_a_window_of_the_latest_messages_may_lack_the_question(read, fields, latest):
    asked = user("Find them all, and tell me where each is.")
    messages = [*chat("a", 2), asked, *steps("12345")[1:], *chat("b", 3)]
    assert read(trimmed(messages, lambda m: m[-latest:], **fields)) == [messages]


@pytest.mark.parametrize("fields", [{"session_id": "s"}, {}])
def test_a_question_asked_again_does_not_put_a_window_at_the_start(read, fields):
    messages = chat("a", 4)
    messages[2] = messages[0]
    assert read(requests_of(messages, 3, **fields)) == [messages]


@pytest.mark.parametrize("step", [1, -1])
def test_windows_with_no_time_may_lie_oldest_or_newest_first(read, step):
    messages = chat("a", 6)
    records = [each | {"created": None} for each in requests_of(messages, 3, session_id="s")]
    assert read(records[::step]) == [messages]


def test_a_system_prompt_that_tells_the_time_is_one_assistants(read):
    messages = [*chat("a", 1), user("Yes."), assistant("Sure?"), user("Yes."), assistant("Done.")]
    records = requests_of(messages, session_id="s")
    for minute, each in enumerate(records):
        each["request"]["messages"].insert(0, {"role": "system", "content": f"It is 9:0{minute}."})
    assert read(records)[0][1:] == messages


def test_a_failure_is_not_tried_again_by_a_request_before_it(read):
    early, late = ([user("Hi"), assistant(f"Hello {n}"), *chat(n, 1)] for n in "ab")
    failure = requests_of(late)[0] | {"response": None}
    assert read(timed([*requests_of(early), failure, *requests_of(late)])) == [early, late]


def test_chats_of_one_session_that_open_alike_or_take_turns_are_all_read(read):
    chats = [[user("Hi"), assistant("Hello"), *chat(name, 2)] for name in "ab"]
    assert read(timed([r for each in chats for r in requests_of(each, session_id="s")])) == chats
    chats = [chat(name, 3) for name in "ab"]
    pairs = zip(*(requests_of(each, session_id="s") for each in chats), strict=True)
    assert read(timed([each for pair in pairs for each in pair])) == chats


def test_a_session_whose_history_only_starts_again_stays_whole(read, capsys):
    records = [r for name in "ab" for r in requests_of(chat(name, 2), session_id="s")]
    assert read(timed(records)) == [chat("a", 2) + chat("b", 2)]
    assert "may be several chats: 1" in capsys.readouterr().err


def test_requests_without_their_responses_are_told_of(read, capsys):
    read([{"session_id": "s", "messages": chat("a", 2)[:end]} for end in (1, 3)])
    assert "--column assistant=NAME): 1" in capsys.readouterr().err


def as_events(events):
    return "".join(f"data: {json.dumps(each)}\n\n" for each in events) + "data: [DONE]\n\n"


@pytest.mark.parametrize("logged", [as_events, list])
def test_a_streamed_response_is_one_message(read, logged):
    deltas = [
        {"role": "assistant", "content": "One "},
        {"content": "moment."},
        {"tool_calls": [{"index": 0, "id": "c", "function": {"name": "find", "arguments": "{"}}]},
        {"tool_calls": [{"index": 0, "function": {"arguments": "}"}}]},
    ]
    chunks = [{"object": "chat.completion.chunk", "choices": [{"delta": each}]} for each in deltas]
    call = {"id": "c", "type": "function", "function": {"name": "find", "arguments": "{}"}}
    record = {"request": {"messages": [user("Hi")]}, "response": logged(chunks)}
    assert read([record]) == [[user("Hi"), assistant("One moment.") | {"tool_calls": [call]}]]


def test_a_stream_of_another_kind_is_not_taken_for_speech(read):
    response = "event: ping\n" + as_events([{"type": "ping"}])
    with pytest.raises(InputError, match="response: it is a stream"):
        read([{"request": {"messages": [user("Hi")]}, "response": response}])


def test_a_printed_object_is_told_of(read, capsys):
    read([{"messages": [user("Hi")], "response": "ChatCompletion(id='x', choices=[])"}])
    assert "printed object, kept as it is: 1" in capsys.readouterr().err


def test_a_gateway_logs_other_requests_too(read, capsys):
    (record,) = requests_of(chat("a", 1))
    record["proxy_server_request"], record["messages"] = record.pop("request"), {}
    other = {"request": {"model": "e", "input": "Hi"}, "response": {"data": [{"embedding": [1]}]}}
    assert read([other, record]) == [chat("a", 1)]
    assert "embeddings or moderation were ignored: 1" in capsys.readouterr().err


def test_a_part_may_hold_its_call_as_json(read):
    part = {"type": "tool_call", "value": '{"name": "find", "arguments": {}}'}
    ((_, reply),) = read([{"messages": [user("Hi"), {"role": "assistant", "content": [part]}]}])
    assert reply["tool_calls"][0]["function"] == {"name": "find", "arguments": "{}"}


def test_a_first_request_that_was_sent_twice_starts_one_chat(read):
    records = requests_of(chat("a", 3), session_id="s")
    assert read(timed([records[0], *records])) == [chat("a", 3)]


def test_an_edit_does_not_displace_another_user_who_opened_alike(read):
    opening = [user("Hi"), assistant("Hello")]
    first, second = ([*opening, *chat(name, 2)] for name in "ab")
    records = [*requests_of(first), *requests_of(second)]
    records.insert(1, requests_of([*opening, user("Typo"), assistant("Pardon?")])[-1])
    assert read(timed(records)) == [first, second]


@pytest.mark.parametrize("direction", [1, -1], ids=["oldest first", "newest first"])
def test_windows_without_times_keep_their_order_past_a_stock_exchange(read, direction):
    stock = [user("ok"), assistant("Anything else?")]
    chats = [[*chat(name, 4), *stock, *chat(name.upper(), 2)] for name in "ab"]
    records = [each for messages in chats for each in trimmed(messages, lambda m: m[-5:])]
    untimed = [{name: each[name] for name in ("request", "response")} for each in records]
    assert sorted(read(untimed[::direction]), key=str) == chats
