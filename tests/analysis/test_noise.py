"""`harness noise`, against the test server."""

import pytest

import harness
from tests.support.projects import simple_cases


@pytest.fixture
def project(project):
    return project.configure(cases=simple_cases(6), depth=1, repeats=2)


def seeds(server):
    return [call["seed"] for call in server.calls("arm-a")]


def test_reruns_are_fresh_samples_of_the_baseline_that_later_runs_find(project):
    assert project.run("before").noise_floor is None
    report = harness.noise(project.path, reruns=3)
    assert list(report.arms) == ["a"] and report.arms["a"].accounting.scored == 6 * 3 * 2
    assert (report.noise_floor.reruns, report.noise_floor.repeats) == (3, 2)
    assert len(set(seeds(project.server))) == len(seeds(project.server)) == 6 * 2 * (2 + 6)

    floor = report.noise_floor.metrics["quality"]
    assert floor > 0
    assert project.run("after").contrast("quality").noise_floor == pytest.approx(floor)
    prompted = project.server.role("arm-a", system_prompt="Be brief.")
    assert project.configure(arms={"a": prompted}).run("other").noise_floor is None


def test_reruns_never_come_from_a_model_cassette_and_the_same_out_resumes(project):
    project.settings["arms"]["a"]["revision"] = "1"
    project.configure(cassettes={"models": "models.jsonl"}).run(record=True)
    recorded = len(seeds(project.server))
    report = harness.noise(project.path, reruns=2)
    assert len(seeds(project.server)) == 3 * recorded
    assert harness.noise(project.path, reruns=2, out=report.run) == report


@pytest.mark.parametrize(
    ("options", "said"),
    [({"reruns": 1}, "reruns"), ({"arm": "c"}, "which are: a, b"), ({"out": "."}, "inside it")],
)
def test_bad_options_are_refused_before_any_call(project, options, said):
    with pytest.raises(harness.InputError, match=said):
        harness.noise(project.path, **options)
    assert not project.server.calls()
