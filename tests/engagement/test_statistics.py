import numpy as np
import pytest
from sklearn.metrics import average_precision_score, roc_auc_score

from harness.training.evaluation import Sample, calibration, calibration_error, pr_auc, roc_auc


def world(rng, users, signal, each=8):
    """Users differ both in how often they are positive and in how they score."""
    clusters = np.repeat(np.arange(users), each)
    labels = rng.normal(size=users)[clusters] + rng.normal(size=len(clusters)) > 0.3
    noise = rng.normal(size=users)[clusters] + rng.normal(size=len(clusters))
    return Sample(labels, signal * labels + noise, clusters)


def test_the_points_are_those_of_scikit_learn_with_ties():
    sample = world(np.random.default_rng(0), 50, 1)
    sample = sample._replace(scores=sample.scores.round())
    assert roc_auc(sample)[0] == pytest.approx(roc_auc_score(*sample[:2]))
    assert pr_auc(sample)[0] == pytest.approx(average_precision_score(*sample[:2]))


@pytest.mark.parametrize("measure", [roc_auc, pr_auc])
@pytest.mark.parametrize("signal", [0, 1.5])
def test_the_intervals_cover_when_rows_share_users(measure, signal):
    rng = np.random.default_rng(1)
    reference = roc_auc_score if measure is roc_auc else average_precision_score
    truth = reference(*world(rng, 100_000, signal, each=1)[:2])
    intervals = [measure(world(rng, 30, signal))[1] for _ in range(400)]
    assert 0.92 <= np.mean([low <= truth <= high for low, high in intervals]) <= 0.985


def test_a_few_users_give_no_interval_and_a_perfect_score_has_width():
    labels = np.arange(40) % 2 == 0
    assert roc_auc(Sample(labels, labels * 1.0, np.arange(40) // 10)) == (1, None)
    low, high = roc_auc(Sample(labels, labels * 1.0, np.arange(40)))[1]
    assert 0.8 < low < 0.95
    assert high == 1


def test_the_calibration_error_weighs_bins_by_their_size():
    sizes, scores, rates = [800, 160, 35, 5], [0.05, 0.25, 0.55, 0.95], [0.06, 0.27, 0.43, 0.69]
    labels = np.concatenate(
        [np.arange(n * 100) < round(n * 100 * r) for n, r in zip(sizes, rates, strict=True)]
    )
    bins = calibration(Sample(labels, np.repeat(scores, np.array(sizes) * 100), labels))
    assert calibration_error(bins) == pytest.approx(0.0167)
