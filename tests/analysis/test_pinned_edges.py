"""Which pin a run takes after its suite was edited, and on which cases the two meet."""

from dataclasses import replace
from datetime import UTC, datetime
from functools import cache

import numpy as np
import pytest

from harness.analysis.analyse import analyse
from harness.analysis.pinned import against_pin, choose_pin, folder_for_new_cases, new_cases
from harness.analysis.stored import as_reported
from harness.core.errors import MeasurementError
from harness.core.instrument import Part
from harness.core.manifest import ArmInfo
from harness.store.pins import Pin, add_pin
from harness.store.results import read_run
from tests.support.runs import make_results, write_run

OTHER_JUDGE = {"judge": Part.of("another", "another judge")}


def written(folder, cases, changed=0, score=2, **more):
    """A run of these cases, by number. Those under `changed` have been edited."""
    tags = [{"edited": "yes"} if n < changed else {} for n in range(max(cases) + 1)]
    results = make_results({"a": np.full((len(tags), 1), float(score))}, tags=tags)
    manifest = make_results({"a": np.ones((1, 1))}, parts=more.pop("parts", None)).manifest
    results = replace(results, manifest=manifest.model_copy(update=more))
    write_run(folder, results.only_cases([f"c{n}" for n in cases]), report=False)
    return folder


@pytest.fixture
def runs(tmp_path_factory):
    return stored_runs(tmp_path_factory.getbasetemp() / "pinned [edges]")


@cache  # mutation testing sets every fixture up again for each test
def stored_runs(store):
    sizes = (7, 8, 9, 10, 20, 21)
    folders = {n: written(store / str(n), range(n), config={"limit": n}) for n in sizes}
    folders["edited"] = written(store / "edited", range(12), changed=1)
    folders["judge"] = written(store / "judge", range(10), parts=OTHER_JUDGE)
    return {name: (folder, read_run(folder)) for name, folder in folders.items()}


def pin_of(runs, name, store, **changes):
    folder, results = runs[name]
    fields = {"run": folder, "run_id": results.manifest.id, "arm": "a", "store": store}
    fields |= {"instrument": results.manifest.instrument.hash, "pinned_at": datetime.now(UTC)}
    return Pin(**fields | changes)


@pytest.mark.parametrize(
    ("pins", "tonight", "taken"),
    [
        ([10, 9], 10, 10),  # its own suite
        ([10, 9], "edited", 10),  # more of its cases
        ([9, 8], 10, 8),  # four fifths are enough, so the later
        ([8, 7], 10, 8),
        ([7, 20], 10, 7),  # the later has lost too many
        ([7, "judge"], 10, 7),
        (["judge"], 10, "judge"),  # which makes the gate invalid
    ],
)
def test_of_several_jobs_the_latest_pin_that_is_near_enough_is_taken(
    runs, tmp_path, pins, tonight, taken
):
    for name in pins:
        add_pin(pin_of(runs, name, tmp_path))
    results = runs[tonight][1]

    pin = choose_pin(tmp_path, results.manifest.instrument, results.case_hashes)

    assert pin.run == runs[taken][0]


@pytest.mark.parametrize(
    ("cases", "settings", "is_replaced"),
    [
        (range(10), {"parts": OTHER_JUDGE}, True),
        (range(10), {"parts": {"rubric": Part.of("turn-quality", 2)}}, True),
        (range(10), {"parts": {"rubric": None}}, False),
        (range(30), {}, True),
        (range(6), {}, True),
        (range(5), {}, False),
        (range(9), {"config": {"limit": 9}}, False),
        (range(10), {"parts": {"depth": 3}}, False),
        (range(10), {"parts": {"rubric": Part.of("safety", 2)}}, False),
    ],
)
def test_an_undone_edit_does_not_bring_back_an_earlier_release(
    tmp_path, cases, settings, is_replaced
):
    folders = written(tmp_path / "12", range(10)), written(tmp_path / "13", cases, **settings)
    releases = {folder.name: (folder, read_run(folder)) for folder in folders}
    tonight = releases["12"][1]

    def chosen_after_pinning(name):
        add_pin(pin_of(releases, name, tmp_path))
        return choose_pin(tmp_path, tonight.manifest.instrument, tonight.case_hashes).run.name

    chosen = [chosen_after_pinning(name) for name in ("12", "13", "12")]
    assert chosen == ["12", "13" if is_replaced else "12", "12"]


@pytest.mark.parametrize("lost", [True, False])
def test_an_earlier_pin_never_stands_in_for_the_latest(runs, tmp_path, lost):
    latest = pin_of(runs, 9, tmp_path, run=tmp_path / "lost")
    add_pin(pin_of(runs, 9, tmp_path))
    add_pin(latest)
    results = runs[10 if lost else 9][1]

    assert choose_pin(tmp_path, results.manifest.instrument, results.case_hashes).run == latest.run


@pytest.mark.parametrize(
    ("tonight", "compared"),
    [(8, 8), (7, "only 7 of 10 pinned"), (20, 10), (21, "only 10 of 21"), ("judge", "instruments")],
)
def test_enough_must_be_in_common(runs, tmp_path, tonight, compared):
    pin, results = pin_of(runs, 10, tmp_path), runs[tonight][1]

    if isinstance(compared, str):
        with pytest.raises(MeasurementError, match=compared):
            against_pin(pin, results)
    else:
        assert against_pin(pin, results).results.cases.height == compared


def test_a_pin_of_another_depth_is_no_baseline(runs, tmp_path):
    deeper = read_run(written(tmp_path / "deeper", range(11), parts={"depth": 3}))

    with pytest.raises(MeasurementError, match="depth"):
        against_pin(pin_of(runs, 10, tmp_path), deeper)


@pytest.mark.parametrize(
    ("later", "is_used"),
    [({}, True), ({"arms": {"a": ArmInfo(hash="new")}}, False), ({"parts": OTHER_JUDGE}, False)],
)
def test_later_sessions_count_if_the_same_arm_and_judge_made_them(runs, tmp_path, later, is_used):
    pin, results = pin_of(runs, 10, tmp_path), runs["edited"][1]
    folder = folder_for_new_cases(pin, new_cases(runs[10][1].case_hashes, results.case_hashes))
    written(folder, [0, 10, 11], changed=1, score=4, **later)

    compared = against_pin(pin, results)

    scores = compared.results.scores.filter(arm="pinned/a")["value"]
    assert sorted(scores) == [2] * 9 + [4] * 3 * is_used
    if is_used:
        played = compared.played_again
        assert (played.added, played.changed) == (["c10", "c11"], ["c0"])


def test_a_report_is_read_again_with_the_sessions_that_the_pinned_arm_had_then(runs, tmp_path):
    pin, results = pin_of(runs, 10, tmp_path), runs["edited"][1]
    before = analyse(against_pin(pin, results))
    folder = folder_for_new_cases(pin, new_cases(runs[10][1].case_hashes, results.case_hashes))
    written(folder, [0, 10, 11], changed=1, score=4)
    after = analyse(against_pin(pin, results))
    with pytest.raises(MeasurementError, match="no longer lists"):
        as_reported(before, results, tmp_path)
    add_pin(pin_of(runs, 10, tmp_path, run=tmp_path / "moved away"))

    for report, cases in (before, 9), (after, 12):
        compared, found_in = as_reported(report, results, tmp_path, pinned_run=pin.run)
        assert (compared.results.cases.height, found_in) == (cases, pin.run)
