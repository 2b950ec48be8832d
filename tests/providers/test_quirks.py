"""The rules of particular providers, each enforced by the test server."""

import json
import re
import time

import pytest
from aiohttp import web

import harness
from harness.models import pool
from tests.support.projects import simple_cases
from tests.support.server import completion, failure, is_probe


def one_arm(project, cases=None, depth=0, model="arm", **settings):
    arms = {"a": project.server.role(model, **settings)}
    return project.configure(cases or simple_cases(1), arms=arms, judge=None, depth=depth)


def manifest(project):
    return json.loads((project.out / "manifest.json").read_text())


def calling(call_id, **fields):
    function = {"name": "look_up", "arguments": "{}"}
    calls = [{"id": call_id, "type": "function", "function": function}]
    return {"content": None, "tool_calls": calls, **fields}


def call_ids(messages):
    return [call["id"] for each in messages for call in each.get("tool_calls") or ()]


def is_new_turn(body):
    return body["model"] != "user" and body["messages"][-1]["role"] == "user"


@pytest.mark.parametrize("refused", [["temperature"], ["seed"], ["seed", "temperature"]])
def test_only_the_defaults_that_are_refused_are_dropped(project, server, refused, capsys):
    pool._say_once.cache_clear()  # an earlier test may have had the same notice
    # The refusal quotes the whole request, so its words name every field.
    server.respond = lambda b: failure(422, json.dumps(b)) if b.keys() & set(refused) else None

    assert project.configure(simple_cases(1), depth=1).run().valid
    stored, but_for_the_judge = manifest(project), ["seed"] * ("seed" in refused)
    assert stored["instrument"]["judge"]["details"]["dropped"] == refused
    assert stored["instrument"]["user"]["details"].get("dropped", []) == but_for_the_judge
    assert stored["arms"]["a"]["dropped"] == but_for_the_judge
    assert server.calls("judge")[-1].keys() >= {"seed", "temperature"} - set(refused)
    assert f"judge refuses the default `{refused[0]}`" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("setting", "line"),
    [
        ({"temperature": 0.7}, "`temperature: 0.7`"),
        ({"extra_body": {"seed": 4}}, "`seed: 4` in `extra_body`"),
    ],
)
def test_a_value_that_the_user_set_is_never_dropped(project, server, setting, line):
    def respond(body):
        refused = next(iter(body.keys() & {"temperature", "seed"}), None)
        return refused and failure(400, f"Unsupported parameter: '{refused}'")

    server.respond = respond
    with pytest.raises(harness.InputError, match=rf"arms\.a: .*Change or remove {line}"):
        one_arm(project, **setting).run()


def test_a_dry_run_finds_that_tools_are_refused(with_tools, server):
    said = "Function tools with reasoning_effort are not supported in /v1/chat/completions."
    server.respond = lambda body: failure(400, said) if "tools" in body else None
    process = one_arm(with_tools).start("--dry-run")

    assert re.search(
        "only with `tools`.*`api: responses`", " ".join(process.communicate()[1].split())
    )
    assert process.returncode == 2


@pytest.mark.parametrize(
    ("status", "error"),
    [
        (402, {"message": "Insufficient Balance"}),
        (429, {"message": "You exceeded your current quota.", "code": "insufficient_quota"}),
        (400, {"message": "Your credit balance is too low to access the Anthropic API."}),
        (200, {"message": "Insufficient credits.", "code": 402}),
    ],
)
def test_a_spent_quota_stops_the_run_and_a_resume_finishes_it(project, server, status, error):
    spent = {"error": error}
    server.respond = lambda b: (
        web.json_response(spent, status=status) if server.calls()[3:] else None
    )
    one_arm(project, simple_cases(30)).configure(concurrency=1)

    with pytest.raises(harness.MeasurementError, match="lack of quota; the same --out resumes"):
        project.run()
    assert len(server.calls()) < 13
    server.respond = lambda body: None
    assert project.run().arms["a"].accounting.scored == 30
    answered = server.calls()[:3]
    assert [server.calls().count(body) for body in answered] == [1, 1, 1]


def test_a_limit_for_each_minute_is_waited_out_in_milliseconds(project, server):
    times = []

    def respond(body):
        times.append(time.monotonic())
        if len(server.calls()) == 1:  # in Gemini's words, with OpenAI's headers
            said = "You exceeded your current quota, please check your plan and billing details."
            return failure(429, said, retry_after_ms="600", Retry_After="3600")
        return None

    server.respond = respond
    assert one_arm(project).run().valid
    assert times[-1] - times[-2] >= 0.6


@pytest.mark.parametrize(
    ("error", "attempts", "end_reason"),
    [
        ({"code": 502, "message": "Provider returned error"}, 2, "max_turns"),
        ({"code": 400, "message": "The maximum context length is 9"}, 1, "arm_context_overflow"),
        ({"code": 403, "message": "Your input was flagged"}, 1, "user_blocked"),
    ],
)
def test_an_error_inside_a_200_is_taken_by_its_code(project, server, error, attempts, end_reason):
    inside = {"choices": [{"finish_reason": "error", "message": {}, "error": error}]}
    body = inside if error["code"] == 403 else {"error": error}
    server.respond = lambda _: web.json_response(body) if len(server.calls()) == 1 else None
    one_arm(project).run(accept_exclusions=True)

    assert (len(server.calls()), project.session()["end_reason"]) == (attempts, end_reason)


def test_each_providers_words_for_an_overflow_are_known(project, server):
    wordings = [
        "input length and `max_tokens` exceed context limit: 900 + 200 > 1000",
        "prompt is too long: 1200 tokens > 1000 maximum",
        "Input is too long for requested model.",
        "This model's maximum prompt length is 1000 but the request contains 1200 tokens.",
        "Please reduce the length of the messages or completion.",
        "Input validation error: `inputs` tokens + `max_new_tokens` must be <= 1000",
        "Requested input length 1200 exceeds maximum input length 1000",
        "Your request exceeded model token limit: 1000",
    ]
    server.respond = lambda b: None if is_probe(b) else failure(400, b["messages"][0]["content"])
    cases = [{"id": str(number), "opening": said} for number, said in enumerate(wordings)]
    one_arm(project, cases).run(accept_exclusions=True)

    assert set(project.table("sessions")["end_reason"]) == {"arm_context_overflow"}


def test_a_strict_tool_lists_every_property_as_required(with_tools, server):
    one_arm(with_tools).run()

    schema = server.calls()[0]["tools"][0]["function"]["parameters"]
    assert (schema["required"], schema["additionalProperties"]) == (["order", "note"], False)
    assert "default" not in schema["properties"]["note"]


def test_ids_are_nine_letters_and_digits_for_mistral(with_tools, server, logged_calls):
    def respond(body):  # as a server does that writes ids which its own template refuses
        if wrong := [i for i in call_ids(body["messages"]) if not re.fullmatch(r"[^\W_]{9}", i)]:
            return failure(400, f"Tool call id was {wrong[0]} but must have a length of 9.")
        return calling("call_49c89af0") if is_new_turn(body) else None

    server.respond = respond
    one_arm(with_tools, [logged_calls]).run()

    session = with_tools.session()
    assert session["end_reason"] == "max_turns"
    assert call_ids(session["messages"]) == [*call_ids(logged_calls["messages"]), "call_49c89af0"]


def test_ids_name_their_tool_for_kimi(with_tools, server, logged_calls):
    server.respond = lambda body: calling("functions.look_up:0") if is_new_turn(body) else None
    one_arm(with_tools, [logged_calls], depth=1).run()

    sent = server.calls("arm")[-1]["messages"]
    assert call_ids(sent) == [f"functions.look_up:{number}" for number in range(5)]
    assert [each["tool_call_id"] for each in sent if each["role"] == "tool"] == call_ids(sent)


def test_deepseek_gets_reasoning_even_for_logged_calls(with_tools, server, logged_calls):
    def respond(body):
        if any("tool_calls" in m and "reasoning_content" not in m for m in body["messages"]):
            said = "The `reasoning_content` in the thinking mode must be passed back to the API."
            return failure(400, said)
        return calling("own", reasoning_content="Hm.") if is_new_turn(body) else None

    server.respond = respond

    assert one_arm(with_tools, [logged_calls]).run().valid
    assert server.calls()[-1]["messages"][-2]["reasoning_content"] == "Hm."


def test_reasoning_in_the_text_goes_back_to_the_arm_alone(with_tools, server):
    thought = "<think>Private.</think>"
    server.respond = lambda body: calling("own", content=thought) if is_new_turn(body) else None
    one_arm(with_tools).run()

    assert server.calls("arm")[-1]["messages"][-2]["content"] == thought
    assert "Private" not in json.dumps([server.calls("judge"), with_tools.session()["messages"]])


def test_a_server_that_will_not_take_its_reasoning_back_is_spared_it(with_tools, server):
    def respond(body):
        if any("reasoning" in each for each in body["messages"]):
            return failure(400, "'messages.1': property 'reasoning' is unsupported")
        return calling("own", reasoning="Hm.") if is_new_turn(body) else None

    server.respond = respond
    one_arm(with_tools).run()

    assert with_tools.session()["end_reason"] == "max_turns"


def words(messages):
    return [len(each["content"].split()) for each in messages]


def cut_at_the_limit(lengths):
    return min(sum(lengths), 1000)


def oldest_dropped(lengths):
    return sum(lengths) if sum(lengths) <= 1000 else oldest_dropped(lengths[1:])


@pytest.mark.parametrize("count", [cut_at_the_limit, oldest_dropped])
@pytest.mark.parametrize(("opening", "whole_turns"), [(350, 3), (1200, 0)])
def test_a_prompt_that_is_cut_silently_is_an_overflow(project, server, count, opening, whole_turns):
    def respond(body):
        tokens = count(words(body["messages"])) or 500
        return completion("word " * 300, prompt_tokens=tokens) if body["model"] == "arm" else None

    server.respond = respond
    case = {"id": "c", "opening": "word " * opening}
    one_arm(project, [case], depth=5).run(accept_exclusions=True)

    session = project.session()
    assert (session["end_reason"], session["end_turn"]) == ("arm_context_overflow", whole_turns)
    assert "OLLAMA_CONTEXT_LENGTH" in session["error"]


@pytest.mark.parametrize(
    ("says_so", "server_name"), [(True, ""), (False, ""), (False, "fp_ollama")]
)
def test_cached_tokens_that_are_counted_apart_are_no_overflow(
    project, server, says_so, server_name
):
    cache = set()

    def respond(body):
        messages = body["messages"]
        prefixes = [json.dumps(messages[: n + 1]) for n in range(len(messages))]
        cached = sum(
            n for n, prefix in zip(words(messages), prefixes, strict=True) if prefix in cache
        )
        cache.update(prefixes)
        usage = {"prompt_tokens": sum(words(messages)) - cached + 1}
        usage["prompt_tokens_details"] = {"cached_tokens": cached * says_so}
        choices = [{"message": {"content": "word " * 300}}]
        return web.json_response(
            {"choices": choices, "usage": usage, "system_fingerprint": server_name}
        )

    server.respond = lambda body: respond(body) if body["model"] == "arm" else None
    case = {"id": "c", "opening": "word " * 500}
    one_arm(project, [case], depth=5, system_prompt="rule " * 400).configure(repeats=2).run()

    assert project.table("sessions")["end_reason"].to_list() == ["max_turns"] * 2


def test_a_template_that_is_shorter_with_thinking_off_has_no_prompt_sent_again(project, server):
    def respond(body):
        template = 70 if "chat_template_kwargs" in body else 250
        verdict = '{"reason": "Fine.", "score": 3}'
        return completion(verdict, prompt_tokens=sum(words(body["messages"])) + template)

    server.respond = lambda body: respond(body) if body["model"] == "judge" else None
    cases = [{"id": str(size), "opening": "tea " * size} for size in (200, 210, 220)]
    project.configure(cases, arms={"a": server.role("arm")}, depth=0, concurrency=1).run()

    assert sum("tea tea" in str(body) for body in server.calls("judge")) == len(cases)


def test_headers_are_sent_and_their_variables_never_stored(project, server, monkeypatch):
    monkeypatch.setenv("GATEWAY", "tenant-4f9a1c77b2e0")
    server.respond = lambda b: None if is_probe(b) else "I was sent tenant-4f9a1c77b2e0."
    one_arm(project, headers={"authorization": "Token ${GATEWAY}", "X-Title": "Evals"}).run()

    assert server.headers[-1].getall("Authorization") == ["Token tenant-4f9a1c77b2e0"]
    assert server.headers[-1]["X-Title"] == "Evals"
    assert "I was sent" in project.stored_text()
    assert "4f9a1c77b2e0" not in project.stored_text()


@pytest.mark.parametrize(
    ("headers", "problem"),
    [
        ({"api-key": "hunter2hunter2"}, r"write \$NAME here"),
        ({"X-Team": "sk-hunter2hunter2"}, r"write \$NAME here"),
        ({"X-Team": "TEAM_NAME"}, r"write \$NAME here"),
        ({"X-Team": "a\r\nHost: hunter2"}, "on one line"),
        ({"X-Team": "$NO_SUCH_TEAM"}, "NO_SUCH_TEAM is not set"),
        ({"X-Team": "$TWO_LINES"}, "TWO_LINES holds a line break"),
    ],
)
def test_a_header_that_cannot_be_sent_or_stored_is_refused(project, monkeypatch, headers, problem):
    monkeypatch.setenv("TWO_LINES", "hunter2\nHost: other")

    with pytest.raises(harness.InputError, match=problem) as refusal:
        one_arm(project, headers=headers).run()
    assert "hunter2" not in str(refusal.value)


@pytest.mark.parametrize(
    ("server_name", "openings", "last_end"),
    [
        ("fp_ollama", ["elephant " * 600, "1 " * 1100], "arm_context_overflow"),
        ("fp_ollama", ["word " * 1000], "max_turns"),
        ("", ["tea " * 1100], "arm_context_overflow"),
    ],
    ids=["dense", "only just fits", "count at the limit"],
)
def test_prompts_near_a_silent_limit_are_told_apart(
    project, server, server_name, openings, last_end
):
    def respond(body):
        usage = {"prompt_tokens": min(sum(words(body["messages"])), 1024)}
        reply = {"choices": [{"message": {"content": "Tea."}}], "usage": usage}
        return web.json_response(reply | {"system_fingerprint": server_name})

    server.respond = respond
    cases = [{"id": str(number), "opening": said} for number, said in enumerate(openings)]
    one_arm(project, cases).configure(concurrency=1).run(accept_exclusions=True)

    ends = project.table("sessions").sort("case_id")["end_reason"].to_list()
    assert ends == ["max_turns"] * (len(cases) - 1) + [last_end]


def keeping_the_last(count):
    return lambda messages: messages[-count:]


def keeping_the_opening(messages):
    return messages if len(messages) <= 7 else [*messages[:2], *messages[-5:]]


def within_700_words(messages):
    return messages if sum(words(messages)) <= 700 else within_700_words(messages[1:])


def behind_a_proxy(passed_on, lost):
    """`lost` gathers the real prompts that did not arrive whole."""

    def respond(body):
        kept = passed_on(body["messages"])
        if kept != body["messages"] and not is_probe(body) and "and and" not in str(body):
            lost.append(body["messages"])
        return completion("ox " * 150, prompt_tokens=sum(words(kept)) + 4 * len(kept) + 30)

    return lambda body: respond(body) if body["model"] == "arm" else None


@pytest.mark.parametrize(
    ("proxy", "whole_turns"),
    [
        (keeping_the_last(4), 2),
        (keeping_the_last(12), 6),
        (keeping_the_opening, 4),
        (within_700_words, 5),
    ],
)
def test_old_messages_that_a_nameless_proxy_drops_are_an_overflow(
    project, server, proxy, whole_turns
):
    lost = []
    server.respond = behind_a_proxy(proxy, lost)
    one_arm(project, [{"id": "c", "opening": "Hi."}], depth=8).run(accept_exclusions=True)

    session = project.session()
    assert (session["end_reason"], session["end_turn"]) == ("arm_context_overflow", whole_turns)
    assert len(lost) == 1


def test_a_server_that_cuts_nothing_costs_a_few_requests_whatever_the_suite(project, server):
    server.respond = behind_a_proxy(lambda messages: messages, [])
    one_arm(project, simple_cases(30), depth=8).run()

    assert set(project.table("sessions")["end_reason"]) == {"max_turns"}
    assert 1 <= sum("sky is blue" in str(body) for body in server.requests) <= 6


def test_a_user_straight_after_a_result_is_fitted_for_mistral(with_tools, server, logged_calls):
    def respond(body):
        if "tool user" in " ".join(each["role"] for each in body["messages"]):
            return failure(400, "Unexpected role 'user' after role 'tool'")
        return None

    server.respond = respond
    del logged_calls["messages"][-2]
    one_arm(with_tools, [logged_calls]).run()

    session = with_tools.session()
    assert session["end_reason"] == "max_turns"
    assert [each["role"] for each in session["messages"][-3:]] == ["tool", "user", "assistant"]
    assert server.calls()[-1]["messages"][0] == {"role": "system", "content": "Be kind."}


def test_variables_in_the_body_are_sent_and_never_stored(project, server, monkeypatch):
    key = 'mcp-"4f9a1c77b2e0'
    monkeypatch.setenv("MCP", key)
    server.respond = lambda body: None if is_probe(body) else f"I was sent {key}."
    literal = {"regex": "^a$", "$ref": "#/$defs/price", "price": "$5"}
    mcp = {"authorization_token": "$MCP", "url": "https://mcp.example/?key=${MCP}", "as": "$$MCP"}
    one_arm(project, extra_body={"mcp": [mcp], **literal}).run()

    filled = {"authorization_token": key, "url": f"https://mcp.example/?key={key}", "as": "$MCP"}
    assert server.calls()[0].items() >= {"mcp": [filled], **literal}.items()
    assert "I was sent" in project.stored_text()
    assert "4f9a1c77b2e0" not in project.stored_text()


@pytest.mark.parametrize(
    ("body", "problem"),
    [
        ({"api_key": "$NO_SUCH_KEY"}, "NO_SUCH_KEY is not set"),
        ({"api_key": "$MCP", "password": "hunter2"}, r"write \$NAME"),
        ({"url": "https://me:hunter2@mcp.example/$MCP"}, "cannot hold a key"),
        ({"refused": "$MCP"}, r'remove `refused: "\$MCP"`'),
    ],
)
def test_a_body_that_cannot_be_sent_or_stored_is_refused(
    project, server, monkeypatch, body, problem
):
    monkeypatch.setenv("MCP", "hunter2hunter2")
    server.respond = lambda sent: failure(400, json.dumps(sent)) if "refused" in sent else None

    with pytest.raises(harness.InputError, match=problem) as refusal:
        one_arm(project, extra_body=body).run()
    assert "hunter2" not in str(refusal.value)
