import asyncio
import json
import os
import shutil
import threading
from collections import Counter

import polars as pl
import pytest
import ray
from polars.testing import assert_frame_equal
from ray.cluster_utils import Cluster

import harness
from harness.runner.cluster import loopback_only
from tests.support.classifiers import save_model
from tests.support.projects import simple_cases

TABLES = ("sessions", "turns", "scores", "usage")


@pytest.fixture
def two_nodes(monkeypatch):
    monkeypatch.setenv("RAY_USAGE_STATS_ENABLED", "0")
    node = {"num_cpus": 1, "object_store_memory": 80 * 2**20}
    quick_to_notice = {"health_check_initial_delay_ms": 0, "health_check_period_ms": 500}
    head = node | {"include_dashboard": False, "_system_config": quick_to_notice}
    with loopback_only():
        cluster = Cluster(initialize_head=True, head_node_args=head)
        try:
            yield cluster, cluster.add_node(**node)
        finally:
            ray.shutdown()
            cluster.shutdown()


def test_two_nodes_give_the_results_of_one_process_though_one_dies(project, server, two_nodes):
    cluster, second = two_nodes
    project.configure(simple_cases(30), concurrency=8).run("alone")
    expected = {name: project.table(name) for name in TABLES}
    shutil.rmtree(project.out)  # or its calls would be reused
    server.requests.clear()
    writers = []
    removal = threading.Thread(target=cluster.remove_node, args=(second, False))

    async def respond(_):
        if len(server.calls()) == 150 and not writers:
            writers.extend((project.out / "journal").iterdir())
            removal.start()
        await asyncio.sleep(0.05 if len(server.calls()) < 300 else 0)

    server.respond = respond
    project.run("spread", ray=cluster.address)
    removal.join()

    assert len(writers) == 2
    assert len(cluster.list_all_nodes()) == 1
    assert all(project.table(name).equals(table) for name, table in expected.items())
    calls = Counter(json.dumps(body) for body in server.calls())
    # Only those in flight are made again. That is all 8 if Ray put both workers on the lost node.
    assert calls.total() - len(calls) <= 8
    assert server.peak <= 8

    server.respond, server.requests = lambda body: None, []
    project.run("again", ray=cluster.address)
    assert {body["model"] for body in server.calls()} == {"arm-a", "arm-b"}


def test_a_local_cluster_scores_stored_sessions_with_a_classifier_actor(project, server, capfd):
    stored = project.run().run
    model = save_model(project.folder / "classifier")
    config = harness.Config(judge=server.role("judge-2"), engagement={"model": str(model)})
    for name, address in {"alone": None, "spread": "local"}.items():
        harness.rescore(stored, config, project.folder / name, ray=address)
    alone, spread = (
        pl.read_parquet(project.folder / n / "scores.parquet") for n in ("alone", "spread")
    )

    assert alone["metric"].unique().sort().to_list() == ["engagement", "quality"]
    assert_frame_equal(alone, spread)
    assert not ray.is_initialized()
    assert "restart will fail" not in "".join(capfd.readouterr())


def test_recording_on_ray_is_refused(project):
    with pytest.raises(harness.InputError, match="leave out --ray"):
        project.configure(cassettes={"models": "m.jsonl"}).run(ray="local", record=True)


_TILL = """
import os
import harness

class Till:
    def __init__(self, case):
        self.state = {"paid": 0, "process": os.getpid()}
        self.case = case.id

    @harness.tool
    def pay(self) -> None:
        self.state["paid"] += 1

    def close(self):
        with open(os.path.join(os.path.dirname(__file__), "closed.log"), "a") as log:
            print(self.case, self.state["paid"], file=log)

def reply(messages):
    return "Paid." if messages[-1]["role"] == "tool" else {"tool_calls": [{"name": "pay"}]}
"""


def test_nodes_get_a_headers_variable_and_an_environment_for_each_session(
    project, server, two_nodes, monkeypatch
):
    """In one test, since starting a cluster takes longer than both."""
    monkeypatch.setenv("TENANT", "set-after-the-nodes-started")
    arms = {"a": server.role("arm", headers={"X-Tenant": "$TENANT"})}
    project.configure(arms=arms, judge=None, depth=0).run(ray=two_nodes[0].address)

    assert {headers["X-Tenant"] for headers in server.headers} == {"set-after-the-nodes-started"}

    project.write("till.py", _TILL)
    goal = [{"state": "paid", "equals": 1}, {"state": "process", "not_equals": os.getpid()}]
    cases = [{"id": name, "opening": "Pay.", "goal": goal} for name in "xy"]
    arms = {name: {"agent": "till:reply"} for name in "ab"}
    project.configure(cases, arms=arms, environment="till:Till", user=None)

    project.run("till", ray=two_nodes[0].address)

    assert project.table("sessions")["completed"].to_list() == [True] * 4
    closed = Counter((project.folder / "closed.log").read_text().splitlines())
    assert (closed["x 1"], closed["y 1"]) == (2, 2)
