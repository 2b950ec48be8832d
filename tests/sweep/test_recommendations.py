"""Sweeps of simulated runs, in which it is known where the arms differ."""

import math
from pathlib import Path

import numpy as np
import pytest

import harness
from harness.sweeps.cells import sweep_of
from harness.sweeps.request import pairs_to_compare, parse_request
from tests.analysis.worlds import leaving_after_bad_turns, talk
from tests.support.runs import make_results, write_run

LATE = np.array([0, 0, 0, 0, 1, 1, 1, 1, 1])
AT_ONCE = np.array([1, 0, 0, 0, 0, 0, 0, 0, 0])


def world(seed, effect, cases=1000, arms="ab"):
    """Each arm is `effect` above the one before."""
    rng = np.random.default_rng(seed)
    difficulty = rng.normal(0, 0.5, cases)
    return {arm: talk(rng, difficulty) + step * effect for step, arm in enumerate(arms)}


def swept(scores, budgets=(1000,), depths=(0, 2, 8), **made):
    runs = {Path("run"): make_results(scores, **made)}
    compared = pairs_to_compare({Path("run"): list(scores)}, None)
    return sweep_of(runs, parse_request(budgets, depths), compared, None)


def picks(effect, worlds=8):
    return [swept(world(seed, effect)).recommendations[0] for seed in range(worlds)]


def test_depth_is_recommended_when_arms_differ_only_late():
    found = picks(0.8 * LATE)
    assert {(each.depth, each.top_k) for each in found} == {(8, 111)}
    assert sum(each.told_apart for each in found) >= 5


@pytest.mark.parametrize("effect", [0.4 * AT_ONCE, 0.5])
def test_breadth_is_recommended_when_arms_differ_at_turn_0(effect):
    assert {(each.depth, each.top_k) for each in picks(effect, 5)} == {(0, 1000)}


def test_equal_arms_flatter_a_pick_only_where_it_was_picked():
    found = [swept(world(seed, 0, 200), [200]) for seed in range(30)]
    chosen = [each.recommendations[0] for each in found]

    assert np.mean([each.on_picking_part for each in chosen]) > 1.4
    assert abs(np.mean([each.held_out for each in chosen])) < 0.6
    assert sum(each.told_apart for each in chosen) <= 3
    assert sum("cannot be told apart" in each.headline for each in found) >= 25


def test_separation_is_the_delta_in_standard_errors():
    cell = swept(world(0, 0.2, arms="abc"), depths=[1]).cells[0]
    two = swept(world(0, 0.2), depths=[1]).cells[0]

    assert [(c.baseline, c.candidate, c.n) for c in cell.contrasts] == [
        ("a", "b", 500),
        ("a", "c", 500),
    ]
    assert two.separation == pytest.approx(two.contrasts[0].delta / two.contrasts[0].se, rel=0.01)
    assert cell.rank_stability > 0.99 > swept(world(1, 0), depths=[1]).cells[0].rank_stability


def test_users_who_leave_after_bad_turns_do_not_make_depth_look_good():
    rng = np.random.default_rng(0)
    even, uneven = (talk(rng, np.zeros(3000), session=0, turn=spread) for spread in (0.1, 1.0))
    scores = {"a": even, "b": leaving_after_bad_turns(rng, uneven)}
    cell = swept(scores, [27000], [8]).cells[0]

    assert abs(cell.contrasts[0].delta / cell.contrasts[0].se) < 2.5
    assert cell.separation < 2.5
    assert cell.scored_turns < cell.nominal_turns == 27000


def test_cases_of_one_group_count_once():
    scores = {arm: np.repeat(each, 4, axis=0) for arm, each in world(0, 0.3, 100).items()}
    grouped = swept(scores, [400], [0], groups=np.arange(400) // 4).cells[0]
    alone = swept(world(0, 0.3, 100), [100], [0]).cells[0]

    assert grouped.separation == pytest.approx(alone.separation)


def test_final_turn_scoring_wins_when_only_the_last_turn_differs():
    sweep = swept(world(0, 1.5 * np.eye(9)[8]), depths=[8])

    assert sweep.cells[0].final_turn.separation > 3 * sweep.cells[0].separation
    assert sweep.recommendations[0].against_final_turn.verdict == "behind"


def test_the_top_k_beats_random_samples_only_if_its_cases_are_better():
    telling = (np.arange(1000) < 100)[:, None]
    ranked, unranked = (swept(world(0, each), [100, 1000], [0]) for each in (telling * 1.0, 0.4))

    assert ranked.cell(100, 0).separation > 4 * ranked.cell(100, 0).random_k.separation
    assert ranked.recommendations[0].against_random.verdict == "ahead"
    assert unranked.recommendations[0].against_random.verdict == "cannot_tell"
    assert ranked.cell(1000, 0).random_k is ranked.recommendations[1].against_random is None


def test_a_cell_with_too_many_exclusions_is_never_picked():
    scores = world(0, 0.8 * LATE)
    scores["b"][:10, 5:] = np.nan
    sweep = swept(scores, end_reasons={"b": ["server_error"] * 10 + [""] * 990})

    assert [cell.valid for cell in sweep.cells] == [True, True, False]
    assert sweep.recommendations[0].depth != 8


def online_table(path, effects):
    """Online, a treatment gains twice its effect."""
    rows = [
        f"{experiment},A,{arm},{2 * gain},{2 * gain - 0.1},{2 * gain + 0.1}\n"
        for experiment, gains in effects.items()
        for arm, gain in gains.items()
    ]
    header = "experiment,control,treatment,online_delta,online_low,online_high\n"
    path.write_text(header + "".join(rows))
    return path


def misleading_at_first(seed, gains, cases):
    """Turn 0 points the wrong way, and the mean over four turns is the gain."""
    scores = world(seed, 0, cases, ["a", *gains])
    shape = np.array([-1, 1, 2, 2])
    return make_results({a: s[:, :4] + gains.get(a, 0) * shape for a, s in scores.items()})


def test_online_results_judge_the_cells(tmp_path):
    gains = {"b": 0.5, "c": -0.5, "d": 1.0}
    run = write_run(tmp_path / "run", misleading_at_first(0, gains, 400))
    table = online_table(tmp_path / "online.csv", {"tone": gains})
    sweep = harness.sweep(run, tmp_path / "out", budgets=[400], depths=[0, 3], online=table)
    shallow, deep = sweep.cells

    assert (sweep.criterion, sweep.split, sweep.recommendations[0].depth) == ("f1", "cases", 3)
    assert (shallow.f1, shallow.tail_precision, deep.f1, deep.tail_precision) == (0, 0, 1, 1)
    assert shallow.scale == 0 > shallow.pearson_r
    offline = np.array([each.delta for each in deep.contrasts])
    online = 2 * np.array(list(gains.values()))
    assert deep.scale == pytest.approx(offline @ online / (offline @ offline))
    misses = np.abs(deep.scale * offline - online)
    assert deep.mae == pytest.approx(misses.mean())
    assert math.isclose(deep.h90, max(misses.max() - 0.1, 0), abs_tol=1e-9)
    assert deep.pearson_r == pytest.approx(np.corrcoef(offline, online)[0, 1])
    assert "Pearson" in sweep.page.read_text()


def test_with_six_experiments_the_pick_is_reported_on_the_later_ones(tmp_path):
    gains = {"b": 0.8, "c": -0.8}
    runs = [write_run(tmp_path / f"e{n}", misleading_at_first(n, gains, 60)) for n in range(6)]
    turned = {arm: -gain for arm, gain in gains.items()}
    table = online_table(
        tmp_path / "t.csv", {f"E{n}": turned if n > 2 else gains for n in range(6)}
    )
    sweep = harness.sweep(runs, budgets=[60], depths=[0, 3], online=table)
    (pick,) = sweep.recommendations

    assert (sweep.split, pick.depth, pick.held_out) == ("experiments", 3, 0)
    assert pick.on_picking_part > 0.8
    assert not pick.told_apart

    with pytest.raises(harness.InputError, match=r"experiment E5 fits .* name its run's folder"):
        harness.sweep(runs[:5], budgets=[60], depths=[0], online=table)
    online_table(table, {"E0": gains})
    with pytest.raises(harness.InputError, match=r"no experiment for .*e1"):
        harness.sweep(runs[:2], budgets=[60], depths=[0], online=table)


def test_completion_that_is_known_only_at_the_end_is_refused(tmp_path):
    results = make_results(dict.fromkeys("ab", np.ones((20, 3))), completed={"a": 0, "b": 1})
    with pytest.raises(harness.InputError, match="completion is not known at depth 0"):
        harness.sweep(
            write_run(tmp_path / "run", results), budgets=[20], depths=[0], metric="completion"
        )
