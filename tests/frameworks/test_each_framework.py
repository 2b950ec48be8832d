"""What is particular to one framework. Each test skips where its framework is missing."""

import json
import sys

import pytest
from aiohttp import web

import harness
from tests.frameworks.shop import (
    answer,
    calling,
    case,
    scripted,
    set_up,
    streamed_if_asked,
    text_of,
    transcript,
)
from tests.support.server import failure

REFUND = 'Call refund {"order": 7}'
_RECEIPT = """
from pydantic import BaseModel

class Receipt(BaseModel):
    order: int
"""
_CUSTOMER = """
from dataclasses import dataclass

@dataclass
class Customer:
    name: str
    tier: str
"""
_WHO_AM_I = {
    "langgraph": '''
from langchain.tools import ToolRuntime

def whoami(runtime: ToolRuntime[Customer]) -> str:
    """Name the customer."""
    return f"{runtime.context.name}, {runtime.context.tier}"

agent = create_agent(model, [whoami], context_schema=Customer)
''',
    "agents": """
from agents import RunContextWrapper

@function_tool
def whoami(run: RunContextWrapper[Customer]) -> str:
    return f"{run.context.name}, {run.context.tier}"

agent = Agent[Customer](name="shop", model=model, tools=[whoami])
""",
    "pydantic_ai": """
from pydantic_ai import RunContext

def whoami(run: RunContext[Customer]) -> str:
    return f"{run.deps.name}, {run.deps.tier}"

agent = Agent(model, deps_type=Customer, tools=[whoami])
""",
    "google.adk": """
def whoami(tool_context) -> str:
    return f"{tool_context.state['name']}, {tool_context.state['tier']}"

agent = Agent(name="shop", model=model, tools=[whoami])
""",
}
_FAILING = {
    "langgraph": '''
from langchain_core.tools import StructuredTool, ToolException

def refund(order: int) -> str:
    """Refund an order."""
    raise ToolException("Too late")

agent = create_agent(model, [StructuredTool.from_function(refund, handle_tool_error=True)])
''',
    "agents": """
@function_tool
def refund(order: int) -> str:
    raise ValueError("Too late")

agent = Agent(name="shop", model=model, tools=[refund])
""",
    "pydantic_ai": """
from pydantic_ai import ModelRetry

def refund(order: int) -> str:
    raise ModelRetry("Too late")

agent = Agent(model, tools=[refund])
""",
    "google.adk": """
def refund(order: int) -> dict:
    return {"status": "error"}

agent = Agent(name="shop", model=model, tools=[refund])
""",
}
_COUNTING = {
    "langgraph": '''
from langchain.tools import ToolRuntime
from langgraph.store.memory import InMemoryStore

store = InMemoryStore()
store.put(("shop",), "visits", {"count": 10})

def visit(runtime: ToolRuntime) -> str:
    """Count a visit."""
    count = runtime.store.get(("shop",), "visits").value["count"] + 1
    runtime.store.put(("shop",), "visits", {"count": count})
    return f"visit {count}"

agent = create_agent(model, [visit], store=store, checkpointer=InMemorySaver())
''',
    "google.adk": """
def visit(tool_context) -> str:
    tool_context.state["app:visits"] = tool_context.state.get("app:visits", 10) + 1
    return f"visit {tool_context.state['app:visits']}"

agent = Agent(name="shop", model=model, tools=[visit])
""",
}
_GRAPH = """
import operator
from typing import Annotated, TypedDict
from langgraph.graph import START, MessagesState, StateGraph

def graph_of(node, state=MessagesState):
    return StateGraph(state).add_node("only", node).add_edge(START, "only")
"""


@pytest.mark.parametrize("framework", _WHO_AM_I)
def test_metadata_and_params_are_its_context(project, server, framework):
    cases = [case("Call whoami {}", metadata={"name": "C-17", "unused": "private"})]
    app = _CUSTOMER + _WHO_AM_I[framework]

    set_up(project, framework, cases, app, params={"tier": "gold"}).run()

    assert "C-17, gold" in transcript(project)[1]
    assert "private" not in json.dumps(server.requests)


@pytest.mark.parametrize("framework", _FAILING)
def test_a_tool_that_failed_was_not_called(project, framework):
    set_up(project, framework, [case(REFUND, goal={"called": "refund"})], _FAILING[framework]).run()

    assert transcript(project)[0] == ("refund", {"order": 7})
    assert project.session()["completed"] is False


@pytest.mark.parametrize("framework", _COUNTING)
def test_memory_lasts_for_one_session(project, framework):
    cases = [case("Call visit {}", "Call visit {}")]

    set_up(project, framework, cases, _COUNTING[framework]).configure(repeats=2).run()

    for repeat in range(2):
        said = transcript(project, repeat=repeat)
        assert "visit 11" in said[1] and "visit 12" in said[5]


@pytest.mark.parametrize(
    ("framework", "app", "tool"),
    [
        ("langgraph", "agent = create_agent(model, response_format=Receipt)", "Receipt"),
        ("pydantic_ai", "agent = Agent(model, output_type=Receipt)", "final_result"),
        ("agents", "agent = Agent(name='shop', model=model, output_type=Receipt)", ""),
        ("google.adk", "agent = Agent(name='shop', model=model, output_schema=Receipt)", ""),
    ],
)
def test_structured_output_is_the_reply(project, server, framework, app, tool):
    ask = f'Call {tool} {{"order": 7}}'
    set_up(project, framework, [case(ask, ask)], _RECEIPT + app)
    if not tool:
        receipt = {"content": '{"order": 7}'}
        server.respond = lambda body: answer(receipt) if body["model"] == "shop" else None

    project.run()

    assert json.loads(transcript(project)[-1]) == {"order": 7}
    assert project.table("turns").height == 2


@pytest.mark.parametrize(
    ("framework", "app", "handoff"),
    [
        (
            "agents",
            "agent = Agent(name='desk', instructions='Sort.', model=model, handoffs=[agent])",
            "Call transfer_to_shop {}",
        ),
        (
            "google.adk",
            "agent = Agent(name='desk', instruction='Sort.', model=model, sub_agents=[agent])",
            'Call transfer_to_agent {"agent_name": "shop"}',
        ),
    ],
)
def test_the_agent_that_was_handed_to_keeps_the_conversation(
    project, server, framework, app, handoff
):
    set_up(project, framework, [case(handoff, REFUND)], app).configure(repeats=2).run()

    prompts = [text_of(body["messages"][0]) for body in server.calls("shop")]
    assert sum("Sort." in each for each in prompts) == 2
    for repeat in range(2):
        assert ("refund", {"order": 7}) in transcript(project, repeat=repeat)


def test_the_openai_sdk_makes_no_traces(project):
    app = """
    from unittest.mock import Mock
    from agents import set_tracing_disabled

    listener = Mock()
    set_trace_processors([listener])
    set_tracing_disabled(False)
    """
    set_up(project, "agents", [case(REFUND)], app).run()

    assert len(transcript(project)) == 5
    assert sys.modules["app"].listener.mock_calls == []


def test_a_draft_that_a_validator_sent_back_is_not_shown(project):
    app = """
    from pydantic_ai import ModelRetry

    @agent.output_validator
    def polite(text: str) -> str:
        if text == "Heard: Hello.":
            raise ModelRetry("Politer")
        return text
    """
    set_up(project, "pydantic_ai", [case("Hello.")], app).run()

    assert "Politer" in transcript(project)[0] and len(transcript(project)) == 3
    assert project.table("usage", role="arm", turn=0).height == 2


def test_calls_inside_a_subgraph_are_seen(project):
    app = """
inner = create_agent(model, [refund])

async def last_message_only(state):
    return {"messages": (await inner.ainvoke(state))["messages"][-1:]}

agent = graph_of(last_message_only).compile()
"""
    set_up(project, "langgraph", [case(REFUND)], _GRAPH + app).run()

    assert transcript(project)[:3] == [("refund", {"order": 7}), "refunded 7", "Heard: refunded 7"]
    assert project.table("usage", role="arm", turn=0).height == 2


@pytest.mark.parametrize(
    ("kind", "update"),
    [("Annotated[list, operator.add]", "[said]"), ("list", "[*state['messages'], said]")],
)
def test_a_graph_may_keep_its_messages_in_any_way(project, kind, update):
    app = f"""
class State(TypedDict):
    messages: {kind}

def count(state):
    said = {{"role": "assistant", "content": str(len(state["messages"]))}}
    return {{"messages": {update}}}

agent = graph_of(count, State)
"""
    set_up(project, "langgraph", [case("A", "B", "C")], _GRAPH + app).run()

    assert transcript(project) == ["1", "B", "3", "C", "5"]


def test_an_interrupt_is_a_question_for_the_user(project):
    app = '''
    from langgraph.types import interrupt

    def refund(order: int) -> str:
        """Refund an order."""
        return f"refunded after {interrupt('Are you sure?')}"

    agent = create_agent(model, [refund])
    '''
    set_up(project, "langgraph", [case(REFUND, "Yes", goal={"called": "refund"})], app).run()

    call, result = ("refund", {"order": 7}), "refunded after Yes"
    assert transcript(project) == ["Are you sure?", "Yes", call, result, f"Heard: {result}"]
    assert project.session()["completed"]


def test_a_graph_without_messages_is_refused(project):
    app = "agent = graph_of(lambda state: state, TypedDict('State', {'question': str})).compile()"

    with pytest.raises(harness.InputError, match="app:agent has no `messages`"):
        set_up(project, "langgraph", [case("Hello.")], _GRAPH + app).run()


def test_a_tool_that_a_node_runs_by_itself_is_seen(project):
    app = """
from langchain.tools import tool

def refunding(state):
    tool(refund).invoke({"order": 7})
    return {"messages": [("ai", "Done.")]}

agent = graph_of(refunding)
"""
    set_up(project, "langgraph", [case("Hello.")], _GRAPH + app).run()

    assert transcript(project)[:3] == [("refund", {"order": 7}), "refunded 7", "Done."]


_GIVES_UP = """
from langchain.agents.middleware import ModelRetryMiddleware

agent = create_agent(model, middleware=[ModelRetryMiddleware(max_retries=0)])
"""


@pytest.mark.parametrize(
    ("framework", "app", "status"),
    [
        ("langgraph", _GIVES_UP, 503),
        ("langgraph", "", 200),
        ("agents", "", 200),
        ("pydantic_ai", "", 200),
    ],
    ids=["made a reply", "langchain, in a 200", "agents, in a 200", "pydantic, in a 200"],
)
def test_an_outage_in_disguise_leaves_no_mark(project, server, framework, app, status):
    set_up(project, framework, [case("Hello.")], app)
    in_a_200 = web.json_response({"error": {"message": "Overloaded", "code": 502}})
    failures = iter([in_a_200 if status == 200 else failure(status)])
    server.respond = lambda body: next(failures, scripted(body)) if scripted(body) else None

    project.run()

    assert transcript(project) == ["Heard: Hello.", "Thanks.", "Heard: Thanks."]


@pytest.mark.parametrize("side", ["input", "output"])
def test_a_guardrail_that_trips_is_a_refusal(project, side):
    app = f"""
    from agents import GuardrailFunctionOutput, {side}_guardrail

    @{side}_guardrail({"run_in_parallel=False" if side == "input" else ""})
    def no_refunds(context, agent, said):
        return GuardrailFunctionOutput(None, "Thanks" not in str(said))

    agent.{side}_guardrails = [no_refunds]
    """
    set_up(project, "agents", [case(REFUND)], app).run()

    calls = [("refund", {"order": 7}), "refunded 7"] if side == "output" else []
    refusal = "Sorry, I can't help with that."
    assert transcript(project) == [*calls, refusal, "Thanks.", "Heard: Thanks."]


def test_what_a_tool_did_to_the_context_before_an_outage_does_not_stay(project, server):
    app = """
    from agents import RunContextWrapper

    @function_tool
    def refund(run: RunContextWrapper, order: int) -> str:
        run.context.setdefault("refunds", []).append(order)
        return str(run.context["refunds"])

    agent.tools = [refund]
    """
    set_up(project, "agents", [case(REFUND)], app)
    failures = iter([None, failure(503)])
    server.respond = lambda body: scripted(body) and (next(failures, None) or scripted(body))

    project.run()

    assert transcript(project)[1] == "[7]"


@pytest.mark.parametrize(
    ("error", "end_reason"),
    [("harness.Unavailable", "server_error"), ("httpx.ConnectError", "script_ended")],
)
def test_a_dead_link_in_a_tool_is_no_outage_unless_the_tool_says_so(project, error, end_reason):
    app = "import harness, httpx" + _FAILING["agents"].replace("ValueError", error)

    set_up(project, "agents", [case(REFUND)], app, retries=0).run()

    assert project.session()["end_reason"] == end_reason


_APOLOGISING = """
import harness

@function_tool(failure_error_function=lambda context, error: "Sorry.")
def refund(order: int) -> str:
    raise {error}("Too late")

agent.tools = [refund]
"""


def test_a_tools_own_words_for_an_error_hide_no_outage(project):
    app = _APOLOGISING.format(error="harness.Unavailable")

    set_up(project, "agents", [case(REFUND)], app, retries=0).run()

    assert project.session()["end_reason"] == "server_error"


def test_a_tools_own_words_for_an_error_are_a_failed_call(project):
    app = _APOLOGISING.format(error="ValueError")

    set_up(project, "agents", [case(REFUND, goal={"called": "refund"})], app).run()

    assert json.loads(transcript(project)[1]) == {"error": "Sorry."}
    assert project.session()["completed"] is False


_CLERKS = {
    "pydantic_ai run_stream": """
async def clerk(request: str) -> str:
    async with inner.run_stream(request) as run:
        return await run.get_output()

agent = Agent(model, tools=[clerk])
""",
    "pydantic_ai iter": """
async def clerk(request: str) -> str:
    async with inner.iter(request) as run:
        async for _ in run:
            pass
    return run.result.output

agent = Agent(model, tools=[clerk])
""",
    "agents run_streamed": """
from agents import Runner

@function_tool
async def clerk(request: str) -> str:
    run = Runner.run_streamed(inner, request)
    async for _ in run.stream_events():
        pass
    return run.final_output

agent = Agent(name="desk", model=model, tools=[clerk])
""",
    "agents on_stream": """
clerk = inner.as_tool("clerk", "Ask the clerk.", on_stream=lambda event: None)
agent = Agent(name="desk", model=model, tools=[clerk])
""",
    "google.adk include_plugins": """
from google.adk.tools.agent_tool import AgentTool

inner.name = "clerk"
agent = Agent(name="desk", model=model, tools=[AgentTool(inner, include_plugins=False)])
""",
}


@pytest.mark.parametrize("way", _CLERKS)
def test_an_inner_agent_is_seen_however_it_is_run(project, server, way):
    cases = [case("Hello.", constraints={"name": "no refunds", "never_called": "refund"})]
    set_up(project, way.split()[0], cases, "inner = agent" + _CLERKS[way])
    arguments = json.dumps({"input" if "on_stream" in way else "request": REFUND})
    outages = iter([failure(503)])

    def respond(body):
        if not (reply := scripted(body)):
            return None
        if text_of(body["messages"][-1]) == "Hello.":
            return calling(body, "clerk", arguments)
        return next(outages, streamed_if_asked(body, reply))

    server.respond = respond
    project.run()

    said = transcript(project)
    assert [each[0] for each in said if isinstance(each, tuple)] == ["refund", "clerk"]
    assert project.table("scores", metric="adherence", turn=0)["value"].to_list() == [0]
    assert project.table("usage", role="arm", turn=0)["prompt_tokens"].to_list() == [100] * 4
