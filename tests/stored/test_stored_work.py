"""A whole store of format version 1 opens, with the work that was under way in it.

`v1_store/` was written against the test server, with made-up labels. Its pages were left out, to
keep it small. Each unfinished run met an outage part of the way through.
"""

import json
import shutil
from pathlib import Path

import polars as pl
import pytest

import harness
from harness.store.sealed import sealed_runs
from harness.store.tables import read_cases, read_sessions
from tests.curate import chats
from tests.support.server import is_probe

UPGRADE_STEP = "finish it with that release, or name a new --out"


@pytest.fixture(autouse=True)
def stored(tmp_path, monkeypatch, server):
    monkeypatch.chdir(shutil.copytree(Path(__file__).with_name("v1_store"), tmp_path / "store"))
    for config in Path().glob("*.yaml"):
        config.write_text(config.read_text().replace("http://127.0.0.1:8000/v1", server.url))


def assert_same_tables(one, other):
    """In the columns of format 1, since what it recorded has only the default of a later one."""
    for name in ("sessions", "turns", "scores", "usage"):
        columns = list(pl.read_parquet_schema(f"runs/first/{name}.parquet"))
        first, second = (pl.read_parquet(f"{run}/{name}.parquet")[columns] for run in (one, other))
        assert first.equals(second), name


def contents(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


def test_every_sealed_run_opens_whole():
    sizes = {
        run.name: (len(list(read_cases(run))), len(list(read_sessions(run))))
        for run in sealed_runs(Path("runs"))
        if harness.load_report(run).valid
    }

    assert sizes == {"first": (4, 8), "noise": (4, 12), "run": (10, 30)}


def test_the_noise_floor_and_the_labels_are_found_by_a_new_analysis():
    report = harness.compare("runs/first", "runs/first", baseline_arm="a", candidate_arm="b")

    assert report.contrast("quality").noise_floor == pytest.approx(1.447, abs=0.001)
    assert report.instrument.human_calibration_kappa == 0


def test_the_pin_is_found():
    config = harness.load_config("harness.yaml")
    nightly = config.model_copy(update={"arms": {"b": config.arms["b"]}})

    assert "runs/first" in harness.dry_run(nightly).baseline


def test_a_sweep_is_worked_out_again_with_no_call(server):
    sweep = harness.sweep("runs/sweep/run", "again", budgets=[10], depths=[0, 1])

    assert [(each.depth, each.top_k) for each in sweep.recommendations] == [(1, 5)]
    assert not server.requests


def test_an_unfinished_run_resumes_with_only_the_calls_that_it_lacks(server):
    assert harness.run("scripted.yaml", "runs/unfinished-scripted").valid
    assert len(server.calls()) == 2

    harness.run("scripted.yaml", "fresh")
    assert_same_tables("runs/unfinished-scripted", "fresh")


def test_a_run_that_could_not_seal_a_large_session_resumes():
    [segment] = Path("runs/unfinished-scripted/journal").iterdir()
    lines = [json.loads(line) for line in segment.read_text().splitlines()]
    session = next(line[2]["session"] for line in lines if line[1] == "result")
    session["messages"][1]["content"] = "x" * 1_100_000
    segment.write_text("".join(json.dumps(line) + "\n" for line in lines))

    assert harness.run("scripted.yaml", "runs/unfinished-scripted").valid
    assert (
        pl.read_parquet("runs/unfinished-scripted/turns.parquet")["reply_chars"].max() == 1_100_000
    )


def test_a_run_that_stops_early_goes_on_from_its_look(server):
    assert harness.run("early.yaml", "runs/unfinished-early", stop_early=True).valid
    resumed_calls = len(server.calls())

    harness.run("early.yaml", "fresh", stop_early=True)
    assert_same_tables("runs/unfinished-early", "fresh")
    assert resumed_calls == len(server.calls()) - resumed_calls - 25


def test_a_run_resumes_with_its_tools_state(server):
    call = {
        "id": "x",
        "type": "function",
        "function": {"name": "add", "arguments": '{"amount": 2}'},
    }

    def respond(body):
        calls_a_tool = not is_probe(body) and body["messages"][-1]["role"] == "user"
        return {"content": None, "tool_calls": [call]} if calls_a_tool else None

    server.respond = respond
    assert harness.run("tools.yaml", "runs/unfinished-tools").valid
    assert len(server.calls()) == 4

    for stored in read_sessions(Path("runs/unfinished-tools")):
        assert [m["content"] for m in stored.session.messages if m["role"] == "tool"] == ["2", "4"]


def test_an_unfinished_rescore_does_not_mix_two_readings_of_the_judge(server):
    before = contents("runs/unfinished-rescore")

    with pytest.raises(harness.InputError, match=rf"different instrument\.judge.*{UPGRADE_STEP}"):
        harness.rescore("runs/first", "judge.yaml", "runs/unfinished-rescore")
    assert contents("runs/unfinished-rescore") == before
    assert not server.calls()


def test_scores_that_the_old_parser_read_are_compared_only_after_a_rescore():
    harness.rescore("runs/first", "harness.yaml", "again")
    harness.rescore("runs/first", "harness.yaml", "once-more")

    with pytest.raises(harness.MeasurementError, match=r"\(judge: .*harness rescore"):
        harness.compare("runs/first", "again")
    assert harness.compare("once-more", "again").valid


def test_a_curation_is_extended_from_its_ratings(server):
    server.respond = chats.judge
    before = Path("curated/suite.jsonl").read_text()

    assert harness.curate_suite("log.jsonl", "harness.yaml", 3, "curated/suite.jsonl").cases == 3
    assert Path("curated/suite.jsonl").read_text().startswith(before)
    assert len(server.calls()) == 1  # the new case's brief


def test_a_run_whose_prompt_has_changed_is_refused_and_left_for_its_own_release(server):
    before = contents("runs/unfinished-simulated")

    with pytest.raises(harness.InputError, match=rf"different .*instrument\.user.*{UPGRADE_STEP}"):
        harness.run("harness.yaml", "runs/unfinished-simulated")
    assert contents("runs/unfinished-simulated") == before
    assert not server.calls()
