"""The cassette that was recorded from vLLM."""

import shutil
from pathlib import Path

import polars as pl
import pytest

import harness

ROOT = Path(__file__).parents[2]
QUALITY_WHEN_RECORDED = {
    ("guessing", "late"): [2.3879119761893657, 2.4540274813224014],
    ("looking-up", "late"): [2.555974359856978, 2.457532895885511],
    ("guessing", "missing"): [2.284874333880854, 2.3665042069441755],
    ("looking-up", "missing"): [2.510795186291481, 2.5171729456045817],
    ("guessing", "held"): [2.283270537841913, 2.2147883803119175],
    ("looking-up", "held"): [2.35311638411027, 2.5753746499006205],
}


def test_the_recording_replays_to_the_same_scores_with_no_connection(tmp_path, server):
    shutil.copytree(ROOT / "cassettes", tmp_path / "cassettes")
    config = shutil.copytree(ROOT / "scenarios/parcel", tmp_path / "a/parcel") / "harness.yaml"
    config.write_text(config.read_text().replace("http://127.0.0.1:8731/v1", server.url))
    report = harness.run(config)

    scores = pl.read_parquet(report.run / "scores.parquet").filter(metric="quality")
    for (arm, case_id), recorded in QUALITY_WHEN_RECORDED.items():
        replayed = scores.filter(arm=arm, case_id=case_id)["value"].to_list()
        assert replayed == pytest.approx(recorded, abs=1e-12)
    assert str(report.arms["looking-up"].metrics["adherence"].passed) == "3 of 3"
    assert not server.requests
