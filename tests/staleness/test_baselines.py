"""Pins, and the floors that belong to them."""

import shutil

import pytest

import harness
from tests.support.server import digest, verdict


@pytest.fixture
def weights(nightly, server):
    """What stands behind the arm's name: the scores that its replies get."""
    scores = [2]

    def respond(body):
        if body["model"] == "arm":
            return f"Worth {scores[digest(body) % len(scores)]}"
        return verdict(body, next((n for n in range(5) if f"Worth {n}" in str(body)), 2))

    server.respond = respond
    nightly.configure(arms={"a": server.role("arm")})
    return scores


def noise(project, name):
    """Reruns with a fixed seed, which comes from the name of their folder."""
    return harness.noise(project.path, out=project.out.with_name(name))


def test_a_floor_from_before_the_pinned_run_needs_a_revision(nightly, server, weights):
    for revision, has_floor in (({}, False), ({"revision": "1"}, True)):
        nightly.configure(arms={"a": server.role("arm", **revision)})
        harness.noise(nightly.path, reruns=2)
        harness.pin(nightly.run(f"pinned-{has_floor}").run)
        night = nightly.run(f"night-{has_floor}")

        assert bool(night.noise_floor) == has_floor
        assert any("`harness noise` makes new ones" in note for note in night.notes) != has_floor


def test_a_floor_of_later_weights_is_not_the_pinned_runs(nightly, weights):
    harness.pin(nightly.run("pinned").run)
    own = noise(nightly, "own")
    weights[:] = [0, 4]  # with the same mean
    noise(nightly, "later")

    assert nightly.run("night").noise_floor.run_id == own.runs[0].id


def test_a_first_arm_keeps_its_floor_until_it_behaves_otherwise(nightly, server, weights):
    nightly.configure(arms={"a": server.role("arm"), "b": server.role("arm")})
    weights[:] = [0, 4]
    noise(nightly, "erratic")
    assert nightly.run("same").noise_floor

    weights[:] = [2]
    assert nightly.run("steady").noise_floor is None


def test_a_pinned_folder_that_holds_another_run_is_refused(nightly, weights):
    pinned = harness.pin(nightly.run("pinned").run).run
    weights[:] = [0]
    worse = nightly.run("worse").run
    shutil.rmtree(pinned)
    worse.rename(pinned)

    night = nightly.run("night")
    assert night.exit_code == 4 and "no longer holds the run that was pinned" in night.headline
    with pytest.raises(harness.MeasurementError, match="no longer holds"):
        harness.rescore(night.run, nightly.path, pinned.with_name("again"), baseline=True)


@pytest.mark.parametrize(
    ("score", "baseline", "exit_code"), [(2, "auto", 0), (0, "auto", 4), (0, "first_arm", 0)]
)
def test_a_second_arm_does_not_hide_the_first_ones_regression(
    nightly, server, weights, score, baseline, exit_code
):
    harness.pin(nightly.run("pinned").run)
    weights[:] = [score]
    arms = {"a": server.role("arm"), "b": server.role("arm", system_prompt="Be brief.")}
    night = nightly.configure(arms=arms, analysis={"baseline": baseline}).run("night")

    assert (night.exit_code, night.baseline) == (exit_code, "a")
    assert ("a has itself regressed since" in night.headline) == bool(exit_code)


@pytest.mark.parametrize(("score", "exit_code"), [(2, 0), (0, 4)])
def test_a_weaker_assistants_pin_does_not_hide_anothers_regression(
    nightly, server, weights, score, exit_code
):
    weights[:] = [4]
    harness.pin(nightly.run("earlier").run)  # which the arm's own next pin replaces for good
    weights[:] = [2]
    harness.pin(nightly.run("pinned").run)
    weights[:] = [0]
    harness.pin(nightly.configure(arms={"small": server.role("arm")}).run("small").run)
    harness.pin(nightly.configure(arms={"a": server.role("arm")}, limit=10).run("smoke").run)
    weights[:] = [score]
    night = nightly.configure(limit=None, arms={"a": server.role("arm")}).run("night")

    assert (night.exit_code, "is of another assistant" in night.headline) == (exit_code, score == 0)
    harness.pin(night.run)
    assert nightly.run("next").exit_code == 0


AGENT = """
import json, urllib.request

def reply(messages, params):
    body = json.dumps({"model": "arm", "messages": messages}).encode()
    headers = {"Content-Type": "application/json"}
    request = urllib.request.Request(params["url"] + "/chat/completions", body, headers)
    with urllib.request.urlopen(request) as response:
        return json.load(response)
"""


@pytest.mark.parametrize("kind", ["model", "agent"])
def test_a_forgotten_revision_does_not_bring_back_the_old_assistant(nightly, server, weights, kind):
    nightly.write("remote.py", AGENT)
    agent = {"agent": "remote:reply", "params": {"url": server.url}}
    arm = server.role("arm") if kind == "model" else agent
    nightly.configure(arms={"a": arm | {"revision": "1"}})
    harness.pin(nightly.run("pinned").run)

    for number, (score, exit_code, reused) in enumerate(
        [(2, 0, 40), (0, 1, 0), (0, 1, 0), (2, 0, 40)]
    ):
        weights[:] = [score]
        night = nightly.run(f"night-{number}")
        assert (night.exit_code, night.tokens["arm"].reused) == (exit_code, reused)


@pytest.mark.parametrize(
    ("first", "rules"),
    [("other", [{"margin": 1}]), ("a", [{"margin": 3}, {"at_least": 2}]), ("a", [{"margin": 3}])],
)
def test_only_the_pinned_arms_margins_bind_a_first_arm(nightly, server, weights, first, rules):
    harness.pin(nightly.run("pinned").run)
    weights[:] = [1]
    usual = server.respond
    server.respond = lambda body: "Worth 4" if body["model"] == "good" else usual(body)
    gate = {"primary": "quality", "guardrails": [{"metric": "quality", **rule} for rule in rules]}
    arms = {first: server.role("arm"), "b": server.role("good")}

    assert nightly.configure(arms=arms, gate=gate).run("night").exit_code == 0
