import json

import numpy as np
import polars as pl
import pytest
from typer.testing import CliRunner

import harness
from harness.cli.app import app
from harness.scoring.rubric import read_rubric
from tests.judge_trust.rated import RUBRIC, label, use_rubric
from tests.judge_trust.sheets import filled, save_sheet
from tests.support.projects import simple_cases
from tests.support.runs import make_results, write_run
from tests.support.server import verdict


def scores(run, metric="quality"):
    return pl.read_parquet(run / "scores.parquet").filter(metric=metric)


def test_a_calibration_is_part_of_the_instrument_in_rescores_runs_and_gates(project, server):
    use_rubric(project)
    raw = project.configure(cases=simple_cases(20), depth=0).run("raw").run
    sheet = label(raw, project.folder / "sheet.csv")
    fitted = harness.judge_calibrate(raw, sheet)
    (found,) = fitted.criteria
    assert found.held_out.kappa.before == 0 < 0.5 < found.held_out.kappa.after == found.kept.kappa
    assert "calibration: " in CliRunner().invoke(app, ["judge", "calibrate", str(raw)]).stdout

    def rescore(run, name, **settings):
        project.write("new.yaml", json.dumps(settings))
        server.requests.clear()
        return harness.rescore(run, project.folder / "new.yaml", raw.with_name(name))

    applied = rescore(raw, "applied", calibration=str(fitted.path))
    assert not server.requests
    old, new = scores(raw), scores(applied.run)
    assert new["raw_value"].equals(old["value"]) and new["distribution"].equals(old["distribution"])
    assert new["value"].rank().equals(old["value"].rank())
    cuts = list(fitted.cut_points["quality"].values())
    assert new["value"].round().to_list() == np.digitize(old["value"], cuts).tolist()
    assert scores(applied.run, "tone").equals(scores(raw, "tone"))
    assert harness.judge_agreement(applied.run).criteria[0].kappa == found.kept.kappa
    assert harness.judge_calibrate(applied.run).path == fitted.path
    assert harness.judge_agreement(raw).criteria[0].kappa == 0
    with pytest.raises(harness.MeasurementError, match="calibration: none against quality"):
        harness.compare(raw, applied.run)

    # The drift check must go by the raw scores, or this would be another judge.
    gate = {"guardrails": [{"metric": "quality", "margin": 1.5}], "min_kappa": 0.2}
    fresh = project.configure(calibration=str(fitted.path), gate=gate).run("fresh")
    assert (fresh.instrument.hash, fresh.gate.outcome) == (applied.instrument.hash, "pass")
    assert scores(fresh.run).equals(new)

    assert scores(rescore(applied.run, "undone", calibration=None).run).equals(old)
    project.write("rubric.yaml", RUBRIC.replace("kind?", "warm?"))
    judge = project.settings["judge"]
    assert scores(rescore(applied.run, "kept", judge=judge).run).equals(new)
    other = rescore(applied.run, "dropped", judge=judge | {"model": "judge-2"})
    assert "calibration" not in other.instrument.parts and scores(other.run).equals(old)

    def refusal(action, *arguments, **settings):
        server.requests.clear()
        with pytest.raises(harness.InputError, match="calibration: it was fitted") as error:
            action(*arguments, **settings)
        assert not server.calls()
        return str(error.value)

    assert "judge-2" in refusal(rescore, other.run, "refused", calibration=str(fitted.path))
    assert "judge-2" in refusal(project.configure(judge=judge | {"model": "judge-2"}).run, "other")
    use_rubric(project, "Is it fine?")
    assert "criterion 'quality'" in refusal(project.run, "reworded")
    use_rubric(project)
    server.respond = lambda body: verdict(body, 0) if body["model"] == "judge" else None
    assert "as it is now" in refusal(project.run, "new-weights")


def calibrated(folder, judged, truth):
    """Both are arrays of (cases, turns), on a scale of 0 to 4."""
    rubric = read_rubric(harness.Config())
    run = write_run(folder / "runs" / "run", make_results({"a": judged}, rubric=rubric))
    sheet = harness.judge_sample(run, folder / "sheet.csv", turns=truth.shape[1]).path
    return harness.judge_calibrate(run, save_sheet(sheet, filled(sheet, {"a": truth})))


def test_agreement_is_measured_on_cases_that_the_map_did_not_see(tmp_path):
    """Each case has a label of its own, and so a map that saw it would be right every time."""
    truth = np.repeat([0, 0, 0, 1, 2, 3, 4, 4, 4, 4], 3).reshape(10, 3)
    judged = np.linspace(3, 3.9, 10)[:, None].repeat(3, axis=1)
    fitted = calibrated(tmp_path, judged, truth)
    assert (np.digitize(judged, list(fitted.cut_points["quality"].values())) == truth).all()
    assert fitted.criteria[0].kept.kappa < 0.9


def test_whole_scores_that_are_right_stay_as_they_are(tmp_path):
    truth = np.random.default_rng(0).integers(1, 5, (20, 3))
    fitted = calibrated(tmp_path, truth.astype(float), truth)
    line = json.loads(fitted.path.read_text())["maps"]["quality"]["line"]
    assert all(raw == value for raw, value in line) and (line[0], line[-1]) == ([0, 0], [4, 4])
    assert fitted.notes == ["The map is not shown to raise the kappa of quality."]


def through(fitted, scores):
    line = np.array(json.loads(fitted.path.read_text())["maps"]["quality"]["line"])
    return np.interp(scores, *line.T)


@pytest.mark.parametrize("labels", [(3, 4), (3, *[4] * 30), (0, *[4] * 60)])
def test_a_few_false_alarms_on_a_good_arm_do_not_lift_the_lowest_scores(tmp_path, labels):
    rng = np.random.default_rng(0)
    truth = np.resize(labels, (50, 4))
    judged = np.minimum(truth + rng.uniform(-0.2, 0.2, truth.shape), 4).clip(0)
    judged[:12, 1] = rng.uniform(0, 0.1, 12)

    assert (through(calibrated(tmp_path, judged, truth), [0, 0.05, 0.1]) < 0.5).all()


def test_scores_beyond_those_that_were_labelled_still_differ(tmp_path):
    truth = np.random.default_rng(0).integers(5, size=(20, 3))
    fitted = calibrated(tmp_path, 2 + truth / 4, truth)

    mapped = through(fitted, np.linspace(0, 4, 17))
    assert (np.diff(mapped) > 0).all()
    assert mapped[8:13].round().tolist() == [0, 1, 2, 3, 4]
    # A drift of the judge is scaled by this, which the map's fixed ends do not show.
    assert 3 < json.loads(fitted.path.read_text())["maps"]["quality"]["stretch"] < 4


@pytest.mark.parametrize(
    ("shape", "spread", "message"),
    [((9, 5), 1, "45 turns of 9 cases"), ((29, 1), 1, "at least 30"), ((20, 2), 0, "same score")],
)
def test_too_few_labels_or_a_judge_that_never_varies_give_no_map(tmp_path, shape, spread, message):
    truth = np.random.default_rng(0).integers(5, size=shape)
    with pytest.raises(harness.InputError, match=message):
        calibrated(tmp_path, truth * float(spread), truth)
    assert not list(tmp_path.rglob("calibrations"))
