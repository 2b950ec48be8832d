import numpy as np
import pytest
from scipy.stats import spearmanr, ttest_rel
from sklearn.metrics import cohen_kappa_score, confusion_matrix

from harness.agreement.measure import Ratings, cohen_kappa, confusion, rank_correlation
from harness.stats.estimates import gap_between, mean_of, prediction_powered


@pytest.mark.parametrize("seed", range(10))
def test_kappa_and_confusion_match_scikit_learn(seed):
    rng = np.random.default_rng(seed)
    points = int(rng.integers(2, 8))
    first = rng.integers(points - seed % 2 * (points > 2), size=60)  # a point may go unused
    second = np.clip(first + rng.integers(-2, 2, size=60), 0, points - 1)
    ratings, scale = Ratings(first, second, np.arange(60) // 3, points), range(points)
    for weights in (None, "quadratic"):
        expected = cohen_kappa_score(first, second, labels=scale, weights=weights)
        assert cohen_kappa(ratings, quadratic=bool(weights))[0] == pytest.approx(expected)
    assert (confusion(ratings) == confusion_matrix(first, second, labels=scale)).all()
    assert rank_correlation(first, second) == pytest.approx(spearmanr(first, second).statistic)


def clustered_ratings(rng, sessions):
    shape, clusters = (sessions, 8), np.repeat(np.arange(sessions), 8)
    truth = rng.normal(size=(sessions, 1)) + 0.5 * rng.normal(size=shape)
    judged = truth + 0.7 * rng.normal(size=(sessions, 1)) + 0.3 * rng.normal(size=shape)
    return Ratings(*(np.digitize(x.ravel(), [-0.6, 0.6]) for x in (truth, judged)), clusters, 3)


@pytest.mark.parametrize("quadratic", [False, True])
def test_the_interval_of_kappa_covers_when_turns_of_a_session_are_alike(quadratic):
    rng = np.random.default_rng(0)
    truth = cohen_kappa(clustered_ratings(rng, 50_000), quadratic=quadratic)[0]
    bounds = [cohen_kappa(clustered_ratings(rng, 40), quadratic=quadratic)[1] for _ in range(1000)]
    assert 0.93 <= np.mean([low <= truth <= high for low, high in bounds]) <= 0.98


def test_perfect_agreement_has_width_and_no_variety_has_no_kappa():
    same = np.arange(20) % 3
    kappa, (low, high) = cohen_kappa(Ratings(same, same, np.arange(20), 3))
    assert low < 0.8 and kappa == high == 1
    assert cohen_kappa(Ratings(same * 0, same * 0, np.arange(20), 3)) == (None, None)


@pytest.mark.parametrize(("labelled", "noise"), [(10, 0.5), (100, 0.3), (100, 9), (300, 0.5)])
def test_the_corrected_mean_covers_and_is_no_wider_than_the_labels_alone(labelled, noise):
    rng, covered, widths = np.random.default_rng(1), [], []
    for _ in range(1000):
        truth = rng.normal(-0.2, 1, 300)
        judged = truth + rng.normal(0.5, noise, 300)
        chosen = rng.permutation(300)[:labelled]
        estimate, _ = prediction_powered(judged, chosen, truth[chosen], judged[chosen])
        covered.append(estimate.p_value(-0.2) >= 0.05)
        widths.append(estimate.se / mean_of(truth[chosen]).se)
    assert 0.93 <= np.mean(covered) <= 0.975
    assert np.mean(widths) < (0.7 if noise < 1 and labelled < 300 else 1.01)


def test_the_gap_is_paired_where_units_are_shared_and_unpaired_where_not():
    first, second = np.random.default_rng(0).normal(size=(2, 30))
    assert gap_between(first, second).p_value() == pytest.approx(ttest_rel(first, second).pvalue)
    none = np.full(30, np.nan)
    apart = gap_between(np.r_[first, none], np.r_[none, second])
    assert apart.se == pytest.approx(np.hypot(mean_of(first).se, mean_of(second).se))
