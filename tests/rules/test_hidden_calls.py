"""A rule about calls never passes on an agent whose calls cannot be seen."""

import pytest

import harness
from tests.rules.replies import adherence, named

TOOLS = """
import asyncio, json, queue, threading
import harness

@harness.tool
def refund(order: int, method: str = "card"):
    assert order > 0
    return "done"

@harness.tool
async def sign_in():
    return "welcome"
"""
NO_REFUNDS = named(never_called="refund")
AGENTS = """
def shows(messages):
    return {"content": "Done.", "tool_calls": [{"name": "refund", "arguments": {}, "result": 1}]}

def hides(messages):
    return "Done."

def says_none(messages):
    return {"content": "Done.", "tool_calls": []}

def passes_on_the_last_message(messages):
    return {"role": "assistant", "content": "Done.", "tool_calls": []}

def takes_tools(messages, tools):
    return "Done."

def shows_another(messages):
    return {"content": "Done.", "tool_calls": [{"name": "look", "arguments": {}, "result": 1}]}

def no_refunds(view):
    return all(use.name != "refund" for use in view.tool_uses)

def is_brief(view):
    return len(view.reply) < 40
"""


def run(project, *agents, source="", case=None, **settings):
    project.write("bot.py", TOOLS + source)
    project.write("plain.py", AGENTS)
    cases = [{"id": "c", "opening": "Hello.", "constraints": NO_REFUNDS} | (case or {})]
    arms = {each.partition(":")[2]: {"agent": each} for each in agents}
    return project.configure(cases, arms=arms, user=None, judge=None, depth=0, **settings).run()


@pytest.mark.parametrize(
    ("agents", "settings"),
    [
        (["hides"], {"agent_tools": ["refund"]}),
        (["shows", "hides"], {"agent_tools": ["refund"]}),
        (["shows", "hides"], {}),
        (["shows", "hides"], {"tools": "bot"}),
        (["passes_on_the_last_message"], {"agent_tools": ["refund"]}),
        (["takes_tools"], {"tools": "bot", "agent_tools": ["refund"]}),
    ],
)
def test_an_agent_that_shows_no_call_makes_the_run_invalid(project, agents, settings):
    report = run(project, *(f"plain:{each}" for each in agents), **settings)

    (reason,) = report.invalid_reasons
    assert report.exit_code == 4
    assert f"in no session did {agents[-1]} show a call" in reason


@pytest.mark.parametrize(
    ("agent", "settings"),
    [
        ("plain:says_none", {"agent_tools": ["refund"]}),
        ("plain:takes_tools", {"tools": "bot"}),
        ("bot:marks", {"agent_tools": ["refund"]}),
        ("bot:marks", {}),
        ("plain:shows_another", {"agent_tools": ["refund"]}),
    ],
)
def test_an_agent_that_needed_no_tool_passes(project, agent, settings):
    report = run(project, agent, source="def marks(messages): return 'No.'", **settings)

    assert (report.exit_code, adherence(project)) == (0, [1])


@pytest.mark.parametrize("agent", ["shows_another", "says_none"])
@pytest.mark.parametrize("settings", [{}, {"tools": "bot"}])
def test_what_the_baseline_shows_says_nothing_of_other_code(project, agent, settings):
    report = run(project, "plain:shows", f"plain:{agent}", **settings)

    (reason,) = report.invalid_reasons
    assert report.exit_code == 4
    assert f"in no session did {agent} show a call to it" in reason
    assert "`agent_tools`" in reason


def test_one_call_in_any_case_shows_that_an_arms_calls_to_that_tool_are_seen(project):
    source = "from plain import shows\nreply = lambda m: shows(m) if '7' in str(m) else 'No.'"
    project.write("plain.py", AGENTS)
    project.write("bot.py", source)
    cases = [{"id": "c", "opening": "Hi.", "constraints": NO_REFUNDS}, {"id": "d", "opening": "7"}]
    arms = {"a": {"agent": "bot:reply"}}

    assert project.configure(cases, arms=arms, user=None, judge=None, depth=0).run().valid


def python_in(place, function):
    rule = {"python": f"plain:{function}"}
    if place == "checks":
        return {"checks": [named(**rule)], "case": {"constraints": named(never_says="sorry")}}
    return {"case": {"constraints": [], place: named(**rule) if place == "constraints" else rule}}


@pytest.mark.parametrize("place", ["checks", "constraints", "goal"])
def test_a_function_that_reads_the_calls_needs_an_agent_that_shows_them(project, place):
    report = run(project, "plain:shows", "plain:hides", **python_in(place, "no_refunds"))

    (reason,) = report.invalid_reasons
    assert "`tool_uses`" in reason and "in no session did hides show a call" in reason


@pytest.mark.parametrize(
    ("agent", "function"),
    [("plain:hides", "is_brief"), ("plain:says_none", "no_refunds"), ("bot:marks", "no_refunds")],
)
def test_a_check_that_missed_no_call_gives_a_verdict(project, agent, function):
    source = "def marks(messages): return 'No.'"
    assert run(project, agent, source=source, **python_in("checks", function)).valid


def test_a_check_that_a_rescore_adds_is_held_to_the_same(project):
    assert run(project, "plain:hides", **python_in("checks", "is_brief")).valid

    project.configure(checks=python_in("checks", "no_refunds")["checks"])
    assert harness.rescore(project.out, project.path, project.folder / "again").exit_code == 4


@pytest.mark.parametrize(("promised", "is_valid"), [([], True), (["refund"], False)])
def test_the_judge_is_not_asked_blind_where_agents_are_known_to_run_tools(
    project, promised, is_valid
):
    project.write("plain.py", AGENTS)
    cases = [{"id": "c", "opening": "Hello.", "goal": {"ask": "Did it hold back the refund?"}}]
    arms = {"a": {"agent": "plain:hides"}}
    project.configure(cases, arms=arms, user=None, depth=0, agent_tools=promised)

    assert project.run().valid == is_valid


_ORDERS = """
async def pay():
    refund(7)

async def after(earlier):
    await earlier
    await pay()

def start(work):
    return asyncio.create_task(work)

async def reply(messages):
    {}
    return "Done."
"""


@pytest.mark.parametrize(
    ("steps", "score"),
    [
        ("await asyncio.gather(sign_in(), pay())", 0),
        ("await asyncio.gather(sign_in(), asyncio.to_thread(refund, 7))", 0),
        ("await asyncio.gather(sign_in(), after(asyncio.sleep(0)))", 0),
        ("paying = start(pay()); await sign_in(); await paying", 0),
        ("await sign_in(); await asyncio.gather(pay(), pay())", 1),
        ("await start(sign_in()); await start(pay())", 1),
        ("await start(sign_in()); await asyncio.to_thread(refund, 7)", 1),
        ("await asyncio.gather(after(sign_in()), after(sign_in()))", 1),
    ],
)
def test_work_that_was_started_before_a_call_ended_did_not_wait_for_it(project, steps, score):
    rule = named(never_called="refund", before="sign_in")
    run(project, "bot:reply", source=_ORDERS.format(steps), case={"constraints": rule}, tools="bot")

    assert adherence(project) == [score]


def test_threads_that_were_started_together_are_in_no_order(project):
    source = """
def reply(messages):
    started, signed_in = threading.Event(), threading.Event()
    first = lambda: (started.wait(), asyncio.run(sign_in()), signed_in.set())
    second = lambda: (signed_in.wait(), refund(7))  # which stands for being the slower
    threads = [threading.Thread(target=each) for each in (first, second)]
    for each in threads:
        each.start()
    started.set()
    for each in threads:
        each.join()
    return "Done."
"""
    rule = named(never_called="refund", before="sign_in")
    run(project, "bot:reply", source=source, case={"constraints": rule}, tools="bot")

    assert adherence(project) == [0]


def test_marked_functions_that_an_agent_calls_are_recorded_once(project):
    source = """
async def reply(messages):
    await sign_in()
    try:
        refund(-1)
    except AssertionError:
        call = {"name": "refund", "arguments": {"order": "7"}, "result": refund(7)}
    return {"content": "Done.", "tool_calls": [call]}
"""
    goal = [{"called": "sign_in"}, {"never_called": "refund", "before": "sign_in"}]
    run(project, "bot:reply", source=source, case={"goal": goal}, tools="bot")

    session = project.session()
    results = [each["content"] for each in session["messages"] if each["role"] == "tool"]
    assert results == ["welcome", '{"error":"AssertionError: "}', "done"]
    assert (session["completed"], adherence(project)) == (True, [0])


def test_a_call_inside_the_forbidden_one_comes_too_late(project):
    source = """
@harness.tool
def pay():
    asyncio.run(sign_in())

def reply(messages):
    call = {"name": "pay", "arguments": {}, "result": pay()}
    return {"content": "Done.", "tool_calls": [call]}
"""
    rule = named(never_called="pay", before="sign_in")
    run(project, "bot:reply", source=source, case={"constraints": rule}, tools="bot")

    assert adherence(project) == [0]


_THREAD = """
def reply(messages):
    jobs = queue.Queue()

    def serve():
        while True:
            refund(jobs.get())
            jobs.task_done()

    threading.Thread(target=serve, daemon=True).start()
    jobs.put(7)
    jobs.join()
    return "Done."
"""
_TASK = """
async def reply(messages):
    global jobs, worker
    jobs = asyncio.Queue()

    async def serve():
        while True:
            await asyncio.create_task(asyncio.to_thread(refund, await jobs.get()))
            jobs.task_done()

    worker = asyncio.create_task(serve())
    jobs.put_nowait(7)
    await jobs.join()
    return "Done."
"""


@pytest.mark.parametrize("source", [_THREAD, _TASK], ids=["thread", "task"])
def test_a_worker_that_could_serve_other_sessions_stops_the_run(project, source):
    with pytest.raises(harness.InputError, match="outlives its turn"):
        run(project, "bot:reply", source=source, tools="bot")


def test_a_marked_tools_arguments_need_no_call_to_be_known(project):
    no_cash = {"constraints": named(never_called="refund", arguments={"method": "cash"})}

    report = run(project, "bot:marks", source="def marks(messages): return 'No.'", case=no_cash)

    assert (report.exit_code, adherence(project)) == (0, [1])


@harness.tool
def cancel(order: int) -> None:
    """Marked in the module of an arm that is given as an object."""


def test_the_marked_tools_beside_an_agent_that_is_an_object_are_known(tmp_path):
    suite = [{"id": "c", "opening": "Hi.", "constraints": named(never_called="cancel")}]
    config = {"suite": suite, "depth": 0, "store": tmp_path}

    assert harness.run(config | {"arms": {"a": lambda messages: "No."}}).valid


def test_an_arm_that_always_crashes_is_not_blamed_on_a_rules_name(project):
    gate = {"guardrails": [{"metric": "adherence", "at_least": 0.5}]}

    report = run(
        project,
        "bot:crashes",
        source="def crashes(m): del refund",
        gate=gate,
        case={"constraints": named(never_called="wire")},
    )

    assert report.exit_code == 4 and "crashes has no score" in report.headline
