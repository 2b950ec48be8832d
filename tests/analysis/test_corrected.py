"""A delta that people's labels correct obeys the same rules as the judge's."""

import numpy as np
import polars as pl

from harness.analysis.analyse import analyse
from harness.analysis.human_labels import TURN_KEY, HumanLabels
from harness.core.manifest import ArmInfo, Stop
from tests.support.runs import make_results

BASELINE = np.full((20, 1), 2.0)
CANDIDATE = BASELINE + 0.25 + np.resize([0.45, -0.45], (20, 1))  # p is about 0.03


def corrected(candidates, stop=None):
    """People labelled every turn, and agree with the judge."""
    scores = {"a": BASELINE} | {f"b{place}": CANDIDATE for place in range(candidates)}
    results = make_results(scores)
    results.manifest.arms["b0"] = ArmInfo(hash="b0", stop=stop)
    labels = results.scores.select(*TURN_KEY, label=pl.col("value"))
    report = analyse(results, human=HumanLabels(labels={"quality": labels}))
    return report.contrast("quality").corrected


def test_it_is_widened_after_early_stopping():
    plain, stopped = corrected(1), corrected(1, Stop(metric="quality", look=2, looks=10))
    assert (plain.verdict, stopped.verdict) == ("better", "cannot_tell")
    assert np.ptp(stopped.ci95) > 2 * np.ptp(plain.ci95)


def test_its_verdict_allows_for_the_number_of_candidates():
    assert (corrected(1).verdict, corrected(5).verdict) == ("better", "cannot_tell")
