import json
from collections import Counter
from dataclasses import replace

import numpy as np
import pytest
from sklearn.metrics import cohen_kappa_score
from typer.testing import CliRunner

import harness
from harness.agreement.labelling import draw_turns
from harness.analysis.grid import Grid
from harness.analysis.label_corrections import corrected_delta
from harness.analysis.pairs import pair
from harness.cli.app import app
from harness.core.instrument import Part
from tests.judge_trust.sheets import filled, read_sheet, save_sheet, turn_in
from tests.support.runs import make_results, write_run
from tests.support.server import verdict

TRUE_DELTA = -0.2


def biased_world(rng, cases):
    """People find `new` worse, and the judge adds 0.5 to its scores."""
    ease = rng.uniform(0.35, 0.75, (cases, 1))
    truth = {
        arm: rng.binomial(4, ease + shift / 4 + rng.uniform(-0.2, 0.2, (cases, 1)), (cases, 3))
        for arm, shift in (("old", 0), ("new", TRUE_DELTA))
    }
    judged = {
        arm: np.clip(0.8 * truth[arm] + bias + rng.normal(0, 0.4, (cases, 3)), 0, 4)
        for arm, bias in (("old", 0.1), ("new", 0.6))
    }
    return truth, judged


@pytest.fixture(scope="module")
def world(tmp_path_factory):
    truth, judged = biased_world(np.random.default_rng(0), 60)
    folder = tmp_path_factory.mktemp("world")
    results = make_results(judged, id="world")  # which decides the order of the sheet
    run = write_run(folder / "run", results, report=False)
    return run, harness.judge_sample(run, folder / "sheet.csv", cases=40).path, truth, judged


@pytest.fixture
def agreement(world, tmp_path):
    return lambda *sheets: harness.judge_agreement(world[0], sheets, store=tmp_path).criteria[0]


def test_the_sheet_is_blind_and_has_both_arms_of_each_turn(world, tmp_path):
    run, sheet, *_ = world
    rows = read_sheet(sheet)
    turns = [turn_in(row) for row in rows]
    assert set(Counter(turn[1:] for turn in turns).values()) == {2} and len(rows) == 80
    assert {turn for *_, turn in turns} == {0, 1, 2} and max(case for _, case, _ in turns) >= 40
    assert {arm for arm, *_ in turns[::2]} == {arm for arm, *_ in turns[:40]} == {"old", "new"}
    assert not any(row["quality"] or f"Reply {turn_in(row)[2] + 1}" in str(row) for row in rows)
    more = harness.judge_sample(run, tmp_path / "more.csv", cases=50, turns=2).path
    assert {row["turn_id"] for row in rows} < {row["turn_id"] for row in read_sheet(more)}
    with pytest.raises(harness.InputError, match="may hold labels"):
        harness.judge_sample(run, sheet)


def test_kappa_is_scikit_learns_however_the_sheet_was_saved(world, agreement, tmp_path):
    _, sheet, truth, judged = world
    rows = filled(sheet, truth)
    for row in rows[:7]:
        row["quality"] = ""
    people = [row["quality"] for row in rows[7:]]
    judge = [round(judged[arm][case, turn]) for arm, case, turn in map(turn_in, rows[7:])]
    found = agreement(save_sheet(tmp_path / "plain.csv", rows))
    assert found.n == 73 == np.sum(found.confusion)
    assert found.kappa == pytest.approx(cohen_kappa_score(people, judge))
    weighted = cohen_kappa_score(people, judge, labels=range(5), weights="quadratic")
    assert found.weighted_kappa == pytest.approx(weighted)
    gaps = [abs(each.score - each.labels["plain"]) for each in found.worst]
    assert gaps == sorted(gaps, reverse=True) and gaps[0] > 1

    typed = [
        {"Turn ID": row["turn_id"].upper(), "Quality ": f"{row['quality']},0".removeprefix(",0")}
        for row in reversed(rows)
    ]
    other = agreement(save_sheet(tmp_path / "b.csv", typed, "utf-8-sig", delimiter=";"))
    assert (other.kappa, other.confusion) == (found.kappa, found.confusion)


def test_several_raters_may_be_files_rows_or_columns(world, agreement, tmp_path):
    _, sheet, truth, _ = world
    one = filled(sheet, truth)
    two = [row | {"quality": 2 if n % 3 == 0 else row["quality"]} for n, row in enumerate(one)]
    stacked = [row | {"Rater": name} for name, rows in (("r1", one), ("r2", two)) for row in rows]
    beside = [
        a | {"quality": "", "Quality (r1)": a["quality"], "r2 quality": b["quality"]}
        for a, b in zip(one, two, strict=True)
    ]
    results = [
        agreement(save_sheet(tmp_path / "r1.csv", one), save_sheet(tmp_path / "r2.csv", two)),
        agreement(save_sheet(tmp_path / "stacked.csv", stacked)),
        agreement(save_sheet(tmp_path / "beside.csv", beside)),
    ]
    expected = cohen_kappa_score(*([row["quality"] for row in rows] for rows in (one, two)))
    for found in results:
        assert found.between_raters.kappa == pytest.approx(expected)
        assert (found.n, found.kappa, found.raters) == (80, results[0].kappa, results[0].raters)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"quality": 5}, "quality: 5 is not on the rubric's scale of 0 to 4"),
        ({"quality": "good"}, "quality: 'good' is not a"),
        ({"quality": 2.5}, "not a whole number"),
        ({"turn_id": "t123"}, "has this id"),
        ({"turn_id": ""}, "turn_id: it is empty"),
    ],
)
def test_a_bad_label_is_named_with_its_place(world, agreement, tmp_path, change, message):
    rows = filled(world[1], world[2])
    rows[0] |= change
    with pytest.raises(harness.InputError, match=f"bad.csv:2: .*{message}"):
        agreement(save_sheet(tmp_path / "bad.csv", rows))
    assert not list(tmp_path.glob("*/*.json"))


def test_ratings_in_imported_logs_need_no_sheet(project, server):
    chats = [
        {"id": n, "messages": [{"role": "user", "content": f"Say {n % 3}"}, reply]}
        for n in range(12)
        for reply in [{"role": "assistant", "content": "=SUM(A1)", "rating": (0, 2, 2)[n % 3]}]
    ]
    project.write("chats.jsonl", "\n".join(map(json.dumps, chats)))
    imported = project.out.with_name("imported")
    harness.import_logs(project.folder / "chats.jsonl", imported)
    with pytest.raises(harness.InputError, match="harness rescore"):
        harness.judge_agreement(imported)
    server.respond = lambda body: verdict(body, sum(n * (f"Say {n}" in str(body)) for n in (1, 2)))
    harness.rescore(imported, project.path, project.out)

    result = CliRunner().invoke(app, ["judge", "agreement", str(project.out)])
    assert "quality: kappa 0.50" in result.output and "on 12 turns" in result.output
    with pytest.raises(harness.InputError, match="name one of rating with --field"):
        harness.judge_agreement(project.out, field="stars")
    (row, *_) = read_sheet(harness.judge_sample(project.out, project.folder / "s.csv").path)
    assert row["reply_to_rate"] == "Assistant:\n> =SUM(A1)" and "1: No help" in row["how_to_rate"]


def simulated(worlds):
    rng, arms = np.random.default_rng(0), ("old", "new")
    grid = Grid(make_results(biased_world(rng, 400)[1]))
    for seed in range(worlds):
        truth, judged = biased_world(rng, 400)
        grid.values["quality"] = np.array([judged[arm].ravel() for arm in arms])
        labels = np.full((2, 400, 3), np.nan)
        for arm, case_id, _, turn in draw_turns(grid, [arms], "quality", 100, 1, seed):
            case = int(case_id[1:])
            labels[arms.index(arm), case, turn] = truth[arm][case, turn]
        paired = pair(grid, *arms, "quality")
        yield paired, corrected_delta(paired, labels.reshape(2, -1))


def test_a_biased_judge_names_the_wrong_winner_and_100_labelled_cases_cover_the_truth():
    worlds = list(simulated(500))
    assert all(paired.is_above(0) for paired, _ in worlds)
    assert np.mean([c.ci95[0] <= TRUE_DELTA <= c.ci95[1] for _, c in worlds]) >= 0.93
    assert not any(corrected.verdict == "better" for _, corrected in worlds)


def test_later_reports_carry_the_agreement_and_the_corrected_delta(tmp_path):
    truth, judged = biased_world(np.random.default_rng(1), 300)
    results = make_results(judged)
    guardrails = [{"metric": "quality", "margin": 0.5}]
    config = harness.Config(folder=tmp_path, gate={"guardrails": guardrails, "min_kappa": 0.2})
    run = write_run(tmp_path / "runs" / "first", results, config)
    assert harness.load_report(run).gate.outcome == "invalid"

    sheet = harness.judge_sample(run, tmp_path / "sheet.csv", cases=250, turns=3).path
    found = harness.judge_agreement(run, save_sheet(sheet, filled(sheet, truth)))
    report = harness.load_report(run)
    assert report.contrast("quality").verdict == "better"
    assert report.contrast("quality").corrected == found.corrections[0].corrected
    assert found.corrections[0].corrected.verdict == "worse"
    assert "Corrected by people's labels, new is worse" in report.headline
    assert not any("not validated" in note for note in report.notes)

    def later(name, results, min_kappa=0.2):
        gate = config.gate.model_copy(update={"min_kappa": min_kappa})
        settings = config.model_copy(update={"gate": gate})
        return harness.load_report(write_run(run.with_name(name), results, settings))

    others = make_results(judged)
    second = later("second", replace(others, turns=others.turns.with_columns(reply_chars=77)))
    assert second.instrument.human_calibration_kappa == found.criteria[0].kappa
    assert (second.instrument.calibration_n, second.gate.outcome) == (1500, "pass")
    assert second.contrast("quality").corrected is None  # the labels are of other sessions
    assert later("strict", make_results(judged), 0.9).gate.outcome == "invalid"

    new_judge = make_results(judged, parts={"judge": Part.of("org/new", 1)})
    origin = {"rescored_from": results.manifest.origin}
    third = later(
        "third", replace(new_judge, manifest=new_judge.manifest.model_copy(update=origin))
    )
    assert third.instrument.human_calibration_kappa is None
    assert third.contrast("quality").corrected == report.contrast("quality").corrected
    assert "Corrected" in (third.run / "report.html").read_text()


def test_the_arms_may_lie_in_two_runs(tmp_path):
    truth, judged = biased_world(np.random.default_rng(1), 30)
    old, new = (write_run(tmp_path / "runs" / a, make_results({a: judged[a]})) for a in judged)
    sheet = harness.judge_sample(new, tmp_path / "sheet.csv", baseline=old).path
    found = harness.judge_agreement(new, save_sheet(sheet, filled(sheet, truth)), baseline=old)
    assert harness.compare(old, new).contrast("quality").corrected == found.corrections[0].corrected
