"""Sealed runs in a store: reports, comparisons, pins, noise floors and the trend."""

import json
import shutil
from datetime import UTC, datetime

import numpy as np
import pytest
from typer.testing import CliRunner

import harness
from harness import Config, InputError, MeasurementError
from harness.cli.compare import app
from harness.core.instrument import Part
from tests.support.runs import make_results, write_run

GATE = {"guardrails": [{"metric": "quality", "margin": 0.2}]}
OTHER_RUBRIC = {"rubric": Part.of("turn-quality", 2)}


def scores(gain=0, shape=(30, 3), seed=0, spread=0.1):
    return np.random.default_rng(seed).normal(2 + gain, spread, shape)


@pytest.fixture
def run(tmp_path):
    def write(name, arms, settings=None, **more):
        config = Config(folder=tmp_path, **settings or {})
        arms = arms if isinstance(arms, dict) else {"bot": arms}
        results = make_results(arms, config=config.to_json(), **more)
        return write_run(tmp_path / "runs" / name, results, config)

    return write


def command(*words):
    return CliRunner().invoke(app, [str(word) for word in words], catch_exceptions=False)


def test_report_json_has_the_fixed_names(run):
    folder = run("a", {"old": scores(), "new": scores(1)}, completed={"old": 0, "new": 1})
    content = json.loads((folder / "report.json").read_bytes())
    assert content["suite"]["scenario_set_hash"] and content["noise_floor"] is None
    assert {"end_to_end", "per_turn", "session_end_reason", "efficiency"} <= set(
        content["arms"]["new"]
    )
    fixed = ("baseline", "candidate", "metric", "delta", "n", "verdict")
    assert [content["contrasts"][0][key] for key in fixed] == [
        "old",
        "new",
        "completion",
        1,
        30,
        "better",
    ]
    assert json.loads(command("report", folder, "--json").stdout) == content


@pytest.mark.parametrize("name", ["scores.parquet", "report.json", "report.html"])
def test_an_altered_or_partial_run_is_refused(run, name):
    folder = run("a", scores())
    with (folder / name).open("ab") as file:
        file.write(b" ")
    with pytest.raises(MeasurementError, match=f"{name} was altered"):
        harness.load_report(folder)
    (folder / name).unlink()
    with pytest.raises(MeasurementError, match=f"{name} is missing"):
        harness.compare(folder, folder)


def test_compare_applies_the_candidates_gate_and_writes_its_files(run, tmp_path):
    old, new = run("old", scores()), run("new", scores(-0.5, seed=1), {"gate": GATE})
    result = command("compare", old, new, "--out", tmp_path / "pr")
    assert (result.exit_code, "new/bot" in result.stdout) == (1, True)
    written = {path.name for path in (tmp_path / "pr").iterdir()}
    assert written == {"report.json", "report.html", "report.md", "junit.xml"}
    assert harness.compare(new, old).gate is None
    assert (
        harness.compare(new, old, config=Config(folder=tmp_path, gate=GATE)).gate.outcome == "pass"
    )
    with pytest.raises(InputError, match="is a run"):
        harness.compare(old, new, out=new)


def test_compare_equals_one_run_of_both_arms(run):
    arms = {"a": scores(), "b": scores(0.1, seed=1)}
    apart = harness.compare(*(run(name, {name: each}) for name, each in arms.items()))
    assert apart.contrasts == harness.load_report(run("both", arms)).contrasts


def test_compare_pairs_arms_of_one_name_unless_told_otherwise(run):
    old, new = (run(name, {"a": scores(), "b": scores(1)}) for name in ("old", "new"))
    pairs = [(c.baseline, c.candidate) for c in harness.compare(old, new).contrasts]
    assert pairs == [("old/a", "new/a"), ("old/b", "new/b")]
    (chosen,) = harness.compare(old, new, baseline_arm="b", candidate_arm="a").contrasts
    assert chosen.delta == pytest.approx(-1)
    with pytest.raises(InputError, match="its arms are: a, b"):
        harness.compare(old, new, candidate_arm="c")


def test_different_instruments_are_refused_with_the_way_to_mend_it(run):
    old = run("old", scores())
    with pytest.raises(MeasurementError, match=r"rubric: turn-quality \(.*harness rescore"):
        harness.compare(old, run("rubric", scores(), parts=OTHER_RUBRIC), common=True)
    with pytest.raises(MeasurementError, match=r"user: none against sim.*baseline arm again"):
        harness.compare(old, run("user", scores(), parts={"user": Part.of("sim", 1)}))


def test_common_compares_the_identical_cases_at_the_smaller_depth(run):
    old = run("old", scores(shape=(30, 5)))
    new = run("new", scores(shape=(30, 5))[:28, :3] + 1, tags=[{"edited": "yes"}] + [{}] * 27)
    with pytest.raises(MeasurementError, match=r"suite: .*depth: 4 against 2.*--common"):
        harness.compare(old, new)
    report = harness.compare(old, new, common=True)
    (found,) = report.contrasts
    assert (found.n, found.paired_turns, found.delta) == (27, 81, pytest.approx(1))
    assert report.left_out.model_dump() == {
        "only_in_baseline": ["c28", "c29"], "only_in_candidate": [],
        "changed": ["c0"], "turns_after": 2,
    }  # fmt: skip


@pytest.mark.parametrize(("later", "exit_code"), [("same", 0), ("worse", 3), ("crash", 3)])
def test_common_passes_no_candidate_whose_deeper_turns_could_hide_a_loss(run, later, exit_code):
    old, deeper = run("old", np.full((100, 2), 3.0)), np.full((100, 4), 3.0)
    deeper[:10, 2:] = {"same": 3, "worse": 3, "crash": np.nan}[later]
    deeper[:, 3] -= later == "worse"
    crashes = np.where(np.isnan(deeper[:, 2]), "arm_error", "")
    new = run("new", deeper, {"gate": GATE}, end_reasons={"bot": crashes})
    report = harness.compare(old, new, common=True)
    assert report.exit_code == exit_code
    assert report.headline.endswith("This leaves out the turns after turn 1.")


def test_nightlies_are_gated_against_the_pin_and_not_last_night(run, tmp_path):
    first = run("0", scores(shape=(100, 3)), {"gate": GATE})
    assert "harness pin" in harness.load_report(first).headline
    assert command("pin", first).exit_code == 0
    nights = [run(str(n), scores(-0.12 * n, (100, 3), seed=n), {"gate": GATE}) for n in (1, 3)]
    assert [harness.load_report(night).exit_code for night in nights] == [0, 1]
    assert list(harness.load_report(nights[1]).arms) == ["pinned/bot", "bot"]
    harness.pin(nights[1])
    assert harness.load_report(run("4", scores(-0.4, (100, 3)), {"gate": GATE})).exit_code == 0

    moved = Config(folder=tmp_path, store=(tmp_path / "runs").rename(tmp_path / "moved"), gate=GATE)
    after = write_run(tmp_path / "later", make_results({"bot": scores(-0.4, (100, 3))}), moved)
    assert harness.load_report(after).exit_code == 0


def test_several_arms_are_compared_with_the_pin_only_on_request(run):
    both = {"a": scores(), "b": scores(1)}
    folder = run("0", both)
    with pytest.raises(InputError, match="--arm"):
        harness.pin(folder)
    harness.pin(folder, arm="b")
    assert harness.load_report(run("1", both)).baseline == "a"
    report = harness.load_report(run("2", both, {"analysis": {"baseline": "pinned"}}))
    assert (report.baseline, report.contrast("quality", "a").verdict) == ("pinned/b", "worse")


def test_an_unusable_pin_voids_the_gate_and_keeps_the_run(run):
    harness.pin(pinned := run("0", scores()))
    report = harness.load_report(run("1", scores(), {"gate": GATE}, parts=OTHER_RUBRIC))
    assert (report.valid, report.exit_code, "rubric:" in report.headline) == (True, 4, True)
    shutil.rmtree(pinned)
    assert harness.load_report(run("2", scores(), {"gate": GATE})).exit_code == 4
    assert harness.load_report(run("3", scores())).exit_code == 0
    with pytest.raises(MeasurementError, match="cannot be a baseline"):
        harness.pin(run("4", scores(), accepted_exclusions=True))


def test_later_runs_find_the_floor_for_their_own_cases_and_repeats(run):
    declared = {"arms": {"bot": {"agent": "bot:reply", "revision": "1"}}}
    noise = run("noise", scores(shape=(40, 5, 3), spread=0.6), declared, kind="noise")
    own = harness.load_report(noise).noise_floor
    assert own.metrics["quality"] == pytest.approx(2.77 * 0.6 / 120**0.5, rel=0.25)

    def floor(name, shape):
        report = harness.load_report(
            run(name, {"bot": scores(0, shape), "new": scores(0.1, shape)})
        )
        assert report.noise_floor.reruns == 5
        return report.contrast("quality")

    once, nine_times, fewer = floor("a", (40, 3)), floor("b", (40, 9, 3)), floor("c", (10, 1))
    assert once.noise_floor == pytest.approx(own.metrics["quality"])
    assert (once.verdict, once.reason) == ("cannot_tell", "the delta is inside the noise floor")
    assert once.per_turn[1].noise_floor == pytest.approx(own.per_turn["quality"][1])
    assert (nine_times.noise_floor, nine_times.verdict) == (
        pytest.approx(once.noise_floor / 3),
        "better",
    )
    assert fewer.noise_floor > 2.5 * once.noise_floor


def test_a_floor_holds_only_for_its_instrument_and_arm_and_fresh_samples(run):
    reruns = scores(shape=(30, 5, 3))
    run("other-arm", {"other": reruns}, kind="noise")
    run("other-rubric", reruns, kind="noise", parts=OTHER_RUBRIC)
    run("replayed", reruns, kind="noise", replayed=True)
    run("shallow", reruns[..., :2], kind="noise")
    run("narrow", reruns[:20], kind="noise")
    run("outage", reruns, kind="noise", end_reasons={"bot": ["server_error"] * 9 + [""] * 21})
    (run("altered", reruns, kind="noise") / "scores.parquet").write_bytes(b"")
    report = harness.load_report(run("nightly", scores()))
    assert report.noise_floor is None
    assert "scores.parquet was altered" in report.notes[0]


def test_the_trend_breaks_where_the_instrument_changed(run, tmp_path):
    for day, parts in {4: OTHER_RUBRIC, 1: None, 2: None, 3: OTHER_RUBRIC}.items():
        folder = run(
            f"{9 - day}",
            scores(day / 10),
            parts=parts,
            created_at=datetime(2026, 1, day, tzinfo=UTC),
        )
        if day == 1:
            harness.pin(folder)
    skipped = [
        run("noise", scores(shape=(30, 5, 3)), kind="noise"),
        run("bad", scores(), accepted_exclusions=True),
    ]
    trend = harness.trend(tmp_path / "runs")
    (series,) = trend.series
    assert [segment.changed for segment in series.segments] == [[], ["rubric"]]
    points = [[(p.created_at.day, p.pinned) for p in segment.points] for segment in series.segments]
    assert points == [[(1, True), (2, False)], [(3, False), (4, False)]]
    assert set(trend.left_out) == set(map(str, skipped))
    assert "the line breaks" in trend.page.read_text()
    with pytest.raises(InputError, match="no sealed run"):
        harness.trend(tmp_path / "nowhere")


def test_a_store_that_is_the_configs_own_folder_is_found(run):
    folder = run("a", scores(), {"store": "."})
    assert harness.pin(folder).store == folder.parent


def test_a_comparison_names_its_own_page_and_never_the_candidates(run, tmp_path):
    old, new = run("old", scores()), run("new", scores())

    def said(*words):
        return "".join(command(*words).stdout.split())

    assert str(new / "report.html") in said("report", new)
    assert "report.html" not in said("compare", old, new)
    assert str(tmp_path / "pr/report.html") in said("compare", old, new, "--out", tmp_path / "pr")
