from datetime import date

import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from harness import InputError
from harness.files.values import guarded, unguarded
from harness.online.experiments import read_history, read_online_results
from tests.online.tables import write

KEY = ["experiment", "control", "treatment"]
HEADER = "experiment,date,control,treatment,online_delta,online_low,online_high\n"


@pytest.fixture
def halves(history):
    online = history.select(*KEY, "date", "horizon_days", "^online_.*$")
    return online, history.filter(horizon_days=3).drop(set(online.columns) - set(KEY))


def test_results_as_a_spreadsheet_saves_them(tmp_path):
    path = tmp_path / "results.csv"
    path.write_text(
        "\ufeffWeekly readout;;;;;\r\n\r\n"
        "Experiment;Date;Control;Treatment;Online Delta;Standard Error\r\n"
        "tone;24.03.2024;A;B;1,5%;0,5%\r\n;;;;;\r\n"
    )
    (row,) = read_online_results(path).rows.to_dicts()
    assert (row["date"], row["horizon_days"]) == (date(2024, 3, 24), 3)
    assert (row["online_low"], row["online_high"]) == pytest.approx((0.0052, 0.0248), abs=1e-6)


def test_a_folder_of_exports_joins_to_the_same_history(table, halves, tmp_path):
    online, offline = halves
    (tmp_path / "exports").mkdir()
    for (name,), rows in offline.group_by("experiment"):
        write(tmp_path / "exports" / f"{name}.csv", rows)
    joined = read_history(write(tmp_path / "online.parquet", online), [tmp_path / "exports"])
    whole = read_history(table)
    assert joined.rows.select(whole.rows.columns).equals(whole.rows)
    assert joined.features == whole.features


def test_a_key_on_one_side_only_is_an_error(halves, tmp_path):
    online, offline = halves
    renamed = offline.with_columns(pl.col("experiment").replace("synthetic-002", "second"))
    paths = write(tmp_path / "on.csv", online.filter(treatment="arm-1")), tmp_path / "off.csv"
    write(paths[1], renamed.filter(treatment="arm-1"))
    with pytest.raises(InputError) as refusal:
        read_history(paths[0], paths[1:])
    message = str(refusal.value)
    assert "on.csv:4: arm-1 against control in experiment synthetic-002 has no offline" in message
    assert "off.csv:3: arm-1 against control in experiment second has no online" in message


def test_a_blank_feature_can_be_given_with_the_results(table, history, halves, tmp_path):
    online = halves[0].with_columns(history["tier_direction"])
    offline = write(tmp_path / "off.csv", halves[1].with_columns(tier_direction=None))
    joined = read_history(write(tmp_path / "on.csv", online), [offline])
    assert joined.rows["tier_direction"].equals(read_history(table).rows["tier_direction"])


@pytest.mark.parametrize(
    ("rows", "cause"),
    [
        ("e,2024-01-01,a,b,1,2,0", r":2: online_low: 2 is above"),
        ("e,2024-01-01,a,b,1%,0.5,1.5", r":2: online_delta: 0.01 is outside.*one unit"),
        ("e,2024-01-01,a,b,1,0,", r":2: online_high: is empty"),
        ("e,2024-01-01,a,b,1,0,inf", r":2: online_high: .*not a finite number"),
        ("e,2024-01-01,a,b,1,0,1e300", r":2: online_high: .*over the limit"),
        ("e,,a,b,1,0,2", r":2: date: is empty"),
        ("e,2024-01-01,,b,1,0,2", r":2: control: is empty"),
        ("e,2024-01-01,a,a,1,0,2", r":2: a is its own control"),
        ("e,2024-01-01,a,b,1,0,2\ne,2024-01-01,a,b,2,0,3", r":3: b against a.*already at .*:2"),
        ("", "no rows"),
    ],
)
def test_bad_results_are_refused_with_their_place(tmp_path, rows, cause):
    (tmp_path / "t.csv").write_text(HEADER + rows)
    with pytest.raises(InputError, match=cause):
        read_online_results(tmp_path / "t.csv")


@pytest.mark.parametrize(("cells", "cause"), [(",0.2", "is empty"), ("1,", "its .*standard error")])
def test_a_blank_is_named_by_a_column_that_the_table_has(tmp_path, cells, cause):
    path = tmp_path / "t.csv"
    path.write_text(f"experiment,control,treatment,online_delta,online_se\ne,a,b,{cells}")
    with pytest.raises(InputError, match=f":2: online_delta: {cause}"):
        read_online_results(path)


def test_results_alone_ask_for_the_offline_tables(halves, tmp_path):
    with pytest.raises(InputError, match="--offline"):
        read_history(write(tmp_path / "t.csv", halves[0]))


def test_a_tier_in_place_of_its_direction_is_refused(history, tmp_path):
    with pytest.raises(InputError, match="must be -1, 0 or 1"):
        read_history(write(tmp_path / "t.csv", history.with_columns(tier_direction=2)))


@settings(max_examples=100, derandomize=True, deadline=None)
@given(st.text("'=+-@01e./ a", max_size=5))
def test_guarded_names_come_back_as_they_were(name):
    assert unguarded(guarded(name)) == name
    assert not guarded(name).startswith(("=", "+", "-", "@"))


def test_letter_case_does_not_split_an_experiment(history, table, tmp_path):
    typed = pl.when(pl.col("treatment") == "arm-2").then(pl.col("experiment").str.to_uppercase())
    path = write(tmp_path / "t.csv", history.with_columns(typed.otherwise("experiment")))
    assert read_history(path).rows.equals(read_history(table).rows)
