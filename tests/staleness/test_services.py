"""A service behind a check, a rule or a tool changes after the pin, and no hash sees it."""

import sys
from collections import Counter
from random import Random
from types import SimpleNamespace

import pytest

import harness
from tests.support.projects import simple_cases
from tests.support.server import completion, is_probe

CODE = """
import sys

import harness

def ok(view):
    return sys.modules["service"].approves(int(view.case.id[1:]), view.reply)

@harness.tool
def refund(order: int) -> str:
    "Refund an order."
    return sys.modules["service"].refund(order)

@harness.tool
def look(order: int) -> str:
    "Look at an order."
    return "Found."

def agent(messages):
    call = {"id": "1", "type": "function", "function": {"name": "own", "arguments": "{}"}}
    return [
        {"role": "assistant", "content": "", "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "1", "content": sys.modules["service"].refund(0)},
        {"role": "assistant", "content": "Done."},
    ]
"""
CHECK = {"name": "ok", "python": "shop:ok"}
USES = {
    "ok": ({}, [CHECK]),
    "adherence": ({"constraints": {"name": "polite, short", "python": "shop:ok"}}, []),
    "completion": ({"goal": [{"says": "o"}, {"python": "shop:ok"}]}, []),
}


@pytest.fixture
def service(monkeypatch):
    behind = SimpleNamespace(approves=lambda case, reply: case >= 10)
    monkeypatch.setitem(sys.modules, "service", behind)
    return behind


@pytest.fixture
def shop(project, server, service):
    def configure(metric="ok", **settings):
        fields, checks = USES[metric]
        project.write("shop.py", CODE)
        server.respond = lambda body: "Good"
        gate = {"guardrails": [{"metric": metric, "margin": 0.5}]}
        usual = {"arms": {"a": server.role("arm")}, "checks": checks, "gate": gate}
        cases = [case | fields for case in simple_cases(20)]
        return project.configure(cases, depth=0, user=None, judge=None, **usual | settings)

    return configure


@pytest.mark.parametrize("metric", USES)
def test_a_kinder_service_behind_a_check_cannot_pass_a_worse_arm(shop, server, service, metric):
    project = shop(metric)
    pinned = harness.pin(project.run("pinned").run).run
    assert project.run("unchanged").exit_code == 0

    service.approves = lambda case, reply: reply == "Good" or case >= 10
    server.respond = lambda body: "Poor"
    night = project.run("night")
    assert night.exit_code == 4 and "shop:ok now scores" in night.notes[0]
    with pytest.raises(harness.MeasurementError, match="shop:ok now scores"):
        harness.compare(pinned, night.run)
    if metric == "completion":
        assert "play a again" in night.notes[0]
        return
    assert f"harness rescore {pinned}" in night.notes[0]
    harness.rescore(pinned, project.path, pinned.with_name("carried"), baseline=True)
    assert project.run("after").contrast(metric).delta == -0.5


def test_a_rescore_meets_the_pin_as_a_run_does(shop, service):
    project = shop()
    harness.pin(project.run("pinned").run)
    night = project.run("night").run
    service.approves = lambda case, reply: True

    again = harness.rescore(night, project.path, night.with_name("again"))
    assert again.exit_code == 4
    project.write("gate.yaml", "gate: {guardrails: [{metric: ok, margin: 0.9}]}")
    kept = harness.rescore(again.run, project.folder / "gate.yaml", night.with_name("kept"))
    assert kept.exit_code == 4 and "shop:ok now scores" in kept.notes[0]


@pytest.mark.parametrize(
    ("approves", "exit_code"),
    [
        (lambda case, reply: case >= 8, 0),
        (lambda case, reply: case >= 7, 4),
        (lambda case, reply: case >= 13, 4),
        (lambda case, reply: 7 <= case < 19, 0),
        (lambda case, reply: case >= 10 or None, 4),
    ],
)
def test_three_cases_that_move_one_way_show_a_steady_check_to_have_changed(
    shop, service, approves, exit_code
):
    project = shop()
    harness.pin(project.run("pinned").run)
    service.approves = approves
    assert project.run("night").exit_code == exit_code


@pytest.mark.parametrize(("noisy", "exit_code"), [(range(20), 0), (range(12, 16), 4)])
def test_a_noisy_check_has_changed_only_if_that_is_shown(shop, service, noisy, exit_code):
    asked = Counter()

    def approves(case, reply):
        asked[case] += 1
        return Random(f"{case} {asked[case]}").random() < 0.5 if case in noisy else asked[case] > 1

    project, service.approves = shop(), approves
    harness.pin(project.run("pinned").run)
    assert project.run("night").exit_code == exit_code


@pytest.mark.parametrize("afterwards", [lambda: False, lambda: 1 / 0])
def test_a_check_that_works_only_during_its_session_shows_no_change(shop, service, afterwards):
    project, live = shop(), set(range(20))
    service.approves = lambda case, reply: not live.remove(case) if case in live else afterwards()
    harness.pin(project.run("pinned").run)
    live.update(range(20))
    assert project.run("night").exit_code == 0


def test_a_check_with_a_revision_is_not_run_again(shop, service):
    project, asked = shop(checks=[CHECK | {"revision": "1"}]), []
    service.approves = lambda case, reply: not asked.append(case)
    harness.pin(project.run("pinned").run)
    assert project.run("night").exit_code == 0 and len(asked) == 40


def test_what_a_check_writes_when_it_runs_again_is_its_own(shop):
    project = shop()
    project.write(
        "shop.py",
        """
        from pathlib import Path
        from threading import Lock
        COUNT, LOCK = Path(__file__).with_name("count"), Lock()

        def ok(view):
            with LOCK:
                return bool(COUNT.write_text(COUNT.read_text() + "."))
        """,
    )
    project.write("count", ".")
    harness.pin(project.run("pinned").run)
    assert [project.run(night).exit_code for night in "12"] == [0, 0]


def calling(*tools):
    def respond(body):
        done = sum(each["role"] == "tool" for each in body["messages"])
        if is_probe(body) or done == len(tools):
            return "Good"
        order = body["messages"][0]["content"].split()[1].rstrip(":")
        function = {"name": tools[done], "arguments": f'{{"order": {order}}}'}
        call = {"id": f"call{done}", "type": "function", "function": function}
        return completion({"content": None, "tool_calls": [call]}, "tool_calls")

    return respond


def stamped(day):
    return lambda order: (
        f"Refund r-{Random(f'{day}{order}').getrandbits(64):x} on {day}, "
        f"code {''.join(Random(f'{order}{day}').choices('ABCDEF', k=6))}, "
        f"{Random(f'{day} {order}').choice(['sent', 'busy'])}"
    )


def metered(night):
    return lambda order: (
        f"Ticket {1000 * night + order} at 0{night}:30 on 2027-01-0{night} ({night}.1.2027, "
        f"{night} January 2027), found in {night}.5 ms. "
        f'{{"created": {1_800_000_000 + night}, "latency_ms": {night}, "shardId": {night}}}'
    )


@pytest.mark.parametrize(
    ("before", "now", "tools", "exit_code"),
    [
        (lambda n: "denied" if n < 9 else "paid", lambda n: "paid", ["refund"], 4),
        (lambda n: "denied" if n < 8 else "paid", lambda n: "paid", ["refund"], 0),
        (lambda n: 1 / 0, lambda n: "paid", ["refund"], 4),
        (lambda n: "denied", lambda n: "paid", ["look", "refund"], 0),
        (lambda n: f'{{"paid":{n}.5}}', lambda n: f'{{"paid":{n + 1}.5}}', ["refund"], 4),
        (lambda n: "Paid $1,200.", lambda n: "Paid $950.", ["refund"], 4),
        (lambda n: 3, lambda n: 4, ["refund"], 4),
        (lambda n: f"stock {n % 2}", lambda n: f"stock {1 - n % 2}", ["refund"], 0),
        (metered(1), metered(2), ["refund"], 0),
        (stamped("Sat Jan 30 09:00 AM"), stamped("Monday 1 February 9:10 PM"), ["refund"], 0),
    ],
)
def test_tools_must_answer_the_same_calls_alike(
    shop, server, service, before, now, tools, exit_code
):
    project = shop(tools="shop")
    server.respond, service.refund = calling("refund"), before
    harness.pin(project.run("pinned").run)
    server.respond, service.refund = calling(*tools), now

    night = project.run("night")
    assert night.exit_code == exit_code
    assert not exit_code or ("the tool refund" in night.notes[0] and "again" in night.notes[0])


@pytest.mark.parametrize("declared", [None, ["own"]])
def test_an_agents_own_tools_are_its_own_to_change(shop, service, declared):
    project = shop(tools="shop", arms={"a": {"agent": "shop:agent"}}, agent_tools=declared)
    service.refund = lambda order: "denied"
    harness.pin(project.run("pinned").run)
    service.refund = lambda order: "paid"
    assert project.run("night").exit_code == 0
