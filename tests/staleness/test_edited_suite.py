"""A pin and a noise floor outlive an edit of the suite."""

import polars as pl
import pytest

import harness
from harness.report.arms import left_out
from tests.support.projects import simple_cases
from tests.support.server import failure, verdict

GATE = {"guardrails": [{"metric": "quality", "margin": 0.5}]}


@pytest.fixture
def pinned(project, server):
    """A project of 40 cases. The model `bad` fails from case 40 on, and others never do."""

    def respond(body):
        text = str(body["messages"])
        if body["model"] == "no-such-model":
            return failure(404)
        if body["model"] == "judge":
            return verdict(body, 0 if "Go away" in text else 3)
        is_new = any(f"Case {n}:" in text for n in range(40, 60))
        return "Go away." if body["model"] == "bad" and is_new else None

    def pin(arm, cases=40):
        server.respond = respond
        project.configure(simple_cases(cases), depth=0, arms={"a": arm}, gate=GATE)
        harness.pin(project.run(f"pinned-{cases}").run)
        server.requests.clear()
        return project

    return pin


def edited(cases, count):
    return [case | {"opening": "Something else."} for case in cases[:count]] + cases[count:]


def test_the_gate_uses_the_cases_that_both_have_and_names_the_rest(pinned, server):
    project = pinned(server.role("good"))
    report = project.configure(edited(simple_cases(43), 2)[1:]).run("night")

    assert report.exit_code == 0 and report.suite.cases == 38
    assert left_out(report, 200) == [
        "Left out 1 case only in the baseline's run: c0.",
        "Left out 3 cases only in the candidate's run: c40, c41, c42.",
        "Left out 1 case changed between the runs: c1.",
    ]
    assert report.headline.endswith("This leaves out 4 new or changed cases and 1 removed case.")
    assert "declares no `revision`" in harness.dry_run(project.path).baseline


@pytest.mark.parametrize(
    ("cases", "problem"),
    [
        (simple_cases(32), None),
        (simple_cases(31), "only 31 of 40 pinned cases"),
        (edited(simple_cases(40), 9), "only 31 of 40 pinned cases"),
        (simple_cases(80), None),
        (simple_cases(81), "only 40 of 81 cases of the suite"),
    ],
)
def test_too_little_in_common_makes_the_gate_invalid(pinned, server, cases, problem):
    project = pinned(server.role("good")).configure(cases)
    outlook, report = harness.dry_run(project.path).baseline, project.run("night")

    assert report.exit_code == (4 if problem else 0)
    assert ("the gate will be invalid" in outlook) == bool(problem)
    assert not problem or (problem in report.headline and "harness pin NEW" in report.headline)


def test_a_baseline_with_a_revision_plays_the_new_cases_once(pinned, server):
    project = pinned(server.role("good", revision="1"))
    project.configure(edited(simple_cases(60), 1), arms={"a": server.role("bad")})
    report = project.run("night")

    assert report.exit_code == 1 and report.suite.cases == 60
    assert report.played_again.changed == ["c0"] and len(report.played_again.added) == 20
    assert harness.load_report(report.run).played_again == report.played_again
    page = (report.run / "report.html").read_text()
    later = pl.read_parquet(report.played_again.run / "sessions.parquet")["messages"]
    assert all(messages[-1]["content"] in page for messages in later.to_list())
    assert project.run("next").suite.cases == 60
    assert len(server.calls("good")) == 21
    assert list(harness.trend(report.run.parent).left_out) == [str(report.played_again.run)]


def test_a_later_revision_is_never_played_as_the_baseline(pinned, server):
    project = pinned(server.role("good", revision="1"))
    project.configure(simple_cases(45), arms={"a": server.role("good", revision="2")})

    assert "another `revision`" in harness.dry_run(project.path).baseline
    assert project.run("night").played_again is None
    assert len(server.calls("good")) == 45


def test_a_server_that_answers_to_any_name_does_not_play_the_baseline(pinned, server, capsys):
    project = pinned(server.role("good", revision="1"))
    usual = server.respond
    server.respond = lambda body: usual(
        body if body["model"] == "judge" else body | {"model": "bad"}
    )
    project.configure(simple_cases(60), arms={"a": server.role("bad", revision="2")})
    report = project.run("night")

    assert report.exit_code == 3 and report.played_again is None
    assert "its server answers to any name" in capsys.readouterr().err


def test_an_agent_whose_code_has_changed_is_not_the_baseline(pinned, project):
    project.write("old.py", "def reply(messages):\n    return 'Hello.'\n")
    project.write("new.py", "def reply(messages):\n    return 'Hi.'\n")
    pinned({"agent": "old:reply", "revision": "1"})
    project.configure(simple_cases(45), arms={"a": {"agent": "new:reply"}})
    assert project.run("before").suite.cases == 45

    project.write("old.py", "def reply(messages):\n    return 'Go away.'\n")
    project.configure(simple_cases(46))
    assert "its code has changed" in harness.dry_run(project.path).baseline
    assert project.run("after").suite.cases == 40


def test_a_baseline_that_is_no_longer_served_costs_the_night_nothing(pinned, server, capsys):
    project = pinned(server.role("good", revision="1"))
    usual = server.respond
    server.respond = lambda body: failure(404) if body["model"] == "good" else usual(body)
    report = project.configure(simple_cases(45), arms={"a": server.role("next")}).run("night")

    assert report.exit_code == 0 and len(report.left_out.only_in_candidate) == 5
    assert "could not play the new cases" in capsys.readouterr().err


def test_each_suite_in_a_store_keeps_its_own_pin(pinned, server):
    pinned(server.role("good"))
    project = pinned(server.role("good"), cases=10)

    assert project.configure(simple_cases(42)).run("night").suite.cases == 40
    assert project.configure(simple_cases(11)).run("smoke").suite.cases == 10


def test_a_floor_serves_while_it_has_four_fifths_of_the_cases(project, server):
    arms = {"a": server.role("arm-a", revision="1"), "b": server.role("arm-b")}
    harness.noise(project.configure(simple_cases(20), depth=0, arms=arms).path, reruns=2)

    report = project.configure(simple_cases(25)).run("more")
    assert report.noise_floor.metrics["quality"] > 0
    assert "The noise floor comes from reruns of 20 of 25 cases." in report.notes

    report = project.configure(edited(simple_cases(25), 1)).run("too-many")
    assert report.noise_floor is None
    assert any("they have only 19 of 25 cases" in note for note in report.notes)


def test_a_rescore_carries_the_pin_over_after_an_edit(pinned, server):
    project = pinned(server.role("good"))
    night = project.configure(simple_cases(42)).run("night").run
    project.configure(judge=server.role("judge", mode="json"))
    harness.rescore(night, project.path, night.with_name("again"), baseline=True)

    assert project.run("next").exit_code == 0


def test_a_sealed_night_is_not_repeated_after_a_new_pin_on_nearly_its_suite(pinned, server):
    project = pinned(server.role("good", revision="1"))
    project.configure(simple_cases(42)).run("night")
    pinned(server.role("good", revision="1"), cases=41)

    with pytest.raises(harness.InputError, match="pinned-41, which is pinned now"):
        project.configure(simple_cases(42)).run("night")


def test_new_weights_under_the_pinned_revision_do_not_play_the_baseline(pinned, server, capsys):
    project = pinned(server.role("good", revision="1"))
    usual = server.respond
    server.respond = lambda body: (
        usual(body | {"model": "bad"} if body["model"] == "good" else body) or "Reworded."
    )
    report = project.configure(simple_cases(60)).run("night")

    assert report.exit_code == 3 and report.played_again is None
    assert "though it has the same `revision`" in capsys.readouterr().err
