import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from harness.online.decisions import (
    Estimates,
    Tally,
    fit_scale,
    h90,
    power_aware_precision,
    tail_matches,
    tail_size,
)


def around(deltas, reach):
    deltas = np.array(deltas, float)
    return Estimates(deltas, deltas - reach, deltas + reach)


def test_an_interval_that_touches_zero_has_no_sign():
    assert around([2, 1, 0, -1, -2], 1).signs.tolist() == [1, 0, 0, 0, -1]


def test_a_tally_tells_wrong_direction_from_unconfirmed():
    tally = Tally.of(np.array([1, -1, 1, 1, 0, 0]), np.array([1, -1, -1, 0, 1, 0]))
    assert tally == Tally(contrasts=6, calls=4, significant=4, correct=2, wrong_direction=1)


def test_no_calls_have_no_precision():
    tally = Tally.of(np.zeros(2, int), np.zeros(2, int))
    assert (tally.precision, tally.recall, tally.f1) == (None, None, 0)


def test_power_aware_precision_credits_the_share_on_the_called_side():
    online = around([5, 1, 1, -5, 9], 2)
    calls = np.array([1, 1, -1, 1, 0])
    assert power_aware_precision(calls, online) == pytest.approx((1 + 0.75 + 0.25 + 0) / 4)


@settings(max_examples=40, derandomize=True, deadline=None)
@given(st.lists(st.integers(-50, 50), min_size=1, max_size=40))
def test_h90_is_the_smallest_half_width_that_touches_nine_in_ten(deltas):
    online = around(deltas, 3)
    half = h90(np.zeros(len(deltas)), online)

    def touches_enough(reach):
        return 10 * np.sum((online.low <= reach) & (online.high >= -reach)) >= 9 * len(deltas)

    assert touches_enough(half)
    assert half == 0 or not touches_enough(half - 0.5)


def test_one_scale_is_weighted_by_inverse_width():
    online = around([2, 6], np.array([1, 3]))
    assert fit_scale(np.ones(2), online) == pytest.approx(3)
    assert fit_scale(np.zeros(2), online) == 0


def test_other_levels_stretch_the_interval():
    assert around([0], 1.96).at_level(0.99).high == pytest.approx([2.576], abs=1e-3)


@pytest.mark.parametrize(("arms", "places"), [(2, 1), (5, 1), (6, 2), (10, 2), (11, 3), (40, 3)])
def test_tail_size(arms, places):
    assert tail_size(arms) == places


def test_a_swap_is_forgiven_only_if_the_experiment_left_it_open():
    controls, treatments, offline = list("aab"), list("bcc"), np.array([2.0, 1, -1])
    open_swap = tail_matches(controls, treatments, offline, around([2, 2.5, 0.5], 1))
    settled = tail_matches(controls, treatments, offline, around([2, 2.5, 0.5], 0.1))
    assert (open_swap.top, open_swap.top_forgiven, open_swap.bottom) == (0, 1, 1)
    assert (settled.top, settled.top_forgiven) == (0, 0)


@pytest.mark.parametrize(("reach", "forgiven"), [(1, 1), (0.1, 0)])
def test_a_swap_of_arms_that_met_only_the_control(reach, forgiven):
    found = tail_matches(list("aa"), list("bc"), np.array([2.0, 1]), around([2, 2.5], reach))
    assert found.top_forgiven == forgiven


def test_scores_are_recovered_along_a_chain():
    found = tail_matches(list("abc"), list("bcd"), np.array([3.0, 1, -2]), around([1, 5, -4], 0.1))
    assert (found.top, found.bottom) == (1, 1)


def test_arms_that_are_not_linked_are_not_ranked():
    assert tail_matches(list("ac"), list("bd"), np.ones(2), around([1, 1], 1)) is None
