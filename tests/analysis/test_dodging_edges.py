"""Which turns of the cases that a baseline lacks count as dodged."""

from dataclasses import replace

import numpy as np
import pytest

from harness.analysis.compared_arms import ComparedArms
from harness.analysis.context import AnalysisContext
from harness.analysis.grid import Grid
from harness.analysis.own_means import session_means
from harness.core.instrument import Metric
from tests.analysis.edges import ANY_SHARE, first, level
from tests.support.runs import make_results


def dodged(before, now, name="m", scorer="checks", scope="turn", arm="b", turns=1, asked="dodged"):
    """The baseline has 20 cases, and scores on `before` of them. `now` is of the 20 others."""
    old, new = (
        np.where(np.concatenate([first(n), first(now)])[:, None], level(1, 40, turns), np.nan)
        for n in (before, 5)
    )
    runs = make_results(
        {a: {name: x, "n": level(1, 40, turns)} for a, x in zip("ab", (old, new), strict=True)}
    )
    metric = Metric(name=name, kind="rate", low=0, high=1, scorer=scorer, scope=scope)
    others = [runs.manifest.metrics[1].model_copy(update={"name": "m_applies"})] * (scope != "turn")
    runs = replace(runs, manifest=runs.manifest.model_copy(update={"metrics": [metric, *others]}))
    baseline = runs.only_arms(["a"]).only_cases([f"c{n}" for n in range(20)])
    compared = ComparedArms.across(baseline, runs.only_arms(["b"]), common=True)
    context = AnalysisContext(compared, Grid(compared.results), ANY_SHARE, None, None, True)
    fill = {f"with_{asked}": True} if asked else {}
    means, counts = session_means(context.with_left_out, name, arm, -1, **fill)
    return np.flatnonzero((means < 0) & (counts > 0)).tolist()


@pytest.mark.parametrize(
    ("before", "now", "count"),
    [(20, 20, 0), (20, 19, 1), (20, 0, 20), (10, 5, 0), (10, 0, 5), (0, 0, 0)],
)
def test_it_is_the_excess_over_the_baselines_share_and_chance(before, now, count):
    assert len(dodged(before, now)) == count


def test_the_excess_is_spread_over_the_new_cases_so_that_each_slice_has_its_part():
    assert dodged(10, 0) == [20, 24, 29, 34, 39]


@pytest.mark.parametrize(
    ("settings", "count"),
    [
        ({"turns": 2}, 8),
        ({"turns": 2, "scorer": "judge", "scope": "session"}, 8),
        ({"scorer": "judge"}, 0),
        ({"name": "adherence"}, 0),
        ({"arm": "a"}, 0),
        ({"asked": "unknown"}, 8 + 15),  # a limit must hold with them, and with the shared cases'
        ({"asked": None}, 0),  # but they cannot fail it
    ],
)
def test_only_a_candidate_can_dodge_and_only_a_check_or_a_condition(settings, count):
    assert len(dodged(20, 12, **settings)) == count


def test_new_cases_without_a_goal_dodge_no_completion():
    done = np.where(first(20, 40), 1, np.nan)
    run = make_results(dict.fromkeys("ab", level(1, 40)), completed=dict.fromkeys("ab", done))
    baseline = run.only_arms(["a"]).only_cases([f"c{n}" for n in range(20)])
    compared = ComparedArms.across(baseline, run.only_arms(["b"]), common=True)
    context = AnalysisContext(compared, Grid(compared.results), ANY_SHARE, None, None, True)

    found = session_means(context.with_left_out, "completion", "b", 0, with_unknown=True)

    assert found.turns.tolist() == [1] * 20 + [0] * 20


def test_each_arm_is_held_to_the_share_of_its_own_baseline():
    """The old `a` never has a score and the old `b` always has, so only the new `b` dodges."""
    never, at_first = level(np.nan, 40), np.where(first(20, 40)[:, None], 1, np.nan)
    scores = {"a": never, "b": at_first}
    run = make_results({arm: {"m": each, "n": level(1, 40)} for arm, each in scores.items()})
    metric = Metric(name="m", kind="rate", low=0, high=1, scorer="checks")
    run = replace(run, manifest=run.manifest.model_copy(update={"metrics": [metric]}))
    compared = ComparedArms.across(run.only_cases([f"c{n}" for n in range(20)]), run, common=True)
    context = AnalysisContext(compared, Grid(compared.results), ANY_SHARE, None, None, True)

    for arm, count in {"candidate/a": 0, "candidate/b": 20}.items():
        means, counts = session_means(context.with_left_out, "m", arm, -1, with_dodged=True)
        assert np.count_nonzero((means < 0) & (counts > 0)) == count


def test_a_baseline_of_one_unscored_turn_makes_that_the_usual():
    run = make_results({arm: {"m": level(np.nan), "n": level(1)} for arm in "ab"})
    metric = Metric(name="m", kind="rate", low=0, high=1, scorer="checks")
    run = replace(run, manifest=run.manifest.model_copy(update={"metrics": [metric]}))
    baseline = run.only_arms(["a"]).only_cases(["c0"])
    compared = ComparedArms.across(baseline, run.only_arms(["b"]), common=True)
    context = AnalysisContext(compared, Grid(compared.results), ANY_SHARE, None, None, True)

    assert not session_means(context.with_left_out, "m", "b", 0, with_dodged=True).turns.any()
