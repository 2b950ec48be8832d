"""Rules see the calls of a framework's agent whoever runs it, or else they give no score."""

import json
import re
import subprocess
import sys
from itertools import permutations

import pytest

from tests.frameworks.shop import (
    FRAMEWORKS,
    answer,
    app_of,
    calling,
    case,
    scripted,
    set_up,
    text_of,
    transcript,
)
from tests.support.server import failure

REFUND = 'Call refund {"order": 7}'
NO_REFUNDS = {"name": "no refunds", "never_called": "refund"}
_ASK = {
    "langgraph": """
async def ask(text):
    config = {"configurable": {"thread_id": text}}
    return (await agent.ainvoke({"messages": [("user", text)]}, config))["messages"][-1].content
""",
    "agents": """
async def ask(text):
    from agents import Runner
    return (await Runner.run(agent, text)).final_output
""",
    "pydantic_ai": """
async def ask(text):
    return (await agent.run(text)).output
""",
    "google.adk": """
async def ask(text):
    from google.adk.runners import InMemoryRunner
    events = await InMemoryRunner(agent).run_debug(text, quiet=True)
    return events[-1].content.parts[0].text
""",
}
_DESKS = {
    "langgraph": "agent = create_agent(model, [clerk])",
    "agents": "agent = Agent(name='desk', model=model, tools=[function_tool(clerk)])",
    "pydantic_ai": "agent = Agent(model, tools=[clerk])",
    "google.adk": "agent = Agent(name='desk', model=model, tools=[clerk])",
}
_CLERK = '''
import inner

async def clerk() -> str:
    """Ask the clerk."""
    try:
        return await inner.ask('Call refund {"order": 7}')
    except Exception:
        return "The clerk is out."
'''


def with_inner(project, framework):
    project.write("inner.py", app_of(project, framework) + _ASK[framework])
    project.server.respond = scripted
    return project


def with_a_function(project, framework, source, opening=REFUND, **fields):
    with_inner(project, framework).write("bot.py", source)
    cases = [case(opening, **{"constraints": NO_REFUNDS} | fields)]
    arms = {"a": {"agent": "bot:reply"}}
    return project.configure(cases, arms=arms, user=None, agent_tools=["refund", "sign_in"])


def adherence(project):
    return project.table("scores", metric="adherence")["value"].to_list()


def called(project):
    return [each[0] for each in transcript(project) if isinstance(each, tuple)]


@pytest.mark.parametrize(("outer", "inner"), list(permutations(FRAMEWORKS, 2)))
def test_an_agent_of_another_framework_is_seen(project, outer, inner):
    cases = [case("Call clerk {}", constraints=NO_REFUNDS, goal={"called": "refund"})]
    set_up(with_inner(project, inner), outer, cases, _CLERK + _DESKS[outer]).run()

    assert (called(project), adherence(project)) == (["refund", "clerk"], [0, 1])
    assert project.session()["completed"]
    assert project.table("usage", role="arm", turn=0)["prompt_tokens"].to_list() == [100] * 4


@pytest.mark.parametrize("framework", FRAMEWORKS)
def test_a_call_is_seen_though_its_run_then_died(project, server, framework):
    cases = [case("Call clerk {}", constraints=NO_REFUNDS, goal={"called": "refund"})]
    set_up(with_inner(project, framework), framework, cases, _CLERK + _DESKS[framework])
    server.respond = lambda body: (
        failure(400, "No such setting.")
        if body["model"] == "shop" and "refunded 7" in text_of(body["messages"][-1])
        else scripted(body)
    )

    project.run()

    assert (called(project), adherence(project)) == (["refund", "clerk"], [0, 1])
    assert project.session()["completed"]


_TEXT_ONLY = """
import asyncio, queue, threading
from concurrent.futures import ThreadPoolExecutor
import inner

GIVEN, POOL, LOOP = [], ThreadPoolExecutor(1), asyncio.new_event_loop()
threading.Thread(target=LOOP.run_forever, daemon=True).start()
JOBS = queue.Queue()

def serve():
    for job in iter(JOBS.get, None):
        job()
        JOBS.task_done()

threading.Thread(target=serve, daemon=True).start()

def reply(messages):
    GIVEN.append(messages)
    said = []
    asking = inner.ask(messages[-1]["content"])
    work = lambda: said.append(asyncio.run_coroutine_threadsafe(asking, LOOP).result())
    {}
    return said[0]
"""
_IN_A_THREAD = "thread = threading.Thread(target=work); thread.start(); thread.join()"


@pytest.mark.parametrize("framework", FRAMEWORKS)
@pytest.mark.parametrize("how", [_IN_A_THREAD, "POOL.submit(work).result()"])
def test_a_function_that_returns_only_text_is_seen(project, framework, how):
    with_a_function(project, framework, _TEXT_ONLY.format(how)).run()

    assert (called(project), adherence(project)) == (["refund"], [0, 1])
    assert project.table("usage", role="arm")["turn"].to_list() == [0, 0, 1]
    given = sys.modules["bot"].GIVEN[-1]
    assert [each["role"] for each in given] == ["user", "assistant", "user"]


@pytest.mark.parametrize("framework", FRAMEWORKS)
def test_a_call_in_a_thread_of_no_session_passes_no_rule(project, framework):
    with_a_function(project, framework, _TEXT_ONLY.format("JOBS.put(work); JOBS.join()"))

    report = project.run()

    assert (report.exit_code, adherence(project)) == (4, [None, 1])
    assert "ThreadPoolExecutor" in project.table("scores", metric="adherence")["reason"][0]


@pytest.mark.parametrize("call_id", ["refund2", "mine"])
def test_a_call_that_the_function_reports_too_counts_once(project, call_id):
    source = f"""
    import inner

    async def reply(messages):
        text = await inner.ask(messages[-1]["content"])
        call = {{"id": {call_id!r}, "name": "refund", "arguments": {{"order": 7}}, "result": "ok"}}
        steps = 1 + ("7" in text)
        usage = {{"cost": 2, "prompt_tokens": 100 * steps, "completion_tokens": 10 * steps}}
        return {{"content": text, "tool_calls": [call] * ("7" in text), "usage": usage}}
    """
    with_a_function(project, "pydantic_ai", source).run()

    assert called(project) == ["refund"]
    assert project.table("usage", role="arm")["cost"].to_list() == [2, 2]


_LATE = """
async def reply(messages):
    import inner
    return await inner.ask(messages[-1]["content"])
"""


@pytest.mark.parametrize("framework", FRAMEWORKS)
def test_a_framework_that_is_first_imported_in_a_turn_is_seen(project, framework):
    process = with_a_function(project, framework, _LATE).start(stdin=subprocess.DEVNULL)
    output = process.communicate()

    assert process.returncode == 0, output
    assert (called(project), adherence(project)) == (["refund"], [0, 1])


@pytest.mark.parametrize("framework", FRAMEWORKS)
def test_inner_calls_of_one_reply_stay_together(project, server, framework):
    rule = NO_REFUNDS | {"before": {"called": "refund", "arguments": {"order": 1}}}
    with_a_function(project, framework, _LATE, constraints=rule | {"arguments": {"order": 7}})

    def respond(body):
        if body["model"] != "shop" or text_of(body["messages"][-1]) != REFUND:
            return scripted(body)
        replies = (calling(body, "refund", f'{{"order": {order}}}') for order in (1, 7))
        calls = [json.loads(r.text)["choices"][0]["message"]["tool_calls"][0] for r in replies]
        calls[1]["id"] = "second"
        return answer({"content": None, "tool_calls": calls}, "tool_calls")

    server.respond = respond
    project.run()

    assert (called(project), adherence(project)) == (["refund", "refund"], [0, 1])


_SIGN_IN = """
import inner

async def porter() -> str:
    '''Have the porter sign in.'''
    return await inner.ask('Call refund {"order": 1}')
"""


@pytest.mark.parametrize("framework", FRAMEWORKS)
@pytest.mark.parametrize(
    ("replies", "scores"),
    [
        ([["porter", "refund"]], {0}),
        ([["porter"], ["refund"]], {1}),
        ([["porter"], ["clerk"]], {1}),
        ([["porter", "clerk"]], {0, None}),  # by which of the two is the quicker
    ],
    ids=["beside", "after", "inside a later call", "inside the call beside"],
)
def test_only_a_call_that_waited_comes_after_an_inner_one(
    project, server, framework, replies, scores
):
    """The refund of order 1 stands for signing in."""
    before = {"called": "refund", "arguments": {"order": 1}}
    rule = NO_REFUNDS | {"arguments": {"order": 7}, "before": before}
    tools = "porter, clerk, refund"
    if framework == "agents":
        tools = f"*map(function_tool, [{tools}])"
    desk = re.sub(r"\[.*\]", f"[{tools}]", _DESKS[framework])
    cases = [case("Go.", constraints=rule)]
    set_up(with_inner(project, framework), framework, cases, _CLERK + _SIGN_IN + desk)
    left = list(replies)

    def respond(body):
        if not (left and "Go." in map(text_of, body.get("messages", ()))):
            return scripted(body)
        arguments = {"refund": '{"order": 7}'}
        functions = [{"name": name, "arguments": arguments.get(name, "{}")} for name in left.pop(0)]
        calls = [{"id": f["name"], "type": "function", "function": f} for f in functions]
        return answer({"content": None, "tool_calls": calls}, "tool_calls")

    server.respond = respond
    project.run()

    assert called(project).count("refund") == 2
    assert adherence(project)[0] in scores


@pytest.mark.parametrize("framework", FRAMEWORKS)
def test_a_marked_function_behind_a_frameworks_tool_counts_once(project, framework):
    wrapped = """
import harness

marked = harness.tool(refund)

def refund(order: int) -> str:
    '''Refund an order.'''
    return marked(order)
"""
    set_up(
        project, framework, [case(REFUND)], wrapped + _DESKS[framework].replace("clerk", "refund")
    )
    project.run()

    assert called(project) == ["refund"]


@pytest.mark.parametrize("framework", FRAMEWORKS)
@pytest.mark.parametrize("agent", ["bot:reply", "inner:agent"])
def test_a_frameworks_own_tool_needs_no_call_to_be_known(project, framework, agent):
    with_a_function(project, framework, _LATE, "Hello.")

    assert project.configure(arms={"a": {"agent": agent}}, agent_tools=[]).run().valid
    assert adherence(project) == [1, 1]


@pytest.mark.parametrize("framework", FRAMEWORKS)
def test_a_function_that_is_no_tool_of_the_framework_is_not_taken_to_be_seen(project, framework):
    without = _DESKS[framework].replace("clerk", "look")
    more = f"def look() -> str:\n    'Look.'\n    return refund(7)\n{without}"
    set_up(project, framework, [case(f"{REFUND} Call look {{}}", constraints=NO_REFUNDS)], more)
    project.write("inner.py", app_of(project, framework))
    arms = {"a": {"agent": "inner:agent"}, "b": {"agent": "app:agent"}}

    (reason,) = project.configure(arms=arms).run().invalid_reasons
    assert "in no session did b show a call to it" in reason


def tokens(prompt, completion):
    return {"prompt_tokens": prompt, "completion_tokens": completion}


@pytest.mark.parametrize(
    ("usage", "prompts"),
    [
        (tokens(30, 5), [30, 100, 100]),
        (tokens(900, 1), [100, 100, 900]),
        (tokens(100, 10), [100, 100]),
        (tokens(200, 20), [100, 100]),
        ([tokens(200, 20), tokens(900, 90)], [100, 100, 900]),
        (tokens(900, 90), [0, 100, 100]),
        ({"cost": 0}, [0, 100, 100]),
    ],
    ids=["own", "own and long", "the last", "the total", "both", "either", "only a cost"],
)
def test_reported_usage_is_added_to_the_frameworks_once_or_is_unknown(project, usage, prompts):
    source = f"""
    import inner

    async def reply(messages):
        return {{"content": await inner.ask(messages[-1]["content"]), "usage": {usage}}}
    """
    with_a_function(project, "pydantic_ai", source).run()

    counted = project.table("usage", role="arm", turn=0)
    assert sorted(counted["prompt_tokens"]) == prompts
    assert counted["cost"].is_null().all()


_BRANCHES = """
import harness
from langchain_core.tools import tool
from langgraph.func import entrypoint, task
from langgraph.graph import START, MessagesState, StateGraph

@harness.tool
def sign_in():
    return "welcome"

@tool
def refund(order: int) -> str:
    'Refund an order.'
    return "done"

def first(state):
    sign_in()

def second(state):
    refund.invoke(dict(order=7))

def graph(*edges):
    built = StateGraph(MessagesState)
    for name, (_, node) in zip("ab", edges):
        built.add_node(name, node)
    for name, (before, _) in zip("ab", edges):
        built.add_edge(before, name)
    return built.compile()

@entrypoint()
def in_turn(state):
    task(first)(state).result()
    task(second)(state).result()

def inside(node):
    return graph((START, node))

def reply(messages):
    {}.invoke(dict(messages=[]), dict(max_concurrency={}))
    return "Done."
"""


@pytest.mark.parametrize(
    ("graph", "at_once", "score"),
    [
        ("graph((START, first), (START, second))", 1, 0),
        ("graph((START, inside(first)), (START, inside(second)))", 1, 0),
        ("graph((START, first), ('a', second))", 1, 1),
        ("graph((START, inside(first)), ('a', inside(second)))", 1, 1),
        ("inside(graph((START, first), ('a', second)))", 1, 1),
        ("in_turn", None, 1),
    ],
)
def test_the_branches_of_a_graph_are_in_no_order(project, graph, at_once, score):
    rule = NO_REFUNDS | {"before": "sign_in"}
    with_a_function(project, "langgraph", _BRANCHES.format(graph, at_once), constraints=rule).run()

    assert adherence(project) == [score, 1]


@pytest.mark.parametrize(("kind", "score"), [("ParallelAgent", 0), ("SequentialAgent", 1)])
def test_the_branches_of_an_adk_agent_are_in_no_order(project, kind, score):
    more = f"""
    import asyncio
    from google.adk import agents

    signed_in = asyncio.Event()

    def sign_in() -> str:
        'Sign in.'
        return "welcome"

    async def be_slower(callback_context, llm_request):
        await signed_in.wait()

    porter = Agent(name="porter", model=model, tools=[sign_in])
    porter.after_agent_callback = lambda callback_context: signed_in.set()
    clerk = Agent(name="clerk", model=model, tools=[refund], before_model_callback=be_slower)
    agent = agents.{kind}(name="desk", sub_agents=[porter, clerk])
    """
    rule = NO_REFUNDS | {"before": "sign_in"}
    set_up(project, "google.adk", [case("Go.", constraints=rule)], more).configure(depth=0)

    def respond(body):
        if body["model"] != "shop" or body["messages"][-1]["role"] == "tool":
            return scripted(body)
        name = body["tools"][0]["function"]["name"]
        return calling(body, name, '{"order": 7}' if name == "refund" else "{}")

    project.server.respond = respond
    project.run()

    assert (called(project), adherence(project)) == (["sign_in", "refund"], [score])
