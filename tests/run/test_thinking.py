"""Thinking models in every role, on a server that behaves as vLLM does with them."""

import json

import pytest

import harness
from harness.core.reasoning import split_reasoning
from tests.support.projects import simple_cases
from tests.support.server import completion, failure, is_probe

PLAN = "PLAN: ask twice, then write [END]"
BLOCKS = [
    f"<think>{PLAN}</think>",
    f"{PLAN}\n</think>\n\n",
    f"[THINK]{PLAN}[/THINK]",
    f"<seed:think>{PLAN}</seed:think>",
    f"<|channel>thought\n{PLAN}<channel|>",
    f"<|channel|>analysis<|message|>{PLAN}<|end|><|start|>assistant<|channel|>final<|message|>",
    f"analysis{PLAN}assistantfinal",
]


@pytest.fixture
def project(project, server):
    server.listing = [{"id": name, "owned_by": "vllm"} for name in ("arm-a", "user", "judge")]
    return project.configure(simple_cases(2), arms={"a": server.role("arm-a")}, depth=1)


def thinkers(*, has_switch=True, has_parser=False, thought_tokens=100):
    """Models whose template opens a think block. A constraint applies even inside the block."""

    def respond(body):
        is_off = body.get("chat_template_kwargs", {}).get("enable_thinking") is False
        thinks = not (has_switch and is_off)
        length = len(str(body["messages"])) // 4 + thinks
        if "structured_outputs" in body:
            token = "0" if thinks else "3"
            return completion(token, "length", [[(token, 1)]], length)
        answer = {"judge": '{"reason": "Sound.", "score": 3}', "user": "And then?"}
        said = answer.get(body["model"], "Hello.")
        if not thinks:
            return completion(said, prompt_tokens=length)
        if body.get("max_tokens", thought_tokens) < thought_tokens:
            cut = {"content": None, "reasoning": PLAN} if has_parser else PLAN
            return completion(cut, "length", prompt_tokens=length)
        whole = {"content": said, "reasoning": PLAN} if has_parser else f"{PLAN}</think>{said}"
        return completion(whole, prompt_tokens=length)

    return respond


def assert_played_well(project, server):
    assert project.table("sessions")["end_reason"].to_list() == ["max_turns"] * 2
    assert project.table("scores")["value"].to_list() == [3] * 4
    assert project.session()["messages"][2]["content"] == "And then?"
    assert "PLAN" not in json.dumps(server.requests)


def test_the_judge_and_the_simulator_do_not_think_and_the_arm_does(project, server):
    server.respond = thinkers()
    parts = project.run().instrument.parts

    assert_played_well(project, server)
    assert parts["judge"].details["mode"] == "logprobs"
    assert parts["judge"].details["thinking"] == parts["user"].details["thinking"] == "off"
    assert project.table("turns")["reasoning"].to_list() == [PLAN] * 4


@pytest.mark.parametrize("has_parser", [False, True])
@pytest.mark.parametrize("thought_tokens", [100, 5000])
def test_models_that_always_think_work_too(project, server, has_parser, thought_tokens):
    server.respond = thinkers(
        has_switch=False, has_parser=has_parser, thought_tokens=thought_tokens
    )
    report = project.run()

    assert_played_well(project, server)
    assert report.instrument.parts["judge"].details["mode"] == "json"


@pytest.mark.parametrize("thought_tokens", [100, 5000])
def test_an_arms_reasoning_that_is_cut_off_unmarked_is_no_reply(project, server, thought_tokens):
    server.respond = thinkers(thought_tokens=thought_tokens)
    project.configure(arms={"a": server.role("arm-a", max_tokens=50)}).run()

    assert project.session()["messages"][1]["content"] == ""
    assert project.table("turns")["reasoning"].to_list() == [PLAN] * 4
    assert "PLAN" not in json.dumps(server.requests)
    assert sum(body.get("max_tokens") == 8192 for body in server.requests) == 1


def test_an_arm_that_copies_the_note_for_its_empty_reply_is_empty_again(project, server):
    def respond(body):
        own = [each["content"] for each in body["messages"] if each["role"] == "assistant"]
        return completion(own[-1] if own else "") if body["model"] == "arm-a" else None

    server.respond = respond
    project.run()

    assert project.table("turns")["reply_chars"].to_list() == [0] * 4


def test_an_earlier_reply_shows_that_a_cut_off_one_is_reasoning(project, server):
    def respond(body):
        if body["model"] != "arm-a" or is_probe(body):
            return None
        return completion(PLAN, "length") if body["messages"][1:] else f"{PLAN}</think>Hello."

    server.respond = respond
    project.run()

    assert [each["content"] for each in project.session()["messages"][1::2]] == ["Hello.", ""]


@pytest.mark.parametrize("greeting", ["OK.", f"<think>{PLAN}</think>OK.", f"{PLAN}</think>OK."])
def test_an_answer_that_is_cut_off_stays_a_reply(project, server, greeting):
    def respond(body):
        if body["model"] != "arm-a":
            return None
        if not is_probe(body):
            return completion("Once upon a", "length")
        is_turned_off = "/no_think" in str(body) and greeting.startswith(PLAN)
        return "OK." if is_turned_off else greeting

    server.respond = respond
    project.configure(arms={"a": server.role("arm-a", system_prompt="/no_think")}).run()

    assert project.session()["messages"][1]["content"] == "Once upon a"


def test_a_judge_that_must_think_is_refused_one_token(project, server):
    server.respond = thinkers(has_switch=False)
    with pytest.raises(harness.InputError, match=r"thinks first.*use `mode: json`"):
        project.configure(judge=server.role("judge", mode="logprobs")).run()


def test_a_server_that_refuses_the_switch_works_under_the_same_instrument(project, server):
    ignoring = project.run()
    server.requests.clear()
    server.respond = lambda body: (
        failure(400, "Unknown") if "chat_template_kwargs" in body else None
    )
    refusing = project.run("refusing")

    assert refusing.valid
    assert refusing.instrument.hash == ignoring.instrument.hash
    assert not any("chat_template_kwargs" in body for body in server.calls())


def test_the_users_own_variables_win_and_are_kept(project, server):
    server.respond = thinkers()
    project.configure(
        user=server.role("user", extra_body={"chat_template_kwargs": {"enable_thinking": True}}),
        judge=server.role("judge", extra_body={"chat_template_kwargs": {"date": "today"}}),
    ).run()

    assert_played_well(project, server)
    assert server.calls("user")[0]["chat_template_kwargs"] == {"enable_thinking": True}
    assert server.calls("judge")[0]["chat_template_kwargs"]["date"] == "today"


def test_a_recording_replays_with_what_its_trials_found(project, server):
    server.respond = thinkers()
    recorded = project.configure(cassettes={"models": "models.jsonl"}).run(record=True)
    server.requests.clear()

    assert project.run("replayed").instrument.hash == recorded.instrument.hash
    assert_played_well(project, server)
    assert not server.requests


@pytest.mark.parametrize("has_parser", [False, True])
@pytest.mark.parametrize("role", ["user", "judge"])
def test_a_limit_too_low_to_think_fails_at_the_start(project, server, role, has_parser):
    server.respond = thinkers(has_switch=False, has_parser=has_parser)
    project.configure(**{role: server.role(role, max_tokens=50)})

    with pytest.raises(harness.InputError, match=f"raise `{role}.max_tokens`"):
        project.run()
    assert not server.calls()


@pytest.mark.parametrize(
    ("role", "answer", "problem"),
    [
        ("user", lambda: completion(""), "wrote nothing"),
        ("user", lambda: failure(400, "No system role here"), "No system role here"),
        ("judge", lambda: completion("I would rather not say."), "another `judge.model`"),
    ],
)
def test_a_dry_run_finds_what_would_fail_every_session(project, server, role, answer, problem):
    def respond(body):
        is_greeting = body["messages"][-1]["content"] == "Say OK."
        return answer() if body["model"] == role and not is_greeting else None

    server.respond = respond
    process = project.start("--dry-run")

    assert problem in " ".join(process.communicate()[1].split())
    assert process.returncode == 2


@pytest.mark.parametrize(
    ("said", "finish_reason", "end_reason"),
    [
        (PLAN, "length", "user_cut_off"),
        ("Refund it.\n\nI play the customer. PLAN: ask again.", "stop", "user_wrote_both_sides"),
        ("Certainly! I'd be happy to help. Which PLAN?", "stop", "user_wrote_both_sides"),
    ],
)
def test_an_unfit_message_is_resampled_and_never_sent(
    project, server, said, finish_reason, end_reason
):
    def respond(body):
        if body["model"] == "user" and not is_probe(body):
            is_retry = sum(b["messages"] == body["messages"] for b in server.calls("user")) > 1
            if not (is_retry and "Case 0" in str(body)):
                return completion(said, finish_reason)
        return None

    server.respond = respond
    project.run()

    assert project.table("sessions")["end_reason"].to_list() == ["max_turns", end_reason]
    assert "PLAN" not in json.dumps(server.calls())


@pytest.mark.parametrize(
    "said", ["I play the piano.", "I'd be happy to help test it.", "How can I help my mother?"]
)
def test_a_user_may_play_and_help(project, server, said):
    server.respond = lambda body: said if body["model"] == "user" else None
    project.run()

    assert project.session()["messages"][2]["content"] == said


def test_a_retry_does_without_more_room_where_the_server_has_none(project, server):
    def respond(body):
        if body.get("max_tokens", 0) > 4096:
            return failure(400, "max_tokens is too large")
        if body["model"] == "user" and len(server.calls("user")) == 1:
            return completion(PLAN, "length")
        return None

    server.respond = respond
    project.configure(simple_cases(1)).run()

    assert project.session()["end_reason"] == "max_turns"


@pytest.mark.parametrize("block", BLOCKS)
def test_each_familys_reasoning_reaches_no_other_role(project, server, block):
    answers = {"arm-a": "Hello.", "user": "And then?", "judge": '{"score": 3}'}
    server.respond = lambda body: block + answers[body["model"]]
    project.run()

    assert_played_well(project, server)
    assert project.session()["messages"][1]["content"] == "Hello."
    assert project.table("turns")["reasoning"].to_list() == [PLAN] * 4


@pytest.mark.parametrize("block", [block for block in BLOCKS if not block.startswith("PLAN")])
def test_reasoning_that_is_cut_off_is_not_text(block):
    assert split_reasoning(block[: block.index("twice")]) == ("", "PLAN: ask")


@pytest.mark.parametrize(
    "reply",
    [
        "Split the output on `</think>` and keep the last piece.",
        "Models write <think> and </think> around their thoughts.",
        'Use text.split("</think>")[-1].',
        "It ends with [/THINK].",
        "Like this:\n```\n<think>\nHm.\n</think>\nYes.\n```",
        "The format starts with <|channel|>analysis<|message|>.",
        "analysis of the data shows nothing.",
    ],
)
def test_a_reply_that_mentions_a_marker_stays_whole(project, server, reply):
    server.respond = lambda body: reply if body["model"] == "arm-a" else None
    project.run(depth=0)

    assert project.session()["messages"][1]["content"] == reply
    assert split_reasoning(f"<think>Is it `</think>`?</think>{reply}")[0] == reply


def test_a_call_that_the_server_left_as_text_is_pointed_out(project, server):
    call = '<tool_call>\n{"name": "refund", "arguments": {}}\n</tool_call>'
    assert "tool parser" not in str(project.run("plain").notes)
    server.respond = lambda body: call if body["model"] == "arm-a" else None

    assert "a left a tool call as text in 4 turns" in str(project.run("unparsed").notes)


def test_a_judge_that_explains_after_its_verdict_answers_in_one_token(project, server):
    chatty = "4\n\nThe user asked for two and two, and got it."
    server.respond = lambda body: (
        chatty if body["model"] == "judge" and not body.get("logprobs") else None
    )
    report = project.configure(simple_cases(1), depth=0).run()

    assert report.instrument.parts["judge"].details["mode"] == "logprobs"
