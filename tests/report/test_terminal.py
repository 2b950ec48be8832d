import numpy as np
import pytest

from harness.analysis.analyse import analyse
from harness.analysis.compared_arms import ComparedArms
from harness.core.forecast import ArmForecast, Forecast
from harness.core.instrument import Part
from harness.report.files import write_pages
from harness.report.source import SessionTexts
from harness.store.results import read_run
from tests.support.runs import make_results


def test_the_verdict_leads_and_completion_precedes_the_scores(regression):
    text = " ".join(str(regression).split())
    assert text.startswith(regression.headline)
    order = ["34 of 40 (85%)", "new against old", "drop starts at turn 3", "by turn", "max_turns"]
    places = [text.index(part) for part in order]
    assert places == sorted(places)


def test_the_noise_floor_and_the_judges_agreement_travel_with_the_report(regression):
    agreement = {"human_calibration_kappa": 0.61, "calibration_n": 200}
    instrument = regression.instrument.model_copy(update=agreement)
    text = str(regression.model_copy(update={"instrument": instrument}))
    assert "kappa 0.61 on 200 labels" in text
    assert f"Noise floor: quality {regression.noise_floor.metrics['quality']:.2f}" in text


def test_a_forecast_is_in_every_medium(regression, tmp_path):
    bounds = dict.fromkeys(("stability_interval", "prediction_interval"), (0.1, 0.9))
    arm = ArmForecast(
        rank=1,
        treatment="new",
        forecast=0.47,
        call="higher",
        features={},
        out_of_range=[],
        **bounds,
    )
    forecast = Forecast(
        run="r", map="m", frozen_on="2026-03-01", horizon_days=3, control="old", arms=[arm],
        top_tail=["new"], bottom_tail=["old"],
    )  # fmt: skip
    report = regression.model_copy(update={"forecast": forecast})
    texts = SessionTexts(ComparedArms.of(read_run(report.run)), [report.run])
    write_pages(report, tmp_path, texts)
    pages = [(tmp_path / name).read_text() for name in ("report.md", "report.html")]
    for text in [str(report), *pages]:
        assert "Forecast against old" in text
        assert "+0.47" in text


def test_each_of_23_arms_has_one_line_in_the_ranking(many_arms):
    ranking = str(many_arms).split("\n\n")[1].splitlines()
    ranked = [each.arm for each in many_arms.ranking["quality"]]
    assert [line.split()[0] for line in ranking[-23:]] == ranked


def test_markup_and_control_codes_stay_text(marked_up):
    text = str(marked_up)
    assert "[bold]**b**" in text
    assert "\x1b" not in text


def test_an_outage_is_listed_and_gives_no_verdict(publish):
    old, new = np.full((2, 20, 2), 3.0)
    new[:6] = np.nan
    reasons = {"new": ["server_error"] * 6 + [""] * 14}
    report = publish(make_results({"old": old, "new": new}, end_reasons=reasons))
    text = str(report)
    assert text.startswith("No valid measurement")
    listed = text.split("Excluded sessions")[1].split("\n\n")[0]
    assert listed.count("server_error") == 6


def test_a_run_in_which_nothing_was_scored_still_has_a_report(publish):
    arms = dict.fromkeys(("old", "new"), np.full((3, 2), np.nan))
    report = publish(make_results(arms, end_reasons=dict.fromkeys(arms, "server_error")))
    assert "server_error 3" in str(report)
    assert "server_error" in (report.run / "report.html").read_text()


def test_one_arm_shows_its_means_and_pass_k(publish):
    completed = {"solo": [[1, 1], [1, 0], [0, 0], [1, 1]]}
    report = publish(make_results({"solo": np.full((4, 2, 3), 2.5)}, completed=completed))
    text = " ".join(str(report).split())
    assert "pass^2" in text
    assert "solo 5 of 8 (62%)" in text
    assert "quality solo 2.50" in text


@pytest.mark.parametrize("kind", ["import", "rescore"])
def test_imported_sessions_have_no_depth_and_no_reruns(kind):
    imported = {"id": "logs", "kind": "import", "at": "2026-03-01T00:00:00Z"}
    manifest = {"kind": kind, "rescored_from": imported if kind == "rescore" else None}
    results = make_results({"a": np.ones((3, 2))}, parts={"depth": 1000}, **manifest)
    text = " ".join(str(analyse(results)).split())
    assert ("imported" in text, "depth" in text, "harness noise" in text) == (True, False, False)


def test_the_classifiers_card_travels_with_the_report():
    card = {"informative": True, "auc": 0.71, "auc_ci95": [0.6, 0.8], "credit": "Open data"}
    parts = {"classifier": Part.of("head", 0, card=card)}
    report = analyse(make_results({"a": {"engagement": np.ones((3, 2))}}, parts=parts))
    assert "Classifier: AUC 0.71 [0.60, 0.80]; Open data" in str(report)
