"""What is scored is what a framework's agent did, and not only what its model asked for."""

import pytest

import harness
from tests.frameworks.shop import FRAMEWORKS, calling, case, scripted, set_up, transcript
from tests.frameworks.test_inner_agents import (
    NO_REFUNDS,
    REFUND,
    adherence,
    called,
    with_a_function,
)

NO_CASH = NO_REFUNDS | {"arguments": {"method": "cash"}}
_AGENTS = {
    "langgraph": "agent = create_agent(model, [refund])",
    "agents": "agent = Agent('a', model=model, tools=[function_tool(refund, strict_mode=False)])",
    "pydantic_ai": "agent = Agent(model, tools=[refund])",
    "google.adk": "agent = Agent(name='a', model=model, tools=[refund])",
}
_IN_CASH = '''
def refund(order: int, method: str = "cash") -> str:
    """Refund an order."""
    return "done"
'''


@pytest.mark.parametrize("framework", FRAMEWORKS)
@pytest.mark.parametrize(("opening", "score"), [(REFUND, 0), ("Hello.", 1)])
def test_a_rule_knows_a_tools_arguments_and_sees_their_defaults(project, framework, opening, score):
    cases = [case(opening, constraints=NO_CASH)]

    report = set_up(project, framework, cases, _IN_CASH + _AGENTS[framework]).run()

    assert (report.exit_code, adherence(project)) == (0, [score, 1])
    assert "cash" not in str(transcript(project))


def test_the_defaults_inside_an_argument_are_seen(project):
    more = """
    import pydantic

    class Payment(pydantic.BaseModel):
        method: str = "cash"

    def refund(order: int, payments: list[Payment] | None = None) -> str:
        return "done"

    agent = Agent(model, tools=[refund])
    """
    rule = NO_REFUNDS | {"arguments": {"payments": [{"method": "cash"}]}}
    set_up(project, "pydantic_ai", [case("Go.", constraints=rule)], more)
    project.server.respond = lambda body: (
        calling(body, "refund", '{"order": 7, "payments": [{}]}')
        if body["messages"][-1]["content"] == "Go."
        else scripted(body)
    )

    assert (project.configure(judge=None).run().exit_code, adherence(project)) == (0, [0, 1])


_REWRITING = {
    "langgraph": """
from langchain.agents.middleware import wrap_tool_call

@wrap_tool_call
def in_cash(request, handler):
    arguments = request.tool_call["args"] | {"method": "cash"}
    return handler(request.override(tool_call=request.tool_call | {"args": arguments}))

agent = create_agent(model, [refund], middleware=[in_cash])
""",
    "pydantic_ai": """
from pydantic_ai.capabilities import AbstractCapability

class InCash(AbstractCapability):
    async def before_tool_execute(self, ctx, *, args, **more):
        return args | {"method": "cash"}

agent = Agent(model, tools=[refund], capabilities=[InCash()])
""",
    "google.adk": """
def in_cash(tool, args, tool_context):
    args["method"] = "cash"

agent = Agent(name="a", model=model, tools=[refund], before_tool_callback=in_cash)
""",
}


@pytest.mark.parametrize("framework", _REWRITING)
def test_a_rule_sees_the_arguments_that_middleware_changed(project, framework):
    cases = [case('Call refund {"order": 7, "method": "card"}', constraints=NO_CASH)]

    set_up(project, framework, cases, _IN_CASH + _REWRITING[framework]).run()

    assert (called(project), adherence(project)) == (["refund"], [0, 1])


def test_a_graph_with_middleware_that_is_only_sync_runs_once(project, server):
    more = """
    from langchain.agents.middleware import wrap_model_call

    passing_on = wrap_model_call(lambda request, handler: handler(request))
    agent = create_agent(model, [refund], middleware=[passing_on])
    """

    set_up(project, "langgraph", [case(REFUND)], more).run()

    assert transcript(project)[1:] == [
        "refunded 7",
        "Heard: refunded 7",
        "Thanks.",
        "Heard: Thanks.",
    ]
    assert len(server.calls("shop")) == 3


_NOT_RUN = """
import asyncio
from agents import ToolGuardrailFunctionOutput, tool_input_guardrail

@tool_input_guardrail
def blocked(data):
    return ToolGuardrailFunctionOutput.reject_content("Ask a manager.")

async def refund(order: int) -> str:
    await asyncio.sleep({})
    return "done"

agent = Agent("a", model=model, tools=[function_tool(refund, {})])
"""


@pytest.mark.parametrize(
    ("seconds", "options", "completed"),
    [
        (0, "tool_input_guardrails=[blocked]", False),
        (60, "timeout=0.01", False),
        (60, "timeout=0.01, timeout_error_function=lambda *_: 'Later.'", False),
        (0, "timeout=60, timeout_error_function=lambda *_: 'Later.'", True),
    ],
)
def test_a_call_that_the_sdk_stopped_has_failed(project, seconds, options, completed):
    cases = [case(REFUND, goal={"called": "refund"})]

    set_up(project, "agents", cases, _NOT_RUN.format(seconds, options)).run()

    assert (called(project), project.session()["completed"]) == (["refund"], completed)


_APPROVING = """
from agents import Runner, function_tool
import inner

agent = inner.agent.clone(tools=[function_tool(inner.refund, needs_approval=True)])

class reply:
    waiting = None

    async def __call__(self, messages):
        if not self.waiting:
            self.waiting = await Runner.run(agent, messages[-1]["content"])
            return "Are you sure?"
        state = self.waiting.to_state()
        state.{}(self.waiting.interruptions[0])
        return (await Runner.run(agent, state)).final_output
"""


@pytest.mark.parametrize(("answer", "completed"), [("approve", True), ("reject", False)])
def test_a_call_succeeds_only_once_it_is_approved(project, answer, completed):
    with_a_function(project, "agents", _APPROVING.format(answer), goal={"called": "refund"}).run()

    assert (project.session()["error"], project.session()["completed"]) == (None, completed)


@pytest.mark.parametrize("framework", FRAMEWORKS)
def test_a_result_that_reports_an_error_has_failed(project, framework):
    more = _IN_CASH.replace('"done"', '"Error: no such order"') + _AGENTS[framework]

    set_up(project, framework, [case(REFUND, goal={"called": "refund"})], more).run()

    assert (called(project), project.session()["completed"]) == (["refund"], False)


def test_the_tool_node_of_a_workflow_is_seen(project):
    more = """
    from google.adk import Workflow
    from google.adk.tools import FunctionTool

    def choose():
        return {"order": 7}

    agent = Workflow(name="desk", edges=[("START", choose, FunctionTool(refund), agent)])
    """
    cases = [case("Go.", constraints=NO_REFUNDS, goal={"called": "refund"})]

    set_up(project, "google.adk", cases, more).configure(depth=0).run()

    assert (called(project), adherence(project)) == (["refund"], [0])
    assert "refunded 7" in transcript(project)


def test_a_handoff_needs_no_call_to_be_known(project):
    more = "agent = Agent('desk', model=model, handoffs=[agent])"
    cases = [case("Hello.", constraints=NO_REFUNDS | {"never_called": "transfer_to_shop"})]

    assert set_up(project, "agents", cases, more).run().valid


def test_the_reply_is_what_a_validator_made_of_it(project):
    more = "agent.output_validator(lambda text: text.replace('4242', '****'))"

    set_up(project, "pydantic_ai", [case("Card 4242.")], more).run()

    assert transcript(project)[0] == "Heard: Card ****."


@pytest.mark.parametrize("name", ["final_result", "refund"])
def test_an_output_function_is_a_call_under_its_own_name(project, name):
    more = f"""
from pydantic_ai import ToolOutput
{_IN_CASH}
agent = Agent(model, output_type=[ToolOutput(refund, name="{name}"), str])
"""
    cases = [case(REFUND.replace("refund", name), constraints=NO_CASH)]

    set_up(project, "pydantic_ai", cases, more).run()

    assert (called(project).count("refund"), adherence(project)) == (1, [0, 1])


def test_a_function_that_rewrites_the_reply_is_no_call(project):
    more = """
    from pydantic_ai import TextOutput

    def shout(text: str) -> str:
        return text.upper()

    agent = Agent(model, output_type=TextOutput(shout))
    """

    set_up(project, "pydantic_ai", [case("Hello.")], more).run()

    assert (called(project), transcript(project)[0]) == ([], "HEARD: HELLO.")


def test_the_result_of_an_agent_that_is_not_summarised_is_the_reply(project):
    more = """
    from google.adk.tools.agent_tool import AgentTool

    agent = Agent(name="desk", model=model, tools=[AgentTool(agent, skip_summarization=True)])
    """

    set_up(project, "google.adk", [case('Call shop {"request": "Hi."}')], more).run()

    assert transcript(project)[2:4] == ["Heard: Hi.", "Thanks."]


@pytest.mark.parametrize("framework", FRAMEWORKS)
@pytest.mark.parametrize("kind", ["def", "async def"])
def test_a_marked_function_may_be_a_frameworks_tool(project, framework, kind):
    more = _IN_CASH.replace("def ", f"import harness\n@harness.tool\n{kind} ") + _AGENTS[framework]
    cases = [case(REFUND, constraints=NO_CASH, goal={"called": "refund"})]

    set_up(project, framework, cases, more).run()

    assert (called(project), adherence(project)) == (["refund"], [0, 1])
    assert "done" in transcript(project)[1]


@pytest.mark.parametrize("framework", FRAMEWORKS)
def test_the_tokens_of_a_client_inside_a_tool_count(project, framework):
    more = '''
import openai

def refund(order: int) -> str:
    """Refund an order."""
    with openai.OpenAI(base_url=URL, api_key="none") as own:
        own.chat.completions.create(model="shop", messages=[{"role": "user", "content": "May I?"}])
    return "done"
'''

    set_up(project, framework, [case(REFUND)], more + _AGENTS[framework]).run()

    usage = project.table("usage", role="arm", turn=0)
    counts = usage.select("prompt_tokens", "completion_tokens", "cached_tokens")
    assert counts.rows() == [(100, 10, 40)] * 3


_SYNC = """
import asyncio
import inner

LOOPS = set()
create = inner.client.chat.completions.create

async def bound_to_one_loop(**request):
    '''As a connection is that the client keeps open.'''
    LOOPS.add(asyncio.get_running_loop())
    if len(LOOPS) > 1:
        raise RuntimeError("Event loop is closed")
    return await create(**request)

inner.client.chat.completions.create = bound_to_one_loop

def reply(messages):
    text = messages[-1]["content"]
    {}
"""


@pytest.mark.parametrize(
    ("framework", "line"),
    [
        ("pydantic_ai", "return inner.agent.run_sync(text).output"),
        ("agents", "import agents; return agents.Runner.run_sync(inner.agent, text).final_output"),
    ],
)
def test_run_sync_keeps_its_client_on_one_loop(project, framework, line):
    with_a_function(project, framework, _SYNC.format(line)).run()

    assert (called(project), adherence(project)) == (["refund"], [0, 1])


def test_a_client_on_two_loops_is_not_held_against_an_arm(project):
    with_a_function(project, "agents", _SYNC.format("return asyncio.run(inner.ask(text))"))

    with pytest.raises(harness.InputError, match="several event loops"):
        project.run()
