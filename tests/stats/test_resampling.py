import numpy as np
import pytest
from scipy import stats

from harness.stats.bootstrap import bootstrap_intervals, bootstrap_means
from harness.stats.multiple_testing import MaxT, holm
from harness.stats.noise import noise_floor


def test_the_bootstrap_matches_scipy():
    values = np.random.default_rng(1).exponential(size=(2, 150)) + 1e4
    for row, ours in zip(values, bootstrap_intervals(values), strict=True):
        theirs = stats.bootstrap((row,), np.mean, n_resamples=10_000, method="percentile", rng=0)
        assert ours == pytest.approx(tuple(theirs.confidence_interval), abs=0.01)


def test_every_row_gets_the_same_draws_whatever_is_beside_it():
    a, b = np.random.default_rng(0).normal(size=(2, 50))
    gappy = np.where(np.arange(50) < 20, np.nan, 3.0)
    means = bootstrap_means(np.array([a, b, a + b, gappy]), 500)
    assert means[0] + means[1] == pytest.approx(means[2], abs=1e-5)
    assert means[0] == pytest.approx(bootstrap_means(a[None], 500)[0], abs=1e-5)
    assert means[3] == pytest.approx(3)


def test_holm():
    assert holm([0.01, 0.04, 0.03, 0.9]) == pytest.approx([0.04, 0.09, 0.09, 0.9])
    assert holm([]) == []


def test_max_t_charges_for_independent_tests_and_not_for_copies():
    tests = np.random.default_rng(0).normal(size=(8, 2000))
    assert MaxT(8, tests).adjust(0.02) == pytest.approx(1 - 0.98**8, abs=0.01)
    assert MaxT(8, [tests[0]] * 8).adjust(0.02) == pytest.approx(0.02, abs=0.005)
    assert MaxT(500, iter(())).adjust(1e-5) == pytest.approx(0.005)


@pytest.mark.parametrize(("repeats", "drift"), [(1, 0), (5, 0), (1, 0.2)])
def test_identical_runs_differ_by_less_than_the_floor(repeats, drift):
    rng, inside = np.random.default_rng(0), []
    for _ in range(600):
        reruns = rng.normal(size=(40, 1, 1)) + rng.normal(0, 0.5, (40, 5, 1))
        floor = noise_floor(reruns + rng.normal(0, drift, (5, 1)), np.ones(40), repeats)
        a, b = rng.normal(0, 0.5, (2, 40 * repeats)).mean(axis=1) + rng.normal(0, drift, 2)
        inside.append(abs(a - b) < floor)
    # Five reruns say little about what moves a whole run, but far more than nothing (53%).
    assert (0.85 if drift else 0.94) <= np.mean(inside) <= 0.985


def test_the_floor_takes_the_larger_spread():
    shifted = np.zeros((10, 5, 1)) + np.arange(5)[:, None]
    expected = 1.96 * 2**0.5 * np.std(range(5), ddof=1)
    assert noise_floor(shifted, np.ones(10), 1) == pytest.approx(expected, rel=1e-4)
    balanced = np.array([[0.0, 1], [1, 0]])[..., None]
    assert noise_floor(balanced, np.ones(2), 1) == pytest.approx(1.96 * 2**0.5 * 0.5, rel=1e-4)
    assert noise_floor(np.full((3, 5, 1), np.nan), np.ones(3), 1) is None
