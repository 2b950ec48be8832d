import csv
from dataclasses import replace
from datetime import UTC, datetime, timedelta

import numpy as np
import polars as pl
import pytest

import harness
from harness import InputError, MeasurementError
from harness.core.manifest import ArmInfo
from harness.online.ledger import read_entries
from harness.online.map import read_map
from harness.online.predict import contrasts, forecast_for_report
from harness.store.results import Results
from harness.store.sealed import verify
from tests.online.tables import FREEZE, write
from tests.support.runs import make_results, write_run

GAINS = {"base": 0, "small": 0.025, "prompt": 0.012, "same": 0, "=big": -0.015}
TIERS = {"small": 1, "=big": 3}


def results(turns=2, tiers=TIERS, **options):
    rng = np.random.default_rng(0)
    usual = rng.uniform(0.3, 0.7, (60, turns))
    noise = rng.normal(0, 0.01, usual.shape)
    scores = {
        arm: usual + gain + (noise - noise.mean()) * (arm != "base") for arm, gain in GAINS.items()
    }
    made = make_results({arm: {"engagement": each} for arm, each in scores.items()}, **options)
    arms = {
        arm: ArmInfo(hash=arm, model=arm, tier=None if tiers is None else tiers.get(arm, 2))
        for arm in GAINS
    }
    return replace(made, manifest=made.manifest.model_copy(update={"arms": arms}))


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return write_run(tmp_path_factory.mktemp("store") / "run", results(), report=False)


@pytest.fixture(scope="module")
def bound_map(table, run):
    harness.online_fit(table, run.parent / "map.json", freeze=FREEZE, instrument=run)
    return run.parent / "map.json"


def test_a_run_exports_its_contrasts(run):
    rows = harness.online_export(run, experiment="march").contrasts
    assert [(row.treatment, row.tier_direction) for row in rows] == [
        ("small", -1),
        ("prompt", 0),
        ("same", 0),
        ("=big", 1),
    ]
    for row in rows:
        assert row.offline_delta == pytest.approx(GAINS[row.treatment], abs=1e-9)
        reach = 1.96 * 0.01 / np.sqrt(120)
        assert row.offline_high - row.offline_low == pytest.approx(2 * reach, rel=0.25)
    assert len(harness.online_export(run, all_pairs=True).contrasts) == 10


def test_style_is_compared_on_the_turns_that_both_arms_reached():
    scores = {"a": np.full((4, 2), 0.5), "b": np.tile([0.6, np.nan], (4, 1))}
    made = make_results(
        {arm: {"engagement": each} for arm, each in scores.items()},
        reply_chars={"a": np.tile([100, 4000], (4, 1)), "b": 200},
    )
    marked = made.turns.with_columns(formatting_marks=pl.when(arm="a").then(1).otherwise(5))
    (row,) = contrasts(replace(made, turns=marked), [("a", "b")], "e")
    assert (row.output_tokens_delta, row.formatting_density_delta) == (25, 15)
    (row,) = contrasts(replace(made, usage=made.usage.filter(arm="a")), [("a", "b")], "e")
    assert row.output_tokens_delta is None


def test_exported_names_stay_text_and_still_join(run, tmp_path):
    harness.online_export(run, tmp_path / "offline.csv", experiment="007")
    with (tmp_path / "offline.csv").open() as file:
        last = list(csv.DictReader(file))[-1]
    assert (last["experiment"], last["treatment"]) == ("'007", "'=big")
    assert float(last["offline_delta"]) < 0
    audit = harness.online_audit(outcomes(tmp_path, "007", 1), offline=tmp_path / "offline.csv")
    assert (audit.contrasts, audit.notes) == (4, [])


def test_arms_are_ranked_by_their_forecasts(run, bound_map, tmp_path):
    made = harness.online_predict(run, bound_map, store=tmp_path)
    assert [(arm.rank, arm.treatment, arm.call) for arm in made.arms] == [
        (1, "=big", "higher"),
        (2, "prompt", "higher"),
        (3, "same", "abstain"),
        (4, "small", "lower"),
    ]
    assert (made.top_tail, made.bottom_tail, made.notes) == (["=big"], ["small"], [])
    terms, best = read_map(bound_map).terms, made.arms[0]
    expected = -0.015 * terms["offline_delta"].coefficient + terms["tier_direction"].coefficient
    assert best.forecast == pytest.approx(expected)
    assert best.prediction_interval[0] < best.stability_interval[0] < best.forecast

    later = harness.online_predict(run, bound_map, horizon_days=7, store=tmp_path)
    assert later.arms[0].forecast == pytest.approx(expected * read_map(bound_map).horizon(7).factor)
    with pytest.raises(InputError, match="no horizon of 14 days; it has: 3, 7"):
        harness.online_predict(run, bound_map, horizon_days=14, store=tmp_path)


def test_a_feature_beyond_the_fitted_range_is_flagged(bound_map, tmp_path):
    wordy = write_run(tmp_path / "run", results(reply_chars={"prompt": 4000}), report=False)
    made = harness.online_predict(wordy, bound_map)
    flagged = {arm.treatment: arm.out_of_range for arm in made.arms if arm.out_of_range}
    assert flagged == {"prompt": ["output_tokens_delta"]}


def test_a_run_from_another_instrument_is_refused_and_not_recorded(bound_map, tmp_path):
    deeper = write_run(tmp_path / "run", results(turns=3), report=False)
    with pytest.raises(InputError, match=r"another instrument.*differs in depth\."):
        harness.online_predict(deeper, bound_map)
    assert not (tmp_path / "forecasts.jsonl").exists()


def test_the_tier_of_another_model_is_never_guessed(bound_map, tmp_path):
    untiered = write_run(tmp_path / "run", results(tiers=None), report=False)
    with pytest.raises(InputError, match="give both arms a `tier`"):
        harness.online_predict(untiered, bound_map)
    given = {"treatment": list(GAINS)[1:], "tier_direction": [-1, 0, 0, 1]}
    made = harness.online_predict(untiered, bound_map, features=write(tmp_path / "f.csv", given))
    assert made.top_tail == ["=big"]


def test_runs_that_cannot_be_forecast(run, tmp_path):
    judged = make_results({"a": np.ones((3, 1)), "b": np.ones((3, 1))})
    with pytest.raises(InputError, match="no engagement scores"):
        contrasts(judged, [("a", "b")], "e")
    outage = results(end_reasons={"small": ["server_error"] * 6 + [""] * 54})
    with pytest.raises(MeasurementError, match="6 of 60 sessions of small"):
        contrasts(outage, [("base", "small")], "e")
    with pytest.raises(InputError, match="inside a sealed run"):
        harness.online_export(run, run / "offline.csv")


def test_a_sweep_is_refused_since_its_cases_differ_in_depth():
    scores = np.array([[0.5, 0.6], [0.4, 0.7], [0.3, np.nan], [0.6, np.nan]])
    arms = {arm: {"engagement": scores} for arm in "ab"}
    sweep = make_results(arms, kind="sweep", end_reasons=dict.fromkeys(arms, ["max_turns"] * 4))
    sweep = replace(sweep, manifest=sweep.manifest.model_copy(update={"mixed_depths": True}))
    with pytest.raises(MeasurementError, match="differ in depth"):
        contrasts(sweep, [("a", "b")], "e")


def outcomes(folder, experiment, days_from_now):
    day = datetime.now(UTC).date() + timedelta(days_from_now)
    rows = {"treatment": list(GAINS)[1:], "online_delta": [-2.0, 1, 0, 3], "online_se": 0.2}
    return write(
        folder / "online.csv", rows | {"experiment": experiment, "date": day, "control": "base"}
    )


@pytest.mark.parametrize(("days", "before", "not_before"), [(2, 4, 0), (0, 0, 4), (-5, 0, 4)])
def test_the_ledger_shows_what_came_first(run, bound_map, tmp_path, days, before, not_before):
    harness.online_export(run, tmp_path / "offline.parquet", experiment="march")
    harness.online_predict(run, bound_map, store="runs")
    table = outcomes(tmp_path, "march", days)
    ledger = harness.online_audit(table, bound_map, offline=tmp_path / "offline.parquet").ledger
    assert (ledger.before, ledger.not_before, ledger.unrecorded) == (before, not_before, 0)
    assert (ledger.agreement.f1_micro == 1) if before else ledger.agreement is None


def test_a_forecast_for_another_run_with_the_same_arm_names_does_not_count(
    run, bound_map, tmp_path
):
    harness.online_export(run, tmp_path / "offline.csv", experiment="march")
    harness.online_predict(write_run(tmp_path / "runs/other", results(), report=False), bound_map)
    audit = harness.online_audit(outcomes(tmp_path, "march", 2), offline=tmp_path / "offline.csv")
    assert (audit.ledger.before, audit.ledger.unrecorded) == (0, 4)


def test_a_torn_line_in_the_ledger_costs_no_other(run, bound_map, tmp_path):
    harness.online_predict(run, bound_map, store=tmp_path)
    with (tmp_path / "forecasts.jsonl").open("ab") as ledger:
        ledger.write(b'{"format_version": 1, "made')
    harness.online_predict(run, bound_map, store=tmp_path)
    entries, broken = read_entries(tmp_path)
    assert (len(entries), broken) == (8, [5])

    (tmp_path / "forecasts.jsonl").write_text('{"format_version": 2}\n')
    with pytest.raises(InputError, match="newer harness"):
        read_entries(tmp_path)


def test_a_report_gets_the_forecast_or_the_reason_for_none(run, bound_map, tmp_path):
    made, notes = forecast_for_report(Results.read(run, verify(run)), bound_map, tmp_path)
    assert (made.top_tail, notes, len(read_entries(tmp_path)[0])) == (["=big"], [], 4)
    made, (note,) = forecast_for_report(results(turns=3), bound_map, tmp_path)
    assert made is None
    assert "another instrument" in note


def test_a_noisy_run_widens_its_prediction_interval(map_file, tmp_path):
    scores = {"old": [[0.1], [0.9], [0.2], [0.8]], "new": [[0.9], [0.1], [0.7], [0.4]]}
    results = make_results({arm: {"engagement": np.array(each)} for arm, each in scores.items()})
    results.manifest.arms.update({arm: ArmInfo(hash=arm, tier=1) for arm in scores})
    run = write_run(tmp_path / "noisy", results)

    (arm,) = harness.online_predict(run, map_file, store=tmp_path).arms
    assert arm.prediction_interval == arm.stability_interval
