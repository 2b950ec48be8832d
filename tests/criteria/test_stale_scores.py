"""Scores that no longer stand, because the case or the judge behind them has changed."""

import pytest

import harness
from harness.core.config.roles import JudgeSpec
from harness.scoring import judge
from tests.support.projects import simple_cases
from tests.support.server import failure

SEEING = {"name": "seeing", "sees": "reference"}


def cases_with(count, **fields):
    return [case | fields for case in simple_cases(count)]


@pytest.mark.parametrize(
    "edit",
    [
        {"reference": "New"},
        {"checklist": ["New?"]},
        {"constraints": [{"name": "n", "never_says": "a"}]},
    ],
)
def test_a_rescore_does_not_pass_over_what_was_corrected_in_the_suite(judged, edit):
    project = judged(SEEING, cases=cases_with(2, reference="Old"), depth=0)
    run = project.run().run
    project.configure(cases=cases_with(3, reference="Old", tags=["new"]))
    assert harness.rescore(run, project.path, run.with_name("grown")).valid

    project.configure(cases=cases_with(2, **{"reference": "Old"} | edit))
    refusal = f"case c0 has another `{next(iter(edit))}`"
    with pytest.raises(harness.InputError, match=refusal):
        harness.rescore(run, project.path, run.with_name("edited"))
    with pytest.raises(harness.InputError, match=refusal):
        harness.rescore_labelled(run, project.path)
    project.configure(suite=None)
    assert harness.rescore(run, project.path, run.with_name("edited")).valid


@pytest.mark.parametrize(
    ("criterion", "fields"),
    [({"name": "q"}, {"checklist": ["Is it so?"]}), ({"name": "q", "when": "Is it so?"}, {})],
)
def test_a_judge_whose_yes_or_no_has_changed_is_another_instrument(judged, criterion, fields):
    def judge_of(name, says):
        def answer(text):
            return says if "Is it so?" in text else 2

        project = judged(criterion, answer=answer, cases=cases_with(6, **fields), depth=0)
        return project.run(name).instrument.parts["judge"].hash

    assert judge_of("first", 1) == judge_of("same", 1) != judge_of("changed", 0)


def test_a_resume_asks_again_what_the_judge_saw_a_reference_for(judged):
    def configure(score, last_score):
        def answer(text):
            if "Truth" not in text:
                return 2
            if "Case 11" not in text:
                return score
            return failure(500) if last_score is None else last_score

        return judged(SEEING, answer=answer, cases=cases_with(12, reference="Truth"), depth=0)

    assert not configure(4, last_score=None).run().valid  # so it stays unfinished
    with pytest.raises(harness.InputError, match="new weights"):
        configure(0, last_score=0).run()
    assert configure(4, last_score=4).run().valid


def test_the_wording_of_a_yes_or_no_question_is_part_of_the_instrument(monkeypatch):
    spec = JudgeSpec(model="judge")
    before = judge.judge_part(spec, None, "json")
    monkeypatch.setattr(judge.yes_or_no, "__defaults__", ("Answer yes or no.", "highest"))
    assert judge.judge_part(spec, None, "json").hash != before.hash
