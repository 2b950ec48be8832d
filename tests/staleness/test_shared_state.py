"""Sessions that share a database or a file which users' code reaches by itself."""

import sqlite3
from contextlib import closing

import pytest

import harness
from harness.store.sealed import is_sealed
from tests.support.projects import simple_cases

SHOP = """
import json, sqlite3, threading, uuid
from pathlib import Path
import harness
HERE, LOCK, TAKEN = Path(__file__).parent, threading.Lock(), set()

def act(order):
    with LOCK, sqlite3.connect(HERE / "shop.db") as db:
        {}

@harness.tool
def refund(order: str):
    return act(order)

def calling(messages, case):
    if messages[-1]["role"] == "tool":
        return messages[-1]["content"]
    return dict(tool_calls=[dict(function=dict(name="refund", arguments=dict(order=case.id)))])

def by_itself(messages, case):
    return act(case.id)

def showing(messages, case):
    call = dict(name="refund", arguments=dict(order=case.id), result=act(case.id))
    return [dict(tool_calls=[call]), "That is all."]

async def first_come(messages, case):
    was_taken = case.id in TAKEN
    TAKEN.add(case.id)
    return "Too late" if was_taken else "Done"
"""
UPDATES = """changed = db.execute("update orders set paid = 0 where id = ? and paid", [order])
        return "Done" if changed.rowcount else "Too late" """
INSERTS = """changed = db.execute("insert or ignore into refunds values (?)", [order])
        return "Done" if changed.rowcount else "Too late" """
REWRITES = """paid = json.loads((HERE / "paid.json").read_text())
        (HERE / "paid.json").write_text(json.dumps(paid | {order: 0}))
        return "Done" if paid[order] else "Too late" """
ONLY_ADDS = """db.execute("insert into refunds values (?)", [uuid.uuid4().hex])
        cache = json.loads((HERE / "paid.json").read_text()) | {"a" + order: 1}
        (HERE / "paid.json").write_text(json.dumps(cache, sort_keys=True, indent=1))
        return f"Ticket T1-{uuid.uuid4()}" """


@pytest.fixture
def shop(project):
    def write(action, agent, arms="ab", cases=2):
        project.write("shop.py", SHOP.format(action))
        project.write("paid.json", '{"c0": 1, "c1": 1}')
        with closing(sqlite3.connect(project.folder / "shop.db")) as database:
            database.executescript(
                "create table refunds (id unique); create table orders (id, paid);"
                "insert into orders values ('c0', 1), ('c1', 1)"
            )
        return project.configure(
            simple_cases(cases),
            arms={name: {"agent": f"shop:{agent}"} for name in arms},
            tools="shop" if agent == "calling" else None,
            depth=0,
            user=None,
        )

    return write


@pytest.mark.parametrize(
    ("action", "agent"),
    [
        pytest.param(UPDATES, "calling", id="a tool updates"),
        pytest.param(UPDATES, "by_itself", id="an agent updates"),
        pytest.param(REWRITES, "by_itself", id="an agent rewrites"),
        pytest.param(INSERTS, "calling", id="a tool inserts"),
        pytest.param(INSERTS, "showing", id="an agent inserts"),
    ],
)
def test_a_run_whose_sessions_met_has_no_verdict(shop, action, agent):
    project = shop(action, agent)
    for _ in range(2):
        with pytest.raises(harness.InputError, match=r"(shop.db|paid.json).*`environment: "):
            project.run()
    assert not is_sealed(project.out)


def test_a_run_has_no_verdict_if_it_finds_what_the_pinned_one_left(shop):
    project = shop(INSERTS, "calling", arms="a")
    harness.pin(project.run("pinned").run)
    with pytest.raises(harness.InputError, match=r"shop\.db#refunds"):
        project.run("night")


@pytest.mark.parametrize("agent", ["calling", "by_itself"])
def test_a_duckdb_file_may_be_read_but_not_changed(shop, agent):
    """A file with DuckDB's header stands for one, and `truncate` for its native code."""
    action = """import os; os.truncate(HERE / "shop.duckdb", {}); return "Done" """
    project = shop(action.format(20), agent)
    project.write("shop.duckdb", "12345678DUCK12345678")
    assert project.run("read").valid

    project.write("shop.py", SHOP.format(action.format(30)))
    with pytest.raises(harness.InputError, match=r"shop\.duckdb.*`environment: "):
        project.run("changed")


@pytest.mark.parametrize("agent", ["calling", "showing"])
def test_logs_and_caches_that_only_grow_are_no_shared_state(shop, agent):
    project = shop(ONLY_ADDS, agent)
    assert project.run("first").valid and project.run("second").valid


def test_no_arm_always_goes_first(shop):
    project = shop("pass", "first_come", cases=40)
    project.run()
    replies = project.table("sessions", arm="a")["messages"].list.last().struct.field("content")
    assert 12 <= (replies == "Done").sum() <= 28
