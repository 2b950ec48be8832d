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
