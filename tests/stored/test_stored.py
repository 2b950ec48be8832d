"""What format version 1 stored must go on opening.

`v1/` was written against the test server, with made-up labels and a synthetic history. Its runs
were sealed without their pages, to keep them small.
"""

import shutil
from pathlib import Path

import polars as pl
import pytest

import harness
from harness.online.map import read_map
from harness.store.tables import read_sessions


@pytest.fixture(autouse=True)
def stored(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(Path(__file__).with_name("v1"), tmp_path / "v1"))


def test_a_run_opens_with_its_report_and_later_labels():
    report = harness.load_report("runs/first")

    assert report.contrast("quality").delta == -0.3125
    assert report.gate.outcome == "cannot_tell"
    assert report.instrument.human_calibration_kappa == pytest.approx(0.2)


def test_a_run_is_analysed_again_from_its_tables():
    report = harness.compare("runs/first", "runs/first", baseline_arm="a", candidate_arm="b")

    assert report.contrast("quality").delta == pytest.approx(-0.3125)
    assert report.instrument.hash == "cde73c4c75ec6af9"


def test_a_run_is_scored_again_with_its_sessions_whole(server):
    report = harness.rescore("runs/first", harness.Config(judge=server.role("judge-3")), "again")

    assert report.valid
    before, after = ([s.session for s in read_sessions(Path(r))] for r in ("runs/first", "again"))
    assert before == after
    assert after[1].messages[2]["content"] == "Rain in Oslo."


def test_a_suite_keeps_its_hash_and_cassettes_replay():
    changes = {"judge": None, "gate": None, "depth": 0}
    report = harness.run(harness.load_config("harness.yaml").model_copy(update=changes), "replay")

    assert report.suite.scenario_set_hash == "4169217e1586a7ab"
    replayed, recorded = (
        pl.read_parquet(f"{run}/sessions.parquet")["messages"].to_list()
        for run in ("replay", "runs/first")
    )
    assert all(new == old[: len(new)] for new, old in zip(replayed, recorded, strict=True))
    assert [len(messages) for messages in replayed] == [2, 4] * 4


def test_a_pin_is_found():
    config = harness.load_config("harness.yaml")
    nightly = config.model_copy(update={"arms": {"b": config.arms["b"]}})

    assert "runs/first" in harness.dry_run(nightly).baseline


def test_a_bridge_shows_in_the_trend():
    series = [each for each in harness.trend("runs").series if each.metric.name == "quality"]

    assert [[bool(part.seam) for part in each.segments] for each in series] == [[False, True]] * 2


def test_a_frozen_map_keeps_its_hash_and_terms():
    frozen = read_map(Path("map.json"))

    assert frozen.hash == "e26d9dd7cf2c4a92"
    assert frozen.terms["offline_delta"].coefficient == 98.82897835937781


def test_a_pin_whose_goals_were_read_in_the_old_way_is_not_compared_with():
    config = harness.load_config("harness.yaml", depth=0)
    changes = {"judge": None, "gate": None}
    harness.run(config.model_copy(update=changes), "today")

    with pytest.raises(harness.MeasurementError, match="rules: none against version 2"):
        harness.compare("runs/first", "today", common=True)
