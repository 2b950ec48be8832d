"""Which stored labels and agreements belong to a comparison."""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import polars as pl
import pytest

from harness.analysis.compared_arms import ComparedArms
from harness.analysis.grid import Grid
from harness.analysis.human_labels import find_labels, save_agreement
from harness.analysis.result import PlayedAgain
from harness.core.calibration import FOLDS, JudgeCalibration, ScoreMap
from tests.analysis.edges import label_all, level
from tests.support.runs import JUDGE, make_results


def calibrated_up_to(top):
    line = (0, 0), (4, top or 4)
    maps = {"quality": ScoreMap(criterion="", line=line, folds=[line] * FOLDS)}
    parts = {"calibration": JudgeCalibration(judge=JUDGE, maps=maps).part if top else None}
    return ComparedArms.of(make_results({"a": level(2, 2)}, parts=parts))


def test_each_calibration_of_a_judge_has_its_own_agreement(tmp_path):
    raw, mapped, other = map(calibrated_up_to, (None, 3, 2))
    of_raw = label_all(tmp_path, raw)
    of_mapped = of_raw.model_copy(update={"kappa": 0.5})
    save_agreement(tmp_path, mapped.results.manifest.instrument, of_mapped)

    found = [find_labels(tmp_path, each).agreement for each in (raw, mapped, other)]

    assert found == [{"quality": of_raw}, {"quality": of_mapped}, {}]


def test_a_label_stays_with_the_version_of_a_case_that_the_pinned_arm_played(tmp_path):
    pinned = ComparedArms.across(*(make_results({arm: level(2, 2)}) for arm in "ab"))
    edited, edited_again = (
        replace(pinned, played_again=PlayedAgain(run=Path(run), added=[], changed=["c1"]))
        for run in ("first", "second")
    )
    label_all(tmp_path, edited)

    def labelled(compared):
        labels = find_labels(tmp_path, compared).labels["quality"]
        return sorted(labels.select(pl.col("arm") + " " + pl.col("case_id")).to_series())

    assert labelled(edited) == ["a c0", "a c1", "b c0", "b c1"]
    assert labelled(pinned) == labelled(edited_again) == ["a c0", "b c0", "b c1"]


def test_a_label_past_the_end_of_a_session_does_not_land_on_the_next():
    results = make_results({"a": level(2, 2)})
    labels = results.scores.filter(case_id="c0").with_columns(turn=1, label=4)

    assert np.isnan(Grid(results).turn_values(labels, "label")).all()


def repeated(label):
    """A run of the same conversations as any other from here, which the judge gives this score."""
    results = make_results({"a": level(label, 2)})
    return ComparedArms.of(replace(results, turns=results.turns.with_columns(messages_hash=7)))


def test_a_runs_own_labels_replace_those_of_a_run_that_it_repeats(tmp_path):
    earlier, later = repeated(1), repeated(3)
    label_all(tmp_path, earlier)
    assert find_labels(tmp_path, later).labels["quality"]["label"].to_list() == [1, 1]

    label_all(tmp_path, later)
    assert find_labels(tmp_path, later).labels["quality"]["label"].to_list() == [3, 3]


def test_labels_that_were_stored_without_hashes_serve_their_own_run_alone(tmp_path):
    label_all(tmp_path, own := repeated(1))
    (path,) = (tmp_path / "labels").iterdir()
    stored = json.loads(path.read_text())
    del stored["conversations"], stored["scale"]
    path.write_text(json.dumps(stored))

    assert [list(find_labels(tmp_path, each).labels) for each in (own, repeated(1))] == [
        ["quality"],
        [],
    ]


@pytest.mark.parametrize(("changed", "arms"), [(0, ["a", "b"]), (1, ["a"])])
def test_a_candidate_takes_its_baselines_labels_only_if_it_repeats_them_all(
    tmp_path, changed, arms
):
    results = make_results(dict.fromkeys("ab", level(2)))
    hashes = pl.Series([7] * (40 - changed) + [8] * changed)
    results = replace(results, turns=results.turns.with_columns(messages_hash=hashes))
    label_all(tmp_path, ComparedArms.of(results.only_arms(["a"])))

    labels = find_labels(tmp_path, ComparedArms.of(results)).labels["quality"]
    assert sorted(set(labels["arm"])) == arms
