"""Refused requests, content filters and responses past the limit."""

import gzip
import json

import pytest
from aiohttp import web

import harness
from harness.models.endpoint import LARGEST_RESPONSE
from tests.support.projects import simple_cases
from tests.support.server import completion, failure, is_probe


@pytest.fixture
def project(project, server):
    case = simple_cases(1)[0] | {"goal": {"never_says": "Sorry"}}
    return project.configure([case], arms={"a": server.role("arm")})


def answers(server, **by_model):
    def respond(body):
        answer = by_model.get(body["model"])
        return answer(body) if answer and not is_probe(body) else None

    server.respond = respond


def refusal(message, **fields):
    return web.json_response({"error": {"message": message, **fields}}, status=400)


def filtered(**fields):
    return refusal("Blocked.", code="content_filter", **fields)


def ending(project):
    session = project.session()
    return session["end_reason"], session["end_turn"], session["completed"]


@pytest.mark.parametrize("blank", [None, "", " \n"])
def test_an_empty_turn_is_sent_on_in_a_form_that_strict_servers_take(project, server, blank):
    def strict(answer):
        def respond(body):
            is_valid = all(each["content"].strip() for each in body["messages"])
            return answer if is_valid else refusal("A message needs content.")

        return respond

    answers(server, arm=strict({"content": blank}), user=strict(None))
    project.run()

    assert ending(project) == ("max_turns", 2, True)
    assert project.session()["messages"][1]["content"] == (blank or "")


@pytest.mark.parametrize(
    "withheld",
    [
        lambda: refusal("No parse.", code="tool_use_failed", failed_generation="context window{"),
        lambda: failure(500, "error parsing tool call: raw='{'"),
        lambda: refusal("Output blocked by content filtering policy"),
        lambda: completion("Half a rep", "content_filter"),
        lambda: web.json_response({"choices": [{"finish_reason": "content_filter"}]}),
    ],
)
def test_output_that_the_server_withholds_is_the_arms_failure(project, server, withheld):
    answers(server, arm=lambda _: withheld())
    report = project.run()

    assert ending(project) == ("arm_output_refused", 0, False)
    assert (len(server.calls("arm")), report.arms["a"].accounting.excluded) == (1, 0)


@pytest.mark.parametrize("refuse", [filtered, lambda: refusal("Words that nobody foresaw.")])
def test_a_refusal_of_what_the_arm_wrote_earlier_is_its_failure(project, server, refuse):
    answers(server, arm=lambda body: refuse() if "RUDE" in json.dumps(body) else "RUDE")
    project.run()

    assert ending(project) == ("arm_output_refused", 1, False)


def test_a_refusal_of_the_arms_own_call_is_its_failure(project, server):
    call = {"tool_calls": [{"id": "1", "function": {"name": "no such!", "arguments": "{}"}}]}
    answers(
        server,
        arm=lambda b: refusal("Bad name.") if "no such!" in str(b["messages"][1:2]) else call,
    )
    project.run()

    assert ending(project) == ("arm_output_refused", 0, False)


@pytest.mark.parametrize(
    ("cause", "refuse", "expected"),
    [
        ("Case 0", filtered, ("user_blocked", 0, None)),
        (
            "Case 0",
            lambda: refusal(
                "The response was filtered due to the prompt triggering a content policy."
            ),
            ("user_blocked", 0, None),
        ),
        ("Question", filtered, ("user_blocked", 1, None)),
        ("Case 0", lambda: refusal("Unknown field."), ("server_error", 0, None)),
        ('"assistant"', lambda: refusal("Send the signature back."), ("server_error", 1, None)),
    ],
)
def test_a_refusal_that_the_arm_did_not_cause_is_not_blamed_on_it(
    project, server, cause, refuse, expected
):
    answers(server, arm=lambda body: refuse() if cause in json.dumps(body) else None)
    project.run()

    assert ending(project) == expected


@pytest.mark.parametrize("blocked", [filtered, lambda: completion("3", "content_filter")])
def test_a_filter_on_the_simulator_or_the_judge_is_named_and_not_retried(project, server, blocked):
    answers(server, user=lambda _: blocked(), judge=lambda _: blocked())
    project.run()

    assert ending(project) == ("user_blocked", 1, None)
    assert project.table("scores").select("value", "error").rows() == [(None, "blocked")]
    assert (len(server.calls("user")), len(server.calls("judge"))) == (1, 1)


@pytest.mark.parametrize(
    ("answer", "reason"),
    [(filtered, "user_blocked"), (lambda: filtered(param="completion"), "arm_output_refused")],
)
def test_a_cassette_replays_a_block(project, server, answer, reason):
    answers(server, arm=lambda _: answer())
    project.configure(cassettes={"models": "models.jsonl"}).run(record=True)
    server.requests.clear()
    project.run("replayed")

    assert (project.session()["end_reason"], server.requests) == (reason, [])


def test_judging_a_session_stops_at_a_server_error(project, server):
    answers(server, judge=lambda _: failure(500))
    project.configure(judge=server.role("judge", retries=0)).run()

    assert project.table("scores")["error"].to_list() == ["server_error"] * 3
    assert not any("Question" in json.dumps(body) for body in server.calls("judge"))


def test_a_session_that_starts_again_keeps_no_usage_from_before(project, server):
    project.write("bot.py", "class Bot:\n    def __call__(self, messages):\n        return 'Hi.'")
    project.configure(arms={"a": {"agent": "bot:Bot"}}, user=server.role("user", retries=0))
    answers(server, user=lambda body: failure(500) if "Question" in json.dumps(body) else None)
    assert project.run().exit_code == 4
    answers(server)
    project.run()

    assert project.table("usage", role="user")["turn"].to_list() == [1, 2]


def test_a_server_that_refuses_the_temperature_gets_the_way_out_named(project, server):
    server.respond = lambda body: refusal("No temperature.") if "temperature" in body else None

    with pytest.raises(harness.InputError, match="Change or remove `temperature: 0`"):
        project.configure(judge=server.role("judge", temperature=0)).run()
    assert project.configure(judge=server.role("judge", temperature=None)).run("again").valid


async def endless():
    while True:
        yield b" " * 2**20


def compressed():
    body = gzip.compress(b" " * 4 * LARGEST_RESPONSE, 1)
    return web.Response(body=body, headers={"Content-Encoding": "gzip"})


@pytest.mark.parametrize("answer", [lambda: web.Response(body=endless()), compressed])
def test_a_response_past_the_limit_is_refused_and_not_retried(project, server, answer):
    answers(server, arm=lambda _: answer())
    project.configure(arms={"a": server.role("arm", retries=5)}).run()

    assert "more than 16 MiB" in project.session()["error"]
    assert len(server.calls("arm")) <= 2  # the run gives a failed session one more pass


def test_long_replies_within_the_limit_all_arrive(project, server):
    answers(server, arm=lambda _: "x" * 600_000)
    project.configure(simple_cases(6), judge=None, depth=0).run()

    assert project.table("turns")["reply_chars"].to_list() == [600_000] * 6


@pytest.mark.parametrize("count", [2**31, 10**30, -5, float("inf"), float("nan"), "many", [1]])
def test_a_token_count_that_cannot_be_true_is_taken_as_not_given(project, server, count):
    answers(server, arm=lambda _: completion("Hello.", prompt_tokens=count))
    project.run(depth=0)

    usage = project.table("usage", role="arm").select("prompt_tokens", "completion_tokens")
    assert usage.rows() == [(0, 5)]
