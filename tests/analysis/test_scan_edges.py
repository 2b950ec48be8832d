"""Which turns get a verdict, and where a loss is said to start, at the edge of each decision."""

import numpy as np
import pytest

from harness.analysis.grid import Grid
from harness.analysis.pairs import pair
from harness.analysis.scans import delta_at_a_turn, scan_turns, start_of_loss, turn_deltas
from harness.stats.attrition import FEWEST_PAIRS
from tests.analysis.edges import arms_of, deltas, first, level, signs, stopped
from tests.analysis.worlds import context_of
from tests.support.runs import make_results


def by_turn(*turns):
    return pair(Grid(make_results(arms_of(*turns))), "a", "b", "quality").by_turn()


def reached_by(count, turn):
    return np.where(first(count, len(turn))[:, None], turn, np.nan)


@pytest.mark.parametrize(("units", "tested"), [(4, [0]), (5, [0, 1])])
def test_a_turn_needs_five_units(units, tested):
    assert list(scan_turns(by_turn(level(-1), reached_by(units, level(-1))))) == tested


@pytest.mark.parametrize(("families", "p"), [(1, 0.02), (3, 0.06), (60, 1)])
def test_a_scan_allows_for_the_other_scans(families, p):
    assert scan_turns(by_turn(deltas(-0.2, 0.02)), families) == {0: pytest.approx(p)}


@pytest.mark.parametrize("pairs", [FEWEST_PAIRS - 1, FEWEST_PAIRS])
def test_the_figure_for_a_few_pairs_is_the_plain_one(pairs):
    luck = np.linspace(-1, 1, 40)[:, None]
    turn = by_turn(luck, luck + signs(40) / 2, reached_by(pairs, luck + signs(40)))[2]
    plain, corrected = turn.by_unit.mean, turn.estimate.mean

    assert plain != pytest.approx(corrected)
    assert delta_at_a_turn(turn) == (plain if pairs < FEWEST_PAIRS else corrected)


def start(*turns, shown=(), overall="worse", looks=1):
    """`shown` are the turns whose own verdict is `worse`. A run with two `looks` stopped early."""
    context = context_of(stopped(arms_of(*turns), 1, looks))
    paired = context.pair(("a", "b"), "quality")
    found = [
        each.model_copy(update={"verdict": "worse" if each.turn in shown else "cannot_tell"})
        for each in turn_deltas(context, paired)
    ]
    return start_of_loss(paired, found, overall)


@pytest.mark.parametrize(
    ("by_turn", "shown", "overall", "expected"),
    [
        ((0, -1, -1), (), "worse", 1),
        ((0, -1, -1), (), "cannot_tell", None),
        ((0, -1, -1), (1, 2), "cannot_tell", 1),
        ((0, 0, -1), (0, 2), "worse", 0),
        ((0, 0, -1), (1,), "worse", 1),
        ((-1, -1, -1), (), "worse", 0),
        ((-1, -1, -1), (2,), "worse", 0),
        ((-1, -1, -1), (1,), "worse", 0),
        ((0, -0.1, -0.2, -2), (), "worse", 1),
        ((0, -0.1, -0.2, -2), (2,), "worse", 2),
        ((0, -0.1, 0, -2), (), "worse", 3),
    ],
)
def test_a_loss_starts_at_its_step_or_at_the_losing_turns_before(by_turn, shown, overall, expected):
    assert start(*map(level, by_turn), shown=shown, overall=overall) == expected


@pytest.mark.parametrize(("p", "expected"), [(0.04, 1), (0.06, 2)])
def test_a_turn_before_the_step_is_losing_if_its_interval_is_below_zero(p, expected):
    assert start(level(0), deltas(-0.1, p), level(-2)) == expected


@pytest.mark.parametrize(("p", "expected"), [(0.04, 0), (0.06, None)])
def test_so_is_the_first_turn_of_an_even_loss(p, expected):
    assert start(deltas(-0.5, p), deltas(-0.5, p)) == expected


@pytest.mark.parametrize(("loss", "expected"), [(0.4, 2), (0.43, 1)])
def test_the_step_is_fitted_by_least_squares(loss, expected):
    """Two turns fit better than the last alone once the first of them loses √2 - 1 as much."""
    assert start(level(0), deltas(-loss, 0.06), level(-1)) == expected


def test_a_turn_that_few_reach_weighs_little_in_the_step():
    assert start(level(0), deltas(-0.43, 0.06), reached_by(5, level(-1))) == 1


@pytest.mark.parametrize(
    ("p", "looks", "expected"), [(0.049, 1, 2), (0.051, 1, None), (0.049, 2, None)]
)
def test_a_step_is_tested_on_one_side_and_allows_for_each_place_it_could_be(p, looks, expected):
    assert start(level(0.5), level(0.5), 0.5 + deltas(-0.7, p), looks=looks) == expected


@pytest.mark.parametrize(("units", "expected"), [(4, None), (5, 1)])
def test_a_step_needs_five_units(units, expected):
    assert start(level(0), reached_by(units, level(-1))) == expected


def test_a_step_upwards_starts_no_loss():
    assert start(level(-1), level(-0.5), shown=[1]) == 0
    assert start(-1 + 3 * signs(), -0.5 + 3 * signs(), level(2), shown=[1]) is None
