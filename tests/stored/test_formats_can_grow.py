"""A run that lacks a column opens, and a run says where it belongs wherever it is moved."""

import json

import polars as pl
import pytest

import harness
from harness.store.results import Results
from harness.store.sealed import read_manifest
from harness.store.tables import read_sessions


def test_a_column_that_a_run_lacks_has_its_default(project):
    project.run()
    whole = list(read_sessions(project.out))
    numbers = Results.read(project.out, read_manifest(project.out))
    lacking = {"turns": ["correction", "state"], "scores": ["truncated"], "sessions": ["error"]}
    for table, columns in lacking.items():
        project.table(table, timed=True).drop(columns).write_parquet(
            project.out / f"{table}.parquet"
        )

    assert list(read_sessions(project.out)) == whole
    again = Results.read(project.out, read_manifest(project.out))
    assert all(getattr(again, table).equals(getattr(numbers, table)) for table in lacking)
    assert again.turns.schema["correction"] == pl.Boolean


def test_a_run_outside_its_store_is_pinned_there_after_the_project_has_moved(project, tmp_path):
    project.configure(store="history")
    harness.run(project.path, project.folder / "scratch" / "monday")
    moved = project.folder.rename(tmp_path.with_name(f"{tmp_path.name}-moved"))

    assert harness.pin(moved / "scratch" / "monday", arm="a").store == moved / "history"


@pytest.mark.parametrize("name", ["run/manifest.json", "pins.json"])
def test_a_newer_format_is_refused_by_name(project, name):
    project.run()
    harness.pin(project.out, arm="a")
    path = project.out.parent / name
    path.write_text(json.dumps(json.loads(path.read_text()) | {"format_version": 99}))

    with pytest.raises(harness.InputError, match=f"{name} was written by a newer harness"):
        harness.pin(project.out, arm="a")
