"""Which calls are shared, which never are, and what becomes of the stored replies."""

import asyncio
import os
import random
import shutil
from collections import Counter

import pytest

import harness
from tests.reuse.test_changes import NIGHT
from tests.support.projects import simple_cases
from tests.support.server import failure, is_probe

GATE = {"guardrails": [{"metric": "quality", "margin": 0.5}]}


def twins(nights, revision):
    [arm] = nights.arms("a", revision=revision).values()
    return {"a": arm, "twin": arm}


def test_arms_without_a_revision_are_always_called_and_share_their_user_and_judge(nights):
    nights.project.configure(arms=twins(nights, None))
    assert nights.run() == {"arm": 24, "user": 8, "judge": 12}
    paid = nights.project.table("usage", reused=False).filter(role="judge")
    assert set(paid["arm"]) == {"a"}
    assert nights.run() == {"arm": 24}
    assert nights.run(fresh=True) == NIGHT


def test_a_call_in_flight_is_waited_for(nights):
    nights.project.configure(arms=twins(nights, "1"))
    assert nights.run() == {"arm": 12, "user": 8, "judge": 12}


@pytest.mark.parametrize("failing", ["a", "twin"])
def test_a_shared_call_is_counted_once_though_one_arm_is_tried_again(nights, failing):
    arms = {n: nights.server.role("arm", headers={"X-Arm": n}, retries=0) for n in ("a", "twin")}
    nights.project.configure(simple_cases(12), arms=arms, analysis={"max_excluded": 0.5})
    to_fail = {f"Case {number}: help me." for number in range(6)}

    def fail_once_on_the_last_turn(body):
        opening, arm = body["messages"][0]["content"], nights.server.headers[-1].get("X-Arm")
        if arm == failing and len(body["messages"]) == 5 and opening in to_fail:
            to_fail.remove(opening)
            return failure(500)
        return None

    nights.server.respond = fail_once_on_the_last_turn
    paid = nights.run()
    counted = Counter(nights.project.table("usage", reused=False)["role"])

    assert not to_fail
    assert paid == {"arm": 72 + 6, "user": 24, "judge": 36}
    assert counted == {"arm": 72, "user": 24, "judge": 36}


@pytest.mark.parametrize("seed", range(4))
def test_usage_is_the_same_whichever_lines_of_the_journal_are_lost(nights, seed):
    nights.project.configure(arms=twins(nights, None) | nights.arms("b"))

    def refuse_the_last_case(body):
        return failure(400) if body["model"] == "judge" and "Case 3" in str(body) else None

    nights.server.respond = refuse_the_last_case
    nights.run()
    [segment] = (nights.project.out / "journal").iterdir()
    rng, lines = random.Random(seed), segment.read_bytes().splitlines(keepends=True)
    lost = set(rng.sample(sorted(lines), len(lines) // 3))
    segment.write_bytes(b"".join(b"{}\n" if line in lost else line for line in lines))
    nights.server.respond = lambda body: None
    nights.project.run()
    resumed = nights.project.table("usage").to_dicts()
    shutil.rmtree(nights.project.out)
    nights.run()

    assert resumed == nights.project.table("usage").to_dicts()


@pytest.mark.parametrize(("cases", "exit_code"), [(4, 3), (30, 0)])
def test_identical_arms_are_not_shown_safe_by_too_few_cases(nights, cases, exit_code):
    nights.project.configure(simple_cases(cases), arms=twins(nights, "1"), gate=GATE, depth=0)
    nights.run()
    assert nights.result.exit_code == exit_code
    assert {(each.delta, each.verdict) for each in nights.result.contrasts} == {(0, "cannot_tell")}


def test_repeats_and_reruns_are_samples_of_their_own(nights):
    project = nights.project.configure(arms=nights.arms("a"), repeats=2, depth=0)
    nights.server.respond = lambda body: "The same." if body["model"] == "arm-a" else None
    assert nights.run() == {"arm": 8, "judge": 8}
    for place in ("one", "other"):  # the same name gives the same seed
        out = project.folder / "runs" / place / "noise"
        paid = nights.paid(lambda out=out: harness.noise(project.path, reruns=2, out=out))
        assert paid == {"arm": 16, "judge": 16}


@pytest.mark.parametrize(
    ("role", "bad", "again"),
    [
        ("judge", "I cannot say.", {"judge": 6}),
        ("judge", 500, {"judge": 6}),
        ("user", " ", {"arm": 4, "user": 4, "judge": 4}),
    ],
)
def test_a_failure_is_never_reused(nights, role, bad, again):
    def respond(body):
        if body["model"] != role or "Case 1" not in str(body):
            return None
        return bad if isinstance(bad, str) else failure(bad)

    nights.server.respond = respond
    nights.run(accept_exclusions=True)
    nights.server.respond = lambda body: None
    assert nights.run() == again
    nights.assert_as_fresh()


def test_a_failed_call_in_flight_is_not_shared(nights):
    arms = {name: arm | {"retries": 0} for name, arm in twins(nights, "1").items()}
    nights.project.configure(simple_cases(1), arms=arms, depth=0)
    answers = [failure(500)]
    nights.server.respond = lambda body: answers.pop() if answers and not is_probe(body) else None
    nights.run()
    assert nights.project.session(arm="twin")["end_reason"] == "max_turns"


@pytest.mark.parametrize("model", ["judge", "user", "arm-b"])
def test_a_night_does_not_pass_while_any_model_is_down(nights, model):
    nights.run()
    nights.server.respond = lambda body: failure(500) if body["model"] == model else None
    with pytest.raises(harness.MeasurementError, match=f"500 for {model}"):
        nights.run()


def test_an_arm_is_checked_though_another_has_its_model_and_a_better_header(nights):
    arms = {name: nights.server.role("arm", headers={"X-Team": name}) for name in ("a", "b")}
    nights.project.configure(arms=arms)
    headers = nights.server.headers
    nights.server.respond = lambda _: failure(403) if headers[-1].get("X-Team") == "b" else None
    with pytest.raises(harness.InputError, match=r"arms\.b"):
        nights.run()


def test_each_run_is_whole_and_takes_its_text_with_it(nights):
    nights.run()
    first = nights.project.out
    nights.run()
    shutil.rmtree(first)
    assert nights.run() == {}
    for run in first.parent.glob("night-*"):
        shutil.rmtree(run)
    assert "Answer" not in nights.project.stored_text()
    assert nights.run() == NIGHT


def test_a_run_outside_the_store_is_reused_too(nights):
    harness.run(nights.project.path, nights.project.folder / "elsewhere")
    assert nights.run() == {}


def test_a_run_that_is_deleted_while_another_reuses_it(nights):
    nights.run()
    first = nights.project.out
    nights.project.configure(simple_cases(5)[::-1], concurrency=1)

    async def delete(body):
        if "Case 4" in str(body):
            await asyncio.to_thread(shutil.rmtree, first, ignore_errors=True)

    nights.server.respond = delete
    assert nights.run() == {"arm": 30, "user": 20, "judge": 30}
    nights.assert_as_fresh()


@pytest.mark.parametrize(
    ("pattern", "damage"),
    [
        ("*.jsonl", lambda data: data.replace(b"Answer", b"Answex", 1)),
        ("*.jsonl", lambda data: data[: len(data) // 2]),
        ("*.keys", lambda data: data[:-21]),
        ("*.keys", lambda data: data[:8] + b"\xff" * 8 + data[16:]),
        ("*.json", lambda data: b"{"),
        ("*.json", lambda data: data.replace(b'"format_version":1', b'"format_version":9')),
    ],
)
def test_a_damaged_reply_is_made_again(nights, pattern, damage):
    nights.run()
    tables = nights.tables()
    for path in (nights.project.out / "replies").glob(pattern):
        path.write_bytes(damage(path.read_bytes()))
    assert harness.load_report(nights.project.out).valid
    assert nights.run()
    assert nights.tables() == tables


def test_a_stored_reply_holds_no_secret_and_needs_it_to_be_reused(nights, monkeypatch):
    secret = "tr0ub4dor-and-3-horses"
    monkeypatch.setenv("SHOP_PASSWORD", secret)
    nights.server.respond = lambda body: f"It is {secret}." if body["model"] == "arm-a" else None
    nights.run()
    assert secret not in nights.project.stored_text()
    assert nights.run() == {}
    monkeypatch.delenv("SHOP_PASSWORD")
    assert nights.run() == {"arm": 12}


def test_a_report_tells_what_an_arm_costs_from_what_was_spent(nights):
    price = {"input": 1000, "output": 2000}
    nights.project.configure(arms=nights.arms("a", price=price))
    nights.run()
    nights.project.configure(arms=nights.arms("a", "b", price=price), token_budget=32 * 15 + 1)
    nights.run()
    a, b = (nights.result.arms[name].tokens["arm"] for name in "ab")
    assert (a.calls, a.reused, a.spent, b.reused) == (12, 12, 0, 0)
    assert a.cost == b.cost == b.spent == pytest.approx(0.24)
    assert "of which this run spent 0.24" in (nights.project.out / "report.md").read_text()
    for name in ("usage", "turns"):
        table = nights.project.table(name, timed=True)
        assert set(table.drop_nulls("latency")["arm"]) == {"b"}


def test_a_gate_on_latency_gets_fresh_replies_of_the_arms(nights):
    nights.run()
    nights.project.configure(gate={"guardrails": [{"metric": "latency", "margin": 5}]})
    assert nights.run() == {"arm": 24}


COUNTING = """
    import os

    def count():
        os.environ["AGENT_CALLS"] = str(int(os.environ["AGENT_CALLS"]) + 1)

    async def with_state(messages, state):
        count()
        state["turns"] = state.get("turns", 0) + 1
        return f"Turn {state['turns']}."

    class Bot:
        turns = 0

        async def __call__(self, messages):
            count()
            self.turns += 1
            return f"Turn {self.turns}."

    async def crashing(messages):
        count()
        raise ValueError("no")
"""


@pytest.mark.parametrize(
    ("name", "calls"), [("with_state", [12, 0, 4]), ("Bot", [12, 0, 16]), ("crashing", [4, 4, 4])]
)
def test_an_agent_with_a_revision_goes_on_from_its_state_or_starts_again(
    nights, monkeypatch, name, calls
):
    nights.project.write("counting.py", COUNTING)
    nights.project.configure(arms={"mine": {"agent": f"counting:{name}", "revision": "1"}})
    for depth, expected in zip((2, 2, 3), calls, strict=True):
        monkeypatch.setenv("AGENT_CALLS", "0")
        nights.project.configure(depth=depth)
        nights.run()
        assert int(os.environ["AGENT_CALLS"]) == expected
    monkeypatch.setenv("AGENT_CALLS", "0")  # the agent reads it, so it is a part of the arm
    nights.assert_as_fresh()


def test_a_run_that_reuses_an_agent_depends_on_the_agents_files(nights):
    code = "def reply(messages):\n    return open(__file__[:-3] + '.data').read()\n"
    nights.project.write("reading.py", code)
    nights.project.write("reading.data", "Old.")
    nights.project.configure(arms={"mine": {"agent": "reading:reply", "revision": "1"}})
    nights.run()
    first = nights.project.out
    nights.run()
    shutil.rmtree(first)
    nights.project.write("reading.data", "New.")
    nights.run()
    assert nights.project.session()["messages"][1]["content"] == "New."
