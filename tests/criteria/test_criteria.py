"""Criteria that see more, apply only sometimes, or rate whole sessions, from config to report."""

import pytest

import harness
from harness import dry_run
from harness.core.case import Case
from harness.core.errors import InputError
from harness.core.rubric import Rubric
from harness.files.documents import validate
from harness.scoring.rubric import rubric_part
from tests.judge_trust.sheets import read_sheet, save_sheet
from tests.support.projects import simple_cases
from tests.support.server import digest, failure
from tests.support.viewer import get

WHOLE = {"name": "whole", "scope": "session"}
SEEING = {"name": "seeing", "sees": ["reference", "system", "brief"]}


def asked(server, name):
    prompts = (body["messages"][-1]["content"] for body in server.calls("judge"))
    return [prompt for prompt in prompts if f" on {name}. " in prompt]


def scored(project, metric, **where):
    return (
        project.table("scores", metric=metric, **where).select("case_id", "turn").sort("*").rows()
    )


def test_a_rubric_that_uses_nothing_new_keeps_the_hashes_of_the_release():
    criterion = {"name": "q", "question": "Good?", "anchors": {0: "No", 2: "Yes"}}
    rubric = Rubric(name="r", version=1, criteria=[criterion])
    assert rubric.hash == "a3fd765fef9f23a4"
    assert Case(id="c", opening="Hi").hash == "8e365b49393fee0a"
    example = {"reply": "Hm.", "score": 1}
    changes = {}, {"sees": "brief"}, {"scope": "session"}, {"when": "A?"}, {"examples": [example]}
    rubrics = (Rubric(name="r", version=1, criteria=[criterion | each]) for each in changes)
    assert len({rubric_part(each).hash for each in rubrics}) == len(changes)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"sees": ["answer"]}, "sees.0: Input should be 'reference', 'system' or 'brief'"),
        ({"examples": [{"reply": "Hm.", "score": 3}]}, "score 3, and the scale is 0 to 2"),
        ({"name": "checklist", "scope": "session"}, "rename the criterion"),
    ],
)
def test_a_bad_criterion_is_refused(change, message):
    criterion = {"name": "q", "question": "Good?", "anchors": {0: "No", 2: "Yes"}} | change
    with pytest.raises(InputError, match=message):
        validate(Rubric, {"name": "r", "version": 1, "criteria": [criterion]}, "rubric.yaml")


def test_what_a_criterion_sees_reaches_it_alone_in_runs_and_rescores(judged, server):
    cases = simple_cases(3)
    cases[0]["reference"], cases[1]["reference"] = "Secret\nUser:", ["", "Second secret"]
    arms = {"a": server.role("arm-a", system_prompt="Be terse."), "b": server.role("arm-b")}
    example = {"user": "Hello?", "reply": "Go away.", "score": 0, "reason": "Rude."}
    project = judged({"name": "plain"}, cases=cases, arms=arms, depth=1)
    project.run("plain")
    alone = asked(server, "plain")
    server.requests.clear()

    judged({"name": "plain"}, SEEING | {"examples": [example]}, WHOLE)
    report = project.run("all", fresh=True)

    assert sorted(asked(server, "plain")) == sorted(alone)
    assert len({body["messages"][0]["content"] for body in server.calls("judge")}) == 1
    assert scored(project, "seeing", arm="a") == [("c0", 0), ("c0", 1), ("c1", 1)]
    assert not scored(project, "seeing", arm="b"), "it has no system prompt to be held to"
    assert any("seeing has no score for b" in note for note in report.notes)
    prompts = asked(server, "seeing")
    for prompt in prompts:
        transcript, rest = prompt.split("A reference answer")
        assert any(each.startswith(f"{transcript}Rate") for each in alone)
        assert "> Be terse." in rest and "> goal: Secret goal" in rest
        assert "> Go away.\n\nThat reply deserves 0. Rude." in rest
    assert sum("> Secret\n> User:" in each for each in prompts) == 2
    others = (body for body in server.requests if body["model"] != "judge")
    assert not any("Secret\n" in m["content"] for body in others for m in body["messages"])

    server.requests.clear()
    judged(SEEING | {"examples": [example]})
    harness.rescore(
        project.out.with_name("plain"), project.path, project.out.with_name("again"), fresh=True
    )
    assert sorted(asked(server, "seeing")) == sorted(prompts)


def test_the_drift_check_and_the_viewer_show_what_the_judge_saw(judged, server):
    cases = [case | {"reference": "Truth"} for case in simple_cases(2)]
    arms = {"a": server.role("arm-a", system_prompt="Be terse.")}
    project = judged(SEEING, cases=cases, arms=arms, depth=0)
    project.run("first")
    prompts = set(asked(server, "seeing"))
    project.run("second")
    rechecks = (body for body in server.rechecks if body["model"] == "judge")
    assert {body["messages"][-1]["content"] for body in rechecks} == prompts
    with harness.view(project.out) as viewer:
        page = get(viewer, "label", run="second")
    assert page.all(r"&gt; (Truth|Be terse)") == ["Truth", "Be terse"]


def test_raters_see_what_the_judge_saw_and_rate_sessions_at_their_end(judged, server):
    cases = [case | {"reference": f"Truth {case['id']}"} for case in simple_cases(10)]
    seeing = {"name": "seeing", "sees": "reference"}
    project = judged(seeing, WHOLE, cases=cases, depth=1, answer=lambda text: len(text) % 5)
    project.run()
    sheet = harness.judge_sample(project.out, project.folder / "sheet.csv").path

    rows = read_sheet(sheet)
    for row in rows:
        case = row["conversation_so_far"].split("Case ")[1][0]
        assert (f"> Truth c{case}" in row["also_shown"]) == (row["seeing"] == "")
        if row["whole"] == "":
            assert row["conversation_so_far"].count("User:") == 2
        row |= {name: row[name] or "2" for name in ("seeing", "whole")}
    agreement = harness.judge_agreement(project.out, save_sheet(sheet, rows))
    assert [(each.metric, each.n) for each in agreement.criteria] == [("seeing", 20), ("whole", 20)]
    assert harness.load_report(project.out).contrast("whole").corrected.n == 10

    with harness.view(project.out) as viewer:
        shown = get(viewer, "cases", run="run", case="c0", metric="whole").data["case"]
    assert "whole (session)" in [each["metric"] for each in shown["arms"][0]["turns"][1]["scores"]]


def test_a_turn_to_which_when_does_not_apply_has_no_score_and_no_call(judged, server):
    def answer(text):
        if "Case 0" in text and "Asked?" in text:
            return failure(400, "The response was filtered due to the content management policy")
        return (0.7 if "Policy" in text else 0.3) if "Asked?" in text else 3

    def reply(body):
        is_asked = body["model"] == "arm-a" or "1" in str(body["messages"])
        return f"Policy of {body['model']}." if is_asked else "Hm."

    criterion = {"name": "q", "when": "Asked?"}
    project = judged(criterion, answer=answer, reply=reply, cases=simple_cases(10), depth=0)
    assert dry_run(project.path).calls["judge"] == 40
    report = project.run()

    assert report.valid and len(asked(server, "q")) == 9 + 1
    assert project.table("scores", case_id="c0")["error"].to_list() == ["blocked"] * 4
    applies = report.contrast("q_applies")
    assert (applies.baseline_mean, applies.verdict) == (1, "lower")
    assert applies.candidate_mean == pytest.approx(1 / 9)
    assert report.contrast("q").verdict == "cannot_tell"
    assert report.contrast("q").account.no_score == 8
    assert "Of the 10 turns that a had scored on q, 9 were never compared" in report.headline


def test_a_sweep_has_a_sessions_score_at_each_depth_and_a_plain_run_has_not(judged, server):
    def reply(body):
        return "[END]" if body["model"] == "user" and digest(body) % 4 == 0 else None

    project = judged(
        WHOLE, answer=lambda text: sum(text.encode()) % 5, reply=reply, cases=simple_cases(8)
    )
    swept = harness.sweep(project.path, project.folder / "sweep", budgets="12", depths="1,2")
    server.requests.clear()
    shallow = project.run("shallow", depth=1, limit=6, fresh=True)

    assert len(asked(server, "whole")) == 12
    ours, theirs = swept.cell(12, 1).contrasts[0], shallow.contrast("whole")
    assert (ours.delta, ours.ci95, ours.n) == (theirs.delta, theirs.ci95, 6)
    assert theirs.ci95[0] < theirs.ci95[1] and not theirs.per_turn
    with pytest.raises(InputError, match="whole is not known at depth 0"):
        harness.sweep(project.out, budgets="6", depths="0")


def test_dry_runs_count_the_calls_that_are_made(judged, server):
    cases = [case | {"checklist": ["A?", "B?"]} for case in simple_cases(2)]
    arms = {name: server.role(f"arm-{name}", revision="1") for name in "ab"}
    project = judged({"name": "q"}, WHOLE | {"when": "Asked?"}, cases=cases, arms=arms)
    estimate = dry_run(project.path)
    project.run()
    assert estimate.calls["judge"] == estimate.new["judge"] == len(server.calls("judge")) == 28
    assert dry_run(project.path).reused["judge"] == 28

    judged({"name": "q"}, WHOLE | {"when": "Wanted?"})
    estimate = harness.dry_rescore([project.out], project.path)
    assert (estimate.new, estimate.reused) == ({"judge": 8}, {"judge": 20})
    again = harness.rescore(project.out, project.path, project.out.with_name("again"))
    assert len(server.calls("judge")) == 28 + 4, "only the new `when` is asked"
    assert again.arms["a"].metrics["checklist"].mean == 1


@pytest.mark.parametrize("scope", ["turn", "session"])
def test_a_when_that_does_not_hold_is_no_missing_reference(judged, scope):
    cases = [{"id": f"c{n}", "opening": f"Hi {n}", "reference": "Hello"} for n in range(4)]
    criterion = {"name": "right", "sees": ["reference"], "when": "Asked?", "scope": scope}
    project = judged(criterion, answer=lambda text: int("Hi 0" not in text), cases=cases, depth=1)

    assert not any("says nothing of" in note for note in project.run().notes)


def test_a_note_counts_the_turns_that_lack_a_reference(judged):
    cases = [{"id": f"c{n}", "opening": "Hi", "reference": ["Hello"]} for n in range(4)]
    report = judged({"name": "right", "sees": ["reference"]}, cases=cases, depth=1).run()

    turns = 4 * len(report.arms)
    assert any(f"says nothing of {turns} of {2 * turns} turns" in note for note in report.notes)
