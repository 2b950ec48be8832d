import asyncio
import time
from collections import Counter
from email.utils import formatdate
from types import SimpleNamespace

import pytest
from aiohttp import web

import harness
from tests.support.projects import simple_cases
from tests.support.server import Reset, Server, failure, is_probe

KEY = "sk-do-not-store-me-anywhere"


def one_arm(project, cases=1, concurrency=16, **settings):
    arms = {"a": project.server.role("arm-a") | settings}
    return project.configure(
        simple_cases(cases), arms=arms, judge=None, depth=0, concurrency=concurrency
    )


@pytest.mark.parametrize(
    "fault",
    [
        lambda: failure(429),
        lambda: failure(500),
        lambda: Reset,
        lambda: web.Response(text="<html>Gateway</html>"),
        lambda: web.json_response({"choices": []}),
    ],
)
def test_a_passing_fault_is_retried_with_the_same_seed(project, server, fault):
    server.respond = lambda body: fault() if len(server.calls()) == 1 else None

    assert one_arm(project).run().valid
    first, second = server.calls()
    assert first == second


def test_a_request_that_times_out_is_retried_with_the_same_seed_and_timed(project, server):
    server.respond = lambda body: asyncio.sleep(100) if len(server.calls()) == 1 else None

    report = one_arm(project, timeout=1, retries=5).run()
    assert report.valid
    assert report.arms["a"].efficiency.latency.median >= 1
    first, *retries = server.calls()  # on a busy machine, a retry may time out too
    assert retries and all(each == first for each in retries)


@pytest.mark.parametrize("wait", [lambda: "1", lambda: formatdate(time.time() + 2, usegmt=True)])
def test_retry_after_is_obeyed(project, server, wait):
    times = []

    def respond(body):
        times.append(time.monotonic())
        return failure(503, Retry_After=wait()) if len(server.calls()) == 1 else None

    server.respond = respond
    one_arm(project).run()

    assert times[-1] - times[-2] >= 1


@pytest.mark.parametrize(("status", "attempts"), [(500, 3), (400, 1), (401, 1), (404, 1), (302, 1)])
def test_retries_are_bounded_and_refusals_get_none(project, server, status, attempts):
    server.respond = lambda body: None if is_probe(body) else failure(status, Location="/v1/models")

    assert one_arm(project, retries=2).run().exit_code == 4
    assert len(server.calls()) == attempts


@pytest.mark.parametrize("status", [401, 404])
def test_a_wrong_key_or_name_stops_the_run_at_its_start(project, server, status):
    server.respond = lambda body: failure(status) if body["model"] == "judge" else None

    with pytest.raises(harness.InputError, match=f"judge: .* said {status}"):
        project.run()
    assert not server.calls()
    assert project.configure(judge=server.role("judge-mended")).run().valid


def test_a_server_that_answers_to_any_name_is_held_to_its_list(project, server):
    server.listing = [{"id": "another", "owned_by": "llamacpp"}]

    with pytest.raises(harness.InputError, match="serves another, not arm-a"):
        one_arm(project).run()


def test_a_server_that_wants_max_completion_tokens_gets_it(project, server):
    server.respond = lambda b: (
        failure(400, "Use max_completion_tokens") if "max_tokens" in b else None
    )
    one_arm(project, max_tokens=9, extra_body={"seed": None, "top_k": 3}).run()

    assert server.calls()[0].keys() == {"model", "messages", "max_completion_tokens", "top_k"}


def test_a_key_is_sent_and_never_stored(project, server, monkeypatch):
    monkeypatch.setenv("MY_KEY", KEY)
    server.respond = lambda body: None if is_probe(body) else failure(401, f"Bad key {KEY}")
    with_password = server.url.replace("//", f"//me:{KEY}@")
    arms = {
        "header": server.role("arm-a", api_key_env="MY_KEY"),
        "query": server.role("arm-b", base_url=f"{server.url}?key={KEY}"),
        "password": server.role("arm-c", base_url=with_password),
    }
    process = project.configure(arms=arms).start()
    printed = "".join(process.communicate())

    assert process.returncode == 4
    assert f"Bearer {KEY}" in {headers.get("Authorization") for headers in server.headers}
    assert "Bad key [redacted]" in project.stored_text()
    assert KEY not in project.stored_text() + printed


@pytest.mark.parametrize("place", [{"api_key": KEY}, {"extra_body": {"auth": {"api_key": KEY}}}])
def test_a_key_typed_into_the_config_is_refused_without_showing_it(project, place):
    with pytest.raises(harness.InputError, match="api_key_env") as refusal:
        one_arm(project, **place).run()
    assert KEY not in str(refusal.value)


def test_a_missing_key_is_named(project):
    with pytest.raises(harness.InputError, match=r"arms\.a: .* NO_SUCH_KEY is not set"):
        one_arm(project, api_key_env="NO_SUCH_KEY").run()


def test_concurrency_drops_to_what_a_server_takes(project, server):
    async def four_slots(body):
        if server.in_flight > 4:
            refused.append(body)
            return failure(429)
        return await asyncio.sleep(0.02)

    refused = []
    server.respond = four_slots

    assert one_arm(project, cases=200, concurrency=32, retries=6).run().valid
    assert len(refused) < 32 + 200 / 4


def test_timeouts_lower_the_load_on_a_server_that_queues(project, server):
    retries_in_flight = most = 0

    async def answers_only_retries(body):
        nonlocal retries_in_flight, most
        if server.calls().count(body) == 1:
            await asyncio.sleep(100)
        retries_in_flight += 1
        most = max(most, retries_in_flight)
        try:
            await asyncio.sleep(0.1)
        finally:
            retries_in_flight -= 1

    server.respond = answers_only_retries
    report = one_arm(project, cases=64, concurrency=64, timeout=1, retries=5).run()

    assert report.arms["a"].accounting.scored == 64
    assert most <= 32  # it drops to 1, and 64 answers raise it to under 20


def test_a_long_outage_stops_the_run(project, server, monkeypatch):
    monkeypatch.setattr("harness.models.http.OUTAGE_SECONDS", 0)
    server.respond = lambda body: None if is_probe(body) else failure(500)

    with pytest.raises(harness.MeasurementError, match="without a reply, and the same --out"):
        one_arm(project, cases=500).run()
    assert len(server.calls()) < 100


@pytest.mark.parametrize("url", ["127.0.0.1:8000/v1", f"http://127.0.0.1:8000v1?key={KEY}"])
def test_a_mistyped_address_is_refused_without_showing_it(project, url):
    with pytest.raises(harness.InputError, match="expected an address such as") as refusal:
        one_arm(project, base_url=url).run()
    assert KEY not in str(refusal.value)


@pytest.mark.parametrize("cap", [{"requests_per_minute": 1200}, {"tokens_per_minute": 18000}])
def test_a_cap_for_each_minute_is_respected(project, server, cap):
    times = []
    server.respond = lambda body: times.append(time.monotonic())
    one_arm(project, cases=12, **cap).run()

    assert times[-1] - times[0] >= 11 / 20


def test_a_case_sticks_to_its_replica(project, server):
    with Server() as second:
        arms = {name: server.role("arm", base_url=[server.url, second.url]) for name in "ab"}
        project.configure(simple_cases(24), arms=arms).run()
    here, there = (
        Counter(body["messages"][0]["content"] for body in each.calls("arm"))
        for each in (server, second)
    )

    assert here and there
    assert not here.keys() & there.keys()


def test_cases_leave_a_dead_replica_and_return_when_it_recovers(project, server, monkeypatch):
    def now():
        """Time passes only once, halfway through the cases."""
        return 3600 * (len(server.calls()) >= 80)

    def dead_at_first(body):
        if is_probe(body) or now():
            return None
        lost.append(body)
        return Reset

    lost = []
    monkeypatch.setattr("harness.models.endpoint.time", SimpleNamespace(monotonic=now))
    with Server() as second:
        second.respond = dead_at_first
        replicas = [server.url, second.url]
        report = one_arm(project, cases=160, concurrency=1, base_url=replicas).run()

    assert report.arms["a"].accounting.scored == 160
    assert 3 <= len(lost) <= 4  # one more may have been waiting for the slot
    assert len(second.calls()) > len(lost)
    assert second.calls()[-1] not in server.calls()
