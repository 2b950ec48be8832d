import json
from datetime import date

import numpy as np
import polars as pl
import pytest
from scipy.optimize import least_squares

import harness
from harness import InputError, MeasurementError
from harness.online.experiments import read_history
from harness.online.map import read_map
from harness.online.regression import Regression
from tests.online.tables import FREEZE, synthetic_history, week, write

ONLINE = ["online_delta", "online_low", "online_high"]


def weighted_fit(rows, features):
    """The model as its definition reads, through a general optimiser."""
    values = rows.select(features).to_numpy()
    weights = 1 / (rows["online_high"] - rows["online_low"]).to_numpy()
    late = rows["horizon_days"].to_numpy() == 7

    def residuals(guess):
        forecast = np.where(late, guess[-1], 1) * (values @ guess[:-1])
        return np.sqrt(weights) * (forecast - rows["online_delta"].to_numpy())

    return least_squares(residuals, np.ones(len(features) + 1), x_scale="jac", ftol=1e-14).x


def test_the_map_is_the_weighted_least_squares_fit(history, map_file):
    frozen = read_map(map_file)
    expected = weighted_fit(history.filter(pl.col("date") <= FREEZE), list(frozen.terms))
    assert [term.coefficient for term in frozen.terms.values()] == pytest.approx(
        expected[:-1], 1e-4
    )
    assert [each.factor for each in frozen.horizons] == pytest.approx([1, expected[-1]], 1e-4)
    assert {"offline_delta", "tier_direction", "output_tokens_delta"} <= set(frozen.terms)
    assert (frozen.frozen_on, len(frozen.experiments), frozen.contrasts) == (FREEZE, 12, 96)


def test_a_held_out_forecast_is_that_of_a_fit_without_its_experiment(table):
    history, features = read_history(table), ["offline_delta", "tier_direction"]
    found = Regression(history, features).held_out(features, np.arange(10))
    for held, training in ((3, [0, 1, 2, 4, 5, 6, 7, 8, 9]), (15, range(10))):
        fit = weighted_fit(history.rows.filter(np.isin(history.experiment, training)), features)
        rows = history.rows.filter(history.experiment == held)
        factors = np.where(rows["horizon_days"] == 7, fit[-1], 1)
        expected = factors * (rows.select(features).to_numpy() @ fit[:-1])
        assert found[history.experiment == held] == pytest.approx(expected, abs=1e-4)


def test_changing_outcomes_after_the_freeze_changes_no_forecast(history, table, map_file, tmp_path):
    later = pl.col("date") > FREEZE
    changed = history.with_columns(
        pl.when(later).then(pl.col(name) * 3 - 10).otherwise(name).alias(name) for name in ONLINE
    )
    other = write(tmp_path / "changed.csv", changed)
    assert harness.online_fit(other, freeze=FREEZE).hash == read_map(map_file).hash

    before, after = (harness.online_audit(each, map_file) for each in (table, other))
    assert [(p.offline, p.offline_interval) for p in before.points] == [
        (p.offline, p.offline_interval) for p in after.points
    ]
    assert after.f1_micro < before.f1_micro


def test_the_order_of_rows_has_no_part_in_the_map(history, map_file, tmp_path):
    shuffled = write(tmp_path / "t.parquet", history.sample(fraction=1, shuffle=True, seed=0))
    assert harness.online_fit(shuffled, freeze=FREEZE).hash == read_map(map_file).hash


def test_a_tie_goes_to_fewer_features(history, tmp_path):
    copied = history.with_columns(feature_copy=2 * pl.col("tier_direction"))
    frozen = harness.online_fit(write(tmp_path / "t.csv", copied))
    assert len({"feature_copy", "tier_direction"} & set(frozen.terms)) == 1
    assert frozen.selection.feature_sets == 16
    assert all("offline_delta" in each.features for each in frozen.selection.best)


def test_a_column_that_may_hold_the_outcome_is_no_feature_unless_named(history, tmp_path):
    path = write(tmp_path / "t.csv", history.with_columns(lift="online_delta"))
    frozen = harness.online_fit(path)
    assert "lift" not in frozen.terms
    assert any("Not used: lift" in note for note in frozen.notes)
    assert "lift" in harness.online_fit(path, features=["Lift"]).terms
    with pytest.raises(InputError, match="cannot be a feature"):
        harness.online_fit(path, features=["online_delta"])


def test_a_feature_with_a_blank_is_left_out_and_named(history, tmp_path):
    known = pl.when(pl.col("date") != week(2)).then("output_tokens_delta")
    frozen = harness.online_fit(write(tmp_path / "t.csv", history.with_columns(known)))
    assert "output_tokens_delta" not in frozen.terms
    assert any("output_tokens_delta" in note and "synthetic-002" in note for note in frozen.notes)


def test_without_three_day_results_another_horizon_is_the_reference(history, tmp_path):
    frozen = harness.online_fit(write(tmp_path / "t.csv", history.filter(horizon_days=7)))
    assert (frozen.reference_days, [each.factor for each in frozen.horizons]) == (7, [1])


def test_a_horizon_that_one_experiment_has_gets_a_factor_and_an_interval(history, tmp_path):
    rows = history.filter((pl.col("horizon_days") == 3) | (pl.col("date") == week(4)))
    early, late = harness.online_fit(write(tmp_path / "t.csv", rows)).horizons
    assert late.factor == pytest.approx((7 / 3) ** 0.3, abs=0.25)
    assert late.prediction_half_width > early.prediction_half_width


def test_too_few_experiments_are_refused_with_the_number_needed(table):
    with pytest.raises(InputError, match=r"at least 6 experiments.*Found 4.*add 2 more"):
        harness.online_fit(table, freeze=week(4))


def test_a_freeze_in_the_future_is_refused(table):
    with pytest.raises(InputError, match="future"):
        harness.online_fit(table, freeze=date(2999, 1, 1))


def test_two_instruments_make_no_map(history, tmp_path):
    mixed = history.with_columns(
        instrument=pl.when(pl.col("date") > week(9)).then(pl.lit("new")).otherwise(pl.lit("old"))
    )
    with pytest.raises(InputError, match="synthetic-010 was measured with another instrument"):
        harness.online_fit(write(tmp_path / "t.csv", mixed))


def test_noise_makes_no_map(tmp_path):
    for seed in range(10):
        noise = synthetic_history(seed=seed, experiments=12, horizons=[3], signal=False)
        with pytest.raises(MeasurementError, match="forecast of zero"):
            harness.online_fit(write(tmp_path / "t.parquet", noise), tmp_path / "map.json")
    assert not (tmp_path / "map.json").exists()


def test_after_the_freeze_wrong_calls_go_and_the_prediction_interval_holds(tmp_path):
    covered, wrong, wrong_raw = [], 0, 0
    for seed in range(15):
        path = write(tmp_path / "t.parquet", synthetic_history(seed=seed, horizons=[3]))
        frozen = harness.online_fit(path, freeze=week(20))
        later = read_history(path).where(pl.col("date") > week(20))
        forecast, online = frozen.forecasts(later), later.online
        covered += list(
            abs(online.delta - forecast.delta) <= frozen.horizon(3).prediction_half_width
        )
        wrong += np.sum(forecast.signs * online.signs < 0)
        wrong_raw += np.sum(later.offline.signs * online.signs < 0)
    assert 0.93 <= np.mean(covered) <= 0.98
    assert wrong <= 1 < 250 < wrong_raw


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"frozen_on": "2020-01-01"}, "altered after it was frozen"),
        ({"format_version": 99}, "newer harness"),
        ({"terms": 5}, "is not a map"),
    ],
)
def test_a_map_that_cannot_be_trusted_is_refused(table, map_file, tmp_path, change, cause):
    (tmp_path / "map.json").write_text(json.dumps(json.loads(map_file.read_text()) | change))
    with pytest.raises(InputError, match=cause):
        harness.online_audit(table, tmp_path / "map.json")


def test_a_frozen_map_is_never_replaced(table, map_file):
    content = map_file.read_bytes()
    with pytest.raises(InputError, match="exists"):
        harness.online_fit(table, map_file)
    assert map_file.read_bytes() == content
