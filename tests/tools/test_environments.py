"""An environment is made for each session, read after each turn, and always closed."""

import json
import signal
import sys
import threading

import pytest

import harness
from harness import InputError, MeasurementError
from tests.support.server import completion, failure, is_probe
from tests.tools.asking import ask, logged, replies

WORLD = """
import sqlite3, threading, uuid
import harness

made, closed = [], []

class World:
    def __init__(self, case):
        self.fault = case.metadata.get("fault")
        self.fail_at("start")
        self.db = sqlite3.connect(":memory:")  # which serves only the thread that opened it
        self.db.execute("create table refunds (amount)")
        self.released = threading.Event()
        made.append(self)

    def fail_at(self, place):
        if self.fault == place:
            raise RuntimeError(f"no {place}")

    @harness.tool
    def refund(self, amount: int) -> int:
        '''Refund, and give the total.'''
        if self.fault == "outage":
            raise harness.Unavailable("down")
        if amount < 0:
            raise ValueError("negative")
        self.db.execute("insert into refunds values (?)", [amount])
        return self.total()

    @harness.tool
    async def ticket(self) -> str:
        return uuid.uuid4().hex

    @harness.tool(timeout=0.05)
    def hang(self):
        self.released.wait()

    def total(self):
        return self.db.execute("select total(amount) from refunds").fetchone()[0]

    def state(self):
        self.fail_at("state")
        return {"total": self.total()}

    def reward(self, messages):
        return None if self.fault == "reward" else float("Results" in messages[-1]["content"])

    def close(self):
        self.released.set()
        closed.append(self)
        self.fail_at("close")
"""
REFUND = "refund", {"amount": "5"}
GOAL = [{"state": "total", "equals": 5}, {"state": "reward", "at_least": 1}]


@pytest.fixture
def world(shop):
    shop.write("world.py", WORLD)
    return shop.configure([case("c")], environment="world:World")


def case(name, **more):
    return {"id": name, "opening": ask(REFUND), "goal": GOAL} | more


def all_are_closed():
    module = sys.modules["world"]
    return module.made and sorted(map(id, module.made)) == sorted(map(id, module.closed))


def test_each_session_has_its_own_and_goals_read_it(world):
    world.configure(repeats=3).run()
    assert world.table("sessions")["completed"].to_list() == [True] * 6
    assert json.loads(world.table("turns")["state"][0]) == {"total": 5, "reward": 1}
    assert all_are_closed()


def test_what_a_tool_raises_goes_back_to_the_arm(world):
    world.configure([case("c", opening=ask(("refund", {"amount": -1}), REFUND))]).run()
    assert replies(world) == ['Results: {"error":"ValueError: negative"} | 5.0'] * 2


@pytest.mark.parametrize("fault", ["start", "outage", "state", "reward", "close", "hang"])
def test_a_failing_one_excludes_its_session_and_is_closed(world, fault):
    opening = ask("hang" if fault == "hang" else REFUND)
    world.configure([case("bad", opening=opening, metadata={"fault": fault}), case("good")])
    assert not world.run(accept_exclusions=True).arms["a"].session_end_reason.get("arm_error")
    bad = world.table("sessions", case_id="bad")
    assert bad.select("end_reason", "completed").rows() == [("server_error", None)] * 2
    assert world.table("sessions", case_id="good")["completed"].all()
    assert all_are_closed()


def test_a_failure_to_close_does_not_hide_the_arms_crash(world):
    cases = [case("good"), case("bad", metadata={"fault": "close"})]
    world.configure(cases, arms={"a": {"agent": "bot:crash"}}).run()
    assert world.table("sessions")["end_reason"].to_list() == ["arm_error"] * 2
    assert all_are_closed()


def test_one_that_never_starts_stops_the_run_before_any_call(world):
    with pytest.raises(MeasurementError, match=r"case c: .* RuntimeError: no start \(world.py"):
        world.configure([case("c", metadata={"fault": "start"})]).run()


def test_ctrl_c_closes_those_that_are_open(world, server):
    world.write("world.py", WORLD.replace("closed.append(self)", "print('closed it')"))
    waiting, arrived = threading.Event(), []

    async def never_answer(body):
        if not is_probe(body):
            arrived.append(body)
            if len(arrived) == 2:
                waiting.set()
            await server._loop.create_future()

    server.respond = never_answer
    process = world.configure(arms={name: server.role(name) for name in "ab"}).start()
    while not waiting.wait(0.05):
        assert process.poll() is None, process.communicate()
    process.send_signal(signal.SIGINT)
    assert process.communicate()[1].count("closed it") == 3  # one was made to list the tools


@pytest.mark.parametrize(("tool", "calls_made_again"), [(REFUND, 0), (("ticket", {}), 1)])
def test_a_resume_rebuilds_it_or_starts_again(world, server, tool, calls_made_again):
    def respond(body):
        if is_probe(body):
            return None
        if body["messages"][-1]["role"] == "tool":
            return failure(503) if is_down else body["messages"][-1]["content"]
        function = {"name": tool[0], "arguments": json.dumps(tool[1])}
        return completion({"tool_calls": [{"id": "1", "function": function}]}, "tool_calls")

    server.respond, is_down = respond, True
    world.configure([case("c", goal=GOAL[0])], arms={"a": server.role("a", retries=0)})
    assert world.run().exit_code == 4
    before, is_down = len(server.calls("a")), False
    world.run()
    assert len(server.calls("a")) == before + 1 + calls_made_again
    assert world.session()["completed"] == (tool == REFUND)
    # The check for new weights asks with the tools that the session had, or it would find some.
    asked = [body for body in server.requests if not is_probe(body)]
    assert all(body["tools"] == asked[0]["tools"] for body in asked)


def test_logged_calls_are_made_again_unless_the_case_gives_the_state(world):
    history = logged("refund", {"amount": 2}, "2")
    cases = [
        case("logged", messages=history),
        case("stated", messages=history, state={"total": 2}),
        case("failed", messages=logged("refund", {"amount": 2}, "Error: no")),
        case("stale", messages=logged("refund", {"amount": -2}, "-2")),
    ]
    world.configure(cases, arms={"a": {"agent": "bot:reply"}}).run(accept_exclusions=True)
    assert replies(world)[:3] == ["Results: 7.0", "Results: 5.0", "Results: 5.0"]
    assert "the logged call to refund now gives" in world.session(case_id="stale")["error"]


def test_a_rescore_reads_the_stored_state_and_makes_none(world):
    run = world.run().run
    world.write("checks.py", "def paid(view): return view.state['total'] == 5")
    world.write("world.py", "raise RuntimeError")
    world.write("new.yaml", "checks: [{name: paid, python: 'checks:paid'}]")
    report = harness.rescore(run, world.folder / "new.yaml", world.folder / "runs" / "again")
    assert report.arms["a"].metrics["paid"].mean == 1


def test_its_code_and_data_are_part_of_the_instrument(world):
    reading = "import pathlib; pathlib.Path(__file__).with_name('data.txt').read_text()\n"
    hashes = set()
    for number, (code, data) in enumerate([("", "1"), ("", "1"), ("", "2"), ("x = 1", "2")]):
        world.write("world.py", reading + WORLD + code)
        world.write("data.txt", data)
        hashes.add(world.run(f"run{number}").instrument.hash)
    assert len(hashes) == 3


def test_an_agents_own_tools_reach_its_sessions_environment(shop):
    shop.write(
        "own.py",
        """
        import asyncio, harness

        class Till:
            def __init__(self):
                self.state = {"paid": 0}

        def pay():
            harness.current_environment().state["paid"] += 1

        def blocking(messages):
            pay()
            return "Paid."

        async def threaded(messages):
            await asyncio.to_thread(pay)
            return "Paid."
        """,
    )
    arms = {name: {"agent": f"own:{name}"} for name in ("blocking", "threaded")}
    cases = [case("c", goal={"state": "paid", "equals": 1})]
    shop.configure(cases, arms=arms, environment="own:Till", repeats=2).run()
    assert shop.table("sessions")["completed"].to_list() == [True] * 4


def test_a_case_may_limit_its_tools(world):
    world.write("extra.py", "import harness\n@harness.tool\ndef menu(): return 'tea'")
    arms = {"a": {"agent": "bot:list_tools"}, "b": {"agent": "bot:reply"}}
    cases = [{"id": "c", "opening": ask("menu", REFUND), "tools": ["menu", "ticket"]}]
    world.configure(cases, tools="extra", arms=arms).run()
    listed, called = replies(world)
    assert listed == "menu ticket"
    assert called == """Results: tea | {"error":"there is no tool named 'refund'"}"""
    assert world.table("turns", arm="b")["bad_tool_calls"].to_list() == [1]


@pytest.mark.parametrize(
    ("more", "message"),
    [
        ({"goal": {"never_called": "refnd"}}, "did you mean `refund`"),
        ({"tools": ["refnd"]}, "did you mean `refund`"),
        ({"tools": [], "goal": {"called": "refund"}}, "not among the case's `tools`"),
    ],
)
def test_names_are_checked_against_its_tools(world, more, message):
    with pytest.raises(InputError, match=f"suite.jsonl:2: case wrong: .*{message}"):
        world.configure([case("right"), case("wrong", **more)]).run()


DECLARED = """
declarations = [
    {"type": "function", "function": {"name": "book", "parameters": {
        "type": "object", "required": ["seats"],
        "properties": {"seats": {"$ref": "#/definitions/count"}, "cabin": {"default": "economy"}},
        "definitions": {"count": {"type": "integer"}},
    }}},
    {"name": "undo", "description": "Undo it.", "input_schema": {"type": "object"}},
]

def call_tool(name, arguments, state):
    state[name] = arguments
    return "done"
"""


def test_tools_may_be_declared_in_json_schema(shop):
    shop.write("declared.py", DECLARED)
    opening = ask(("book", {"seats": "two"}), ("book", {"seats": 2}), "undo")
    goal = [
        {"called": "book", "arguments": {"seats": 2, "cabin": "economy"}},
        {"state": "book.seats", "equals": 2},
    ]
    shop.configure([{"id": "c", "opening": opening, "goal": goal}], tools="declared").run()
    assert replies(shop)[0].endswith("""'two' is not of type 'integer'"} | done | done""")
    assert shop.table("turns")["bad_tool_calls"].to_list() == [1, 1]
    assert shop.table("sessions")["completed"].all()


@pytest.mark.parametrize(("nullable", "bad_calls"), [(True, 0), (False, 1)])
def test_null_is_a_good_argument_where_it_is_declared_nullable(shop, nullable, bad_calls):
    shop.write("declared.py", DECLARED.replace('"integer"', f'"integer", "nullable": {nullable}'))
    shop.configure([{"id": "c", "opening": ask(("book", {"seats": None}))}], tools="declared").run()
    assert set(shop.table("turns")["bad_tool_calls"]) == {bad_calls}


def test_a_declaration_that_is_no_schema_is_refused(shop):
    shop.write(
        "declared.py", DECLARED.replace('"integer"', '"int"').replace("definitions", "$defs")
    )
    with pytest.raises(InputError, match="the parameters of book are no JSON Schema"):
        shop.configure(tools="declared").run()
