"""What a function agent may ask for, report and raise."""

import asyncio
import json
import time

import pytest
from aiohttp import web

import harness
from harness.core.config.roles import AgentArm
from harness.core.hashing import content_hash
from harness.files.running.call import Call
from harness.files.usercode import call_as
from tests.support.projects import simple_cases
from tests.support.server import Server

CASE = {"id": "c", "opening": "Hello.", "user": {"script": ["Thanks."]}}


def run(project, code, cases=(CASE,), **arm):
    project.write("bot.py", code)
    arms = {"a": {"agent": "bot:reply", **arm}}
    return project.configure(cases, arms=arms, user=None, judge=None).run()


def replies(project, **where):
    session = project.session(**where)
    return [each["content"] for each in session["messages"] if each["role"] == "assistant"]


def test_one_function_serves_arms_that_differ_in_params(project, server):
    project.write(
        "bot.py",
        """
        def reply(messages, case, params):
            params["seen"].append(case.id)
            case.metadata["seen"].append(params["style"])
            return f"{params['seen']} {case.metadata['seen']} {case.tags} {sorted(vars(case))}"
        """,
    )
    case = CASE | {"metadata": {"seen": [], "customer": "C-4417"}, "tags": {"topic": "tea"}}
    arms = {name: {"agent": "bot:reply", "params": {"style": name, "seen": []}} for name in "ab"}

    report = project.configure([case], arms=arms, repeats=2).run()

    for arm, repeat in (("a", 0), ("a", 1), ("b", 0), ("b", 1)):
        expected = f"['c'] ['{arm}'] {{'topic': 'tea'}} ['id', 'metadata', 'tags']"
        assert replies(project, arm=arm, repeat=repeat)[0] == expected
    assert report.arms["a"].hash != report.arms["b"].hash
    assert "C-4417" not in json.dumps(server.requests)


@pytest.mark.parametrize(
    ("params", "problem"),
    [({"style": "brief"}, "no parameter of that name"), ({"api_key": "k"}, "stored with each run")],
)
def test_params_that_would_be_ignored_or_leak_are_refused(project, params, problem):
    with pytest.raises(harness.InputError, match=problem):
        run(project, "def reply(messages): return 'Hi'", params=params)


def test_a_users_own_package_may_have_the_name_of_a_framework(project):
    project.write("agents/__init__.py", "")
    project.write("agents/base.py", "class Agent:\n    def __call__(self, messages): return 'Hi'")
    project.write("bot.py", "from agents.base import Agent\nreply = Agent()")
    project.configure([CASE], arms={"a": {"agent": "bot:reply"}}, user=None, judge=None)

    process = project.start()  # where the real `agents` is not imported already
    process.communicate()

    assert replies(project) == ["Hi", "Hi"]


_HI = {"role": "assistant", "content": "Hi"}
_COUNTS = ["prompt_tokens", "completion_tokens", "cached_tokens"]
_OPENAI = {"prompt_tokens": 100, "completion_tokens": 10}
_OPENAI["prompt_tokens_details"] = {"cached_tokens": 40}
_ANTHROPIC = {"input_tokens": 50, "cache_read_input_tokens": 40, "cache_creation_input_tokens": 10}
_RESPONSES = {"input_tokens": 100, "output_tokens": 10}
_RESPONSES["input_tokens_details"] = {"cached_tokens": 40}
_GEMINI = {"prompt_token_count": 100, "candidates_token_count": 4, "thoughts_token_count": 6}
_LANGCHAIN = {"type": "ai", "content": "Hi", "usage_metadata": _OPENAI}


@pytest.mark.parametrize(
    "returned",
    [
        {"content": "Hi", "usage": _OPENAI},
        {"messages": ["Hi"], "usage": [_OPENAI]},
        {"choices": [{"message": _HI}], "usage": _OPENAI},
        _HI | {"type": "message", "usage": _ANTHROPIC | {"output_tokens": 10}},
        {"output": [_HI], "usage": _RESPONSES},
        {
            "candidates": [{"content": {"role": "model", "parts": [{"text": "Hi"}]}}],
            "usage_metadata": _GEMINI | {"cached_content_token_count": 40},
        },
        {"kind": "response", "parts": [{"part_kind": "text", "content": "Hi"}], "usage": _OPENAI},
        {"messages": [_LANGCHAIN, {"type": "human", "content": "Hello."}, _LANGCHAIN]},
    ],
)
def test_a_whole_response_gives_its_reply_and_its_usage(project, returned):
    price = {"input": 2, "cached_input": 1, "output": 10}
    project.configure(depth=0)

    report = run(project, f"def reply(messages): return {returned!r}", price=price)

    assert replies(project) == ["Hi"]
    cost = pytest.approx(265e-6 if "cache_creation" in str(returned) else 260e-6)
    assert project.table("usage").select(*_COUNTS, "cost").rows() == [(100, 10, 40, cost)]
    assert report.cost == cost


@pytest.mark.parametrize(
    ("usage", "counts"),
    [
        ({"prompt_tokens": 900, "completion_tokens": 12, "total_tokens": 2000}, (900, 1100, 0)),
        ({"prompt_tokens": 10, "completion_tokens": 1, "cached_tokens": 900}, (910, 1, 900)),
        ({"input_tokens": 9, "generated_tokens": 300}, (0, 0, 0)),
    ],
    ids=["thinking in the total", "cache counted apart", "unknown name"],
)
def test_usage_is_read_whole_or_not_at_all(project, usage, counts):
    run(project, f"def reply(messages): return {{'content': 'Hi', 'usage': {usage!r}}}")

    assert project.table("usage").select(_COUNTS).rows() == [counts] * 2


_LOOK = {"tool_calls": [{"id": "1", "name": "look", "arguments": {}}]}
_FOUND = {"role": "tool", "tool_call_id": "1", "content": "ok"}
_PAID = {"content": "Hi", "usage": _OPENAI}


@pytest.mark.parametrize(
    ("steps", "exit_code"),
    [
        ([_LOOK, _PAID, _PAID], 4),
        ([_LOOK | {"usage": _OPENAI}, "Hi", _PAID], 4),
        ([[_LOOK, _FOUND, _PAID], _PAID], 4),
        ([_PAID, "Hi"], 4),
        ([_LOOK | {"usage": {"cost": 0}}, _PAID, _PAID], 0),
        ([{"messages": [_LOOK, _FOUND, "Hi"], "usage": _OPENAI}, _PAID], 0),
    ],
)
def test_a_guardrail_does_not_pass_on_a_part_of_the_usage(project, steps, exit_code):
    project.write("looking.py", "import harness\n@harness.tool\ndef look():\n    return 'ok'\n")
    gate = {"guardrails": [{"metric": "tokens", "at_most": 10_000}]}
    project.configure(gate=gate, tools="looking")
    code = f"""
    def reply(messages, state):
        state["step"] = state.get("step", -1) + 1
        return {steps!r}[state["step"]]
    """
    report = run(project, code, [CASE | {"id": f"c{n}"} for n in range(6)])

    assert report.exit_code == exit_code
    assert ("reported no usage" in report.model_dump_json()) == bool(exit_code)


def test_an_agent_may_report_a_cost_of_its_own(project):
    run(project, "def reply(messages): return {'content': 'Hi', 'usage': {'cost': 0.25}}")

    assert project.table("usage")["cost"].to_list() == [0.25] * 2


@pytest.mark.parametrize("usage", [7, {"cost": -1}, {"cost": "a lot"}, {"prompt_tokens": 2**31}])
def test_usage_that_cannot_be_true_is_the_arms_error(project, usage):
    run(project, f"def reply(messages): return {{'content': 'Hi', 'usage': {usage!r}}}")

    assert project.session()["end_reason"] == "arm_error"


_FLAKY = """
import harness

OUTAGES = [{outages}]

def reply(messages, state):
    state["calls"] = state.get("calls", 0) + 1
    if len(messages) > 1 and OUTAGES[0]:
        OUTAGES[0] -= 1
        raise harness.Unavailable("the gateway is down")
    return f"Call {{state['calls']}}"
"""


def test_an_outage_is_retried_from_the_state_before_it(project):
    run(project, _FLAKY.format(outages=1))

    assert replies(project) == ["Call 1", "Call 2"]


def test_a_lasting_outage_is_not_the_arms_failure_and_is_played_again(project):
    report = run(project, _FLAKY.format(outages=2), retries=1)

    account = report.arms["a"].accounting
    assert (report.exit_code, account.failed, account.excluded) == (4, 0, 1)
    assert "the gateway is down" in account.exclusions[0].error
    assert project.run().valid
    assert replies(project) == ["Call 1", "Call 2"]


@pytest.mark.parametrize(
    ("statement", "end_reason"),
    [
        ("raise ConnectionError('my database')", "arm_error"),
        ("raise RateLimitError()", "server_error"),
        ("raise ValueError('wrapped') from RateLimitError()", "server_error"),
        ("raise ExceptionGroup('tasks', [RateLimitError()])", "server_error"),
        ("raise type('Expired', (RateLimitError,), WRONG_KEY)()", "server_error"),
        ("return {'error': {'message': 'Overloaded', 'code': 502}}", "server_error"),
        ("return {'error': {'message': 'No such setting', 'code': 400}}", "arm_error"),
    ],
)
def test_only_a_providers_failure_is_taken_for_an_outage(project, statement, end_reason):
    code = f"""
    class RateLimitError(Exception):
        __module__, status_code = "openai", 429

    WRONG_KEY = {{"__module__": "openai", "status_code": 401}}

    def reply(messages):
        {statement}
    """
    run(project, code, retries=0)

    assert project.session()["end_reason"] == end_reason


def test_a_crash_keeps_its_traceback_without_the_source(project):
    code = """
    def look_up(key):
        return {}["missing"]

    def reply(messages):
        try:
            look_up("typed-into-the-code")
        except KeyError as error:
            raise RuntimeError("no order") from error
    """
    run(project, code)

    error = project.session()["error"]
    assert error.startswith("RuntimeError: no order (bot.py:9)\nTraceback")
    assert "Caused by KeyError: 'missing'" in error and 'bot.py", line 3, in look_up' in error
    assert "typed-into" not in error and "harness/files" not in error


def test_a_wait_for_a_slot_is_not_latency(project, server):
    """Calls are made one at a time, so they all fit between the first request and the last."""
    requested_at = []

    async def slowly(_):
        requested_at.append(time.monotonic())
        await asyncio.sleep(0.02)

    server.respond = slowly
    project.write("bot.py", "import time\ndef reply(messages): return time.sleep(0.02) or 'Hi'")
    arms = {"a": server.role("arm"), "b": server.role("arm"), "c": {"agent": "bot:reply"}}
    arms["d"] = arms["c"]

    project.configure([CASE], arms=arms, concurrency=1, depth=0, user=None).run(fresh=True)

    latency = project.table("turns", timed=True)["latency"]
    assert latency.min() > 0.01 and latency.sum() < requested_at[-1] - requested_at[0]
    assert project.table("usage", timed=True)["latency"].count() == 2 + 4


def test_a_wait_for_the_event_loop_is_not_latency():
    started, woken = asyncio.Event(), asyncio.Event()

    async def wait():
        started.set()
        await woken.wait()

    async def block():
        await started.wait()
        woken.set()
        time.sleep(0.05)

    async def both():
        await asyncio.gather(call_as(waiting, wait), call_as(blocking, block))

    waiting, blocking = Call("one arm", 60), Call("another", 60)
    asyncio.run(both())

    assert waiting.latency < waiting.ended - waiting.began - 0.04
    assert blocking.latency > 0.04


def test_a_lone_arm_is_gated_on_what_it_spends(project, server):
    limits = {"latency": 600, "cost": 0.001, "tokens": 20, "reply_chars": 50, "corrections": 0}
    guardrails = [{"metric": name, "at_most": most} for name, most in limits.items()]
    arms = {"a": server.role("arm", price={"input": 1, "output": 2})}
    project.configure(simple_cases(6), arms=arms, gate={"guardrails": guardrails})

    report = project.run()

    assert (report.exit_code, len(report.gate.checks)) == (0, 5)
    assert report.arms["a"].efficiency.cost.p95 == pytest.approx(20e-6)
    assert "95th percentile" in (project.out / "report.html").read_text()


@pytest.mark.parametrize("metric", ["cost", "corrections"])
def test_a_guardrail_that_would_see_nothing_is_refused_before_the_run(project, server, metric):
    project.configure([CASE], gate={"guardrails": [{"metric": metric, "margin": 1}]})

    with pytest.raises(harness.InputError, match=f"`{metric}` needs a"):
        project.run()
    assert not server.requests


_PAYS_BEFORE_AN_OUTAGE = """
import harness

OUTAGES = [{outages}]

class Till:
    def __init__(self):
        self.state = {{}}

def pay(messages, kept):
    kept.setdefault("payments", set()).add(object())
    if len(messages) > 1 and OUTAGES[0]:
        OUTAGES[0] -= 1
        raise harness.Unavailable("the gateway is down")
    return f"Paid {{len(kept['payments'])}}"

def in_the_environment(messages):
    return pay(messages, vars(harness.current_environment()))

def in_state_that_is_not_json(messages, state):
    return pay(messages, state)

class InItself:
    def __call__(self, messages):
        return pay(messages, vars(self))
"""


@pytest.mark.parametrize("agent", ["in_the_environment", "in_state_that_is_not_json", "InItself"])
@pytest.mark.parametrize("outages", [1, 2])
def test_what_a_call_changed_before_an_outage_does_not_stay(project, agent, outages):
    project.configure(environment="bot:Till")

    code = _PAYS_BEFORE_AN_OUTAGE.format(outages=outages)
    report = run(project, code, agent=f"bot:{agent}", retries=1)

    if outages == 1:
        assert replies(project) == ["Paid 1", "Paid 2"]
    else:
        assert report.arms["a"].accounting.excluded_by_cause == {"server_error": 1}


_OVER_HTTP = """
import urllib.request
import aiohttp, requests

def by_requests(messages, params):
    requests.post(params["url"], json={}).raise_for_status()

def by_urllib(messages, params):
    urllib.request.urlopen(params["url"], b"{}")

async def by_aiohttp(messages, params):
    async with aiohttp.request("POST", params["url"], json={}, raise_for_status=True):
        pass
"""


@pytest.mark.parametrize(
    ("status", "end_reason"), [(503, "server_error"), (None, "server_error"), (500, "arm_error")]
)
def test_an_api_that_is_down_is_an_outage_and_one_that_crashes_is_not(project, status, end_reason):
    class Deployed(Server):
        async def _chat(self, request):
            await request.read()
            if status is None:
                request.transport.close()
            return web.Response(status=status or 200)

    pytest.importorskip("requests")
    project.write("bot.py", _OVER_HTTP)
    with Deployed() as api:
        arm = {"retries": 0, "params": {"url": f"{api.url}/chat/completions"}}
        arms = {by: {"agent": f"bot:by_{by}", **arm} for by in ("requests", "urllib", "aiohttp")}
        project.configure([CASE], arms=arms, user=None, judge=None).run()

    assert project.table("sessions")["end_reason"].to_list() == [end_reason] * 3


@pytest.mark.parametrize(
    ("result", "worked"),
    [
        (str({"error": "wrong PIN"}), False),
        (str({"success": False}), False),
        ("Error executing tool sign_in: wrong PIN", False),
        (str({"success": True, "error": None}), True),
        ("{'cut off", True),
    ],
)
def test_a_failure_is_seen_as_python_or_mcp_writes_it(project, result, worked):
    call = {"id": "1", "function": {"name": "sign_in", "arguments": "{}"}}
    said = [{"tool_calls": [call]}, {"role": "tool", "tool_call_id": "1", "content": result}, "Hi"]

    run(project, f"def reply(messages): return {said!r}", [CASE | {"goal": {"called": "sign_in"}}])

    assert project.session()["completed"] is worked


@pytest.mark.parametrize("kind", ["def", "async def"])
def test_an_agent_that_streams_is_refused_before_any_work(project, kind):
    project.write("bot.py", f"{kind} reply(messages):\n    yield 'Hello'\n")
    with pytest.raises(harness.InputError, match="bot:reply yields its reply"):
        project.configure(arms={"a": {"agent": "bot:reply"}}).run()


def test_an_agent_has_one_hash_whether_or_not_its_default_timeout_is_written():
    default, written, other = (
        content_hash(AgentArm(agent="bot:reply", **given).identity())
        for given in ({}, {"timeout": 300}, {"timeout": 301})
    )
    assert default == written != other
    assert default == content_hash({"agent": "bot:reply", "timeout": 300})  # as runs have stored it
