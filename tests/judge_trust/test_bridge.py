from dataclasses import replace
from datetime import UTC, datetime

import numpy as np
import pytest

import harness
from harness.agreement.bridge import bridge_between
from harness.agreement.labelling import ComparedSessions
from harness.analysis.compared_arms import ComparedArms
from harness.core.instrument import Part
from tests.support.runs import make_results, write_run

NEW = {"rubric": Part.of("strict", 2)}


def scores_twice(rng, shifts, cases=40):
    """The new rubric moves each case by an amount of its own, which its turns and arms share."""
    by_case = rng.normal(0, 0.2, (cases, 1))
    old = {arm: rng.normal(2, 0.4, (cases, 3)) for arm in shifts}
    new = {a: old[a] + s + by_case + rng.normal(0, 0.2, (cases, 3)) for a, s in shifts.items()}
    return old, new


def scored_twice(rng, shifts):
    old, new = scores_twice(rng, shifts)
    before = make_results(old)
    return before, make_results(
        new, parts=NEW, kind="rescore", rescored_from=before.manifest.origin
    )


def written(store, runs):
    return [write_run(store / name, run) for name, run in zip(("old", "new"), runs, strict=True)]


class NoText(ComparedSessions):
    def quotes(self, keys, metric):
        return {key: key._asdict() | {"user": "", "reply": "", "reason": None} for key in keys}


def simulated(shifts, worlds):
    rng = np.random.default_rng(0)
    runs = scored_twice(rng, shifts)
    for _ in range(worlds):
        old, new = (
            replace(run, scores=run.scores.with_columns(value=np.ravel([*scores.values()])))
            for run, scores in zip(runs, scores_twice(rng, shifts), strict=True)
        )
        yield bridge_between(old, NoText(ComparedArms.of(new), []), {}).metrics[0]


def test_a_planted_offset_is_covered_and_seldom_flagged():
    bridges = list(simulated({"a": -0.3, "b": -0.3}, 100))
    assert np.mean([b.offset.ci95[0] <= -0.3 <= b.offset.ci95[1] for b in bridges]) >= 0.9
    assert np.mean([b.offset.delta for b in bridges]) == pytest.approx(-0.3, abs=0.01)
    assert np.mean([b.differs_by_arm for b in bridges]) <= 0.1


def test_a_change_that_shifts_one_arm_is_flagged(tmp_path):
    runs = scored_twice(np.random.default_rng(0), {"a": 0, "b": 0, "c": -0.2})
    bridge = harness.judge_bridge(*written(tmp_path / "runs", runs))
    (quality,) = bridge.metrics
    assert quality.differs_by_arm and bridge.changed == ["rubric"]
    assert [arm for arm, gap in quality.arm_gaps.items() if gap.p_adjusted < 0.05] == ["c"]
    assert "no single offset" in bridge.notes[0]


def test_it_quotes_the_turns_that_moved_most_and_pairs_a_renamed_criterion(tmp_path):
    scores = np.full((6, 2), 3.0)
    moved = scores.copy()
    moved[4, 1], moved[2, 0] = 0, 4
    old = make_results({"a": scores})
    new = make_results({"a": {"help": moved}}, parts=NEW, rescored_from=old.manifest.origin)
    (bridge,) = harness.judge_bridge(*written(tmp_path / "runs", (old, new))).metrics
    assert [(turn.case_id, turn.turn, turn.new) for turn in bridge.moved] == [
        ("c4", 1, 0),
        ("c2", 0, 4),
    ]
    assert bridge.moved[0].reply.startswith("Reply 1 of a")
    assert bridge.per_turn[1].delta == pytest.approx(-0.5)


def test_other_sessions_or_the_same_scorers_are_refused(tmp_path):
    scores = {"a": np.ones((3, 1))}
    old, other = written(tmp_path, (make_results(scores), make_results(scores, parts=NEW)))
    with pytest.raises(harness.InputError, match="different sessions"):
        harness.judge_bridge(old, other)
    with pytest.raises(harness.InputError, match="same scorers"):
        harness.judge_bridge(old, old)


def test_the_trend_shows_the_seam_in_either_direction(tmp_path):
    store = tmp_path / "runs"
    old, new = runs = scored_twice(np.random.default_rng(0), {"a": -0.3, "b": -0.3})
    folders = written(store, runs)
    for year, run in ((2098, new), (2099, old)):
        night = {"id": str(year), "kind": "run", "created_at": datetime(year, 1, 1, tzinfo=UTC)}
        manifest = run.manifest.model_copy(update=night | {"rescored_from": None})
        write_run(store / str(year), replace(run, manifest=manifest))
    assert not any(each.seam for each in harness.trend(store).series[0].segments)

    offset = harness.judge_bridge(*folders).metrics[0].offset
    trend = harness.trend(store)
    first, forth, back = (each.seam for each in trend.series[0].segments)
    assert [point.rescored for point in trend.series[0].segments[1].points] == [True, False]
    assert first is None and forth.offset == offset
    assert back.offset.ci95 == (-offset.ci95[1], -offset.ci95[0])
    assert f"{offset.delta:+.2f} [{offset.ci95[0]:+.2f}" in trend.page.read_text()
