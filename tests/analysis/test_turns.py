"""Where a loss is said to start."""

from collections import Counter

import numpy as np

from harness.analysis.analyse import analyse
from harness.analysis.scans import start_of_loss, turn_deltas
from tests.analysis.worlds import context_of, suites, talk
from tests.support.runs import make_results


def starts(drop, count=100, cases=40):
    """The start, and the first turn shown to be worse, in each suite that shows a loss."""
    rng = np.random.default_rng(0)
    difficulty = rng.normal(0, 0.3, count * cases)
    context = context_of(make_results(dict.fromkeys("ab", np.zeros((2, 1)))))
    for paired in suites(talk(rng, difficulty), talk(rng, difficulty) - drop, cases):
        if paired.p_value() < 0.05:
            turns = turn_deltas(context, paired)
            first_shown = next((each.turn for each in turns if each.verdict == "worse"), None)
            yield start_of_loss(paired, turns, "worse"), first_shown


def test_an_even_loss_is_seldom_said_to_start_late():
    found = list(starts(0.4))
    assert np.mean([bool(first_shown) for _, first_shown in found]) > 0.2
    assert np.mean([bool(start) for start, _ in found]) <= 0.05


def test_a_late_loss_is_placed_at_its_turn():
    found = Counter(start for start, _ in starts(0.8 * (np.arange(9) >= 4)))
    assert found[4] >= 0.9 * found.total() > 0


def test_a_loss_that_no_turn_shows_by_itself_is_placed_and_called_an_estimate():
    kept = np.ones((40, 12))
    broken = (np.arange(12) >= 6) & (np.arange(40)[:, None] // 5 == np.arange(12) - 6)
    report = analyse(make_results({"a": {"adherence": kept}, "b": {"adherence": kept - broken}}))
    found = report.contrast("adherence")
    assert (found.verdict, found.turns_lost, found.regression_starts) == ("worse", [], 6)
    assert report.headline == "b is worse than a on adherence (-6.2 pts, from about turn 6)."


def test_a_loss_at_one_turn_does_not_pass_for_the_overall_verdict():
    rng = np.random.default_rng(0)
    baseline = rng.normal(2, 0.1, (6, 3))
    gains = np.column_stack([[1, -1] * 3, rng.normal(-0.5, 0.05, 6), [1, -1] * 3])
    report = analyse(make_results({"a": baseline, "b": baseline + gains}))
    assert report.contrast("quality").verdict == "cannot_tell"
    assert report.headline == (
        "b is worse than a on quality at turn 1 (-0.48); "
        "this suite cannot tell on quality over all turns."
    )


def test_an_only_turn_has_the_overall_verdict():
    """Four candidates make ten pairs of arms, so the scan's correction alone would be milder."""
    baseline = np.full((20, 1), 2.0)
    candidate = baseline - 0.3 + np.resize([0.45, -0.45], (20, 1))
    report = analyse(make_results({"a": baseline} | dict.fromkeys("bcde", candidate)))
    found = report.contrast("quality")
    assert 0.05 / 10 < found.p_value < 0.05 / 4
    assert (found.verdict, found.turns_lost, found.regression_starts) == ("cannot_tell", [], None)
