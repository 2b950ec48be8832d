"""Labels that stop a gate stop it in every run that holds the labelled conversations."""

import re

import pytest

import harness
from tests.judge_trust.rated import RUBRIC, use_rubric
from tests.judge_trust.sheets import read_sheet, save_sheet
from tests.support.projects import simple_cases
from tests.support.server import completion, verdict


def saying(ending=lambda case: ""):
    """Arms whose replies name them, and a judge that cannot tell them apart."""

    def respond(body):
        text = " ".join(each["content"] for each in body["messages"])
        if body["model"].startswith("judge"):
            return verdict(body, 2)
        case = re.search(r"Case (\d+)", text)
        return completion(f"I am {body['model']}.{ending(int(case[1]))}") if case else None

    return respond


@pytest.fixture
def labelled(project, server):
    """A run that passes by the judge, and whose candidate people then rate as bad."""
    use_rubric(project)
    server.respond = saying()
    gate = {"guardrails": [{"metric": "quality", "margin": 0.5}]}
    first = project.configure(cases=simple_cases(30), depth=0, gate=gate).run("first")
    assert first.exit_code == 0
    rows = read_sheet(harness.judge_sample(first.run, project.folder / "sheet.csv").path)
    for row in rows:
        row["quality"] = 0 if "arm-b" in row["reply_to_rate"] else 2
    harness.judge_agreement(first.run, save_sheet(project.folder / "sheet.csv", rows))
    return first.run


def test_a_repeat_with_the_same_replies_does_not_pass(project, labelled):
    again = project.run("again")

    assert again.exit_code == 1 and "people's labels make it -2.00" in again.headline


@pytest.mark.parametrize(("arm", "exit_code"), [("a", 0), ("b", 1)])
def test_a_limit_does_not_pass_against_the_labels(project, labelled, arm, exit_code):
    gate = {"guardrails": [{"metric": "quality", "at_least": 1}]}
    report = project.configure(arms={arm: project.settings["arms"][arm]}, gate=gate).run("alone")

    assert report.exit_code == exit_code
    assert ("people's labels make it 0.00" in report.headline) == bool(exit_code)


def test_a_repeat_of_some_of_the_cases_does_not_pass(project, labelled):
    assert project.configure(limit=20).run("fewer").exit_code == 1


def test_a_few_changed_replies_do_not_void_the_other_labels(project, server, labelled):
    server.respond = saying(lambda case: " Truly." * (case < 6))
    report = project.run("changed")

    assert report.exit_code == 1 and report.contrast("quality").corrected.n == 24


def test_labels_say_nothing_of_a_run_in_which_only_some_replies_recur(project, server, labelled):
    server.respond = saying(lambda case: " Truly." * (case < 7))

    assert project.run("changed").contrast("quality").corrected is None


@pytest.mark.parametrize(
    ("old", "new", "exit_code"), [("Is it good?", "Is it any good?", 1), ("2: Good", "3: Good", 0)]
)
def test_labels_outlast_a_criterions_wording_and_not_its_scale(
    project, labelled, old, new, exit_code
):
    project.write("rubric.yaml", RUBRIC.replace(old, new))
    report = harness.rescore(labelled, project.folder / "harness.yaml", labelled.with_name("new"))

    assert report.exit_code == exit_code
