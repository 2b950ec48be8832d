"""Servers that cut prompts and do not show it in their token counts."""

import re

import pytest

from tests.support.server import completion, failure, is_probe

LIMIT = 1000  # words


def words_of(messages):
    return " ".join(each["content"] for each in messages).split()


def keeping_the_end(messages):
    return words_of(messages)[-LIMIT:]


def keeping_the_start(messages):
    return words_of(messages)[:LIMIT]


def cutting_the_middle(messages):
    words = words_of(messages)
    return words if len(words) <= LIMIT else words[: LIMIT // 2] + words[-LIMIT // 2 :]


def keeping_five_messages(messages):
    return words_of(messages[-5:])


def serving(passed_on, count, memory=10**9, context=10**9):
    """A model that repeats the code words among the last `memory` words that reach it."""

    def respond(body):
        if body["model"] != "arm":
            return None
        read = passed_on(body["messages"])
        if len(read) > context:
            return failure(400, f"This model's maximum context length is {context} tokens.")
        text = " ".join(read[-memory:])
        said = re.findall(r"code word is (\w+)", text) if "What is the" in text else ["ox"] * 400
        tokens = {"original": len(words_of(body["messages"])), "true": len(read), "none": 0}
        return completion(" ".join(said) or "No idea.", prompt_tokens=tokens[count])

    return respond


def play(project, depth):
    arms = {"a": project.server.role("arm")}
    project.configure([{"id": "c", "opening": "Hi."}], arms=arms, judge=None, depth=depth)
    project.run(accept_exclusions=True)
    return project.session()


@pytest.mark.parametrize("count", ["none", "original"])
@pytest.mark.parametrize(
    "passed_on", [keeping_the_end, keeping_the_start, cutting_the_middle, keeping_five_messages]
)
def test_the_first_prompt_that_is_cut_is_an_overflow(project, server, passed_on, count):
    server.respond = serving(passed_on, count)
    session = play(project, depth=5)

    assert (session["end_reason"], session["end_turn"]) == ("arm_context_overflow", 3)


@pytest.mark.parametrize("count", ["none", "true"])
@pytest.mark.parametrize("memory", [1, 100, 10**9])
def test_a_forgetful_model_on_an_honest_server_is_no_overflow(project, server, memory, count):
    server.respond = serving(words_of, count, memory, context=131_072)

    assert play(project, depth=5)["end_reason"] == "max_turns"


def test_a_forgetful_model_is_judged_by_the_count_where_that_shows_cuts(project, server):
    server.respond = serving(keeping_the_end, "true", memory=100)

    assert play(project, depth=2)["end_reason"] == "max_turns"


def test_a_server_that_refuses_more_than_its_stated_context_reads_nothing_made_up(project, server):
    server.listing = [{"id": name, "max_model_len": 8192} for name in ("arm", "user")]
    server.respond = serving(words_of, "true", context=8192)

    assert play(project, depth=5)["end_reason"] == "max_turns"
    sent = (body for body in server.requests if body["model"] == "arm" and is_probe(body))
    lengths = [len(words_of(body["messages"])) for body in sent]
    assert sum(length for length in lengths if length <= 8192) < 10


@pytest.mark.parametrize("passed_on", [keeping_the_end, keeping_five_messages])
def test_a_stated_context_does_not_vouch_for_a_proxy(project, server, passed_on):
    server.listing = [{"id": name, "max_model_len": 8192} for name in ("arm", "user")]
    server.respond = serving(passed_on, "original", context=8192)

    assert play(project, depth=5)["end_reason"] == "arm_context_overflow"


def test_a_model_that_is_still_thinking_has_lost_no_code_word(project, server):
    answering = serving(words_of, "true")

    def respond(body):
        tokens = len(words_of(body["messages"]))
        thinks_on = body["model"] == "arm" and is_probe(body) and tokens > 100
        return completion("", "length", prompt_tokens=tokens) if thinks_on else answering(body)

    server.respond = respond
    assert play(project, depth=5)["end_reason"] == "max_turns"


def test_a_cut_is_seen_in_text_that_takes_a_token_for_each_character(project, server):
    answering = serving(keeping_the_end, "none")

    def respond(body):
        if body["model"] == "arm" and not is_probe(body):
            return completion("订" * 400, prompt_tokens=0)
        return answering(body)

    server.respond = respond
    session = play(project, depth=5)

    assert session["end_reason"] == "arm_context_overflow" and session["end_turn"] <= 3
